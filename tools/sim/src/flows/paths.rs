//! Routing. A flow takes the least loaded of some shortest paths, and keeps it until it breaks.

use std::collections::{HashMap, VecDeque};

use super::Stream;
use crate::topology::{NodeId, PortId, Topology};

/// A large fat tree has hundreds of shortest paths between two hosts, too many to try for each flow.
const CANDIDATES: usize = 32;
const UNREACHED: u8 = u8::MAX;

/// For each node, its ports that lead to a switch over an active link, and that switch.
type Exits = Vec<Vec<(PortId, NodeId)>>;

pub(crate) struct Router<'a> {
    topology: &'a Topology,
    /// For each port, what its link can carry at best; 0 unless it is active. Routing does not see
    /// that a link has become slow.
    nominal: &'a [f64],
    exits: Exits,
    load: Vec<f64>,
    /// For a flow's last switch, each switch's distance from it.
    distances: HashMap<NodeId, Vec<u8>>,
}

impl<'a> Router<'a> {
    /// Finds paths for the streams that lack a working one.
    pub fn route(topology: &'a Topology, nominal: &'a [f64], streams: &mut [Stream], seed: u64) {
        let exit = |port: PortId| {
            let peer = topology.ports[port].peer.filter(|_| nominal[port] > 0.0)?;
            topology
                .node_of(peer)
                .is_switch()
                .then_some((port, topology.ports[peer].node))
        };
        let exits = topology
            .nodes
            .iter()
            .map(|node| node.external_ports().filter_map(exit).collect())
            .collect();
        let load = vec![0.0; nominal.len()];
        let mut router = Router {
            topology,
            nominal,
            exits,
            load,
            distances: HashMap::new(),
        };
        let mut random = fastrand::Rng::with_seed(seed);
        for stream in streams.iter_mut() {
            if stream.path.iter().any(|&port| nominal[port] == 0.0) {
                stream.path.clear();
            }
            router.book(stream);
        }
        for stream in streams.iter_mut().filter(|stream| stream.path.is_empty()) {
            stream.path = router.best_path(stream, &mut random).unwrap_or_default();
            router.book(stream);
        }
    }

    fn book(&mut self, stream: &Stream) {
        for &port in &stream.path {
            self.load[port] += stream.demand;
        }
    }

    fn switch_of(&self, host: PortId) -> Option<NodeId> {
        let exits = &self.exits[self.topology.ports[host].node];
        exits
            .iter()
            .find(|&&(port, _)| port == host)
            .map(|&(_, switch)| switch)
    }

    fn best_path(&mut self, stream: &Stream, random: &mut fastrand::Rng) -> Option<Vec<PortId>> {
        let last_port = self.topology.ports[stream.to]
            .peer
            .filter(|&port| self.nominal[port] > 0.0)?;
        if last_port == stream.from {
            return Some(vec![stream.from]);
        }
        let first = self.switch_of(stream.from)?;
        let last = self.switch_of(stream.to)?;
        let distances = self
            .distances
            .entry(last)
            .or_insert_with(|| distances_from(&self.exits, last));

        let mut nearer: Vec<(PortId, NodeId)> = Vec::new();
        let walk = |_| {
            let mut node = first;
            let mut path = vec![stream.from];
            while node != last {
                nearer.clear();
                nearer.extend(
                    self.exits[node]
                        .iter()
                        .filter(|&&(_, next)| distances[next] < distances[node]),
                );
                let &(exit, next) = random.choice(&nearer)?;
                path.push(exit);
                node = next;
            }
            Some(path)
        };
        // The fourth power makes the fullest link count most, and lets the others break ties.
        let strain =
            |&port: &PortId| ((self.load[port] + stream.demand) / self.nominal[port]).powi(4);
        let costed = (0..CANDIDATES)
            .map_while(walk)
            .map(|path| (path.iter().map(strain).sum::<f64>(), path));
        let (_, mut path) = costed.min_by(|a, b| a.0.total_cmp(&b.0))?;
        path.push(last_port);
        Some(path)
    }
}

fn distances_from(exits: &Exits, start: NodeId) -> Vec<u8> {
    let mut distances = vec![UNREACHED; exits.len()];
    distances[start] = 0;
    let mut frontier = VecDeque::from([start]);
    while let Some(node) = frontier.pop_front() {
        let distance = distances[node].saturating_add(1);
        for &(_, next) in &exits[node] {
            if distance < distances[next] {
                distances[next] = distance;
                frontier.push_back(next);
            }
        }
    }
    distances
}
