//! Each port's samples folded as in a rollup, for each step of a span.

use std::collections::BTreeSet;

use arrow::buffer::ScalarBuffer;
use jiff::civil::Date;
use model::span::{Block, Values};
use model::{PortKey, Samples, Status};

use super::Day;
use crate::grid::{Builder, KeyIndex, merge_of, sample_columns};
use crate::samples::samples;

/// The position of `status` among the columns of the samples.
const STATUS: usize = 0;

pub struct Sums {
    steps: usize,
    index: KeyIndex,
    /// By column. A key's steps are side by side.
    columns: Vec<Builder>,
    /// For each key, the last sweep of the last day on which it was not down, and that day.
    last_up: Vec<Option<(u64, Date)>>,
    /// For each key and step, a bit for each column that a 0 has been folded into. Most columns have
    /// nothing else, and another 0 would change nothing.
    zeroed: Vec<u64>,
}

impl Sums {
    pub fn new(steps: usize) -> Sums {
        assert!(sample_columns().count() <= u64::BITS as usize);
        Sums {
            steps,
            index: KeyIndex::default(),
            columns: vec![Builder::default(); sample_columns().count()],
            last_up: Vec::new(),
            zeroed: Vec::new(),
        }
    }

    /// `steps` has the step of each of the day's periods.
    pub fn add(&mut self, block: &Block, day: &Day, steps: &[usize]) {
        let mut pieces = Vec::with_capacity(block.runs.len());
        for run in &block.runs {
            let first = self.index.position((run.key, run.vl)) * self.steps;
            if self.steps == 1 {
                pieces.push((first, run.rows.clone()));
            } else {
                let add = |step, rows| pieces.push((first + step, rows));
                block.split(run, |period| steps[period], add);
            }
        }
        let slots = self.index.keys.len() * self.steps;
        let mut zeros = 0u64;
        for (position, values) in block.columns.iter().enumerate() {
            zeros |= u64::from(matches!(values, Values::Same(Some(0)))) << position;
        }
        self.zeroed.resize(slots, 0);
        let mut lacking_zeros = Vec::new();
        for piece in &pieces {
            let zeroed = &mut self.zeroed[piece.0];
            if zeros & !*zeroed != 0 {
                *zeroed |= zeros;
                lacking_zeros.push(piece.clone());
            }
        }
        let columns = sample_columns().zip(&block.columns).zip(&mut self.columns);
        for ((column, values), sums) in columns {
            let pieces = match values {
                Values::Same(Some(0)) => &lacking_zeros,
                _ => &pieces,
            };
            sums.fold(values, pieces, column.fold, slots);
        }

        self.last_up.resize(self.index.keys.len(), None);
        let end = day.periods.last().map(|last| (last.last_sweep, day.date));
        for (slot, rows) in pieces {
            let last_up = &mut self.last_up[slot / self.steps];
            // No status has a higher code than `down`.
            if *last_up < end
                && block.columns[STATUS].reduce(rows, i64::min) != Some(Status::Down as i64)
            {
                *last_up = end;
            }
        }
    }

    /// Adds what another thread has read.
    pub fn absorb(&mut self, other: Sums) {
        let keys = other.index.into_keys();
        let positions = Vec::from_iter(keys.into_iter().map(|key| self.index.position(key)));
        let slots = self.index.keys.len() * self.steps;
        let columns = sample_columns().zip(other.columns).zip(&mut self.columns);
        for ((column, theirs), ours) in columns {
            let Some(merge) = merge_of(column.fold).filter(|_| !theirs.is_empty()) else {
                continue;
            };
            for (from, to) in positions.iter().enumerate() {
                for step in 0..self.steps {
                    let value = theirs.get(from * self.steps + step);
                    ours.merge(to * self.steps + step, value, slots, merge);
                }
            }
        }
        self.last_up.resize(self.index.keys.len(), None);
        for (to, theirs) in positions.into_iter().zip(other.last_up) {
            self.last_up[to] = self.last_up[to].max(theirs);
        }
    }

    /// Whether any step has a row of this port.
    pub fn has(&self, port: PortKey) -> bool {
        self.index.get((port, None)).is_some()
    }

    /// The ports that were not down all the time, each with the last sweep and day to look for its link in.
    pub(super) fn ports_up(&self) -> impl Iterator<Item = (PortKey, (u64, Date))> {
        let keys = self.index.keys.iter().zip(&self.last_up);
        keys.filter_map(|(&(key, vl), &last_up)| Some((key, last_up.filter(|_| vl.is_none())?)))
    }

    /// The samples of each step, with a row for each of `keys`. A port that a step lacks is down in it.
    pub fn by_step(&self, keys: &[PortKey]) -> impl Fn(usize) -> Samples {
        let vls: BTreeSet<u8> = self.index.keys.iter().filter_map(|key| key.1).collect();
        let rows_of = |vl: Option<u8>| {
            let found = |(row, &key): (usize, &PortKey)| Some((row, self.index.get((key, vl))?));
            Vec::from_iter(keys.iter().enumerate().filter_map(found))
        };
        let whole = rows_of(None);
        let lanes = Vec::from_iter(vls.into_iter().map(|vl| (vl, rows_of(Some(vl)))));
        let zeros = ScalarBuffer::from(vec![0; keys.len()]);
        move |step| {
            let mut ports = self.draft(&whole, step, zeros.len());
            for row in 0..zeros.len() {
                if ports[STATUS].get(row).is_none() {
                    ports[STATUS].set(row, Status::Down as i64, zeros.len());
                }
            }
            let lane = |(vl, rows): &(u8, Vec<(usize, usize)>)| {
                (*vl, samples(self.draft(rows, step, zeros.len()), &zeros))
            };
            Samples {
                vls: lanes.iter().map(lane).collect(),
                ..samples(ports, &zeros)
            }
        }
    }

    /// One step's columns. `rows` pairs each row with the position of its key.
    fn draft(&self, rows: &[(usize, usize)], step: usize, length: usize) -> Vec<Builder> {
        let mut draft = vec![Builder::default(); self.columns.len()];
        for (sums, column) in self.columns.iter().zip(&mut draft) {
            if sums.is_empty() {
                continue;
            }
            for &(row, position) in rows {
                if let Some(value) = sums.get(position * self.steps + step) {
                    column.set(row, value, length);
                }
            }
        }
        draft
    }
}
