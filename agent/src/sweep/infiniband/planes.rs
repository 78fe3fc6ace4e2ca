//! Adapters whose port is several planes behind one LID.
//!
//! Such a PMA may answer for the plane that PortSelect names, or with the sum over all planes whichever is
//! named. Every plane is asked, and the traffic that the switches counted tells which it is. Until it has,
//! a reading that has changed is held back, and the next one covers it.
//!
//! A sum is kept once. Its errors and its wait go to the first plane that answers, and the other planes
//! are skipped. Its traffic fits no single link, so each plane's is left to the switch port at its other end.

use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};
use model::{Readings, Restart, Status};

use super::{Reader, TRAFFIC};
use crate::sweep::context::{DATA, SweepContext};

/// Less traffic than this, in words, decides nothing.
const MIN_WORDS: u64 = 1024;
/// The share by which the two sides may differ, as they are not read at the same moment.
const TOLERANCE: f64 = 0.25;
/// Baselines that are further apart than this come from different sweeps.
const SAME_SWEEP_US: i64 = 100_000;
/// A cable that is idle for so many sweeps is not waited for any longer.
const IDLE_SWEEPS: u8 = 8;
/// A reading's time may be off by this much.
const SLACK_SECONDS: f64 = 1.0;

/// What PortSelect picks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Plane,
    /// The sum over so many planes.
    Sum(u32),
}

/// The data counters of all planes added up, in words, at both ends.
struct Traffic {
    ports: Vec<u8>,
    at_us: i64,
    adapter: u128,
    switches: u128,
}

#[derive(Default)]
pub(super) struct Planes {
    meaning: Option<Meaning>,
    /// What the next readings are compared with.
    traffic: Option<Traffic>,
    /// For each counter, the lowest and the highest value of any plane in the last sweep.
    ranges: Vec<(Counter, u64, u64)>,
    /// The plane that holds the sum.
    carrier: Option<u8>,
    /// While the meaning is unknown: the adapter's data counters in the last sweep, and the sweeps in a
    /// row in which they were held back unchanged.
    held_words: u128,
    idle_sweeps: u8,
    /// The planes whose next deltas were made null after that.
    given_up: Vec<u8>,
}

impl Reader {
    /// Leaves in the readings of each multi-plane adapter only what can be trusted.
    pub fn sort_out_planes(&mut self, context: &mut SweepContext<'_>) {
        for (&device, planes) in &mut self.planes {
            let all = context.plan.devices[device as usize]
                .rows
                .clone()
                .map(|row| row as usize);
            let rows: Vec<usize> = all
                .clone()
                .filter(|&row| context.readings.ports[row].status == Status::Ok)
                .collect();
            if rows.is_empty() || all.len() < 2 {
                continue;
            }
            let summed = planes.summed();
            let former = planes.meaning;
            if planes.errors_differ(&rows, context.readings) && former.is_none() {
                planes.meaning = Some(Meaning::Plane);
            }
            planes.meaning = planes
                .compare_with_switches(&rows, context)
                .or(planes.meaning);
            self.version += u64::from(planes.summed() != summed);
            match (former, planes.meaning) {
                (_, None) => planes.hold_back_changes(&rows, context),
                (_, Some(Meaning::Sum(_))) => planes.keep_sum_once(&rows, all, context),
                (Some(Meaning::Sum(_)), Some(Meaning::Plane)) => {
                    for row in all {
                        start_afresh(row, context);
                    }
                }
                (_, Some(Meaning::Plane)) => {}
            }
        }
    }
}

impl Planes {
    /// The number of planes that each reading adds up.
    pub fn summed(&self) -> u32 {
        match self.meaning {
            Some(Meaning::Sum(planes)) => planes,
            _ => 1,
        }
    }

    /// `None` while the traffic fits neither meaning, or is too little.
    fn compare_with_switches(
        &mut self,
        rows: &[usize],
        context: &SweepContext<'_>,
    ) -> Option<Meaning> {
        let words = |row: usize| -> Option<u128> {
            let is_read = context.readings.ports[row].status == Status::Ok;
            DATA.iter()
                .map(|counter| {
                    context
                        .readings
                        .get(row, counter)
                        .filter(|_| is_read)
                        .map(u128::from)
                })
                .sum()
        };
        // With a plane unread, its traffic would be missing from one side only.
        let is_whole = |device: u32| {
            let all = context.plan.devices[device as usize].rows.clone();
            all.filter(|&row| context.is_wanted(row)).count() == rows.len()
        };
        if rows.len() < 2 || !is_whole(context.plan.device_of[rows[0]]) {
            return None;
        }
        let now = Traffic {
            ports: rows
                .iter()
                .map(|&row| context.plan.ends[row].port)
                .collect(),
            at_us: context.readings.ports[rows[0]].at_us,
            adapter: rows.iter().map(|&row| words(row)).sum::<Option<u128>>()?,
            switches: rows
                .iter()
                .map(|&row| words(context.plan.topology.peer(row)?))
                .sum::<Option<u128>>()?,
        };
        let gains = self
            .traffic
            .as_ref()
            .filter(|before| before.ports == now.ports)
            .and_then(|before| {
                let adapter = now.adapter.checked_sub(before.adapter)?;
                let switches = now.switches.checked_sub(before.switches)?;
                // More than the cable can carry is another device's count, after a LID has moved.
                let seconds = (now.at_us - before.at_us) as f64 / 1e6 + SLACK_SECONDS;
                let is_too_much = switches as f64 > line_words(rows, context) * seconds;
                (!is_too_much).then_some((adapter, switches))
            });
        if gains.is_some_and(|(_, switches)| switches < MIN_WORDS.into()) {
            return None;
        }
        self.traffic = Some(now);
        let (adapter, switches) = gains?;
        let is_times = |factor: usize| {
            (adapter as f64 / switches as f64 / factor as f64 - 1.0).abs() <= TOLERANCE
        };
        if is_times(rows.len()) {
            return Some(Meaning::Sum(rows.len() as u32));
        }
        // Another tool's clear of the adapter can make a sum look small, which must not overturn it.
        let is_young = rows.iter().filter_map(|&row| words(row)).sum::<u128>()
            <= 2 * rows.len() as u128 * switches;
        (is_times(1) && !(is_young && self.summed() > 1)).then_some(Meaning::Plane)
    }

    /// Whether some plane still has fewer errors or less wait than another had a sweep ago, which no sum
    /// would show. This decides on a link without traffic.
    fn errors_differ(&mut self, rows: &[usize], readings: &Readings) -> bool {
        if self.meaning.is_some() {
            return false;
        }
        let range = |counter: Counter| {
            let values = || rows.iter().filter_map(|&row| readings.get(row, counter));
            Some((counter, values().min()?, values().max()?))
        };
        let errors = Counter::ALL
            .into_iter()
            .filter(|counter| matches!(counter.unit(), Unit::Errors | Unit::Ticks));
        let before = std::mem::replace(&mut self.ranges, errors.filter_map(range).collect());
        before.into_iter().any(|(counter, lowest, highest)| {
            range(counter).is_some_and(|(_, lowest_now, _)| (lowest..highest).contains(&lowest_now))
        })
    }

    fn keep_sum_once(
        &mut self,
        rows: &[usize],
        all: impl Iterator<Item = usize> + Clone,
        context: &mut SweepContext<'_>,
    ) {
        // A plane that merely lost a reply keeps the sum, and its next reading covers the gap.
        let Some(carrier) = all.clone().find(|&row| context.is_wanted(row as u32)) else {
            return;
        };
        for &row in rows.iter().filter(|&&row| row != carrier) {
            context.readings.discard(row, Status::Skipped);
        }
        let port = context.plan.ends[carrier].port;
        if self.carrier.replace(port) != Some(port) {
            // What another plane has held since this one's baseline must not count again.
            let baseline_us = context.last.ports[carrier].at_us;
            if all
                .into_iter()
                .any(|row| context.last.ports[row].at_us > baseline_us + SAME_SWEEP_US)
            {
                return start_afresh(carrier, context);
            }
        }
        let reading = &mut context.readings.ports[carrier];
        for set in [
            &mut reading.known,
            &mut reading.narrow,
            &mut reading.saturated,
        ] {
            *set = *set & !TRAFFIC;
        }
    }

    /// While the meaning is unknown, skips the rows whose deltas would depend on it. The first plane's
    /// errors are its own in either case. An idle cable may never show the meaning, so there those deltas
    /// become null after a while, and the rows are read again.
    fn hold_back_changes(&mut self, rows: &[usize], context: &mut SweepContext<'_>) {
        if self.idle_sweeps == IDLE_SWEEPS {
            self.idle_sweeps = 0;
            if rows
                .iter()
                .all(|row| self.given_up.contains(&context.plan.ends[*row].port))
            {
                return;
            }
        }
        let data = |&row: &usize| {
            let readings = &context.readings;
            DATA.iter()
                .filter_map(move |counter| readings.get(row, counter))
        };
        let words = rows.iter().flat_map(data).map(u128::from).sum();
        let is_idle = std::mem::replace(&mut self.held_words, words) == words;

        let device = &context.plan.devices[context.plan.device_of[rows[0]] as usize];
        let first = device.rows.start as usize;
        let in_doubt = |row: usize| {
            if row == first {
                TRAFFIC
            } else {
                CounterSet::ALL
            }
        };
        let has_changed = |&row: &usize| {
            in_doubt(row).iter().any(|counter| {
                let before = context.last.get(row, counter);
                before.is_some() && context.readings.get(row, counter) != before
            })
        };
        let held: Vec<usize> = rows.iter().copied().filter(has_changed).collect();
        self.idle_sweeps = if is_idle && !held.is_empty() {
            self.idle_sweeps + 1
        } else {
            0
        };
        for &row in &held {
            context.readings.discard(row, Status::Skipped);
        }
        if self.idle_sweeps == IDLE_SWEEPS {
            self.given_up.clear();
            for &row in rows {
                self.given_up.push(context.plan.ends[row].port);
                context.notes.clears.push(Restart {
                    key: context.plan.topology.keys()[row],
                    counters: in_doubt(row),
                    unknown: in_doubt(row),
                    unexpected: false,
                });
            }
        }
    }
}

/// The words that the planes on `rows` can carry in a second, in both directions; NaN where unknown.
fn line_words(rows: &[usize], context: &SweepContext<'_>) -> f64 {
    let topology = &context.plan.topology;
    let words =
        |&row: &usize| topology.capacities()[row] / f64::from(topology.ports()[row].word_bytes);
    2.0 * rows.iter().map(words).sum::<f64>()
}

/// Skips a row, and makes its next reading a new baseline.
fn start_afresh(row: usize, context: &mut SweepContext<'_>) {
    if context.readings.ports[row].status == Status::Ok {
        context.readings.discard(row, Status::Skipped);
    }
    context
        .notes
        .clears
        .push(Restart::void(context.plan.topology.keys()[row]));
}
