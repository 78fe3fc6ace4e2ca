//! Prints any Arrow batch as a table or CSV, or as the JSON that the API serves.

use std::fmt::Display;
use std::io::{self, Write};

use analyzers::table::{Value, json};
use anyhow::{Result, anyhow};
use arrow::array::RecordBatch;
use comfy_table::{CellAlignment, Table, presets};

use crate::text;

/// A short answer with more columns than this is easier to read on its side.
const WIDE: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
}

/// Standard output was closed, as `head` does when it has read enough.
#[derive(Debug)]
pub struct ReaderGone;

impl Display for ReaderGone {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output was closed")
    }
}

impl std::error::Error for ReaderGone {}

/// Writes to standard output. Unlike `print!` it does not panic if that fails.
pub fn out(text: impl Display) -> Result<()> {
    let mut stdout = io::BufWriter::new(io::stdout().lock());
    write!(stdout, "{text}").and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderGone.into(),
        _ => anyhow!("cannot write to standard output: {error}"),
    })
}

pub fn print(batch: &RecordBatch, format: Format) -> Result<()> {
    out(match format {
        Format::Table => table(batch),
        Format::Json => json(batch),
        Format::Csv => csv(batch)?,
    })
}

fn names(batch: &RecordBatch) -> impl Iterator<Item = &String> {
    batch.schema_ref().fields().iter().map(|field| field.name())
}

pub fn table(batch: &RecordBatch) -> String {
    let cell = |column: usize, row: usize| match Value::of(batch.column(column), row) {
        Value::Null => "-".to_owned(),
        Value::Float(value) if value.abs() >= 1000.0 => format!("{value:.0}"),
        Value::Float(value) => format!("{value:.1}"),
        value => text::safe(&value.to_string()).into_owned(),
    };
    let (rows, columns) = (0..batch.num_rows(), 0..batch.num_columns());
    let mut table = Table::new();
    table.load_preset(presets::NOTHING);
    if columns.len() > WIDE && (1..=4).contains(&rows.len()) {
        for (column, name) in names(batch).enumerate() {
            table.add_row([name.clone()].into_iter().chain(rows.clone().map(|row| cell(column, row))));
        }
    } else {
        table.set_header(names(batch));
        table.add_rows(rows.map(|row| columns.clone().map(move |column| cell(column, row))));
        let numbers =
            table.column_iter_mut().zip(batch.columns()).filter(|(_, of)| of.data_type().is_numeric());
        numbers.for_each(|(column, _)| column.set_cell_alignment(CellAlignment::Right));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

fn csv(batch: &RecordBatch) -> Result<String> {
    let cell = |value: Value<'_>| match value {
        // A spreadsheet would run these as formulas.
        Value::Text(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", text::safe(text))
        }
        value => text::safe(&value.to_string()).into_owned(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(names(batch))?;
    for row in 0..batch.num_rows() {
        writer.write_record(batch.columns().iter().map(|column| cell(Value::of(column, row))))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_and_unknown_stays_empty() {
        let rows = [("=cmd|' /C calc'!A0", Some(1.26)), ("a,\"b\"\x1b[2J", None)];
        let batch = analyzers::table::Table::new(&rows)
            .column("name", |row| row.0)
            .column("rate", |row| row.1)
            .finish();
        assert_eq!(csv(&batch).unwrap(), "name,rate\n'=cmd|' /C calc'!A0,1.26\n\"a,\"\"b\"\"\\u{1b}[2J\",\n");
        assert_eq!(
            table(&batch),
            "name                rate\n=cmd|' /C calc'!A0   1.3\na,\"b\"\\u{1b}[2J         -\n"
        );
        assert!(json(&batch).contains(r#"{"name":"a,\"b\"\u001b[2J","rate":null}"#));
    }
}
