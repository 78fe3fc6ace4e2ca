//! One sweep's counters as the hardware gave them.

use std::collections::BTreeMap;

use mad_codec::counter::Unit;
use mad_codec::pma::Block;
use mad_codec::{Counter, CounterSet, Gauge};

use crate::Status;

/// Ties one run's monotonic times to the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// Differs between runs. Times from one run compare directly; only others go by the wall clock.
    pub run: i64,
    /// Unix time less monotonic time, when the sweep started.
    pub wall_offset_us: i64,
}

/// What is known of the other width of a port's error counters, on a device that has both widths.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Widths {
    /// Nothing, or the device has only one.
    #[default]
    One,
    /// Both were read.
    Both,
    /// Only the wide counters were read. The narrow ones were no higher when they were last compared.
    Agreed,
    /// They were compared in an earlier run. All that is kept is that a wide 0 hid no narrow count.
    Stored,
}

impl Widths {
    pub const ALL: [Widths; 4] = [Widths::One, Widths::Both, Widths::Agreed, Widths::Stored];
}

/// An error counter in PortCounters and in PortCountersExtended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pair {
    pub narrow: u64,
    pub wide: u64,
    /// The wide counter had changed since the reading before.
    pub wide_moved: bool,
}

/// How one port's read went.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// Monotonic.
    pub at_us: i64,
    /// The counters that have a value; none unless the status is `Ok`.
    pub known: CounterSet,
    /// Those that came from a narrow field of which a wide one may also exist. The two count apart.
    pub narrow: CounterSet,
    /// Those that stand at all ones.
    pub saturated: CounterSet,
    pub status: Status,
    /// By gauge.
    pub gauges: [Option<u8>; Gauge::COUNT],
    /// We asked for a clear after it, which was refused or not answered.
    pub clear_failed: bool,
    pub widths: Widths,
}

/// Raw values, a column for each counter.
#[derive(Clone, Debug)]
pub struct Readings {
    pub clock: Clock,
    pub ports: Vec<Reading>,
    /// Empty for a counter that no port has. Only the entries that are `known` mean anything.
    pub columns: [Vec<u64>; Counter::COUNT],
    /// By row and counter, where the two widths differ. The column has the one that counts.
    pub pairs: BTreeMap<(usize, Counter), Pair>,
    /// The same rows again for each virtual lane that is collected, in rising order. A port that does
    /// not have the lane is `Skipped` there.
    pub vls: Vec<(u8, Readings)>,
}

impl Default for Readings {
    fn default() -> Self {
        let columns = std::array::from_fn(|_| Vec::new());
        Readings {
            clock: Clock::default(),
            ports: Vec::new(),
            columns,
            pairs: BTreeMap::new(),
            vls: Vec::new(),
        }
    }
}

impl Readings {
    /// `rows` ports, none of them read yet.
    pub fn new(rows: usize, clock: Clock) -> Readings {
        Readings {
            clock,
            ports: vec![Reading::default(); rows],
            ..Readings::default()
        }
    }

    /// Makes room for `counters`.
    pub fn provide(&mut self, counters: CounterSet) {
        for counter in counters.iter() {
            let column = &mut self.columns[counter.index()];
            if column.len() != self.ports.len() {
                *column = vec![0; self.ports.len()];
            }
        }
    }

    #[inline]
    pub fn get(&self, row: usize, counter: Counter) -> Option<u64> {
        self.ports[row]
            .known
            .contains(counter)
            .then(|| self.columns[counter.index()][row])
    }

    /// Both widths of an error counter, where they are known.
    pub fn pair(&self, row: usize, counter: Counter) -> Option<Pair> {
        let value = self
            .get(row, counter)
            .filter(|_| counter.unit() == Unit::Errors)?;
        let limit = Block::Basic.position(counter)?.field.max();
        let reading = &self.ports[row];
        let equal = Pair {
            narrow: value.min(limit),
            wide: value,
            wide_moved: false,
        };
        match (reading.widths, self.pairs.get(&(row, counter))) {
            (Widths::One, _) => None,
            (Widths::Stored, _) => {
                (value == 0 && !reading.narrow.contains(counter)).then_some(equal)
            }
            (_, None) => Some(equal),
            (Widths::Both, Some(&pair)) => Some(pair),
            // The narrow counter is taken to have kept pace since it was read.
            (Widths::Agreed, Some(pair)) => Some(Pair {
                narrow: pair
                    .narrow
                    .saturating_add(value.saturating_sub(pair.wide))
                    .min(limit),
                wide: value,
                wide_moved: pair.wide_moved || value != pair.wide,
            }),
        }
    }

    /// Forgets what a row read, and says why it has no reading.
    pub fn discard(&mut self, row: usize, status: Status) {
        self.ports[row] = Reading {
            status,
            ..Reading::default()
        };
        for (_, lane) in &mut self.vls {
            lane.discard(row, status);
        }
    }
}
