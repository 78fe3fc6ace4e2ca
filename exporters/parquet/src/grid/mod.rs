//! The tables with a row for each port: `samples`, `readings`, their kin and the checkpoint.
//!
//! They bypass Arrow's general writer, which does not give out a column's encoded bytes. Compaction keeps
//! those on disk to save memory, and each gets a checksum. In memory every column is an `Int64Array`,
//! whatever its type on disk, and one piece of code sorts, folds and copies them all.

mod decode;
mod read;
mod write;

use std::fmt;
use std::ops::Range;

use arrow::array::Int64Array;
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use model::Status;
use model::span::Values;
use model::tables::Fold;
use parquet::file::metadata::KeyValue;

pub(super) use decode::{Cells, Decoder};
pub(super) use read::{Key, KeyDecoder, KeyIndex, STEP_ROWS, Selection};
pub(super) use write::{Chunk, GridWriter, Order};

use super::layout::{Ids, Table};
pub(super) use model::tables::{Column, Kind, sample_columns};

/// The columns of `readings`, or of a table of deltas.
pub(super) fn columns(table: Table) -> Vec<Column> {
    table.columns().expect("the table declares its columns")
}

/// How two values of a column become one in a rollup. `None` for a column that is not folded.
pub(super) fn merge_of(fold: Fold) -> Option<fn(i64, i64) -> i64> {
    Some(match fold {
        Fold::Key | Fold::NotRolledUp => return None,
        Fold::Sum | Fold::MissedSweeps => i64::saturating_add,
        Fold::AnyBit => |a, b| a | b,
        Fold::Lowest => i64::min,
        Fold::Highest | Fold::PeakRate(_) => i64::max,
        Fold::Last => |_, newer| newer,
        Fold::WorstStatus => worse,
    })
}

/// A failure to read shows through. A port that is down counts in no group, so `down` takes every sweep.
fn worse(a: i64, b: i64) -> i64 {
    let rising = [
        Status::Down,
        Status::Ok,
        Status::Skipped,
        Status::NoResponse,
    ];
    std::cmp::max_by_key(a, b, |&code| {
        rising.iter().position(|&status| status as i64 == code)
    })
}

/// A sweep or a composite that a file holds. The footer lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub first: u64,
    pub last: u64,
    pub ts_us: i64,
}

impl Entry {
    const KEY: &str = "madsweep.images";

    pub fn footer(entries: &[Entry]) -> KeyValue {
        KeyValue::new(
            Self::KEY.to_owned(),
            entries
                .iter()
                .map(Entry::to_string)
                .collect::<Vec<_>>()
                .join(","),
        )
    }

    fn parse(text: &str) -> Option<Entry> {
        let (ids, time) = text.split_once('@')?;
        let (first, last) = ids.split_once('-').unwrap_or((ids, ids));
        Some(Entry {
            first: first.parse().ok()?,
            last: last.parse().ok()?,
            ts_us: time.parse().ok()?,
        })
    }

    /// From the first sweep of some entries to their last.
    pub fn ids(entries: &[Entry]) -> Ids {
        entries.first().map_or(1, |entry| entry.first)
            ..=entries.last().map_or(0, |entry| entry.last)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            write!(f, "{}@{}", self.first, self.ts_us)
        } else {
            write!(f, "{}-{}@{}", self.first, self.last, self.ts_us)
        }
    }
}

pub(super) fn repeat(value: Option<i64>, rows: usize) -> Int64Array {
    value.map_or_else(
        || Int64Array::new_null(rows),
        |value| Int64Array::from_value(value, rows),
    )
}

/// A row of a [`Builder`], and the neighbouring rows of some [`Values`] that belong to it.
pub(super) type Piece = (usize, Range<usize>);

/// A column that is filled in any order. It takes no room for values until one is not zero.
#[derive(Clone, Default)]
pub(super) struct Builder {
    values: Vec<i64>,
    valid: Vec<bool>,
}

impl Builder {
    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        self.valid
            .get(row)?
            .then(|| self.values.get(row).copied().unwrap_or(0))
    }

    /// `rows` is the column's length, as far as that is known yet.
    #[inline]
    pub fn set(&mut self, row: usize, value: i64, rows: usize) {
        if row >= self.valid.len() {
            self.valid.resize(rows, false);
        }
        self.valid[row] = true;
        if row >= self.values.len() && value != 0 {
            self.values.resize(rows, 0);
        }
        if let Some(slot) = self.values.get_mut(row) {
            *slot = value;
        }
    }

    /// Merges a value, unless it is null, into what a row has so far.
    #[inline]
    pub fn merge(
        &mut self,
        row: usize,
        value: Option<i64>,
        rows: usize,
        merge: impl Fn(i64, i64) -> i64,
    ) {
        if let Some(value) = value {
            let merged = self.get(row).map_or(value, |so_far| merge(so_far, value));
            self.set(row, merged, rows);
        }
    }

    /// Folds each piece of `values` into one row.
    pub fn fold(&mut self, values: &Values, pieces: &[Piece], fold: Fold, rows: usize) {
        let Some(merge) = merge_of(fold) else { return };
        let is_sum = matches!(fold, Fold::Sum | Fold::MissedSweeps);
        match values {
            Values::Same(None) => {}
            Values::Same(Some(0)) if self.values.is_empty() => {
                self.valid.resize(rows, false);
                for (row, _) in pieces {
                    self.valid[*row] = true;
                }
            }
            _ if is_sum => self.merge_all(pieces, rows, |of| values.sum(of), i64::saturating_add),
            _ => {
                let unless_equal = |a, b| if a == b { a } else { merge(a, b) };
                self.merge_all(pieces, rows, |of| values.reduce(of, merge), unless_equal);
            }
        }
    }

    #[inline]
    fn merge_all(
        &mut self,
        pieces: &[Piece],
        rows: usize,
        value_of: impl Fn(Range<usize>) -> Option<i64>,
        merge: impl Fn(i64, i64) -> i64,
    ) {
        self.valid.resize(rows, false);
        self.values.resize(rows, 0);
        for &(row, ref piece) in pieces {
            let Some(value) = value_of(piece.clone()) else {
                continue;
            };
            let is_known = std::mem::replace(&mut self.valid[row], true);
            let so_far = &mut self.values[row];
            *so_far = if is_known {
                merge(*so_far, value)
            } else {
                value
            };
        }
    }

    /// Whether every row is null.
    pub fn is_empty(&self) -> bool {
        self.valid.is_empty()
    }

    /// `zeros` gives the length, and serves every column that has nothing else.
    pub fn finish(mut self, zeros: &ScalarBuffer<i64>) -> Int64Array {
        let rows = zeros.len();
        let nulls = if self.valid.is_empty() {
            NullBuffer::new_null(rows)
        } else {
            BooleanBuffer::collect_bool(rows, |row| self.valid.get(row) == Some(&true)).into()
        };
        let values = if self.values.is_empty() {
            zeros.clone()
        } else {
            self.values.resize(rows, 0);
            self.values.into()
        };
        Int64Array::new(values, Some(nulls).filter(|nulls| nulls.null_count() > 0))
    }
}
