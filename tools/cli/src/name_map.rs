//! Reads infiniband-diags' node name map.

use std::collections::HashMap;
use std::path::Path;

use agent::guid_file;
use anyhow::Result;
use mad_codec::Guid;

use crate::text;

/// The map that infiniband-diags read when they are given none.
const DEFAULT_PATH: &str = "/etc/rdma/ib-node-name-map";
/// A file of another kind has nothing but bad lines.
const MOST_WARNINGS: usize = 10;

/// By node GUID.
pub type Names = HashMap<Guid, String>;

/// Empty without a `path`. A bad line is logged and left out.
pub fn read(path: Option<&Path>) -> Result<Names> {
    let Some(path) = path else {
        return Ok(Names::new());
    };
    let names = parse(path)?;
    if names.is_empty() {
        let shown = path.display().to_string();
        tracing::warn!("the node name map {} names no node", text::safe(&shown));
    }
    Ok(names)
}

fn parse(path: &Path) -> Result<Names> {
    let parsed = guid_file::names(&text::read(path, "the node name map")?);
    let warn =
        |words: &str| tracing::warn!("{}", text::safe(&format!("{}, {words}", path.display())));
    for problem in parsed.problems.iter().take(MOST_WARNINGS) {
        warn(&format!("{problem}; the line is ignored"));
    }
    if parsed.problems.len() > MOST_WARNINGS {
        warn(&format!(
            "{} more bad lines are ignored",
            parsed.problems.len() - MOST_WARNINGS
        ));
    }
    Ok(parsed.values)
}

/// For output that stands in for infiniband-diags': without a `path`, their default map if it exists.
pub fn read_or_default(path: Option<&Path>) -> Result<Names> {
    read_or(path, Path::new(DEFAULT_PATH))
}

fn read_or(path: Option<&Path>, default: &Path) -> Result<Names> {
    if path.is_some() || !default.exists() {
        return read(path);
    }
    // The user did not ask for this file, so it must not stop the command.
    parse(default).or_else(|error| {
        tracing::warn!("{error}");
        Ok(Names::new())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_map_counts_only_if_it_can_be_read_and_no_other_is_given() {
        let dir = tempfile::tempdir().unwrap();
        let default = dir.path().join("default");
        let given = dir.path().join("given");
        assert_eq!(read_or(None, &default).unwrap(), Names::new());
        assert_eq!(read_or(None, dir.path()).unwrap(), Names::new());

        std::fs::write(&default, "0xa1 \"by default\"\n").unwrap();
        assert_eq!(read_or(None, &default).unwrap()[&Guid(0xa1)], "by default");
        assert!(read_or(Some(&given), &default).is_err());
        std::fs::write(&given, "0xb2 \"given\"\n").unwrap();
        assert_eq!(
            read_or(Some(&given), &default).unwrap(),
            [(Guid(0xb2), "given".to_owned())].into()
        );
    }
}
