//! Merges the sweeps of each period into one composite.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use arrow::array::Int64Array;
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use jiff::civil::Date;
use model::Status;
use model::tables::Fold;

use super::{Job, period};
use crate::file::Source;
use crate::grid::{
    self, Builder, Cells, Column, Entry, GridWriter, KeyIndex, Order, Selection, repeat,
};
use crate::layout::{Ids, Part, Resolution, Table, companions, holds, tables_at};
use crate::{Result, disk, sweeps};

pub(super) const WORK: &str = "made";
const MOST_IN_A_FILE: usize = 60;

impl Job<'_> {
    /// The last sweep that has gone into a composite of this resolution.
    pub(super) fn rolled_up(&self, seconds: u32) -> Result<u64> {
        let table = Table::Ports(Some(seconds));
        Ok(self
            .layout
            .all_parts(table)?
            .iter()
            .map(|part| part.last)
            .fold(self.mark(WORK, table), u64::max))
    }

    pub(super) fn roll_up(&mut self) -> Result<()> {
        let levels = self.policy.levels();
        levels.windows(2).try_for_each(|pair| {
            pair[1]
                .0
                .map_or(Ok(()), |seconds| self.roll(pair[0].0, seconds, false))
        })
    }

    /// Makes the composites of each period that is over, and with `early` of the open one too.
    pub(super) fn roll(&mut self, from: Resolution, seconds: u32, early: bool) -> Result<()> {
        let done = self.rolled_up(seconds)?;
        // The ports' file comes last, so a crash can leave the others without it.
        for table in companions(Some(seconds)) {
            for part in self.parts_after(table, done)? {
                disk::remove(&part.path)?;
            }
        }
        let pending = self.parts_after(Table::Ports(from), done)?;
        let same_period =
            |a: &Entry, b: &Entry| period(a.ts_us, seconds) == period(b.ts_us, seconds);
        for day in pending.chunk_by(|a, b| a.date == b.date) {
            let date = day[0].date;
            let mut entries = Vec::new();
            for part in day {
                self.go_on()?;
                let listed = Source::open(&part.path).and_then(|source| source.entries());
                entries.extend(self.unless_damaged(listed)?.unwrap_or_default());
            }
            entries.retain(|entry| entry.first > done);
            if !early
                && day.last() == pending.last()
                && let Some(open) = entries.chunk_by(same_period).next_back()
                && !self.is_over(open[0].ts_us, seconds)
            {
                entries.truncate(entries.len() - open.len());
            }
            let ids = Entry::ids(&entries);
            let mut inputs = Vec::new();
            for table in companions(from) {
                inputs.push(self.sound(&self.layout.parts(table, date)?, &ids)?);
            }
            let ports = self.sound(day, &ids)?;
            entries.retain(|entry| holds(&ports, entry.first));
            inputs.push(ports);

            let whole = |merged: &[Entry]| Entry {
                last: merged[merged.len() - 1].last,
                ..merged[0]
            };
            let periods: Vec<Entry> = entries.chunk_by(same_period).map(whole).collect();
            // Before a period's end, its later sweeps may still be on their way into the finer rollup.
            let last = match from {
                Some(finer) if early => self.rolled_up(finer)?,
                _ => self.committed,
            };
            let lost = self.lost_sweeps(date, done + 1..=last, &entries, from, seconds)?;
            let lost_in = |entry: &Entry| {
                lost.get(&period(entry.ts_us, seconds))
                    .copied()
                    .unwrap_or(0)
            };
            for periods in periods.chunks(MOST_IN_A_FILE) {
                let ids = Entry::ids(periods);
                for (table, inputs) in tables_at(Some(seconds)).zip(&inputs) {
                    let staged = match table {
                        _ if !inputs.iter().any(|part| part.overlaps(&ids)) => None,
                        Table::Declared(table, _) => {
                            self.write_declared_rollup(table, inputs, periods)?
                        }
                        _ => Some(self.write_composites(table, from, inputs, periods, lost_in)?),
                    };
                    if let Some(staged) = staged {
                        let place = self.layout.part(table, date, *ids.start(), *ids.end());
                        self.replace(&staged, &place, &[])?;
                    }
                }
                self.done.composites += periods.len();
                self.set_mark(WORK, Table::Ports(Some(seconds)), *ids.end())?;
            }
        }
        Ok(())
    }

    /// For each period of `seconds`, the day's sweeps among `ids` that `entries` lack, because their file
    /// was damaged or deleted.
    fn lost_sweeps(
        &mut self,
        date: Date,
        ids: Ids,
        entries: &[Entry],
        from: Resolution,
        seconds: u32,
    ) -> Result<HashMap<i64, i64>> {
        let mut lost = HashMap::new();
        if entries.is_empty() {
            return Ok(lost);
        }
        // A finer composite has already counted what its own period lost.
        let place = |id: u64, ts_us: i64| from.map_or(id as i64, |finer| period(ts_us, finer));
        let present: HashSet<i64> = entries
            .iter()
            .map(|entry| place(entry.first, entry.ts_us))
            .collect();
        let visited = sweeps::visit(&self.layout, date, ids, |row| {
            let ts_us = row.info.started.as_microsecond();
            if !present.contains(&place(row.info.id, ts_us)) {
                *lost.entry(period(ts_us, seconds)).or_default() += 1;
            }
        });
        self.unless_damaged(visited)?;
        Ok(lost)
    }

    /// The files that have any of `ids` and match their checksums.
    fn sound(&mut self, parts: &[Part], ids: &Ids) -> Result<Vec<Part>> {
        let mut sound = Vec::new();
        for part in parts.iter().filter(|part| part.overlaps(ids)) {
            self.go_on()?;
            let checked = Source::open(&part.path).and_then(|source| source.check_all());
            sound.extend(self.unless_damaged(checked)?.map(|()| part.clone()));
        }
        Ok(sound)
    }

    fn write_composites(
        &self,
        table: Table,
        from: Resolution,
        inputs: &[Part],
        composites: &[Entry],
        lost_in: impl Fn(&Entry) -> i64,
    ) -> Result<PathBuf> {
        let columns = grid::columns(table);
        let mut file = GridWriter::create(&self.scratch.join("rollup"), &columns, Order::Sweep)?;
        for entry in composites {
            let mut composite = Composite {
                index: KeyIndex::default(),
                values: vec![Builder::default(); columns.len()],
            };
            for part in inputs
                .iter()
                .filter(|part| part.overlaps(&(entry.first..=entry.last)))
            {
                for selection in Source::open(&part.path)?.select(entry.first..=entry.last, None) {
                    self.go_on()?;
                    composite.add(&columns, &selection?, from)?;
                }
            }
            file.write(composite.finish(&columns, entry, lost_in(entry)))?;
            // Or it would stay in memory beside the next.
            file.forget();
        }
        file.finish(composites)
    }
}

/// A row for each port that any of the sweeps had.
struct Composite {
    index: KeyIndex,
    values: Vec<Builder>,
}

impl Composite {
    fn add(
        &mut self,
        columns: &[Column],
        selection: &Selection<'_>,
        from: Resolution,
    ) -> Result<()> {
        let Some(&first) = selection.rows.first() else {
            return Ok(());
        };
        let mut pieces = Vec::new();
        for neighbours in selection.rows.chunk_by(|&a, &b| a + 1 == b) {
            for (key, run) in selection.runs(neighbours[0]..neighbours[0] + neighbours.len()) {
                pieces.push((self.index.position(key), run.start - first..run.end - first));
            }
        }
        let rows = self.index.keys.len();
        for (column, values) in columns.iter().zip(&mut self.values) {
            if grid::merge_of(column.fold).is_none() {
                continue;
            }
            let cells = if from.is_some() {
                selection.cells(column.name)?
            } else {
                of_sweeps(selection, column)?
            };
            values.fold(&cells.into_values(), &pieces, column.fold, rows);
        }
        Ok(())
    }

    /// `lost` counts the period's sweeps that were not there to be added.
    fn finish(self, columns: &[Column], entry: &Entry, lost: i64) -> Vec<Int64Array> {
        let keys = self.index.into_keys();
        let zeros = ScalarBuffer::from(vec![0; keys.len()]);
        let column = |(column, values): (&Column, Builder)| match column.name {
            "ts" => repeat(Some(entry.ts_us), keys.len()),
            "sweep" => repeat(Some(entry.first as i64), keys.len()),
            "last_sweep" => repeat(Some(entry.last as i64), keys.len()),
            "guid" => keys.iter().map(|(key, _)| key.guid.0 as i64).collect(),
            "port" => keys.iter().map(|(key, _)| i64::from(key.port)).collect(),
            "vl" => keys.iter().map(|(_, vl)| vl.map(i64::from)).collect(),
            _ if column.fold == Fold::MissedSweeps => {
                values.finish(&zeros).unary(|missed| missed + lost)
            }
            _ => values.finish(&zeros),
        };
        columns.iter().zip(self.values).map(column).collect()
    }
}

/// A composite's column as single sweeps give it.
fn of_sweeps(selection: &Selection<'_>, column: &Column) -> Result<Cells> {
    let first = selection.rows.first().copied().unwrap_or(0);
    let rows = first..selection.rows.last().map_or(0, |last| last + 1);
    if column.fold == Fold::MissedSweeps {
        let status = selection.cells("status")?;
        let missed = rows.map(|row| i64::from(status.get(row) != Some(Status::Ok as i64)));
        return Ok(Cells::Each(first, Int64Array::from_iter_values(missed)));
    }
    let Fold::PeakRate(counter) = column.fold else {
        return selection.cells(column.name);
    };
    let bytes = selection.cells(counter.name())?;
    let intervals = selection.cells("interval_us")?;
    let is_known = |row: usize| bytes.get(row).is_some() && intervals.get(row).is_some();
    let known = BooleanBuffer::collect_bool(rows.len(), |at| is_known(first + at));
    let rate =
        |row: usize| Some((bytes.get(row)? as f64 * 1e6 / intervals.get(row)? as f64) as i64);
    let rates = rows.map(|row| rate(row).unwrap_or(0)).collect();
    Ok(Cells::Each(
        first,
        Int64Array::new(rates, Some(known.into())),
    ))
}
