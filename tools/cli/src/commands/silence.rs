//! `madsweep silence`.

use anyhow::Result;

use crate::render;
use crate::source::{self, Ask, FormatArg, SourceArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Mark the findings of some hosts, a switch, a link or a kind as known, for a time
    Add(Add),
    /// Show the silences that are in force
    List(Common),
    /// End a silence
    Remove {
        /// As `silence list` shows it
        id: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    format: FormatArg,
}

#[derive(clap::Args)]
struct Add {
    /// The links of these hosts, as in 'cn[001-064]'
    #[arg(long, value_name = "LIST", conflicts_with_all = ["switch", "link"])]
    hosts: Option<String>,
    /// This switch and its links, by name or GUID
    #[arg(long, value_name = "NODE", conflicts_with = "link")]
    switch: Option<String>,
    /// One link, by either end, as in leaf01/7
    #[arg(long, value_name = "NODE/PORT")]
    link: Option<String>,
    /// Only this kind of finding. Alone, it covers the whole fabric
    #[arg(long, required_unless_present_any = ["hosts", "switch", "link"])]
    kind: Option<String>,
    /// Why, such as a ticket's number
    #[arg(long, value_name = "TEXT")]
    reason: String,
    /// For how long, as in 4h or 7d
    #[arg(long = "for", value_name = "TIME")]
    length: String,
    #[command(flatten)]
    common: Common,
}

pub fn run(args: Args) -> Result<()> {
    let (ask, common) = match args.action {
        Action::Add(add) => {
            let ask = Ask::new("silence/add")
                .optional("hosts", add.hosts)
                .optional("switch", add.switch)
                .optional("link", add.link)
                .optional("kind", add.kind)
                .with("reason", add.reason)
                .with("for", add.length);
            (ask, add.common)
        }
        Action::List(common) => (Ask::new("silence/list"), common),
        Action::Remove { id, common } => (Ask::new("silence/remove").with("id", id), common),
    };
    let request = ask.request()?;
    let silences = source::answer(&common.source.open()?, &request)?;
    render::print(&silences, common.format.format)
}
