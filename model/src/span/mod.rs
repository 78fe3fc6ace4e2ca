//! What the readers of a span share: the sweeps and rollups that stand for it, and their rows.

mod outline;

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::{Array, Int64Array};
use jiff::Timestamp;
use mad_codec::{Counter, CounterSet, Guid};

pub use outline::Outline;

use crate::PortKey;
use crate::tables::{Resolution, sample_columns};

/// One sweep, or the sweeps of one rollup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub first_sweep: u64,
    pub last_sweep: u64,
    /// The start of the first sweep.
    pub since: Timestamp,
    /// The start of the last sweep.
    pub until: Timestamp,
    pub sweeps: usize,
    /// The longest of its sweeps' periods, which no sweep's duration exceeds.
    pub longest_period_us: i64,
    pub resolution: Resolution,
}

/// The part of the samples that a question needs.
#[derive(Clone, Debug)]
pub struct Wanted {
    pub counters: CounterSet,
    /// `None` stands for every node.
    pub nodes: Option<BTreeSet<Guid>>,
    /// Whether the rows of virtual lanes are needed too.
    pub lanes: bool,
}

/// One column of a [`Block`].
pub enum Values {
    Same(Option<i64>),
    /// Every null slot holds 0.
    Each(Int64Array),
}

impl Values {
    /// The sum of some rows. `None` if all of them are null.
    #[inline]
    pub fn sum(&self, rows: Range<usize>) -> Option<i64> {
        match self {
            Values::Same(value) => value.map(|value| value.saturating_mul(rows.len() as i64)),
            Values::Each(array) => {
                let is_known =
                    array.null_count() == 0 || rows.clone().any(|row| array.is_valid(row));
                let values = array.values()[rows].iter();
                is_known.then(|| values.fold(0i64, |sum, &value| sum.saturating_add(value)))
            }
        }
    }

    /// The known values of some rows, merged by a function that leaves equal values as they are.
    #[inline]
    pub fn reduce(&self, rows: Range<usize>, merge: fn(i64, i64) -> i64) -> Option<i64> {
        let merge = |a, b| if a == b { a } else { merge(a, b) };
        match self {
            Values::Same(value) => *value,
            Values::Each(array) if array.null_count() == 0 => {
                array.values()[rows].iter().copied().reduce(merge)
            }
            Values::Each(array) => rows
                .filter(|&row| array.is_valid(row))
                .map(|row| array.value(row))
                .reduce(merge),
        }
    }
}

/// Neighbouring rows of one port, or of one of its virtual lanes.
pub struct Run {
    pub key: PortKey,
    pub vl: Option<u8>,
    pub rows: Range<usize>,
}

/// Rows of samples or of rollups, in the order of their file.
pub struct Block {
    /// The wanted rows.
    pub runs: Vec<Run>,
    /// For each row of a run, the position of its period among those of its day.
    pub periods: Vec<u32>,
    /// In the order of [`sample_columns`]. A counter that was not wanted is null.
    pub columns: Vec<Values>,
}

impl Block {
    /// # Panics
    ///
    /// If the samples have no column of this name.
    pub fn column(&self, name: &str) -> &Values {
        let position = sample_columns().position(|column| column.name == name);
        &self.columns[position.expect("the samples have this column")]
    }

    pub fn counter(&self, counter: Counter) -> &Values {
        self.column(counter.name())
    }

    /// Splits a run wherever `class` gives another value for a row's period.
    #[inline]
    pub fn split(
        &self,
        run: &Run,
        class: impl Fn(usize) -> usize,
        mut each: impl FnMut(usize, Range<usize>),
    ) {
        let class_of = |row: usize| class(self.periods[row] as usize);
        let mut first = run.rows.start;
        let mut current = class_of(first);
        for row in first + 1..run.rows.end {
            let next = class_of(row);
            if next != current {
                each(current, first..row);
                first = row;
                current = next;
            }
        }
        each(current, first..run.rows.end);
    }
}
