//! The one Arrow form of each part of a sweep. The store writes these batches to Parquet, and a primary
//! sends them to its standby. `docs/data.md` describes the columns.
//!
//! Batches come from files and from the network, so reading one checks it and never panics.

pub mod readings;
pub mod restarts;
pub mod sweep_info;
pub mod topology;

use arrow::array::{Array, RecordBatch};

/// The error says what is wrong with the batch.
pub type Result<T> = std::result::Result<T, String>;

pub fn column<'b, A: Array + 'static>(batch: &'b RecordBatch, name: &str) -> Result<&'b A> {
    batch
        .column_by_name(name)
        .and_then(|column| column.as_any().downcast_ref())
        .ok_or_else(|| format!("its column {name} is missing or of another type"))
}

/// For each name, binds a function from a row to the value in `$batch`'s column of that name.
macro_rules! bind {
    ($batch:expr, $array:ty: $($name:ident),*) => {$(
        let $name = $crate::forms::column::<$array>($batch, stringify!($name))?;
        let $name = |row: usize| arrow::array::Array::is_valid($name, row).then(|| $name.value(row));
    )*};
}
use bind;

/// `batch` with the columns that `keep` accepts, given their names and values.
fn select(batch: &RecordBatch, keep: impl Fn(&str, &dyn Array) -> bool) -> RecordBatch {
    let fields = batch.schema_ref().fields();
    let kept: Vec<usize> = (0..fields.len())
        .filter(|&at| keep(fields[at].name(), batch.column(at)))
        .collect();
    batch.project(&kept).expect("the batch has these columns")
}
