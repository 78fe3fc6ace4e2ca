//! The nodes, ports and cables of a fabric at one moment.

use mad_codec::link::{PortState, Rate};
use mad_codec::{Guid, Lid, NodeType};

/// What a port's history is kept under. LIDs and names change; this does not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortKey {
    /// The node's.
    pub guid: Guid,
    pub port: u8,
}

impl std::fmt::Display for PortKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.guid, self.port)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub guid: Guid,
    pub system_guid: Guid,
    pub kind: NodeType,
    /// From the node name map, or else the node's own description.
    pub name: String,
    /// Without a switch's port 0.
    pub port_count: u8,
    pub vendor_id: u32,
    pub device_id: u16,
}

impl Node {
    /// Whether this is the SHARP engine in a switch, which looks like an adapter.
    pub fn is_aggregation_node(&self) -> bool {
        const DEVICE_ID: u16 = 0xcf09;
        self.kind == NodeType::Adapter
            && (self.device_id == DEVICE_ID || self.name.contains("Aggregation Node"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Port {
    /// Into [`Topology::nodes`].
    pub node: u32,
    pub number: u8,
    pub port_guid: Guid,
    /// A switch's ports all have the switch's.
    pub lid: Option<Lid>,
    pub lmc: u8,
    pub state: PortState,
    pub rate: Option<Rate>,
    /// The most that both ends have enabled, or half of it for an adapter that is built for half.
    pub best_rate: Option<Rate>,
    /// An adapter of this port's model has been seen to run at `best_rate`.
    pub best_rate_seen: bool,
    pub mtu: Option<u16>,
    /// The row of the cable's other end. A port that is down keeps its last.
    pub peer: Option<u32>,
    /// An adapter port of a computer, and not of a storage target or of a switch's own engine.
    pub is_host: bool,
    /// Its P_Key table or its maps to lanes are yet to be read, so virtual fabrics may lack it.
    pub is_unresolved: bool,
    /// The bytes in one count of the data counters.
    pub word_bytes: u8,
    /// The bytes that could have been sent in one tick of transmit wait.
    pub tick_bytes: Option<u32>,
}

/// Every port that has or had a link, and each switch port 0 that has counters. The ports are in
/// natural order, by LID and then number, and a port's position is its row in every column.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    nodes: Vec<Node>,
    ports: Vec<Port>,
    // What the column kernels read, packed.
    keys: Vec<PortKey>,
    peers: Vec<u32>,
    capacities: Vec<f64>,
    lanes_down: Vec<u8>,
    is_of_a_span: bool,
}

/// The packed columns follow from the rest, and an unknown capacity in them would equal nothing.
impl PartialEq for Topology {
    fn eq(&self, other: &Topology) -> bool {
        self.nodes == other.nodes && self.ports == other.ports
    }
}

impl Topology {
    /// Puts `ports`, whose peers are positions in that list, into natural order. Also returns where in
    /// the list each row came from.
    pub fn new(nodes: Vec<Node>, ports: Vec<Port>) -> (Topology, Vec<u32>) {
        let key = |port: &Port| PortKey {
            guid: nodes[port.node as usize].guid,
            port: port.number,
        };
        let mut order: Vec<_> = (0u32..)
            .zip(&ports)
            .map(|(at, port)| (port.lid.unwrap_or(Lid(u32::MAX)), key(port), at))
            .collect();
        order.sort_unstable();
        let mut row_of = vec![0; ports.len()];
        for (row, &(_, _, at)) in (0..).zip(&order) {
            row_of[at as usize] = row;
        }
        let renumber = |port: Port| Port {
            peer: port.peer.map(|at| row_of[at as usize]),
            ..port
        };
        let ports: Vec<Port> = order
            .iter()
            .map(|&(_, _, at)| renumber(ports[at as usize]))
            .collect();

        let lanes_down = |port: &Port| Some(port.best_rate?.lanes.saturating_sub(port.rate?.lanes));
        let topology = Topology {
            keys: order.iter().map(|&(_, key, _)| key).collect(),
            peers: ports
                .iter()
                .map(|port| port.peer.unwrap_or(u32::MAX))
                .collect(),
            capacities: ports
                .iter()
                .map(|port| port.capacity().map_or(f64::NAN, |bytes| bytes as f64))
                .collect(),
            lanes_down: ports
                .iter()
                .map(|port| lanes_down(port).unwrap_or(0))
                .collect(),
            is_of_a_span: false,
            nodes,
            ports,
        };
        (topology, order.into_iter().map(|(_, _, at)| at).collect())
    }

    pub(crate) fn into_span(self) -> Topology {
        Topology {
            is_of_a_span: true,
            ..self
        }
    }

    /// Whether these are the ports of a whole span, any of which may have had other neighbours in it.
    pub fn is_of_a_span(&self) -> bool {
        self.is_of_a_span
    }

    pub fn len(&self) -> usize {
        self.ports.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty()
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    pub fn keys(&self) -> &[PortKey] {
        &self.keys
    }

    pub fn node_of(&self, row: usize) -> &Node {
        &self.nodes[self.ports[row].node as usize]
    }

    #[inline]
    pub fn peer(&self, row: usize) -> Option<usize> {
        Some(self.peers[row] as usize).filter(|&peer| peer < self.peers.len())
    }

    /// Whether any adapter port is several planes.
    pub fn has_planes(&self) -> bool {
        let is_adapter = |row: usize| self.node_of(row).kind == NodeType::Adapter;
        (0..self.len()).any(|row| is_adapter(row) && self.planes(row).is_some())
    }

    /// The rows of the planes of one cable, given the row of either end of any of them. The rows are the
    /// adapter's, whose planes share a port GUID and a LID. `None` for a cable that is one link.
    pub fn planes(&self, row: usize) -> Option<std::ops::Range<usize>> {
        let row = if self.node_of(row).kind == NodeType::Switch {
            self.peer(row)?
        } else {
            row
        };
        let port = &self.ports[row];
        if self.node_of(row).kind != NodeType::Adapter || port.port_guid == Guid(0) {
            return None;
        }
        let is_plane = |other: &&Port| {
            (other.node, other.port_guid, other.lid) == (port.node, port.port_guid, port.lid)
        };
        let first = row - self.ports[..row].iter().rev().take_while(is_plane).count();
        let end = row + self.ports[row..].iter().take_while(is_plane).count();
        (end - first > 1).then_some(first..end)
    }

    /// Each row's peer, or an index past the last row.
    pub fn peers(&self) -> &[u32] {
        &self.peers
    }

    /// Each row's bytes a second at line rate; NaN where unknown.
    pub fn capacities(&self) -> &[f64] {
        &self.capacities
    }

    pub fn lanes_down(&self) -> &[u8] {
        &self.lanes_down
    }
}

impl Port {
    /// Bytes a second at line rate, in one direction.
    pub fn capacity(&self) -> Option<u64> {
        self.rate.map(Rate::bytes_per_second)
    }

    /// How long one tick of transmit wait is.
    pub fn tick_seconds(&self) -> Option<f64> {
        Some(f64::from(self.tick_bytes?) / self.capacity()? as f64)
    }

    /// Whether its link is up, and the node at the other end has never said who it is.
    pub fn leads_to_a_stranger(&self) -> bool {
        self.peer.is_none() && self.number != 0 && self.state.is_linked()
    }
}
