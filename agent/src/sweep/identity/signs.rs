//! What, in a port's own counters, suggests that a reading came from another device.

use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};
use model::{Gains, Readings, Status};

use crate::Nanos;
use crate::sweep::plan::Plan;

/// A device that lacks these may answer with junk in their place, which is all that tells it from an idle
/// device that has them.
const CAST_PACKETS: CounterSet =
    CounterSet::span(Counter::UnicastXmitPackets, Counter::MulticastRcvPackets);
/// No packet is shorter.
const MIN_PACKET_BYTES: f64 = 16.0;
/// A gain of packets with any of these bits is worth holding against the line rate.
const MANY_PACKETS: i64 = -1 << 40;
/// A switch's port 0 has no link to hold its traffic against. It carries only management packets, and
/// seldom more bytes than this in a second. Every link is faster.
const MANAGEMENT_RATE: f64 = 10e6;

/// One row of a sweep's readings.
#[derive(Clone)]
pub(super) struct Snapshot {
    at_us: i64,
    narrow: CounterSet,
    values: [Option<u64>; Counter::COUNT],
}

impl Snapshot {
    pub fn of(readings: &Readings, row: usize) -> Snapshot {
        let reading = &readings.ports[row];
        Snapshot {
            at_us: reading.at_us,
            narrow: reading.narrow,
            values: Counter::ALL.map(|counter| readings.get(row, counter)),
        }
    }

    /// What `counter` has gained since `before`, negative if it fell. `None` unless both readings took it
    /// from the same field.
    pub fn gain_since(&self, before: &Snapshot, counter: Counter) -> Option<i128> {
        if self.narrow.contains(counter) != before.narrow.contains(counter) {
            return None;
        }
        Some(
            i128::from(self.values[counter.index()]?) - i128::from(before.values[counter.index()]?),
        )
    }

    pub fn fallen_since(&self, before: &Snapshot) -> CounterSet {
        let has_fallen = |&counter: &Counter| {
            self.gain_since(before, counter)
                .is_some_and(|gain| gain < 0)
        };
        Counter::ALL.into_iter().filter(has_fallen).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.values.iter().all(Option::is_none)
    }

    /// Whether the port on `row` has sent or received more since `before` than its link can carry.
    pub fn outruns_link(&self, before: &Snapshot, plan: &Plan, row: usize, slack: Nanos) -> bool {
        let gain = |counter: Counter| self.gain_since(before, counter).unwrap_or(0);
        let words = gain(Counter::XmitBytes).max(gain(Counter::RcvBytes));
        let packets = CAST_PACKETS.iter().map(gain).max().unwrap_or(0);
        let bytes = words as f64 * f64::from(plan.topology.ports()[row].word_bytes);
        let bytes = bytes.max(packets as f64 * MIN_PACKET_BYTES);
        let capacity = if plan.topology.keys()[row].port == 0 {
            MANAGEMENT_RATE
        } else {
            plan.topology.capacities()[row]
        };
        exceeds_line_rate(bytes, capacity, self.at_us - before.at_us, slack)
    }
}

pub(super) fn error_counters() -> impl Iterator<Item = Counter> {
    Counter::ALL
        .into_iter()
        .filter(|counter| counter.unit() == Unit::Errors)
}

/// Whether a link could not carry `bytes` between two readings, either of which may have waited `slack`.
#[inline]
fn exceeds_line_rate(bytes: f64, bytes_per_second: f64, interval_us: i64, slack: Nanos) -> bool {
    bytes * 1e6 > bytes_per_second * (interval_us + (slack / 1000) as i64) as f64
}

/// The rows, in order, that were read and are worth a closer look: a first reading, a fall, data above the
/// line rate, or any change of an error counter. This works a column at a time, since nearly all rows pass.
pub(super) fn rows_to_examine(
    plan: &Plan,
    now: &Readings,
    last: &Readings,
    gains: &Gains,
    slack: Nanos,
) -> Vec<usize> {
    let zeros = vec![0; now.ports.len()];
    let column = |counter: Counter| match gains.column(counter) {
        [] => &zeros,
        column => column,
    };
    let traffic = column(Counter::XmitBytes)
        .iter()
        .zip(column(Counter::RcvBytes));
    let traffic = traffic.zip(plan.topology.capacities());
    let readings = now.ports.iter().zip(&last.ports).zip(gains.odd());

    let mut rows = Vec::new();
    for (row, (((now, last), odd), ((&sent, &received), &capacity))) in
        readings.zip(traffic).enumerate()
    {
        let too_fast = exceeds_line_rate(
            sent.max(received) as f64,
            capacity.max(MANAGEMENT_RATE),
            now.at_us - last.at_us,
            slack,
        );
        if odd || too_fast || last.known.is_empty() {
            rows.push(row);
        }
    }
    for counter in CAST_PACKETS.iter() {
        let gains = gains.column(counter);
        if gains.iter().fold(0, |any, gain| any | gain) & MANY_PACKETS != 0 {
            rows.extend((0..gains.len()).filter(|&row| gains[row] & MANY_PACKETS != 0));
        }
    }
    for counter in error_counters() {
        let changed = gains
            .column(counter)
            .iter()
            .enumerate()
            .filter(|(_, gain)| **gain != 0);
        rows.extend(changed.map(|(row, _)| row));
    }
    rows.retain(|&row| now.ports[row].status == Status::Ok);
    rows.sort_unstable();
    rows.dedup();
    rows
}
