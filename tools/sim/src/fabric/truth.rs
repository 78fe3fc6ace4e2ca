//! The fabric's true state, for tests to compare with what an agent reports.

use std::time::Duration;

use mad_codec::link::{PortState, Rate, Technology};
use mad_codec::pma::Block;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType, opa};

use super::Fabric;
use super::counters::Values;
use crate::topology::NodeId;

/// A port whose link is up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkedPort {
    /// The node's GUID.
    pub guid: Guid,
    pub port: u8,
    /// On a switch this and the LID are port 0's.
    pub port_guid: Guid,
    pub lid: Lid,
    pub node_type: NodeType,
    pub device_id: u16,
    pub name: String,
    pub state: PortState,
    pub rate: Rate,
    pub peer_guid: Guid,
    pub peer_port: u8,
}

/// A reply with counters that a device produced, whether or not it arrived.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CounterReply {
    /// When the device read its counters.
    pub at: Duration,
    /// The node that answered, whichever the sender meant.
    pub guid: Guid,
    pub port: u8,
    pub attribute: u16,
    /// The request's method. A Set is answered with the values after its clear.
    pub method: u8,
    pub tid: u32,
    /// The counters that really count in this attribute. An unmirrored one does not in the wide one.
    pub valid: CounterSet,
    /// As [`Fabric::saturated`] gives them.
    pub saturated: CounterSet,
    /// All of the port's counters, as [`Fabric::counters`] gives them, or their sums where the device
    /// answered for several ports or planes.
    pub values: [u64; Counter::COUNT],
    /// How often each had been cleared, reset or lowered.
    pub resets: [u32; Counter::COUNT],
}

impl Fabric {
    /// What a port's hardware holds, in its own units, before narrow fields saturate.
    ///
    /// # Panics
    /// If the fabric has no such port.
    pub fn counters(&mut self, now: Duration, guid: Guid, port: u8) -> [u64; Counter::COUNT] {
        self.advance(now);
        self.values(self.port_id(guid, port))
    }

    /// The port's counters that stand at all ones in the widest field that counts them, so that no
    /// reader can see them rise.
    ///
    /// # Panics
    /// If the fabric has no such port.
    pub fn saturated(&mut self, now: Duration, guid: Guid, port: u8) -> CounterSet {
        let values = self.counters(now, guid, port);
        self.saturated_among(self.node_id(guid), &values)
    }

    pub(super) fn saturated_among(&self, node: NodeId, values: &Values) -> CounterSet {
        let profile = &self.devices[node].model.profile;
        let blocks = [Block::Extended, Block::Basic, Block::DiscardDetails];
        let counted = blocks.map(|block| (block, profile.counted(block)));
        let limit = |counter: Counter| match self.technology() {
            Technology::OmniPath => Some(opa::pma::limit(counter)),
            Technology::InfiniBand => {
                let (widest, _) = counted
                    .iter()
                    .find(|(_, counters)| counters.contains(counter))?;
                Some(widest.position(counter)?.field.max())
            }
        };
        let is_full = |&counter: &Counter| {
            let value = values[counter.index()];
            value > 0 && limit(counter).is_some_and(|limit| value >= limit)
        };
        Counter::ALL.into_iter().filter(is_full).collect()
    }

    /// The counters that the node counts in PortCounters, and shows as 0 in PortCountersExtended.
    ///
    /// # Panics
    /// If the fabric has no such node.
    pub fn unmirrored(&self, guid: Guid) -> CounterSet {
        let profile = &self.devices[self.node_id(guid)].model.profile;
        profile.unmirrored & profile.advertised(Block::Extended)
    }

    /// Both ends of every link that is up at the fabric's present time, in the topology's order.
    pub fn ports(&self) -> Vec<LinkedPort> {
        let topology = &self.topology;
        let describe = |id| {
            let port = &topology.ports[id];
            let node = topology.node_of(id);
            let end = &topology.ports[topology.end_port(id)];
            let state = self.ports[id].state;
            let peer = port.peer.filter(|_| state.is_linked())?;
            Some(LinkedPort {
                guid: node.guid,
                port: port.number,
                port_guid: end.guid,
                lid: end.lid,
                node_type: node.node_type,
                device_id: node.device_id,
                name: node.name.clone(),
                state,
                rate: port.rate,
                peer_guid: topology.node_of(peer).guid,
                peer_port: topology.ports[peer].number,
            })
        };
        topology.port_ids().filter_map(describe).collect()
    }

    /// The GUID of the one node with this description.
    pub fn guid_of(&self, name: &str) -> Option<Guid> {
        self.topology
            .find(name)
            .ok()
            .map(|node| self.topology.nodes[node].guid)
    }

    /// Starts to keep every [`CounterReply`].
    pub fn start_log(&mut self) {
        self.log.get_or_insert_default();
    }

    /// The replies kept since the last call, in the order in which they were produced.
    pub fn take_log(&mut self) -> Vec<CounterReply> {
        self.log.as_mut().map(std::mem::take).unwrap_or_default()
    }
}
