//! Switches that are too hot, or have a fan that does not turn as it should, by their own limits.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use mad_codec::Guid;
use model::tables::phy::DeviceRow;

use super::{CELSIUS, CELSIUS_TO_SPARE, Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::words::first_few;
use crate::diagnose::{End, Kind, Measure, Place, Report, Severity, Subject};
use crate::phy::PORT_PERIODS;

#[derive(Default)]
pub(super) struct SwitchHealth {
    /// What each faulty switch's last reading showed, and when that is too old.
    faults: BTreeMap<Guid, (Report, Timestamp)>,
}

impl Rule for SwitchHealth {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { layout, phy, .. } = *context;
        for device in &phy.rows.devices {
            let Some(end) = layout.switch_end(device.guid) else {
                continue;
            };
            let subject = Kind::SwitchHealth.of_node(device.guid);
            if let Some(report) = fault(device, end) {
                let expires = phy.expiry(device.read_at, PORT_PERIODS);
                self.faults.insert(device.guid, (report, expires));
            } else if is_sound(device, register.get(subject).map(|of| &of.report.measure)) {
                self.faults.remove(&device.guid);
                register.credit_for(subject, phy.period.as_secs_f64(), SignedDuration::ZERO);
            }
        }
        self.faults
            .retain(|_, (_, expires)| *expires > context.now.time);
        for (&guid, (report, _)) in &self.faults {
            let subject = Kind::SwitchHealth.of_node(guid);
            register.report(subject, context.now.time, report.clone());
        }
    }

    fn forget(&mut self, subject: Subject, _: &Layout) {
        if let (Kind::SwitchHealth, Place::Node(guid)) = (subject.kind, subject.place) {
            self.faults.remove(&guid);
        }
    }
}

/// The chip's temperature and its limit.
fn heat(device: &DeviceRow) -> Option<(f64, f64)> {
    device.temperature_c.zip(device.temperature_high_c)
}

/// Whether a reading without a fault covers all that the open finding has `measured`.
fn is_sound(device: &DeviceRow, measured: Option<&Measure>) -> bool {
    let is_cool = heat(device).is_some_and(|(celsius, limit)| celsius <= limit - CELSIUS_TO_SPARE);
    let fans_turn = device.faulty_fans() == Some(0);
    match measured {
        Some(measure) => {
            (measure.value.is_none() || is_cool) && (measure.count.is_none() || fans_turn)
        }
        None => is_cool || fans_turn,
    }
}

fn fan_words(mask: Option<u32>, how: &str) -> Option<String> {
    let mask = mask?;
    let fans: Vec<u32> = (0..u32::BITS).filter(|fan| mask >> fan & 1 == 1).collect();
    match fans[..] {
        [] => None,
        [fan] => Some(format!("Fan {fan} is too {how}.")),
        _ => Some(format!("Fans {} are too {how}.", first_few(fans.iter()))),
    }
}

fn fault(device: &DeviceRow, end: End) -> Option<Report> {
    let overheated = heat(device).filter(|(celsius, limit)| celsius >= limit);
    let faulty_fans = device.faulty_fans().filter(|&count| count > 0);
    let (severity, next_step) = match (overheated, faulty_fans) {
        (None, None) => return None,
        (None, Some(_)) => (Severity::Warning, "Reseat the fan unit, then replace it."),
        (Some(_), _) => (
            Severity::Critical,
            "Check its fans, its airflow and the room's cooling at once, before it shuts down.",
        ),
    };
    let heat_words = |(celsius, limit)| {
        format!("Its chip is at {celsius:.0} {CELSIUS}, where its own limit is {limit:.0}.")
    };
    let sentences = [
        overheated.map(heat_words),
        fan_words(device.slow_fans, "slow"),
        fan_words(device.fast_fans, "fast"),
        (device.serial.as_ref()).map(|serial| format!("The switch's serial number is {serial}.")),
    ];
    let (value, threshold) = overheated.unzip();
    Some(Report {
        severity,
        end: Some(end),
        measure: Measure {
            count: faulty_fans.map(i64::from),
            value,
            threshold,
            unit: value.map(|_| CELSIUS.to_owned()),
        },
        evidence: Vec::from_iter(sentences.into_iter().flatten()).join(" "),
        next_step: next_step.to_owned(),
        ..Report::default()
    })
}
