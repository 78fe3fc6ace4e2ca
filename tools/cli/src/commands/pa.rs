//! `madsweep pa`.

pub mod source;

use analyzers::query::{Call, Origin, Pick, Query};
use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use clap::ValueEnum;
use model::At;
use server::ApiError;

use crate::Usage;
use crate::render::{self, Format};
use source::{Opened, Source};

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
    source: Source,
    /// The image: a sweep id, an offset (-3), an age (15m) or a time (03:38, yesterday, @1767000000) [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    at: Option<At>,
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
    /// Only this port of that node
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
    /// How to print the rows
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
}

impl Args {
    /// The flags as the API names them.
    fn parameters(&self) -> Result<Vec<(String, String)>> {
        let operand = match (self.query, self.operands.first()) {
            (Name::Filter, _) => "test",
            (Name::Focus, _) | (_, None) => "select",
            (_, Some(word)) => {
                return Err(Usage(format!(
                    "unexpected {word:?}; only focus and filter take more words"
                ))
                .into());
            }
        };
        let at = self.at.map(|at| at.to_string());
        let [any, all] = [self.any, self.all].map(|set| set.then(|| "true".to_owned()));
        let flags = [
            (operand, &self.operands[..]),
            ("at", at.as_slice()),
            ("frozen", self.frozen.as_slice()),
            ("step", self.step.as_slice()),
            ("group", self.group.as_slice()),
            ("vf", self.vf.as_slice()),
            ("lid", self.lid.as_slice()),
            ("guid", self.guid.as_slice()),
            ("node", self.node.as_slice()),
            ("port", self.port.as_slice()),
            ("any", any.as_slice()),
            ("mode", self.mode.as_slice()),
            ("counter", &self.counter),
            ("all", all.as_slice()),
            ("lease", self.lease.as_slice()),
            ("start", self.start.as_slice()),
            ("limit", self.limit.as_slice()),
        ];
        Ok(flags
            .iter()
            .flat_map(|(key, values)| values.iter().map(|value| (key.to_string(), value.clone())))
            .collect())
    }
}

pub fn run(args: Args) -> Result<()> {
    let name = args.query.to_possible_value().expect("no query is hidden");
    let (name, mut parameters) = (name.get_name(), args.parameters()?);
    let mut call = Call::parse(name, &parameters).map_err(|error| Usage(error.to_string()))?;
    let for_people = args.format == Format::Table;
    let mut most = None;
    if let Call::Ask(request, _) = &mut call
        && for_people
        && request.page.limit.is_none()
        && !matches!(request.query, Query::Groups | Query::Vfs)
        && std::io::IsTerminal::is_terminal(&std::io::stdout())
    {
        // One row more tells whether there are more.
        (most, request.page.limit) = (Some(TERMINAL_ROWS), Some(TERMINAL_ROWS + 1));
        parameters.push(("limit".to_owned(), (TERMINAL_ROWS + 1).to_string()));
    }
    let answer = match (args.source.open()?, &call) {
        (Opened::Agent(client), _) => client.pa(name, &parameters),
        (
            Opened::Store(stored),
            Call::Ask(
                request,
                Pick {
                    from: Origin::At(at),
                    step,
                },
            ),
        ) => stored.ask(request, *at, *step),
        _ => {
            return Err(Usage(
                "only a running agent clears totals and freezes images; give --agent URL"
                    .to_owned(),
            )
            .into());
        }
    };
    let answer = answer.map_err(failure)?;
    let shown = answer.slice(0, answer.num_rows().min(most.unwrap_or(usize::MAX)));
    render::print(
        &if for_people {
            trimmed(&shown)?
        } else {
            shown.clone()
        },
        args.format,
    )?;
    if shown.num_rows() < answer.num_rows() {
        render::err(format_args!(
            "These are only {TERMINAL_ROWS} rows; --start and --limit show more.\n"
        ));
    }
    Ok(())
}

/// Makes an invalid parameter wrong usage.
pub fn failure(error: ApiError) -> anyhow::Error {
    if error.is_invalid_parameter() {
        Usage(error.message).into()
    } else {
        error.into()
    }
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
