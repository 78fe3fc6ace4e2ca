//! The free space on a store's disk, and the part of it that the store leaves alone.

use std::path::Path;

use super::Result;
use super::error::Context;

/// For other programs: a twentieth of the disk, and at most this.
const MOST_FOR_OTHERS: u64 = 1_000_000_000;
/// For each row of a sweep: room to commit 64 sweeps and to compact them.
const WORKING_BYTES_A_ROW: u64 = 5000;
/// With fewer free inodes than this, the disk counts as full.
const LEAST_INODES: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub(super) struct Space {
    pub free: u64,
    pub total: u64,
}

#[cfg(test)]
thread_local! {
    /// Stands in for the disk's own figures.
    pub(super) static PRETENDED: std::cell::Cell<Option<Space>> = Default::default();
}

impl Space {
    /// Of the disk that has `dir`, or that would have it.
    pub fn of(dir: &Path) -> Result<Space> {
        #[cfg(test)]
        if let Some(space) = PRETENDED.get() {
            return Ok(space);
        }
        let nearest = dir
            .ancestors()
            .find(|each| each.exists())
            .unwrap_or(Path::new("."));
        let disk = rustix::fs::statvfs(nearest)
            .map_err(std::io::Error::from)
            .reading(nearest)?;
        // A file system without a fixed number of inodes reports none.
        let has_inodes = disk.f_files == 0 || disk.f_favail >= LEAST_INODES;
        let free = if has_inodes {
            disk.f_bavail.saturating_mul(disk.f_frsize)
        } else {
            0
        };
        Ok(Space {
            free,
            total: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }

    /// Storing pauses when less than this is free. `rows` counts a sweep's ports and virtual lanes.
    pub fn reserve(&self, rows: usize) -> u64 {
        let for_others = (self.total / 20).min(MOST_FOR_OTHERS);
        (for_others + rows as u64 * WORKING_BYTES_A_ROW).min(self.total / 2)
    }
}
