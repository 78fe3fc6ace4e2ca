//! Links that are down, and links that have trained but are not active.

use jiff::SignedDuration;
use mad_codec::link::PortState;
use model::{PortKey, Status};

use super::silent_nodes::is_silent;
use super::{Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::spell::Spells;
use crate::diagnose::{Kind, Place, Report, Subject};

/// Without a subnet manager, more inactive links than this are only counted in that finding.
const MOST_UNMANAGED_LINKS: usize = 256;

/// Each is by its link's first end.
#[derive(Default)]
pub(super) struct Links {
    down: Spells<PortKey>,
    inactive: Spells<PortKey>,
}

impl Rule for Links {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        self.report_down(context, register);
        self.report_inactive(context, register);
        for kind in [Kind::DownLink, Kind::InactiveLink] {
            for subject in register.unseen(kind) {
                let Some(row) = context.row(subject.place) else {
                    continue;
                };
                let state = context.image.topology.ports()[row].state;
                let works = match kind {
                    Kind::DownLink => state.is_linked(),
                    _ => state == PortState::Active,
                };
                // The state of a port that does not answer is only its last known one.
                if works && matches!(context.status(row), Status::Ok | Status::Skipped) {
                    register.credit(subject, SignedDuration::ZERO);
                }
            }
        }
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        match (subject.kind, subject.place) {
            (Kind::DownLink, Place::Port(key)) => self.down.forget(&key),
            (Kind::InactiveLink, Place::Port(key)) => self.inactive.forget(&key),
            _ => {}
        }
    }
}

/// Whether a link has two ends, and the nodes at both answer.
fn both_nodes_answer(context: &Context<'_>, row: usize) -> bool {
    let Context { image, layout, .. } = *context;
    layout.peer(row).is_some()
        && (layout.ends(row)).all(|end| !is_silent(image, layout, layout.node(end)))
}

impl Links {
    fn report_down(&mut self, context: &Context<'_>, register: &mut Register) {
        let layout = context.layout;
        for row in context.rows_with(|status| status == Status::Down) {
            if layout.first_end(row) != row || !both_nodes_answer(context, row) {
                continue;
            }
            let key = layout.key(row);
            let spell = self.down.extend(key, context.now);
            let subject = Kind::DownLink.of_port(key);
            let has_lasted = if register.is_open(Kind::FlappingLink.of_port(key)) {
                spell.has_persisted()
            } else {
                spell.has_lasted()
            };
            if has_lasted || register.knows(subject) {
                let next_step = "Check that the cable is in and both ports are enabled, then replace the cable.";
                let mut evidence = "It is down, while both nodes answer.".to_owned();
                for end in layout.ends(row) {
                    if let Some(reason) = context.phy.down_reason(layout.key(end)) {
                        evidence += &format!(" {} gives the reason: {reason}.", layout.end(end));
                    }
                }
                let report = Report {
                    evidence,
                    next_step: next_step.to_owned(),
                    ..layout.link(row)
                };
                register.report(subject, spell.since, report);
            }
        }
        self.down.end_others(context.now);
    }

    fn report_inactive(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { image, layout, .. } = *context;
        let cause = register.get(Kind::NoSubnetManager.of_fabric());
        let cause = cause.map(|finding| finding.id.clone());
        let is_unmanaged = cause.is_some() || image.info.manager_count == 0;
        let are_too_many = is_unmanaged && layout.inactive.len() > MOST_UNMANAGED_LINKS;
        for &row in &layout.inactive {
            let key = layout.key(row);
            let subject = Kind::InactiveLink.of_port(key);
            let is_known = register.knows(subject);
            if are_too_many && !is_known || !both_nodes_answer(context, row) {
                continue;
            }
            let spell = self.inactive.extend(key, context.now);
            if !spell.has_lasted() && !is_known {
                continue;
            }
            let states = layout
                .ends(row)
                .map(|end| image.topology.ports()[end].state);
            let state = if states.into_iter().any(|state| state == PortState::Init) {
                "Init"
            } else {
                "Armed"
            };
            let next_step = if is_unmanaged {
                "Start the subnet manager."
            } else {
                "Read the subnet manager's log for this port, then reset the port."
            };
            let report = Report {
                cause: cause.clone(),
                evidence: format!("It has trained, but stays in {state} and carries no traffic."),
                next_step: next_step.to_owned(),
                ..layout.link(row)
            };
            register.report(subject, spell.since, report);
        }
        self.inactive.end_others(context.now);
    }
}
