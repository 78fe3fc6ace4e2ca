//! The files under `_state` that hold rows until a commit has them.
//!
//! A sample that a crash loses is covered by the next one, but a change of state is not. So such rows are
//! saved within seconds, and all rows are saved at an exit that has no sweep to commit them with. A file's
//! name has the newest committed sweep, and the file is void once a later one is committed.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use model::tables::Declaration;

use crate::file::{BatchWriter, Source};
use crate::grid::Entry;
use crate::layout::{Layout, names};
use crate::{Result, disk};

const PREFIX: &str = "uncommitted-";

impl Layout {
    pub(crate) fn uncommitted(&self, table: &Declaration, committed: u64) -> PathBuf {
        self.state()
            .join(format!("{PREFIX}{}-{committed}", table.name))
    }

    /// Removes the files that are void, now that `committed` is the newest sweep.
    pub(crate) fn remove_void_uncommitted(&self, committed: u64) -> Result<()> {
        let current = format!("-{committed}");
        for name in names(&self.state())? {
            if name.starts_with(PREFIX) && !name.ends_with(&current) {
                disk::remove(&self.state().join(name))?;
            }
        }
        Ok(())
    }
}

/// Replaces a table's file. `committed` is the newest committed sweep, whose `ts` and id the rows get.
pub(super) fn save(
    layout: &Layout,
    table: &Declaration,
    batch: &RecordBatch,
    committed: &Entry,
) -> Result<()> {
    let mut file = BatchWriter::new(layout.staging().join(PREFIX));
    super::write_in_groups(&mut file, &super::stamped(table, batch, committed))?;
    let Some(draft) = file.finish(None)? else {
        return Ok(());
    };
    let place = layout.uncommitted(table, committed.last);
    disk::rename(&draft, &place)?;
    disk::sync_entry(&place)
}

/// Hands over the rows that follow the sweep `committed`.
pub(super) fn visit(
    layout: &Layout,
    table: &Declaration,
    committed: u64,
    each: &mut dyn FnMut(RecordBatch),
) -> Result<()> {
    match Source::open(&layout.uncommitted(table, committed)) {
        Err(error) if error.is_gone() => Ok(()),
        source => super::visit_file(table, &source?, &(0..=u64::MAX), each),
    }
}
