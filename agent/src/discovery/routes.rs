//! Directed routes from the local port, around whatever has failed.

use std::collections::VecDeque;

use mad_codec::smp::Path;

use super::Discovery;
use super::map::{End, Map};
use crate::{MILLISECOND, Nanos};

/// Routes to nodes that are probably dead are looked for no more often.
const REROUTE_SPACING: Nanos = 100 * MILLISECOND;

impl Discovery {
    /// How many links of the last topology lead on from further away than a directed route can reach.
    pub fn links_too_far_away(&self) -> usize {
        self.too_deep_logged
    }

    /// Warns when links are found whose other ends no directed route can reach.
    pub(super) fn log_links_too_far_away(&mut self) {
        let map = &self.map;
        let is_too_far = |&end: &End| {
            map[end].peer.is_none()
                && map[end].state().is_linked()
                && map.hops(end).count() == Path::MAX_HOPS
        };
        let ends: Vec<End> = map.ends().filter(is_too_far).collect();
        if std::mem::replace(&mut self.too_deep_logged, ends.len()) != ends.len()
            && let Some(&first) = ends.first()
        {
            tracing::warn!(
                "the fabric is deeper than a directed route can reach: {} link(s) lead on from {} hops away, the \
                 first from {}/{}, and what lies beyond them is not seen; run madsweep on a host nearer to \
                 them, or use --discover sa",
                ends.len(),
                Path::MAX_HOPS,
                map.node(first).info.guid,
                first.port
            );
        }
    }
}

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
            false => self[end]
                .live_peer()
                .filter(|&peer| self.forwards(peer) && !self.is_sma_silent(peer)),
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

    /// Whether nothing is known to have broken the route to a switch.
    pub fn has_working_route(&self, end: End) -> bool {
        let mut next = end;
        for hop in self.hops(end) {
            let leads_on = self[hop]
                .live_peer()
                .is_some_and(|peer| peer.node == next.node);
            if !leads_on || self[hop].blocked || self.is_sma_silent(hop) {
                return false;
            }
            next = hop;
        }
        self.is_local(next)
    }

    pub fn prefer_other_routes(&mut self) {
        self.routes_stale = true;
        self.routes_suspect = true;
    }

    /// Reroutes if the route to `end` needs it. Rerouting visits every link, so doing that after each of
    /// the thousands of changes in a mass failure would take minutes.
    pub fn update_route_to(&mut self, end: End, now: Nanos) {
        let is_silent = self.is_sma_silent(end) || self.is_pma_silent(end);
        let is_worth_it = !is_silent || now >= self.rerouted_at + REROUTE_SPACING;
        if self.routes_suspect || self.routes_stale && is_worth_it && !self.has_working_route(end) {
            self.reroute(now);
        }
    }

    /// Whether an SMP that leaves by this port will probably be lost.
    fn is_doubtful(&self, exit: End) -> bool {
        let port = &self[exit];
        port.blocked || port.may_be_down || port.peer.is_some_and(|peer| self[peer].may_be_down)
    }

    /// Finds each switch's shortest route anew, if anything has changed. A silent switch gets one but
    /// carries none. A doubtful link, or a switch whose PMA is silent, is the last resort.
    pub fn reroute(&mut self, now: Nanos) {
        let Some(local) = self.local.filter(|_| self.routes_stale) else {
            return;
        };
        for node in &mut self.nodes {
            node.via = None;
        }
        let mut open = VecDeque::new();
        let mut doubtful = VecDeque::new();
        let mut reached = Some(local);
        loop {
            if let Some(end) = reached
                .take()
                .filter(|&end| end == local || !self.is_sma_silent(end))
            {
                let node = self.node(end);
                let exits = if node.is_switch() {
                    1..node.ports.len()
                } else {
                    end.port.into()..usize::from(end.port) + 1
                };
                let is_silent = self.is_pma_silent(end);
                for exit in exits.map(|port| end.at(port as u8)) {
                    let queue = if is_silent || self.is_doubtful(exit) {
                        &mut doubtful
                    } else {
                        &mut open
                    };
                    queue.push_back(exit);
                }
            }
            let Some(exit) = open.pop_front().or_else(|| doubtful.pop_front()) else {
                break;
            };
            let unrouted =
                |&peer: &End| self.node(peer).is_switch() && self.node(peer).via.is_none();
            reached = self[exit]
                .live_peer()
                .filter(|peer| unrouted(peer) && !self.is_local(*peer));
            if let Some(peer) = reached {
                self.node_mut(peer).via = Some(exit);
            }
        }
        self.note_cut_off(local, now);
        self.routes_stale = false;
        self.routes_suspect = false;
        self.rerouted_at = now;
        self.version += 1;
    }

    /// Unlike a route, a cable leads through silent switches: what is behind them is still there.
    fn note_cut_off(&mut self, local: End, now: Nanos) {
        let mut cabled = vec![false; self.nodes.len()];
        let mut open = vec![local];
        while let Some(end) = open.pop() {
            if !std::mem::replace(&mut cabled[end.node as usize], true) {
                open.extend(
                    self.node(end)
                        .ports
                        .iter()
                        .filter_map(|port| port.live_peer()),
                );
            }
        }
        for (node, cabled) in self.nodes.iter_mut().zip(cabled) {
            node.cut_off_at = node.cut_off_at.or(Some(now)).filter(|_| !cabled);
        }
    }
}
