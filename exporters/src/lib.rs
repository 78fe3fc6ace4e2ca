//! Where images go: the Parquet store, an OTLP collector, and Prometheus' text.
//!
//! The crate is internal to madsweep and changes without notice.

pub mod metrics;
pub mod otlp;
pub mod store;
