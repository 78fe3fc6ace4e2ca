//! What an answer is to say of the span that it read: at which resolutions, and what was missing.

use std::collections::BTreeMap;

use analyzers::diagnose::counted;
use jiff::{SignedDuration, Timestamp};
use model::At;

use super::Day;
use crate::layout::Resolution;

/// The gaps that a note gives the times of.
const NAMED_GAPS: usize = 3;

/// Sweeps that followed each other without a gap.
#[derive(Clone, Copy)]
struct Stretch {
    since: Timestamp,
    until: Timestamp,
    period_us: i64,
}

impl Stretch {
    fn reaches(&self, time: Timestamp) -> bool {
        !At::is_long_after(time, self.until, self.period_us)
    }
}

#[derive(Clone, Default)]
pub struct SpanCoverage {
    /// The sweeps or rollups that were read.
    periods: BTreeMap<Resolution, usize>,
    sweeps: usize,
    /// The sweeps of the span that no resolution has any more.
    lost: usize,
    stretches: Vec<Stretch>,
}

impl SpanCoverage {
    /// The days may come in any order.
    pub fn add(&mut self, day: &Day) {
        for period in &day.periods {
            *self.periods.entry(period.resolution).or_default() += 1;
            self.sweeps += period.sweeps;
        }
        let mut stretches = Vec::new();
        for stamp in &day.stamps {
            if stamp.is_taken {
                let sweep = Stretch {
                    since: stamp.started,
                    until: stamp.started,
                    period_us: stamp.period_us,
                };
                extend(&mut stretches, sweep);
            } else {
                self.lost += 1;
            }
        }
        self.stretches.extend(stretches);
    }

    /// How many sweeps and rollups were read.
    pub fn periods(&self) -> usize {
        self.periods.values().sum()
    }

    /// `since` and `until` are the ends that the user asked for, if any.
    pub fn notes(mut self, since: Option<Timestamp>, until: Option<Timestamp>) -> Vec<String> {
        self.stretches.sort_by_key(|stretch| stretch.since);
        let mut stretches = Vec::new();
        for &stretch in &self.stretches {
            extend(&mut stretches, stretch);
        }
        let (Some(first), Some(last)) = (stretches.first(), stretches.last()) else {
            return vec!["no sweep or rollup began in the span".to_owned()];
        };
        let mut notes = vec![format!(
            "this covers {} from {:.0} to {:.0}, read as {}",
            counted(self.sweeps, "sweep"),
            first.since,
            last.until,
            self.resolutions()
        )];

        let early = since.filter(|&since| At::is_long_after(first.since, since, first.period_us));
        let mut gaps = Vec::from_iter(early.map(|since| (since, first.since)));
        gaps.extend(stretches.windows(2).map(|two| (two[0].until, two[1].since)));
        let late = until.filter(|&until| !last.reaches(until));
        gaps.extend(late.map(|until| (last.until, until)));
        notes.extend(gap_words(&gaps));
        if self.lost > 0 {
            notes.push(format!(
                "the counts of {} are missing, since retention or damage has taken them, or a rollup \
                 that begins before the span",
                counted(self.lost, "sweep")
            ));
        }
        if until.is_some_and(|until| last.until > until) {
            notes.push(format!(
                "only a rollup is left of the span's end, so the counts reach to {:.0}",
                last.until
            ));
        }
        notes
    }

    fn resolutions(&self) -> String {
        let words = |(resolution, &count): (&Resolution, &usize)| match resolution {
            None if self.periods.len() == 1 => "single sweeps".to_owned(),
            None => counted(count, "single sweep"),
            Some(seconds) => {
                let length = SignedDuration::from_secs((*seconds).into());
                format!("{} of {length:#}", counted(count, "rollup"))
            }
        };
        Vec::from_iter(self.periods.iter().rev().map(words)).join(" and ")
    }
}

fn extend(stretches: &mut Vec<Stretch>, next: Stretch) {
    match stretches.last_mut() {
        Some(last) if last.reaches(next.since) => {
            last.since = last.since.min(next.since);
            last.until = last.until.max(next.until);
            last.period_us = next.period_us;
        }
        _ => stretches.push(next),
    }
}

fn gap_words(gaps: &[(Timestamp, Timestamp)]) -> Option<String> {
    let named = gaps.iter().take(NAMED_GAPS);
    let named = named.map(|(since, until)| format!("from {since:.0} to {until:.0}"));
    let mut words = Vec::from_iter(named).join(", ");
    if gaps.len() > NAMED_GAPS {
        words += &format!(" and in {}", counted(gaps.len() - NAMED_GAPS, "more gap"));
    }
    (!gaps.is_empty()).then(|| {
        format!("there is no sweep {words}; the first sweep after a gap may hold its counts")
    })
}
