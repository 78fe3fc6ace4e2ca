//! The physical layer: link quality, cables and device health, from the rows of their tables.

mod inventory;
mod latest;
mod links;
mod selection;

pub use inventory::{cables, devices};
pub use latest::{Latest, SharedLatest, lookback};
pub(crate) use latest::{MODULE_PERIODS, PORT_PERIODS, life};
pub use links::links;
pub use selection::Selection;
