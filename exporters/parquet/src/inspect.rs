//! What a store holds, and what is wrong with it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use arrow::array::RecordBatch;
use model::table;

use super::file::Source;
use super::layout::{self, Ids, Layout, Part, Table, holds};
use super::reader::time;
use super::topology::Replay;
use super::{Result, StoreError, declared, sweeps, totals};

/// The fabric that is named, or else all that the store has.
pub fn fabrics(dir: &Path, only: Option<&str>) -> Result<Vec<String>> {
    match only {
        Some(_) => Ok(vec![Layout::existing(dir, only)?.fabric]),
        None => layout::fabrics(dir),
    }
}

/// One table of one fabric.
struct Totals<'a> {
    fabric: &'a str,
    table: Table,
    ids: Ids,
    files: usize,
    bytes: i64,
    rows: i64,
    times_us: Option<(i64, i64)>,
}

/// A row for each table and resolution of each fabric. A damaged file counts only in `files` and `bytes`.
pub fn info(dir: &Path, fabrics: &[String]) -> Result<RecordBatch> {
    let mut rows = Vec::new();
    for fabric in fabrics {
        let layout = Layout::new(dir, fabric)?;
        let committed = layout.committed()?;
        let mut tables = layout.tables()?;
        tables.sort_by_key(|table| (table.resolution(), table.name()));
        for table in tables {
            let parts: Vec<Part> = layout
                .all_parts(table)?
                .into_iter()
                .filter(|part| part.last <= committed)
                .collect();
            let ends = parts
                .iter()
                .map(|part| part.first)
                .min()
                .zip(parts.iter().map(|part| part.last).max());
            let Some((first, last)) = ends else { continue };
            let mut totals = Totals {
                fabric,
                table,
                ids: first..=last,
                files: parts.len(),
                bytes: 0,
                rows: 0,
                times_us: None,
            };
            for part in &parts {
                totals.bytes += part.bytes() as i64;
                let Ok(source) =
                    Source::open(&part.path).inspect_err(|error| tracing::warn!("{error}"))
                else {
                    continue;
                };
                totals.rows += source.metadata.file_metadata().num_rows();
                let times = source
                    .groups()
                    .filter_map(|group| source.bounds(group, "ts"))
                    .chain(totals.times_us);
                totals.times_us = times.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            }
            rows.push(totals);
        }
    }
    Ok(table::Table::new(&rows)
        .column("fabric", |row| row.fabric)
        .column("table", |row| row.table.name())
        .column("resolution_seconds", |row| row.table.resolution())
        .column("files", |row| row.files)
        .column("rows", |row| row.rows)
        .column("bytes", |row| row.bytes)
        .column("bytes_per_row", |row| {
            (row.rows > 0).then(|| row.bytes as f64 / row.rows as f64)
        })
        .column("first_sweep", |row| *row.ids.start() as i64)
        .column("last_sweep", |row| *row.ids.end() as i64)
        .column("since", |row| row.times_us.map(|times| time(times.0)))
        .column("until", |row| row.times_us.map(|times| time(times.1)))
        .finish())
}

/// What [`verify`] found.
#[derive(Debug, Default)]
pub struct Verified {
    pub files: usize,
    /// By file, or by directory where a file is missing.
    pub problems: BTreeMap<PathBuf, String>,
}

impl Verified {
    fn note(&mut self, checked: Result<()>) {
        let (path, problem) = match checked {
            Ok(()) => return,
            // Compaction or retention took it meanwhile.
            Err(error) if error.is_gone() => return,
            Err(StoreError::Damaged { path, reason }) => (path, reason),
            Err(StoreError::Read { path, source }) => (path, source.to_string()),
            Err(StoreError::NewerFormat { path, found }) => {
                (path, format!("it is of the newer format {found}"))
            }
            Err(other) => (PathBuf::new(), other.to_string()),
        };
        self.problems.entry(path).or_insert(problem);
    }
}

/// Decodes every committed file, compares it with its checksums, and looks for files that are missing.
pub fn verify(dir: &Path, fabrics: &[String]) -> Result<Verified> {
    let mut found = Verified::default();
    for fabric in fabrics {
        let layout = Layout::new(dir, fabric)?;
        let committed = layout.committed()?;
        for table in layout.tables()? {
            for date in layout.dates(table)? {
                let (parts, replaced) = layout.survey(table, date)?;
                for part in parts.iter().filter(|part| part.last <= committed) {
                    found.files += 1;
                    found.note(decode(&part.path, table.has_deltas()));
                }
                for part in replaced.into_iter().filter(|part| part.path.exists()) {
                    let problem =
                        "another file has its rows too; `madsweep store compact` removes it";
                    found.problems.insert(part.path, problem.to_owned());
                }
            }
        }
        for &sweep in &layout.checkpoints()? {
            found.note(decode(&layout.checkpoint(sweep), false));
        }
        for table in declared::all() {
            found.note(decode(&layout.uncommitted(table, committed), false));
        }
        found.note(totals::read(&layout.totals()).map(drop));
        let set_aside = totals::set_aside(&layout.totals());
        if set_aside.exists() {
            let problem =
                "the agent could not read these totals, and began again from zero; delete the file";
            found.problems.insert(set_aside, problem.to_owned());
        }
        cross_check(&layout, committed, &mut found)?;
    }
    Ok(found)
}

fn decode(path: &Path, has_images: bool) -> Result<()> {
    let source = Source::open(path)?;
    if has_images {
        source.entries()?;
    }
    source
        .groups()
        .try_for_each(|group| source.batch(group).map(drop))
}

/// Each sweep since the oldest sample must have its samples and its topology, and each sample its sweep.
fn cross_check(layout: &Layout, committed: u64, found: &mut Verified) -> Result<()> {
    let samples = layout.all_parts(Table::Ports(None))?;
    let oldest = samples
        .iter()
        .map(|part| part.first)
        .min()
        .unwrap_or(u64::MAX);
    let gaps = layout.gaps()?;
    let lacking = |table: Table, date, id: u64| {
        Err(StoreError::damaged(
            &layout.day(table, date),
            format!("a file is missing, with sweep {id}"),
        ))
    };
    for day in samples.chunk_by(|a, b| a.date == b.date) {
        let sweeps = layout.parts(Table::Sweeps, day[0].date)?;
        let entries = day
            .iter()
            .flat_map(|part| Source::open(&part.path).and_then(|source| source.entries()));
        let ids = entries.flatten().map(|entry| entry.first);
        if let Some(id) = ids
            .filter(|&id| id <= committed)
            .find(|&id| !holds(&sweeps, id))
        {
            found.note(lacking(Table::Sweeps, day[0].date, id));
        }
    }
    for date in layout.dates(Table::Sweeps)? {
        let day: Vec<Part> = samples
            .iter()
            .filter(|part| part.date == date)
            .cloned()
            .collect();
        let mut replay = None;
        let mut anchors = None;
        let visited = sweeps::visit(layout, date, oldest..=committed, |row| {
            if !holds(&day, row.info.id) && !gaps.iter().any(|gap| gap.contains(&row.info.id)) {
                found.note(lacking(Table::Ports(None), date, row.info.id));
            }
            if anchors.replace(row.anchors) != Some(row.anchors) {
                found.note(
                    Replay::to(replay.take(), layout, date, &row, 1)
                        .map(|next| replay = Some(next)),
                );
            }
        });
        found.note(visited);
    }
    Ok(())
}
