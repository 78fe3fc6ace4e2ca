//! The images of a span: first those in the store, then those in memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use analyzers::query::{QueryError, Span};
use jiff::Timestamp;
use mad_codec::CounterSet;
use model::{At, Image};
use store::Reader;

use super::archive::staleness;
use super::{ApiError, Archive};

/// Reading more port-samples than this takes seconds, so the log announces it.
const SLOW_PORT_SAMPLES: usize = 20_000_000;
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

/// The part of a window that is read from the store.
pub struct StoredPart {
    pub reader: Arc<Reader>,
    /// The start of its first image.
    pub since: Timestamp,
    /// The start of its last image.
    pub until: Timestamp,
    pub images: usize,
}

pub struct Window {
    pub stored: Option<StoredPart>,
    /// These follow the stored images, oldest first.
    pub in_memory: Vec<Arc<Image>>,
    /// What the answer is to say about the images that it could not have.
    pub notes: Vec<String>,
}

impl Window {
    pub(super) fn open(archive: &dyn Archive, span: Span) -> Result<Window, ApiError> {
        let (since, until) = archive.bounds(span)?;
        let holdings = archive.holdings(since, until)?;
        let mut in_memory = holdings.in_memory;
        let oldest_in_memory = in_memory
            .first()
            .map_or(Timestamp::MAX, |image| image.info.started);
        in_memory.retain(|image| (since..=until).contains(&image.info.started));

        let mut starts = Vec::new();
        if let Some(reader) = &holdings.store {
            let index = reader.index(since, until)?;
            starts.extend(index.into_iter().map(|(_, started)| started));
            starts.retain(|&started| started < oldest_in_memory);
        }
        let mut notes = Vec::from_iter(shorten(&mut starts, archive.read_limit()?, span)?);

        let last_in_memory = in_memory.last().map(|image| image.info.started);
        let Some(last) = last_in_memory.or(starts.last().copied()) else {
            let newest = archive.newest_start()?;
            let message = format!(
                "there is no sweep since {since:.0} and until {until:.0}; the newest is of {newest:.0}"
            );
            return Err(QueryError::UnknownImage(message).into());
        };
        // Only its image tells a sweep's period, and that is not read for a gap too short to matter.
        if span.until.staleness(Timestamp::now(), last, 0).is_some()
            && let Ok(image) = archive.image(At::Time(last))
        {
            notes.extend(staleness(span.until, &image.info));
        }
        let stored = holdings.store.and_then(|reader| {
            Some(StoredPart {
                reader,
                since: *starts.first()?,
                until: *starts.last()?,
                images: starts.len(),
            })
        });
        Ok(Window {
            stored,
            in_memory,
            notes,
        })
    }

    /// Visits the images, oldest first. Of the stored ones only `counters` are decoded. A damaged file
    /// adds a note, and is an error only if no image could be read.
    pub fn for_each_image(
        &mut self,
        counters: CounterSet,
        mut visit: impl FnMut(&Image),
    ) -> Result<(), ApiError> {
        let mut read = 0;
        let mut failures = Vec::new();
        if let Some(part) = &self.stored {
            let mut logged_at = Instant::now();
            for image in part.reader.span(part.since, part.until).only(counters) {
                let image = match image {
                    Ok(image) => image,
                    Err(error) => {
                        failures.push(error);
                        continue;
                    }
                };
                let ports = image.topology.len();
                if read == 0 && part.images * ports > SLOW_PORT_SAMPLES {
                    tracing::info!(
                        "reading {} sweeps of {ports} ports; --since makes the span shorter",
                        part.images
                    );
                }
                visit(&image);
                read += 1;
                if logged_at.elapsed() > PROGRESS_EVERY {
                    tracing::info!("read {read} of {} sweeps", part.images);
                    logged_at = Instant::now();
                }
            }
        }
        for image in &self.in_memory {
            visit(image);
            read += 1;
        }
        if let Some(error) = failures.first() {
            if read == 0 {
                return Err(ApiError::failed(error.to_string()));
            }
            let count = failures.len();
            self.notes
                .push(format!("{count} file(s) were passed over: {error}"));
        }
        Ok(())
    }
}

/// Drops the oldest of `starts` that are over the limit, and gives a note. A span whose start the user
/// chose is refused instead.
fn shorten(
    starts: &mut Vec<Timestamp>,
    limit: usize,
    span: Span,
) -> Result<Option<String>, QueryError> {
    if starts.len() <= limit {
        return Ok(None);
    }
    let words = format!(
        "an agent reads at most {limit} stored sweeps of this fabric at once, and the span has {}",
        starts.len()
    );
    if span.since.is_some() {
        let message = format!("{words}; shorten it, or use --store");
        return Err(QueryError::InvalidParameter(message));
    }
    starts.drain(..starts.len() - limit);
    Ok(Some(format!("{words}; --store reads them all")))
}
