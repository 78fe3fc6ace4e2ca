//! `madsweep close`.

use anyhow::Result;

use crate::render::{self, Format};
use crate::row::rows;
use crate::source::{self, Ask, SourceArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The findings, by the ids that diagnose shows
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// A repaired fault is named anew if it shows again. A retired one is not, until it has been seen to work
    #[arg(long = "as", value_name = "OUTCOME", value_parser = ["repaired", "retired"], ignore_case = true)]
    outcome: String,
    /// What was done, such as a ticket's number
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    source: SourceArgs,
    /// Print a row for each finding, and not a sentence
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
}

pub fn run(args: Args) -> Result<()> {
    let request = Ask::new("close")
        .optional("id", &args.ids)
        .with("as", args.outcome.to_ascii_lowercase())
        .optional("reason", args.reason)
        .request()?;
    let closed = source::answer(&args.source.open()?, &request)?;
    if let Some(format) = args.format {
        return render::print(&closed, format);
    }
    for finding in rows(&closed) {
        let [id, outcome, title, location] =
            ["id", "outcome", "title", "location"].map(|column| finding.text(column));
        render::out(format_args!(
            "Closed {id} as {outcome}. {title}: {location}\n"
        ))?;
    }
    Ok(())
}
