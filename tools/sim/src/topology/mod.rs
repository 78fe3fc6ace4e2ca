//! Nodes and cables, generated or read from a file.

mod direct;
mod draft;
mod dump;
mod fat_tree;
pub(crate) mod ibdiagnet;
mod listing;
mod names;
mod port_list;
mod rail_tree;

use std::collections::HashMap;
use std::io::Read;
use std::ops::{Index, IndexMut};
use std::path::Path;
use std::sync::OnceLock;

use mad_codec::link::{Rate, Speed, Technology};
use mad_codec::{Guid, Lid, NodeType};

pub use self::listing::{Cable, CableEnd, Dump};
use self::names::NameIndex;
use crate::error::{Error, Mistake};
use crate::model::{MELLANOX, Product};

/// What a port without a known rate reports.
const DEFAULT_RATE: Rate = Rate {
    lanes: 4,
    speed: Speed::Sdr,
};
/// A ConnectX-6, which tools ask about FDR10.
const DEFAULT_ADAPTER_ID: u16 = 0x101b;
/// Several times the dump of a full subnet.
const MAX_FILE_BYTES: u64 = 256 << 20;
const TOO_LARGE: &str = "this file has 256 MiB or more; check the path, or cut from an ibdiagnet2.db_csv the \
                         sections that the simulator does not read";

macro_rules! index_type {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $name(pub u32);

        impl<T> Index<$name> for Vec<T> {
            type Output = T;
            #[inline]
            fn index(&self, id: $name) -> &T {
                &self[id.0 as usize]
            }
        }

        impl<T> Index<$name> for [T] {
            type Output = T;
            #[inline]
            fn index(&self, id: $name) -> &T {
                &self[id.0 as usize]
            }
        }

        impl<T> IndexMut<$name> for Vec<T> {
            #[inline]
            fn index_mut(&mut self, id: $name) -> &mut T {
                &mut self[id.0 as usize]
            }
        }
    )*};
}
index_type!(NodeId, PortId);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub guid: Guid,
    pub system_guid: Guid,
    pub node_type: NodeType,
    pub name: String,
    pub vendor_id: u32,
    pub device_id: u16,
    pub enhanced_port0: bool,
    /// Without port 0.
    pub port_count: u8,
    /// Every node has a place for port 0, so that a port's number is its offset from here.
    port0: PortId,
}

impl Node {
    fn new(guid: Guid, node_type: NodeType, name: String, port_count: u8) -> Node {
        Node {
            guid,
            system_guid: guid,
            node_type,
            name,
            vendor_id: MELLANOX,
            device_id: match node_type {
                NodeType::Switch => Product::Quantum.device_id(),
                _ => DEFAULT_ADAPTER_ID,
            },
            enhanced_port0: false,
            port_count,
            port0: PortId(0),
        }
    }

    #[inline]
    pub fn is_switch(&self) -> bool {
        self.node_type == NodeType::Switch
    }

    pub fn is_mellanox(&self) -> bool {
        self.vendor_id == MELLANOX
    }

    #[inline]
    pub fn port(&self, number: u8) -> Option<PortId> {
        let exists = number <= self.port_count && (number > 0 || self.is_switch());
        exists.then_some(PortId(self.port0.0 + u32::from(number)))
    }

    /// The ports that can take a cable.
    pub fn external_ports(&self) -> impl Iterator<Item = PortId> + use<> {
        (self.port0.0 + 1..=self.port0.0 + u32::from(self.port_count)).map(PortId)
    }

    /// The external ports, and a switch's port 0.
    pub fn all_ports(&self) -> impl Iterator<Item = PortId> + use<> {
        self.port(0).into_iter().chain(self.external_ports())
    }
}

/// The GUID, LID and LMC count only on an end port: an adapter's or a router's, or a switch's port 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Port {
    pub node: NodeId,
    pub number: u8,
    pub guid: Guid,
    pub lid: Lid,
    pub lmc: u8,
    pub peer: Option<PortId>,
    pub rate: Rate,
    /// The most lanes and the fastest speed that the port advertises, where that is known apart from
    /// its rate.
    pub enabled: Option<Rate>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Topology {
    pub technology: Technology,
    pub nodes: Vec<Node>,
    pub ports: Vec<Port>,
    by_guid: HashMap<Guid, NodeId>,
    names: OnceLock<NameIndex>,
    /// The end port from which the dump was taken.
    origin: Option<PortId>,
}

impl Topology {
    /// The fabric that a `spec` such as `fat-tree:K` stands for; `None` if it names no generator.
    pub fn generate(spec: &str) -> Option<Result<Topology, Error>> {
        let generated = match spec.split_once(':')? {
            ("fat-tree", radix) => fat_tree::generate(radix, Technology::InfiniBand),
            ("opa-fat-tree", radix) => fat_tree::generate(radix, Technology::OmniPath),
            ("rail-tree", sizes) => rail_tree::generate(sizes),
            ("dragonfly", size) => direct::dragonfly(size),
            ("torus", sizes) => direct::torus(sizes),
            _ => return None,
        };
        Some(generated.map_err(|problem| Error::Spec {
            spec: spec.into(),
            problem,
        }))
    }

    /// Reads the output of `ibnetdiscover` or `ibnetdiscover -p`.
    pub fn parse(text: &str) -> Result<Topology, Mistake> {
        if text.lines().any(port_list::is_row) {
            port_list::parse(text)
        } else {
            dump::parse(text)
        }
    }

    fn add(&mut self, mut node: Node) -> NodeId {
        let id = NodeId(self.nodes.len() as u32);
        node.port0 = PortId(self.ports.len() as u32);
        self.ports.extend((0..=node.port_count).map(|number| Port {
            node: id,
            number,
            guid: Guid(node.guid.0.wrapping_add(number.into())),
            lid: Lid(0),
            lmc: 0,
            peer: None,
            rate: DEFAULT_RATE,
            enabled: None,
        }));
        self.by_guid.insert(node.guid, id);
        self.nodes.push(node);
        id
    }

    fn connect(&mut self, a: PortId, b: PortId, rate: Rate) {
        for (port, peer) in [(a, b), (b, a)] {
            (self.ports[port].peer, self.ports[port].rate) = (Some(peer), rate);
        }
    }

    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.nodes.len() as u32).map(NodeId)
    }

    pub fn port_ids(&self) -> impl Iterator<Item = PortId> + use<> {
        (0..self.ports.len() as u32).map(PortId)
    }

    pub fn by_guid(&self, guid: Guid) -> Option<NodeId> {
        self.by_guid.get(&guid).copied()
    }

    #[inline]
    pub fn node_of(&self, port: PortId) -> &Node {
        &self.nodes[self.ports[port].node]
    }

    /// The port that holds `port`'s LID.
    #[inline]
    pub fn end_port(&self, port: PortId) -> PortId {
        self.node_of(port).port(0).unwrap_or(port)
    }

    /// Where software on a node attaches: port 0, or the first port with a cable.
    pub fn home_port(&self, node: NodeId) -> PortId {
        let node = &self.nodes[node];
        let cabled = || {
            node.external_ports()
                .find(|&port| self.ports[port].peer.is_some())
        };
        node.port(0)
            .or_else(cabled)
            .unwrap_or(PortId(node.port0.0 + 1))
    }

    /// The dump's own port, else the first adapter's, else the first node's.
    pub fn default_agent(&self) -> PortId {
        let adapter = || {
            self.node_ids()
                .find(|&node| self.nodes[node].node_type == NodeType::Adapter)
        };
        self.origin
            .unwrap_or_else(|| self.home_port(adapter().unwrap_or(NodeId(0))))
    }

    /// `port` and its other planes: the cabled ports of one adapter that share a port GUID.
    pub fn planes(&self, port: PortId) -> Vec<PortId> {
        let node = self.node_of(port);
        if node.is_switch() || self.ports[port].peer.is_none() {
            return vec![port];
        }
        node.external_ports()
            .filter(|&other| self.are_planes(port, other))
            .collect()
    }

    /// Whether two ports of one adapter are the same port, or planes of the same port.
    #[inline]
    pub fn are_planes(&self, a: PortId, b: PortId) -> bool {
        let is_cabled = |port: PortId| self.ports[port].peer.is_some();
        a == b || (self.ports[a].guid == self.ports[b].guid && is_cabled(a) && is_cabled(b))
    }

    /// The end ports that a subnet manager would give a LID.
    pub fn addressed_ports(&self) -> impl Iterator<Item = PortId> {
        self.port_ids().filter(|&id| {
            if self.node_of(id).is_switch() {
                self.ports[id].number == 0
            } else {
                self.ports[id].peer.is_some()
            }
        })
    }

    /// Gives `ports` LIDs that no other port has, 2^`lmc` of them unless it is a switch's.
    pub fn assign_lids(&mut self, ports: &[PortId], lmc: u8) -> Result<(), String> {
        for &port in ports {
            self.ports[port].lid = Lid(0);
        }
        let mut taken = vec![false; Lid::MAX_UNICAST.0 as usize + 1];
        for port in &self.ports {
            for lid in taken
                .iter_mut()
                .skip(port.lid.0 as usize)
                .take(1 << port.lmc)
            {
                *lid = true;
            }
        }
        let mut next = 1usize;
        for &port in ports {
            // An earlier plane of the same port has brought it a LID.
            if self.ports[port].lid != Lid(0) {
                continue;
            }
            let lmc = if self.node_of(port).is_switch() {
                0
            } else {
                lmc
            };
            let count = 1 << lmc;
            let mut bases = (next.next_multiple_of(count)..taken.len()).step_by(count);
            let base = bases
                .find(|&base| !taken[base..base + count].contains(&true))
                .ok_or("the fabric needs more than a subnet's 49,151 LIDs; use fewer nodes or a lower LMC")?;
            for plane in self.planes(port) {
                self.ports[plane].lid = Lid(base as u32);
                self.ports[plane].lmc = lmc;
            }
            next = base + count;
        }
        Ok(())
    }
}

/// The numbers of a generator's `4x8x16`.
fn sizes(text: &str) -> Option<Vec<usize>> {
    let numbers = text
        .split(['x', 'X'])
        .map(|number| number.trim().parse::<u16>());
    numbers.map(|number| number.ok().map(usize::from)).collect()
}

/// Refuses a fabric before it is built, if its nodes cannot all have a LID.
fn check_size(nodes: usize) -> Result<(), String> {
    if nodes > Lid::MAX_UNICAST.0 as usize {
        return Err(format!(
            "its {nodes} nodes do not fit in a subnet's 49,151 LIDs; make it smaller"
        ));
    }
    Ok(())
}

/// A file's text, in UTF-8 or whatever its byte order mark says, with line feeds for its line ends.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| Error::Read {
            path: path.into(),
            cause,
        })?;
    if bytes.len() as u64 == MAX_FILE_BYTES {
        return Err(Mistake::anywhere(TOO_LARGE).in_file(path));
    }
    Ok(encoding_rs::UTF_8
        .decode(&bytes)
        .0
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

#[cfg(test)]
mod tests;
