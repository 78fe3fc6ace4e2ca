//! Ports that discard what they should send.

use std::collections::HashMap;

use mad_codec::{Counter, CounterSet};
use model::PortKey;
use model::values::for_each_gain;

use super::window::{self, Window};
use super::{Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::memory::Memory;
use crate::diagnose::register::Register;
use crate::diagnose::words::duration;
use crate::diagnose::{Kind, Measure, Place, Report, Subject};

const DISCARDS: CounterSet = CounterSet::of(&[Counter::XmitDiscards]);

#[derive(Default)]
pub(super) struct PacketLoss {
    discards: HashMap<PortKey, Window<i64>>,
}

impl Rule for PacketLoss {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context {
            image,
            layout,
            settings,
            ..
        } = *context;
        let oldest = context.now.before(settings.short_window);
        self.discards.retain(|_, window| {
            window.drop_before(oldest);
            !window.is_empty()
        });
        for_each_gain(image.samples.column(Counter::XmitDiscards), |row, gain| {
            // A switch discards what is routed to a link while that is down.
            if layout.peer(row).is_some() && !context.has_trained(row) {
                let window = self.discards.entry(layout.key(row)).or_default();
                let count = window.current(context, row);
                *count = count.saturating_add(gain);
                report(context, register, row, window);
            }
        });
        for subject in register.unseen(Kind::PacketLoss) {
            let row = context.row(subject.place);
            if row.is_some_and(|row| context.is_watched(row, DISCARDS)) {
                register.credit(subject, settings.short_window);
            }
        }
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        if let (Kind::PacketLoss, Place::Port(key)) = (subject.kind, subject.place) {
            self.discards.remove(&key);
        }
    }

    fn remember(&self, memory: &mut Memory) {
        for (&key, window) in &self.discards {
            memory.put(Kind::PacketLoss.name(), Place::Port(key), window);
        }
    }

    fn recall(&mut self, memory: &Memory) {
        self.discards = memory.by_port(Kind::PacketLoss.name());
    }
}

fn report(context: &Context<'_>, register: &mut Register, row: usize, window: &Window<i64>) {
    let Context {
        layout, settings, ..
    } = *context;
    let buckets = window.within(context, settings.short_window);
    let seconds = window::seconds(buckets);
    // A delta that spans an outage of the agent can be longer than the window.
    let windows = (seconds / settings.short_window.as_secs_f64()).max(1.0);
    let Some(since) = window::reached(buckets, settings.discards as f64 * windows, |&of| of) else {
        return;
    };
    let count = (buckets.iter()).fold(0i64, |sum, bucket| sum.saturating_add(bucket.counts));
    let next_step = if layout.switch_behind(row).is_some() {
        "Look for congestion behind this link, and for an MTU that differs between the hosts."
    } else {
        "Check whether the receiving host hangs or is overloaded, and that its MTU is the others'."
    };
    let report = Report {
        measure: Measure {
            threshold: Some(settings.discards as f64),
            ..Measure::count(count)
        },
        evidence: format!(
            "{} discarded {count} packets in {}, while its link was up.",
            layout.end(row),
            duration(seconds)
        ),
        next_step: next_step.to_owned(),
        ..layout.link(row)
    };
    register.report(Kind::PacketLoss.of_port(layout.key(row)), since, report);
}
