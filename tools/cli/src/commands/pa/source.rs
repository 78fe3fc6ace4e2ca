//! The flags of every command that reads images.

use std::path::PathBuf;

use analyzers::query::Survey;
use anyhow::{Result, bail};
use arrow::array::RecordBatch;
use server::{ApiError, Client, Stored};

use super::failure;
use crate::Usage;

#[derive(clap::Args)]
pub struct Source {
    /// Read the store in this directory
    #[arg(long, value_name = "DIR", conflicts_with = "agent")]
    store: Option<PathBuf>,
    /// The fabric, in a store that has several
    #[arg(long, value_name = "FABRIC", conflicts_with = "agent")]
    name: Option<String>,
    /// Ask the agent that listens here
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    /// The agent's token [default: $MADSWEEP_TOKEN, or that of your own agent on this host]
    #[arg(long, value_name = "FILE", conflicts_with = "store")]
    token_file: Option<PathBuf>,
}

pub enum Opened {
    Store(Box<Stored>),
    Agent(Client),
}

impl Opened {
    /// The answer to what [`Survey::parse`] reads.
    pub fn survey(
        &self,
        name: &str,
        parameters: &[(String, String)],
    ) -> Result<RecordBatch, ApiError> {
        let survey = Survey::parse(name, parameters)?;
        match self {
            Opened::Store(stored) => stored.survey(&survey),
            Opened::Agent(client) => client.survey(name, parameters),
        }
    }
}

impl Source {
    pub fn open(&self) -> Result<Opened> {
        let opened = match (&self.store, &self.agent) {
            (Some(dir), _) => Stored::open(dir, self.name.as_deref())
                .map(Box::new)
                .map(Opened::Store),
            (_, Some(url)) => Client::new(url, self.token_file.as_deref()).map(Opened::Agent),
            _ => bail!(Usage(
                "say where the sweeps are, with --store DIR or --agent URL".to_owned()
            )),
        };
        opened.map_err(failure)
    }
}
