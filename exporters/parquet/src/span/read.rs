//! Decodes the rows of a planned day, a row group at a time and on several threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, PoisonError};

use mad_codec::Guid;
use model::span::{Block, Period, Run, Values, Wanted};
use model::{Image, Samples, Status};

use super::{Day, SpanReader};
use crate::file::Source;
use crate::grid::{Cells, Decoder, Key, KeyDecoder, STEP_ROWS, Selection, sample_columns};
use crate::layout::{Ids, Layout, Table};
use crate::pieces::Listing;
use crate::samples::{self, is_wanted};
use crate::{Result, StoreError};

/// For a row whose sweep is not in the plan.
const NO_PERIOD: u32 = u32::MAX;

/// One row group, and the positions of the day's periods that it may have.
struct Task {
    source: Arc<Source>,
    group: usize,
    periods: Range<usize>,
}

impl SpanReader {
    /// Gives each block of a day to one of `visitors`, which run on a thread each.
    ///
    /// It returns false if a file was damaged or had been deleted. The visitors then have only part of the
    /// day, and a new plan will do without that file.
    pub fn read<V: FnMut(&Block) + Send>(
        &mut self,
        day: &Day,
        wanted: &Wanted,
        visitors: &mut [V],
    ) -> Result<bool> {
        for (position, period) in day.periods.iter().enumerate().skip(day.stored) {
            let mut images = self.in_memory.iter();
            let image = images.find(|image| image.info.id == period.first_sweep);
            visit_image(
                image.expect("the plan is of these images"),
                position,
                wanted,
                &mut visitors[0],
            );
        }
        let Some(store) = self.store.clone().filter(|_| day.stored > 0) else {
            return Ok(true);
        };
        let (sender, tasks) = sync_channel(visitors.len());
        let tasks = Arc::new(Mutex::new(tasks));
        let mut failures = Vec::new();
        let found = std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for visitor in visitors {
                let tasks = Arc::clone(&tasks);
                threads.push(scope.spawn(move || work(&tasks, day, wanted, visitor)));
            }
            // Sending must fail, and not wait, if every thread has panicked.
            drop(tasks);
            let send = move |task| _ = sender.send(task);
            let found = self.find_tasks(&store.layout, day, wanted, &mut failures, send);
            for thread in threads {
                match thread.join() {
                    Ok(errors) => failures.extend(errors),
                    Err(panic) => std::panic::resume_unwind(panic),
                }
            }
            found
        })?;
        let is_whole = found == day.stored && failures.is_empty();
        for error in failures {
            self.unless_damaged::<()>(Err(error))?;
        }
        Ok(is_whole)
    }

    /// Returns how many of the day's stored periods the files still have.
    fn find_tasks(
        &self,
        layout: &Layout,
        day: &Day,
        wanted: &Wanted,
        failures: &mut Vec<StoreError>,
        send: impl Fn(Task),
    ) -> Result<usize> {
        let mut found = 0;
        let mut start = 0;
        for stretch in day.periods[..day.stored].chunk_by(|a, b| a.resolution == b.resolution) {
            let resolution = stretch[0].resolution;
            let lanes = wanted.lanes.then_some(Table::Lanes(resolution));
            for table in [Table::Ports(resolution)].into_iter().chain(lanes) {
                let mut listing = Listing::new(layout, table, day.date)?;
                let mut ids = ids_of(stretch);
                while let Some((part, source)) = listing.open_first(&ids) {
                    let first = part.first.max(*ids.start());
                    let before = stretch.partition_point(|of| of.first_sweep < first);
                    let end = stretch.partition_point(|of| of.first_sweep <= part.last);
                    ids = part.last.saturating_add(1)..=*ids.end();
                    if before >= end || self.is_damaged(&part.path) {
                        continue;
                    }
                    let source = match source {
                        Ok(source) => Arc::new(source),
                        Err(error) => {
                            failures.push(error);
                            continue;
                        }
                    };
                    if table == Table::Ports(resolution) {
                        found += end - before;
                    }
                    for group in source.groups() {
                        if may_have(&source, group, &ids_of(&stretch[before..end]), wanted) {
                            send(Task {
                                source: Arc::clone(&source),
                                group,
                                periods: start + before..start + end,
                            });
                        }
                    }
                }
            }
            start += stretch.len();
        }
        Ok(found)
    }
}

fn ids_of(periods: &[Period]) -> Ids {
    periods[0].first_sweep..=periods[periods.len() - 1].first_sweep
}

fn may_have(source: &Source, group: usize, ids: &Ids, wanted: &Wanted) -> bool {
    let has_nodes = match (&wanted.nodes, source.bounds(group, "guid")) {
        (Some(nodes), Some((lowest, highest))) => {
            let next = nodes.range(Guid(lowest as u64)..).next();
            next.is_some_and(|guid| guid.0 <= highest as u64)
        }
        _ => true,
    };
    has_nodes && source.may_hold(group, "sweep", ids)
}

fn work(
    tasks: &Mutex<Receiver<Task>>,
    day: &Day,
    wanted: &Wanted,
    visit: &mut impl FnMut(&Block),
) -> Vec<StoreError> {
    let mut failures = Vec::new();
    let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok(task) = next() {
        failures.extend(task.read(day, wanted, visit).err());
    }
    failures
}

/// Gathers rows into runs, and leaves out those of other nodes.
struct Runs<'a> {
    wanted: &'a Wanted,
    list: Vec<Run>,
    /// The last node that was looked up, and whether it is wanted.
    node: Option<(Guid, bool)>,
}

impl<'a> Runs<'a> {
    fn new(wanted: &'a Wanted) -> Runs<'a> {
        Runs {
            wanted,
            list: Vec::new(),
            node: None,
        }
    }

    #[inline]
    fn add(&mut self, (key, vl): Key, rows: Range<usize>) {
        if let Some(nodes) = &self.wanted.nodes {
            let known = self.node.filter(|(guid, _)| *guid == key.guid);
            let node = known.unwrap_or_else(|| (key.guid, nodes.contains(&key.guid)));
            self.node = Some(node);
            if !node.1 {
                return;
            }
        }
        self.list.push(Run { key, vl, rows });
    }
}

impl Task {
    /// The position of each row's period among the day's. `ids` are the first sweeps of this task's.
    fn periods_of(&self, sweeps: &Cells, rows: usize, ids: &[i64]) -> Vec<u32> {
        let mut next = 0;
        let mut period_of = |id: &i64| {
            // In port order, a row's sweep is nearly always the one after that of the row before.
            let found = if ids.get(next) == Some(id) {
                Ok(next)
            } else {
                ids.binary_search(id)
            };
            next = found.map_or(0, |at| at + 1);
            found.map_or(NO_PERIOD, |at| (self.periods.start + at) as u32)
        };
        match sweeps {
            Cells::Same(id) => vec![period_of(&id.unwrap_or(0)); rows],
            Cells::Each(_, ids) => ids.values().iter().map(period_of).collect(),
        }
    }

    fn read(&self, day: &Day, wanted: &Wanted, visit: &mut impl FnMut(&Block)) -> Result<()> {
        let source = &self.source;
        let rows = match &wanted.nodes {
            Some(nodes) => source.rows_around(self.group, |guid| nodes.contains(&guid))?,
            None => 0..source.rows(self.group),
        };
        let periods = day.periods[self.periods.clone()].iter();
        let ids = Vec::from_iter(periods.map(|period| period.first_sweep as i64));
        let mut keys = KeyDecoder::new(source, self.group, rows.clone(), STEP_ROWS)?;
        let mut decoders = Vec::new();
        for column in sample_columns() {
            let decoder = || source.decoder(self.group, column.name, rows.clone(), STEP_ROWS);
            decoders.push(
                is_wanted(wanted.counters, column.name)
                    .then(decoder)
                    .transpose()?,
            );
        }
        for first in rows.clone().step_by(STEP_ROWS) {
            let keys = keys.step()?;
            let periods = self.periods_of(&keys.sweep, STEP_ROWS.min(rows.end - first), &ids);
            let mut columns = Vec::with_capacity(decoders.len());
            for decoder in &mut decoders {
                let cells = decoder.as_mut().map(Decoder::step).transpose()?;
                columns.push(cells.map_or(Values::Same(None), Cells::into_values));
            }
            visit(&Block {
                runs: runs_of(&keys, first, &periods, wanted),
                periods,
                columns,
            });
        }
        Ok(())
    }
}

/// The wanted rows among some that begin with `first`, counted from there.
fn runs_of(keys: &Selection<'_>, first: usize, periods: &[u32], wanted: &Wanted) -> Vec<Run> {
    let mut runs = Runs::new(wanted);
    let mut add = |rows: Range<usize>| {
        for (key, run) in keys.runs(first + rows.start..first + rows.end) {
            runs.add(key, run.start - first..run.end - first);
        }
    };
    if periods.contains(&NO_PERIOD) {
        let mut start = 0;
        for stretch in periods.split(|&period| period == NO_PERIOD) {
            add(start..start + stretch.len());
            start += stretch.len() + 1;
        }
    } else {
        add(0..periods.len());
    }
    runs.list
}

fn visit_image(image: &Image, period: usize, wanted: &Wanted, visit: &mut impl FnMut(&Block)) {
    let block = |samples: &Samples, vl: Option<u8>| {
        let mut runs = Runs::new(wanted);
        for (row, &key) in image.topology.keys().iter().enumerate() {
            // As in the store, a port that does not have the lane has no row.
            if vl.is_none() || samples.status[row] != Status::Skipped {
                runs.add((key, vl), row..row + 1);
            }
        }
        let column = |(column, array): (crate::grid::Column, _)| {
            if is_wanted(wanted.counters, column.name) {
                Values::Each(array)
            } else {
                Values::Same(None)
            }
        };
        Block {
            runs: runs.list,
            periods: vec![period as u32; image.topology.len()],
            columns: (sample_columns().zip(samples::values(samples)))
                .map(column)
                .collect(),
        }
    };
    visit(&block(&image.samples, None));
    if wanted.lanes {
        for (vl, samples) in &image.samples.vls {
            visit(&block(samples, Some(*vl)));
        }
    }
}
