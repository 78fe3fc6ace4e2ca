//! Whether the agent could store, serve and export.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use agent::service::Config;
use metrics::otlp;
use rustix::fs::{Access, access, statvfs};

use super::Verdict::{self, Failed, Fine, Warning};

/// A disk that fills sooner than this is worth a warning.
const SHORTEST_DISK_LIFE_DAYS: f64 = 7.0;
const GIGABYTE: u64 = 1_000_000_000;

pub(super) fn store(dir: &Path) -> Verdict {
    let there = dir
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(Path::new("."));
    let remedy = || "give this user the directory, or choose another with --store".to_owned();
    if !there.is_dir() {
        return Failed(format!("{} is not a directory", there.display()), remedy());
    }
    let free = access(there, Access::WRITE_OK | Access::EXEC_OK).and_then(|()| statvfs(there));
    match free.map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize)) {
        Err(error) => Failed(
            format!("cannot write to {}: {error}", there.display()),
            remedy(),
        ),
        Ok(free) if free < GIGABYTE => Warning(
            format!("only {} MB are free", free / 1_000_000),
            "make room, and limit the history with --keep".to_owned(),
        ),
        Ok(free) => Fine(format!(
            "{} is writable, with {} GB free",
            there.display(),
            free / GIGABYTE
        )),
    }
}

/// How fast the store would grow. `None` without a store that can be read.
pub(super) fn growth(config: &Config, load: store::Load) -> Option<Verdict> {
    let forecast =
        store::forecast(config.store.as_deref()?, &config.name, &config.policy, load).ok()?;
    Some(match forecast.days_left {
        Some(days) if days < SHORTEST_DISK_LIFE_DAYS => Warning(
            forecast.to_string(),
            "limit the history with --keep, or lengthen --interval".to_owned(),
        ),
        _ => Fine(forecast.to_string()),
    })
}

pub(super) fn listen(settings: &server::Settings) -> Verdict {
    let address = settings.listen;
    if let Err(error) = settings.check_tls() {
        return Verdict::of_error(error, "check --tls-cert and --tls-key");
    }
    let is_exposed = !address.ip().to_canonical().is_loopback() && settings.tls.is_none();
    match TcpListener::bind(address) {
        Err(error) if error.kind() == ErrorKind::AddrInUse => Warning(
            format!("{address} is in use"),
            "unless that is this agent, choose another port with --listen".to_owned(),
        ),
        Err(error) => Failed(
            format!("cannot listen on {address}: {error}"),
            "give --listen an address of this host, and a port from 1024 up".to_owned(),
        ),
        Ok(_) if is_exposed => Warning(
            format!("{address} is free, but tokens would cross the network unencrypted"),
            "add --tls-cert and --tls-key".to_owned(),
        ),
        Ok(_) => Fine(format!("{address} is free")),
    }
}

pub(super) fn collector(settings: &otlp::Settings) -> Verdict {
    match otlp::probe(settings) {
        Ok(()) => Fine(format!("{settings} takes an empty export")),
        Err(reason) => Verdict::of_error(
            format!("cannot export to {settings}: {reason}"),
            "check that the collector runs, and the URL in --otlp",
        ),
    }
}
