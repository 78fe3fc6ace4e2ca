//! Raw counters: the `readings` table, and the checkpoint, which has its columns.
//!
//! A counter's raw value is its last one in `readings` plus its deltas since.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Array, Int64Array};
use arrow::buffer::ScalarBuffer;
use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet, Gauge};
use model::{
    Baseline, BaselineNotes, Clock, Image, Ledger, LiveImage, PortKey, Reading, Readings, Samples,
    Status, Topology,
};

use super::file::Source;
use super::grid::{self, Builder, Cells, GridWriter, Order, Selection};
use super::layout::{Layout, Table, date_of};
use super::pieces::visit_parts;
use super::samples::Indexed;
use super::{Result, StoreError, sweeps};

/// Baselines become rows this many at a time.
const BATCH_ROWS: usize = 1 << 15;

/// Adds a row for each baseline.
pub(super) fn write(
    file: &mut GridWriter,
    sweep: u64,
    baselines: impl Iterator<Item = Baseline>,
) -> Result<()> {
    let mut baselines = baselines.peekable();
    while baselines.peek().is_some() {
        let room = baselines
            .size_hint()
            .1
            .map_or(BATCH_ROWS, |most| most.min(BATCH_ROWS));
        let mut columns = vec![Builder::default(); 6 + Counter::COUNT];
        let mut rows = 0;
        for Baseline {
            key,
            vl,
            at_us,
            known,
            narrow,
            notes,
            values,
        } in baselines.by_ref().take(room)
        {
            let keys = [at_us, sweep as i64, key.guid.0 as i64, key.port.into()];
            for (column, value) in columns.iter_mut().zip(keys) {
                column.set(rows, value, room);
            }
            if let Some(vl) = vl {
                columns[4].set(rows, vl.into(), room);
            }
            columns[5].set(rows, (narrow.0 | notes.bits()) as i64, room);
            for c in known.iter() {
                columns[6 + c.index()].set(rows, values[c.index()] as i64, room);
            }
            rows += 1;
        }
        let zeros = ScalarBuffer::from(vec![0; rows]);
        file.write(
            columns
                .into_iter()
                .map(|column| column.finish(&zeros))
                .collect(),
        )?;
    }
    Ok(())
}

fn baselines(selection: &Selection<'_>) -> Result<impl Iterator<Item = (u64, Baseline)>> {
    let times = selection.cells("ts")?;
    let narrow = selection.cells("narrow")?;
    let columns: Vec<Cells> = Counter::ALL
        .iter()
        .map(|c| selection.cells(c.raw_name()))
        .collect::<Result<_>>()?;
    Ok(selection.rows.iter().map(move |&row| {
        let (key, vl) = selection.key(row);
        let value = |counter: Counter| columns[counter.index()].get(row);
        let baseline = Baseline {
            key,
            vl,
            at_us: times.get(row).unwrap_or(0),
            known: Counter::ALL
                .into_iter()
                .filter(|&counter| value(counter).is_some())
                .collect(),
            narrow: CounterSet(narrow.get(row).unwrap_or(0) as u64) & CounterSet::ALL,
            notes: BaselineNotes::from_bits(narrow.get(row).unwrap_or(0) as u64),
            values: Counter::ALL.map(|counter| value(counter).unwrap_or(0) as u64),
        };
        (selection.sweep(row), baseline)
    }))
}

pub(super) fn write_checkpoint(path: &Path, sweep: u64, ledger: &Ledger) -> Result<PathBuf> {
    let mut file = GridWriter::create(path, &grid::columns(Table::Readings), Order::Sweep)?;
    write(&mut file, sweep, ledger.baselines())?;
    file.finish(&[])
}

pub(super) fn read_checkpoint(path: &Path) -> Result<Vec<Baseline>> {
    let source = Source::open(path)?;
    let mut all = Vec::new();
    for selection in source.select(0..=u64::MAX, None) {
        all.extend(baselines(&selection?)?.map(|(_, baseline)| baseline));
    }
    Ok(all)
}

/// Knows which raw values the rows since the last anchor can rebuild.
#[derive(Default)]
pub(super) struct Recorded {
    topology: Arc<Topology>,
    /// For the whole port and for each lane, an entry for each row.
    counters: BTreeMap<Option<u8>, Vec<RecordedRow>>,
}

#[derive(Clone, Copy, Default)]
struct RecordedRow {
    known: CounterSet,
    narrow: CounterSet,
}

impl Recorded {
    /// The readings of `image` that its deltas do not lead to. They count as recorded from here on.
    pub fn missing<'i>(
        &mut self,
        image: &'i LiveImage,
    ) -> impl Iterator<Item = Baseline> + use<'i> {
        let keys = image.topology.keys();
        if !Arc::ptr_eq(&self.topology, &image.topology) && self.topology.keys() != keys {
            let old = Indexed::new(Arc::clone(&self.topology));
            for sets in self.counters.values_mut() {
                let moved = |(row, &key)| {
                    old.row(key, row)
                        .map_or(RecordedRow::default(), |was| sets[was])
                };
                *sets = keys.iter().enumerate().map(moved).collect();
            }
        }
        self.topology = Arc::clone(&image.topology);

        let lanes = image.readings.vls.iter().zip(&image.samples.vls);
        let lanes = lanes.map(|((vl, readings), (_, samples))| (Some(*vl), readings, samples));
        let mut missing = Vec::new();
        for (vl, readings, samples) in [(None, &*image.readings, &image.samples)]
            .into_iter()
            .chain(lanes)
        {
            let recorded = self
                .counters
                .entry(vl)
                .or_insert_with(|| vec![RecordedRow::default(); keys.len()]);
            // Every null delta of a counter that was read comes with a first reading, a restart, or a
            // counter stuck at all ones, whose value has not changed.
            let rows = readings
                .ports
                .iter()
                .zip(recorded)
                .zip(samples.cleared.values())
                .enumerate();
            for (row, ((reading, recorded), &cleared)) in rows {
                // No delta leads from one width of a counter to the other.
                let switched = recorded.narrow & reading.known != reading.narrow & reading.known;
                if cleared != 0 || switched || !(reading.known & !recorded.known).is_empty() {
                    recorded.known |= reading.known;
                    recorded.narrow = recorded.narrow & !reading.known | reading.narrow;
                    missing.push((vl, readings, row));
                }
            }
        }
        let at_us = image.info.started.as_microsecond();
        missing.into_iter().map(move |(vl, readings, row)| {
            let Reading { known, narrow, .. } = readings.ports[row];
            let values = Counter::ALL.map(|counter| readings.get(row, counter).unwrap_or(0));
            Baseline {
                key: keys[row],
                vl,
                at_us,
                known,
                narrow,
                notes: BaselineNotes::default(),
                values,
            }
        })
    }
}

/// The raw values behind a stored image: of one port, or of all.
pub(super) fn rebuild(layout: &Layout, image: &Image, port: Option<PortKey>) -> Result<Readings> {
    let id = image.info.id;
    let date = date_of(image.info.started);
    let gone = || StoreError::NoReadings(id);
    let ids = sweeps::find(layout, date, id)?
        .ok_or_else(gone)?
        .anchors
        .readings..=id;
    let index = Indexed::new(Arc::clone(&image.topology));
    let mut lanes: HashMap<Option<u8>, Rebuilt> = HashMap::new();

    visit_parts(layout, Table::Readings, date, ids.clone(), |source, ids| {
        for selection in source.select(ids, port) {
            for (sweep, baseline) in baselines(&selection?)? {
                let Some(row) = index.row(baseline.key, 0) else {
                    continue;
                };
                lanes
                    .entry(baseline.vl)
                    .or_insert_with(|| Rebuilt::new(image))
                    .anchor(row, sweep, &baseline);
            }
        }
        Ok(())
    })?;

    let mut unseen = 0usize;
    sweeps::visit(layout, date, ids.clone(), |_| unseen += 1)?;
    for table in [Table::Ports(None), Table::Lanes(None)] {
        visit_parts(layout, table, date, ids.clone(), |source, ids| {
            if table == Table::Ports(None) {
                let seen = source
                    .entries()?
                    .iter()
                    .filter(|entry| ids.contains(&entry.first))
                    .count();
                unseen = unseen.saturating_sub(seen);
            }
            source
                .select(ids, port)
                .try_for_each(|selection| add_deltas(&mut lanes, &index, &selection?))
        })?;
    }
    if unseen > 0 {
        return Err(gone());
    }
    let mut finish = |vl: Option<u8>, samples: &Samples| {
        lanes
            .remove(&vl)
            .unwrap_or_else(|| Rebuilt::new(image))
            .finish(image, samples)
    };
    let vls = image
        .samples
        .vls
        .iter()
        .map(|(vl, samples)| (*vl, finish(Some(*vl), samples)))
        .collect();
    Ok(Readings {
        vls,
        ..finish(None, &image.samples)
    })
}

fn add_deltas(
    lanes: &mut HashMap<Option<u8>, Rebuilt>,
    index: &Indexed,
    selection: &Selection<'_>,
) -> Result<()> {
    let mut before = 0;
    let mut places: BTreeMap<Option<u8>, Vec<(usize, usize)>> = BTreeMap::new();
    for &from in &selection.rows {
        let (key, vl) = selection.key(from);
        let Some(row) = index.row(key, before) else {
            continue;
        };
        places.entry(vl).or_default().push((from, row));
        before = row;
    }
    if places.is_empty() {
        return Ok(());
    }
    // A reading without an interval does not follow from the one before. Unless it has a row of its own,
    // which at a standby's seam it may not, the values are unknown from there on.
    let status = selection.cells("status")?;
    let intervals = selection.cells("interval_us")?;
    let is_break =
        |from: usize| intervals.get(from).is_none() && status.get(from) == Some(Status::Ok as i64);
    for (vl, places) in &places {
        let Some(lane) = lanes.get_mut(vl) else {
            continue;
        };
        for &(from, row) in places.iter().filter(|&&(from, _)| is_break(from)) {
            lane.forget_before(row, selection.sweep(from));
        }
    }
    for counter in Counter::ALL {
        let cells @ (Cells::Each(..) | Cells::Same(Some(1..))) = selection.cells(counter.name())?
        else {
            continue;
        };
        for (vl, places) in &places {
            let Some(lane) = lanes.get_mut(vl) else {
                continue;
            };
            let since = &lane.since[counter.index()];
            let values = &mut lane.readings.columns[counter.index()];
            for &(from, row) in places.iter().filter(|&&(from, row)| {
                since
                    .get(row)
                    .is_some_and(|&since| since < selection.sweep(from))
            }) {
                let scale = if counter.unit() == Unit::Data {
                    index.topology.ports()[row].word_bytes
                } else {
                    1
                };
                values[row] = values[row]
                    .wrapping_add(cells.get(from).unwrap_or(0) as u64 / u64::from(scale.max(1)));
            }
        }
    }
    Ok(())
}

/// The whole ports' values, or one lane's, on their way to an image's.
struct Rebuilt {
    readings: Readings,
    /// By counter and row: the sweep of the last stored value.
    since: Vec<Vec<u64>>,
}

impl Rebuilt {
    fn new(image: &Image) -> Rebuilt {
        let readings = Readings::new(image.topology.len(), Clock::default());
        Rebuilt {
            readings,
            since: vec![Vec::new(); Counter::COUNT],
        }
    }

    fn anchor(&mut self, row: usize, sweep: u64, baseline: &Baseline) {
        self.readings.provide(baseline.known);
        for counter in baseline.known.iter().map(Counter::index) {
            self.since[counter].resize(self.readings.ports.len(), u64::MAX);
            (
                self.since[counter][row],
                self.readings.columns[counter][row],
            ) = (sweep, baseline.values[counter]);
        }
        let reading = &mut self.readings.ports[row];
        reading.known |= baseline.known;
        reading.narrow = reading.narrow & !baseline.known | baseline.narrow;
    }

    fn forget_before(&mut self, row: usize, sweep: u64) {
        let known = &mut self.readings.ports[row].known;
        *known = known
            .iter()
            .filter(|counter| self.since[counter.index()][row] >= sweep)
            .collect();
    }

    fn finish(mut self, image: &Image, samples: &Samples) -> Readings {
        let mask = |column: &Int64Array, row: usize| {
            CounterSet(column.value(row) as u64) & CounterSet::ALL
        };
        for (row, reading) in self.readings.ports.iter_mut().enumerate() {
            let status = samples.status[row];
            let saturated = mask(&samples.saturated, row);
            let read = |&counter: &Counter| {
                samples.column(counter).is_valid(row)
                    || saturated.contains(counter)
                    || self.since[counter.index()][row] == image.info.id
            };
            let known: CounterSet = reading
                .known
                .iter()
                .filter(|_| status == Status::Ok)
                .filter(read)
                .collect();
            *reading = Reading {
                at_us: image.info.started.as_microsecond(),
                known,
                narrow: reading.narrow & known,
                saturated,
                status,
                clear_failed: samples.clear_failed.value(row),
                gauges: Gauge::ALL.map(|gauge| samples.gauge(row, gauge)),
                ..Reading::default()
            };
        }
        self.readings
    }
}
