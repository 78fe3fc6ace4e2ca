//! `madsweep diagnose`.

pub mod prose;
pub mod row;

use anyhow::Result;
use model::At;

use super::pa::failure;
use super::pa::source::Source;
use crate::render::{self, Format};

const WIDEST: usize = 110;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// The first sweep: an id, an offset (-30), an age (15m) or a time (03:38, yesterday) [default: an hour before the last]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    since: Option<At>,
    /// The last sweep [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    until: Option<At>,
    /// Keep to these hosts' links and their leaves' uplinks, as in 'cn[001-064]'
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Print a row for each finding, and not prose
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
}

pub fn run(args: Args) -> Result<()> {
    if args.format.is_none() {
        // Prose gives local times.
        At::local_zone().map_err(crate::Usage)?;
    }
    let [since, until] = [args.since, args.until].map(|at| at.map(|at| at.to_string()));
    let flags = [("since", since), ("until", until), ("hosts", args.hosts)];
    let parameters: Vec<_> = flags
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)))
        .collect();
    let findings = args
        .source
        .open()?
        .survey("diagnose", &parameters)
        .map_err(failure)?;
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
