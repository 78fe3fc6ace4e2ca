//! The series that OTLP and Prometheus both carry. `docs/metrics.md` lists them.

mod agent;
mod findings;
mod groups;
mod links;
pub mod otlp;
mod phy;
mod ports;
mod prometheus;
mod reader;
mod series;
mod sink;

use std::io::{self, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use analyzers::diagnose::Snapshot;
use analyzers::phy::SharedLatest;
use arrow::array::{Array, Int64Array};
use mad_codec::CounterSet;
use model::{Ledger, LiveImage};

pub(crate) use series::{Kind, Series};
pub(crate) use sink::{Encoding, Point, Sink, Value};

/// An attribute of the resource in OTLP, and a label of every sample in Prometheus.
pub(crate) const FABRIC: &str = "madsweep.fabric";
pub(crate) const TIER: &str = "madsweep.tier";
pub(crate) const RAIL: &str = "madsweep.rail";

/// The ports that get series of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortSeries {
    /// All while the fabric has at most 20,000 ports, and none while it has more.
    BySize,
    All,
    Adapters,
    None,
}

/// What the ports' own series hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortDetail {
    pub counters: CounterSet,
    /// Whether each series has the port's host, its tier and its rail as attributes.
    pub host: bool,
    pub tier: bool,
    pub rail: bool,
}

impl Default for PortDetail {
    fn default() -> PortDetail {
        PortDetail {
            counters: CounterSet::ALL,
            host: false,
            tier: false,
            rail: false,
        }
    }
}

/// One fabric's metrics and the agent's own, shared between the thread that feeds them and those that
/// encode them.
pub struct Metrics {
    fabric: String,
    port_series: PortSeries,
    port_detail: PortDetail,
    ledger: Mutex<Ledger>,
    state: Mutex<State>,
    findings: Mutex<Option<Arc<Snapshot>>>,
    agent: agent::Instruments,
    phy: SharedLatest,
}

/// Cheap to clone, as its columns are shared until written. A reader encodes a clone and holds no lock.
#[derive(Clone)]
struct State {
    image: Option<LiveImage>,
    ports: ports::Totals,
    groups: groups::Totals,
    links: links::Worst,
}

impl State {
    fn new(ports: PortSeries, detail: PortDetail) -> State {
        State {
            image: None,
            ports: ports::Totals::new(ports, detail),
            groups: groups::Totals::default(),
            links: links::Worst::default(),
        }
    }
}

impl Metrics {
    pub fn new(fabric: &str, ports: PortSeries) -> Metrics {
        Metrics {
            port_series: ports,
            port_detail: PortDetail::default(),
            fabric: fabric.to_owned(),
            ledger: Mutex::default(),
            state: Mutex::new(State::new(ports, PortDetail::default())),
            findings: Mutex::default(),
            agent: agent::Instruments::new(),
            phy: SharedLatest::default(),
        }
    }

    pub fn with_port_detail(self, port_detail: PortDetail) -> Metrics {
        Metrics {
            state: Mutex::new(State::new(self.port_series, port_detail)),
            port_detail,
            ..self
        }
    }

    /// Takes the link quality and the devices' health from `phy`.
    pub fn with_phy(self, phy: SharedLatest) -> Metrics {
        Metrics { phy, ..self }
    }

    /// Takes in a live image. What the counters gained in images that never came here is not lost.
    pub fn observe(&self, image: &LiveImage) {
        let image = lock(&self.ledger).follow(image);
        self.agent.sweep(&image);
        let mut state = lock(&self.state);
        state.ports.add(&image);
        state.groups.add(&image);
        state.links.add(&image);
        let omitted = groups::omitted(&image);
        let omitted_before = state
            .image
            .as_ref()
            .map_or(0, |before| groups::omitted(before).len());
        if let Some(first) = omitted.first().filter(|_| omitted.len() != omitted_before) {
            tracing::warn!(
                "only {} groups get metrics, so {} from {:?} on have none; put those that matter first in the config",
                groups::MOST_GROUPS,
                omitted.len(),
                first.name
            );
        }
        self.agent.omitted_groups.record(omitted.len() as f64, &[]);
        self.agent
            .omitted_ports
            .record(state.ports.omitted() as f64, &[]);
        state.image = Some(image);
    }

    /// Takes what the detector knows after a sweep.
    pub fn findings(&self, snapshot: Arc<Snapshot>) {
        *lock(&self.findings) = Some(snapshot);
    }

    /// Ends the fabric's series, for an agent that no longer sweeps. A later image starts them from 0.
    pub fn withdraw(&self) {
        *lock(&self.ledger) = Ledger::default();
        *lock(&self.state) = State::new(self.port_series, self.port_detail);
        *lock(&self.findings) = None;
    }

    /// Notes whether another agent is known to sweep the same fabric.
    pub fn has_rival(&self, has_rival: bool) {
        self.agent.rivals.record(u8::from(has_rival).into(), &[]);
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

    pub fn store_paused(&self, is_paused: bool) {
        self.agent
            .store_paused
            .record(f64::from(u8::from(is_paused)), &[]);
    }

    /// Notes what one of ibacm's counters reads now: an endpoint's, or with `None` the service's.
    pub fn acm(&self, endpoint: Option<u32>, counter: &str, value: u64) {
        self.agent.acm(endpoint, counter, value);
    }

    pub(crate) fn export_failed(&self) {
        self.agent.export_failures.add(1, &[]);
    }

    pub(crate) fn export_paused(&self) {
        self.agent.export_pauses.add(1, &[]);
    }

    pub(crate) fn points_rejected(&self, count: u64) {
        self.agent.rejected.add(count, &[]);
    }

    pub(crate) fn fabric(&self) -> &str {
        &self.fabric
    }

    /// Writes every series in Prometheus' text format, version 0.0.4, a piece at a time.
    pub fn prometheus(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut text = prometheus::Text::new(&self.fabric, out);
        self.write(&mut text);
        text.finish()
    }

    /// The few series that matter most come first, in case a collector gives out part of the way.
    pub(crate) fn write(&self, sink: &mut impl Sink) {
        let State {
            image,
            ports,
            groups,
            links,
        } = lock(&self.state).clone();
        self.agent.write(sink, image.is_some());
        let snapshot = lock(&self.findings).clone();
        if let Some(snapshot) = snapshot {
            findings::write(&snapshot, &self.fabric, sink);
        }
        let Some(image) = image else { return };
        groups.write(&image, sink);
        links.write(&image, sink);
        // A sink may wait for its reader, so the readings are taken out of their lock first.
        let phy = phy::Levels::of(&self.phy.read(), &image, ports.rows());
        phy.write_fabric(&image, sink);
        ports.write(&image, sink);
        ports.write_phy(&phy, &image, sink);
    }
}

pub(crate) fn host_name() -> String {
    std::fs::read_to_string("/proc/sys/kernel/hostname")
        .unwrap_or_default()
        .trim()
        .to_owned()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether any port gained. Without an early exit the loop is vectorised.
fn has_moved(deltas: &Int64Array) -> bool {
    deltas.null_count() < deltas.len()
        && deltas.values().iter().fold(0, |any, delta| any | delta) != 0
}

/// The sweep's start, which is the time of all its points.
fn unix_nanos(image: &LiveImage) -> u64 {
    u64::try_from(image.info.started.as_nanosecond()).unwrap_or(0)
}
