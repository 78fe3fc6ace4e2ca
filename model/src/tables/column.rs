//! One column of a stored table.

use arrow::datatypes::{DataType, TimeUnit};
use mad_codec::Counter;

#[derive(Clone, Copy, Debug)]
pub struct Column {
    pub name: &'static str,
    pub kind: Kind,
    pub nullable: bool,
    pub fold: Fold,
}

impl Column {
    pub const fn required(name: &'static str, kind: Kind, fold: Fold) -> Column {
        Column {
            name,
            kind,
            nullable: false,
            fold,
        }
    }

    pub const fn nullable(name: &'static str, kind: Kind, fold: Fold) -> Column {
        Column {
            nullable: true,
            ..Column::required(name, kind, fold)
        }
    }
}

/// A column's type on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Time,
    /// A signed 64-bit number.
    Count,
    /// An unsigned 64-bit number.
    Unsigned,
    Byte,
    Flag,
    Float,
    Text,
    /// The `status` of a sample: text on disk, and a position in `Status::ALL` in memory.
    Status,
}

impl Kind {
    pub fn data_type(self) -> DataType {
        match self {
            Kind::Time => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Kind::Count => DataType::Int64,
            Kind::Unsigned => DataType::UInt64,
            Kind::Byte => DataType::UInt8,
            Kind::Flag => DataType::Boolean,
            Kind::Float => DataType::Float64,
            Kind::Text | Kind::Status => DataType::Utf8,
        }
    }
}

/// How the values of several rows become the value of a rollup's row. Nulls are left out, so the result is
/// null only if all of them are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// The column names what the row is about. A rollup has a row for each combination of the keys.
    Key,
    Sum,
    /// Every bit that any row had.
    AnyBit,
    Lowest,
    Highest,
    /// The newest value.
    Last,
    /// Samples only: the status that says the least was read.
    WorstStatus,
    /// Samples only: the number of sweeps that gave no reading.
    MissedSweeps,
    /// Samples only: the highest rate of a counter in one sweep.
    PeakRate(Counter),
    /// The column's table has no rollup.
    NotRolledUp,
}
