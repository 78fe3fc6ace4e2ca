//! Reads an answer's cells by column name. An agent of another version may lack one, which is then unknown.

use arrow::array::RecordBatch;
use jiff::Timestamp;
use model::PortKey;
use model::table::Value;

use crate::text;

#[derive(Clone, Copy)]
pub struct Row<'a>(pub &'a RecordBatch, pub usize);

pub fn rows(batch: &RecordBatch) -> impl DoubleEndedIterator<Item = Row<'_>> + Clone {
    (0..batch.num_rows()).map(move |at| Row(batch, at))
}

impl<'a> Row<'a> {
    fn value(self, column: &str) -> Value<'a> {
        let column = self
            .0
            .column_by_name(column)
            .filter(|column| self.1 < column.len());
        column.map_or(Value::Null, |column| Value::of(column, self.1))
    }

    /// Safe to show; empty if unknown.
    pub fn text(self, column: &str) -> String {
        text::safe(&self.raw_text(column)).into_owned()
    }

    /// For sending back as a parameter.
    pub fn raw_text(self, column: &str) -> String {
        self.value(column).to_string()
    }

    pub fn number(self, column: &str) -> Option<f64> {
        match self.value(column) {
            Value::Whole(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => None,
        }
    }

    pub fn time(self, column: &str) -> Option<Timestamp> {
        if let Value::Time(time) = self.value(column) {
            Some(time)
        } else {
            None
        }
    }

    /// One end of a link, whose columns begin with `prefix`.
    pub fn key(self, prefix: &str) -> Option<PortKey> {
        let guid = self.text(&format!("{prefix}guid")).parse().ok()?;
        Some(PortKey {
            guid,
            port: self.number(&format!("{prefix}port"))? as u8,
        })
    }

    /// That end's node by name, or by GUID if it has none.
    pub fn node(self, prefix: &str) -> String {
        let name = self.text(&format!("{prefix}name"));
        if name.trim().is_empty() {
            self.text(&format!("{prefix}guid"))
        } else {
            name
        }
    }

    /// That end in words.
    pub fn end(self, prefix: &str) -> Option<String> {
        Some(format!(
            "{} port {}",
            self.node(prefix),
            self.key(prefix)?.port
        ))
    }
}
