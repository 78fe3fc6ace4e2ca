//! One row of a batch, read by the names of its columns.

use std::str::FromStr;

use arrow::array::RecordBatch;
use jiff::Timestamp;

use crate::PortKey;
use crate::table::Value;

/// A column that is missing is null.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    batch: &'a RecordBatch,
    at: usize,
}

impl<'a> Row<'a> {
    pub fn all(batch: &'a RecordBatch) -> impl Iterator<Item = Row<'a>> {
        (0..batch.num_rows()).map(move |at| Row { batch, at })
    }

    pub fn value(self, column: &str) -> Value<'a> {
        let column = self.batch.column_by_name(column);
        column.map_or(Value::Null, |column| Value::of(column, self.at))
    }

    pub fn str(self, column: &str) -> Option<&'a str> {
        match self.value(column) {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn text(self, column: &str) -> Option<String> {
        self.str(column).map(str::to_owned)
    }

    pub fn parsed<T: FromStr>(self, column: &str) -> Option<T> {
        self.str(column)?.parse().ok()
    }

    pub fn whole<T: TryFrom<i128>>(self, column: &str) -> Option<T> {
        match self.value(column) {
            Value::Whole(number) => number.try_into().ok(),
            _ => None,
        }
    }

    /// Any number, whole or not.
    pub fn float(self, column: &str) -> Option<f64> {
        Some(self.value(column).number()).filter(|number| !number.is_nan())
    }

    pub fn time(self, column: &str) -> Option<Timestamp> {
        match self.value(column) {
            Value::Time(time) => Some(time),
            _ => None,
        }
    }

    /// Whether a flag is known and set.
    pub fn is(self, column: &str) -> bool {
        self.value(column) == Value::Flag(true)
    }

    /// The one of `all` that the cell names.
    pub fn named<T: Copy>(self, column: &str, all: &[T], name: fn(T) -> &'static str) -> Option<T> {
        let text = self.str(column)?;
        all.iter().copied().find(|&each| name(each) == text)
    }

    /// The items of a list with commas.
    pub fn list(self, column: &str) -> Vec<String> {
        let text = self.str(column).unwrap_or_default();
        text.split_terminator(',').map(str::to_owned).collect()
    }

    /// The port in `guid` and `port`.
    pub fn port(self) -> Option<PortKey> {
        self.key("guid", "port")
    }

    /// The port in `peer_guid` and `peer_port`.
    pub fn peer_port(self) -> Option<PortKey> {
        self.key("peer_guid", "peer_port")
    }

    fn key(self, guid: &str, port: &str) -> Option<PortKey> {
        Some(PortKey {
            guid: self.parsed(guid)?,
            port: self.whole(port)?,
        })
    }
}
