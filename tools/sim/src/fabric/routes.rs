//! Where a MAD ends up. There are no forwarding tables: a LID is reached by a shortest live path.

use std::collections::{HashMap, VecDeque};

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

pub(super) struct Routes {
    from: Attachment,
    by_lid: Vec<Option<Target>>,
    /// Omni-Path's LIDs beyond InfiniBand's range, which are few and far apart.
    by_long_lid: HashMap<Lid, Target>,
}

impl Fabric {
    #[inline]
    pub(super) fn route_to_lid(&mut self, from: Attachment, lid: Lid) -> Result<Target, DropCause> {
        let known = self.routes.iter().position(|routes| routes.from == from).unwrap_or_else(|| {
            self.routes.push(self.explore(from));
            self.routes.len() - 1
        });
        let Routes { by_lid, by_long_lid, .. } = &self.routes[known];
        by_lid
            .get(lid.0 as usize)
            .copied()
            .flatten()
            .or_else(|| by_long_lid.get(&lid).copied())
            .ok_or(DropCause::Unreachable)
    }

    /// Searches breadth first, so that the nearer of two ports with one LID gets it.
    #[cold]
    fn explore(&self, from: Attachment) -> Routes {
        let topology = &self.topology;
        let (mut by_lid, mut by_long_lid) = (Vec::new(), HashMap::new());
        let mut seen = vec![false; topology.ports.len()];
        seen[from.0] = true;
        let mut frontier = VecDeque::from([(from.0, 0u16)]);
        while let Some((port, hops)) = frontier.pop_front() {
            let (node, end) = (topology.ports[port].node, &topology.ports[topology.end_port(port)]);
            if let Some(Lid(base)) = end.lid.unicast() {
                let lids = base as usize..base as usize + (1 << end.lmc);
                by_lid.resize(by_lid.len().max(lids.end), None);
                for entry in &mut by_lid[lids] {
                    entry.get_or_insert(Target { node, port, hops });
                }
            } else if let Some(lid) = topology.technology.unicast(end.lid) {
                by_long_lid.entry(lid).or_insert(Target { node, port, hops });
            }
            for exit in topology.nodes[node].external_ports() {
                if self.may_leave(port, exit, hops == 0).is_ok()
                    && let Some(peer) = topology.ports[exit].peer
                    && self.is_active(exit)
                    && !std::mem::replace(&mut seen[topology.end_port(peer)], true)
                {
                    frontier.push_back((peer, hops.saturating_add(1)));
                }
            }
        }
        Routes { from, by_lid, by_long_lid }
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
            opa::VERSION => (opa::smp::DIRECTED_LIDS, opa::smp::INITIAL_PATH, opa::smp::RETURN_PATH),
            _ => (smp::DIRECTED_LIDS, smp::INITIAL_PATH, smp::RETURN_PATH),
        };
        if hops > Path::MAX_HOPS || lids.get(mad) != lids.max() {
            return Err(DropCause::Malformed);
        }
        let mut port = from.0;
        for hop in 1..=hops {
            let number = match header.is_response() {
                true => mad[return_path.start + hops + 1 - hop],
                false => mad[initial_path.start + hop],
            };
            let exit = self.topology.node_of(port).port(number).ok_or(DropCause::Unreachable)?;
            self.may_leave(port, exit, hop == 1)?;
            let peer = self.topology.ports[exit].peer.filter(|_| self.ports[exit].state.is_linked());
            port = peer.ok_or(DropCause::Unreachable)?;
            if !header.is_response() {
                mad[return_path.start + hop] = self.topology.ports[port].number;
            }
        }
        Ok(Target { node: self.topology.ports[port].node, port, hops: header.hop_count.into() })
    }
}
