//! Decodes the rows of a planned day, a row group at a time and on several threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, PoisonError};

use mad_codec::{Counter, Guid};
use model::span::{Block, Period, Run, Values, Wanted};
use model::{Image, Samples, Status};

use super::{Day, SpanReader};
use crate::file::Source;
use crate::grid::{Cells, Key, sample_columns};
use crate::layout::{Ids, Layout, Table};
use crate::pieces::Listing;
use crate::{Result, StoreError, samples};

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
        match task.decode(day, wanted) {
            Ok(Some(block)) => visit(&block),
            Ok(None) => {}
            Err(error) => failures.push(error),
        }
    }
    failures
}

fn is_wanted(wanted: &Wanted, column: &str) -> bool {
    Counter::from_name(column).is_none_or(|counter| wanted.counters.contains(counter))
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
    fn add(&mut self, (key, vl): Key, row: usize) {
        if let Some(run) = self.list.last_mut()
            && (run.key, run.vl, run.rows.end) == (key, vl, row)
        {
            run.rows.end += 1;
            return;
        }
        if let Some(nodes) = &self.wanted.nodes {
            let known = self.node.filter(|(guid, _)| *guid == key.guid);
            let node = known.unwrap_or_else(|| (key.guid, nodes.contains(&key.guid)));
            self.node = Some(node);
            if !node.1 {
                return;
            }
        }
        self.list.push(Run {
            key,
            vl,
            rows: row..row + 1,
        });
    }
}

impl Task {
    /// `None` if no row is wanted.
    fn decode(&self, day: &Day, wanted: &Wanted) -> Result<Option<Block>> {
        let source = &self.source;
        source.check(self.group)?;
        let mut selection = source.keys(self.group)?;
        let candidates = &day.periods[self.periods.clone()];
        let mut periods = vec![0; source.rows(self.group)];
        let mut runs = Runs::new(wanted);
        let mut latest = 0;
        for (row, period) in periods.iter_mut().enumerate() {
            let sweep = selection.sweep(row);
            // In either order of file, a row's sweep is nearly always the one before, the next or the first.
            let is_its = |&at: &usize| candidates.get(at).is_some_and(|of| of.first_sweep == sweep);
            let near = [latest, latest + 1, 0].into_iter().find(is_its);
            let search = || candidates.binary_search_by_key(&sweep, |of| of.first_sweep);
            if let Some(position) = near.or_else(|| search().ok()) {
                latest = position;
                *period = (self.periods.start + position) as u32;
                runs.add(selection.key(row), row);
            }
        }
        let mut runs = runs.list;
        let (Some(first), Some(last)) = (runs.first(), runs.last()) else {
            return Ok(None);
        };

        // Only the pages from the first wanted row to the last are decoded, and the block begins there.
        let first = first.rows.start;
        selection.rows = vec![first, last.rows.end - 1];
        periods.drain(..first);
        for run in &mut runs {
            run.rows = run.rows.start - first..run.rows.end - first;
        }
        let mut columns = Vec::new();
        for column in sample_columns() {
            columns.push(if is_wanted(wanted, column.name) {
                match selection.cells(column.name)? {
                    Cells::Same(value) => Values::Same(value),
                    Cells::Each(_, array) => Values::Each(array),
                }
            } else {
                Values::Same(None)
            });
        }
        Ok(Some(Block {
            runs,
            periods,
            columns,
        }))
    }
}

fn visit_image(image: &Image, period: usize, wanted: &Wanted, visit: &mut impl FnMut(&Block)) {
    let block = |samples: &Samples, vl: Option<u8>| {
        let mut runs = Runs::new(wanted);
        for (row, &key) in image.topology.keys().iter().enumerate() {
            // As in the store, a port that does not have the lane has no row.
            if vl.is_none() || samples.status[row] != Status::Skipped {
                runs.add((key, vl), row);
            }
        }
        let column = |(column, array): (crate::grid::Column, _)| {
            if is_wanted(wanted, column.name) {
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
