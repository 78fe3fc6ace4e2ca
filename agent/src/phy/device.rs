//! What is remembered of a device from one visit to the next, and what one visit gathers.

use mad_codec::fec::{FecCounts, FecMode};
use mad_codec::link::Rate;
use mad_codec::vendor::{
    Chassis, FanAlarms, Features, GeneralInfo, Histogram, HistogramBins, LaneMap, LinkDown, Module,
    Retransmissions, Statistics, Temperature,
};
use model::PortKey;

use super::Shared;
use super::step::{Item, ItemSet, Step, steps};
use crate::sweep::Visit;
use crate::{Nanos, SECOND};

/// So many slow or missing answers end a visit.
const MOST_SLOW_ANSWERS: u8 = 3;
/// A slow device is left alone for one visit, then for two, and so on up to 2 to this power.
const MOST_DOUBLINGS: u8 = 4;
/// What a device has refused is asked again after this long, in case the refusal was passing.
pub(super) const REFUSAL_MEMORY: Nanos = 24 * 3600 * SECOND;

/// A port's error counters at one moment.
#[derive(Clone, Default)]
pub(super) struct Counts {
    pub at: Nanos,
    pub standard: Option<FecCounts>,
    pub registers: Option<Box<RegisterCounts>>,
}

#[derive(Clone)]
pub(super) struct RegisterCounts {
    pub statistics: Statistics,
    pub retransmissions: Option<Retransmissions>,
    pub histogram: Option<Histogram>,
}

/// What holds for as long as a link stays up.
#[derive(Default)]
pub(super) struct Link {
    /// Its rate and its other end; `None` while it is down.
    pub shape: Option<(Rate, Option<PortKey>)>,
    pub mode: Option<FecMode>,
    pub retransmits: Option<bool>,
    pub lanes: Option<LaneMap>,
    pub bins: Option<HistogramBins>,
    pub last_down: Option<LinkDown>,
    /// The number of the visit at which the module is next read.
    pub module_due: u32,
    /// What has been read, and need not be again.
    pub known: ItemSet,
    pub refused: ItemSet,
}

#[derive(Default)]
pub(super) struct Port {
    /// The chip's own number for it.
    pub local: Option<u8>,
    pub link: Link,
    /// Since its last row.
    pub link_downs: u32,
    pub has_retrained: bool,
    pub counts: Option<Counts>,
}

#[derive(Default)]
pub(super) struct Device {
    /// How often its LID had changed when all this was learned.
    moves: u32,
    pub visits: u32,
    pub visited_at: Option<Nanos>,
    /// The visits in a row that it was too slow for, and how many it is yet to be spared.
    slow_visits: u8,
    paused_visits: u32,
    pub info: Option<GeneralInfo>,
    pub features: Option<Features>,
    pub chassis: Option<Chassis>,
    /// A bit for each tachometer.
    pub fans: Option<u16>,
    pub has_rs_counters: Option<bool>,
    /// The local ports up to this one have been asked for their InfiniBand numbers.
    pub mapped_through: u8,
    pub refused: ItemSet,
    refusals_expire: Nanos,
    /// From port 1 on.
    pub ports: Vec<Port>,
}

/// What a visit has read of one port.
#[derive(Default)]
pub(super) struct PortReading {
    pub counts: Counts,
    pub module: Option<Module>,
    /// A request for its counts got no answer, or was left out because its like get none.
    pub is_unanswered: bool,
    /// It has changed since the last visit.
    pub is_new: bool,
}

/// A visit that is under way.
pub(super) struct Progress {
    pub began: Nanos,
    pub vs_key: u64,
    pub steps: std::vec::IntoIter<Step>,
    slow_answers: u8,
    is_paused: bool,
    /// GeneralInfo has been answered, so the key is right and the firmware is as remembered.
    pub has_info: bool,
    pub temperature: Option<Temperature>,
    pub fan_alarms: Option<FanAlarms>,
    pub slowest_fan_rpm: Option<u16>,
    /// For each of the visit's rows.
    pub ports: Vec<PortReading>,
}

impl Progress {
    pub fn note_slow_answer(&mut self) {
        self.slow_answers = self.slow_answers.saturating_add(1);
    }

    /// Whether nothing more is to be asked.
    pub fn is_cut_short(&self) -> bool {
        self.is_paused || self.slow_answers >= MOST_SLOW_ANSWERS
    }
}

impl Device {
    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports.get(usize::from(number).checked_sub(1)?)
    }

    pub fn port_mut(&mut self, number: u8) -> Option<&mut Port> {
        self.ports.get_mut(usize::from(number).checked_sub(1)?)
    }

    pub fn begin(&mut self, shared: &mut Shared, visit: &Visit, now: Nanos) -> Progress {
        if self.moves != visit.moves {
            *self = Device {
                moves: visit.moves,
                ..Device::default()
            };
        }
        self.visits += 1;
        if now >= self.refusals_expire {
            self.refusals_expire = now + REFUSAL_MEMORY;
            self.forget_refusals();
        }
        let ports = visit.ports();
        let last = ports
            .iter()
            .map(|port| usize::from(port.number))
            .max()
            .unwrap_or(0);
        if last > self.ports.len() {
            // Ports that were not there when the chip's numbers were read have none yet.
            self.ports.reserve_exact(last - self.ports.len());
            self.ports.resize_with(last, Port::default);
            self.mapped_through = 0;
        }
        let readings = visit.rows.clone().map(|row| PortReading {
            is_new: self.note_link(shared, visit, row),
            ..PortReading::default()
        });
        let readings = readings.collect();
        let is_paused = self.paused_visits > 0;
        self.paused_visits = self.paused_visits.saturating_sub(1);
        Progress {
            began: now,
            vs_key: shared.keys.vs_key(ports[0].port_guid, visit.node().guid),
            steps: steps(shared.settings.scope, self, visit).into_iter(),
            slow_answers: 0,
            is_paused,
            has_info: false,
            temperature: None,
            fan_alarms: None,
            slowest_fan_rpm: None,
            ports: readings,
        }
    }

    /// Forgets what was known of a link that has been down or has changed, and says whether it has.
    fn note_link(&mut self, shared: &mut Shared, visit: &Visit, row: usize) -> bool {
        let topology = &visit.topology;
        let key = topology.keys()[row];
        let Some(port) = self.port_mut(key.port) else {
            return false;
        };
        let seen = &topology.ports()[row];
        let peer = topology.peer(row).map(|peer| topology.keys()[peer]);
        let shape = seen
            .rate
            .filter(|_| seen.state.is_linked())
            .map(|rate| (rate, peer));
        let link_downs = shared.link_downs.remove(&key);
        let is_new = match (shape, link_downs) {
            _ if shape != port.link.shape => true,
            (Some(_), Some(_)) => true,
            (None, Some(count)) => count > 0,
            (_, None) => false,
        };
        if is_new {
            port.link = Link {
                shape,
                ..Link::default()
            };
            port.link_downs = port.link_downs.saturating_add(link_downs.unwrap_or(0));
            port.has_retrained = true;
        }
        if let Some(mode) = shared.peer_modes.remove(&key).filter(|_| shape.is_some()) {
            port.link.mode.get_or_insert(mode);
        }
        is_new
    }

    fn forget_refusals(&mut self) {
        self.refused = ItemSet::default();
        for port in &mut self.ports {
            port.link.refused = ItemSet::default();
        }
    }

    /// After a restart, the firmware and the chip's numbering may be others.
    pub fn forget_registers(&mut self) {
        self.forget_refusals();
        self.features = None;
        self.chassis = None;
        self.fans = None;
        self.mapped_through = 0;
        for port in &mut self.ports {
            port.local = None;
        }
    }

    pub fn has_refused(&self, item: Item, port: Option<&Port>) -> bool {
        self.refused.contains(item) || port.is_some_and(|port| port.link.refused.contains(item))
    }

    /// Spares a device that was slow in this visit the next ones.
    pub fn note_speed(&mut self, progress: &Progress, visit: &Visit) {
        if progress.is_paused {
            return;
        }
        if !progress.is_cut_short() {
            self.slow_visits = 0;
            return;
        }
        if self.slow_visits == 0 {
            tracing::info!(
                "{} is slow to give its link quality, so it is asked less often",
                visit.node().guid
            );
        }
        self.paused_visits = 1 << self.slow_visits.min(MOST_DOUBLINGS);
        self.slow_visits = self.slow_visits.saturating_add(1);
    }
}
