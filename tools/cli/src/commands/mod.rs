//! One module for each command.

pub mod acm;
pub mod demo;
pub mod diagnose;
pub mod discover;
pub mod doctor;
pub mod generate;
pub mod pa;
pub mod pma;
pub mod run;
pub mod sa;
pub mod sim;
pub mod smp;
pub mod store;
pub mod top;
