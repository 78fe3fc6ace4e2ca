//! The declaration of each stored table: its name, its rows, and what its retention follows. No I/O.
//!
//! A new table is a variant of [`Table`], an arm of [`Table::declaration`] and a place in
//! [`Table::COMMITTED`]. Compaction, retention, copies, `store info` and `store verify` go by those.

use mad_codec::Counter;

/// The seconds that a rollup's row spans, or `None` for single sweeps.
pub(super) type Resolution = Option<u32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Table {
    Ports(Resolution),
    Lanes(Resolution),
    Readings,
    Topology,
    GroupStats,
    Sweeps,
}

pub(super) struct Declaration {
    pub name: &'static str,
    pub rows: Rows,
    pub retention: Retention,
}

pub(super) enum Rows {
    /// Whole numbers for each port, which the grid writer encodes.
    Grid(fn() -> Vec<Column>),
    /// Arrow batches of any type. They bring their own schema, and are never rolled up.
    Batches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Retention {
    /// The limits that the user gives for the table's resolution.
    Limits,
    /// Goes with the single sweeps, and counts toward their size limit.
    WithSamples(Reach),
    /// Stays while any resolution has its sweeps, and counts toward the size limit of the finest that does.
    WithAnyResolution(Reach),
}

/// The first sweep whose rows an image needs from a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    OwnSweep,
    /// The last sweep that began to write every port's raw counters.
    WholeReadings,
    /// The last sweep that wrote every port of the topology.
    WholeTopology,
}

impl Table {
    /// The tables of a commit, in the order in which their files appear. `sweeps` must be last.
    pub const COMMITTED: [Table; 6] = {
        use Table::*;
        [
            Topology,
            Readings,
            GroupStats,
            Lanes(None),
            Ports(None),
            Sweeps,
        ]
    };

    pub fn declaration(self) -> Declaration {
        match self {
            Table::Ports(None) => Declaration {
                name: "samples",
                rows: Rows::Grid(|| KEYS.into_iter().chain(sample_columns()).collect()),
                retention: Retention::Limits,
            },
            Table::Lanes(None) => Declaration {
                name: "vl_samples",
                rows: Rows::Grid(|| {
                    KEYS.into_iter()
                        .chain([VL])
                        .chain(sample_columns())
                        .collect()
                }),
                retention: Retention::Limits,
            },
            Table::Ports(Some(_)) => Declaration {
                name: "rollups",
                rows: Rows::Grid(|| {
                    Table::Ports(None)
                        .columns()
                        .into_iter()
                        .chain(ROLLUP_ONLY)
                        .collect()
                }),
                retention: Retention::Limits,
            },
            Table::Lanes(Some(_)) => Declaration {
                name: "vl_rollups",
                rows: Rows::Grid(|| {
                    Table::Lanes(None)
                        .columns()
                        .into_iter()
                        .chain(ROLLUP_ONLY)
                        .collect()
                }),
                retention: Retention::Limits,
            },
            Table::Readings => Declaration {
                name: "readings",
                rows: Rows::Grid(|| KEYS.into_iter().chain(reading_columns()).collect()),
                retention: Retention::WithSamples(Reach::WholeReadings),
            },
            Table::Topology => Declaration {
                name: "topology",
                rows: Rows::Batches,
                retention: Retention::WithAnyResolution(Reach::WholeTopology),
            },
            Table::GroupStats => Declaration {
                name: "group_stats",
                rows: Rows::Batches,
                retention: Retention::WithSamples(Reach::OwnSweep),
            },
            // Its rows since the whole readings show whether a sample that raw values need is gone.
            Table::Sweeps => Declaration {
                name: "sweeps",
                rows: Rows::Batches,
                retention: Retention::WithAnyResolution(Reach::WholeReadings),
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.declaration().name
    }

    /// The columns of a grid. A table of batches declares none.
    pub fn columns(self) -> Vec<Column> {
        match self.declaration().rows {
            Rows::Grid(columns) => columns(),
            Rows::Batches => Vec::new(),
        }
    }

    pub fn has_deltas(self) -> bool {
        self.declaration().retention == Retention::Limits
    }

    pub fn resolution(self) -> Resolution {
        match self {
            Table::Ports(resolution) | Table::Lanes(resolution) => resolution,
            _ => None,
        }
    }
}

/// A column's type on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Time,
    Count,
    Unsigned,
    Byte,
    Flag,
    /// Text on disk, and a position in `Status::ALL` in memory.
    Status,
}

/// How the values of several sweeps become the value of a rollup's row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fold {
    /// The column names the row's port or its sweeps.
    Key,
    Sum,
    /// Every bit that any sweep had.
    AnyBit,
    Lowest,
    WorstStatus,
    /// The number of sweeps that gave no reading.
    MissedSweeps,
    /// The highest rate of a counter in one sweep.
    PeakRate(Counter),
    /// The column's table has no rollup.
    NotRolledUp,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Column {
    pub name: &'static str,
    pub kind: Kind,
    pub nullable: bool,
    pub fold: Fold,
}

const fn required(name: &'static str, kind: Kind, fold: Fold) -> Column {
    Column {
        name,
        kind,
        nullable: false,
        fold,
    }
}

const fn nullable(name: &'static str, kind: Kind, fold: Fold) -> Column {
    Column {
        name,
        kind,
        nullable: true,
        fold,
    }
}

const KEYS: [Column; 4] = [
    required("ts", Kind::Time, Fold::Key),
    required("sweep", Kind::Count, Fold::Key),
    required("guid", Kind::Unsigned, Fold::Key),
    required("port", Kind::Byte, Fold::Key),
];

const VL: Column = required("vl", Kind::Byte, Fold::Key);

const ROLLUP_ONLY: [Column; 4] = [
    required("last_sweep", Kind::Count, Fold::Key),
    required("missed_sweeps", Kind::Count, Fold::MissedSweeps),
    nullable(
        "peak_xmit_bytes_per_second",
        Kind::Count,
        Fold::PeakRate(Counter::XmitBytes),
    ),
    nullable(
        "peak_rcv_bytes_per_second",
        Kind::Count,
        Fold::PeakRate(Counter::RcvBytes),
    ),
];

/// The columns that [`model::Samples`] fills, in its order.
pub(super) fn sample_columns() -> impl Iterator<Item = Column> {
    let fixed = [
        required("status", Kind::Status, Fold::WorstStatus),
        nullable("interval_us", Kind::Count, Fold::Sum),
        required("cleared", Kind::Count, Fold::AnyBit),
        required("saturated", Kind::Count, Fold::AnyBit),
        required("unexpected_clear", Kind::Flag, Fold::AnyBit),
        required("clear_failed", Kind::Flag, Fold::AnyBit),
        nullable("link_quality", Kind::Byte, Fold::Lowest),
    ];
    fixed
        .into_iter()
        .chain(Counter::ALL.map(|counter| nullable(counter.name(), Kind::Count, Fold::Sum)))
}

fn reading_columns() -> impl Iterator<Item = Column> {
    let fixed = [
        nullable("vl", Kind::Byte, Fold::Key),
        required("narrow", Kind::Count, Fold::NotRolledUp),
    ];
    let raw =
        Counter::ALL.map(|counter| nullable(counter.raw_name(), Kind::Unsigned, Fold::NotRolledUp));
    fixed.into_iter().chain(raw)
}
