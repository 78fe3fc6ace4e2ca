//! `offenders`: the links, hosts and switches with the most findings.

use analyzers::diagnose::{Kind, Offender, offenders};
use analyzers::query::{Page, Parameters, QueryError, Span};
use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use model::table::{Value, sorted_by_key};
use model::{At, notes};

use crate::findings::recorded_findings;
use crate::{ApiError, Archive, Question, fabrics};

/// The length of a span whose start is not given.
const DEFAULT_SPAN: SignedDuration = SignedDuration::from_hours(30 * 24);

struct Offenders {
    span: Span,
    by: Option<Offender>,
    kinds: Vec<Kind>,
    page: Page,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let kinds = given
        .all("kind")
        .into_iter()
        .flat_map(|list| list.split(','));
    Ok(Box::new(Offenders {
        kinds: kinds
            .map(|kind| kind.trim().parse())
            .collect::<Result<_, _>>()?,
        span: given.span()?,
        by: given.parsed("by")?,
        page: given.page()?,
    }))
}

impl Question for Offenders {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        self.answer_for_all(&[archive])
    }

    fn covers_every_fabric(&self) -> bool {
        true
    }

    fn answer_for_all(&self, archives: &[&dyn Archive]) -> Result<RecordBatch, ApiError> {
        let rows = fabrics::of_each(archives, |archive| {
            Ok(of_fabric(archive, self.span, self.by, &self.kinds)?.into())
        })?;
        let counts = &rows["findings"];
        let rows = sorted_by_key(&rows, |row| -Value::of(counts, row).number());
        Ok(self.page.cut(rows))
    }

    fn is_slow(&self) -> bool {
        true
    }
}

/// It goes by the recorded findings alone, and so reads no samples however long the span is.
pub fn of_fabric(
    archive: &dyn Archive,
    span: Span,
    by: Option<Offender>,
    kinds: &[Kind],
) -> Result<RecordBatch, ApiError> {
    let (mut since, until) = archive.bounds(span)?;
    if span.since.is_none() {
        since = until.checked_sub(DEFAULT_SPAN).unwrap_or(Timestamp::MIN);
    }
    let current = archive.detector()?;
    let Some(watched_since) = current.watched_since.filter(|&began| began <= until) else {
        let message = "no findings are recorded for that span; `diagnose` reads its sweeps instead";
        return Err(QueryError::UnknownImage(message.to_owned()).into());
    };
    let end = (span.until != At::NEWEST).then_some(until);
    let (findings, more_notes) = recorded_findings(archive, &current, since, end)?;
    let first = since.max(watched_since);
    let mut words = format!("this counts the findings from {first:.0} to {until:.0}");
    if since < watched_since {
        words += "; none are recorded before that";
    }
    let rows = offenders(&findings, by, kinds);
    Ok(notes::add(rows, [words].into_iter().chain(more_notes)))
}
