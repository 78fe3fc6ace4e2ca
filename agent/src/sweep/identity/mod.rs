//! Holding a reading back until it is known whose it is.
//!
//! A PMA's reply names no GUID, so after the subnet manager moves a LID it comes from another device.
//! When a reading looks like that, discovery asks the device for its GUID and LID. Until it has, the
//! device's rows are skipped, which loses nothing: its next delta covers the gap. A first reading has
//! nothing to look wrong against, so it is always held. The LID may also have moved back before the
//! question, so a reading that looked wrong must agree with a second one too.

mod link_ends;
mod signs;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use mad_codec::{Counter, CounterSet, Lid};
use model::{Gains, PortKey, Readings, Restart, Status};

use super::plan::{Device, Plan};
use crate::discovery::{Discovery, Urgency};
use crate::{Nanos, SECOND};
use link_ends::LinkEnds;
use signs::Snapshot;

/// Up to this many links whose ends disagree are all looked into.
const FEW_LINKS: usize = 8;
/// When more disagree, the cause is usually bursts or a long sweep, and at most this many of the worst
/// are looked into. A moved LID among them has every device confirmed.
const MAX_SAMPLED_LINKS: usize = 32;
/// Confirming a link's two devices takes four SMPs. The sample gets a quarter of the SMP rate.
const SMPS_FOR_EACH_SAMPLED_LINK: usize = 16;

/// A device whose readings are held back.
#[derive(Default)]
struct Suspect {
    /// Only a confirmation after this counts. `None` until the device has been read again.
    since: Option<Nanos>,
    /// Where the `held` readings came from.
    lid: Option<Lid>,
    held: HashMap<PortKey, HeldReading>,
    /// Its LID has changed or led elsewhere, so even its baselines may be another device's.
    identity_changed: bool,
}

struct HeldReading {
    latest: Snapshot,
    /// The counters that have fallen since their baselines. If the device turns out to be itself, those
    /// may have been cleared, even if they pass their old values meanwhile.
    fell: CounterSet,
}

impl Suspect {
    fn is_confirmed(&self, device: &Device, discovery: &Discovery) -> bool {
        self.since
            .is_some_and(|since| discovery.confirmed_since(device.end, since))
    }
}

/// A sweep's readings and what they are held against.
pub(super) struct Evidence<'a> {
    pub plan: &'a Plan,
    pub now: &'a Readings,
    /// Each row's last accepted reading.
    pub last: &'a Readings,
    pub gains: &'a Gains,
    /// When the last reply had come.
    pub time: Nanos,
    /// How long a reply may have waited before its time was taken.
    pub slack: Nanos,
    /// What the SMP rate allows in one interval.
    pub smps: usize,
}

#[derive(Default)]
pub(super) struct Identities {
    /// By device.
    suspects: BTreeMap<u32, Suspect>,
    /// LIDs that changed before this have been noted.
    moves_noted_at: Nanos,
    /// What we cleared after the last sweep's readings.
    cleared: HashMap<PortKey, CounterSet>,
    /// About the most that each error counter has lately gained in a sweep, while it rises in every one.
    error_gains: HashMap<(PortKey, Counter), i128>,
    link_ends: LinkEnds,
    /// The devices whose reading in this sweep looked wrong.
    to_read_again: BTreeSet<u32>,
    /// More links disagreed in this sweep than were looked into.
    links_were_sampled: bool,
}

fn was_read(device: &Device, readings: &Readings) -> bool {
    device.rows_read(readings).next().is_some()
}

impl Identities {
    /// A device is silent, so its next reading may be another's.
    pub fn suspect(&mut self, device: u32) {
        self.suspects.entry(device).or_default().since = None;
    }

    /// We have cleared these, so their fall in the next sweep is no cause for doubt. Where the reading
    /// before it was dropped, the clear too may have reached another device, and its outcome is unknown.
    pub fn expect(&mut self, clears: &mut [Restart], plan: &Plan, now: &Readings) {
        self.cleared = clears
            .iter()
            .map(|clear| (clear.key, clear.counters))
            .collect();
        if clears.is_empty() {
            return;
        }
        let rows = plan.topology.keys().iter().zip(&now.ports);
        let dropped: HashSet<&PortKey> = rows
            .filter(|(_, row)| row.status == Status::Skipped)
            .map(|(key, _)| key)
            .collect();
        for clear in clears
            .iter_mut()
            .filter(|clear| dropped.contains(&clear.key))
        {
            clear.unknown = clear.counters;
        }
    }

    /// Looks over a sweep's readings, and has the devices that gave cause confirmed. Says whether any did.
    pub fn examine(&mut self, evidence: &Evidence<'_>, discovery: &mut Discovery) -> bool {
        let Evidence {
            plan,
            now,
            last,
            gains,
            time,
            ..
        } = *evidence;
        let mut doubted = self.examine_rows(evidence, discovery);
        let mut links = self
            .link_ends
            .disagreements(&plan.topology, now, last, gains, time);
        let disagreeing = links.len();
        if disagreeing > FEW_LINKS {
            links
                .truncate((evidence.smps / SMPS_FOR_EACH_SAMPLED_LINK).clamp(1, MAX_SAMPLED_LINKS));
        }
        self.links_were_sampled = links.len() < disagreeing;
        for row in links.into_iter().flatten() {
            self.to_read_again.insert(plan.device_of[row]);
        }
        doubted.extend(&self.to_read_again);
        for (&index, suspect) in &self.suspects {
            if suspect.since.is_none() && was_read(&plan.devices[index as usize], now) {
                doubted.insert(index);
            }
        }

        for &index in &doubted {
            self.suspects.entry(index).or_default().since = Some(time);
        }
        for (index, suspect) in &self.suspects {
            let device = &plan.devices[*index as usize];
            if was_read(device, now) && !suspect.is_confirmed(device, discovery) {
                let urgency = if doubted.contains(index) {
                    Urgency::Held
                } else {
                    Urgency::Trouble
                };
                discovery.confirm(device.end, urgency);
            }
        }
        !doubted.is_empty()
    }

    /// Notes the devices whose own counters look wrong, and returns those with a first reading.
    fn examine_rows(
        &mut self,
        evidence: &Evidence<'_>,
        discovery: &mut Discovery,
    ) -> BTreeSet<u32> {
        let Evidence {
            plan,
            now,
            last,
            gains,
            slack,
            ..
        } = *evidence;
        let usual_gains = std::mem::take(&mut self.error_gains);
        let mut first_readings = BTreeSet::new();
        for row in signs::rows_to_examine(plan, now, last, gains, slack) {
            let index = plan.device_of[row];
            let key = plan.topology.keys()[row];
            let lid = plan.devices[index as usize].lid;
            let suspect = self
                .suspects
                .get(&index)
                .filter(|suspect| suspect.lid == lid);
            let before = match suspect.and_then(|suspect| suspect.held.get(&key)) {
                Some(held) => held.latest.clone(),
                None => Snapshot::of(last, row),
            };
            if before.is_empty() {
                first_readings.insert(index);
                continue;
            }

            let current = Snapshot::of(now, row);
            let cleared = self.cleared.get(&key).copied().unwrap_or_default();
            let mut looks_wrong = !(current.fallen_since(&before) & !cleared).is_empty()
                || current.outruns_link(&before, plan, row, slack);
            for counter in signs::error_counters() {
                let Some(gain @ 1..) = current.gain_since(&before, counter) else {
                    continue;
                };
                let usual = usual_gains.get(&(key, counter)).copied().unwrap_or(0);
                self.error_gains
                    .insert((key, counter), gain.max(usual - usual / 4));
                looks_wrong |= gain > 2 * usual;
                if counter == Counter::LinkDowned {
                    discovery.link_went_down(plan.ends[row]);
                    looks_wrong = true;
                }
            }
            if looks_wrong {
                self.to_read_again.insert(index);
            }
        }
        first_readings
    }

    /// Whether a LID has turned out to have moved, in a sweep whose other disagreements were passed over.
    pub fn sample_has_moved_lid(&self, plan: &Plan, discovery: &Discovery) -> bool {
        let has_moved = |&index: &u32| {
            let device = &plan.devices[index as usize];
            discovery.sole_lid(device.end) != device.lid
        };
        self.links_were_sampled && self.to_read_again.iter().any(has_moved)
    }

    /// Has every device that was read confirmed, whatever its reading looks like.
    pub fn suspect_all(
        &mut self,
        plan: &Plan,
        now: &Readings,
        time: Nanos,
        discovery: &mut Discovery,
    ) {
        for &index in &plan.order {
            let device = &plan.devices[index as usize];
            let suspect = self.suspects.entry(index).or_default();
            suspect.since = was_read(device, now).then_some(time);
            if suspect.since.is_some() && !suspect.is_confirmed(device, discovery) {
                discovery.confirm(device.end, Urgency::Held);
            }
        }
    }

    /// The devices whose reading looked wrong, and which have said that they are themselves.
    pub fn take_devices_to_read_again(&mut self, plan: &Plan, discovery: &Discovery) -> Vec<u32> {
        let is_itself = |index: &u32| {
            let device = &plan.devices[*index as usize];
            discovery.sole_lid(device.end) == device.lid
                && self
                    .suspects
                    .get(index)
                    .is_some_and(|suspect| suspect.is_confirmed(device, discovery))
        };
        std::mem::take(&mut self.to_read_again)
            .into_iter()
            .filter(is_itself)
            .collect()
    }

    /// Goes on doubting each of `devices` unless its `second` reading follows from the `first`. `clears`
    /// are those that we sent in between.
    pub fn compare(
        &mut self,
        plan: &Plan,
        devices: &[u32],
        [first, second]: [&Readings; 2],
        clears: &[Restart],
    ) {
        // Generous, or a link that runs faster than we know would be doubted for as long.
        const SLACK: Nanos = 60 * SECOND;
        let mut cleared: HashMap<PortKey, CounterSet> = HashMap::new();
        for clear in clears {
            *cleared.entry(clear.key).or_default() |= clear.counters;
        }
        let contradicts = |row: usize| {
            let before = Snapshot::of(first, row);
            let after = Snapshot::of(second, row);
            let cleared = cleared
                .get(&plan.topology.keys()[row])
                .copied()
                .unwrap_or_default();
            !(after.fallen_since(&before) & !cleared).is_empty()
                || after.outruns_link(&before, plan, row, SLACK)
        };
        for &index in devices {
            let device = &plan.devices[index as usize];
            let read_twice: Vec<usize> = device
                .rows_read(first)
                .filter(|&row| second.ports[row].status == Status::Ok)
                .collect();
            if read_twice.iter().any(|&row| contradicts(row)) {
                self.forget_history(plan, index);
                self.suspect(index);
            } else if read_twice.is_empty() {
                self.suspect(index);
            }
        }
    }

    /// What was learned from the device's last readings may be true of another.
    fn forget_history(&mut self, plan: &Plan, index: u32) {
        for row in plan.devices[index as usize]
            .rows
            .clone()
            .map(|row| row as usize)
        {
            self.link_ends.forget(&plan.topology, row);
            for counter in signs::error_counters() {
                self.error_gains
                    .remove(&(plan.topology.keys()[row], counter));
            }
        }
    }

    /// Notes the devices whose LID has changed, or was given to another as well, and drops what was read
    /// from a LID that is not theirs. The sweep took from `started` until `time`.
    pub fn note_moves(
        &mut self,
        plan: &Plan,
        now: &mut Readings,
        discovery: &Discovery,
        started: Nanos,
        time: Nanos,
    ) {
        let noted_at = std::mem::replace(&mut self.moves_noted_at, time);
        for (index, device) in (0..).zip(&plan.devices) {
            if let Some(changed_at) = discovery
                .lid_changed_at(device.end)
                .filter(|&at| at > noted_at)
            {
                self.forget_history(plan, index);
                let suspect = self.suspects.entry(index).or_default();
                suspect.identity_changed = true;
                suspect.held.clear();
                // If the LID moved and moved back, a confirmation says nothing about this reading.
                if changed_at > started {
                    suspect.since = None;
                    skip_device(device, now);
                }
            }
            if device.lid.is_some() && discovery.sole_lid(device.end) != device.lid {
                skip_device(device, now);
            }
        }
    }

    /// Skips the rows of the devices that are still in doubt. For those that no longer are, returns the
    /// clears that were seen while they were held back, and the falls that cannot be taken for clears.
    pub fn settle(
        &mut self,
        plan: &Plan,
        now: &mut Readings,
        last: &Readings,
        discovery: &Discovery,
    ) -> Vec<Restart> {
        let mut restarts = Vec::new();
        self.suspects.retain(|&index, suspect| {
            let device = &plan.devices[index as usize];
            if !was_read(device, now) {
                return true;
            }
            if std::mem::replace(&mut suspect.lid, device.lid) != device.lid {
                suspect.held.clear();
            }
            if suspect.is_confirmed(device, discovery) {
                restarts.extend(release(suspect, device, plan, now, last));
                return false;
            }
            for row in device.rows_read(now) {
                let current = Snapshot::of(now, row);
                let held = suspect
                    .held
                    .entry(plan.topology.keys()[row])
                    .or_insert_with(|| HeldReading {
                        latest: Snapshot::of(last, row),
                        fell: CounterSet::NONE,
                    });
                held.fell |= current.fallen_since(&held.latest);
                held.latest = current;
            }
            skip_device(device, now);
            true
        });
        restarts
    }
}

fn skip_device(device: &Device, readings: &mut Readings) {
    for row in device.rows.clone().map(|row| row as usize) {
        if readings.ports[row].status == Status::Ok {
            readings.discard(row, Status::Skipped);
        }
    }
}

/// What the ledgers must know about a device whose reading is accepted after all.
fn release(
    suspect: &Suspect,
    device: &Device,
    plan: &Plan,
    now: &Readings,
    last: &Readings,
) -> Vec<Restart> {
    if suspect.held.is_empty() && !suspect.identity_changed {
        return Vec::new();
    }
    let mut restarts = Vec::new();
    for row in device.rows.clone().map(|row| row as usize) {
        let key = plan.topology.keys()[row];
        let fell_earlier = suspect
            .held
            .get(&key)
            .map_or(CounterSet::NONE, |held| held.fell);
        let still_low = Snapshot::of(now, row).fallen_since(&Snapshot::of(last, row));
        let restart = if suspect.identity_changed {
            let counters = fell_earlier | still_low;
            Restart {
                key,
                counters,
                unknown: counters,
                unexpected: false,
            }
        } else {
            // A counter that is above its baseline again has either passed it, or the low reading was
            // another device's, which had the LID for a while.
            Restart {
                key,
                counters: fell_earlier,
                unknown: fell_earlier & !still_low,
                unexpected: true,
            }
        };
        if !restart.counters.is_empty() {
            restarts.push(restart);
        }
    }
    restarts
}
