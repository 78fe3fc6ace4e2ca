//! `madsweep web`.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use server::{Server, Source};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::listen::{AccessArgs, address};
use crate::source::failure;

/// The port before the one that the packaged agent listens on.
pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9314";

#[derive(clap::Args)]
pub struct Args {
    /// Show the store in this directory, which an agent may be writing
    #[arg(long, value_name = "DIR")]
    store: PathBuf,
    /// The fabric, in a store that has several
    #[arg(long, value_name = "FABRIC")]
    name: Option<String>,
    /// Serve the pages and the API here
    #[arg(long, value_name = "ADDR", value_parser = address, default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    #[command(flatten)]
    access: AccessArgs,
}

pub fn run(args: Args) -> Result<()> {
    let settings = args.access.settings(args.listen)?;
    let source = Source::store(&args.store, args.name.as_deref()).map_err(failure)?;
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let server = Server::spawn_for_store(settings, source)?;
    tracing::info!("listening on {}", server.url());
    signals.forever().next();
    Ok(())
}
