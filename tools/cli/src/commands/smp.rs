//! `madsweep smp`: smpquery's queries, with its arguments and its output.

pub(super) mod dump;
pub(super) mod fields;
pub(super) mod flags;
mod omnipath;
mod tables;

use std::fmt::Display;

use agent::query::{Client, Peer};
use anyhow::{Result, bail, ensure};
use arrow::array::RecordBatch;
use mad_codec::NodeType;
use mad_codec::link::Technology;
use mad_codec::smp::{self, NodeInfo, Path, Route, attribute};
use model::table::Table;

use crate::name_map::Names;
use crate::render::{self, Format};
use crate::{Usage, text};
use dump::Layout;
use flags::{Address, Common};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
enum Operation {
    #[value(alias = "ni")]
    NodeInfo,
    #[value(alias = "nd")]
    NodeDesc,
    #[value(alias = "pi")]
    PortInfo,
    #[value(alias = "pie")]
    PortInfoExtended,
    #[value(alias = "si")]
    SwitchInfo,
    #[value(alias = "pkeytable")]
    Pkeys,
    #[value(alias = "sl2vltable")]
    Sl2vl,
    #[value(alias = "vlarbitration")]
    VlArb,
    #[value(alias = "slsc")]
    Sl2sc,
    #[value(alias = "scsl")]
    Sc2sl,
    #[value(alias = "scsc")]
    Sc2sc,
    #[value(alias = "scvlr")]
    Sc2vlr,
    #[value(alias = "scvlt")]
    Sc2vlt,
    #[value(alias = "scvlnt")]
    Sc2vlnt,
}

#[derive(clap::Args)]
#[command(args_override_self = true, args = flags::lacking("smpquery", "c/combined s/sm_port"))]
pub struct Args {
    /// What to read; smpquery's long and short names work too
    #[arg(ignore_case = true)]
    operation: Operation,
    /// The node's LID
    address: String,
    /// The port, for what is not about the whole node [default: 0]
    port: Option<String>,
    /// The address is a directed path, such as 0,1,7
    #[arg(short = 'D', long = "Direct", overrides_with_all = ["guid", "lid"])]
    direct: bool,
    /// The address is a port's or node's GUID
    #[arg(short = 'G', long = "Guid", overrides_with = "lid")]
    guid: bool,
    /// The address is a LID
    #[arg(short = 'L', long = "Lid")]
    lid: bool,
    /// Tell the port that we understand extended speeds
    #[arg(short = 'x', long)]
    extended: bool,
    /// Show the M_Key
    #[arg(short = 'K', long = "show_keys")]
    show_keys: bool,
    /// The M_Key to send
    #[arg(short = 'y', long = "m_key", value_name = "KEY", value_parser = flags::KEY)]
    m_key: Option<u64>,
    #[command(flatten)]
    common: Common,
}

fn path(text: &str) -> Result<Path, Usage> {
    let ports: Result<Vec<u8>, _> = text
        .trim_end_matches(',')
        .split(',')
        .map(|port| port.trim().parse())
        .collect();
    let path = ports
        .ok()
        .and_then(|ports| Path::from_ports(ports.strip_prefix(&[0])?));
    path.ok_or_else(|| {
        Usage(format!(
            "{text:?} is not a directed path; write 0 and then the port to leave by at each of up to {} hops, \
             as in 0,1,7",
            Path::MAX_HOPS
        ))
    })
}

pub fn run(args: Args) -> Result<()> {
    let port = args.port.as_deref().map_or(Ok(0), flags::port)?;
    let names = args.common.names()?;
    let ask = |client: &mut Client<'_>, route: Route| {
        let info = client.node_info(route)?;
        Node {
            client,
            route,
            info,
            format: args.common.format,
            names: &names,
        }
        .answer(&args, port)
    };
    let m_key = args.m_key.unwrap_or(0);
    if args.direct {
        let path = path(&args.address)?;
        return args
            .common
            .connect(m_key, |client| ask(client, Route::Directed(path)));
    }
    let address = Address::parse(&args.address, args.guid)?;
    args.common.connect(m_key, |client| {
        let lid = args.common.locate(client, address)?.lid;
        ask(client, Route::Lid(lid))
    })
}

/// A switch advertises it at port 0.
pub(super) fn has_port_info_extended(
    client: &mut Client<'_>,
    route: Route,
    node: &NodeInfo,
    port: u8,
) -> Result<bool> {
    let owner = if node.node_type == NodeType::Switch {
        0
    } else {
        port
    };
    let info = client.smp(
        route,
        attribute::PORT_INFO,
        owner.into(),
        smp::PortInfo::decode,
    )?;
    Ok(info.capabilities & smp::capability::MASK2 != 0
        && info.capabilities2 & smp::capability::PORT_INFO_EXTENDED != 0)
}

/// The 64 bytes of an InfiniBand SMP's attribute. Omni-Path's descriptions and P_Key blocks are as long.
type Block = [u8; 64];

fn block(data: &[u8]) -> Option<Block> {
    data.first_chunk().copied()
}

/// The node that is queried, with the NodeInfo that it has given.
struct Node<'c, 't> {
    client: &'c mut Client<'t>,
    route: Route,
    info: NodeInfo,
    format: Option<Format>,
    names: &'c Names,
}

impl Node<'_, '_> {
    /// The address as smpquery's headings give it.
    fn name(&self) -> String {
        match self.route {
            Route::Lid(lid) => format!("Lid {lid}"),
            Route::Directed(path) => format!("DR path slid 65535; dlid 65535; {path}"),
        }
    }

    fn is_switch(&self) -> bool {
        self.info.node_type == NodeType::Switch
    }

    fn read<T>(
        &mut self,
        attribute: u16,
        modifier: u32,
        decode: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<T> {
        Ok(self.client.smp(self.route, attribute, modifier, decode)?)
    }

    fn blocks(
        &mut self,
        attribute: u16,
        modifiers: impl IntoIterator<Item = u32>,
    ) -> Result<Vec<Block>> {
        Ok(self.client.smps(self.route, attribute, modifiers, block)?)
    }

    fn show(&self, text: impl Display, rows: &RecordBatch) -> Result<()> {
        match self.format {
            Some(format) => render::print(rows, format),
            None => render::out(text),
        }
    }

    fn answer(&mut self, args: &Args, port: u8) -> Result<()> {
        use Operation::*;
        let name = self.name();
        let ports = self.info.ports;
        let peer = Peer::Sma(self.route);
        let needs_port = !matches!(
            args.operation,
            NodeInfo | NodeDesc | SwitchInfo | Sl2sc | Sc2sl
        );
        ensure!(
            !needs_port || port <= ports,
            "{peer} has no port {port}; its last is {ports}"
        );
        ensure!(
            args.operation != SwitchInfo || self.is_switch(),
            "{peer} is not a switch, so it has no SwitchInfo"
        );
        if self.client.technology() == Technology::OmniPath {
            return self.answer_on_omni_path(args.operation, port, args.show_keys);
        }
        let (heading, lines, attribute, modifier) = match args.operation {
            Sl2sc | Sc2sl | Sc2sc | Sc2vlr | Sc2vlt | Sc2vlnt => {
                bail!("only Omni-Path has service channels; on InfiniBand use sl2vl")
            }
            NodeDesc => return self.description(),
            Pkeys => return self.pkeys(port),
            Sl2vl => return self.sl_to_vl(port),
            VlArb => return self.vl_arbitration(port),
            NodeInfo => (
                format!("Node info: {name}"),
                fields::NODE_INFO,
                attribute::NODE_INFO,
                0,
            ),
            SwitchInfo => (
                format!("Switch info: {name}"),
                fields::SWITCH_INFO,
                attribute::SWITCH_INFO,
                0,
            ),
            PortInfoExtended => {
                ensure!(
                    has_port_info_extended(self.client, self.route, &self.info, port)?,
                    "{peer} does not advertise PortInfoExtended"
                );
                (
                    format!("Port info Extended: {name} port {port}"),
                    fields::PORT_INFO_EXTENDED,
                    attribute::PORT_INFO_EXTENDED,
                    port.into(),
                )
            }
            PortInfo => {
                let modifier = u32::from(args.extended) << 31 | u32::from(port);
                (
                    format!("Port info: {name} port {port}"),
                    fields::PORT_INFO,
                    attribute::PORT_INFO,
                    modifier,
                )
            }
        };
        let data = [self.read(attribute, modifier, block)?];
        let mut layout = Layout {
            show_keys: args.show_keys,
            ..Layout::attribute(lines)
        };
        let mut table = Table::new(&data);
        layout.columns(&mut table);
        if args.operation == PortInfo {
            layout = fields::without_idle_xdr(layout, &data[0]);
        }
        self.show(
            format_args!("# {heading}\n{}", layout.text(&data[0])),
            &table.finish(),
        )
    }

    fn description(&mut self) -> Result<()> {
        let data = self.read(attribute::NODE_DESCRIPTION, 0, block)?;
        let name = match self.names.get(&self.info.guid) {
            Some(name) => text::safe(name).into_owned(),
            None => dump::description(&data),
        };
        let dots = ".".repeat(32usize.saturating_sub(name.len()).max(1));
        self.show(
            format_args!("Node Description:{dots}{name}\n"),
            &self.description_rows(&data),
        )
    }

    fn description_rows(&self, data: &Block) -> RecordBatch {
        let rows = [smp::description(data)];
        let mut table = Table::new(&rows);
        table.column("node_description", String::as_str);
        if !self.names.is_empty() {
            table.column("name", |own| {
                self.names.get(&self.info.guid).unwrap_or(own).clone()
            });
        }
        table.finish()
    }
}
