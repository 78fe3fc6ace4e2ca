//! The declaration of every stored table: its columns, how they fold into a rollup, and what its retention
//! follows.
//!
//! A new table is a [`Declaration`] in a file of its own, and an entry of [`DECLARED`]. Commits,
//! compaction, rollups, retention, copies, the standby, `store info` and `store verify` go by that. The
//! tables that the store makes from each sweep are in [`sweep_tables`].

mod column;
mod declaration;
mod findings;
mod folder;
mod jobs;
pub mod phy;
mod sweep_tables;
mod typed;

pub use column::{Column, Fold, Kind};
pub use declaration::{Declaration, Reach, Retention, Rows, SchemaError};
pub use findings::{DETECTOR_STATE, FINDINGS, SILENCES};
pub use folder::Folder;
pub use jobs::JOBS;
pub use sweep_tables::{Resolution, Table, sample_columns};

/// The tables whose rows are handed to the store.
pub static DECLARED: &[&Declaration] = &[
    &FINDINGS,
    &SILENCES,
    &DETECTOR_STATE,
    &JOBS,
    &phy::PHY,
    &phy::MODULES,
    &phy::DEVICES,
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_declaration_is_one_that_the_store_can_follow() {
        for table in DECLARED {
            assert_eq!(table.faults(), [] as [String; 0], "{}", table.name);
        }
    }
}
