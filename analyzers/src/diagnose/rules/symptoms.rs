//! The findings of links that are read far less often than they are swept.
//!
//! What a port's last reading showed stands until the next one, or until it is too old. Only the time
//! that readings cover counts as evidence of repair.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use model::PortKey;

use super::Context;
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::{Kind, Measure, Place, Report, Subject};

/// What is wrong at one end of a link.
pub(super) struct Symptom {
    pub since: Timestamp,
    /// Whether it is in what this end receives.
    pub is_received: bool,
    pub lane: Option<u8>,
    pub measure: Measure,
    pub words: String,
    pub next_step: &'static str,
}

struct Reading {
    /// `None` for a port that was sound.
    symptom: Option<Symptom>,
    expires: Timestamp,
}

pub(super) struct Symptoms {
    kind: Kind,
    /// Only of the links that have a symptom or a finding.
    readings: BTreeMap<PortKey, Reading>,
}

impl Symptoms {
    pub fn of(kind: Kind) -> Symptoms {
        Symptoms {
            kind,
            readings: BTreeMap::new(),
        }
    }

    /// The unit of the open finding that has this port as its first end, which tells what it rests on.
    pub fn unit<'a>(&self, layout: &Layout, register: &'a Register, row: usize) -> Option<&'a str> {
        let finding = register.get(self.kind.of_port(layout.link_key(row)))?;
        let is_first = finding.keys().next() == Some(layout.key(row));
        finding.report.measure.unit.as_deref().filter(|_| is_first)
    }

    pub fn note_fault(&mut self, key: PortKey, symptom: Symptom, expires: Timestamp) {
        let symptom = Some(symptom);
        self.readings.insert(key, Reading { symptom, expires });
    }

    /// A reading has shown the port sound for `seconds`. Its link's finding closes when that adds up to
    /// `needed` at its first end, while no other end is in doubt. Says whether it closed.
    pub fn note_sound(
        &mut self,
        context: &Context<'_>,
        register: &mut Register,
        row: usize,
        (seconds, expires): (f64, Timestamp),
        needed: SignedDuration,
    ) -> bool {
        let layout = context.layout;
        let key = layout.key(row);
        let subject = self.kind.of_port(layout.link_key(row));
        if !register.knows(subject) {
            self.readings.remove(&key);
            return false;
        }
        let symptom = None;
        self.readings.insert(key, Reading { symptom, expires });

        let finding = register.get(subject);
        let is_first = finding.is_none_or(|finding| finding.keys().next() == Some(key));
        let needs_both = finding.is_none_or(|of| of.report.direction.as_deref() == Some("both"));
        let is_sound = |end: usize| match self.readings.get(&layout.key(end)) {
            Some(Reading { symptom, .. }) if symptom.is_some() => false,
            Some(reading) => !needs_both || reading.expires > context.now.time,
            None => !needs_both,
        };
        is_first && layout.ends(row).all(is_sound) && register.credit_for(subject, seconds, needed)
    }

    /// Reports each link that has a fresh symptom, unless it has an open finding of the kind `worse`.
    pub fn report(&mut self, context: &Context<'_>, register: &mut Register, worse: Option<Kind>) {
        let layout = context.layout;
        let mut links = BTreeSet::new();
        self.readings.retain(|&key, reading| {
            let row = layout.row(key);
            let is_fresh = reading.expires > context.now.time;
            if is_fresh && reading.symptom.is_some() {
                links.extend(row.map(|row| layout.first_end(row)));
            }
            row.is_some() && (is_fresh || reading.symptom.is_some())
        });
        for first in links {
            let key = layout.key(first);
            if !worse.is_some_and(|kind| register.is_open(kind.of_port(key))) {
                self.report_link(layout, register, first);
            }
        }
        if let Some(worse) = worse {
            for subject in register.unseen(self.kind) {
                register.absorb(subject, worse.at(subject.place));
            }
        }
    }

    fn report_link(&self, layout: &Layout, register: &mut Register, first: usize) {
        let subject = self.kind.of_port(layout.key(first));
        let of_end = |row| Some((row, self.readings.get(&layout.key(row))?.symptom.as_ref()?));
        let mut ends: Vec<(usize, &Symptom)> = layout.ends(first).filter_map(of_end).collect();
        // The end that a finding has first stays first, for as long as it is at fault.
        let named = register.get(subject).and_then(|of| of.keys().next());
        ends.sort_by_key(|&(row, _)| Some(layout.key(row)) != named);
        let Some(&(row, symptom)) = ends.first() else {
            return;
        };
        let direction = match ends.len() {
            1 => symptom.is_received.then_some("from-peer"),
            _ => Some("both"),
        };
        let words: Vec<&str> = ends.iter().map(|(_, of)| of.words.as_str()).collect();
        let report = Report {
            direction: direction.map(str::to_owned),
            lane: symptom.lane,
            measure: symptom.measure.clone(),
            evidence: words.join(" "),
            next_step: symptom.next_step.to_owned(),
            ..layout.link(row)
        };
        let since = (ends.iter()).fold(symptom.since, |all, (_, of)| all.min(of.since));
        register.report(subject, since, report);
    }

    /// Drops the readings of both ends of the subject's link, and gives those ends.
    pub fn forget(&mut self, subject: Subject, layout: &Layout) -> Vec<PortKey> {
        let Place::Port(key) = subject.place else {
            return Vec::new();
        };
        let ends = layout.row(key).into_iter().flat_map(|row| layout.ends(row));
        let keys: Vec<PortKey> = ends.map(|end| layout.key(end)).collect();
        for key in &keys {
            self.readings.remove(key);
        }
        keys
    }
}
