//! Encodes a grid a column at a time, and a column that has not changed only once.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::datatypes::{Field, Schema};
use bytes::Bytes;
use model::Status;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::Encoding;
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, get_column_writer};
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};

use super::{Column, Entry, Kind};
use crate::Result;
use crate::error::Context;
use crate::file::{Sink, crc_of, properties};

/// What a file's rows are sorted by first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Sweep,
    Port,
}

impl Order {
    pub(super) const KEY: &str = "madsweep.order";

    pub(super) fn name(self) -> &'static str {
        if self == Order::Port { "port" } else { "sweep" }
    }

    /// In port order the same few sweeps come round again for each port.
    fn has_dictionary(self, column: &Column) -> bool {
        column.kind == Kind::Status
            || self == Order::Port && ["ts", "sweep", "last_sweep"].contains(&column.name)
    }

    /// Packed differences leave zstd the least to do. It does better on plain values that repeat.
    fn encoding(self, column: &Column) -> Encoding {
        let packed = match (column.name, column.kind) {
            (_, Kind::Flag | Kind::Status | Kind::Byte) => false,
            ("ts" | "sweep" | "last_sweep" | "guid", _) => self == Order::Sweep,
            _ => true,
        };
        if packed {
            Encoding::DELTA_BINARY_PACKED
        } else {
            Encoding::PLAIN
        }
    }
}

/// One column of one row group, encoded.
#[derive(Clone)]
pub struct Chunk {
    pub bytes: Bytes,
    pub crc: u32,
    pub close: ColumnCloseResult,
}

pub struct GridWriter {
    path: PathBuf,
    order: Order,
    writer: SerializedFileWriter<Sink>,
    /// Each column's latest chunk, and what it was made from.
    latest: Vec<Option<(Int64Array, Chunk)>>,
    /// Rows that wait for enough others to make a row group.
    waiting: Vec<Vec<Int64Array>>,
}

impl GridWriter {
    /// Each row group costs some kilobytes of footer, so a small fabric's sweeps share one.
    const LEAST_ROWS: usize = 16_384;
    const MOST_WAITING: usize = 256;

    pub fn create(path: &Path, columns: &[Column], order: Order) -> Result<GridWriter> {
        let mut properties = properties()
            .set_data_page_row_count_limit(1 << 15)
            .set_write_batch_size(1 << 13);
        let mut fields = Vec::new();
        for column in columns {
            properties = properties
                .set_column_encoding(column.name.into(), order.encoding(column))
                .set_column_dictionary_enabled(column.name.into(), order.has_dictionary(column));
            fields.push(Field::new(
                column.name,
                column.kind.data_type(),
                column.nullable,
            ));
        }
        let schema = ArrowSchemaConverter::new()
            .convert(&Schema::new(fields))
            .writing(path)?;
        let writer = SerializedFileWriter::new(
            Sink::create(path)?,
            schema.root_schema_ptr(),
            properties.build().into(),
        );
        let writer = writer.writing(path)?;
        let latest = vec![None; columns.len()];
        Ok(GridWriter {
            path: path.to_owned(),
            order,
            writer,
            latest,
            waiting: Vec::new(),
        })
    }

    pub fn groups(&self) -> usize {
        self.writer.flushed_row_groups().len()
    }

    /// Adds rows, which stay together in one row group.
    pub fn write(&mut self, columns: Vec<Int64Array>) -> Result<()> {
        if !columns[0].is_empty() {
            self.waiting.push(columns);
        }
        let rows: usize = self.waiting.iter().map(|columns| columns[0].len()).sum();
        if rows >= Self::LEAST_ROWS || self.waiting.len() >= Self::MOST_WAITING {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        let waiting = std::mem::take(&mut self.waiting);
        if waiting.is_empty() {
            return Ok(());
        }
        let chunks = (0..self.latest.len()).map(|column| {
            let pieces: Vec<&dyn Array> = waiting
                .iter()
                .map(|columns| &columns[column] as _)
                .collect();
            let joined = arrow::compute::concat(&pieces).expect("the pieces are of one type");
            self.encode(column, joined.as_primitive())
        });
        let chunks = chunks.collect::<Result<Vec<_>>>()?;
        self.write_group(chunks)
    }

    /// Most counters stand still, and the ports stay the same, so most chunks repeat the one before.
    pub fn encode(&mut self, column: usize, values: &Int64Array) -> Result<Chunk> {
        if let Some((before, chunk)) = &self.latest[column]
            && before.len() == values.len()
            && before.nulls() == values.nulls()
            && (values.null_count() == values.len()
                || before.values().inner() == values.values().inner())
        {
            return Ok(chunk.clone());
        }
        let chunk = self.encode_anew(column, values).writing(&self.path)?;
        self.latest[column] = Some((values.clone(), chunk.clone()));
        Ok(chunk)
    }

    /// Frees what [`Self::encode`] kept.
    pub fn forget(&mut self) {
        self.latest.fill(None);
    }

    fn encode_anew(&self, column: usize, array: &Int64Array) -> Result<Chunk, ParquetError> {
        let descriptor = self.writer.schema_descr().column(column);
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        let levels = (descriptor.max_def_level() > 0).then(|| match nulls {
            Some(nulls) => {
                let mut levels = vec![0; array.len()];
                for (from, to) in nulls.valid_slices() {
                    levels[from..to].fill(1);
                }
                levels
            }
            None => vec![1; array.len()],
        });
        let present: Option<Vec<i64>> = nulls.filter(|_| levels.is_some()).map(|nulls| {
            nulls
                .valid_slices()
                .map(|(from, to)| &array.values()[from..to])
                .collect::<Vec<_>>()
                .concat()
        });
        let values = present.as_deref().unwrap_or(array.values());
        let levels = levels.as_deref();

        let mut sink = TrackedWrite::new(Vec::new());
        let pages = Box::new(SerializedPageWriter::new(&mut sink));
        let properties = Arc::clone(self.writer.properties());
        let mut writer = get_column_writer(descriptor, properties, pages);
        match &mut writer {
            ColumnWriter::Int64ColumnWriter(typed) => typed.write_batch(values, levels, None),
            ColumnWriter::Int32ColumnWriter(typed) => typed.write_batch(
                &values.iter().map(|&value| value as i32).collect::<Vec<_>>(),
                levels,
                None,
            ),
            ColumnWriter::BoolColumnWriter(typed) => typed.write_batch(
                &values.iter().map(|&value| value != 0).collect::<Vec<_>>(),
                levels,
                None,
            ),
            ColumnWriter::ByteArrayColumnWriter(typed) => {
                let names = Status::ALL
                    .map(|status| ByteArray::from(Bytes::from_static(status.name().as_bytes())));
                let names: Vec<_> = values
                    .iter()
                    .map(|&code| names[code as usize].clone())
                    .collect();
                typed.write_batch(&names, levels, None)
            }
            _ => unreachable!("no kind of column has another type"),
        }?;
        let close = writer.close()?;
        let bytes = Bytes::from(sink.into_inner()?);
        let crc = crc_of(&bytes);
        Ok(Chunk { bytes, crc, close })
    }

    /// Adds a row group, from a chunk of each column.
    pub fn write_group(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        let mut group = self.writer.next_row_group().writing(&self.path)?;
        let mut checksums = Vec::new();
        for Chunk { bytes, crc, close } in chunks {
            checksums.push(crc);
            group.append_column(&bytes, close).writing(&self.path)?;
        }
        group.close().writing(&self.path)?;
        self.writer.flush().writing(&self.path)?;
        self.writer.inner_mut().end_group(&checksums);
        Ok(())
    }

    /// Completes the file and makes it durable.
    pub fn finish(mut self, entries: &[Entry]) -> Result<PathBuf> {
        self.flush()?;
        let own = [
            Entry::footer(entries),
            KeyValue::new(Order::KEY.to_owned(), self.order.name().to_owned()),
        ];
        // A file without rows still has its first bytes in the writer's buffer.
        self.writer.flush().writing(&self.path)?;
        for pair in self.writer.inner_mut().begin_footer(own) {
            self.writer.append_key_value_metadata(pair);
        }
        self.writer
            .into_inner()
            .writing(&self.path)?
            .finish()
            .writing(&self.path)?;
        Ok(self.path)
    }
}
