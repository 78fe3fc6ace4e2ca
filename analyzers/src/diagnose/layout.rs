//! What the rules need to know of a topology, worked out once for each.

use std::collections::HashMap;
use std::sync::Arc;

use mad_codec::NodeType;
use mad_codec::link::PortState;

use super::End;
use crate::HostList;
use model::{PortKey, Topology};

#[derive(Default)]
pub(super) struct Layout {
    pub topology: Arc<Topology>,
    /// The first ends of the links that run below their best.
    pub slow: Vec<usize>,
    /// The ports whose link is up, and leads to a node that has never said who it is.
    pub strangers: Vec<usize>,
    rows: HashMap<PortKey, u32>,
    /// The rows in the order of their nodes, and where each node's begin.
    by_node: (Vec<u32>, Vec<u32>),
    /// For each row, whether the user asked about its link. `None` is all.
    wanted: Option<Vec<bool>>,
}

impl Layout {
    pub fn redraw(&mut self, topology: &Arc<Topology>, hosts: Option<&HostList>) {
        if topology.keys() != self.topology.keys() {
            self.rows = topology.keys().iter().copied().zip(0..).collect();
        }
        self.topology = Arc::clone(topology);
        let ports = topology.ports();
        let mut rows: Vec<u32> = (0..ports.len() as u32).collect();
        rows.sort_by_key(|&row| ports[row as usize].node);
        let start = |node| rows.partition_point(|&row| ports[row as usize].node < node) as u32;
        let starts = (0..=topology.nodes().len() as u32).map(start).collect();
        self.by_node = (rows, starts);
        self.wanted = hosts.map(|hosts| self.links_of(hosts));

        let is_slow = |&row: &usize| {
            let port = &ports[row];
            port.rate != port.best_rate
                && port.state == PortState::Active
                && port
                    .capacity()
                    .zip(port.best_rate)
                    .is_some_and(|(now, best)| now < best.bytes_per_second())
        };
        let listed = |&row: &usize| self.first_end(row) == row && self.is_wanted(row);
        let slow = (0..ports.len()).filter(is_slow).filter(listed).collect();
        self.strangers = (0..ports.len())
            .filter(|&row| ports[row].leads_to_a_stranger())
            .filter(listed)
            .collect();
        self.slow = slow;
    }

    /// Both ends of the hosts' links, and of their leaves' links to other switches.
    fn links_of(&self, hosts: &HostList) -> Vec<bool> {
        let nodes = self.topology.nodes();
        let named = (0..nodes.len())
            .filter(|&node| !self.is_switch(node) && hosts.matches(&nodes[node].name));
        let own: Vec<usize> = named.flat_map(|node| self.rows_of(node)).collect();
        let mut leaves: Vec<usize> = own
            .iter()
            .filter_map(|&row| self.switch_behind(row))
            .collect();
        leaves.sort_unstable();
        leaves.dedup();
        let of_leaves = leaves.iter().flat_map(|&leaf| self.rows_of(leaf));
        let uplinks = of_leaves.filter(|&row| self.switch_behind(row).is_some());
        let mut wanted = vec![false; self.topology.len()];
        for row in own.iter().copied().chain(uplinks) {
            for end in [row].into_iter().chain(self.topology.peer(row)) {
                wanted[end] = true;
            }
        }
        wanted
    }

    pub fn is_wanted(&self, row: usize) -> bool {
        self.wanted.as_ref().is_none_or(|wanted| wanted[row])
    }

    pub fn row(&self, key: PortKey) -> Option<usize> {
        self.rows.get(&key).map(|&row| row as usize)
    }

    pub fn node(&self, row: usize) -> usize {
        self.topology.ports()[row].node as usize
    }

    pub fn rows_of(&self, node: usize) -> impl Iterator<Item = usize> + Clone + '_ {
        let (rows, starts) = &self.by_node;
        rows[starts[node] as usize..starts[node + 1] as usize]
            .iter()
            .map(|&row| row as usize)
    }

    pub fn is_switch(&self, node: usize) -> bool {
        self.topology.nodes()[node].kind == NodeType::Switch
    }

    /// The cable's other end. A port that is down remembers one that may since have found another.
    pub fn peer(&self, row: usize) -> Option<usize> {
        self.topology
            .peer(row)
            .filter(|&peer| self.topology.peer(peer) == Some(row))
    }

    /// The node at the cable's other end, if that is a switch.
    pub fn switch_behind(&self, row: usize) -> Option<usize> {
        self.peer(row)
            .map(|peer| self.node(peer))
            .filter(|&node| self.is_switch(node))
    }

    /// The end that a link goes by: a switch's before an adapter's, and then the lower key.
    pub fn first_end(&self, row: usize) -> usize {
        let rank = |&end: &usize| (!self.is_switch(self.node(end)), self.topology.keys()[end]);
        self.peer(row)
            .map_or(row, |peer| std::cmp::min_by_key(row, peer, rank))
    }

    pub fn key(&self, row: usize) -> PortKey {
        self.topology.keys()[row]
    }

    pub fn end(&self, row: usize) -> End {
        End {
            key: self.key(row),
            name: self.topology.node_of(row).name.clone(),
        }
    }

    pub fn link(&self, row: usize) -> (End, Option<End>) {
        (
            self.end(row),
            self.topology.peer(row).map(|peer| self.end(peer)),
        )
    }
}
