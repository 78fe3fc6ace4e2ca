//! The findings of a span: those that an agent recorded, or else those of its samples.

use std::collections::HashMap;
use std::sync::Arc;

use analyzers::diagnose::{Detector, Finding, Records, Settings, Snapshot, findings_of};
use analyzers::query::Span;
use arrow::array::{Array, RecordBatch};
use jiff::{SignedDuration, Timestamp};
use model::tables::{DETECTOR_STATE, FINDINGS, SILENCES};
use model::{At, Status};
use store::{Reader, StoreError};

use super::archive::staleness;
use super::{ApiError, Archive};

/// A finding's row is stored with a sweep that may be this much later than the one that showed it.
const ROW_DELAY: SignedDuration = SignedDuration::from_mins(1);
/// A fault from before the recording began is followed in the samples for this much longer, which is time
/// enough for any rule to close it.
const HANDOVER: SignedDuration = SignedDuration::from_hours(25);

/// A sweep is stale when three periods and this much have passed since it began.
const GRACE: SignedDuration = SignedDuration::from_secs(10);
/// A store is behind its agent by up to this much more.
const COMMIT_DELAY: SignedDuration = SignedDuration::from_secs(60);

/// Says so if the newest sweep, which began at `started`, is too old to speak for the present.
pub(super) fn stale_data(
    archive: &dyn Archive,
    started: Timestamp,
    period: SignedDuration,
) -> Option<String> {
    let mut patience = period.saturating_mul(3).saturating_add(GRACE);
    if archive.live().is_none() {
        patience = patience.saturating_add(COMMIT_DELAY);
    }
    let age = SignedDuration::from_secs(Timestamp::now().duration_since(started).as_secs());
    (age > patience).then(|| format!("the data is stale: the last sweep was {age:#} ago"))
}

pub(super) struct SpanFindings {
    /// With the findings that were open at any time of the span, each as it was at the span's end.
    pub snapshot: Snapshot,
    /// The starts of the span's images.
    pub starts: Vec<Timestamp>,
    pub notes: Vec<String>,
}

/// What a store says of its detector at `time`, without the findings.
pub(super) fn stored_state(
    reader: &Reader,
    time: Timestamp,
    until: Timestamp,
) -> Result<Snapshot, ApiError> {
    let records = Records {
        findings: RecordBatch::new_empty(FINDINGS.schema()),
        silences: reader.latest(&SILENCES, time, until)?.batch,
        state: reader.latest(&DETECTOR_STATE, time, until)?.batch,
    };
    Ok(Detector::resume(Settings::default(), &records).snapshot())
}

impl SpanFindings {
    pub fn of(archive: &dyn Archive, span: Span) -> Result<SpanFindings, ApiError> {
        let (since, until) = archive.bounds(span)?;
        let current = archive.detector()?;
        let Some(watched_since) = current.watched_since.filter(|&began| began <= until) else {
            return from_samples(archive, span);
        };
        let newest = archive.newest_start()?;
        if since > newest {
            // This fails, and says when the newest sweep was.
            return from_samples(archive, span);
        }
        let mut found = recorded(archive, span, &current, (since, until))?;
        if found
            .starts
            .first()
            .is_none_or(|&first| first >= watched_since)
        {
            return Ok(found);
        }
        if span.since.is_none() {
            found.starts.retain(|&start| start >= watched_since);
            found.notes.push(format!(
                "findings are recorded from {watched_since:.0} on; with an earlier --since, the \
                 sweeps before that are diagnosed too"
            ));
            return Ok(found);
        }
        let handover = watched_since.checked_add(HANDOVER).unwrap_or(until);
        let earlier = Span {
            since: span.since,
            until: At::Time(until.min(handover)),
        };
        found.add_earlier(from_samples(archive, earlier)?, watched_since);
        Ok(found)
    }

    /// Adds a note if nothing was swept for a while after a job's start.
    pub fn note_late_watch(&mut self, job_start: Timestamp) {
        let period = match self.starts[..] {
            [first, second, ..] => second.duration_since(first),
            _ => SignedDuration::ZERO,
        };
        let began = self
            .starts
            .first()
            .into_iter()
            .chain(&self.snapshot.watched_since);
        if let Some(began) = began.min()
            && began.duration_since(job_start) > period.saturating_mul(3).saturating_add(GRACE)
        {
            self.notes.push(format!(
                "nothing is known of the job from its start at {job_start:.0} until the first \
                 sweep, at {began:.0}"
            ));
        }
    }

    /// Adds the findings from before the recording. One that went on into it is the recorded one.
    fn add_earlier(&mut self, earlier: SpanFindings, watched_since: Timestamp) {
        let findings = &mut self.snapshot.findings;
        let mut first_of_subject = HashMap::new();
        for (at, finding) in findings.iter().enumerate() {
            let first = first_of_subject.entry(finding.subject).or_insert(at);
            if finding.since < findings[*first].since {
                *first = at;
            }
        }
        for old in earlier.snapshot.findings {
            let overlaps = |&&at: &&usize| {
                (old.closing.as_ref()).is_none_or(|closing| closing.time >= findings[at].since)
            };
            match first_of_subject.get(&old.subject).filter(overlaps) {
                _ if old.since >= watched_since => {}
                Some(&at) => Arc::make_mut(&mut findings[at]).since = old.since,
                None => findings.push(old),
            }
        }
        self.notes.extend(earlier.notes);
    }
}

fn recorded(
    archive: &dyn Archive,
    span: Span,
    current: &Snapshot,
    (since, until): (Timestamp, Timestamp),
) -> Result<SpanFindings, ApiError> {
    let mut notes = Vec::new();
    let follows = span.until == At::NEWEST;
    let rows_until = match until.checked_add(ROW_DELAY) {
        Ok(time) if !follows => time,
        _ => Timestamp::MAX,
    };
    let is_recent = rows_until >= archive.newest_start()?;
    let is_in_memory = is_recent && current.complete_since.is_some_and(|from| from <= since);
    let store = archive.store()?.filter(|_| !is_in_memory);

    let mut snapshot = current.with_findings(Vec::new());
    let mut by_id: HashMap<String, Arc<Finding>> = HashMap::new();
    if let Some(reader) = &store {
        let found = reader.latest(&FINDINGS, since, rows_until)?;
        notes.extend(found.coverage.damaged.first().map(damage_words));
        let findings = findings_of(&found.batch).into_iter();
        by_id.extend(findings.map(|finding| (finding.id.clone(), finding)));
        if !is_recent {
            let then = stored_state(reader, until, rows_until)?;
            snapshot.blind_spots = then.blind_spots;
            snapshot.unreadable_links = then.unreadable_links;
        }
        if let Some(seconds) = reader.coarsest_seconds(since, until)? {
            notes.push(format!(
                "rollups of {seconds} s are all that is left of some of these sweeps; the findings \
                 were recorded from the single sweeps"
            ));
        }
    } else {
        notes.extend(forgotten_words(current, since));
    }
    if is_recent || store.is_none() {
        let findings = current.findings.iter().cloned();
        by_id.extend(findings.map(|finding| (finding.id.clone(), finding)));
    }

    let starts = archive.starts(since, until)?;
    match starts.last() {
        None => notes.push("no sweep of this span is stored".to_owned()),
        // Only its image tells a sweep's period, and that is not read for a gap too short to matter.
        Some(&last) if span.until.staleness(Timestamp::now(), last, 0).is_some() => {
            let image = archive.image(At::Time(last)).ok();
            notes.extend(image.and_then(|image| staleness(span.until, &image.info)));
        }
        Some(_) => {}
    }
    let last = starts.last().copied();
    let end = (!follows).then_some(until);
    let within = |finding| as_at_end(finding, since, end, last);
    snapshot.findings = by_id.into_values().filter_map(within).collect();
    Ok(SpanFindings {
        snapshot,
        starts,
        notes,
    })
}

/// The recorded findings that were open at any time from `since` on, and notes on those that may be missing.
/// Unlike [`SpanFindings::of`] it looks at no sweep. `current` is what the archive's detector knows.
pub(super) fn recorded_findings(
    archive: &dyn Archive,
    current: &Snapshot,
    since: Timestamp,
    end: Option<Timestamp>,
) -> Result<(Vec<Arc<Finding>>, Vec<String>), ApiError> {
    let mut notes = Vec::new();
    let mut findings = Vec::new();
    match archive.store()? {
        Some(reader) => {
            let until = end.and_then(|end| end.checked_add(ROW_DELAY).ok());
            let found = reader.latest(&FINDINGS, since, until.unwrap_or(Timestamp::MAX))?;
            notes.extend(found.coverage.damaged.first().map(damage_words));
            findings = findings_of(&found.batch);
        }
        None => notes.extend(forgotten_words(current, since)),
    }
    let all = findings.into_iter().chain(current.findings.iter().cloned());
    let by_id = HashMap::<_, _>::from_iter(all.map(|finding| (finding.id.clone(), finding)));
    let within = |finding| as_at_end(finding, since, end, None);
    Ok((by_id.into_values().filter_map(within).collect(), notes))
}

fn damage_words(error: &StoreError) -> String {
    format!("findings may be missing: {error}")
}

/// For an agent without a store.
fn forgotten_words(current: &Snapshot, since: Timestamp) -> Option<String> {
    let from = current.complete_since?;
    (from > since && Some(from) > current.watched_since).then(|| {
        format!(
            "findings that closed before {from:.0} are forgotten; an agent keeps them with --store"
        )
    })
}

/// A finding as it was at `end`, if it was open at any time from `since` on. `last` is the start of the
/// span's last image.
fn as_at_end(
    mut finding: Arc<Finding>,
    since: Timestamp,
    end: Option<Timestamp>,
    last: Option<Timestamp>,
) -> Option<Arc<Finding>> {
    let closed = finding.closing.as_ref().map(|closing| closing.time);
    if closed.is_some_and(|closed| closed < since) || end.is_some_and(|end| finding.since > end) {
        return None;
    }
    let own = Arc::make_mut(&mut finding);
    if let Some(end) = end {
        own.closing.take_if(|closing| closing.time > end);
        let last = last.unwrap_or(end);
        if own.until >= last {
            own.until = last;
            own.is_ongoing = own.closing.is_none();
        }
    }
    if own.is_ongoing {
        own.until = own.until.max(last.unwrap_or(own.until));
    }
    Some(finding)
}

/// Runs a new detector over the span's images.
fn from_samples(archive: &dyn Archive, span: Span) -> Result<SpanFindings, ApiError> {
    let mut window = archive.window(span)?;
    let reader = window.stored.as_ref().map(|part| Arc::clone(&part.reader));
    let mut detector = Detector::new(Settings::default());
    let mut starts = Vec::new();
    window.for_each_image(Detector::counters(), |image| {
        let samples = &image.samples;
        let has_first_readings = (0..samples.status.len())
            .any(|row| samples.interval_us.is_null(row) && samples.status[row] == Status::Ok);
        // Only single sweeps have raw counters, and without them no past errors are named.
        let readings = (reader.as_ref().filter(|_| has_first_readings))
            .and_then(|reader| reader.readings(image).ok());
        detector.add(image, readings.as_ref());
        starts.push(image.info.started);
    })?;
    let mut notes = window.notes;
    if let Some(part) = &window.stored
        && let Some(seconds) = part.reader.coarsest_seconds(part.since, part.until)?
    {
        notes.push(format!(
            "some of the span has only rollups of {seconds} s left, which hide shorter outages \
             and congestion"
        ));
    }
    Ok(SpanFindings {
        snapshot: detector.snapshot(),
        starts,
        notes,
    })
}
