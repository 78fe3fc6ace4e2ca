//! Tables on the wire. Each travels in sections, which are a length and an Arrow IPC stream of one batch.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::UInt64Type;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use model::table::Table;

/// So that the primary needs little memory for a large fabric.
const SECTION_ROWS: usize = 8192;
/// Four times the largest fabric's ports.
const MOST_ROWS: usize = 1 << 20;

/// What is wrong with the bytes.
pub(super) type Result<T> = std::result::Result<T, String>;

/// `columns` is given each section's table and rows.
pub(super) fn write(
    out: &mut impl Write,
    rows: usize,
    columns: impl for<'r> Fn(&mut Table<'r, usize>, &'r [usize]),
) -> io::Result<()> {
    for first in (0..rows).step_by(SECTION_ROWS) {
        let rows: Vec<usize> = (first..rows.min(first + SECTION_ROWS)).collect();
        let mut table = Table::new(&rows);
        columns(&mut table, &rows);
        let batch = table.finish();
        let section = StreamWriter::try_new(Vec::new(), batch.schema_ref())
            .and_then(|mut writer| writer.write(&batch).and_then(|()| writer.into_inner()))
            .map_err(io::Error::other)?;
        out.write_all(&(section.len() as u32).to_le_bytes())?;
        out.write_all(&section)?;
    }
    Ok(())
}

/// Hands over the sections of a table of `rows` rows, and moves `input` past them.
pub(super) fn read(
    input: &mut &[u8],
    rows: usize,
    mut each: impl FnMut(&Section) -> Result<()>,
) -> Result<()> {
    if rows > MOST_ROWS {
        return Err(format!("a table has more than {MOST_ROWS} rows"));
    }
    for first in (0..rows).step_by(SECTION_ROWS) {
        let split = input.split_first_chunk();
        let split = split
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
        let (bytes, rest) = split.ok_or("it is cut short")?;
        *input = rest;
        // The library trusts some of what a stream says.
        let decode = AssertUnwindSafe(|| StreamDecoder::new().decode(&mut Buffer::from(bytes)));
        let batch = catch_unwind(decode)
            .ok()
            .and_then(|batch| batch.ok()?)
            .ok_or("a table is not Arrow")?;
        // Columns that share their bytes would take far more memory than came in.
        let size = |column: &dyn Array| {
            column
                .to_data()
                .get_slice_memory_size()
                .unwrap_or(bytes.len())
        };
        let size: usize = batch.columns().iter().map(|column| size(column)).sum();
        if batch.num_rows() != SECTION_ROWS.min(rows - first) || size > bytes.len() {
            return Err("a table is not of its stated size".to_owned());
        }
        each(&Section(batch))?;
    }
    Ok(())
}

pub(super) struct Section(RecordBatch);

impl Section {
    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.0.num_rows()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.column_by_name(name).is_some()
    }

    fn column<'s, A>(&'s self, name: &str, cast: impl Fn(&'s dyn Array) -> Option<A>) -> Result<A> {
        let column = self.0.column_by_name(name).and_then(|column| cast(column));
        column.ok_or_else(|| format!("the column {name} is missing or of another type"))
    }

    /// Every number travels as a UInt64.
    pub fn optional<T: TryFrom<u64>>(&self, name: &str) -> Result<Vec<Option<T>>> {
        let fit =
            |value: u64| T::try_from(value).map_err(|_| format!("{value} is too large for {name}"));
        let column = self.column(name, |column| column.as_primitive_opt::<UInt64Type>())?;
        column
            .iter()
            .map(|value| value.map(fit).transpose())
            .collect()
    }

    pub fn numbers<T: TryFrom<u64>>(&self, name: &str) -> Result<Vec<T>> {
        let values: Option<Vec<T>> = self.optional(name)?.into_iter().collect();
        values.ok_or_else(|| format!("the column {name} has a null"))
    }

    /// A null is empty.
    pub fn texts(&self, name: &str) -> Result<Vec<&str>> {
        let column = self.column(name, |column| column.as_string_opt::<i32>())?;
        Ok(column.iter().map(Option::unwrap_or_default).collect())
    }

    pub fn flags(&self, name: &str) -> Result<&BooleanArray> {
        self.column(name, |column| column.as_boolean_opt())
    }
}
