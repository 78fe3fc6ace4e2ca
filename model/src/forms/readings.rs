//! A raw sweep's [`Readings`] as rows: one for each port, and again for each of its virtual lanes.
//!
//! The columns are those of the store's `readings` table, and the further ones that a ledger needs.

use std::sync::Arc;

use arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, RecordBatch, UInt8Array, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::UInt64Type;
use mad_codec::{Counter, CounterSet, Gauge};

use super::{Result, bind, column, select};
use crate::table::Table;
use crate::{Pair, Reading, Readings, Status, SweepInfo, Topology, Widths};

/// Bounds the times that are read, so that no sum of a few of them overflows.
const LATEST_US: i64 = 1 << 60;

/// Some rows of `readings`, which are those of the whole ports or of the virtual lane `vl`. A counter that
/// none of the rows has read gets no column.
pub fn batch(
    info: &SweepInfo,
    topology: &Topology,
    vl: Option<u8>,
    readings: &Readings,
    rows: &[usize],
) -> RecordBatch {
    let keys = topology.keys();
    let ports = &readings.ports;
    let mut table = Table::new(rows);
    table
        .column("ts", |_| info.started)
        .column("sweep", |_| info.id as i64)
        .column("guid", |&row| keys[row].guid.0)
        .column("port", |&row| keys[row].port)
        .column("vl", |_| vl)
        .column("narrow", |&row| ports[row].narrow.0 as i64)
        .column("at_us", |&row| ports[row].at_us)
        .column("known", |&row| ports[row].known.0 as i64)
        .column("saturated", |&row| ports[row].saturated.0 as i64)
        .column("status", |&row| ports[row].status as u8)
        .column("clear_failed", |&row| ports[row].clear_failed)
        .column("widths", |&row| ports[row].widths as u8);
    for gauge in Gauge::ALL {
        table.column(gauge.declaration().name, |&row| {
            ports[row].gauges[gauge as usize]
        });
    }
    let known: Vec<CounterSet> = rows.iter().map(|&row| ports[row].known).collect();
    let known_anywhere = known.iter().fold(CounterSet::NONE, |any, &set| any | set);
    for counter in known_anywhere.iter() {
        let column = &readings.columns[counter.index()];
        let is_known = |at: usize| known[at].contains(counter);
        let values = (0..rows.len()).map(|at| if is_known(at) { column[rows[at]] } else { 0 });
        let valid = BooleanBuffer::collect_bool(rows.len(), is_known);
        let array = UInt64Array::new(values.collect(), Some(valid.into()));
        table.array(counter.raw_name(), Arc::new(array));
    }
    table.finish()
}

/// A [`batch`] without the columns that [`append`] does not need: those that name the sweep and the port,
/// and the counters that stand at zero, as most error counters do.
pub fn compact(batch: &RecordBatch) -> RecordBatch {
    select(batch, |name, column| {
        let counts = column.as_primitive_opt::<UInt64Type>();
        let is_zero = counts.is_some_and(|counts| counts.values().iter().all(|&count| count == 0));
        !is_zero && !["ts", "sweep", "guid", "port", "vl"].contains(&name)
    })
}

/// Reads `batch` into the rows of `readings` from `first` on. Leaves out the counters that only a later
/// release knows.
pub fn append(readings: &mut Readings, first: usize, batch: &RecordBatch) -> Result<()> {
    bind!(batch, Int64Array: at_us, known, narrow, saturated);
    bind!(batch, UInt8Array: status, widths);
    let gauges = Gauge::ALL.map(|gauge| column::<UInt8Array>(batch, gauge.declaration().name).ok());
    bind!(batch, BooleanArray: clear_failed);
    let set = |bits: Option<i64>| Some(CounterSet(bits? as u64) & CounterSet::ALL);
    let reading = |row: usize| {
        let reading = Reading {
            at_us: at_us(row).filter(|at_us| (0..=LATEST_US).contains(at_us))?,
            known: set(known(row))?,
            narrow: set(narrow(row))?,
            saturated: set(saturated(row))?,
            status: *Status::ALL.get(usize::from(status(row)?))?,
            gauges: gauges
                .map(|levels| levels.filter(|of| of.is_valid(row)).map(|of| of.value(row))),
            clear_failed: clear_failed(row)?,
            widths: *Widths::ALL.get(usize::from(widths(row)?))?,
        };
        (reading.status == Status::Ok || reading.known.is_empty()).then_some(reading)
    };
    let rows = first..first + batch.num_rows();
    let ports = readings
        .ports
        .get_mut(rows.clone())
        .ok_or("it has more readings than ports")?;
    let mut known_anywhere = CounterSet::NONE;
    for (row, port) in ports.iter_mut().enumerate() {
        *port = reading(row).ok_or("a reading is out of range")?;
        known_anywhere |= port.known;
    }
    readings.provide(known_anywhere);
    for counter in known_anywhere.iter() {
        if batch.column_by_name(counter.raw_name()).is_some() {
            let values = column::<UInt64Array>(batch, counter.raw_name())?.values();
            readings.columns[counter.index()][rows.clone()].copy_from_slice(values);
        }
    }
    Ok(())
}

/// Entries of [`Readings::pairs`] as rows.
pub fn pairs_batch(pairs: &[(&(usize, Counter), &Pair)]) -> RecordBatch {
    Table::new(pairs)
        .column("row", |((row, _), _)| *row)
        .column("counter", |((_, counter), _)| counter.index())
        .column("narrow", |(_, pair)| pair.narrow)
        .column("wide", |(_, pair)| pair.wide)
        .column("wide_moved", |(_, pair)| pair.wide_moved)
        .finish()
}

pub fn append_pairs(readings: &mut Readings, batch: &RecordBatch) -> Result<()> {
    bind!(batch, Int64Array: row, counter);
    bind!(batch, UInt64Array: narrow, wide);
    bind!(batch, BooleanArray: wide_moved);
    let ports = readings.ports.len();
    let entry = |at: usize| {
        let row = usize::try_from(row(at)?).ok().filter(|&row| row < ports)?;
        let counter = *Counter::ALL.get(usize::try_from(counter(at)?).ok()?)?;
        let pair = Pair {
            narrow: narrow(at)?,
            wide: wide(at)?,
            wide_moved: wide_moved(at)?,
        };
        Some(((row, counter), pair))
    };
    for at in 0..batch.num_rows() {
        let (key, pair) = entry(at).ok_or("a pair of counters is out of range")?;
        readings.pairs.insert(key, pair);
    }
    Ok(())
}
