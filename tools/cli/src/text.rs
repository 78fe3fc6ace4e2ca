//! Text from the fabric or a user, made safe to show, and text files as users save them.

use std::borrow::Cow;
use std::path::Path;

use anyhow::{Result, anyhow};

/// Control characters, and the marks that reorder text, could rewrite a terminal's line.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with such characters written as escapes.
pub fn safe(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape = |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// As [`safe`], for a message of several lines.
pub fn safe_lines(text: &str) -> String {
    text.lines().map(safe).collect::<Vec<_>>().join("\n")
}

/// A file's text: UTF-8, or whatever its byte order mark says. `what` names it in an error.
pub fn read(path: &Path, what: &str) -> Result<String> {
    let bytes =
        std::fs::read(path).map_err(|error| anyhow!("cannot read {what} {}: {error}", path.display()))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_cannot_reach_the_terminal() {
        assert_eq!(super::safe("né \x1b[2J\r\u{202e}"), "né \\u{1b}[2J\\r\\u{202e}");
    }
}
