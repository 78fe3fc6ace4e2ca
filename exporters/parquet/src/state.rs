//! What a writer keeps under `_state`: its lock, its checkpoint, the sweep ids in use, and the files of
//! the commit in progress.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use super::error::Context;
use super::file::Source;
use super::layout::{Layout, Table, committed_tables, partitions};
use super::{Result, StoreError, disk};

const RESERVATION: &str = "reservation";
const CHECKPOINT: &str = "checkpoint-";
/// The name of a commit's last file, before the first sweep id, while the others are being moved.
const UNFINISHED: &str = "unfinished-";

impl Layout {
    /// No name in here ends in `.parquet`.
    pub(super) fn staging(&self) -> PathBuf {
        self.state().join("staging")
    }

    pub(super) fn checkpoint(&self, sweep: u64) -> PathBuf {
        self.state().join(format!("{CHECKPOINT}{sweep}"))
    }

    /// The sweeps that have a checkpoint, oldest first.
    pub(super) fn checkpoints(&self) -> Result<Vec<u64>> {
        partitions(&self.state(), CHECKPOINT)
    }

    /// The first sweep of the commit that is being moved into place, given the `newest` in `sweeps`.
    fn unfinished(&self, newest: u64) -> Result<Option<u64>> {
        // A copy by rsync keeps the markers of commits that have long since finished. A marker is its
        // commit's last file of `sweeps`, so it is stale if that table has reached its sweeps.
        let is_stale = |first: u64| {
            let marker = Source::open(&self.staging().join(format!("{UNFINISHED}{first}")));
            marker
                .ok()
                .and_then(|marker| marker.range("sweep"))
                .is_some_and(|(_, last)| last as u64 <= newest)
        };
        Ok(partitions(&self.staging(), UNFINISHED)?
            .into_iter()
            .find(|&first| !is_stale(first)))
    }

    fn newest_listed(&self) -> Result<u64> {
        Ok(self.day_ends()?.last().map_or(0, |part| part.last))
    }

    /// The newest committed sweep, or 0.
    pub(super) fn committed(&self) -> Result<u64> {
        let newest = self.newest_listed()?;
        Ok(self
            .unfinished(newest)?
            .map_or(newest, |first| newest.min(first.saturating_sub(1))))
    }
}

/// The first unused id and the epoch.
pub(super) fn reserved_in(layout: &Layout) -> Option<(u64, u64)> {
    let text = fs::read_to_string(layout.state().join(RESERVATION)).ok()?;
    let (next, epoch) = text.get(..41)?.split_once(' ')?;
    next.parse().ok().zip(epoch.parse().ok())
}

/// The right to write one fabric's history.
pub(super) struct State {
    pub layout: Layout,
    _lock: File,
    /// Holds the first id that is certain to be unused, and the epoch. It never changes size, so a full disk
    /// does not keep it from being rewritten.
    reservation: File,
}

impl State {
    pub fn take(layout: Layout) -> Result<State> {
        disk::make_dir(&layout.staging())?;
        let Some(lock) = disk::lock(&layout.state().join("writer.lock"))? else {
            return Err(StoreError::Locked {
                dir: layout.dir,
                fabric: layout.fabric,
            });
        };
        disk::make_dir(&layout.table(Table::Sweeps))?;
        // The first commit is a minute away, which is too late to learn of this.
        for dir in committed_tables()
            .map(|table| layout.table(table))
            .chain([layout.staging()])
        {
            let nearest = dir.ancestors().find(|each| each.exists()).unwrap_or(&dir);
            rustix::fs::access(nearest, Access::WRITE_OK)
                .map_err(std::io::Error::from)
                .writing(nearest)?;
        }
        let path = layout.state().join(RESERVATION);
        let reservation = disk::open_or_create(&path)?;
        disk::sync_entry(&path)?;
        Ok(State {
            layout,
            _lock: lock,
            reservation,
        })
    }

    pub fn reserve(&self, next: u64, epoch: u64) -> Result<()> {
        let write = |()| {
            self.reservation
                .write_all_at(format!("{next:020} {epoch:020}\n").as_bytes(), 0)
        };
        disk::step()
            .and_then(write)
            .and_then(|()| self.reservation.sync_data())
            .writing(&self.layout.state())
    }

    /// Moves staged files to their places. They hold no sweep before `first`, and count once the last
    /// of them has moved: that is, if this succeeds. [`Self::settle`] must follow.
    pub fn publish(&self, first: u64, moves: &[(PathBuf, PathBuf)]) -> Result<()> {
        let Some(((last, last_place), others)) = moves.split_last() else {
            return Ok(());
        };
        let marker = self.layout.staging().join(format!("{UNFINISHED}{first}"));
        disk::rename(last, &marker)?;
        disk::sync_entry(&marker)?;
        others
            .iter()
            .try_for_each(|(staged, place)| disk::rename(staged, place))?;
        others
            .iter()
            .try_for_each(|(_, place)| disk::sync_entry(place))?;
        disk::rename(&marker, last_place)
    }

    /// Makes a commit durable, and removes the checkpoints before its own.
    pub fn settle(&self, last_place: &Path) -> Result<()> {
        disk::sync_entry(last_place)?;
        disk::sync_entry(&self.layout.staging().join(UNFINISHED))?;
        let checkpoints = self.layout.checkpoints()?;
        checkpoints
            .iter()
            .rev()
            .skip(1)
            .try_for_each(|&old| disk::remove(&self.layout.checkpoint(old)))
    }

    /// Removes all that belongs to a commit that did not finish.
    pub fn recover(&self) -> Result<()> {
        let layout = &self.layout;
        if let Some(first) = layout.unfinished(layout.newest_listed()?)? {
            let checkpoints = layout
                .checkpoints()?
                .into_iter()
                .filter(|&sweep| sweep >= first);
            let mut stray: Vec<PathBuf> =
                checkpoints.map(|sweep| layout.checkpoint(sweep)).collect();
            for table in layout.tables()? {
                stray.extend(
                    layout
                        .all_parts(table)?
                        .into_iter()
                        .filter(|part| part.first >= first)
                        .map(|part| part.path),
                );
            }
            stray
                .iter()
                .rev()
                .try_for_each(|path| disk::remove(path).and_then(|()| disk::sync_entry(path)))?;
        }
        disk::empty(&layout.staging())
    }
}
