//! Set-ups for tests and benchmarks. The crate is internal to madsweep and changes without notice.

pub mod virtual_time;
