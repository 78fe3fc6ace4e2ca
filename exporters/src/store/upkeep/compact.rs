//! Rewrites samples in port order, and joins each finished day's small files.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use arrow::array::{Array, BooleanBufferBuilder, Int64Array};

use super::{Job, period};
use crate::store::error::Context;
use crate::store::file::{BatchWriter, Source};
use crate::store::grid::{self, Cells, Entry, GridWriter, KeyIndex, Order, repeat};
use crate::store::layout::{Part, Table};
use crate::store::{Result, disk};

const WORK: &str = "compacted";
/// A minute's worth at one a second, with room for a few that were dropped. More would compress little
/// better, and make one image dearer to read.
const LEAST_IMAGES: usize = 50;
/// One port's rows are found by a row group's statistics.
const GROUP_ROWS: usize = 1 << 17;

/// Neighbouring files that are to become one.
#[derive(Default)]
struct Run {
    parts: Vec<Part>,
    sources: Vec<Source>,
    entries: Vec<Entry>,
}

impl Job<'_> {
    pub(super) fn compact(&mut self) -> Result<()> {
        for table in self.layout.tables()? {
            match table {
                Table::Ports(_) | Table::Lanes(_) => self.reorder(table)?,
                _ => self.join_days(table)?,
            }
        }
        Ok(())
    }

    fn reorder(&mut self, table: Table) -> Result<()> {
        // Raw values are rebuilt from the top of an hour, so retention must be able to cut there.
        let (seconds, limit) = match table.resolution() {
            None => (3600, self.committed),
            Some(resolution) => (86_400, self.rolled_up(resolution)?),
        };
        let mut run = Run::default();
        let pending = self.parts_after(table, self.mark(WORK, table))?;
        for part in pending.into_iter().filter(|part| part.last <= limit) {
            self.go_on()?;
            let opened = Source::open(&part.path).and_then(|source| match source.order() {
                Order::Port => Ok(None),
                Order::Sweep => {
                    source.check_all().and_then(|()| source.entries()).map(|all| Some((source, all)))
                }
            });
            let Some((source, entries)) = self.unless_damaged(opened)?.flatten() else {
                self.rewrite(table, std::mem::take(&mut run))?;
                self.set_mark(WORK, table, part.last)?;
                continue;
            };
            let begins = |entries: &[Entry]| entries.first().map(|entry| period(entry.ts_us, seconds));
            if begins(&run.entries) != begins(&entries) {
                self.rewrite(table, std::mem::take(&mut run))?;
            }
            run.parts.push(part);
            run.sources.push(source);
            run.entries.extend(entries);
            if run.entries.len() >= LEAST_IMAGES {
                self.rewrite(table, std::mem::take(&mut run))?;
            }
        }
        match run.entries.first() {
            Some(entry) if self.is_over(entry.ts_us, seconds) => self.rewrite(table, run),
            _ => Ok(()),
        }
    }

    fn rewrite(&mut self, table: Table, run: Run) -> Result<()> {
        let Some(last) = run.parts.last().map(|part| part.last) else { return Ok(()) };
        let written = self.in_port_order(table, &run);
        if let Some(staged) = self.unless_damaged(written)? {
            self.merge(table, &staged, &run.parts)?;
        }
        self.set_mark(WORK, table, last)
    }

    fn merge(&mut self, table: Table, staged: &Path, old: &[Part]) -> Result<()> {
        self.done.compacted_files += old.len();
        self.replace(
            staged,
            &self.layout.part(table, old[0].date, old[0].first, old[old.len() - 1].last),
            old,
        )
    }

    /// Transposes a column at a time, so that memory holds one column and not the table: 12 bytes a row.
    fn in_port_order(&self, table: Table, run: &Run) -> Result<PathBuf> {
        let places = self.places(run)?;
        let groups: Vec<_> =
            (0..places.len()).step_by(GROUP_ROWS).map(|at| (at, GROUP_ROWS.min(places.len() - at))).collect();
        let columns = grid::columns(table);
        let mut file = GridWriter::create(&self.scratch.join("merged"), &columns, Order::Port)?;

        // A file wants each row group's columns together, so the encoded chunks wait on disk.
        let spill_path = self.scratch.join("chunks");
        let (mut spill, mut spilled) = (disk::create(&spill_path)?, 0);
        let mut chunks = vec![Vec::new(); groups.len()];

        for (position, column) in columns.iter().enumerate() {
            let values = match only_value(run, column.name) {
                Some(value) => Cells::Same(value),
                None => Cells::Each(0, self.scatter(run, column.name, &places)?),
            };
            for (&(at, rows), chunks) in groups.iter().zip(&mut chunks) {
                self.go_on()?;
                let slice = match &values {
                    Cells::Same(value) => repeat(*value, rows),
                    Cells::Each(_, array) => array.slice(at, rows),
                };
                let (bytes, close) = file.encode(position, &slice)?;
                spill.write_all(&bytes).writing(&spill_path)?;
                chunks.push((spilled, bytes.len(), close));
                spilled += bytes.len() as u64;
            }
            file.forget(position);
        }
        for group in chunks {
            let read = group.into_iter().map(|(at, length, close)| {
                let mut bytes = vec![0; length];
                spill.read_exact_at(&mut bytes, at).reading(&spill_path).map(|()| (bytes.into(), close))
            });
            file.write_group(read.collect::<Result<_>>()?)?;
        }
        disk::remove(&spill_path)?;
        file.finish(&run.entries)
    }

    /// Where each row of the run goes: a counting sort by key, which keeps each port's sweeps in order.
    fn places(&self, run: &Run) -> Result<Vec<u32>> {
        let (mut index, mut places) = (KeyIndex::default(), Vec::new());
        for selection in run.sources.iter().flat_map(|source| source.select(0..=u64::MAX, None)) {
            self.go_on()?;
            let selection = selection?;
            places.extend(selection.rows.iter().map(|&row| index.position(selection.key(row)) as u32));
        }
        let (mut next, mut total) = (vec![0u32; index.keys.len()], 0);
        places.iter().for_each(|&key| next[key as usize] += 1);
        for key in index.sorted() {
            total += std::mem::replace(&mut next[key], total);
        }
        for place in &mut places {
            let slot = &mut next[*place as usize];
            (*place, *slot) = (*slot, *slot + 1);
        }
        Ok(places)
    }

    /// Each write here misses the cache, so the column starts as zeros and only the rest is written.
    fn scatter(&self, run: &Run, column: &str, places: &[u32]) -> Result<Int64Array> {
        let (mut values, mut valid, mut rest) =
            (vec![0; places.len()], BooleanBufferBuilder::new(places.len()), places);
        valid.append_n(places.len(), true);
        for source in &run.sources {
            for group in source.groups() {
                self.go_on()?;
                let own =
                    rest.split_off(..source.rows(group)).ok_or_else(|| source.damaged("it lacks rows"))?;
                let array = match source.cells(group, column)? {
                    Cells::Same(Some(0)) => continue,
                    Cells::Same(value) => repeat(value, own.len()),
                    Cells::Each(_, array) => array,
                };
                let gains = own.iter().zip(array.values()).filter(|(_, value)| **value != 0);
                gains.for_each(|(&place, &value)| values[place as usize] = value);
                if let Some(nulls) = array.nulls() {
                    (!nulls.inner()).set_indices().for_each(|row| valid.set_bit(own[row] as usize, false));
                }
            }
        }
        Ok(Int64Array::new(values.into(), Some(valid.finish().into())))
    }

    /// Joins the files of each day but the newest, without changing the order of their rows.
    fn join_days(&mut self, table: Table) -> Result<()> {
        let pending = self.parts_after(table, self.mark(WORK, table))?;
        let open_day = self.layout.day_ends()?.pop().map(|part| part.date);
        for day in pending.chunk_by(|a, b| a.date == b.date).take_while(|day| Some(day[0].date) != open_day) {
            // A damaged file ends a run, and so does a release that added a column.
            let mut schemas = Vec::new();
            for part in day {
                self.go_on()?;
                let opened = Source::open(&part.path).and_then(|source| source.check_all().map(|()| source));
                let source = self.unless_damaged(opened)?;
                schemas.push((
                    part,
                    source.map(|source| source.metadata.file_metadata().schema_descr().root_schema_ptr()),
                ));
            }
            for run in schemas.chunk_by(|a, b| a.1.is_some() && a.1 == b.1).filter(|run| run.len() > 1) {
                let parts: Vec<Part> = run.iter().map(|(part, _)| Part::clone(part)).collect();
                let joined = self.join(&parts);
                if let Some(staged) = self.unless_damaged(joined)?.flatten() {
                    self.merge(table, &staged, &parts)?;
                }
            }
            self.set_mark(WORK, table, day[day.len() - 1].last)?;
        }
        Ok(())
    }

    fn join(&self, parts: &[Part]) -> Result<Option<PathBuf>> {
        let mut file = BatchWriter::new(self.scratch.join("merged"));
        for part in parts {
            self.go_on()?;
            let source = Source::open(&part.path)?;
            source.groups().try_for_each(|group| file.write(&source.batch(group)?.batch))?;
        }
        file.finish(None)
    }
}

/// The value of a column that has no other in the whole run.
fn only_value(run: &Run, column: &str) -> Option<Option<i64>> {
    let each =
        run.sources.iter().flat_map(|source| source.groups().map(|group| source.only_value(group, column)));
    each.reduce(|a, b| a.filter(|_| a == b))?
}
