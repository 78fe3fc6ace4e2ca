//! Writes a file, and the checksums of what goes into it.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};
use flate2::Crc;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};

use super::{FORMAT_KEY, checksums};
use crate::error::Context;
use crate::grid::Entry;
use crate::{FORMAT, Result, disk};

pub fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(None)
}

/// A file being written, and the checksums of what has gone into it.
pub struct Sink {
    file: File,
    crc: Crc,
    written: u64,
    group_checksums: Vec<String>,
    column_checksums: String,
    /// Once the rows are written, the footer waits here for its own checksum.
    footer: Option<Vec<u8>>,
}

impl Sink {
    pub fn create(path: &Path) -> Result<Sink> {
        Ok(Sink {
            file: disk::create(path)?,
            crc: Crc::new(),
            written: 0,
            group_checksums: Vec::new(),
            column_checksums: String::new(),
            footer: None,
        })
    }

    /// The row group must have been flushed. `columns` has the CRC of each of its columns, or none.
    pub fn end_group(&mut self, columns: &[u32]) {
        self.group_checksums
            .push(format!("{}:{}", self.written, self.crc.sum()));
        self.column_checksums
            .extend(columns.iter().copied().map(checksums::hex));
        self.crc.reset();
    }

    /// All of the footer's pairs, given the table's own. Everything before the footer must have been flushed.
    pub fn begin_footer(&mut self, own: impl IntoIterator<Item = KeyValue>) -> Vec<KeyValue> {
        self.footer = Some(Vec::new());
        let pair = |key: &str, value: String| KeyValue::new(key.to_owned(), value);
        let mut pairs = vec![
            pair(FORMAT_KEY, FORMAT.to_string()),
            pair(checksums::GROUPS_KEY, self.group_checksums.join(",")),
        ];
        if !self.column_checksums.is_empty() {
            pairs.push(pair(checksums::COLUMNS_KEY, self.column_checksums.clone()));
        }
        pairs.extend(own);
        pairs.push(checksums::unsealed());
        pairs
    }

    /// Writes the footer, and makes the file durable.
    pub fn finish(mut self) -> io::Result<()> {
        let mut footer = self.footer.take().expect("the footer has been begun");
        checksums::seal(&mut footer);
        self.write_all(&footer)?;
        disk::step().and_then(|()| self.file.sync_all())
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(footer) = &mut self.footer {
            return footer.write(bytes);
        }
        disk::step()?;
        let count = self.file.write(bytes)?;
        self.crc.update(&bytes[..count]);
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the tables that have text in them. The file begins with its first row.
pub struct BatchWriter {
    path: PathBuf,
    writer: Option<ArrowWriter<Sink>>,
}

impl BatchWriter {
    /// A row group ends with the batch that brings it to this many rows.
    pub const GROUP_ROWS: usize = 8192;

    pub fn new(path: PathBuf) -> BatchWriter {
        BatchWriter { path, writer: None }
    }

    fn begin(&self, schema: SchemaRef) -> Result<ArrowWriter<Sink>> {
        let mut properties = properties();
        for field in schema.fields() {
            let column = field.name().as_str().into();
            properties = match field.data_type() {
                DataType::Utf8 => properties.set_column_dictionary_enabled(column, true),
                DataType::Timestamp(..) => {
                    properties.set_column_encoding(column, Encoding::DELTA_BINARY_PACKED)
                }
                _ => properties,
            };
        }
        let options = ArrowWriterOptions::new()
            .with_properties(properties.build())
            .with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(Sink::create(&self.path)?, schema, options)
            .writing(&self.path)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        if self.writer.is_none() && batch.num_rows() > 0 {
            self.writer = Some(self.begin(batch.schema())?);
        }
        let Some(writer) = &mut self.writer else {
            return Ok(());
        };
        writer
            .write(batch)
            .and_then(|()| end_group(writer, Self::GROUP_ROWS))
            .writing(&self.path)
    }

    /// Completes the file, if there is one, and makes it durable.
    pub fn finish(self, entries: Option<&[Entry]>) -> Result<Option<PathBuf>> {
        self.finish_with(entries.map(Entry::footer))
    }

    /// As [`Self::finish`], with any one more pair in the footer.
    pub fn finish_with(self, pair: Option<KeyValue>) -> Result<Option<PathBuf>> {
        let Some(mut writer) = self.writer else {
            return Ok(None);
        };
        end_group(&mut writer, 1).writing(&self.path)?;
        for pair in writer.inner_mut().begin_footer(pair) {
            writer.append_key_value_metadata(pair);
        }
        writer
            .into_inner()
            .writing(&self.path)?
            .finish()
            .writing(&self.path)?;
        Ok(Some(self.path))
    }
}

fn end_group(writer: &mut ArrowWriter<Sink>, least_rows: usize) -> Result<(), ParquetError> {
    if writer.in_progress_rows() >= least_rows {
        writer.flush()?;
        writer.sync()?;
        writer.inner_mut().end_group(&[]);
    }
    Ok(())
}
