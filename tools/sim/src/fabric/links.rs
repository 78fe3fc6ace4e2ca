//! Port states, and the subnet managers that decide them.

use mad_codec::link::PortState;
use mad_codec::{Counter, Lid};

use super::{Attachment, Fabric};
use crate::topology::{NodeId, PortId};

impl Fabric {
    /// The state of a link that has just come up. A modelled SM takes no time to activate it.
    pub(super) fn trained_state(&self) -> PortState {
        if self.subnet.master.is_some() {
            PortState::Active
        } else {
            PortState::Init
        }
    }

    /// The port and, if it has a cable, its peer.
    pub(super) fn ends(&self, port: PortId) -> impl Iterator<Item = PortId> + use<> {
        std::iter::once(port).chain(self.topology.ports[port].peer)
    }

    pub(super) fn is_active(&self, port: PortId) -> bool {
        self.ends(port)
            .all(|end| self.ports[end].state == PortState::Active)
    }

    pub(super) fn set_state(&mut self, port: PortId, state: PortState) {
        if state.is_linked() != self.ports[port].state.is_linked() {
            self.settle_signal(port);
        }
        self.ports[port].state = state;
        self.pause_counter_rates(port, state == PortState::Down);
        self.update_capacity(port);
        self.forget_routes_over(port);
    }

    pub(super) fn update_capacity(&mut self, port: PortId) {
        let capacity = if self.is_active(port) {
            self.topology.ports[port].rate.bytes_per_second()
        } else {
            0
        };
        for end in self.ends(port) {
            self.traffic.set_capacity(self.now_ns, end, capacity);
        }
        self.flows_changed = true;
    }

    /// Brings a link up or down to match its cable and its nodes, and says whether it changed.
    pub(super) fn update_link(&mut self, port: PortId, counted: bool) -> bool {
        let ready = |end: PortId| {
            !self.ports[end].pulled && self.devices[self.topology.ports[end].node].is_running()
        };
        let up = self.ends(port).all(ready);
        if self.topology.ports[port].peer.is_none() || up == self.ports[port].state.is_linked() {
            return false;
        }
        for end in self.ends(port) {
            self.set_state(
                end,
                if up {
                    self.trained_state()
                } else {
                    PortState::Down
                },
            );
            // A modelled SM clears the bit before anyone else can see it.
            self.devices[self.topology.ports[end].node].port_changed = self.subnet.master.is_none();
            if counted && !up {
                self.add_to_counter(end, Counter::LinkDowned, 1);
            }
        }
        true
    }

    pub(super) fn update_links(&mut self, node: NodeId, counted: bool) {
        for port in self.topology.nodes[node].external_ports() {
            self.update_link(port, counted);
        }
    }

    pub(super) fn set_lid(&mut self, end_port: PortId, lid: Lid) {
        self.set_lids(end_port, lid, self.topology.ports[end_port].lmc);
    }

    /// Gives a port, and its other planes, 2^`lmc` LIDs from `lid` on.
    pub(super) fn set_lids(&mut self, end_port: PortId, lid: Lid, lmc: u8) {
        for plane in self.topology.planes(end_port) {
            self.unregister_lids(plane);
            self.topology.ports[plane].lid = lid;
            self.topology.ports[plane].lmc = lmc;
            self.register_lids(plane);
            self.ports[plane].awaited_lid = None;
            if self.subnet.master == Some(plane) {
                self.sm_lid = lid;
            }
        }
    }

    /// Makes the modelled SM at `master` the master, and lets it configure what is waiting.
    pub(super) fn start_sm(&mut self, master: PortId) {
        self.subnet.master = Some(master);
        self.subnet.standby.take_if(|standby| *standby == master);
        for port in self.topology.port_ids() {
            if let Some(lid) = self.ports[port].awaited_lid {
                self.set_lid(port, lid);
            }
            if matches!(self.ports[port].state, PortState::Init | PortState::Armed) {
                self.set_state(port, PortState::Active);
            }
        }
        for device in &mut self.devices {
            device.port_changed = false;
        }
        self.sm_lid = self.topology.ports[master].lid;
    }

    /// Says whether a real subnet manager listens at `at`. SMInfo and SA requests for that port are
    /// then delivered there, and the modelled managers stop for good, so that it becomes master.
    pub fn host_sm(&mut self, at: Attachment, listening: bool) {
        self.hosted_sms.retain(|&port| port != at.0);
        if listening {
            self.hosted_sms.push(at.0);
            self.subnet.master = None;
            self.subnet.standby = None;
        }
    }
}
