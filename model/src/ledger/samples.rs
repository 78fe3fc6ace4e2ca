//! From gains to samples: the rules for clears, saturation and reboots, and what is null.

use std::collections::HashMap;

use arrow::array::{BooleanBufferBuilder, Int64Array, UInt8Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet, Gauge};

use super::{Gains, Ledger, Restart};
use crate::{Reading, Readings, Samples, Status};

/// Hardware zeroes these when a link comes up.
const RESET_BY_LINK_UP: CounterSet = CounterSet::of(&[
    Counter::RcvErrors,
    Counter::LinkErrorRecovery,
    Counter::LocalLinkIntegrityErrors,
    Counter::ExcessiveBufferOverruns,
]);
const DATA: CounterSet = CounterSet::of(&[Counter::XmitBytes, Counter::RcvBytes]);

/// What one row adds to the columns, where plain subtraction will not do.
struct Irregular {
    deltas: [i64; Counter::COUNT],
    valid: CounterSet,
    restart: Restart,
    /// The counters that may have started again unseen, so that their deltas are lower bounds.
    doubtful: CounterSet,
}

impl Ledger {
    /// `gains` as they are, but for the `odd` rows.
    pub(super) fn samples(
        &self,
        now: &Readings,
        gains: Gains,
        odd: &[usize],
    ) -> (Samples, Vec<Restart>) {
        let rows = now.ports.len();
        let mut columns = gains.columns;
        let mut restarts = Vec::new();
        let mut valid: Vec<CounterSet> = now.ports.iter().map(|port| port.known).collect();
        let pairs = now.ports.iter().zip(&self.last.ports);
        let mut intervals: Vec<i64> = pairs.map(|(now, last)| now.at_us - last.at_us).collect();
        let mut cleared = Vec::new();
        let mut saturated = Vec::new();
        let [mut timed, mut unexpected, mut clear_failed] = [true, false, false].map(|usual| {
            let mut bits = BooleanBufferBuilder::new(rows);
            bits.append_n(rows, usual);
            bits
        });
        // A column stays empty while it has only zeros.
        let put = |column: &mut Vec<i64>, row: usize, value: i64| {
            if value != 0 || !column.is_empty() {
                column.resize(rows, 0);
                column[row] = value;
            }
        };
        for &row in odd {
            let reading = &now.ports[row];
            intervals[row] = interval_us(reading, &self.last.ports[row]).unwrap_or(0);
            timed.set_bit(row, intervals[row] > 0);
            clear_failed.set_bit(row, reading.clear_failed);
            put(&mut saturated, row, reading.saturated.0 as i64);
            if reading.known.is_empty() {
                continue;
            }
            let Irregular {
                deltas,
                valid: told,
                restart,
                doubtful,
            } = self.irregular(row, now);
            valid[row] = told;
            for at in told.iter().map(Counter::index) {
                put(&mut columns[at], row, deltas[at]);
            }
            let flagged = restart.counters | doubtful;
            put(&mut cleared, row, flagged.0 as i64);
            unexpected.set_bit(row, restart.unexpected && !flagged.is_empty());
            if !restart.counters.is_empty() {
                restarts.push(restart);
            }
        }

        let zeros = ScalarBuffer::from(vec![0; rows]);
        let array = |mut column: Vec<i64>, nulls: Option<NullBuffer>| {
            if column.is_empty() {
                return Int64Array::new(zeros.clone(), nulls);
            }
            let gaps = nulls.iter().map(|nulls| !nulls.inner());
            for gaps in gaps {
                gaps.set_indices().for_each(|row| column[row] = 0);
            }
            Int64Array::new(column.into(), nulls)
        };
        let samples = Samples {
            status: now.ports.iter().map(|port| port.status).collect(),
            interval_us: Int64Array::new(intervals.into(), Some(timed.finish().into())),
            cleared: array(cleared, None),
            saturated: array(saturated, None),
            unexpected_clear: unexpected.finish().into(),
            clear_failed: clear_failed.finish().into(),
            gauges: Gauge::ALL.map(|gauge| gauge_column(now, gauge)),
            deltas: columns
                .into_iter()
                .zip(nulls(&valid))
                .map(|(column, nulls)| array(column, nulls))
                .collect(),
            vls: Vec::new(),
        };
        (samples, restarts)
    }

    fn irregular(&self, row: usize, now: &Readings) -> Irregular {
        let reading = &now.ports[row];
        let last = &self.last.ports[row];
        let key = self.topology.keys()[row];
        let value = |counter: Counter| now.columns[counter.index()][row];
        let both = reading.known & last.known;
        // A counter that is now taken from its other width goes on from what that width held, if known.
        let switched = both & CounterSet(reading.narrow.0 ^ last.narrow.0);
        let other_field: CounterSet = switched
            .iter()
            .filter(|&c| self.last.pair(row, c).is_none())
            .collect();
        let before = |counter: Counter| {
            let pair = if switched.contains(counter) {
                self.last.pair(row, counter)
            } else {
                None
            };
            match pair {
                Some(pair) if reading.narrow.contains(counter) => pair.narrow,
                Some(pair) => pair.wide,
                None => self.last.columns[counter.index()][row],
            }
        };
        let fell: CounterSet = (both & !other_field)
            .iter()
            .filter(|&c| value(c) < before(c))
            .collect();

        let nothing = Restart {
            key,
            counters: CounterSet::NONE,
            unknown: CounterSet::NONE,
            unexpected: false,
        };
        let expected = self.expected.get(&key).unwrap_or(&nothing);
        // The clear may have been one of the width that is no longer taken.
        let doubtful = expected.counters & switched;
        let mut restart = Restart {
            counters: (expected.counters & !doubtful | expected.unknown | fell | other_field)
                & both,
            unknown: (expected.unknown | other_field) & both,
            ..*expected
        };
        let relinked = (both & !other_field).contains(Counter::LinkDowned)
            && value(Counter::LinkDowned) > before(Counter::LinkDowned);
        let explained = expected.counters
            | if relinked {
                RESET_BY_LINK_UP
            } else {
                CounterSet::NONE
            };
        restart.unexpected |= !(fell & !explained).is_empty();
        // A port that was away and returns with less traffic behind it has rebooted: all of its counters
        // started again, whether or not they have since passed their old values.
        if matches!(last.status, Status::NoResponse | Status::Down) && fell & DATA == DATA {
            restart = Restart {
                key,
                counters: both,
                unknown: both,
                unexpected: false,
            };
        }

        let port = &self.topology.ports()[row];
        let line_limit =
            interval_us(reading, last).map(|us| us as f64 / 1e6 * self.topology.capacities()[row]);
        let mut deltas = [0; Counter::COUNT];
        let mut valid = CounterSet::NONE;
        for counter in (both & !restart.unknown).iter() {
            let restarted = restart.counters.contains(counter);
            let gain = if restarted {
                value(counter)
            } else {
                value(counter) - before(counter)
            };
            let scale = if counter.unit() == Unit::Data {
                port.word_bytes.into()
            } else {
                1
            };
            let stuck = reading.saturated.contains(counter) && gain == 0;
            // More than the link could carry since the clear: the counter was set, not zeroed.
            let traffic = matches!(counter.unit(), Unit::Data | Unit::Packets);
            let impossible = |delta: i64| {
                restarted && traffic && line_limit.is_some_and(|most| delta as f64 > 2.0 * most)
            };
            match i64::try_from(gain)
                .ok()
                .and_then(|gain| gain.checked_mul(scale))
            {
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
        Irregular {
            deltas,
            valid,
            restart,
            doubtful,
        }
    }
}

fn gauge_column(now: &Readings, gauge: Gauge) -> UInt8Array {
    let levels = now.ports.iter().map(|port| port.gauges[gauge as usize]);
    if levels.clone().all(|level| level.is_none()) {
        return UInt8Array::new_null(now.ports.len());
    }
    levels.collect()
}

/// Each counter's nulls. A fabric has few kinds of row, so most counters share theirs.
fn nulls(valid: &[CounterSet]) -> [Option<NullBuffer>; Counter::COUNT] {
    let runs: Vec<&[CounterSet]> = valid.chunk_by(PartialEq::eq).collect();
    let mut kinds: Vec<CounterSet> = runs.iter().map(|run| run[0]).collect();
    kinds.sort_unstable_by_key(|kind| kind.0);
    kinds.dedup();
    let mut made: HashMap<Vec<bool>, Option<NullBuffer>> = HashMap::new();
    Counter::ALL.map(|counter| {
        let make = |pattern: &Vec<bool>| match (pattern.contains(&true), pattern.contains(&false)) {
            (_, false) => None,
            (false, true) => Some(NullBuffer::new_null(valid.len())),
            (true, true) => {
                let mut bits = BooleanBufferBuilder::new(valid.len());
                for run in &runs {
                    bits.append_n(run.len(), run[0].contains(counter));
                }
                Some(bits.finish().into())
            }
        };
        made.entry(kinds.iter().map(|kind| kind.contains(counter)).collect())
            .or_insert_with_key(make)
            .clone()
    })
}

/// `None` without both readings, and where the wall clock went back across a restart.
#[inline]
fn interval_us(now: &Reading, last: &Reading) -> Option<i64> {
    (now.status == Status::Ok && !last.known.is_empty())
        .then(|| now.at_us - last.at_us)
        .filter(|&us| us > 0)
}
