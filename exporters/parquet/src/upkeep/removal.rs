//! Deletes history, and keeps the record of it for the log.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::Date;

use super::Job;
use crate::layout::{Part, Table};
use crate::units::{Bytes, Length};
use crate::{Result, disk};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    Age(SignedDuration),
    Size(u64),
    /// The table has more days than this.
    Days(usize),
    /// The images that the rows served are gone.
    Unneeded,
    Dropped,
}

/// The files that one table lost for one reason.
#[derive(Debug)]
pub(super) struct Removal {
    table: Table,
    reason: Reason,
    files: usize,
    bytes: u64,
    first_sweep: u64,
    last_sweep: u64,
    first_date: Date,
    last_date: Date,
}

impl Job<'_> {
    pub(super) fn remove(&mut self, table: Table, part: &Part, reason: Reason) -> Result<()> {
        let bytes = part.bytes();
        disk::remove(&part.path)?;
        self.done.removed_files += 1;
        self.done.removed_bytes += bytes;
        match self
            .removals
            .last_mut()
            .filter(|last| last.table == table && last.reason == reason)
        {
            Some(removal) => {
                removal.files += 1;
                removal.bytes += bytes;
                removal.first_sweep = removal.first_sweep.min(part.first);
                removal.last_sweep = removal.last_sweep.max(part.last);
                removal.first_date = removal.first_date.min(part.date);
                removal.last_date = removal.last_date.max(part.date);
            }
            None => self.removals.push(Removal {
                table,
                reason,
                files: 1,
                bytes,
                first_sweep: part.first,
                last_sweep: part.last,
                first_date: part.date,
                last_date: part.date,
            }),
        }
        Ok(())
    }
}

impl fmt::Display for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "deleted {} file(s) of {}", self.files, self.table.name())?;
        if let Some(seconds) = self.table.resolution() {
            write!(f, " at {}", Length::of_seconds(seconds))?;
        }
        write!(
            f,
            " with {}, sweeps {} to {} of {}",
            Bytes(self.bytes),
            self.first_sweep,
            self.last_sweep,
            self.first_date
        )?;
        if self.last_date != self.first_date {
            write!(f, " to {}", self.last_date)?;
        }
        match self.reason {
            Reason::Age(age) => write!(f, ": older than {}", Length(age)),
            Reason::Size(most) => write!(f, ": over the limit of {}", Bytes(most)),
            Reason::Days(most) => write!(f, ": the table keeps {most} days"),
            Reason::Unneeded => write!(f, ": the samples or rollups that they served are gone"),
            Reason::Dropped => write!(f, ": the rollup was dropped"),
        }
    }
}
