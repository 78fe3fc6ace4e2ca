//! What a ledger keeps of a port from one run to the next.

use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};

use crate::PortKey;

/// A port's last good reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Baseline {
    pub key: PortKey,
    /// `None` for the whole port.
    pub vl: Option<u8>,
    pub at_us: i64,
    pub known: CounterSet,
    pub narrow: CounterSet,
    pub notes: BaselineNotes,
    pub values: [u64; Counter::COUNT],
}

/// What earlier readings showed about a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BaselineNotes {
    /// Both widths of its error counters were compared, so a wide 0 hides no narrow count.
    pub widths_compared: bool,
    /// The counters that another tool keeps clearing.
    pub foreign_clears: CounterSet,
}

const WIDTHS_COMPARED: u64 = 1 << 62;
const ERRORS_CLEARED: u64 = 1 << 61;
const ALL_CLEARED: u64 = 1 << 60;

impl BaselineNotes {
    /// Files keep the notes in the mask of narrow counters, in bits that no counter has.
    pub fn bits(self) -> u64 {
        const { assert!(CounterSet::ALL.0 < ALL_CLEARED) };
        let compared = if self.widths_compared {
            WIDTHS_COMPARED
        } else {
            0
        };
        if self.foreign_clears.is_empty() {
            compared
        } else if self.foreign_clears.contains(Counter::XmitBytes)
            || self.foreign_clears.contains(Counter::RcvBytes)
        {
            compared | ALL_CLEARED
        } else {
            compared | ERRORS_CLEARED
        }
    }

    pub fn from_bits(bits: u64) -> BaselineNotes {
        let foreign_clears = if bits & ALL_CLEARED != 0 {
            CounterSet::ALL
        } else if bits & ERRORS_CLEARED != 0 {
            CounterSet::ALL
                .iter()
                .filter(|counter| counter.unit() == Unit::Errors)
                .collect()
        } else {
            CounterSet::NONE
        };
        BaselineNotes {
            widths_compared: bits & WIDTHS_COMPARED != 0,
            foreign_clears,
        }
    }
}
