//! What each fault does, now or later.

use std::time::Duration;

use mad_codec::{Counter, CounterSet, Guid};

use super::pma::Redirect;
use super::signal::Cleared;
use super::{Fabric, agent_of, nanoseconds};
use crate::topology::{NodeId, PortId};
use crate::{Ber, Fault, Optics, Silence};

const RESET_BY_TRAINING: CounterSet = CounterSet::of(&[
    Counter::RcvErrors,
    Counter::LinkErrorRecovery,
    Counter::LocalLinkIntegrityErrors,
    Counter::ExcessiveBufferOverruns,
]);

/// The reasons that the two ends of a link give for its going down.
const LOST_SIGNAL: [u8; 2] = [5, 20];
const DISABLED: [u8; 2] = [22, 33];
const UNPLUGGED: [u8; 2] = [23, 23];
const PEER_RESET: [u8; 2] = [37, 0];

pub(super) enum Step {
    Fault(Fault),
    Booted(NodeId),
}

impl Fabric {
    /// Makes `fault` happen at `now`.
    ///
    /// # Panics
    /// If it names a node or port that the fabric lacks. A scenario's own faults are checked when it
    /// is read.
    pub fn apply(&mut self, now: Duration, fault: Fault) {
        self.advance(now);
        self.apply_now(fault);
    }

    /// Like [`Fabric::apply`], when time reaches `at`.
    pub fn schedule(&mut self, at: Duration, fault: Fault) {
        self.plan(nanoseconds(at), Step::Fault(fault));
    }

    /// Gives the step's place in the timeline.
    fn plan(&mut self, at_ns: u64, step: Step) -> (u64, u64) {
        self.scheduled += 1;
        self.timeline.insert((at_ns, self.scheduled), step);
        (at_ns, self.scheduled)
    }

    fn plan_after(&mut self, wait: Duration, step: Step) -> (u64, u64) {
        self.plan(self.now_ns + nanoseconds(wait), step)
    }

    pub(super) fn take_step(&mut self, step: Step) {
        match step {
            Step::Fault(fault) => self.apply_now(fault),
            Step::Booted(node) => {
                self.devices[node].boot_step = None;
                self.devices[node].condition.booted_ns = Some(self.now_ns);
                self.update_links(node, false);
            }
        }
    }

    pub(super) fn node_id(&self, guid: Guid) -> NodeId {
        self.topology
            .by_guid(guid)
            .unwrap_or_else(|| panic!("the simulated fabric has no node {guid}"))
    }

    pub(super) fn port_id(&self, guid: Guid, number: u8) -> PortId {
        let port = self.topology.nodes[self.node_id(guid)].port(number);
        port.unwrap_or_else(|| panic!("simulated node {guid} has no port {number}"))
    }

    fn apply_now(&mut self, fault: Fault) {
        match fault {
            Fault::LinkDown {
                node,
                port,
                counted,
            } => {
                let port = self.port_id(node, port);
                if self.pull(port, true, counted) {
                    self.note_link_down(port, LOST_SIGNAL, false);
                }
            }
            Fault::LinkUp {
                node,
                port,
                resets_errors,
            } => {
                let port = self.port_id(node, port);
                if self.pull(port, false, false) && resets_errors {
                    for end in self.ends(port) {
                        self.clear_counters(end, RESET_BY_TRAINING);
                    }
                }
            }
            Fault::Flap { times: 0, .. } => {}
            Fault::Flap {
                node,
                port,
                down,
                up,
                times,
            } => {
                self.apply_now(Fault::LinkDown {
                    node,
                    port,
                    counted: true,
                });
                self.plan_after(
                    down,
                    Step::Fault(Fault::LinkUp {
                        node,
                        port,
                        resets_errors: false,
                    }),
                );
                let again = Fault::Flap {
                    node,
                    port,
                    down,
                    up,
                    times: times - 1,
                };
                self.plan_after(down.saturating_add(up), Step::Fault(again));
            }
            Fault::Retrain { node, port, rate } => {
                let port = self.port_id(node, port);
                for end in self.ends(port) {
                    self.settle_signal(end);
                    self.topology.ports[end].rate = rate;
                    let best = &mut self.ports[end].best_rate;
                    best.lanes = best.lanes.max(rate.lanes);
                    best.speed = best.speed.max(rate.speed);
                }
                self.update_capacity(port);
            }
            Fault::CounterRate {
                node,
                port,
                counter,
                per_second,
            } => {
                self.set_counter_rate(self.port_id(node, port), counter, per_second);
            }
            Fault::Traffic { node, port, level } => {
                self.traffic
                    .set_level(self.now_ns, self.port_id(node, port), level);
            }
            Fault::StartFlows { job, flows } => self.start_flows(job, &flows),
            Fault::StopFlows { job } => self.stop_flows(job),
            Fault::SlowReceiver { node, level } => {
                self.set_intake(self.topology.home_port(self.node_id(node)), level);
            }
            Fault::AddCounter {
                node,
                port,
                counter,
                amount,
            } => {
                self.add_to_counter(self.port_id(node, port), counter, amount);
            }
            Fault::SetCounter {
                node,
                port,
                counter,
                value,
            } => {
                let port = self.port_id(node, port);
                let lowers = value < self.values(port)[counter.index()];
                self.set_counters(port, CounterSet::of(&[counter]), value, lowers);
            }
            Fault::Clear {
                node,
                port,
                counters,
            } => self.clear_counters(self.port_id(node, port), counters),
            Fault::ClearEvery { times: 0, .. } => {}
            Fault::ClearEvery {
                node,
                port,
                counters,
                every,
                times,
            } => {
                self.clear_counters(self.port_id(node, port), counters);
                let again = Fault::ClearEvery {
                    node,
                    port,
                    counters,
                    every,
                    times: times - 1,
                };
                self.plan_after(every, Step::Fault(again));
            }
            Fault::Silent { node, scope } => self.silence(node, Some(scope)),
            Fault::Answering { node } => self.silence(node, None),
            Fault::Reboot { node, down } => self.reboot(self.node_id(node), down),
            Fault::Rename { node, name } => {
                let node = self.node_id(node);
                self.topology.rename(node, name);
            }
            Fault::SwapLids { node, other } => {
                let [a, b] = [node, other].map(|guid| self.topology.home_port(self.node_id(guid)));
                let [was_a, was_b] = [a, b].map(|port| self.topology.ports[port]);
                for (port, from) in [(a, was_b), (b, was_a)] {
                    self.set_lids(port, from.lid, from.lmc);
                }
            }
            Fault::SetLid { node, port, lid } => {
                self.set_lid(self.topology.end_port(self.port_id(node, port)), lid);
            }
            Fault::Absent { node } => self.set_absent(node, true),
            Fault::Join { node } => self.set_absent(node, false),
            Fault::SmFailover { to } => self.start_sm(self.topology.home_port(self.node_id(to))),
            Fault::SmGone => (self.subnet.master, self.subnet.standby) = (None, None),
            Fault::Attribute {
                node,
                class,
                attribute,
                refusal,
            } => {
                let key = (self.node_id(node), agent_of(class), attribute);
                match refusal {
                    Some(refusal) => self.refusals.insert(key, refusal),
                    None => self.refusals.remove(&key),
                };
            }
            Fault::Redirect { node, lid, qp } => {
                self.redirect_pma(self.node_id(node), Redirect { lid, qp })
            }
            Fault::Loss(loss) => self.loss = loss,
            Fault::Ber { node, port, ber } => {
                self.settle_signal(self.port_id(node, port)).ber = ber
            }
            Fault::Optics { node, port, optics } => {
                self.settle_signal(self.port_id(node, port)).optics = optics;
            }
            Fault::ReplaceCable { node, port } => self.replace_cable(self.port_id(node, port)),
            Fault::Disable { node, port } => {
                let port = self.port_id(node, port);
                if self.pull(port, true, true) {
                    self.note_link_down(port, DISABLED, true);
                }
            }
            Fault::ClearPhy { node, port } => self.clear_phy(self.port_id(node, port)),
            Fault::Temperature { node, celsius } => {
                let node = self.node_id(node);
                self.devices[node].condition.temperature_c = celsius;
            }
            Fault::Fans { node, stopped } => {
                let node = self.node_id(node);
                self.devices[node].condition.stopped_fans = stopped;
            }
            Fault::SlowRegisters { node, delay } => {
                let node = self.node_id(node);
                self.devices[node].condition.register_delay = delay;
            }
        }
    }

    /// Pulls or plugs a cable, and says whether the link changed.
    fn pull(&mut self, port: PortId, pulled: bool, counted: bool) -> bool {
        for end in self.ends(port) {
            self.ports[end].pulled = pulled;
        }
        self.update_link(port, counted)
    }

    fn replace_cable(&mut self, port: PortId) {
        if self.pull(port, true, true) {
            self.note_link_down(port, UNPLUGGED, true);
        }
        for end in self.ends(port) {
            let signal = self.settle_signal(end);
            signal.ber = Ber::default();
            signal.optics = Optics::default();
            signal.replacements += 1;
        }
        self.pull(port, false, false);
    }

    fn clear_phy(&mut self, port: PortId) {
        self.clear_signal(port, Cleared::Registers);
        self.clear_signal(port, Cleared::Standard);
    }

    fn silence(&mut self, node: Guid, silence: Option<Silence>) {
        let node = self.node_id(node);
        self.devices[node].silence = silence;
        if self.topology.nodes[node].is_switch() {
            self.routes.clear();
        }
    }

    fn set_absent(&mut self, node: Guid, absent: bool) {
        let node = self.node_id(node);
        self.devices[node].absent = absent;
        self.update_links(node, false);
    }

    fn reboot(&mut self, node: NodeId, down: Duration) {
        let boot_step = self.plan_after(down, Step::Booted(node));
        if let Some(earlier) = self.devices[node].boot_step.replace(boot_step) {
            self.timeline.remove(&earlier);
        }
        for port in self.topology.nodes[node].external_ports() {
            if self.update_link(port, true)
                && let Some(peer) = self.topology.ports[port].peer
            {
                self.note_link_down(peer, PEER_RESET, true);
            }
        }
        for port in self.topology.nodes[node].all_ports() {
            self.clear_phy(port);
            self.settle_signal(port).last_down = Default::default();
            self.clear_counters(port, CounterSet::ALL);
        }
    }
}
