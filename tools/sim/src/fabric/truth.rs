//! What is really so, for tests to hold an agent's view against.

use std::time::Duration;

use mad_codec::link::{PortState, Rate};
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};

use super::Fabric;

/// A port whose link is up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LinkedPort {
    /// The node's.
    pub guid: Guid,
    pub port: u8,
    /// On a switch this and the LID are port 0's.
    pub port_guid: Guid,
    pub lid: Lid,
    pub node_type: NodeType,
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
    /// The request's. A Set is answered with the values after its clear.
    pub method: u8,
    pub tid: u32,
    /// The counters that the reply carries and the device advertises.
    pub valid: CounterSet,
    /// All of the port's counters, as [`Fabric::counters`] gives them.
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

    /// Both ends of every link that is up at the fabric's present time, in the topology's order.
    pub fn ports(&self) -> Vec<LinkedPort> {
        let topology = &self.topology;
        let describe = |id| {
            let (port, node) = (&topology.ports[id], topology.node_of(id));
            let (end, state) = (&topology.ports[topology.end_port(id)], self.ports[id].state);
            let peer = port.peer.filter(|_| state.is_linked())?;
            Some(LinkedPort {
                guid: node.guid,
                port: port.number,
                port_guid: end.guid,
                lid: end.lid,
                node_type: node.node_type,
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
        self.topology.find(name).ok().map(|node| self.topology.nodes[node].guid)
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
