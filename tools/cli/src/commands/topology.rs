//! `madsweep topology`.

mod check;
mod path;
mod slurm;

use anyhow::Result;
use arrow::array::RecordBatch;

use crate::render::{self, Format};
use crate::source::{self, Ask, FormatArg, SourceArgs, SpanArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Find cabling faults, against plans or against the fabric's own regularity. Status 3 if there are any
    Check(check::Args),
    /// List what came, went, moved, was renamed or changed its rate in a span
    Changes(ChangesArgs),
    /// Show the hops from one host to another, each with its load, wait and errors
    Path(path::Args),
    /// Write Slurm's topology.conf
    Slurm(slurm::Args),
}

#[derive(clap::Args)]
struct ChangesArgs {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    span: SpanArgs,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: Args) -> Result<()> {
    match args.command {
        Command::Check(args) => check::run(args),
        Command::Changes(args) => {
            let request = Ask::new("topology/changes").span(&args.span).request()?;
            let changes = source::answer(&args.source.open()?, &request)?;
            print(&changes, args.format.format)
        }
        Command::Path(args) => path::run(args),
        Command::Slurm(args) => slurm::run(args),
    }
}

/// A table leaves out what would only widen it: the far end's GUID, and labels that no port has.
fn print(rows: &RecordBatch, format: Format) -> Result<()> {
    let is_shown = |&at: &usize| {
        let name = rows.schema_ref().field(at).name();
        let is_empty = rows.column(at).null_count() == rows.num_rows();
        format != Format::Table || name != "peer_guid" && !(name.ends_with("label") && is_empty)
    };
    let shown = Vec::from_iter((0..rows.num_columns()).filter(is_shown));
    render::print(&rows.project(&shown)?, format)
}
