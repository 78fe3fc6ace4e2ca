//! Where answers come from. The command line, `top` and the API all ask a [`Source`].

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;

use super::store_source::Stored;
use super::{ApiError, Archive, Client, Live, Request};

pub enum Source {
    /// The sweeps that this process has made, and the older ones in its store.
    Memory(Arc<Live>),
    /// A store, which an agent may be writing.
    Store(Box<Stored>),
    /// Every fabric of a store.
    Fabrics(Vec<Stored>),
    /// An agent in another process.
    Remote(Client),
}

impl Source {
    /// Without a name, the fabric is the store's only one, or else `default`.
    pub fn store(dir: &Path, fabric: Option<&str>) -> Result<Source, ApiError> {
        Ok(Source::Store(Box::new(Stored::open(dir, fabric)?)))
    }

    pub fn every_fabric(dir: &Path) -> Result<Source, ApiError> {
        let names = store::fabrics(dir, None)?;
        let fabrics = names.iter().map(|name| Stored::open(dir, Some(name)));
        Ok(Source::Fabrics(fabrics.collect::<Result<_, _>>()?))
    }

    /// `None` unless it is one fabric's history, in this process.
    pub(super) fn archive(&self) -> Option<&dyn Archive> {
        match self {
            Source::Memory(live) => Some(&**live),
            Source::Store(stored) => Some(&**stored),
            Source::Fabrics(_) | Source::Remote(_) => None,
        }
    }

    /// The rows, with their [notes](model::notes).
    pub fn answer(&self, request: &Request) -> Result<RecordBatch, ApiError> {
        match self {
            Source::Memory(live) => request.question.answer(&**live),
            Source::Store(stored) => request.question.answer(&**stored),
            Source::Fabrics(fabrics) => {
                let archives = fabrics.iter().map(|stored| stored as &dyn Archive);
                request.question.answer_for_all(&Vec::from_iter(archives))
            }
            Source::Remote(client) => client.answer(request),
        }
    }
}
