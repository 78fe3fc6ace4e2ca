//! `madsweep diagnose`.

pub mod prose;

use anyhow::Result;
use model::At;

use crate::render::{self, Format};
use crate::source::{Ask, JobArgs, SourceArgs, SpanArgs};

const WIDEST: usize = 110;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    span: SpanArgs,
    /// Keep the findings that concern these hosts, as in 'cn[001-064]'
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    #[command(flatten)]
    job: JobArgs,
    /// Print a row for each finding, and not prose
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
}

pub fn run(args: Args) -> Result<()> {
    if args.format.is_none() {
        // Prose gives local times.
        At::local_zone().map_err(crate::Usage)?;
    }
    let request = Ask::new("diagnose")
        .span(&args.span)
        .optional("hosts", args.hosts)
        .job(&args.job)?
        .request()?;
    let findings = args.source.answer(&request)?;
    match args.format {
        Some(format) => render::print(&findings, format),
        None => {
            let columns = rustix::termios::tcgetwinsize(std::io::stdout())
                .map(|size| usize::from(size.ws_col));
            let width = columns
                .ok()
                .filter(|&columns| columns > 0)
                .map_or(WIDEST, |columns| columns.min(WIDEST));
            render::out(prose::report(&findings, width) + &render::note_lines(&findings))
        }
    }
}
