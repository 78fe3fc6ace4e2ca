//! A topology as a graph. Nodes are positions in [`Topology::nodes`], and ports are rows.

use mad_codec::NodeType;
use model::Topology;

pub(super) struct Wiring<'a> {
    pub topology: &'a Topology,
    /// Each node's rows, by port number and without port 0.
    rows: Vec<Vec<usize>>,
    is_aggregation_node: Vec<bool>,
}

impl<'a> Wiring<'a> {
    pub fn new(topology: &'a Topology) -> Wiring<'a> {
        let mut rows = vec![Vec::new(); topology.nodes().len()];
        for (row, port) in topology.ports().iter().enumerate() {
            if port.number != 0 {
                rows[port.node as usize].push(row);
            }
        }
        for of_node in &mut rows {
            of_node.sort_unstable_by_key(|&row| topology.ports()[row].number);
        }
        let nodes = topology.nodes().iter();
        Wiring {
            topology,
            rows,
            is_aggregation_node: nodes.map(|node| node.is_aggregation_node()).collect(),
        }
    }

    pub fn nodes(&self) -> std::ops::Range<usize> {
        0..self.rows.len()
    }

    pub fn switches(&self) -> impl Iterator<Item = usize> {
        self.nodes().filter(|&node| self.is_switch(node))
    }

    pub fn rows(&self, node: usize) -> &[usize] {
        &self.rows[node]
    }

    pub fn row(&self, node: usize, number: u8) -> Option<usize> {
        let rows = &self.rows[node];
        let at = rows.binary_search_by_key(&number, |&row| self.topology.ports()[row].number);
        at.ok().map(|at| rows[at])
    }

    pub fn node(&self, row: usize) -> usize {
        self.topology.ports()[row].node as usize
    }

    pub fn name(&self, node: usize) -> &'a str {
        self.topology.nodes()[node].name.trim()
    }

    pub fn is_switch(&self, node: usize) -> bool {
        self.topology.nodes()[node].kind == NodeType::Switch
    }

    /// An adapter of a computer or a storage system.
    pub fn is_adapter(&self, node: usize) -> bool {
        self.topology.nodes()[node].kind == NodeType::Adapter && !self.is_aggregation_node[node]
    }

    pub fn is_aggregation_node(&self, node: usize) -> bool {
        self.is_aggregation_node[node]
    }

    /// Whether the node has a link. A topology also remembers nodes that have lost theirs.
    pub fn is_present(&self, node: usize) -> bool {
        self.rows[node].iter().any(|&row| self.link(row).is_some())
    }

    /// The other end of a port's cable, even if the link is down. The structure is built on these, so that
    /// an outage does not change it.
    pub fn cable(&self, row: usize) -> Option<usize> {
        let peer = self.topology.peer(row)?;
        (self.topology.peer(peer) == Some(row)).then_some(peer)
    }

    /// The other end of a port's cable, if the link is up.
    pub fn link(&self, row: usize) -> Option<usize> {
        let ports = self.topology.ports();
        self.cable(row)
            .filter(|&peer| ports[row].state.is_linked() && ports[peer].state.is_linked())
    }

    /// Both rows of each link that is up, but for those inside a switch to its aggregation node.
    pub fn links(&self) -> impl Iterator<Item = [usize; 2]> {
        (0..self.topology.len()).filter_map(|row| {
            let ends = [row, self.link(row).filter(|&peer| row < peer)?];
            let is_internal = ends
                .iter()
                .any(|&end| self.is_aggregation_node[self.node(end)]);
            (!is_internal).then_some(ends)
        })
    }

    /// The node at the other end of each of a node's cables.
    pub fn neighbours(&self, node: usize) -> impl Iterator<Item = usize> {
        let peers = self.rows[node].iter().filter_map(|&row| self.cable(row));
        peers.map(|peer| self.node(peer))
    }

    /// A note on the links whose far end never said who it is, if there are any.
    pub fn strangers(&self) -> Option<String> {
        let ports = self.topology.ports().iter();
        let count = ports.filter(|port| port.leads_to_a_stranger()).count();
        (count > 0).then(|| {
            format!("{count} link(s) lead to nodes that do not answer, and could not be checked")
        })
    }
}
