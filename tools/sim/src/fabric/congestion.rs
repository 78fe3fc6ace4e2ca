//! What routed flows do to each port's traffic and transmit wait.

use std::collections::HashMap;
use std::time::Duration;

use mad_codec::link::Technology;
use mad_codec::{Guid, opa};

use super::Fabric;
use crate::flows::{self, Flow, Router, Stream};
use crate::topology::PortId;

/// The most of its time that a port waits without being blocked, from bursts that meet by chance.
const CHANCE_WAIT: f64 = 0.005;

/// A port that holds others back. Ports are named by their node's GUID, and are the sending ends.
#[derive(Clone, Debug, PartialEq)]
pub struct Congestion {
    pub root: (Guid, u8),
    /// What its flows would send, over what it can: more than 1.
    pub oversubscription: f64,
    /// The ports that wait because of it, in order.
    pub victims: Vec<(Guid, u8)>,
}

/// A fabric has this from its first flow on.
#[derive(Default)]
pub(super) struct Routed {
    streams: Vec<Stream>,
    /// The share of its line rate that an adapter's port takes in, where it is not all.
    intakes: HashMap<PortId, f64>,
    congestion: Vec<Congestion>,
}

impl Fabric {
    /// The congestion among routed flows at `now`. An adapter that merely has more to send than its
    /// own link carries holds no port back, and is not listed.
    pub fn congestion(&mut self, now: Duration) -> Vec<Congestion> {
        self.advance(now);
        self.settle_flows();
        self.routed
            .as_ref()
            .map_or(Vec::new(), |routed| routed.congestion.clone())
    }

    pub(super) fn start_flows(&mut self, job: u32, flows: &[Flow]) {
        for flow in flows {
            let [from, to] =
                [flow.from, flow.to].map(|guid| self.topology.home_port(self.node_id(guid)));
            let demand = flow.level * self.ports[from].best_rate.bytes_per_second() as f64;
            self.change_flows().streams.push(Stream {
                job,
                from,
                to,
                demand,
                path: Vec::new(),
            });
        }
    }

    pub(super) fn stop_flows(&mut self, job: u32) {
        self.change_flows()
            .streams
            .retain(|stream| stream.job != job);
    }

    pub(super) fn set_intake(&mut self, port: PortId, level: f64) {
        self.change_flows().intakes.insert(port, level);
    }

    fn change_flows(&mut self) -> &mut Routed {
        self.flows_changed = true;
        self.routed.get_or_insert_default()
    }

    /// Call it before time moves on. Until then changes can gather, since they show in no counter.
    #[inline]
    pub(super) fn settle_flows(&mut self) {
        if std::mem::take(&mut self.flows_changed)
            && let Some(mut routed) = self.routed.take()
        {
            self.find_equilibrium(&mut routed);
            self.routed = Some(routed);
        }
    }

    /// What a port could have sent in one tick of waiting.
    fn tick_bytes(&self, id: PortId) -> f64 {
        let port = &self.topology.ports[id];
        match self.technology() {
            Technology::InfiniBand => self.devices[port.node]
                .model
                .profile
                .tick_bytes(self.topology.node_of(id), port.rate),
            _ if self.topology.node_of(id).is_switch() => {
                opa::pma::switch_tick_bytes(port.rate.lanes).into()
            }
            _ => opa::pma::FLIT_BYTES.into(),
        }
    }

    #[cold]
    fn find_equilibrium(&mut self, routed: &mut Routed) {
        let topology = &self.topology;
        let is_live = |port: PortId| topology.ports[port].peer.is_some() && self.is_active(port);
        let best = |port: PortId| {
            if is_live(port) {
                self.ports[port].best_rate.bytes_per_second()
            } else {
                0
            }
        };
        let nominal: Vec<f64> = topology.port_ids().map(|port| best(port) as f64).collect();
        Router::route(
            topology,
            &nominal,
            &mut routed.streams,
            self.random.get_seed(),
        );

        let line_rate = |port: PortId| topology.ports[port].rate.bytes_per_second() as f64;
        let intake = |port: PortId| {
            topology.ports[port]
                .peer
                .and_then(|peer| routed.intakes.get(&peer))
        };
        let capacities: Vec<f64> = topology
            .port_ids()
            .map(|port| line_rate(port) * intake(port).unwrap_or(&1.0))
            .collect();
        let flows::Equilibrium { sent, roots } = flows::settle(&routed.streams, &capacities);

        // A root that is full has no idle time, so only one with a slow receiver is seen to wait.
        let mut backlogged = vec![false; sent.len()];
        for &port in roots
            .iter()
            .flat_map(|(root, victims)| victims.iter().chain([root]))
        {
            backlogged[port] = true;
        }
        for port in topology.port_ids() {
            let level = sent[port] / line_rate(port);
            let idle = (1.0 - level).max(0.0);
            let waiting = if backlogged[port] {
                idle
            } else {
                CHANCE_WAIT * 4.0 * level * idle
            };
            let ticks = waiting * line_rate(port) / self.tick_bytes(port);
            self.traffic.set_steady(self.now_ns, port, level, ticks);
        }

        let mut offered = vec![0.0; sent.len()];
        for stream in &routed.streams {
            for &port in &stream.path {
                offered[port] += stream.demand;
            }
        }
        let name = |port: PortId| (topology.node_of(port).guid, topology.ports[port].number);
        let describe = |(root, victims): (PortId, Vec<PortId>)| {
            let mut victims: Vec<_> = victims.into_iter().map(name).collect();
            victims.sort();
            Congestion {
                root: name(root),
                oversubscription: offered[root] / capacities[root],
                victims,
            }
        };
        routed.congestion = roots
            .into_iter()
            .filter(|(_, victims)| !victims.is_empty())
            .map(describe)
            .collect();
    }
}
