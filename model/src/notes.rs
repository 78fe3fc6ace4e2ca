//! What an answer says beside its rows: what it could not see, or where it differs from what was asked.
//!
//! The notes are lines in the metadata of the batch's schema, so they follow it through slices,
//! projections and Arrow streams. A note is a sentence without its capital and its full stop.

use arrow::array::RecordBatch;

const KEY: &str = "notes";

pub fn of(answer: &RecordBatch) -> impl Iterator<Item = &str> {
    answer
        .schema_ref()
        .metadata()
        .get(KEY)
        .into_iter()
        .flat_map(|notes| notes.lines())
}

/// `answer` without its notes.
pub fn clear(mut answer: RecordBatch) -> RecordBatch {
    answer.schema_metadata_mut().remove(KEY);
    answer
}

/// `answer` with `notes` after those that it has.
pub fn add(mut answer: RecordBatch, notes: impl IntoIterator<Item = String>) -> RecordBatch {
    for note in notes {
        let note = note.replace('\n', " ");
        let lines = of(&answer)
            .chain([note.as_str()])
            .collect::<Vec<_>>()
            .join("\n");
        answer.schema_metadata_mut().insert(KEY.to_owned(), lines);
    }
    answer
}
