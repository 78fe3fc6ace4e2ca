//! What can go wrong with a store.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};

use model::At;
use parquet::errors::ParquetError;

use super::FORMAT;
use super::units::Bytes;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot write to the store at {path}: {source}; check its permissions and free space")]
    Write { path: PathBuf, source: io::Error },
    #[error("cannot read {path}: {source}")]
    Read { path: PathBuf, source: io::Error },
    #[error("{path} is damaged: {reason}; `madsweep store verify` lists every such file")]
    Damaged { path: PathBuf, reason: String },
    #[error(
        "{path} is of store format {found}, and this madsweep knows only format {FORMAT}; upgrade it"
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error(
        "another agent is writing the fabric {fabric:?} to {dir}; stop it, or give this one another --name"
    )]
    Locked { dir: PathBuf, fabric: String },
    #[error(
        "another process is compacting or copying the fabric {fabric:?} in {dir}; try again when it has finished"
    )]
    Busy { dir: PathBuf, fabric: String },
    #[error(
        "{0:?} cannot name a fabric; use 1 to 64 letters, digits, '.', '-' and '_', and begin with a letter \
         or digit"
    )]
    BadName(String),
    #[error("there is no store in {0}; `madsweep run --store` makes one")]
    NoStore(PathBuf),
    #[error("{dir} has no fabric {wanted:?}; give --name and one of: {}", known.join(", "))]
    NoFabric {
        dir: PathBuf,
        wanted: String,
        known: Vec<String>,
    },
    #[error("the store has no image at {at}; {holds}")]
    NoImage { at: At, holds: String },
    #[error(
        "the raw counters of sweep {0} cannot be rebuilt, since the samples before it are gone"
    )]
    NoReadings(u64),
    #[error("sweep {sweep} does not follow sweep {newest}, which the store already has")]
    Stale { sweep: u64, newest: u64 },
    #[error(
        "storing is paused: the disk of {dir} has {} free, and {} must stay free; make room, or limit the \
         history with --keep",
        Bytes(*free),
        Bytes(*reserve)
    )]
    Paused {
        dir: PathBuf,
        free: u64,
        reserve: u64,
    },
    #[error("{dir} has no rollup of {wanted}; it has {}", if known.is_empty() { "none".to_owned() } else { known.join(", ") })]
    NoRollup {
        dir: PathBuf,
        wanted: String,
        known: Vec<String>,
    },
    #[error("{0} is the store itself; give --to another directory")]
    CopyOntoItself(PathBuf),
    #[error(
        "{dir} has another history of the fabric {fabric:?}: its newest sweep, {sweep}, is not one of the \
         source's; give --to a new directory"
    )]
    OtherHistory {
        dir: PathBuf,
        fabric: String,
        sweep: u64,
    },
    #[error("the work was stopped")]
    Stopped,
}

impl StoreError {
    pub(super) fn damaged(path: &Path, reason: impl Display) -> StoreError {
        StoreError::Damaged {
            path: path.to_owned(),
            reason: reason.to_string(),
        }
    }

    /// Whether a file that was listed has since been merged or removed.
    pub(super) fn is_gone(&self) -> bool {
        matches!(self, StoreError::Read { source, .. } if source.kind() == io::ErrorKind::NotFound)
    }
}

/// Adds the path to an error of the system or of the Parquet library.
pub(super) trait Context<T> {
    fn writing(self, path: &Path) -> Result<T, StoreError>;
    fn reading(self, path: &Path) -> Result<T, StoreError>;
}

impl<T> Context<T> for io::Result<T> {
    fn writing(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|source| StoreError::Write {
            path: path.to_owned(),
            source,
        })
    }

    fn reading(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|source| StoreError::Read {
            path: path.to_owned(),
            source,
        })
    }
}

impl<T> Context<T> for Result<T, ParquetError> {
    fn writing(self, path: &Path) -> Result<T, StoreError> {
        let cause = |error| match error {
            ParquetError::External(cause) => io::Error::other(cause),
            other => io::Error::other(other),
        };
        self.map_err(cause).writing(path)
    }

    fn reading(self, path: &Path) -> Result<T, StoreError> {
        self.map_err(|error| StoreError::damaged(path, error))
    }
}
