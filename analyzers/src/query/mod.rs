//! Performance Administration's queries. Each is a function from an image to an Arrow batch.

mod focus;
mod listing;
mod stats;
mod summary;

use arrow::array::RecordBatch;

pub use focus::Select;
pub use listing::linked_ports;
pub use stats::{GroupStats, Scope, group_stats, group_stats_table};
pub use summary::sweep_columns;

use crate::{Group, Image};

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Image,
    Groups,
    Traffic,
    Errors,
    Focus(Select),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub query: Query,
    pub group: String,
    pub page: Page,
}

/// The rows wanted of an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Page {
    /// From 0.
    pub start: usize,
    pub limit: Option<usize>,
}

impl Page {
    /// The page's rows in an answer of `rows` rows.
    fn of(self, rows: usize) -> std::ops::Range<usize> {
        self.start.min(rows)..self.start.saturating_add(self.limit.unwrap_or(rows)).min(rows)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum QueryError {
    #[error("there is no group {name:?}; this image has {known}")]
    UnknownGroup { name: String, known: String },
}

impl Request {
    /// The whole answer for the group `All`.
    pub fn new(query: Query) -> Request {
        Request { query, group: "All".to_owned(), page: Page::default() }
    }

    pub fn answer(&self, image: &Image) -> Result<RecordBatch, QueryError> {
        let group = self.group(image)?;
        let whole = match &self.query {
            Query::Image => summary::image(image),
            Query::Groups => summary::groups(image),
            Query::Traffic => stats::traffic(image, group),
            Query::Errors => stats::errors(image, group),
            Query::Focus(select) => return Ok(focus::focus(image, group, *select, self.page)),
        };
        let rows = self.page.of(whole.num_rows());
        Ok(whole.slice(rows.start, rows.len()))
    }

    fn group<'i>(&self, image: &'i Image) -> Result<&'i Group, QueryError> {
        let groups = image.topology.groups();
        groups.iter().find(|group| group.name == self.group).ok_or_else(|| QueryError::UnknownGroup {
            name: self.group.clone(),
            known: groups.iter().map(|group| group.name.as_str()).collect::<Vec<_>>().join(", "),
        })
    }
}
