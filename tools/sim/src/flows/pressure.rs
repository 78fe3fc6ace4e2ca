//! Back-pressure on one virtual lane.
//!
//! All flows speed up together, as round-robin arbitration lets them, and each stops at its demand.
//! A port that fills up is a root: the flows through it stop there, and queue in every port that
//! they cross before it. Such a port is blocked, and holds up all its other flows too, wherever
//! they are going, which in turn block the ports before it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::Stream;
use crate::topology::PortId;

/// A port that is offered exactly its capacity is not oversubscribed, whatever the rounding.
const TOLERANCE: f64 = 1.0 + 1e-9;

#[derive(Default)]
pub(crate) struct Equilibrium {
    /// For each port, the bytes that it sends a second.
    pub sent: Vec<f64>,
    /// Each full port, and the ports that it blocks.
    pub roots: Vec<(PortId, Vec<PortId>)>,
}

struct Filling<'a> {
    streams: &'a [Stream],
    stopped: Vec<bool>,
    /// The next three are for each port. This has the streams that cross it, and at which hop.
    crossing: Vec<Vec<(usize, usize)>>,
    rising: Vec<u32>,
    blocked: Vec<bool>,
    /// Counts only the streams that have stopped.
    outcome: Equilibrium,
}

/// `capacities` are what each port can send, in bytes a second.
pub(crate) fn settle(streams: &[Stream], capacities: &[f64]) -> Equilibrium {
    let mut crossing = vec![Vec::new(); capacities.len()];
    for (id, stream) in streams.iter().enumerate() {
        for (hop, &port) in stream.path.iter().enumerate() {
            crossing[port].push((id, hop));
        }
    }
    let mut filling = Filling {
        streams,
        stopped: vec![false; streams.len()],
        rising: crossing
            .iter()
            .map(|streams| streams.len() as u32)
            .collect(),
        crossing,
        blocked: vec![false; capacities.len()],
        outcome: Equilibrium {
            sent: vec![0.0; capacities.len()],
            roots: Vec::new(),
        },
    };
    let mut by_demand: Vec<usize> = (0..streams.len()).collect();
    by_demand.sort_by(|&a, &b| streams[a].demand.total_cmp(&streams[b].demand));
    let mut by_demand = by_demand.into_iter().peekable();

    // Ports by the rate at which they fill, whose bits sort as it does. That rate only grows as
    // streams stop, so an entry is corrected when it comes up.
    let mut ports: BinaryHeap<_> = (0..capacities.len() as u32)
        .map(|port| Reverse((0, port)))
        .collect();
    while let Some(Reverse((bits, port))) = ports.pop() {
        let noted = f64::from_bits(bits);
        let port = PortId(port);
        while let Some(id) = by_demand.next_if(|&id| streams[id].demand <= noted * TOLERANCE) {
            filling.stop(id, streams[id].demand);
        }
        if filling.rising[port] > 0 {
            let rate =
                (capacities[port] - filling.outcome.sent[port]) / f64::from(filling.rising[port]);
            if rate > noted {
                ports.push(Reverse((rate.to_bits(), port.0)))
            } else {
                filling.back_up(port, noted)
            }
        }
    }
    filling.outcome
}

impl Filling<'_> {
    fn stop(&mut self, id: usize, rate: f64) {
        if !std::mem::replace(&mut self.stopped[id], true) {
            for &port in &self.streams[id].path {
                self.rising[port] -= 1;
                self.outcome.sent[port] += rate;
            }
        }
    }

    fn back_up(&mut self, root: PortId, rate: f64) {
        let mut victims = Vec::new();
        let mut held = Vec::new();
        let mut pending = vec![root];
        self.blocked[root] = true;
        while let Some(port) = pending.pop() {
            for &(id, hop) in self.crossing[port]
                .iter()
                .filter(|(id, _)| !self.stopped[*id])
            {
                held.push(id);
                for &before in &self.streams[id].path[..hop] {
                    if !std::mem::replace(&mut self.blocked[before], true) {
                        victims.push(before);
                        pending.push(before);
                    }
                }
            }
        }
        for id in held {
            self.stop(id, rate);
        }
        self.outcome.roots.push((root, victims));
    }
}
