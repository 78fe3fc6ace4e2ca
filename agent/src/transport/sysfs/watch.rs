//! Noticing that an open port has changed. A umad descriptor tells only of its device's removal.

use mad_codec::link::PortState;

use super::{Host, HostPort, hex, state};
use crate::{Nanos, SECOND};

const FULL_DEFAULT_PKEY: u16 = 0xffff;
/// How often the whole P_Key table is read. Reading one entry may cost a command to the firmware, and a
/// full member of the default partition needs the other entries only for redirects.
const FULL_MEMBER_PERIOD: Nanos = 60 * SECOND;
/// The same for a port that is not a full member.
const OTHERS_PERIOD: Nanos = 5 * SECOND;

pub enum Change {
    /// The port has lost its link, or its device is gone.
    Down,
    /// The port's P_Keys, subnet prefix or active state have changed. This is the port as it is now.
    Reconfigured(HostPort),
}

pub struct Watch {
    host: Host,
    port: HostPort,
    looked_at: Nanos,
    read_whole_at: Nanos,
}

impl Watch {
    pub fn new(host: Host, port: HostPort, now: Nanos) -> Watch {
        Watch {
            host,
            port,
            looked_at: now,
            read_whole_at: now,
        }
    }

    /// Reads sysfs, unless it was read less than `staleness` ago.
    pub fn look(&mut self, now: Nanos, staleness: Nanos) -> Option<Change> {
        if now < self.looked_at + staleness {
            return None;
        }
        self.looked_at = now;
        let before = &self.port;
        let folder = self.host.folder(&before.device, before.number);
        let index = usize::from(before.local_port().management_pkey);
        let key = before.pkeys.get(index).copied();
        let period = if key == Some(FULL_DEFAULT_PKEY) {
            FULL_MEMBER_PERIOD
        } else {
            OTHERS_PERIOD
        };
        let key_stays = hex(folder.join(format!("pkeys/{index}"))) == key.map(u32::from);
        if key_stays && state(&folder) == before.state && now < self.read_whole_at + period {
            return None;
        }
        self.read_whole_at = now;
        let ports = self
            .host
            .candidates(Some(&before.device), Some(before.number));
        let Some(port) = ports
            .into_iter()
            .find(|port| port.guid == before.guid && port.state.is_linked())
        else {
            return Some(Change::Down);
        };
        let is_active = |port: &HostPort| port.state == PortState::Active;
        let is_same = port.pkeys == before.pkeys
            && port.subnet_prefix == before.subnet_prefix
            && is_active(&port) == is_active(before);
        self.port = port;
        (!is_same).then(|| Change::Reconfigured(self.port.clone()))
    }
}
