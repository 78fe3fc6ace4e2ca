//! From rows of the `topology` table back to a topology and its groups.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, BooleanArray, Int64Array, ListArray, RecordBatch, StringArray, UInt8Array, UInt64Array,
};
use mad_codec::link::{PortState, Rate, Speed};
use mad_codec::{Guid, Lid, NodeType};

use super::{Catalog, GONE};
use crate::forms::{Result, bind, column};
use crate::{Group, Groups, Node, Port, PortKey, Topology, VirtualFabric};

/// The last row of each port so far. Later rows may be applied to it after a [`Self::build`].
#[derive(Default)]
pub struct TopologyReader {
    /// Each node's rows are in the order of their port numbers.
    nodes: BTreeMap<Guid, Vec<Row>>,
}

struct Row {
    node: Arc<Node>,
    port: Port,
    peer: Option<PortKey>,
    memberships: Arc<Memberships>,
}

#[derive(Clone, Default, PartialEq)]
struct Memberships {
    /// Positions in the catalog.
    groups: Vec<usize>,
    /// Positions in the catalog, each with the port's mask of virtual lanes.
    vfs: Vec<(usize, u32)>,
}

/// Some rows of the table, in their order. A port that has left the topology has only its key.
pub struct PortRows(Vec<(PortKey, Option<Row>)>);

/// A column of lists, and all their items.
struct Lists<'b, A> {
    lists: &'b ListArray,
    items: &'b A,
}

impl<'b, A: Array + 'static> Lists<'b, A> {
    fn of(batch: &'b RecordBatch, name: &str) -> Result<Self> {
        let lists = column::<ListArray>(batch, name)?;
        let items = lists.values().as_any().downcast_ref();
        let items = items.ok_or_else(|| format!("its column {name} is of another type"))?;
        Ok(Lists { lists, items })
    }

    /// The positions of one row's items.
    fn range(&self, row: usize) -> Range<usize> {
        let offsets = self.lists.value_offsets();
        offsets[row] as usize..offsets[row + 1] as usize
    }
}

impl PortRows {
    /// Every call for one [`TopologyReader`] has the same `catalog`.
    pub fn parse(
        batch: &RecordBatch,
        rows: impl IntoIterator<Item = usize>,
        catalog: &Catalog,
    ) -> Result<PortRows> {
        bind!(batch, UInt64Array: guid, peer_guid, port_guid, system_guid);
        bind!(batch, UInt8Array: port, peer_port, lanes, best_lanes, lmc, word_bytes, port_count);
        bind!(batch, Int64Array: lid, mtu, tick_bytes, vendor_id, device_id);
        bind!(batch, StringArray: name, node_type, state, speed, best_speed);
        bind!(batch, BooleanArray: is_host);
        let groups = Lists::<StringArray>::of(batch, "groups")?;
        let vfs = Lists::<StringArray>::of(batch, "vfs")?;
        let masks = Lists::<Int64Array>::of(batch, "vf_vl_masks")?;
        // Not every file of format 1 has these.
        let is_unresolved = column::<BooleanArray>(batch, "is_unresolved").ok();
        let best_rate_seen = column::<BooleanArray>(batch, "best_rate_seen").ok();
        let key = |guid: Option<u64>, port: Option<u8>| {
            Some(PortKey {
                guid: Guid(guid?),
                port: port?,
            })
        };
        let rate = |lanes: Option<u8>, speed: Option<&str>| {
            Some(Rate {
                lanes: lanes?,
                speed: Speed::from_name(speed?)?,
            })
        };
        let group_at: HashMap<&str, usize> =
            catalog.groups.iter().map(String::as_str).zip(0..).collect();
        let vf_at: HashMap<&str, usize> = catalog
            .vfs
            .iter()
            .map(|vf| vf.name.as_str())
            .zip(0..)
            .collect();
        // Neighbouring rows share these where they are equal.
        let mut last_node = Arc::new(Node::default());
        let mut last_memberships = Arc::new(Memberships::default());
        let mut memberships = Memberships::default();
        let mut parsed = Vec::new();
        for row in rows {
            let Some(own) = key(guid(row), port(row)) else {
                continue;
            };
            if state(row) == Some(GONE) {
                parsed.push((own, None));
                continue;
            }
            let node = Node {
                guid: own.guid,
                system_guid: Guid(system_guid(row).unwrap_or(0)),
                kind: node_type(row)
                    .and_then(NodeType::from_name)
                    .unwrap_or_default(),
                name: name(row).unwrap_or("").to_owned(),
                port_count: port_count(row).unwrap_or(0),
                vendor_id: vendor_id(row).unwrap_or(0) as u32,
                device_id: device_id(row).unwrap_or(0) as u16,
            };
            if *last_node != node {
                last_node = Arc::new(node);
            }
            let port = Port {
                node: 0,
                number: own.port,
                port_guid: Guid(port_guid(row).unwrap_or(0)),
                lid: lid(row).map(|lid| Lid(lid as u32)),
                lmc: lmc(row).unwrap_or(0),
                state: state(row)
                    .and_then(PortState::from_name)
                    .unwrap_or_default(),
                rate: rate(lanes(row), speed(row)),
                best_rate: rate(best_lanes(row), best_speed(row)),
                best_rate_seen: best_rate_seen
                    .is_some_and(|column| column.is_valid(row) && column.value(row)),
                mtu: mtu(row).map(|bytes| bytes as u16),
                peer: None,
                is_host: is_host(row).unwrap_or(false),
                is_unresolved: is_unresolved.is_some_and(|column| column.value(row)),
                word_bytes: word_bytes(row).unwrap_or(0),
                tick_bytes: tick_bytes(row).map(|bytes| bytes as u32),
            };
            memberships.groups.clear();
            let names = groups.range(row).map(|at| groups.items.value(at));
            (memberships.groups).extend(names.filter_map(|name| group_at.get(name)));
            memberships.vfs.clear();
            for (name, mask) in vfs.range(row).zip(masks.range(row)) {
                let mask = masks.items.is_valid(mask).then(|| masks.items.value(mask));
                let position = vf_at.get(vfs.items.value(name));
                (memberships.vfs).extend(position.map(|&at| (at, mask.unwrap_or(0) as u32)));
            }
            if *last_memberships != memberships {
                last_memberships = Arc::new(memberships.clone());
            }
            let stored = Row {
                node: Arc::clone(&last_node),
                port,
                peer: key(peer_guid(row), peer_port(row)),
                memberships: Arc::clone(&last_memberships),
            };
            parsed.push((own, Some(stored)));
        }
        Ok(PortRows(parsed))
    }
}

impl TopologyReader {
    pub fn port_count(&self) -> usize {
        self.nodes.values().map(Vec::len).sum()
    }

    /// Takes in `rows` of `batch`. Every call has the same `catalog`.
    pub fn apply(
        &mut self,
        batch: &RecordBatch,
        rows: impl IntoIterator<Item = usize>,
        catalog: &Catalog,
    ) -> Result<()> {
        PortRows::parse(batch, rows, catalog).map(|rows| self.insert(rows))
    }

    pub fn insert(&mut self, mut rows: PortRows) {
        for of_node in rows.0.chunk_by_mut(|a, b| a.0.guid == b.0.guid) {
            let ports = (self.nodes.entry(of_node[0].0.guid))
                .or_insert_with(|| Vec::with_capacity(of_node.len()));
            for (key, row) in of_node {
                let found = ports.binary_search_by_key(&key.port, |row| row.port.number);
                match (found, row.take()) {
                    (Ok(at), Some(row)) => ports[at] = row,
                    (Ok(at), None) => drop(ports.remove(at)),
                    (Err(at), Some(row)) => ports.insert(at, row),
                    (Err(_), None) => {}
                }
            }
        }
    }

    pub fn build(&self, catalog: &Catalog) -> (Topology, Groups) {
        let stored: Vec<&Row> = self.nodes.values().flatten().collect();
        let keys = Vec::from_iter(stored.iter().map(|row| PortKey {
            guid: row.node.guid,
            port: row.port.number,
        }));
        let mut nodes: Vec<Node> = Vec::new();
        let mut ports = Vec::with_capacity(keys.len());
        for each in &stored {
            if nodes.last().is_none_or(|node| node.guid != each.node.guid) {
                nodes.push(Node::clone(&each.node));
            }
            let peer = each.peer.and_then(|peer| keys.binary_search(&peer).ok());
            ports.push(Port {
                node: nodes.len() as u32 - 1,
                peer: peer.map(|at| at as u32),
                ..each.port
            });
        }
        let (topology, origins) = Topology::new(nodes, ports);
        let rows: Vec<&Row> = origins.iter().map(|&at| stored[at as usize]).collect();
        let groups = Groups::standard(&topology).with(groups(&rows, catalog), vfs(&rows, catalog));
        (topology, groups)
    }
}

fn groups(rows: &[&Row], catalog: &Catalog) -> Vec<Group> {
    let mut members = vec![Vec::new(); catalog.groups.len()];
    for (row, stored) in rows.iter().enumerate() {
        for &group in &stored.memberships.groups {
            members[group].push(row);
        }
    }
    let group = |(name, members): (&String, Vec<usize>)| Group {
        name: name.clone(),
        members: members.into_iter().collect(),
    };
    catalog.groups.iter().zip(members).map(group).collect()
}

fn vfs(rows: &[&Row], catalog: &Catalog) -> Vec<VirtualFabric> {
    let mut members = vec![Vec::new(); catalog.vfs.len()];
    for (row, stored) in rows.iter().enumerate() {
        for &(vf, mask) in &stored.memberships.vfs {
            members[vf].push((row, mask));
        }
    }
    let mut vfs = Vec::new();
    for (listed, members) in catalog.vfs.iter().zip(members) {
        let vl_masks = listed.lanes.then(|| {
            let mut masks = vec![0; rows.len()];
            for &(row, mask) in &members {
                masks[row] = mask;
            }
            masks
        });
        vfs.push(VirtualFabric {
            group: Group {
                name: listed.name.clone(),
                members: members.into_iter().map(|(row, _)| row).collect(),
            },
            pkey: listed.pkey,
            vl_masks,
        });
    }
    vfs
}
