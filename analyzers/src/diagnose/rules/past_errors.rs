//! The physical errors that a port held before it was first read.

use arrow::array::Array;
use model::Status;

use super::{Context, DAMAGE, ERRORS, Rule, damage_words};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::{Kind, Measure, Report, Severity, Subject};

pub(super) struct PastErrors;

impl Rule for PastErrors {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let layout = context.layout;
        let intervals = &context.image.samples.interval_us;
        let mut links: Vec<usize> = context
            .rows_with(|status| status == Status::Ok)
            .filter(|&row| intervals.is_null(row) && held(context, row).is_some())
            .map(|row| layout.first_end(row))
            .collect();
        links.sort_unstable();
        links.dedup();
        for first in links {
            let key = layout.key(first);
            if !register.is_open(Kind::BadCable.of_port(key)) {
                let report = report(context, first);
                register.report(Kind::PastErrors.of_port(key), context.now.time, report);
            }
        }

        for subject in register.unseen(Kind::PastErrors) {
            register.absorb(subject, Kind::BadCable.at(subject.place));
            let end = register.get(subject).and_then(|of| of.keys().next());
            let row = end.map_or(context.row(subject.place), |key| layout.row(key));
            if row.is_some_and(|row| context.is_watched(row, ERRORS)) {
                register.credit(subject, context.settings.long_window);
            }
        }
    }

    fn forget(&mut self, _: Subject, _: &Layout) {}
}

/// A port's counts in the order of [`DAMAGE`], if this is its first reading and they are many.
fn held(context: &Context<'_>, row: usize) -> Option<[i64; DAMAGE.len()]> {
    let readings = context.readings?;
    let is_first = context.image.samples.interval_us.is_null(row);
    let count = |counter| i64::try_from(readings.get(row, counter).unwrap_or(0));
    let counts = DAMAGE.map(|counter| count(counter).unwrap_or(i64::MAX));
    let are_many = counts.iter().any(|&of| of >= context.settings.past_errors);
    (is_first && are_many).then_some(counts)
}

fn report(context: &Context<'_>, first: usize) -> Report {
    let layout = context.layout;
    let most = |counts: [i64; DAMAGE.len()]| counts.into_iter().max().unwrap_or(0);
    let mut ends: Vec<_> = (layout.ends(first))
        .filter_map(|row| Some((row, held(context, row)?)))
        .collect();
    ends.sort_by_key(|&(_, counts)| -most(counts));
    let words = ends.iter().map(|&(row, counts)| {
        let counts = damage_words(counts);
        format!("{} held {counts} when it was first read.", layout.end(row))
    });
    let (worst, counts) = ends[0];
    let direction = if ends.len() > 1 { "both" } else { "from-peer" };
    Report {
        severity: Severity::Info,
        direction: Some(direction.to_owned()),
        measure: Measure {
            threshold: Some(context.settings.past_errors as f64),
            ..Measure::count(most(counts))
        },
        evidence: words.collect::<Vec<_>>().join(" "),
        next_step:
            "These may be old. If the link still has errors, it will be named as a bad cable."
                .to_owned(),
        ..layout.link(worst)
    }
}
