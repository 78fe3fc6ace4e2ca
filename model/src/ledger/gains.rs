//! Plain subtraction, a column at a time. It is right for nearly every row, and marks the others.

use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};

use crate::{Readings, Topology};

/// With any of these bits in a value or a difference, a counter fell or is too large to scale.
const ODD: u64 = 0xf << 60;

/// One sweep's columns less the baselines'. A row means something only where both know the counter.
pub struct Gains {
    /// Data is in bytes. A counter that moved on no port is empty.
    pub(super) columns: [Vec<i64>; Counter::COUNT],
    /// By row: all of its values and differences, or-ed.
    marks: Vec<u64>,
    /// The columns that are not the baselines'.
    pub(super) changed: CounterSet,
}

impl Gains {
    pub(super) fn between(last: &Readings, now: &Readings, topology: &Topology) -> Gains {
        let mut marks = vec![0; now.ports.len()];
        let mut changed = CounterSet::NONE;
        let columns = Counter::ALL.map(|counter| {
            let values = &now.columns[counter.index()];
            let before = &last.columns[counter.index()];
            if values == before {
                return Vec::new();
            }
            changed.insert(counter);
            let subtract = |((&value, &before), mark): ((&u64, &u64), &mut u64)| {
                let gain = value.wrapping_sub(before);
                *mark |= gain | value | before;
                gain as i64
            };
            let mut gains: Vec<i64> = values
                .iter()
                .zip(before)
                .zip(&mut marks)
                .map(subtract)
                .collect();
            if counter.unit() == Unit::Data {
                let words = gains.iter_mut().zip(topology.ports());
                for (gain, port) in words {
                    *gain = gain.wrapping_mul(port.word_bytes.into());
                }
            }
            gains
        });
        Gains {
            columns,
            marks,
            changed,
        }
    }

    /// By row; empty if the counter moved on no port.
    pub fn column(&self, counter: Counter) -> &[i64] {
        &self.columns[counter.index()]
    }

    /// For each row, whether subtraction may have gone wrong, as it does where a counter fell.
    pub fn odd(&self) -> impl Iterator<Item = bool> {
        self.marks.iter().map(|mark| mark & ODD != 0)
    }
}
