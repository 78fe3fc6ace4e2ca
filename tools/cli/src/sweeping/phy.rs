//! The flags that say how much of the physical layer is read.

use std::time::Duration;

use agent::Nanos;
use agent::phy::{Scope, Settings};

use super::duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Choice {
    Off,
    Standard,
    All,
}

impl From<Choice> for Scope {
    fn from(choice: Choice) -> Scope {
        match choice {
            Choice::Off => Scope::Off,
            Choice::Standard => Scope::Standard,
            Choice::All => Scope::All,
        }
    }
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Link quality")]
pub struct PhyArgs {
    /// standard reads FEC counters and firmware; all adds NVIDIA's registers, with BERs, cables and fans
    #[arg(
        long,
        value_name = "WHAT",
        default_value = "standard",
        ignore_case = true
    )]
    phy: Choice,
    /// The time over which the readings of all devices are spread
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = interval)]
    phy_interval: Duration,
}

impl PhyArgs {
    pub fn settings(&self) -> Settings {
        Settings {
            scope: self.phy.into(),
            period: self.phy_interval.as_nanos() as Nanos,
            nodes: None,
        }
    }
}

fn interval(text: &str) -> Result<Duration, String> {
    duration(text)
        .ok()
        .filter(|&interval| interval >= SHORTEST_INTERVAL)
        .ok_or_else(|| {
            "write a time from 10ms to a day, as in 5m; --phy off reads nothing".to_owned()
        })
}
