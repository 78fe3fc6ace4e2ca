//! One Parquet file, with what the store adds to its footer: the format, and checksums.

mod checksums;
mod read;
mod write;

pub(super) use checksums::crc_of;
#[cfg(test)]
pub(super) use checksums::seal;
pub(super) use read::{Columns, Source, decode};
pub(super) use write::{BatchWriter, Sink, properties};

pub(super) const FORMAT_KEY: &str = "madsweep.format";
