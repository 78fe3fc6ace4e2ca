//! Arrow batches on the wire. Each is a section: a length, and an Arrow IPC stream of that one batch.

use std::io::{self, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::{Array, RecordBatch};
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use model::forms::Result;

/// A table is cut into sections of this many rows, so that the primary needs little memory for it.
const SECTION_ROWS: usize = 8192;
/// Four times the largest fabric's ports.
const MOST_ROWS: usize = 1 << 20;

/// Writes a table. `batch` is given each section's part of `rows`.
pub(super) fn write<R>(
    out: &mut impl Write,
    rows: &[R],
    batch: impl Fn(&[R]) -> RecordBatch,
) -> io::Result<()> {
    for rows in rows.chunks(SECTION_ROWS) {
        let batch = batch(rows);
        let section = StreamWriter::try_new(Vec::new(), batch.schema_ref())
            .and_then(|mut writer| writer.write(&batch).and_then(|()| writer.into_inner()))
            .map_err(io::Error::other)?;
        out.write_all(&(section.len() as u32).to_le_bytes())?;
        out.write_all(&section)?;
    }
    Ok(())
}

/// Reads a table of `rows` rows, and moves `input` past it. `take` is given each section and the number of
/// its first row.
pub(super) fn read(
    input: &mut &[u8],
    rows: usize,
    mut take: impl FnMut(usize, &RecordBatch) -> Result<()>,
) -> Result<()> {
    if rows > MOST_ROWS {
        return Err(format!("a table has more than {MOST_ROWS} rows"));
    }
    for first in (0..rows).step_by(SECTION_ROWS) {
        let (bytes, rest) = input
            .split_first_chunk()
            .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize))
            .ok_or("it is cut short")?;
        *input = rest;
        // The library trusts some of what a stream says.
        let decode = AssertUnwindSafe(|| StreamDecoder::new().decode(&mut Buffer::from(bytes)));
        let Ok(Ok(Some(batch))) = catch_unwind(decode) else {
            return Err("a table is not Arrow".to_owned());
        };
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
        take(first, &batch)?;
    }
    Ok(())
}
