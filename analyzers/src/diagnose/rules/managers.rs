//! A subnet without a master subnet manager.

use jiff::SignedDuration;
use mad_codec::Guid;
use mad_codec::smp::SmState;

use super::{Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::spell::{LASTING_SECONDS, Spell};
use crate::diagnose::words::counted;
use crate::diagnose::{Kind, Measure, Report, Severity, Subject};

#[derive(Default)]
pub(super) struct Managers {
    absence: Spell,
    /// The port GUID of the master that was seen last.
    last_master: Option<Guid>,
}

impl Rule for Managers {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { image, layout, .. } = *context;
        let subject = Kind::NoSubnetManager.of_fabric();
        // A manager that has yet to say what it is may be the master.
        let master = (image.info.managers.first())
            .filter(|first| first.state.is_none_or(|state| state == SmState::Master));
        if let Some(master) = master {
            self.absence = Spell::default();
            self.last_master = Some(master.guid);
            register.credit(subject, SignedDuration::ZERO);
            return;
        }
        self.absence.extend(context.now);
        let standbys = image.info.manager_count;
        // A standby polls the master for most of a minute before it takes over.
        let has_lasted = match standbys {
            0 => self.absence.has_lasted(),
            _ => self.absence.seconds >= LASTING_SECONDS,
        };
        if !has_lasted && !register.knows(subject) {
            return;
        }

        let mut evidence = match standbys {
            0 => "No subnet manager can be reached.".to_owned(),
            _ => format!(
                "Of {}, none is the master.",
                counted(standbys, "subnet manager")
            ),
        };
        evidence += " Links that come up carry no traffic, and routes are not repaired.";
        if !layout.inactive.is_empty() {
            let links = counted(layout.inactive.len(), "link");
            evidence += &format!(" That holds for {links} already.");
        }
        let end = register.get(subject).map_or_else(
            || {
                let mut ports = image.topology.ports().iter();
                let row = ports.position(|port| Some(port.port_guid) == self.last_master);
                row.map(|row| layout.end(row))
            },
            |finding| finding.report.end.clone(),
        );
        if let Some(end) = &end {
            evidence += &format!(" The last master was on {}.", end.label);
        }
        let report = Report {
            severity: Severity::Critical,
            end,
            measure: Measure::count(layout.inactive.len() as i64),
            evidence,
            next_step: "Start the subnet manager, and read its log for why it stopped.".to_owned(),
            ..Report::default()
        };
        register.report(subject, self.absence.since, report);
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        if subject.kind == Kind::NoSubnetManager {
            self.absence = Spell::default();
        }
    }
}
