//! What the rules need to know of a topology, worked out once for each.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mad_codec::link::{PortState, Technology};
use mad_codec::{Guid, NodeType};
use model::{PortKey, Topology};

use super::{End, Report};
use crate::topology::panel;

#[derive(Default)]
pub(super) struct Layout {
    pub topology: Arc<Topology>,
    /// The first ends of the links that run below their best.
    pub slow: Vec<usize>,
    /// The first ends of the links that have trained and carry no traffic yet.
    pub inactive: Vec<usize>,
    /// The ports whose link is up, and leads to a node that has never said who it is.
    pub strangers: Vec<usize>,
    nodes: HashMap<Guid, u32>,
    /// The rows in the order of their nodes.
    rows_by_node: Vec<u32>,
    /// Where each node's rows begin in `rows_by_node`, and last where they all end.
    node_starts: Vec<u32>,
    /// The nodes whose name another node has too.
    namesakes: HashSet<usize>,
}

impl Layout {
    pub fn of(topology: &Arc<Topology>) -> Layout {
        let ports = topology.ports();
        let nodes = topology.nodes();
        let mut rows: Vec<u32> = (0..ports.len() as u32).collect();
        rows.sort_by_key(|&row| ports[row as usize].node);
        let start = |node| rows.partition_point(|&row| ports[row as usize].node < node) as u32;
        let node_starts = (0..=nodes.len() as u32).map(start).collect();

        let mut first_with_name = HashMap::new();
        let mut namesakes = HashSet::new();
        for (at, node) in nodes.iter().enumerate() {
            let first = *first_with_name.entry(node.name.trim()).or_insert(at);
            if first != at {
                namesakes.extend([first, at]);
            }
        }
        let mut layout = Layout {
            topology: Arc::clone(topology),
            nodes: nodes.iter().map(|node| node.guid).zip(0..).collect(),
            rows_by_node: rows,
            node_starts,
            namesakes,
            ..Layout::default()
        };
        layout.slow = layout.links(|row| layout.is_slow(row));
        layout.inactive = layout.links(|row| {
            matches!(ports[row].state, PortState::Init | PortState::Armed)
                && layout.peer(row).is_some()
        });
        layout.strangers = layout.links(|row| ports[row].leads_to_a_stranger());
        layout
    }

    /// The first ends of the links of which an end passes `test`, sorted.
    fn links(&self, test: impl Fn(usize) -> bool) -> Vec<usize> {
        let rows = (0..self.topology.len()).filter(|&row| test(row));
        let mut firsts: Vec<usize> = rows.map(|row| self.first_end(row)).collect();
        firsts.sort_unstable();
        firsts.dedup();
        firsts
    }

    fn is_slow(&self, row: usize) -> bool {
        let port = &self.topology.ports()[row];
        port.rate != port.best_rate
            && port.state == PortState::Active
            && port
                .capacity()
                .zip(port.best_rate)
                .is_some_and(|(now, best)| now < best.bytes_per_second())
            && self.first_end(row) == row
    }

    pub fn row(&self, key: PortKey) -> Option<usize> {
        self.rows_of(self.node_with(key.guid)?)
            .find(|&row| self.key(row) == key)
    }

    pub fn node_with(&self, guid: Guid) -> Option<usize> {
        self.nodes.get(&guid).map(|&node| node as usize)
    }

    pub fn node(&self, row: usize) -> usize {
        self.topology.ports()[row].node as usize
    }

    pub fn rows_of(&self, node: usize) -> impl Iterator<Item = usize> + Clone + '_ {
        let starts = &self.node_starts;
        self.rows_by_node[starts[node] as usize..starts[node + 1] as usize]
            .iter()
            .map(|&row| row as usize)
    }

    pub fn is_switch(&self, node: usize) -> bool {
        self.topology.nodes()[node].kind == NodeType::Switch
    }

    /// A topology also remembers nodes that have lost all of their links.
    pub fn has_link(&self, node: usize) -> bool {
        let is_linked = |row: usize| self.topology.ports()[row].state.is_linked();
        (self.rows_of(node)).any(|row| is_linked(row) && self.peer(row).is_some())
    }

    /// The cable's other end. A port that is down remembers one that may since have found another.
    pub fn peer(&self, row: usize) -> Option<usize> {
        self.topology
            .peer(row)
            .filter(|&peer| self.topology.peer(peer) == Some(row))
    }

    /// `row`, and the cable's other end if it has one.
    pub fn ends(&self, row: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        [row].into_iter().chain(self.peer(row))
    }

    /// The node at the cable's other end, if that is a switch.
    pub fn switch_behind(&self, row: usize) -> Option<usize> {
        self.peer(row)
            .map(|peer| self.node(peer))
            .filter(|&node| self.is_switch(node))
    }

    /// The end that a link goes by: a switch's before an adapter's, and then the lower key.
    pub fn first_end(&self, row: usize) -> usize {
        let rank = |&end: &usize| (!self.is_switch(self.node(end)), self.key(end));
        self.peer(row)
            .map_or(row, |peer| std::cmp::min_by_key(row, peer, rank))
    }

    pub fn key(&self, row: usize) -> PortKey {
        self.topology.keys()[row]
    }

    /// The key of the link's first end.
    pub fn link_key(&self, row: usize) -> PortKey {
        self.key(self.first_end(row))
    }

    pub fn end(&self, row: usize) -> End {
        let node = self.topology.node_of(row);
        let label = if node.name.trim().is_empty() {
            node.guid.to_string()
        } else if self.namesakes.contains(&self.node(row)) {
            format!("{} ({})", node.name, node.guid)
        } else {
            node.name.clone()
        };
        End {
            key: self.key(row),
            name: node.name.clone(),
            label,
            panel_label: panel::label(node, self.key(row).port),
            node_type: node.kind,
            lid: self.topology.ports()[row].lid,
            module: None,
        }
    }

    /// Any port of a node in the topology, even one that has no row.
    pub fn end_at(&self, key: PortKey) -> Option<End> {
        if let Some(row) = self.row(key) {
            return Some(self.end(row));
        }
        let row = self.rows_of(self.node_with(key.guid)?).next()?;
        let other = self.end(row);
        let lid = other.lid.filter(|_| other.is_switch());
        Some(End {
            key,
            lid,
            panel_label: panel::label(self.topology.node_of(row), key.port),
            ..other
        })
    }

    /// A switch as a whole, which is its port 0. `None` for any other node.
    pub fn switch_end(&self, guid: Guid) -> Option<End> {
        self.end_at(PortKey { guid, port: 0 })
            .filter(End::is_switch)
    }

    /// A report with the two ends of a port's link, and the command that disables it.
    pub fn link(&self, row: usize) -> Report {
        Report {
            end: Some(self.end(row)),
            peer: self.topology.peer(row).map(|peer| self.end(peer)),
            command: self.disabling_command(row),
            ..Report::default()
        }
    }

    /// It goes to the switch's end, which can still be reached to enable it again.
    pub fn disabling_command(&self, row: usize) -> Option<String> {
        let first = self.first_end(row);
        let port = &self.topology.ports()[first];
        if !self.is_switch(self.node(first)) || port.number == 0 {
            return None;
        }
        let number = port.number;
        Some(if port.word_bytes == Technology::OmniPath.word_bytes() {
            format!("opaportconfig -l {} -m {number} disable", port.lid?)
        } else {
            format!("ibportstate -G {} {number} disable", port.port_guid)
        })
    }
}
