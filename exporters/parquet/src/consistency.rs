//! Finds out at a start whether a store's files belong together.
//!
//! A commit always leaves them so. A program that copies a live store file by file, such as rsync, takes
//! each table at another moment.

use super::Result;
use super::layout::{Layout, Table, holds};

#[derive(Debug, Default)]
pub(super) struct Consistency {
    /// Each is a clause for the log.
    pub faults: Vec<String>,
    /// Whether the checkpoint has the very readings that the newest samples end with.
    pub can_resume: bool,
    /// The highest sweep id that any file has.
    pub highest: u64,
}

/// Goes by the files' names alone. `newest` is the newest committed sweep.
pub(super) fn check(layout: &Layout, newest: u64) -> Result<Consistency> {
    let checkpoints = layout.checkpoints()?;
    let mut faults = Vec::new();
    let mut highest = newest.max(checkpoints.last().copied().unwrap_or(0));
    let mut can_resume = checkpoints.contains(&newest);
    if newest > 0 && !can_resume {
        faults.push(format!(
            "there is no checkpoint of the newest sweep, {newest}"
        ));
    }

    let mut repeated = 0;
    for table in layout.tables()? {
        let mut last = 0;
        for date in layout.dates(table)? {
            let (parts, replaced) = layout.survey(table, date)?;
            repeated += replaced.len();
            last = parts.iter().map(|part| part.last).fold(last, u64::max);
        }
        if last > newest {
            faults.push(format!(
                "{} goes on to sweep {last}, and sweeps only to {newest}",
                table.name()
            ));
            highest = highest.max(last);
            // Those rows already have the traffic that follows the checkpoint.
            can_resume &= !table.has_deltas();
        }
    }
    if repeated > 0 {
        faults.push(format!(
            "{repeated} file(s) repeat the rows of another, and will be removed"
        ));
    }

    let mut samples = layout.all_parts(Table::Ports(None))?;
    samples.sort_by_key(|part| part.first);
    if let Some(oldest) = samples.first().map(|part| part.first) {
        let gaps = layout.gaps()?;
        let is_lacking = |id: &u64| {
            *id >= oldest && !holds(&samples, *id) && !gaps.iter().any(|gap| gap.contains(id))
        };
        let ends = layout
            .all_parts(Table::Sweeps)?
            .into_iter()
            .flat_map(|part| [part.first, part.last]);
        if let Some(id) = ends.filter(is_lacking).max() {
            faults.push(format!("the samples of sweep {id} are missing"));
            can_resume &= id != newest;
        }
    }
    Ok(Consistency {
        faults,
        can_resume,
        highest,
    })
}

impl Consistency {
    pub fn log(&self, layout: &Layout) {
        if self.faults.is_empty() {
            return;
        }
        let outcome = if self.can_resume {
            "The newest sweep is whole, so the sums go on from it"
        } else {
            "What the counters gained since the last stored sweep is stored as null"
        };
        tracing::warn!(
            "the store in {} is inconsistent, as a copy of a live store by rsync or cp is: {}. {outcome}. \
             `madsweep store copy` makes consistent copies",
            layout.dir.display(),
            self.faults.join("; "),
        );
    }
}
