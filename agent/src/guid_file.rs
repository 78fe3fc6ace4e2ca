//! infiniband-diags' node name map, which has a GUID and a name on each line.

use std::collections::HashMap;

use mad_codec::Guid;

/// What a map's good lines say. Of two lines for one GUID, the first counts.
#[derive(Debug, Default)]
pub struct Parsed {
    pub values: HashMap<Guid, String>,
    /// What is wrong with each of the other lines. Each begins with the line's number.
    pub problems: Vec<String>,
}

pub fn names(text: &str) -> Parsed {
    let mut parsed = Parsed::default();
    let text = text.replace("\r\n", "\n");
    for (number, line) in (1..).zip(text.split(['\n', '\r']).map(str::trim)) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        match guid_and_name(line) {
            Ok((guid, name)) => {
                parsed.values.entry(guid).or_insert(name);
            }
            Err(problem) => parsed.problems.push(format!("line {number}: {problem}")),
        }
    }
    parsed
}

fn guid_and_name(line: &str) -> Result<(Guid, String), String> {
    let (guid, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let guid = guid
        .parse::<Guid>()
        .map_err(|error| format!("{error}, or start a comment with #"))?;
    Ok((guid, name(rest.trim())?))
}

/// A name in quotes, or else all that is before a comment.
fn name(text: &str) -> Result<String, String> {
    let name = match text.strip_prefix(['"', '“']) {
        Some(quoted) => {
            quoted
                .split_once(['"', '”'])
                .ok_or("the name's closing quote is missing")?
                .0
        }
        None => text.split('#').next().unwrap_or_default().trim(),
    };
    if name.trim().is_empty() {
        Err("the GUID has no name after it".to_owned())
    } else {
        Ok(name.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_map_as_people_save_it() {
        let expected = HashMap::from([
            (Guid(0xa1), "leaf #1".to_owned()),
            (Guid(0xb2), "core 2".to_owned()),
        ]);
        for text in [
            "# row 4\n0x00a1 \"leaf #1\" # new\n\n0xb2 core 2 # old\n",
            "0X00A1\t\"leaf #1\"\r\n  0xB2\tcore 2\r\n0xa1 again",
        ] {
            let parsed = names(text);
            assert_eq!(parsed.values, expected);
            assert!(parsed.problems.is_empty(), "{:?}", parsed.problems);
        }
    }

    #[test]
    fn a_bad_line_loses_only_its_own_name() {
        let cases = [
            ("0xb2\t# spare", "line 2: the GUID has no name after it"),
            ("0xb2 \"\"", "line 2: the GUID has no name after it"),
            ("0xb2 \"open", "line 2: the name's closing quote is missing"),
            ("Switch names", "line 2: \"Switch\" is not a GUID"),
        ];
        for (line, problem) in cases {
            let parsed = names(&format!("0xa1 first\n{line}\n0xc3 last\n"));
            assert_eq!(
                parsed.values,
                [(Guid(0xa1), "first".into()), (Guid(0xc3), "last".into())].into()
            );
            assert!(
                parsed.problems.len() == 1 && parsed.problems[0].starts_with(problem),
                "{parsed:?}"
            );
        }
    }
}
