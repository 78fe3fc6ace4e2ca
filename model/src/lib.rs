//! The data that every other crate shares: a fabric's [`Topology`], the [`Readings`] of one sweep, the
//! [`Ledger`] that turns readings into deltas, and the [`Image`] that holds the result.
//!
//! Nothing here does I/O. The crate is internal to madsweep and changes without notice.

mod at;
mod fastest_rates;
pub mod forms;
mod groups;
mod image;
pub mod lanes;
mod ledger;
pub mod notes;
mod readings;
mod row;
mod row_set;
mod scores;
mod scoring;
pub mod span;
mod sweep;
pub mod table;
pub mod tables;
pub mod text;
mod topology;
pub mod units;
pub mod values;

pub use at::At;
pub use fastest_rates::FastestRates;
pub use groups::{Group, Groups, VirtualFabric};
pub use image::{Image, Samples, Status, SubnetManager, SweepInfo};
pub use ledger::{Baseline, BaselineNotes, Gains, Ledger, Restart};
pub use readings::{Clock, Pair, Reading, Readings, Widths};
pub use row::Row;
pub use row_set::RowSet;
pub use scores::{ScoreCache, Scores};
pub use scoring::{Category, Scoring, Weight};
pub use sweep::{LiveImage, RawSweep};
pub use topology::{Node, Port, PortKey, Topology};
