//! Management datagrams (MADs) to typed values and back, with the identifiers and the counter table
//! that the rest of madsweep shares.
//!
//! Nothing here does I/O or reads a clock, and no input makes it panic. The crate is internal to
//! madsweep and changes without notice.

pub mod acm;
pub mod counter;
pub mod fec;
pub mod field;
pub mod gauge;
pub mod header;
pub mod ibsim;
mod id;
pub mod link;
pub mod opa;
pub mod pma;
pub mod sa;
pub mod smp;
pub mod umad;
pub mod vendor;

pub use counter::{Counter, CounterSet};
pub use gauge::Gauge;
pub use id::{Guid, Lid, NodeType, ParseGuidError};

/// The length of every InfiniBand MAD.
pub const MAD_BYTES: usize = 256;

/// One InfiniBand MAD.
pub type Mad = [u8; MAD_BYTES];
