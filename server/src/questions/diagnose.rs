//! `diagnose`: the findings of a span.

use analyzers::HostList;
use analyzers::diagnose::{Finding, Outcome, Selection, Severity, answer_rows, blind_spots};
use analyzers::query::{Parameters, Span};
use arrow::array::RecordBatch;
use model::{At, notes};

use crate::findings::SpanFindings;
use crate::{ApiError, Archive, Question};

struct Diagnose {
    span: Span,
    hosts: Option<HostList>,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(Diagnose {
        span: given.span()?,
        hosts: given.parsed("hosts")?,
    }))
}

impl Question for Diagnose {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let mut found = SpanFindings::of(archive, self.span)?;
        if let Some(hosts) = &self.hosts {
            self.select(archive, hosts, &mut found)?;
        }
        let SpanFindings {
            mut snapshot,
            starts,
            notes,
        } = found;
        snapshot.findings.retain(|of| !is_superseded_hint(of));
        snapshot.findings.sort_by(|a, b| a.worst_first(b));
        let mut rows = answer_rows(&snapshot.findings);
        let (since, until) = match starts[..] {
            [] => archive.bounds(self.span)?,
            _ => (starts[0], starts[starts.len() - 1]),
        };
        let about = [
            ("sweeps", starts.len().to_string()),
            ("since", since.to_string()),
            ("until", until.to_string()),
        ];
        for (key, value) in about {
            rows.schema_metadata_mut().insert(key.to_owned(), value);
        }
        let link_quality = snapshot.link_quality_note();
        let notes = notes.into_iter().chain(snapshot.blind_spots);
        Ok(notes::add(rows, notes.chain(link_quality)))
    }

    /// Without a start of its own, it reads no samples.
    fn is_slow(&self) -> bool {
        self.span.since.is_some() || self.span.until != At::NEWEST
    }
}

/// An `info` finding that became part of another was never acted on, and would show one fault twice.
fn is_superseded_hint(finding: &Finding) -> bool {
    let outcome = finding.closing.as_ref().map(|closing| closing.outcome);
    finding.report.severity == Severity::Info && outcome == Some(Outcome::Explained)
}

impl Diagnose {
    /// Keeps the findings that concern `hosts`, by the topology at the span's end.
    fn select(
        &self,
        archive: &dyn Archive,
        hosts: &HostList,
        found: &mut SpanFindings,
    ) -> Result<(), ApiError> {
        let at = match found.starts.last() {
            Some(&last) if self.span.until != At::NEWEST => At::Time(last),
            _ => At::NEWEST,
        };
        let image = archive.image(at)?;
        let index = archive.hosts(&image.topology);
        let selection = Selection::new(hosts, &index, &found.snapshot);
        match selection.unmatched_words() {
            Some(words) if selection.matches_nothing() => {
                let message = format!("{words}; `pa nodes` lists the names");
                return Err(ApiError::new("unknown_port", message));
            }
            words => found.notes.extend(words),
        }
        let snapshot = &mut found.snapshot;
        snapshot.findings.retain(|of| selection.includes(of));
        let keys = image.topology.keys();
        snapshot.blind_spots = blind_spots(&image, |row| selection.has_port(keys[row]));
        Ok(())
    }
}
