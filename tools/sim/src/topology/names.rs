//! Finds a node by what a scenario calls it.

use std::collections::HashMap;

use mad_codec::Guid;

use super::{NodeId, Topology, dump};

/// Built at the first lookup, since a scenario may name thousands of nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct NameIndex {
    by_description: HashMap<String, Vec<NodeId>>,
    by_port_guid: HashMap<Guid, NodeId>,
}

impl Topology {
    /// The node with this description, node or port GUID, or ibnetdiscover id.
    pub fn find(&self, name: &str) -> Result<NodeId, String> {
        let index = self.names.get_or_init(|| self.index_names());
        match index.by_description.get(name.trim()).map(Vec::as_slice) {
            Some(&[only]) => return Ok(only),
            Some(all @ &[first, ..]) => {
                let count = all.len();
                let guid = self.nodes[first].guid;
                return Err(format!(
                    "{count} nodes are called {name:?}; name one by its GUID, as in \"{guid}\""
                ));
            }
            _ => {}
        }
        let guid = dump::node_id(name)
            .map(|(_, guid)| guid)
            .or_else(|| name.parse().ok());
        let node = guid.and_then(|guid| {
            self.by_guid(guid)
                .or(index.by_port_guid.get(&guid).copied())
        });
        node.ok_or_else(|| {
            let example = &self.nodes[0];
            format!(
                "no node is called {name:?}; give a whole description or a GUID, as in {:?} or \"{}\"",
                example.name, example.guid
            )
        })
    }

    pub fn rename(&mut self, node: NodeId, name: String) {
        self.nodes[node].name = name;
        self.names.take();
    }

    fn index_names(&self) -> NameIndex {
        let mut index = NameIndex::default();
        for node in self.node_ids() {
            index
                .by_description
                .entry(self.nodes[node].name.trim().to_owned())
                .or_default()
                .push(node);
        }
        for id in self.addressed_ports() {
            let port = &self.ports[id];
            index.by_port_guid.entry(port.guid).or_insert(port.node);
        }
        index
    }
}
