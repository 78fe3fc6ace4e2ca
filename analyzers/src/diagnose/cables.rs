//! Links that corrupt what they carry, or run below their best.

use std::collections::HashMap;

use arrow::array::Array;
use mad_codec::link::Rate;
use mad_codec::{Counter, CounterSet};

use super::finding::{Harm, duration};
use super::{End, Finding, Kind, LASTING_SECONDS, Layout, Moment, Spell};
use model::values::for_each_gain;
use model::{Image, PortKey};

/// What a port counts of the damage on its own cable. `rcv_remote_physical_errors` is left out, as it
/// counts packets that were damaged further back.
const DAMAGE: [Counter; 5] = [
    Counter::SymbolErrors,
    Counter::RcvErrors,
    Counter::LinkErrorRecovery,
    Counter::LocalLinkIntegrityErrors,
    Counter::UncorrectableErrors,
];
pub(super) const ERRORS: CounterSet = CounterSet::of(&DAMAGE);
/// A sound cable has fewer errors than this for each bit that it receives.
const ERRORS_PER_BIT: f64 = 1e-13;
/// An idle link still carries symbols, so it counts as carrying this share of its line rate.
const LEAST_LOAD: f64 = 0.1;
/// The errors beyond that allowance that make a cable bad.
const EXCESS: f64 = 10.0;
/// Omni-Path's link quality at which a link is poor.
const POOR_QUALITY: u8 = 2;

/// What one port has received since its errors began.
#[derive(Default)]
struct Damage {
    link: (End, Option<End>),
    spell: Spell,
    counts: [i64; DAMAGE.len()],
    errors: f64,
    bits: f64,
    /// `bits` at the last error.
    bits_then: f64,
    saturated: bool,
    /// The images in which another tool's clear may have taken some of the errors.
    foreign_clears: u32,
    quality: Option<u8>,
    /// The images in a row that had a poor quality.
    poor: Spell,
    is_bad: bool,
}

struct Slowness {
    link: (End, Option<End>),
    spell: Spell,
    rate: Rate,
    best: Rate,
}

#[derive(Default)]
pub(super) struct Cables {
    damaged: HashMap<PortKey, Damage>,
    slow: HashMap<PortKey, Slowness>,
}

impl Cables {
    pub fn add(&mut self, image: &Image, layout: &Layout, now: Moment) {
        for row in suspects(image, layout) {
            let new = || Damage {
                link: layout.link(row),
                ..Damage::default()
            };
            self.damaged
                .entry(layout.key(row))
                .or_insert_with(new)
                .note(image, row, now);
        }
        // Forgetting a port once its traffic has made up for its errors keeps a long quiet stretch from
        // watering down a fault that follows it.
        self.damaged.retain(|&key, damage| {
            damage.bits += layout.row(key).map_or(0.0, |row| bits_received(image, row));
            damage.foreign_clears +=
                u32::from(layout.row(key).is_some_and(|row| is_cleared(image, row)));
            damage.judge(now)
        });

        for &row in &layout.slow {
            let port = &image.topology.ports()[row];
            let (Some(rate), Some(best)) = (port.rate, port.best_rate) else {
                continue;
            };
            let new = || Slowness {
                link: layout.link(row),
                spell: Spell::default(),
                rate,
                best,
            };
            let slow = self.slow.entry(layout.key(row)).or_insert_with(new);
            (slow.rate, slow.best) = (rate, best);
            slow.spell.extend(now);
        }
    }

    pub fn findings(&self) -> impl Iterator<Item = Finding> {
        let bad = self
            .damaged
            .values()
            .filter(|damage| damage.is_bad)
            .filter_map(|damage| {
                let back = damage
                    .link
                    .1
                    .as_ref()
                    .and_then(|peer| self.damaged.get(&peer.key));
                let back = back.filter(|back| {
                    back.is_bad && back.link.1.as_ref().map(|end| end.key) == damage.key()
                });
                let rank = |of: &Damage| (of.errors, of.key());
                back.is_none_or(|back| rank(damage) > rank(back))
                    .then(|| damage.finding(back))
            });
        bad.chain(self.slow.values().map(Slowness::finding))
    }
}

/// The ports that counted damage. A link that trains counts some, which says nothing of its cable.
fn suspects(image: &Image, layout: &Layout) -> Vec<usize> {
    let samples = &image.samples;
    let mut rows = Vec::new();
    for &counter in &DAMAGE {
        for_each_gain(samples.column(counter), |row, _| rows.push(row));
    }
    if samples.gauges[mad_codec::Gauge::LinkQuality as usize].null_count()
        < samples.gauges[mad_codec::Gauge::LinkQuality as usize].len()
    {
        rows.extend((0..samples.status.len()).filter(|&row| poor_quality(image, row).is_some()));
    }
    rows.sort_unstable();
    rows.dedup();
    let trained = |row: usize| {
        samples
            .delta(row, Counter::LinkDowned)
            .is_some_and(|downs| downs > 0)
    };
    rows.retain(|&row| {
        layout.is_wanted(row)
            && layout
                .peer(row)
                .is_some_and(|peer| !trained(row) && !trained(peer))
    });
    rows
}

fn is_cleared(image: &Image, row: usize) -> bool {
    let samples = &image.samples;
    samples.unexpected_clear.value(row)
        && !(CounterSet(samples.cleared.value(row) as u64) & ERRORS).is_empty()
}

/// Quality 0 only says that the link is down.
fn poor_quality(image: &Image, row: usize) -> Option<u8> {
    let quality = &image.samples.gauges[mad_codec::Gauge::LinkQuality as usize];
    quality
        .is_valid(row)
        .then(|| quality.value(row))
        .filter(|quality| (1..=POOR_QUALITY).contains(quality))
}

fn bits_received(image: &Image, row: usize) -> f64 {
    let samples = &image.samples;
    let sent = || samples.delta(image.topology.peer(row)?, Counter::XmitBytes);
    let bytes = samples
        .delta(row, Counter::RcvBytes)
        .or_else(sent)
        .unwrap_or(0);
    let line_bytes = image.topology.capacities()[row] * samples.interval_us.value(row) as f64 / 1e6;
    8.0 * (bytes as f64).max(LEAST_LOAD * line_bytes)
}

impl Damage {
    fn key(&self) -> Option<PortKey> {
        Some(self.link.0.key)
    }

    fn note(&mut self, image: &Image, row: usize, now: Moment) {
        let gains = DAMAGE.map(|counter| image.samples.delta(row, counter).unwrap_or(0));
        for (count, gain) in self.counts.iter_mut().zip(gains) {
            *count = count.saturating_add(gain);
        }
        // One flaw can move several counters.
        self.errors += gains.into_iter().max().unwrap_or(0) as f64;
        let stuck = CounterSet(image.samples.saturated.value(row) as u64);
        self.saturated |= DAMAGE
            .into_iter()
            .zip(gains)
            .any(|(counter, gain)| gain > 0 && stuck.contains(counter));
        if let Some(quality) = poor_quality(image, row) {
            self.quality = Some(quality);
            self.poor.extend(now);
        }
        self.spell.extend(now);
    }

    /// Says whether the port is worth remembering.
    fn judge(&mut self, now: Moment) -> bool {
        let excess = self.errors - ERRORS_PER_BIT * self.bits;
        let is_current = self.spell.includes(now);
        if is_current {
            // One burst is no pattern, unless it left the counter unable to show another.
            let recurs =
                self.spell.images > 1 || self.spell.seconds >= LASTING_SECONDS || self.saturated;
            self.is_bad |= recurs && excess >= EXCESS || self.poor.has_lasted();
            self.bits_then = self.bits;
        }
        // A counter that is cleared on a timer reads the same each time, however many errors follow.
        self.is_bad |= self.foreign_clears > 1 && excess >= EXCESS;
        if self.poor.was_a_blip(now) {
            self.poor = Spell::default();
        }
        self.is_bad || excess > 0.0 || self.poor.includes(now)
    }

    fn words(&self) -> String {
        let moved = DAMAGE
            .iter()
            .zip(self.counts)
            .filter(|(_, count)| *count > 0);
        let counts: Vec<_> = moved
            .map(|(counter, count)| format!("{count} {}", counter.name()))
            .collect();
        let seconds = self
            .spell
            .last
            .time
            .duration_since(self.spell.since)
            .as_secs_f64()
            + self.spell.last.seconds;
        let errors = (!counts.is_empty()).then(|| {
            let at_least = if self.saturated || self.foreign_clears > 0 {
                "at least "
            } else {
                ""
            };
            format!(
                "counted {at_least}{} in {}",
                counts.join(", "),
                duration(seconds)
            )
        });
        let rate = (self.errors > 0.0 && self.bits_then > 0.0)
            .then(|| format!("{:.0e} errors a bit received", self.errors / self.bits_then));
        let quality = self
            .quality
            .map(|quality| format!("rates the link's quality {quality} of 5"));
        let clauses: Vec<String> = [errors, rate, quality].into_iter().flatten().collect();
        let cleared = if self.foreign_clears > 1 {
            " Another tool keeps clearing its counters."
        } else {
            ""
        };
        format!("{} {}.{cleared}", self.link.0, clauses.join(", "))
    }

    /// `back` is the other direction, if that is bad too.
    fn finding(&self, back: Option<&Damage>) -> Finding {
        let finding = Finding::new(Kind::BadCable, Harm::LosesPackets, &self.link, &self.spell);
        Finding {
            since: back.map_or(finding.since, |back| back.spell.since.min(finding.since)),
            until: back.map_or(finding.until, |back| {
                back.spell.last.time.max(finding.until)
            }),
            direction: Some(if back.is_some() { "both" } else { "from-peer" }),
            evidence: [self]
                .into_iter()
                .chain(back)
                .map(Damage::words)
                .collect::<Vec<_>>()
                .join(" "),
            next_step: "Reseat and clean both ends. If the errors go on, replace the cable.",
            size: self.errors / self.bits_then.max(1.0),
            ..finding
        }
    }
}

impl Slowness {
    fn finding(&self) -> Finding {
        let Slowness { rate, best, .. } = *self;
        let share = rate.bytes_per_second() as f64 / best.bytes_per_second() as f64;
        Finding {
            evidence: format!(
                "It runs at {rate}, {:.0}% of the {best} that both ends enable.",
                100.0 * share
            ),
            next_step: if rate.lanes < best.lanes {
                "Reseat the cable and reset the port. If lanes are still missing, replace the cable."
            } else {
                "Check that the cable is rated for the speed, then reseat it and reset the port."
            },
            size: 1.0 - share,
            ..Finding::new(
                Kind::SlowLink,
                Harm::LosesBandwidth,
                &self.link,
                &self.spell,
            )
        }
    }
}
