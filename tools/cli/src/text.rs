//! Text from the fabric or a user, made safe to show, and text files as users save them.

use std::borrow::Cow;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};

/// Ten times a name map of the largest fabric.
const MAX_FILE_BYTES: usize = 64 << 20;

/// Control characters, and the marks that reorder text, could rewrite a terminal's line.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with such characters written as escapes.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |c: char| {
        if is_unsafe(c) {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.chars().map(escape).collect::<String>().into()
}

/// As [`safe`], for a message of several lines.
pub fn safe_lines(text: &str) -> String {
    text.lines().map(safe).collect::<Vec<_>>().join("\n")
}

/// A file's text: UTF-8, or whatever its byte order mark says. `what` names it in an error.
pub fn read(path: &Path, what: &str) -> Result<String> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {what} {shown}: {error}"))?;
    ensure!(
        bytes.len() <= MAX_FILE_BYTES,
        "{what} {shown} is over {} MiB; check the path",
        MAX_FILE_BYTES >> 20
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_endless_file_is_refused() {
        let error = super::read("/dev/zero".as_ref(), "the config").unwrap_err();
        assert_eq!(
            error.to_string(),
            "the config /dev/zero is over 64 MiB; check the path"
        );
    }

    #[test]
    fn escapes_cannot_reach_the_terminal() {
        assert_eq!(
            super::safe("né \x1b[2J\r\u{202e}"),
            "né \\u{1b}[2J\\r\\u{202e}"
        );
    }
}
