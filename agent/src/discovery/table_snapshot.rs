//! A copy of the P_Key tables and lane maps that discovery has read, from which another thread resolves the
//! virtual fabrics.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};

use analyzers::PortTables;
use mad_codec::Guid;
use model::PortKey;

use super::Discovery;
use super::lanes::Tables;
use super::map::End;

#[derive(Default)]
pub struct TableSnapshot {
    ports: HashMap<PortKey, PortEntry>,
    last_masks: RefCell<Masks>,
}

struct PortEntry {
    pkeys: Option<Vec<u16>>,
    maps: Option<Box<Tables>>,
    peer: Option<PortKey>,
}

/// Each port's mask of virtual lanes for some service levels.
#[derive(Default)]
struct Masks {
    sls: Vec<u8>,
    by_port: HashMap<PortKey, u32>,
}

impl Discovery {
    /// Empty unless the config has virtual fabrics.
    pub fn table_snapshot(&self) -> TableSnapshot {
        if !self.reads_pkeys {
            return TableSnapshot::default();
        }
        let map = &self.map;
        let key = |end: End| PortKey {
            guid: map.node(end).info.guid,
            port: end.port,
        };
        let mut snapshot = TableSnapshot::default();
        for end in map.ends() {
            let entry = PortEntry {
                pkeys: map[end].own.as_ref().and_then(|own| own.pkeys.clone()),
                maps: map[end].tables.clone(),
                peer: map[end].peer.filter(|_| self.reads_lane_maps()).map(key),
            };
            if entry.pkeys.is_some() || entry.maps.is_some() || entry.peer.is_some() {
                snapshot.ports.insert(key(end), entry);
            }
        }
        snapshot
    }
}

impl TableSnapshot {
    fn maps(&self, key: PortKey) -> Option<&Tables> {
        self.ports.get(&key)?.maps.as_deref()
    }

    /// A bit for each virtual lane that carries any of `sls`, for each port whose map to lanes is known.
    /// Routes are not read, so a lane counts if any way through the switches leads to it.
    fn vl_masks(&self, sls: &[u8]) -> HashMap<PortKey, u32> {
        let sls = sls.iter().fold(0, |mask, sl| mask | 1 << (sl % 32));
        // The service channels that leave each port, by node and port number.
        let mut sent: HashMap<Guid, Vec<u32>> = HashMap::new();
        for key in self.ports.keys() {
            let of_node = sent.entry(key.guid).or_default();
            of_node.resize(of_node.len().max(usize::from(key.port) + 1), 0);
        }
        let mut grown = VecDeque::new();
        for &key in self.ports.keys() {
            if let Some(map) = self.maps(key).and_then(|maps| maps.sl_to_sc.as_ref()) {
                sent.entry(key.guid).or_default()[usize::from(key.port)] = map.image(sls);
                grown.push_back(key);
            }
        }
        // A port's set only grows, so it is queued at most 32 times.
        while let Some(sender) = grown.pop_front() {
            let Some(ingress) = self.ports.get(&sender).and_then(|port| port.peer) else {
                continue;
            };
            let Some(maps) = self.maps(ingress) else {
                continue;
            };
            let channels = sent[&sender.guid][usize::from(sender.port)];
            let leaving = sent.entry(ingress.guid).or_default();
            for ((port, map), leaving) in (0..=u8::MAX).zip(&maps.sc_to_sc).zip(leaving) {
                let map = map.as_ref().filter(|_| port != ingress.port);
                let onward = map.map_or(0, |map| map.image(channels));
                if onward & !*leaving != 0 {
                    *leaving |= onward;
                    grown.push_back(PortKey { port, ..ingress });
                }
            }
        }
        let mask = |&key: &PortKey| {
            let channels = sent[&key.guid][usize::from(key.port)];
            Some((key, self.maps(key)?.sc_to_vl.as_ref()?.image(channels)))
        };
        self.ports.keys().filter_map(mask).collect()
    }
}

impl PortTables for TableSnapshot {
    fn pkeys(&self, key: PortKey) -> Option<&[u16]> {
        self.ports.get(&key)?.pkeys.as_deref()
    }

    fn vl_mask(&self, key: PortKey, sls: &[u8]) -> Option<u32> {
        self.maps(key)?;
        let mut masks = self.last_masks.borrow_mut();
        if masks.sls != sls {
            *masks = Masks {
                sls: sls.to_vec(),
                by_port: self.vl_masks(sls),
            };
        }
        masks.by_port.get(&key).copied()
    }
}
