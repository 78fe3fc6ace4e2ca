//! The roots of congestion that last, and the slow links that are often their cause.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};
use mad_codec::link::PortState;
use model::{PortKey, Status};

use super::trace::{self, FULL, Root, STANDS_OUT, Sign, Trace, Tree};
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
/// The units of a finding's value: for a root that is known by its load, and for one known by its own wait.
const LOAD: &str = "share of line rate";
const WAIT: &str = "share of time waiting";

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
        let trees = trace::trees(&mut trace).into_iter();
        let (loose, rooted): (Vec<Tree>, Vec<Tree>) =
            trees.partition(|tree| tree.roots[0].sign == Sign::TrailEnds);
        for tree in rooted {
            self.note(context, tree);
        }
        if let Some(tree) = self.join_loose_trails(context, register, &trace, loose) {
            self.note(context, tree);
        }
        self.jams.retain(|_, jam| jam.spell.includes(context.now));

        // A slow link that is full is one fault and not two, so its finding gets the ports that wait.
        let mut behind_slow_links: HashMap<usize, Vec<&Report>> = HashMap::new();
        let mut absorbed = Vec::new();
        for (&key, jam) in &self.jams {
            let subject = Kind::Congestion.of_port(key);
            let first = layout.row(key).map(|row| layout.first_end(row));
            let slow = first.filter(|first| layout.slow.binary_search(first).is_ok());
            match slow.filter(|_| jam.worst.sign == Sign::Full) {
                _ if !jam.is_certain() && !register.knows(subject) => {}
                Some(first) => {
                    let directions = behind_slow_links.entry(first).or_default();
                    directions.push(&jam.worst.report);
                    absorbed.push((subject, Kind::SlowLink.of_port(layout.key(first))));
                }
                None => register.report(subject, jam.spell.since, jam.worst.report.clone()),
            }
        }
        for &row in &layout.slow {
            let jams = behind_slow_links.remove(&row).unwrap_or_default();
            report_slow_link(context, register, row, &jams);
        }
        for (subject, cause) in absorbed {
            register.absorb(subject, cause);
        }

        for subject in register.unseen(Kind::Congestion) {
            if can_judge(context, register, &trace, subject) {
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

/// Whether the counters would show it if a finding's port still were a root.
fn can_judge(
    context: &Context<'_>,
    register: &Register,
    trace: &Trace<'_>,
    subject: Subject,
) -> bool {
    let row = context.row(subject.place);
    let Some(row) = row.filter(|&row| context.status(row) != Status::Down) else {
        return true;
    };
    let was = register.get(subject).map(|finding| &finding.report.measure);
    let load = trace.load(row);
    let has_eased = was.is_some_and(|was| match (was.unit.as_deref(), was.value) {
        (Some(WAIT), _) => trace.knows_wait(row),
        (_, Some(earlier)) if earlier as f32 >= FULL => load < FULL,
        (_, Some(earlier)) => load * STANDS_OUT < earlier as f32,
        (_, None) => false,
    });
    has_eased || load < IDLE || !load.is_nan() && trace.can_judge(row)
}

impl Congestion {
    /// Under lasting congestion, 32-bit wait counters stick one by one, and break one root's tree into many
    /// trails that end in nothing. So such trails are one tree, or none while a known root cannot be read.
    fn join_loose_trails(
        &self,
        context: &Context<'_>,
        register: &Register,
        trace: &Trace<'_>,
        mut trails: Vec<Tree>,
    ) -> Option<Tree> {
        let key = |tree: &Tree| context.layout.key(tree.roots[0].row);
        let is_named = |tree: &Tree| register.knows(Kind::Congestion.of_port(key(tree)));
        trails.sort_by_key(|tree| {
            let is_followed = self.jams.contains_key(&key(tree));
            (is_named(tree), is_followed, tree.victims.len())
        });
        let mut joined = trails.pop()?;
        let is_seen = |subject: Subject| match subject.place {
            Place::Port(key) => {
                (self.jams.get(&key)).is_some_and(|jam| jam.spell.includes(context.now))
            }
            _ => false,
        };
        let is_hidden =
            |&subject: &Subject| !is_seen(subject) && !can_judge(context, register, trace, subject);
        if !is_named(&joined) && register.unseen(Kind::Congestion).iter().any(is_hidden) {
            return None;
        }
        for trail in trails {
            joined
                .victims
                .push((trail.roots[0].row, trail.roots[0].wait));
            joined.victims.extend(trail.victims);
        }
        Some(joined)
    }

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
    let (share, unit) = match root.sign {
        Sign::Full | Sign::Bursts => (root.load, LOAD),
        Sign::SlowReceiver | Sign::TrailEnds => (root.wait, WAIT),
    };
    Report {
        measure: Measure {
            value: (!share.is_nan()).then_some(f64::from(share.min(1.0))),
            unit: Some(unit.to_owned()),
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

/// The ports of the lists that belong to a link's two directions. The names are those of the longer list.
fn joined<'a>(lists: impl Iterator<Item = &'a PortList>) -> Option<PortList> {
    let mut lists: Vec<&PortList> = lists.collect();
    lists.sort_by_key(|list| Reverse(list.count));
    let mut all = PortList::clone(lists.first()?);
    for list in &lists[1..] {
        let listed = all.keys.len();
        let mut others = list.keys.clone();
        others.retain(|key| !all.keys.contains(key));
        all.count += list.count - (list.keys.len() - others.len());
        all.keys
            .extend(others.into_iter().take(MOST_LISTED - listed));
    }
    Some(all)
}

/// `jams` is the congestion behind it, in either direction.
fn report_slow_link(context: &Context<'_>, register: &mut Register, row: usize, jams: &[&Report]) {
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
    let waiting = match jams {
        [] => earlier.as_slice(),
        _ => jams,
    };
    report.victims = joined(waiting.iter().filter_map(|of| of.victims.as_ref()));
    report.sources = joined(waiting.iter().filter_map(|of| of.sources.as_ref()));
    let lists = report.victims.iter().chain(&report.sources);
    report.measure.count = lists.map(|list| list.count as i64).reduce(|a, b| a + b);
    for jam in jams {
        report.evidence = format!("{} {}", report.evidence, jam.evidence);
    }
    register.report(subject, context.now.time, report);
}
