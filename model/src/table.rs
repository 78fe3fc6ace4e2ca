//! Builds an Arrow batch column by column from a list of rows, and reads one back cell by cell.

use std::sync::Arc;
use std::{fmt, io};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch,
    RecordBatchOptions, StringArray, TimestampMicrosecondArray, UInt8Array, UInt64Array,
    new_null_array,
};
use arrow::compute::{concat, take_record_batch};
use arrow::datatypes::{
    DataType, Field, Float64Type, Int64Type, Schema, TimestampMicrosecondType, UInt8Type,
    UInt64Type,
};
use jiff::Timestamp;
use mad_codec::{Guid, Lid};

/// A value that a column can hold. Counts become Int64, which every reader subtracts safely.
pub trait Cell {
    type Value;
    fn value(self) -> Option<Self::Value>;
    fn array(values: impl Iterator<Item = Option<Self::Value>>) -> ArrayRef;
}

macro_rules! cells {
    ($($kind:ty => $array:ty, $stored:ty, $convert:expr;)*) => {$(
        #[allow(clippy::extra_unused_lifetimes)]
        impl<'a> Cell for $kind {
            type Value = $stored;
            fn value(self) -> Option<$stored> {
                $convert(self)
            }
            fn array(values: impl Iterator<Item = Option<$stored>>) -> ArrayRef {
                Arc::new(values.collect::<$array>())
            }
        }
    )*};
}

cells! {
    bool => BooleanArray, bool, Some;
    u8 => UInt8Array, u8, Some;
    u16 => Int64Array, i64, |count: u16| Some(count.into());
    u32 => Int64Array, i64, |count: u32| Some(count.into());
    usize => Int64Array, i64, |count: usize| Some(count as i64);
    i64 => Int64Array, i64, Some;
    u64 => UInt64Array, u64, Some;
    f64 => Float64Array, f64, |value: f64| (!value.is_nan()).then_some(value);
    &'a str => StringArray, &'a str, Some;
    String => StringArray, String, Some;
    Guid => StringArray, String, |guid: Guid| Some(guid.to_string());
    Lid => Int64Array, i64, |lid: Lid| Some(lid.0.into());
}

impl Cell for Timestamp {
    type Value = i64;
    fn value(self) -> Option<i64> {
        Some(self.as_microsecond())
    }
    fn array(values: impl Iterator<Item = Option<i64>>) -> ArrayRef {
        Arc::new(
            values
                .collect::<TimestampMicrosecondArray>()
                .with_timezone("UTC"),
        )
    }
}

impl<C: Cell> Cell for Option<C> {
    type Value = C::Value;
    fn value(self) -> Option<C::Value> {
        self?.value()
    }
    fn array(values: impl Iterator<Item = Option<C::Value>>) -> ArrayRef {
        C::array(values)
    }
}

/// A whole number from a column of values, where NaN is unknown.
pub fn whole(value: f64) -> Option<i64> {
    (!value.is_nan()).then_some(value as i64)
}

pub struct Table<'r, R> {
    rows: &'r [R],
    fields: Vec<Field>,
    arrays: Vec<ArrayRef>,
}

impl<'r, R> Table<'r, R> {
    pub fn new(rows: &'r [R]) -> Self {
        Table {
            rows,
            fields: Vec::new(),
            arrays: Vec::new(),
        }
    }

    pub fn column<C: Cell>(
        &mut self,
        name: impl Into<String>,
        cell: impl Fn(&'r R) -> C,
    ) -> &mut Self {
        let array = C::array(self.rows.iter().map(|row| cell(row).value()));
        self.array(name, array)
    }

    /// Adds a column that already exists. It must have an entry for each row.
    pub fn array(&mut self, name: impl Into<String>, array: ArrayRef) -> &mut Self {
        self.fields
            .push(Field::new(name, array.data_type().clone(), true));
        self.arrays.push(array);
        self
    }

    pub fn finish(&mut self) -> RecordBatch {
        let schema = Arc::new(Schema::new(std::mem::take(&mut self.fields)));
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows.len()));
        RecordBatch::try_new_with_options(schema, std::mem::take(&mut self.arrays), &options)
            .expect("every column has an entry for each row")
    }
}

/// `batch` with one more column, or with another in place of the one of that name.
pub fn with_column(batch: &RecordBatch, name: &str, column: ArrayRef) -> RecordBatch {
    let schema = batch.schema_ref();
    let mut fields = schema.fields().to_vec();
    let mut columns = batch.columns().to_vec();
    let field = Arc::new(Field::new(name, column.data_type().clone(), true));
    match schema.index_of(name) {
        Ok(position) => {
            fields[position] = field;
            columns[position] = column;
        }
        Err(_) => {
            fields.push(field);
            columns.push(column);
        }
    }
    let schema = Schema::new_with_metadata(fields, schema.metadata().clone());
    RecordBatch::try_new(Arc::new(schema), columns).expect("the column has an entry for each row")
}

/// The rows of each batch in turn, with the metadata of the first. A column that a batch lacks is null there.
///
/// # Panics
///
/// If there is no batch, or if columns of one name differ in type.
pub fn stacked(batches: &[RecordBatch]) -> RecordBatch {
    let mut fields: Vec<Arc<Field>> = Vec::new();
    for field in batches.iter().flat_map(|batch| batch.schema_ref().fields()) {
        if fields.iter().all(|known| known.name() != field.name()) {
            fields.push(Arc::clone(field));
        }
    }
    let joined = |field: &Arc<Field>| {
        let part = |batch: &RecordBatch| match batch.column_by_name(field.name()) {
            Some(column) => Arc::clone(column),
            None => new_null_array(field.data_type(), batch.num_rows()),
        };
        let parts = Vec::from_iter(batches.iter().map(part));
        concat(&Vec::from_iter(parts.iter().map(Arc::as_ref))).expect("the types agree")
    };
    let columns = fields.iter().map(joined).collect();
    let schema = Schema::new_with_metadata(fields, batches[0].schema_ref().metadata().clone());
    RecordBatch::try_new(Arc::new(schema), columns).expect("the lengths agree")
}

/// The rows in the order of their keys, with NaN last. Those with equal keys keep their order.
pub fn sorted_by_key(batch: &RecordBatch, key: impl Fn(usize) -> f64) -> RecordBatch {
    let key = |row: usize| Some(key(row)).filter(|key| !key.is_nan());
    let mut rows = Vec::from_iter((0..batch.num_rows()).map(|row| (key(row), row)));
    rows.sort_by(|(a, _), (b, _)| match (a, b) {
        (Some(a), Some(b)) => a.total_cmp(b),
        _ => a.is_none().cmp(&b.is_none()),
    });
    picked(batch, rows.into_iter().map(|(_, row)| row))
}

/// Some of the rows, in the order given.
pub fn picked(batch: &RecordBatch, rows: impl IntoIterator<Item = usize>) -> RecordBatch {
    let rows = UInt64Array::from_iter_values(rows.into_iter().map(|row| row as u64));
    take_record_batch(batch, &rows).expect("the rows are the batch's")
}

/// One cell of a batch that a [`Table`] made.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum Value<'a> {
    Null,
    Flag(bool),
    Whole(i128),
    Float(f64),
    Text(&'a str),
    Time(Timestamp),
}

impl<'a> Value<'a> {
    /// A time counts in microseconds. Whatever is no number gives NaN.
    pub fn number(self) -> f64 {
        match self {
            Value::Whole(number) => number as f64,
            Value::Float(number) => number,
            Value::Time(time) => time.as_microsecond() as f64,
            Value::Null | Value::Flag(_) | Value::Text(_) => f64::NAN,
        }
    }

    /// A type that no [`Cell`] has reads as null.
    pub fn of(column: &'a dyn Array, row: usize) -> Value<'a> {
        match column.data_type() {
            _ if column.is_null(row) => Value::Null,
            DataType::Boolean => Value::Flag(column.as_boolean().value(row)),
            DataType::UInt8 => Value::Whole(column.as_primitive::<UInt8Type>().value(row).into()),
            DataType::Int64 => Value::Whole(column.as_primitive::<Int64Type>().value(row).into()),
            DataType::UInt64 => Value::Whole(column.as_primitive::<UInt64Type>().value(row).into()),
            DataType::Float64 => Value::Float(column.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => Value::Text(column.as_string::<i32>().value(row)),
            _ => {
                let time = column.as_primitive_opt::<TimestampMicrosecondType>();
                let time =
                    time.and_then(|times| Timestamp::from_microsecond(times.value(row)).ok());
                time.map_or(Value::Null, Value::Time)
            }
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Null => Ok(()),
            Value::Flag(flag) => flag.fmt(f),
            Value::Whole(number) => number.fmt(f),
            Value::Float(number) => number.fmt(f),
            Value::Text(text) => text.fmt(f),
            Value::Time(time) => time.fmt(f),
        }
    }
}

/// An array of flat objects, one on each line.
pub fn json(batch: &RecordBatch) -> String {
    let mut text = Vec::new();
    write_json(batch, &mut text).expect("a vector takes any bytes");
    String::from_utf8(text).expect("JSON is text")
}

/// Writes [`json`] a row at a time.
pub fn write_json(batch: &RecordBatch, out: &mut impl io::Write) -> io::Result<()> {
    struct Row<'a>(&'a RecordBatch, usize);
    impl serde::Serialize for Row<'_> {
        fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let columns = self.0.schema_ref().fields().iter().zip(self.0.columns());
            serializer.collect_map(
                columns.map(|(field, column)| (field.name(), Value::of(column, self.1))),
            )
        }
    }
    out.write_all(b"[")?;
    for row in 0..batch.num_rows() {
        out.write_all(if row == 0 { b"\n" } else { b",\n" })?;
        serde_json::to_writer(&mut *out, &Row(batch, row))?;
    }
    out.write_all(if batch.num_rows() == 0 {
        b"]\n"
    } else {
        b"\n]\n"
    })
}
