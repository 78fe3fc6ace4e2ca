//! The flags of every command that reads images.

use std::path::PathBuf;

use agent::api::{ApiError, Client, Stored};
use analyzers::At;
use analyzers::query::Survey;
use anyhow::Result;
use arrow::array::RecordBatch;

use super::failure;
use crate::Usage;

#[derive(clap::Args)]
pub struct Source {
    /// Read the store in this directory
    #[arg(long, value_name = "DIR", conflicts_with = "agent")]
    pub store: Option<PathBuf>,
    /// The fabric, in a store that has several
    #[arg(long, value_name = "FABRIC", conflicts_with = "agent")]
    pub name: Option<String>,
    /// Ask the agent that listens here
    #[arg(long, value_name = "URL")]
    pub agent: Option<String>,
    /// The agent's token [default: $MADSWEEP_TOKEN, or that of your own agent on this host]
    #[arg(long, value_name = "FILE", conflicts_with = "store")]
    pub token_file: Option<PathBuf>,
    /// The image: a sweep id, an offset (-3), a time or an age (15m) [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    pub at: Option<At>,
}

pub enum Opened {
    Store(Box<Stored>),
    Agent(Client),
}

impl Opened {
    /// The answer to what [`Survey::parse`] reads.
    pub fn survey(&self, name: &str, parameters: &[(String, String)]) -> Result<RecordBatch, ApiError> {
        let survey = Survey::parse(name, parameters)?;
        match self {
            Opened::Store(stored) => stored.survey(&survey),
            Opened::Agent(client) => client.survey(name, parameters),
        }
    }
}

impl Source {
    pub fn open(&self) -> Result<Opened> {
        match (&self.store, &self.agent) {
            (Some(dir), _) => Stored::open(dir, self.name.as_deref()).map(Box::new).map(Opened::Store),
            (_, Some(url)) => Client::new(url, self.token_file.as_deref()).map(Opened::Agent),
            _ => {
                return Err(
                    Usage("say where the sweeps are, with --store DIR or --agent URL".to_owned()).into()
                );
            }
        }
        .map_err(failure)
    }
}
