//! Where answers come from. The command line, `top` and the API all ask a [`Source`].

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::store_source::Stored;
use super::{ApiError, Client, Live, Request};

pub enum Source {
    /// The sweeps that this process has made, and the older ones in its store.
    Memory(Arc<Live>),
    /// A store, which an agent may be writing.
    Store(Box<Stored>),
    /// An agent in another process.
    Remote(Client),
}

impl Source {
    /// Without a name, the fabric is the store's only one, or else `default`.
    pub fn store(dir: &Path, fabric: Option<&str>) -> Result<Source, ApiError> {
        Ok(Source::Store(Box::new(Stored::open(dir, fabric)?)))
    }

    /// The rows, with their [notes](model::notes).
    pub fn answer(&self, request: &Request) -> Result<RecordBatch, ApiError> {
        match self {
            Source::Memory(live) => request.question.answer(&**live),
            Source::Store(stored) => request.question.answer(&**stored),
            Source::Remote(client) => client.answer(request),
        }
    }
}
