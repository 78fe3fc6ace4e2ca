//! Holding each link's two ends against each other: what one sent, the other received.
//!
//! This reveals a reading from another device whose counters are merely close. The ends are read at
//! different moments, though, so bursts make them differ too, and so do drops. A link whose ends keep
//! differing gets a wider tolerance, or its devices would be confirmed in every sweep.

use std::collections::HashMap;

use mad_codec::Counter;
use model::{Gains, PortKey, Readings, Status, Topology};

use crate::{Nanos, SECOND};

/// Management traffic between the two readings, ours included, is about this much.
const SLACK_BYTES: f64 = 4096.0;
/// The rates of a steady load agree within this share.
const TOLERANCE: f64 = 0.001;
/// The time between the ends' readings adds its share of the interval, up to this much.
const MAX_SKEW_TOLERANCE: f64 = 0.05;
/// Each disagreement widens a link's tolerance by this factor, so that a single one hides little.
const WIDENING: f64 = 4.0;
/// A link that has not needed its wider tolerance for this long loses it.
const WIDENING_LASTS: Nanos = 3600 * SECOND;

struct Widening {
    factor: f64,
    until: Nanos,
}

#[derive(Default)]
pub(super) struct LinkEnds {
    /// By the link's lesser key.
    widenings: HashMap<PortKey, Widening>,
}

impl LinkEnds {
    /// The rows at both ends of each link whose ends disagree, the worst link first.
    pub fn disagreements(
        &mut self,
        topology: &Topology,
        now: &Readings,
        last: &Readings,
        gains: &Gains,
        time: Nanos,
    ) -> Vec<[usize; 2]> {
        self.widenings.retain(|_, widening| widening.until > time);
        let sent = gains.column(Counter::XmitBytes);
        let received = gains.column(Counter::RcvBytes);
        if sent.is_empty() && received.is_empty() {
            return Vec::new();
        }
        let end = |row: usize| {
            let now = &now.ports[row];
            let last = &last.ports[row];
            let usable = now.known & last.known & !now.saturated;
            let end = End {
                sent: sent.get(row).copied().unwrap_or(0),
                received: received.get(row).copied().unwrap_or(0),
                from_us: last.at_us,
                to_us: now.at_us,
            };
            let comparable = now.status == Status::Ok
                && usable.contains(Counter::XmitBytes)
                && usable.contains(Counter::RcvBytes)
                && (end.sent | end.received) >= 0
                && end.to_us > end.from_us;
            comparable.then_some(end)
        };
        let mut links = Vec::new();
        for row in 0..topology.len() {
            let Some(peer) = topology.peer(row).filter(|&peer| peer > row) else {
                continue;
            };
            let (Some(near), Some(far)) = (end(row), end(peer)) else {
                continue;
            };
            let Some(excess) = near.excess_over_tolerance(&far) else {
                continue;
            };
            let key = topology.keys()[row].min(topology.keys()[peer]);
            let widening = self.widenings.entry(key).or_insert(Widening {
                factor: 1.0,
                until: 0,
            });
            if excess > widening.factor {
                links.push((excess / widening.factor, [row, peer]));
                widening.factor *= WIDENING;
            }
            if excess * WIDENING * WIDENING > widening.factor {
                widening.until = time + WIDENING_LASTS;
            }
        }
        links.sort_by(|a, b| b.0.total_cmp(&a.0));
        links.into_iter().map(|(_, rows)| rows).collect()
    }

    /// The link on `row` disagreed because a reading was another device's, so it is no noisier than others.
    pub fn forget(&mut self, topology: &Topology, row: usize) {
        if let Some(peer) = topology.peer(row) {
            self.widenings
                .remove(&topology.keys()[row].min(topology.keys()[peer]));
        }
    }
}

/// The bytes that one end of a link counted between two readings.
struct End {
    sent: i64,
    received: i64,
    from_us: i64,
    to_us: i64,
}

impl End {
    /// The larger of the two directions' differences, as a multiple of the usual tolerance; `None` within it.
    #[inline]
    fn excess_over_tolerance(&self, far: &End) -> Option<f64> {
        let near_us = (self.to_us - self.from_us) as f64;
        let far_us = (far.to_us - far.from_us) as f64;
        let skew_us = ((self.from_us - far.from_us).abs() + (self.to_us - far.to_us).abs()) as f64;
        let share = TOLERANCE + (skew_us / near_us).min(MAX_SKEW_TOLERANCE);
        let scale = near_us / far_us;
        let excess = |near: i64, far: i64| {
            let near = near as f64;
            let far = far as f64 * scale;
            (near - far).abs() / (SLACK_BYTES + share * near.max(far))
        };
        let excess = excess(self.sent, far.received).max(excess(self.received, far.sent));
        (excess > 1.0).then_some(excess)
    }
}
