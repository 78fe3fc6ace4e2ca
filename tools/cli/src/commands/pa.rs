//! `madsweep pa`.

use std::collections::HashSet;

use anyhow::Result;
use arrow::array::{AsArray, RecordBatch};
use clap::ValueEnum;
use model::At;
use model::table::picked;

use crate::Usage;
use crate::render;
use crate::row::rows;
use crate::source::{Ask, AtArg, FormatArg, JobArgs, PageArgs, SourceArgs};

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
  madsweep pa filter 'utilization>90%' 'congestion>=100' --agent URL --at 15m
  madsweep pa traffic --by host --since 1h --store DIR     # the top talkers
  madsweep pa traffic --by switch --since 1d --store DIR   # the least even uplinks
  madsweep pa focus symbol_errors --mode raw --store DIR   # by lifetime counts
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
    /// Add up a span, from this sweep: an id, an offset (-30), an age (15m) or a time (03:38, yesterday)
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<At>,
    /// The span's last sweep [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<At>,
    /// For traffic, errors and counters: rows for each step of this length, as in 5m
    #[arg(long, value_name = "TIME")]
    every: Option<String>,
    /// For traffic, errors and counters: a row for each host, rail, tier, switch or group
    #[arg(long, value_name = "WHAT")]
    by: Option<String>,
    /// Only these hosts' ports, as in 'cn[001-064]'
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    #[command(flatten)]
    job: JobArgs,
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
    /// For counters, focus and filter: delta, raw (the lifetime counts) or totals [default: delta]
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
    #[command(flatten)]
    page: PageArgs,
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
            .optional("since", self.since)
            .optional("until", self.until)
            .optional("every", &self.every)
            .optional("by", &self.by)
            .optional("hosts", &self.hosts)
            .job(&self.job)?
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
            .optional("lease", &self.lease))
    }
}

pub fn run(args: Args) -> Result<()> {
    let has_steps = args.every.is_some();
    let can_be_long = args.query.can_be_long() && !has_steps;
    let trim = |answer: &RecordBatch| {
        let mut answer = trimmed(answer, has_steps)?;
        if args.by.is_some() {
            answer = grouped(&answer)?;
        } else if args.hosts.is_some() || args.job.job.is_some() {
            answer = of_hosts(&answer, args.group.is_some())?;
        }
        if has_steps {
            answer = by_step(&answer)?;
        }
        Ok(answer)
    };
    (args.page).print(
        args.ask()?,
        &args.source,
        args.format.format,
        can_be_long,
        trim,
    )
}

/// Leaves out what would only widen a table: what this fabric has no values for, and beside each end's
/// name and LID, its GUID and the kinds of clear that no link had.
fn trimmed(batch: &RecordBatch, has_steps: bool) -> Result<RecordBatch> {
    let schema = batch.schema_ref();
    let is_of_links = schema.index_of("peer_name").is_ok();
    let is_of_a_span = schema.index_of("since").is_ok();
    let is_unknown = |name: &str| {
        batch
            .column_by_name(name)
            .is_some_and(|of| !of.is_empty() && of.null_count() == of.len())
    };
    let worth_showing = |&at: &usize| {
        let name = schema.field(at).name().as_str();
        match name.split_once("_bucket_") {
            // A span's note gives its times.
            _ if is_of_a_span && ["sweep", "since", "until", "sweeps"].contains(&name) => false,
            _ if name == "ts" => has_steps || !is_of_a_span,
            _ if name == "fabric" => render::varies(batch, name),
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

fn without(batch: &RecordBatch, is_left_out: impl Fn(&str) -> bool) -> Result<RecordBatch> {
    let fields = batch.schema_ref().fields().iter();
    let names = fields.map(|field| field.name().as_str());
    render::only(batch, names.filter(|name| !is_left_out(name)))
}

fn scopes_with_ports(batch: &RecordBatch) -> RecordBatch {
    let scopes = rows(batch).filter(|row| row.number("ports") != Some(0.0));
    picked(batch, scopes.map(|row| row.1))
}

/// Some hosts are not the group `All`, and have no links among themselves.
fn of_hosts(batch: &RecordBatch, has_group: bool) -> Result<RecordBatch> {
    without(&scopes_with_ports(batch), |name| {
        name == "group" && !has_group
    })
}

/// Leaves out what only repeats another column, and a count of ports that is always 0.
fn grouped(batch: &RecordBatch) -> Result<RecordBatch> {
    let is_always = |name: &str, value: f64| rows(batch).all(|row| row.number(name) == Some(value));
    let is_of_switches = batch.column_by_name("tier").is_some();
    let is_traffic = batch.column_by_name("imbalance").is_some();
    without(batch, |name| match name {
        "sweep" => true,
        "guid" => {
            rows(batch)
                .map(|row| row.text("name"))
                .collect::<HashSet<_>>()
                .len()
                == batch.num_rows()
        }
        "no_response_ports" => is_always(name, 0.0),
        "utilization_min" | "utilization_max" | "imbalance" => is_always("ports", 1.0),
        "rcv_bytes" | "rcv_bytes_per_second" => is_traffic && is_of_switches,
        _ => false,
    })
}

/// A series over time: the time first, and without the buckets or the scopes that have no ports.
fn by_step(batch: &RecordBatch) -> Result<RecordBatch> {
    let details = ["_bucket_", "capacity_", "per_second_min", "per_second_avg"];
    let is_detail = |name: &str| details.iter().any(|detail| name.contains(detail));
    let batch = without(&scopes_with_ports(batch), is_detail)?;
    let fields = batch.schema_ref().fields().iter();
    let rest = fields.map(|field| field.name().as_str());
    render::only(
        &batch,
        ["ts"].into_iter().chain(rest.filter(|&name| name != "ts")),
    )
}
