//! Error counters that are stuck, or that another tool clears over and over.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use mad_codec::{Counter, CounterSet};
use model::PortKey;
use model::values::for_each_gain;

use super::{Context, ERRORS, Rule, cleared, saturated};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::words::counted;
use crate::diagnose::{Kind, Measure, Place, Report, Severity, Subject};

/// The counters without which a rule is blind. A link that goes down shows in other ways too.
const NEEDED: CounterSet = CounterSet(ERRORS.0 | CounterSet::of(&[Counter::XmitDiscards]).0);
/// A port that is cleared this often is cleared over and over.
const CLEARS: u32 = 3;
/// A port's clears are forgotten after this long without one.
const CLEARS_KEPT: SignedDuration = SignedDuration::from_hours(1);
/// With more such ports than this, one tool is clearing the fabric, and that is one finding.
const MOST_CLEARED_PORTS: usize = 64;
const STOP_CLEARING: &str =
    "Stop the other tool from clearing counters, as OpenSM's PerfMgr, UFM and perfquery -R do.";

struct Clears {
    count: u32,
    since: Timestamp,
    last: Timestamp,
}

#[derive(Default)]
pub(super) struct Unreadable {
    clears: HashMap<PortKey, Clears>,
}

impl Rule for Unreadable {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { image, layout, .. } = *context;
        for_each_gain(&image.samples.saturated, |row, _| {
            let stuck = saturated(image, row) & NEEDED;
            if !stuck.is_empty() && !is_named_already(context, register, row) {
                let subject = Kind::UnreadableCounter.of_port(layout.key(row));
                register.report(subject, context.now.time, stuck_report(layout, row, stuck));
            }
        });
        self.report_clears(context, register);

        for subject in register.unseen(Kind::UnreadableCounter) {
            let is_readable = match subject.place {
                Place::Port(key) => {
                    (layout.row(key)).is_some_and(|row| context.is_exact(row, NEEDED))
                }
                _ => {
                    let rows = 0..image.topology.len();
                    let inexact = rows.filter(|&row| !(cleared(image, row) & NEEDED).is_empty());
                    inexact.count() <= MOST_CLEARED_PORTS
                        && (0..image.topology.len()).any(|row| context.is_exact(row, NEEDED))
                }
            };
            if is_readable && register.credit(subject, SignedDuration::ZERO) {
                self.forget(subject, layout);
            }
        }
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        match subject.place {
            _ if subject.kind != Kind::UnreadableCounter => {}
            Place::Port(key) => _ = self.clears.remove(&key),
            _ => self.clears.clear(),
        }
    }
}

impl Unreadable {
    fn report_clears(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context {
            image, layout, now, ..
        } = *context;
        let oldest = now.before(CLEARS_KEPT);
        self.clears.retain(|_, clears| clears.last > oldest);
        let mut repeated = Vec::new();
        for row in image.samples.unexpected_clear.values().set_indices() {
            if (cleared(image, row) & NEEDED).is_empty() {
                continue;
            }
            let clears = self.clears.entry(layout.key(row)).or_insert(Clears {
                count: 0,
                since: now.time,
                last: now.time,
            });
            clears.count += 1;
            clears.last = now.time;
            if clears.count >= CLEARS {
                repeated.push(row);
            }
        }
        if repeated.is_empty() {
            return;
        }

        let whole = Kind::UnreadableCounter.of_fabric();
        let all = self.clears.values().filter(|clears| clears.count >= CLEARS);
        let count = all.clone().count();
        if count > MOST_CLEARED_PORTS || register.knows(whole) {
            let since = all.map(|clears| clears.since).min().unwrap_or(now.time);
            let ports = counted(count, "port");
            let report = Report {
                severity: Severity::Info,
                measure: Measure::count(count as i64),
                evidence: format!(
                    "Another tool keeps clearing the counters of {ports}, so their errors can go unseen."
                ),
                next_step: STOP_CLEARING.to_owned(),
                ..Report::default()
            };
            register.report(whole, since, report);
            for subject in register.unseen(Kind::UnreadableCounter) {
                if matches!(subject.place, Place::Port(key) if self.clears.contains_key(&key)) {
                    register.absorb(subject, whole);
                }
            }
            return;
        }
        for row in repeated {
            if is_named_already(context, register, row) {
                continue;
            }
            let clears = &self.clears[&layout.key(row)];
            let report = Report {
                severity: Severity::Info,
                measure: Measure::count(clears.count.into()),
                evidence: format!(
                    "Another tool keeps clearing the counters of {}, so its errors can go unseen.",
                    layout.end(row)
                ),
                next_step: STOP_CLEARING.to_owned(),
                command: None,
                ..layout.link(row)
            };
            let subject = Kind::UnreadableCounter.of_port(layout.key(row));
            register.report(subject, clears.since, report);
        }
    }
}

/// Whether a finding on the port's errors is open, which stays so while they cannot be read.
fn is_named_already(context: &Context<'_>, register: &Register, row: usize) -> bool {
    let layout = context.layout;
    register.is_open(Kind::BadCable.of_port(layout.link_key(row)))
        || register.is_open(Kind::PacketLoss.of_port(layout.key(row)))
}

fn stuck_report(layout: &Layout, row: usize, stuck: CounterSet) -> Report {
    let names: Vec<&str> = stuck.iter().map(Counter::name).collect();
    Report {
        severity: Severity::Info,
        measure: Measure::count(names.len() as i64),
        evidence: format!(
            "{} has {} stuck at the maximum, so new errors go unseen.",
            layout.end(row),
            names.join(" and ")
        ),
        next_step: "Clear the port's counters, or run the agent with --clear-saturating."
            .to_owned(),
        command: None,
        ..layout.link(row)
    }
}
