//! Reads a span a day at a time, at the coarsest resolution that fits each part of it.
//!
//! A [`Day`] is the plan: which sweeps and rollups stand for that day's share of the span. Reading it hands
//! each row group to one of several threads, so memory grows with the ports and never with the span.

mod coverage;
mod outline;
mod plan;
mod read;
mod sums;

use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use model::Image;

pub use coverage::SpanCoverage;
pub use plan::Day;
pub use sums::Sums;

use crate::layout::{Ids, Table, date_of};
use crate::{Reader, Result, StoreError};

/// One fabric's history, in a store, in an agent's memory or in both.
pub struct SpanReader {
    store: Option<Arc<Reader>>,
    /// Oldest first. Only those that the store has not committed are read.
    in_memory: Vec<Arc<Image>>,
    /// The files that turned out to be damaged. Later plans do without them.
    damaged: Vec<StoreError>,
    /// The sweeps that were read last. A span's last day is planned twice, and may have a file for each minute.
    stamps: Option<(Date, Ids, Vec<plan::Stamp>)>,
}

impl SpanReader {
    pub fn new(store: Option<Arc<Reader>>, in_memory: Vec<Arc<Image>>) -> SpanReader {
        SpanReader {
            store,
            in_memory,
            damaged: Vec::new(),
            stamps: None,
        }
    }

    /// The days that may have sweeps of a span, oldest first.
    pub fn dates(&self, since: Timestamp, until: Timestamp) -> Result<Vec<Date>> {
        let mut dates = match &self.store {
            Some(store) => store.layout.dates(Table::Sweeps)?,
            None => Vec::new(),
        };
        dates.extend((self.in_memory.iter()).map(|image| date_of(image.info.started)));
        dates.retain(|date| (date_of(since)..=date_of(until)).contains(date));
        dates.sort_unstable();
        dates.dedup();
        Ok(dates)
    }

    /// A note on the files that were passed over, if there are any.
    pub fn damage(&self) -> Option<String> {
        let first = self.damaged.first()?;
        let count = self.damaged.len();
        Some(format!("{count} file(s) were passed over: {first}"))
    }

    fn is_damaged(&self, file: &std::path::Path) -> bool {
        (self.damaged.iter())
            .any(|error| matches!(error, StoreError::Damaged { path, .. } if path == file))
    }

    /// Lets the reading go on past a damaged file.
    pub fn unless_damaged<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(StoreError::Damaged { path, .. }) if self.is_damaged(&path) => Ok(None),
            Err(error @ StoreError::Damaged { .. }) => {
                self.damaged.push(error);
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}
