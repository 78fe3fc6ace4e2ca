//! Links whose errors are more than FEC corrects, or nearly so. The raw BER is not judged.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use mad_codec::fec::FecMode;
use mad_codec::link::Speed;
use model::PortKey;
use model::tables::phy::{PhyRow, PhyStatus};
use serde::{Deserialize, Serialize};

use super::symptoms::{Symptom, Symptoms};
use super::window::{self, Bucket, Window};
use super::{Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::memory::Memory;
use crate::diagnose::register::Register;
use crate::diagnose::words::duration;
use crate::diagnose::{Kind, Measure, Place, Subject};
use crate::phy::PORT_PERIODS;

/// NVIDIA's level for an error is twice that for a warning. The short window is held to the first.
const SHORT_WINDOW_FACTOR: f64 = 2.0;
/// One lost codeword can have more wrong bits than a window allows, so it takes this many.
const FEWEST_FAILURES: i64 = 3;
/// A link may have this many codewords near FEC's limit for each that it may have beyond.
const NEAR_FAILURES_PER_FAILURE: f64 = 100.0;
/// A reading below this share of the limits is not remembered, since most links that retransmit have some
/// errors all the time.
const NEGLIGIBLE_SHARE: f64 = 0.5;
const MARGIN_UNIT: &str = "symbols";
const NEXT_STEP: &str = "At the next chance, reseat and clean both ends. If the errors go on, replace the \
                         cable before it drops packets.";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Errors {
    /// The bits that were wrong after FEC.
    effective: i64,
    /// The fewest codewords that those were in.
    failures: i64,
    /// The codewords that FEC corrected with no more than a quarter of its reach to spare.
    near_failures: i64,
}

impl Errors {
    fn of(reading: &PhyRow) -> Errors {
        let effective = reading.effective_errors.unwrap_or(0);
        let failures = match (effective, reading.uncorrectable_blocks) {
            (0, _) => 0,
            (_, Some(blocks)) => blocks.max(1),
            (_, None) => effective.div_ceil(failure_bits(reading)),
        };
        let bins = reading.histogram.iter().rev();
        let near = bins.take(reading.histogram.len() / 4);
        let signed = |count: u64| count.try_into().unwrap_or(i64::MAX);
        Errors {
            effective: signed(effective),
            failures: signed(failures),
            near_failures: signed(near.fold(0, |sum, &bin| bin.saturating_add(sum))),
        }
    }

    fn add(&mut self, more: Errors) {
        self.effective = self.effective.saturating_add(more.effective);
        self.failures = self.failures.saturating_add(more.failures);
        self.near_failures = self.near_failures.saturating_add(more.near_failures);
    }

    fn total(buckets: &[Bucket<Errors>]) -> Errors {
        let mut total = Errors::default();
        for bucket in buckets {
            total.add(bucket.counts);
        }
        total
    }
}

/// The fewest wrong bits in a codeword that the port's FEC cannot correct.
fn failure_bits(reading: &PhyRow) -> u64 {
    let reach = reading.fec.and_then(FecMode::correctable_symbols);
    u64::from(reach.unwrap_or(0)) + 1
}

/// The codewords near FEC's limit that a port may have for each wrong bit that it may have.
fn near_failures_per_bit(reading: &PhyRow) -> f64 {
    NEAR_FAILURES_PER_FAILURE / failure_bits(reading) as f64
}

/// The highest effective BER over the long window.
fn limit(context: &Context<'_>, row: usize, reading: &PhyRow) -> f64 {
    let settings = context.settings;
    let rate = context.image.topology.ports()[row].rate;
    let is_recent = rate.is_some_and(|rate| rate.speed >= Speed::Hdr);
    // Only a register says whether a link retransmits. From HDR on, the low-latency code usually does.
    let usually_retransmits = is_recent && reading.fec != Some(FecMode::Rs544);
    if reading.retransmits.unwrap_or(usually_retransmits) {
        settings.retransmitted_ber
    } else if is_recent {
        settings.effective_ber
    } else {
        settings.older_ber
    }
}

/// One receiver's recent errors, with the reading that has just added to them.
struct Receiver<'a> {
    context: &'a Context<'a>,
    row: usize,
    reading: &'a PhyRow,
    window: &'a Window<Errors>,
}

/// A window in which a count is too high.
struct Excess {
    since: Timestamp,
    seconds: f64,
    total: Errors,
    limit: f64,
}

impl Receiver<'_> {
    /// The first window in which `count` exceeds `per_bit` times the wrong bits that the limit allows.
    fn excess(&self, count: fn(&Errors) -> i64, per_bit: f64) -> Option<Excess> {
        let context = self.context;
        let settings = context.settings;
        let limit = limit(context, self.row, self.reading);
        let judge = |(length, limit): (SignedDuration, f64)| {
            let buckets = self.window.within(context, length);
            let seconds = window::seconds(buckets);
            let bits = context.bits_per_second(self.row) * seconds.max(length.as_secs_f64());
            let most = limit * bits * per_bit + settings.excess_errors as f64;
            Some(Excess {
                since: window::reached(buckets, most, count)?,
                seconds,
                total: Errors::total(buckets),
                limit,
            })
        };
        judge((settings.long_window, limit))
            .or_else(|| judge((settings.short_window, limit * SHORT_WINDOW_FACTOR)))
    }

    fn high_ber(&self) -> Option<Symptom> {
        let excess = self.excess(|errors| errors.effective, 1.0)?;
        if excess.total.failures < FEWEST_FAILURES {
            return None;
        }
        let errors = excess.total.effective;
        let ber = errors as f64 / (self.context.bits_per_second(self.row) * excess.seconds);
        let at_least = if self.reading.estimated {
            "at least "
        } else {
            ""
        };
        let clause = format!(
            "had {at_least}{errors} wrong bits after FEC in {}, an effective BER of {ber:.0e} where the \
             limit for {} is {:e}",
            duration(excess.seconds),
            self.reading.fec.map_or("its FEC", FecMode::name),
            excess.limit
        );
        let measure = Measure {
            count: Some(errors),
            value: ber.is_normal().then_some(ber),
            threshold: Some(excess.limit),
            unit: Some("BER".to_owned()),
        };
        Some(self.symptom(excess.since, &clause, measure))
    }

    fn thin_margin(&self) -> Option<Symptom> {
        let bins = self.reading.histogram.len();
        let per_bit = near_failures_per_bit(self.reading);
        let excess = self.excess(|errors| errors.near_failures, per_bit)?;
        let margin = self.reading.margin()?;
        let codewords = excess.total.near_failures;
        let clause = format!(
            "has a FEC margin that has shrunk to {margin} of {} symbols, with {codewords} codewords near \
             the limit in {}",
            bins - 1,
            duration(excess.seconds)
        );
        let measure = Measure {
            count: Some(codewords),
            value: Some(margin.into()),
            threshold: Some((bins / 4) as f64),
            unit: Some(MARGIN_UNIT.to_owned()),
        };
        Some(self.symptom(excess.since, &clause, measure))
    }

    fn symptom(&self, since: Timestamp, clause: &str, measure: Measure) -> Symptom {
        let lane = self.reading.worst_lane();
        let mut words = format!("{} {clause}.", self.context.layout.end(self.row));
        if let Some(lane) = lane {
            words += &format!(" Most of its raw errors are on lane {lane}.");
        }
        Symptom {
            since,
            is_received: true,
            lane,
            measure,
            words,
            next_step: NEXT_STEP,
        }
    }
}

pub(super) struct Degrading {
    /// By receiving port.
    windows: HashMap<PortKey, Window<Errors>>,
    symptoms: Symptoms,
}

impl Default for Degrading {
    fn default() -> Degrading {
        Degrading {
            windows: HashMap::new(),
            symptoms: Symptoms::of(Kind::DegradingCable),
        }
    }
}

impl Degrading {
    /// Adds a reading's errors, and says what is wrong if they keep the port over a limit.
    fn count(&mut self, context: &Context<'_>, row: usize, reading: &PhyRow) -> Option<Symptom> {
        let errors = Errors::of(reading);
        let bits = context.bits_per_second(row) * reading.interval().as_secs_f64();
        let negligible = NEGLIGIBLE_SHARE * limit(context, row, reading) * bits;
        if errors.effective as f64 <= negligible
            && errors.near_failures as f64 <= negligible * near_failures_per_bit(reading)
        {
            return None;
        }
        let window = self.windows.entry(reading.key()).or_default();
        window.of_reading(context, reading).add(errors);
        let receiver = Receiver {
            context,
            row,
            reading,
            window,
        };
        let high_ber = receiver.high_ber().filter(|_| errors.effective > 0);
        high_ber.or_else(|| (errors.near_failures > 0).then(|| receiver.thin_margin())?)
    }
}

impl Rule for Degrading {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { layout, phy, .. } = *context;
        let needed = context.settings.longest_window();
        let oldest = context.now.before(needed);
        self.windows.retain(|_, window| {
            window.drop_before(oldest);
            !window.is_empty()
        });
        for (row, reading) in context.phy_readings() {
            if reading.status != PhyStatus::Ok || context.bits_per_second(row) == 0.0 {
                continue;
            }
            let expires = phy.expiry(reading.read_at, PORT_PERIODS);
            if let Some(symptom) = self.count(context, row, reading) {
                self.symptoms.note_fault(reading.key(), symptom, expires);
                continue;
            }
            let is_legible = match self.symptoms.unit(layout, register, row) {
                Some(MARGIN_UNIT) => !reading.histogram.is_empty(),
                _ => reading.effective_errors.is_some(),
            };
            let covered = (reading.interval().as_secs_f64(), expires);
            if is_legible && (self.symptoms).note_sound(context, register, row, covered, needed) {
                self.forget(Kind::DegradingCable.of_port(reading.key()), layout);
            }
        }
        self.symptoms
            .report(context, register, Some(Kind::BadCable));
    }

    fn forget(&mut self, subject: Subject, layout: &Layout) {
        if matches!(subject.kind, Kind::DegradingCable | Kind::BadCable) {
            for key in self.symptoms.forget(subject, layout) {
                self.windows.remove(&key);
            }
        }
    }

    fn remember(&self, memory: &mut Memory) {
        for (&key, window) in &self.windows {
            memory.put(Kind::DegradingCable.name(), Place::Port(key), window);
        }
    }

    fn recall(&mut self, memory: &Memory) {
        self.windows = memory.by_port(Kind::DegradingCable.name());
    }
}
