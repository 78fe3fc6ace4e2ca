//! `madsweep sim`: serves a simulated fabric to other programs.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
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
        /// fat-tree:K, a file from ibnetdiscover, an ibdiagnet2.db_csv, or a scenario .toml
        spec: String,
        /// The name that clients give in $IBSIM_SOCKNAME, or as --fabric ibsim:NAME
        #[arg(long, value_name = "NAME", default_value = mad_codec::ibsim::DEFAULT_SOCKNAME)]
        sockname: String,
        /// Write the fabric's guid2mkey, neighbors and any guid2vskey file here, as OpenSM would
        #[arg(long, value_name = "DIR")]
        opensm_cache: Option<PathBuf>,
    },
}

pub fn run(args: Args) -> Result<()> {
    let Command::Serve {
        spec,
        sockname,
        opensm_cache,
    } = args.command;
    let fabric = Fabric::new(&Scenario::load(&spec)?);
    let cache_files = opensm_cache.is_some().then(|| {
        let mut files = vec![
            ("guid2mkey", fabric.guid2mkey()),
            ("neighbors", fabric.neighbors()),
        ];
        files.extend(fabric.guid2vskey().map(|text| ("guid2vskey", text)));
        files
    });
    let server = IbsimServer::bind(fabric, &sockname).map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => {
            anyhow!("another simulator serves {sockname:?}; choose another --sockname")
        }
        _ => anyhow!("cannot serve {sockname:?}: {error}"),
    })?;
    if let Some((directory, files)) = opensm_cache.zip(cache_files) {
        write_new_files(&directory, &files)?;
    }
    let (stop, signals) = UnixStream::pair()?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, signals.try_clone()?)?;
    }
    crate::render::out("ready\n")?;
    server
        .serve(stop)
        .map_err(|error| anyhow!("the simulator stopped: {error}"))
}

/// Writes the files that are missing. One that exists with other content is an error, since the
/// directory might be a real OpenSM's.
fn write_new_files(directory: &Path, files: &[(&str, String)]) -> Result<()> {
    let mut missing = Vec::new();
    for (name, text) in files {
        let path = directory.join(name);
        if !path.exists() {
            missing.push((path, text));
        } else if !fs::read(&path).is_ok_and(|bytes| bytes == text.as_bytes()) {
            bail!(
                "{} describes another fabric; remove it, or choose another --opensm-cache",
                path.display()
            );
        }
    }
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot create {}", directory.display()))?;
    for (path, text) in missing {
        let file = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path);
        file.and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
