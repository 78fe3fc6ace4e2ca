//! Removes the oldest files of each resolution, and then what only they needed.

use std::fs;

use super::{Job, Keep};
use crate::store::file::Source;
use crate::store::layout::{Part, Resolution, Table, date_of};
use crate::store::{Result, disk, sweeps};

const HOUR_US: i64 = 3_600_000_000;

impl Job<'_> {
    pub(super) fn retain(&mut self) -> Result<()> {
        let levels = self.policy.levels();
        if levels.iter().all(|(_, keep)| *keep == Keep::default()) {
            return Ok(());
        }
        for (at, &(resolution, keep)) in levels.iter().enumerate() {
            let coarser = levels.get(at + 1).and_then(|level| level.0);
            let merged = coarser.map_or(Ok(u64::MAX), |seconds| self.rolled_up(seconds))?;
            self.trim(resolution, keep, merged)?;
        }
        self.trim_the_rest()
    }

    /// Age waits until the next resolution has the sweeps, which it does up to `merged`. Size cannot wait.
    fn trim(&mut self, resolution: Resolution, keep: Keep, merged: u64) -> Result<()> {
        let ports = self.parts_after(Table::Ports(resolution), 0)?;
        let mut lanes = self.parts_after(Table::Lanes(resolution), 0)?.into_iter().peekable();
        let mut bytes: u64 = ports.iter().map(size).chain(lanes.clone().map(|part| size(&part))).sum();
        for (at, part) in ports.iter().enumerate() {
            self.go_on()?;
            let too_big = keep.bytes.is_some_and(|most| bytes > most) && at + 1 < ports.len();
            let too_old = !too_big && part.last <= merged && self.has_expired(part, keep, resolution);
            while let Some(lane) = lanes.next_if(|lane| lane.last < part.first) {
                bytes = bytes.saturating_sub(self.remove(&lane)?);
            }
            if !too_big && !too_old {
                break;
            }
            bytes = bytes.saturating_sub(self.remove(part)?);
            while let Some(lane) = lanes.next_if(|lane| lane.last <= part.last) {
                bytes = bytes.saturating_sub(self.remove(&lane)?);
            }
        }
        Ok(())
    }

    fn has_expired(&self, part: &Part, keep: Keep, resolution: Resolution) -> bool {
        let Some(limit) = keep.age.and_then(|age| self.now.checked_sub(age).ok()) else { return false };
        let newest =
            Source::open(&part.path).and_then(|source| source.entries()).ok().and_then(|mut all| all.pop());
        // Of a damaged file only the day is known.
        let Some(newest) = newest else { return part.date < date_of(limit) };
        let end_us = match resolution {
            Some(seconds) => newest.ts_us.saturating_add(i64::from(seconds) * 1_000_000),
            // An hour goes as a whole, since its raw values are rebuilt from its beginning.
            None if keep.age.is_some_and(|age| age.as_hours() >= 1) => {
                (newest.ts_us / HOUR_US + 1).saturating_mul(HOUR_US)
            }
            None => newest.ts_us,
        };
        end_us <= limit.as_microsecond()
    }

    /// The other tables go back as far as the oldest image of any resolution needs them.
    fn trim_the_rest(&mut self) -> Result<()> {
        let Some(newest) = self.parts_after(Table::Sweeps, 0)?.pop() else { return Ok(()) };
        let mut oldest = (newest.last, newest.date);
        for resolution in self.layout.resolutions()? {
            let parts = self.parts_after(Table::Ports(resolution), 0)?;
            oldest = parts.first().map_or(oldest, |part| oldest.min((part.first, part.date)));
        }
        let found = sweeps::find(&self.layout, oldest.1, oldest.0);
        let anchors = self.unless_damaged(found)?.flatten().map(|row| row.anchors).unwrap_or_default();
        for table in [Table::Topology, Table::Readings, Table::GroupStats, Table::Sweeps] {
            let needed = if table == Table::Topology { anchors.whole_topology } else { anchors.readings };
            for part in self.parts_after(table, 0)?.iter().take_while(|part| part.last < needed) {
                self.remove(part)?;
            }
        }
        for table in self.layout.tables()? {
            for date in self.layout.dates(table)?.into_iter().filter(|&date| date < newest.date) {
                // This removes a directory only if it is empty.
                _ = fs::remove_dir(self.layout.day(table, date));
            }
        }
        Ok(())
    }

    fn remove(&mut self, part: &Part) -> Result<u64> {
        let bytes = size(part);
        disk::remove(&part.path)?;
        self.done.removed_files += 1;
        self.done.removed_bytes += bytes;
        Ok(bytes)
    }
}

fn size(part: &Part) -> u64 {
    fs::metadata(&part.path).map_or(0, |file| file.len())
}
