//! Every question that is asked of a sweep or of a span of sweeps.
//!
//! Everything here is a pure function of its arguments. The crate is internal to madsweep and changes
//! without notice.

mod definitions;
pub mod diagnose;
mod host_list;
mod host_name;
pub mod jobs;
pub mod phy;
pub mod query;
pub mod topology;
mod totals;

pub use definitions::{Definitions, PortTables};
pub use host_list::HostList;
pub use totals::Totals;
