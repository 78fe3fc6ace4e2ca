//! Walks through a store's files while they are being merged and removed, and meets each sweep once.

use std::collections::VecDeque;

use jiff::Timestamp;
use jiff::civil::Date;

use super::file::Source;
use super::grid::Entry;
use super::layout::{Ids, Layout, Part, Resolution, Table, date_of};
use super::{Result, sweeps};

/// A day's files in one table, as they were last listed.
pub(super) struct Listing<'l> {
    layout: &'l Layout,
    table: Table,
    date: Date,
    parts: Vec<Part>,
}

impl<'l> Listing<'l> {
    pub fn new(layout: &'l Layout, table: Table, date: Date) -> Result<Listing<'l>> {
        Ok(Listing {
            layout,
            table,
            date,
            parts: layout.parts(table, date)?,
        })
    }

    /// Opens the file that `choose` picks. If that has gone, it picks again from what is there now.
    pub fn open(
        &mut self,
        choose: impl Fn(&[Part]) -> Option<&Part>,
    ) -> Option<(Part, Result<Source>)> {
        loop {
            let part = choose(&self.parts)?.clone();
            let opened = Source::open(&part.path);
            if opened.as_ref().is_err_and(|error| error.is_gone()) {
                match self.layout.parts(self.table, self.date) {
                    Ok(parts) => self.parts = parts,
                    Err(error) => return Some((part, Err(error))),
                }
                if !self.parts.contains(&part) {
                    continue;
                }
            }
            return Some((part, opened));
        }
    }

    /// Opens the first file that has any of `ids`.
    pub fn open_first(&mut self, ids: &Ids) -> Option<(Part, Result<Source>)> {
        self.open(|parts| {
            let next = parts.get(parts.partition_point(|part| part.last < *ids.start()));
            next.filter(|part| !ids.is_empty() && part.overlaps(ids))
        })
    }
}

/// Hands over each of a day's files that has any of `ids`, with those of them that no file before it had.
pub(super) fn visit_parts(
    layout: &Layout,
    table: Table,
    date: Date,
    mut ids: Ids,
    mut each: impl FnMut(&Source, Ids) -> Result<()>,
) -> Result<()> {
    let mut listing = Listing::new(layout, table, date)?;
    while let Some((part, source)) = listing.open_first(&ids) {
        each(&source?, ids.clone())?;
        let Some(next) = part.last.checked_add(1) else {
            break;
        };
        ids = next..=*ids.end();
    }
    Ok(())
}

/// Some images, and the file that holds them.
pub(super) struct Piece {
    pub resolution: Resolution,
    pub date: Date,
    pub source: Source,
    pub entries: Vec<Entry>,
}

/// The images that started in a span of time, oldest first, each at the finest resolution that remains.
/// A file that cannot be read gives an error, and the walk goes on.
pub(super) struct Pieces<'l> {
    layout: &'l Layout,
    times_us: std::ops::RangeInclusive<i64>,
    dates: VecDeque<Date>,
    /// The day's files by resolution, and its committed sweeps that are yet to come.
    listings: Vec<Listing<'l>>,
    ids: Ids,
}

impl<'l> Pieces<'l> {
    pub fn new(layout: &'l Layout, since: Timestamp, until: Timestamp) -> Result<Pieces<'l>> {
        let mut dates = layout.dates(Table::Sweeps)?;
        dates.retain(|date| (date_of(since)..=date_of(until)).contains(date));
        let times_us = since.as_microsecond()..=until.as_microsecond();
        Ok(Pieces {
            layout,
            times_us,
            dates: dates.into(),
            listings: Vec::new(),
            ids: 0..=0,
        })
    }

    fn begin(&mut self, date: Date) -> Result<()> {
        let before = sweeps::last_by(self.layout, date, self.times_us.start() - 1)?;
        let last = self
            .layout
            .parts(Table::Sweeps, date)?
            .last()
            .map_or(0, |part| part.last);
        self.ids = before.map_or(0, |id| id + 1)..=last;
        let listing = |resolution| Listing::new(self.layout, Table::Ports(resolution), date);
        self.listings = self
            .layout
            .resolutions()?
            .into_iter()
            .map(listing)
            .collect::<Result<_>>()?;
        Ok(())
    }

    /// The day's next images.
    fn step(&mut self) -> Result<Option<Piece>> {
        let (mut best, mut ids): (Option<Piece>, _) = (None, self.ids.clone());
        let mut failed = None;
        // A coarser resolution fills only what comes before the next image of a finer one.
        for listing in &mut self.listings {
            let mut from = *ids.start();
            while let Some((part, source)) = listing.open_first(&(from..=*ids.end())) {
                match source.and_then(|source| Ok((source.entries()?, source))) {
                    Ok((mut entries, source)) => {
                        entries.retain(|entry| ids.contains(&entry.first));
                        let Some(next) = entries.first() else {
                            from = part.last.saturating_add(1);
                            continue;
                        };
                        ids = *ids.start()..=next.first.saturating_sub(1);
                        let resolution = listing.table.resolution();
                        let date = listing.date;
                        (best, failed) = (
                            Some(Piece {
                                resolution,
                                date,
                                source,
                                entries,
                            }),
                            None,
                        );
                    }
                    Err(error) => {
                        ids = *ids.start()..=part.first.saturating_sub(1);
                        (best, failed) = (None, Some((part.last, error)));
                    }
                }
                break;
            }
        }
        let reached = failed
            .as_ref()
            .map(|(last, _)| *last)
            .or(best.as_ref().map(|piece| *Entry::ids(&piece.entries).end()));
        self.ids = reached.unwrap_or(*self.ids.end()).saturating_add(1)..=*self.ids.end();
        failed.map_or(Ok(best), |(_, error)| Err(error))
    }
}

impl Iterator for Pieces<'_> {
    type Item = Result<Piece>;

    fn next(&mut self) -> Option<Result<Piece>> {
        loop {
            match self.step() {
                Err(error) => return Some(Err(error)),
                Ok(Some(mut piece)) => {
                    if piece
                        .entries
                        .last()
                        .is_some_and(|entry| entry.ts_us > *self.times_us.end())
                    {
                        self.listings.clear();
                    }
                    piece
                        .entries
                        .retain(|entry| self.times_us.contains(&entry.ts_us));
                    if !piece.entries.is_empty() {
                        return Some(Ok(piece));
                    }
                }
                Ok(None) => {
                    self.listings.clear();
                    let date = self.dates.pop_front()?;
                    if let Err(error) = self.begin(date) {
                        return Some(Err(error));
                    }
                }
            }
        }
    }
}
