//! Writing an Omni-Path port's values into a sweep's readings, and choosing the counters to clear.

use mad_codec::opa::pma::{Clear, limit};
use mad_codec::pma::Sink;
use mad_codec::{Counter, CounterSet};
use model::{Readings, Restart};

use crate::sweep::context::{Row, SweepContext, may_fill};

/// The counters that have fewer than 64 bits, and so can fill.
const NARROW: CounterSet = CounterSet::of(&[
    Counter::LinkErrorRecovery,
    Counter::LinkDowned,
    Counter::UncorrectableErrors,
]);

/// The readings of one virtual lane, if it is read.
pub(super) fn vl_readings(readings: &mut Readings, vl: u8) -> Option<&mut Readings> {
    readings
        .vls
        .iter_mut()
        .find(|(number, _)| *number == vl)
        .map(|(_, lane)| lane)
}

pub(super) fn write(
    readings: &mut Readings,
    row: usize,
    values: impl IntoIterator<Item = (Counter, u64)>,
) {
    let reading = &mut readings.ports[row];
    let mut sink = Row {
        columns: &mut readings.columns,
        row,
        saturated: reading.saturated,
    };
    for (counter, value) in values {
        sink.put(counter, value, value == limit(counter));
        reading.known.insert(counter);
    }
    reading.saturated = sink.saturated;
}

/// The counters of `row` that may fill before the next sweep.
pub(super) fn near_limit(readings: &Readings, last: &Readings, row: usize) -> CounterSet {
    let near = |&counter: &Counter| {
        readings
            .get(row, counter)
            .is_some_and(|value| may_fill(value, last.get(row, counter), limit(counter)))
    };
    NARROW.iter().filter(near).collect()
}

/// Notes a clear that we sent. It may or may not have reached the `unknown` counters.
pub(super) fn note_clear(
    row: u32,
    clear: Clear,
    unknown: CounterSet,
    context: &mut SweepContext<'_>,
) {
    let key = context.plan.topology.keys()[row as usize];
    context.notes.clears.push(Restart {
        key,
        counters: clear.counters,
        unknown,
        unexpected: false,
    });
}
