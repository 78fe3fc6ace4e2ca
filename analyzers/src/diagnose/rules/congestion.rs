//! The roots of congestion that last, and the slow links that are often their cause.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use mad_codec::link::PortState;
use model::{PortKey, Status};

use super::trace::{self, FULL, Root, Sign, Trace, Tree};
use super::{Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::spell::Spell;
use crate::diagnose::words::{counted, first_few};
use crate::diagnose::{Kind, Measure, Place, PortList, Report, Subject};

/// The waiting ports of each sort that are listed for a root.
const MOST_LISTED: usize = 256;
/// A port that sends less than this share of its line rate is no root, whatever the wait counters hide.
const IDLE: f32 = 0.01;

struct Jam {
    spell: Spell,
    worst: Worst,
}

/// A jam in the image in which it lately cost most.
struct Worst {
    time: Timestamp,
    /// The shares of their time that the root and the ports behind it waited, added up.
    waiting: f32,
    sign: Sign,
    report: Report,
}

impl Jam {
    fn is_certain(&self) -> bool {
        match self.worst.sign {
            // A trail can end in nothing because the topology is not yet up to date.
            Sign::TrailEnds => self.spell.has_persisted(),
            _ => self.spell.has_lasted(),
        }
    }
}

#[derive(Default)]
pub(super) struct Congestion {
    /// By root.
    jams: BTreeMap<PortKey, Jam>,
}

impl Rule for Congestion {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let layout = context.layout;
        let mut trace = Trace::new(context.image, layout);
        for tree in trace::trees(&mut trace) {
            self.note(context, tree);
        }
        self.jams.retain(|_, jam| jam.spell.includes(context.now));

        // A slow link that is full is one fault and not two, so its finding gets the ports that wait.
        let mut behind_slow_links: HashMap<usize, &Report> = HashMap::new();
        let mut absorbed = Vec::new();
        for (&key, jam) in &self.jams {
            let subject = Kind::Congestion.of_port(key);
            let first = layout.row(key).map(|row| layout.first_end(row));
            let slow = first.filter(|first| layout.slow.binary_search(first).is_ok());
            match slow.filter(|_| jam.worst.sign == Sign::Full) {
                _ if !jam.is_certain() && !register.knows(subject) => {}
                Some(first) => {
                    behind_slow_links.entry(first).or_insert(&jam.worst.report);
                    absorbed.push((subject, Kind::SlowLink.of_port(layout.key(first))));
                }
                None => register.report(subject, jam.spell.since, jam.worst.report.clone()),
            }
        }
        for &row in &layout.slow {
            report_slow_link(context, register, row, behind_slow_links.get(&row).copied());
        }
        for (subject, cause) in absorbed {
            register.absorb(subject, cause);
        }

        for subject in register.unseen(Kind::Congestion) {
            let load = register.get(subject).and_then(|of| of.report.measure.value);
            let was_full = load.is_some_and(|load| load as f32 >= FULL);
            let is_relieved = context.row(subject.place).is_none_or(|row| {
                let load = trace.load(row);
                context.status(row) == Status::Down
                    || load < IDLE
                    || was_full && load < FULL
                    || !load.is_nan() && trace.can_judge(row)
            });
            if is_relieved {
                register.credit(subject, context.settings.congestion_window);
            }
        }
        for subject in register.unseen(Kind::SlowLink) {
            let is_at_its_best = |row: usize| {
                let port = &context.image.topology.ports()[row];
                port.state == PortState::Active
                    && port.rate.and(port.best_rate).is_some()
                    && layout
                        .ends(row)
                        .any(|end| context.status(end) == Status::Ok)
            };
            if context.row(subject.place).is_some_and(is_at_its_best) {
                register.credit(subject, SignedDuration::ZERO);
            }
        }
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        if let (Kind::Congestion, Place::Port(key)) = (subject.kind, subject.place) {
            self.jams.remove(&key);
        }
    }
}

impl Congestion {
    fn note(&mut self, context: &Context<'_>, mut tree: Tree) {
        let Context { layout, now, .. } = *context;
        tree.victims.sort_by(|a, b| b.1.total_cmp(&a.1));
        let behind: f32 = tree.victims.iter().map(|victim| victim.1).sum();
        let stale = now.before(context.settings.congestion_window);
        for &root in &tree.roots {
            let waiting = behind + root.wait.max(0.0);
            let worst = || Worst {
                time: now.time,
                waiting,
                sign: root.sign,
                report: report(layout, root, &tree.victims),
            };
            let jam = self
                .jams
                .entry(layout.key(root.row))
                .or_insert_with(|| Jam {
                    spell: Spell::default(),
                    worst: worst(),
                });
            if waiting > jam.worst.waiting || jam.worst.time <= stale {
                jam.worst = worst();
            }
            jam.spell.extend(now);
        }
    }
}

fn port_list(layout: &Layout, rows: &[usize]) -> Option<PortList> {
    let listed = rows.iter().take(MOST_LISTED);
    (!rows.is_empty()).then(|| PortList {
        count: rows.len(),
        keys: listed.map(|&row| layout.key(row)).collect(),
        names: first_few(rows.iter().map(|&row| layout.end(row))),
    })
}

fn percent(share: f32) -> String {
    if share.is_nan() {
        "an unknown share".to_owned()
    } else {
        format!("{:.0}%", 100.0 * share.min(1.0))
    }
}

/// `behind` has the ports that wait and their waits, the longest first.
fn report(layout: &Layout, root: Root, behind: &[(usize, f32)]) -> Report {
    let port = layout.end(root.row);
    let load = percent(root.load);
    let wait = percent(root.wait);
    let relieve = if layout.switch_behind(root.row).is_some() {
        "Too many flows share this link: check the routing and the jobs' placement."
    } else {
        "Find the job whose hosts all send to this one, and spread or pace its traffic."
    };
    let (mut evidence, next_step) = match root.sign {
        Sign::Full => (
            format!("{port} was full, at {load} of its line rate."),
            relieve,
        ),
        Sign::Bursts => (
            format!(
                "{port} was its switch's busiest, at {load} of its line rate, and so likely full in bursts."
            ),
            relieve,
        ),
        Sign::SlowReceiver => (
            format!(
                "{port} waited {wait} of the time for its receiver, and sent {load} of its line rate."
            ),
            "Check the receiving host: its adapter's PCIe width and speed, its memory and its load.",
        ),
        Sign::TrailEnds => (
            format!("{port} waited {wait} of the time for a switch whose counters show no cause."),
            "The root is on or beyond that switch. Sweep faster, and clear any wait counters that are stuck.",
        ),
    };
    if let Some(&(_, longest)) = behind.first() {
        let ports = counted(behind.len(), "port");
        let wait = percent(longest);
        evidence += &format!(" {ports} waited behind it, up to {wait} of the time.");
    }
    let rows = behind.iter().map(|&(row, _)| row);
    let (victims, sources): (Vec<usize>, Vec<usize>) =
        rows.partition(|&row| layout.is_switch(layout.node(row)));
    Report {
        measure: Measure {
            value: (!root.load.is_nan()).then_some(f64::from(root.load.min(1.0))),
            unit: Some("share of line rate".to_owned()),
            ..Measure::count(behind.len() as i64)
        },
        evidence,
        next_step: next_step.to_owned(),
        // Disabling a busy link would only add to the load of the others.
        command: None,
        victims: port_list(layout, &victims),
        sources: port_list(layout, &sources),
        ..layout.link(root.row)
    }
}

/// `jam` is the congestion behind it.
fn report_slow_link(
    context: &Context<'_>,
    register: &mut Register,
    row: usize,
    jam: Option<&Report>,
) {
    let layout = context.layout;
    let port = &context.image.topology.ports()[row];
    let (Some(rate), Some(best)) = (port.rate, port.best_rate) else {
        return;
    };
    let [now, most] = [rate, best].map(|rate| rate.bytes_per_second() as f64);
    let next_step = if rate.lanes < best.lanes {
        "Reseat the cable and reset the port. If lanes are still missing, replace the cable."
    } else {
        "Check that the cable is rated for the speed, then reseat it and reset the port."
    };
    let subject = Kind::SlowLink.of_port(layout.key(row));
    let mut report = Report {
        measure: Measure {
            count: None,
            value: Some(now),
            threshold: Some(most),
            unit: Some("bytes/s".to_owned()),
        },
        evidence: format!(
            "It runs at {rate}, {:.0}% of the {best} that both ends enable.",
            100.0 * now / most
        ),
        next_step: next_step.to_owned(),
        ..layout.link(row)
    };
    // The ports that last waited stay listed, since the link still is why they did.
    let earlier = register.get(subject).map(|finding| &finding.report);
    if let Some(waiting) = jam.or(earlier) {
        report.victims.clone_from(&waiting.victims);
        report.sources.clone_from(&waiting.sources);
        report.measure.count = waiting.measure.count;
    }
    if let Some(jam) = jam {
        report.evidence = format!("{} {}", report.evidence, jam.evidence);
    }
    register.report(subject, context.now.time, report);
}
