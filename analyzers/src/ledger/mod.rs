//! Differences between readings.
//!
//! A ledger holds each port's last good reading. The sweep has one, and so has each consumer that
//! needs exact sums: an image that a consumer misses then only makes its next interval longer.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, UInt8Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};

use crate::{Clock, Image, PortKey, Reading, Readings, Samples, Status, Topology};

/// Hardware zeroes these when a link comes up.
const RESET_BY_LINK_UP: CounterSet = CounterSet::of(&[
    Counter::RcvErrors,
    Counter::LinkErrorRecovery,
    Counter::LocalLinkIntegrityErrors,
    Counter::ExcessiveBufferOverruns,
]);
const DATA: CounterSet = CounterSet::of(&[Counter::XmitBytes, Counter::RcvBytes]);

/// Counters of a port that started again from zero since its last good reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restart {
    pub key: PortKey,
    pub counters: CounterSet,
    /// Those of them whose gain cannot be told.
    pub unknown: CounterSet,
    pub unexpected: bool,
}

impl Restart {
    /// Adds another restart of the same port.
    pub fn absorb(&mut self, other: &Restart) {
        self.counters |= other.counters;
        self.unknown |= other.unknown;
        self.unexpected |= other.unexpected;
    }
}

/// A port's last good reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Baseline {
    pub key: PortKey,
    /// `None` for the whole port.
    pub vl: Option<u8>,
    pub at_us: i64,
    pub known: CounterSet,
    pub narrow: CounterSet,
    pub values: [u64; Counter::COUNT],
}

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    topology: Arc<Topology>,
    /// A row's status is from the latest sweep that did not skip it; the rest is from its latest good one.
    last: Readings,
    /// Ports that are not in the topology now. One that returns resumes from here.
    absent: HashMap<PortKey, Baseline>,
    /// Restarts known beforehand, which the next reading alone might not show.
    expected: HashMap<PortKey, Restart>,
    vls: BTreeMap<u8, Ledger>,
}

/// What one row adds to the columns, where plain subtraction will not do.
struct Irregular {
    deltas: [i64; Counter::COUNT],
    valid: CounterSet,
    restart: Restart,
}

impl Ledger {
    /// Resumes from [`Ledger::baselines`] of an earlier run.
    pub fn resume(baselines: impl IntoIterator<Item = Baseline>) -> Ledger {
        let mut whole = Ledger::default();
        for baseline in baselines {
            let ledger = match baseline.vl {
                Some(vl) => whole.vls.entry(vl).or_default(),
                None => &mut whole,
            };
            ledger.absent.insert(baseline.key, baseline);
        }
        whole
    }

    /// Every port's and virtual lane's last good reading, timed by the wall clock.
    pub fn baselines(&self) -> impl Iterator<Item = Baseline> {
        let lanes = self.vls.iter().map(|(&vl, ledger)| (Some(vl), ledger));
        [(None, self)].into_iter().chain(lanes).flat_map(|(vl, ledger)| {
            let present = (0..ledger.topology.len()).filter_map(|row| ledger.baseline(row));
            present.chain(ledger.absent.values().cloned()).map(move |baseline| Baseline {
                vl,
                at_us: baseline.at_us + ledger.last.clock.wall_offset_us,
                ..baseline
            })
        })
    }

    fn baseline(&self, row: usize) -> Option<Baseline> {
        let Reading { at_us, known, narrow, .. } = self.last.ports[row];
        let values = Counter::ALL.map(|counter| self.last.get(row, counter).unwrap_or(0));
        let key = self.topology.keys()[row];
        (!known.is_empty()).then_some(Baseline { key, vl: None, at_us, known, narrow, values })
    }

    /// The last good readings, in the rows of the topology last aligned to.
    pub fn last(&self) -> &Readings {
        &self.last
    }

    /// Notes restarts that the next reading might hide, such as a clear that we sent.
    pub fn expect(&mut self, restarts: &[Restart]) {
        for restart in restarts {
            self.expected.entry(restart.key).or_insert(*restart).absorb(restart);
        }
    }

    /// The same sweep, with its differences taken from this ledger's readings.
    pub fn follow(&mut self, image: &Image) -> Image {
        self.expect(&image.restarts);
        let (samples, restarts) = self.advance(&image.topology, &image.readings);
        Image { samples, restarts, ..image.clone() }
    }

    /// What `now` gained over the baselines, which it then replaces.
    pub fn advance(&mut self, topology: &Arc<Topology>, now: &Readings) -> (Samples, Vec<Restart>) {
        self.align(topology, now.clock);
        let unchanged =
            |counter: &Counter| now.columns[counter.index()] == self.last.columns[counter.index()];
        let changed: CounterSet = Counter::ALL.into_iter().filter(|counter| !unchanged(counter)).collect();
        let (mut samples, restarts) = self.differences(now, changed);
        self.accept(now, changed);
        for (vl, readings) in &now.vls {
            // A lane's counters are cleared with the port's.
            let ledger = self.vls.entry(*vl).or_default();
            ledger.expect(&restarts);
            samples.vls.push((*vl, ledger.advance(topology, readings).0));
        }
        (samples, restarts)
    }

    /// Moves the baselines to the rows of `topology` and the times of `clock`.
    pub fn align(&mut self, topology: &Arc<Topology>, clock: Clock) {
        if clock.run != self.last.clock.run {
            let shift = self.last.clock.wall_offset_us - clock.wall_offset_us;
            self.last.ports.iter_mut().for_each(|port| port.at_us += shift);
            self.absent.values_mut().for_each(|baseline| baseline.at_us += shift);
        }
        self.last.clock = clock;
        if !Arc::ptr_eq(topology, &self.topology) && topology.keys() != self.topology.keys() {
            self.last = self.rearranged(topology);
        }
        self.topology = Arc::clone(topology);
    }

    fn rearranged(&mut self, topology: &Topology) -> Readings {
        let mut old_rows: HashMap<PortKey, usize> = self.topology.keys().iter().copied().zip(0..).collect();
        let mut moved = Readings::new(topology.len(), self.last.clock);
        for (row, key) in topology.keys().iter().enumerate() {
            let old_row = old_rows.remove(key);
            let Some(baseline) =
                old_row.and_then(|old| self.baseline(old)).or_else(|| self.absent.remove(key))
            else {
                continue;
            };
            let Baseline { at_us, known, narrow, values, .. } = baseline;
            let status = old_row.map_or(Status::Skipped, |old| self.last.ports[old].status);
            moved.ports[row] = Reading { at_us, known, narrow, status, ..Reading::default() };
            moved.provide(known);
            known.iter().for_each(|counter| moved.columns[counter.index()][row] = values[counter.index()]);
        }
        let gone: Vec<Baseline> = old_rows.into_values().filter_map(|row| self.baseline(row)).collect();
        self.absent.extend(gone.into_iter().map(|baseline| (baseline.key, baseline)));
        moved
    }

    /// What `now` gained over the baselines, which stay as they are.
    fn differences(&self, now: &Readings, changed: CounterSet) -> (Samples, Vec<Restart>) {
        let rows = now.ports.len();
        // A row is irregular if any top bit is set: a counter fell, or is too large to scale.
        const IRREGULAR: u64 = 0xf << 60;
        let regular = |(now, last): (&Reading, &Reading)| {
            now.known == last.known && now.narrow == last.narrow && now.saturated.is_empty()
        };
        let mut marks: Vec<u64> = now
            .ports
            .iter()
            .zip(&self.last.ports)
            .map(|pair| if regular(pair) { 0 } else { IRREGULAR })
            .collect();
        if !self.expected.is_empty() {
            let expected = self
                .topology
                .keys()
                .iter()
                .zip(&mut marks)
                .filter(|(key, _)| self.expected.contains_key(key));
            expected.for_each(|(_, mark)| *mark = IRREGULAR);
        }

        // A column that did not move is left empty, and shares one buffer of zeros in the end.
        let mut columns = Counter::ALL.map(|counter| {
            let (values, before) = (&now.columns[counter.index()], &self.last.columns[counter.index()]);
            if values.len() != before.len() || !changed.contains(counter) {
                return Vec::new();
            }
            let subtract = |((&value, &before), mark): ((&u64, &u64), &mut u64)| {
                let gain = value.wrapping_sub(before);
                *mark |= gain | value | before;
                gain as i64
            };
            let mut gains: Vec<i64> = values.iter().zip(before).zip(&mut marks).map(subtract).collect();
            if counter.unit() == Unit::Data {
                let words = gains.iter_mut().zip(self.topology.ports());
                words.for_each(|(gain, port)| *gain = gain.wrapping_mul(port.word_bytes.into()));
            }
            gains
        });
        let moved: CounterSet = Counter::ALL.into_iter().filter(|c| !columns[c.index()].is_empty()).collect();

        let mut valid: Vec<CounterSet> = now.ports.iter().map(|port| port.known).collect();
        let (mut cleared, mut unexpected, mut restarts) = (vec![0; rows], vec![false; rows], Vec::new());
        for row in (0..rows).filter(|&row| marks[row] & IRREGULAR != 0) {
            let irregular = self.irregular(row, now);
            for counter in (moved | irregular.valid).iter() {
                let (column, delta) = (&mut columns[counter.index()], irregular.deltas[counter.index()]);
                if delta != 0 && column.is_empty() {
                    *column = vec![0; rows];
                }
                if let Some(slot) = column.get_mut(row) {
                    *slot = delta;
                }
            }
            valid[row] = irregular.valid;
            if !irregular.restart.counters.is_empty() {
                (cleared[row], unexpected[row]) =
                    (irregular.restart.counters.0 as i64, irregular.restart.unexpected);
                restarts.push(irregular.restart);
            }
        }

        let zeros = ScalarBuffer::from(vec![0; rows]);
        let (everywhere, somewhere) =
            valid.iter().fold((CounterSet::ALL, CounterSet::NONE), |(all, any), &set| (all & set, any | set));
        let nowhere = NullBuffer::new_null(rows);
        let deltas = Counter::ALL.into_iter().zip(columns).map(|(counter, mut column)| {
            let nulls = match (everywhere.contains(counter), somewhere.contains(counter)) {
                (true, _) => None,
                (_, false) => return Int64Array::new(zeros.clone(), Some(nowhere.clone())),
                _ => {
                    let known = |set: &CounterSet| -((set.0 >> counter.index() & 1) as i64);
                    column.iter_mut().zip(&valid).for_each(|(gain, set)| *gain &= known(set));
                    Some(BooleanBuffer::collect_bool(rows, |row| valid[row].contains(counter)).into())
                }
            };
            Int64Array::new(if column.is_empty() { zeros.clone() } else { column.into() }, nulls)
        });

        let intervals: Vec<i64> = now
            .ports
            .iter()
            .zip(&self.last.ports)
            .map(|(now, last)| interval_us(now, last).unwrap_or(0))
            .collect();
        let timed = BooleanBuffer::collect_bool(rows, |row| intervals[row] > 0);
        let samples = Samples {
            status: now.ports.iter().map(|port| port.status).collect(),
            interval_us: Int64Array::new(intervals.into(), Some(timed.into())),
            cleared: cleared.into(),
            saturated: Int64Array::from_iter_values(now.ports.iter().map(|port| port.saturated.0 as i64)),
            unexpected_clear: BooleanArray::from(unexpected),
            clear_failed: BooleanBuffer::collect_bool(rows, |row| now.ports[row].clear_failed).into(),
            link_quality: match now.ports.iter().any(|port| port.link_quality.is_some()) {
                true => now.ports.iter().map(|port| port.link_quality).collect(),
                false => UInt8Array::new_null(rows),
            },
            vls: Vec::new(),
            deltas: deltas.collect(),
        };
        (samples, restarts)
    }

    fn irregular(&self, row: usize, now: &Readings) -> Irregular {
        let (reading, last, key) = (&now.ports[row], &self.last.ports[row], self.topology.keys()[row]);
        let value = |counter: Counter| now.columns[counter.index()][row];
        let before = |counter: Counter| self.last.columns[counter.index()][row];
        let both = reading.known & last.known;
        let other_field = both & CounterSet(reading.narrow.0 ^ last.narrow.0);
        let fell: CounterSet = (both & !other_field).iter().filter(|&c| value(c) < before(c)).collect();

        let nothing =
            Restart { key, counters: CounterSet::NONE, unknown: CounterSet::NONE, unexpected: false };
        let expected = self.expected.get(&key).unwrap_or(&nothing);
        let mut restart = Restart {
            counters: (expected.counters | fell | other_field) & both,
            unknown: (expected.unknown | other_field) & both,
            ..*expected
        };
        let relinked =
            both.contains(Counter::LinkDowned) && value(Counter::LinkDowned) > before(Counter::LinkDowned);
        let explained = expected.counters | if relinked { RESET_BY_LINK_UP } else { CounterSet::NONE };
        restart.unexpected |= !(fell & !explained).is_empty();
        // A port that was away and returns with less traffic behind it has rebooted: all of its counters
        // started again, whether or not they have since passed their old values.
        if matches!(last.status, Status::NoResponse | Status::Down) && fell & DATA == DATA {
            restart = Restart { key, counters: both, unknown: both, unexpected: false };
        }

        let port = &self.topology.ports()[row];
        let line_limit =
            interval_us(reading, last).map(|us| us as f64 / 1e6 * self.topology.capacities()[row]);
        let (mut deltas, mut valid) = ([0; Counter::COUNT], CounterSet::NONE);
        for counter in (both & !restart.unknown).iter() {
            let restarted = restart.counters.contains(counter);
            let gain = if restarted { value(counter) } else { value(counter) - before(counter) };
            let scale = if counter.unit() == Unit::Data { port.word_bytes.into() } else { 1 };
            let stuck = reading.saturated.contains(counter) && gain == 0;
            // More than the link could carry since the clear: the counter was set, not zeroed.
            let traffic = matches!(counter.unit(), Unit::Data | Unit::Packets);
            let impossible =
                |delta: i64| restarted && traffic && line_limit.is_some_and(|most| delta as f64 > 2.0 * most);
            match i64::try_from(gain).ok().and_then(|gain| gain.checked_mul(scale)) {
                Some(delta) if !stuck && !impossible(delta) => {
                    deltas[counter.index()] = delta;
                    valid.insert(counter);
                }
                _ if stuck => {}
                _ => {
                    restart.counters.insert(counter);
                    restart.unknown.insert(counter);
                }
            }
        }
        Irregular { deltas, valid, restart }
    }

    /// Makes `now` the baseline of every counter that it read.
    fn accept(&mut self, now: &Readings, changed: CounterSet) {
        let mut kept = Vec::new();
        for (row, (last, now)) in self.last.ports.iter_mut().zip(&now.ports).enumerate() {
            let unread = last.known & !now.known;
            if !unread.is_empty() {
                kept.extend(unread.iter().map(|c| (c.index(), row, self.last.columns[c.index()][row])));
            }
            let at_us = if now.status == Status::Ok { now.at_us } else { last.at_us };
            let status = if now.status == Status::Skipped { last.status } else { now.status };
            *last = Reading {
                at_us,
                status,
                known: now.known | unread,
                narrow: now.narrow | last.narrow & unread,
                ..*now
            };
        }
        for at in changed.iter().map(Counter::index).filter(|&at| !now.columns[at].is_empty()) {
            self.last.columns[at].clone_from(&now.columns[at]);
        }
        kept.into_iter().for_each(|(column, row, value)| self.last.columns[column][row] = value);
        if !self.expected.is_empty() {
            for ((key, now), last) in self.topology.keys().iter().zip(&now.ports).zip(&self.last.ports) {
                // A reading that left a counter out has not shown its restart yet.
                if let Some(restart) = self.expected.get_mut(key).filter(|_| now.status == Status::Ok) {
                    let unread = last.known & !now.known;
                    (restart.counters, restart.unknown) =
                        (restart.counters & unread, restart.unknown & unread);
                    if restart.counters.is_empty() {
                        self.expected.remove(key);
                    }
                }
            }
        }
    }
}

/// `None` without both readings, and where the wall clock went back across a restart.
#[inline]
fn interval_us(now: &Reading, last: &Reading) -> Option<i64> {
    (now.status == Status::Ok && !last.known.is_empty()).then(|| now.at_us - last.at_us).filter(|&us| us > 0)
}

#[cfg(test)]
mod tests;
