//! The [`Image`] of one sweep, and every question asked of it.
//!
//! Everything here is a pure function of its arguments. The crate is internal to madsweep and changes
//! without notice.

mod at;
mod definitions;
pub mod diagnose;
mod fastest_rates;
mod host_list;
mod image;
mod lanes;
mod ledger;
pub mod notes;
pub mod query;
mod readings;
mod scoring;
pub mod table;
mod topology;
mod totals;
pub mod values;

pub use at::At;
pub use definitions::{Definitions, PortTables};
pub use fastest_rates::FastestRates;
pub use host_list::HostList;
pub use image::{Image, Samples, Status, SubnetManager, SweepInfo};
pub use ledger::{Baseline, BaselineNotes, Gains, Ledger, Restart};
pub use readings::{Clock, Pair, Reading, Readings, Widths};
pub use scoring::{Category, Scoring, Weight};
pub use topology::{Group, Node, Port, PortKey, Topology, VirtualFabric};
pub use totals::Totals;
