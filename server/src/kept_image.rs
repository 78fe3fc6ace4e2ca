//! An image as the agent keeps it.

use std::sync::Arc;

use analyzers::query::{Counts, Mode, QueryError, Request, lane_of};
use arrow::array::RecordBatch;
use mad_codec::{Counter, CounterSet};
use model::{Image, Readings};

/// Most raw counters never move. Kept apart from the image, they are shared with the one before.
pub(super) struct KeptImage {
    pub image: Arc<Image>,
    raw: Raw,
}

impl KeptImage {
    pub fn new(image: &Image, readings: &Readings, before: Option<&KeptImage>) -> KeptImage {
        KeptImage {
            image: Arc::new(image.clone()),
            raw: Raw::new(readings, before.map(|held| &held.raw)),
        }
    }

    pub fn answer(&self, request: &Request) -> Result<RecordBatch, QueryError> {
        match request.mode() {
            Some(Mode::Raw) => request.answer_from(&self.image, &self.raw),
            _ => request.answer(&self.image),
        }
    }
}

struct Raw {
    known: Arc<[CounterSet]>,
    columns: [Arc<[u64]>; Counter::COUNT],
    vls: Vec<(u8, Raw)>,
}

impl Raw {
    fn new(readings: &Readings, before: Option<&Raw>) -> Raw {
        let known: Vec<CounterSet> = readings.ports.iter().map(|port| port.known).collect();
        let lane = |(vl, lane): &(u8, Readings)| {
            (
                *vl,
                Raw::new(
                    lane,
                    before.and_then(|raw| lane_of(raw, &raw.vls, Some(*vl))),
                ),
            )
        };
        Raw {
            known: shared(&known, before.map(|raw| &raw.known)),
            columns: std::array::from_fn(|at| {
                shared(&readings.columns[at], before.map(|raw| &raw.columns[at]))
            }),
            vls: readings.vls.iter().map(lane).collect(),
        }
    }
}

fn shared<T: Copy + PartialEq>(values: &[T], before: Option<&Arc<[T]>>) -> Arc<[T]> {
    before
        .filter(|before| before[..] == *values)
        .map_or_else(|| values.into(), Arc::clone)
}

impl Counts for Raw {
    fn count(&self, vl: Option<u8>, row: usize, counter: Counter) -> Option<u64> {
        let lane = lane_of(self, &self.vls, vl)?;
        lane.known
            .get(row)?
            .contains(counter)
            .then(|| lane.columns[counter.index()][row])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_columns_that_moved_take_new_memory() {
        let counters = CounterSet::of(&[Counter::XmitBytes, Counter::SymbolErrors]);
        let mut readings = Readings::new(2, Default::default());
        readings.provide(counters);
        readings.ports[1].known = counters;
        let first = Raw::new(&readings, None);
        readings.columns[Counter::XmitBytes.index()][1] = 7;
        let second = Raw::new(&readings, Some(&first));

        let is_shared = |counter: Counter| {
            Arc::ptr_eq(
                &first.columns[counter.index()],
                &second.columns[counter.index()],
            )
        };
        assert!(is_shared(Counter::SymbolErrors) && !is_shared(Counter::XmitBytes));
        assert_eq!(
            [0, 1].map(|row| second.count(None, row, Counter::XmitBytes)),
            [None, Some(7)]
        );
        assert_eq!(first.count(None, 1, Counter::XmitBytes), Some(0));
    }
}
