//! Narrows a query to some hosts.

use std::collections::BTreeSet;
use std::sync::Arc;

use mad_codec::{Guid, NodeType};
use model::Topology;

use super::QueryError;
use crate::HostList;
use crate::diagnose::{HostIndex, unmatched_words};
use crate::host_name::host_of;

#[derive(Clone, Debug, PartialEq)]
pub struct HostScope {
    pub list: HostList,
    /// Adapters that had one of the hosts' names earlier in a span. They count unless they name another host.
    pub former_adapters: BTreeSet<Guid>,
}

/// What a scope picks of one topology.
pub struct Matched {
    /// By node.
    pub is_adapter: Vec<bool>,
    /// The hosts that no adapter has, sorted.
    pub unmatched: Vec<String>,
}

impl HostScope {
    pub fn new(list: HostList) -> HostScope {
        HostScope {
            list,
            former_adapters: BTreeSet::new(),
        }
    }

    pub fn matched(&self, topology: &Arc<Topology>) -> Matched {
        let was_theirs = |node: &model::Node| {
            node.kind == NodeType::Adapter
                && self.former_adapters.contains(&node.guid)
                && host_of(&node.name).is_none()
        };
        let mut matched = Matched {
            is_adapter: topology.nodes().iter().map(was_theirs).collect(),
            unmatched: Vec::new(),
        };
        let index = HostIndex::of(topology);
        for host in self.list.hosts() {
            let mut adapters = index.named(host).peekable();
            if adapters.peek().is_none() {
                matched.unmatched.push(host.to_owned());
            }
            for node in adapters {
                matched.is_adapter[node] = true;
            }
        }
        matched.unmatched.sort_unstable();
        matched
    }
}

impl Matched {
    /// The hosts' own ports, by row. It fails if there are none.
    pub(super) fn rows(&self, topology: &Topology) -> Result<Vec<bool>, QueryError> {
        if !self.is_adapter.contains(&true) {
            return Err(QueryError::UnknownHosts(
                unmatched_words(&self.unmatched).unwrap_or_default(),
            ));
        }
        let ports = topology.ports().iter();
        Ok(ports
            .map(|port| self.is_adapter[port.node as usize])
            .collect())
    }
}

/// Adds to the hosts' `rows` the ports that face them, and their leaves' ports to other switches.
pub(super) fn add_leaves(topology: &Topology, rows: &mut [bool]) {
    let mut is_leaf = vec![false; topology.nodes().len()];
    let own = (0..topology.len()).filter(|&row| rows[row]);
    for peer in Vec::from_iter(own.filter_map(|row| topology.peer(row))) {
        rows[peer] = true;
        is_leaf[topology.ports()[peer].node as usize] = true;
    }
    for (row, port) in topology.ports().iter().enumerate() {
        let peer = topology.peer(row).map(|peer| topology.node_of(peer).kind);
        rows[row] |= is_leaf[port.node as usize] && peer == Some(NodeType::Switch);
    }
}
