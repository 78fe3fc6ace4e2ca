//! `madsweep health`.

use analyzers::diagnose::Verdict;
use anyhow::Result;

use crate::row::rows;
use crate::source::{self, Ask, AtArg, FormatArg, SourceArgs};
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
    format: FormatArg,
}

pub fn run(args: Args) -> Result<()> {
    let request = Ask::new("health")
        .at(&args.at)
        .optional("hosts", args.hosts)
        .request()?;
    let hosts = source::answer(&args.source.open()?, &request)?;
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
