//! For the commands that take a topology from history, or else from a discovery of their own.

use std::path::PathBuf;
use std::sync::Arc;

use agent::discovery::Labels;
use agent::engine::Limits;
use agent::keys::Keys;
use agent::sweep::{Link, Settings, Sweeper};
use agent::transport::Transport;
use analyzers::Definitions;
use anyhow::{Result, anyhow, bail};
use model::{Ledger, Topology};
use server::Source;

use crate::fabric::FabricArgs;
use crate::source::{AtArg, SourceArgs};
use crate::sweeping::DiscoveryArgs;
use crate::{Usage, text};

#[derive(clap::Args)]
pub struct OriginArgs {
    /// The config of `run`, of which only the groups tier:N and rail:N count here
    #[arg(long, value_name = "FILE", conflicts_with_all = ["store", "agent"])]
    groups_from: Option<PathBuf>,
    #[command(flatten, next_help_heading = "History, in place of the fabric")]
    source: SourceArgs,
    #[command(flatten)]
    pub at: AtArg,
    #[command(flatten)]
    pub fabric: FabricArgs,
    #[command(flatten)]
    pub discovery: DiscoveryArgs,
}

/// A fabric that has just been discovered, with its port still open.
pub struct Live {
    pub topology: Arc<Topology>,
    pub sweeper: Sweeper,
    pub transport: Box<dyn Transport>,
    pub limits: Limits,
    pub keys: Keys,
}

impl OriginArgs {
    /// `None` if the fabric itself is to be asked.
    pub fn history(&self) -> Result<Option<Source>> {
        if !self.source.is_given() && self.at.at.is_none() {
            return Ok(None);
        }
        if self.fabric.is_given() || self.discovery.node_name_map.is_some() {
            let message = "--fabric, -C, -P and --node-name-map are for asking the fabric itself, and \
                           --store, --agent and --at for reading its history; give one kind";
            bail!(Usage(message.to_owned()));
        }
        self.source.open().map(Some)
    }

    pub fn definitions(&self) -> Result<Definitions> {
        let Some(path) = &self.groups_from else {
            return Ok(Definitions::default());
        };
        let text = text::read(path, "the config")?;
        toml::from_str(&text).map_err(|error| anyhow!("{}: {error}", path.display()))
    }

    pub fn labels(&self) -> Result<Labels> {
        Ok(Labels {
            names: self.discovery.names()?,
            definitions: self.definitions()?,
        })
    }

    pub fn discover(&self, labels: Labels, adjust: impl FnOnce(&mut Settings)) -> Result<Live> {
        let (mut settings, endpoint) = self.discovery.settings(&self.fabric)?;
        settings.limits.window = endpoint.default_window();
        adjust(&mut settings);
        let limits = settings.limits;
        let keys = settings.keys.clone();
        let (mut transport, port_name) = endpoint.open(self.fabric.io(), &limits)?;
        if let Some(note) = endpoint.choice_note() {
            tracing::info!("{note}");
        }
        let mut sweeper = Sweeper::new(transport.as_ref(), settings, labels, Ledger::default());
        let topology = sweeper.discover(&mut Link {
            transport: transport.as_mut(),
            go_on: &mut |_| true,
        })?;
        if !sweeper.local_state().is_linked() {
            bail!(
                "the link of {port_name} is down; check its cable, or choose another port with -C and -P"
            );
        }
        tracing::info!(
            "found {} nodes with {} SMPs",
            topology.nodes().len(),
            sweeper.smps_sent()
        );
        Ok(Live {
            topology,
            sweeper,
            transport,
            limits,
            keys,
        })
    }
}
