//! Set-ups for tests and benchmarks. The crate is internal to madsweep and changes without notice.
//!
//! A set-up that fails panics with the reason, since its caller is a test.

mod fabrics;
mod guest;
mod ibsim;
mod process;
mod slurm;
pub mod virtual_time;

pub use fabrics::{fat_tree_dump, ndr_db_csv, ndr_dump, quirks, small_db_csv, xdr_planes};
pub use guest::Guest;
pub use ibsim::{Ibsim, IbsimOptions, OpenSm, Preload};
pub use process::{Process, output_of, wait_until};
pub use slurm::Slurm;
