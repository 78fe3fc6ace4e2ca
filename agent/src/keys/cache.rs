//! The files in OpenSM's cache directory. Each line has a port GUID and then what is known of it.
//!
//! An error begins with the line's number, and never quotes the line, which may hold a key.

use std::collections::HashMap;
use std::hash::Hash;

use mad_codec::{Guid, Lid};

/// For a port GUID and a port number, the port GUID at the cable's other end. All ports of a switch
/// go by the GUID of its port 0.
pub type Neighbors = HashMap<(Guid, u8), Guid>;

/// The most LIDs of one port, at an LMC of 7.
const MAX_LIDS: u32 = 128;

/// A key or a LID: hex after `0x`, otherwise decimal.
pub fn number(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    match text.strip_prefix("0x") {
        Some(hex) => u64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

/// Reads `guid2mkey`.
pub fn m_keys(text: &str) -> Result<HashMap<Guid, u64>, String> {
    keys(text, "M_Key")
}

/// Reads `guid2vskey`.
pub fn vs_keys(text: &str) -> Result<HashMap<Guid, u64>, String> {
    keys(text, "VS_Key")
}

fn keys(text: &str, name: &str) -> Result<HashMap<Guid, u64>, String> {
    let form = format!("a port GUID and its {name}, as in 0x0002c90300a00011 0x1234");
    entries(text, &form, |fields| match fields {
        [guid, key] => Some((guid.parse().ok()?, number(key)?)),
        _ => None,
    })
}

/// Reads `neighbors`.
pub fn neighbors(text: &str) -> Result<Neighbors, String> {
    let port = |text: &str| -> Option<(Guid, u8)> {
        let (guid, number) = text.rsplit_once(':')?;
        Some((guid.parse().ok()?, number.parse().ok()?))
    };
    let form = "the two ends of a cable, as in 0x0002c90300a00011:1 0x0002c90300000110:7";
    entries(text, form, |fields| match fields {
        [near, far] => Some((port(near)?, port(far)?.0)),
        _ => None,
    })
}

/// Reads `guid2lid`.
pub fn lids(text: &str) -> Result<HashMap<Lid, Guid>, String> {
    let lid = |text: &str| u16::try_from(number(text)?).ok().map(u32::from);
    let form = "a port GUID and its first and last LID, as in 0x0002c90300a00011 0x0004 0x0004";
    let ranges: HashMap<Guid, (u32, u32)> = entries(text, form, |fields| match fields {
        [guid, first, last] => Some((guid.parse().ok()?, (lid(first)?, lid(last)?))),
        _ => None,
    })?;
    let mut owners = HashMap::new();
    for (guid, (first, last)) in ranges {
        owners.extend((first..=last.min(first + MAX_LIDS - 1)).map(|lid| (Lid(lid), guid)));
    }
    Ok(owners)
}

/// Of two lines for one port, the first counts. `form` says what a line should hold.
fn entries<K: Eq + Hash, V>(
    text: &str,
    form: &str,
    read: impl Fn(&[&str]) -> Option<(K, V)>,
) -> Result<HashMap<K, V>, String> {
    let mut entries = HashMap::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let fields: Vec<&str> = line
            .split('#')
            .next()
            .unwrap_or_default()
            .split_whitespace()
            .collect();
        if fields.is_empty() {
            continue;
        }
        let (key, value) = read(&fields).ok_or_else(|| {
            format!("line {number}: expected {form}; copy OpenSM's file again, or start a comment with #")
        })?;
        entries.entry(key).or_insert(value);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_read_as_opensm_writes_them_and_as_people_save_them() {
        let cables = Ok([
            ((Guid(0xa1), 1), Guid(0xb2)),
            ((Guid(0xb2), 17), Guid(0xa1)),
        ]
        .into());
        assert_eq!(
            neighbors("0x00a1:1 0x00b2:17\n\n0x00b2:17 0x00a1:1\n\n"),
            cables
        );
        assert_eq!(
            neighbors("# row 4\r\n 0X00A1:1\t0XB2:17 \r\n0xb2:17 0xa1:1"),
            cables
        );
        assert_eq!(
            lids("0xa1 0x0004 0x0005\n"),
            Ok([(Lid(4), Guid(0xa1)), (Lid(5), Guid(0xa1))].into())
        );
        assert!(
            m_keys("0xa1 0x10 # new\n0xb2 16\n") == Ok([(Guid(0xa1), 16), (Guid(0xb2), 16)].into())
        );
    }

    #[test]
    fn an_error_names_the_line_and_not_the_key() {
        for line in [
            "0xa1,0x5ec2e7",
            "0xa1 0x5ec2e7z",
            "0x5ec2e7",
            "0xa1 0x5ec2e7 0x5ec2e7",
        ] {
            let error = m_keys(&format!("0xb2 1\n{line}\n")).err().unwrap();
            assert!(
                error.starts_with("line 2: expected a port GUID") && !error.contains("5ec2e7"),
                "{error}"
            );
        }
    }
}
