//! What a query needs of a span's samples, and the order of its rows when several answers become one.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use mad_codec::{Counter, CounterSet, Guid};
use model::table::{Value, sorted_by_key};
use model::{Category, Topology};

use super::{By, Mode, Query, Request, Select};

const BYTES: CounterSet = CounterSet::of(&[Counter::XmitBytes, Counter::RcvBytes]);
const PACKETS: CounterSet = CounterSet::of(&[Counter::XmitPackets, Counter::RcvPackets]);
const WAIT: CounterSet = CounterSet::of(&[Counter::XmitWait]);
/// The counters that move on every busy port, and so take most of the time to read.
const TRAFFIC: CounterSet = CounterSet::span(Counter::XmitBytes, Counter::XmitWait);

impl Select {
    fn counters(self) -> CounterSet {
        let errors = CounterSet::ALL & !TRAFFIC;
        match self {
            Select::Utilization | Select::UtilizationLow => BYTES,
            Select::PacketRate => PACKETS,
            Select::Category(Category::Integrity | Category::Security | Category::Routing) => {
                errors
            }
            Select::Category(_) => errors | BYTES | PACKETS | WAIT,
            Select::Counter(counter) => CounterSet::of(&[counter]),
            Select::Status(_) | Select::UnexpectedClear => CounterSet::NONE,
            Select::Vf(select) => select.counters(),
        }
    }
}

impl Request {
    /// Whether it can be asked of a span.
    pub fn takes_a_span(&self) -> bool {
        self.has_values() && self.mode().is_none_or(|mode| mode == Mode::Delta)
    }

    /// Whether its rows have values that change from sweep to sweep.
    pub(super) fn has_values(&self) -> bool {
        matches!(
            self.query,
            Query::Traffic
                | Query::Errors
                | Query::Focus(_)
                | Query::Filter { .. }
                | Query::Counters(..)
        )
    }

    /// The counters that its answer depends on.
    pub fn counters(&self) -> CounterSet {
        match &self.query {
            Query::Traffic if self.by.is_some() => BYTES | WAIT,
            Query::Traffic => BYTES | PACKETS,
            Query::Errors => Select::Category(Category::Congestion).counters(),
            Query::Counters(_, chosen) => *chosen,
            query => (query.selects().into_iter())
                .fold(CounterSet::NONE, |all, select| all | select.counters()),
        }
    }

    /// Whether its answer depends on the counters of virtual lanes.
    pub fn needs_lanes(&self) -> bool {
        let is_of_congestion = |select: &Select| {
            matches!(
                select,
                Select::Category(Category::Congestion | Category::SmaCongestion)
            )
        };
        self.vf.is_some()
            || self.query == Query::Errors
            || self.query.selects().iter().any(is_of_congestion)
    }

    /// Whether it names the nodes that it is about, so that the others need not be read.
    pub fn is_narrow(&self) -> bool {
        self.hosts.is_some() || self.place.names_a_node()
    }

    /// The nodes of `topology` that a [narrow](Self::is_narrow) request depends on.
    pub fn nodes(&self, topology: &Arc<Topology>) -> BTreeSet<Guid> {
        let matched = self.hosts.as_ref().map(|hosts| hosts.matched(topology));
        let mut nodes = BTreeSet::new();
        for (row, port) in topology.ports().iter().enumerate() {
            let is_theirs = matched.as_ref().map(|of| of.is_adapter[port.node as usize]);
            if is_theirs != Some(false) && self.place.has(topology, row) {
                let peer = topology.peer(row).filter(|_| is_theirs.is_some());
                let ends = [row].into_iter().chain(peer);
                nodes.extend(ends.map(|end| topology.keys()[end].guid));
            }
        }
        nodes
    }

    /// Puts the rows that are the worst or the busiest first. Others keep their order.
    pub fn ranked(&self, rows: &RecordBatch) -> RecordBatch {
        sorted_by_key(rows, |row| self.rank(rows, row))
    }

    /// A row with a lower rank comes first, and one with NaN last.
    fn rank(&self, rows: &RecordBatch, row: usize) -> f64 {
        let number = |name: &str| {
            let value = rows.column_by_name(name).map(|of| Value::of(of, row));
            value.map_or(f64::NAN, Value::number)
        };
        match (&self.query, self.by) {
            (Query::Focus(select), _) if select.is_ascending() => {
                number("value").min(number("peer_value"))
            }
            (Query::Focus(_), _) => -number("value").max(number("peer_value")),
            (Query::Traffic, Some(By::Host)) => -(number("xmit_bytes") + number("rcv_bytes")),
            (Query::Traffic, Some(By::Switch)) => -number("imbalance"),
            (Query::Errors, Some(By::Host | By::Switch)) => -number("integrity_max"),
            _ => 0.0,
        }
    }
}
