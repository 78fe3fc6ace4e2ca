//! Builds images from counts, through a ledger as a sweep does.

use std::collections::BTreeMap;
use std::sync::Arc;

use mad_codec::link::PortState;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};
use madsweep_analyzers::query::{Call, QueryError};
use madsweep_analyzers::*;
use model::*;
use serde_json::Value;

/// A LID and a port number.
pub type Address = (u32, u8);

pub const INFINIBAND: CounterSet = CounterSet::span(Counter::XmitBytes, Counter::Qp1Dropped);

#[derive(Clone)]
pub struct End {
    pub port: Port,
    pub status: Status,
    pub at_us: i64,
    pub quality: Option<u8>,
    pub known: CounterSet,
    /// In the hardware's units.
    pub counts: BTreeMap<(Option<u8>, Counter), u64>,
    pub pkeys: Vec<u16>,
    /// SL n travels on VL n + this.
    pub first_vl: u8,
}

#[derive(Clone, Default)]
pub struct Fabric {
    pub omni_path: bool,
    pub nodes: Vec<Node>,
    pub ends: BTreeMap<Address, End>,
    pub peers: BTreeMap<Address, Address>,
    pub vls: Vec<u8>,
    pub config: String,
}

impl Fabric {
    pub fn omni_path() -> Fabric {
        Fabric {
            omni_path: true,
            ..Fabric::default()
        }
    }

    /// An Omni-Path switch at LID 1, whose port 1 leads to an adapter at LID 2.
    pub fn pair() -> Fabric {
        let mut fabric = Fabric::omni_path();
        fabric
            .node(1, NodeType::Switch, "leaf")
            .node(2, NodeType::Adapter, "cn1 hfi1_0")
            .link((1, 1), (2, 1));
        fabric
    }

    /// Its GUID is 0x100 times its LID.
    pub fn node(&mut self, lid: u32, kind: NodeType, name: &str) -> &mut Self {
        let guid = Guid(u64::from(lid) << 8);
        let port_count = if kind == NodeType::Switch { 48 } else { 1 };
        let system_guid = Guid(guid.0 + 0xff);
        self.nodes.push(Node {
            guid,
            system_guid,
            kind,
            name: name.to_owned(),
            port_count,
            ..Node::default()
        });
        self
    }

    pub fn link(&mut self, a: Address, b: Address) -> &mut Self {
        self.end(a);
        self.end(b);
        self.peers.extend([(a, b), (b, a)]);
        self
    }

    /// At first it is 100 Gb/s, and read after 10 s.
    pub fn end(&mut self, (lid, number): Address) -> &mut End {
        let node = self
            .nodes
            .iter()
            .position(|node| node.guid.0 >> 8 == u64::from(lid))
            .unwrap();
        let is_host = self.nodes[node].kind == NodeType::Adapter;
        let rate = (number != 0).then(|| "4xEDR".parse().unwrap());
        let port = Port {
            node: node as u32,
            number,
            port_guid: Guid(self.nodes[node].guid.0 + u64::from(is_host)),
            lid: Some(Lid(lid)),
            state: PortState::Active,
            rate,
            best_rate: rate,
            is_host,
            word_bytes: if self.omni_path { 8 } else { 4 },
            tick_bytes: Some(if self.omni_path && !is_host { 16 } else { 8 }),
            ..Port::default()
        };
        self.ends.entry((lid, number)).or_insert(End {
            port,
            status: Status::Ok,
            at_us: 10_000_000,
            quality: self.omni_path.then_some(5),
            known: if self.omni_path {
                CounterSet::ALL
            } else {
                INFINIBAND
            },
            counts: BTreeMap::new(),
            pkeys: vec![0xffff],
            first_vl: 0,
        })
    }

    pub fn count(&mut self, at: Address, counts: &[(Counter, u64)]) -> &mut Self {
        self.end(at).counts.extend(
            counts
                .iter()
                .map(|&(counter, count)| ((None, counter), count)),
        );
        self
    }

    pub fn count_on(&mut self, at: Address, vl: u8, counts: &[(Counter, u64)]) -> &mut Self {
        self.vls.push(vl);
        self.vls.sort_unstable();
        self.vls.dedup();
        self.end(at).counts.extend(
            counts
                .iter()
                .map(|&(counter, count)| ((Some(vl), counter), count)),
        );
        self
    }

    fn readings(&self, vl: Option<u8>, at_start: bool) -> Readings {
        let mut readings = Readings::new(self.ends.len(), Clock::default());
        readings.provide(
            self.ends
                .values()
                .fold(CounterSet::NONE, |any, end| any | end.known),
        );
        for (row, end) in self.ends.values().enumerate() {
            let good = Reading {
                known: end.known,
                status: Status::Ok,
                gauges: [end.quality; _],
                ..Reading::default()
            };
            readings.ports[row] = match end.status {
                _ if at_start => good,
                Status::Ok => Reading {
                    at_us: end.at_us,
                    ..good
                },
                status => Reading {
                    status,
                    ..Reading::default()
                },
            };
            for (&(_, counter), &count) in end
                .counts
                .iter()
                .filter(|((lane, _), _)| *lane == vl && !at_start)
            {
                if let Some(value) = readings.columns[counter.index()].get_mut(row) {
                    *value = count;
                }
            }
        }
        if vl.is_none() {
            readings.vls = self
                .vls
                .iter()
                .map(|&vl| (vl, self.readings(Some(vl), at_start)))
                .collect();
        }
        readings
    }

    /// The sweep that found every counter at zero, and the one after it.
    pub fn images(&self) -> [LiveImage; 2] {
        let addresses: Vec<&Address> = self.ends.keys().collect();
        let row = |address: &Address| addresses.binary_search(&address).unwrap() as u32;
        let ports = self.ends.iter().map(|(at, end)| Port {
            peer: self.peers.get(at).map(row),
            ..end.port
        });
        let definitions: Definitions = toml::from_str(&self.config).unwrap();
        let topology = Arc::new(Topology::new(self.nodes.clone(), ports.collect()).0);
        let groups = Arc::new(definitions.resolve(&topology, self));
        let scoring = definitions.scoring(if self.omni_path {
            Scoring::omni_path()
        } else {
            Scoring::default()
        });
        let mut ledger = Ledger::default();
        [1, 2].map(|id| {
            let readings = Arc::new(self.readings(None, id == 1));
            let info = SweepInfo {
                id,
                ..SweepInfo::default()
            };
            let sweep = RawSweep {
                info,
                topology: topology.clone(),
                scoring,
                readings,
                restarts: Vec::new(),
            };
            ledger.image(sweep, groups.clone())
        })
    }

    pub fn image(&self) -> LiveImage {
        let [_, image] = self.images();
        image
    }

    pub fn ask(&self, call: &str) -> Vec<Value> {
        ask(&self.image(), call).unwrap()
    }

    fn by_key(&self, key: PortKey) -> &End {
        &self.ends[&((key.guid.0 >> 8) as u32, key.port)]
    }
}

impl PortTables for Fabric {
    fn pkeys(&self, key: PortKey) -> Option<&[u16]> {
        Some(self.by_key(key))
            .filter(|end| end.port.is_host)
            .map(|end| &end.pkeys[..])
    }

    fn vl_mask(&self, key: PortKey, sls: &[u8]) -> Option<u32> {
        self.omni_path.then(|| {
            sls.iter()
                .fold(0, |mask, sl| mask | 1 << (sl + self.by_key(key).first_vl))
        })
    }
}

/// Reads `focus select=integrity limit=3`.
pub fn call(text: &str) -> Result<Call, QueryError> {
    let mut words = text.split(' ');
    let name = words.next().unwrap();
    let pair = |word: &str| {
        word.split_once('=')
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .unwrap()
    };
    Call::parse(name, &words.map(pair).collect::<Vec<_>>())
}

pub fn rows(batch: &arrow::array::RecordBatch) -> Vec<Value> {
    serde_json::from_str(&table::json(batch)).unwrap()
}

pub fn ask(image: &LiveImage, text: &str) -> Result<Vec<Value>, QueryError> {
    let Call::Ask(request, _) = call(text)? else {
        panic!("{text} is no question")
    };
    match request.mode() {
        Some(query::Mode::Raw) => request.answer_from(image, &*image.readings),
        _ => request.answer(image),
    }
    .map(|batch| rows(&batch))
}

/// Some columns of each row, with numbers rounded down: `1 2 -; 3 4 ok`.
pub fn pick(rows: &[Value], columns: &str) -> String {
    let cell = |value: &Value| match value {
        Value::Null => "-".to_owned(),
        Value::String(text) => text.clone(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap().floor().to_string(),
        other => other.to_string(),
    };
    let row = |row: &Value| {
        columns
            .split(' ')
            .map(|name| cell(row.get(name).expect(name)))
            .collect::<Vec<_>>()
            .join(" ")
    };
    rows.iter().map(row).collect::<Vec<_>>().join("; ")
}
