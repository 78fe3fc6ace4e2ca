//! The M_Keys that protect the subnet, and the files in which OpenSM would keep them.

use std::collections::BTreeMap;

use mad_codec::header::{Header, method};
use mad_codec::{Guid, Mad, smp};

use super::{DropCause, Fabric};
use crate::random::hash;
use crate::topology::PortId;

impl Fabric {
    /// The key that `port` expects; 0 for none. A switch has one key, and so do an adapter's planes.
    pub(super) fn m_key_at(&self, port: PortId) -> u64 {
        if !self.subnet.m_key_per_port {
            return self.subnet.m_key;
        }
        hash(self.subnet.m_key, self.port_guid(port).0).max(1)
    }

    /// Drops an SMP that may not pass `port`, and otherwise says whether it has the key.
    pub(super) fn check_m_key(
        &mut self,
        port: PortId,
        request: &Header,
        mad: &Mad,
    ) -> Result<bool, DropCause> {
        let key = self.m_key_at(port);
        let has_key = key == 0 || smp::M_KEY.get(mad) == key;
        if !has_key && (request.method == method::SET || self.subnet.m_key_protection >= 2) {
            self.m_key_violations += 1;
            return Err(DropCause::MKey);
        }
        Ok(has_key)
    }

    /// The SMPs that devices have dropped for a wrong key since the fabric's start. Each would raise
    /// trap 256.
    pub fn m_key_violations(&self) -> u64 {
        self.m_key_violations
    }

    /// The key that a port of the node with this GUID expects; 0 for none.
    ///
    /// # Panics
    /// If the fabric has no such port.
    pub fn m_key(&self, guid: Guid, port: u8) -> u64 {
        self.m_key_at(self.port_id(guid, port))
    }

    /// Gives the subnet a new key. With a key for each port, all of those change.
    pub fn change_m_key(&mut self, key: u64) {
        self.subnet.m_key = key;
    }

    /// The text of OpenSM's `guid2mkey`: each end port's GUID and its key.
    pub fn guid2mkey(&self) -> String {
        let ports = self.topology.addressed_ports();
        let keys: BTreeMap<Guid, u64> = ports
            .map(|port| (self.port_guid(port), self.m_key_at(port)))
            .collect();
        keys.iter()
            .map(|(guid, key)| format!("{:#018x} {key:#018x}\n\n", guid.0))
            .collect()
    }

    /// The text of OpenSM's `neighbors`: for both ends of each cable, its port GUID and number, and
    /// then the other end's.
    pub fn neighbors(&self) -> String {
        let name = |port| {
            format!(
                "{:#018x}:{}",
                self.port_guid(port).0,
                self.topology.ports[port].number
            )
        };
        let mut text = String::new();
        for port in self.topology.port_ids() {
            if let Some(peer) = self.topology.ports[port].peer {
                text += &format!("{} {}\n\n", name(port), name(peer));
            }
        }
        text
    }

    pub(super) fn port_guid(&self, port: PortId) -> Guid {
        self.topology.ports[self.topology.end_port(port)].guid
    }
}
