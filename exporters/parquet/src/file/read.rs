//! Reads a file. Nothing is decoded before its bytes have been compared with their checksum.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, BooleanArray, Int64Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Schema};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::column::reader::{ColumnReader, get_column_reader};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{
    FooterTail, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::Statistics;

use super::{FORMAT_KEY, checksums};
use crate::error::Context;
use crate::layout::Ids;
use crate::{FORMAT, Result, StoreError};

/// Some of a file's bytes, which match their checksum.
struct Verified {
    /// Where in the file they begin.
    start: u64,
    bytes: Bytes,
}

impl Verified {
    fn offset(&self, in_file: u64) -> Result<u64, ParquetError> {
        let outside = || ParquetError::General("a column is outside its row group".to_owned());
        in_file.checked_sub(self.start).ok_or_else(outside)
    }
}

impl Length for Verified {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Verified {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.bytes.get_read(self.offset(start)?)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.bytes.get_bytes(self.offset(start)?, length)
    }
}

/// An open file. It stays readable when it is merged into another or removed.
pub struct Source {
    pub path: PathBuf,
    pub metadata: Arc<ParquetMetaData>,
    bytes: u64,
    file: File,
    /// Each row group's bytes, and their CRC.
    group_checksums: Vec<(Range<u64>, u32)>,
    /// For a file without checksums by column: which row groups have been found sound.
    checked: Vec<OnceLock<()>>,
    /// The schemas with which [`Self::batch`] and [`Self::words`] decode.
    batch_schema: OnceLock<ArrowReaderMetadata>,
    words_schema: OnceLock<ArrowReaderMetadata>,
}

fn footer_of(file: &File) -> Result<Bytes, ParquetError> {
    let too_short = || ParquetError::EOF("it is shorter than its footer".to_owned());
    let end = (file.len().checked_sub(FOOTER_SIZE as u64)).ok_or_else(too_short)?;
    let length = FooterTail::try_from(&file.get_bytes(end, FOOTER_SIZE)?[..])?.metadata_length();
    file.get_bytes(
        end.checked_sub(length as u64).ok_or_else(too_short)?,
        length,
    )
}

impl Source {
    pub fn open(path: &Path) -> Result<Source> {
        let file = File::open(path).reading(path)?;
        let footer = footer_of(&file).reading(path)?;
        if checksums::is_footer_damaged(&footer) {
            return Err(StoreError::damaged(
                path,
                "its footer does not match its checksum",
            ));
        }
        let options = ParquetMetaDataOptions::new()
            .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let metadata = decode(path, || {
            ParquetMetaDataReader::decode_metadata_with_options(&footer, Some(&options))
        })?;
        let mut source = Source {
            path: path.to_owned(),
            bytes: file.len(),
            file,
            group_checksums: Vec::new(),
            checked: vec![OnceLock::new(); metadata.num_row_groups()],
            metadata: Arc::new(metadata),
            batch_schema: OnceLock::new(),
            words_schema: OnceLock::new(),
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
        source.group_checksums = (source.value(checksums::GROUPS_KEY))
            .and_then(checksums::of_groups)
            .unwrap_or_default();
        let rows = source
            .metadata
            .row_groups()
            .iter()
            .map(|group| i128::from(group.num_rows()));
        let adds_up = rows.clone().all(|rows| (0..1 << 28).contains(&rows))
            && rows.sum::<i128>() == source.metadata.file_metadata().num_rows().into();
        if adds_up && source.group_checksums.len() == source.groups().len() {
            Ok(source)
        } else {
            Err(source.damaged("its footer does not match its row groups"))
        }
    }

    pub fn damaged(&self, reason: impl std::fmt::Display) -> StoreError {
        StoreError::damaged(&self.path, reason)
    }

    pub fn value(&self, key: &str) -> Option<&str> {
        let pairs = self.metadata.file_metadata().key_value_metadata()?;
        pairs.iter().find(|pair| pair.key == key)?.value.as_deref()
    }

    pub fn groups(&self) -> Range<usize> {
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

    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        if range.start > range.end || range.end > self.bytes {
            return Err(self.damaged("it is shorter than its footer says"));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        (self.file.read_exact_at(&mut bytes, range.start)).map_err(|error| self.damaged(error))?;
        Ok(bytes)
    }

    fn verified(&self, group: usize, range: Range<u64>, crc: Option<u32>) -> Result<Verified> {
        let bytes = self.read(range.clone())?;
        if crc.is_some_and(|crc| crc != checksums::crc_of(&bytes)) {
            return Err(self.damaged(format!("row group {group} does not match its checksum")));
        }
        Ok(Verified {
            start: range.start,
            bytes: bytes.into(),
        })
    }

    fn group_bytes(&self, group: usize) -> Result<Verified> {
        let (range, crc) = self.group_checksums[group].clone();
        self.verified(group, range, Some(crc))
    }

    fn column_bytes(&self, group: usize, position: usize) -> Result<Verified> {
        let columns = self.metadata.row_group(group).columns();
        let crc = (self.value(checksums::COLUMNS_KEY))
            .and_then(|all| checksums::of_column(all, group * columns.len() + position));
        if crc.is_none() && self.checked[group].get().is_none() {
            self.group_bytes(group)?;
            self.checked[group].get_or_init(|| ());
        }
        let (start, length) = decode(&self.path, || Ok(columns[position].byte_range()))?;
        self.verified(group, start..start.saturating_add(length), crc)
    }

    /// Compares every row group with its checksum.
    pub fn check_all(&self) -> Result<()> {
        (self.groups()).try_for_each(|group| self.group_bytes(group).map(drop))
    }

    fn batch_schema(&self) -> Result<&ArrowReaderMetadata> {
        self.schema(&self.batch_schema, ArrowReaderOptions::new)
    }

    fn schema<'s>(
        &self,
        kept: &'s OnceLock<ArrowReaderMetadata>,
        options: impl FnOnce() -> ArrowReaderOptions,
    ) -> Result<&'s ArrowReaderMetadata> {
        if let Some(schema) = kept.get() {
            return Ok(schema);
        }
        let schema = decode(&self.path, || {
            ArrowReaderMetadata::try_new(Arc::clone(&self.metadata), options())
        })?;
        Ok(kept.get_or_init(|| schema))
    }

    /// A reader of the column at `position`.
    pub fn column(&self, group: usize, position: usize) -> Result<ColumnReader> {
        let bytes = Arc::new(self.column_bytes(group, position)?);
        let chunk = self.metadata.row_group(group).column(position);
        decode(&self.path, || {
            let pages = SerializedPageReader::new(bytes, chunk, self.rows(group), None)?;
            Ok(get_column_reader(chunk.column_descr_ptr(), Box::new(pages)))
        })
    }

    /// Some rows of a column of text, `step` at a time. They come as a dictionary, which spares decoding
    /// each row's text.
    pub fn words(
        &self,
        group: usize,
        position: usize,
        rows: Range<usize>,
        step: usize,
    ) -> Result<ParquetRecordBatchReader> {
        let plain = self.batch_schema()?.schema();
        let schema = self.schema(&self.words_schema, || {
            let words = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
            let fields = plain.fields().iter().map(|field| match field.data_type() {
                DataType::Utf8 => Arc::new(field.as_ref().clone().with_data_type(words.clone())),
                _ => Arc::clone(field),
            });
            ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(Vec::from_iter(fields))))
        })?;
        let bytes = self.column_bytes(group, position)?;
        decode(&self.path, || {
            ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, schema.clone())
                .with_row_groups(vec![group])
                .with_projection(ProjectionMask::leaves(schema.parquet_schema(), [position]))
                .with_offset(rows.start)
                .with_limit(rows.len())
                .with_batch_size(step)
                .build()
        })
    }

    /// One row group, whole.
    pub fn batch(&self, group: usize) -> Result<Columns<'_>> {
        self.batch_of(group, |_| true)
    }

    /// One row group, with the columns whose names `is_wanted` accepts.
    pub fn batch_of(&self, group: usize, is_wanted: impl Fn(&str) -> bool) -> Result<Columns<'_>> {
        let bytes = self.group_bytes(group)?;
        let schema = self.batch_schema()?;
        let fields = schema.schema().fields();
        let wanted = (0..fields.len()).filter(|&at| is_wanted(fields[at].name()));
        let wanted = ProjectionMask::roots(schema.parquet_schema(), wanted);
        let batch = decode(&self.path, || {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, schema.clone())
                .with_row_groups(vec![group])
                .with_projection(wanted)
                .with_batch_size(self.rows(group));
            Ok(builder.build()?.next().transpose()?)
        })?;
        Ok(Columns {
            source: self,
            batch: batch.ok_or_else(|| self.damaged("a row group is empty"))?,
        })
    }
}

/// A row group's columns by name.
pub struct Columns<'s> {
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

/// The Parquet library trusts some of what a footer says, and not every footer has a checksum.
pub fn decode<T>(path: &Path, read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let unreadable = |_| Err(ParquetError::General("it cannot be decoded".to_owned()));
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(unreadable)
        .reading(path)
}
