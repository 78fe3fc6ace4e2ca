//! One port's counters, image by image.

use std::sync::Arc;

use arrow::array::{Array, Float64Array, RecordBatch};
use mad_codec::Counter;
use model::table::{Table, Value, with_column};
use model::{Image, PortKey, Samples, SweepInfo};

/// A row for each of the images that has the port.
pub fn port_history<'i>(images: impl Iterator<Item = &'i Image>, key: PortKey) -> RecordBatch {
    let row_of = |image: &Image| image.topology.keys().iter().position(|each| *each == key);
    let rows = images.filter_map(|image| Some((&image.info, &image.samples, row_of(image)?)));
    history_rows(&Vec::from_iter(rows))
}

/// Each of `rows` is a sweep, its samples, and the port's row in those.
pub fn history_rows(rows: &[(&SweepInfo, &Samples, usize)]) -> RecordBatch {
    let mut table = Table::new(rows);
    table
        .column("ts", |(info, ..)| info.started)
        .column("sweep", |(info, ..)| info.id as i64)
        .column("status", |&(_, samples, row)| samples.status[row].name())
        .column("interval_us", |&(_, samples, row)| {
            let intervals = &samples.interval_us;
            intervals.is_valid(row).then(|| intervals.value(row))
        });
    for counter in Counter::ALL {
        table.column(counter.name(), |&(_, samples, row)| {
            samples.delta(row, counter)
        });
    }
    table.finish()
}

/// Adds the byte rates to the rows of a history.
pub fn with_rates(history: &RecordBatch) -> RecordBatch {
    let mut rows = history.clone();
    for counter in [Counter::XmitBytes, Counter::RcvBytes] {
        let number = |column: &str, row: usize| Value::of(&history[column], row).number();
        let rates: Float64Array = (0..history.num_rows())
            .map(|row| number(counter.name(), row) * 1e6 / number("interval_us", row))
            .map(|rate| rate.is_finite().then_some(rate))
            .collect();
        let name = format!("{}_per_second", counter.name());
        rows = with_column(&rows, &name, Arc::new(rates));
    }
    rows
}
