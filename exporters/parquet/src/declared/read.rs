//! Reads the rows of a declared table back.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::TimestampMicrosecondType;
use jiff::Timestamp;
use jiff::civil::Date;
use model::tables::{Declaration, Folder, Rows};

use super::handle::filtered;
use super::{uncommitted, visit_file};
use crate::grid::Entry;
use crate::layout::{Ids, Layout, Resolution, Table, date_of};
use crate::pieces::{Listing, Pieces};
use crate::{Reader, Result, StoreError};

/// Some rows, with `ts`, `sweep` and the declared columns.
#[derive(Debug)]
pub struct Found {
    pub batch: RecordBatch,
    pub coverage: Coverage,
}

/// What an answer should say of the rows that it was made from.
#[derive(Debug, Default)]
pub struct Coverage {
    /// The longest rollup that stood in for deleted rows.
    pub coarsest_seconds: Option<u32>,
    /// The files that could not be read. Their rows are missing.
    pub damaged: Vec<StoreError>,
}

/// The sweeps of one day that are to be read at one resolution.
struct Stretch {
    resolution: Resolution,
    date: Date,
    ids: Ids,
}

impl Reader {
    /// Whether any row of a table is stored.
    pub fn has_table(&self, table: &'static Declaration) -> Result<bool> {
        for resolution in self.layout.resolutions()? {
            if !self
                .layout
                .dates(Table::Declared(table, resolution))?
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(self
            .layout
            .uncommitted(table, self.layout.committed()?)
            .exists())
    }

    /// The rows whose `ts` is from `since` to `until`, both included, oldest first. Measurements are at the
    /// same resolution as the samples of their time.
    pub fn rows(
        &self,
        table: &'static Declaration,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Found> {
        let mut batches = Vec::new();
        let coverage = self.visit_rows(table, since, until, |batch| batches.push(batch))?;
        let batch = concat_batches(&table.stored_schema(), &batches).expect("they have one schema");
        Ok(Found { batch, coverage })
    }

    /// One row for each key of [`Self::rows`], with each column folded as in a rollup.
    pub fn folded(
        &self,
        table: &'static Declaration,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Found> {
        let mut folder = Folder::new(table);
        let coverage = self.visit_rows(table, since, until, |batch| folder.add(batch))?;
        Ok(Found {
            batch: folder.finish(),
            coverage,
        })
    }

    /// The last row of each key of [`Self::rows`]. For a table of states, the keys are those that were live
    /// at any time of the span, however old their last row is.
    pub fn latest(
        &self,
        table: &'static Declaration,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Found> {
        let mut folder = Folder::latest(table);
        let Rows::States { ended } = table.rows else {
            let coverage = self.visit_rows(table, since, until, |batch| folder.add(batch))?;
            return Ok(Found {
                batch: folder.finish(),
                coverage,
            });
        };
        // The day of `since` may have had no sweep by then, so the day with rows before it is read too.
        let dates = self.layout.dates(Table::Declared(table, None))?;
        let earlier = dates.into_iter().rfind(|&date| date < date_of(since));
        let midnight = earlier.unwrap_or(date_of(since)).in_tz("UTC");
        let begin = midnight.map_or(Timestamp::MIN, |midnight| midnight.timestamp());
        let mut coverage =
            self.visit_committed(table, begin, until, &mut |batch| folder.add(batch))?;
        // Uncommitted rows have the newest sweep's `ts`, which is any time before `since` if sweeping stopped.
        self.visit_uncommitted(table, Timestamp::MIN, until, &mut coverage, &mut |batch| {
            folder.add(batch)
        })?;

        let all = folder.finish();
        let ends = all[ended].as_primitive::<TimestampMicrosecondType>();
        let was_live = |end: Option<i64>| Some(end.is_none_or(|end| end >= since.as_microsecond()));
        let batch = filtered(&all, &ends.iter().map(was_live).collect());
        Ok(Found { batch, coverage })
    }

    /// Hands over the rows of [`Self::rows`], a few thousand at a time.
    pub fn visit_rows(
        &self,
        table: &'static Declaration,
        since: Timestamp,
        until: Timestamp,
        mut each: impl FnMut(RecordBatch),
    ) -> Result<Coverage> {
        let mut coverage = self.visit_committed(table, since, until, &mut each)?;
        self.visit_uncommitted(table, since, until, &mut coverage, &mut each)?;
        Ok(coverage)
    }

    fn visit_committed(
        &self,
        table: &'static Declaration,
        since: Timestamp,
        until: Timestamp,
        each: &mut dyn FnMut(RecordBatch),
    ) -> Result<Coverage> {
        let mut coverage = Coverage::default();
        let stretches = if table.has_states() {
            let mut days = days_of(&self.layout, table, self.layout.committed()?)?;
            days.retain(|day| (date_of(since)..=date_of(until)).contains(&day.date));
            days
        } else {
            stretches_of_samples(&self.layout, since, until, &mut coverage)?
        };
        for stretch in stretches {
            let mut within = |batch| each(between(&batch, since, until));
            stretch.visit(&self.layout, table, &mut coverage, &mut within)?;
        }
        Ok(coverage)
    }

    /// It must follow the committed rows. A commit in between then hides some rows, and repeats none.
    fn visit_uncommitted(
        &self,
        table: &'static Declaration,
        since: Timestamp,
        until: Timestamp,
        coverage: &mut Coverage,
        each: &mut dyn FnMut(RecordBatch),
    ) -> Result<()> {
        let mut within = |batch| each(between(&batch, since, until));
        let committed = self.layout.committed()?;
        coverage.note(uncommitted::visit(
            &self.layout,
            table,
            committed,
            &mut within,
        ))
    }
}

impl Coverage {
    /// Lets the reading go on past a damaged file.
    fn note(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Err(error @ StoreError::Damaged { .. }) => self.damaged.push(error),
            other => other?,
        }
        Ok(())
    }
}

impl Stretch {
    fn visit(
        &self,
        layout: &Layout,
        table: &'static Declaration,
        coverage: &mut Coverage,
        each: &mut dyn FnMut(RecordBatch),
    ) -> Result<()> {
        let mut listing = Listing::new(layout, Table::Declared(table, self.resolution), self.date)?;
        let mut ids = self.ids.clone();
        while let Some((part, source)) = listing.open_first(&ids) {
            coverage.coarsest_seconds = coverage.coarsest_seconds.max(self.resolution);
            coverage.note(source.and_then(|source| visit_file(table, &source, &ids, each)))?;
            ids = part.last.saturating_add(1)..=*ids.end();
        }
        Ok(())
    }
}

/// The days of a table of states in the order of their sweeps, which a clock that was set back cannot disturb.
fn days_of(layout: &Layout, table: &'static Declaration, committed: u64) -> Result<Vec<Stretch>> {
    let mut parts = layout.all_parts(Table::Declared(table, None))?;
    parts.retain(|part| part.last <= committed);
    parts.sort_by_key(|part| part.first);
    let days = parts.chunk_by(|a, b| a.date == b.date).map(|day| Stretch {
        resolution: None,
        date: day[0].date,
        ids: day[0].first..=day[day.len() - 1].last,
    });
    Ok(days.collect())
}

/// The finest resolution that remains for each part of a span.
fn stretches_of_samples(
    layout: &Layout,
    since: Timestamp,
    until: Timestamp,
    coverage: &mut Coverage,
) -> Result<Vec<Stretch>> {
    let mut stretches: Vec<Stretch> = Vec::new();
    for piece in Pieces::new(layout, since, until)? {
        let piece = match piece {
            Ok(piece) => piece,
            Err(error) => {
                coverage.note(Err(error))?;
                continue;
            }
        };
        let ids = Entry::ids(&piece.entries);
        match stretches.last_mut() {
            Some(last) if last.resolution == piece.resolution && last.date == piece.date => {
                last.ids = *last.ids.start()..=*ids.end();
            }
            _ => stretches.push(Stretch {
                resolution: piece.resolution,
                date: piece.date,
                ids,
            }),
        }
    }
    Ok(stretches)
}

fn between(batch: &RecordBatch, since: Timestamp, until: Timestamp) -> RecordBatch {
    let span_us = since.as_microsecond()..=until.as_microsecond();
    let times = batch["ts"].as_primitive::<TimestampMicrosecondType>();
    filtered(
        batch,
        &BooleanArray::from_unary(times, |ts_us| span_us.contains(&ts_us)),
    )
}

/// The last committed row of each key that is live or ended lately, with the declared columns.
pub(super) fn last_states(
    layout: &Layout,
    table: &'static Declaration,
    committed: u64,
) -> Result<RecordBatch> {
    let mut folder = Folder::latest(table);
    let mut coverage = Coverage::default();
    // The newest day has every live key, and the day before stands in if a file of it is damaged.
    let days = days_of(layout, table, committed)?;
    for day in &days[days.len().saturating_sub(2)..] {
        day.visit(layout, table, &mut coverage, &mut |batch| folder.add(batch))?;
    }
    for error in coverage.damaged {
        tracing::warn!("{error}");
    }
    Ok(table
        .as_declared(&folder.finish())
        .expect("it is of this table"))
}
