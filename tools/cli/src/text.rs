//! Text from the fabric or a user, made safe to show, and text files as users save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
pub use model::text::safe;

/// Ten times a name map of the largest fabric.
const MAX_FILE_BYTES: usize = 64 << 20;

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
