//! The Parquet store, both ways. `docs/store.md` has the layout and the commit protocol.

mod copy;
mod disk;
mod error;
mod file;
mod grid;
mod inspect;
mod layout;
mod pieces;
mod reader;
mod readings;
mod resume;
mod samples;
mod seam;
mod state;
mod sweeps;
#[cfg(test)]
mod tests;
mod topology;
mod upkeep;
mod writer;

pub use error::StoreError;
pub use inspect::{Verified, fabrics, info, verify};
pub use layout::state_dir;
pub use reader::{Extent, Reader, Span};
pub use resume::Resume;
pub use upkeep::{Keep, Maintained, Policy, Rollup, maintain};
pub use writer::Writer;

/// The format that this release writes, and the newest that it reads.
const FORMAT: u32 = 1;

type Result<T, E = StoreError> = std::result::Result<T, E>;
