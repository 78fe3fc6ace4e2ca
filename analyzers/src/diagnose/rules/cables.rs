//! Links that corrupt what they carry.

use std::collections::HashMap;

use arrow::array::Array;
use jiff::{SignedDuration, Timestamp};
use mad_codec::Gauge;
use mad_codec::link::Speed;
use model::tables::phy::PhyStatus;
use model::values::for_each_gain;
use model::{Image, PortKey};
use serde::{Deserialize, Serialize};

use super::window::{self, Bucket, Window};
use super::{Context, DAMAGE, ERRORS, Rule, cleared, damage_words, saturated};
use crate::diagnose::layout::Layout;
use crate::diagnose::memory::Memory;
use crate::diagnose::register::Register;
use crate::diagnose::spell::Spells;
use crate::diagnose::words::duration;
use crate::diagnose::{Kind, Measure, Place, Report, Severity, Subject};
use crate::phy::PORT_PERIODS;

/// Omni-Path's link quality at which a link is poor.
const POOR_QUALITY: u8 = 2;
const REGISTERS: &str = "register-symbol-errors";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Damage {
    /// In the order of [`DAMAGE`].
    counts: [i64; DAMAGE.len()],
    /// One flaw can move several counters, so each sweep adds only the largest gain.
    errors: i64,
    /// A counter was stuck or cleared, and may have missed some.
    is_lower_bound: bool,
}

/// The symbol errors in a port's registers. Its counters may have the same ones, so the two are never added.
#[derive(Default, Serialize, Deserialize)]
struct RegisterErrors {
    window: Window<i64>,
    /// Until when its last reading stands, if that showed no fault.
    sound_until: Option<Timestamp>,
    /// The same, if it showed one.
    faulty_until: Option<Timestamp>,
}

struct Tally {
    errors: i64,
    seconds: f64,
    words: String,
}

/// One direction of a link that is over a limit.
struct Fault {
    /// The receiving port.
    row: usize,
    since: Timestamp,
    severity: Severity,
    errors: i64,
    ber: Option<f64>,
    limit: Option<f64>,
    words: String,
}

#[derive(Default)]
pub(super) struct Cables {
    /// By receiving port.
    damaged: HashMap<PortKey, Window<Damage>>,
    in_registers: HashMap<PortKey, RegisterErrors>,
    poor: Spells<PortKey>,
}

impl Rule for Cables {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { image, layout, .. } = *context;
        let oldest = context.now.before(context.settings.longest_window());
        self.damaged.retain(|_, window| {
            window.drop_before(oldest);
            !window.is_empty()
        });
        let suspects = suspects(context);
        for &row in &suspects {
            self.count(context, row);
        }
        let mut links: Vec<usize> = (suspects.iter())
            .filter(|&&row| self.fault(context, register, row).is_some())
            .map(|&row| layout.first_end(row))
            .collect();
        links.extend(self.count_registers(context, register, oldest));
        links.sort_unstable();
        links.dedup();
        for row in links {
            self.report(context, register, row);
        }
        self.poor.end_others(context.now);

        for subject in register.unseen(Kind::BadCable) {
            let Some(row) = context.row(subject.place) else {
                continue;
            };
            // An end that received no errors need not be readable.
            let report = register.get(subject).map(|finding| &finding.report);
            let one_way = report.filter(|report| report.direction.as_deref() == Some("from-peer"));
            let receiver = one_way.and_then(|report| Some(report.end.as_ref()?.key));
            let is_sound = |end: usize| {
                receiver.is_some_and(|key| key != layout.key(end))
                    || context.is_watched(end, ERRORS)
                        && poor_quality(image, end).is_none()
                        && (self.in_registers.get(&layout.key(end)))
                            .is_none_or(|errors| errors.sound_until > Some(context.now.time))
            };
            if layout.peer(row).is_some()
                && layout.ends(row).all(is_sound)
                && register.credit(subject, context.settings.longest_window())
            {
                self.forget(subject, layout);
            }
        }
    }

    fn forget(&mut self, subject: Subject, layout: &Layout) {
        let (Kind::BadCable, Place::Port(key)) = (subject.kind, subject.place) else {
            return;
        };
        for end in layout.row(key).into_iter().flat_map(|row| layout.ends(row)) {
            self.damaged.remove(&layout.key(end));
            self.in_registers.remove(&layout.key(end));
            self.poor.forget(&layout.key(end));
        }
    }

    fn remember(&self, memory: &mut Memory) {
        for (&key, window) in &self.damaged {
            memory.put(Kind::BadCable.name(), Place::Port(key), window);
        }
        for (&key, errors) in &self.in_registers {
            memory.put(REGISTERS, Place::Port(key), errors);
        }
    }

    fn recall(&mut self, memory: &Memory) {
        self.damaged = memory.by_port(Kind::BadCable.name());
        self.in_registers = memory.by_port(REGISTERS);
    }
}

/// The ports that counted damage or rate their link as poor, sorted.
fn suspects(context: &Context<'_>) -> Vec<usize> {
    let samples = &context.image.samples;
    let mut rows = Vec::new();
    for &counter in &DAMAGE {
        for_each_gain(samples.column(counter), |row, _| rows.push(row));
    }
    let quality = &samples.gauges[Gauge::LinkQuality as usize];
    if quality.null_count() < quality.len() {
        rows.extend((0..quality.len()).filter(|&row| poor_quality(context.image, row).is_some()));
    }
    rows.sort_unstable();
    rows.dedup();
    rows.retain(|&row| context.layout.peer(row).is_some() && !context.has_trained(row));
    rows
}

/// Quality 0 only says that the link is down.
fn poor_quality(image: &Image, row: usize) -> Option<u8> {
    let quality = image.samples.gauge(row, Gauge::LinkQuality);
    quality.filter(|quality| (1..=POOR_QUALITY).contains(quality))
}

/// Each window with its highest BER, for a port's speed.
fn limits(context: &Context<'_>, row: usize) -> [(SignedDuration, f64); 2] {
    let settings = context.settings;
    let speed = context.image.topology.ports()[row]
        .rate
        .map(|rate| rate.speed);
    let (short_ber, long_ber) = match speed {
        Some(Speed::Hdr | Speed::Ndr | Speed::Xdr) => (settings.short_ber, settings.long_ber),
        _ => (settings.older_ber, settings.older_ber),
    };
    [
        (settings.short_window, short_ber),
        (settings.long_window, long_ber),
    ]
}

impl Cables {
    fn count(&mut self, context: &Context<'_>, row: usize) {
        let image = context.image;
        let key = context.layout.key(row);
        if poor_quality(image, row).is_some() {
            self.poor.extend(key, context.now);
        }
        let gains = DAMAGE.map(|counter| image.samples.delta(row, counter).unwrap_or(0));
        let errors = gains.into_iter().max().unwrap_or(0);
        if errors == 0 {
            return;
        }
        let damage = self.damaged.entry(key).or_default().current(context, row);
        for (count, gain) in damage.counts.iter_mut().zip(gains) {
            *count = count.saturating_add(gain);
        }
        damage.errors = damage.errors.saturating_add(errors);
        let flagged = saturated(image, row) | cleared(image, row);
        damage.is_lower_bound |= !(flagged & ERRORS).is_empty();
    }

    /// Takes the new readings of registers. Gives the first ends of the links that a reading which still stands
    /// shows at fault.
    fn count_registers(
        &mut self,
        context: &Context<'_>,
        register: &Register,
        oldest: Timestamp,
    ) -> Vec<usize> {
        let layout = context.layout;
        let has_finding = |row| register.knows(Kind::BadCable.of_port(layout.link_key(row)));
        self.in_registers.retain(|&key, errors| {
            errors.window.drop_before(oldest);
            !errors.window.is_empty() || layout.row(key).is_some_and(has_finding)
        });
        for (row, reading) in context.phy_readings() {
            let (PhyStatus::Ok, Some(gain)) = (reading.status, reading.symbol_errors) else {
                continue;
            };
            if gain > 0 {
                let errors = self.in_registers.entry(reading.key()).or_default();
                let count = errors.window.of_reading(context, reading);
                *count = count.saturating_add_unsigned(gain);
            }
            let is_faulty = gain > 0 && self.fault(context, register, row).is_some();
            if let Some(errors) = self.in_registers.get_mut(&reading.key()) {
                let expires = context.phy.expiry(reading.read_at, PORT_PERIODS);
                errors.sound_until = (!is_faulty).then_some(expires);
                errors.faulty_until = is_faulty.then_some(expires);
            }
        }
        let faulty = (self.in_registers.iter())
            .filter(|(_, errors)| errors.faulty_until > Some(context.now.time));
        let rows = faulty.filter_map(|(&key, _)| layout.row(key));
        let linked = rows.filter(|&row| layout.peer(row).is_some());
        linked.map(|row| layout.first_end(row)).collect()
    }

    /// When the errors began that put a port over a BER for a window, if it is.
    fn over(
        &self,
        context: &Context<'_>,
        row: usize,
        limit: (SignedDuration, f64),
    ) -> Option<Timestamp> {
        let key = context.layout.key(row);
        let in_counters = (self.damaged.get(&key))
            .and_then(|window| over(context, row, window, limit, |damage| damage.errors));
        let in_registers = (self.in_registers.get(&key))
            .and_then(|errors| over(context, row, &errors.window, limit, |&count| count));
        in_counters.into_iter().chain(in_registers).min()
    }

    /// A port's errors within the longest window, by its counters or its registers, whichever have more.
    fn tally(&self, context: &Context<'_>, key: PortKey) -> Tally {
        let length = context.settings.longest_window();
        let buckets = (self.damaged.get(&key)).map_or(&[][..], |of| of.within(context, length));
        let total = total(buckets);
        let readings =
            (self.in_registers.get(&key)).map_or(&[][..], |of| of.window.within(context, length));
        let errors = (readings.iter()).fold(0i64, |sum, of| sum.saturating_add(of.counts));
        if errors > total.errors {
            return Tally {
                errors,
                seconds: window::seconds(readings),
                words: format!("{errors} symbol errors in its registers"),
            };
        }
        let at_least = if total.is_lower_bound {
            "at least "
        } else {
            ""
        };
        Tally {
            errors: total.errors,
            seconds: window::seconds(buckets),
            words: format!("{at_least}{}", damage_words(total.counts)),
        }
    }

    fn fault(&self, context: &Context<'_>, register: &Register, row: usize) -> Option<Fault> {
        let Context { image, layout, .. } = *context;
        let key = layout.key(row);
        let broken = limits(context, row)
            .into_iter()
            .find_map(|limit| Some((self.over(context, row, limit)?, limit.1)));
        let is_known = register.knows(Kind::BadCable.of_port(layout.link_key(row)));
        let poor = poor_quality(image, row)
            .zip(self.poor.get(&key))
            .filter(|(_, spell)| spell.has_lasted() || is_known);
        let starts = [broken.map(|of| of.0), poor.map(|of| of.1.since)];
        let since = starts.into_iter().flatten().min()?;

        let total = self.tally(context, key);
        let ber = total.errors as f64 / (context.bits_per_second(row) * total.seconds);
        let ber = ber.is_normal().then_some(ber);
        let mut clauses = Vec::new();
        if total.errors > 0 {
            let time = duration(total.seconds);
            clauses.push(format!("counted {} in {time}", total.words));
        }
        if let Some((ber, (_, limit))) = ber.zip(broken) {
            clauses.push(format!("a BER of {ber:.0e} where the limit is {limit:e}"));
        }
        if let Some((quality, _)) = poor {
            clauses.push(format!("rates the link's quality {quality} of 5"));
        }
        let mut words = format!("{} {}.", layout.end(row), clauses.join(", "));
        if !(saturated(image, row) & ERRORS).is_empty() {
            words +=
                " Its counter is now stuck at its maximum, and must be cleared to show a repair.";
        } else if !(cleared(image, row) & ERRORS).is_empty() {
            words += " Another tool has cleared its counters lately.";
        }
        let settings = context.settings;
        let critical = self.over(context, row, (settings.short_window, settings.critical_ber));
        Some(Fault {
            row,
            since,
            severity: critical.map_or(Severity::Warning, |_| Severity::Critical),
            errors: total.errors,
            ber,
            limit: broken.map(|of| of.1),
            words,
        })
    }

    /// `first` is the first end of a link with a fault.
    fn report(&self, context: &Context<'_>, register: &mut Register, first: usize) {
        let layout = context.layout;
        let subject = Kind::BadCable.of_port(layout.key(first));
        let mut faults: Vec<Fault> = (layout.ends(first))
            .filter_map(|row| self.fault(context, register, row))
            .collect();
        // The end that a finding has first stays first, for as long as it is at fault.
        let named = register.get(subject).and_then(|of| of.keys().next());
        faults.sort_by_key(|fault| (Some(layout.key(fault.row)) != named, -fault.errors));
        let Some(worst) = faults.first() else {
            return;
        };
        let words: Vec<&str> = faults.iter().map(|fault| fault.words.as_str()).collect();
        // An end whose counter has stuck counts no more, and may be as bad as ever.
        let earlier = register.get(subject).map(|finding| &finding.report);
        let was_both = earlier.is_some_and(|of| of.direction.as_deref() == Some("both"));
        let has_turned = named.is_some_and(|key| key != layout.key(worst.row));
        let direction = if faults.len() > 1 || was_both || has_turned {
            "both"
        } else {
            "from-peer"
        };
        let errors = faults.iter().map(|fault| fault.errors);
        let report = Report {
            severity: (faults.iter()).fold(worst.severity, |all, fault| all.min(fault.severity)),
            direction: Some(direction.to_owned()),
            measure: Measure {
                count: Some(errors.fold(0, i64::saturating_add)),
                value: faults.iter().filter_map(|fault| fault.ber).reduce(f64::max),
                threshold: worst.limit,
                unit: Some("BER".to_owned()),
            },
            evidence: words.join(" "),
            next_step: "Reseat and clean both ends. If the errors go on, replace the cable."
                .to_owned(),
            ..layout.link(worst.row)
        };
        let since = (faults.iter()).fold(worst.since, |all, fault| all.min(fault.since));
        register.report(subject, since, report);
    }
}

/// When the errors began that put `window` over `ber` for the last `length`, if it is.
fn over<T>(
    context: &Context<'_>,
    row: usize,
    window: &Window<T>,
    (length, ber): (SignedDuration, f64),
    errors: fn(&T) -> i64,
) -> Option<Timestamp> {
    let buckets = window.within(context, length);
    // A delta that spans an outage of the agent can be longer than the window.
    let seconds = window::seconds(buckets).max(length.as_secs_f64());
    let allowed = ber * context.bits_per_second(row) * seconds;
    let limit = allowed + context.settings.excess_errors as f64;
    window::reached(buckets, limit, errors)
}

fn total(buckets: &[Bucket<Damage>]) -> Damage {
    let mut total = Damage::default();
    for Bucket { counts: damage, .. } in buckets {
        for (sum, count) in total.counts.iter_mut().zip(damage.counts) {
            *sum = sum.saturating_add(count);
        }
        total.errors = total.errors.saturating_add(damage.errors);
        total.is_lower_bound |= damage.is_lower_bound;
    }
    total
}
