//! How fast a store will grow, and how long its limits and its disk will last.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use super::file::Source;
use super::grid::Order;
use super::layout::{Layout, Part, Resolution, Table};
use super::space::Space;
use super::units::{Bytes, Days, Length};
use super::{Keep, Policy, Result};

const DAY_SECONDS: f64 = 86_400.0;
// Bytes on disk, from stores of simulated fabrics on which every port is busy.
const SAMPLE_BYTES: f64 = 27.0;
const ROLLUP_BYTES: f64 = 38.0;
/// One port in each hour's whole `readings` and whole `topology`.
const READING_BYTES: f64 = 40.0;
const TOPOLOGY_BYTES: f64 = 12.0;
/// One sweep in `group_stats` and in `sweeps`.
const GROUP_STATS_BYTES: f64 = 300.0;
const SWEEP_BYTES: f64 = 30.0;
/// A footer's share for each image, in a compacted file.
const FOOTER_BYTES: f64 = 200.0;
/// A file with fewer sweeps than this is too much footer to measure by.
const LEAST_SWEEPS_TO_MEASURE: usize = 50;
const NEWEST_FILES_TO_TRY: usize = 70;

/// What an agent stores.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub ports: usize,
    /// The virtual lanes that are read on each port.
    pub lanes: usize,
    pub period: Duration,
}

#[derive(Debug)]
pub struct Forecast {
    load: Load,
    is_measured: bool,
    levels: Vec<Level>,
    /// The growth a day of the tables that stay while any resolution has their sweeps.
    shared_a_day: f64,
    free: u64,
    /// The days until storing pauses. `None` if the limits stop the growth before that.
    pub days_left: Option<f64>,
}

#[derive(Debug)]
struct Level {
    resolution: Resolution,
    bytes_a_day: f64,
    /// How far back it reaches once it is full. Infinite without a limit.
    days: f64,
    /// Its size limit, if that comes before its age.
    binding_size: Option<u64>,
}

/// Goes by the store's newest samples where it has enough, and else by typical sizes.
pub fn forecast(dir: &Path, fabric: &str, policy: &Policy, load: Load) -> Result<Forecast> {
    let layout = Layout::new(dir, fabric)?;
    let ports = load.ports as f64;
    let rows = load.ports * (1 + load.lanes);
    let sweeps_a_day = DAY_SECONDS / load.period.as_secs_f64().max(1e-6);
    let measured = bytes_a_sample(&layout)?;
    let sweep_bytes = measured.map_or(rows as f64 * SAMPLE_BYTES + FOOTER_BYTES, |bytes| {
        ports * bytes
    });
    let hours_a_day = sweeps_a_day.min(24.0);
    let shared_a_day = sweeps_a_day * SWEEP_BYTES + hours_a_day * ports * TOPOLOGY_BYTES;

    let mut levels: Vec<Level> = Vec::new();
    for (resolution, keep) in policy.levels() {
        let bytes_a_day = match resolution {
            None => {
                sweeps_a_day * (sweep_bytes + GROUP_STATS_BYTES)
                    + hours_a_day * rows as f64 * READING_BYTES
            }
            Some(seconds) => {
                sweeps_a_day.min(DAY_SECONDS / f64::from(seconds)) * sweep_bytes * ROLLUP_BYTES
                    / SAMPLE_BYTES
            }
        };
        let finer_days = levels.iter().map(|level| level.days).fold(0.0, f64::max);
        levels.push(Level::new(
            resolution,
            keep,
            bytes_a_day,
            shared_a_day,
            finer_days,
        ));
    }

    let space = Space::of(dir)?;
    let mut stored = 0;
    for table in layout.tables()? {
        if levels
            .iter()
            .any(|level| level.resolution == table.resolution())
        {
            stored += layout
                .all_parts(table)?
                .iter()
                .map(Part::bytes)
                .sum::<u64>();
        }
    }
    let room = space.free.saturating_sub(space.reserve(rows));
    let is_measured = measured.is_some();
    let mut forecast = Forecast {
        load,
        is_measured,
        levels,
        shared_a_day,
        free: space.free,
        days_left: None,
    };
    if room == 0 {
        forecast.days_left = Some(0.0);
    } else if forecast.bytes_after(f64::INFINITY) > (stored + room) as f64 {
        forecast.days_left = Some(forecast.days_to(stored + room) - forecast.days_to(stored));
    }
    Ok(forecast)
}

/// The bytes of one port in one sweep, with its lanes. A compacted file is preferred, since nearly all
/// of a store is compacted.
fn bytes_a_sample(layout: &Layout) -> Result<Option<f64>> {
    let Some(newest) = layout.day_ends()?.pop() else {
        return Ok(None);
    };
    let lanes = layout.parts(Table::Lanes(None), newest.date)?;
    let mut uncompacted = None;
    for part in layout
        .parts(Table::Ports(None), newest.date)?
        .iter()
        .rev()
        .take(NEWEST_FILES_TO_TRY)
    {
        let Ok(source) = Source::open(&part.path) else {
            continue;
        };
        let rows = source.metadata.file_metadata().num_rows();
        if rows > 0
            && source
                .entries()
                .is_ok_and(|entries| entries.len() >= LEAST_SWEEPS_TO_MEASURE)
        {
            let own_lanes = lanes
                .iter()
                .filter(|lane| lane.overlaps(&(part.first..=part.last)));
            let bytes = part.bytes() + own_lanes.map(Part::bytes).sum::<u64>();
            let each = Some(bytes as f64 / rows as f64);
            if source.order() == Order::Port {
                return Ok(each);
            }
            uncompacted = uncompacted.or(each);
        }
    }
    Ok(uncompacted)
}

impl Level {
    /// The shared tables count toward a size limit only beyond the `finer_days` of the finer resolutions.
    fn new(
        resolution: Resolution,
        keep: Keep,
        bytes_a_day: f64,
        shared_a_day: f64,
        finer_days: f64,
    ) -> Level {
        let by_age = keep
            .age
            .map_or(f64::INFINITY, |age| age.as_secs_f64() / DAY_SECONDS);
        let by_size = keep.bytes.map_or(f64::INFINITY, |most| {
            let alone = most as f64 / bytes_a_day;
            alone.min((most as f64 + finer_days * shared_a_day) / (bytes_a_day + shared_a_day))
        });
        let binding_size = keep.bytes.filter(|_| by_size < by_age);
        Level {
            resolution,
            bytes_a_day,
            days: by_age.min(by_size),
            binding_size,
        }
    }
}

impl Forecast {
    /// The growth before any limit is reached.
    pub fn bytes_a_day(&self) -> f64 {
        self.shared_a_day
            + self
                .levels
                .iter()
                .map(|level| level.bytes_a_day)
                .sum::<f64>()
    }

    /// The size of a store that began empty.
    fn bytes_after(&self, days: f64) -> f64 {
        let longest = self
            .levels
            .iter()
            .map(|level| level.days)
            .fold(0.0, f64::max);
        let own: f64 = self
            .levels
            .iter()
            .map(|level| level.bytes_a_day * level.days.min(days))
            .sum();
        own + self.shared_a_day * longest.min(days)
    }

    /// The inverse of [`Self::bytes_after`], by bisection.
    fn days_to(&self, bytes: u64) -> f64 {
        let mut low = 0.0;
        let mut high = 1e9;
        for _ in 0..64 {
            let middle = (low + high) / 2.0;
            if self.bytes_after(middle) < bytes as f64 {
                low = middle;
            } else {
                high = middle;
            }
        }
        low
    }
}

impl fmt::Display for Forecast {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the store will grow by about {} a day ({} ports every {:.1?}, going by {})",
            Bytes(self.bytes_a_day() as u64),
            self.load.ports,
            self.load.period,
            if self.is_measured {
                "its newest samples"
            } else {
                "typical sizes"
            },
        )?;
        for level in &self.levels {
            match level.resolution {
                None => write!(f, "; single sweeps")?,
                Some(seconds) => write!(f, "; rollups of {}", Length::of_seconds(seconds))?,
            }
            match level.binding_size {
                Some(most) => write!(f, " reach their {} after {}", Bytes(most), Days(level.days))?,
                None if level.days.is_finite() => write!(f, " are kept for {}", Days(level.days))?,
                None => write!(f, " are never deleted")?,
            }
        }
        let free = Bytes(self.free);
        match self.days_left {
            Some(days) => write!(
                f,
                "; the disk's {free} last {}, and then storing pauses",
                Days(days)
            ),
            None => {
                let most = Bytes(self.bytes_after(f64::INFINITY) as u64);
                write!(f, "; it levels off at {most}, and the disk has {free} free")
            }
        }
    }
}
