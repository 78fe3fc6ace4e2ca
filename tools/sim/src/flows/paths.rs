//! Routing. A flow takes the least loaded of some shortest paths, and keeps it until it breaks.

use std::collections::{HashMap, VecDeque};

use super::Stream;
use crate::topology::{NodeId, PortId, Topology};

/// A large fat tree has hundreds of shortest paths between two hosts, too many to try for each flow.
const CANDIDATES: usize = 32;
const UNREACHED: u8 = u8::MAX;

pub(crate) struct Router<'a> {
    topology: &'a Topology,
    /// For each port, what its link can carry at best; 0 unless it is active. Routing does not see
    /// that a link has become slow.
    nominal: &'a [f64],
    load: Vec<f64>,
    /// For a flow's last switch, each switch's distance from it.
    distances: HashMap<NodeId, Vec<u8>>,
}

impl<'a> Router<'a> {
    /// Finds paths for the streams that lack a working one.
    pub fn route(topology: &'a Topology, nominal: &'a [f64], streams: &mut [Stream], seed: u64) {
        let mut router =
            Router { topology, nominal, load: vec![0.0; nominal.len()], distances: HashMap::new() };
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
        stream.path.iter().for_each(|&port| self.load[port] += stream.demand);
    }

    fn best_path(&mut self, stream: &Stream, random: &mut fastrand::Rng) -> Option<Vec<PortId>> {
        let (topology, nominal) = (self.topology, self.nominal);
        let last_port = topology.ports[stream.to].peer.filter(|&port| nominal[port] > 0.0)?;
        if last_port == stream.from {
            return Some(vec![stream.from]);
        }
        let (first, last) =
            (next_switch(topology, nominal, stream.from)?, next_switch(topology, nominal, stream.to)?);
        let distances = self.distances.entry(last).or_insert_with(|| distances_from(topology, nominal, last));

        let walk = |_| {
            let (mut node, mut path) = (first, vec![stream.from]);
            while node != last {
                let exits = topology.nodes[node].external_ports();
                let skipped = random.usize(..usize::from(topology.nodes[node].port_count));
                let mut exits = exits.skip(skipped).chain(topology.nodes[node].external_ports());
                let nearer = |port| {
                    let next = next_switch(topology, nominal, port)?;
                    (distances[next] < distances[node]).then_some((port, next))
                };
                let exit;
                (exit, node) = exits.find_map(nearer)?;
                path.push(exit);
            }
            Some(path)
        };
        // The fourth power makes the fullest link count most, and lets the others break ties.
        let strain = |&port: &PortId| ((self.load[port] + stream.demand) / nominal[port]).powi(4);
        let costed = (0..CANDIDATES).map_while(walk).map(|path| (path.iter().map(strain).sum::<f64>(), path));
        let (_, mut path) = costed.min_by(|a, b| a.0.total_cmp(&b.0))?;
        path.push(last_port);
        Some(path)
    }
}

/// The switch at the far end of an active link.
fn next_switch(topology: &Topology, nominal: &[f64], port: PortId) -> Option<NodeId> {
    let peer = topology.ports[port].peer.filter(|_| nominal[port] > 0.0)?;
    topology.node_of(peer).is_switch().then_some(topology.ports[peer].node)
}

fn distances_from(topology: &Topology, nominal: &[f64], start: NodeId) -> Vec<u8> {
    let mut distances = vec![UNREACHED; topology.nodes.len()];
    distances[start] = 0;
    let mut frontier = VecDeque::from([start]);
    while let Some(node) = frontier.pop_front() {
        for next in
            topology.nodes[node].external_ports().filter_map(|port| next_switch(topology, nominal, port))
        {
            if distances[node].saturating_add(1) < distances[next] {
                distances[next] = distances[node] + 1;
                frontier.push_back(next);
            }
        }
    }
    distances
}
