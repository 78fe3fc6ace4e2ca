//! What each InfiniBand device's PMA can do, as learned by asking it.
//!
//! A device may refuse an attribute that it lacks, or just say nothing, which looks like loss. So an
//! attribute is tried on one port before it is asked of all, and one that has ever worked is given up
//! only after several sweeps.

use mad_codec::link::Rate;
use mad_codec::pma::{self, Block, ClassPortInfo, capability};
use mad_codec::smp::NodeInfo;
use mad_codec::{Counter, CounterSet, NodeType};

use crate::{Nanos, SECOND};

const ERRORS: CounterSet = CounterSet::span(Counter::SymbolErrors, Counter::Qp1Dropped);
/// An attribute that has worked counts as lacking after it has failed in so many sweeps.
const MAX_FAILURES: u8 = 3;
/// What is lacking is tried again after this long, and then twice as long each time, up to an hour.
const FIRST_RETRY: Nanos = 225 * SECOND;
const MAX_DOUBLINGS: u8 = 4;

/// What is known of a device's support for one attribute.
#[derive(Clone, Copy, Default)]
pub(super) struct Support {
    /// It answered when last asked.
    pub proven: bool,
    ever_proven: bool,
    failures: u8,
    lacking_until: Nanos,
}

impl Support {
    pub fn wants_probe(&self, now: Nanos) -> bool {
        !self.proven && now >= self.lacking_until
    }

    /// How often to send a probe before giving up.
    pub fn attempts(&self) -> u8 {
        if self.lacking_until == 0 { u8::MAX } else { 1 }
    }

    pub fn answered(&mut self) {
        *self = Support {
            proven: true,
            ever_proven: true,
            ..Support::default()
        };
    }

    /// It said nothing while the device answered otherwise, or it was `refused`.
    pub fn failed(&mut self, now: Nanos, refused: bool) {
        let failures = self.failures.saturating_add(1);
        self.proven = false;
        self.failures = if refused || !self.ever_proven {
            failures.max(MAX_FAILURES)
        } else {
            failures
        };
        if let Some(retries) = self.failures.checked_sub(MAX_FAILURES) {
            self.lacking_until = now + (FIRST_RETRY << retries.min(MAX_DOUBLINGS));
        }
    }

    pub fn is_lacking(&self) -> bool {
        self.failures >= MAX_FAILURES
    }
}

/// The attributes that a reading depends on, in the order in which they are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    Class,
    Extended,
    Basic,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Abilities {
    /// Indexed by [`Need`].
    pub support: [Support; 3],
    /// The device's count of LID changes when all this was learned.
    pub moves: u32,
    capabilities: (u16, u32),
    /// What to take from PortCountersExtended, and what is left to take from PortCounters.
    pub wide: CounterSet,
    pub narrow: CounterSet,
    /// The error counters that it has in both widths.
    pub paired: CounterSet,
    /// One of its narrow error counters has been ahead of the wide one.
    pub widths_disagree: bool,
    /// An index into the reader's models.
    pub model: Option<u32>,
    /// For a device that lacks the discard details that others of its kind have.
    pub details: Support,
    /// Its discard details may have changed without being read.
    pub details_owed: bool,
}

impl Abilities {
    pub fn set_class(&mut self, class: &ClassPortInfo) {
        self.capabilities = (class.capabilities, class.capabilities2);
    }

    pub fn advertises_pm_key(&self) -> bool {
        self.capabilities.1 & capability::PM_KEY != 0
    }

    /// Has every attribute probed again.
    pub fn probe_again(&mut self) {
        for support in self.support.iter_mut().chain([&mut self.details]) {
            // A count of failures that is under way goes on, as each one makes the device look silent.
            let failures = if support.is_lacking() {
                0
            } else {
                support.failures
            };
            *support = Support {
                ever_proven: support.ever_proven,
                failures,
                ..Support::default()
            };
        }
    }

    pub fn of(&mut self, need: Need) -> &mut Support {
        &mut self.support[need as usize]
    }

    /// Whether each attribute that a reading needs has answered, or is known to be lacking.
    pub fn is_settled(&self, now: Nanos) -> bool {
        self.next_probe(now).is_none()
    }

    #[inline]
    pub fn next_probe(&self, now: Nanos) -> Option<Need> {
        let useful = |need: Need| match need {
            Need::Class | Need::Basic => true,
            Need::Extended => !self.offered(Block::Extended).is_empty(),
        };
        let mut needs = [Need::Class, Need::Extended, Need::Basic].into_iter();
        needs.find(|&need| self.support[need as usize].wants_probe(now) && useful(need))
    }

    fn offered(&self, block: Block) -> CounterSet {
        let (capabilities, capabilities2) = self.capabilities;
        ClassPortInfo {
            capabilities,
            capabilities2,
            ..ClassPortInfo::default()
        }
        .valid(block)
    }

    /// Works out `wide`, `narrow` and `paired` after a probe.
    pub fn settle(&mut self) {
        let usable = |need: Need, block: Block| {
            if self.support[need as usize].is_lacking() {
                CounterSet::NONE
            } else {
                self.offered(block)
            }
        };
        let wide = usable(Need::Extended, Block::Extended);
        let basic = usable(Need::Basic, Block::Basic);
        self.wide = wide;
        self.narrow = basic & !wide;
        self.paired = basic & wide & ERRORS;
    }

    pub fn model_key(&self, info: &NodeInfo) -> ModelKey {
        let is_switch = info.node_type == NodeType::Switch;
        ModelKey {
            vendor_id: info.vendor_id,
            device_id: info.device_id,
            is_switch,
            capabilities: self.capabilities,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ModelKey {
    vendor_id: u32,
    device_id: u16,
    is_switch: bool,
    capabilities: (u16, u32),
}

/// What is optional and not advertised is learned once for each kind of device. Otherwise a
/// fabric of devices that ignore it would cost a timeout for each.
#[derive(Clone, Copy)]
pub(super) struct Model {
    key: ModelKey,
    pub tick: Option<u8>,
    pub tick_support: Support,
    pub details: Support,
    /// The widths disagree on some device of this model.
    pub widths_disagree: bool,
}

impl Model {
    pub fn new(key: ModelKey) -> Model {
        Model {
            key,
            tick: None,
            tick_support: Support::default(),
            details: Support::default(),
            widths_disagree: false,
        }
    }

    pub fn counts_wait(&self) -> bool {
        self.key.capabilities.0 & capability::XMIT_WAIT != 0
    }

    /// Only a switch discards packets for having waited too long.
    pub fn is_switch(&self) -> bool {
        self.key.is_switch
    }

    /// The bytes that one tick of PortXmitWait could have carried.
    pub fn tick_bytes(&self, rate: Rate, configured: Option<u8>) -> Option<u32> {
        let tick = self.tick.or(configured)?;
        Some(pma::tick_bytes(
            self.key.vendor_id,
            self.key.device_id,
            tick,
            rate.lanes,
        ))
    }
}
