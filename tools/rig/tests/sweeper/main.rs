//! The real sweeper on the simulator, in virtual time.

mod clears;
mod common;
mod devices;
mod faults;
mod lids;
mod mass_changes;
mod omnipath;
