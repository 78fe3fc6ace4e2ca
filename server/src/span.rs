//! Answers about a span of images, from a store alone or from an agent's memory and store together.

use std::sync::Arc;
use std::time::{Duration, Instant};

use analyzers::HostList;
use analyzers::diagnose::Diagnosis;
use analyzers::query::{QueryError, Span, Survey, port_history};
use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use jiff::{SignedDuration, Timestamp};
use model::{At, Image, PortKey, SweepInfo, notes};
use store::Reader;

use super::ApiError;

const DEFAULT_SPAN: SignedDuration = SignedDuration::from_hours(1);
/// A diagnosis of more port-samples than this takes seconds, and says so.
const MUCH: usize = 20_000_000;
const PROGRESS_EVERY: Duration = Duration::from_secs(10);

/// Somewhere that keeps images.
pub(super) trait Archive {
    /// The newest image's start, and the most stored images that one answer may read.
    fn reach(&self) -> Result<(Timestamp, usize), ApiError>;

    fn image(&self, at: At) -> Result<Arc<Image>, ApiError>;

    /// Calls `read` with the store, if it is needed, and the images in memory, oldest first.
    fn span<T>(
        &self,
        since: Timestamp,
        until: Timestamp,
        read: impl FnOnce(Option<&Reader>, Vec<Arc<Image>>) -> Result<T, ApiError>,
    ) -> Result<T, ApiError>;
}

pub(super) fn answer<A: Archive>(archive: &A, survey: &Survey) -> Result<RecordBatch, ApiError> {
    match survey {
        Survey::Heat(at, heat) => {
            let image = archive.image(*at)?;
            Ok(notes::add(heat.answer(&image), staleness(*at, &image.info)))
        }
        Survey::Diagnose(span, hosts) => read(archive, *span, |past| past.diagnose(hosts.clone())),
        Survey::History(span, port) => read(archive, *span, |past| past.history(*port)),
    }
}

/// A note, if `at` is a time and the sweep that it gave is much older.
pub(super) fn staleness(at: At, found: &SweepInfo) -> Option<String> {
    at.staleness(Timestamp::now(), found.started, found.period_us)
}

/// The images of a span.
struct Past<'a> {
    /// With the starts of the first and the last image to take from it.
    store: Option<(&'a Reader, Timestamp, Timestamp)>,
    stored: usize,
    /// These follow the store's.
    in_memory: Vec<Arc<Image>>,
    notes: Vec<String>,
}

fn read<A: Archive>(
    archive: &A,
    span: Span,
    answer: impl FnOnce(Past<'_>) -> Result<RecordBatch, ApiError>,
) -> Result<RecordBatch, ApiError> {
    let (latest, most) = archive.reach()?;
    let before = |time: Timestamp, age| time.checked_sub(age).unwrap_or(Timestamp::MIN);
    let time = |at: At| match at {
        At::NEWEST => Ok(latest),
        At::Time(time) => Ok(time),
        At::Age(age) => Ok(before(Timestamp::now(), age)),
        _ => archive.image(at).map(|image| image.info.started),
    };
    let until = time(span.until)?;
    let since = span.since.map_or(Ok(before(until, DEFAULT_SPAN)), time)?;
    if since > until && span.until != At::NEWEST {
        let message = format!("since, {since:.0}, is after until, {until:.0}; swap them");
        return Err(QueryError::InvalidParameter(message).into());
    }
    archive.span(since, until, |reader, mut in_memory| {
        let oldest = in_memory.first().map_or(Timestamp::MAX, |image| image.info.started);
        in_memory.retain(|image| (since..=until).contains(&image.info.started));
        let mut index = reader.map(|reader| reader.index(since, until)).transpose()?.unwrap_or_default();
        index.retain(|&(_, started)| started < oldest);
        let mut notes = Vec::new();
        if index.len() > most {
            let words = format!(
                "an agent reads at most {most} stored sweeps of this fabric at once, and the span has {}",
                index.len()
            );
            if span.since.is_some() {
                return Err(
                    QueryError::InvalidParameter(format!("{words}; shorten it, or use --store")).into()
                );
            }
            notes.push(format!("{words}; --store reads them all"));
            index.drain(..index.len() - most);
        }
        if index.is_empty() && in_memory.is_empty() {
            let message = format!(
                "there is no sweep since {since:.0} and until {until:.0}; the newest is of {latest:.0}"
            );
            return Err(QueryError::UnknownImage(message).into());
        }
        let last = in_memory.last().map(|image| image.info.started).or(index.last().map(|entry| entry.1));
        // Only its image tells a sweep's period, and that is not read for a gap too short to matter.
        if let Some(last) = last.filter(|&last| span.until.staleness(Timestamp::now(), last, 0).is_some())
            && let Ok(image) = archive.image(At::Time(last))
        {
            notes.extend(staleness(span.until, &image.info));
        }
        let ends = index.first().zip(index.last());
        let store = reader.zip(ends).map(|(reader, (first, last))| (reader, first.1, last.1));
        answer(Past { store, stored: index.len(), in_memory, notes })
    })
}

impl Past<'_> {
    fn diagnose(mut self, hosts: Option<HostList>) -> Result<RecordBatch, ApiError> {
        let (mut diagnosis, mut told_at) = (Diagnosis::new(hosts), Instant::now());
        let stored = self.store.into_iter().flat_map(|(reader, since, until)| {
            reader.span(since, until).only(Diagnosis::counters())
        });
        let (mut read, mut failures) = (self.in_memory.len(), Vec::new());
        for (done, image) in stored.enumerate() {
            match image {
                Ok(image) => {
                    let ports = image.topology.len();
                    if done == 0 && self.stored * ports > MUCH {
                        tracing::info!(
                            "reading {} sweeps of {ports} ports; --since makes the span shorter",
                            self.stored
                        );
                    }
                    diagnosis.add(&image);
                    read += 1;
                }
                Err(error) => failures.push(error),
            }
            if told_at.elapsed() > PROGRESS_EVERY {
                tracing::info!("read {done} of {} sweeps", self.stored);
                told_at = Instant::now();
            }
        }
        self.in_memory.iter().for_each(|image| diagnosis.add(image));
        match failures.first() {
            Some(error) if read == 0 => return Err(ApiError::failed(error.to_string())),
            Some(error) => self.notes.push(format!(
                "{} file(s) were passed over: {error}",
                failures.len()
            )),
            None => {}
        }
        if diagnosis.missed_the_hosts() {
            let message =
                "no adapter's name begins with one of those hosts; `pa nodes` lists the names";
            return Err(ApiError::new("unknown_port", message));
        }
        Ok(diagnosis.table(self.notes))
    }

    fn history(self, port: PortKey) -> Result<RecordBatch, ApiError> {
        let recent = port_history(self.in_memory.iter().map(|image| &**image), port);
        let whole = match self.store {
            Some((reader, since, until)) => {
                let (stored, schema) = (reader.port_history(port, since, until)?, recent.schema());
                let columns = schema
                    .fields()
                    .iter()
                    .map(|field| stored.schema_ref().index_of(field.name()));
                (columns.collect::<Result<Vec<_>, _>>())
                    .and_then(|columns| {
                        concat_batches(&schema, [&stored.project(&columns)?, &recent])
                    })
                    .map_err(|error| ApiError::failed(error.to_string()))?
            }
            None => recent,
        };
        match whole.num_rows() {
            0 => Err(ApiError::new(
                "unknown_port",
                format!("no sweep of the span has the port {port}"),
            )),
            _ => Ok(notes::add(whole, self.notes)),
        }
    }
}
