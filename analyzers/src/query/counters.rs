//! Ports' counters, whole or over a virtual fabric's lanes.

use arrow::array::{Array, RecordBatch};
use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet, Gauge};

use super::Within;
use super::listing::{end_columns, lane_list};
use model::table::Table;
use model::{Image, Readings, Samples, lanes, notes};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// What the counters gained in one sweep.
    #[default]
    Delta,
    /// What the hardware held.
    Raw,
    /// The deltas since the user's last clear.
    Totals,
}

impl Mode {
    pub const ALL: [Mode; 3] = [Mode::Delta, Mode::Raw, Mode::Totals];

    pub fn name(self) -> &'static str {
        match self {
            Mode::Delta => "delta",
            Mode::Raw => "raw",
            Mode::Totals => "totals",
        }
    }
}

/// What is to be said of a port's counts, beside their values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// The time that the counts cover.
    pub interval_us: Option<i64>,
    pub cleared: CounterSet,
    pub saturated: CounterSet,
    pub unexpected_clear: bool,
    /// The totals that have not been cleared since a failover.
    pub incomplete: CounterSet,
}

/// Counts for the rows of one image. A `vl` of `None` is the whole port.
pub trait Counts {
    fn count(&self, vl: Option<u8>, row: usize, counter: Counter) -> Option<u64>;

    /// `None` where they are those of the image's own samples.
    fn flags(&self, _vl: Option<u8>, _row: usize) -> Option<Flags> {
        None
    }
}

/// `whole` itself, or one of its `lanes`.
pub fn lane_of<'a, T>(whole: &'a T, lanes: &'a [(u8, T)], vl: Option<u8>) -> Option<&'a T> {
    vl.map_or(Some(whole), |vl| {
        lanes
            .iter()
            .find(|(each, _)| *each == vl)
            .map(|(_, lane)| lane)
    })
}

impl Counts for Samples {
    fn count(&self, vl: Option<u8>, row: usize, counter: Counter) -> Option<u64> {
        lane_of(self, &self.vls, vl)?
            .delta(row, counter)
            .map(|delta| delta as u64)
    }

    fn flags(&self, vl: Option<u8>, row: usize) -> Option<Flags> {
        let lane = lane_of(self, &self.vls, vl)?;
        Some(Flags {
            interval_us: lane
                .interval_us
                .is_valid(row)
                .then(|| lane.interval_us.value(row)),
            cleared: CounterSet(lane.cleared.value(row) as u64),
            saturated: CounterSet(lane.saturated.value(row) as u64),
            unexpected_clear: lane.unexpected_clear.value(row),
            incomplete: CounterSet::NONE,
        })
    }
}

impl Counts for Readings {
    fn count(&self, vl: Option<u8>, row: usize, counter: Counter) -> Option<u64> {
        lane_of(self, &self.vls, vl)
            .filter(|lane| row < lane.ports.len())?
            .get(row, counter)
    }
}

/// `image` with the `counts` of a mode in place of its deltas, so that links can be ranked by those.
pub(super) fn lifetime_image(image: &Image, mode: Mode, counts: &dyn Counts) -> Image {
    let column = |counter: Counter| {
        let value = |(row, port): (usize, &model::Port)| {
            let mut count = counts.count(None, row, counter)?;
            if mode == Mode::Raw && counter.unit() == Unit::Data {
                count = count.saturating_mul(port.word_bytes.into());
            }
            Some(i64::try_from(count).unwrap_or(i64::MAX))
        };
        image
            .topology
            .ports()
            .iter()
            .enumerate()
            .map(value)
            .collect()
    };
    let mut lifetime = image.clone();
    lifetime.samples.deltas = Counter::ALL.map(column).into();
    lifetime.samples.vls.clear();
    lifetime
}

/// Which of a port's counters are meant.
#[derive(Clone, Copy)]
pub(super) enum Part<'a> {
    WholePort,
    Vl15,
    Vf(Within<'a>),
}

impl Part<'_> {
    /// `None` for the whole port. A virtual fabric on InfiniBand has no lanes.
    pub(super) fn mask(self, row: usize) -> Option<u32> {
        match self {
            Part::WholePort => None,
            Part::Vl15 => Some(lanes::VL15),
            Part::Vf(within) => Some(within.vl_masks().map_or(0, |masks| masks[row])),
        }
    }

    pub(super) fn lanes(self, row: usize) -> Vec<Option<u8>> {
        self.mask(row)
            .map_or(vec![None], |mask| lanes::each(mask).map(Some).collect())
    }

    /// Whether another virtual fabric uses one of the same lanes on the port.
    fn is_shared(self, image: &Image, row: usize) -> Option<bool> {
        let mask = self.mask(row).filter(|&mask| mask != 0)?;
        let own = if let Part::Vf(within) = self {
            Some(&within.group.name)
        } else {
            None
        };
        let others = image
            .groups
            .vfs()
            .iter()
            .filter(|vf| Some(&vf.group.name) != own);
        Some(
            others
                .filter_map(|vf| vf.vl_masks.as_ref())
                .any(|masks| masks[row] & mask != 0),
        )
    }
}

struct Row {
    row: usize,
    lanes: Vec<Option<u8>>,
    flags: Flags,
}

pub(super) fn counters(
    image: &Image,
    part: Part<'_>,
    rows: &[usize],
    (mode, chosen): (Mode, CounterSet),
    counts: &dyn Counts,
) -> RecordBatch {
    let row = |&row: &usize| {
        let lanes = part.lanes(row);
        let flags = lanes.iter().filter_map(|&vl| {
            counts
                .flags(vl, row)
                .or_else(|| image.samples.flags(vl, row))
        });
        let flags = flags.fold(Flags::default(), |all, lane| Flags {
            interval_us: all.interval_us.max(lane.interval_us),
            cleared: all.cleared | lane.cleared,
            saturated: all.saturated | lane.saturated,
            unexpected_clear: all.unexpected_clear || lane.unexpected_clear,
            incomplete: all.incomplete | lane.incomplete,
        });
        Row { row, lanes, flags }
    };
    let rows: Vec<Row> = rows.iter().map(row).collect();
    let names = |set: CounterSet| {
        (set & chosen)
            .iter()
            .map(Counter::name)
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut table = Table::new(&rows);
    table.column("sweep", |_| image.info.id as i64);
    end_columns(&mut table, &image.topology, "", |of| Some(of.row));
    table
        .column("status", |of| image.samples.status[of.row].name())
        .column("mode", |_| mode.name())
        .column("interval_us", |of| of.flags.interval_us)
        .column("unexpected_clear", |of| of.flags.unexpected_clear)
        .column("clear_failed", |of| {
            image.samples.clear_failed.value(of.row)
        })
        .column("cleared", |of| names(of.flags.cleared))
        .column("saturated", |of| names(of.flags.saturated));
    match part {
        Part::WholePort => {
            for gauge in Gauge::ALL {
                table.column(gauge.declaration().name, |of| {
                    image.samples.gauge(of.row, gauge)
                });
            }
            &mut table
        }
        _ => table
            .column("vls", |of| {
                part.mask(of.row).filter(|&mask| mask != 0).map(lane_list)
            })
            .column("shared_vl", |of| part.is_shared(image, of.row)),
    };
    for counter in chosen.iter() {
        let sum = |of: &Row| {
            let lanes = of.lanes.iter().map(|&vl| counts.count(vl, of.row, counter));
            lanes.reduce(|a, b| Some(a?.saturating_add(b?))).flatten()
        };
        match mode {
            Mode::Raw => table.column(counter.raw_name(), sum),
            _ => table.column(counter.name(), |of| {
                sum(of).map(|sum| i64::try_from(sum).unwrap_or(i64::MAX))
            }),
        };
    }
    if mode != Mode::Totals {
        return table.finish();
    }
    let is_incomplete = |of: &Row| !(of.flags.incomplete & chosen).is_empty();
    table.column("incomplete", is_incomplete);
    let count = rows.iter().filter(|of| is_incomplete(of)).count();
    let note = format!(
        "the totals of {count} port(s) are incomplete after a failover, as they have only what this agent has \
         seen, and not the other agent's counts or clears; `pa clear` starts them again"
    );
    notes::add(table.finish(), (count > 0).then_some(note))
}
