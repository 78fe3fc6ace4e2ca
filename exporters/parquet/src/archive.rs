//! Copies a live store, or adds its newer rows to an earlier copy.
//!
//! Each table of the copy takes only the sweeps after those that it has, one whole file at a time. So it
//! never has a row twice, however the source has been compacted and wherever an earlier copy stopped.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use arrow::array::Int64Array;

use super::error::Context;
use super::file::{BatchWriter, Source};
use super::grid::Entry;
use super::layout::{Ids, Layout, Part, Table, names};
use super::state::{self, State};
use super::{Result, StoreError, declared, disk, sweeps};

/// An empty file named `gap-FIRST-LAST` notes sweeps that the source had deleted before they were copied.
const GAP: &str = "gap-";

/// What one [`copy`] did.
#[derive(Debug, Default)]
pub struct Copied {
    pub files: usize,
    pub bytes: u64,
    /// The newest sweep that the copy has now.
    pub last_sweep: Option<u64>,
    /// The source's damaged files, which were left out.
    pub damaged: Vec<StoreError>,
}

impl Layout {
    /// The sweeps whose samples an archive lacks because it was not added to in time.
    pub(super) fn gaps(&self) -> Result<Vec<Ids>> {
        let parse = |name: &String| {
            let (first, last) = name.strip_prefix(GAP)?.split_once('-')?;
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        Ok(names(&self.state())?.iter().filter_map(parse).collect())
    }
}

/// Brings the copy of one fabric in `to` up to the newest commit in `from`. It deletes no history.
pub fn copy(from: &Path, fabric: &str, to: &Path) -> Result<Copied> {
    let source = Layout::existing(from, Some(fabric))?;
    if to
        .canonicalize()
        .is_ok_and(|to| from.canonicalize().is_ok_and(|from| from == to))
    {
        return Err(StoreError::CopyOntoItself(to.to_owned()));
    }
    let _upkeep = hold_upkeep(&source)?;
    let state = State::take(Layout::new(to, fabric)?)?;
    let (last, checkpoint) = newest_commit(&source)?;
    let had = state.layout.committed()?;
    check_same_history(&source, &state.layout, had, last)?;
    state.recover()?;

    let mut job = Job {
        source,
        state,
        had,
        last,
        done: Copied::default(),
    };
    let copied = job.copy_tables().and_then(|()| job.copy_state(checkpoint));
    // A file that did not fit must not keep the disk full.
    let emptied = disk::empty(&job.state.layout.staging());
    copied.and(emptied)?;
    job.done.last_sweep = Some(last).filter(|&last| last > 0);
    Ok(job.done)
}

/// Keeps compaction and retention from changing the source's files. It needs no right to write.
fn hold_upkeep(source: &Layout) -> Result<Option<File>> {
    let path = source.upkeep_lock();
    let Some(file) = open_if_present(&path)? else {
        return Ok(None);
    };
    match file.try_lock_shared() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            tracing::info!("waiting for the compaction of {} to end", source.fabric);
            file.lock_shared().reading(&path)?;
        }
        Err(TryLockError::Error(error)) => return Err(error).reading(&path),
    }
    Ok(Some(file))
}

/// The newest committed sweep, and its checkpoint. That is opened at once, since the next commit removes it.
fn newest_commit(source: &Layout) -> Result<(u64, Option<File>)> {
    loop {
        let last = source.committed()?;
        let path = source.checkpoint(last);
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                if source.committed()? == last {
                    return Ok((last, None));
                }
            }
            opened => return Ok((last, Some(opened.reading(&path)?))),
        }
    }
}

/// The copy's newest sweep must be one of the source's, unless the source has deleted that far.
fn check_same_history(source: &Layout, copy: &Layout, had: u64, last: u64) -> Result<()> {
    let Some(newest) = copy.day_ends()?.pop() else {
        return Ok(());
    };
    let own = sweeps::find(copy, newest.date, had)?;
    let oldest = source
        .all_parts(Table::Sweeps)?
        .iter()
        .map(|part| part.first)
        .min();
    if oldest.is_some_and(|oldest| had < oldest) {
        return Ok(());
    }
    let is_shared = match sweeps::find(source, newest.date, had) {
        Ok(theirs) => theirs.map(|row| row.info.started) == own.map(|row| row.info.started),
        // The damaged file is of the right day and has that id, and one file must not end the archive.
        Err(StoreError::Damaged { .. }) => true,
        Err(error) => return Err(error),
    };
    if is_shared && had <= last {
        return Ok(());
    }
    Err(StoreError::OtherHistory {
        dir: copy.dir.clone(),
        fabric: copy.fabric.clone(),
        sweep: had,
    })
}

struct Job {
    source: Layout,
    /// The copy's.
    state: State,
    /// The copy's newest sweep before this job, and the source's.
    had: u64,
    last: u64,
    done: Copied,
}

impl Job {
    /// `sweeps` comes last, so the copy's readers see a sweep only when all of it is there.
    fn copy_tables(&mut self) -> Result<()> {
        for table in self.source.tables()? {
            let copy = &self.state.layout;
            disk::remove_replaced(copy, table)?;
            let mut after = last_in(copy, table)?;
            let mut until = self.last;
            match table.resolution() {
                None => after = after.max(self.had),
                // A crash can leave a rollup's lanes without its ports, and those are made again.
                resolution => until = until.min(last_in(&self.source, Table::Ports(resolution))?),
            }
            let mut parts = self.source.all_parts(table)?;
            parts.retain(|part| part.last <= until);
            parts.sort_by_key(|part| part.first);
            if table == Table::Ports(None) {
                self.note_gap(
                    after,
                    parts.first().map_or(self.last + 1, |oldest| oldest.first),
                )?;
            }
            for part in parts.iter().filter(|part| part.last > after) {
                match self.copy_part(table, part, after) {
                    Err(error @ StoreError::Damaged { .. }) => self.done.damaged.push(error),
                    copied => copied?,
                }
            }
        }
        Ok(())
    }

    fn note_gap(&self, after: u64, oldest: u64) -> Result<()> {
        if after == 0 || oldest <= after + 1 {
            return Ok(());
        }
        let first = after + 1;
        let last = oldest - 1;
        tracing::warn!(
            "the source deleted the samples of {} from sweep {first} to {last} before they were copied; \
             copy more often than its limits delete",
            self.source.fabric
        );
        let path = self
            .state
            .layout
            .state()
            .join(format!("{GAP}{first}-{last}"));
        disk::create(&path)?;
        disk::sync_entry(&path)
    }

    fn copy_part(&mut self, table: Table, part: &Part, after: u64) -> Result<()> {
        let source = Source::open(&part.path)?;
        let staged = self.state.layout.staging().join("copy");
        let first = if part.first > after {
            source.check_all()?;
            duplicate(&File::open(&part.path).reading(&part.path)?, &staged)?;
            part.first
        } else {
            let Some(first) = write_rows_after(table, &source, after, staged.clone())? else {
                return Ok(());
            };
            first
        };
        let new = self.state.layout.part(table, part.date, first, part.last);
        disk::rename(&staged, &new.path)?;
        disk::sync_entry(&new.path)?;
        self.done.files += 1;
        self.done.bytes += new.bytes();
        Ok(())
    }

    /// What an agent needs to go on from the copy.
    fn copy_state(&self, checkpoint: Option<File>) -> Result<()> {
        let copy = &self.state.layout;
        if let Some((next, epoch)) = state::reserved_in(&self.source) {
            self.state.reserve(next, epoch)?;
        }
        let mut files = vec![
            (checkpoint, copy.checkpoint(self.last)),
            (open_if_present(&self.source.totals())?, copy.totals()),
        ];
        for table in declared::all() {
            let rows = open_if_present(&self.source.uncommitted(table, self.last))?;
            files.push((rows, copy.uncommitted(table, self.last)));
        }
        for (file, place) in files {
            let Some(file) = file else { continue };
            let staged = copy.staging().join("copy");
            duplicate(&file, &staged)?;
            disk::rename(&staged, &place)?;
            disk::sync_entry(&place)?;
        }
        for sweep in copy
            .checkpoints()?
            .into_iter()
            .filter(|&sweep| sweep != self.last)
        {
            disk::remove(&copy.checkpoint(sweep))?;
        }
        copy.remove_void_uncommitted(self.last)?;
        // A copy of an archive lacks what the archive lacks.
        for name in names(&self.source.state())?
            .iter()
            .filter(|name| name.starts_with(GAP))
        {
            let path = copy.state().join(name);
            fs::write(&path, "").writing(&path)?;
        }
        Ok(())
    }
}

fn open_if_present(path: &Path) -> Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).reading(path),
    }
}

fn last_in(layout: &Layout, table: Table) -> Result<u64> {
    Ok(layout
        .all_parts(table)?
        .iter()
        .map(|part| part.last)
        .max()
        .unwrap_or(0))
}

fn duplicate(mut file: &File, staged: &Path) -> Result<()> {
    let mut new = disk::create(staged)?;
    io::copy(&mut file, &mut new)
        .and_then(|_| disk::step())
        .and_then(|()| new.sync_all())
        .writing(staged)
}

/// Writes the rows of the sweeps that follow `after`, and returns the first of them if there is one.
fn write_rows_after(
    table: Table,
    source: &Source,
    after: u64,
    staged: PathBuf,
) -> Result<Option<u64>> {
    let ids = after + 1..=u64::MAX;
    let mut file = BatchWriter::new(staged);
    let mut first = u64::MAX;
    for group in source
        .groups()
        .filter(|&group| source.may_hold(group, "sweep", &ids))
    {
        let columns = source.batch(group)?;
        let sweeps = columns.get::<Int64Array>("sweep")?;
        first = sweeps
            .values()
            .iter()
            .map(|&id| id as u64)
            .filter(|&id| id > after)
            .fold(first, u64::min);
        file.write(&columns.of_sweeps(&ids)?)?;
    }
    let mut entries: Option<Vec<Entry>> =
        table.has_deltas().then(|| source.entries()).transpose()?;
    if let Some(entries) = &mut entries {
        entries.retain(|entry| entry.first > after);
    }
    Ok(file.finish(entries.as_deref())?.map(|_| first))
}
