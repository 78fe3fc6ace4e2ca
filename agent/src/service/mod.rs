//! The agent: one pinned thread that sweeps, and the threads that take its images.

mod detecting;
mod feed;
pub(crate) mod outputs;
mod periodic;
mod phy;
mod polling;
pub(crate) mod port;
mod report;
pub(crate) mod storing;
pub(crate) mod term;
pub(crate) mod worker;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use analyzers::diagnose;
use metrics::{PortDetail, PortSeries, otlp};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use sd_notify::NotifyState;
use store::{Policy, StoreError};

use crate::discovery::Labels;
use crate::query::acm;
pub use crate::standby::StandbyOf;
use crate::standby::{PeerWatch, Role};
use crate::sweep::{self, Halt};
use crate::transport::{Endpoint, Io, OpenError};
use outputs::Outputs;
use phy::PhyFeed;
pub use polling::{JobSettings, JobSource};
use port::{Port, Stored};
pub use report::Report;
use term::End;

pub struct Config {
    pub endpoint: Endpoint,
    pub io: Option<Io>,
    pub sweep: sweep::Settings,
    pub phy: crate::phy::Settings,
    pub labels: Labels,
    /// The fabric's, in the store and in metrics.
    pub name: String,
    pub count: Option<u64>,
    pub cpu: Option<usize>,
    pub store: Option<PathBuf>,
    pub policy: Policy,
    pub api: Option<server::Settings>,
    /// Counts only with a store.
    pub standby_of: Option<StandbyOf>,
    /// How many the API keeps in memory.
    pub images: usize,
    pub acm: Option<acm::Server>,
    pub jobs: Option<JobSettings>,
    pub otlp: Option<otlp::Settings>,
    pub port_series: Option<PortSeries>,
    pub port_detail: PortDetail,
    /// The detector reads these at each sweep, so they may be replaced while the agent runs.
    pub findings: Arc<Mutex<diagnose::Settings>>,
    pub plan: server::SharedPlan,
}

impl Config {
    /// Sweeps until stopped, for nobody.
    pub fn new(endpoint: Endpoint, sweep: sweep::Settings) -> Config {
        Config {
            endpoint,
            io: None,
            sweep,
            phy: Default::default(),
            labels: Labels::default(),
            name: "default".to_owned(),
            count: None,
            cpu: None,
            store: None,
            policy: Policy::default(),
            api: None,
            standby_of: None,
            images: 1,
            acm: None,
            jobs: None,
            otlp: None,
            port_series: None,
            port_detail: PortDetail::default(),
            findings: Arc::default(),
            plan: Arc::default(),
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
        if let Ok(mut slot) = self.labels.lock() {
            *slot = Some(labels);
        }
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
    Api(#[from] server::ApiError),
    #[error("the last sweeps could not be stored; the log says why")]
    Unstored,
    #[error("cannot run on CPU {wanted}; this process may use {allowed:?}")]
    Cpu { wanted: usize, allowed: Vec<usize> },
    #[error("cannot start a thread: {0}")]
    Thread(#[from] io::Error),
    #[error("the {0}'s thread crashed")]
    Crashed(&'static str),
    #[error("gave up waiting for the {0}'s thread; check for a disk that hangs")]
    Stalled(&'static str),
    #[error("cannot stand by for {url}: {reason}")]
    Standby { url: String, reason: String },
}

/// Sweeps on the calling thread, which it pins, until the count is reached or `control` stops it. A standby
/// follows its primary for as long as that sweeps, and again whenever that has taken over from it.
pub fn run(config: &Config, control: &Control) -> Result<Report, Error> {
    let cpu = choose_cpu(config.cpu)?;
    // Threads inherit their parent's CPUs. So this one keeps off the sweep's until the others have started.
    let other_cpus = cpus_but(cpu)?;
    let leave_cpu = || sched_setaffinity(None, &other_cpus).map_err(io::Error::from);
    leave_cpu()?;
    let opened = Port::try_open(config)?;
    let (mut outputs, resume) = Outputs::open(config)?;
    let mut report = Report::new();
    // However this ends, the outputs are flushed.
    let serve = || {
        let stored = Stored::of(&resume);
        let (mut role, ledger) = Role::choose(config, &outputs, resume)?;
        let mut port = Port::new(config, control, opened, ledger, stored);
        notify(NotifyState::Ready);
        let pulse = outputs.replica().filter(|_| matches!(role, Role::Lead(_)));
        let Some(mut topology) = port.discover(pulse)? else {
            return Ok(());
        };
        outputs.start()?;
        loop {
            let Some(term) = role.await_term(&mut port, &outputs, topology)? else {
                return Ok(());
            };
            outputs.export()?;
            let watch = PeerWatch::spawn(config, &outputs, term.epoch)?;
            let phy = PhyFeed::start(config, &mut port.sweeper, &outputs)?;
            port.pin(cpu);
            let ended = term.sweep(config, &mut port, &mut outputs, &mut report, watch);
            phy.map_or(Ok(()), |phy| phy.finish(&mut port.sweeper))?;
            let End::Superseded { epoch } = ended? else {
                return Ok(());
            };
            leave_cpu()?;
            let last = report.last.as_ref().map(|sweep| &sweep.raw);
            let Some(standby) = Role::stand_down(config, &mut port, &mut outputs, epoch, last)?
            else {
                return Ok(());
            };
            role = standby;
            topology = last.map_or_else(Arc::default, |sweep| Arc::clone(&sweep.topology));
        }
    };
    let served = serve();
    notify(NotifyState::Stopping);
    report.images_dropped = outputs.dropped();
    served.and(outputs.finish()).map(|()| report)
}

/// The CPU that the user wants, or else the one that the scheduler has found free.
fn choose_cpu(wanted: Option<usize>) -> Result<usize, Error> {
    let allowed: Vec<usize> = core_affinity::get_core_ids()
        .into_iter()
        .flatten()
        .map(|core| core.id)
        .collect();
    match wanted {
        Some(wanted) if !allowed.contains(&wanted) => Err(Error::Cpu { wanted, allowed }),
        _ => Ok(wanted.unwrap_or_else(rustix::thread::sched_getcpu)),
    }
}

/// The CPUs that this thread may use, without `cpu` unless that is the only one.
fn cpus_but(cpu: usize) -> io::Result<CpuSet> {
    let mut cpus = sched_getaffinity(None)?;
    if cpus.count() > 1 {
        cpus.unset(cpu);
    }
    Ok(cpus)
}

/// Tells systemd, if that is who started us.
fn notify(state: NotifyState<'_>) {
    let _ = sd_notify::notify(false, &[state]);
}
