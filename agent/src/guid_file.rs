//! Files with a GUID and a value on each line: infiniband-diags' node name map, and OpenSM's `guid2mkey`.

use std::collections::HashMap;

use mad_codec::Guid;

/// An error begins with the line's number, as do those of [`m_keys`].
pub fn names(text: &str) -> Result<HashMap<Guid, String>, String> {
    by_guid(text, name)
}

pub fn m_keys(text: &str) -> Result<HashMap<Guid, u64>, String> {
    by_guid(text, m_key)
}

/// As OpenSM reads one: hex after `0x`, otherwise decimal.
pub fn m_key(text: &str) -> Result<u64, String> {
    let text = text.split('#').next().unwrap_or_default().trim().to_ascii_lowercase();
    let key = text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16));
    key.map_err(|_| "an M_Key is a 64-bit number, as in 0x1234".to_owned())
}

fn name(text: &str) -> Result<String, String> {
    let name = match text.strip_prefix(['"', '“']) {
        Some(quoted) => quoted.split_once(['"', '”']).ok_or("the name's closing quote is missing")?.0,
        None => text.split('#').next().unwrap_or_default().trim(),
    };
    if name.is_empty() { Err("the GUID has no name after it".to_owned()) } else { Ok(name.to_owned()) }
}

/// Of two lines for one GUID, the first counts.
fn by_guid<T>(text: &str, value: fn(&str) -> Result<T, String>) -> Result<HashMap<Guid, T>, String> {
    let mut values = HashMap::new();
    for (number, line) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (guid, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let guid = guid.parse::<Guid>().map_err(|error| format!("{error}, or start a comment with #"));
        let (guid, value) = guid
            .and_then(|guid| Ok((guid, value(rest.trim())?)))
            .map_err(|problem| format!("line {number}: {problem}"))?;
        values.entry(guid).or_insert(value);
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_map_as_people_save_it() {
        let expected = Ok([(Guid(0xa1), "leaf #1".to_owned()), (Guid(0xb2), "core 2".to_owned())].into());
        assert_eq!(names("# row 4\n0x00a1 \"leaf #1\" # new\n\n0xb2 core 2 # old\n"), expected);
        assert_eq!(names("0X00A1\t\"leaf #1\"\r\n  0xB2\tcore 2\r\n0xa1 again"), expected);
        assert_eq!(
            names("0xa1 x\n0xb2 \"open\n").unwrap_err(),
            "line 2: the name's closing quote is missing"
        );
        assert!(names("Switch names\n").unwrap_err().starts_with("line 1: \"Switch\" is not a GUID"));
    }
}
