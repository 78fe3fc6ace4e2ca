//! The series that OTLP and Prometheus both carry. `docs/metrics.md` lists them.

mod agent;
mod groups;
mod links;
mod ports;
mod prometheus;
mod series;
mod sink;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use analyzers::{Image, Ledger};
use arrow::array::{Array, Int64Array};

pub(crate) use series::{Kind, Series};
pub(crate) use sink::{Encoding, Point, Sink, Value};

/// An attribute of the resource in OTLP, and a label of every sample in Prometheus.
pub(crate) const FABRIC: &str = "madsweep.fabric";

/// The ports that get series of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSeries {
    All,
    Adapters,
    None,
}

/// One fabric's metrics and the agent's own, shared between the thread that feeds them and those that
/// encode them.
pub struct Metrics {
    fabric: String,
    ledger: Mutex<Ledger>,
    state: Mutex<State>,
    agent: agent::Instruments,
}

/// Cheap to clone, as its columns are shared until written. A reader encodes a clone and holds no lock.
#[derive(Clone)]
struct State {
    image: Option<Image>,
    ports: ports::Totals,
    groups: groups::Totals,
    links: links::Worst,
}

impl Metrics {
    pub fn new(fabric: &str, ports: PortSeries) -> Metrics {
        let state = State {
            image: None,
            ports: ports::Totals::new(ports),
            groups: groups::Totals::default(),
            links: links::Worst::default(),
        };
        Metrics {
            fabric: fabric.to_owned(),
            ledger: Mutex::default(),
            state: Mutex::new(state),
            agent: agent::Instruments::new(),
        }
    }

    /// Takes in a live image. What the counters gained in images that never came here is not lost.
    pub fn observe(&self, image: &Image) {
        let image = lock(&self.ledger).follow(image);
        self.agent.sweep(&image);
        let mut state = lock(&self.state);
        state.ports.add(&image);
        state.groups.add(&image);
        state.links.add(&image);
        state.image = Some(image);
    }

    /// Sets the round-trip time at each quantile, which runs from 0 to 1.
    pub fn round_trips(&self, quantiles: &[(f64, Duration)]) {
        self.agent.round_trips(quantiles);
    }

    /// Adds `count` to the images that `consumer` missed. A count of 0 makes the series exist.
    pub fn images_dropped(&self, consumer: &'static str, count: u64) {
        self.agent.images_dropped(consumer, count);
    }

    pub fn store_failed(&self) {
        self.agent.store_failures.add(1, &[]);
    }

    /// Notes what one of ibacm's counters reads now: an endpoint's, or with `None` the service's.
    pub fn acm(&self, endpoint: Option<u32>, counter: &str, value: u64) {
        self.agent.acm(endpoint, counter, value);
    }

    pub(crate) fn export_failed(&self) {
        self.agent.export_failures.add(1, &[]);
    }

    pub(crate) fn points_rejected(&self, count: u64) {
        self.agent.rejected.add(count, &[]);
    }

    pub(crate) fn fabric(&self) -> &str {
        &self.fabric
    }

    /// Every series in Prometheus' text format, version 0.0.4.
    pub fn prometheus(&self) -> String {
        let mut text = prometheus::Text::new(&self.fabric);
        self.write(&mut text);
        text.finish()
    }

    /// The few series that matter most come first, in case a collector gives out part of the way.
    pub(crate) fn write(&self, sink: &mut impl Sink) {
        self.agent.write(sink);
        let State { image: Some(image), ports, groups, links } = lock(&self.state).clone() else { return };
        groups.write(&image, sink);
        links.write(&image, sink);
        ports.write(&image, sink);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether any port gained. Without an early exit the loop is vectorised.
fn has_moved(deltas: &Int64Array) -> bool {
    deltas.null_count() < deltas.len() && deltas.values().iter().fold(0, |any, delta| any | delta) != 0
}

/// The sweep's start, which is the time of all its points.
fn unix_nanos(image: &Image) -> u64 {
    u64::try_from(image.info.started.as_nanosecond()).unwrap_or(0)
}
