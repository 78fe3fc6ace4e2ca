//! Links that go down again and again, and switches that do.
//!
//! A node that restarts takes its links down, which is no fault of theirs. Its counters then start again,
//! and that shows only once it is read. So a link-down counts only after both ends have been read.
//! Where registers are read, it also waits for its reason, and a reboot or a command does not count.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use arrow::array::Array;
use jiff::{SignedDuration, Timestamp};
use mad_codec::vendor::DownCause;
use mad_codec::{Counter, CounterSet, Guid};
use model::tables::phy::PhyStatus;
use model::values::for_each_gain;
use model::{PortKey, Status};
use serde::{Deserialize, Serialize};

use super::{Context, Rule, cleared, saturated};
use crate::diagnose::layout::Layout;
use crate::diagnose::memory::Memory;
use crate::diagnose::phy::down_reason;
use crate::diagnose::register::Register;
use crate::diagnose::words::duration;
use crate::diagnose::{Kind, Measure, Outcome, Place, Report, Severity, Subject};

const DATA: CounterSet = CounterSet::of(&[Counter::XmitBytes, Counter::RcvBytes]);
/// The witness that is the topology. Witnesses 0 and 1 are the counters of the first end and its peer.
const SEEN: usize = 2;
/// A witness's oldest entries are merged beyond this.
const MOST_ENTRIES: usize = 32;
/// A host's reboot can take its link down twice. So while an end is unread, it takes more link-downs than
/// this, within this time, to make a flap.
const DOWNS_OF_A_REBOOT: i64 = 2;
const UNREAD_WINDOW: SignedDuration = SignedDuration::from_hours(1);
/// A link-down waits for its reason for no more than this many visits to its devices.
const VISITS_FOR_A_REASON: i32 = 2;
const RESTARTS: &str = "switch-restarts";

/// One link's recent link-downs.
#[derive(Default, Serialize, Deserialize)]
struct Downs {
    /// By witness, since a counter may be stuck or reset: when, and how many.
    entries: [Vec<(Timestamp, i64)>; 3],
    /// Both ends have been read since the link-downs up to this time.
    settled: Timestamp,
    /// Whether each end has been read since the last link-down.
    is_read: [bool; 2],
    /// No later reading of a reason is about the link-downs up to this time.
    explained: Timestamp,
    /// Of the last link-down that had one and was not intended.
    reason: Option<String>,
    /// The longest interval in which a counter gained any of them, which may span an outage of the agent.
    longest_seconds: f64,
}

impl Downs {
    /// Of the witness that has most.
    fn count(&self, within: impl Fn(Timestamp) -> bool) -> i64 {
        let count = |entries: &Vec<(Timestamp, i64)>| {
            let entries = entries.iter().filter(|(time, _)| within(*time));
            entries.fold(0i64, |sum, (_, count)| sum.saturating_add(*count))
        };
        self.entries.iter().map(count).max().unwrap_or(0)
    }

    fn times(&self) -> impl Iterator<Item = Timestamp> {
        self.entries.iter().flatten().map(|(time, _)| *time)
    }

    fn add(&mut self, witness: usize, time: Timestamp, count: i64) {
        let entries = &mut self.entries[witness];
        entries.push((time, count));
        if entries.len() > MOST_ENTRIES {
            let (_, oldest) = entries.remove(0);
            entries[0].1 = entries[0].1.saturating_add(oldest);
        }
        self.is_read = [false; 2];
    }

    /// Drops the last link-down after `since` and up to `until`, of each witness but an `absent` one.
    fn drop_last(&mut self, since: Timestamp, until: Timestamp, absent: Option<usize>) {
        for (witness, entries) in self.entries.iter_mut().enumerate() {
            if Some(witness) == absent {
                continue;
            }
            let last = entries.iter_mut().rfind(|(time, _)| *time <= until);
            if let Some((_, count)) = last.filter(|(time, _)| *time > since) {
                *count -= 1;
            }
            entries.retain(|(_, count)| *count > 0);
        }
    }

    fn awaits_reason(&self, context: &Context<'_>) -> bool {
        let patience = context.phy.period.saturating_mul(VISITS_FOR_A_REASON);
        let since = self.explained.max(context.now.before(patience));
        context.phy.reads_registers && self.times().any(|time| time > since)
    }

    /// The link-downs that make it a flap, if it is one.
    fn flap(&self, context: &Context<'_>) -> Option<i64> {
        let needed = context.settings.flaps;
        let settled = self.count(|time| time <= self.settled);
        let recent = context.now.before(UNREAD_WINDOW);
        let is_flap = settled >= needed
            || self.count(|time| time > recent) >= needed.max(DOWNS_OF_A_REBOOT + 1);
        is_flap.then(|| self.count(|_| true))
    }
}

/// An end's counters started again.
struct Restart {
    /// That end, as a witness.
    witness: usize,
    /// When it was last read before.
    since: Timestamp,
    /// Whether the other end has been read since, and so has given its count.
    is_heard: bool,
}

/// Links are by their first end.
#[derive(Default)]
pub(super) struct Flaps {
    downs: BTreeMap<PortKey, Downs>,
    /// The links that were down in the last image.
    down: HashSet<PortKey>,
    restarts: HashMap<PortKey, Restart>,
    /// When each switch was found to have restarted.
    switch_restarts: HashMap<Guid, Vec<Timestamp>>,
}

impl Rule for Flaps {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let oldest = context.now.before(context.settings.flap_window);
        self.downs.retain(|_, downs| {
            for entries in &mut downs.entries {
                entries.retain(|(time, _)| *time > oldest);
            }
            downs.times().next().is_some()
        });
        self.switch_restarts.retain(|_, times| {
            times.retain(|time| *time > oldest);
            !times.is_empty()
        });

        let mut changed = self.count(context);
        self.note_restarts(context);
        self.excuse(context, register);
        changed.extend(self.take_reasons(context, register));
        changed.extend(self.settle(context));
        self.report(context, register, changed);

        for subject in register.unseen(Kind::FlappingLink) {
            if is_steady(context, subject.place)
                && register.credit(subject, context.settings.flap_window)
            {
                self.forget(subject, context.layout);
            }
        }
    }

    fn forget(&mut self, subject: Subject, layout: &Layout) {
        match subject.place {
            _ if subject.kind != Kind::FlappingLink => {}
            Place::Port(key) => _ = self.downs.remove(&key),
            Place::Node(guid) => {
                self.switch_restarts.remove(&guid);
                let node = layout.node_with(guid);
                for row in node.into_iter().flat_map(|node| layout.rows_of(node)) {
                    self.downs.remove(&layout.link_key(row));
                }
            }
            Place::Fabric => {}
        }
    }

    fn remember(&self, memory: &mut Memory) {
        for (&key, downs) in &self.downs {
            memory.put(Kind::FlappingLink.name(), Place::Port(key), downs);
        }
        for (&guid, times) in &self.switch_restarts {
            memory.put(RESTARTS, Place::Node(guid), times);
        }
    }

    fn recall(&mut self, memory: &Memory) {
        self.downs = memory.by_port(Kind::FlappingLink.name());
        for (place, times) in memory.get(RESTARTS) {
            if let Place::Node(guid) = place {
                self.switch_restarts.insert(guid, times);
            }
        }
    }
}

/// Whether a link, or some link of a switch, is up and has a counter that would show a link-down.
fn is_steady(context: &Context<'_>, place: Place) -> bool {
    let Context { image, layout, .. } = *context;
    let is_watched = |row: usize| {
        image.samples.delta(row, Counter::LinkDowned) == Some(0)
            && !saturated(image, row).contains(Counter::LinkDowned)
    };
    match place {
        Place::Node(guid) => {
            (layout.node_with(guid)).is_some_and(|node| layout.rows_of(node).any(is_watched))
        }
        _ => (context.row(place)).is_some_and(|row| layout.ends(row).any(is_watched)),
    }
}

impl Flaps {
    /// Notes this image's link-downs, and gives their links.
    fn count(&mut self, context: &Context<'_>) -> BTreeSet<PortKey> {
        let Context {
            image, layout, now, ..
        } = *context;
        let mut changed = BTreeSet::new();
        for_each_gain(image.samples.column(Counter::LinkDowned), |row, gain| {
            let key = layout.link_key(row);
            let witness = usize::from(layout.key(row) != key);
            let downs = self.downs.entry(key).or_default();
            let from = context.interval_start(row);
            // After a crash the first deltas reach back to the store's last commit, and so repeat some.
            if now.index == 1 {
                let repeated = from.checked_add(now.period() / 2).unwrap_or(from);
                downs.entries[witness].retain(|(time, _)| *time <= repeated);
            }
            // A delta that spans an outage of the agent can be longer than the window.
            let seconds = now.time.duration_since(from).as_secs_f64();
            let share = (context.settings.flap_window.as_secs_f64() / seconds).min(1.0);
            downs.longest_seconds = downs.longest_seconds.max(seconds);
            downs.add(witness, now.time, (gain as f64 * share) as i64);
            changed.insert(key);
        });
        let down = context.rows_with(|status| status == Status::Down);
        let down = down.filter(|&row| layout.peer(row).is_some() && layout.first_end(row) == row);
        let down: HashSet<PortKey> = down.map(|row| layout.key(row)).collect();
        if now.index > 1 {
            for &key in down.difference(&self.down) {
                self.downs.entry(key).or_default().add(SEEN, now.time, 1);
                changed.insert(key);
            }
        }
        self.down = down;
        changed
    }

    /// A port whose own counter has the link-down did not restart with it, whoever cleared its data counters.
    fn note_restarts(&mut self, context: &Context<'_>) {
        let Context { image, layout, .. } = *context;
        let samples = &image.samples;
        let mut note = |row: usize, since: Timestamp| {
            let key = layout.link_key(row);
            let restart = Restart {
                witness: usize::from(layout.key(row) != key),
                since,
                is_heard: false,
            };
            self.restarts.insert(key, restart);
        };
        for_each_gain(&samples.cleared, |row, _| {
            let is_new = samples.unexpected_clear.value(row)
                || samples.delta(row, Counter::XmitBytes).is_none();
            if cleared(image, row) & DATA == DATA
                && is_new
                && samples.delta(row, Counter::LinkDowned) <= Some(0)
            {
                note(row, context.interval_start(row));
            }
        });
        // A port that is read for the first time has only just been plugged in.
        if context.now.index > 1 {
            for row in context.rows_with(|status| status == Status::Ok) {
                if samples.interval_us.is_null(row) {
                    note(row, Timestamp::MIN);
                }
            }
        }
    }

    /// Drops the link-downs that a restart explains.
    fn excuse(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { layout, now, .. } = *context;
        // For each switch, its links with such link-downs, and when it was last read before.
        let mut restarted: HashMap<Guid, (usize, Timestamp)> = HashMap::new();
        for (&key, restart) in &mut self.restarts {
            let ends = layout
                .row(key)
                .and_then(|row| Some([row, layout.peer(row)?]));
            let Some(ends) = ends else {
                restart.is_heard = true;
                continue;
            };
            restart.is_heard = context.status(ends[1 - restart.witness]) == Status::Ok;
            let Some(downs) = self.downs.get_mut(&key) else {
                continue;
            };
            let before = downs.times().count();
            let last_read = restart.since.checked_add(now.period() / 2);
            let last_read = last_read.unwrap_or(restart.since);
            for witness in [1 - restart.witness, SEEN] {
                downs.entries[witness].retain(|(time, _)| *time <= last_read);
            }
            if downs.times().count() == before {
                continue;
            }
            downs.explained = now.time;
            let end = ends[restart.witness];
            if layout.is_switch(layout.node(end)) && restart.since > Timestamp::MIN {
                let entry = restarted.entry(layout.key(end).guid);
                entry.or_insert((0, last_read)).0 += 1;
            }
            let subject = Kind::FlappingLink.of_port(key);
            let began_then = (register.get(subject)).is_some_and(|of| of.until > last_read);
            if began_then && downs.flap(context).is_none() {
                let remark = format!("{} restarted.", layout.end(end).label);
                register.close(subject, Outcome::Explained, Some(remark));
            }
        }
        self.restarts.retain(|_, restart| !restart.is_heard);

        for (guid, (links, last_read)) in restarted {
            // One link's counters may have been cleared by hand. A switch's ports return one by one.
            let is_known = |times: &Vec<Timestamp>| times.iter().any(|time| *time > last_read);
            if links > 1 && !self.switch_restarts.get(&guid).is_some_and(is_known) {
                let times = self.switch_restarts.entry(guid).or_default();
                times.push(now.time);
                report_restarts(context, register, guid, times);
            }
        }
    }

    /// A port gives the reason for its last link-down only, so any before that one count. Gives the links
    /// that have a new reason.
    fn take_reasons(&mut self, context: &Context<'_>, register: &mut Register) -> Vec<PortKey> {
        let layout = context.layout;
        let mut links = Vec::new();
        for (row, reading) in context.phy_readings() {
            let key = layout.link_key(row);
            let is_read_afresh = reading.link_downs > 0
                || matches!(reading.status, PhyStatus::Down | PhyStatus::First);
            let (true, Some(cause), Some(downs)) =
                (is_read_afresh, reading.down_cause, self.downs.get_mut(&key))
            else {
                continue;
            };
            let (since, until) = (downs.explained, reading.read_at);
            // A switch's restarts are counted from the link-downs that its counters excuse.
            let is_of_a_switch = cause == DownCause::Reboot && layout.switch_behind(row).is_some();
            if is_of_a_switch || !downs.times().any(|time| time > since && time <= until) {
                continue;
            }
            downs.explained = until;
            links.push(key);
            if !cause.is_intended() {
                downs.reason = down_reason(reading);
                continue;
            }
            // An end that reboots does not count that.
            let peer = usize::from(reading.key() == key);
            downs.drop_last(since, until, (cause == DownCause::Reboot).then_some(peer));
            // An older finding rests on link-downs that are no longer in the window.
            let subject = Kind::FlappingLink.of_port(key);
            let oldest = context.now.before(context.settings.flap_window);
            let is_recent = register.get(subject).is_some_and(|of| of.since > oldest);
            if is_recent && downs.count(|_| true) < context.settings.flaps {
                let remark = format!("A link-down was intended: {}.", cause.name());
                register.close(subject, Outcome::Explained, Some(remark));
            }
        }
        links
    }

    /// Gives the links whose last link-down both ends have now been read after.
    fn settle(&mut self, context: &Context<'_>) -> Vec<PortKey> {
        let layout = context.layout;
        let mut settled = Vec::new();
        for (&key, downs) in &mut self.downs {
            if downs.is_read == [true; 2] && downs.times().all(|time| time <= downs.settled) {
                continue;
            }
            let ends = layout.row(key).into_iter().flat_map(|row| layout.ends(row));
            for (is_read, end) in downs.is_read.iter_mut().zip(ends) {
                *is_read |= context.status(end) == Status::Ok
                    || context.image.samples.interval_us.is_valid(end);
            }
            if downs.is_read == [true; 2] && !downs.awaits_reason(context) {
                downs.settled = context.now.time;
                settled.push(key);
            }
        }
        settled
    }

    fn report(&self, context: &Context<'_>, register: &mut Register, changed: BTreeSet<PortKey>) {
        let layout = context.layout;
        let mut switches: HashMap<usize, Option<Subject>> = HashMap::new();
        for key in changed {
            let (Some(downs), Some(row)) = (self.downs.get(&key), layout.row(key)) else {
                continue;
            };
            let Some(count) = downs.flap(context) else {
                continue;
            };
            let since = downs.times().min().unwrap_or(context.now.time);
            let nodes = layout.ends(row).map(|end| layout.node(end));
            let unsteady = nodes
                .filter(|&node| layout.is_switch(node))
                .find_map(|node| {
                    let judge = || self.report_switch(context, register, node, since);
                    *switches.entry(node).or_insert_with(judge)
                });
            if unsteady.is_some() {
                continue;
            }

            let seconds = context.now.time.duration_since(since).as_secs_f64();
            let seconds = (seconds + context.now.seconds).max(downs.longest_seconds);
            let mut evidence = format!("It went down {count} times in {}.", duration(seconds));
            if let Some(reason) = &downs.reason {
                evidence += &format!(" The last reason given was: {reason}.");
            }
            let settled = downs.count(|time| time <= downs.settled);
            if settled < context.settings.flaps && downs.is_read != [true; 2] {
                evidence += " One end has not been read since, so some of those may be reboots.";
            }
            let next_step =
                "Disable the port so that traffic avoids it, then reseat or replace the cable.";
            let report = Report {
                measure: measure(context, count),
                evidence,
                next_step: next_step.to_owned(),
                ..layout.link(row)
            };
            let subject = Kind::FlappingLink.of_port(key);
            register.report(subject, since, report);
            let adapters = (layout.ends(row)).filter(|&end| !layout.is_switch(layout.node(end)));
            let silent = adapters.map(|end| Kind::SilentNode.of_node(layout.key(end).guid));
            for outage in silent.chain([Kind::DownLink.of_port(key)]) {
                // One that has a cause already has lasted for longer than a flap's outages do.
                if register
                    .get(outage)
                    .is_some_and(|of| of.report.cause.is_none())
                {
                    register.absorb(outage, subject);
                }
            }
        }
    }

    /// Where most of a switch's links flap, the switch is at fault, and that is one finding.
    fn report_switch(
        &self,
        context: &Context<'_>,
        register: &mut Register,
        node: usize,
        since: Timestamp,
    ) -> Option<Subject> {
        let layout = context.layout;
        let flaps = |&row: &usize| {
            let downs = self.downs.get(&layout.link_key(row));
            downs.is_some_and(|downs| downs.flap(context).is_some())
        };
        let flapping: Vec<usize> = layout.rows_of(node).filter(flaps).collect();
        if flapping.len() <= (layout.rows_of(node).count() / 2).max(2) {
            return None;
        }
        let hosts = context.hosts(flapping.iter().filter_map(|&row| layout.peer(row)));
        let report = Report {
            measure: Measure::count(flapping.len() as i64),
            evidence: format!("{} links of this switch flap.", flapping.len()),
            faulty_hosts: hosts.clone(),
            hosts,
            ..switch_report(layout, flapping[0])
        };
        let subject = Kind::FlappingLink.of_node(layout.key(flapping[0]).guid);
        register.report(subject, since, report);
        for row in flapping {
            register.absorb(Kind::FlappingLink.of_port(layout.link_key(row)), subject);
        }
        Some(subject)
    }
}

fn measure(context: &Context<'_>, count: i64) -> Measure {
    Measure {
        threshold: Some(context.settings.flaps as f64),
        ..Measure::count(count)
    }
}

fn switch_report(layout: &Layout, row: usize) -> Report {
    Report {
        severity: Severity::Critical,
        next_step: "Suspect the switch and not its cables: check its power, cooling and log."
            .to_owned(),
        command: None,
        ..layout.link(row)
    }
}

fn report_restarts(
    context: &Context<'_>,
    register: &mut Register,
    guid: Guid,
    times: &[Timestamp],
) {
    let layout = context.layout;
    let rows = (layout.node_with(guid).into_iter()).flat_map(|node| layout.rows_of(node));
    let linked = rows.into_iter().find(|&row| layout.peer(row).is_some());
    if let Some(row) = linked.filter(|_| times.len() as i64 >= context.settings.flaps) {
        let report = Report {
            severity: Severity::Warning,
            measure: measure(context, times.len() as i64),
            evidence: format!(
                "This switch restarted {} times, and took its links down.",
                times.len()
            ),
            ..switch_report(layout, row)
        };
        register.report(Kind::FlappingLink.of_node(guid), times[0], report);
    }
}
