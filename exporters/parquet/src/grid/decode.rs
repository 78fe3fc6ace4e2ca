//! Decodes one column of a row group. One whose statistics show a single value is not read at all.

use std::ops::Range;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::Int32Type;
use model::Status;
use model::span::Values;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::basic::Type;
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::ParquetError;
use parquet::file::statistics::{Statistics, ValueStatistics};

use crate::Result;
use crate::file::{Source, decode};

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

    /// The same values, whose rows now count from the first.
    pub fn into_values(self) -> Values {
        match self {
            Cells::Same(value) => Values::Same(value),
            Cells::Each(_, array) => Values::Each(array),
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Cells::Same(None))
    }
}

/// Splits `rows` wherever any of `columns` changes its value.
pub fn runs(columns: &[Cells], rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
    let mut is_last = vec![false; rows.len()];
    for cells in columns {
        if let Cells::Each(first, array) = cells {
            let values = &array.values()[rows.start - first..rows.end - first];
            let next = values.iter().skip(1);
            for (is_last, (value, next)) in is_last.iter_mut().zip(values.iter().zip(next)) {
                *is_last |= value != next;
            }
        }
    }
    let mut start = 0;
    std::iter::from_fn(move || {
        let rest = is_last.get(start..).filter(|rest| !rest.is_empty())?;
        let length = rest
            .iter()
            .position(|&is| is)
            .map_or(rest.len(), |at| at + 1);
        start += length;
        Some(rows.start + start - length..rows.start + start)
    })
}

enum Pages {
    Same(Option<i64>),
    Numbers(Box<ColumnReader>),
    Statuses(ParquetRecordBatchReader),
}

/// Gives some rows of a column, a step at a time. The pages before and after them are not decoded.
pub struct Decoder<'s> {
    source: &'s Source,
    pages: Pages,
    rest: Range<usize>,
    step: usize,
    /// The rows that are yet to be passed over.
    to_skip: usize,
    levels: Vec<i16>,
}

impl Decoder<'_> {
    pub fn step(&mut self) -> Result<Cells> {
        let first = self.rest.start;
        let rows = self.rest.len().min(self.step);
        self.rest.start += rows;
        let to_skip = std::mem::take(&mut self.to_skip);
        let wanted = to_skip..to_skip + rows;
        let levels = &mut self.levels;
        let path = &self.source.path;
        let array = match &mut self.pages {
            Pages::Same(value) => return Ok(Cells::Same(*value)),
            Pages::Statuses(batches) => decode(path, || {
                let batch = batches.next().transpose()?;
                Ok(batch.and_then(|batch| status_codes(batch.column(0))))
            })?,
            Pages::Numbers(reader) => decode(path, || match &mut **reader {
                ColumnReader::Int64ColumnReader(of) => numbers(of, wanted, levels, |value| value),
                ColumnReader::Int32ColumnReader(of) => numbers(of, wanted, levels, i64::from),
                ColumnReader::BoolColumnReader(of) => numbers(of, wanted, levels, i64::from),
                _ => Ok(None),
            })?,
        };
        match array.filter(|array| array.len() == rows) {
            Some(array) => Ok(Cells::Each(first, array)),
            None => Err((self.source).damaged("a column is too short, or of another type")),
        }
    }
}

impl Source {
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
        self.decoder(group, column, rows.clone(), rows.len())?
            .step()
    }

    pub fn decoder(
        &self,
        group: usize,
        column: &str,
        rows: Range<usize>,
        step: usize,
    ) -> Result<Decoder<'_>> {
        let position = self.position(column).filter(|_| !rows.is_empty());
        let is_text = |position: usize| {
            self.metadata
                .row_group(group)
                .column(position)
                .column_type()
                == Type::BYTE_ARRAY
        };
        let pages = match (position, self.only_value(group, column)) {
            (None, _) => Pages::Same(None),
            (_, Some(value)) => Pages::Same(value),
            (Some(at), _) if is_text(at) => {
                Pages::Statuses(self.words(group, at, rows.clone(), step)?)
            }
            (Some(at), _) => Pages::Numbers(Box::new(self.column(group, at)?)),
        };
        Ok(Decoder {
            source: self,
            pages,
            to_skip: rows.start,
            rest: rows,
            step,
            levels: Vec::new(),
        })
    }
}

/// `rows` count from where the reader is.
fn numbers<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    rows: Range<usize>,
    levels: &mut Vec<i16>,
    widen: impl Fn(T::T) -> i64,
) -> Result<Option<Int64Array>, ParquetError> {
    levels.clear();
    let mut present = Vec::with_capacity(rows.len());
    let skipped = reader.skip_records(rows.start)?;
    let (read, ..) = reader.read_records(rows.len(), Some(levels), None, &mut present)?;
    if skipped + read != rows.end {
        return Ok(None);
    }
    let present: Vec<i64> = present.into_iter().map(widen).collect();
    Ok(Some(if present.len() == read {
        present.into()
    } else {
        with_nulls(present, levels)
    }))
}

/// Spreads `values` over the rows whose level is 1, and puts 0 in the others.
fn with_nulls(mut values: Vec<i64>, levels: &[i16]) -> Int64Array {
    let word = |levels: &[i16]| {
        // Nulls are rare, and this test is vectorised.
        if levels.iter().fold(1, |all, level| all & level) == 1 {
            return u64::MAX;
        }
        let bits = levels.iter().rev();
        bits.fold(0, |word, &level| word << 1 | u64::from(level == 1))
            .to_le()
    };
    let words = Vec::from_iter(levels.chunks(64).map(word));
    let valid = BooleanBuffer::new(Buffer::from_vec(words), 0, levels.len());
    let mut unplaced = values.len();
    values.resize(levels.len(), 0);
    let mut placed_from = levels.len();
    for (from, to) in Vec::from_iter(valid.set_slices()).into_iter().rev() {
        unplaced -= to - from;
        values.copy_within(unplaced..unplaced + to - from, from);
        values[to..placed_from].fill(0);
        placed_from = from;
    }
    values[..placed_from].fill(0);
    Int64Array::new(values.into(), Some(valid.into()))
}

fn status_codes(array: &dyn Array) -> Option<Int64Array> {
    let statuses = array.as_dictionary_opt::<Int32Type>()?;
    let names = statuses.values().as_string_opt::<i32>()?.iter();
    let codes = Vec::from_iter(names.map(|name| status_code(name.unwrap_or("").as_bytes())));
    Some(
        statuses
            .keys()
            .unary(|key| codes.get(key as usize).copied().unwrap_or(0)),
    )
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_go_to_their_rows_and_null_slots_hold_zero() {
        let mut random = fastrand::Rng::with_seed(1);
        for nulls_in_100 in [1, 50, 99] {
            for rows in [1, 63, 64, 65, 500] {
                let cell = |row: i64| (random.u8(..100) >= nulls_in_100).then_some(row + 1);
                let expected = Vec::from_iter((0..rows).map(cell));
                let levels = Vec::from_iter(expected.iter().map(|of| i16::from(of.is_some())));
                let array = with_nulls(expected.iter().flatten().copied().collect(), &levels);
                assert_eq!(Vec::from_iter(array.iter()), expected);
                let zeroed = expected.iter().map(|of| of.unwrap_or(0));
                assert!(zeroed.eq(array.values().iter().copied()));
            }
        }
    }
}
