//! How a user points at a node or a port.

use mad_codec::Guid;

use super::QueryError;
use crate::topology::panel;
use model::{PortKey, Topology};

/// The ports that meet every condition given; with none, all ports.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub lid: Option<u32>,
    /// A node's or a port's.
    pub guid: Option<Guid>,
    /// A node's whole name.
    pub node: Option<String>,
    pub port: Option<u8>,
    /// Whether `port` was given by its label on the front panel, which only some models are known to have.
    pub is_label: bool,
}

impl Place {
    pub fn names_a_node(&self) -> bool {
        self.lid.is_some() || self.guid.is_some() || self.node.is_some()
    }

    /// The port, if a GUID and a number are all that is given.
    pub fn key(&self) -> Option<PortKey> {
        let is_plain = self.lid.is_none() && self.node.is_none() && !self.is_label;
        let (guid, port) = self.guid.zip(self.port).filter(|_| is_plain)?;
        Some(PortKey { guid, port })
    }

    /// Fails unless exactly one port is meant.
    pub fn only_port(&self, topology: &Topology) -> Result<PortKey, QueryError> {
        self.check(topology)?;
        let rows = (0..topology.len()).filter(|&row| self.has(topology, row));
        let keys = Vec::from_iter(rows.map(|row| topology.keys()[row]));
        let message = match keys[..] {
            [key] => return Ok(key),
            _ if keys.iter().all(|key| key.guid == keys[0].guid) => {
                format!("that node has {} ports; say which with port", keys.len())
            }
            _ => "several nodes have that name; say which with guid or lid".to_owned(),
        };
        Err(QueryError::InvalidParameter(message))
    }

    fn has_node_of(&self, topology: &Topology, row: usize) -> bool {
        let port = &topology.ports()[row];
        let node = topology.node_of(row);
        let answers_to = |lid: u32| {
            port.lid
                .is_some_and(|base| lid.wrapping_sub(base.0) >> port.lmc.min(7) == 0)
        };
        self.lid.is_none_or(answers_to)
            && self
                .guid
                .is_none_or(|guid| guid == node.guid || guid == port.port_guid)
            && self
                .node
                .as_ref()
                .is_none_or(|name| name.trim() == node.name.trim())
    }

    pub(super) fn has(&self, topology: &Topology, row: usize) -> bool {
        self.port
            .is_none_or(|port| port == topology.ports()[row].number)
            && self.has_node_of(topology, row)
            && (!self.is_label || panel::has_cages(topology.node_of(row)))
    }

    /// Fails if the image has no such port.
    pub(super) fn check(&self, topology: &Topology) -> Result<(), QueryError> {
        let rows = || 0..topology.len();
        if !self.names_a_node() || rows().any(|row| self.has(topology, row)) {
            return Ok(());
        }
        let node = rows()
            .find(|&row| self.has_node_of(topology, row))
            .map(|row| topology.node_of(row));
        Err(match node.zip(self.port) {
            Some((node, _)) if self.is_label && !panel::has_cages(node) => {
                QueryError::InvalidParameter(format!(
                    "the panel labels of {:?} are not known; give the port's number",
                    node.name
                ))
            }
            Some((node, port)) if port > node.port_count => QueryError::InvalidParameter(format!(
                "{:?} has no port {port}; its last is {}",
                node.name, node.port_count
            )),
            Some((node, port)) => QueryError::UnknownPort(format!(
                "port {port} of {:?}, which has no link",
                node.name
            )),
            None => {
                let conditions = [
                    self.lid.map(|lid| format!("LID {lid}")),
                    self.guid.map(|guid| format!("GUID {guid}")),
                    self.node
                        .as_ref()
                        .map(|name| format!("the node name {name:?}")),
                ];
                let conditions: Vec<_> = conditions.into_iter().flatten().collect();
                QueryError::UnknownPort(format!("port with {}", conditions.join(" and ")))
            }
        })
    }
}
