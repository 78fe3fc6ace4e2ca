//! Rewrites samples in port order, and joins each finished day's small files.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::transpose::Transposition;
use super::{Job, period};
use crate::Result;
use crate::error::Context;
use crate::file::{BatchWriter, Source};
use crate::grid::{self, Chunk, Entry, GridWriter, Order};
use crate::layout::{Part, Table};

pub(super) const WORK: &str = "compacted";
/// A minute's worth at one a second, with room for a few that were dropped. More would compress little
/// better, and make one image dearer to read.
const LEAST_IMAGES: usize = 50;

/// The row groups of this crate's tests are so small that a file is mostly its footer.
const MAY_GROW: bool = cfg!(test);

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
            if table.has_deltas() {
                self.reorder(table)?;
            } else {
                self.join_days(table)?;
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
                Order::Sweep => source
                    .check_all()
                    .and_then(|()| source.entries())
                    .map(|all| Some((source, all))),
            });
            let Some((source, entries)) = self.unless_damaged(opened)?.flatten() else {
                self.rewrite(table, std::mem::take(&mut run))?;
                self.set_mark(WORK, table, part.last)?;
                continue;
            };
            let begins =
                |entries: &[Entry]| entries.first().map(|entry| period(entry.ts_us, seconds));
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
        let Some(last) = run.parts.last().map(|part| part.last) else {
            return Ok(());
        };
        let written = self.in_port_order(table, &run);
        if let Some(staged) = self.unless_damaged(written)? {
            self.merge(table, &staged, &run.parts)?;
        }
        self.set_mark(WORK, table, last)
    }

    /// Puts `staged` in the place of the `old` files, unless it is larger than they are.
    fn merge(&mut self, table: Table, staged: &Path, old: &[Part]) -> Result<()> {
        let bytes = |path: &Path| fs::metadata(path).map(|of| of.len()).reading(path);
        let old_bytes = (old.iter().map(|part| bytes(&part.path))).sum::<Result<u64>>()?;
        if bytes(staged)? > old_bytes && !MAY_GROW {
            return fs::remove_file(staged).writing(staged);
        }
        self.done.compacted_files += old.len();
        self.replace(
            staged,
            &self
                .layout
                .part(table, old[0].date, old[0].first, old[old.len() - 1].last),
            old,
        )
    }

    fn in_port_order(&self, table: Table, run: &Run) -> Result<PathBuf> {
        let rows = Transposition::new(self, &run.sources)?;
        let columns = grid::columns(table);
        let mut file = GridWriter::create(&self.scratch.join("merged"), &columns, Order::Port)?;

        // A file wants each row group's columns together, so the encoded chunks wait on disk.
        let mut spill = tempfile::tempfile_in(&self.scratch).writing(&self.scratch)?;
        let mut spilled = 0;
        let mut chunks = vec![Vec::new(); rows.groups().len()];
        for (position, column) in columns.iter().enumerate() {
            rows.column(column.name, |group, values| {
                self.go_on()?;
                let Chunk { bytes, crc, close } = file.encode(position, &values)?;
                spill.write_all(&bytes).writing(&self.scratch)?;
                chunks[group].push((spilled, bytes.len(), crc, close));
                spilled += bytes.len() as u64;
                Ok(())
            })?;
            file.forget();
        }
        drop(rows);
        for group in chunks {
            let read = group.into_iter().map(|(at, length, crc, close)| {
                let mut bytes = vec![0; length];
                spill.read_exact_at(&mut bytes, at).reading(&self.scratch)?;
                let bytes = bytes.into();
                Ok(Chunk { bytes, crc, close })
            });
            file.write_group(read.collect::<Result<_>>()?)?;
        }
        file.finish(&run.entries)
    }

    /// Joins the files of each day but the newest, without changing the order of their rows.
    fn join_days(&mut self, table: Table) -> Result<()> {
        let mut pending = self.parts_after(table, self.mark(WORK, table))?;
        if let Some(seconds) = table.resolution() {
            let rolled_up = self.rolled_up(seconds)?;
            pending.retain(|part| part.last <= rolled_up);
        }
        let open_day = self.layout.day_ends()?.pop().map(|part| part.date);
        for day in pending
            .chunk_by(|a, b| a.date == b.date)
            .take_while(|day| Some(day[0].date) != open_day)
        {
            // A damaged file ends a run, and so does a release that added a column.
            let mut schemas = Vec::new();
            for part in day {
                self.go_on()?;
                let opened =
                    Source::open(&part.path).and_then(|source| source.check_all().map(|()| source));
                let source = self.unless_damaged(opened)?;
                schemas.push((
                    part,
                    source.map(|source| {
                        source
                            .metadata
                            .file_metadata()
                            .schema_descr()
                            .root_schema_ptr()
                    }),
                ));
            }
            for run in schemas
                .chunk_by(|a, b| a.1.is_some() && a.1 == b.1)
                .filter(|run| run.len() > 1)
            {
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
            source
                .groups()
                .try_for_each(|group| file.write(&source.batch(group)?.batch))?;
        }
        file.finish(None)
    }
}
