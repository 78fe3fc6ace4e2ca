//! Each switch's tier and pod.
//!
//! The switches with many adapters are leaves, and the distance from them gives the other tiers. Distance
//! alone would put a leaf with few hosts above the spines, so what joins nothing is folded back down.

use std::cmp::Reverse;

use super::names::natural_order;
use super::sets::{DisjointSets, most_common};
use super::wiring::Wiring;

/// No real tree has more.
const MOST_TIERS: usize = 5;
const UNREACHED: usize = usize::MAX;

struct Levels<'a> {
    wiring: &'a Wiring<'a>,
    /// The switches that each switch has cables to, once each.
    neighbours: Vec<Vec<usize>>,
    /// The adapter ports that each switch has cables to.
    adapters: Vec<usize>,
    /// The hops from the nearest switch that is surely a leaf.
    levels: Vec<usize>,
}

/// Each node's tier. `leaves` are those that the user has named, if any. Where the fabric is no tree, the
/// switches with adapters are tier 1 and the others have none.
pub(super) fn infer(wiring: &Wiring<'_>, leaves: Option<Vec<usize>>) -> Vec<Option<u8>> {
    let levels = Levels::new(wiring, leaves);
    let mut tiers = levels.tiers();
    if !is_tree(wiring, &tiers, &pods(wiring, &tiers)) {
        for switch in wiring.switches() {
            tiers[switch] = (levels.adapters[switch] > 0).then_some(1);
        }
    }
    for node in wiring.nodes().filter(|&node| wiring.is_adapter(node)) {
        tiers[node] = Some(0);
    }
    tiers
}

/// The switches with more than half as many adapters as the typical adapter's switch has.
fn sure_leaves(adapters: &[usize]) -> Vec<usize> {
    let mut sizes = adapters.to_vec();
    sizes.sort_unstable();
    let total: usize = sizes.iter().sum();
    let mut below = 0;
    let typical = sizes.into_iter().find(|size| {
        below += size;
        2 * below > total
    });
    let is_leaf = |&node: &usize| typical.is_some_and(|typical| 2 * adapters[node] > typical);
    (0..adapters.len()).filter(is_leaf).collect()
}

impl<'a> Levels<'a> {
    fn new(wiring: &'a Wiring<'a>, leaves: Option<Vec<usize>>) -> Levels<'a> {
        let count = wiring.nodes().len();
        let mut neighbours = vec![Vec::new(); count];
        let mut adapters = vec![0; count];
        for switch in wiring.switches() {
            for other in wiring.neighbours(switch) {
                if wiring.is_adapter(other) {
                    adapters[switch] += 1;
                } else if wiring.is_switch(other) && other != switch {
                    neighbours[switch].push(other);
                }
            }
            neighbours[switch].sort_unstable();
            neighbours[switch].dedup();
        }

        let mut queue = leaves.unwrap_or_else(|| sure_leaves(&adapters));
        let mut levels = vec![UNREACHED; count];
        for &leaf in &queue {
            levels[leaf] = 0;
        }
        let mut next = 0;
        while let Some(&switch) = queue.get(next) {
            next += 1;
            for &other in &neighbours[switch] {
                if levels[other] == UNREACHED {
                    levels[other] = levels[switch] + 1;
                    queue.push(other);
                }
            }
        }
        Levels {
            wiring,
            neighbours,
            adapters,
            levels,
        }
    }

    fn at(&self, level: usize) -> impl Iterator<Item = usize> {
        let switches = self.wiring.switches();
        switches.filter(move |&switch| self.levels[switch] == level)
    }

    fn neighbours_at(&self, switch: usize, level: usize) -> impl Iterator<Item = usize> {
        let neighbours = self.neighbours[switch].iter().copied();
        neighbours.filter(move |&other| self.levels[other] == level)
    }

    fn is_dead_end(&self, switch: usize) -> bool {
        let mut further = self.neighbours_at(switch, self.levels[switch] + 1);
        further.next().is_none()
    }

    /// Whether a switch at level 2 has most of its neighbours in common with some leaf.
    fn is_cabled_like_a_leaf(&self, switch: usize) -> bool {
        let own = &self.neighbours[switch];
        let is_alike = |leaf: usize| {
            let theirs = &self.neighbours[leaf];
            let shared = own.iter().filter(|each| theirs.binary_search(each).is_ok());
            2 * shared.count() > own.len().max(theirs.len())
        };
        let mut spines = self.neighbours_at(switch, 1).take(2);
        spines.any(|spine| self.neighbours_at(spine, 0).any(is_alike))
    }

    /// Splits level 2 into the leaves that have few hosts or none, and the cores.
    fn leaves_and_cores(&self) -> (Vec<usize>, Vec<usize>) {
        let mut pods = DisjointSets::new(self.levels.len());
        for spine in self.at(1) {
            for leaf in self.neighbours_at(spine, 0) {
                pods.join(spine, leaf);
            }
        }
        let mut leaves = Vec::new();
        let mut cores = Vec::new();
        let mut has_joined_pods = false;
        for switch in self.at(2) {
            let mut below = self.neighbours_at(switch, 1).map(|spine| pods.find(spine));
            let first = below.next();
            let joins_pods = below.any(|pod| Some(pod) != first);
            has_joined_pods |= joins_pods;
            let is_leaf = !joins_pods
                && self.is_dead_end(switch)
                && (self.adapters[switch] > 0 || self.is_cabled_like_a_leaf(switch));
            if is_leaf {
                leaves.push(switch);
            } else {
                cores.push(switch);
            }
        }
        // A single switch that joins nothing makes no tier, and nor does a single leaf.
        if !has_joined_pods && (cores.len() < 2 || self.at(0).count() < 2) {
            cores.clear();
        }
        (leaves, cores)
    }

    /// The last level that joins leaves which the levels below it leave apart.
    fn top(&self) -> usize {
        let mut joined = DisjointSets::new(self.levels.len());
        let mut top = 1;
        for level in 1..MOST_TIERS {
            for switch in self.at(level) {
                let below = Vec::from_iter(self.neighbours_at(switch, level - 1));
                for pair in below.windows(2) {
                    if joined.join(pair[0], pair[1]) {
                        top = level;
                    }
                }
                joined.join(switch, below[0]);
            }
        }
        top
    }

    fn tiers(&self) -> Vec<Option<u8>> {
        let (leaves, cores) = self.leaves_and_cores();
        let top = self.top().max(if cores.is_empty() { 1 } else { 2 });
        let leaves_of = |switch: usize| self.neighbours_at(switch, 0).count();
        let most_leaves = self.at(1).map(leaves_of).max().unwrap_or(0);
        let mut tiers = vec![None; self.levels.len()];
        for switch in self.wiring.switches() {
            let level = self.levels[switch];
            let ends_in_hosts = || self.adapters[switch] > 0 && self.is_dead_end(switch);
            let height = match level {
                UNREACHED | 2 => None,
                // With one leaf, or far fewer than a spine has, this is a small switch that hangs from leaves.
                1 if ends_in_hosts() && leaves_of(switch) <= (most_leaves / 2).clamp(1, 2) => {
                    Some(0)
                }
                _ if level <= top => Some(level),
                _ if ends_in_hosts() && level <= 2 * top => Some(0),
                _ => (2 * top).checked_sub(level),
            };
            tiers[switch] = height.map(|height| height as u8 + 1);
        }
        for (switches, tier) in [(leaves, 1), (cores, 3)] {
            for switch in switches {
                tiers[switch] = Some(tier);
            }
        }
        tiers
    }
}

/// Whether nearly all switches have a tier, and nearly all cables between them go from one tier to another.
/// The spines of different pods may be cabled to each other, as in Dragonfly+, if nothing is above them.
pub(super) fn is_tree(wiring: &Wiring<'_>, tiers: &[Option<u8>], pods: &[Option<u32>]) -> bool {
    let has_two_tiers = tiers.iter().max() == Some(&Some(2));
    let mut cables = 0;
    let mut sideways = 0;
    let mut leaf_cables = 0;
    let mut leaf_sideways = 0;
    for switch in wiring.switches() {
        for other in wiring.neighbours(switch) {
            if !wiring.is_switch(other) || other <= switch {
                continue;
            }
            let is_global =
                has_two_tiers && tiers[switch] == Some(2) && pods[switch] != pods[other];
            let is_sideways = tiers[switch] == tiers[other] && !is_global;
            cables += 1;
            sideways += usize::from(is_sideways);
            if tiers[switch] == Some(1) || tiers[other] == Some(1) {
                leaf_cables += 1;
                leaf_sideways += usize::from(is_sideways);
            }
        }
    }
    let unplaced = wiring.switches().filter(|&switch| tiers[switch].is_none());
    5 * sideways <= cables
        && 5 * leaf_sideways <= leaf_cables
        && 5 * unplaced.count() <= wiring.switches().count()
}

/// The pod of each leaf and spine, from 0 in the order of the leaves' names. Leaves and spines take the pod
/// of most of their neighbours in turn, so that one wrong cable does not make two pods one.
pub(super) fn pods(wiring: &Wiring<'_>, tiers: &[Option<u8>]) -> Vec<Option<u32>> {
    let of_tier = |tier: u8| wiring.switches().filter(move |&at| tiers[at] == Some(tier));
    let mut leaves = Vec::from_iter(of_tier(1));
    let nodes = wiring.topology.nodes();
    leaves.sort_by_cached_key(|&leaf| (natural_order(&nodes[leaf].name), nodes[leaf].guid));
    let mut pods = vec![None; tiers.len()];
    for (rank, &leaf) in (0..).zip(&leaves) {
        pods[leaf] = Some(rank);
    }
    for spine in of_tier(2) {
        let below = wiring.neighbours(spine).filter(|&at| tiers[at] == Some(1));
        pods[spine] = below.filter_map(|leaf| pods[leaf]).min();
    }
    for (tier, voters) in [(1, 2), (2, 1), (1, 2)] {
        for switch in of_tier(tier) {
            let neighbours = wiring.neighbours(switch);
            let neighbours = neighbours.filter(|&other| tiers[other] == Some(voters));
            let votes = neighbours.filter_map(|other| pods[other]).map(Reverse);
            pods[switch] = most_common(votes).map(|(Reverse(pod), _)| pod);
        }
    }
    let mut used = Vec::from_iter(pods.iter().flatten().copied());
    used.sort_unstable();
    used.dedup();
    for pod in pods.iter_mut().flatten() {
        *pod = used.partition_point(|other| other < pod) as u32;
    }
    pods
}
