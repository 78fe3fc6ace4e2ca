//! From rows of the `topology` table back to a topology and its groups.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, StringArray, UInt8Array,
    UInt64Array,
};
use arrow::datatypes::Int64Type;
use mad_codec::link::{PortState, Rate, Speed};
use mad_codec::{Guid, Lid, NodeType};

use super::{Catalog, GONE};
use crate::forms::{Result, bind, column};
use crate::{Group, Groups, Node, Port, PortKey, Topology, VirtualFabric};

/// The last row of each port so far. Later rows may be applied to it after a [`Self::build`].
#[derive(Default)]
pub struct TopologyReader {
    ports: BTreeMap<PortKey, Row>,
}

struct Row {
    node: Arc<Node>,
    port: Port,
    peer: Option<PortKey>,
    /// Positions in the catalog.
    groups: Vec<usize>,
    /// Positions in the catalog, each with the port's mask of virtual lanes.
    vfs: Vec<(usize, u32)>,
}

impl TopologyReader {
    pub fn port_count(&self) -> usize {
        self.ports.len()
    }

    /// Takes in `rows` of `batch`. Every call has the same `catalog`.
    pub fn apply(
        &mut self,
        batch: &RecordBatch,
        rows: impl IntoIterator<Item = usize>,
        catalog: &Catalog,
    ) -> Result<()> {
        bind!(batch, UInt64Array: guid, peer_guid, port_guid, system_guid);
        bind!(batch, UInt8Array: port, peer_port, lanes, best_lanes, lmc, word_bytes, port_count);
        bind!(batch, Int64Array: lid, mtu, tick_bytes, vendor_id, device_id);
        bind!(batch, StringArray: name, node_type, state, speed, best_speed);
        bind!(batch, ListArray: groups, vfs, vf_vl_masks);
        bind!(batch, BooleanArray: is_host);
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
        let mut last_node = Arc::new(Node::default());
        for row in rows {
            let Some(own) = key(guid(row), port(row)) else {
                continue;
            };
            if state(row) == Some(GONE) {
                self.ports.remove(&own);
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
            let groups = groups(row);
            let vfs = vfs(row);
            let masks = vf_vl_masks(row);
            let [groups, vfs] = [&groups, &vfs].map(|list| {
                list.iter()
                    .filter_map(|list| list.as_string_opt::<i32>())
                    .flatten()
            });
            let masks = masks
                .iter()
                .filter_map(|list| list.as_primitive_opt::<Int64Type>())
                .flatten();
            let stored = Row {
                node: Arc::clone(&last_node),
                port,
                peer: key(peer_guid(row), peer_port(row)),
                groups: groups
                    .filter_map(|name| group_at.get(name?).copied())
                    .collect(),
                vfs: vfs
                    .zip(masks)
                    .filter_map(|(name, mask)| Some((*vf_at.get(name?)?, mask.unwrap_or(0) as u32)))
                    .collect(),
            };
            self.ports.insert(own, stored);
        }
        Ok(())
    }

    pub fn build(&self, catalog: &Catalog) -> (Topology, Groups) {
        let (keys, stored): (Vec<PortKey>, Vec<&Row>) = self.ports.iter().unzip();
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
        for &group in &stored.groups {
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
        for &(vf, mask) in &stored.vfs {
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
