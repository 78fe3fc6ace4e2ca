//! One module for each command.

pub mod acm;
pub mod close;
pub mod demo;
pub mod diagnose;
pub mod discover;
pub mod doctor;
pub mod generate;
pub mod health;
pub mod history;
pub mod jobs;
pub mod offenders;
pub mod pa;
pub mod phy;
pub mod pma;
pub mod report;
pub mod run;
pub mod sa;
pub mod silence;
pub mod sim;
pub mod smp;
pub mod store;
pub mod top;
pub mod topology;
pub mod web;
