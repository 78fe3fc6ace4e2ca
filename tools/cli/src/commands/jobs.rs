//! `madsweep jobs`.

use anyhow::Result;
use arrow::array::{Array, RecordBatch};

use crate::render;
use crate::row::rows;
use crate::source::{Ask, FormatArg, JobArgs, PageArgs, SourceArgs, SpanArgs};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  madsweep jobs --store DIR --since yesterday --sort wait
  madsweep jobs --store DIR --job 4711
  madsweep jobs --store DIR --jobs accounting.csv")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    span: SpanArgs,
    /// Only the jobs that ran on any of these hosts, as in 'cn[001-064]'
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    #[command(flatten)]
    job: JobArgs,
    /// What to rank by: traffic, wait, errors or start [default: traffic]
    #[arg(long, value_name = "BY")]
    sort: Option<String>,
    #[command(flatten)]
    page: PageArgs,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: Args) -> Result<()> {
    let format = args.format.format;
    let ask = Ask::new("jobs")
        .span(&args.span)
        .optional("hosts", args.hosts)
        .job(&args.job)?
        .optional("sort", args.sort);
    args.page.print(ask, &args.source, format, true, trimmed)
}

/// Leaves out the columns that tell a person nothing about these jobs.
fn trimmed(jobs: &RecordBatch) -> Result<RecordBatch> {
    let has_values =
        |name: &str| (jobs.column_by_name(name)).is_some_and(|of| of.null_count() < of.len());
    let lacks_hosts = rows(jobs).any(|job| job.number("matched_hosts") != job.number("host_count"));
    let columns = [
        ("job", true),
        ("fabric", render::varies(jobs, "fabric")),
        ("start", true),
        ("end", true),
        ("xmit_bytes", true),
        ("rcv_bytes", true),
        ("xmit_bytes_per_second", true),
        ("wait_share", true),
        ("errors", true),
        ("discards", true),
        ("shared_with", has_values("shared_with")),
        ("matched_hosts", lacks_hosts),
        ("user", has_values("user")),
        ("name", has_values("name")),
        ("hosts", true),
    ];
    let shown = columns.into_iter().filter(|(_, is_shown)| *is_shown);
    render::only(jobs, shown.map(|(name, _)| name))
}
