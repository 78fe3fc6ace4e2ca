//! `madsweep report`.

use std::path::PathBuf;

use analyzers::query::Span;
use anyhow::{Result, anyhow};
use jiff::{SignedDuration, Timestamp};
use model::{At, Row};
use server::Source;

use crate::render;
use crate::source::{Ask, SourceArgs, failure};

const DEFAULT_SPAN: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    /// The first sweep: an id, an offset (-30), an age (7d) or a time (yesterday) [default: 7 days before the end]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<At>,
    /// The last sweep [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<At>,
    /// Write the HTML to this file, or with - to standard output
    #[arg(long, short, value_name = "FILE")]
    output: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let source = args.source.open()?;
    let until = args.until.unwrap_or(At::NEWEST);
    let since = match args.since {
        Some(since) => since,
        None => {
            let end = match until.time(Timestamp::now()) {
                Some(time) => time,
                None => start_of(&source, until)?,
            };
            At::Time(end.checked_sub(DEFAULT_SPAN)?)
        }
    };
    let span = Span {
        since: Some(since),
        until,
    };
    let html = server::report(&source, span).map_err(failure)?;
    if args.output.as_os_str() == "-" {
        return render::out(html);
    }
    std::fs::write(&args.output, html).map_err(|error| {
        let path = args.output.display();
        anyhow!("cannot write {path}: {error}; choose another file with --output")
    })
}

fn start_of(source: &Source, sweep: At) -> Result<Timestamp> {
    let request = Ask::new("pa/image").with("at", sweep);
    let image = request.send(source).map_err(failure)?;
    let start = Row::all(&image).find_map(|row| row.time("ts"));
    start.ok_or_else(|| anyhow!("the sweep {sweep} has no start"))
}
