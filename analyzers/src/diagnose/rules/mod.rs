//! The rules, a file for each. A new one implements [`Rule`], and is listed in [`all`].

mod cables;
mod cabling;
mod congestion;
mod degrading;
mod flaps;
mod links;
mod managers;
mod optics;
mod packet_loss;
mod past_errors;
pub(super) mod replacement;
mod silent_nodes;
mod switch_health;
mod symptoms;
mod trace;
mod unreadable;
mod window;

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mad_codec::{Counter, CounterSet};
use model::tables::phy::PhyRow;
use model::{Image, Readings, Status};

use super::hosts::host_of;
use super::layout::Layout;
use super::memory::Memory;
use super::phy::Phy;
use super::register::Register;
use super::spell::Moment;
use super::{Place, Settings, Subject};
use crate::topology::plan::Plan;

/// What a port counts of the damage on its own cable. `rcv_remote_physical_errors` is left out, as it
/// counts packets that were damaged further back.
const DAMAGE: [Counter; 5] = [
    Counter::SymbolErrors,
    Counter::RcvErrors,
    Counter::LinkErrorRecovery,
    Counter::LocalLinkIntegrityErrors,
    Counter::UncorrectableErrors,
];
pub const ERRORS: CounterSet = CounterSet::of(&DAMAGE);

const CELSIUS: &str = "°C";
/// A temperature must be this far inside its limits to show a repair, or one on a limit would come and go.
const CELSIUS_TO_SPARE: f64 = 3.0;

pub(super) trait Rule: Send {
    /// Reports each fault that the image shows, and credits each [unseen](Register::unseen) subject that
    /// it shows working. What cannot be read gets neither.
    fn judge(&mut self, context: &Context<'_>, register: &mut Register);

    /// The finding of `subject`, which may be another rule's, was closed from outside. What led to it must
    /// not open it again.
    fn forget(&mut self, subject: Subject, layout: &Layout);

    /// Puts away what the rule needs after a restart, besides its open findings.
    fn remember(&self, _: &mut Memory) {}

    fn recall(&mut self, _: &Memory) {}
}

/// A rule may look at the findings of those before it.
pub(super) fn all() -> Vec<Box<dyn Rule>> {
    vec![
        Box::new(flaps::Flaps::default()),
        Box::new(silent_nodes::SilentNodes::default()),
        Box::new(managers::Managers::default()),
        Box::new(links::Links::default()),
        Box::new(cables::Cables::default()),
        Box::new(degrading::Degrading::default()),
        Box::new(optics::Optics::default()),
        Box::new(switch_health::SwitchHealth::default()),
        Box::new(past_errors::PastErrors),
        Box::new(packet_loss::PacketLoss::default()),
        Box::new(unreadable::Unreadable::default()),
        Box::new(congestion::Congestion::default()),
        Box::new(cabling::Cabling::default()),
    ]
}

/// One image, with all that a rule needs to judge it.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub image: &'a Image,
    /// The image's raw counters, if they are at hand.
    pub readings: Option<&'a Readings>,
    pub layout: &'a Layout,
    pub phy: &'a Phy,
    pub now: Moment,
    pub settings: &'a Settings,
    pub plan: Option<&'a Arc<Plan>>,
}

impl Context<'_> {
    pub fn status(&self, row: usize) -> Status {
        self.image.samples.status[row]
    }

    pub fn rows_with(&self, test: impl Fn(Status) -> bool) -> impl Iterator<Item = usize> {
        let statuses = self.image.samples.status.iter().enumerate();
        statuses.filter_map(move |(row, &status)| test(status).then_some(row))
    }

    /// The row of a port that is still in the topology.
    pub fn row(&self, place: Place) -> Option<usize> {
        match place {
            Place::Port(key) => self.layout.row(key),
            _ => None,
        }
    }

    /// The new readings of link quality, each with its port's row.
    pub fn phy_readings(&self) -> impl Iterator<Item = (usize, &PhyRow)> {
        let readings = self.phy.rows.ports.iter();
        readings.filter_map(|reading| Some((self.layout.row(reading.key())?, reading)))
    }

    /// An idle link still carries symbols, so this is its line rate. It is 0 if that is unknown.
    pub fn bits_per_second(&self, row: usize) -> f64 {
        let capacity = self.image.topology.ports()[row].capacity();
        8.0 * capacity.unwrap_or(0) as f64
    }

    /// When the interval of a port's deltas began.
    pub fn interval_start(&self, row: usize) -> Timestamp {
        let interval_us = self.image.samples.interval_us.value(row);
        self.now.before(SignedDuration::from_micros(interval_us))
    }

    /// Whether a port's link went down in its interval. A link that trains counts errors and discards,
    /// which say nothing of its cable.
    pub fn has_trained(&self, row: usize) -> bool {
        let samples = &self.image.samples;
        (self.layout.ends(row)).any(|end| samples.delta(end, Counter::LinkDowned) > Some(0))
    }

    /// Whether a port's deltas of `counters` are exact, so that a 0 means that nothing happened.
    pub fn is_exact(&self, row: usize, counters: CounterSet) -> bool {
        let samples = &self.image.samples;
        let flagged = saturated(self.image, row) | cleared(self.image, row);
        (flagged & counters).is_empty()
            && (counters.iter()).any(|counter| samples.delta(row, counter).is_some())
    }

    /// Whether a gain of `counters` would have shown. Deltas stay flagged for up to an hour after another
    /// tool's clear, but a counter that still reads 0 has hidden nothing.
    pub fn is_watched(&self, row: usize, counters: CounterSet) -> bool {
        let samples = &self.image.samples;
        let reads_zero = |readings: &Readings| {
            let mut values = counters.iter().filter_map(|of| readings.get(row, of));
            values.all(|value| value == 0)
        };
        self.is_exact(row, counters)
            || !samples.unexpected_clear.value(row)
                && (counters.iter()).any(|counter| samples.delta(row, counter).is_some())
                && self.readings.is_some_and(reads_zero)
    }

    /// The hosts that these ports are in, sorted. An adapter that names none is given by GUID.
    pub fn hosts(&self, rows: impl Iterator<Item = usize>) -> Vec<String> {
        let topology = &self.image.topology;
        let host = |row: usize| {
            let node = topology.node_of(row);
            host_of(&node.name).map_or_else(|| node.guid.to_string(), str::to_owned)
        };
        let rows = rows.filter(|&row| topology.ports()[row].is_host);
        let mut hosts: Vec<String> = rows.map(host).collect();
        hosts.sort_unstable();
        hosts.dedup();
        hosts
    }
}

pub(super) fn saturated(image: &Image, row: usize) -> CounterSet {
    CounterSet(image.samples.saturated.value(row) as u64)
}

pub(super) fn cleared(image: &Image, row: usize) -> CounterSet {
    CounterSet(image.samples.cleared.value(row) as u64)
}

/// `141 symbol_errors, 3 rcv_errors`, from counts in the order of [`DAMAGE`].
fn damage_words(counts: [i64; DAMAGE.len()]) -> String {
    let moved = DAMAGE.iter().zip(counts).filter(|(_, count)| *count > 0);
    let words: Vec<String> = moved
        .map(|(counter, count)| format!("{count} {}", counter.name()))
        .collect();
    words.join(", ")
}
