//! The file in which an agent keeps its running totals between runs.

use std::fs::File;
use std::path::{Path, PathBuf};

use analyzers::Totals;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::KeyValue;

use super::error::Context;
use super::file::{BatchWriter, FORMAT_KEY, Source, decode};
use super::layout::Layout;
use super::{Result, StoreError, disk};

const VERSION_KEY: &str = "madsweep.totals.version";
const VERSION: &str = "1";

impl Layout {
    pub(super) fn totals(&self) -> PathBuf {
        self.state().join("totals")
    }
}

/// Where a file that cannot be read is kept.
pub(super) fn set_aside(path: &Path) -> PathBuf {
    path.with_extension("damaged")
}

/// The saved totals. They start from zero if there is no file, or if it cannot be read; such a file is
/// logged and set aside.
pub fn load_totals(path: &Path) -> Totals {
    let error = match read(path) {
        Ok(totals) => return totals,
        Err(error) if error.is_gone() => return Totals::default(),
        Err(error) => error,
    };
    let aside = set_aside(path);
    match disk::rename(path, &aside) {
        Ok(()) => tracing::warn!(
            "the running totals start from zero, and their file is now {}: {error}",
            aside.display()
        ),
        Err(failure) => tracing::warn!("the running totals start from zero: {error}; {failure}"),
    }
    Totals::default()
}

pub(super) fn read(path: &Path) -> Result<Totals> {
    let file = File::open(path).reading(path)?;
    let builder = decode(path, || ParquetRecordBatchReaderBuilder::try_new(file))?;
    let footer = builder.schema().metadata();
    if footer
        .get(VERSION_KEY)
        .is_none_or(|version| version != VERSION)
    {
        return Err(StoreError::damaged(
            path,
            "another version of madsweep wrote it",
        ));
    }
    // A file without the store's format has no checksums.
    if footer.contains_key(FORMAT_KEY) {
        Source::open(path)?.check_all()?;
    }
    let restored = decode(path, || {
        let batches = builder
            .build()?
            .map(|batch| batch.map_err(|error| error.to_string()));
        Ok(Totals::restore(batches))
    })?;
    restored.map_err(|reason| StoreError::damaged(path, reason))
}

/// Replaces the file whole or not at all.
pub fn save_totals(path: &Path, totals: &Totals) -> Result<()> {
    path.parent().map_or(Ok(()), disk::make_dir)?;
    let mut file = BatchWriter::new(path.with_extension("draft"));
    for batch in totals.batches() {
        file.write(&batch)?;
    }
    let version = KeyValue::new(VERSION_KEY.to_owned(), VERSION.to_owned());
    let Some(draft) = file.finish_with(Some(version))? else {
        return Ok(());
    };
    disk::rename(&draft, path)?;
    disk::sync_entry(path)
}
