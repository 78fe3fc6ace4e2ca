//! Directed routes from the local port, around whatever has failed.

use std::collections::VecDeque;

use mad_codec::smp::Path;

use super::map::{End, Map};
use crate::Nanos;

impl Map {
    /// Whether an SMP can leave by this port.
    pub fn forwards(&self, end: End) -> bool {
        self.node(end).is_switch() || self.local == Some(end)
    }

    pub fn is_local(&self, end: End) -> bool {
        self.local == Some(self.owner(end))
    }

    /// The neighbour's port through which an SMP reaches `end`.
    fn upstream(&self, end: End) -> Option<End> {
        match self.node(end).is_switch() {
            _ if self.is_local(end) => None,
            true => self.node(end).via,
            false => self[end].live_peer().filter(|&peer| self.forwards(peer) && !self.is_mute(peer)),
        }
    }

    /// The ports by which an SMP for `end` leaves each node, the last first.
    pub fn hops(&self, end: End) -> impl Iterator<Item = End> {
        std::iter::successors(self.upstream(end), |&hop| self.upstream(hop)).take(Path::MAX_HOPS)
    }

    pub fn is_reachable(&self, end: End) -> bool {
        self.is_local(self.hops(end).last().unwrap_or(end))
    }

    pub fn path(&self, end: End) -> Option<Path> {
        let mut ports: Vec<u8> = self.hops(end).map(|hop| hop.port).collect();
        ports.reverse();
        Path::from_ports(&ports).filter(|_| self.is_reachable(end))
    }

    /// Finds each switch's shortest route anew, if anything has changed. A mute switch gets one but
    /// carries none, and a blocked link is the last resort.
    pub fn reroute(&mut self, now: Nanos) {
        let Some(local) = self.local.filter(|_| self.routes_stale) else { return };
        self.nodes.iter_mut().for_each(|node| node.via = None);
        let (mut open, mut doubtful) = (VecDeque::new(), VecDeque::new());
        let mut reached = Some(local);
        loop {
            if let Some(end) = reached.take().filter(|&end| end == local || !self.is_mute(end)) {
                let node = self.node(end);
                let exits = if node.is_switch() {
                    1..node.ports.len()
                } else {
                    end.port.into()..usize::from(end.port) + 1
                };
                for exit in exits.map(|port| end.at(port as u8)) {
                    if self[exit].blocked { &mut doubtful } else { &mut open }.push_back(exit);
                }
            }
            let Some(exit) = open.pop_front().or_else(|| doubtful.pop_front()) else { break };
            let unrouted = |&peer: &End| self.node(peer).is_switch() && self.node(peer).via.is_none();
            reached = self[exit].live_peer().filter(|peer| unrouted(peer) && !self.is_local(*peer));
            if let Some(peer) = reached {
                self.node_mut(peer).via = Some(exit);
            }
        }
        self.note_cut_off(local, now);
        self.routes_stale = false;
        self.version += 1;
    }

    /// Unlike a route, a cable leads through mute switches: what is behind them is still there.
    fn note_cut_off(&mut self, local: End, now: Nanos) {
        let mut cabled = vec![false; self.nodes.len()];
        let mut open = vec![local];
        while let Some(end) = open.pop() {
            if !std::mem::replace(&mut cabled[end.node as usize], true) {
                open.extend(self.node(end).ports.iter().filter_map(|port| port.live_peer()));
            }
        }
        for (node, cabled) in self.nodes.iter_mut().zip(cabled) {
            node.cut_off_at = node.cut_off_at.or(Some(now)).filter(|_| !cabled);
        }
    }
}
