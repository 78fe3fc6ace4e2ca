//! `madsweep topology slurm`.

use std::fmt::Write;

use analyzers::HostList;
use analyzers::topology::Structure;
use analyzers::topology::slurm::{self, Rails, Selection};
use anyhow::Result;
use arrow::array::RecordBatch;

use crate::Usage;
use crate::live::OriginArgs;
use crate::render::{self, Format};
use crate::row::rows;
use crate::source::{self, Ask, failure};

#[derive(clap::Args)]
pub struct Args {
    /// Only these hosts, as in 'gpu[001-256]'. Slurm reports an error for a host that slurm.conf lacks
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Only the adapters of these names, as in 'mlx5_[0-3],HCA-1'
    #[arg(long, value_name = "LIST")]
    adapters: Option<String>,
    /// Only the adapters on these rails, as in 0-3
    #[arg(long, value_name = "LIST")]
    rails: Option<String>,
    /// Print a row for each switch, and not topology.conf
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    origin: OriginArgs,
}

pub fn run(args: Args) -> Result<()> {
    let switches = match args.origin.history()? {
        Some(source) => {
            let ask = Ask::new("topology/slurm")
                .at(&args.origin.at)
                .optional("hosts", &args.hosts)
                .optional("adapters", &args.adapters)
                .optional("rails", &args.rails);
            source::answer(&source, &ask.request()?)?
        }
        None => from_the_fabric(&args)?,
    };
    if let Some(format) = args.format {
        return render::print(&switches, format);
    }
    render::out(topology_conf(&switches)?)?;
    render::err(render::note_lines(&switches));
    Ok(())
}

fn from_the_fabric(args: &Args) -> Result<RecordBatch> {
    let list = |text: &Option<String>| text.as_deref().map(str::parse::<HostList>).transpose();
    let selection = Selection {
        hosts: list(&args.hosts).map_err(Usage)?,
        adapters: list(&args.adapters).map_err(Usage)?,
        rails: args
            .rails
            .as_deref()
            .map(str::parse::<Rails>)
            .transpose()
            .map_err(Usage)?,
    };
    let labels = args.origin.labels()?;
    let definitions = labels.definitions.clone();
    let topology = args.origin.discover(labels, |_| {})?.topology;
    let groups = definitions.groups(&topology);
    let structure = Structure::new(&topology, groups.list());
    slurm::switches(&structure, &selection).map_err(|error| failure(error.into()))
}

fn topology_conf(switches: &RecordBatch) -> Result<String> {
    let mut text =
        "# For TopologyPlugin=topology/tree. Written by `madsweep topology slurm`.\n".to_owned();
    for row in rows(switches) {
        let name = row.text("switch");
        match row.text("nodes").as_str() {
            "" => writeln!(text, "SwitchName={name} Switches={}", row.text("switches"))?,
            nodes => writeln!(
                text,
                "# {}\nSwitchName={name} Nodes={nodes}",
                row.text("leaves")
            )?,
        }
    }
    Ok(text)
}
