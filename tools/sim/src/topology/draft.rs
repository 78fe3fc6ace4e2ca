//! What all file formats share: facts about nodes and cables arrive in any order, from one end or
//! from both, and must agree.

use std::collections::{BTreeMap, HashMap};

use mad_codec::link::{Rate, Technology};
use mad_codec::{Guid, Lid, NodeType, opa};

use super::{DEFAULT_RATE, Node, PortId, Topology};
use crate::error::Mistake;

/// One end of a cable, with as much as a line says about it.
#[derive(Clone, Copy)]
pub(super) struct End<'a> {
    pub node: Guid,
    pub node_type: NodeType,
    pub number: u8,
    pub name: Option<&'a str>,
    pub address: Address,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Address {
    pub guid: Option<Guid>,
    pub lid: Option<Lid>,
    pub lmc: Option<u8>,
}

struct Entry {
    node: Node,
    /// Where the node has a section of its own.
    declared: Option<usize>,
    mentioned: usize,
}

struct Cable {
    peer: (Guid, u8),
    rate: Option<Rate>,
    line: usize,
}

#[derive(Default)]
pub(super) struct Draft {
    nodes: HashMap<Guid, Entry>,
    addresses: HashMap<(Guid, u8), Address>,
    cables: BTreeMap<(Guid, u8), Cable>,
}

impl Draft {
    /// Takes a node's own section. `address` is that of a switch's port 0.
    pub fn declare(&mut self, line: usize, node: Node, address: Address) -> Result<(), String> {
        let guid = node.guid;
        let node_type = node.node_type;
        let entry = self.entry(line, guid, node_type)?;
        if let Some(first) = entry.declared {
            return Err(format!(
                "node {guid} was already described on line {first}; keep one dump in a file"
            ));
        }
        if entry.node.port_count > node.port_count {
            let count = node.port_count;
            let used = entry.node.port_count;
            return Err(format!(
                "{guid} has {count} ports, but an earlier line uses its port {used}; fix one"
            ));
        }
        (entry.node, entry.declared) = (node, Some(line));
        self.address((guid, 0), address);
        Ok(())
    }

    /// Takes a port, which may be all that the dump says about its node.
    pub fn mention(&mut self, line: usize, end: End) -> Result<(), String> {
        let entry = self.entry(line, end.node, end.node_type)?;
        let node = &mut entry.node;
        if entry.declared.is_none() {
            node.port_count = node.port_count.max(end.number);
            if let Some(name) = end.name {
                name.clone_into(&mut node.name);
            }
        } else if end.number > node.port_count {
            let guid = node.guid;
            let count = node.port_count;
            return Err(format!(
                "{guid} has {count} ports and no port {}; fix either number",
                end.number
            ));
        }
        let holder = if node.is_switch() { 0 } else { end.number };
        self.address((end.node, holder), end.address);
        Ok(())
    }

    pub fn cable(&mut self, line: usize, ends: [End; 2], rate: Option<Rate>) -> Result<(), String> {
        let [a, b] = ends.map(|end| (end.node, end.number));
        if a == b {
            return Err("the port is linked to itself; fix the port numbers".into());
        }
        for (end, (port, peer)) in ends.into_iter().zip([(a, b), (b, a)]) {
            self.mention(line, end)?;
            let cable = self
                .cables
                .entry(port)
                .or_insert(Cable { peer, rate, line });
            if cable.peer != peer {
                let ((guid, number), first) = (port, cable.line);
                return Err(format!(
                    "line {first} links port {number} of {guid} elsewhere; remove one link"
                ));
            }
            cable.rate = cable.rate.or(rate);
        }
        Ok(())
    }

    fn entry(
        &mut self,
        line: usize,
        guid: Guid,
        node_type: NodeType,
    ) -> Result<&mut Entry, String> {
        let new = || Entry {
            node: Node::new(guid, node_type, String::new(), 1),
            declared: None,
            mentioned: line,
        };
        let entry = self.nodes.entry(guid).or_insert_with(new);
        if entry.node.node_type != node_type {
            let before = entry.node.node_type.name();
            let first = entry.mentioned;
            return Err(format!(
                "{guid} has the type {before} on line {first}; give each node its own GUID"
            ));
        }
        Ok(entry)
    }

    fn address(&mut self, port: (Guid, u8), new: Address) {
        let old = self.addresses.entry(port).or_default();
        *old = Address {
            guid: new.guid.or(old.guid),
            lid: new.lid.or(old.lid),
            lmc: new.lmc.or(old.lmc),
        };
    }

    /// `origin` is the GUID of the port from which the dump was taken.
    pub fn finish(self, origin: Option<Guid>) -> Result<Topology, Mistake> {
        let mut entries: Vec<_> = self.nodes.into_values().collect();
        if entries.is_empty() {
            return Err(Mistake::anywhere(
                "no nodes found; give the output of `ibnetdiscover` or `ibnetdiscover -p`, an \
                 ibdiagnet2.db_csv, or a scenario whose name ends in .toml",
            ));
        }
        entries.sort_by_key(|entry| {
            (
                entry.declared.is_none(),
                entry.declared,
                entry.mentioned,
                entry.node.guid,
            )
        });
        let mut topology = Topology::default();
        for entry in entries {
            topology.add(entry.node);
        }
        let id = |topology: &Topology, (guid, number): (Guid, u8)| {
            PortId(topology.nodes[topology.by_guid[&guid]].port0.0 + u32::from(number))
        };
        let mut rated = self
            .cables
            .values()
            .filter_map(|cable| Some((cable.rate?.speed.technology(), cable.line)));
        if let Some((technology, first)) = rated.next() {
            topology.technology = technology;
            if let Some((other, line)) = rated.find(|&(other, _)| other != technology) {
                let this = other.name();
                let that = technology.name();
                return Err(Mistake::at(
                    line,
                    format!("this rate is {this}'s and that on line {first} is {that}'s; fix one"),
                ));
            }
        }
        for (&port, cable) in &self.cables {
            topology.connect(
                id(&topology, port),
                id(&topology, cable.peer),
                cable.rate.unwrap_or(DEFAULT_RATE),
            );
        }

        let lids = || self.addresses.values().filter_map(|address| address.lid);
        let technology = topology.technology;
        if technology == Technology::InfiniBand
            && let Some(lid) = lids().max().filter(|&lid| lid > Lid::PERMISSIVE)
        {
            return Err(Mistake::anywhere(format!(
                "{lid} is not an InfiniBand LID; write one from 0 to 49151"
            )));
        }
        // Ports that no subnet manager has reached report 0 or 65535. A dump with only those says nothing.
        let managed = lids().any(|lid| technology.unicast(lid).is_some());
        let mut without_lid = Vec::new();
        for id in topology.addressed_ports().collect::<Vec<_>>() {
            let key = (topology.node_of(id).guid, topology.ports[id].number);
            let address = self.addresses.get(&key).copied().unwrap_or_default();
            let port = &mut topology.ports[id];
            (port.guid, port.lmc) = (address.guid.unwrap_or(port.guid), address.lmc.unwrap_or(0));
            match address.lid.filter(|_| managed) {
                Some(lid) => port.lid = technology.unicast(lid).unwrap_or_default(),
                None => without_lid.push(id),
            }
        }
        topology
            .assign_lids(&without_lid, 0)
            .map_err(Mistake::anywhere)?;
        let origin = topology
            .addressed_ports()
            .find(|&port| Some(topology.ports[port].guid) == origin);
        Ok(Topology { origin, ..topology })
    }
}

pub(super) fn port_number(text: &str) -> Result<u8, String> {
    let number = text
        .trim()
        .parse()
        .ok()
        .filter(|number| (1..=254).contains(number));
    number.ok_or_else(|| format!("{text:?} is not a port number or count; write one from 1 to 254"))
}

/// Omni-Path's range is the wider, and which fabric this is shows only from the rates.
pub(super) fn lid(text: &str) -> Result<Lid, String> {
    let lid = text
        .parse()
        .map(Lid)
        .ok()
        .filter(|&lid| lid <= opa::MAX_UNICAST);
    lid.ok_or_else(|| format!("{text:?} is not a LID; write one from 0 to 49151"))
}

pub(super) fn guid(text: &str) -> Result<Guid, String> {
    text.parse::<Guid>().map_err(|error| error.to_string())
}

/// `None` where ibnetdiscover could not name the width or the speed.
pub(super) fn rate(text: &str) -> Result<Option<Rate>, String> {
    if text.contains('?') {
        Ok(None)
    } else {
        text.parse().map(Some)
    }
}

/// Whether a line is one that lands among a dump's own: a warning, progress, the headings of
/// `--grouping`, or a shell's prompt.
pub(super) fn is_noise(line: &str) -> bool {
    const STARTS: [&str; 10] = [
        "#",
        "-i-",
        "-w-",
        "-e-",
        "ibwarn",
        "iberror",
        "warning",
        "chassis",
        "non-chassis",
        "hostname:",
    ];
    let lower = line.to_ascii_lowercase();
    line.is_empty()
        || STARTS.iter().any(|start| lower.starts_with(start))
        || (!line.contains(['"', '\''])
            && (lower.contains("dr path") || line.ends_with(['$', '#'])))
        || lower.starts_with("dr path")
}
