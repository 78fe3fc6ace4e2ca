//! `close`: a user's word that findings are repaired, or that their hardware is retired.

use analyzers::diagnose::{Outcome, answer_rows};
use analyzers::query::Parameters;
use arrow::array::RecordBatch;

use super::silence::{reason, watcher};
use crate::{ApiError, Archive, Question};

struct Close {
    ids: Vec<String>,
    outcome: Outcome,
    reason: Option<String>,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let ids = given.all("id").into_iter();
    let mut ids: Vec<String> = ids.map(|id| id.trim().to_ascii_lowercase()).collect();
    ids.sort_unstable();
    ids.dedup();
    if ids.is_empty() {
        return Err("close needs the id of a finding; diagnose shows it".to_owned());
    }
    let outcome = match given.text("as")? {
        Some("repaired") => Outcome::Repaired,
        Some("retired") => Outcome::Retired,
        _ => return Err("close needs as, which is repaired or retired".to_owned()),
    };
    Ok(Box::new(Close {
        ids,
        outcome,
        reason: reason(given)?,
    }))
}

impl Question for Close {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let closed = watcher(archive)?.change(|detector| {
            let snapshot = detector.snapshot();
            let is_open = |id: &&String| snapshot.open().any(|finding| finding.id == **id);
            if let Some(id) = self.ids.iter().find(|id| !is_open(id)) {
                let message = format!(
                    "no open finding has the id {id:?}, so none was closed; diagnose shows the ids"
                );
                return Err(ApiError::new("unknown_finding", message));
            }
            let close = |id: &String| detector.close(id, self.outcome, self.reason.clone());
            Ok(Vec::from_iter(self.ids.iter().filter_map(close)))
        })?;
        Ok(answer_rows(&closed))
    }

    fn changes_state(&self) -> bool {
        true
    }
}
