//! A running fabric: its state, and the clock that its caller drives.

mod congestion;
mod counters;
mod faults;
mod flights;
mod harm;
mod keys;
mod links;
mod opa_pma;
mod opa_sma;
mod pma;
mod registers;
mod routes;
mod signal;
mod sma;
mod stats;
mod transit;
mod truth;
mod vendor;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use mad_codec::header::class;
use mad_codec::link::{PortState, Rate, Technology};
use mad_codec::pma::Block;
use mad_codec::{Lid, NodeType};

pub use self::congestion::Congestion;
use self::congestion::Routed;
use self::counters::Adjustments;
use self::faults::Step;
use self::flights::Transit;
use self::harm::Guard;
pub use self::opa_sma::Table;
use self::pma::Redirect;
use self::routes::Routes;
use self::signal::Signal;
use self::stats::Tally;
pub use self::stats::{DropCause, NodeStats, Stats};
pub use self::transit::Reply;
pub use self::truth::{CounterReply, LinkedPort};
use self::vendor::Condition;
use crate::hardware::Hardware;
use crate::model::Model;
use crate::scenario::{Subnet, Timing};
use crate::topology::{NodeId, PortId, Topology};
use crate::traffic::Traffic;
use crate::{Loss, Refusal, Scenario, Silence};

/// About two weeks of an HDR link's moderate traffic.
const LONG_PAST_WORDS: u64 = 1 << 51;
/// Leaves a 32-bit counter nearly all of its range.
const SHORT_PAST_WORDS: u64 = 1 << 20;

/// A port at which software sends and receives MADs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attachment(PortId);

/// What changes about a node.
#[derive(Clone, Copy, Default)]
struct Device {
    model: Model,
    silence: Option<Silence>,
    absent: bool,
    /// While it reboots, the place in the timeline of the step that ends that.
    boot_step: Option<(u64, u64)>,
    redirect: Option<Redirect>,
    /// SwitchInfo's PortStateChange.
    port_changed: bool,
    busy_until_ns: u64,
    outstanding: u32,
    /// How many of `outstanding` are of the vendor class.
    vendor_outstanding: u32,
    stats: NodeStats,
    condition: Condition,
}

impl Device {
    fn is_running(&self) -> bool {
        !self.absent && self.boot_step.is_none()
    }

    fn forwards(&self) -> bool {
        self.silence != Some(Silence::All)
    }
}

/// What changes about a port.
struct PortStatus {
    state: PortState,
    pulled: bool,
    /// The most lanes and the fastest speed that it has run at.
    best_rate: Rate,
    /// The LID that the port gets when a subnet manager first arrives.
    awaited_lid: Option<Lid>,
    /// `None` until a fault or a clear touches the port's counters.
    adjustments: Option<Box<Adjustments>>,
    /// `None` until something happens to the port's link.
    signal: Option<Box<Signal>>,
}

/// The model. Its time never runs backwards: a `now` before an earlier call's counts as that one.
pub struct Fabric {
    topology: Topology,
    devices: Vec<Device>,
    ports: Vec<PortStatus>,
    traffic: Traffic,
    routed: Option<Routed>,
    flows_changed: bool,
    local: Attachment,
    subnet: Subnet,
    /// The master's LID as the ports last heard it.
    sm_lid: Lid,
    /// End ports where a real subnet manager listens.
    hosted_sms: Vec<PortId>,
    /// SMP attributes as a Set left them, by port, attribute and modifier.
    written: HashMap<(PortId, u16, u32), [u8; 64]>,
    /// By node, [`agent_of`] the class, and attribute.
    refusals: HashMap<(NodeId, u8, u16), Refusal>,
    hardware: Hardware,
    guard: Guard,
    seed: u64,
    /// The nodes whose PMA has moved to a LID of its own, by that LID and its QP.
    moved_pmas: HashMap<(Lid, u32), NodeId>,
    /// Each LID that is in use, with each end port that has it.
    lid_owners: BTreeSet<(u32, PortId)>,
    m_key_violations: u64,
    /// One for each attachment that has sent to a LID since the last change between switches.
    routes: Vec<Routes>,
    timing: Option<Timing>,
    loss: Loss,
    random: fastrand::Rng,
    now_ns: u64,
    /// What is yet to happen, by its time and then in the order of scheduling.
    timeline: BTreeMap<(u64, u64), Step>,
    scheduled: u64,
    transit: Transit,
    tally: Tally,
    log: Option<Vec<CounterReply>>,
}

impl Fabric {
    pub fn new(scenario: &Scenario) -> Fabric {
        let topology = scenario.topology.clone();
        let status = |rate| PortStatus {
            state: PortState::Down,
            pulled: false,
            best_rate: rate,
            awaited_lid: None,
            adjustments: None,
            signal: None,
        };
        let mut fabric = Fabric {
            devices: scenario
                .models
                .iter()
                .map(|&model| Device {
                    model,
                    ..Device::default()
                })
                .collect(),
            ports: topology
                .ports
                .iter()
                .map(|port| status(port.rate))
                .collect(),
            traffic: Traffic::new(
                topology.port_ids().map(|port| {
                    let peer = topology.ports[port].peer.unwrap_or(port);
                    scenario.load.level_of(scenario.seed, port, peer)
                }),
                scenario.seed,
                topology.technology.word_bytes(),
            ),
            routed: None,
            flows_changed: false,
            local: Attachment(scenario.agent),
            subnet: scenario.subnet,
            sm_lid: scenario
                .subnet
                .master
                .map_or(Lid(0), |master| topology.ports[master].lid),
            hosted_sms: Vec::new(),
            written: HashMap::new(),
            refusals: HashMap::new(),
            hardware: scenario.hardware.clone(),
            guard: Guard::default(),
            seed: scenario.seed,
            moved_pmas: HashMap::new(),
            lid_owners: BTreeSet::new(),
            m_key_violations: 0,
            routes: Vec::new(),
            timing: scenario.timing,
            loss: scenario.loss,
            random: fastrand::Rng::with_seed(scenario.seed),
            now_ns: 0,
            timeline: BTreeMap::new(),
            scheduled: 0,
            transit: Transit::default(),
            tally: Tally::default(),
            log: None,
            topology,
        };
        for port in fabric.topology.port_ids() {
            fabric.power_on(port);
            fabric.register_lids(port);
        }
        match &scenario.starting_values {
            Some(values) => fabric.start_counters_at(values),
            None => fabric.make_up_past_traffic(),
        }
        for &(port, state) in &scenario.inactive_ports {
            fabric.set_state(port, state);
        }
        for (at, fault) in &scenario.faults {
            fabric.schedule(*at, fault.clone());
        }
        fabric.advance(Duration::ZERO);
        // Routing many flows takes longer than the first request would wait.
        fabric.settle_flows();
        fabric
    }

    fn power_on(&mut self, id: PortId) {
        let port = self.topology.ports[id];
        if self.subnet.master.is_none() {
            self.ports[id].awaited_lid = Some(std::mem::take(&mut self.topology.ports[id].lid));
        }
        if port.peer.is_some() {
            self.ports[id].state = self.trained_state();
            if self.ports[id].state == PortState::Active {
                self.traffic
                    .set_capacity(0, id, port.rate.bytes_per_second());
            }
        } else if port.number == 0 && self.topology.nodes[port.node].node_type == NodeType::Switch {
            self.ports[id].state = self.trained_state();
        }
    }

    fn make_up_past_traffic(&mut self) {
        let is_narrow = |port: PortId| {
            let profile = &self.devices[self.topology.ports[port].node].model.profile;
            profile.advertised(Block::Extended).is_empty()
        };
        for port in self.topology.port_ids() {
            if let Some(peer) = self.topology.ports[port].peer {
                let words = if is_narrow(port) || is_narrow(peer) {
                    SHORT_PAST_WORDS
                } else {
                    LONG_PAST_WORDS
                };
                self.traffic.backdate(port, words);
            }
        }
    }

    pub fn technology(&self) -> Technology {
        self.topology.technology
    }

    /// Where the scenario puts the agent.
    pub fn local(&self) -> Attachment {
        self.local
    }

    /// Where software on the node with this description, GUID or ibnetdiscover id attaches.
    pub(crate) fn attachment_of(&self, name: &str) -> Option<Attachment> {
        self.topology
            .find(name)
            .ok()
            .map(|node| Attachment(self.topology.home_port(node)))
    }

    /// Lets everything happen that is due by `now`, in order. The calls that take the time do this
    /// themselves.
    #[inline]
    pub fn advance(&mut self, now: Duration) {
        let now_ns = nanoseconds(now).max(self.now_ns);
        loop {
            let step_due = self
                .timeline
                .first_key_value()
                .map_or(u64::MAX, |(&(at, _), _)| at);
            let flight_due = self.transit.next_event_ns().unwrap_or(u64::MAX);
            let due = step_due.min(flight_due);
            if due.min(now_ns) > self.now_ns {
                self.settle_flows();
            }
            if due > now_ns {
                break;
            }
            self.now_ns = self.now_ns.max(due);
            if step_due > flight_due {
                self.move_next_flight();
            } else if let Some((_, step)) = self.timeline.pop_first() {
                self.take_step(step);
            }
        }
        self.now_ns = now_ns;
    }
}

/// One class for each of a device's agents: both classes of SMPs go to the same one.
#[inline]
fn agent_of(class: u8) -> u8 {
    match class {
        class::SMP_DIRECTED => class::SMP_LID_ROUTED,
        other => other,
    }
}

/// Stops at 146 years, so that sums of two times cannot overflow.
#[inline]
fn nanoseconds(time: Duration) -> u64 {
    time.as_nanos().min(1 << 62) as u64
}
