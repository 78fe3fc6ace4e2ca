//! One Parquet file, with what the store adds to its footer: the format, and a checksum for each row group.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, SchemaRef};
use bytes::Bytes;
use flate2::Crc;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;

use super::error::Context;
use super::grid::Entry;
use super::layout::Ids;
use super::{FORMAT, Result, StoreError, disk};

pub(super) const FORMAT_KEY: &str = "madsweep.format";
/// `END:CRC` for each row group: the CRC-32 of the bytes from the end before up to this one.
const CHECKSUMS_KEY: &str = "madsweep.checksums";

pub(super) fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(None)
}

/// A file being written, and the checksums of what has gone into it.
pub(super) struct Sink {
    file: File,
    crc: Crc,
    written: u64,
    checksums: Vec<String>,
}

impl Sink {
    pub fn create(path: &Path) -> Result<Sink> {
        Ok(Sink {
            file: disk::create(path)?,
            crc: Crc::new(),
            written: 0,
            checksums: Vec::new(),
        })
    }

    /// The row group must have been flushed.
    pub fn end_group(&mut self) {
        self.checksums
            .push(format!("{}:{}", self.written, self.crc.sum()));
        self.crc.reset();
    }

    pub fn footer(&self) -> [KeyValue; 2] {
        [
            (FORMAT_KEY, FORMAT.to_string()),
            (CHECKSUMS_KEY, self.checksums.join(",")),
        ]
        .map(|(key, value)| KeyValue::new(key.to_owned(), value))
    }

    pub fn sync(&self) -> io::Result<()> {
        disk::step().and_then(|()| self.file.sync_all())
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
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
pub(super) struct BatchWriter {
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
        let footer = writer.inner().footer().into_iter().chain(pair);
        for pair in footer {
            writer.append_key_value_metadata(pair);
        }
        writer
            .into_inner()
            .writing(&self.path)?
            .sync()
            .writing(&self.path)?;
        Ok(Some(self.path))
    }
}

fn end_group(writer: &mut ArrowWriter<Sink>, least_rows: usize) -> Result<(), ParquetError> {
    if writer.in_progress_rows() >= least_rows {
        writer.flush()?;
        writer.sync()?;
        writer.inner_mut().end_group();
    }
    Ok(())
}

/// Reads a file from an offset of its own. Clones of a `File` share theirs, so threads that decode row
/// groups of one file would move it under each other.
pub(super) struct FileAt {
    file: Arc<File>,
    offset: u64,
}

impl Read for FileAt {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(bytes, self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

impl Length for FileAt {
    fn len(&self) -> u64 {
        self.file.len()
    }
}

impl ChunkReader for FileAt {
    type T = BufReader<FileAt>;

    fn get_read(&self, offset: u64) -> Result<Self::T, ParquetError> {
        let file = Arc::clone(&self.file);
        Ok(BufReader::new(FileAt { file, offset }))
    }

    fn get_bytes(&self, offset: u64, length: usize) -> Result<Bytes, ParquetError> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes.into())
    }
}

/// An open file. It stays readable when it is merged into another or removed.
pub(super) struct Source {
    pub path: PathBuf,
    pub file: Arc<File>,
    pub metadata: Arc<ParquetMetaData>,
    checksums: Vec<(u64, u32)>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Source> {
        let file = File::open(path).reading(path)?;
        let metadata = Arc::new(decode(path, || {
            ParquetMetaDataReader::new().parse_and_finish(&file)
        })?);
        let mut source = Source {
            path: path.to_owned(),
            file: file.into(),
            metadata,
            checksums: Vec::new(),
        };
        match source.value(FORMAT_KEY).and_then(|text| text.parse().ok()) {
            Some(found) if found > FORMAT => {
                return Err(StoreError::NewerFormat {
                    path: source.path,
                    found,
                });
            }
            Some(_) => {}
            None => return Err(source.damaged("it has no format version")),
        }
        let pair = |text: &str| {
            text.split_once(':')
                .and_then(|(end, crc)| end.parse().ok().zip(crc.parse().ok()))
        };
        source.checksums = source
            .value(CHECKSUMS_KEY)
            .unwrap_or("")
            .split(',')
            .filter_map(pair)
            .collect();
        let rows = source
            .metadata
            .row_groups()
            .iter()
            .map(|group| i128::from(group.num_rows()));
        let adds_up = rows.clone().all(|rows| (0..1 << 28).contains(&rows))
            && rows.sum::<i128>() == source.metadata.file_metadata().num_rows().into();
        if adds_up && source.checksums.len() == source.groups().len() {
            Ok(source)
        } else {
            Err(source.damaged("its footer does not match its row groups"))
        }
    }

    pub fn pages(&self) -> FileAt {
        FileAt {
            file: Arc::clone(&self.file),
            offset: 0,
        }
    }

    pub fn damaged(&self, reason: impl std::fmt::Display) -> StoreError {
        StoreError::damaged(&self.path, reason)
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        let pairs = self.metadata.file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == key)?.value.as_deref()
    }

    pub fn groups(&self) -> std::ops::Range<usize> {
        0..self.metadata.num_row_groups()
    }

    pub fn rows(&self, group: usize) -> usize {
        self.metadata.row_group(group).num_rows() as usize
    }

    pub fn position(&self, column: &str) -> Option<usize> {
        self.metadata
            .file_metadata()
            .schema_descr()
            .columns()
            .iter()
            .position(|each| each.name() == column)
    }

    /// The least and the greatest value of a 64-bit column in one row group.
    pub fn bounds(&self, group: usize, column: &str) -> Option<(i64, i64)> {
        match self
            .metadata
            .row_group(group)
            .columns()
            .get(self.position(column)?)?
            .statistics()?
        {
            Statistics::Int64(values) => Some((*values.min_opt()?, *values.max_opt()?)),
            _ => None,
        }
    }

    /// The least and the greatest value of a 64-bit column in the whole file.
    pub fn range(&self, column: &str) -> Option<(i64, i64)> {
        let bounds = self.groups().filter_map(|group| self.bounds(group, column));
        bounds.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    /// Whether a row group may have any of `wanted` in an unsigned column.
    pub fn may_hold(&self, group: usize, column: &str, wanted: &Ids) -> bool {
        let overlap = |(min, max)| min as u64 <= *wanted.end() && *wanted.start() <= max as u64;
        self.bounds(group, column).is_none_or(overlap)
    }

    /// Compares a row group with its checksum.
    pub fn check(&self, group: usize) -> Result<()> {
        let (end, expected) = self.checksums[group];
        let mut at = group
            .checked_sub(1)
            .map_or(0, |before| self.checksums[before].0);
        let mut crc = Crc::new();
        let mut buffer = vec![0; 1 << 16];
        while at < end {
            let bytes = &mut buffer[..(end - at).min(1 << 16) as usize];
            self.file
                .read_exact_at(bytes, at)
                .map_err(|error| self.damaged(error))?;
            crc.update(bytes);
            at += bytes.len() as u64;
        }
        if crc.sum() == expected {
            Ok(())
        } else {
            Err(self.damaged(format!("row group {group} does not match its checksum")))
        }
    }

    pub fn check_all(&self) -> Result<()> {
        self.groups().try_for_each(|group| self.check(group))
    }

    /// One row group, whole.
    pub fn batch(&self, group: usize) -> Result<Columns<'_>> {
        self.check(group)?;
        let batch = decode(&self.path, || {
            let metadata =
                ArrowReaderMetadata::try_new(Arc::clone(&self.metadata), Default::default())?;
            let builder =
                ParquetRecordBatchReaderBuilder::new_with_metadata(self.pages(), metadata);
            let mut batches = builder
                .with_row_groups(vec![group])
                .with_batch_size(self.rows(group))
                .build()?;
            Ok(batches.next().transpose()?)
        })?;
        Ok(Columns {
            source: self,
            batch: batch.ok_or_else(|| self.damaged("a row group is empty"))?,
        })
    }
}

/// A row group's columns by name.
pub(super) struct Columns<'s> {
    pub source: &'s Source,
    pub batch: RecordBatch,
}

impl Columns<'_> {
    /// The rows whose `sweep` is one of `ids`.
    pub fn of_sweeps(&self, ids: &Ids) -> Result<RecordBatch> {
        let sweeps = self.get::<Int64Array>("sweep")?;
        let wanted = BooleanArray::from_unary(sweeps, |id| ids.contains(&(id as u64)));
        filter_record_batch(&self.batch, &wanted).map_err(|error| self.source.damaged(error))
    }

    pub fn get<A: Array + 'static>(&self, name: &str) -> Result<&A> {
        let column = self
            .batch
            .column_by_name(name)
            .and_then(|column| column.as_any().downcast_ref());
        column.ok_or_else(|| {
            self.source
                .damaged(format!("its column {name} is missing or of another type"))
        })
    }
}

/// No checksum covers the footer, and the Parquet library trusts some of what it says.
pub(super) fn decode<T>(path: &Path, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let unreadable = |_| Err(ParquetError::General("it cannot be decoded".to_owned()));
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(unreadable)
        .reading(path)
}
