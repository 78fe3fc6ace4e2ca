//! What came, went, moved, was renamed or changed its rate between the sweeps of a span.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use jiff::Timestamp;
use mad_codec::Guid;
use mad_codec::link::Rate;
use model::table::Table;
use model::{Image, PortKey, Topology, notes};

use super::End;
use super::wiring::Wiring;

/// Links that flap for weeks would otherwise fill the memory.
const MOST_CHANGES: usize = 1_000_000;

struct Change {
    ts: Timestamp,
    sweep: u64,
    kind: &'static str,
    end: End,
    peer: Option<End>,
    before: Option<String>,
    after: Option<String>,
}

/// The last link that a port was seen with. It outlasts the link, since a cable that is moved is out for a while.
#[derive(Clone, Copy)]
struct LastLink {
    peer: PortKey,
    rate: Option<Rate>,
    is_up: bool,
}

struct LastNode {
    node: model::Node,
    is_present: bool,
}

/// Takes the images of a span, oldest first. The first is what the others are compared with.
#[derive(Default)]
pub struct Changes {
    topology: Option<Arc<Topology>>,
    /// The start and the id of the sweep that is being compared.
    now: (Timestamp, u64),
    links: HashMap<PortKey, LastLink>,
    nodes: HashMap<Guid, LastNode>,
    rows: Vec<Change>,
    left_out: usize,
}

impl Changes {
    pub fn add(&mut self, image: &Image) {
        let before = self.topology.replace(Arc::clone(&image.topology));
        let is_same =
            |old: &Arc<Topology>| Arc::ptr_eq(old, &image.topology) || *old == image.topology;
        if before.as_ref().is_some_and(is_same) {
            return;
        }
        self.now = (image.info.started, image.info.id);
        let new = Wiring::new(&image.topology);
        if let Some(before) = &before {
            self.compare(&Wiring::new(before), &new);
        }
        self.remember(&new);
    }

    fn remember(&mut self, wiring: &Wiring<'_>) {
        let topology = wiring.topology;
        for link in self.links.values_mut() {
            link.is_up = false;
        }
        for [a, b] in wiring.links() {
            for (row, peer) in [(a, b), (b, a)] {
                let link = LastLink {
                    peer: topology.keys()[peer],
                    rate: topology.ports()[row].rate,
                    is_up: true,
                };
                self.links.insert(topology.keys()[row], link);
            }
        }
        for node in self.nodes.values_mut() {
            node.is_present = false;
        }
        for at in devices(wiring) {
            let node = topology.nodes()[at].clone();
            let is_present = true;
            self.nodes.insert(node.guid, LastNode { node, is_present });
        }
    }

    fn push(
        &mut self,
        kind: &'static str,
        end: End,
        peer: Option<End>,
        values: [Option<String>; 2],
    ) {
        if self.rows.len() == MOST_CHANGES {
            self.left_out += 1;
            return;
        }
        let (ts, sweep) = self.now;
        let [before, after] = values;
        self.rows.push(Change {
            ts,
            sweep,
            kind,
            end,
            peer,
            before,
            after,
        });
    }

    /// A node's row stands for its links too, and shows the link of one that has only one.
    fn push_node(&mut self, kind: &'static str, wiring: &Wiring<'_>, node: usize) {
        let topology = wiring.topology;
        let links = wiring
            .rows(node)
            .iter()
            .filter_map(|&row| Some([row, wiring.link(row)?]));
        match Vec::from_iter(links)[..] {
            [[row, peer]] => self.push(
                kind,
                End::row(topology, row),
                Some(End::row(topology, peer)),
                [None, None],
            ),
            _ => self.push(kind, End::node(&topology.nodes()[node]), None, [None, None]),
        }
    }

    fn compare(&mut self, old: &Wiring<'_>, new: &Wiring<'_>) {
        let moved = self.compare_new_links(new);
        let mut present = HashSet::new();
        for at in devices(new) {
            let node = &new.topology.nodes()[at];
            present.insert(node.guid);
            let last = self.nodes.get(&node.guid);
            let old_name = last.map(|last| last.node.name.clone());
            let has_moved = || {
                new.rows(at)
                    .iter()
                    .any(|&row| moved.contains(&new.topology.keys()[row]))
            };
            if !last.is_some_and(|last| last.is_present || !new.is_switch(at) && has_moved()) {
                self.push_node("node-came", new, at);
            }
            // A name is empty until it has been read.
            if let Some(old_name) = old_name
                && old_name != node.name
                && !old_name.is_empty()
                && !node.name.is_empty()
            {
                self.push(
                    "renamed",
                    End::node(node),
                    None,
                    [Some(old_name), Some(node.name.clone())],
                );
            }
        }
        for at in devices(old).filter(|&at| !present.contains(&old.topology.nodes()[at].guid)) {
            self.push_node("node-went", old, at);
        }

        let keys = new.topology.keys();
        let links: HashSet<[PortKey; 2]> = new
            .links()
            .map(|rows| in_order(rows.map(|row| keys[row])))
            .collect();
        for rows in old.links() {
            let ends = in_order(rows.map(|row| old.topology.keys()[row]));
            let is_explained = |end: &PortKey| moved.contains(end) || !present.contains(&end.guid);
            if !links.contains(&ends) && !ends.iter().any(is_explained) {
                let [end, peer] = adapter_first(old, rows).map(|row| End::row(old.topology, row));
                self.push("link-went", end, Some(peer), [None, None]);
            }
        }
    }

    /// Lists the links that came, moved or changed their rate. Gives the ends of those that moved.
    fn compare_new_links(&mut self, new: &Wiring<'_>) -> HashSet<PortKey> {
        let topology = new.topology;
        let mut moved = HashSet::new();
        for rows in new.links() {
            let rows = adapter_first(new, rows);
            let keys = rows.map(|row| topology.keys()[row]);
            let last = keys.map(|key| self.links.get(&key).copied());
            let rate = topology.ports()[rows[0]].rate;
            let same = last[0].filter(|last| last.peer == keys[1]);
            if same.is_some_and(|same| same.is_up && same.rate == rate) {
                continue;
            }
            let nodes = keys.map(|key| self.nodes.get(&key.guid));
            let were_known = nodes.iter().all(Option::is_some);
            let were_present = nodes
                .iter()
                .all(|node| node.is_some_and(|node| node.is_present));
            let ends = rows.map(|row| End::row(topology, row));

            // The end that stayed is one whose old peer is on the node of its new one, if there is such an end.
            let stayed = (0..2)
                .filter_map(|side| Some((side, last[side]?.peer)))
                .filter(|_| same.is_none() && were_known)
                .min_by_key(|&(side, old_peer)| old_peer.guid != keys[1 - side].guid);
            if let Some((side, old_peer)) = stayed {
                let before = self
                    .nodes
                    .get(&old_peer.guid)
                    .map(|last| End::port(&last.node, old_peer.port).to_string());
                let peer = ends[1 - side].clone();
                let after = Some(peer.to_string());
                self.push("moved", ends[side].clone(), Some(peer), [before, after]);
                moved.extend(keys);
                continue;
            }
            let [end, peer] = ends;
            if were_present && !same.is_some_and(|same| same.is_up) {
                self.push("link-came", end.clone(), Some(peer.clone()), [None, None]);
            }
            if let Some(before) = same.and_then(|same| same.rate)
                && let Some(after) = rate.filter(|&rate| rate != before)
            {
                let rates = [before, after].map(|rate| Some(rate.to_string()));
                self.push("rate-changed", end, Some(peer), rates);
            }
        }
        moved
    }

    /// Oldest first.
    pub fn table(&self) -> RecordBatch {
        let mut table = Table::new(&self.rows);
        table
            .column("ts", |change| change.ts)
            .column("sweep", |change| change.sweep as i64)
            .column("kind", |change| change.kind);
        End::columns(&mut table, "", |change| Some(&change.end));
        End::columns(&mut table, "peer_", |change| change.peer.as_ref());
        table
            .column("before", |change| change.before.as_deref())
            .column("after", |change| change.after.as_deref());
        let note = (self.left_out > 0).then(|| {
            format!(
                "the last {} changes are left out; ask for a shorter span",
                self.left_out
            )
        });
        notes::add(table.finish(), note)
    }
}

/// The nodes that have a link, but for aggregation nodes.
fn devices(wiring: &Wiring<'_>) -> impl Iterator<Item = usize> {
    let nodes = wiring.nodes();
    nodes.filter(|&node| wiring.is_present(node) && !wiring.is_aggregation_node(node))
}

fn adapter_first(wiring: &Wiring<'_>, mut rows: [usize; 2]) -> [usize; 2] {
    rows.sort_by_key(|&row| wiring.is_switch(wiring.node(row)));
    rows
}

fn in_order(mut keys: [PortKey; 2]) -> [PortKey; 2] {
    keys.sort_unstable();
    keys
}
