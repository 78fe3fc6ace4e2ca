//! Two leaves, two spines and six hosts, to which something happens in many sweeps.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use analyzers::topology::Structure;
use jiff::{SignedDuration, Timestamp};
use mad_codec::link::PortState;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};
use model::*;
use store::{Policy, Writer};

pub const HOSTS: usize = 6;
const PERIOD: SignedDuration = SignedDuration::from_secs(20);
const COUNTERS: CounterSet = CounterSet::span(Counter::XmitBytes, Counter::Qp1Dropped);
const SWITCHES: [&str; 4] = ["leaf0", "leaf1", "spine0", "spine1"];

#[derive(Clone, Copy)]
struct Adapter {
    guid: u64,
    host: usize,
    is_down: bool,
}

pub struct World {
    pub random: fastrand::Rng,
    /// Whether adapters are replaced and cables moved.
    pub recables: bool,
    pub loses_replies: bool,
    /// That of the hosts' ports that are up.
    pub host_status: Status,
    now: Timestamp,
    next_id: u64,
    /// By the leaf port that each is cabled to.
    adapters: [Adapter; HOSTS],
    topology: Arc<Topology>,
    groups: Arc<Groups>,
    hardware: HashMap<(PortKey, Option<u8>), [u64; Counter::COUNT]>,
    ledger: Ledger,
}

impl World {
    /// It starts a quarter of an hour before midnight.
    pub fn new(seed: u64) -> World {
        let adapters = std::array::from_fn(|host| Adapter {
            guid: 0x100 + host as u64,
            host,
            is_down: false,
        });
        let (topology, groups) = cabled(&adapters);
        World {
            random: fastrand::Rng::with_seed(seed),
            recables: true,
            loses_replies: true,
            host_status: Status::Ok,
            now: "2026-03-01T23:45:07Z".parse().unwrap(),
            next_id: 1,
            adapters,
            topology,
            groups,
            hardware: HashMap::new(),
            ledger: Ledger::default(),
        }
    }

    pub fn sweeps(&mut self, count: usize) -> Vec<LiveImage> {
        (0..count).map(|_| self.sweep()).collect()
    }

    fn sweep(&mut self) -> LiveImage {
        let [one, other] = [(); 2].map(|()| self.random.usize(..HOSTS));
        match self.random.u8(..30) {
            0..=2 => self.adapters[one].is_down ^= true,
            3 if self.recables => self.adapters[one].guid = 0x1000 + self.next_id,
            4 if self.recables => self.adapters.swap(one, other),
            5 => {
                self.now += PERIOD * self.random.i32(4..20);
                self.next_id += 1000;
            }
            _ => {}
        }
        let (topology, groups) = cabled(&self.adapters);
        if topology != self.topology {
            self.topology = topology;
            self.groups = groups;
        }
        let mut readings = self.read(None);
        readings.vls = vec![(15, self.read(Some(15)))];
        let sweep = RawSweep {
            info: SweepInfo {
                id: self.next_id,
                started: self.now,
                period_us: PERIOD.as_micros() as i64,
                ..SweepInfo::default()
            },
            topology: Arc::clone(&self.topology),
            scoring: Scoring::default(),
            readings: Arc::new(readings),
            restarts: Vec::new(),
        };
        self.next_id += 1;
        self.now += PERIOD;
        self.ledger.image(sweep, Arc::clone(&self.groups))
    }

    fn read(&mut self, vl: Option<u8>) -> Readings {
        let clock = Clock {
            run: 1,
            wall_offset_us: 0,
        };
        let mut readings = Readings::new(self.topology.len(), clock);
        readings.provide(COUNTERS);
        for (row, port) in self.topology.ports().iter().enumerate() {
            let key = (self.topology.keys()[row], vl);
            let values = self.hardware.entry(key).or_insert([0; Counter::COUNT]);
            for counter in COUNTERS.iter() {
                values[counter.index()] += match counter.index() {
                    index if index <= Counter::XmitWait.index() => self.random.u64(..1 << 32),
                    _ => u64::from(self.random.u8(..50) == 0),
                };
                readings.columns[counter.index()][row] = values[counter.index()];
            }
            let status = match self.random.u8(..100) {
                _ if port.state == PortState::Down => Status::Down,
                _ if vl.is_some() && !port.is_host => Status::Skipped,
                0 if self.loses_replies => Status::NoResponse,
                _ if port.is_host => self.host_status,
                _ => Status::Ok,
            };
            readings.ports[row] = Reading {
                at_us: self.now.as_microsecond() + row as i64,
                known: if status == Status::Ok {
                    COUNTERS
                } else {
                    CounterSet::NONE
                },
                status,
                ..Reading::default()
            };
        }
        readings
    }
}

fn cabled(adapters: &[Adapter; HOSTS]) -> (Arc<Topology>, Arc<Groups>) {
    let node = |guid: u64, kind: NodeType, name: String| Node {
        guid: Guid(guid),
        kind,
        name,
        port_count: 8,
        ..Node::default()
    };
    let mut nodes = Vec::new();
    for (name, guid) in SWITCHES.into_iter().zip(0xf000_0000_0000_0000..) {
        nodes.push(node(guid, NodeType::Switch, name.to_owned()));
    }
    let mut ports = Vec::new();
    let mut link = |nodes: &[Node], ends: [(usize, usize); 2], is_down: bool| {
        let first = ports.len() as u32;
        for ((node, number), peer) in ends.into_iter().zip([first + 1, first]) {
            ports.push(Port {
                node: node as u32,
                number: number as u8,
                lid: Some(Lid((nodes[node].guid.0 % 0x4000) as u32 + 1)),
                state: if is_down {
                    PortState::Down
                } else {
                    PortState::Active
                },
                rate: "4xHDR".parse().ok().filter(|_| !is_down),
                tick_bytes: (!is_down).then_some(4),
                peer: Some(peer),
                is_host: node >= SWITCHES.len(),
                word_bytes: 4,
                ..Port::default()
            });
        }
    };
    for (leaf, spine) in [(0, 2), (0, 3), (1, 2), (1, 3)] {
        link(&nodes, [(leaf, 3 + spine), (spine, 1 + leaf)], false);
    }
    for (place, adapter) in adapters.iter().enumerate() {
        let name = format!("cn{} mlx5_0", adapter.host);
        nodes.push(node(adapter.guid, NodeType::Adapter, name));
        let ends = [(place / 3, 1 + place % 3), (nodes.len() - 1, 1)];
        link(&nodes, ends, adapter.is_down);
    }
    let topology = Topology::new(nodes, ports).0;
    let named = |name: &str, is_member: fn(&str) -> bool| Group {
        name: name.to_owned(),
        members: (0..topology.len())
            .filter(|&row| is_member(&topology.node_of(row).name))
            .collect(),
    };
    let own = vec![
        named("rack", |name| name < "cn3" || name == "leaf0"),
        named("tier:1", |name| name.starts_with("leaf")),
    ];
    let mut inferred = Structure::new(&topology, &own).groups();
    inferred.retain(|group| group.name != "tier:1");
    let groups = Groups::standard(&topology).with([own, inferred].concat(), Vec::new());
    (Arc::new(topology), Arc::new(groups))
}

/// Stores images, with a commit after every few.
pub fn record(dir: &Path, fabric: &str, images: &[LiveImage]) {
    let mut writer = Writer::open(dir, fabric).unwrap();
    for commit in images.chunks(7) {
        for image in commit {
            writer.append(image).unwrap();
        }
        writer.commit().unwrap();
    }
    writer.close().unwrap();
}

/// Compacts the fabric `default`, makes the rollups and applies the limits, as of `now`.
pub fn maintain(dir: &Path, keep: Option<&str>, rollups: &[&str], now: Timestamp) {
    let keep = keep.map(|keep| keep.parse().unwrap()).unwrap_or_default();
    let rollups = rollups.iter().map(|rollup| rollup.parse().unwrap());
    let policy = Policy::new(keep, rollups.collect()).unwrap();
    store::maintain(dir, "default", &policy, now, &AtomicBool::new(false)).unwrap();
}
