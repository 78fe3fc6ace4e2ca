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
            Values::Each(array) if rows.len() == 1 => {
                (array.is_valid(rows.start)).then(|| array.values()[rows.start])
            }
            Values::Each(array) => {
                let is_known =
                    array.null_count() == 0 || rows.clone().any(|row| array.is_valid(row));
                is_known.then(|| saturating_sum(&array.values()[rows]))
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
                let (&first, rest) = array.values()[rows].split_first()?;
                // They are nearly always equal, and this test is vectorised.
                if rest.iter().fold(0, |any, value| any | value ^ first) == 0 {
                    return Some(first);
                }
                Some(rest.iter().copied().fold(first, merge))
            }
            Values::Each(array) => rows
                .filter(|&row| array.is_valid(row))
                .map(|row| array.value(row))
                .reduce(merge),
        }
    }
}

/// Plain additions are vectorised, so they are used where the values are too small to overflow.
#[inline]
fn saturating_sum(values: &[i64]) -> i64 {
    let add = |(sum, bits): (i64, i64), &value: &i64| (sum.wrapping_add(value), bits | value);
    let (sum, bits) = values.iter().fold((0, 0), add);
    if bits >= 0 && bits.checked_mul(values.len() as i64).is_some() {
        return sum;
    }
    values.iter().copied().fold(0, i64::saturating_add)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_is_exact_until_it_stops_at_the_limit() {
        assert_eq!(saturating_sum(&[1 << 61, 1 << 61, 5]), (1 << 62) + 5);
        assert_eq!(saturating_sum(&[1 << 62, 1 << 62, 5]), i64::MAX);
        assert_eq!(saturating_sum(&[1, 2, 4]), 7);
    }
}
