//! The tables that the store makes from each sweep, and [`Table`], which names any table.

use mad_codec::gauge::Worst;
use mad_codec::{Counter, Gauge};

use super::{Column, Declaration, Fold, Kind, Reach, Retention, Rows};

/// The seconds that a rollup's row spans, or `None` for single sweeps.
pub type Resolution = Option<u32>;

/// One table at one resolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Table {
    /// `samples`, or `rollups`.
    Ports(Resolution),
    /// The same for virtual lanes.
    Lanes(Resolution),
    Readings,
    Topology,
    GroupStats,
    Sweeps,
    Declared(&'static Declaration, Resolution),
}

impl Table {
    /// The tables that a sweep fills, in the order in which a commit's files appear. `sweeps` must be last.
    pub const OF_A_SWEEP: [Table; 6] = [
        Table::Topology,
        Table::Readings,
        Table::GroupStats,
        Table::Lanes(None),
        Table::Ports(None),
        Table::Sweeps,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Table::Ports(None) => "samples",
            Table::Ports(Some(_)) => "rollups",
            Table::Lanes(None) => "vl_samples",
            Table::Lanes(Some(_)) => "vl_rollups",
            Table::Readings => "readings",
            Table::Topology => "topology",
            Table::GroupStats => "group_stats",
            Table::Sweeps => "sweeps",
            Table::Declared(table, resolution) => match table.rows {
                Rows::Measurements { rollups } if resolution.is_some() => rollups,
                _ => table.name,
            },
        }
    }

    pub fn retention(self) -> Retention {
        match self {
            Table::Ports(_) | Table::Lanes(_) => Retention::Limits,
            Table::Readings => Retention::WithSamples(Reach::WholeReadings),
            Table::Topology => Retention::WithAnyResolution(Reach::WholeTopology),
            Table::GroupStats => Retention::WithSamples(Reach::OwnSweep),
            // Its rows since the whole readings show whether a sample that raw values need is gone.
            Table::Sweeps => Retention::WithAnyResolution(Reach::WholeReadings),
            Table::Declared(table, _) => table.retention,
        }
    }

    /// `None` for the tables that are the Arrow form of something else, and have no rollup: the topology,
    /// the rows of `pa traffic` and `pa errors`, and the row of `pa image`.
    pub fn columns(self) -> Option<Vec<Column>> {
        let mut columns = KEYS.to_vec();
        match self {
            Table::Ports(_) => columns.extend(sample_columns()),
            Table::Lanes(_) => columns.extend([VL].into_iter().chain(sample_columns())),
            Table::Readings => columns.extend(reading_columns()),
            Table::Topology | Table::GroupStats | Table::Sweeps => return None,
            Table::Declared(table, _) => return Some(table.stored_columns()),
        }
        if self.resolution().is_some() {
            columns.extend(ROLLUP_ONLY);
        }
        Some(columns)
    }

    /// Whether the rows are what the counters of the sweep gained.
    pub fn has_deltas(self) -> bool {
        matches!(self, Table::Ports(_) | Table::Lanes(_))
    }

    pub fn resolution(self) -> Resolution {
        match self {
            Table::Ports(resolution)
            | Table::Lanes(resolution)
            | Table::Declared(_, resolution) => resolution,
            Table::Readings | Table::Topology | Table::GroupStats | Table::Sweeps => None,
        }
    }
}

const KEYS: [Column; 4] = [
    Column::required("ts", Kind::Time, Fold::Key),
    Column::required("sweep", Kind::Count, Fold::Key),
    Column::required("guid", Kind::Unsigned, Fold::Key),
    Column::required("port", Kind::Byte, Fold::Key),
];

const VL: Column = Column::required("vl", Kind::Byte, Fold::Key);

const ROLLUP_ONLY: [Column; 4] = [
    Column::required("last_sweep", Kind::Count, Fold::Key),
    Column::required("missed_sweeps", Kind::Count, Fold::MissedSweeps),
    Column::nullable(
        "peak_xmit_bytes_per_second",
        Kind::Count,
        Fold::PeakRate(Counter::XmitBytes),
    ),
    Column::nullable(
        "peak_rcv_bytes_per_second",
        Kind::Count,
        Fold::PeakRate(Counter::RcvBytes),
    ),
];

/// The columns that [`crate::Samples`] fills, in its order.
pub fn sample_columns() -> impl Iterator<Item = Column> {
    let fixed = [
        Column::required("status", Kind::Status, Fold::WorstStatus),
        Column::nullable("interval_us", Kind::Count, Fold::Sum),
        Column::required("cleared", Kind::Count, Fold::AnyBit),
        Column::required("saturated", Kind::Count, Fold::AnyBit),
        Column::required("unexpected_clear", Kind::Flag, Fold::AnyBit),
        Column::required("clear_failed", Kind::Flag, Fold::AnyBit),
    ];
    let gauges = Gauge::ALL.map(Gauge::declaration).map(|gauge| {
        let fold = match gauge.worst {
            Worst::Lowest => Fold::Lowest,
            Worst::Highest => Fold::Highest,
        };
        Column::nullable(gauge.name, Kind::Byte, fold)
    });
    fixed
        .into_iter()
        .chain(gauges)
        .chain(Counter::ALL.map(|counter| Column::nullable(counter.name(), Kind::Count, Fold::Sum)))
}

fn reading_columns() -> impl Iterator<Item = Column> {
    let fixed = [
        Column::nullable("vl", Kind::Byte, Fold::Key),
        Column::required("narrow", Kind::Count, Fold::NotRolledUp),
    ];
    let raw = Counter::ALL
        .map(|counter| Column::nullable(counter.raw_name(), Kind::Unsigned, Fold::NotRolledUp));
    fixed.into_iter().chain(raw)
}
