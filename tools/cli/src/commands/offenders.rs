//! `madsweep offenders`.

use anyhow::Result;
use model::At;

use crate::render;
use crate::source::{Ask, FormatArg, PageArgs, SourceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The span's start: an age (60d), a time (2026-03-01) or a sweep id [default: 30 days before its end]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<At>,
    /// The span's end [default: the newest sweep]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<At>,
    /// Only one sort of offender: link, host or switch
    #[arg(long, value_name = "WHAT")]
    by: Option<String>,
    /// Count these kinds of finding [default: every fault but congestion]
    #[arg(long, value_name = "KIND,...")]
    kind: Vec<String>,
    #[command(flatten)]
    page: PageArgs,
    #[command(flatten)]
    format: FormatArg,
}

pub fn run(args: Args) -> Result<()> {
    let format = args.format.format;
    let ask = Ask::new("offenders")
        .optional("since", args.since)
        .optional("until", args.until)
        .optional("by", args.by)
        .optional("kind", args.kind);
    args.page
        .print(ask, &args.source, format, true, |offenders| {
            let fabric = render::varies(offenders, "fabric").then_some("fabric");
            let columns = [
                "findings",
                "open",
                "days",
                "last_seen",
                "offender",
                "location",
                "kinds",
            ];
            render::only(offenders, fabric.into_iter().chain(columns))
        })
}
