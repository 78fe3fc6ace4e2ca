//! Reads a few numbers for each sweep from `sweeps` and `group_stats`, and none of the samples.

use std::collections::BTreeMap;

use analyzers::query::SweepSummary;
use jiff::Timestamp;
use model::Row;

use super::file::Source;
use super::layout::{Table, date_of};
use super::pieces::visit_parts;
use super::{Reader, Result, StoreError};

/// About so many row groups of `group_stats` are read, spread evenly over the span. That table grows with
/// the number of groups, and the hosts' rows are a small part of it.
const MOST_ROW_GROUPS: i64 = 256;

#[derive(Default)]
pub struct Summaries {
    /// Oldest first.
    pub sweeps: Vec<SweepSummary>,
    /// Whether the traffic of some sweeps was left unread, to save time.
    pub is_sampled: bool,
    /// Each hides the rest of its day.
    pub damaged: Vec<StoreError>,
}

impl Reader {
    /// The sweeps that started from `since` to `until`, both included.
    pub fn summaries(&self, since: Timestamp, until: Timestamp) -> Result<Summaries> {
        let mut found = Summaries::default();
        let mut by_id = BTreeMap::new();
        found.damaged = self.visit_groups(Table::Sweeps, since, until, |source, group| {
            for row in Row::all(&source.batch(group)?.batch) {
                let within =
                    |(_, sweep): &(u64, SweepSummary)| (since..=until).contains(&sweep.started);
                by_id.extend(summary(row).filter(within));
            }
            Ok(())
        })?;
        let start_us = |sweep: &SweepSummary| sweep.started.as_microsecond();
        let first_us = by_id.values().next().map_or(0, start_us);
        let last_us = by_id.values().next_back().map_or(0, start_us);
        let stride_us = (last_us - first_us) / MOST_ROW_GROUPS;
        let mut next_us = i64::MIN;
        let damaged = self.visit_groups(Table::GroupStats, since, until, |source, group| {
            if let Some((_, end_us)) = source.bounds(group, "ts") {
                if end_us < next_us && end_us < last_us {
                    found.is_sampled = true;
                    return Ok(());
                }
                next_us = end_us + stride_us;
            }
            add_traffic(source, group, &mut by_id)
        })?;
        found.damaged.extend(damaged);
        found.sweeps = by_id.into_values().collect();
        // The clock may have been set back.
        found.sweeps.sort_by_key(|sweep| sweep.started);
        Ok(found)
    }

    /// Hands over each row group that may have rows of the span. Returns what could not be read.
    fn visit_groups(
        &self,
        table: Table,
        since: Timestamp,
        until: Timestamp,
        mut each: impl FnMut(&Source, usize) -> Result<()>,
    ) -> Result<Vec<StoreError>> {
        let overlaps = |(min, max)| min <= until.as_microsecond() && since.as_microsecond() <= max;
        let mut dates = self.layout.dates(table)?;
        dates.retain(|date| (date_of(since)..=date_of(until)).contains(date));
        let mut damaged = Vec::new();
        for date in dates {
            let read = visit_parts(&self.layout, table, date, 0..=u64::MAX, |source, ids| {
                for group in source.groups() {
                    if source.may_hold(group, "sweep", &ids)
                        && source.bounds(group, "ts").is_none_or(overlaps)
                    {
                        each(source, group)?;
                    }
                }
                Ok(())
            });
            damaged.extend(read.err());
        }
        Ok(damaged)
    }
}

fn summary(row: Row<'_>) -> Option<(u64, SweepSummary)> {
    let count = |column: &str| row.whole::<u32>(column);
    let summary = SweepSummary {
        started: row.time("ts")?,
        period_us: row.whole("period_us")?,
        ports: count("ports")?,
        down_ports: count("down_ports")?,
        unread_ports: count("no_response_ports")? + count("skipped_ports")?,
        bytes_per_second: f64::NAN,
    };
    Some((row.whole("sweep")?, summary))
}

fn add_traffic(
    source: &Source,
    group: usize,
    by_id: &mut BTreeMap<u64, SweepSummary>,
) -> Result<()> {
    let columns = source.batch(group)?;
    let scopes = SweepSummary::SCOPES.map(|scope| Some(scope.name()));
    let mut rows = Vec::from_iter(Row::all(&columns.batch));
    rows.retain(|row| {
        row.str("group") == Some(SweepSummary::GROUP) && scopes.contains(&row.str("scope"))
    });
    // A sweep's rows are never split between row groups, but a merge can show them a second time.
    for of_sweep in rows.chunk_by(|a, b| a.value("sweep") == b.value("sweep")) {
        let sweep = of_sweep[0].whole("sweep").and_then(|id| by_id.get_mut(&id));
        if let Some(sweep) = sweep.filter(|sweep| sweep.bytes_per_second.is_nan()) {
            for row in of_sweep {
                // A scope without ports has a total of 0, which says nothing of the others.
                if row.float("bytes_per_second_avg").is_some()
                    && let Some(rate) = row.float("bytes_per_second_total")
                {
                    sweep.add_traffic(rate);
                }
            }
        }
    }
    Ok(())
}
