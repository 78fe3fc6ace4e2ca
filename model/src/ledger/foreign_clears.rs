//! Flagging the deltas of a port that another tool keeps clearing.
//!
//! A counter that is cleared and passes its old value before the next reading shows no fall, and its delta
//! is too small. Under a timer that happens again and again. So after one foreign clear all of a port's
//! deltas are flagged, until its counters show that the clears have stopped. The deltas themselves stay
//! plain differences: nothing says which counters the tool selects, and the value of one that it leaves
//! alone would be counted again in every sweep.

use std::collections::{HashMap, HashSet};

use arrow::array::{Array, Int64Array};
use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};

use super::{Ledger, Restart};
use crate::{PortKey, Readings, Samples, Status};

/// Without other evidence, the clears are over when none has shown for this long.
const MEMORY_US: i64 = 3600 * 1_000_000;
/// The readings in a row in which a cleared counter must hold more than one interval's worth.
const GROWING_READINGS: u8 = 3;
/// No packet is shorter.
const MIN_PACKET_BYTES: f64 = 16.0;
/// The two ends of a link may differ by a few management packets.
const MIN_SHORTFALL_BYTES: f64 = 65_536.0;
/// An end that is left alone gains at least this share of what the other end counted.
const MIN_SHARE_OF_PEER: f64 = 0.9;

/// What is known of another tool's clears of one port.
#[derive(Clone, Copy, Debug)]
pub(super) struct ForeignClears {
    /// The time of the last reading that showed one.
    pub seen_us: i64,
    /// The longest time between two such readings; 0 while there has been only one.
    gap_us: i64,
    /// The counters that were seen to be cleared.
    counters: CounterSet,
    /// How many of the latest readings showed that there was no clear.
    growing: u8,
    /// They seem to have stopped. The entry is kept so that another clear shows the timer's period.
    stopped: bool,
}

impl ForeignClears {
    pub fn new(seen_us: i64, counters: CounterSet) -> ForeignClears {
        ForeignClears {
            seen_us,
            gap_us: 0,
            counters,
            growing: 0,
            stopped: false,
        }
    }

    /// The counters that are still being cleared.
    pub fn ongoing(&self) -> CounterSet {
        if self.stopped {
            CounterSet::NONE
        } else {
            self.counters
        }
    }

    fn seen_again(&mut self, at_us: i64, counters: CounterSet) {
        let gap_us = self.gap_us.max(at_us - self.seen_us);
        *self = ForeignClears {
            gap_us,
            ..ForeignClears::new(at_us, self.counters | counters)
        };
    }

    /// Takes a reading that shows no clear. Says whether the entry is worth keeping. Growth alone proves
    /// nothing: under a timer a little faster than the sweep, a counter reads a little higher each time.
    fn not_seen(&mut self, port: &PortSample<'_>, being_cleared: &HashSet<usize>) -> bool {
        if !self.stopped {
            let peer = port.peer().filter(|peer| !being_cleared.contains(peer));
            let grows = |counter: Counter| {
                port.outlasts(counter) || peer.is_some_and(|peer| port.outlasts_peer(counter, peer))
            };
            self.growing = if self.counters.iter().any(grows) {
                self.growing.saturating_add(1)
            } else {
                0
            };
        }
        let quiet_us = port.now.ports[port.row].at_us - self.seen_us;
        let is_overdue = quiet_us > self.gap_us.saturating_mul(2);
        self.stopped |= is_overdue && self.growing >= GROWING_READINGS;
        !is_overdue || quiet_us <= MEMORY_US
    }
}

/// One row of a sweep.
struct PortSample<'a> {
    ledger: &'a Ledger,
    now: &'a Readings,
    samples: &'a Samples,
    row: usize,
}

impl PortSample<'_> {
    /// A counter's value in the unit of its deltas.
    fn value(&self, counter: Counter) -> Option<f64> {
        let word_bytes = self.ledger.topology.ports()[self.row].word_bytes;
        let scale = if counter.unit() == Unit::Data {
            word_bytes
        } else {
            1
        };
        Some(self.now.get(self.row, counter)? as f64 * f64::from(scale))
    }

    /// The bytes that the link carries in `us` at line rate; NaN where unknown.
    fn line_bytes(&self, us: i64) -> f64 {
        self.ledger.topology.capacities()[self.row] * us as f64 / 1e6
    }

    /// Whether a counter holds more than the link could have carried in the interval, and so was not
    /// cleared in it.
    fn outlasts(&self, counter: Counter) -> bool {
        let bytes_each = match counter.unit() {
            Unit::Data => 1.0,
            Unit::Packets => MIN_PACKET_BYTES,
            Unit::Ticks | Unit::Errors => return false,
        };
        let interval_us = self.samples.interval_us.value(self.row);
        let most = 2.0 * self.line_bytes(interval_us);
        interval_us > 0
            && self
                .value(counter)
                .is_some_and(|value| value * bytes_each > most)
    }

    /// The row at the other end of the link.
    fn peer(&self) -> Option<usize> {
        let topology = &self.ledger.topology;
        topology
            .peer(self.row)
            .filter(|&peer| topology.peer(peer) == Some(self.row))
    }

    /// Whether a data counter kept up with what the other end counted in the interval, and holds more.
    fn outlasts_peer(&self, counter: Counter, peer: usize) -> bool {
        let opposite = match counter {
            Counter::XmitBytes => Counter::RcvBytes,
            Counter::RcvBytes => Counter::XmitBytes,
            _ => return false,
        };
        let (Some(value), Some(gain), Some(carried @ 1..)) = (
            self.value(counter),
            self.samples.delta(self.row, counter),
            self.samples.delta(peer, opposite),
        ) else {
            return false;
        };
        gain as f64 >= MIN_SHARE_OF_PEER * carried as f64 && value > carried as f64
    }

    /// The data counters that gained far less than the link's other end counted, and hold no more than it.
    fn short_of_peer(&self) -> CounterSet {
        let Some(peer) = self.peer() else {
            return CounterSet::NONE;
        };
        let apart_us = |readings: &Readings| {
            (readings.ports[self.row].at_us - readings.ports[peer].at_us).abs()
        };
        let slack =
            self.line_bytes(apart_us(self.now) + apart_us(&self.ledger.last)) + MIN_SHORTFALL_BYTES;
        let reading = &self.now.ports[self.row];
        let explained = reading.saturated | CounterSet(self.samples.cleared.value(self.row) as u64);
        let is_short = |own: Counter, other: Counter| {
            let gain = self
                .samples
                .delta(self.row, own)
                .filter(|_| !explained.contains(own))? as f64;
            let carried = self.samples.delta(peer, other)? as f64;
            let is_possible =
                carried <= self.line_bytes(self.samples.interval_us.value(peer)) + slack;
            let value = self.value(own)?;
            Some(
                is_possible
                    && gain + slack < carried / 2.0
                    && gain < value
                    && value <= carried + slack,
            )
        };
        [
            (Counter::XmitBytes, Counter::RcvBytes),
            (Counter::RcvBytes, Counter::XmitBytes),
        ]
        .into_iter()
        .filter(|&(own, other)| is_short(own, other) == Some(true))
        .map(|(own, _)| own)
        .collect()
    }
}

impl Ledger {
    /// Adds to `samples` the clears that showed as no fall, and flags what a clear may have shortened.
    pub(super) fn flag_foreign_clears(&mut self, now: &Readings, samples: &mut Samples) {
        let hidden = self.hidden_clears(now, samples);
        add_flags(samples, &hidden);
        if !hidden.is_empty() {
            let mut unexpected: Vec<bool> = samples.unexpected_clear.values().iter().collect();
            for &(row, _) in &hidden {
                unexpected[row] = true;
            }
            samples.unexpected_clear = unexpected.into();
        }

        let mut ports = std::mem::take(&mut self.foreign_clears);
        for row in samples.unexpected_clear.values().set_indices() {
            let at_us = now.ports[row].at_us;
            let counters = CounterSet(samples.cleared.value(row) as u64);
            ports
                .entry(row)
                .or_insert(ForeignClears::new(at_us, counters))
                .seen_again(at_us, counters);
        }
        let being_cleared: HashSet<usize> = ports
            .iter()
            .filter(|(_, clears)| !clears.stopped)
            .map(|(&row, _)| row)
            .collect();
        let mut doubtful = Vec::new();
        ports.retain(|&row, clears| {
            if now.ports[row].status != Status::Ok {
                return true;
            }
            let port = PortSample {
                ledger: self,
                now,
                samples,
                row,
            };
            if !clears.stopped {
                let both = now.ports[row].known & self.last.ports[row].known;
                let is_spared =
                    |counter: Counter| !clears.counters.contains(counter) && port.outlasts(counter);
                doubtful.push((
                    row,
                    both.iter().filter(|&counter| !is_spared(counter)).collect(),
                ));
            }
            samples.unexpected_clear.value(row) || clears.not_seen(&port, &being_cleared)
        });
        self.foreign_clears = ports;
        add_flags(samples, &doubtful);
    }

    /// The rows whose data counters were cleared without falling, as the other end of the link shows.
    fn hidden_clears(&self, now: &Readings, samples: &Samples) -> Vec<(usize, CounterSet)> {
        let sent = &now.columns[Counter::XmitBytes.index()];
        let intervals = samples.interval_us.values();
        let mut hidden = Vec::new();
        for (row, ((&words, &us), &capacity)) in sent
            .iter()
            .zip(intervals)
            .zip(self.topology.capacities())
            .enumerate()
        {
            // Nearly every port holds more than an interval's worth, and needs no look at its peer.
            if us > 0 && (words as f64) * 1e6 <= capacity * us as f64 {
                let counters = PortSample {
                    ledger: self,
                    now,
                    samples,
                    row,
                }
                .short_of_peer();
                if !counters.is_empty() {
                    hidden.push((row, counters));
                }
            }
        }
        hidden
    }
}

/// Brings a following ledger's flags in line with the `sweep`'s, whose ledger has seen every reading. Over
/// the same interval the sweep knows best, and over a longer one the flags of both count. The counters of
/// the follower's own `restarts` stay flagged in any case.
pub(super) fn inherit_flags(
    samples: &mut Samples,
    sweep: &Samples,
    keys: &[PortKey],
    restarts: &[Restart],
) {
    for ((_, lane), (_, sweeps_lane)) in samples.vls.iter_mut().zip(&sweep.vls) {
        inherit_flags(lane, sweeps_lane, keys, restarts);
    }
    if samples.cleared.values() == sweep.cleared.values() {
        return;
    }
    let restarted: HashMap<PortKey, CounterSet> =
        restarts.iter().map(|of| (of.key, of.counters)).collect();
    let mut cleared = samples.cleared.values().to_vec();
    for (row, (ours, &theirs)) in cleared.iter_mut().zip(sweep.cleared.values()).enumerate() {
        if *ours == theirs {
            continue;
        }
        let has_delta = |&counter: &Counter| samples.column(counter).is_valid(row);
        let told: CounterSet = Counter::ALL.into_iter().filter(has_delta).collect();
        let mut flags = CounterSet(*ours as u64);
        let is_same_interval = samples.interval_us.value(row) == sweep.interval_us.value(row);
        if is_same_interval && !samples.unexpected_clear.value(row) {
            flags = flags & (!told | restarted.get(&keys[row]).copied().unwrap_or_default());
        }
        *ours = (flags | CounterSet(theirs as u64) & told).0 as i64;
    }
    samples.cleared = Int64Array::from(cleared);
}

fn add_flags(samples: &mut Samples, flags: &[(usize, CounterSet)]) {
    if flags.is_empty() {
        return;
    }
    let mut cleared = samples.cleared.values().to_vec();
    for &(row, counters) in flags {
        cleared[row] |= counters.0 as i64;
    }
    samples.cleared = Int64Array::from(cleared);
}
