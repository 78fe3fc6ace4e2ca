//! A raw sweep's [`Restart`]s as rows.

use arrow::array::{BooleanArray, RecordBatch, UInt8Array, UInt64Array};
use mad_codec::{CounterSet, Guid};

use super::{Result, column};
use crate::table::Table;
use crate::{PortKey, Restart};

pub fn batch(restarts: &[Restart]) -> RecordBatch {
    Table::new(restarts)
        .column("guid", |restart| restart.key.guid.0)
        .column("port", |restart| restart.key.port)
        .column("counters", |restart| restart.counters.0)
        .column("unknown", |restart| restart.unknown.0)
        .column("unexpected", |restart| restart.unexpected)
        .finish()
}

/// Leaves out the counters that only a later release knows.
pub fn read(batch: &RecordBatch) -> Result<Vec<Restart>> {
    let guid = column::<UInt64Array>(batch, "guid")?;
    let port = column::<UInt8Array>(batch, "port")?;
    let counters = column::<UInt64Array>(batch, "counters")?;
    let unknown = column::<UInt64Array>(batch, "unknown")?;
    let unexpected = column::<BooleanArray>(batch, "unexpected")?;
    let restart = |row: usize| Restart {
        key: PortKey {
            guid: Guid(guid.value(row)),
            port: port.value(row),
        },
        counters: CounterSet(counters.value(row)) & CounterSet::ALL,
        unknown: CounterSet(unknown.value(row)) & CounterSet::ALL,
        unexpected: unexpected.value(row),
    };
    Ok((0..batch.num_rows()).map(restart).collect())
}
