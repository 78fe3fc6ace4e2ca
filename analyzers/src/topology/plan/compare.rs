//! The check of a fabric against a plan. Each planned link gives at most one fault.

use std::cmp::Ordering;
use std::collections::{BTreeSet, HashSet};

use model::{PortKey, Topology};

use super::port::WrittenPort;
use super::resolve::{Resolved, Resolver};
use super::{Plan, PlannedEnd, PlannedLink};
use crate::diagnose::{Severity, first_few};
use crate::topology::names::{host_and_device, is_factory_name, loose, plain};
use crate::topology::wiring::Wiring;
use crate::topology::{End, Fault, Kind, Report};

/// A planned link, with what its ends are in this fabric.
struct Link<'a> {
    planned: &'a PlannedLink,
    ends: [Resolved<'a>; 2],
}

/// What tells one planned end from another, however each is spelled.
#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Identity {
    Port(usize, u8),
    Written(Option<mad_codec::Guid>, String, String),
}

/// How a fabric stands against a plan.
pub(crate) struct Comparison {
    pub report: Report,
    /// By row: the port has the link that a plan gives it.
    pub is_as_planned: Vec<bool>,
    /// The ports whose planned link was not found.
    pub unconfirmed: HashSet<PortKey>,
}

struct Checker<'a> {
    wiring: &'a Wiring<'a>,
    /// By row: the port has the link that a plan gives it.
    is_as_planned: Vec<bool>,
    /// By row: the port's link is as planned, or some fault tells of it.
    is_accounted_for: Vec<bool>,
    unconfirmed: HashSet<PortKey>,
    /// The names that have been reported as ambiguous.
    ambiguous: HashSet<String>,
    absent: BTreeSet<String>,
    unchecked: usize,
    report: Report,
}

impl Plan {
    pub fn check(&self, topology: &Topology) -> Report {
        self.compare(topology).report
    }

    pub(crate) fn compare(&self, topology: &Topology) -> Comparison {
        let wiring = Wiring::new(topology);
        let resolver = Resolver::new(&wiring);
        let mut checker = Checker {
            wiring: &wiring,
            is_as_planned: vec![false; topology.len()],
            is_accounted_for: vec![false; topology.len()],
            unconfirmed: HashSet::new(),
            ambiguous: HashSet::new(),
            absent: BTreeSet::new(),
            unchecked: 0,
            report: Report {
                faults: Vec::new(),
                notes: self.notes.clone(),
            },
        };
        let mut has_rate = vec![false; topology.len()];
        let mut others = Vec::new();
        for planned in &self.links {
            if planned
                .ends
                .iter()
                .any(|end| end.name.contains("Aggregation Node"))
            {
                continue;
            }
            let ends = planned.ends.each_ref().map(|end| resolver.resolve(end));
            let link = Link { planned, ends };
            match checker.rows_if_cabled(&link) {
                Some(rows) => checker.confirm(planned, rows, &mut has_rate),
                None => others.push(link),
            }
        }
        let mut seen = HashSet::new();
        for mut link in others {
            checker.discount_sole_ports(&mut link);
            if seen.insert(link.identity()) {
                checker.judge(link);
            }
        }
        checker.finish()
    }
}

impl Link<'_> {
    /// The same for a link that is listed from both ends, or in several files.
    fn identity(&self) -> [Identity; 2] {
        let mut identity = [0, 1].map(|side| {
            let PlannedEnd { name, guid, port } = &self.planned.ends[side];
            let port = match WrittenPort::parse(port) {
                WrittenPort::Numbers(numbers) => format!("{numbers:?}"),
                _ => loose(port),
            };
            match self.ends[side] {
                Resolved::Port { node, number } | Resolved::SolePort { node, number } => {
                    Identity::Port(node, number)
                }
                _ => Identity::Written(*guid, loose(name), port),
            }
        });
        // A port has one cable, so whatever the plans call the absent end of it is one thing.
        for (side, end) in identity.iter_mut().enumerate() {
            if self.ends[side] == Resolved::Absent
                && matches!(self.ends[1 - side], Resolved::Port { .. })
            {
                *end = Identity::Written(None, String::new(), String::new());
            }
        }
        identity.sort();
        identity
    }
}

impl Checker<'_> {
    fn row(&self, end: Resolved<'_>) -> Option<usize> {
        let (node, number) = end.port()?;
        self.wiring.row(node, number)
    }

    /// The row that an end's link leads to.
    fn found(&self, end: Resolved<'_>) -> Option<usize> {
        self.wiring.link(self.row(end)?)
    }

    fn rows_if_cabled(&self, link: &Link<'_>) -> Option<[usize; 2]> {
        let rows = [self.row(link.ends[0])?, self.row(link.ends[1])?];
        (self.wiring.link(rows[0]) == Some(rows[1])).then_some(rows)
    }

    fn account_for(&mut self, row: usize) {
        for end in [Some(row), self.wiring.link(row)].into_iter().flatten() {
            self.is_accounted_for[end] = true;
        }
    }

    /// Takes a link that is cabled as planned, and checks its rate unless an earlier row has given one.
    fn confirm(&mut self, planned: &PlannedLink, rows: [usize; 2], has_rate: &mut [bool]) {
        let topology = self.wiring.topology;
        self.account_for(rows[0]);
        for row in rows {
            self.is_as_planned[row] = true;
        }
        let (Some(wanted), Some(rate)) = (planned.rate, topology.ports()[rows[0]].rate) else {
            return;
        };
        if std::mem::replace(&mut has_rate[rows[0].min(rows[1])], true) {
            return;
        }
        let (severity, next_step) = match wanted.compare(rate) {
            Ordering::Equal => return,
            Ordering::Less => (
                Severity::Warning,
                "Reseat or replace the cable, and check the rates that both ports have enabled",
            ),
            Ordering::Greater => (
                Severity::Info,
                "It is faster than planned; correct the plan",
            ),
        };
        let [end, peer] = rows.map(|row| End::row(topology, row));
        let origin = &planned.origin;
        let evidence =
            format!("{end} to {peer} should run at {wanted} ({origin}), and runs at {rate}");
        self.report.faults.push(Fault {
            severity,
            peer: Some(peer),
            ..Fault::new(Kind::WrongRate, end, evidence, next_step.to_owned())
        });
    }

    /// A planned end as the fabric knows it, or else as the plan writes it.
    fn describe(&self, link: &Link<'_>, side: usize) -> End {
        if let Some((node, number)) = link.ends[side].port() {
            return End::port(&self.wiring.topology.nodes()[node], number);
        }
        let PlannedEnd { name, guid, port } = &link.planned.ends[side];
        let mut end = End {
            guid: *guid,
            name: name.clone(),
            ..End::default()
        };
        match WrittenPort::parse(port) {
            WrittenPort::Empty => {}
            WrittenPort::Numbers(numbers) if numbers.len() == 1 => end.port = Some(numbers[0]),
            WrittenPort::Device if plain(port).starts_with(&plain(name)) => end.name = port.clone(),
            WrittenPort::Device => end.name = format!("{name} {port}"),
            _ => end.label = Some(port.clone()),
        }
        end
    }

    /// If another row of the plan has a host's one adapter, this row is about one that is gone.
    fn discount_sole_ports(&self, link: &mut Link<'_>) {
        for end in &mut link.ends {
            let is_taken = self.row(*end).is_some_and(|row| self.is_as_planned[row]);
            if is_taken && matches!(end, Resolved::SolePort { .. }) {
                *end = Resolved::Absent;
            }
        }
    }

    /// Takes a planned link that was not found.
    fn judge(&mut self, link: Link<'_>) {
        for side in 0..2 {
            let end = link.ends[side];
            self.unconfirmed.extend(self.describe(&link, side).key());
            if let Some(row) = self.row(end) {
                self.account_for(row);
            }
            if end == Resolved::Absent && link.planned.ends[side].guid.is_none() {
                self.absent.insert(self.describe(&link, side).name);
            }
        }
        for side in 0..2 {
            if let Resolved::Ambiguous(nodes) = link.ends[side] {
                self.report_ambiguous(&link, side, nodes);
            }
        }
        let ports = self.wiring.topology.ports();
        let is_stranger = |end: Resolved<'_>| {
            self.row(end)
                .is_some_and(|row| ports[row].leads_to_a_stranger())
        };
        let leads_elsewhere =
            |&side: &usize| match (self.found(link.ends[side]), link.ends[1 - side]) {
                (None, _) => false,
                (Some(found), Resolved::Ambiguous(nodes)) => {
                    !nodes.contains(&self.wiring.node(found))
                }
                (Some(found), Resolved::UnknownPort(node)) => node != self.wiring.node(found),
                (Some(_), _) => true,
            };
        let is_unplugged = |end: Resolved<'_>| match end {
            Resolved::Ambiguous(_) | Resolved::UnknownPort(_) => false,
            _ => self.found(end).is_none() && !is_stranger(end),
        };
        let unknown_port = (0..2).find_map(|side| match link.ends[side] {
            Resolved::UnknownPort(node) => Some((side, node)),
            _ => None,
        });
        let sides = (0..2).filter(leads_elsewhere);
        let fault = if let Some(side) = sides.min_by_key(|&side| self.distance(&link, side)) {
            self.unnamed(&link, side)
                .unwrap_or_else(|| self.miswired(&link, side))
        } else if link.ends.into_iter().any(is_stranger) {
            return;
        } else if link.ends.into_iter().any(is_unplugged) {
            self.missing(&link)
        } else if let Some((side, node)) = unknown_port {
            self.unknown_port(&link, side, node)
        } else {
            self.unchecked += 1;
            return;
        };
        self.report.faults.push(fault);
    }

    /// How far the other end of the cable at `side` has to move. The shortest move is the likeliest fix.
    fn distance(&self, link: &Link<'_>, side: usize) -> u8 {
        let wiring = self.wiring;
        let (Some(found), Some((wanted, _))) =
            (self.found(link.ends[side]), link.ends[1 - side].port())
        else {
            return 3;
        };
        let found = wiring.node(found);
        let host = |node: usize| host_and_device(wiring.name(node)).0;
        let is_same_host = wiring.is_adapter(found)
            && !is_factory_name(wiring.name(found))
            && host(found) == host(wanted);
        if found == wanted || is_same_host {
            0
        } else if wiring.is_switch(wanted) {
            1
        } else {
            2
        }
    }

    /// An adapter that has no name yet, as while its host boots, may be the one that the plan names.
    fn unnamed(&self, link: &Link<'_>, side: usize) -> Option<Fault> {
        let row = self.found(link.ends[side])?;
        let node = self.wiring.node(row);
        let wanted = self.describe(link, 1 - side);
        let number = self.wiring.topology.ports()[row].number;
        let may_be_it = link.ends[1 - side] == Resolved::Absent
            && wanted.guid.is_none()
            && wanted.label.is_none()
            && wanted.port.is_none_or(|port| port == number)
            && self.wiring.is_adapter(node)
            && is_factory_name(self.wiring.name(node));
        if !may_be_it {
            return None;
        }
        let end = self.describe(link, side);
        let found = End::row(self.wiring.topology, row);
        let evidence = format!(
            "{end} should lead to {wanted} ({}), and leads to an adapter that has no name of its own: {found}",
            link.planned.origin
        );
        let next_step = "Run rdma-ndd on that host, or name the adapter in a node name map";
        Some(Fault {
            severity: Severity::Info,
            peer: Some(wanted),
            found: Some(found),
            ..Fault::new(Kind::AmbiguousName, end, evidence, next_step.to_owned())
        })
    }

    fn miswired(&self, link: &Link<'_>, side: usize) -> Fault {
        let topology = self.wiring.topology;
        let other = link.ends[1 - side];
        let end = self.describe(link, side);
        let wanted = self.describe(link, 1 - side);
        let found = self
            .found(link.ends[side])
            .map(|row| End::row(topology, row));
        let found = found.unwrap_or_default();
        let origin = &link.planned.origin;
        let mut evidence =
            format!("{end} should lead to {wanted} ({origin}), and leads to {found}");
        let is_planned_twice = |end| self.row(end).is_some_and(|row| self.is_as_planned[row]);
        let next_step = if link.ends.into_iter().any(is_planned_twice) {
            "The plan gives one of these ports a second link, which is in place; correct the plan"
                .to_owned()
        } else if other == Resolved::Absent {
            evidence += "; the fabric has no such device";
            format!(
                "Move the cable from {found} to {wanted}, or if that is the same device, correct its name"
            )
        } else if let Some(occupant) = self.found(other) {
            let occupant = End::row(topology, occupant);
            format!(
                "Move the cable from {found} to {wanted}, in place of the one that goes to {occupant}"
            )
        } else {
            format!("Move the cable from {found} to {wanted}")
        };
        Fault {
            peer: Some(wanted),
            found: Some(found),
            ..Fault::new(Kind::Miswired, end, evidence, next_step)
        }
    }

    fn missing(&self, link: &Link<'_>) -> Fault {
        // The row goes by an end that the fabric has, if there is one.
        let is_there = |side: usize| {
            link.ends[side]
                .port()
                .is_some_and(|(node, _)| self.wiring.is_present(node))
        };
        let side = usize::from(!is_there(0) && (is_there(1) || link.ends[0].port().is_none()));
        let end = self.describe(link, side);
        let peer = self.describe(link, 1 - side);
        let origin = &link.planned.origin;
        let is_gone = |side: usize| match link.ends[side] {
            Resolved::Ambiguous(_) | Resolved::UnknownPort(_) => false,
            _ => !is_there(side),
        };
        let (state, next_step) = match (is_gone(side), is_gone(1 - side)) {
            (true, true) => (
                "neither device is in the fabric",
                "Check the power of both, and their names in the plan",
            ),
            (false, false) => ("there is no link", "Connect or reseat the cable"),
            _ => (
                "there is no link, and one of the devices is not in the fabric",
                "Check the cable, the device's power, and its name in the plan",
            ),
        };
        let evidence = format!("{end} should lead to {peer} ({origin}), and {state}");
        Fault {
            peer: Some(peer),
            ..Fault::new(Kind::MissingLink, end, evidence, next_step.to_owned())
        }
    }

    fn unknown_port(&self, link: &Link<'_>, side: usize, node: usize) -> Fault {
        let node = &self.wiring.topology.nodes()[node];
        let end = End::node(node);
        let evidence = format!(
            "{:?} ({}) names no single port of {end}, which has ports 1 to {}",
            link.planned.ends[side].port, link.planned.origin, node.port_count
        );
        let next_step = "Write the port's number in the plan".to_owned();
        Fault {
            peer: Some(self.describe(link, 1 - side)),
            ..Fault::new(Kind::UnknownPort, end, evidence, next_step)
        }
    }

    fn report_ambiguous(&mut self, link: &Link<'_>, side: usize, nodes: &[usize]) {
        let written = self.describe(link, side).name;
        if !self.ambiguous.insert(plain(&written)) {
            return;
        }
        let all = self.wiring.topology.nodes();
        let evidence = format!(
            "{written:?} ({}) is ambiguous, as it fits {} nodes: {}",
            link.planned.origin,
            nodes.len(),
            first_few(nodes.iter().map(|&at| format!(
                "{:?} {}",
                all[at].name.trim(),
                all[at].guid
            )))
        );
        let next_step =
            "Write the whole name or the GUID in the plan, or give the nodes names of their own";
        let end = End {
            name: written,
            ..End::default()
        };
        let fault = Fault::new(Kind::AmbiguousName, end, evidence, next_step.to_owned());
        self.report.faults.push(fault);
    }

    fn finish(self) -> Comparison {
        let mut report = self.report;
        for mut rows in self
            .wiring
            .links()
            .filter(|&[row, _]| !self.is_accounted_for[row])
        {
            rows.sort_by_key(|&row| self.wiring.is_switch(self.wiring.node(row)));
            let [end, peer] = rows.map(|row| End::row(self.wiring.topology, row));
            let evidence = format!("{end} leads to {peer}, which no plan mentions");
            let next_step = "Add the link to a plan, or remove it".to_owned();
            report.faults.push(Fault {
                peer: Some(peer),
                ..Fault::new(Kind::UnplannedLink, end, evidence, next_step)
            });
        }
        if self.unchecked > 0 {
            let count = self.unchecked;
            report.notes.push(format!(
                "{count} planned link(s) have an ambiguous name, and could not be checked"
            ));
        }
        if !self.absent.is_empty() {
            let names = first_few(self.absent.iter().map(|name| format!("{name:?}")));
            report.notes.push(format!(
                "no node or adapter was found for {names} of the plan"
            ));
        }
        report.notes.extend(self.wiring.strangers());
        Comparison {
            report: report.sorted(),
            is_as_planned: self.is_as_planned,
            unconfirmed: self.unconfirmed,
        }
    }
}
