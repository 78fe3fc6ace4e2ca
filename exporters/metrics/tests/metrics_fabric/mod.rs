//! A fabric whose raw counters the test sets, swept once a second.

#![allow(dead_code, reason = "each test file uses only some of these")]

use std::collections::HashMap;
use std::sync::Arc;

use analyzers::phy::SharedLatest;
use jiff::Timestamp;
use mad_codec::link::PortState;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};
use model::tables::phy::{DeviceRow, ModuleRow, PhyRow, PhyRows};
use model::{
    Clock, Ledger, LiveImage, Node, Port, PortKey, Reading, Readings, Status, SweepInfo, Topology,
};

/// Host `n` is cabled to port 1 of a switch of its own.
pub fn host(n: u64) -> PortKey {
    PortKey {
        guid: Guid(0x1_0000 + n),
        port: 1,
    }
}

pub fn switch(n: u64) -> PortKey {
    PortKey {
        guid: Guid(0x2_0000 + n),
        port: 1,
    }
}

/// A reading of the first host's port and module, and of its switch.
pub fn link_quality() -> SharedLatest {
    let PortKey { guid, port } = host(0);
    let read_at = Timestamp::from_nanosecond(time_of(1).into()).unwrap();
    let rows = PhyRows {
        ports: vec![PhyRow {
            guid,
            port,
            read_at,
            bits: Some(1e12),
            raw_ber: Some(1e-8),
            histogram: vec![9, 1, 0, 0],
            ..PhyRow::default()
        }],
        modules: vec![ModuleRow {
            guid,
            port,
            read_at,
            temperature_c: Some(50.0),
            rx_power_dbm: vec![-1.0],
            ..ModuleRow::default()
        }],
        devices: vec![DeviceRow {
            guid: switch(0).guid,
            read_at,
            temperature_c: Some(60.0),
            temperature_high_c: Some(105.0),
            slow_fans: Some(0),
            fast_fans: Some(0),
            ..DeviceRow::default()
        }],
    };
    let latest = SharedLatest::default();
    for (table, batch) in rows.to_batches() {
        latest.add(table, &batch);
    }
    latest
}

pub fn text_of(metrics: &madsweep_metrics::Metrics) -> String {
    let mut text = Vec::new();
    metrics.prometheus(&mut text).unwrap();
    String::from_utf8(text).unwrap()
}

/// In Unix nanoseconds. The first sweep is number 1.
pub fn time_of(sweep: u64) -> u64 {
    (1_800_000_000 + sweep) * 1_000_000_000
}

pub struct Fabric {
    topology: Arc<Topology>,
    ledger: Ledger,
    sweeps: u64,
    user_groups: usize,
    values: HashMap<(PortKey, Counter), u64>,
    /// The counters that every port has.
    pub counters: CounterSet,
    pub link_quality: Option<u8>,
    pub status: HashMap<PortKey, Status>,
    pub saturated: HashMap<PortKey, CounterSet>,
}

impl Fabric {
    pub fn new(hosts: u64) -> Fabric {
        let mut fabric = Fabric {
            topology: Arc::default(),
            ledger: Ledger::default(),
            sweeps: 0,
            user_groups: 0,
            values: HashMap::new(),
            counters: CounterSet::span(Counter::XmitBytes, Counter::Qp1Dropped),
            link_quality: None,
            status: HashMap::new(),
            saturated: HashMap::new(),
        };
        fabric.cable((0..hosts).map(|n| (n, format!("host-{n}"))));
        fabric
    }

    /// Replaces the topology with one of these hosts, in this order.
    pub fn cable(&mut self, hosts: impl IntoIterator<Item = (u64, impl Into<String>)>) {
        let mut nodes = Vec::new();
        let mut ports = Vec::new();
        for (n, name) in hosts {
            let ends = [
                (host(n), NodeType::Adapter, name.into()),
                (switch(n), NodeType::Switch, format!("leaf-{n}")),
            ];
            for (key, kind, name) in ends {
                let at = nodes.len() as u32;
                nodes.push(Node {
                    guid: key.guid,
                    kind,
                    name,
                    ..Node::default()
                });
                ports.push(Port {
                    node: at,
                    number: key.port,
                    lid: Some(Lid(at + 1)),
                    state: PortState::Active,
                    rate: "4xEDR".parse().ok(),
                    best_rate: "4xHDR".parse().ok(),
                    peer: Some(at ^ 1),
                    is_host: kind == NodeType::Adapter,
                    word_bytes: 4,
                    tick_bytes: Some(4),
                    ..Port::default()
                });
            }
        }
        self.topology = Arc::new(Topology::new(nodes, ports).0);
    }

    /// Adds groups that each have every port.
    pub fn add_groups(&mut self, count: usize) {
        self.user_groups = count;
    }

    pub fn set(&mut self, port: PortKey, counter: Counter, value: u64) -> &mut Fabric {
        self.values.insert((port, counter), value);
        self
    }

    pub fn sweep(&mut self) -> LiveImage {
        self.sweeps += 1;
        let mut readings = Readings::new(self.topology.len(), Clock::default());
        readings.provide(self.counters);
        for (row, &key) in self.topology.keys().iter().enumerate() {
            readings.ports[row] = Reading {
                at_us: self.sweeps as i64 * 1_000_000,
                known: self.counters,
                saturated: self.saturated.get(&key).copied().unwrap_or_default(),
                status: Status::Ok,
                gauges: [self.link_quality; _],
                ..Reading::default()
            };
            for counter in self.counters.iter() {
                readings.columns[counter.index()][row] =
                    self.values.get(&(key, counter)).map_or(0, |&it| it);
            }
            if let Some(&status) = self.status.get(&key) {
                readings.discard(row, status);
            }
        }
        let info = SweepInfo {
            id: self.sweeps,
            started: Timestamp::from_nanosecond(time_of(self.sweeps).into()).unwrap(),
            duration_us: 40_000,
            period_us: 1_000_000,
            mads_sent: 7,
            ..SweepInfo::default()
        };
        let sweep = model::RawSweep {
            info,
            topology: Arc::clone(&self.topology),
            scoring: Default::default(),
            readings: Arc::new(readings),
            restarts: Vec::new(),
        };
        let group = |n: usize| model::Group {
            name: format!("group-{n}"),
            members: (0..self.topology.len()).collect(),
        };
        let groups = model::Groups::standard(&self.topology)
            .with((0..self.user_groups).map(group).collect(), Vec::new());
        self.ledger.image(sweep, groups.into())
    }
}
