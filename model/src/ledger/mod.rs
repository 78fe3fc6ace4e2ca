//! Differences between readings.
//!
//! A ledger holds each port's last good reading. The sweep has one, and so has each consumer that
//! needs exact sums: an image that a consumer misses then only makes its next interval longer.

mod baseline;
mod foreign_clears;
mod gains;
mod samples;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use mad_codec::{Counter, CounterSet};

use crate::{
    Clock, Groups, LiveImage, PortKey, RawSweep, Reading, Readings, Samples, Status, Topology,
    Widths,
};
pub use baseline::{Baseline, BaselineNotes};
use foreign_clears::ForeignClears;
pub use gains::Gains;

/// The error counters that InfiniBand has in two widths.
const TWO_WIDTHS: CounterSet = CounterSet::span(Counter::SymbolErrors, Counter::Qp1Dropped);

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
    /// The port's baseline cannot be trusted. Its next deltas are null, and no clear is reported.
    pub fn void(key: PortKey) -> Restart {
        Restart {
            key,
            counters: CounterSet::ALL,
            unknown: CounterSet::ALL,
            unexpected: false,
        }
    }

    /// Adds another restart of the same port.
    pub fn absorb(&mut self, other: &Restart) {
        self.counters |= other.counters;
        self.unknown |= other.unknown;
        self.unexpected |= other.unexpected;
    }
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
    /// By row, the ports that another tool has cleared lately.
    foreign_clears: BTreeMap<usize, ForeignClears>,
    vls: BTreeMap<u8, Ledger>,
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
        [(None, self)]
            .into_iter()
            .chain(lanes)
            .flat_map(|(vl, ledger)| {
                let present = (0..ledger.topology.len()).filter_map(|row| ledger.baseline(row));
                present
                    .chain(ledger.absent.values().cloned())
                    .map(move |baseline| Baseline {
                        vl,
                        at_us: baseline.at_us + ledger.last.clock.wall_offset_us,
                        ..baseline
                    })
            })
    }

    fn baseline(&self, row: usize) -> Option<Baseline> {
        let Reading {
            at_us,
            known,
            narrow,
            widths,
            ..
        } = self.last.ports[row];
        let values = Counter::ALL.map(|counter| self.last.get(row, counter).unwrap_or(0));
        let key = self.topology.keys()[row];
        let notes = BaselineNotes {
            widths_compared: widths != Widths::One,
            foreign_clears: self
                .foreign_clears
                .get(&row)
                .map(ForeignClears::ongoing)
                .unwrap_or_default(),
        };
        (!known.is_empty()).then_some(Baseline {
            key,
            vl: None,
            at_us,
            known,
            narrow,
            notes,
            values,
        })
    }

    /// The last good readings, in the rows of the topology last aligned to.
    pub fn last(&self) -> &Readings {
        &self.last
    }

    /// Notes restarts that the next reading might hide, such as a clear that we sent.
    pub fn expect(&mut self, restarts: &[Restart]) {
        for restart in restarts {
            self.expected
                .entry(restart.key)
                .or_insert(*restart)
                .absorb(restart);
        }
    }

    /// The same sweep, with its differences taken from this ledger's readings.
    pub fn follow(&mut self, image: &LiveImage) -> LiveImage {
        self.expect(&image.restarts);
        let (mut samples, restarts) = self.advance(&image.topology, &image.readings);
        foreign_clears::inherit_flags(
            &mut samples,
            &image.samples,
            image.topology.keys(),
            &restarts,
        );
        let mut own = image.clone();
        own.restarts = restarts;
        // A ledger that missed no sweep finds the same samples, and so shares the scores of `image`.
        if samples != image.samples {
            own.samples = samples;
        }
        own
    }

    /// What `sweep` gained over the baselines, which it then replaces.
    pub fn image(&mut self, sweep: RawSweep, groups: Arc<Groups>) -> LiveImage {
        self.expect(&sweep.restarts);
        let (samples, restarts) = self.advance(&sweep.topology, &sweep.readings);
        LiveImage::new(RawSweep { restarts, ..sweep }, groups, samples)
    }

    /// What `now` gained over the baselines, which it then replaces.
    pub fn advance(&mut self, topology: &Arc<Topology>, now: &Readings) -> (Samples, Vec<Restart>) {
        self.align(topology, now.clock);
        self.book(now, self.gains(now))
    }

    /// The first half of [`Ledger::advance`], for readings to which this ledger is aligned. Rows may be
    /// discarded before the second.
    pub fn gains(&self, now: &Readings) -> Gains {
        Gains::between(&self.last, now, &self.topology)
    }

    /// The second half.
    pub fn book(&mut self, now: &Readings, gains: Gains) -> (Samples, Vec<Restart>) {
        let odd = self.odd_rows(now, &gains);
        let changed = gains.changed;
        let (mut samples, restarts) = self.samples(now, gains, &odd);
        self.flag_foreign_clears(now, &mut samples);
        self.accept(now, changed, &odd);
        for (vl, readings) in &now.vls {
            // A lane's counters are cleared with the port's.
            let ledger = self.vls.entry(*vl).or_default();
            ledger.expect(&restarts);
            samples
                .vls
                .push((*vl, ledger.advance(&self.topology, readings).0));
        }
        (samples, restarts)
    }

    /// Moves the baselines to the rows of `topology` and the times of `clock`.
    pub fn align(&mut self, topology: &Arc<Topology>, clock: Clock) {
        if clock.run != self.last.clock.run {
            let shift = self.last.clock.wall_offset_us - clock.wall_offset_us;
            for port in &mut self.last.ports {
                port.at_us += shift;
            }
            for baseline in self.absent.values_mut() {
                baseline.at_us += shift;
            }
            for clears in self.foreign_clears.values_mut() {
                clears.seen_us += shift;
            }
        }
        self.last.clock = clock;
        if !Arc::ptr_eq(topology, &self.topology) && topology.keys() != self.topology.keys() {
            self.last = self.rearranged(topology);
        }
        self.topology = Arc::clone(topology);
    }

    fn rearranged(&mut self, topology: &Topology) -> Readings {
        let mut old_rows: HashMap<PortKey, usize> =
            self.topology.keys().iter().copied().zip(0..).collect();
        let mut moved = Readings::new(topology.len(), self.last.clock);
        let mut foreign_clears = BTreeMap::new();
        for (row, key) in topology.keys().iter().enumerate() {
            let old_row = old_rows.remove(key);
            let Some(baseline) = old_row
                .and_then(|old| self.baseline(old))
                .or_else(|| self.absent.remove(key))
            else {
                continue;
            };
            let Baseline {
                at_us,
                known,
                narrow,
                notes,
                values,
                ..
            } = baseline;
            let clears = if let Some(old) = old_row {
                moved.ports[row] = self.last.ports[old];
                let pairs = self
                    .last
                    .pairs
                    .range((old, Counter::ALL[0])..(old + 1, Counter::ALL[0]));
                moved
                    .pairs
                    .extend(pairs.map(|(&(_, counter), &pair)| ((row, counter), pair)));
                self.foreign_clears.get(&old).copied()
            } else {
                let widths = if notes.widths_compared {
                    Widths::Stored
                } else {
                    Widths::One
                };
                moved.ports[row] = Reading {
                    at_us,
                    known,
                    narrow,
                    widths,
                    status: Status::Skipped,
                    ..Reading::default()
                };
                (!notes.foreign_clears.is_empty())
                    .then(|| ForeignClears::new(at_us, notes.foreign_clears))
            };
            foreign_clears.extend(clears.map(|clears| (row, clears)));
            moved.provide(known);
            for counter in known.iter() {
                moved.columns[counter.index()][row] = values[counter.index()];
            }
        }
        let gone: Vec<Baseline> = old_rows
            .into_values()
            .filter_map(|row| self.baseline(row))
            .collect();
        self.absent
            .extend(gone.into_iter().map(|baseline| (baseline.key, baseline)));
        self.foreign_clears = foreign_clears;
        moved
    }

    /// The rows, in order, that were not simply read twice with every counter rising.
    fn odd_rows(&self, now: &Readings, gains: &Gains) -> Vec<usize> {
        let mut rows = Vec::new();
        for (row, ((now, last), odd)) in now
            .ports
            .iter()
            .zip(&self.last.ports)
            .zip(gains.odd())
            .enumerate()
        {
            let alike =
                now.known == last.known && now.narrow == last.narrow && now.at_us > last.at_us;
            if odd
                || !alike
                || now.status != Status::Ok
                || !now.saturated.is_empty()
                || now.clear_failed
            {
                rows.push(row);
            }
        }
        if !self.expected.is_empty() {
            let keys = (0..).zip(self.topology.keys());
            rows.extend(
                keys.filter(|(_, key)| self.expected.contains_key(key))
                    .map(|(row, _)| row),
            );
            rows.sort_unstable();
            rows.dedup();
        }
        rows
    }

    /// Makes `now` the baseline of every counter that it read.
    fn accept(&mut self, now: &Readings, changed: CounterSet, odd: &[usize]) {
        let mut readings = Vec::with_capacity(odd.len());
        let mut values = Vec::new();
        for &row in odd {
            let widths = self.widths_after(now, row);
            let now = &now.ports[row];
            let last = &self.last.ports[row];
            let unread = last.known & !now.known;
            values.extend(
                (unread & changed)
                    .iter()
                    .map(|c| (c.index(), row, self.last.columns[c.index()][row])),
            );
            readings.push(Reading {
                at_us: if now.status == Status::Ok {
                    now.at_us
                } else {
                    last.at_us
                },
                status: if now.status == Status::Skipped {
                    last.status
                } else {
                    now.status
                },
                known: now.known | unread,
                narrow: now.narrow | last.narrow & unread,
                widths,
                ..*now
            });
            // A reading that left a counter out has not shown its restart yet.
            let key = &self.topology.keys()[row];
            if let Some(restart) = self
                .expected
                .get_mut(key)
                .filter(|_| now.status == Status::Ok)
            {
                (restart.counters, restart.unknown) =
                    (restart.counters & unread, restart.unknown & unread);
                if restart.counters.is_empty() {
                    self.expected.remove(key);
                }
            }
        }
        self.last.ports.copy_from_slice(&now.ports);
        for (&row, reading) in odd.iter().zip(readings) {
            self.last.ports[row] = reading;
        }
        for at in changed
            .iter()
            .map(Counter::index)
            .filter(|&at| !now.columns[at].is_empty())
        {
            self.last.columns[at].clone_from(&now.columns[at]);
        }
        for (column, row, value) in values {
            self.last.columns[column][row] = value;
        }

        let has_both = |row: usize| now.ports[row].widths == Widths::Both;
        self.last.pairs.retain(|&(row, _), _| !has_both(row));
        self.last
            .pairs
            .extend(now.pairs.iter().filter(|((row, _), _)| has_both(*row)));
    }

    /// What is known of a row's two widths once `now` is its baseline. A clear may have reached only the
    /// wide counters, so it ends an agreement.
    fn widths_after(&self, now: &Readings, row: usize) -> Widths {
        let reading = &now.ports[row];
        if reading.status != Status::Ok {
            return self.last.ports[row].widths;
        }
        let expected = self.expected.get(&self.topology.keys()[row]);
        let restarted = |counter: Counter| {
            now.get(row, counter) < self.last.get(row, counter)
                || expected.is_some_and(|restart| restart.counters.contains(counter))
        };
        if reading.widths == Widths::Agreed && TWO_WIDTHS.iter().any(restarted) {
            return Widths::One;
        }
        reading.widths
    }
}

#[cfg(test)]
mod tests;
