//! The config file: any flag of `run` as a key, and the tables that define groups and scores.
//!
//! Its keys become flags, so the two cannot drift apart. One that the command line has too is left out.

use std::any::TypeId;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use analyzers::Definitions;
use anyhow::{Result, anyhow};
use clap::parser::ValueSource;
use clap::{ArgAction, Args as _, Command, FromArgMatches, Id};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::Args;
use crate::text;

const TABLES: [&str; 5] = ["group", "vf", "weights", "thresholds", "findings"];

static FLAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    command()
        .get_arguments()
        .filter_map(|flag| flag.get_long())
        .map(String::from)
        .collect()
});

fn command() -> Command {
    Args::augment_args(Command::new("run")).no_binary_name(true)
}

/// The settings in the file at `path`, with `flags` on top.
pub fn load(path: &Path, mut flags: Vec<OsString>) -> Result<(Args, Definitions)> {
    let text = text::read(path, "the config")?;
    let at = |span: Range<usize>, problem: &str| {
        let line = text
            .bytes()
            .take(span.start)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1;
        anyhow!("{}, line {line}: {}", path.display(), problem.trim())
    };
    let malformed = |error: toml::de::Error| {
        let span = error.span().unwrap_or_default();
        at(
            span.clone(),
            &pasted(&text, span.start).unwrap_or_else(|| error.message().to_owned()),
        )
    };
    let given = command().try_get_matches_from(&flags)?;
    for (key, value) in DeTable::parse(&text).map_err(malformed)?.get_ref() {
        if TABLES.contains(&key.get_ref().as_ref()) {
            if let Some(stray) = setting_within(value.get_ref()) {
                let problem = format!(
                    "{stray} has become part of the table above it; move it above the first [header]"
                );
                return Err(at(stray.span(), &problem));
            }
        } else {
            let (id, more) = as_flags(key.get_ref(), value.get_ref(), path)
                .map_err(|problem| at(key.span(), &problem))?;
            if given.value_source(id.as_str()) != Some(ValueSource::CommandLine) {
                flags.extend(more);
            }
        }
    }
    let definitions = toml::from_str(&text).map_err(malformed)?;
    let matches = command()
        .try_get_matches_from(flags)
        .map_err(|error| anyhow!("{}: {}", path.display(), first_line(&error)))?;
    Ok((Args::from_arg_matches(&matches)?, definitions))
}

/// Blames a character from a web page or a word processor, if the line that fails at `offset` has one.
fn pasted(text: &str, offset: usize) -> Option<String> {
    let line = text
        .get(text.get(..offset)?.rfind('\n').map_or(0, |end| end + 1)..)?
        .lines()
        .next()?;
    let is_odd = |c: &char| !c.is_ascii() && c.is_whitespace() || "“”‘’`".contains(*c);
    let odd = line.chars().take_while(|&c| c != '#').find(is_odd)?;
    Some(format!(
        "TOML does not allow {odd:?} here; type the line again with plain spaces and quotes"
    ))
}

/// A setting that was written below a table's header. Only `name` is both a flag and a table's key.
fn setting_within<'a>(value: &'a DeValue<'a>) -> Option<&'a Spanned<DeString<'a>>> {
    match value {
        DeValue::Array(tables) => tables
            .iter()
            .find_map(|table| setting_within(table.get_ref())),
        DeValue::Table(table) => table
            .keys()
            .find(|key| FLAGS.contains(&long(key.get_ref())) && key.get_ref() != "name"),
        _ => None,
    }
}

fn long(key: &str) -> String {
    key.to_ascii_lowercase().replace('_', "-")
}

fn as_flags(key: &str, value: &DeValue<'_>, config: &Path) -> Result<(Id, Vec<OsString>), String> {
    let name = long(key);
    let command = command();
    let flag = command.get_arguments().find(|flag| flag.get_long() == Some(&name) && name != "config").ok_or_else(|| {
        format!("{key:?} is not a setting; the keys are the flags that `madsweep run --help` lists, and the tables {}", TABLES.join(", "))
    })?;
    let text = match value {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string(), |number| number.to_string()),
        DeValue::Float(number) => number.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Array(items) if matches!(flag.get_action(), ArgAction::Append) => {
            let each: Result<Vec<_>, _> = items
                .iter()
                .map(|item| as_flags(key, item.get_ref(), config).map(|(_, flags)| flags))
                .collect();
            return each.map(|flags| (flag.get_id().clone(), flags.concat()));
        }
        _ => return Err(format!("{key} takes one value, as in {key} = \"...\"")),
    };
    let mut whole = OsString::from(format!("--{name}="));
    let is_slurm = name == "jobs" && text.eq_ignore_ascii_case(super::jobs::SLURM);
    // The agent's working directory means nothing to whoever wrote the file.
    match config.parent().filter(|_| {
        flag.get_value_parser().type_id() == TypeId::of::<PathBuf>()
            && !text.is_empty()
            && !is_slurm
    }) {
        Some(folder) => whole.push(folder.join(text)),
        None => whole.push(text),
    }
    command
        .clone()
        .try_get_matches_from([&whole])
        .map_err(|error| first_line(&error))?;
    Ok((flag.get_id().clone(), vec![whole]))
}

/// Without clap's advice on the command line.
fn first_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines: Vec<&str> = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.is_empty())
        .collect();
    lines.join(" ").trim_start_matches("error: ").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, flags: &[&str]) -> Result<Args> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("madsweep.toml");
        std::fs::write(&path, text).unwrap();
        load(&path, flags.iter().map(OsString::from).collect()).map(|(args, _)| args)
    }

    #[test]
    fn flags_win_and_paths_start_at_the_file() {
        let text = "\u{feff}interval = \"5s\"\r\nCount = 3\r\nskip_adapters = true\r\nstore = \"history\"\r\n";
        let args = read(text, &["--count", "9"]).unwrap();
        assert_eq!(
            (args.interval.as_secs(), args.count, args.skip_adapters),
            (5, Some(9), true)
        );
        assert!(
            args.store
                .is_some_and(|store| store.is_absolute() && store.ends_with("history"))
        );
        assert!(
            !read(text, &["--skip-adapters=false"])
                .unwrap()
                .skip_adapters
        );
    }

    #[test]
    fn the_shipped_config_loads_and_has_an_example_of_every_key() {
        let shipped = include_str!("../../../../../packaging/madsweep.toml");
        assert_eq!(
            read(shipped, &[]).unwrap().store.unwrap(),
            Path::new("/var/lib/madsweep/store")
        );

        // Prose has a space after its mark, and an example has none.
        let examples = shipped.lines().filter(|line| !line.starts_with("# "));
        let examples: String = examples
            .map(|line| format!("{}\n", line.trim_start_matches('#')))
            .collect();
        read(&examples, &[]).unwrap();
        let keys = DeTable::parse(&examples).unwrap().into_inner();
        let wanted = FLAGS.iter().map(String::as_str).chain(TABLES);
        let missing: Vec<_> = wanted
            .filter(|&key| !keys.keys().any(|given| given.get_ref() == key))
            .collect();
        assert_eq!(missing, ["config"], "add these to packaging/madsweep.toml");
    }

    #[test]
    fn each_mistake_names_its_line() {
        let cases = [
            (
                "count = 3\n\nintervall = 5\n",
                "line 3: \"intervall\" is not a setting",
            ),
            (
                "[[groups]]\nname = 'a'\n",
                "line 1: \"groups\" is not a setting",
            ),
            ("count = 3\nwindow = 0\n", "line 2: invalid value '0'"),
            ("count = 3\nname = [1]\n", "line 2: name takes one value"),
            ("count = 3\ninterval = 5s\n", "line 2: "),
            (
                "[thresholds]\nintegrity = 5\nstore = \"x\"\n",
                "line 3: store has become part of the table",
            ),
            (
                "[[group]]\nname = 'a'\nsmp_rate = 9\n",
                "line 3: smp_rate has become part of the table",
            ),
            (
                "count = 3\nname =\u{a0}'a'\n",
                "line 2: TOML does not allow '\\u{a0}'",
            ),
            ("name = “a”\n", "line 1: TOML does not allow '“'"),
        ];
        for (text, expected) in cases {
            let error = read(text, &[]).err().unwrap().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
