//! Cabling plans, and the check of a fabric against them.

mod compare;
mod header;
mod port;
mod rate;
mod resolve;
mod sheet;

use mad_codec::Guid;

pub(crate) use compare::Comparison;
pub use rate::PlannedRate;

/// The links that a fabric should have, from any number of files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub links: Vec<PlannedLink>,
    /// What the files have that was left out.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlannedLink {
    pub ends: [PlannedEnd; 2],
    pub rate: Option<PlannedRate>,
    /// The file, and the line if it has one for each link.
    pub origin: String,
}

/// One end as the plan writes it. It has a name, a GUID or both.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PlannedEnd {
    pub name: String,
    pub guid: Option<Guid>,
    /// A number, a panel label or an adapter's name. It may be empty for an adapter.
    pub port: String,
}
