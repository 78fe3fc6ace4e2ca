//! A switch and its hosts, to which something happens in most sweeps.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mad_codec::link::PortState;
use mad_codec::smp::SmState;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};
use model::*;

const HOSTS: u8 = 6;
const COUNTERS: CounterSet = CounterSet::span(Counter::XmitBytes, Counter::Qp1Dropped);

#[derive(Clone)]
pub struct World {
    pub now: Timestamp,
    pub step: SignedDuration,
    pub next_id: u64,
    /// Whether counters are cleared and saturate, after which the sums no longer hold.
    pub clears: bool,
    /// Whether ports come, go and change.
    pub changes: bool,
    random: fastrand::Rng,
    topology: Arc<Topology>,
    groups: Arc<Groups>,
    hardware: HashMap<(PortKey, Option<u8>), [u64; Counter::COUNT]>,
    /// The bytes that each port had sent at each sweep that read it.
    sent: HashMap<(u64, PortKey), i64>,
    ledger: Ledger,
    scoring: Scoring,
}

impl World {
    /// It starts five minutes before midnight.
    pub fn new(seed: u64) -> World {
        let (topology, groups) = topology(None, None, 0);
        World {
            now: "2026-03-01T23:55:00Z".parse().unwrap(),
            step: SignedDuration::from_secs(10),
            next_id: 1,
            clears: false,
            changes: true,
            random: fastrand::Rng::with_seed(seed),
            topology,
            groups,
            hardware: HashMap::new(),
            sent: HashMap::new(),
            ledger: Ledger::default(),
            scoring: Scoring::default(),
        }
    }

    pub fn sweep(&mut self) -> LiveImage {
        if self.changes && self.random.u8(..5) == 0 {
            let mut host = || Some(self.random.u8(1..=2 * HOSTS)).filter(|&host| host <= HOSTS);
            let absent = host();
            let down = host();
            (self.topology, self.groups) = topology(absent, down, self.random.u8(..8));
            self.scoring.weights[0] = self.random.u32(..100);
        }
        let mut readings = self.read(None);
        readings.vls = [0, 15].map(|vl| (vl, self.read(Some(vl)))).into();
        let manager = SubnetManager {
            guid: Guid(0xf000_0000_0000_0001),
            lid: Some(Lid(1)),
            port: 0,
            name: "sm".to_owned(),
            priority: Some(14),
            state: Some(SmState::Master),
        };
        let unanswered = SubnetManager {
            lid: None,
            priority: None,
            state: None,
            ..manager.clone()
        };
        let info = SweepInfo {
            id: self.next_id,
            epoch: 2,
            started: self.now,
            duration_us: self.random.i64(1..1000),
            period_us: self.step.as_micros() as i64,
            mads_sent: 13,
            mads_timed_out: self.random.u64(..3),
            smps_sent: 5,
            peak_outstanding: 7,
            manager_count: 3,
            managers: [manager, unanswered][..self.random.usize(..=2)].to_vec(),
        };
        (self.next_id, self.now) = (self.next_id + 1, self.now + self.step);
        let topology = Arc::clone(&self.topology);
        let readings = Arc::new(readings);
        let sweep = RawSweep {
            info,
            topology,
            scoring: self.scoring,
            readings,
            restarts: Vec::new(),
        };
        self.ledger.image(sweep, Arc::clone(&self.groups))
    }

    fn read(&mut self, vl: Option<u8>) -> Readings {
        let mut readings = Readings::new(
            self.topology.len(),
            Clock {
                run: 1,
                wall_offset_us: 0,
            },
        );
        readings.provide(COUNTERS);
        for (row, (&key, port)) in self
            .topology
            .keys()
            .iter()
            .zip(self.topology.ports())
            .enumerate()
        {
            let values = self
                .hardware
                .entry((key, vl))
                .or_insert([1000; Counter::COUNT]);
            for value in &mut values[..4] {
                *value += self.random.u64(..1 << 30);
            }
            values[Counter::RcvErrors.index()] += u64::from(self.random.u8(..20) == 0);
            let symbols = &mut values[Counter::SymbolErrors.index()];
            *symbols = (*symbols
                + if self.clears {
                    self.random.u64(..9000)
                } else {
                    0
                })
            .min(0xffff);
            let saturated = if *symbols == 0xffff {
                CounterSet::of(&[Counter::SymbolErrors])
            } else {
                CounterSet::NONE
            };
            if self.clears && self.random.u8(..30) == 0 {
                values[self.random.usize(..9)] = 0;
            }
            let status = match self.random.u8(..25) {
                _ if port.state == PortState::Down => Status::Down,
                _ if vl.is_some() && !port.is_host => Status::Skipped,
                0 => Status::NoResponse,
                1 => Status::Skipped,
                _ => Status::Ok,
            };
            readings.ports[row].status = status;
            if status == Status::Ok {
                // Port 0 has fewer counters, and any port may leave one out.
                let left_out =
                    CounterSet(u64::from(self.random.u8(..10) == 0) << Counter::XmitWait.index());
                let known = if key.port == 0 {
                    CounterSet(0xf)
                } else {
                    COUNTERS & !left_out
                };
                readings.ports[row] = Reading {
                    at_us: self.now.as_microsecond() + row as i64,
                    known,
                    narrow: known & CounterSet::of(&[Counter::SymbolErrors]),
                    saturated: saturated & known,
                    status,
                    clear_failed: row % 7 == 3,
                    gauges: [port.is_host.then(|| self.random.u8(1..=5)); _],
                    ..Reading::default()
                };
                for counter in COUNTERS.iter() {
                    readings.columns[counter.index()][row] = values[counter.index()]
                }
                if vl.is_none() {
                    self.sent.insert((self.next_id, key), 4 * values[0] as i64);
                }
            }
        }
        readings
    }

    /// The bytes that each port sent between its first and its last reading in `images`.
    pub fn gains(&self, images: &[impl AsRef<Image>]) -> BTreeMap<PortKey, i64> {
        let gain = |key: PortKey| {
            let sent: Vec<i64> = images
                .iter()
                .filter_map(|image| self.sent.get(&(image.as_ref().info.id, key)).copied())
                .collect();
            sent.last().map_or(0, |last| last - sent[0])
        };
        let keys: std::collections::BTreeSet<_> = images
            .iter()
            .flat_map(|image| image.as_ref().topology.keys())
            .collect();
        keys.into_iter().map(|&key| (key, gain(key))).collect()
    }
}

/// `variant` moves a name and some memberships, and at 7 adds a group.
fn topology(absent: Option<u8>, down: Option<u8>, variant: u8) -> (Arc<Topology>, Arc<Groups>) {
    let node = |guid: u64, kind, name: String| Node {
        guid: Guid(guid),
        system_guid: Guid(!guid),
        kind,
        name,
        port_count: HOSTS,
        vendor_id: 0x2c9,
        device_id: 0xd2f2,
    };
    let hosts: Vec<u8> = (1..=HOSTS).filter(|&host| Some(host) != absent).collect();
    let name = |host: u8| {
        format!(
            "cn{host} \"é\"{}",
            if host == variant { " renamed" } else { "" }
        )
    };
    let mut nodes: Vec<Node> = hosts
        .iter()
        .map(|&host| node(host.into(), NodeType::Adapter, name(host)))
        .collect();
    nodes.push(node(
        0xf000_0000_0000_0000,
        NodeType::Switch,
        "leaf".to_owned(),
    ));
    let own = Port {
        node: hosts.len() as u32,
        lid: Some(Lid(1)),
        state: PortState::Active,
        word_bytes: 4,
        ..Port::default()
    };
    let mut ports = vec![own];
    for (at, &host) in (0..).zip(&hosts) {
        let link = Port {
            state: if Some(host) == down {
                PortState::Down
            } else {
                PortState::Active
            },
            rate: "2xHDR".parse().ok().filter(|_| Some(host) != down),
            best_rate: "4xNDR".parse().ok(),
            mtu: Some(4096),
            tick_bytes: Some(8),
            ..own
        };
        ports.push(Port {
            number: host,
            peer: Some(2 * at + 2),
            ..link
        });
        // LIDs fall as GUIDs rise, so that natural order is not port order.
        let lid = Some(Lid(100 - u32::from(host)));
        let port_guid = Guid(u64::from(host) << 8);
        ports.push(Port {
            node: at,
            number: 1,
            port_guid,
            lid,
            lmc: 1,
            peer: Some(2 * at + 1),
            is_host: true,
            is_unresolved: host % 3 == 0,
            ..link
        });
    }
    let topology = Topology::new(nodes, ports).0;
    let group = |name: &str, every: usize| Group {
        name: name.to_owned(),
        members: (0..topology.len())
            .filter(|row| (row + 1) % every == 0)
            .collect(),
    };
    let mut groups = vec![
        group("rack, 1", 2 + usize::from(variant % 2)),
        group("empty", 1000),
    ];
    groups.extend((variant == 7).then(|| group("new", 5)));
    let vl_masks = Some(
        (0..topology.len())
            .map(|row| if row % 2 == 1 { 1 << 31 | 1 } else { 0 })
            .collect(),
    );
    let vfs = vec![
        VirtualFabric {
            group: group("lanes", 2),
            pkey: 0x7fff,
            vl_masks,
        },
        VirtualFabric {
            group: group("partition", 3),
            pkey: 2,
            vl_masks: None,
        },
    ];
    let groups = Groups::standard(&topology).with(groups, vfs);
    (Arc::new(topology), Arc::new(groups))
}
