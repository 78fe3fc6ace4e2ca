//! The `sweeps` table: the store's index, and its record of what is committed.

use analyzers::query::sweep_columns;
use arrow::array::{Int64Array, RecordBatch, StringArray};
use jiff::civil::Date;
use model::forms::sweep_info;
use model::forms::topology::Catalog;
use model::{Image, Scoring, SweepInfo, table};

use super::file::{Columns, Source};
use super::layout::{Ids, Layout, Table};
use super::pieces::visit_parts;
use super::{Result, StoreError};

/// The earlier sweeps, all of the same day, at which other tables hold what a sweep needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Anchors {
    /// The last that wrote the whole topology.
    pub whole_topology: u64,
    /// The last that wrote any of it.
    pub topology: u64,
    /// The last that began to write every port's readings.
    pub readings: u64,
}

impl Anchors {
    pub const COLUMNS: [&str; 3] = ["whole_topology_sweep", "topology_sweep", "readings_sweep"];

    pub fn values(self) -> [u64; 3] {
        [self.whole_topology, self.topology, self.readings]
    }
}

#[derive(Clone, Debug)]
pub(super) struct SweepRow {
    pub info: SweepInfo,
    pub scoring: Scoring,
    pub anchors: Anchors,
    pub ports: usize,
    pub vl_mask: u64,
    /// A [`Catalog`].
    pub catalog: String,
}

pub(super) fn row(image: &Image, anchors: Anchors) -> RecordBatch {
    let mut table = table::Table::new(&[()]);
    sweep_columns(&mut table, image);
    for (name, sweep) in Anchors::COLUMNS.into_iter().zip(anchors.values()) {
        table.column(name, |_| sweep as i64);
    }
    let lanes = image
        .samples
        .vls
        .iter()
        .filter_map(|(vl, _)| 1i64.checked_shl((*vl).into()));
    let vl_mask = lanes.fold(0, |mask, lane| mask | lane);
    table
        .column("vl_mask", |_| vl_mask)
        .column("scoring", |_| image.scoring.to_string())
        .column("catalog", |_| Catalog::of(&image.groups).to_string())
        .finish()
}

fn parse(columns: &Columns<'_>, row: usize) -> Result<SweepRow> {
    let damaged = |reason: String| columns.source.damaged(reason);
    let whole = |name: &str| {
        columns
            .get::<Int64Array>(name)
            .map(|of| of.value(row) as u64)
    };
    let text = |name: &str| columns.get::<StringArray>(name).map(|of| of.value(row));
    let [whole_topology, topology, readings] = Anchors::COLUMNS.map(whole);
    Ok(SweepRow {
        info: sweep_info::read(&columns.batch, row).map_err(damaged)?,
        scoring: text("scoring")?.parse().map_err(damaged)?,
        anchors: Anchors {
            whole_topology: whole_topology?,
            topology: topology?,
            readings: readings?,
        },
        ports: whole("ports")? as usize,
        vl_mask: whole("vl_mask")?,
        catalog: text("catalog")?.to_owned(),
    })
}

/// Hands over the committed sweeps of one day among `ids`, oldest first.
pub(super) fn visit(
    layout: &Layout,
    date: Date,
    ids: Ids,
    mut each: impl FnMut(SweepRow),
) -> Result<()> {
    visit_parts(layout, Table::Sweeps, date, ids, |source, ids| {
        for group in source
            .groups()
            .filter(|&group| source.may_hold(group, "sweep", &ids))
        {
            let columns = source.batch(group)?;
            for (row, &id) in columns
                .get::<Int64Array>("sweep")?
                .values()
                .iter()
                .enumerate()
            {
                if ids.contains(&(id as u64)) {
                    each(parse(&columns, row)?);
                }
            }
        }
        Ok(())
    })
}

pub(super) fn find(layout: &Layout, date: Date, id: u64) -> Result<Option<SweepRow>> {
    let mut found = None;
    visit(layout, date, id..=id, |row| found = Some(row))?;
    Ok(found)
}

/// The last sweep of one day that started at `time_us` or before. Damaged files are passed over.
pub(super) fn last_by(layout: &Layout, date: Date, time_us: i64) -> Result<Option<u64>> {
    let mut parts = layout.parts(Table::Sweeps, date)?;
    let mut best = None;
    while !parts.is_empty() {
        let middle = parts.len() / 2;
        match Source::open(&parts[middle].path).and_then(|source| last_in(&source, time_us)) {
            Ok(Some(id)) => {
                best = Some(id);
                parts.drain(..=middle);
            }
            Ok(None) => parts.truncate(middle),
            Err(error)
                if error.is_gone()
                    && !layout.parts(Table::Sweeps, date)?.contains(&parts[middle]) =>
            {
                return last_by(layout, date, time_us);
            }
            Err(error @ StoreError::Damaged { .. }) => {
                tracing::warn!("{error}");
                parts.remove(middle);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(best)
}

fn last_in(source: &Source, time_us: i64) -> Result<Option<u64>> {
    let begun = |&group: &usize| {
        source
            .bounds(group, "ts")
            .is_some_and(|(min, _)| min <= time_us)
    };
    let Some(group) = source.groups().rfind(begun) else {
        return Ok(None);
    };
    let times = source.cells(group, "ts")?;
    let ids = source.cells(group, "sweep")?;
    let row = (0..source.rows(group)).rfind(|&row| times.get(row).is_some_and(|ts| ts <= time_us));
    Ok(row.and_then(|row| ids.get(row)).map(|id| id as u64))
}
