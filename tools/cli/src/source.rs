//! The flags of every command that reads history, and the way from them to an answer.

use std::fmt::Display;
use std::path::PathBuf;

use anyhow::{Result, bail};
use arrow::array::RecordBatch;
use model::At;
use server::{ApiError, Client, Request, Source};

use crate::Usage;

#[derive(clap::Args)]
pub struct SourceArgs {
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

impl SourceArgs {
    /// Whether any of the flags is given, for a command that otherwise asks the fabric itself.
    pub fn is_given(&self) -> bool {
        self.store.is_some()
            || self.agent.is_some()
            || self.name.is_some()
            || self.token_file.is_some()
    }

    pub fn open(&self) -> Result<Source> {
        let source = match (&self.store, &self.agent) {
            (Some(dir), _) => Source::store(dir, self.name.as_deref()),
            (_, Some(url)) => Client::new(url, self.token_file.as_deref()).map(Source::Remote),
            _ => bail!(Usage(
                "say where the sweeps are, with --store DIR or --agent URL".to_owned()
            )),
        };
        source.map_err(failure)
    }
}

#[derive(clap::Args)]
pub struct AtArg {
    /// The sweep: an id, an offset (-3), an age (15m) or a time (03:38, yesterday, @1767000000) [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    pub at: Option<At>,
}

#[derive(clap::Args)]
pub struct SpanArgs {
    /// The first sweep: an id, an offset (-30), an age (15m) or a time (03:38, yesterday) [default: an hour before the last]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    pub since: Option<At>,
    /// The last sweep [default: the newest]
    #[arg(long, value_name = "WHEN", allow_hyphen_values = true)]
    pub until: Option<At>,
}

#[derive(clap::Args)]
pub struct FormatArg {
    /// How to print the rows
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: crate::render::Format,
}

/// Collects a command's flags as the parameters of a [`Request`].
pub struct Ask {
    path: String,
    parameters: Vec<(String, String)>,
}

impl Ask {
    /// `path` is the question's route, below `/api/v1/`.
    pub fn new(path: impl Into<String>) -> Ask {
        Ask {
            path: path.into(),
            parameters: Vec::new(),
        }
    }

    pub fn with(mut self, key: &str, value: impl Display) -> Ask {
        self.parameters.push((key.to_owned(), value.to_string()));
        self
    }

    /// Adds the parameter once for each value: an `Option`, or a flag that may be repeated.
    pub fn optional(self, key: &str, values: impl IntoIterator<Item: Display>) -> Ask {
        let values = values.into_iter();
        values.fold(self, |ask, value| ask.with(key, value))
    }

    pub fn switch(self, key: &str, is_set: bool) -> Ask {
        self.optional(key, is_set.then_some(true))
    }

    pub fn at(self, flag: &AtArg) -> Ask {
        self.optional("at", flag.at)
    }

    pub fn span(self, flags: &SpanArgs) -> Ask {
        self.optional("since", flags.since)
            .optional("until", flags.until)
    }

    /// Checks the parameters. A mistake in them is wrong usage.
    pub fn request(self) -> Result<Request> {
        Request::parse(&self.path, self.parameters).map_err(failure)
    }

    /// For a caller that looks at the error's code.
    pub fn send(self, source: &Source) -> Result<RecordBatch, ApiError> {
        source.answer(&Request::parse(&self.path, self.parameters)?)
    }
}

pub fn answer(source: &Source, request: &Request) -> Result<RecordBatch> {
    source.answer(request).map_err(failure)
}

/// Makes an invalid parameter wrong usage.
pub fn failure(error: ApiError) -> anyhow::Error {
    if error.is_invalid_parameter() {
        Usage(error.message).into()
    } else {
        error.into()
    }
}
