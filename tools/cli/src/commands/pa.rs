//! `madsweep pa`.

use std::io::IsTerminal;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use clap::ValueEnum;

use crate::Usage;
use crate::render::{self, Format};
use crate::source::{self, Ask, AtArg, FormatArg, SourceArgs};

/// The rows that a terminal is shown of a listing, unless `--limit` says otherwise.
const TERMINAL_ROWS: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Name {
    /// The sweep's time, counts and subnet managers
    Image,
    /// The groups of ports
    Groups,
    /// The virtual fabrics
    Vfs,
    /// A group's rates, and how its ports' utilization is spread
    Traffic,
    /// A group's worst scores, and how they are spread
    Errors,
    /// A group's ports
    Ports,
    /// A group's nodes
    Nodes,
    /// A group's links
    Links,
    /// Links, worst first, by one SELECT
    Focus,
    /// The links that pass every TEST
    Filter,
    /// Ports' counters
    Counters,
    /// Zero an agent's running totals, and never the hardware's counters
    Clear,
    /// Have an agent keep an image, for as long as a lease runs
    Freeze,
    /// Start a frozen image's lease again
    Renew,
    /// Let a frozen image go
    Release,
    /// Exchange a frozen image for the one at --at, or --step away from it
    Move,
}

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  madsweep pa focus integrity --store DIR --limit 10
  madsweep pa filter 'utilization>900' 'congestion>=100' --agent URL --at 15m
  madsweep pa counters --lid 12 --port 1 --mode totals --agent URL")]
pub struct Args {
    /// What to ask; --help describes each
    query: Name,
    /// For focus: utilization, utilization-low, packet-rate, integrity, congestion, sma-congestion, bubble,
    /// security, routing, no-response, skipped, down, unexpected-clear, a vf- variant or a counter's name.
    /// For filter: up to 8 tests such as 'integrity>=100'
    #[arg(value_name = "SELECT|TEST")]
    operands: Vec<String>,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    at: AtArg,
    /// The id that freeze gave: the image to read, renew, release or move
    #[arg(long, value_name = "ID")]
    frozen: Option<String>,
    /// So many images after that of --frozen or --at, or before it if negative
    #[arg(long, value_name = "N", allow_hyphen_values = true)]
    step: Option<String>,
    /// The group to ask about [default: All]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The virtual fabric to ask about
    #[arg(long, value_name = "NAME")]
    vf: Option<String>,
    /// Only the node with this LID
    #[arg(long)]
    lid: Option<String>,
    /// Only the node or port with this GUID
    #[arg(long)]
    guid: Option<String>,
    /// Only the nodes with this whole name
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Only this port of that node: its number, or a panel label such as 1/17/1
    #[arg(long, value_name = "N")]
    port: Option<String>,
    /// For filter: one test that holds is enough
    #[arg(long)]
    any: bool,
    /// For counters: delta, raw or totals [default: delta]
    #[arg(long)]
    mode: Option<String>,
    /// For counters and clear: only these counters
    #[arg(long, value_name = "NAME,...")]
    counter: Vec<String>,
    /// For clear: every port
    #[arg(long)]
    all: bool,
    /// For freeze: how long the image stays after its last use [default: 60s]
    #[arg(long, value_name = "TIME")]
    lease: Option<String>,
    /// The first row to show, from 0
    #[arg(long, value_name = "N")]
    start: Option<String>,
    /// The most rows to show [default: all, but 20 of a long table at a terminal]
    #[arg(long, value_name = "N")]
    limit: Option<String>,
    #[command(flatten)]
    format: FormatArg,
}

impl Name {
    /// Whether its answer can have more rows than fit a screen.
    fn can_be_long(self) -> bool {
        use Name::*;
        matches!(
            self,
            Traffic | Errors | Ports | Nodes | Links | Focus | Filter | Counters
        )
    }
}

impl Args {
    fn ask(&self) -> Result<Ask> {
        let operand = match (self.query, self.operands.first()) {
            (Name::Filter, _) => "test",
            (Name::Focus, _) | (_, None) => "select",
            (_, Some(word)) => {
                let message = format!("unexpected {word:?}; only focus and filter take more words");
                return Err(Usage(message).into());
            }
        };
        let name = self.query.to_possible_value().expect("no query is hidden");
        Ok(Ask::new(format!("pa/{}", name.get_name()))
            .optional(operand, &self.operands)
            .at(&self.at)
            .optional("frozen", &self.frozen)
            .optional("step", &self.step)
            .optional("group", &self.group)
            .optional("vf", &self.vf)
            .optional("lid", &self.lid)
            .optional("guid", &self.guid)
            .optional("node", &self.node)
            .optional("port", &self.port)
            .switch("any", self.any)
            .optional("mode", &self.mode)
            .optional("counter", &self.counter)
            .switch("all", self.all)
            .optional("lease", &self.lease)
            .optional("start", &self.start)
            .optional("limit", &self.limit))
    }
}

pub fn run(args: Args) -> Result<()> {
    let format = args.format.format;
    let is_shortened = format == Format::Table
        && args.limit.is_none()
        && args.query.can_be_long()
        && std::io::stdout().is_terminal();
    // One row more than is shown tells whether there are more.
    let limit = is_shortened.then_some(TERMINAL_ROWS + 1);
    let request = args.ask()?.optional("limit", limit).request()?;
    let mut answer = source::answer(&args.source.open()?, &request)?;
    let has_more = is_shortened && answer.num_rows() > TERMINAL_ROWS;
    if has_more {
        answer = answer.slice(0, TERMINAL_ROWS);
    }
    if format == Format::Table {
        answer = trimmed(&answer)?;
    }
    render::print(&answer, format)?;
    if has_more {
        render::err(format_args!(
            "These are only {TERMINAL_ROWS} rows; --start and --limit show more.\n"
        ));
    }
    Ok(())
}

/// Leaves out what would only widen a table: what this fabric has no values for, and beside each end's
/// name and LID, its GUID and the kinds of clear that no link had.
fn trimmed(batch: &RecordBatch) -> Result<RecordBatch> {
    let schema = batch.schema_ref();
    let is_of_links = schema.index_of("peer_name").is_ok();
    let is_unknown = |name: &str| {
        batch
            .column_by_name(name)
            .is_some_and(|of| !of.is_empty() && of.null_count() == of.len())
    };
    let worth_showing = |&at: &usize| {
        let name = schema.field(at).name().as_str();
        match name.split_once("_bucket_") {
            Some((category, _)) => !is_unknown(&format!("{category}_max")),
            None if is_of_links && let Some(flags) = batch.column(at).as_boolean_opt() => {
                flags.true_count() > 0
            }
            None if is_of_links => !["guid", "peer_guid", "mtu"].contains(&name),
            None => !is_unknown(name) || name.ends_with("_total") || name == "vls",
        }
    };
    Ok(batch.project(
        &(0..batch.num_columns())
            .filter(worth_showing)
            .collect::<Vec<_>>(),
    )?)
}
