//! Declares a table of measurements and the struct of its rows at once.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringArray,
    TimestampMicrosecondArray, UInt8Array, UInt64Array,
};
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType, UInt8Type, UInt64Type};
use jiff::Timestamp;
use mad_codec::Guid;

use super::Kind;

/// A value of one column.
pub(crate) trait Stored: Sized {
    const KIND: Kind;
    const NULLABLE: bool = false;

    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef
    where
        Self: 'a;

    /// `None` for a null, and for a column of another type.
    fn read(column: &dyn Array, row: usize) -> Option<Self>;
}

impl<T: Stored> Stored for Option<T> {
    const KIND: Kind = T::KIND;
    const NULLABLE: bool = true;

    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef
    where
        Self: 'a,
    {
        T::array(values.map(|value| value?.as_ref()))
    }

    fn read(column: &dyn Array, row: usize) -> Option<Self> {
        Some(T::read(column, row))
    }
}

macro_rules! stored_number {
    ($($type:ty: $kind:ident, $array:ty, $arrow:ty, $write:expr, $read:expr;)*) => {$(
        impl Stored for $type {
            const KIND: Kind = Kind::$kind;

            fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
                let array: $array = values.map(|value| value.copied().map($write)).collect();
                Arc::new(array.with_data_type(Self::KIND.data_type()))
            }

            fn read(column: &dyn Array, row: usize) -> Option<Self> {
                let numbers = column.as_primitive_opt::<$arrow>()?;
                numbers.is_valid(row).then(|| numbers.value(row)).and_then($read)
            }
        }
    )*};
}

stored_number! {
    u8: Byte, UInt8Array, UInt8Type, |byte| byte, Some;
    u32: Count, Int64Array, Int64Type, i64::from, |count| u32::try_from(count).ok();
    u64: Count, Int64Array, Int64Type, |count| i64::try_from(count).unwrap_or(i64::MAX),
        |count| u64::try_from(count).ok();
    f64: Float, Float64Array, Float64Type, |number| number, Some;
    Guid: Unsigned, UInt64Array, UInt64Type, |guid: Guid| guid.0, |guid| Some(Guid(guid));
    Timestamp: Time, TimestampMicrosecondArray, TimestampMicrosecondType, Timestamp::as_microsecond,
        |time| Timestamp::from_microsecond(time).ok();
}

impl Stored for bool {
    const KIND: Kind = Kind::Flag;

    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        Arc::new(
            values
                .map(Option::<&bool>::copied)
                .collect::<BooleanArray>(),
        )
    }

    fn read(column: &dyn Array, row: usize) -> Option<Self> {
        let flags = column.as_boolean_opt()?;
        flags.is_valid(row).then(|| flags.value(row))
    }
}

impl Stored for String {
    const KIND: Kind = Kind::Text;

    fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> ArrayRef {
        Arc::new(values.collect::<StringArray>())
    }

    fn read(column: &dyn Array, row: usize) -> Option<Self> {
        text(column, row).map(str::to_owned)
    }
}

pub(crate) fn text(column: &dyn Array, row: usize) -> Option<&str> {
    let texts = column.as_string_opt::<i32>()?;
    texts.is_valid(row).then(|| texts.value(row))
}

/// Stores each value of an enum as its `name()`. The expression finds the value that has a name.
macro_rules! stored_by_name {
    ($($type:ty: $from_name:expr;)*) => {$(
        impl $crate::tables::typed::Stored for $type {
            const KIND: $crate::tables::Kind = $crate::tables::Kind::Text;

            fn array<'a>(values: impl Iterator<Item = Option<&'a Self>>) -> arrow::array::ArrayRef {
                let names = values.map(|value| Some(value?.name()));
                std::sync::Arc::new(names.collect::<arrow::array::StringArray>())
            }

            fn read(column: &dyn arrow::array::Array, row: usize) -> Option<Self> {
                $crate::tables::typed::text(column, row).and_then($from_name)
            }
        }
    )*};
}
pub(crate) use stored_by_name;

/// Each member is a column of its name, and gives its fold. Each of the `lists` is a `Vec` whose items are
/// the columns that it names; those past its end are null.
macro_rules! measurements {
    (
        $(#[$meta:meta])*
        pub struct $row:ident in $table:ident($name:literal, $rollups:literal) {
            $($(#[$member_meta:meta])* $member:ident: $type:ty = $fold:ident,)*
        }
        lists {
            $($(#[$list_meta:meta])* $list:ident: $item:ty = $list_fold:ident [$($column:literal)*],)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $row {
            $($(#[$member_meta])* pub $member: $type,)*
            $($(#[$list_meta])* pub $list: Vec<$item>,)*
        }

        pub static $table: $crate::tables::Declaration = {
            use $crate::tables::typed::Stored;
            use $crate::tables::{Column, Declaration, Fold, Retention, Rows};
            Declaration {
                name: $name,
                rows: Rows::Measurements { rollups: $rollups },
                retention: Retention::Limits,
                columns: &[
                    $(Column {
                        name: stringify!($member),
                        kind: <$type>::KIND,
                        nullable: <$type>::NULLABLE,
                        fold: Fold::$fold,
                    },)*
                    $($(Column::nullable($column, <$item>::KIND, Fold::$list_fold),)*)*
                ],
            }
        };

        impl $row {
            pub fn to_batch(rows: &[$row]) -> arrow::array::RecordBatch {
                use $crate::tables::typed::Stored;
                let members = [$(<$type>::array(rows.iter().map(|row| Some(&row.$member))),)*];
                let arrays = members.into_iter()$(.chain((0..[$($column),*].len()).map(|at| {
                    <$item>::array(rows.iter().map(|row| row.$list.get(at)))
                })))*;
                arrow::array::RecordBatch::try_new($table.schema(), arrays.collect())
                    .expect("the arrays follow the declaration")
            }

            /// The rows of a batch that has the declared columns. One that lacks a required value is left out.
            pub fn from_batch(batch: &arrow::array::RecordBatch) -> Vec<$row> {
                use $crate::tables::typed::Stored;
                $(let $member = &batch[stringify!($member)];)*
                $(let $list = [$(&batch[$column]),*];)*
                let read = |row: usize| {
                    Some($row {
                        $($member: Stored::read($member, row)?,)*
                        $($list: $list.iter().map_while(|column| Stored::read(column, row)).collect(),)*
                    })
                };
                (0..batch.num_rows()).filter_map(read).collect()
            }
        }
    };
}
pub(crate) use measurements;
