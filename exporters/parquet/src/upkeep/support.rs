//! The tables without limits of their own, which stay for as long as the images that need them.

use std::fs;

use jiff::civil::Date;

use super::Job;
use super::removal::Reason;
use crate::layout::{Part, Resolution, Table, date_of};
use crate::tables::{Reach, Retention};
use crate::{Result, sweeps};

/// The first sweeps whose rows some images need.
#[derive(Clone, Copy)]
pub(super) struct Needs {
    own_sweep: u64,
    whole_readings: u64,
    whole_topology: u64,
}

impl Needs {
    fn first(self, reach: Reach) -> u64 {
        match reach {
            Reach::OwnSweep => self.own_sweep,
            Reach::WholeReadings => self.whole_readings,
            Reach::WholeTopology => self.whole_topology,
        }
    }

    pub fn of_both(a: Option<Needs>, b: Option<Needs>) -> Option<Needs> {
        let (Some(a), Some(b)) = (a, b) else {
            return a.or(b);
        };
        Some(Needs {
            own_sweep: a.own_sweep.min(b.own_sweep),
            whole_readings: a.whole_readings.min(b.whole_readings),
            whole_topology: a.whole_topology.min(b.whole_topology),
        })
    }
}

/// The files of those tables.
pub(super) struct Support(Vec<SupportFile>);

struct SupportFile {
    retention: Retention,
    last: u64,
    bytes: u64,
}

impl Support {
    pub fn list(job: &Job<'_>) -> Result<Support> {
        let mut files = Vec::new();
        for table in Table::COMMITTED
            .into_iter()
            .filter(|table| !table.has_deltas())
        {
            let retention = table.declaration().retention;
            for part in job.parts_after(table, 0)? {
                files.push(SupportFile {
                    retention,
                    last: part.last,
                    bytes: part.bytes(),
                });
            }
        }
        Ok(Support(files))
    }

    /// The size of the files that a resolution needs and the finer ones do not.
    pub fn bytes(&self, resolution: Resolution, needs: Needs, finer: Option<Needs>) -> u64 {
        let counts = |file: &&SupportFile| match file.retention {
            Retention::Limits => false,
            Retention::WithSamples(reach) => {
                resolution.is_none() && file.last >= needs.first(reach)
            }
            Retention::WithAnyResolution(reach) => {
                file.last >= needs.first(reach)
                    && finer.is_none_or(|finer| file.last < finer.first(reach))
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
                whole_readings: row.anchors.readings,
                whole_topology: row.anchors.whole_topology,
            });
        }
        // No sweep needs the files of an earlier day.
        let day = self.layout.parts(Table::Topology, date)?;
        let first = day.first().map_or(sweep, |part| part.first.min(sweep));
        Ok(Needs {
            own_sweep: sweep,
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

    /// Removes the files that no image needs. Those of the newest sweep stay, for the next start.
    pub(super) fn trim_support(&mut self) -> Result<()> {
        let Some(newest) = self.parts_after(Table::Sweeps, 0)?.pop() else {
            return Ok(());
        };
        let of_newest = self.needs_of_sweep(newest.date, newest.last)?;
        let of_samples = self.needs_of_resolution(None)?.unwrap_or(of_newest);
        let mut of_any = of_samples;
        for resolution in self.layout.resolutions()?.into_iter().skip(1) {
            of_any = Needs::of_both(Some(of_any), self.needs_of_resolution(resolution)?)
                .unwrap_or(of_any);
        }
        for table in Table::COMMITTED {
            let needed = match table.declaration().retention {
                Retention::Limits => continue,
                Retention::WithSamples(reach) => of_samples.first(reach),
                Retention::WithAnyResolution(reach) => of_any.first(reach),
            };
            for part in self
                .parts_after(table, 0)?
                .iter()
                .take_while(|part| part.last < needed)
            {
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
