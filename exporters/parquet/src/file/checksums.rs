//! The CRC-32s in a file's footer: of each row group, of each column, and of the footer itself.

use std::ops::Range;

use flate2::Crc;
use parquet::file::metadata::KeyValue;

/// `END:CRC` for each row group, which covers the bytes from the end before up to this one.
pub const GROUPS_KEY: &str = "madsweep.checksums";
/// A CRC for each column of each row group, with nothing between them. Only a grid has it.
pub const COLUMNS_KEY: &str = "madsweep.column_checksums";
/// The CRC of the footer's bytes before this key, which is the last.
const FOOTER_KEY: &str = "madsweep.footer_checksum";

const DIGITS: usize = 8;
/// In Thrift, a field's header and the value's length come between a key and its value.
const BEFORE_VALUE: usize = 2;

pub fn crc_of(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}

pub fn hex(crc: u32) -> String {
    format!("{crc:0DIGITS$x}")
}

/// The CRC at `position` in the value of [`COLUMNS_KEY`].
pub fn of_column(all: &str, position: usize) -> Option<u32> {
    let digits = all.get(position * DIGITS..(position + 1) * DIGITS)?;
    u32::from_str_radix(digits, 16).ok()
}

/// The bytes and the CRC of each row group, from the value of [`GROUPS_KEY`].
pub fn of_groups(all: &str) -> Option<Vec<(Range<u64>, u32)>> {
    let mut start = 0;
    let parse = |pair: &str| {
        let (end, crc) = pair.split_once(':')?;
        let bytes = start..end.parse().ok()?;
        start = bytes.end;
        Some((bytes, crc.parse().ok()?))
    };
    all.split_terminator(',').map(parse).collect()
}

/// The pair that [`seal`] fills in.
pub fn unsealed() -> KeyValue {
    KeyValue::new(FOOTER_KEY.to_owned(), hex(0))
}

/// The footer's CRC, and where its digits belong. `None` for a footer without one.
fn footer_crc(footer: &[u8]) -> Option<(String, Range<usize>)> {
    let mut windows = footer.windows(FOOTER_KEY.len());
    let key = windows.rposition(|window| window == FOOTER_KEY.as_bytes())?;
    let value = key + FOOTER_KEY.len() + BEFORE_VALUE;
    Some((hex(crc_of(&footer[..key])), value..value + DIGITS))
}

pub fn seal(footer: &mut [u8]) {
    let (crc, place) = footer_crc(footer).expect("the footer has the key");
    footer[place].copy_from_slice(crc.as_bytes());
}

/// Not every file of format 1 has a checksum of its footer.
pub fn is_footer_damaged(footer: &[u8]) -> bool {
    footer_crc(footer).is_some_and(|(crc, place)| footer.get(place) != Some(crc.as_bytes()))
}
