//! The tables without limits of their own, which stay for as long as the images that need them.

use std::fs;

use jiff::civil::Date;
use model::tables::{Reach, Retention};

use super::Job;
use super::removal::Reason;
use crate::layout::{Part, Resolution, Table, committed_tables, date_of};
use crate::{Result, sweeps};

/// The first sweeps whose rows some images need.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    own_sweep: u64,
    /// The day of `own_sweep`.
    date: Date,
    whole_readings: u64,
    whole_topology: u64,
}

impl Needs {
    /// Whether a file of a table with this reach is needed.
    fn include(self, reach: Reach, part: &Part) -> bool {
        match reach {
            Reach::OwnSweep => part.last >= self.own_sweep,
            Reach::WholeReadings => part.last >= self.whole_readings,
            Reach::WholeTopology => part.last >= self.whole_topology,
            Reach::WholeDay => self.include_day_of(part),
        }
    }

    pub fn include_day_of(self, part: &Part) -> bool {
        part.last >= self.own_sweep || part.date == self.date
    }

    pub fn of_both(a: Option<Needs>, b: Option<Needs>) -> Option<Needs> {
        let (Some(a), Some(b)) = (a, b) else {
            return a.or(b);
        };
        Some(Needs {
            own_sweep: a.own_sweep.min(b.own_sweep),
            date: if a.own_sweep <= b.own_sweep {
                a.date
            } else {
                b.date
            },
            whole_readings: a.whole_readings.min(b.whole_readings),
            whole_topology: a.whole_topology.min(b.whole_topology),
        })
    }
}

/// The files of those tables.
pub(super) struct Support(Vec<SupportFile>);

struct SupportFile {
    retention: Retention,
    part: Part,
    bytes: u64,
}

impl Support {
    pub fn list(job: &Job<'_>) -> Result<Support> {
        let mut files = Vec::new();
        for table in committed_tables() {
            let retention = table.retention();
            if retention == Retention::Limits {
                continue;
            }
            for part in job.parts_after(table, 0)? {
                files.push(SupportFile {
                    retention,
                    bytes: part.bytes(),
                    part,
                });
            }
        }
        Ok(Support(files))
    }

    /// The size of the files that a resolution needs and the finer ones do not.
    pub fn bytes(&self, resolution: Resolution, needs: Needs, finer: Option<Needs>) -> u64 {
        let counts = |file: &&SupportFile| match file.retention {
            Retention::Limits => false,
            Retention::Days(_) => resolution.is_none(),
            Retention::WithSamples(reach) => {
                resolution.is_none() && needs.include(reach, &file.part)
            }
            Retention::WithAnyResolution(reach) => {
                needs.include(reach, &file.part)
                    && finer.is_none_or(|finer| !finer.include(reach, &file.part))
            }
        };
        self.0.iter().filter(counts).map(|file| file.bytes).sum()
    }
}

impl Job<'_> {
    pub(super) fn needs_of_sweep(&mut self, date: Date, sweep: u64) -> Result<Needs> {
        let found = sweeps::find(&self.layout, date, sweep);
        if let Some(row) = self.unless_damaged(found)?.flatten() {
            return Ok(Needs {
                own_sweep: sweep,
                date,
                whole_readings: row.anchors.readings,
                whole_topology: row.anchors.whole_topology,
            });
        }
        // No sweep needs the files of an earlier day.
        let day = self.layout.parts(Table::Topology, date)?;
        let first = day.first().map_or(sweep, |part| part.first.min(sweep));
        Ok(Needs {
            own_sweep: sweep,
            date,
            whole_readings: first,
            whole_topology: first,
        })
    }

    /// `None` if the resolution has no image.
    pub(super) fn needs_of_resolution(&mut self, resolution: Resolution) -> Result<Option<Needs>> {
        let parts = self.parts_after(Table::Ports(resolution), 0)?;
        parts
            .first()
            .map(|oldest| self.needs_of_sweep(oldest.date, oldest.first))
            .transpose()
    }

    /// `None` if no resolution has an image.
    pub(super) fn needs_of_any_resolution(&mut self) -> Result<Option<Needs>> {
        let mut needs = None;
        for resolution in self.layout.resolutions()? {
            needs = Needs::of_both(needs, self.needs_of_resolution(resolution)?);
        }
        Ok(needs)
    }

    /// Removes the files that no image needs. Those of the newest sweep stay, for the next start.
    pub(super) fn trim_support(&mut self) -> Result<()> {
        let Some(newest) = self.parts_after(Table::Sweeps, 0)?.pop() else {
            return Ok(());
        };
        let of_newest = self.needs_of_sweep(newest.date, newest.last)?;
        let of_samples = self.needs_of_resolution(None)?.unwrap_or(of_newest);
        let of_any = self.needs_of_any_resolution()?.unwrap_or(of_newest);
        for table in committed_tables() {
            let (needs, reach) = match table.retention() {
                Retention::Limits | Retention::Days(_) => continue,
                Retention::WithSamples(reach) => (of_samples, reach),
                Retention::WithAnyResolution(reach) => (of_any, reach),
            };
            let parts = self.parts_after(table, 0)?;
            for part in parts.iter().take_while(|part| !needs.include(reach, part)) {
                self.remove(table, part, Reason::Unneeded)?;
            }
        }
        self.remove_empty_days(&newest)
    }

    /// The writer may be about to move a file into any day from the newest sweep's to tomorrow.
    fn remove_empty_days(&self, newest: &Part) -> Result<()> {
        let tomorrow = date_of(self.now)
            .tomorrow()
            .unwrap_or(Date::MAX)
            .max(newest.date);
        for table in self.layout.tables()? {
            for date in self.layout.dates(table)? {
                if date < newest.date || date > tomorrow {
                    // This removes a directory only if it is empty.
                    _ = fs::remove_dir(self.layout.day(table, date));
                }
            }
        }
        Ok(())
    }
}
