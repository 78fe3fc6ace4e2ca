//! The tables of [`model::tables::DECLARED`], whose rows other threads hand to the store.
//!
//! A batch waits in [`Tables`] for the next sweep that is stored, takes that sweep's `ts` and `sweep`, and
//! is committed with it. Its files are therefore named, copied and deleted like those of any other table.

mod handle;
mod read;
mod uncommitted;
mod write;

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, TimestampMicrosecondArray};
use model::tables::Declaration;

pub use handle::{TableRows, Tables};
pub use read::{Coverage, Found};
pub(crate) use write::DeclaredWriter;

use crate::Result;
use crate::file::{BatchWriter, Source};
use crate::grid::Entry;
use crate::layout::Ids;

/// Every declared table.
pub(crate) fn all() -> impl Iterator<Item = &'static Declaration> {
    let tables = model::tables::DECLARED.iter().copied();
    #[cfg(test)]
    let tables = tables.chain(crate::tests::declared::TABLES);
    tables
}

/// Puts the `ts` and `sweep` of `entry` before the declared columns of `batch`.
pub(crate) fn stamped(table: &Declaration, batch: &RecordBatch, entry: &Entry) -> RecordBatch {
    let rows = batch.num_rows();
    let times = TimestampMicrosecondArray::from_value(entry.ts_us, rows).with_timezone("UTC");
    let sweeps = Int64Array::from_value(entry.first as i64, rows);
    let mut arrays: Vec<ArrayRef> = vec![Arc::new(times), Arc::new(sweeps)];
    for column in table.columns {
        arrays.push(Arc::clone(&batch[column.name]));
    }
    RecordBatch::try_new(table.stored_schema(), arrays).expect("the batch is of this table")
}

/// Writes a batch of any length in row groups that are cheap to read.
pub(crate) fn write_in_groups(file: &mut BatchWriter, batch: &RecordBatch) -> Result<()> {
    for first in (0..batch.num_rows()).step_by(BatchWriter::GROUP_ROWS) {
        let rows = BatchWriter::GROUP_ROWS.min(batch.num_rows() - first);
        file.write(&batch.slice(first, rows))?;
    }
    Ok(())
}

/// Hands over the rows of a file whose sweep is one of `ids`, in the table's stored schema.
pub(crate) fn visit_file(
    table: &Declaration,
    source: &Source,
    ids: &Ids,
    each: &mut dyn FnMut(RecordBatch),
) -> Result<()> {
    for group in source.groups() {
        if source.may_hold(group, "sweep", ids) {
            let batch = source.batch(group)?.of_sweeps(ids)?;
            each(
                table
                    .as_stored(&batch)
                    .map_err(|error| source.damaged(error))?,
            );
        }
    }
    Ok(())
}
