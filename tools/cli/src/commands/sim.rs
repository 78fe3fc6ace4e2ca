//! `madsweep sim`.

use std::io::ErrorKind;
use std::os::unix::net::UnixStream;

use anyhow::{Result, anyhow};
use signal_hook::consts::{SIGINT, SIGTERM};
use sim::{Fabric, IbsimServer, Scenario};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Serve a simulated fabric in ibsim's protocol until stopped; prints `ready` when it listens
    Serve {
        /// fat-tree:K, a file from ibnetdiscover, or a scenario .toml
        spec: String,
        /// The name that clients give in $IBSIM_SOCKNAME, or as --fabric ibsim:NAME
        #[arg(long, value_name = "NAME", default_value = mad_codec::ibsim::DEFAULT_SOCKNAME)]
        sockname: String,
    },
}

pub fn run(args: Args) -> Result<()> {
    let Command::Serve { spec, sockname } = args.command;
    let fabric = Fabric::new(&Scenario::load(&spec)?);
    let server = IbsimServer::bind(fabric, &sockname).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!("another simulator serves {sockname:?}; choose another --sockname"),
        _ => anyhow!("cannot serve {sockname:?}: {error}"),
    })?;
    let (stop, signals) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, signals.try_clone()?)?;
    }
    crate::render::out("ready\n")?;
    server.serve(stop).map_err(|error| anyhow!("the simulator stopped: {error}"))
}
