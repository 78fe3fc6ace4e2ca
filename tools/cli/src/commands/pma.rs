//! `madsweep pma`: perfquery's queries and resets, with its arguments and its output.

mod omnipath;
mod sets;

use agent::engine::Failure;
use agent::query::{self, Client, Destination};
use analyzers::table::Table;
use anyhow::{Result, anyhow, ensure};
use clap::{Arg, ArgAction, ArgMatches, Command};
use mad_codec::header::method;
use mad_codec::link::Technology;
use mad_codec::pma::{self, ALL_PORTS, Block, ClassPortInfo, Data, attribute, capability};
use mad_codec::smp::{self, Route, SwitchInfo};
use mad_codec::{MAD_BYTES, Mad, NodeType};

use super::smp::flags::{self, Address, Common};
use crate::{Usage, render};
use sets::{OPTIONAL, Optional, Set};

#[derive(clap::Args)]
#[command(args_override_self = true, args = flags::lacking("perfquery", "T/extended_speeds c/smplctl s/sm_port"))]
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
    #[arg(short, long = "all_ports")]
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
    #[arg(short = 'y', long = "m_key", value_name = "KEY", value_parser = flags::number)]
    m_key: Option<u64>,
    /// The 64-bit counters
    #[arg(short = 'x', long)]
    extended: bool,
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
        let flag = |&Optional { short, long, help, .. }: &Optional| {
            Arg::new(long).short(short).long(long).help(help).action(ArgAction::SetTrue).group("attribute")
        };
        command.args(OPTIONAL.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Choice {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Choice(OPTIONAL.iter().find(|optional| matches.get_flag(optional.long))))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|choice| *self = choice)
    }
}

fn port_list(text: &str) -> Result<Vec<u8>, Usage> {
    let mut ports = Vec::new();
    for item in text.trim_end_matches(',').split(',') {
        let (first, last) =
            item.split_once('-').filter(|(first, _)| !first.is_empty()).unwrap_or((item, item));
        let range = flags::port(first)?..=flags::port(last)?;
        if range.is_empty() {
            return Err(Usage(format!("the range {item:?} runs backwards; write the lower port first")));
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

fn reset_mask(text: &str) -> Result<u32, Usage> {
    match flags::bounded(text, "a reset mask", u32::MAX.into())? {
        0 => Err(Usage("a reset mask of 0 selects no counter; leave it out to reset them all".into())),
        mask => Ok(mask as u32),
    }
}

fn request(method: u8, attribute: u16, port: u8) -> Mad {
    let mut mad = [0; MAD_BYTES];
    pma::encode_request(&mut mad, method, attribute, port);
    mad
}

pub fn run(args: Args) -> Result<()> {
    let address = args.address.as_deref().map(|text| Address::parse(text, args.guid)).transpose()?;
    let ports =
        args.ports.as_deref().map_or(Ok(vec![if args.all_ports { ALL_PORTS } else { 0 }]), port_list)?;
    let mask = args.reset_mask.as_deref().map(reset_mask).transpose()?;
    args.common.connect(args.m_key.unwrap_or(0), |client| {
        let (to, ports) = match address {
            Some(address) => (args.common.locate(client, address)?, ports),
            None => {
                let local = client.standing()?;
                let lid = client.technology().unicast(local.lid).ok_or(query::Error::NoSm)?;
                (Destination { lid, sl: local.sm_sl }, vec![local.number])
            }
        };
        if client.technology() == Technology::OmniPath {
            return omnipath::run(client, &args, to, ports, mask);
        }
        ensure!(
            !args.vl_counters,
            "--vl-counters needs Omni-Path; for InfiniBand's lanes see `madsweep pma --help`"
        );
        let reply = client.pma(to, &[request(method::GET, attribute::CLASS_PORT_INFO, 0)])?;
        let info = ClassPortInfo::decode(&reply[0]).unwrap_or_default();
        let set = match args.optional.0 {
            Some(optional) => Set::optional(optional, info),
            None => Set::of_block(if args.extended { Block::Extended } else { Block::Basic }, info),
        };
        let mut device = Device { client, to, set };
        let adds_up_itself = info.capabilities & capability::ALL_PORT_SELECT != 0;
        let add_up = args.all_ports && !args.loop_ports && (ports.len() > 1 || ports == [ALL_PORTS]);
        let ports = match ports[..] {
            [ALL_PORTS] if args.loop_ports || args.all_ports && !adds_up_itself => device.ports()?,
            _ => ports,
        };
        ensure!(
            adds_up_itself || !ports.contains(&ALL_PORTS),
            "the PMA at LID {} cannot add up its ports, which port {ALL_PORTS} asks for; use -a",
            to.lid
        );
        if !args.reset_only {
            device.show(&args, ports.clone(), add_up)?;
        }
        if args.reset_only || args.reset_after_read {
            device.ask(method::SET, &ports, |set, data| set.select(data, mask))?;
        }
        Ok(())
    })
}

struct Device<'c, 't> {
    client: &'c mut Client<'t>,
    to: Destination,
    set: Set,
}

impl Device<'_, '_> {
    /// Every port that has counters.
    fn ports(&mut self) -> Result<Vec<u8>> {
        let route = Route::Lid(self.to.lid);
        let node = self.client.node_info(route)?;
        let has_port0 = node.node_type == NodeType::Switch
            && self
                .client
                .decoded(route, (smp::attribute::SWITCH_INFO, 0), SwitchInfo::decode)?
                .enhanced_port0;
        Ok((u8::from(!has_port0)..=node.ports).collect())
    }

    /// Asks port by port, so that a failure can name its port and no reset follows it.
    fn ask(&mut self, method: u8, ports: &[u8], fill: impl Fn(&Set, &mut [u8])) -> Result<Vec<Data>> {
        let ask = |&port: &u8| {
            let mut mad = request(method, self.set.attribute, port);
            fill(&self.set, &mut mad[pma::DATA_OFFSET..]);
            let (verb, name) = (if method == method::SET { "reset" } else { "read" }, self.set.name);
            let error = match self.client.pma(self.to, &[mad]) {
                Ok(replies) => return Ok(replies[0]),
                Err(query::Error::Failed { peer, failure: Failure::Silence }) => {
                    let lacks =
                        if self.set.is_optional() { "that port or these counters" } else { "that port" };
                    format!("{peer} answers, but not this request before the timeout; it may lack {lacks}")
                }
                Err(error) => error.to_string(),
            };
            Err(anyhow!("cannot {verb} the {name} counters of port {port}: {error}"))
        };
        ports.iter().map(ask).collect()
    }

    fn show(&mut self, args: &Args, mut ports: Vec<u8>, add_up: bool) -> Result<()> {
        let mut readings = self.ask(method::GET, &ports, |_, _| {})?;
        readings.iter_mut().for_each(|data| self.set.tidy(data));
        if add_up {
            (readings, ports) = (vec![self.set.sum(&readings)], vec![ALL_PORTS]);
        }
        let Some(format) = args.common.format else {
            let address = format!("Lid {}", self.to.lid);
            let texts = ports.iter().zip(&readings).map(|(&port, data)| self.set.text(&address, port, data));
            return render::out(String::from_iter(texts));
        };
        let mut table = Table::new(&readings);
        table.column("lid", |_| self.to.lid).column("port", |data| pma::PORT_SELECT.get(data) as u8);
        self.set.columns(&mut table);
        render::print(&table.finish(), format)
    }
}
