//! Decodes a grid a column at a time. A column whose statistics show one value is not read at all.

use std::collections::HashMap;
use std::ops::Range;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::buffer::ScalarBuffer;
use arrow::datatypes::{
    DataType, Int32Type, Int64Type, TimeUnit, TimestampMicrosecondType, UInt8Type, UInt64Type,
};
use mad_codec::Guid;
use model::{PortKey, Status};
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::{Entry, Order};
use crate::Result;
use crate::file::Source;
use crate::layout::Ids;

/// One column of one row group.
pub enum Cells {
    Same(Option<i64>),
    /// From this row on. Every null slot holds 0.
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

    /// The first of `rows` whose value differs from that of their first, or else their end.
    #[inline]
    fn next_change(&self, rows: Range<usize>) -> usize {
        let Cells::Each(first, array) = self else {
            return rows.end;
        };
        let values = &array.values()[rows.start - first..rows.end - first];
        rows.start + values.iter().take_while(|&of| *of == values[0]).count()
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
    /// The rows whose sweeps and keys are known.
    pub decoded: Range<usize>,
    pub sweep: Cells,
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

    /// The first of `rows` that has another key than their first, or else their end.
    #[inline]
    pub fn next_key(&self, rows: Range<usize>) -> usize {
        let [guid, port, vl] = &self.keys;
        let columns = [port, vl, guid].into_iter();
        columns.fold(rows.end, |end, cells| cells.next_change(rows.start..end))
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
        let groups = self.groups_with(&ids, port).into_iter();
        groups.map(move |group| self.select_in(group, &ids, port))
    }

    /// The row groups that may have rows of some sweeps, and of one port or all.
    pub fn groups_with(&self, ids: &Ids, port: Option<PortKey>) -> Vec<usize> {
        let guids = port.map_or(0..=u64::MAX, |key| key.guid.0..=key.guid.0);
        let likely = |&group: &usize| {
            self.may_hold(group, "sweep", ids) && self.may_hold(group, "guid", &guids)
        };
        self.groups().filter(likely).collect()
    }

    pub fn select_in(
        &self,
        group: usize,
        ids: &Ids,
        port: Option<PortKey>,
    ) -> Result<Selection<'_>> {
        let mut found = match port {
            Some(port) => self.keys_around(group, |guid| guid == port.guid)?,
            None => self.keys(group)?,
        };
        let wanted = |&row: &usize| {
            ids.contains(&found.sweep(row)) && port.is_none_or(|port| found.key(row).0 == port)
        };
        found.rows = found.decoded.clone().filter(wanted).collect();
        Ok(found)
    }

    /// A row group's sweeps and keys, with no row selected.
    pub fn keys(&self, group: usize) -> Result<Selection<'_>> {
        self.keys_in(group, 0..self.rows(group), self.cells(group, "guid")?)
    }

    /// As [`Self::keys`], but only from the first row of a wanted node to the last.
    pub fn keys_around(
        &self,
        group: usize,
        is_wanted: impl Fn(Guid) -> bool,
    ) -> Result<Selection<'_>> {
        let guids = self.cells(group, "guid")?;
        let mut wanted: Option<Range<usize>> = None;
        let mut rest = 0..self.rows(group);
        while !rest.is_empty() {
            let end = guids.next_change(rest.clone());
            if is_wanted(Guid(guids.get(rest.start).unwrap_or(0) as u64)) {
                wanted.get_or_insert(rest.clone()).end = end;
            }
            rest.start = end;
        }
        self.keys_in(group, wanted.unwrap_or_default(), guids)
    }

    fn keys_in(&self, group: usize, rows: Range<usize>, guids: Cells) -> Result<Selection<'_>> {
        let cells = |column| self.some_cells(group, column, rows.clone());
        Ok(Selection {
            source: self,
            group,
            rows: Vec::new(),
            sweep: cells("sweep")?,
            keys: [guids, cells("port")?, cells("vl")?],
            decoded: rows,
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

    pub fn some_cells(&self, group: usize, column: &str, rows: Range<usize>) -> Result<Cells> {
        let Some(position) = self.position(column).filter(|_| !rows.is_empty()) else {
            return Ok(Cells::Same(None));
        };
        if let Some(value) = self.only_value(group, column) {
            return Ok(Cells::Same(value));
        }
        let numbers = numbers(&self.column(group, position, rows.clone())?);
        let of_another_type = || self.damaged(format!("its column {column} is of another type"));
        Ok(Cells::Each(
            rows.start,
            numbers.ok_or_else(of_another_type)?,
        ))
    }
}

/// Any column of a grid as whole numbers, with 0 in each null slot.
fn numbers(array: &dyn Array) -> Option<Int64Array> {
    let values: ScalarBuffer<i64> = match array.data_type() {
        DataType::Int64 => array.as_primitive::<Int64Type>().values().clone(),
        DataType::UInt64 => (array.as_primitive::<UInt64Type>().values().inner().clone()).into(),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            (array.as_primitive::<TimestampMicrosecondType>().values()).clone()
        }
        DataType::UInt8 => {
            let bytes = array.as_primitive::<UInt8Type>().values().iter();
            bytes.map(|&byte| i64::from(byte)).collect()
        }
        DataType::Boolean => array.as_boolean().values().iter().map(i64::from).collect(),
        _ => {
            let statuses = array.as_dictionary_opt::<Int32Type>()?;
            let names = statuses.values().as_string_opt::<i32>()?.iter();
            let codes =
                Vec::from_iter(names.map(|name| status_code(name.unwrap_or("").as_bytes())));
            let code = |&key: &i32| codes.get(key as usize).copied().unwrap_or(0);
            statuses.keys().values().iter().map(code).collect()
        }
    };
    let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
        return Some(Int64Array::new(values, None));
    };
    let mut zeroed = Vec::from(values);
    for row in (!nulls.inner()).set_indices() {
        zeroed[row] = 0;
    }
    Some(Int64Array::new(zeroed.into(), Some(nulls.clone())))
}

fn status_code(name: &[u8]) -> i64 {
    let known = Status::ALL
        .into_iter()
        .find(|status| status.name().as_bytes() == name);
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
        (0, Statistics::ByteArray(values)) => only(values).map(|name| status_code(name.data())),
        _ => None,
    }
    .map(Some)
}
