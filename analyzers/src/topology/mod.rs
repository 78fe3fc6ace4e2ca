//! The shape of a fabric, and the questions that follow from it: is it cabled as it should be, what has
//! changed, and which way do packets go. `docs/topology.md` has the rules.

mod changes;
mod fault;
mod hosts;
mod lookup;
mod names;
pub mod panel;
pub mod path;
pub mod plan;
mod rails;
mod regularity;
mod sets;
pub mod slurm;
mod structure;
mod tiers;
mod wiring;

pub use changes::Changes;
pub use fault::{End, Fault, Kind, Report};
pub(crate) use names::name_key;
pub use names::{natural_order, spoken};
pub use regularity::{Firmware, check_regularity};
pub use structure::Structure;
