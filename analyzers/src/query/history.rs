//! One port's counters, image by image.

use arrow::array::{Array, RecordBatch};
use mad_codec::Counter;
use model::table::Table;
use model::{Image, PortKey};

/// A row for each of the images that has the port.
pub fn port_history<'i>(images: impl Iterator<Item = &'i Image>, key: PortKey) -> RecordBatch {
    let row_of = |image: &Image| image.topology.keys().iter().position(|each| *each == key);
    let rows: Vec<(&Image, usize)> = images
        .filter_map(|image| Some((image, row_of(image)?)))
        .collect();
    let mut table = Table::new(&rows);
    table
        .column("ts", |(image, _)| image.info.started)
        .column("sweep", |(image, _)| image.info.id as i64)
        .column("status", |&(image, row)| image.samples.status[row].name())
        .column("interval_us", |&(image, row)| {
            let intervals = &image.samples.interval_us;
            intervals.is_valid(row).then(|| intervals.value(row))
        });
    for counter in Counter::ALL {
        table.column(counter.name(), |&(image, row)| {
            image.samples.delta(row, counter)
        });
    }
    table.finish()
}
