//! Where each node belongs on the map. It follows from the topology, and is kept until that changes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use analyzers::topology::natural_order;
use analyzers::topology::{Structure, spoken};
use mad_codec::{Guid, NodeType};
use model::{Groups, Image, PortKey, Topology};

use crate::{ApiError, lock};

#[derive(Clone, Default)]
pub(super) struct Placed {
    pub tier: Option<u8>,
    pub pod: Option<u32>,
    pub rail: Option<u8>,
    pub host: Option<String>,
    /// Its ports that can take a cable, by number.
    pub rows: Vec<usize>,
}

pub(super) struct Shape {
    pub topology: Arc<Topology>,
    groups: Arc<Groups>,
    /// In the order of the topology's nodes.
    pub nodes: Vec<Placed>,
    /// The switches' positions among the nodes, by name.
    pub switches: Vec<usize>,
    by_guid: HashMap<Guid, usize>,
}

#[derive(Default)]
pub(super) struct ShapeCache(Mutex<Option<Arc<Shape>>>);

impl ShapeCache {
    pub fn of(&self, image: &Image) -> Arc<Shape> {
        let is_current = |shape: &Arc<Shape>| {
            Arc::ptr_eq(&shape.topology, &image.topology)
                && Arc::ptr_eq(&shape.groups, &image.groups)
        };
        let mut kept = lock(&self.0);
        let shape = kept.take().filter(is_current);
        let shape = shape.unwrap_or_else(|| Arc::new(Shape::of(image)));
        Arc::clone(kept.insert(shape))
    }
}

impl Shape {
    fn of(image: &Image) -> Shape {
        let topology = &image.topology;
        let structure = Structure::new(topology, image.groups.list());
        let mut nodes = vec![Placed::default(); topology.nodes().len()];
        for (row, port) in topology.ports().iter().enumerate() {
            if port.number != 0 {
                nodes[port.node as usize].rows.push(row);
            }
        }
        for node in &mut nodes {
            node.rows.sort_by_key(|&row| topology.ports()[row].number);
            if let Some(&row) = node.rows.first() {
                node.tier = structure.tier(row);
                node.pod = structure.pod(row);
                node.rail = structure.rail(row);
                node.host = structure.host(row).map(str::to_owned);
            }
        }
        let is_switch = |&node: &usize| topology.nodes()[node].kind == NodeType::Switch;
        let mut switches = Vec::from_iter((0..nodes.len()).filter(is_switch));
        switches.sort_by_cached_key(|&node| natural_order(&topology.nodes()[node].name));
        let guids = topology.nodes().iter().map(|node| node.guid);
        Shape {
            topology: Arc::clone(topology),
            groups: Arc::clone(&image.groups),
            nodes,
            switches,
            by_guid: guids.zip(0..).collect(),
        }
    }

    pub fn node(&self, guid: Guid) -> Result<usize, ApiError> {
        self.by_guid.get(&guid).copied().ok_or_else(|| {
            let message = format!("the range's last sweep has no node {guid}");
            ApiError::new("unknown_port", message)
        })
    }

    pub fn row(&self, key: PortKey) -> Option<usize> {
        let rows = &self.nodes[*self.by_guid.get(&key.guid)?].rows;
        let position = rows.binary_search_by_key(&key.port, |&row| self.key(row).port);
        position.ok().map(|position| rows[position])
    }

    pub fn key(&self, row: usize) -> PortKey {
        self.topology.keys()[row]
    }

    pub fn node_at(&self, row: usize) -> usize {
        self.topology.ports()[row].node as usize
    }

    /// The node at the other end of a port's cable.
    pub fn neighbour(&self, row: usize) -> Option<usize> {
        Some(self.node_at(self.topology.peer(row)?))
    }

    pub fn guid(&self, node: usize) -> Guid {
        self.topology.nodes()[node].guid
    }

    /// A node without a name goes by its GUID.
    pub fn name(&self, node: usize) -> String {
        match self.topology.nodes()[node].name.trim() {
            "" => self.guid(node).to_string(),
            name => model::text::safe(name).into_owned(),
        }
    }

    /// Without what a managed switch adds around its name.
    pub fn short_name(&self, node: usize) -> String {
        spoken(&self.name(node))
    }

    pub fn port_name(&self, row: usize) -> String {
        let name = self.name(self.node_at(row));
        format!("{name} port {}", self.key(row).port)
    }

    pub fn is_switch(&self, node: usize) -> bool {
        self.topology.nodes()[node].kind == NodeType::Switch
    }

    pub fn is_up(&self, row: usize) -> bool {
        self.topology.ports()[row].state.is_linked()
    }

    /// The end that stands for a link. It is the one with the lower row.
    pub fn first_end(&self, row: usize) -> usize {
        let peer = self.topology.peer(row);
        peer.filter(|&peer| self.topology.peer(peer) == Some(row))
            .map_or(row, |peer| peer.min(row))
    }
}
