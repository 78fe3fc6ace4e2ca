//! Finds the image that is some steps before or after another.

use analyzers::query::QueryError;
use jiff::{SignedDuration, Timestamp};
use model::{At, SweepInfo};

use super::{ApiError, Archive};

/// How much more history each search takes in than the one before.
const WIDENING: i32 = 16;

/// Where a step ends, and what the answer is to say about it.
pub(super) struct Landing {
    pub at: At,
    pub note: Option<String>,
}

/// `step` is not 0. It counts the images that are kept, so it crosses a restart, and a rollup is one step.
pub(super) fn step(
    archive: &dyn Archive,
    from: &SweepInfo,
    step: i64,
) -> Result<Landing, ApiError> {
    let count = usize::try_from(step.unsigned_abs()).unwrap_or(usize::MAX);
    // Listing all of a large store is slow, so the search starts with the span that most likely has it.
    let mut reach = SignedDuration::from_micros(from.period_us.max(1000).saturating_mul(step)) * 2;
    loop {
        let edge = from.started.checked_add(reach).ok();
        let mut ids = if step > 0 {
            ids_between(archive, from.started, edge.unwrap_or(Timestamp::MAX))?
        } else {
            ids_between(archive, edge.unwrap_or(Timestamp::MIN), from.started)?
        };
        ids.retain(|&id| if step > 0 { id > from.id } else { id < from.id });
        ids.sort_unstable_by_key(|id| id.abs_diff(from.id));
        ids.dedup();
        if let Some(&id) = ids.get(count - 1) {
            let distance = id.abs_diff(from.id);
            let note = (distance != step.unsigned_abs()).then(|| {
                format!(
                    "sweep {id} is {distance} sweeps from sweep {}, as not all between them are kept",
                    from.id
                )
            });
            return Ok(Landing {
                at: At::Sweep(id),
                note,
            });
        }
        if edge.is_none() {
            let side = if step > 0 { "after" } else { "before" };
            let message = format!(
                "there is no image {count} {side} sweep {}; there are {} {side} it",
                from.id,
                ids.len()
            );
            return Err(QueryError::UnknownImage(message).into());
        }
        reach = reach.saturating_mul(WIDENING);
    }
}

/// In no order, and some of them twice.
fn ids_between(
    archive: &dyn Archive,
    since: Timestamp,
    until: Timestamp,
) -> Result<Vec<u64>, ApiError> {
    let holdings = archive.holdings(since, until)?;
    let mut index = match &holdings.store {
        Some(reader) => reader.index(since, until)?,
        None => Vec::new(),
    };
    for image in &holdings.in_memory {
        index.push((image.info.id, image.info.started));
    }
    index.retain(|(_, started)| (since..=until).contains(started));
    Ok(index.into_iter().map(|(id, _)| id).collect())
}
