//! Where another store's sweeps join this one's.
//!
//! Both have the sweep at the seam. A port that it did not read may have been read last at a different
//! sweep in each, and the other's next delta would then count some traffic twice or not at all.

use std::collections::{HashMap, HashSet};

use model::{Baseline, Ledger, Status, SweepInfo};

use super::file::Source;
use super::grid::Key;
use super::layout::{Ids, Layout, Part};
use super::{Result, sweeps};

/// This store's baselines from before the seam, each until an adopted row reads its port.
#[derive(Default)]
pub(super) struct Seam(HashMap<Key, Baseline>);

impl Seam {
    /// `own` is as of the `shared` sweep, and `theirs` as of the last that is adopted.
    pub fn new(own: &Ledger, shared: &SweepInfo, theirs: &[Baseline]) -> Seam {
        let is_older = |baseline: &Baseline| baseline.at_us < shared.started.as_microsecond();
        let mut doubts: HashMap<Key, Baseline> = own
            .baselines()
            .filter(is_older)
            .map(|baseline| ((baseline.key, baseline.vl), baseline))
            .collect();
        // A port that is down for good would otherwise be sought in every file.
        for other in theirs.iter().filter(|other| is_older(other)) {
            if doubts
                .get(&(other.key, other.vl))
                .is_some_and(|own| own.values == other.values)
            {
                doubts.remove(&(other.key, other.vl));
            }
        }
        Seam(doubts)
    }

    /// The sweep and key of each row in a file of deltas that does not go on from this store's last reading.
    /// A table's files must come in order.
    pub fn misfits(
        &mut self,
        copy: &Layout,
        part: &Part,
        source: &Source,
        ids: Ids,
    ) -> Result<HashSet<(u64, Key)>> {
        let mut misfits = HashSet::new();
        let mut infos = HashMap::new();
        if self.0.is_empty() {
            return Ok(misfits);
        }
        sweeps::visit(copy, part.date, ids.clone(), |row| {
            _ = infos.insert(row.info.id, row.info)
        })?;
        for selection in source.select(ids, None) {
            let selection = selection?;
            let status = selection.cells("status")?;
            let intervals = selection.cells("interval_us")?;
            for &row in selection
                .rows
                .iter()
                .filter(|&&row| status.get(row) == Some(Status::Ok as i64))
            {
                let sweep = selection.sweep(row);
                let key = selection.key(row);
                if let Some(own) = self.0.remove(&key)
                    && let Some(interval_us) = intervals.get(row)
                    && !infos
                        .get(&sweep)
                        .is_some_and(|info| ends_in(info, own.at_us, interval_us))
                {
                    misfits.insert((sweep, key));
                }
            }
        }
        Ok(misfits)
    }

    /// The readings to go on from. A port that no adopted sweep read keeps this store's.
    pub fn close(self, theirs: Vec<Baseline>) -> Ledger {
        Ledger::resume(theirs.into_iter().chain(self.0.into_values()))
    }
}

/// Whether an interval from `begin_us` ends in `sweep`. Counted from another reading, it ends a period away.
fn ends_in(sweep: &SweepInfo, begin_us: i64, interval_us: i64) -> bool {
    let middle_us = sweep
        .started
        .as_microsecond()
        .saturating_add(sweep.duration_us / 2);
    begin_us.saturating_add(interval_us).abs_diff(middle_us)
        <= sweep.period_us.max(sweep.duration_us) as u64 / 2
}
