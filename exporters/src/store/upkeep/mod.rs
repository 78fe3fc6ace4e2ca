//! Rollups, compaction and retention, which run beside the writer and the readers.
//!
//! Each step puts one whole file in place or removes one, and leaves a store that reads right, so the
//! work can be killed at any moment.

mod compact;
mod policy;
mod retention;
mod rollup;
mod transpose;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;

pub use policy::{Keep, Policy, Rollup};

use super::error::Context;
use super::file::Source;
use super::layout::{Layout, Part, Table};
use super::{Result, StoreError, disk};

/// By this long after a moment, a running agent has committed the sweeps before it.
const GRACE_SECONDS: i64 = 120;

/// What one round of [`maintain`] did.
#[derive(Debug, Default)]
pub struct Maintained {
    pub composites: usize,
    /// The files that were rewritten, alone or with others.
    pub compacted_files: usize,
    pub removed_files: usize,
    pub removed_bytes: u64,
    /// The damaged files that it met, which it left alone.
    pub damaged: Vec<StoreError>,
}

/// Does all the work that is due on one fabric's history, or as much as it can until `stop` is set.
pub fn maintain(
    dir: &Path,
    fabric: &str,
    policy: &Policy,
    now: Timestamp,
    stop: &AtomicBool,
) -> Result<Maintained> {
    let layout = Layout::existing(dir, Some(fabric))?;
    let scratch = layout.state().join("scratch");
    disk::make_dir(&scratch)?;
    let Some(_lock) = disk::lock(&layout.state().join("upkeep.lock"))? else {
        return Err(StoreError::Busy { dir: layout.dir, fabric: layout.fabric });
    };
    let committed = layout.committed()?;
    // Retention goes by files' names, so it would not notice.
    if let Some(Err(error @ StoreError::NewerFormat { .. })) =
        layout.day_ends()?.pop().map(|part| Source::open(&part.path))
    {
        return Err(error);
    }
    let mut job = Job { layout, scratch, policy, now, stop, committed, done: Maintained::default() };
    // Each step runs whatever became of the one before: on a full disk only the last can succeed.
    let steps = [Job::clean, Job::roll_up, Job::compact, Job::clean, Job::retain];
    let results = steps.map(|step| job.go_on().and_then(|()| step(&mut job)));
    match results.into_iter().collect() {
        Ok(()) | Err(StoreError::Stopped) => Ok(job.done),
        Err(error) => Err(error),
    }
}

struct Job<'a> {
    layout: Layout,
    scratch: PathBuf,
    policy: &'a Policy,
    now: Timestamp,
    stop: &'a AtomicBool,
    /// Files past this sweep are the writer's.
    committed: u64,
    done: Maintained,
}

impl Job<'_> {
    fn go_on(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) { Err(StoreError::Stopped) } else { Ok(()) }
    }

    /// Removes what an interrupted step left behind.
    fn clean(&mut self) -> Result<()> {
        for table in self.layout.tables()? {
            for date in self.layout.dates(table)? {
                self.layout.survey(table, date)?.1.iter().try_for_each(|part| disk::remove(&part.path))?;
            }
        }
        disk::empty(&self.scratch)
    }

    /// A table's committed files that have sweeps after `sweep`.
    fn parts_after(&self, table: Table, sweep: u64) -> Result<Vec<Part>> {
        let mut parts = self.layout.all_parts(table)?;
        parts.retain(|part| sweep < part.last && part.last <= self.committed);
        parts.sort_by_key(|part| part.first);
        Ok(parts)
    }

    /// Whether no more sweeps are to be waited for in the period of `seconds` that `ts_us` is in.
    fn is_over(&self, ts_us: i64, seconds: u32) -> bool {
        let end = (period(ts_us, seconds) + 1) * i64::from(seconds);
        self.policy.eager || end + GRACE_SECONDS <= self.now.as_second()
    }

    /// Notes a damaged file, so that the work can go on without it.
    fn unless_damaged<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error @ StoreError::Damaged { .. }) => {
                if self.done.damaged.iter().all(|known| known.to_string() != error.to_string()) {
                    self.done.damaged.push(error);
                }
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// Puts a finished file in the place of `old`, whose sweeps it has.
    fn replace(&self, staged: &Path, new: &Part, old: &[Part]) -> Result<()> {
        disk::rename(staged, &new.path)?;
        // Other programs see some rows twice from here until the last removal. Without this step a power
        // cut could keep the removals and lose the rename.
        disk::sync_entry(&new.path)?;
        old.iter().filter(|part| part.path != new.path).try_for_each(|part| disk::remove(&part.path))
    }

    fn mark_path(&self, work: &str, table: Table) -> PathBuf {
        let resolution = table.resolution().map_or(String::new(), |seconds| format!("-{seconds}"));
        self.layout.state().join(format!("{work}-{}{resolution}", table.name()))
    }

    /// The sweep that some work has reached. Losing it costs only a second look at the files.
    fn mark(&self, work: &str, table: Table) -> u64 {
        fs::read_to_string(self.mark_path(work, table)).ok().and_then(|text| text.parse().ok()).unwrap_or(0)
    }

    fn set_mark(&self, work: &str, table: Table, sweep: u64) -> Result<()> {
        let path = self.mark_path(work, table);
        disk::step().and_then(|()| fs::write(&path, sweep.to_string())).writing(&path)
    }
}

fn period(ts_us: i64, seconds: u32) -> i64 {
    ts_us.div_euclid(i64::from(seconds) * 1_000_000)
}
