//! A request: a question that has been checked, with the route and the parameters that it was read from.

use analyzers::query::{Call, Parameters};
use arrow::array::RecordBatch;

use super::questions::{ROUTES, pa};
use super::{ApiError, Archive, fabrics};

/// Something that can be asked of a fabric's history. Each kind has a file in `questions/`.
pub trait Question: Send + Sync {
    /// The rows, with their [notes](model::notes).
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError>;

    /// Whether it is asked of all of a store's fabrics when none is named.
    fn covers_every_fabric(&self) -> bool {
        false
    }

    /// One answer for several fabrics, of a question that covers them.
    fn answer_for_all(&self, archives: &[&dyn Archive]) -> Result<RecordBatch, ApiError> {
        fabrics::of_each(archives, |archive| self.answer(archive).map(Into::into))
    }

    /// Whether the API takes it only by POST, and only with the full token.
    fn changes_state(&self) -> bool {
        false
    }

    /// Whether it can take many seconds. An agent queues these apart, so that they delay no others.
    fn is_slow(&self) -> bool {
        false
    }

    /// Whether an agent answers it from memory in microseconds. These are not queued, since a job's hosts
    /// all ask at once.
    fn is_instant(&self) -> bool {
        false
    }
}

type Parse = fn(&mut Parameters<'_>) -> Result<Box<dyn Question>, String>;

/// A kind of question, under its path below `/api/v1/`.
pub(super) struct Route {
    path: &'static str,
    parse: Parse,
}

impl Route {
    pub const fn new(path: &'static str, parse: Parse) -> Route {
        Route { path, parse }
    }
}

/// The path of every question, below `/api/v1/`.
pub(super) fn paths() -> impl Iterator<Item = String> {
    let pa = Call::NAMES.iter().map(|name| format!("pa/{name}"));
    pa.chain(ROUTES.iter().map(|route| route.path.to_owned()))
}

pub(super) fn unknown_route() -> ApiError {
    let paths = paths().collect::<Vec<_>>().join(", ");
    ApiError::new(
        "unknown_route",
        format!(
            "the routes are / for the web pages, /healthz, /metrics and, under /api/v1, {paths}"
        ),
    )
}

pub struct Request {
    pub(super) path: String,
    /// What a remote source sends, so that the agent reads the same question.
    pub(super) parameters: Vec<(String, String)>,
    pub(super) question: Box<dyn Question>,
}

impl Request {
    /// Whether it is asked of all of a store's fabrics when none is named.
    pub fn covers_every_fabric(&self) -> bool {
        self.question.covers_every_fabric()
    }

    /// A parameter that the question has no use for is an error, so that none is ignored unnoticed.
    pub fn parse(path: &str, parameters: Vec<(String, String)>) -> Result<Request, ApiError> {
        let question = match path.strip_prefix("pa/") {
            Some(name) => Parameters::read(name, &parameters, pa::parse)?,
            None => {
                let route = ROUTES.iter().find(|route| route.path == path);
                Parameters::read(path, &parameters, route.ok_or_else(unknown_route)?.parse)?
            }
        };
        Ok(Request {
            path: path.to_owned(),
            parameters,
            question,
        })
    }
}
