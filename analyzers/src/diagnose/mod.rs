//! Names the faults in a span of images. `docs/diagnose.md` has the rules and their limits.
//!
//! This is a fold that remembers only the ports under suspicion, by key, so that neither the span's
//! length nor a change of topology matters.

mod cables;
mod congestion;
mod finding;
mod layout;
mod outages;
mod trace;

use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use jiff::Timestamp;
use mad_codec::{Counter, CounterSet};

pub use finding::{End, Finding, Kind, Victims};

use crate::HostList;
use cables::Cables;
use congestion::Congestion;
use layout::Layout;
use model::{Image, Status};
use outages::Outages;

/// A state is more than a blip once it has held for this many images in a row,
const LASTING_IMAGES: u64 = 3;
/// or for this long, as it may in one composite.
const LASTING_SECONDS: f64 = 120.0;

/// An image's place in the span.
#[derive(Clone, Copy, Debug, Default)]
struct Moment {
    /// From 1.
    index: u64,
    time: Timestamp,
    seconds: f64,
}

/// The images in which something was seen.
#[derive(Clone, Copy, Debug, Default)]
struct Spell {
    since: Timestamp,
    last: Moment,
    images: u64,
    seconds: f64,
}

impl Spell {
    fn extend(&mut self, now: Moment) {
        if self.images == 0 {
            self.since = now.time;
        }
        if self.last.index != now.index {
            (self.last, self.images, self.seconds) =
                (now, self.images + 1, self.seconds + now.seconds);
        }
    }

    fn has_lasted(&self) -> bool {
        self.images >= LASTING_IMAGES || self.seconds >= LASTING_SECONDS
    }

    fn includes(&self, now: Moment) -> bool {
        self.last.index == now.index
    }

    /// Whether it ended before it had lasted, and can be forgotten.
    fn was_a_blip(&self, now: Moment) -> bool {
        !self.includes(now) && !self.has_lasted()
    }
}

#[derive(Default)]
pub struct Diagnosis {
    hosts: Option<HostList>,
    met_a_host: bool,
    span: Spell,
    last: Option<Image>,
    layout: Layout,
    cables: Cables,
    outages: Outages,
    congestion: Congestion,
}

impl Diagnosis {
    /// Those that it looks at.
    pub fn counters() -> CounterSet {
        use Counter::*;
        cables::ERRORS | CounterSet::of(&[XmitBytes, RcvBytes, XmitWait, LinkDowned])
    }

    /// With `hosts`, it keeps to what touches their links and their leaves' uplinks.
    pub fn new(hosts: Option<HostList>) -> Diagnosis {
        Diagnosis {
            hosts,
            ..Diagnosis::default()
        }
    }

    /// Takes the next image, which may be a composite.
    pub fn add(&mut self, image: &Image) {
        let seconds = image.info.period_us as f64 / 1e6;
        let now = Moment {
            index: self.span.images + 1,
            time: image.info.started,
            seconds,
        };
        self.span.extend(now);
        if !Arc::ptr_eq(&image.topology, &self.layout.topology) {
            self.layout.redraw(&image.topology, self.hosts.as_ref());
            self.met_a_host |= (0..image.topology.len()).any(|row| self.layout.is_wanted(row));
        }
        self.cables.add(image, &self.layout, now);
        self.outages.add(image, &self.layout, now);
        self.congestion.add(image, &self.layout, now);
        self.last = Some(image.clone());
    }

    /// Whether hosts were named, and no image had any of them.
    pub fn missed_the_hosts(&self) -> bool {
        self.hosts.is_some() && !self.met_a_host
    }

    /// Worst first.
    pub fn findings(&self) -> Vec<Finding> {
        let mut findings = self.outages.findings(&self.layout);
        findings.extend(self.cables.findings());
        self.congestion.add_findings(&mut findings);
        findings.sort_by(Finding::worst_first);
        findings
    }

    /// The findings as rows. The schema's metadata says what they rest on: `sweeps`, `since`, `until`,
    /// and `notes`, a line for each thing that could not be judged, after those given.
    pub fn table(&self, mut notes: Vec<String>) -> RecordBatch {
        notes.extend(self.last.iter().flat_map(|image| self.blind_spots(image)));
        let mut table = finding::table(&self.findings());
        let about = [
            ("sweeps", self.span.images.to_string()),
            ("since", self.span.since.to_string()),
            ("until", self.span.last.time.to_string()),
            ("notes", notes.join("\n")),
        ];
        for (key, value) in about {
            table.schema_metadata_mut().insert(key.to_owned(), value);
        }
        table
    }

    fn blind_spots(&self, image: &Image) -> Vec<String> {
        let samples = &image.samples;
        let ports = image.topology.ports();
        let count = |test: &dyn Fn(usize) -> bool| {
            let linked = |&row: &usize| ports[row].peer.is_some() && self.layout.is_wanted(row);
            (0..ports.len())
                .filter(linked)
                .filter(|&row| test(row))
                .count()
        };
        let stuck = |row: usize| {
            !(CounterSet(samples.saturated.value(row) as u64) & cables::ERRORS).is_empty()
        };
        let cleared = |row: usize| {
            let flagged = CounterSet(samples.cleared.value(row) as u64) & cables::ERRORS;
            flagged
                .iter()
                .any(|counter| samples.delta(row, counter).is_some())
        };
        let lacks_wait = |row: usize| {
            samples.interval_us.is_valid(row)
                && (samples.delta(row, Counter::XmitWait).is_none()
                    || ports[row].tick_bytes.is_none())
        };
        let spots = [
            (
                count(&stuck),
                "an error counter stuck at its maximum, which can hide a bad cable",
            ),
            (
                count(&cleared),
                "error counters that were cleared lately, which can hide a bad cable",
            ),
            (
                count(&lacks_wait),
                "a transmit wait that is missing, stuck or of unknown unit",
            ),
            (
                count(&|row| samples.status[row] == Status::Skipped),
                "no reading, having been skipped",
            ),
        ];
        let words = |(ports, what): (usize, &str)| match ports {
            0 => None,
            1 => Some(format!("1 port has {what}")),
            _ => Some(format!("{ports} ports have {what}")),
        };
        let brief = (!self.span.has_lasted())
            .then(|| format!("most findings need {LASTING_IMAGES} sweeps, and the span has fewer"));
        spots.into_iter().filter_map(words).chain(brief).collect()
    }
}
