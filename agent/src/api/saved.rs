//! The running totals on disk.

use std::error::Error;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;

use analyzers::Totals;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;

use super::ApiError;

const VERSION_KEY: &str = "madsweep.totals.version";
const VERSION: &str = "1";

/// No file means no totals yet.
pub(super) fn load(path: &Path) -> Result<Totals, ApiError> {
    let read = || -> Result<Totals, Box<dyn Error>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Totals::default()),
            file => ParquetRecordBatchReaderBuilder::try_new(file?)?,
        };
        if file.schema().metadata().get(VERSION_KEY).is_none_or(|version| version != VERSION) {
            return Err("another version of madsweep wrote it".into());
        }
        Ok(Totals::restore(file.build()?.map(|batch| batch.map_err(|error| error.to_string())))?)
    };
    read().map_err(|error| {
        ApiError::failed(format!(
            "cannot read the running totals in {}: {error}; move the file away to start them from zero",
            path.display()
        ))
    })
}

/// Replaces the file whole or not at all.
pub(super) fn save(path: &Path, totals: &Totals) -> Result<(), ApiError> {
    let write = || -> Result<(), Box<dyn Error>> {
        let mut batches = totals.batches().peekable();
        let (Some(first), Some(directory)) = (batches.peek(), path.parent()) else { return Ok(()) };
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_dictionary_enabled(false)
            .set_key_value_metadata(Some(vec![KeyValue::new(VERSION_KEY.to_owned(), VERSION.to_owned())]))
            .build();
        fs::create_dir_all(directory)?;
        let draft = path.with_extension("draft");
        let mut writer = ArrowWriter::try_new(File::create(&draft)?, first.schema(), Some(properties))?;
        for batch in batches {
            writer.write(&batch)?;
            writer.flush()?;
        }
        writer.into_inner()?.sync_all()?;
        fs::rename(draft, path)?;
        Ok(File::open(directory)?.sync_all()?)
    };
    write().map_err(|error| {
        ApiError::failed(format!("cannot save the running totals in {}: {error}", path.display()))
    })
}
