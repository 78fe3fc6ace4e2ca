//! `madsweep pma`: perfquery's queries and resets, with its arguments and its output.

mod extended_speeds;
mod infiniband;
mod omnipath;
mod sets;

use agent::query::{self, Destination};
use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command};
use mad_codec::link::Technology;
use mad_codec::pma::ALL_PORTS;

use super::smp::flags::{self, Address, Common};
use crate::{Usage, render};
use sets::{OPTIONAL, Optional};

#[derive(clap::Args)]
#[command(args_override_self = true, args = flags::lacking("perfquery", "c/smplctl s/sm_port"))]
pub struct Args {
    /// The port's LID [default: the local port]
    address: Option<String>,
    /// A port, a list such as 1,4,8, or a range such as 1-10 [default: 0]
    ports: Option<String>,
    /// The counters to reset: CounterSelect, and CounterSelect2 from bit 16 up; on Omni-Path as opapmaquery's -e [default: all]
    reset_mask: Option<String>,
    /// The address is a port's or node's GUID
    #[arg(short = 'G', long = "Guid", overrides_with = "lid")]
    guid: bool,
    /// The address is a LID
    #[arg(short = 'L', long = "Lid")]
    lid: bool,
    /// Add up all ports, or those listed
    #[arg(short, long = "all_ports", visible_alias = "all")]
    all_ports: bool,
    /// With -a, show each port instead
    #[arg(short, long = "loop_ports")]
    loop_ports: bool,
    /// Reset the counters after reading them, for every reader on the fabric
    #[arg(short, long = "reset_after_read")]
    reset_after_read: bool,
    /// Only reset the counters, for every reader on the fabric
    #[arg(short = 'R', long = "Reset_only")]
    reset_only: bool,
    /// The M_Key for the SMPs that -a may need to count the ports
    #[arg(short = 'y', long = "m_key", value_name = "KEY", value_parser = flags::KEY)]
    m_key: Option<u64>,
    /// The 64-bit counters
    #[arg(short = 'x', long)]
    extended: bool,
    /// The FEC counters of links at FDR and faster
    #[arg(short = 'T', long = "extended_speeds", group = "attribute")]
    extended_speeds: bool,
    /// On Omni-Path, add a row for each virtual lane
    #[arg(long)]
    vl_counters: bool,
    #[command(flatten)]
    optional: Choice,
    #[command(flatten)]
    common: Common,
}

/// One of the flags for optional attributes, which come from their table.
struct Choice(Option<&'static Optional>);

impl clap::Args for Choice {
    fn augment_args(command: Command) -> Command {
        let flag = |&Optional {
                        short, long, help, ..
                    }: &Optional| {
            Arg::new(long)
                .short(short)
                .long(long)
                .help(help)
                .action(ArgAction::SetTrue)
                .group("attribute")
        };
        command.args(OPTIONAL.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Choice {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Choice(
            OPTIONAL
                .iter()
                .find(|optional| matches.get_flag(optional.long)),
        ))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|choice| *self = choice)
    }
}

fn port_list(text: &str) -> Result<Vec<u8>, Usage> {
    let mut ports = Vec::new();
    for item in text.trim_end_matches(',').split(',') {
        let (first, last) = item
            .split_once('-')
            .filter(|(first, _)| !first.is_empty())
            .unwrap_or((item, item));
        let range = flags::port(first)?..=flags::port(last)?;
        if range.is_empty() {
            return Err(Usage(format!(
                "the range {item:?} runs backwards; write the lower port first"
            )));
        }
        for port in range {
            // A port that is named twice would count twice in a sum.
            if !ports.contains(&port) {
                ports.push(port);
            }
        }
    }
    Ok(ports)
}

/// Only PortExtendedSpeedsCounters has a mask of 64 bits.
fn reset_mask(text: &str, is_wide: bool) -> Result<u64, Usage> {
    let most = if is_wide { u64::MAX } else { u32::MAX.into() };
    match flags::bounded(text, "a reset mask", most)? {
        0 => Err(Usage(
            "a reset mask of 0 selects no counter; leave it out to reset them all".into(),
        )),
        mask => Ok(mask),
    }
}

/// Fails if standard output was closed, so that a reset does not destroy counts that nobody has seen.
fn check_shown() -> Result<()> {
    ensure!(
        !render::reader_is_gone(),
        "standard output was closed, so the counters were not reset"
    );
    Ok(())
}

pub fn run(args: Args) -> Result<()> {
    let address = args
        .address
        .as_deref()
        .map(|text| Address::parse(text, args.guid))
        .transpose()?;
    let ports = args.ports.as_deref().map_or(
        Ok(vec![if args.all_ports { ALL_PORTS } else { 0 }]),
        port_list,
    )?;
    let mask = args
        .reset_mask
        .as_deref()
        .map(|text| reset_mask(text, args.extended_speeds));
    let mask = mask.transpose()?;
    args.common.connect(args.m_key.unwrap_or(0), |client| {
        let (to, ports) = match address {
            Some(address) => (args.common.locate(client, address)?, ports),
            None => {
                let local = client.standing()?;
                let lid = client
                    .technology()
                    .unicast(local.lid)
                    .ok_or(query::Error::NoSm)?;
                (
                    Destination {
                        lid,
                        sl: local.sm_sl,
                    },
                    vec![local.number],
                )
            }
        };
        if args.extended_speeds {
            return extended_speeds::run(client, &args, to, &ports, mask);
        }
        let mask = mask.map(|mask| mask as u32);
        match client.technology() {
            Technology::InfiniBand => infiniband::run(client, &args, to, ports, mask),
            Technology::OmniPath => omnipath::run(client, &args, to, ports, mask),
        }
    })
}
