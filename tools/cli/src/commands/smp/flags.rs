//! What `smp`, `sa` and `pma` share of infiniband-diags' command lines.

use std::ffi::OsStr;
use std::path::PathBuf;

use agent::query::{self, Client, Destination};
use agent::{MILLISECOND, Nanos};
use anyhow::{Result, ensure};
use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};
use mad_codec::{Guid, Lid, opa};

use crate::Usage;
use crate::fabric::{FabricArgs, FabricSpec};
use crate::name_map::{self, Names};
use crate::render::Format;
use crate::sweeping::keys::{KeyArgs, Secret};

/// Reads a key as [`number`] does, and does not show it in an error.
pub const KEY: Secret = Secret(|text| number(text).ok());

// The flags that all three commands have.
#[derive(clap::Args)]
pub struct Common {
    /// How long each attempt may take [default: 1000; 20000 for `sa`]
    #[arg(short, long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..=3_600_000))]
    timeout: Option<u32>,
    /// Print rows instead of the text of infiniband-diags
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Accepted as by infiniband-diags; a request that fails is always shown
    #[arg(short, long)]
    errors: bool,
    /// Names for nodes, where any are printed [default: /etc/rdma/ib-node-name-map, except with --format]
    #[arg(long, value_name = "FILE")]
    node_name_map: Option<PathBuf>,
    /// OpenSM's cache directory, usually /var/cache/opensm, which gives each port's M_Key
    #[arg(long, value_name = "DIR")]
    opensm_cache: Option<PathBuf>,
    /// The key to send with each query to the SA
    #[arg(long, value_name = "KEY", value_parser = KEY)]
    sa_key: Option<u64>,
    #[command(flatten)]
    fabric: FabricArgs,
}

impl Common {
    pub fn timeout(&self) -> Option<Nanos> {
        self.timeout.map(|ms| Nanos::from(ms) * MILLISECOND)
    }

    pub fn names(&self) -> Result<Names> {
        match self.format {
            Some(_) => name_map::read(self.node_name_map.as_deref()),
            None => name_map::read_or_default(self.node_name_map.as_deref()),
        }
    }

    /// Opens the fabric for as long as `work` takes.
    pub fn connect(
        &self,
        m_key: u64,
        work: impl FnOnce(&mut Client<'_>) -> Result<()>,
    ) -> Result<()> {
        let limits = query::limits(self.timeout());
        let keys = KeyArgs {
            m_key: Some(m_key).filter(|&key| key != 0),
            opensm_cache: self.opensm_cache.clone(),
            sa_key: self.sa_key,
            ..KeyArgs::default()
        };
        let keys = keys.read_with_lids()?;
        let (mut transport, _) = self.fabric.endpoint()?.open(self.fabric.io(), &limits)?;
        let mut client = Client::new(transport.as_mut(), limits, m_key);
        client.use_keys(keys.into());
        work(&mut client)
    }

    /// Fails at once on a simulated fabric, which has no SA. The query would only time out, slowly.
    pub fn require_sa(&self) -> Result<()> {
        let simulated = matches!(self.fabric.fabric, Some(FabricSpec::Sim(_)));
        ensure!(
            !simulated,
            "a simulated fabric has no SA to ask; address its nodes by LID, or run OpenSM on `madsweep sim serve`"
        );
        Ok(())
    }

    pub fn locate(&self, client: &mut Client<'_>, address: Address) -> Result<Destination> {
        match address {
            Address::Lid(lid) => {
                let lid = client
                    .technology()
                    .unicast(lid)
                    .ok_or_else(|| no_lid(&lid.to_string()))?;
                Ok(Destination { lid, sl: 0 })
            }
            Address::Guid(guid) => {
                self.require_sa()?;
                Ok(client
                    .sa(query::limits(self.timeout()).timeout, 0)?
                    .locate(guid)?)
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Address {
    Lid(Lid),
    Guid(Guid),
}

impl Address {
    pub fn parse(text: &str, is_guid: bool) -> Result<Address, Usage> {
        // Omni-Path's range is the wider, and which fabric this is shows only later.
        let lid = || {
            any_lid(text)
                .and_then(opa::unicast)
                .ok_or_else(|| no_lid(text))
        };
        if is_guid {
            guid(text).map(Address::Guid)
        } else {
            lid().map(Address::Lid)
        }
    }
}

/// Reads a number as C does: hex after `0x`, octal after `0`.
pub fn number(text: &str) -> Result<u64, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (digits, radix) = match lower.strip_prefix("0x") {
        Some(digits) => (digits, 16),
        None => (lower.as_str(), if lower.starts_with('0') { 8 } else { 10 }),
    };
    u64::from_str_radix(digits, radix)
        .map_err(|_| "write a number: decimal, or hex after 0x".to_owned())
}

/// A number from 0 to `most`. `what` names it in an error.
pub fn bounded(text: &str, what: &str, most: u64) -> Result<u64, Usage> {
    let value = number(text).ok().filter(|&value| value <= most);
    value.ok_or_else(|| {
        Usage(format!(
            "{text:?} is not {what}; write a number from 0 to {most}"
        ))
    })
}

pub fn port(text: &str) -> Result<u8, Usage> {
    bounded(text, "a port", 255).map(|port| port as u8)
}

fn any_lid(text: &str) -> Option<Lid> {
    number(text).ok()?.try_into().ok().map(Lid)
}

fn no_lid(text: &str) -> Usage {
    Usage(format!(
        "{text:?} is not a port's LID; write a number from 1 to {}",
        Lid::MAX_UNICAST
    ))
}

/// Reads a unicast InfiniBand LID.
pub fn lid(text: &str) -> Result<Lid, Usage> {
    any_lid(text)
        .and_then(Lid::unicast)
        .ok_or_else(|| no_lid(text))
}

/// Sixteen digits alone are hex, as ibnetdiscover and sysfs write a GUID.
pub fn guid(text: &str) -> Result<Guid, Usage> {
    let in_c = number(text).ok().filter(|_| text.trim().len() != 16);
    in_c.map_or_else(|| text.parse(), |guid| Ok(Guid(guid)))
        .map_err(|error| Usage(error.to_string()))
}

/// A parser that fails with this message whenever its flag is given.
#[derive(Clone)]
struct Refusal(String);

impl TypedValueParser for Refusal {
    type Value = bool;

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, _: &OsStr) -> Result<bool, clap::Error> {
        Err(clap::Error::raw(ErrorKind::UnknownArgument, &self.0))
    }
}

/// Hidden flags for those of `tool` that madsweep lacks, so that each is refused by name. `flags` lists
/// them with spaces between, each as `c/combined` or as a long name alone.
pub fn lacking(tool: &'static str, flags: &'static str) -> impl Iterator<Item = Arg> {
    let everywhere = "z/config v/verbose d/debug V/version".split(' ');
    everywhere.chain(flags.split_whitespace()).map(move |flag| {
        let (short, long) = flag
            .split_once('/')
            .map_or((None, flag), |(short, long)| (short.chars().next(), long));
        let name = match short {
            Some(short) if long.len() == 1 => format!("-{short}"),
            Some(short) => format!("-{short} (--{long})"),
            None => format!("--{long}"),
        };
        let refusal = Refusal(format!(
            "madsweep lacks {tool}'s {name}; leave it out, or use {tool}\n"
        ));
        Arg::new(flag)
            .short(short)
            .long(long)
            .hide(true)
            .num_args(0..=1)
            .default_missing_value("")
            .value_parser(refusal)
    })
}
