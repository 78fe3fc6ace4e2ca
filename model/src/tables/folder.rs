//! Reduces the rows of a declared table to one for each key.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch, UInt64Array,
    make_comparator,
};
use arrow::compute::{SortOptions, concat_batches, take, take_record_batch};
use arrow::datatypes::{Float64Type, Int64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};

use super::{Column, Declaration, Fold, Kind};

/// Fewer new rows than this are not worth a pass over the old ones.
const LEAST_ROWS_TO_REDUCE: usize = 1 << 14;

/// Takes batches, oldest first. Its memory grows with the keys and not with the rows.
#[derive(Clone)]
pub struct Folder {
    table: &'static Declaration,
    /// Take each key's last row whole, and do not fold the columns.
    takes_last_row: bool,
    /// A row for each key.
    reduced: RecordBatch,
    added: Vec<RecordBatch>,
    added_rows: usize,
}

impl Folder {
    /// Folds each column as it is declared. A table of states has no folds, and gives its last rows.
    pub fn new(table: &'static Declaration) -> Folder {
        Folder {
            table,
            takes_last_row: table.has_states(),
            reduced: RecordBatch::new_empty(table.stored_schema()),
            added: Vec::new(),
            added_rows: 0,
        }
    }

    /// Keeps the last row of each key.
    pub fn latest(table: &'static Declaration) -> Folder {
        Folder {
            takes_last_row: true,
            ..Folder::new(table)
        }
    }

    /// A column that `batch` lacks counts as null.
    ///
    /// # Panics
    ///
    /// If a column is not of its declared type. [`Declaration::as_stored`] checks rows from outside.
    pub fn add(&mut self, batch: RecordBatch) {
        self.added_rows += batch.num_rows();
        let batch = self.table.as_stored(&batch);
        self.added.push(batch.expect("the rows are of this table"));
        if self.added_rows >= LEAST_ROWS_TO_REDUCE.max(self.reduced.num_rows()) {
            self.reduce();
        }
    }

    /// The rows so far, in [`Declaration::stored_schema`] and in the order of each key's last row.
    pub fn current(&mut self) -> RecordBatch {
        self.reduce();
        self.reduced.clone()
    }

    pub fn finish(mut self) -> RecordBatch {
        self.current()
    }

    fn reduce(&mut self) {
        if self.added.is_empty() {
            return;
        }
        let schema = self.reduced.schema();
        let all = concat_batches(&schema, [&self.reduced].into_iter().chain(&self.added))
            .expect("the batches have one schema");
        self.added.clear();
        self.added_rows = 0;

        let columns = self.table.stored_columns();
        let keys = Keys::of(&all, &columns);
        let reduced = if self.takes_last_row {
            take_record_batch(&all, &keys.last_rows)
        } else {
            let folded = columns.iter().zip(all.columns());
            let folded = folded.map(|(column, values)| keys.fold(column, values));
            RecordBatch::try_new(schema, folded.collect())
        };
        self.reduced = reduced.expect("each column has a value for each key");
    }
}

/// The keys of a batch, numbered in the order of their last rows.
struct Keys {
    of_row: Vec<usize>,
    last_rows: UInt64Array,
}

impl Keys {
    fn of(batch: &RecordBatch, columns: &[Column]) -> Keys {
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        for (column, values) in columns.iter().zip(batch.columns()) {
            if column.fold == Fold::Key {
                fields.push(SortField::new(values.data_type().clone()));
                arrays.push(Arc::clone(values));
            }
        }
        let encoded = RowConverter::new(fields)
            .and_then(|converter| converter.convert_columns(&arrays))
            .expect("every kind of column can be a key");

        // Walking backwards meets each key at its last row.
        let mut numbers = HashMap::new();
        let mut of_row = vec![0; batch.num_rows()];
        let mut last_rows = Vec::new();
        for row in (0..batch.num_rows()).rev() {
            of_row[row] = *numbers.entry(encoded.row(row)).or_insert_with(|| {
                last_rows.push(row as u64);
                last_rows.len() - 1
            });
        }
        for key in &mut of_row {
            *key = last_rows.len() - 1 - *key;
        }
        last_rows.reverse();
        Keys {
            of_row,
            last_rows: last_rows.into(),
        }
    }

    fn fold(&self, column: &Column, values: &ArrayRef) -> ArrayRef {
        let compare = make_comparator(values, values, SortOptions::default())
            .expect("every kind of column has an order");
        match (column.fold, column.kind) {
            (Fold::Key | Fold::Last, _) => self.pick(values, |_, _| true),
            (Fold::Lowest, _) => self.pick(values, |new, old| compare(new, old) == Ordering::Less),
            (Fold::Highest, _) | (Fold::AnyBit, Kind::Flag) => {
                self.pick(values, |new, old| compare(new, old) == Ordering::Greater)
            }
            (Fold::AnyBit, Kind::Count) => self.combine::<Int64Type>(values, |a, b| a | b),
            (Fold::Sum, Kind::Count) => self.combine::<Int64Type>(values, i64::saturating_add),
            (Fold::Sum, Kind::Unsigned) => self.combine::<UInt64Type>(values, u64::saturating_add),
            (Fold::Sum, Kind::Float) => self.combine::<Float64Type>(values, |a, b| a + b),
            _ => unreachable!("Declaration::faults refuses {column:?}"),
        }
    }

    /// One of each key's values. `replaces` says whether a later row takes the place of an earlier one.
    fn pick(&self, values: &ArrayRef, replaces: impl Fn(usize, usize) -> bool) -> ArrayRef {
        let mut picked: Vec<Option<u64>> = vec![None; self.last_rows.len()];
        for (row, &key) in self.of_row.iter().enumerate() {
            if values.is_valid(row) && picked[key].is_none_or(|old| replaces(row, old as usize)) {
                picked[key] = Some(row as u64);
            }
        }
        take(values, &UInt64Array::from(picked), None).expect("the rows are the column's")
    }

    fn combine<T: ArrowPrimitiveType>(
        &self,
        values: &ArrayRef,
        combine: fn(T::Native, T::Native) -> T::Native,
    ) -> ArrayRef {
        let mut results = vec![None; self.last_rows.len()];
        for (value, &key) in values.as_primitive::<T>().iter().zip(&self.of_row) {
            if let Some(value) = value {
                results[key] = Some(results[key].map_or(value, |so_far| combine(so_far, value)));
            }
        }
        Arc::new(results.into_iter().collect::<PrimitiveArray<T>>())
    }
}
