//! Prints any Arrow batch as a table or CSV, or as the JSON that the API serves, a row at a time.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use model::notes;
use model::table::{Value, write_json};
use model::units::Unit;

use crate::text;

/// A short answer with more columns than this is easier to read on its side.
const WIDE: usize = 16;
/// The spaces between two columns of a table.
const GAP: usize = 2;

static READER_GONE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// Whether output was lost because standard output was closed, as `head` does when it has read enough.
pub fn reader_is_gone() -> bool {
    READER_GONE.load(Ordering::Relaxed)
}

/// A closed pipe ends the output and is no error, so that the command goes on to its own exit status.
fn to_stdout(write: impl FnOnce(&mut BufWriter<StdoutLock<'_>>) -> io::Result<()>) -> Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    match write(&mut stdout).and_then(|()| stdout.flush()) {
        Ok(()) => {}
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            READER_GONE.store(true, Ordering::Relaxed)
        }
        Err(error) => bail!("cannot write to standard output: {error}"),
    }
    Ok(())
}

/// Writes to standard output. Unlike `print!` it does not panic if that fails.
pub fn out(text: impl Display) -> Result<()> {
    to_stdout(|stdout| write!(stdout, "{text}"))
}

/// Writes to standard error. If that fails, there is nowhere left to say so.
pub fn err(text: impl Display) {
    _ = write!(io::stderr(), "{text}");
}

/// Prints the rows and their notes. The notes of JSON and CSV go to standard error.
pub fn print(batch: &RecordBatch, format: Format) -> Result<()> {
    to_stdout(|stdout| match format {
        Format::Table => write_table(batch, stdout),
        Format::Json => write_json(batch, stdout),
        Format::Csv => write_csv(batch, stdout),
    })?;
    match format {
        Format::Table => out(note_lines(batch))?,
        Format::Json | Format::Csv => err(note_lines(batch)),
    }
    Ok(())
}

pub fn note_lines(batch: &RecordBatch) -> String {
    notes::of(batch)
        .map(|note| format!("Note: {}.\n", text::safe(note)))
        .collect()
}

/// The rows as a table, without their notes.
pub fn table(batch: &RecordBatch) -> String {
    let mut text = Vec::new();
    write_table(batch, &mut text).expect("a vector takes any bytes");
    String::from_utf8(text).expect("every cell is text")
}

fn write_table(batch: &RecordBatch, out: &mut impl Write) -> io::Result<()> {
    let fields = batch.schema_ref().fields().iter();
    let mut units = Vec::from_iter(fields.map(|field| Unit::of(batch, field.name())));
    let mut batch = batch.clone();
    // The values then show their unit themselves.
    if Unit::named(&batch).is_some()
        && let Ok(position) = batch.schema_ref().index_of("unit")
    {
        batch.remove_column(position);
        units.remove(position);
    }
    let digits = Vec::from_iter(batch.columns().iter().map(|of| second_digits(of)));
    // Row 0 is the heading.
    let cell = |row: usize, column: usize| {
        if row == 0 {
            return batch.schema_ref().field(column).name().clone();
        }
        let is_ber = || batch.schema_ref().field(column).name().ends_with("_ber");
        match Value::of(batch.column(column), row - 1) {
            Value::Null => "-".to_owned(),
            Value::Float(value) if is_ber() => ber(value),
            value @ (Value::Whole(_) | Value::Float(_)) if let Some(unit) = units[column] => {
                unit.show(value.number())
            }
            Value::Time(time) => format!("{time:.digits$}", digits = digits[column]),
            Value::Float(value) if value.abs() >= 1000.0 => format!("{value:.0}"),
            Value::Float(value) => format!("{value:.1}"),
            Value::Text(text) => text::safe(text).into_owned(),
            value => value.to_string(),
        }
    };
    let rows = batch.num_rows() + 1;
    if batch.num_columns() > WIDE && (1..=4).contains(&batch.num_rows()) {
        return write_grid(
            out,
            batch.num_columns(),
            &vec![false; rows],
            |line, place| cell(place, line),
        );
    }
    let is_number: Vec<bool> = batch
        .columns()
        .iter()
        .map(|column| column.data_type().is_numeric())
        .collect();
    write_grid(out, rows, &is_number, cell)
}

/// A bit error rate, as in `2.5e-8`.
pub fn ber(rate: f64) -> String {
    if rate == 0.0 {
        "0".to_owned()
    } else {
        format!("{rate:.1e}")
    }
}

/// The digits after the second that a column of times needs: none, unless neighbours would look the same.
fn second_digits(column: &dyn Array) -> usize {
    let times = column.as_primitive_opt::<TimestampMicrosecondType>();
    let is_close = |two: &[i64]| two[0] != two[1] && two[0] / 1_000_000 == two[1] / 1_000_000;
    if times.is_some_and(|times| times.values().windows(2).any(is_close)) {
        3
    } else {
        0
    }
}

/// Those of the named columns that `batch` has, in the order given.
pub fn only<'a>(
    batch: &RecordBatch,
    names: impl IntoIterator<Item = &'a str>,
) -> Result<RecordBatch> {
    let positions = (names.into_iter()).filter_map(|name| batch.schema_ref().index_of(name).ok());
    Ok(batch.project(&Vec::from_iter(positions))?)
}

/// Whether a column has different values in different rows.
pub fn varies(batch: &RecordBatch, name: &str) -> bool {
    let column = batch.column_by_name(name);
    column.is_some_and(|of| (1..of.len()).any(|row| Value::of(of, row) != Value::of(of, 0)))
}

/// Makes each cell twice, to measure it and to write it, and so holds no more than one line.
fn write_grid(
    out: &mut impl Write,
    lines: usize,
    aligns_right: &[bool],
    cell: impl Fn(usize, usize) -> String,
) -> io::Result<()> {
    let widest = |column: usize| {
        (0..lines)
            .map(|line| width(&cell(line, column)))
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..aligns_right.len()).map(widest).collect();
    let mut text = String::new();
    for line in 0..lines {
        text.clear();
        for (column, &is_right) in aligns_right.iter().enumerate() {
            let cell = cell(line, column);
            let spare = widths[column] - width(&cell);
            let before = if is_right { spare } else { 0 };
            text.extend(std::iter::repeat_n(' ', before));
            text.push_str(&cell);
            text.extend(std::iter::repeat_n(' ', spare - before + GAP));
        }
        writeln!(out, "{}", text.trim_end())?;
    }
    Ok(())
}

/// The terminal columns that `text` takes.
fn width(text: &str) -> usize {
    if text.is_ascii() {
        text.len()
    } else {
        ratatui::text::Span::raw(text).width()
    }
}

fn write_csv(batch: &RecordBatch, out: &mut impl Write) -> io::Result<()> {
    let cell = |value: Value<'_>| match value {
        // A spreadsheet would run these as formulas.
        Value::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", text::safe(text))
        }
        value => text::safe(&value.to_string()).into_owned(),
    };
    // The crate's own conversion would hide that a pipe was closed.
    let cause = |error: csv::Error| match error.kind() {
        csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
        _ => io::Error::other(error),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer
        .write_record(batch.schema_ref().fields().iter().map(|field| field.name()))
        .map_err(cause)?;
    for row in 0..batch.num_rows() {
        let cells = batch
            .columns()
            .iter()
            .map(|column| cell(Value::of(column, row)));
        writer.write_record(cells).map_err(cause)?;
    }
    writer.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_unknown_stays_empty() {
        let rows = [("=cmd|' /C calc'!A0", Some(1.26)), ("a,\"b\"\x1b[2J", None)];
        let batch = model::table::Table::new(&rows)
            .column("name", |row| row.0)
            .column("rate", |row| row.1)
            .finish();
        let mut csv = Vec::new();
        write_csv(&batch, &mut csv).unwrap();
        assert_eq!(
            String::from_utf8(csv).unwrap(),
            "name,rate\n'=cmd|' /C calc'!A0,1.26\n\"a,\"\"b\"\"\\u{1b}[2J\",\n"
        );
        assert_eq!(
            table(&batch),
            "name                rate\n=cmd|' /C calc'!A0   1.3\na,\"b\"\\u{1b}[2J         -\n"
        );
        assert!(model::table::json(&batch).contains(r#"{"name":"a,\"b\"\u001b[2J","rate":null}"#));
    }

    #[test]
    fn a_table_is_written_a_line_at_a_time() {
        struct LongestWrite(usize);
        impl Write for LongestWrite {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.0 = self.0.max(bytes.len());
                Ok(bytes.len())
            }
            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
        let rows: Vec<usize> = (0..1000).collect();
        let batch = model::table::Table::new(&rows)
            .column("n", |&row| row)
            .finish();
        let mut longest = LongestWrite(0);
        write_table(&batch, &mut longest).unwrap();
        assert_eq!(longest.0, "999".len());
    }

    #[test]
    fn columns_line_up_beside_wide_characters() {
        let rows = [("交换机", 7usize), ("né", 12_345)];
        let batch = model::table::Table::new(&rows)
            .column("name", |row| row.0)
            .column("n", |row| row.1)
            .finish();
        assert_eq!(
            table(&batch),
            "name        n\n交换机      7\nné      12345\n"
        );
    }
}
