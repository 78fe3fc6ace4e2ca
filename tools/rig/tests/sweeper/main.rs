//! The real sweeper on the simulator, in virtual time.

mod clears;
mod collectors;
mod common;
mod devices;
mod faults;
mod groups;
mod lids;
mod mass_changes;
mod omnipath;
mod phy;
mod phy_load;
