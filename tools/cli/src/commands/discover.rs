//! `madsweep discover`: one discovery, with ibnetdiscover's arguments and its output.

mod ibnetdiscover;

use std::collections::HashMap;

use agent::discovery::Labels;
use agent::engine::Limits;
use agent::sweep::Settings;
use agent::{MILLISECOND, Nanos};
use analyzers::topology::Structure;
use anyhow::{Result, anyhow, bail};
use mad_codec::NodeType;
use model::forms::topology::{Catalog, TopologyReader};
use server::Source;

use super::smp::flags;
use crate::live::OriginArgs;
use crate::render::{self, Format};
use crate::source::{self, Ask};
use crate::sweeping::MAX_TIMEOUT;
use crate::{Usage, name_map};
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
    origin: OriginArgs,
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
        args.origin.discovery.keys.m_key = Some(key);
    }
    let fabric = match (args.origin.history()?, args.format) {
        (Some(source), Some(format)) => {
            let request = Ask::new("discover").at(&args.origin.at).request()?;
            return render::print(&source::answer(&source, &request)?, format);
        }
        (Some(source), None) => recall(&args, &source)?,
        (None, _) => discover(&args)?,
    };
    if let Some(format) = args.format {
        let groups = args.origin.definitions()?.groups(&fabric.topology);
        let structure = Structure::new(&fabric.topology, groups.list());
        render::print(&structure.linked_ports(), format)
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

/// What a discovery would have found at the time of a sweep.
fn recall(args: &Args, source: &Source) -> Result<Discovered> {
    if args.full {
        bail!(Usage(
            "a sweep does not keep the codes that -f prints; leave it out".to_owned()
        ));
    }
    let request = Ask::new("discover")
        .at(&args.origin.at)
        .switch("all_columns", true);
    let rows = source::answer(source, &request.request()?)?;
    render::err(render::note_lines(&rows));
    let catalog = Catalog::default();
    let mut reader = TopologyReader::default();
    reader
        .apply(&rows, 0..rows.num_rows(), &catalog)
        .map_err(|reason| anyhow!("cannot read the topology: {reason}"))?;
    Ok(Discovered {
        topology: reader.build(&catalog).0.into(),
        codes: HashMap::new(),
        local: None,
    })
}

fn discover(args: &Args) -> Result<Discovered> {
    let discovery = &args.origin.discovery;
    let names = match args.format {
        Some(_) => discovery.names()?,
        None => name_map::read_or_default(discovery.node_name_map.as_deref())?,
    };
    let labels = Labels {
        names,
        ..Labels::default()
    };
    let live = args
        .origin
        .discover(labels, |settings| args.apply_limits(settings))?;
    Ok(Discovered {
        codes: live.sweeper.discovery().port_codes(),
        local: live.sweeper.discovery().local_port(),
        topology: live.topology,
    })
}
