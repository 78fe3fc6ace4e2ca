//! The scheduler's jobs. `docs/store.md` says what each column means.

use super::{Column, Declaration, Fold, Kind, Reach, Retention, Rows};

/// A requeued job runs again under its id, and ids are used again, so the start is part of the key.
pub static JOBS: Declaration = Declaration {
    name: "jobs",
    rows: Rows::States { ended: "end" },
    retention: Retention::WithAnyResolution(Reach::WholeDay),
    columns: &[
        Column::required("job", Kind::Text, Fold::Key),
        Column::required("start", Kind::Time, Fold::Key),
        Column::nullable("end", Kind::Time, Fold::NotRolledUp),
        Column::required("hosts", Kind::Text, Fold::NotRolledUp),
        Column::required("end_is_estimate", Kind::Flag, Fold::NotRolledUp),
        Column::nullable("raw_id", Kind::Text, Fold::NotRolledUp),
        Column::nullable("state", Kind::Text, Fold::NotRolledUp),
        Column::nullable("user", Kind::Text, Fold::NotRolledUp),
        Column::nullable("name", Kind::Text, Fold::NotRolledUp),
    ],
};
