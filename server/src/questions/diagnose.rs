//! `diagnose`: the findings of a span.

use std::sync::Arc;

use analyzers::HostList;
use analyzers::diagnose::{Finding, Outcome, Selection, Severity, answer_rows, blind_spots};
use analyzers::jobs::{Blame, Placement, with_blame};
use analyzers::query::{Parameters, QueryError, Span};
use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use model::table::{Value, sorted_by_key};
use model::{At, Image, notes};

use crate::fabrics::{self, Share};
use crate::findings::{SpanFindings, stale_data};
use crate::jobs::JobParameters;
use crate::{ApiError, Archive, Question};

struct Diagnose {
    span: Span,
    hosts: Option<HostList>,
    jobs: JobParameters,
}

/// The sweeps that one fabric's findings rest on.
struct Read {
    fabric: String,
    sweeps: usize,
    since: Timestamp,
    until: Timestamp,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(Diagnose {
        span: given.span()?,
        hosts: given.parsed("hosts")?,
        jobs: JobParameters::parse(given)?,
    }))
}

impl Question for Diagnose {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        self.answer_for_all(&[archive])
    }

    fn covers_every_fabric(&self) -> bool {
        true
    }

    fn answer_for_all(&self, archives: &[&dyn Archive]) -> Result<RecordBatch, ApiError> {
        let target = self.jobs.target(archives, self.span)?;
        let span = target.as_ref().map_or(self.span, |job| job.span);
        let hosts = target
            .as_ref()
            .map(|job| &job.hosts)
            .or(self.hosts.as_ref());
        let mut all_read = Vec::new();
        let rows = fabrics::of_each(archives, |archive| {
            let (share, read) = self.of_fabric(archives, archive, span, hosts)?;
            all_read.push(read);
            Ok(share)
        })?;

        let mut rows = sorted_by_key(&rows, |row| rank(&rows, row));
        let since = all_read
            .iter()
            .map(|read| read.since)
            .min()
            .unwrap_or_default();
        let until = all_read
            .iter()
            .map(|read| read.until)
            .max()
            .unwrap_or_default();
        let sweeps: usize = all_read.iter().map(|read| read.sweeps).sum();
        let about = [
            ("sweeps", sweeps.to_string()),
            ("since", since.to_string()),
            ("until", until.to_string()),
            ("fabrics", all_read.len().to_string()),
        ];
        for (key, value) in about {
            rows.schema_metadata_mut().insert(key.to_owned(), value);
        }
        let latest_start = all_read.iter().map(|read| read.since).max();
        let is_behind = |read: &&Read| {
            Some(read.until) < latest_start && until.duration_since(read.until).as_mins() >= 5
        };
        let behind = all_read.iter().filter(is_behind).map(|read| {
            format!(
                "the fabric {} has no sweep after {:.0}",
                read.fabric, read.until
            )
        });
        let of_job = target.into_iter().flat_map(|job| job.chosen.notes);
        Ok(notes::add(rows, of_job.chain(behind)))
    }

    /// Without a start of its own, it reads no samples.
    fn is_slow(&self) -> bool {
        self.span.since.is_some() || self.span.until != At::NEWEST || self.jobs.id.is_some()
    }
}

/// An `info` finding that became part of another was never acted on, and would show one fault twice.
fn is_superseded_hint(finding: &Finding) -> bool {
    let outcome = finding.closing.as_ref().map(|closing| closing.outcome);
    finding.report.severity == Severity::Info && outcome == Some(Outcome::Explained)
}

/// Open before closed, and then by severity, as within each fabric.
fn rank(rows: &RecordBatch, row: usize) -> f64 {
    let is = |column: &str, text: &str| Value::of(&rows[column], row) == Value::Text(text);
    let severity = Severity::ALL
        .iter()
        .position(|of| is("severity", of.name()));
    (usize::from(is("state", "closed")) * Severity::ALL.len() + severity.unwrap_or(0)) as f64
}

impl Diagnose {
    fn of_fabric(
        &self,
        archives: &[&dyn Archive],
        archive: &dyn Archive,
        span: Span,
        hosts: Option<&HostList>,
    ) -> Result<(Share, Read), ApiError> {
        let mut found = SpanFindings::of(archive, span)?;
        let (since, until) = match found.starts[..] {
            [] => archive.bounds(span)?,
            [first, .., last] => (first, last),
            [only] => (only, only),
        };
        if let (Some(_), Some(At::Time(job_start))) = (&self.jobs.id, span.since) {
            found.note_late_watch(job_start);
        }
        if span.until == At::NEWEST {
            let period = match found.starts[..] {
                [.., before, last] => last.duration_since(before),
                _ => SignedDuration::ZERO,
            };
            found.notes.extend(stale_data(archive, until, period));
        }
        // Hosts go by the topology at the span's end.
        let end = match found.starts.last() {
            Some(&last) if span.until != At::NEWEST => At::Time(last),
            _ => At::NEWEST,
        };
        let mut unmatched = Vec::new();
        if let Some(hosts) = hosts {
            unmatched = select(archive, &archive.image(end)?, hosts, &mut found)?;
        }
        let findings = &mut found.snapshot.findings;
        findings.retain(|of| !is_superseded_hint(of));
        findings.sort_by(|a, b| a.worst_first(b));

        let mut blames = vec![Blame::default(); findings.len()];
        if findings.iter().any(|finding| Blame::concerns(finding))
            && let Some(jobs) = self.jobs.during(archives, since, until)?
        {
            let placement = Placement::new(jobs.jobs);
            blames = Blame::of(findings, &archive.image(end)?.topology, &placement, since);
            found.notes.extend(jobs.notes);
        }
        let rows = with_blame(&answer_rows(findings), &blames);
        let link_quality = found.snapshot.link_quality_note();
        let all_notes = found.notes.into_iter().chain(found.snapshot.blind_spots);
        let share = Share {
            rows: notes::add(rows, all_notes.chain(link_quality)),
            unmatched,
        };
        let read = Read {
            fabric: archive.fabric().to_owned(),
            sweeps: found.starts.len(),
            since,
            until,
        };
        Ok((share, read))
    }
}

/// Keeps the findings that concern `hosts`, and returns the hosts that match nothing.
fn select(
    archive: &dyn Archive,
    image: &Arc<Image>,
    hosts: &HostList,
    found: &mut SpanFindings,
) -> Result<Vec<String>, ApiError> {
    let index = archive.hosts(&image.topology);
    let selection = Selection::new(hosts, &index, &found.snapshot);
    if let Some(words) = selection
        .unmatched_words()
        .filter(|_| selection.matches_nothing())
    {
        return Err(QueryError::UnknownHosts(words).into());
    }
    let snapshot = &mut found.snapshot;
    snapshot.findings.retain(|of| selection.includes(of));
    let keys = image.topology.keys();
    snapshot.blind_spots = blind_spots(image, |row| selection.has_port(keys[row]));
    Ok(selection.unmatched.into_iter().map(str::to_owned).collect())
}
