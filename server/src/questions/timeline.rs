//! `timeline`: the whole fabric's traffic and missing ports over time. It reads no samples.

use analyzers::query::{Parameters, QueryError, Span, timeline};
use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use model::{At, notes};

use super::pa_span::every;
use crate::{ApiError, Archive, Question};

/// The steps that a chart has at most.
const STEPS: i32 = 300;
/// From a minute on, these are multiples of the usual rollups.
const STEP_SECONDS: [i64; 16] = [
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10_800, 21_600, 86_400,
];

/// A round length for the steps of a chart, which is no shorter than the sweeps' period.
pub fn step_for(length: SignedDuration, period: SignedDuration) -> SignedDuration {
    let least = period.max(length / STEPS);
    let fractions = [100, 250, 500].map(SignedDuration::from_millis);
    let mut steps = (fractions.into_iter()).chain(STEP_SECONDS.map(SignedDuration::from_secs));
    steps
        .find(|&step| step >= least)
        .unwrap_or(SignedDuration::from_hours(24))
}

struct Timeline {
    span: Span,
    every: Option<SignedDuration>,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(Timeline {
        span: given.span()?,
        every: every(given)?,
    }))
}

impl Question for Timeline {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let (since, until) = archive.bounds(self.span)?;
        let mut sweeps = archive.live().map_or(Vec::new(), |live| live.summaries());
        let oldest_in_memory = sweeps.first().map_or(Timestamp::MAX, |of| of.started);
        let mut notes = Vec::new();
        if since < oldest_in_memory
            && let Some(reader) = archive.store()?
        {
            let mut stored = reader.summaries(since, until.min(oldest_in_memory))?;
            stored
                .sweeps
                .retain(|sweep| sweep.started < oldest_in_memory);
            sweeps.splice(..0, stored.sweeps);
            notes.extend(
                stored
                    .damaged
                    .first()
                    .map(|error| format!("sweeps may be missing: {error}")),
            );
            notes.extend(
                stored
                    .is_sampled
                    .then(|| "the traffic is that of a sample of the sweeps".to_owned()),
            );
        }
        sweeps.retain(|sweep| (since..=until).contains(&sweep.started));
        let (Some(first), Some(last)) = (sweeps.first(), sweeps.last()) else {
            let newest = archive.newest_start()?;
            let message = format!(
                "no sweep began from {since:.0} to {until:.0}; the newest is of {newest:.0}"
            );
            return Err(QueryError::UnknownImage(message).into());
        };
        // An agent's first sweep has no traffic either.
        let mut with_traffic = sweeps
            .iter()
            .enumerate()
            .filter(|(_, of)| !of.bytes_per_second.is_nan());
        if let Some((2.., sweep)) = with_traffic.next() {
            notes.push(format!(
                "the traffic before {:.0} is not kept for each sweep; `pa traffic --every` reads it from the rollups",
                sweep.started
            ));
        }
        let period = SignedDuration::from_micros(last.period_us);
        let every = (self.every)
            .unwrap_or_else(|| step_for(last.started.duration_since(first.started), period));
        let mut rows = timeline(&sweeps, every);
        let about = [
            ("fabric", archive.fabric().to_owned()),
            ("since", since.to_string()),
            ("until", until.to_string()),
            ("every", format!("{every:#}")),
        ];
        for (key, value) in about {
            rows.schema_metadata_mut().insert(key.to_owned(), value);
        }
        Ok(notes::add(rows, notes))
    }

    fn is_slow(&self) -> bool {
        self.span.since.is_some() || self.span.until != At::NEWEST
    }
}
