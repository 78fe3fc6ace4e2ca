//! An image's samples to rows of `samples` and `vl_samples`, and back.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, BooleanArray, Int64Array, UInt8Array};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::filter;
use mad_codec::{Counter, CounterSet, Gauge};
use model::{Image, PortKey, Samples, Status, Topology};

use super::Result;
use super::file::Source;
use super::grid::{self, Builder, Cells, Entry, Selection, repeat};
use super::threads::in_order;

/// `ts`, `sweep`, `guid` and `port` for each port of an image.
pub(super) fn key_columns(image: &Image) -> Vec<Int64Array> {
    let keys = image.topology.keys();
    vec![
        repeat(Some(image.info.started.as_microsecond()), keys.len()),
        repeat(Some(image.info.id as i64), keys.len()),
        Int64Array::from_iter_values(keys.iter().map(|key| key.guid.0 as i64)),
        Int64Array::from_iter_values(keys.iter().map(|key| key.port.into())),
    ]
}

pub(super) fn values(samples: &Samples) -> impl Iterator<Item = Int64Array> {
    let flags = |column: &BooleanArray| {
        let mut numbers = vec![0; column.len()];
        for row in column.values().set_indices() {
            numbers[row] = 1;
        }
        numbers.into()
    };
    let fixed = [
        Int64Array::from_iter_values(samples.status.iter().map(|&status| status as i64)),
        samples.interval_us.clone(),
        samples.cleared.clone(),
        samples.saturated.clone(),
        flags(&samples.unexpected_clear),
        flags(&samples.clear_failed),
    ];
    let gauges = samples.gauges.iter().map(|levels| levels.unary(i64::from));
    fixed
        .into_iter()
        .chain(gauges)
        .chain(samples.deltas.iter().cloned())
}

pub(super) fn port_rows(keys: &[Int64Array], samples: &Samples) -> Vec<Int64Array> {
    keys.iter().cloned().chain(values(samples)).collect()
}

/// A port that does not have the lane has no row.
pub(super) fn lane_rows(keys: &[Int64Array], vl: u8, samples: &Samples) -> Vec<Int64Array> {
    let rows = samples.status.len();
    let kept =
        BooleanBuffer::collect_bool(rows, |row| samples.status[row] != Status::Skipped).into();
    let columns = keys
        .iter()
        .cloned()
        .chain([repeat(Some(vl.into()), rows)])
        .chain(values(samples));
    columns
        .map(|column| {
            filter(&column, &kept)
                .expect("the lengths agree")
                .as_primitive()
                .clone()
        })
        .collect()
}

/// A topology, and the row of each of its ports.
pub(super) struct Indexed {
    pub topology: Arc<Topology>,
    rows: HashMap<PortKey, usize>,
}

impl Indexed {
    pub fn new(topology: Arc<Topology>) -> Indexed {
        Indexed {
            rows: topology.keys().iter().copied().zip(0..).collect(),
            topology,
        }
    }

    /// In either order of file, a row's port is nearly always the one before or the next.
    #[inline]
    pub fn row(&self, key: PortKey, before: usize) -> Option<usize> {
        let near = [before, before + 1]
            .into_iter()
            .find(|&row| self.topology.keys().get(row) == Some(&key));
        near.or_else(|| self.rows.get(&key).copied())
    }
}

/// Where the rows of several images belong.
struct Places<'a> {
    entries: &'a [Entry],
    topologies: &'a [Arc<Indexed>],
    /// For each image, its lanes and the positions of their drafts. The whole port's is the image's own.
    lanes: Vec<Vec<(u8, usize)>>,
}

/// A row of a file, and its place in a draft that has `rows` rows.
struct Move {
    from: usize,
    draft: usize,
    row: usize,
    rows: usize,
}

/// The wanted part of a row group.
struct Decoded {
    moves: Vec<Move>,
    /// Each with its position among the columns of the samples.
    columns: Vec<(usize, Cells)>,
}

impl Places<'_> {
    fn decode(&self, source: &Source, group: usize, counters: CounterSet) -> Result<Decoded> {
        let selection = source.select_in(group, &Entry::ids(self.entries), None)?;
        let mut moves: Vec<Move> = Vec::with_capacity(selection.rows.len());
        for &from in &selection.rows {
            let before = moves.last().map_or(0, |last| last.row);
            moves.extend(self.find(&selection, from, before));
        }
        let mut columns = Vec::new();
        for (position, column) in grid::sample_columns().enumerate() {
            if !moves.is_empty() && is_wanted(counters, column.name) {
                columns.push((position, selection.cells(column.name)?));
            }
        }
        columns.retain(|(_, cells)| !cells.is_null());
        Ok(Decoded { moves, columns })
    }

    #[inline]
    fn find(&self, selection: &Selection<'_>, from: usize, before: usize) -> Option<Move> {
        let (key, vl) = selection.key(from);
        let sweep = selection.sweep(from);
        let image = (self.entries.binary_search_by_key(&sweep, |of| of.first)).ok()?;
        let draft = match vl {
            Some(vl) => self.lanes[image].iter().find(|lane| lane.0 == vl)?.1,
            None => image,
        };
        let indexed = &self.topologies[image];
        Some(Move {
            from,
            draft,
            // A composite has its first sweep's topology, which lacks the ports that came later.
            row: indexed.row(key, before)?,
            rows: indexed.topology.len(),
        })
    }
}

/// Whether a column of the samples is one of `counters`, or no counter at all.
pub(super) fn is_wanted(counters: CounterSet, column: &str) -> bool {
    Counter::from_name(column).is_none_or(|counter| counters.contains(counter))
}

/// The samples of several images, gathered in one pass over their files.
pub(super) struct Gathering<'a> {
    places: Places<'a>,
    drafts: Vec<Vec<Builder>>,
    /// The rows that each image has had, to tell a file that lacks some.
    found: Vec<usize>,
}

impl<'a> Gathering<'a> {
    /// `vl_masks` has each image's lanes.
    pub fn new(
        entries: &'a [Entry],
        topologies: &'a [Arc<Indexed>],
        vl_masks: &[u64],
    ) -> Gathering<'a> {
        let mut positions = entries.len()..;
        let lanes_of = |mask: &u64| {
            (0..64)
                .filter(|vl| mask >> vl & 1 == 1)
                .zip(&mut positions)
                .collect()
        };
        let lanes = vl_masks.iter().map(lanes_of).collect();
        let drafts =
            vec![vec![Builder::default(); grid::sample_columns().count()]; positions.start];
        Gathering {
            places: Places {
                entries,
                topologies,
                lanes,
            },
            drafts,
            found: vec![0; entries.len()],
        }
    }

    pub fn read(&mut self, source: &Source, counters: CounterSet, threads: usize) -> Result<()> {
        let groups = source.groups_with(&Entry::ids(self.places.entries), None);
        let decode = |&group: &usize| self.places.decode(source, group, counters);
        in_order(threads, &groups, decode, |decoded: Decoded| {
            for of in &decoded.moves {
                // The drafts of lanes come after those of the images.
                if let Some(found) = self.found.get_mut(of.draft) {
                    *found += 1;
                }
            }
            for (position, cells) in decoded.columns {
                for of in &decoded.moves {
                    if let Some(value) = cells.get(of.from) {
                        self.drafts[of.draft][position].set(of.row, value, of.rows);
                    }
                }
            }
        })
    }

    pub fn has_every_port(&self) -> bool {
        self.found
            .iter()
            .zip(self.places.topologies)
            .all(|(&found, indexed)| found >= indexed.topology.len())
    }

    pub fn finish(mut self) -> Vec<Samples> {
        let mut zeros = ScalarBuffer::from(Vec::new());
        let finish = |image: usize| {
            let indexed = &self.places.topologies[image];
            let lanes = &self.places.lanes[image];
            if zeros.len() != indexed.topology.len() {
                zeros = vec![0; indexed.topology.len()].into();
            }
            let mut samples =
                |draft: usize| samples(std::mem::take(&mut self.drafts[draft]), &zeros);
            let vls = lanes
                .iter()
                .map(|&(vl, draft)| (vl, samples(draft)))
                .collect();
            Samples {
                vls,
                ..samples(image)
            }
        };
        (0..self.places.entries.len()).map(finish).collect()
    }
}

pub(super) fn samples(draft: Vec<Builder>, zeros: &ScalarBuffer<i64>) -> Samples {
    let mut columns = draft.into_iter().map(|column| column.finish(zeros));
    let mut next = || columns.next().expect("a draft has every column");
    let status =
        |code: Option<i64>| code.map_or(Status::Skipped, |code| Status::ALL[code as usize & 3]);
    let never_null = |column: Int64Array| Int64Array::new(column.values().clone(), None);
    Samples {
        status: next().iter().map(status).collect(),
        interval_us: next(),
        cleared: never_null(next()),
        saturated: never_null(next()),
        unexpected_clear: BooleanArray::from_unary(&never_null(next()), |flag| flag != 0),
        clear_failed: BooleanArray::from_unary(&never_null(next()), |flag| flag != 0),
        gauges: Gauge::ALL.map(|_| match next() {
            levels if levels.null_count() == levels.len() => UInt8Array::new_null(levels.len()),
            levels => levels.unary(|level| level as u8),
        }),
        deltas: columns.collect(),
        vls: Vec::new(),
    }
}
