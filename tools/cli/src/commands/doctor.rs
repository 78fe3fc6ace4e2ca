//! `madsweep doctor`.

mod fabric;
mod host;
mod outputs;
mod phy;
mod verbs;

use std::net::SocketAddr;
use std::path::PathBuf;

use agent::phy::Scope;
use agent::service::Config;
use agent::transport::sysfs::Host;
use agent::transport::{Endpoint, OpenError};
use anyhow::{Result, bail};
use model::table::Table;

use crate::fabric::FabricArgs;
use crate::listen::address;
use crate::render::{self, Format};
use crate::sweeping::DiscoveryArgs;
use crate::sweeping::phy::Choice;
use crate::text;

// Each of these is also a flag of `run`, which is how they are laid over its config.
#[derive(clap::Args)]
pub struct Args {
    /// The config of `run`, to check the port, keys, groups and outputs that it names. Flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Also check that a store can be written here
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Also check that this address is free to listen on
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Also send this OTLP/HTTP collector an empty export [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    /// Also read the link quality of one device of each model, and check that this clears no counter
    #[arg(long, value_name = "WHAT", ignore_case = true)]
    phy: Option<Choice>,
    /// Print a row for each check
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    #[command(flatten)]
    fabric: FabricArgs,
    #[command(flatten)]
    discovery: DiscoveryArgs,
}

impl Args {
    fn service(&self) -> Result<Config> {
        if let Some(path) = &self.config {
            let mut config = super::run::configured(path)?;
            // The trial takes some sweeps, so the default scope alone does not start it.
            if self.phy.is_none() && config.phy.scope == Scope::Standard {
                config.phy.scope = Scope::Off;
            }
            return Ok(config);
        }
        self.discovery.names()?;
        let (settings, endpoint) = self.discovery.settings(&self.fabric)?;
        Ok(Config {
            io: self.fabric.io(),
            store: self.store.clone(),
            api: self.listen.map(server::Settings::new),
            otlp: super::run::collector(self.otlp.as_deref(), None)?,
            phy: agent::phy::Settings {
                scope: self.phy.map_or(Scope::Off, Scope::from),
                ..Default::default()
            },
            ..Config::new(endpoint, settings)
        })
    }
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Fine(String),
    /// It works, and could work better. With the remedy.
    Warning(String, String),
    Failed(String, String),
}

use Verdict::{Failed, Fine, Warning};

type Checks = Vec<(&'static str, Verdict)>;

impl Verdict {
    /// From an error that gives its cause, and then after a semicolon its remedy.
    fn of_error(error: impl ToString, remedy: &str) -> Verdict {
        let words = error.to_string();
        let (cause, own) = words.split_once("; ").unwrap_or((&words, remedy));
        Failed(cause.to_owned(), own.to_owned())
    }

    /// From words that have the remedy after a semicolon.
    fn warning(words: &str) -> Verdict {
        let (found, remedy) = words.split_once("; ").unwrap_or((words, ""));
        Warning(found.to_owned(), remedy.to_owned())
    }

    fn parts(&self) -> (&'static str, &str, Option<&str>) {
        match self {
            Fine(found) => ("ok", found, None),
            Warning(found, remedy) => ("warning", found, Some(remedy)),
            Failed(found, remedy) => ("failed", found, Some(remedy)),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let config = args.service()?;
    let mut checks = match &config.endpoint {
        Endpoint::Host { device, port, .. } => {
            host::host(&Host::system(), device.as_deref(), *port)
        }
        _ => Checks::new(),
    };
    if matches!(config.endpoint, Endpoint::Host { verbs: true, .. }) {
        checks.retain(|(check, _)| *check != "receive_queue");
    }
    let fails = |checks: &Checks| {
        checks
            .iter()
            .filter(|(_, verdict)| matches!(verdict, Failed(..)))
            .count()
    };
    let has_link = fails(&checks) == 0;
    match config.endpoint.open(config.io, &config.sweep.limits) {
        Ok((mut transport, words)) => {
            checks.push(("access", Fine(format!("opened {words}"))));
            checks.extend(
                config
                    .endpoint
                    .choice_note()
                    .map(|note| ("subnet", Verdict::warning(&note))),
            );
            if has_link {
                checks.extend(fabric::check(transport.as_mut(), &config));
            }
        }
        Err(OpenError::NoPort(_) | OpenError::NotManagement(_)) => {}
        Err(error) => checks.push(("access", Verdict::of_error(error, "see the kernel's log"))),
    }
    checks.push(("io_uring", host::uring()));
    checks.extend(
        config
            .store
            .as_deref()
            .map(|dir| ("store", outputs::store(dir))),
    );
    checks.extend((config.api.as_ref()).map(|api| ("listen", outputs::listen(api))));
    checks.extend((config.otlp.as_ref()).map(|otlp| ("collector", outputs::collector(otlp))));
    print(&checks, args.format)?;
    match fails(&checks) {
        0 => Ok(()),
        count => bail!("{count} check(s) failed"),
    }
}

fn print(checks: &Checks, format: Option<Format>) -> Result<()> {
    let Some(format) = format else {
        return checks.iter().try_for_each(|(check, verdict)| {
            let (status, found, remedy) = verdict.parts();
            let remedy = remedy.map(|remedy| format!("{:24}to fix: {}\n", "", text::safe(remedy)));
            render::out(format_args!(
                "{status:9}{check:15}{}\n{}",
                text::safe(found),
                remedy.unwrap_or_default()
            ))
        });
    };
    let mut table = Table::new(checks);
    table
        .column("check", |(check, _)| *check)
        .column("status", |(_, verdict)| verdict.parts().0)
        .column("found", |(_, verdict)| verdict.parts().1)
        .column("remedy", |(_, verdict)| verdict.parts().2);
    render::print(&table.finish(), format)
}
