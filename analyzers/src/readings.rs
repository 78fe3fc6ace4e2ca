//! One sweep's counters as the hardware gave them.

use mad_codec::{Counter, CounterSet};

use crate::Status;

/// Ties one run's monotonic times to the wall clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// Differs between runs. Times from one run compare directly; only others go by the wall clock.
    pub run: i64,
    /// Unix time less monotonic time, when the sweep started.
    pub wall_offset_us: i64,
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
    /// Omni-Path's indicator, 5 at best.
    pub link_quality: Option<u8>,
    /// We asked for a clear after it, which was refused or not answered.
    pub clear_failed: bool,
}

/// Raw values, a column for each counter.
#[derive(Clone, Debug)]
pub struct Readings {
    pub clock: Clock,
    pub ports: Vec<Reading>,
    /// Empty for a counter that no port has. Only the entries that are `known` mean anything.
    pub columns: [Vec<u64>; Counter::COUNT],
    /// The same rows again for each virtual lane that is collected, in rising order. A port that does
    /// not have the lane is `Skipped` there.
    pub vls: Vec<(u8, Readings)>,
}

impl Default for Readings {
    fn default() -> Self {
        let columns = std::array::from_fn(|_| Vec::new());
        Readings { clock: Clock::default(), ports: Vec::new(), columns, vls: Vec::new() }
    }
}

impl Readings {
    /// `rows` ports, none of them read yet.
    pub fn new(rows: usize, clock: Clock) -> Readings {
        Readings { clock, ports: vec![Reading::default(); rows], ..Readings::default() }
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
        self.ports[row].known.contains(counter).then(|| self.columns[counter.index()][row])
    }

    /// Forgets what a row read, and says why it has no reading.
    pub fn discard(&mut self, row: usize, status: Status) {
        self.ports[row] = Reading { status, ..Reading::default() };
        self.vls.iter_mut().for_each(|(_, lane)| lane.discard(row, status));
    }
}
