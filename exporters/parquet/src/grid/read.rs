//! Decodes a grid a column at a time. A column whose statistics show one value is not read at all.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, Int64Array};
use arrow::buffer::BooleanBuffer;
use mad_codec::Guid;
use model::{PortKey, Status};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::{Entry, Order};
use crate::Result;
use crate::file::{Source, decode};
use crate::layout::Ids;

/// One column of one row group.
pub enum Cells {
    Same(Option<i64>),
    /// From this row on.
    Each(usize, Int64Array),
}

impl Cells {
    #[inline]
    pub fn get(&self, row: usize) -> Option<i64> {
        match self {
            Cells::Same(value) => *value,
            Cells::Each(first, array) => {
                let at = row.wrapping_sub(*first);
                array
                    .values()
                    .get(at)
                    .copied()
                    .filter(|_| array.is_valid(at))
            }
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Cells::Same(None))
    }
}

/// A port, or one of its virtual lanes.
pub type Key = (PortKey, Option<u8>);

/// Numbers keys in the order in which they are first met.
#[derive(Default)]
pub struct KeyIndex {
    pub keys: Vec<Key>,
    positions: HashMap<Key, usize>,
    latest: usize,
}

impl KeyIndex {
    #[inline]
    pub fn position(&mut self, key: Key) -> usize {
        // In either order of file, a row's key is nearly always the one before or the next.
        let near = [self.latest, self.latest + 1]
            .into_iter()
            .find(|&at| self.keys.get(at) == Some(&key));
        self.latest = near.unwrap_or_else(|| *self.positions.entry(key).or_insert(self.keys.len()));
        if self.latest == self.keys.len() {
            self.keys.push(key);
        }
        self.latest
    }

    pub fn get(&self, key: Key) -> Option<usize> {
        self.positions.get(&key).copied()
    }

    pub fn into_keys(self) -> Vec<Key> {
        self.keys
    }

    /// The positions in the order of their keys.
    pub fn sorted(&self) -> Vec<usize> {
        let mut positions: Vec<usize> = (0..self.keys.len()).collect();
        positions.sort_unstable_by_key(|&at| self.keys[at]);
        positions
    }
}

/// The wanted rows of one row group.
pub struct Selection<'s> {
    source: &'s Source,
    group: usize,
    pub rows: Vec<usize>,
    sweep: Cells,
    keys: [Cells; 3],
}

impl Selection<'_> {
    #[inline]
    pub fn sweep(&self, row: usize) -> u64 {
        self.sweep.get(row).unwrap_or(0) as u64
    }

    #[inline]
    pub fn key(&self, row: usize) -> Key {
        let [guid, port, vl] = &self.keys;
        let guid = Guid(guid.get(row).unwrap_or(0) as u64);
        let port = port.get(row).unwrap_or(0) as u8;
        (PortKey { guid, port }, vl.get(row).map(|vl| vl as u8))
    }

    /// Pages before the first wanted row and after the last are not decoded.
    pub fn cells(&self, column: &str) -> Result<Cells> {
        let rows = self
            .rows
            .first()
            .zip(self.rows.last())
            .map_or(0..0, |(&first, &last)| first..last + 1);
        self.source.some_cells(self.group, column, rows)
    }
}

impl Source {
    pub fn order(&self) -> Order {
        if self.value(Order::KEY) == Some(Order::Port.name()) {
            Order::Port
        } else {
            Order::Sweep
        }
    }

    /// The sweeps or composites in the file, oldest first.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let entries: Option<Vec<Entry>> = self
            .value(Entry::KEY)
            .and_then(|text| text.split_terminator(',').map(Entry::parse).collect());
        let rising = |entries: &Vec<Entry>| {
            entries.is_sorted_by(|a, b| a.first <= a.last && a.last < b.first)
        };
        entries
            .filter(rising)
            .ok_or_else(|| self.damaged("its footer does not list its images"))
    }

    /// The rows of some sweeps, and of one port or all, a row group at a time.
    pub fn select(
        &self,
        ids: Ids,
        port: Option<PortKey>,
    ) -> impl Iterator<Item = Result<Selection<'_>>> {
        let guids = port.map_or(0..=u64::MAX, |key| key.guid.0..=key.guid.0);
        let likely = |&group: &usize| {
            self.may_hold(group, "sweep", &ids) && self.may_hold(group, "guid", &guids)
        };
        self.groups()
            .filter(likely)
            .collect::<Vec<_>>()
            .into_iter()
            .map(move |group| {
                self.check(group)?;
                let mut found = self.keys(group)?;
                let wanted = |&row: &usize| {
                    ids.contains(&found.sweep(row))
                        && port.is_none_or(|port| found.key(row).0 == port)
                };
                found.rows = (0..self.rows(group)).filter(wanted).collect();
                Ok(found)
            })
    }

    /// A row group's sweeps and keys, with no row selected. Its checksum must have been compared.
    pub fn keys(&self, group: usize) -> Result<Selection<'_>> {
        let cells = |column| self.cells(group, column);
        let sweep = cells("sweep")?;
        let keys = [cells("guid")?, cells("port")?, cells("vl")?];
        Ok(Selection {
            source: self,
            group,
            rows: Vec::new(),
            sweep,
            keys,
        })
    }

    /// The value of a column that has only one, if the footer shows that. A column that the file lacks is
    /// null, so that a counter can be added within a format.
    pub fn only_value(&self, group: usize, column: &str) -> Option<Option<i64>> {
        let Some(position) = self.position(column) else {
            return Some(None);
        };
        only_value(
            self.metadata
                .row_group(group)
                .columns()
                .get(position)?
                .statistics()?,
            self.rows(group),
        )
    }

    pub fn cells(&self, group: usize, column: &str) -> Result<Cells> {
        self.some_cells(group, column, 0..self.rows(group))
    }

    fn some_cells(&self, group: usize, column: &str, rows: Range<usize>) -> Result<Cells> {
        let Some(position) = self.position(column) else {
            return Ok(Cells::Same(None));
        };
        if let Some(value) = self.only_value(group, column) {
            return Ok(Cells::Same(value));
        }
        decode(&self.path, || {
            let chunk = self.metadata.row_group(group).column(position);
            let pages =
                SerializedPageReader::new(Arc::new(self.pages()), chunk, self.rows(group), None)?;
            match get_column_reader(chunk.column_descr_ptr(), Box::new(pages)) {
                ColumnReader::Int64ColumnReader(reader) => read(reader, rows, |value| value),
                ColumnReader::Int32ColumnReader(reader) => read(reader, rows, i64::from),
                ColumnReader::BoolColumnReader(reader) => read(reader, rows, i64::from),
                ColumnReader::ByteArrayColumnReader(reader) => read(reader, rows, status_code),
                _ => Err(ParquetError::General(format!(
                    "its column {column} is of another type"
                ))),
            }
        })
    }
}

fn status_code(name: ByteArray) -> i64 {
    let known = Status::ALL
        .into_iter()
        .find(|status| status.name().as_bytes() == name.data());
    known.unwrap_or(Status::Skipped) as i64
}

fn only_value(statistics: &Statistics, rows: usize) -> Option<Option<i64>> {
    fn only<T: Clone + PartialEq>(values: &ValueStatistics<T>) -> Option<T> {
        values
            .min_opt()
            .filter(|&min| Some(min) == values.max_opt())
            .cloned()
    }
    match (statistics.null_count_opt()?, statistics) {
        (nulls, _) if nulls == rows as u64 => return Some(None),
        (0, Statistics::Int64(values)) => only(values),
        (0, Statistics::Int32(values)) => only(values).map(i64::from),
        (0, Statistics::Boolean(values)) => only(values).map(i64::from),
        (0, Statistics::ByteArray(values)) => only(values).map(status_code),
        _ => None,
    }
    .map(Some)
}

fn read<T: DataType>(
    mut reader: ColumnReaderImpl<T>,
    range: Range<usize>,
    widen: impl Fn(T::T) -> i64,
) -> Result<Cells, ParquetError> {
    let rows = range.len();
    let mut levels = Vec::new();
    let mut present = Vec::with_capacity(rows);
    let skipped = reader.skip_records(range.start)?;
    if skipped
        + reader
            .read_records(rows, Some(&mut levels), None, &mut present)?
            .0
        != range.end
    {
        return Err(ParquetError::General("a column is too short".to_owned()));
    }
    let present: Vec<i64> = present.into_iter().map(widen).collect();
    if present.len() == rows {
        return Ok(Cells::Each(range.start, present.into()));
    }
    let valid = BooleanBuffer::collect_bool(rows, |row| levels[row] > 0);
    let mut values = vec![0; rows];
    let mut taken = 0;
    for (from, to) in valid.set_slices() {
        values[from..to].copy_from_slice(&present[taken..taken + to - from]);
        taken += to - from;
    }
    Ok(Cells::Each(
        range.start,
        Int64Array::new(values.into(), Some(valid.into())),
    ))
}
