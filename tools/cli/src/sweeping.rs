//! The flags of the commands that discover a fabric, and the files that they name.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use agent::Nanos;
use agent::engine::Limits;
use agent::scout::Keys;
use agent::sweep::Settings;
use agent::transport::Endpoint;
use anyhow::{Result, anyhow};
use clap::value_parser;
use jiff::{Span, SpanRelativeTo};
use mad_codec::Guid;

use crate::fabric::FabricArgs;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Method {
    Smp,
    Sa,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Discovery")]
pub struct DiscoveryArgs {
    /// Walk the fabric with SMPs, or read the subnet administrator's records where SMPs are blocked
    #[arg(long, value_name = "METHOD", default_value = "smp", ignore_case = true)]
    discover: Method,
    /// Names for nodes, in infiniband-diags' format: a GUID and a name on each line
    #[arg(long, value_name = "FILE")]
    pub node_name_map: Option<PathBuf>,
    /// The subnet's M_Key. Others can see a command line, so prefer the config or --guid2mkey
    #[arg(long, value_name = "KEY", value_parser = m_key)]
    m_key: Option<u64>,
    /// OpenSM's file of M_Keys by port GUID
    #[arg(long, value_name = "FILE")]
    guid2mkey: Option<PathBuf>,
    /// The most SMPs outstanding [default: 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=Limits::MAX_SMP_WINDOW as i64))]
    smp_window: Option<u16>,
    /// How long to wait for a reply; a request is sent up to four times [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// The most MADs a second, of all kinds
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_rate: Option<u32>,
}

impl DiscoveryArgs {
    /// Also starts the fabric, if it is a simulated one.
    pub fn settings(&self, fabric: &FabricArgs) -> Result<(Settings, Endpoint)> {
        let by_port =
            self.guid2mkey.as_deref().map(|path| by_guid(path, "the M_Key file", m_key)).transpose()?;
        let usual = Limits::default();
        let limits = Limits {
            smp_window: self.smp_window.map_or(usual.smp_window, usize::from),
            timeout: self.timeout.map_or(usual.timeout, |timeout| timeout.as_nanos() as Nanos),
            max_rate: self.max_rate,
            ..usual
        };
        let (keys, endpoint) = (Keys::new(self.m_key, by_port.unwrap_or_default()), fabric.endpoint()?);
        let sa = (self.discover == Method::Sa).then(|| (endpoint.clone(), fabric.io()));
        Ok((Settings { limits, keys, sa, ..Settings::default() }, endpoint))
    }

    pub fn names(&self) -> Result<HashMap<Guid, String>> {
        let read = |path: &Path| by_guid(path, "the node name map", name);
        self.node_name_map.as_deref().map_or(Ok(HashMap::new()), read)
    }
}

/// Up to a day, with a unit or in seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let seconds = || Duration::try_from_secs_f64(text.trim().parse().ok()?).ok();
    let span = || {
        text.trim()
            .parse::<Span>()
            .ok()?
            .to_duration(SpanRelativeTo::days_are_24_hours())
            .ok()?
            .try_into()
            .ok()
    };
    let within = |duration: &Duration| *duration <= Duration::from_hours(24);
    seconds()
        .or_else(span)
        .filter(within)
        .ok_or_else(|| "write a time from 0 to a day, as in 500ms, 10s or 5m".to_owned())
}

fn timeout(text: &str) -> Result<Duration, String> {
    let within = |timeout: &Duration| (Duration::from_millis(1)..=Duration::from_secs(30)).contains(timeout);
    duration(text).ok().filter(within).ok_or_else(|| "write a time from 1ms to 30s, as in 200ms".to_owned())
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

/// A file with a GUID and a value on each line. Of two lines for one GUID, the first counts.
fn by_guid<T>(
    path: &Path,
    what: &str,
    value: impl Fn(&str) -> Result<T, String>,
) -> Result<HashMap<Guid, T>> {
    let mut values = HashMap::new();
    for (number, line) in
        (1..).zip(text::read(path, what)?.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim))
    {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (guid, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let guid = guid.parse::<Guid>().map_err(|error| format!("{error}, or start a comment with #"));
        let (guid, value) = guid
            .and_then(|guid| Ok((guid, value(rest.trim())?)))
            .map_err(|problem| anyhow!("{}, line {number}: {problem}", path.display()))?;
        values.entry(guid).or_insert(value);
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: &str) -> Result<Vec<(u64, String)>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let mut names: Vec<_> =
            by_guid(file.path(), "the map", name)?.into_iter().map(|(guid, name)| (guid.0, name)).collect();
        names.sort();
        Ok(names)
    }

    #[test]
    fn a_name_map_as_people_save_it() {
        let expected = [(0xa1, "leaf #1".to_owned()), (0xb2, "core 2".to_owned())];
        assert_eq!(names("# row 4\n0x00a1 \"leaf #1\" # new\n\n0xb2 core 2 # old\n").unwrap(), expected);
        assert_eq!(names("\u{feff}0X00A1\t\"leaf #1\"\r\n  0xB2\tcore 2\r\n0xa1 again").unwrap(), expected);
        assert!(
            names("0xa1 x\n0xb2 \"open\n")
                .unwrap_err()
                .to_string()
                .ends_with("line 2: the name's closing quote is missing")
        );
        assert!(
            names("Switch names\n").unwrap_err().to_string().contains("line 1: \"Switch\" is not a GUID")
        );
    }

    #[test]
    fn times_with_and_without_a_unit() {
        let millis = ["0", "10", "1.5", "500ms", "2m"].map(|text| duration(text).unwrap().as_millis());
        assert_eq!(millis, [0, 10_000, 1500, 500, 120_000]);
        assert!(["-1", "-1s", "soon", "2d", "nan"].iter().all(|text| duration(text).is_err()));
    }
}
