//! `madsweep discover`: one discovery, with ibnetdiscover's arguments and its output.

mod ibnetdiscover;

use agent::discovery::Labels;
use agent::engine::Limits;
use agent::sweep::{Link, Settings, Sweeper};
use agent::{MILLISECOND, Nanos};
use analyzers::query;
use anyhow::{Result, bail};
use mad_codec::NodeType;
use model::Ledger;

use super::smp::flags;
use crate::fabric::FabricArgs;
use crate::name_map;
use crate::render::{self, Format};
use crate::sweeping::{DiscoveryArgs, MAX_TIMEOUT};
use ibnetdiscover::{Discovered, NodeList, PortList, TopologyFile};

const LACKING: &str = "s/show g/grouping m/max_hops cache load-cache diff diffcheck";
/// Of these flags the last one counts.
const NODE_LISTS: [&str; 4] = ["list", "adapters", "switches", "routers"];

#[derive(clap::Args)]
#[command(args_override_self = true, args = flags::lacking("ibnetdiscover", LACKING))]
pub struct Args {
    /// A row for each linked port, instead of ibnetdiscover's text
    #[arg(long, ignore_case = true, conflicts_with_all = ["full", "ports"], conflicts_with_all = NODE_LISTS)]
    format: Option<Format>,
    /// Add each port's codes for speed, width and virtual lanes to the topology file
    #[arg(short, long)]
    full: bool,
    /// A line for each port, including switch ports without a link
    #[arg(short, long)]
    ports: bool,
    /// A line for each node
    #[arg(short, long, overrides_with_all = NODE_LISTS)]
    list: bool,
    /// A line for each adapter
    #[arg(short = 'H', long = "Hca_list", overrides_with_all = NODE_LISTS)]
    adapters: bool,
    /// A line for each switch
    #[arg(short = 'S', long = "Switch_list", overrides_with_all = NODE_LISTS)]
    switches: bool,
    /// A line for each router
    #[arg(short = 'R', long = "Router_list", overrides_with_all = NODE_LISTS)]
    routers: bool,
    /// As --timeout, in milliseconds
    #[arg(short = 't', value_name = "MS", value_parser = flags::number)]
    timeout_ms: Option<u64>,
    /// As --smp-window
    #[arg(short, long = "outstanding_smps", value_name = "N", value_parser = flags::number)]
    outstanding_smps: Option<u64>,
    /// As --m-key
    #[arg(short = 'y', long = "m_key", value_name = "KEY", value_parser = flags::KEY)]
    diags_m_key: Option<u64>,
    /// Accepted as by ibnetdiscover; nodes that do not answer are always logged
    #[arg(short, long)]
    errors: bool,
    #[command(flatten)]
    fabric: FabricArgs,
    #[command(flatten)]
    discovery: DiscoveryArgs,
}

impl Args {
    /// Applies `-t` and `-o`. As in ibnetdiscover, 0 leaves the default and no value is too large.
    fn apply_limits(&self, settings: &mut Settings) {
        if let Some(millis @ 1..) = self.timeout_ms {
            let timeout: Nanos = millis.saturating_mul(MILLISECOND);
            settings.limits.timeout = timeout.min(MAX_TIMEOUT.as_nanos() as Nanos);
        }
        if let Some(window @ 1..) = self.outstanding_smps {
            let window = window.min(Limits::MAX_SMP_WINDOW as u64) as usize;
            settings.limits.smp_window = window;
            settings.omni_path_smp_window = window;
        }
    }

    /// The types of node to list, if a list is wanted.
    fn listed_types(&self) -> Option<&'static [NodeType]> {
        if self.list {
            Some(&[NodeType::Adapter, NodeType::Switch, NodeType::Router])
        } else if self.adapters {
            Some(&[NodeType::Adapter])
        } else if self.switches {
            Some(&[NodeType::Switch])
        } else if self.routers {
            Some(&[NodeType::Router])
        } else {
            None
        }
    }
}

pub fn run(mut args: Args) -> Result<()> {
    if let Some(key @ 1..) = args.diags_m_key {
        args.discovery.keys.m_key = Some(key);
    }
    let fabric = discover(&args)?;
    if let Some(format) = args.format {
        render::print(&query::linked_ports(&fabric.topology), format)
    } else if args.ports {
        render::out(PortList(&fabric))
    } else if let Some(types) = args.listed_types() {
        render::out(NodeList {
            topology: &fabric.topology,
            types,
        })
    } else {
        render::out(TopologyFile {
            fabric: &fabric,
            with_codes: args.full,
        })
    }
}

fn discover(args: &Args) -> Result<Discovered> {
    let names = match args.format {
        Some(_) => args.discovery.names()?,
        None => name_map::read_or_default(args.discovery.node_name_map.as_deref())?,
    };
    let labels = Labels {
        names,
        ..Labels::default()
    };
    let (mut settings, endpoint) = args.discovery.settings(&args.fabric)?;
    args.apply_limits(&mut settings);
    let (mut transport, port_name) = endpoint.open(args.fabric.io(), &settings.limits)?;
    if let Some(note) = endpoint.choice_note() {
        tracing::info!("{note}");
    }
    let mut sweeper = Sweeper::new(transport.as_ref(), settings, labels, Ledger::default());
    let topology = sweeper.discover(&mut Link {
        transport: transport.as_mut(),
        go_on: &mut |_| true,
    })?;
    if !sweeper.local_state().is_linked() {
        bail!(
            "the link of {port_name} is down; check its cable, or choose another port with -C and -P"
        );
    }
    tracing::info!(
        "found {} nodes with {} SMPs",
        topology.nodes().len(),
        sweeper.smps_sent()
    );
    Ok(Discovered {
        topology,
        codes: sweeper.discovery().port_codes(),
        local: sweeper.discovery().local_port(),
    })
}
