//! The flags of every command that reads history, and the way from them to an answer.

use std::fmt::Display;
use std::io::IsTerminal;
use std::path::PathBuf;

use analyzers::jobs::{read_sheet, write_sheet};
use anyhow::{Result, anyhow, bail, ensure};
use arrow::array::RecordBatch;
use model::At;
use server::{ApiError, Client, Request, Source};

use crate::render::{self, Format};
use crate::{Usage, text};

/// The rows that a terminal is shown of a listing, unless `--limit` says otherwise.
const TERMINAL_ROWS: usize = 20;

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

    /// The answer to `request`. Some questions cover all of a store's fabrics unless one is named.
    pub fn answer(&self, request: &Request) -> Result<RecordBatch> {
        let source = match &self.store {
            Some(dir) if self.name.is_none() && request.covers_every_fabric() => {
                Source::every_fabric(dir).map_err(failure)?
            }
            _ => self.open()?,
        };
        answer(&source, request)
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
    pub format: Format,
}

#[derive(clap::Args)]
pub struct JobArgs {
    /// This job's hosts and times
    #[arg(long, value_name = "ID")]
    pub job: Option<String>,
    /// Take the jobs from this CSV file, with the columns job, start, end and hosts [default: those that the agent recorded]
    #[arg(long, value_name = "FILE")]
    jobs: Option<PathBuf>,
}

impl JobArgs {
    /// The file's jobs, in a form that an agent in any time zone reads the same.
    pub fn file(&self) -> Result<Option<String>> {
        let Some(path) = &self.jobs else {
            return Ok(None);
        };
        if path.as_os_str() == "slurm" && !path.exists() {
            let message =
                "only `run` asks Slurm; leave out --jobs to read the jobs that it recorded";
            bail!(Usage(message.to_owned()));
        }
        let text = text::read(path, "the jobs file")?;
        ensure!(
            !text.trim().is_empty(),
            "the jobs file {} is empty; check what wrote it",
            path.display()
        );
        let jobs = read_sheet(&text, &At::local_zone().map_err(Usage)?)
            .map_err(|problem| anyhow!("{}: {problem}", path.display()))?;
        Ok(Some(write_sheet(&jobs)))
    }
}

#[derive(clap::Args)]
pub struct PageArgs {
    /// The first row to show, from 0
    #[arg(long, value_name = "N")]
    start: Option<String>,
    /// The most rows to show [default: all, but 20 of a long table at a terminal]
    #[arg(long, value_name = "N")]
    limit: Option<String>,
}

impl PageArgs {
    /// Asks for the page and prints it. `trim` picks the columns of a table.
    pub fn print(
        &self,
        ask: Ask,
        source: &SourceArgs,
        format: Format,
        can_be_long: bool,
        trim: impl Fn(&RecordBatch) -> Result<RecordBatch>,
    ) -> Result<()> {
        let is_shortened = format == Format::Table
            && self.limit.is_none()
            && can_be_long
            && std::io::stdout().is_terminal();
        let request = ask
            .optional("start", &self.start)
            .optional("limit", &self.limit)
            // One row more than is shown tells whether there are more.
            .optional("limit", is_shortened.then_some(TERMINAL_ROWS + 1))
            .request()?;
        let mut answer = source.answer(&request)?;
        let has_more = is_shortened && answer.num_rows() > TERMINAL_ROWS;
        if has_more {
            answer = answer.slice(0, TERMINAL_ROWS);
        }
        if format == Format::Table {
            answer = trim(&answer)?;
        }
        render::print(&answer, format)?;
        if has_more {
            render::err(format_args!(
                "These are only {TERMINAL_ROWS} rows; --start and --limit show more.\n"
            ));
        }
        Ok(())
    }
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

    pub fn job(self, flags: &JobArgs) -> Result<Ask> {
        Ok(self
            .optional("job", &flags.job)
            .optional("jobs", flags.file()?))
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
