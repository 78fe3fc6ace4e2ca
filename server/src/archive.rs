//! One fabric's history as a question sees it, whether an agent holds it or a store alone.

use std::path::Path;
use std::sync::Arc;

use analyzers::diagnose::{HostIndex, Snapshot};
use analyzers::query::{QueryError, Span};
use jiff::{SignedDuration, Timestamp};
use mad_codec::CounterSet;
use model::{At, Image, SweepInfo, Topology};
use store::Reader;

use super::{ApiError, Live, Window};

/// The length of a span whose start is not given.
const DEFAULT_SPAN: SignedDuration = SignedDuration::from_hours(1);

/// Where the images of a span are.
pub struct Holdings {
    /// `None` if there is no store, or if memory has the whole span.
    pub store: Option<Arc<Reader>>,
    /// All that are in memory, oldest first. The store may have some of them too.
    pub in_memory: Vec<Arc<Image>>,
}

pub trait Archive: Send + Sync {
    /// The fabric's name.
    fn fabric(&self) -> &str;

    /// The running agent, if this is its history.
    fn live(&self) -> Option<&Live>;

    fn store_dir(&self) -> Option<&Path>;

    /// `None` for an agent that has no store, or has not committed to it yet.
    fn store(&self) -> Result<Option<Arc<Reader>>, ApiError>;

    fn image(&self, at: At) -> Result<Arc<Image>, ApiError>;

    /// As [`Self::image`], but the other counters may be null.
    fn image_with(&self, at: At, _counters: CounterSet) -> Result<Arc<Image>, ApiError> {
        self.image(at)
    }

    /// When the image at `at` started.
    fn start_of(&self, at: At) -> Result<Timestamp, ApiError> {
        Ok(self.image(at)?.info.started)
    }

    /// When the newest sweep started.
    fn newest_start(&self) -> Result<Timestamp, ApiError>;

    /// The most images that one answer may read from the store.
    fn read_limit(&self) -> Result<usize, ApiError>;

    /// What the detector knows now. From a store it comes without findings, which are read by span.
    fn detector(&self) -> Result<Arc<Snapshot>, ApiError>;

    /// When each image from `since` to `until` started. Unlike [`Self::holdings`], it waits for no commit.
    fn starts(&self, since: Timestamp, until: Timestamp) -> Result<Vec<Timestamp>, ApiError>;

    /// Between them, the holdings have every image from `since` to `until` that is still kept.
    fn holdings(&self, since: Timestamp, until: Timestamp) -> Result<Holdings, ApiError>;
}

impl dyn Archive + '_ {
    /// The image at `at`, with a note if that is a time and the image is much older.
    pub fn image_with_notes(&self, at: At) -> Result<(Arc<Image>, Vec<String>), ApiError> {
        let image = self.image(at)?;
        let notes = Vec::from_iter(staleness(at, &image.info));
        Ok((image, notes))
    }

    pub fn hosts(&self, topology: &Arc<Topology>) -> Arc<HostIndex> {
        match self.live() {
            Some(live) => live.watcher.hosts(topology),
            None => Arc::new(HostIndex::of(topology)),
        }
    }

    /// The first and the last moment of a span.
    pub fn bounds(&self, span: Span) -> Result<(Timestamp, Timestamp), ApiError> {
        let until = self.time_of(span.until)?;
        let since = match span.since {
            Some(since) => self.time_of(since)?,
            None => until.checked_sub(DEFAULT_SPAN).unwrap_or(Timestamp::MIN),
        };
        if since > until && span.until != At::NEWEST {
            let message = format!("since, {since:.0}, is after until, {until:.0}; swap them");
            return Err(QueryError::InvalidParameter(message).into());
        }
        Ok((since, until))
    }

    /// The images of a span. It fails if there are none.
    pub fn window(&self, span: Span) -> Result<Window, ApiError> {
        Window::open(self, span)
    }

    pub(super) fn time_of(&self, at: At) -> Result<Timestamp, ApiError> {
        match at.time(Timestamp::now()) {
            Some(time) => Ok(time),
            None if at == At::NEWEST => self.newest_start(),
            None => self.start_of(at),
        }
    }
}

/// A note, if `at` is a time and the sweep that it gave is much older.
pub(super) fn staleness(at: At, found: &SweepInfo) -> Option<String> {
    at.staleness(Timestamp::now(), found.started, found.period_us)
}
