//! The agent: one pinned thread that sweeps, and the threads that take its images.

mod chore;
mod feed;
mod outputs;
mod port;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use analyzers::{Image, Ledger};
use exporters::metrics::PortSeries;
use exporters::otlp;
use exporters::store::{Policy, Resume, StoreError, Writer};
use hdrhistogram::Histogram;
use sd_notify::NotifyState;

use crate::api;
use crate::query::acm;
use crate::scout::Labels;
use crate::sweep::{self, Halt, Sweeper};
use crate::transport::{Endpoint, Io, OpenError};
use crate::{Nanos, SECOND};
use outputs::{Front, Outputs};
use port::Port;

const ROUND_TRIP_QUANTILES: [f64; 3] = [0.5, 0.99, 1.0];

pub struct Config {
    pub endpoint: Endpoint,
    pub io: Option<Io>,
    pub sweep: sweep::Settings,
    pub labels: Labels,
    /// The fabric's, in the store and in metrics.
    pub name: String,
    pub count: Option<u64>,
    pub cpu: Option<usize>,
    pub store: Option<PathBuf>,
    pub policy: Policy,
    pub api: Option<api::Settings>,
    /// How many the API keeps in memory.
    pub images: usize,
    pub acm: Option<acm::Server>,
    pub otlp: Option<otlp::Settings>,
    pub port_series: Option<PortSeries>,
}

impl Config {
    /// Sweeps until stopped, for nobody.
    pub fn new(endpoint: Endpoint, sweep: sweep::Settings) -> Config {
        Config {
            endpoint,
            io: None,
            sweep,
            labels: Labels::default(),
            name: "default".to_owned(),
            count: None,
            cpu: None,
            store: None,
            policy: Policy::default(),
            api: None,
            images: 1,
            acm: None,
            otlp: None,
            port_series: None,
        }
    }
}

/// What other threads may ask of a running agent.
#[derive(Default)]
pub struct Control {
    stop: AtomicBool,
    labels: Mutex<Option<Labels>>,
}

impl Control {
    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// These count from the next sweep.
    pub fn relabel(&self, labels: Labels) {
        self.labels.lock().into_iter().for_each(|mut slot| *slot = Some(labels.clone()));
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Export(#[from] otlp::ExportError),
    #[error(transparent)]
    Api(#[from] api::ApiError),
    #[error("the last sweeps could not be stored; the log says why")]
    Unstored,
    #[error("cannot run on CPU {wanted}; this process may use {allowed:?}")]
    Cpu { wanted: usize, allowed: Vec<usize> },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error("the {0}'s thread crashed")]
    Crashed(&'static str),
}

/// What a run did.
pub struct Report {
    pub sweeps: u64,
    pub durations_us: Histogram<u64>,
    pub mads_sent: u64,
    pub mads_timed_out: u64,
    pub smps_sent: u64,
    pub peak_outstanding: u64,
    pub images_dropped: u64,
    pub last: Option<Arc<Image>>,
}

impl Report {
    fn new() -> Report {
        Report {
            sweeps: 0,
            durations_us: Histogram::new(3).expect("the precision is valid"),
            mads_sent: 0,
            mads_timed_out: 0,
            smps_sent: 0,
            peak_outstanding: 0,
            images_dropped: 0,
            last: None,
        }
    }

    fn add(&mut self, image: Arc<Image>) {
        let info = &image.info;
        self.sweeps += 1;
        let _ = self.durations_us.record(info.duration_us as u64);
        self.mads_sent += info.mads_sent;
        self.mads_timed_out += info.mads_timed_out;
        self.smps_sent += info.smps_sent;
        self.peak_outstanding = self.peak_outstanding.max(info.peak_outstanding);
        self.last = Some(image);
    }
}

/// Sweeps on the calling thread, which it pins, until the count is reached or `control` stops it.
pub fn run(config: &Config, control: &Control) -> Result<Report, Error> {
    let cpu = choose_cpu(config.cpu)?;
    let (mut port, words) = Port::open(config, control)?;
    let writer = config.store.as_deref().map(|dir| Writer::open(dir, &config.name)).transpose()?;
    let fresh = || Resume { next_sweep: 1, epoch: 0, ledger: Ledger::default() };
    let Resume { next_sweep, epoch, ledger } = writer.as_ref().map_or_else(fresh, Writer::resume);
    let front = Front::open(config)?;
    let transport = port.transport().expect("it has just been opened");
    let mut sweeper = Sweeper::new(transport, config.sweep.clone(), config.labels.clone(), ledger);
    notify(NotifyState::Ready);

    let (mut report, started) = (Report::new(), Instant::now());
    let Some(topology) = port.persist(&mut sweeper, |sweeper, link| sweeper.discover(link))? else {
        writer.map_or(Ok(()), Writer::close)?;
        return Ok(report);
    };
    tracing::info!(
        "found {} nodes and {} ports in {:.1?}",
        topology.nodes().len(),
        topology.len(),
        started.elapsed()
    );

    // Threads inherit their parent's CPUs, so the others start before this one is pinned.
    let mut outputs = Outputs::start(config, writer, front, topology.len(), cpu)?;
    drop(topology);
    let pinned = if core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        "pinned to"
    } else {
        "not pinned to"
    };
    tracing::info!("sweeping {words}, {pinned} CPU {cpu}, with a window of {}", config.sweep.limits.window);

    let mut due: Nanos = 0;
    let mut sweep_all = || {
        while config.count.is_none_or(|count| report.sweeps < count) {
            if port.persist(&mut sweeper, |sweeper, link| sweeper.idle(link, due))?.is_none() {
                break;
            }
            let now = port.transport().map_or(due, |transport| transport.now());
            if !port.is_linked(&sweeper) {
                due = now + SECOND / 2;
                continue;
            }
            // After an overrun the rhythm starts anew, instead of catching up in a burst.
            due = if now < due + config.sweep.interval / 10 { due } else { now } + config.sweep.interval;
            if let Some(labels) = control.labels.lock().ok().and_then(|mut labels| labels.take()) {
                sweeper.relabel(labels);
            }
            let swept =
                port.persist(&mut sweeper, |sweeper, link| sweeper.sweep(link, next_sweep + report.sweeps))?;
            let Some(mut image) = swept else { break };
            image.info.epoch = epoch;
            let image = Arc::new(image);
            outputs.metrics.round_trips(&sweeper.take_round_trips(&ROUND_TRIP_QUANTILES));
            outputs.offer(&image);
            report.add(image);
        }
        Ok::<(), Error>(())
    };
    let swept = sweep_all();
    notify(NotifyState::Stopping);
    drop(port);
    report.images_dropped = outputs.dropped();
    swept.and(outputs.finish()).map(|()| report)
}

/// The CPU that the user wants, or else the one that the scheduler has found free.
fn choose_cpu(wanted: Option<usize>) -> Result<usize, Error> {
    let allowed: Vec<usize> =
        core_affinity::get_core_ids().into_iter().flatten().map(|core| core.id).collect();
    match wanted {
        Some(wanted) if !allowed.contains(&wanted) => Err(Error::Cpu { wanted, allowed }),
        _ => Ok(wanted.unwrap_or_else(rustix::thread::sched_getcpu)),
    }
}

/// Tells systemd, if that is who started us.
fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(false, &[state]);
}
