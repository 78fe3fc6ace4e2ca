//! What `topology check` finds against the agent's plan.
//!
//! The fabric is compared with the plan only when either has changed. A fault that another rule has a
//! finding for is left to that rule.

mod checked;
mod outages;

use jiff::SignedDuration;
use model::{PortKey, Status};

use super::{Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::spell::Spells;
use crate::diagnose::{Kind, Outcome, Place, Report, Subject};
use crate::host_name::is_factory_name;
use checked::{Checked, LinkFault, summary};
use outages::Outages;

/// More unplanned links than this are one finding. The plan is then of only a part of the fabric.
const MOST_UNPLANNED_LINKS: usize = 256;

#[derive(Default)]
pub(super) struct Cabling {
    checked: Option<Checked>,
    spells: Spells<Subject>,
}

impl Rule for Cabling {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Some(plan) = context.plan else {
            *self = Cabling::default();
            let kinds = Kind::OF_A_PLAN.into_iter();
            for subject in Vec::from_iter(kinds.flat_map(|kind| register.unseen(kind))) {
                withdraw(register, subject, "The agent no longer has a plan.");
            }
            return;
        };
        self.checked
            .take_if(|checked| !checked.is_of(plan, context.layout));
        let checked = self
            .checked
            .get_or_insert_with(|| Checked::new(plan, context.layout));
        let mut pass = Pass {
            context,
            register,
            checked,
            spells: &mut self.spells,
        };
        pass.report_miswired();
        pass.report_missing();
        pass.report_rates();
        pass.report_the_rest();
        pass.close_repaired();
        self.spells.end_others(context.now);
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        self.spells.forget(&subject);
    }
}

/// Closes a finding that is no fault any more, though nothing was repaired.
fn withdraw(register: &mut Register, subject: Subject, remark: &str) {
    register.retired.remove(&subject);
    register.close(subject, Outcome::Explained, Some(remark.to_owned()));
}

/// The work on one image.
struct Pass<'a> {
    context: &'a Context<'a>,
    register: &'a mut Register,
    checked: &'a Checked,
    spells: &'a mut Spells<Subject>,
}

impl Pass<'_> {
    fn report(&mut self, subject: Subject, report: Report) {
        let spell = self.spells.extend(subject, self.context.now);
        if spell.has_lasted() || self.register.knows(subject) {
            self.register.report(subject, spell.since, report);
        }
    }

    /// A finding of this kind, open or retired, at either end of a link.
    fn known(&self, kind: Kind, link: &LinkFault) -> Option<Subject> {
        let mut subjects = link.keys().map(|key| kind.of_port(key));
        subjects.find(|&subject| self.register.knows(subject))
    }

    /// A link goes by its first end, unless it has a finding from when the other end came first.
    fn subject(&self, kind: Kind, link: &LinkFault) -> Option<Subject> {
        let first = link.keys().next()?;
        Some(self.known(kind, link).unwrap_or(kind.of_port(first)))
    }

    fn report_link(&mut self, kind: Kind, link: &LinkFault) {
        if let Some(subject) = self.subject(kind, link) {
            self.report(subject, link.report.clone());
        }
    }

    fn report_miswired(&mut self) {
        for link in self.checked.faults(Kind::Miswired) {
            self.report_link(Kind::Miswired, link);
            // A cable that was missing has been put into the wrong port.
            if let Some(missing) = self.known(Kind::MissingLink, link)
                && let Some(miswired) = self.known(Kind::Miswired, link)
            {
                self.register.absorb(missing, miswired);
            }
        }
    }

    fn report_missing(&mut self) {
        let links = self.checked.faults(Kind::MissingLink);
        if links.is_empty() {
            return;
        }
        let outages = Outages::of(self.register);
        let mut without_ends = Vec::new();
        for link in links {
            let Some(subject) = self.subject(Kind::MissingLink, link) else {
                if !outages.explains(link) {
                    without_ends.push(link);
                }
                continue;
            };
            if !link.was_seen {
                let is_explained =
                    outages.explains(link) || self.known(Kind::Miswired, link).is_some();
                if !is_explained || self.register.knows(subject) {
                    self.report(subject, link.report.clone());
                }
            } else if outages::is_retired(self.register, link) {
                // The topology forgets the link after a day, and it is then still out of service.
                self.register.retired.insert(subject);
            } else {
                let remark = "The link has been up, so this is an outage and no missing cable.";
                withdraw(self.register, subject, remark);
            }
        }
        self.report_together(Kind::MissingLink, &without_ends);
    }

    fn report_rates(&mut self) {
        let layout = self.context.layout;
        for link in self.checked.faults(Kind::WrongRate) {
            let slow = self.known(Kind::SlowLink, link).filter(|_| {
                let mut rows = link.keys().filter_map(|key| layout.row(key));
                rows.any(|row| layout.slow.binary_search(&row).is_ok())
            });
            match (slow, self.subject(Kind::WrongRate, link)) {
                (Some(slow), Some(subject)) => self.register.absorb(subject, slow),
                _ => self.report_link(Kind::WrongRate, link),
            }
        }
    }

    fn report_the_rest(&mut self) {
        for kind in [Kind::AmbiguousName, Kind::UnknownPort] {
            let links = Vec::from_iter(self.checked.faults(kind));
            self.report_together(kind, &links);
        }
        let unplanned = Vec::from_iter(self.checked.faults(Kind::UnplannedLink));
        let are_too_many = unplanned.len() > MOST_UNPLANNED_LINKS;
        if are_too_many {
            self.report_together(Kind::UnplannedLink, &unplanned);
        }
        for link in unplanned {
            if !are_too_many || self.known(Kind::UnplannedLink, link).is_some() {
                self.report_link(Kind::UnplannedLink, link);
            }
        }
    }

    fn report_together(&mut self, kind: Kind, links: &[&LinkFault]) {
        if let Some(report) = summary(links) {
            self.report(kind.of_fabric(), report);
        }
    }

    fn close_repaired(&mut self) {
        for kind in Kind::OF_A_PLAN {
            for subject in self.register.unseen(kind) {
                match subject.place {
                    Place::Port(key) if kind != Kind::UnplannedLink => {
                        self.close_link(subject, key)
                    }
                    // These follow from the plan and the topology alone.
                    _ => _ = self.register.credit(subject, SignedDuration::ZERO),
                }
            }
        }
    }

    fn close_link(&mut self, subject: Subject, key: PortKey) {
        let layout = self.context.layout;
        let comparison = &self.checked.comparison;
        if let Some(row) = layout.row(key).filter(|&row| comparison.is_as_planned[row]) {
            // The link of a port that does not answer is only its last known one.
            let answers = |end| matches!(self.context.status(end), Status::Ok | Status::Skipped);
            if layout.ends(row).any(answers) {
                self.register.credit(subject, SignedDuration::ZERO);
            }
            return;
        }
        if comparison.unconfirmed.contains(&key) {
            return;
        }
        let node = layout.node_with(key.guid);
        if let Some(node) = node.filter(|&node| layout.has_link(node)) {
            // A plan of names does not fit a node that has lost its name, as one does while it boots.
            let is_recognised = !is_factory_name(&layout.topology.nodes()[node].name)
                || layout
                    .rows_of(node)
                    .any(|row| comparison.is_as_planned[row]);
            if is_recognised {
                withdraw(self.register, subject, "The plan no longer has this port.");
            }
            return;
        }
        let finding = self.register.get(subject);
        let end = finding.and_then(|finding| finding.ends().find(|end| end.key == key));
        if let Some(end) = end.filter(|end| self.checked.has_successor(end)) {
            let remark = format!("Another device now has the name of {}.", end.label);
            self.register
                .close(subject, Outcome::Replaced, Some(remark));
        }
    }
}
