//! The upkeep that only declared tables need: their rollups, and the retention that counts days.

use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use model::tables::{Declaration, Folder, Retention};

use super::Job;
use super::removal::Reason;
use crate::file::{BatchWriter, Source};
use crate::grid::Entry;
use crate::layout::{Part, Table};
use crate::{Result, declared};

/// A table that is kept for some days may take this share of the size limit of the single sweeps.
const SHARE_OF_THE_SIZE_LIMIT: u64 = 10;

impl Job<'_> {
    /// Folds the rows of each of `periods` to one for each key. `None` if they have no row.
    pub(super) fn write_declared_rollup(
        &self,
        table: &'static Declaration,
        inputs: &[Part],
        periods: &[Entry],
    ) -> Result<Option<PathBuf>> {
        let mut file = BatchWriter::new(self.scratch.join("rollup"));
        for period in periods {
            let ids = period.first..=period.last;
            let mut folder = Folder::new(table);
            for part in inputs.iter().filter(|part| part.overlaps(&ids)) {
                self.go_on()?;
                let source = Source::open(&part.path)?;
                declared::visit_file(table, &source, &ids, &mut |batch| folder.add(batch))?;
            }
            let rows = declared::stamped(table, &folder.finish(), period);
            declared::write_in_groups(&mut file, &with_last_sweep(&rows, period.last))?;
        }
        file.finish(None)
    }

    /// Applies [`Retention::Days`]. It counts the days that have files, so a wrong clock deletes nothing.
    pub(super) fn trim_to_days(&mut self, size_limit: Option<u64>) -> Result<()> {
        let Some(needs) = self.needs_of_any_resolution()? else {
            return Ok(());
        };
        for declaration in declared::all() {
            let Retention::Days(most_days) = declaration.retention else {
                continue;
            };
            let table = Table::Declared(declaration, None);
            let parts = self.parts_after(table, 0)?;
            let days: Vec<&[Part]> = parts.chunk_by(|a, b| a.date == b.date).collect();
            let mut bytes: u64 = parts.iter().map(Part::bytes).sum();
            let most_bytes = size_limit.map(|limit| limit / SHARE_OF_THE_SIZE_LIMIT);
            for (removed_days, day) in days.iter().enumerate() {
                let reason = match most_bytes {
                    _ if day.iter().any(|part| needs.include_day_of(part)) => break,
                    _ if days.len() - removed_days > most_days => Reason::Days(most_days),
                    Some(most) if bytes > most => Reason::Size(most),
                    _ => break,
                };
                for part in *day {
                    bytes = bytes.saturating_sub(part.bytes());
                    self.remove(table, part, reason)?;
                }
            }
        }
        Ok(())
    }
}

fn with_last_sweep(batch: &RecordBatch, last_sweep: u64) -> RecordBatch {
    let mut fields = batch.schema().fields().to_vec();
    fields.push(Field::new("last_sweep", DataType::Int64, true).into());
    let mut arrays = batch.columns().to_vec();
    arrays.push(Arc::new(Int64Array::from_value(
        last_sweep as i64,
        batch.num_rows(),
    )));
    RecordBatch::try_new(Schema::new(fields).into(), arrays).expect("the lengths agree")
}
