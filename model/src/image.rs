//! A sweep's result, the same whether it is live or read back from a store.

use std::sync::Arc;

use arrow::array::{Array, BooleanArray, Int64Array, UInt8Array};
use jiff::Timestamp;
use mad_codec::smp::SmState;
use mad_codec::{Counter, Gauge, Guid, Lid};

use crate::{Groups, Scoring, Topology};

/// Whether a port has a reading in a sweep, and why not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    Ok,
    #[default]
    NoResponse,
    /// Not asked, or its answer could not be tied to it.
    Skipped,
    /// It had a link and has none now.
    Down,
}

impl Status {
    pub const ALL: [Status; 4] = [
        Status::Ok,
        Status::NoResponse,
        Status::Skipped,
        Status::Down,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Status::Ok => "ok",
            Status::NoResponse => "no_response",
            Status::Skipped => "skipped",
            Status::Down => "down",
        }
    }

    pub fn from_name(name: &str) -> Option<Status> {
        Self::ALL.into_iter().find(|status| status.name() == name)
    }
}

/// What each port's counters gained, a row for each port of the topology.
///
/// Every null slot holds 0, so a kernel may add up a column's values without looking at its nulls.
#[derive(Clone, Debug, PartialEq)]
pub struct Samples {
    pub status: Vec<Status>,
    /// Since the port's last good reading.
    pub interval_us: Int64Array,
    /// The counters that started again in the interval, as a [`mad_codec::CounterSet`].
    pub cleared: Int64Array,
    /// The counters that stand at all ones.
    pub saturated: Int64Array,
    /// Neither we, a reboot nor a link coming up explains `cleared`.
    pub unexpected_clear: BooleanArray,
    /// As in [`crate::Reading`]. The deltas are valid all the same.
    pub clear_failed: BooleanArray,
    /// By gauge.
    pub gauges: [UInt8Array; Gauge::COUNT],
    /// By counter. Data is in bytes.
    pub deltas: Vec<Int64Array>,
    /// As in [`crate::Readings::vls`].
    pub vls: Vec<(u8, Samples)>,
}

impl Samples {
    pub fn column(&self, counter: Counter) -> &Int64Array {
        &self.deltas[counter.index()]
    }

    #[inline]
    pub fn delta(&self, row: usize, counter: Counter) -> Option<i64> {
        let column = self.column(counter);
        column.is_valid(row).then(|| column.value(row))
    }

    pub fn gauge(&self, row: usize, gauge: Gauge) -> Option<u8> {
        let column = &self.gauges[gauge as usize];
        column.is_valid(row).then(|| column.value(row))
    }

    pub fn count(&self, status: Status) -> usize {
        self.status.iter().filter(|&&each| each == status).count()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubnetManager {
    /// The port's.
    pub guid: Guid,
    pub lid: Option<Lid>,
    pub port: u8,
    pub name: String,
    /// Unknown until it answers SMInfo.
    pub priority: Option<u8>,
    pub state: Option<SmState>,
}

impl SubnetManager {
    /// What the columns of the first two begin with.
    pub const PREFIXES: [&str; 2] = ["sm_", "sm2_"];
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SweepInfo {
    pub id: u64,
    /// Rises when a standby takes over.
    pub epoch: u64,
    pub started: Timestamp,
    pub duration_us: i64,
    /// The configured period, or the duration if the sweep overran it.
    pub period_us: i64,
    /// Counter requests, with their retries.
    pub mads_sent: u64,
    pub mads_timed_out: u64,
    /// Sent since the sweep before, to keep the topology true.
    pub smps_sent: u64,
    /// The most MADs that were outstanding at once.
    pub peak_outstanding: u64,
    pub manager_count: usize,
    /// The master, then the best of the others.
    pub managers: Vec<SubnetManager>,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub info: SweepInfo,
    pub topology: Arc<Topology>,
    pub groups: Arc<Groups>,
    pub scoring: Scoring,
    pub samples: Samples,
}

impl Image {
    /// The ports that may belong to any virtual fabric, and are counted in none yet.
    pub fn unresolved_ports(&self) -> usize {
        let ports = self.topology.ports().iter().zip(&self.samples.status);
        ports
            .filter(|(port, status)| port.is_unresolved && **status != Status::Down)
            .count()
    }
}
