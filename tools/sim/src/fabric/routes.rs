//! Where a MAD ends up. There are no forwarding tables: a LID is reached by a shortest live path.

use std::collections::VecDeque;
use std::ops::Range;

use mad_codec::header::Header;
use mad_codec::smp::{self, Path};
use mad_codec::{Lid, Mad, opa};

use super::{Attachment, DropCause, Fabric};
use crate::topology::{NodeId, PortId};

#[derive(Clone, Copy)]
pub(super) struct Target {
    pub node: NodeId,
    /// The port by which the MAD comes in.
    pub port: PortId,
    pub hops: u16,
}

/// The ways from one attachment. Only a change between switches needs a new search, so that
/// thousands of hosts can reboot or change their LIDs one after another.
pub(super) struct Routes {
    from: Attachment,
    /// The way to each switch that has one, by node.
    switches: Vec<Option<Target>>,
    /// The ways that have been looked up, for LIDs in InfiniBand's range.
    by_lid: Vec<Option<Target>>,
}

impl Fabric {
    #[inline]
    pub(super) fn route_to_lid(&mut self, from: Attachment, lid: Lid) -> Result<Target, DropCause> {
        let known = self
            .routes
            .iter()
            .position(|routes| routes.from == from)
            .unwrap_or_else(|| {
                self.routes.push(self.explore(from));
                self.routes.len() - 1
            });
        match self.routes[known].by_lid.get(lid.0 as usize) {
            Some(&Some(target)) => Ok(target),
            _ => self.look_up(known, lid).ok_or(DropCause::Unreachable),
        }
    }

    /// Of two ports with one LID, the nearer gets it.
    fn look_up(&mut self, known: usize, lid: Lid) -> Option<Target> {
        let owners = self
            .lid_owners
            .range((lid.0, PortId(0))..=(lid.0, PortId(u32::MAX)));
        let targets = owners.filter_map(|&(_, port)| self.way_to(&self.routes[known], port));
        let nearest = targets.min_by_key(|target| target.hops)?;
        if lid.unicast().is_some() {
            let by_lid = &mut self.routes[known].by_lid;
            let at = lid.0 as usize;
            by_lid.resize(by_lid.len().max(at + 1), None);
            by_lid[at] = Some(nearest);
        }
        Some(nearest)
    }

    fn way_to(&self, routes: &Routes, end_port: PortId) -> Option<Target> {
        let node = self.topology.ports[end_port].node;
        if self.topology.nodes[node].is_switch() {
            return routes.switches[node];
        }
        if end_port == routes.from.0 {
            return Some(Target {
                node,
                port: end_port,
                hops: 0,
            });
        }
        let peer = self.topology.ports[end_port]
            .peer
            .filter(|_| self.is_active(end_port))?;
        let hops_to_peer = if peer == routes.from.0 {
            0
        } else {
            let switch = self.topology.ports[peer].node;
            routes.switches[switch]
                .filter(|_| self.devices[switch].forwards())?
                .hops
        };
        Some(Target {
            node,
            port: end_port,
            hops: hops_to_peer.saturating_add(1),
        })
    }

    /// Searches the switches breadth first.
    #[cold]
    fn explore(&self, from: Attachment) -> Routes {
        let topology = &self.topology;
        let mut switches = vec![None; topology.nodes.len()];
        let start = Target {
            node: topology.ports[from.0].node,
            port: from.0,
            hops: 0,
        };
        if topology.nodes[start.node].is_switch() {
            switches[start.node] = Some(start);
        }
        let mut frontier = VecDeque::from([start]);
        while let Some(Target { node, port, hops }) = frontier.pop_front() {
            for exit in topology.nodes[node].external_ports() {
                let Some(peer) = topology.ports[exit].peer else {
                    continue;
                };
                let next = topology.ports[peer].node;
                if switches[next].is_none()
                    && topology.nodes[next].is_switch()
                    && self.may_leave(port, exit, hops == 0).is_ok()
                    && self.is_active(exit)
                {
                    let target = Target {
                        node: next,
                        port: peer,
                        hops: hops.saturating_add(1),
                    };
                    switches[next] = Some(target);
                    frontier.push_back(target);
                }
            }
        }
        Routes {
            from,
            switches,
            by_lid: Vec::new(),
        }
    }

    /// Forgets the ways that a change of `port`'s state may have altered.
    pub(super) fn forget_routes_over(&mut self, port: PortId) {
        if self
            .ends(port)
            .all(|end| self.topology.node_of(end).is_switch())
        {
            self.routes.clear();
            return;
        }
        for end in self.ends(port) {
            self.routes.retain(|routes| routes.from.0 != end);
            self.forget_routes_to(end);
        }
    }

    fn forget_routes_to(&mut self, port: PortId) {
        for lid in self.lids_of(port) {
            for routes in &mut self.routes {
                if let Some(target) = routes.by_lid.get_mut(lid as usize) {
                    *target = None;
                }
            }
        }
    }

    /// Call it after a port has got new LIDs.
    pub(super) fn register_lids(&mut self, port: PortId) {
        for lid in self.lids_of(port) {
            self.lid_owners.insert((lid, port));
        }
        self.forget_routes_to(port);
    }

    /// Call it before a port loses its LIDs.
    pub(super) fn unregister_lids(&mut self, port: PortId) {
        for lid in self.lids_of(port) {
            self.lid_owners.remove(&(lid, port));
        }
        self.forget_routes_to(port);
    }

    fn lids_of(&self, id: PortId) -> Range<u32> {
        let port = &self.topology.ports[id];
        match self.technology().unicast(port.lid) {
            Some(Lid(base)) if self.topology.end_port(id) == id => base..base + (1 << port.lmc),
            _ => 0..0,
        }
    }

    /// A switch forwards unless it is silent. Anything else only sends, by the sender's own port.
    fn may_leave(&self, entry: PortId, exit: PortId, is_sender: bool) -> Result<(), DropCause> {
        let node = self.topology.ports[entry].node;
        match self.topology.nodes[node].is_switch() {
            true if self.devices[node].forwards() => Ok(()),
            true => Err(DropCause::Silent),
            false if is_sender && entry == exit => Ok(()),
            false => Err(DropCause::Unreachable),
        }
    }

    /// Walks a directed route: out along the initial path, noting the return path, or back along that.
    pub(super) fn route_directed(
        &self,
        from: Attachment,
        header: &Header,
        mad: &mut Mad,
    ) -> Result<Target, DropCause> {
        let hops = usize::from(header.hop_count);
        let (lids, initial_path, return_path) = match header.base_version {
            opa::VERSION => (
                opa::smp::DIRECTED_LIDS,
                opa::smp::INITIAL_PATH,
                opa::smp::RETURN_PATH,
            ),
            _ => (smp::DIRECTED_LIDS, smp::INITIAL_PATH, smp::RETURN_PATH),
        };
        if hops > Path::MAX_HOPS || lids.get(mad) != lids.max() {
            return Err(DropCause::Malformed);
        }
        let mut port = from.0;
        for hop in 1..=hops {
            let number = if header.is_response() {
                mad[return_path.start + hops + 1 - hop]
            } else {
                mad[initial_path.start + hop]
            };
            let exit = self
                .topology
                .node_of(port)
                .port(number)
                .ok_or(DropCause::Unreachable)?;
            self.may_leave(port, exit, hop == 1)?;
            let peer = self.topology.ports[exit]
                .peer
                .filter(|_| self.ports[exit].state.is_linked());
            port = peer.ok_or(DropCause::Unreachable)?;
            if !header.is_response() {
                mad[return_path.start + hop] = self.topology.ports[port].number;
            }
        }
        Ok(Target {
            node: self.topology.ports[port].node,
            port,
            hops: header.hop_count.into(),
        })
    }
}
