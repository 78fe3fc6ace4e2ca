//! Holding a reading back until it is known whose it is.
//!
//! A PMA's reply names no GUID, so after the subnet manager moves a LID it comes from another device.
//! When a reading looks like that, the scout asks the device for its GUID and LID. Until it has, the
//! device's rows are skipped, which loses nothing: its next delta covers the gap. A first reading has
//! nothing to look wrong against, so it is always held. The LID may also have moved back before the scout
//! asked, so data that fell or jumped must agree with a second reading too.

use std::collections::{BTreeMap, HashMap, HashSet};

use analyzers::{Gains, PortKey, Readings, Restart, Status};
use mad_codec::{Counter, CounterSet};

use super::plan::Plan;
use crate::scout::{Scout, Urgency};
use crate::{Nanos, SECOND};

type Values = (i64, [Option<u64>; Counter::COUNT]);

/// A device whose last reading was held back.
#[derive(Default)]
struct Suspect {
    /// Only a confirmation after this counts.
    since: Nanos,
    lid: Option<mad_codec::Lid>,
    /// What its rows read then, and which counters have fallen since their baselines. If the device
    /// turns out to be itself, those may have been cleared, even if they pass their old values meanwhile.
    seen: HashMap<PortKey, (Values, CounterSet)>,
}

#[derive(Default)]
pub(super) struct Hold {
    suspects: BTreeMap<u32, Suspect>,
    cleared: HashMap<PortKey, CounterSet>,
    /// The devices whose data fell or jumped in this sweep.
    strange: Vec<u32>,
}

/// How a row differs from an earlier reading.
#[derive(Default)]
struct Signs {
    fell: CounterSet,
    link_downed: bool,
    too_fast: bool,
    /// There is no earlier one.
    first: bool,
}

impl Signs {
    fn in_data(&self) -> bool {
        self.too_fast || self.fell.contains(Counter::XmitBytes) || self.fell.contains(Counter::RcvBytes)
    }
}

fn values(readings: &Readings, row: usize) -> Values {
    (readings.ports[row].at_us, Counter::ALL.map(|counter| readings.get(row, counter)))
}

/// Whether a link could not carry `bytes` between two readings, either of which may have waited `slack`.
#[inline]
fn exceeds_line(bytes: f64, bytes_per_second: f64, interval_us: i64, slack: Nanos) -> bool {
    bytes * 1e6 > bytes_per_second * (interval_us + (slack / 1000) as i64) as f64
}

fn signs(plan: &Plan, row: usize, now: &Values, before: &Values, slack: Nanos) -> Signs {
    let pair = |counter: Counter| now.1[counter.index()].zip(before.1[counter.index()]);
    let gain = |counter: Counter| pair(counter).map_or(0, |(now, before)| now.saturating_sub(before));
    let words = gain(Counter::XmitBytes).max(gain(Counter::RcvBytes));
    let bytes = words as f64 * f64::from(plan.topology.ports()[row].word_bytes);
    Signs {
        fell: Counter::ALL
            .into_iter()
            .filter(|&counter| pair(counter).is_some_and(|(now, before)| now < before))
            .collect(),
        link_downed: gain(Counter::LinkDowned) > 0,
        too_fast: exceeds_line(bytes, plan.topology.capacities()[row], now.0 - before.0, slack),
        first: before.1.iter().all(Option::is_none),
    }
}

/// The rows that may have [`Signs`], some of them twice.
fn candidates(plan: &Plan, [now, last]: [&Readings; 2], gains: &Gains, slack: Nanos) -> Vec<usize> {
    let (mut rows, zeros) = (Vec::new(), vec![0; now.ports.len()]);
    let [sent, received] = [Counter::XmitBytes, Counter::RcvBytes]
        .map(|counter| Some(gains.column(counter)).filter(|column| !column.is_empty()).unwrap_or(&zeros));
    let traffic = sent.iter().zip(received).zip(plan.topology.capacities());
    let readings = now.ports.iter().zip(&last.ports).zip(gains.odd());
    for (row, (((now, last), odd), ((&sent, &received), &capacity))) in readings.zip(traffic).enumerate() {
        let too_fast = exceeds_line(sent.max(received) as f64, capacity, now.at_us - last.at_us, slack);
        if odd || too_fast || last.known.is_empty() {
            rows.push(row);
        }
    }
    let downed = (0..).zip(gains.column(Counter::LinkDowned)).filter(|(_, gain)| **gain != 0);
    rows.extend(downed.map(|(row, _)| row));
    rows.retain(|&row| now.ports[row].status == Status::Ok);
    rows
}

impl Hold {
    /// A device is silent, so its next reading may be another's.
    pub fn suspect(&mut self, device: u32) {
        self.suspects.entry(device).or_default().since = Nanos::MAX;
    }

    /// We have cleared these, so their fall in the next sweep is no cause for doubt. Where the reading
    /// before it was dropped, the clear too may have reached another device, and its outcome is unknown.
    pub fn expect(&mut self, clears: &mut [Restart], plan: &Plan, now: &Readings) {
        let rows =
            plan.topology.keys().iter().zip(&now.ports).take(if clears.is_empty() { 0 } else { usize::MAX });
        let dropped: HashSet<&PortKey> =
            rows.filter(|(_, row)| row.status == Status::Skipped).map(|(key, _)| key).collect();
        clears
            .iter_mut()
            .filter(|clear| dropped.contains(&clear.key))
            .for_each(|clear| clear.unknown = clear.counters);
        self.cleared = clears.iter().map(|clear| (clear.key, clear.counters)).collect();
    }

    /// Looks over a sweep's readings, and has the scout confirm the devices that gave cause. Says
    /// whether any did.
    pub fn examine(
        &mut self,
        plan: &Plan,
        [now, last]: [&Readings; 2],
        gains: &Gains,
        scout: &mut Scout,
        (time, slack): (Nanos, Nanos),
    ) -> bool {
        let mut fresh = Vec::new();
        for row in candidates(plan, [now, last], gains, slack) {
            let (device, key) = (plan.device_of[row], plan.topology.keys()[row]);
            let seen = self
                .suspects
                .get(&device)
                .filter(|suspect| suspect.lid == plan.devices[device as usize].lid)
                .and_then(|suspect| suspect.seen.get(&key));
            let mut signs = signs(
                plan,
                row,
                &values(now, row),
                &seen.map_or_else(|| values(last, row), |seen| seen.0),
                slack,
            );
            if signs.link_downed {
                scout.check(plan.ends[row], Urgency::Trouble);
            }
            signs.fell = signs.fell & !self.cleared.get(&key).copied().unwrap_or_default();
            if signs.first || signs.link_downed || signs.too_fast || !signs.fell.is_empty() {
                fresh.push(device);
            }
            if signs.in_data() {
                self.strange.push(device);
            }
        }
        let answers = |device: u32| {
            plan.devices[device as usize].rows.clone().any(|row| now.ports[row as usize].status == Status::Ok)
        };
        fresh.extend(
            self.suspects
                .iter()
                .filter(|(device, suspect)| suspect.since == Nanos::MAX && answers(**device))
                .map(|(device, _)| device),
        );
        fresh.sort_unstable();
        fresh.dedup();
        fresh.iter().for_each(|&device| self.suspects.entry(device).or_default().since = time);
        for (&device, suspect) in self.suspects.iter().filter(|(device, _)| answers(**device)) {
            let end = plan.devices[device as usize].end;
            if !scout.confirmed_since(end, suspect.since) {
                scout.confirm(
                    end,
                    if fresh.binary_search(&device).is_ok() { Urgency::Held } else { Urgency::Trouble },
                );
            }
        }
        !fresh.is_empty()
    }

    /// The devices whose data was strange, and which are themselves all the same.
    pub fn take_strange(&mut self, plan: &Plan, scout: &Scout) -> Vec<u32> {
        let mut devices = std::mem::take(&mut self.strange);
        devices.sort_unstable();
        devices.dedup();
        devices.retain(|index| {
            let device = &plan.devices[*index as usize];
            scout.sole_lid(device.end) == device.lid
                && self.suspects.get(index).is_some_and(|of| scout.confirmed_since(device.end, of.since))
        });
        devices
    }

    /// Goes on doubting a device unless its `second` reading follows from the `first`.
    pub fn compare(&mut self, plan: &Plan, device: u32, [first, second]: [&Readings; 2]) {
        // Generous, or a link that runs faster than we know would be doubted for as long.
        let slack = 60 * SECOND;
        let rows = plan.devices[device as usize].rows.clone().map(|row| row as usize);
        let mut both = rows
            .filter(|&row| [first, second].iter().all(|of| of.ports[row].status == Status::Ok))
            .peekable();
        let differs =
            |row: usize| signs(plan, row, &values(second, row), &values(first, row), slack).in_data();
        if both.peek().is_none() || both.any(differs) {
            self.suspect(device);
        }
    }

    /// Skips the rows of the devices that are still in doubt. Returns the clears that were seen while
    /// those that no longer are were held back.
    pub fn settle(
        &mut self,
        plan: &Plan,
        now: &mut Readings,
        last: &Readings,
        scout: &Scout,
    ) -> Vec<Restart> {
        let mut restarts = Vec::new();
        self.suspects.retain(|&device, suspect| {
            let device = &plan.devices[device as usize];
            let rows: Vec<usize> = device
                .rows
                .clone()
                .map(|row| row as usize)
                .filter(|&row| now.ports[row].status == Status::Ok)
                .collect();
            if rows.is_empty() {
                return true;
            }
            if std::mem::replace(&mut suspect.lid, device.lid) != device.lid {
                suspect.seen.clear();
            }
            let confirmed = scout.confirmed_since(device.end, suspect.since);
            for &row in rows.iter().filter(|_| !confirmed) {
                let current = values(now, row);
                let (before, fell) = suspect
                    .seen
                    .entry(plan.topology.keys()[row])
                    .or_insert_with(|| (values(last, row), CounterSet::NONE));
                *fell |= signs(plan, row, &current, before, 0).fell;
                *before = current;
                now.discard(row, Status::Skipped);
            }
            for (&key, &(_, counters)) in
                suspect.seen.iter().filter(|(_, seen)| confirmed && !seen.1.is_empty())
            {
                // A counter that is above its baseline again has either passed it, or the low reading was
                // another device's, which had the LID for a while.
                let row = rows.iter().find(|&&row| plan.topology.keys()[row] == key);
                let still_low =
                    row.map(|&row| signs(plan, row, &values(now, row), &values(last, row), 0).fell);
                let unknown = counters & !still_low.unwrap_or_default();
                restarts.push(Restart { key, counters, unknown, unexpected: true });
            }
            !confirmed
        });
        restarts
    }
}
