//! The Parquet store, both ways. `docs/store.md` has the layout and the commit protocol.

mod archive;
mod consistency;
mod copy;
mod declared;
mod disk;
mod error;
mod file;
mod forecast;
mod grid;
mod inspect;
mod layout;
mod pieces;
mod reader;
mod readings;
mod resume;
mod samples;
mod seam;
mod space;
mod span;
mod state;
mod summaries;
mod sweeps;
#[cfg(test)]
mod tests;
mod threads;
mod topology;
mod totals;
mod units;
mod upkeep;
mod writer;

pub use archive::{Copied, copy};
pub use declared::{Coverage, Found, TableRows, Tables};
pub use error::StoreError;
pub use forecast::{Forecast, Load, forecast};
pub use inspect::{Verified, fabrics, info, verify};
pub use layout::state_dir;
pub use reader::{Extent, Reader, Span};
pub use resume::{Resume, down_since};
pub use span::{Day, SpanCoverage, SpanReader, Sums};
pub use summaries::Summaries;
pub use totals::{load_totals, save_totals};
pub use upkeep::{
    Keep, Maintained, Policy, Rollup, drop_rollup, maintain, maintain_as_agent, record_run,
    rollup_seconds,
};
pub use writer::Writer;

/// The format that this release writes, and the newest that it reads.
const FORMAT: u32 = 1;

type Result<T, E = StoreError> = std::result::Result<T, E>;
