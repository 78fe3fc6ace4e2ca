//! The data that every other crate shares: a fabric's [`Topology`], the [`Readings`] of one sweep, the
//! [`Ledger`] that turns readings into deltas, and the [`Image`] that holds the result.
//!
//! Nothing here does I/O. The crate is internal to madsweep and changes without notice.

mod at;
mod fastest_rates;
mod image;
pub mod lanes;
mod ledger;
pub mod notes;
mod readings;
mod scoring;
pub mod table;
pub mod tables;
mod topology;
pub mod values;

pub use at::At;
pub use fastest_rates::FastestRates;
pub use image::{Image, Samples, Status, SubnetManager, SweepInfo};
pub use ledger::{Baseline, BaselineNotes, Gains, Ledger, Restart};
pub use readings::{Clock, Pair, Reading, Readings, Widths};
pub use scoring::{Category, Scoring, Weight};
pub use topology::{Group, Node, Port, PortKey, Topology, VirtualFabric};
