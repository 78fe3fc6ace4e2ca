//! Modules whose light or temperature is outside their own alarm limits. Passive copper measures neither.

use jiff::SignedDuration;
use model::tables::phy::ModuleRow;

use super::symptoms::{Symptom, Symptoms};
use super::{CELSIUS, CELSIUS_TO_SPARE, Context, Rule};
use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::{End, Kind, Measure, Subject};
use crate::phy::MODULE_PERIODS;

const DBM: &str = "dBm";
/// A power must be this far inside its limits to show a repair, or one on a limit would come and go.
const DB_TO_SPARE: f64 = 0.5;
/// No link is up with less light than this on every lane. So it was down when the module was read, or the
/// module does not measure that power.
const DARK_DBM: f64 = -30.0;

/// One thing that a module measures.
struct Monitor<'a> {
    /// Goes before a value in a sentence.
    verb: &'static str,
    unit: &'static str,
    /// By lane, unless it is the temperature.
    values: &'a [f64],
    low: Option<f64>,
    high: Option<f64>,
    next_step: &'static str,
}

/// A value, and the limit that it is beyond.
struct Breach {
    lane: Option<u8>,
    value: f64,
    limit: f64,
}

const RECEIVES: &str = "receives";

/// Those that have both a value and a limit.
fn monitors(module: &ModuleRow) -> Vec<Monitor<'_>> {
    let mut monitors = vec![
        Monitor {
            verb: RECEIVES,
            unit: DBM,
            values: &module.rx_power_dbm,
            low: module.rx_power_low_dbm,
            high: module.rx_power_high_dbm,
            next_step: "Clean both connectors and look for a tight bend. If that does not help, replace the \
                        cable or the module at the other end.",
        },
        Monitor {
            verb: "sends",
            unit: DBM,
            values: &module.tx_power_dbm,
            low: module.tx_power_low_dbm,
            high: module.tx_power_high_dbm,
            next_step: "Replace the module, or the cable if the two are one piece.",
        },
        Monitor {
            verb: "has its module at",
            unit: CELSIUS,
            values: module.temperature_c.as_slice(),
            low: module.temperature_low_c,
            high: module.temperature_high_c,
            next_step: "Check the airflow at this port. If the modules beside it are not like it, replace it.",
        },
    ];
    monitors.retain(|monitor| {
        let is_measured = |&value: &f64| monitor.unit != DBM || value > DARK_DBM;
        monitor.values.iter().any(is_measured) && monitor.low.or(monitor.high).is_some()
    });
    monitors
}

impl Monitor<'_> {
    /// The value that is furthest outside the limits, when those are drawn in by `spare`.
    fn breach(&self, spare: f64) -> Option<Breach> {
        let of_value = |(lane, &value): (u8, &f64)| {
            let low = self.low.filter(|low| value < low + spare);
            let limit = low.or(self.high.filter(|high| value > high - spare))?;
            let lane = (self.unit == DBM).then_some(lane);
            Some(Breach { lane, value, limit })
        };
        let distance = |breach: &Breach| (breach.value - breach.limit).abs();
        let breaches = (0..).zip(self.values).filter_map(of_value);
        breaches.max_by(|a, b| distance(a).total_cmp(&distance(b)))
    }

    fn is_well_inside(&self) -> bool {
        let spare = match self.unit {
            DBM => DB_TO_SPARE,
            _ => CELSIUS_TO_SPARE,
        };
        self.breach(spare).is_none()
    }

    fn words(&self, end: &End, breach: &Breach) -> String {
        let Monitor { verb, unit, .. } = self;
        let Breach { value, limit, .. } = breach;
        let lane = (breach.lane).map_or(String::new(), |lane| format!(" on lane {lane}"));
        let side = if value < limit { "below" } else { "above" };
        format!("{end} {verb} {value:.1} {unit}{lane}, {side} the module's limit of {limit:.1}.")
    }
}

fn symptom(context: &Context<'_>, row: usize, monitors: &[Monitor<'_>]) -> Option<Symptom> {
    let breaches: Vec<(&Monitor<'_>, Breach)> = (monitors.iter())
        .filter_map(|monitor| Some((monitor, monitor.breach(0.0)?)))
        .collect();
    let (monitor, breach) = breaches.first()?;
    let end = context.layout.end(row);
    let words = breaches.iter().map(|(of, breach)| of.words(&end, breach));
    Some(Symptom {
        since: context.now.time,
        is_received: monitor.verb == RECEIVES,
        lane: breach.lane,
        measure: Measure {
            count: None,
            value: Some(breach.value),
            threshold: Some(breach.limit),
            unit: Some(monitor.unit.to_owned()),
        },
        words: words.collect::<Vec<_>>().join(" "),
        next_step: monitor.next_step,
    })
}

pub(super) struct Optics(Symptoms);

impl Default for Optics {
    fn default() -> Optics {
        Optics(Symptoms::of(Kind::Optics))
    }
}

impl Rule for Optics {
    fn judge(&mut self, context: &Context<'_>, register: &mut Register) {
        let Context { layout, phy, .. } = *context;
        let symptoms = &mut self.0;
        for module in &phy.rows.modules {
            let Some(row) = layout.row(module.key()) else {
                continue;
            };
            let monitors = monitors(module);
            let expires = phy.expiry(module.read_at, MODULE_PERIODS);
            if let Some(symptom) = symptom(context, row, &monitors) {
                symptoms.note_fault(module.key(), symptom, expires);
                continue;
            }
            let unit = symptoms.unit(layout, register, row);
            let finding = register.get(Kind::Optics.of_port(layout.link_key(row)));
            let was_received = finding.is_some_and(|of| of.report.direction.is_some());
            let is_legible = |of: &Monitor<'_>| match unit {
                Some(DBM) => of.unit == DBM && (of.verb == RECEIVES) == was_received,
                _ => unit.is_none_or(|unit| unit == of.unit),
            };
            if monitors.iter().any(is_legible) && monitors.iter().all(Monitor::is_well_inside) {
                let covered = (phy.period.as_secs_f64(), expires);
                symptoms.note_sound(context, register, row, covered, SignedDuration::ZERO);
            }
        }
        symptoms.report(context, register, None);
    }

    fn forget(&mut self, subject: Subject, layout: &Layout) {
        if subject.kind == Kind::Optics {
            self.0.forget(subject, layout);
        }
    }
}
