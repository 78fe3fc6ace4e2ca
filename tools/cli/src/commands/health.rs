//! `madsweep health`.

use analyzers::diagnose::Verdict;
use anyhow::Result;

use crate::render::Format;
use crate::row::rows;
use crate::source::{Ask, AtArg, FormatArg, JobArgs, SourceArgs};
use crate::{Checked, render};

#[derive(clap::Args)]
#[command(after_help = "The exit status is 3 if any host is unhealthy, else 1 if any is unknown.")]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    at: AtArg,
    /// The hosts, as in 'cn[001-064]' [default: every host]
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: Args) -> Result<()> {
    let request = Ask::new("health")
        .at(&args.at)
        .optional("hosts", args.hosts)
        .job(&args.job)?
        .request()?;
    let mut hosts = args.source.answer(&request)?;
    if args.format.format == Format::Table
        && !render::varies(&hosts, "fabric")
        && let Ok(column) = hosts.schema_ref().index_of("fabric")
    {
        hosts.remove_column(column);
    }
    render::print(&hosts, args.format.format)?;
    let has = |verdict: Verdict| rows(&hosts).any(|host| host.text("verdict") == verdict.name());
    if has(Verdict::Unhealthy) {
        Err(Checked::Fault.into())
    } else if has(Verdict::Unknown) {
        Err(Checked::Unknown.into())
    } else {
        Ok(())
    }
}
