//! Nodes that do not answer.

use std::collections::{HashSet, VecDeque};

use jiff::SignedDuration;
use mad_codec::Guid;
use mad_codec::link::PortState;
use model::{Image, PortKey, Status};

use super::{Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::memory::Memory;
use crate::diagnose::register::Register;
use crate::diagnose::spell::Spells;
use crate::diagnose::words::{counted, first_few};
use crate::diagnose::{Kind, Measure, Place, Report, Severity, Subject};

const WAS_DOWN: &str = "silent-node-was-down";

/// A silent node that no other accounts for.
struct Cause {
    /// Its port towards the part of the fabric that answers.
    row: usize,
    is_switch: bool,
    /// That port's link is down.
    is_down: bool,
    /// No node next to it answers, and so the fault is likely to be at the agent.
    is_adrift: bool,
    /// The silent nodes that only it leads to.
    behind: Vec<usize>,
}

#[derive(Default)]
pub(super) struct SilentNodes {
    silent: Spells<Guid>,
    /// The nodes that were behind a silent switch in the last image.
    covered: HashSet<Guid>,
    /// The silent nodes whose switch has come back, and that may just be slower to.
    late: HashSet<Guid>,
    /// The nodes with an open finding whose links were down. For them a link is a sign of life.
    were_down: HashSet<Guid>,
    /// By the port that leads to each.
    strangers: Spells<PortKey>,
}

impl Rule for SilentNodes {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        self.report_nodes(context, register);
        self.report_strangers(context, register);
        for subject in register.unseen(Kind::SilentNode) {
            if self.has_returned(context, subject.place) {
                register.credit(subject, SignedDuration::ZERO);
            }
        }
        self.were_down
            .retain(|&guid| register.knows(Kind::SilentNode.of_node(guid)));
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        match subject.place {
            _ if subject.kind != Kind::SilentNode => {}
            Place::Node(guid) => self.silent.forget(&guid),
            _ => self.strangers = Spells::default(),
        }
    }

    fn remember(&self, memory: &mut Memory) {
        for &guid in &self.were_down {
            memory.put(WAS_DOWN, Place::Node(guid), &true);
        }
    }

    fn recall(&mut self, memory: &Memory) {
        for (place, _) in memory.get::<bool>(WAS_DOWN) {
            if let Place::Node(guid) = place {
                self.were_down.insert(guid);
            }
        }
    }
}

impl SilentNodes {
    fn report_nodes(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { image, layout, .. } = *context;
        let guid = |node: usize| image.topology.nodes()[node].guid;
        let unread =
            context.rows_with(|status| matches!(status, Status::NoResponse | Status::Down));
        let mut silent: Vec<usize> = unread.map(|row| layout.node(row)).collect();
        silent.sort_unstable();
        silent.dedup();
        silent.retain(|&node| is_silent(image, layout, node));

        let mut covered = HashSet::new();
        for cause in causes(image, layout, &silent) {
            covered.extend(cause.behind.iter().map(|&node| guid(node)));
            let guid = guid(layout.node(cause.row));
            if self.covered.contains(&guid) {
                self.late.insert(guid);
            }
            let spell = self.silent.extend(guid, context.now);
            let has_lasted = if self.late.contains(&guid) {
                spell.has_persisted()
            } else {
                spell.has_lasted()
            };
            let subject = Kind::SilentNode.of_node(guid);
            // A host whose link flaps is out of reach for part of the time, which is no second fault.
            let flap = Kind::FlappingLink.of_port(layout.link_key(cause.row));
            let may_be_the_flap =
                !cause.is_switch && register.is_open(flap) && !spell.has_persisted();
            if has_lasted && !may_be_the_flap || register.knows(subject) {
                let mut report = cause.report(context);
                // The hosts leave the topology after a day, and are still cut off.
                let earlier = register.get(subject).map(|finding| &finding.report);
                if let Some(earlier) = earlier.filter(|_| cause.behind.is_empty()) {
                    report.hosts.clone_from(&earlier.hosts);
                    report.faulty_hosts.clone_from(&earlier.faulty_hosts);
                }
                register.report(subject, spell.since, report);
                if cause.is_down {
                    self.were_down.insert(guid);
                } else {
                    self.were_down.remove(&guid);
                }
            }
        }
        self.covered = covered;
        self.silent.end_others(context.now);
        self.late.retain(|guid| self.silent.get(guid).is_some());
    }

    /// Nothing tells whether these links lead to one node or to many, so they are one finding.
    fn report_strangers(&mut self, context: &Context<'_>, register: &mut Register) {
        let layout = context.layout;
        let subject = Kind::SilentNode.of_fabric();
        let mut lasting = Vec::new();
        for &row in &layout.strangers {
            let spell = self.strangers.extend(layout.key(row), context.now);
            if spell.has_lasted() || register.knows(subject) {
                lasting.push((spell.since, layout.key(row), row));
            }
        }
        self.strangers.end_others(context.now);
        let Some(&(since, _, row)) = lasting.iter().min() else {
            return;
        };
        let mut evidence =
            "The node at this link's other end has never answered, so it has no name here."
                .to_owned();
        if lasting.len() > 1 {
            let more = counted(lasting.len() - 1, "more link");
            evidence += &format!(" The same goes for {more}.");
        }
        let next_step =
            "Check whether that node hangs, or needs an M_Key that the agent was not given.";
        let report = Report {
            measure: Measure::count(lasting.len() as i64),
            evidence,
            next_step: next_step.to_owned(),
            ..layout.link(row)
        };
        register.report(subject, since, report);
    }

    fn has_returned(&self, context: &Context<'_>, place: Place) -> bool {
        let Context { image, layout, .. } = *context;
        let Place::Node(guid) = place else {
            // Without a switch that answers, the topology would not show strangers.
            return context.rows_with(|status| status == Status::Ok).count() > 1;
        };
        let Some(node) = layout.node_with(guid) else {
            return false;
        };
        let has = |status| (layout.rows_of(node)).any(|row| image.samples.status[row] == status);
        // Without a subnet manager its links train, and it still cannot be read.
        let has_trained = layout.rows_of(node).any(|row| {
            let state = image.topology.ports()[row].state;
            matches!(state, PortState::Init | PortState::Armed)
        });
        has(Status::Ok) || has(Status::Skipped) && (has_trained || self.were_down.contains(&guid))
    }
}

/// A rollup has the status of a port's worst sweep, so it goes by how much of it was read.
pub(super) fn is_silent(image: &Image, layout: &Layout, node: usize) -> bool {
    let samples = &image.samples;
    let mut rows = layout.rows_of(node);
    let is = |row: usize, status: Status| samples.status[row] == status;
    let answered = |row: usize| {
        is(row, Status::Ok) || samples.interval_us.value(row) > image.info.period_us / 2
    };
    !rows.clone().any(answered)
        && (rows.clone().any(|row| is(row, Status::NoResponse))
            || rows.all(|row| is(row, Status::Down)))
}

/// The silent nodes next to one that answers, each with those that are cut off behind it. `silent` is sorted.
fn causes(image: &Image, layout: &Layout, silent: &[usize]) -> Vec<Cause> {
    let is_down = |row: usize| image.samples.status[row] == Status::Down;
    let neighbour = |row: usize| layout.peer(row).map(|peer| layout.node(peer));
    let cause = |row: usize, is_adrift: bool| Cause {
        row,
        is_switch: layout.is_switch(layout.node(row)),
        is_down: is_down(row),
        is_adrift,
        behind: Vec::new(),
    };
    let mut causes = Vec::new();
    let mut open = VecDeque::new();
    let mut unexplained: HashSet<usize> = silent.iter().copied().collect();
    for &node in silent {
        let leads_out =
            |&row: &usize| neighbour(row).is_some_and(|next| silent.binary_search(&next).is_err());
        let telling = |&row: &usize| (layout.switch_behind(row).is_none(), is_down(row));
        if let Some(row) = layout.rows_of(node).filter(leads_out).min_by_key(telling) {
            unexplained.remove(&node);
            open.push_back((node, causes.len()));
            causes.push(cause(row, false));
        }
    }
    // With no such node, the likeliest break is a link that is down.
    let linked = silent
        .iter()
        .flat_map(|&node| layout.rows_of(node))
        .filter(|&row| neighbour(row).is_some());
    let of_switches = (linked.clone()).filter(|&row| layout.is_switch(layout.node(row)));
    let down = of_switches.clone().filter(|&row| is_down(row));
    let mut adrift = down.chain(of_switches).chain(linked);
    loop {
        while let Some((node, at)) = open.pop_front() {
            // Only a switch has anything behind it.
            let onward = layout
                .rows_of(node)
                .filter(|_| layout.is_switch(node))
                .filter_map(neighbour);
            for next in onward.filter(|next| unexplained.remove(next)) {
                causes[at].behind.push(next);
                open.push_back((next, at));
            }
        }
        let Some(row) = adrift.find(|&row| unexplained.remove(&layout.node(row))) else {
            return causes;
        };
        open.push_back((layout.node(row), causes.len()));
        causes.push(cause(row, true));
    }
}

impl Cause {
    /// Whether hosts answer through this switch. One could be the agent's own, so it takes two.
    fn forwards(&self, context: &Context<'_>) -> bool {
        let layout = context.layout;
        let peers = (layout.rows_of(layout.node(self.row))).filter_map(|row| layout.peer(row));
        let answering = peers.filter(|&row| {
            !layout.is_switch(layout.node(row)) && context.status(row) == Status::Ok
        });
        answering.count() > 1
    }

    /// The hosts behind it, and those of them whose own links are affected.
    fn hosts(&self, context: &Context<'_>) -> (Vec<String>, Vec<String>) {
        let layout = context.layout;
        let switch = layout.node(self.row);
        let is_affected = |row: usize| {
            context.status(row) == Status::Down || layout.switch_behind(row) == Some(switch)
        };
        let rows = self.behind.iter().flat_map(|&node| layout.rows_of(node));
        let affected = (rows.clone()).filter(|&row| !self.is_adrift && is_affected(row));
        (context.hosts(rows), context.hosts(affected))
    }

    fn report(&self, context: &Context<'_>) -> Report {
        let link = context.layout.link(self.row);
        if !self.is_switch {
            let (evidence, next_step) = if self.is_down {
                (
                    "It gives no counters, and its link is down.",
                    "Check that the host is on, and then its cable.",
                )
            } else {
                (
                    "It gives no counters, and its link was last seen up.",
                    "Check whether the host hangs, and then its adapter's driver and firmware.",
                )
            };
            return Report {
                evidence: evidence.to_owned(),
                next_step: next_step.to_owned(),
                ..link
            };
        }

        let forwards = self.forwards(context);
        let mut evidence = if forwards {
            "This switch gives no counters, though hosts answer through it."
        } else if self.is_down {
            "This is a dead switch: it gives no counters, and its links are down."
        } else {
            "This is a dead switch, or one whose management hangs: it gives no counters, and its \
             links were last seen up."
        }
        .to_owned();
        let (hosts, faulty_hosts) = self.hosts(context);
        if !self.behind.is_empty() {
            let nodes = counted(self.behind.len(), "node");
            evidence += &format!(" {nodes} behind it fell silent too.");
        }
        if !hosts.is_empty() {
            let count = counted(hosts.len(), "host");
            evidence += &format!(" It cuts off {count}: {}.", first_few(hosts.iter()));
        }
        let next_step = if self.is_adrift {
            "Nothing around it answers either: check the agent's own link first."
        } else if self.is_down {
            "Check the switch's power."
        } else {
            "Check the switch's console and the subnet manager's log. It may need a restart."
        };
        Report {
            severity: if forwards {
                Severity::Warning
            } else {
                Severity::Critical
            },
            measure: Measure::count(hosts.len() as i64),
            evidence,
            next_step: next_step.to_owned(),
            command: None,
            hosts,
            faulty_hosts,
            ..link
        }
    }
}
