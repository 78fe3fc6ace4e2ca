//! Rollups, compaction and retention, which run beside the writer and the readers.
//!
//! Each step puts one whole file in place or removes one, and leaves a store that reads right, so the
//! work can be killed at any moment.

mod allowance;
mod compact;
mod declared;
mod policy;
mod removal;
mod retention;
mod rollup;
mod support;
mod transpose;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;

pub use policy::{Keep, Policy, Rollup, rollup_seconds};

use self::allowance::Allowance;
use self::removal::Removal;
use super::error::Context;
use super::file::Source;
use super::layout::{Layout, Part, Table, tables_at};
use super::units::{Bytes, Length};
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
    /// Some history is past its age, and stays because the agent has not run long enough to delete it.
    pub held_back: bool,
    /// A warning for each rollup that the store has and the policy does not name. It is left alone.
    pub unconfigured: Vec<String>,
}

/// Does all the work that is due on one fabric's history, or as much as it can until `stop` is set. It
/// trusts `now`.
pub fn maintain(
    dir: &Path,
    fabric: &str,
    policy: &Policy,
    now: Timestamp,
    stop: &AtomicBool,
) -> Result<Maintained> {
    Job::begin(dir, fabric, policy, now, stop)?.run()
}

/// As [`maintain`], but after a jump of the clock or a long gap it ages out at most ten times as much
/// history as the agent has since run. `ran` is the time since the agent's start or its last call, by the
/// monotonic clock.
pub fn maintain_as_agent(
    dir: &Path,
    fabric: &str,
    policy: &Policy,
    now: Timestamp,
    ran: Duration,
    stop: &AtomicBool,
) -> Result<Maintained> {
    let mut job = Job::begin(dir, fabric, policy, now, stop)?;
    let allowance = match Allowance::update(&job.layout, now, ran) {
        Ok(allowance) => allowance,
        // On a full disk the size limits must still make room.
        Err(error) => {
            let policy = policy.without_ages();
            Job {
                policy: &policy,
                ..job
            }
            .run()?;
            return Err(error);
        }
    };
    if let Some(expected) = allowance.expected
        && *policy != policy.without_ages()
    {
        tracing::warn!(
            "the clock reads {now:.0}, and the store was last kept at {expected:.0}; in case the clock is \
             wrong, age limits now delete at most ten times as much history as the agent runs"
        );
    }
    job.allowance = Some(allowance);
    job.run()
}

/// Counts the time that an agent ran after its last [`maintain_as_agent`].
pub fn record_run(dir: &Path, fabric: &str, now: Timestamp, ran: Duration) -> Result<()> {
    let layout = Layout::existing(dir, Some(fabric))?;
    let _lock = lock(&layout)?;
    Allowance::update(&layout, now, ran).map(drop)
}

/// Deletes the rollup of `seconds`, and the rows of other tables that only it needed.
pub fn drop_rollup(dir: &Path, fabric: &str, seconds: u32) -> Result<Maintained> {
    let policy = Policy::default();
    let stop = AtomicBool::new(false);
    let mut job = Job::begin(dir, fabric, &policy, Timestamp::now(), &stop)?;
    let known: Vec<u32> = job.layout.resolutions()?.into_iter().flatten().collect();
    if !known.contains(&seconds) {
        let name = |seconds: u32| Length::of_seconds(seconds).to_string();
        let known = known.into_iter().map(name).collect();
        return Err(StoreError::NoRollup {
            dir: dir.to_owned(),
            wanted: name(seconds),
            known,
        });
    }
    let dropped = job.drop_rollup(seconds);
    job.log_removals();
    dropped.map(|()| job.done)
}

fn lock(layout: &Layout) -> Result<File> {
    let lock = disk::lock(&layout.upkeep_lock())?;
    lock.ok_or_else(|| StoreError::Busy {
        dir: layout.dir.clone(),
        fabric: layout.fabric.clone(),
    })
}

struct Job<'a> {
    layout: Layout,
    scratch: PathBuf,
    policy: &'a Policy,
    now: Timestamp,
    stop: &'a AtomicBool,
    /// Files past this sweep are the writer's.
    committed: u64,
    /// `None` if the clock is trusted.
    allowance: Option<Allowance>,
    removals: Vec<Removal>,
    done: Maintained,
    _lock: File,
}

impl<'a> Job<'a> {
    fn begin(
        dir: &Path,
        fabric: &str,
        policy: &'a Policy,
        now: Timestamp,
        stop: &'a AtomicBool,
    ) -> Result<Job<'a>> {
        let layout = Layout::existing(dir, Some(fabric))?;
        let scratch = layout.state().join("scratch");
        disk::make_dir(&scratch)?;
        let _lock = lock(&layout)?;
        let committed = layout.committed()?;
        // Retention goes by files' names, so it would not notice.
        if let Some(Err(error @ StoreError::NewerFormat { .. })) = layout
            .day_ends()?
            .pop()
            .map(|part| Source::open(&part.path))
        {
            return Err(error);
        }
        let done = Maintained::default();
        Ok(Job {
            layout,
            scratch,
            policy,
            now,
            stop,
            committed,
            allowance: None,
            removals: Vec::new(),
            done,
            _lock,
        })
    }

    fn run(mut self) -> Result<Maintained> {
        // Each step runs whatever became of the one before: on a full disk only retention can succeed.
        let steps = [
            Job::clean,
            Job::roll_up,
            Job::compact,
            Job::clean,
            Job::retain,
            Job::find_unconfigured,
        ];
        let results = steps.map(|step| self.go_on().and_then(|()| step(&mut self)));
        self.log_removals();
        match results.into_iter().collect() {
            Ok(()) | Err(StoreError::Stopped) => Ok(self.done),
            Err(error) => Err(error),
        }
    }

    fn log_removals(&self) {
        for removal in &self.removals {
            tracing::info!("fabric {}: {removal}", self.layout.fabric);
        }
    }

    fn find_unconfigured(&mut self) -> Result<()> {
        let levels = self.policy.levels();
        for seconds in self.layout.resolutions()?.into_iter().flatten() {
            if levels.iter().any(|level| level.0 == Some(seconds)) {
                continue;
            }
            let mut parts = Vec::new();
            for table in tables_at(Some(seconds)) {
                parts.extend(self.layout.all_parts(table)?);
            }
            let length = Length::of_seconds(seconds);
            self.done.unconfigured.push(format!(
                "the store has {} of a rollup of {length} that is not configured, so no limit applies to it; \
                 give --rollup {length}, or delete it with `madsweep store drop-rollup {length} --store {} \
                 --name {}`",
                Bytes(parts.iter().map(Part::bytes).sum()),
                self.layout.dir.display(),
                self.layout.fabric,
            ));
        }
        Ok(())
    }

    fn go_on(&self) -> Result<()> {
        if self.stop.load(Ordering::Relaxed) {
            Err(StoreError::Stopped)
        } else {
            Ok(())
        }
    }

    /// Removes what an interrupted step left behind.
    fn clean(&mut self) -> Result<()> {
        for table in self.layout.tables()? {
            disk::remove_replaced(&self.layout, table)?;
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
                if self
                    .done
                    .damaged
                    .iter()
                    .all(|known| known.to_string() != error.to_string())
                {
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
        old.iter()
            .filter(|part| part.path != new.path)
            .try_for_each(|part| disk::remove(&part.path))
    }

    fn mark_path(&self, work: &str, table: Table) -> PathBuf {
        let resolution = table
            .resolution()
            .map_or(String::new(), |seconds| format!("-{seconds}"));
        self.layout
            .state()
            .join(format!("{work}-{}{resolution}", table.name()))
    }

    /// The sweep that some work has reached. Losing it costs only a second look at the files.
    fn mark(&self, work: &str, table: Table) -> u64 {
        fs::read_to_string(self.mark_path(work, table))
            .ok()
            .and_then(|text| text.parse().ok())
            .unwrap_or(0)
    }

    fn forget_marks(&self, table: Table) -> Result<()> {
        for work in [compact::WORK, rollup::WORK] {
            disk::remove(&self.mark_path(work, table))?;
        }
        Ok(())
    }

    fn set_mark(&self, work: &str, table: Table, sweep: u64) -> Result<()> {
        let path = self.mark_path(work, table);
        disk::step()
            .and_then(|()| fs::write(&path, sweep.to_string()))
            .writing(&path)
    }
}

fn period(ts_us: i64, seconds: u32) -> i64 {
    ts_us.div_euclid(i64::from(seconds) * 1_000_000)
}
