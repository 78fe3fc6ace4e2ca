//! The flags of the commands that discover a fabric, and the files that they name.

pub mod keys;
pub mod phy;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use agent::Nanos;
use agent::engine::Limits;
use agent::keys::Keys;
use agent::sweep::{OMNI_PATH_SMP_WINDOW, Settings};
use agent::transport::Endpoint;
use anyhow::Result;
use clap::value_parser;
use jiff::{Span, SpanRelativeTo};
use mad_codec::Guid;

use crate::fabric::FabricArgs;
use crate::name_map;
use keys::KeyArgs;

/// The longest wait for one reply that a user may ask for.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Method {
    Smp,
    Sa,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Discovery")]
pub struct DiscoveryArgs {
    /// Walk the fabric with SMPs, or read the subnet administrator's records where SMPs are blocked
    #[arg(long, value_name = "METHOD", default_value = "smp", ignore_case = true)]
    discover: Method,
    /// Names for nodes, in infiniband-diags' format: a node GUID and a name on each line
    #[arg(long, value_name = "FILE")]
    pub node_name_map: Option<PathBuf>,
    #[command(flatten)]
    pub keys: KeyArgs,
    /// The most subnet management packets (SMPs) outstanding [default: 8; 3 on Omni-Path]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=Limits::MAX_SMP_WINDOW as i64))]
    smp_window: Option<u16>,
    /// How long to wait for a reply; a request is sent up to four times [default: 200ms]
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    timeout: Option<Duration>,
    /// The most MADs a second, of all kinds [default: no limit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_rate: Option<u32>,
}

impl DiscoveryArgs {
    /// The sweeper's settings, and where the fabric is. A simulated fabric starts here.
    pub fn settings(&self, fabric: &FabricArgs) -> Result<(Settings, Endpoint)> {
        let keys = Keys::from(self.keys.read()?);
        let usual = Limits::default();
        let limits = Limits {
            smp_window: self.smp_window.map_or(usual.smp_window, usize::from),
            timeout: self
                .timeout
                .map_or(usual.timeout, |timeout| timeout.as_nanos() as Nanos),
            max_rate: self.max_rate,
            ..usual
        };
        let omni_path_smp_window = self.smp_window.map_or(OMNI_PATH_SMP_WINDOW, usize::from);
        let endpoint = fabric.endpoint()?;
        let sa = (self.discover == Method::Sa).then(|| (endpoint.clone(), fabric.io()));
        Ok((
            Settings {
                limits,
                omni_path_smp_window,
                keys,
                sa,
                ..Settings::default()
            },
            endpoint,
        ))
    }

    pub fn names(&self) -> Result<HashMap<Guid, String>> {
        name_map::read(self.node_name_map.as_deref())
    }
}

/// Reads a duration of up to a day, with a unit or in seconds.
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
    let within = |timeout: &Duration| (Duration::from_millis(1)..=MAX_TIMEOUT).contains(timeout);
    duration(text)
        .ok()
        .filter(within)
        .ok_or_else(|| "write a time from 1ms to 30s, as in 200ms".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_with_and_without_a_unit() {
        let millis =
            ["0", "10", "1.5", "500ms", "2m"].map(|text| duration(text).unwrap().as_millis());
        assert_eq!(millis, [0, 10_000, 1500, 500, 120_000]);
        assert!(
            ["-1", "-1s", "soon", "2d", "nan"]
                .iter()
                .all(|text| duration(text).is_err())
        );
    }
}
