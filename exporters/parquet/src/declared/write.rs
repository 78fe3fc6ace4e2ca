//! The writer's part for the declared tables: which rows go into a commit, and with which sweep.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use jiff::civil::Date;
use model::tables::{Declaration, Folder};

use super::{TableRows, Tables, read, uncommitted};
use crate::file::BatchWriter;
use crate::grid::Entry;
use crate::layout::{Layout, Table, date_of};
use crate::reader::time;
use crate::writer::unless_damaged;
use crate::{Result, sweeps};

/// Changes of state are saved at most this often.
const SAVE_EVERY: Duration = Duration::from_secs(3);

pub(crate) struct DeclaredWriter {
    layout: Layout,
    pub tables: Tables,
    /// The newest committed sweep.
    committed: Entry,
    /// The sweeps of the next commit.
    staged: Vec<StagedSweep>,
    /// The day whose files have every live row. `None` makes the next sweep repeat them.
    repeated_on: Option<Date>,
    /// `None` if the uncommitted rows have not been saved since the last commit.
    saved: Option<Saved>,
}

struct StagedSweep {
    entry: Entry,
    /// The live rows, if this sweep repeats them.
    repeated: Vec<TableRows>,
    new: Vec<TableRows>,
}

struct Saved {
    at: Instant,
    state_changes: u64,
}

impl DeclaredWriter {
    /// `committed` is the newest committed sweep, and `newest_id` the highest id that may have been used.
    pub fn open(layout: &Layout, committed: u64, newest_id: u64) -> Result<DeclaredWriter> {
        let mut writer = DeclaredWriter {
            layout: layout.clone(),
            tables: Tables::default(),
            committed: Entry {
                first: 0,
                last: 0,
                ts_us: 0,
            },
            staged: Vec::new(),
            repeated_on: None,
            saved: None,
        };
        writer.go_on_from(committed, newest_id)?;
        for table in super::all() {
            let mut append = |batch| {
                let batch = table.as_declared(&batch).expect("it is of this table");
                writer.tables.append_rows(TableRows { table, batch });
            };
            unless_damaged(uncommitted::visit(layout, table, committed, &mut append))?;
        }
        Ok(writer)
    }

    /// Takes the states from the store's files, which end with the sweep `committed`.
    pub fn go_on_from(&mut self, committed: u64, newest_id: u64) -> Result<()> {
        self.committed = Entry {
            first: committed,
            last: committed,
            ts_us: 0,
        };
        self.repeated_on = None;
        self.saved = None;
        if let Some(part) = self.layout.day_ends()?.pop()
            && let Some(row) = unless_damaged(sweeps::find(&self.layout, part.date, committed))?
        {
            self.committed.ts_us = row.info.started.as_microsecond();
        }
        let mut stored = Vec::new();
        for table in super::all().filter(|table| table.has_states()) {
            let batch = read::last_states(&self.layout, table, committed)?;
            stored.push(TableRows { table, batch });
        }
        self.tables.go_on_from(newest_id, &stored);
        self.layout.remove_void_uncommitted(committed)
    }

    /// Gives a sweep of the next commit the rows that wait for it.
    pub fn stage(&mut self, entry: Entry) {
        let taken = self.tables.take(entry.last);
        if taken.is_incomplete {
            tracing::warn!("storing was held up for so long that some measurements were dropped");
        }
        let date = date_of(time(entry.ts_us));
        let is_new_day = self.repeated_on.replace(date) != Some(date);
        let mut sweep = StagedSweep {
            entry,
            repeated: Vec::new(),
            new: taken.rows,
        };
        for table in super::all().filter(|table| table.has_states()) {
            if taken.is_incomplete {
                let batch = self.tables.last_rows(table);
                sweep.new.push(TableRows { table, batch });
            } else if is_new_day {
                let batch = self.tables.live(table);
                sweep.repeated.push(TableRows { table, batch });
            }
        }
        self.staged.push(sweep);
    }

    /// Gives all the rows that wait to the newest staged sweep, since no other will follow.
    pub fn stage_the_rest(&mut self) {
        if let Some(newest) = self.staged.last_mut() {
            newest.new.extend(self.tables.take(u64::MAX).rows);
        }
    }

    /// Writes the files of the next commit, and says where each is to go.
    pub fn write_files(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let (Some(first), Some(last)) = (self.staged.first(), self.staged.last()) else {
            return Ok(Vec::new());
        };
        let date = date_of(time(first.entry.ts_us));
        let mut moves = Vec::new();
        for table in super::all() {
            let mut file = BatchWriter::new(self.layout.staging().join(table.name));
            for sweep in &self.staged {
                if let Some(batch) = joined(table, sweep.repeated.iter().chain(&sweep.new)) {
                    super::write_in_groups(
                        &mut file,
                        &super::stamped(table, &batch, &sweep.entry),
                    )?;
                }
            }
            if let Some(staged) = file.finish(None)? {
                let table = Table::Declared(table, None);
                let place = self
                    .layout
                    .part(table, date, first.entry.first, last.entry.last);
                moves.push((staged, place.path));
            }
        }
        Ok(moves)
    }

    /// The files of [`Self::write_files`] are committed.
    pub fn mark_committed(&mut self) {
        if let Some(newest) = self.staged.last() {
            self.committed = newest.entry;
        }
        self.staged.clear();
        self.saved = None;
    }

    /// The staged sweeps are lost, so their rows wait for the next.
    pub fn roll_back(&mut self) {
        let rows = self.staged.drain(..).flat_map(|sweep| sweep.new);
        self.tables.put_back(rows.collect());
        self.repeated_on = None;
    }

    /// Saves the changes of state that no commit has, if there are new ones and it is time.
    pub fn save_states_if_due(&mut self) -> Result<()> {
        let state_changes = self.tables.state_changes();
        let is_due = (self.saved.as_ref()).is_none_or(|saved| {
            saved.state_changes != state_changes && saved.at.elapsed() >= SAVE_EVERY
        });
        if !is_due {
            return Ok(());
        }
        self.saved = Some(Saved {
            at: Instant::now(),
            state_changes,
        });
        let result = self.save(Declaration::has_states);
        if result.is_err()
            && let Some(saved) = &mut self.saved
        {
            saved.state_changes = u64::MAX;
        }
        result
    }

    /// Saves the rows that no commit has, of the tables that are `wanted`.
    pub fn save(&self, wanted: fn(&Declaration) -> bool) -> Result<()> {
        let waiting = self.tables.waiting();
        for table in super::all().filter(|table| wanted(table)) {
            let staged = self.staged.iter().flat_map(|sweep| &sweep.new);
            if let Some(batch) = joined(table, staged.chain(&waiting)) {
                uncommitted::save(&self.layout, table, &batch, &self.committed)?;
            }
        }
        self.layout.remove_void_uncommitted(self.committed.last)
    }
}

/// One table's rows in one batch, if it has any. Of states, only each key's last.
fn joined<'a>(
    table: &'static Declaration,
    all: impl Iterator<Item = &'a TableRows>,
) -> Option<RecordBatch> {
    let mut batches = all
        .filter(|rows| rows.table == table)
        .map(|rows| &rows.batch)
        .peekable();
    batches.peek()?;
    if !table.has_states() {
        return Some(concat_batches(&table.schema(), batches).expect("they have one schema"));
    }
    let mut folder = Folder::latest(table);
    for batch in batches {
        folder.add(batch.clone());
    }
    Some(folder.finish())
}
