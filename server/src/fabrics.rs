//! Makes one answer of those of several fabrics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use analyzers::diagnose::unmatched_words;
use analyzers::query::Span;
use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use jiff::Timestamp;
use model::notes;
use model::table::{stacked, with_column};

use super::{ApiError, Archive};

/// One fabric's share of an answer.
pub(super) struct Share {
    pub rows: RecordBatch,
    /// The hosts that were asked about and that this fabric lacks.
    pub unmatched: Vec<String>,
}

impl From<RecordBatch> for Share {
    fn from(rows: RecordBatch) -> Share {
        Share {
            rows,
            unmatched: Vec::new(),
        }
    }
}

/// The first and the last moment of a span on any of the fabrics. Without a start of its own, it begins an
/// hour before the latest end.
pub(super) fn bounds(
    archives: &[&dyn Archive],
    span: Span,
) -> Result<(Timestamp, Timestamp), ApiError> {
    let mut all = Vec::new();
    let mut failure = None;
    for archive in archives {
        match archive.bounds(span) {
            Ok(bounds) => all.push(bounds),
            Err(error) => failure = Some(error),
        }
    }
    let latest = all.into_iter().max_by_key(|&(_, until)| until);
    latest.ok_or_else(|| failure.expect("there is a fabric"))
}

/// The rows of each fabric in turn, with a `fabric` column and with all of their notes.
///
/// A fabric that lacks what was asked about is left out, unless all do.
pub(super) fn of_each(
    archives: &[&dyn Archive],
    mut share: impl FnMut(&dyn Archive) -> Result<Share, ApiError>,
) -> Result<RecordBatch, ApiError> {
    let mut batches = Vec::new();
    let mut all_notes = Vec::new();
    let mut refusal = None;
    let mut unmatched: Option<BTreeSet<String>> = None;
    for &archive in archives {
        let fabric = archive.fabric();
        let labelled = |note: &str| match archives.len() {
            1 => note.to_owned(),
            _ => format!("in the fabric {fabric}, {note}"),
        };
        match share(archive) {
            Ok(Share {
                rows,
                unmatched: own,
            }) => {
                all_notes.extend(notes::of(&rows).map(labelled));
                let names = StringArray::from(vec![fabric; rows.num_rows()]);
                batches.push(with_column(&rows, "fabric", Arc::new(names)));
                let own = BTreeSet::from_iter(own);
                unmatched = Some(unmatched.map_or(own.clone(), |so_far| &so_far & &own));
            }
            Err(error) if error.code.starts_with("unknown_") => {
                if error.code == "unknown_image" {
                    all_notes.push(labelled(&error.message));
                }
                refusal.get_or_insert(error);
            }
            Err(error) => return Err(ApiError::new(&error.code, labelled(&error.message))),
        }
    }
    if let Some(error) = refusal.filter(|_| batches.is_empty()) {
        return Err(error);
    }
    let mut rows = stacked(&batches);
    *rows.schema_metadata_mut() = HashMap::new().into();
    all_notes.extend(unmatched_words(&Vec::from_iter(
        unmatched.into_iter().flatten(),
    )));
    all_notes.extend(overflow_words(&rows));
    Ok(notes::add(rows, all_notes))
}

/// A large fabric sends more bytes in a few days than a column can hold.
fn overflow_words(rows: &RecordBatch) -> Option<String> {
    let mut counts = (rows.columns().iter()).filter_map(|of| of.as_primitive_opt::<Int64Type>());
    let words = "some sums stop at 2^63 - 1, or 9.2 EB, and are too small; the rates are right";
    (counts.any(|column| column.values().contains(&i64::MAX))).then(|| words.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sum_that_has_stopped_at_its_limit_is_noted() {
        let is_noted = |sum: i64| {
            let sums = [1, sum];
            let mut table = model::table::Table::new(&sums);
            overflow_words(&table.column("xmit_bytes", |&sum| sum).finish()).is_some()
        };
        assert!(is_noted(i64::MAX) && !is_noted(i64::MAX - 1));
    }
}
