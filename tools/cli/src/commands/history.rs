//! `madsweep history`.

use anyhow::Result;
use arrow::array::RecordBatch;
use mad_codec::Counter;
use model::table::Value;

use crate::render::{self, Format};
use crate::source::{Ask, FormatArg, SourceArgs, SpanArgs};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  madsweep history --node 'cn007 mlx5_0' --since 10m --store DIR
  madsweep history --node leaf-01 --port 21 --since 7d --every 1h --store DIR")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    span: SpanArgs,
    /// The node, by its whole name
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The node, by its GUID
    #[arg(long)]
    guid: Option<String>,
    /// The node, by its LID
    #[arg(long)]
    lid: Option<String>,
    /// The port, of a node that has several
    #[arg(long, value_name = "N")]
    port: Option<String>,
    /// A row for each step of this length, as in 5m [default: for each sweep]
    #[arg(long, value_name = "TIME")]
    every: Option<String>,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: Args) -> Result<()> {
    let request = Ask::new("history")
        .span(&args.span)
        .optional("node", args.node)
        .optional("guid", args.guid)
        .optional("lid", args.lid)
        .optional("port", args.port)
        .optional("every", args.every)
        .request()?;
    let mut history = args.source.answer(&request)?;
    if args.format.format == Format::Table {
        history = trimmed(&history)?;
    }
    render::print(&history, args.format.format)
}

/// The time, the status, the rates, and those counters of waiting and of errors that moved.
fn trimmed(history: &RecordBatch) -> Result<RecordBatch> {
    let has_moved = |name: &&str| {
        let column = history.column_by_name(name);
        column.is_some_and(|of| (0..of.len()).any(|row| Value::of(of, row).number() > 0.0))
    };
    let others = &Counter::ALL[Counter::XmitWait.index()..];
    let moved = others
        .iter()
        .map(|counter| counter.name())
        .filter(has_moved);
    let always = [
        "ts",
        "status",
        "xmit_bytes_per_second",
        "rcv_bytes_per_second",
    ];
    render::only(history, always.into_iter().chain(moved))
}
