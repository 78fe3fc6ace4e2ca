//! Everything that talks to a fabric: transports, the request engine, discovery, sweeps, and the
//! service around them.
//!
//! The crate is internal to madsweep and changes without notice.

pub mod discovery;
pub mod engine;
pub mod guid_file;
pub mod keys;
pub mod phy;
pub mod query;
pub mod service;
pub mod standby;
pub mod sweep;
pub mod transport;

/// A monotonic time or a duration, in nanoseconds.
pub type Nanos = u64;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1000 * MILLISECOND;
