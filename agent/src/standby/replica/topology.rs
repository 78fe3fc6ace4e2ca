//! A topology on the wire: a table of nodes and one of ports, row for row as in memory.

use std::collections::HashSet;
use std::io::{self, Write};

use arrow::array::BooleanBufferBuilder;
use mad_codec::link::{PortState, Rate, Speed};
use mad_codec::{Guid, Lid, NodeType};
use model::{Group, Node, Port, Topology, VirtualFabric};
use serde::{Deserialize, Serialize};

use super::tables::{self, Result, Section};

const MOST_GROUPS: usize = 8192;

/// What the tables do not say.
#[derive(Serialize, Deserialize)]
pub(super) struct Outline {
    nodes: usize,
    ports: usize,
    /// The user's.
    groups: Vec<String>,
    /// Name, P_Key, and whether it has lanes.
    vfs: Vec<(String, u16, bool)>,
}

fn user_groups(topology: &Topology) -> impl Iterator<Item = &Group> {
    topology.groups().iter().skip(Topology::BUILT_IN_GROUPS)
}

impl Outline {
    pub fn of(topology: &Topology) -> Outline {
        let vf = |vf: &VirtualFabric| (vf.group.name.clone(), vf.pkey, vf.vl_masks.is_some());
        Outline {
            nodes: topology.nodes().len(),
            ports: topology.len(),
            groups: user_groups(topology)
                .map(|group| group.name.clone())
                .collect(),
            vfs: topology.vfs().iter().map(vf).collect(),
        }
    }
}

pub(super) fn write(out: &mut impl Write, topology: &Topology) -> io::Result<()> {
    let (nodes, ports) = (topology.nodes(), topology.ports());
    tables::write(out, nodes.len(), |table, _| {
        table
            .column("guid", |&at| nodes[at].guid.0)
            .column("system_guid", |&at| nodes[at].system_guid.0)
            .column("node_type", |&at| nodes[at].kind.name())
            .column("name", |&at| nodes[at].name.as_str())
            .column("port_count", |&at| u64::from(nodes[at].port_count))
            .column("vendor_id", |&at| u64::from(nodes[at].vendor_id))
            .column("device_id", |&at| u64::from(nodes[at].device_id));
    })?;
    tables::write(out, ports.len(), |table, _| {
        table
            .column("node", |&row| u64::from(ports[row].node))
            .column("port", |&row| u64::from(ports[row].number))
            .column("port_guid", |&row| ports[row].port_guid.0)
            .column("lid", |&row| ports[row].lid.map(|lid| u64::from(lid.0)))
            .column("lmc", |&row| u64::from(ports[row].lmc))
            .column("state", |&row| ports[row].state.name())
            .column("lanes", |&row| {
                ports[row].rate.map(|rate| u64::from(rate.lanes))
            })
            .column("speed", |&row| {
                ports[row].rate.map(|rate| rate.speed.name())
            })
            .column("best_lanes", |&row| {
                ports[row].best_rate.map(|rate| u64::from(rate.lanes))
            })
            .column("best_speed", |&row| {
                ports[row].best_rate.map(|rate| rate.speed.name())
            })
            .column("best_rate_seen", |&row| ports[row].best_rate_seen)
            .column("mtu", |&row| ports[row].mtu.map(u64::from))
            .column("peer", |&row| ports[row].peer.map(u64::from))
            .column("is_host", |&row| ports[row].is_host)
            .column("is_unresolved", |&row| ports[row].is_unresolved)
            .column("word_bytes", |&row| u64::from(ports[row].word_bytes))
            .column("tick_bytes", |&row| ports[row].tick_bytes.map(u64::from));
        for (at, group) in user_groups(topology)
            .chain(topology.vfs().iter().map(|vf| &vf.group))
            .enumerate()
        {
            table.column(format!("member_{at}"), |&row| group.members.value(row));
        }
        for (at, masks) in topology
            .vfs()
            .iter()
            .filter_map(|vf| vf.vl_masks.as_ref())
            .enumerate()
        {
            table.column(format!("vl_mask_{at}"), |&row| u64::from(masks[row]));
        }
    })
}

pub(super) fn read(input: &mut &[u8], outline: Outline) -> Result<Topology> {
    let sets = outline.groups.len() + outline.vfs.len();
    if sets > MOST_GROUPS {
        return Err(format!("it has more than {MOST_GROUPS} groups"));
    }
    let (mut nodes, mut ports) = (Vec::new(), Vec::new());
    let mut members: Vec<_> = (0..sets).map(|_| BooleanBufferBuilder::new(0)).collect();
    let mut masks: Vec<Vec<u32>> = outline
        .vfs
        .iter()
        .filter(|vf| vf.2)
        .map(|_| Vec::new())
        .collect();
    tables::read(input, outline.nodes, |section| {
        read_nodes(section, &mut nodes)
    })?;
    tables::read(input, outline.ports, |section| {
        for (at, members) in members.iter_mut().enumerate() {
            members.append_buffer(section.flags(&format!("member_{at}"))?.values());
        }
        for (at, masks) in masks.iter_mut().enumerate() {
            masks.extend(section.numbers::<u32>(&format!("vl_mask_{at}"))?);
        }
        read_ports(section, &mut ports)
    })?;

    let is_tied = |port: &Port| {
        (port.node as usize) < nodes.len()
            && port.peer.is_none_or(|peer| (peer as usize) < ports.len())
    };
    if !ports.iter().all(is_tied) {
        return Err("a port's node or peer is missing".to_owned());
    }
    let (topology, origins) = Topology::new(nodes, ports);
    if !origins.is_sorted() || topology.keys().iter().collect::<HashSet<_>>().len() < topology.len()
    {
        return Err("its ports are repeated or out of order".to_owned());
    }
    let names = outline
        .groups
        .iter()
        .chain(outline.vfs.iter().map(|vf| &vf.0))
        .cloned();
    let mut groups: Vec<Group> = names
        .zip(members)
        .map(|(name, mut members)| Group {
            name,
            members: members.finish(),
        })
        .collect();
    let mut masks = masks.into_iter();
    let vfs = groups.drain(outline.groups.len()..).zip(&outline.vfs).map(
        |(group, &(_, pkey, has_lanes))| VirtualFabric {
            group,
            pkey,
            vl_masks: if has_lanes { masks.next() } else { None },
        },
    );
    let vfs = vfs.collect();
    Ok(topology.with_groups(groups, vfs))
}

fn read_nodes(section: &Section, nodes: &mut Vec<Node>) -> Result<()> {
    let (guid, system_guid) = (section.numbers("guid")?, section.numbers("system_guid")?);
    let (kind, name) = (section.texts("node_type")?, section.texts("name")?);
    let (vendor_id, device_id) = (section.numbers("vendor_id")?, section.numbers("device_id")?);
    let port_count = section.numbers("port_count")?;
    nodes.extend(section.rows().map(|row| Node {
        guid: Guid(guid[row]),
        system_guid: Guid(system_guid[row]),
        kind: NodeType::from_name(kind[row]).unwrap_or_default(),
        name: name[row].to_owned(),
        port_count: port_count[row],
        vendor_id: vendor_id[row],
        device_id: device_id[row],
    }));
    Ok(())
}

fn read_ports(section: &Section, ports: &mut Vec<Port>) -> Result<()> {
    let rates = |lanes: &str, speed: &str| -> Result<Vec<Option<Rate>>> {
        let pairs = section
            .optional::<u8>(lanes)?
            .into_iter()
            .zip(section.texts(speed)?);
        Ok(pairs
            .map(|(lanes, speed)| {
                Some(Rate {
                    lanes: lanes?,
                    speed: Speed::from_name(speed)?,
                })
            })
            .collect())
    };
    let (rate, best_rate) = (rates("lanes", "speed")?, rates("best_lanes", "best_speed")?);
    let (node, number) = (section.numbers("node")?, section.numbers("port")?);
    let (port_guid, lid) = (
        section.numbers("port_guid")?,
        section.optional::<u32>("lid")?,
    );
    let (lmc, state, mtu) = (
        section.numbers("lmc")?,
        section.texts("state")?,
        section.optional("mtu")?,
    );
    let (peer, is_host) = (section.optional("peer")?, section.flags("is_host")?);
    let is_unresolved = section.flags("is_unresolved")?;
    let best_rate_seen = section.flags("best_rate_seen").ok();
    let (word_bytes, tick_bytes) = (
        section.numbers("word_bytes")?,
        section.optional("tick_bytes")?,
    );
    ports.extend(section.rows().map(|row| Port {
        node: node[row],
        number: number[row],
        port_guid: Guid(port_guid[row]),
        lid: lid[row].map(Lid),
        lmc: lmc[row],
        state: PortState::from_name(state[row]).unwrap_or_default(),
        rate: rate[row],
        best_rate: best_rate[row],
        best_rate_seen: best_rate_seen.is_some_and(|flags| flags.value(row)),
        mtu: mtu[row],
        peer: peer[row],
        is_host: is_host.value(row),
        is_unresolved: is_unresolved.value(row),
        word_bytes: word_bytes[row],
        tick_bytes: tick_bytes[row],
    }));
    Ok(())
}
