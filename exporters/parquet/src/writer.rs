//! Appends images to a store, and commits them.

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use analyzers::query::group_stats_table;
use arrow::array::RecordBatch;
use jiff::civil::Date;
use model::forms::topology::{Catalog, TopologyRows};
use model::{Groups, Image, Ledger, LiveImage, PortKey, Restart, Topology};

use super::declared::{DeclaredWriter, Tables};
use super::file::BatchWriter;
use super::grid::{self, Entry, GridWriter, Order};
use super::layout::{Layout, Table, date_of};
use super::readings::{self, Recorded};
use super::resume::Resume;
use super::space::Space;
use super::state::{self, State};
use super::sweeps::{self, Anchors};
use super::{Result, StoreError, consistency, samples};

/// A second short of a minute, for the caller's tick.
const COMMIT_AFTER: Duration = Duration::from_secs(59);
/// These bound a file's footer, and the scratch space that compacting it takes.
const MOST_GROUPS: usize = 64;
const MOST_SWEEPS: usize = 4096;
/// A reader goes through at most this many files of changes to rebuild a topology.
const MOST_TOPOLOGY_FILES: usize = 120;
/// The ids that a crash skips. Half of them outlast any stall of the store's thread.
const RESERVED_IDS: u64 = 1_000_000;

pub struct Writer {
    pub(super) state: State,
    pub(super) ledger: Ledger,
    /// The ledger as of the last commit.
    committed: Ledger,
    /// The restarts seen since then, which a ledger that goes back must not forget.
    restarts: HashMap<PortKey, Restart>,
    next_sweep: u64,
    epoch: u64,
    reserved: u64,
    /// The newest sweep that is committed or staged.
    newest: u64,
    written: Written,
    staged: Option<Staged>,
    pub(super) declared: DeclaredWriter,
    /// A failed commit's files have yet to be removed.
    littered: bool,
    /// The disk was too full for the last image.
    is_paused: bool,
}

/// What the rows so far say, which the next need not repeat.
#[derive(Default)]
struct Written {
    hour: Option<i64>,
    anchors: Anchors,
    topology: Option<(Arc<Topology>, Arc<Groups>)>,
    topology_files: usize,
    recorded: Recorded,
}

impl Writer {
    /// Takes over one fabric's history, in a store that is made if need be.
    pub fn open(dir: &Path, fabric: &str) -> Result<Writer> {
        let state = State::take(Layout::new(dir, fabric)?)?;
        let layout = &state.layout;
        let last_row = || match layout.day_ends()?.pop() {
            Some(part) => unless_damaged(sweeps::find(layout, part.date, part.last)),
            None => Ok(None),
        };
        // Recovery must not touch a store of a newer format.
        last_row()?;
        state.recover()?;
        let newest = layout.committed()?;
        let consistency = consistency::check(layout, newest)?;
        consistency.log(layout);
        // Any other checkpoint would count some traffic twice, or not at all.
        let ledger = if consistency.can_resume {
            Ledger::resume(unless_damaged(readings::read_checkpoint(
                &layout.checkpoint(newest),
            ))?)
        } else {
            Ledger::default()
        };
        let (reserved, epoch) = state::reserved_in(layout).unwrap_or_default();
        let next_sweep = reserved.max(consistency.highest.saturating_add(1));
        let mut writer = Writer {
            epoch: last_row()?.map_or(epoch, |row| row.info.epoch.max(epoch)),
            declared: DeclaredWriter::open(layout, newest, next_sweep - 1)?,
            state,
            committed: ledger.clone(),
            ledger,
            restarts: HashMap::new(),
            next_sweep,
            reserved: 0,
            newest,
            written: Written::default(),
            staged: None,
            littered: false,
            is_paused: false,
        };
        writer.reserve(writer.epoch)?;
        Ok(writer)
    }

    pub fn resume(&self) -> Resume {
        Resume::read(
            &self.state.layout,
            self.next_sweep,
            self.epoch,
            self.ledger.clone(),
        )
    }

    /// Where the rows of the declared tables are handed to this writer.
    pub fn tables(&self) -> Tables {
        self.declared.tables.clone()
    }

    /// Notes that a sweep id was given out.
    pub(super) fn used(&mut self, sweep: u64) {
        self.next_sweep = self.next_sweep.max(sweep.saturating_add(1));
    }

    pub(super) fn reserve(&mut self, epoch: u64) -> Result<()> {
        if epoch > self.epoch || self.reserved.saturating_sub(self.next_sweep) < RESERVED_IDS / 2 {
            let reserved = self.next_sweep.saturating_add(RESERVED_IDS);
            let epoch = epoch.max(self.epoch);
            self.state.reserve(reserved, epoch)?;
            (self.reserved, self.epoch) = (reserved, epoch);
        }
        Ok(())
    }

    /// Stores what `image` gained over the last one stored, and commits if that is due.
    ///
    /// An error loses the images since the last commit, but none of their traffic: the next image that is
    /// stored has it. That holds for [`StoreError::Paused`] too, which loses only this image.
    pub fn append(&mut self, image: &LiveImage) -> Result<()> {
        if image.info.id <= self.newest {
            return Err(StoreError::Stale {
                sweep: image.info.id,
                newest: self.newest,
            });
        }
        self.used(image.info.id);
        if let Err(error) = self.check_space(image.topology.len() * (1 + image.readings.vls.len()))
        {
            return self.skip(image).and(Err(error));
        }
        // No file spans two hours, so an hour's raw values need no file of the hour before.
        let hour = image.info.started.as_second().div_euclid(3600);
        let earlier = if self.written.hour == Some(hour) {
            Ok(())
        } else {
            self.commit()
        };
        let staged = self.stage(image, hour).inspect_err(|_| self.roll_back());
        earlier.and(staged).and_then(|()| self.commit_if_due())
    }

    /// Fails if the disk is nearly full. `rows` counts a sweep's ports and virtual lanes.
    pub(super) fn check_space(&mut self, rows: usize) -> Result<()> {
        let dir = &self.state.layout.dir;
        let space = Space::of(dir)?;
        // A tenth more to resume, so that storing does not stop and start with each sweep.
        let reserve = space.reserve(rows)
            + if self.is_paused {
                space.reserve(rows) / 10
            } else {
                0
            };
        self.is_paused = space.free < reserve;
        if self.is_paused {
            return Err(StoreError::Paused {
                dir: dir.clone(),
                free: space.free,
                reserve,
            });
        }
        Ok(())
    }

    /// Leaves an image out. The next one that is stored has its traffic and its clears.
    fn skip(&mut self, image: &LiveImage) -> Result<()> {
        let committed = self.commit();
        self.ledger.expect(&image.restarts);
        for restart in &image.restarts {
            self.restarts
                .entry(restart.key)
                .or_insert(*restart)
                .absorb(restart);
        }
        committed.and(self.reserve(image.info.epoch))
    }

    fn stage(&mut self, live: &LiveImage, hour: i64) -> Result<()> {
        let image = self.ledger.follow(live);
        for restart in live.restarts.iter().chain(&image.restarts) {
            self.restarts
                .entry(restart.key)
                .or_insert(*restart)
                .absorb(restart);
        }
        self.reserve(image.info.epoch)?;
        self.tidy()?;
        let info = &image.info;
        let written = &mut self.written;
        let date = date_of(image.info.started);
        let staged = self
            .staged
            .get_or_insert_with(|| Staged::new(self.state.layout.staging(), date));
        let entry = Entry {
            first: info.id,
            last: info.id,
            ts_us: info.started.as_microsecond(),
        };
        staged.entries.push(entry);
        self.declared.stage(entry);
        self.newest = info.id;

        let is_new_hour = written.hour.replace(hour) != Some(hour);
        staged.add_topology(&image, written, is_new_hour)?;
        if is_new_hour {
            (written.recorded, written.anchors.readings) = (Recorded::default(), info.id);
        }
        let mut missing = written.recorded.missing(&image).peekable();
        if missing.peek().is_some() {
            readings::write(staged.grid(Table::Readings)?, info.id, missing)?;
        }
        let keys = samples::key_columns(&image);
        staged
            .grid(Table::Ports(None))?
            .write(samples::port_rows(&keys, &image.samples))?;
        for (vl, lane) in &image.samples.vls {
            staged
                .grid(Table::Lanes(None))?
                .write(samples::lane_rows(&keys, *vl, lane))?;
        }
        staged.add(Table::GroupStats, &group_stats_table(&image))?;
        staged.add(Table::Sweeps, &sweeps::row(&image, written.anchors))
    }

    /// Commits if the oldest image that waits is nearly a minute old. Call it each second when idle.
    pub fn commit_if_due(&mut self) -> Result<()> {
        if self.staged.as_ref().is_some_and(Staged::is_due) {
            self.commit()?;
        }
        self.declared.save_states_if_due()
    }

    /// Commits now whatever waits.
    pub fn commit(&mut self) -> Result<()> {
        let Some(staged) = self.staged.take() else {
            return Ok(());
        };
        let ids = Entry::ids(&staged.entries);
        let published = staged.finish(&self.state.layout).and_then(|mut moves| {
            moves.splice(..0, self.declared.write_files()?);
            let layout = &self.state.layout;
            let checkpoint = readings::write_checkpoint(
                &layout.staging().join("checkpoint"),
                *ids.end(),
                &self.ledger,
            )?;
            moves.insert(moves.len() - 1, (checkpoint, layout.checkpoint(*ids.end())));
            self.state.publish(*ids.start(), &moves)?;
            Ok(moves.swap_remove(moves.len() - 1).1)
        });
        let last_place = published.inspect_err(|_| self.roll_back())?;
        self.committed.clone_from(&self.ledger);
        self.restarts.clear();
        self.declared.mark_committed();
        self.state.settle(&last_place)?;
        self.declared.save_states_if_due()
    }

    /// Makes `ledger` that of a commit which ended with `sweep`.
    pub(super) fn go_on_from(&mut self, sweep: u64, ledger: Ledger) {
        (self.newest, self.committed, self.ledger) = (sweep, ledger.clone(), ledger);
        self.written = Written::default();
        self.restarts.clear();
    }

    pub(super) fn roll_back(&mut self) {
        (self.staged, self.written, self.littered) = (None, Written::default(), true);
        self.ledger.clone_from(&self.committed);
        self.ledger
            .expect(&self.restarts.values().copied().collect::<Vec<_>>());
        self.declared.roll_back();
        // Should this fail too, the next image tries again and reports it.
        _ = self.tidy();
    }

    pub(super) fn tidy(&mut self) -> Result<()> {
        if self.littered {
            self.state.recover()?;
            self.littered = false;
        }
        Ok(())
    }

    /// Commits, and gives back the sweep ids that were reserved and not used.
    pub fn close(mut self) -> Result<()> {
        self.declared.stage_the_rest();
        let committed = self.commit();
        let saved = self.declared.save(|_| true);
        committed
            .and(saved)
            .and(self.state.reserve(self.next_sweep, self.epoch))
    }
}

/// One damaged file must not keep an agent from starting.
pub(super) fn unless_damaged<T: Default>(result: Result<T>) -> Result<T> {
    result.or_else(|error| match error {
        StoreError::Damaged { .. } => {
            tracing::warn!("{error}");
            Ok(T::default())
        }
        _ => Err(error),
    })
}

/// The files of the next commit. A table has one once it has a row.
struct Staged {
    dir: PathBuf,
    date: Date,
    begun: Instant,
    entries: Vec<Entry>,
    grids: HashMap<Table, GridWriter>,
    others: HashMap<Table, BatchWriter>,
}

impl Staged {
    fn new(dir: PathBuf, date: Date) -> Staged {
        let (grids, others) = Default::default();
        Staged {
            dir,
            date,
            begun: Instant::now(),
            entries: Vec::new(),
            grids,
            others,
        }
    }

    fn is_due(&self) -> bool {
        self.begun.elapsed() >= COMMIT_AFTER
            || self.entries.len() >= MOST_SWEEPS
            || self
                .grids
                .get(&Table::Ports(None))
                .is_some_and(|file| file.groups() >= MOST_GROUPS)
    }

    fn grid(&mut self, table: Table) -> Result<&mut GridWriter> {
        Ok(match self.grids.entry(table) {
            Occupied(file) => file.into_mut(),
            Vacant(room) => room.insert(GridWriter::create(
                &self.dir.join(table.name()),
                &grid::columns(table),
                Order::Sweep,
            )?),
        })
    }

    fn add(&mut self, table: Table, batch: &RecordBatch) -> Result<()> {
        self.others
            .entry(table)
            .or_insert_with(|| BatchWriter::new(self.dir.join(table.name())))
            .write(batch)
    }

    /// Each hour begins whole, so that damaged rows cost no more than the rest of theirs.
    fn add_topology(
        &mut self,
        image: &Image,
        written: &mut Written,
        is_new_hour: bool,
    ) -> Result<()> {
        let before = written
            .topology
            .replace((Arc::clone(&image.topology), Arc::clone(&image.groups)));
        let mut is_whole = true;
        if let Some((topology, groups)) = before.as_ref().filter(|_| !is_new_hour) {
            if Arc::ptr_eq(topology, &image.topology) && Arc::ptr_eq(groups, &image.groups) {
                return Ok(());
            }
            is_whole = Catalog::of(groups) != Catalog::of(&image.groups)
                || written.topology_files >= MOST_TOPOLOGY_FILES;
        }
        let new = TopologyRows::new(&image.topology, &image.groups);
        let old = before
            .as_ref()
            .map(|(topology, groups)| TopologyRows::new(topology, groups));
        let mut changes = old
            .as_ref()
            .map(|old| new.changes_since(old))
            .unwrap_or_default();
        if is_whole {
            changes.changed = (0..image.topology.len()).collect();
            written.anchors.whole_topology = image.info.id;
            written.topology_files = 0;
        } else if changes.changed.is_empty() && changes.gone.is_empty() {
            return Ok(());
        }
        written.anchors.topology = image.info.id;
        written.topology_files += usize::from(!self.others.contains_key(&Table::Topology));
        if let Some(old) = &old {
            for rows in changes.gone.chunks(BatchWriter::GROUP_ROWS) {
                self.add(Table::Topology, &old.batch(&image.info, rows, true))?;
            }
        }
        for rows in changes.changed.chunks(BatchWriter::GROUP_ROWS) {
            self.add(Table::Topology, &new.batch(&image.info, rows, false))?;
        }
        Ok(())
    }

    /// Completes the files, and says where each is to go, in order.
    fn finish(mut self, layout: &Layout) -> Result<Vec<(PathBuf, PathBuf)>> {
        let (first, last) = Entry::ids(&self.entries).into_inner();
        let mut moves = Vec::new();
        for table in Table::OF_A_SWEEP {
            let grid = self
                .grids
                .remove(&table)
                .map(|file| file.finish(&self.entries));
            if let Some(staged) =
                grid.or_else(|| self.others.remove(&table)?.finish(None).transpose())
            {
                moves.push((staged?, layout.part(table, self.date, first, last).path));
            }
        }
        Ok(moves)
    }
}
