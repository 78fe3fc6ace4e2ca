//! Finds the node, port or link that a fault names.

use mad_codec::Guid;
use toml::Spanned;

use super::Reader;
use crate::scenario::values::{Flaw, NodeName, find};

impl Reader<'_> {
    pub(super) fn guid(&self, name: &NodeName) -> Result<Guid, Flaw> {
        let topology = &self.scenario.topology;
        Ok(topology.nodes[find(topology, name)?].guid)
    }

    pub(super) fn node(&mut self) -> Result<Guid, Flaw> {
        let name = need!(self.node);
        self.guid(&name)
    }

    pub(super) fn port(&mut self) -> Result<(Guid, u8), Flaw> {
        self.port_or_home(false)
    }

    /// An adapter's port may be left out, and with `on_switches` also a switch's.
    pub(super) fn port_or_home(&mut self, on_switches: bool) -> Result<(Guid, u8), Flaw> {
        let topology = &self.scenario.topology;
        let id = find(topology, &need!(self.node))?;
        let node = &topology.nodes[id];
        if self.table.port.is_none() && (on_switches || !node.is_switch()) {
            return Ok((node.guid, topology.ports[topology.home_port(id)].number));
        }
        let number = need!(self.port);
        match node.port(*number.get_ref()) {
            Some(_) => Ok((node.guid, number.into_inner())),
            None => Err(Flaw(
                number.span(),
                format!(
                    "{:?} has ports 1 to {}; give one",
                    node.name, node.port_count
                ),
            )),
        }
    }

    /// A port with a cable.
    pub(super) fn link(&mut self) -> Result<(Guid, u8), Flaw> {
        let span = self
            .table
            .port
            .as_ref()
            .map_or(self.span.clone(), Spanned::span);
        let (guid, number) = self.port()?;
        let topology = &self.scenario.topology;
        let port = topology
            .by_guid(guid)
            .and_then(|node| topology.nodes[node].port(number));
        match port.and_then(|port| topology.ports[port].peer) {
            Some(_) => Ok((guid, number)),
            None => Err(Flaw(
                span,
                format!("port {number} has no cable; give a port that has one"),
            )),
        }
    }
}
