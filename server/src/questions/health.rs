//! `health`: a verdict for each host.

use std::collections::HashSet;
use std::sync::Arc;

use analyzers::HostList;
use analyzers::diagnose::{Health, Outcome, Snapshot, Verdict};
use analyzers::query::{Parameters, Span};
use arrow::array::{AsArray, RecordBatch};
use jiff::SignedDuration;
use model::table::picked;
use model::{At, Image, notes};

use crate::findings::{SpanFindings, stale_data};
use crate::jobs::JobParameters;
use crate::{ApiError, Archive, Question, fabrics};

/// The verdicts of so few hosts take less time than handing them to another thread.
const FEW_HOSTS: usize = 64;

struct HealthAt {
    at: At,
    hosts: Option<HostList>,
    jobs: JobParameters,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(HealthAt {
        at: given.at()?,
        hosts: given.parsed("hosts")?,
        jobs: JobParameters::parse_for_one(given)?,
    }))
}

impl Question for HealthAt {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        self.answer_for_all(&[archive])
    }

    fn covers_every_fabric(&self) -> bool {
        true
    }

    fn answer_for_all(&self, archives: &[&dyn Archive]) -> Result<RecordBatch, ApiError> {
        let mut span = Span {
            since: None,
            until: self.at,
        };
        let target = self.jobs.target(archives, span)?;
        if let Some(job) = target.as_ref().filter(|_| self.at == At::NEWEST) {
            span = job.span;
        }
        let hosts = target
            .as_ref()
            .map(|job| &job.hosts)
            .or(self.hosts.as_ref());
        let mut is_absent = Vec::new();
        let rows = fabrics::of_each(archives, |archive| {
            let (rows, absent) = of_fabric(archive, span, hosts)?;
            is_absent.extend(absent);
            Ok(rows.into())
        })?;
        let rows = if archives.len() > 1 {
            merged(&rows, &is_absent)
        } else {
            rows
        };
        Ok(notes::add(
            rows,
            target.into_iter().flat_map(|job| job.chosen.notes),
        ))
    }

    fn is_instant(&self) -> bool {
        let is_few = |hosts: &HostList| hosts.hosts().nth(FEW_HOSTS).is_none();
        self.at == At::NEWEST && self.hosts.as_ref().is_some_and(is_few)
    }
}

/// The verdicts at the span's end, and for each whether the fabric lacks that host. If the span has a
/// start, every fault from then on counts.
fn of_fabric(
    archive: &dyn Archive,
    span: Span,
    hosts: Option<&HostList>,
) -> Result<(RecordBatch, Vec<bool>), ApiError> {
    let at = span.until;
    let (image, far_from_asked) = archive.image_with_notes(at)?;
    let mut notes = Vec::new();
    let snapshot = if at == At::NEWEST && span.since.is_none() && archive.live().is_some() {
        archive.detector()?
    } else {
        let started = image.info.started;
        let since = span.since.map(|since| archive.time_of(since)).transpose()?;
        let span = Span {
            since: since.map(|since| At::Time(since.min(started))),
            until: if at == At::NEWEST {
                at
            } else {
                At::Time(started)
            },
        };
        let mut found = SpanFindings::of(archive, span)?;
        if let Some(job_start) = since {
            found.note_late_watch(job_start);
        }
        if since.is_some() && reopen(&mut found.snapshot) {
            let words = "a fault at any time of the job counts, even if it closed before the end";
            found.notes.push(words.to_owned());
        }
        notes = found.notes;
        Arc::new(found.snapshot)
    };
    let doubt = match at {
        At::NEWEST => staleness(archive, &image, &snapshot),
        _ => far_from_asked.into_iter().next(),
    };
    let health = Health {
        image: &image,
        index: &archive.hosts(&image.topology),
        snapshot: &snapshot,
        doubt,
    };
    let rows = health.rows(hosts);
    if rows.num_rows() == 0 {
        let message = "the fabric has no hosts; `pa nodes` lists its nodes";
        return Err(ApiError::new("unknown_port", message));
    }
    let names = rows["host"].as_string::<i32>().iter().flatten();
    let is_absent = names
        .map(|host| hosts.is_some() && health.lacks(host))
        .collect();
    Ok((notes::add(rows, notes), is_absent))
}

/// Makes the closed findings count as open, but for those that were no fault. False if there are none.
fn reopen(snapshot: &mut Snapshot) -> bool {
    let mut findings = snapshot.findings.clone();
    let mut has_any = false;
    for finding in &mut findings {
        if finding
            .closing
            .as_ref()
            .is_some_and(|of| of.outcome != Outcome::Explained)
        {
            Arc::make_mut(finding).closing = None;
            has_any = true;
        }
    }
    *snapshot = snapshot.with_findings(findings);
    has_any
}

/// Several fabrics' rows, worst first. A host has a row for each fabric that it is on, or else one.
fn merged(rows: &RecordBatch, is_absent: &[bool]) -> RecordBatch {
    let hosts = rows["host"].as_string::<i32>();
    let verdicts = rows["verdict"].as_string::<i32>();
    let (absent, mut kept): (Vec<usize>, Vec<usize>) =
        (0..rows.num_rows()).partition(|&row| is_absent[row]);
    let mut listed: HashSet<&str> = kept.iter().map(|&row| hosts.value(row)).collect();
    kept.extend(
        absent
            .into_iter()
            .filter(|&row| listed.insert(hosts.value(row))),
    );
    let worst_first = [Verdict::Unhealthy, Verdict::Unknown, Verdict::Healthy];
    kept.sort_by_key(|&row| {
        let rank = worst_first
            .iter()
            .position(|of| of.name() == verdicts.value(row));
        (rank, hosts.value(row))
    });
    picked(rows, kept)
}

/// Why the newest sweep says nothing of the present, if it does not.
pub fn staleness(archive: &dyn Archive, image: &Image, snapshot: &Snapshot) -> Option<String> {
    if archive.live().is_some() && snapshot.watched_since.is_none() {
        return Some("no sweep has been judged yet".to_owned());
    }
    let period = SignedDuration::from_micros(image.info.period_us.max(image.info.duration_us));
    let judged = snapshot.judged_at.unwrap_or(image.info.started);
    stale_data(archive, judged.min(image.info.started), period)
}
