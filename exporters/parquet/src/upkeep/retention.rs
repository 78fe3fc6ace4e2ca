//! Removes the oldest files of each resolution, and then what only they needed.
//!
//! Files go in the order of their sweep ids, whatever their dates, so what remains has no holes.

use std::fs;

use jiff::SignedDuration;

use super::removal::Reason;
use super::support::{Needs, Support};
use super::{GRACE_SECONDS, Job, Keep};
use crate::file::Source;
use crate::grid::Entry;
use crate::layout::{Part, Resolution, Table, companions, date_of, names, tables_at};
use crate::{Result, disk, sweeps};

const SECOND_US: i64 = 1_000_000;
const HOUR_US: i64 = 3600 * SECOND_US;

impl Job<'_> {
    pub(super) fn retain(&mut self) -> Result<()> {
        let levels = self.policy.levels();
        if levels.iter().all(|(_, keep)| *keep == Keep::default()) {
            return Ok(());
        }
        self.trim_to_days(levels[0].1.bytes)?;
        let support = Support::list(self)?;
        let mut finer = None;
        let mut rolled = Ok(());
        for (at, &(resolution, keep)) in levels.iter().enumerate() {
            let coarser = levels.get(at + 1).and_then(|level| level.0);
            if let Some(age) = keep.age {
                self.trim_to_age(resolution, age, coarser)?;
            }
            if let Some(most) = keep.bytes {
                let excess = self.excess(resolution, most, &support, finer)?;
                // A size cannot wait for the next rollup's period to end, so that period ends early.
                if let (Some(last), Some(seconds)) = (excess.last(), coarser)
                    && self.rolled_up(seconds)? < last.last
                {
                    rolled = rolled.and(self.roll(resolution, seconds, true));
                }
                for part in &excess {
                    self.remove_images(resolution, part, Reason::Size(most))?;
                }
                self.remove_lone_companions(resolution, Reason::Size(most))?;
            }
            finer = Needs::of_both(finer, self.needs_of_resolution(resolution)?);
        }
        self.trim_support()?;
        rolled
    }

    /// An age waits until the next resolution has the sweeps.
    fn trim_to_age(
        &mut self,
        resolution: Resolution,
        age: SignedDuration,
        coarser: Resolution,
    ) -> Result<()> {
        let merged = coarser.map_or(Ok(u64::MAX), |seconds| self.rolled_up(seconds))?;
        let parts = self.parts_after(Table::Ports(resolution), 0)?;
        let mut expired = 0;
        for (at, part) in parts.iter().enumerate() {
            self.go_on()?;
            // Sweeps that are dated in the future are at least as old as the sweeps that followed them.
            if self.is_in_the_future(part) {
                continue;
            }
            if part.last > merged || !self.has_expired(part, age, resolution) {
                break;
            }
            expired = at + 1;
        }
        for part in &parts[..expired] {
            if !self.may_age_out(resolution, part)? {
                self.done.held_back = true;
                break;
            }
            self.remove_images(resolution, part, Reason::Age(age))?;
        }
        self.remove_lone_companions(resolution, Reason::Age(age))
    }

    fn is_in_the_future(&self, part: &Part) -> bool {
        let limit_us = self.now.as_microsecond() + GRACE_SECONDS * SECOND_US;
        part.date > date_of(self.now)
            || ends(part).is_some_and(|(_, newest)| newest.ts_us > limit_us)
    }

    fn has_expired(&self, part: &Part, age: SignedDuration, resolution: Resolution) -> bool {
        let Ok(limit) = self.now.checked_sub(age) else {
            return false;
        };
        // Of a damaged file only the day is known.
        let Some((_, newest)) = ends(part) else {
            return part.date < date_of(limit);
        };
        let end_us = match resolution {
            Some(seconds) => newest.ts_us.saturating_add(i64::from(seconds) * SECOND_US),
            // An hour goes as a whole, since its raw values are rebuilt from its beginning.
            None if age.as_hours() >= 1 => (newest.ts_us / HOUR_US + 1).saturating_mul(HOUR_US),
            None => newest.ts_us,
        };
        end_us <= limit.as_microsecond()
    }

    fn may_age_out(&mut self, resolution: Resolution, part: &Part) -> Result<bool> {
        let Some(allowance) = &mut self.allowance else {
            return Ok(true);
        };
        let history_us = match (ends(part), resolution) {
            (Some((oldest, newest)), Some(seconds)) => {
                (newest.ts_us - oldest.ts_us).abs() + i64::from(seconds) * SECOND_US
            }
            (Some((oldest, newest)), None) => {
                let row = sweeps::find(&self.layout, part.date, newest.last)
                    .ok()
                    .flatten();
                (newest.ts_us - oldest.ts_us).abs() + row.map_or(HOUR_US, |row| row.info.period_us)
            }
            // A damaged file counts for the most that it can hold.
            (None, Some(_)) => 24 * HOUR_US,
            (None, None) => HOUR_US,
        };
        allowance.spend(resolution, history_us)
    }

    /// The oldest files of a resolution, without which it fits in `most` bytes together with what it needs
    /// of the other tables. What `finer` resolutions need too is counted there. The newest file stays.
    fn excess(
        &mut self,
        resolution: Resolution,
        most: u64,
        support: &Support,
        finer: Option<Needs>,
    ) -> Result<Vec<Part>> {
        let mut parts = self.parts_after(Table::Ports(resolution), 0)?;
        let mut others = Vec::new();
        for table in companions(resolution) {
            others.extend(self.parts_after(table, 0)?);
        }
        others.sort_by_key(|part| part.last);
        let mut bytes: u64 = parts.iter().chain(&others).map(Part::bytes).sum();
        if resolution.is_none() {
            bytes += self.state_bytes()?;
        }
        let mut others = others.iter().peekable();
        let mut count = 0;
        while count + 1 < parts.len() {
            self.go_on()?;
            let part = &parts[count];
            if bytes <= most {
                let needs = self.needs_of_sweep(part.date, part.first)?;
                if bytes + support.bytes(resolution, needs, finer) <= most {
                    break;
                }
            }
            bytes = bytes.saturating_sub(part.bytes());
            count += 1;
            while let Some(other) = others.next_if(|other| other.last < parts[count].first) {
                bytes = bytes.saturating_sub(other.bytes());
            }
        }
        parts.truncate(count);
        Ok(parts)
    }

    /// The checkpoint, the totals and the notes beside them.
    fn state_bytes(&self) -> Result<u64> {
        let dir = self.layout.state();
        let entries = names(&dir)?
            .into_iter()
            .filter_map(|name| fs::metadata(dir.join(name)).ok());
        Ok(entries
            .filter(fs::Metadata::is_file)
            .map(|file| file.len())
            .sum())
    }

    fn remove_images(&mut self, resolution: Resolution, part: &Part, reason: Reason) -> Result<()> {
        self.go_on()?;
        self.remove(Table::Ports(resolution), part, reason)
    }

    /// Removes the files of the [`companions`] that come before the oldest file of the ports' table.
    fn remove_lone_companions(&mut self, resolution: Resolution, reason: Reason) -> Result<()> {
        let ports = self.parts_after(Table::Ports(resolution), 0)?;
        let oldest = ports.first().map_or(u64::MAX, |part| part.first);
        for table in companions(resolution) {
            for part in self.parts_after(table, 0)? {
                if part.last < oldest {
                    self.remove(table, &part, reason)?;
                }
            }
        }
        Ok(())
    }

    /// Removes one rollup whole, and what only it needed.
    pub(super) fn drop_rollup(&mut self, seconds: u32) -> Result<()> {
        // The resolution is listed by the directory of `rollups`, so that goes last.
        for table in tables_at(Some(seconds)) {
            for part in self.layout.all_parts(table)? {
                self.remove(table, &part, Reason::Dropped)?;
            }
            self.forget_marks(table)?;
            disk::remove_tree(&self.layout.table(table))?;
        }
        self.trim_support()
    }
}

/// A file's first and last image, unless it is damaged.
fn ends(part: &Part) -> Option<(Entry, Entry)> {
    let entries = Source::open(&part.path)
        .and_then(|source| source.entries())
        .ok()?;
    Some((*entries.first()?, *entries.last()?))
}
