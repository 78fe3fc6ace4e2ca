//! `health`: a verdict for each host.

use std::sync::Arc;

use analyzers::HostList;
use analyzers::diagnose::{Health, Snapshot};
use analyzers::query::{Parameters, Span};
use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use model::{At, Image, notes};

use crate::findings::SpanFindings;
use crate::{ApiError, Archive, Question};

/// A sweep is stale when three periods and this much have passed since it began.
const GRACE: SignedDuration = SignedDuration::from_secs(10);
/// A store is behind its agent by up to this much more.
const COMMIT_DELAY: SignedDuration = SignedDuration::from_secs(60);
/// The verdicts of so few hosts take less time than handing them to another thread.
const FEW_HOSTS: usize = 64;

struct HealthAt {
    at: At,
    hosts: Option<HostList>,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    Ok(Box::new(HealthAt {
        at: given.at()?,
        hosts: given.parsed("hosts")?,
    }))
}

impl Question for HealthAt {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let (image, far_from_asked) = archive.image_with_notes(self.at)?;
        let mut notes = Vec::new();
        let snapshot = if self.at == At::NEWEST && archive.live().is_some() {
            archive.detector()?
        } else {
            let until = match self.at {
                At::NEWEST => At::NEWEST,
                _ => At::Time(image.info.started),
            };
            let found = SpanFindings::of(archive, Span { since: None, until })?;
            notes = found.notes;
            Arc::new(found.snapshot)
        };
        let doubt = match self.at {
            At::NEWEST => staleness(archive, &image, &snapshot),
            _ => far_from_asked.into_iter().next(),
        };
        let health = Health {
            image: &image,
            index: &archive.hosts(&image.topology),
            snapshot: &snapshot,
            doubt,
        };
        let rows = health.rows(self.hosts.as_ref());
        if rows.num_rows() == 0 {
            let message = "the fabric has no hosts; `pa nodes` lists its nodes";
            return Err(ApiError::new("unknown_port", message));
        }
        Ok(notes::add(rows, notes))
    }

    fn is_instant(&self) -> bool {
        let is_few = |hosts: &HostList| hosts.hosts().nth(FEW_HOSTS).is_none();
        self.at == At::NEWEST && self.hosts.as_ref().is_some_and(is_few)
    }
}

/// Why the newest sweep says nothing of the present, if it does not.
fn staleness(archive: &dyn Archive, image: &Image, snapshot: &Snapshot) -> Option<String> {
    if archive.live().is_some() && snapshot.watched_since.is_none() {
        return Some("no sweep has been judged yet".to_owned());
    }
    let period = SignedDuration::from_micros(image.info.period_us.max(image.info.duration_us));
    let mut patience = period.saturating_mul(3).saturating_add(GRACE);
    if archive.live().is_none() {
        patience = patience.saturating_add(COMMIT_DELAY);
    }
    let judged = snapshot.judged_at.unwrap_or(image.info.started);
    let age = Timestamp::now().duration_since(judged.min(image.info.started));
    (age > patience).then(|| {
        format!(
            "the data is stale: the last sweep was {} s ago",
            age.as_secs()
        )
    })
}
