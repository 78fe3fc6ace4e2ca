//! Copies the history that a standby missed from its primary's store.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, nullif};
use jiff::Timestamp;
use mad_codec::Counter;

use super::error::Context;
use super::file::{BatchWriter, Source};
use super::grid::{Entry, Key};
use super::layout::{Ids, Layout, Part, Table, date_of};
use super::seam::Seam;
use super::sweeps::{self, Anchors};
use super::{Reader, Result, StoreError, Writer, disk, readings};

/// The files with any of `ids`, with those of `sweeps` last. A store that has sweeps of its own makes its
/// own rollups.
fn parts(layout: &Layout, ids: &Ids) -> Result<Vec<(Table, Part)>> {
    let mut all = Vec::new();
    for table in layout
        .tables()?
        .into_iter()
        .filter(|table| table.resolution().is_none() || *ids.start() == 1)
    {
        let mut parts = layout.all_parts(table)?;
        parts.sort_by_key(|part| part.first);
        all.extend(
            parts
                .into_iter()
                .filter(|part| part.overlaps(ids))
                .map(|part| (table, part)),
        );
    }
    Ok(all)
}

impl Reader {
    /// Whether this very sweep is here, and not only in a composite, so that the next deltas start from it.
    pub fn has_sweep(&self, sweep: u64, started: Timestamp) -> Result<bool> {
        let date = date_of(started);
        let samples = self.layout.parts(Table::Ports(None), date)?;
        Ok(samples.iter().any(|part| part.overlaps(&(sweep..=sweep)))
            && sweeps::find(&self.layout, date, sweep)?
                .is_some_and(|row| row.info.started == started))
    }

    /// What [`Writer::adopt`] needs to go on from `sweep`, as paths within the store; none if nothing has
    /// been committed since. The first is the checkpoint, which lasts only until the next commit. If a file
    /// has gone when it is fetched, list them again.
    pub fn files_after(&self, sweep: u64) -> Result<Vec<PathBuf>> {
        let layout = &self.layout;
        let committed = layout.committed()?;
        let Some(last) = layout
            .checkpoints()?
            .into_iter()
            .rfind(|&last| sweep < last && last <= committed)
        else {
            return Ok(Vec::new());
        };
        let files = parts(layout, &(sweep + 1..=last))?
            .into_iter()
            .map(|(_, part)| part.path);
        let within = |path: PathBuf| {
            path.strip_prefix(&layout.dir)
                .map(Path::to_owned)
                .unwrap_or(path)
        };
        Ok([layout.checkpoint(last)]
            .into_iter()
            .chain(files)
            .map(within)
            .collect())
    }
}

impl Writer {
    /// Takes the sweeps after this store's newest from `copy`, a directory with the files of
    /// [`Reader::files_after`] at their paths, and goes on from the readings of the last of them, which it
    /// returns. It takes all of them or none. The two stores must have shared this one's newest sweep.
    pub fn adopt(&mut self, copy: &Path) -> Result<u64> {
        self.commit()?;
        self.tidy()?;
        let own = self.state.layout.clone();
        let copy = Layout::new(copy, &own.fabric)?;
        let newest = own.day_ends()?.pop();
        let after = newest.as_ref().map_or(0, |part| part.last);
        let Some(last) = copy.checkpoints()?.pop().filter(|&last| last > after) else {
            return Ok(after);
        };
        let theirs = readings::read_checkpoint(&copy.checkpoint(last))?;
        self.check_space(theirs.len())?;
        let shared = newest
            .map(|part| sweeps::find(&own, part.date, part.last))
            .transpose()?
            .flatten();
        let mut seam = shared
            .as_ref()
            .map(|row| Seam::new(&self.ledger, &row.info, &theirs))
            .unwrap_or_default();
        let adoption = Adoption {
            ids: after + 1..=last,
            anchors: shared.map(|row| row.anchors).unwrap_or_default(),
        };
        let published = adoption
            .stage(&copy, &own, &mut seam)
            .and_then(|(mut moves, epoch)| {
                let ledger = seam.close(theirs);
                let checkpoint =
                    readings::write_checkpoint(&own.staging().join("checkpoint"), last, &ledger)?;
                moves.insert(0, (checkpoint, own.checkpoint(last)));
                self.used(last);
                self.reserve(epoch)?;
                self.state
                    .publish(after + 1, &moves)
                    .map(|()| (moves, ledger))
            });
        let (moves, ledger) = published.inspect_err(|_| self.roll_back())?;
        self.go_on_from(last, ledger);
        moves
            .last()
            .map_or(Ok(()), |(_, place)| self.state.settle(place))?;
        self.declared.go_on_from(last, last)?;
        Ok(last)
    }
}

struct Adoption {
    ids: Ids,
    /// This store's, which stand in for the other's that lie before `ids`.
    anchors: Anchors,
}

impl Adoption {
    /// The moves that publish the copy's tables, and its last sweep's epoch.
    fn stage(
        &self,
        copy: &Layout,
        own: &Layout,
        seam: &mut Seam,
    ) -> Result<(Vec<(PathBuf, PathBuf)>, u64)> {
        let parts = parts(copy, &self.ids)?;
        let last = *self.ids.end();
        let row = parts
            .last()
            .map(|(_, part)| sweeps::find(copy, part.date, last))
            .transpose()?
            .flatten();
        let row = row.ok_or_else(|| {
            StoreError::damaged(&copy.table(Table::Sweeps), format!("it lacks sweep {last}"))
        })?;
        let mut moves = Vec::new();
        for (number, (table, part)) in parts.into_iter().enumerate() {
            let source = Source::open(&part.path)?;
            let staged = own.staging().join(format!("copy-{number}"));
            let first = part.first.max(*self.ids.start());
            let last = part.last.min(last);
            let misfits = if table.has_deltas() {
                seam.misfits(copy, &part, &source, first..=last)?
            } else {
                HashSet::new()
            };
            let staged = if table != Table::Sweeps
                && (first, last) == (part.first, part.last)
                && misfits.is_empty()
            {
                Some(duplicate(&source, staged)?)
            } else {
                self.trim(table, &source, &misfits, staged)?
            };
            moves.extend(
                staged.map(|staged| (staged, own.part(table, part.date, first, last).path)),
            );
        }
        Ok((moves, row.info.epoch))
    }

    /// Rewrites a file with only the rows of the adopted sweeps, and without the gains of `misfits`. `None`
    /// if it has no such rows.
    fn trim(
        &self,
        table: Table,
        source: &Source,
        misfits: &HashSet<(u64, Key)>,
        staged: PathBuf,
    ) -> Result<Option<PathBuf>> {
        let mut file = BatchWriter::new(staged);
        for group in source
            .groups()
            .filter(|&group| source.may_hold(group, "sweep", &self.ids))
        {
            let columns = source.batch(group)?;
            let wanted = BooleanArray::from_unary(columns.get::<Int64Array>("sweep")?, |id| {
                self.ids.contains(&(id as u64))
            });
            let schema = columns.batch.schema();
            let mut arrays = columns.batch.columns().to_vec();
            for (name, own) in Anchors::COLUMNS.into_iter().zip(self.anchors.values()) {
                if let Ok(at) = schema.index_of(name) {
                    let moved = |id: i64| {
                        if self.ids.contains(&(id as u64)) {
                            id
                        } else {
                            own as i64
                        }
                    };
                    let moved: Int64Array = columns.get::<Int64Array>(name)?.unary(moved);
                    arrays[at] = Arc::new(moved);
                }
            }
            if !misfits.is_empty() {
                let rows = source.keys(group)?;
                let is_misfit = |row: usize| misfits.contains(&(rows.sweep(row), rows.key(row)));
                let unknown = BooleanBuffer::collect_bool(source.rows(group), is_misfit).into();
                let gains = Counter::ALL
                    .into_iter()
                    .map(Counter::name)
                    .chain(["interval_us"]);
                for at in gains.filter_map(|name| schema.index_of(name).ok()) {
                    arrays[at] =
                        nullif(&arrays[at], &unknown).map_err(|error| source.damaged(error))?;
                }
            }
            let batch = RecordBatch::try_new(schema, arrays)
                .and_then(|all| filter_record_batch(&all, &wanted));
            file.write(&batch.map_err(|error| source.damaged(error))?)?;
        }
        let entries = table.has_deltas().then(|| source.entries()).transpose()?;
        let adopted = |entry: &Entry| self.ids.contains(&entry.first);
        file.finish(
            entries
                .map(|all| all.into_iter().filter(adopted).collect::<Vec<_>>())
                .as_deref(),
        )
    }
}

fn duplicate(source: &Source, staged: PathBuf) -> Result<PathBuf> {
    source.check_all()?;
    disk::step()
        .and_then(|()| fs::copy(&source.path, &staged))
        .and_then(|_| File::open(&staged)?.sync_all())
        .writing(&staged)?;
    Ok(staged)
}
