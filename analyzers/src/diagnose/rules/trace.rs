//! Follows one image's transmit wait to the ports that cause it.
//!
//! A port waits because the node at its cable's other end has no room. If that is an adapter, the port is
//! a root. If it is a switch, one of that switch's ports is full, and a root, or waits in turn. Without
//! forwarding tables, a waiting port is laid to the nearest root downstream.

use std::collections::VecDeque;

use arrow::array::Array;
use mad_codec::Counter;

use crate::diagnose::layout::Layout;
use model::Image;

/// A port that waits for this share of its time is held back. Bursts that meet by chance cost less.
const HELD: f32 = 0.03;
/// Congestion matters once some port waits for this share.
const SEVERE: f32 = 0.1;
/// The share of its line rate at which a port is full,
pub(super) const FULL: f32 = 0.9;
/// and at which it is a root even though other ports of its switch could account for the wait.
const BRIMFUL: f32 = 0.985;
/// A port that is full only in bursts is known by being this much busier than the rest of its switch.
pub(super) const STANDS_OUT: f32 = 1.25;

/// Why a port is taken for a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sign {
    Full,
    SlowReceiver,
    Bursts,
    /// It is only the last port on the trail that is seen to wait.
    TrailEnds,
}

#[derive(Clone, Copy)]
pub(super) struct Root {
    pub row: usize,
    pub sign: Sign,
    /// Shares of its time; NaN where unknown.
    pub load: f32,
    pub wait: f32,
}

/// The roots on one switch, and the ports that wait behind them with their waits.
pub(super) struct Tree {
    pub roots: Vec<Root>,
    pub victims: Vec<(usize, f32)>,
}

pub(super) fn trees(trace: &mut Trace<'_>) -> Vec<Tree> {
    if !trace.waits.iter().any(|&wait| wait >= SEVERE) {
        return Vec::new();
    }
    let layout = trace.layout;
    let pressed = trace.pressed();
    let rooted = pressed
        .iter()
        .map(|&node| (node, trace.roots_on(node)))
        .filter(|(_, roots)| !roots.is_empty());
    trace.grow(rooted.collect());
    // What is left leads to no root. Trails that end come before those that run in a circle.
    for ends_only in [true, false] {
        for &node in &pressed {
            let must_wait = ends_only && layout.rows_of(node).any(|row| trace.is_held(row));
            if !trace.claimed[node]
                && !must_wait
                && let Some(root) = trace.best_guess(node)
            {
                trace.grow(vec![(node, vec![root])]);
            }
        }
    }
    let is_severe = |tree: &Tree| {
        tree.roots.iter().any(|root| root.wait >= SEVERE)
            || tree.victims.iter().any(|victim| victim.1 >= SEVERE)
    };
    trace.trees.drain(..).filter(is_severe).collect()
}

/// The share of its time that each port waited; NaN where unknown.
fn waits(image: &Image) -> Vec<f32> {
    let samples = &image.samples;
    let topology = &image.topology;
    let column = samples.column(Counter::XmitWait);
    let wait = |(row, port): (usize, &model::Port)| {
        let line_bytes = topology.capacities()[row] * samples.interval_us.value(row) as f64 / 1e6;
        let share = |tick_bytes: u32| {
            (column.value(row) as f64 * f64::from(tick_bytes) / line_bytes) as f32
        };
        let is_stuck = samples.saturated.value(row) >> Counter::XmitWait.index() & 1 == 1;
        // No tick is shorter than a byte on each lane, so an unknown one still gives a lower bound.
        let (least, is_exact) = match port.tick_bytes {
            _ if column.is_null(row) || line_bytes <= 0.0 => return f32::NAN,
            Some(bytes) => (share(bytes), !is_stuck),
            None => (
                share(port.rate.map_or(1, |rate| rate.lanes.into())),
                column.value(row) == 0,
            ),
        };
        if is_exact || least >= HELD {
            least.clamp(0.0, 1.0)
        } else {
            f32::NAN
        }
    };
    topology.ports().iter().enumerate().map(wait).collect()
}

pub(super) struct Trace<'a> {
    image: &'a Image,
    layout: &'a Layout,
    waits: Vec<f32>,
    /// For each node, whether a tree has it.
    claimed: Vec<bool>,
    trees: Vec<Tree>,
}

impl<'a> Trace<'a> {
    pub fn new(image: &'a Image, layout: &'a Layout) -> Trace<'a> {
        Trace {
            image,
            layout,
            waits: waits(image),
            claimed: vec![false; image.topology.nodes().len()],
            trees: Vec::new(),
        }
    }

    /// Whether the counters would show it if this port were a root.
    pub fn can_judge(&self, row: usize) -> bool {
        let mut ports = self.feeders(self.layout.node(row)).chain([row]);
        !ports.any(|row| self.is_opaque(row))
    }

    pub fn knows_wait(&self, row: usize) -> bool {
        !self.waits[row].is_nan()
    }

    fn is_held(&self, row: usize) -> bool {
        self.waits[row] >= HELD
    }

    /// Whether a port carries traffic, and might wait without our knowing.
    fn is_opaque(&self, row: usize) -> bool {
        self.waits[row].is_nan() && self.layout.peer(row).is_some() && self.load(row) != 0.0
    }

    /// The share of its line rate that a port sent, by either end's count.
    pub fn load(&self, row: usize) -> f32 {
        let samples = &self.image.samples;
        let rate = |row: usize, counter: Counter| match samples.interval_us.value(row) {
            ..=0 => f64::NAN,
            us => samples
                .delta(row, counter)
                .map_or(f64::NAN, |bytes| bytes as f64 * 1e6 / us as f64),
        };
        let received = self
            .layout
            .peer(row)
            .map_or(f64::NAN, |peer| rate(peer, Counter::RcvBytes));
        (rate(row, Counter::XmitBytes).max(received) / self.image.topology.capacities()[row]) as f32
    }

    fn root(&self, row: usize, sign: Sign) -> Root {
        Root {
            row,
            sign,
            load: self.load(row),
            wait: self.waits[row],
        }
    }

    /// The ports that send to a node.
    fn feeders(&self, node: usize) -> impl Iterator<Item = usize> {
        self.layout
            .rows_of(node)
            .filter_map(|row| self.layout.peer(row))
    }

    /// The nodes that may have a root: the switches that a port waits for, or may, and whatever waits
    /// for an adapter.
    fn pressed(&self) -> Vec<usize> {
        let layout = self.layout;
        let held =
            (0..self.waits.len()).filter(|&row| self.is_held(row) && layout.peer(row).is_some());
        let mut is_listed = vec![false; self.claimed.len()];
        let mut is_new = |node: &usize| !std::mem::replace(&mut is_listed[*node], true);
        let mut nodes: Vec<usize> = held
            .map(|row| layout.switch_behind(row).unwrap_or(layout.node(row)))
            .filter(&mut is_new)
            .collect();
        let mut at = 0;
        while let Some(&node) = nodes.get(at) {
            let opaque = layout.rows_of(node).filter(|&row| self.is_opaque(row));
            nodes.extend(
                opaque
                    .filter_map(|row| layout.switch_behind(row))
                    .filter(&mut is_new),
            );
            at += 1;
        }
        nodes
    }

    fn roots_on(&self, node: usize) -> Vec<Root> {
        let layout = self.layout;
        let ports = layout
            .rows_of(node)
            .filter(|&row| layout.peer(row).is_some());
        let slow = ports
            .clone()
            .filter(|&row| self.is_held(row) && layout.switch_behind(row).is_none());
        let mut roots: Vec<Root> = slow.map(|row| self.root(row, Sign::SlowReceiver)).collect();
        if !layout.is_switch(node) {
            return roots;
        }
        // A full port holds back only as much as comes in through ports that wait.
        let bytes = |row: usize| f64::from(self.load(row)) * self.image.topology.capacities()[row];
        let known = |bytes: f64| if bytes.is_nan() { f64::INFINITY } else { bytes };
        let feeders = || {
            self.feeders(node)
                .filter(|&row| self.is_held(row) || self.is_opaque(row))
        };
        let is_sure = self.feeders(node).any(|row| self.is_held(row));
        let is_explained = ports
            .clone()
            .any(|row| self.is_held(row) || self.is_opaque(row));
        let unheld = ports.filter(|&row| !self.is_held(row));
        let mut full: Vec<Root> = unheld
            .map(|row| self.root(row, Sign::Full))
            .filter(|root| root.load >= FULL)
            .collect();
        full.sort_by(|a, b| b.load.total_cmp(&a.load));
        for (rank, root) in full.into_iter().enumerate() {
            let others = feeders().filter(|&row| Some(row) != layout.peer(root.row));
            let is_fed = others.map(bytes).map(known).sum::<f64>() >= bytes(root.row) / 4.0;
            if is_sure && !is_explained && rank == 0 || is_fed && root.load >= BRIMFUL {
                roots.push(root);
            }
        }
        roots
    }

    /// For a switch that ports wait for, though none of its own is full.
    fn best_guess(&self, node: usize) -> Option<Root> {
        let by_wait = |a: &usize, b: &usize| self.waits[*a].total_cmp(&self.waits[*b]);
        let waiting = self
            .feeders(node)
            .filter(|&row| self.is_held(row))
            .max_by(by_wait)?;
        let ports = self.layout.rows_of(node);
        let mut loads: Vec<Root> = ports
            .clone()
            .map(|row| self.root(row, Sign::Bursts))
            .collect();
        loads.retain(|root| !root.load.is_nan());
        loads.sort_by(|a, b| b.load.total_cmp(&a.load));
        let is_clear = !ports
            .clone()
            .any(|row| self.is_held(row) || self.is_opaque(row));
        Some(match loads[..] {
            [first, second, ..]
                if is_clear && first.load >= self.waits[waiting].max(STANDS_OUT * second.load) =>
            {
                first
            }
            _ => self.root(waiting, Sign::TrailEnds),
        })
    }

    /// Makes a tree for each node's roots, and gives each waiting port upstream to the nearest. A port that
    /// only may wait is followed last.
    fn grow(&mut self, rooted: Vec<(usize, Vec<Root>)>) {
        let mut open = VecDeque::new();
        let mut doubtful = VecDeque::new();
        for (node, roots) in rooted {
            self.claimed[node] = true;
            open.push_back((node, self.trees.len()));
            self.trees.push(Tree {
                roots,
                victims: Vec::new(),
            });
        }
        let layout = self.layout;
        loop {
            let (node, tree) = match open.pop_front() {
                Some(next) => next,
                None => match doubtful.pop_front() {
                    Some((node, _)) if self.claimed[node] => continue,
                    Some(next) => next,
                    None => return,
                },
            };
            self.claimed[node] = true;
            let inlets = layout.rows_of(node).filter(|_| layout.is_switch(node));
            for row in inlets.filter_map(|row| layout.peer(row)) {
                let before = layout.node(row);
                if self.is_held(row) {
                    if self.trees[tree].roots.iter().all(|root| root.row != row) {
                        self.trees[tree].victims.push((row, self.waits[row]));
                    }
                    if !std::mem::replace(&mut self.claimed[before], true) {
                        open.push_back((before, tree));
                    }
                } else if !self.claimed[before] && self.is_opaque(row) {
                    doubtful.push_back((before, tree));
                }
            }
        }
    }
}
