//! Chooses the sweeps and rollups that stand for one day of a span, so that each sweep is in exactly one.

use std::ops::{Range, RangeInclusive};

use jiff::civil::Date;
use jiff::{SignedDuration, Timestamp};
use model::span::Period;

use super::SpanReader;
use crate::Result;
use crate::file::Source;
use crate::grid::Entry;
use crate::layout::{Ids, Layout, Part, Resolution, Table, date_of, holds};
use crate::pieces::Listing;
use crate::reader::time;
use crate::sweeps;

/// What the `sweeps` table says of one sweep.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub id: u64,
    pub started: Timestamp,
    pub period_us: i64,
    /// Whether one of the day's periods has it.
    pub is_taken: bool,
}

pub struct Day {
    pub date: Date,
    /// In the order of their sweeps.
    pub periods: Vec<Period>,
    /// The periods from this position on are images in memory.
    pub(super) stored: usize,
    /// The sweeps that are in the span, or in one of the periods.
    pub(super) stamps: Vec<Stamp>,
}

struct Planner<'a> {
    times: RangeInclusive<Timestamp>,
    cuts: &'a [Timestamp],
    /// In the order of their ids. Those beside the span tell how far a rollup reaches beyond it.
    stamps: Vec<Stamp>,
    periods: Vec<Period>,
}

impl SpanReader {
    /// `cuts` are rising times at which the caller divides the span. A rollup that has sweeps both before
    /// one and from it on, or outside the span, is taken only if the finer resolutions lack some of them.
    /// It then goes by the start of its first sweep.
    pub fn plan(
        &mut self,
        date: Date,
        times: RangeInclusive<Timestamp>,
        cuts: &[Timestamp],
    ) -> Result<Day> {
        let mut planner = Planner {
            times,
            cuts,
            stamps: Vec::new(),
            periods: Vec::new(),
        };
        if let Some(store) = self.store.clone() {
            self.plan_stored(&store.layout, date, &mut planner)?;
        }
        let stored = planner.periods.len();
        let committed = planner.stamps.last().map(|stamp| stamp.id);
        for image in &self.in_memory {
            let info = &image.info;
            if Some(info.id) > committed
                && date_of(info.started) == date
                && planner.times.contains(&info.started)
            {
                let position = planner.stamps.len();
                planner.stamps.push(Stamp {
                    id: info.id,
                    started: info.started,
                    period_us: info.period_us,
                    is_taken: false,
                });
                planner.take(position..position + 1, None);
            }
        }
        let Planner {
            times,
            mut stamps,
            periods,
            ..
        } = planner;
        stamps.retain(|stamp| stamp.is_taken || times.contains(&stamp.started));
        Ok(Day {
            date,
            periods,
            stored,
            stamps,
        })
    }

    fn plan_stored(
        &mut self,
        layout: &Layout,
        date: Date,
        planner: &mut Planner<'_>,
    ) -> Result<()> {
        let resolutions = layout.resolutions()?;
        let longest = resolutions.last().copied().flatten().unwrap_or(0);
        planner.stamps = self.stamps(layout, date, &planner.times, longest)?;

        // Listed after the sweeps, so that they have the samples of every commit that was seen.
        let mut levels = Vec::new();
        for resolution in resolutions {
            let mut parts = layout.parts(Table::Ports(resolution), date)?;
            parts.retain(|part| !self.is_damaged(&part.path));
            levels.push((resolution, parts));
        }
        while let Some((resolution, parts)) = levels.pop() {
            if resolution.is_none() {
                planner.take_single_sweeps(&parts);
                break;
            }
            let has_finer = |id: u64| levels.iter().any(|(_, parts)| holds(parts, id));
            let mut listing = Listing::new(layout, Table::Ports(resolution), date)?;
            let mut from = 0;
            while let Some(first) = planner.next_needed(from)
                && let Some((part, source)) = listing.open_first(&(first..=u64::MAX))
            {
                from = part.last.saturating_add(1);
                let entries = source.and_then(|source| source.entries());
                if !self.is_damaged(&part.path) {
                    for entry in self.unless_damaged(entries)?.unwrap_or_default() {
                        planner.consider(entry, resolution, has_finer);
                    }
                }
            }
        }
        planner.periods.sort_unstable_by_key(|of| of.first_sweep);
        Ok(())
    }

    /// The day's committed sweeps that are in the span, or within `margin_seconds` of it.
    fn stamps(
        &mut self,
        layout: &Layout,
        date: Date,
        times: &RangeInclusive<Timestamp>,
        margin_seconds: u32,
    ) -> Result<Vec<Stamp>> {
        let margin = SignedDuration::from_secs(i64::from(margin_seconds) + 1);
        let before = times.start().checked_sub(margin).unwrap_or(Timestamp::MIN);
        let after = times.end().checked_add(margin).unwrap_or(Timestamp::MAX);
        let last_by = |time: Timestamp| sweeps::last_by(layout, date, time.as_microsecond());
        let mut ids = 0..=u64::MAX;
        if date_of(before) == date {
            ids = last_by(before)?.unwrap_or(0)..=*ids.end();
        }
        if date_of(after) == date {
            ids = *ids.start()..=last_by(after)?.unwrap_or(0);
        }
        let wanted = ids.clone();
        if let Some((_, _, stamps)) = self
            .stamps
            .take()
            .filter(|of| (of.0, &of.1) == (date, &ids))
        {
            return Ok(stamps);
        }
        let mut stamps = Vec::new();
        let mut listing = Listing::new(layout, Table::Sweeps, date)?;
        while let Some((part, source)) = listing.open_first(&ids) {
            let read = source.and_then(|source| stamps_in(&source, &ids));
            stamps.extend(self.unless_damaged(read)?.unwrap_or_default());
            ids = part.last.saturating_add(1)..=*ids.end();
        }
        self.stamps = Some((date, wanted, stamps.clone()));
        Ok(stamps)
    }
}

fn stamps_in(source: &Source, ids: &Ids) -> Result<Vec<Stamp>> {
    let mut stamps = Vec::new();
    for group in source.groups() {
        if !source.may_hold(group, "sweep", ids) {
            continue;
        }
        let sweeps = source.cells(group, "sweep")?;
        let starts = source.cells(group, "ts")?;
        let periods = source.cells(group, "period_us")?;
        let stamp = |row: usize| Stamp {
            id: sweeps.get(row).unwrap_or(0) as u64,
            started: time(starts.get(row).unwrap_or(0)),
            period_us: periods.get(row).unwrap_or(0),
            is_taken: false,
        };
        let all = (0..source.rows(group)).map(stamp);
        stamps.extend(all.filter(|stamp| ids.contains(&stamp.id)));
    }
    Ok(stamps)
}

impl Planner<'_> {
    fn is_needed(&self, stamp: &Stamp) -> bool {
        !stamp.is_taken && self.times.contains(&stamp.started)
    }

    /// The first sweep from the id `from` on that is still to be found.
    fn next_needed(&self, from: u64) -> Option<u64> {
        let rest = &self.stamps[self.stamps.partition_point(|stamp| stamp.id < from)..];
        let needed = rest.iter().find(|stamp| self.is_needed(stamp));
        needed.map(|stamp| stamp.id)
    }

    fn consider(&mut self, rollup: Entry, resolution: Resolution, has_finer: impl Fn(u64) -> bool) {
        let start = self.stamps.partition_point(|stamp| stamp.id < rollup.first);
        let end = self.stamps.partition_point(|stamp| stamp.id <= rollup.last);
        let stamps = &self.stamps[start..end];
        let (Some(first), Some(last)) = (stamps.first(), stamps.last()) else {
            return;
        };
        if (first.id, last.id) != (rollup.first, rollup.last)
            || !self.is_needed(first)
            || stamps.iter().any(|stamp| stamp.is_taken)
        {
            return;
        }
        let part_of = |stamp: &Stamp| self.cuts.partition_point(|&cut| cut <= stamp.started);
        let fits = self.is_needed(last) && part_of(first) == part_of(last);
        let mut needed = stamps.iter().filter(|stamp| self.is_needed(stamp));
        if fits || needed.any(|stamp| !has_finer(stamp.id)) {
            self.take(start..end, resolution);
        }
    }

    fn take_single_sweeps(&mut self, parts: &[Part]) {
        for position in 0..self.stamps.len() {
            let stamp = &self.stamps[position];
            if self.is_needed(stamp) && holds(parts, stamp.id) {
                self.take(position..position + 1, None);
            }
        }
    }

    fn take(&mut self, positions: Range<usize>, resolution: Resolution) {
        let stamps = &mut self.stamps[positions];
        for stamp in stamps.iter_mut() {
            stamp.is_taken = true;
        }
        let first = stamps[0];
        let last = stamps[stamps.len() - 1];
        self.periods.push(Period {
            first_sweep: first.id,
            last_sweep: last.id,
            since: first.started,
            until: last.started,
            sweeps: stamps.len(),
            longest_period_us: stamps.iter().map(|of| of.period_us).fold(0, i64::max),
            resolution,
        });
    }
}
