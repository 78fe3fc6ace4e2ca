//! The sweep: every active port's counters, into one image.

mod abilities;
mod collector;
mod confirm;
mod context;
mod exchange;
mod finished;
mod identity;
mod infiniband;
mod omnipath;
mod pacing;
mod plan;
mod reader;
mod settings;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_codec::link::PortState;
use model::{Clock, Ledger, PortKey, RawSweep, Readings, SweepInfo, Topology};

use crate::Nanos;
use crate::discovery::{Discovery, End, Labels, Ticket};
use crate::engine::{self, Engine, QueuePair, Tally};
use crate::transport::{Outbox, Refusal, Transport};
use collector::Collectors;
pub use collector::{Answer, Collector, Question, Service, Swept, Visit};
use context::Notes;
pub use finished::{FinishedSweep, LazyGroups};
use identity::Identities;
use infiniband::What;
use plan::Plan;
use reader::Reader;
pub use settings::{OMNI_PATH_SMP_WINDOW, Settings};

/// Why the work ended early.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error("stopped")]
    Stopped,
    #[error("the local port is gone: {0}")]
    Lost(io::Error),
    #[error(transparent)]
    Refused(Refusal),
    #[error("{0}")]
    Undiscovered(String),
}

impl From<io::Error> for Halt {
    fn from(error: io::Error) -> Halt {
        error.downcast().map_or_else(Halt::Lost, Halt::Refused)
    }
}

/// An open port, and who decides how long to work on it.
pub struct Link<'a> {
    pub transport: &'a mut dyn Transport,
    /// Called with the time before each wait. False ends the work.
    pub go_on: &'a mut dyn FnMut(Nanos) -> bool,
}

/// Any request that the engine holds for the sweeper. With an explicit tag, copying and matching it take far
/// fewer instructions.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
enum Token {
    Discovery(Ticket),
    Pma(Ask),
    OmniPath(omnipath::Ask),
    Collector(collector::Ask),
}

impl engine::Token for Token {
    /// Only InfiniBand's ports are asked for in runs.
    #[inline(always)]
    fn advance(&mut self) {
        if let Token::Pma(ask) = self {
            ask.row += 1;
            ask.port += 1;
        }
    }
}

impl From<Ticket> for Token {
    fn from(ticket: Ticket) -> Token {
        Token::Discovery(ticket)
    }
}

/// One request to an InfiniBand PMA.
#[derive(Clone, Copy, Debug)]
struct Ask {
    device: u32,
    row: u32,
    port: u8,
    what: What,
}

/// What an earlier run knew of the fabric.
struct Remembered {
    topology: Arc<Topology>,
    down_since: HashMap<PortKey, Timestamp>,
}

/// When a sweep began, and what the engine had sent by then.
struct Start {
    at: Nanos,
    wall: Timestamp,
    tally: Tally,
}

pub struct Sweeper {
    settings: Settings,
    labels: Labels,
    engine: Engine<Token>,
    outbox: Outbox,
    discovery: Discovery,
    plan: Plan,
    /// Those of the plan's topology.
    groups: LazyGroups,
    /// The versions of the discovery and of the reader from which the plan was made.
    planned: Option<(u64, u64)>,
    /// When a row of the plan has been down for so long that it is dropped.
    plan_expires: Nanos,
    managers: Vec<End>,
    reader: Reader,
    collectors: Collectors,
    identities: Identities,
    /// Discovery's version when moved LIDs were last looked for.
    moves_noted_for: u64,
    /// From an earlier run, until a discovery has got past the local port.
    remembered: Option<Remembered>,
    ledger: Ledger,
    /// The readings of the sweep that is under way. Between sweeps there are no rows.
    readings: Readings,
    notes: Notes,
    /// How many PMA requests had timed out when the last PMA reply came.
    timeouts_at_last_reply: u64,
    smps_reported: u64,
    /// Tells this process's monotonic times from another's.
    run: i64,
    /// Whether a discovery has seen the subnet up.
    discovered: bool,
    /// No sweep has ended since the last discovery.
    awaits_first_readings: bool,
}

impl Sweeper {
    /// `ledger` has the baselines that an earlier run left, if any.
    pub fn new(
        transport: &dyn Transport,
        settings: Settings,
        labels: Labels,
        ledger: Ledger,
    ) -> Sweeper {
        let technology = transport.port().technology;
        let mut discovery = Discovery::new(
            technology,
            settings.keys.clone(),
            settings.smp_rate,
            settings.interval,
        );
        discovery.read_pkeys(labels.definitions.has_vfs());
        if let Some((endpoint, io)) = &settings.sa {
            discovery.use_sa(endpoint.clone(), *io);
        }
        discovery.attach(transport.port());
        Sweeper {
            engine: Engine::new(settings.limits_on(technology), transport.port().clone()),
            outbox: Outbox::new(transport.queues()),
            discovery,
            plan: Plan::default(),
            groups: LazyGroups::default(),
            planned: None,
            plan_expires: Nanos::MAX,
            managers: Vec::new(),
            reader: Reader::new(technology, &settings),
            collectors: Collectors::default(),
            identities: Identities::default(),
            moves_noted_for: 0,
            remembered: None,
            ledger,
            readings: Readings::default(),
            notes: Notes::default(),
            timeouts_at_last_reply: 0,
            smps_reported: 0,
            run: transport.wall().as_microsecond(),
            discovered: false,
            awaits_first_readings: false,
            settings,
            labels,
        }
    }

    /// Has `collector` visit the devices from now on, during sweeps and between them.
    pub fn add_collector(&mut self, collector: Box<dyn Collector>) {
        self.collectors.add(collector);
    }

    /// Ends the work of every collector.
    pub fn stop_collectors(&mut self) {
        self.collectors.stop();
    }

    /// Goes on from another agent's baselines.
    pub fn resume(&mut self, ledger: Ledger) {
        self.ledger = ledger;
    }

    /// Has the next discovery or sweep keep the links and nodes of an earlier run's `topology` that it cannot see.
    pub fn remember(&mut self, topology: Arc<Topology>, down_since: HashMap<PortKey, Timestamp>) {
        self.remembered = Some(Remembered {
            topology,
            down_since,
        });
    }

    fn restore_remembered(&mut self, link: &Link<'_>) {
        if self.local_state().is_linked()
            && let Some(Remembered {
                topology,
                down_since,
            }) = self.remembered.take()
        {
            let wall = link.transport.wall();
            let down_for = |key: PortKey| {
                let since = down_since.get(&key).copied().unwrap_or(wall);
                Nanos::try_from(wall.duration_since(since).as_nanos()).unwrap_or(0)
            };
            self.discovery
                .restore(&topology, down_for, link.transport.now());
            self.planned = None;
        }
    }

    pub fn relabel(&mut self, labels: Labels) {
        self.discovery.read_pkeys(labels.definitions.has_vfs());
        self.labels = labels;
        self.planned = None;
    }

    /// Carries on with a port that was lost and has been opened again.
    pub fn reattach(&mut self, transport: &dyn Transport) {
        // On a host with both fabrics, the port that is back may be the other's.
        if transport.port().technology != self.discovery.technology() {
            let settings = self.settings.clone();
            let labels = self.labels.clone();
            let collectors = std::mem::take(&mut self.collectors);
            *self = Sweeper::new(
                transport,
                settings,
                labels,
                std::mem::take(&mut self.ledger),
            );
            self.collectors = collectors.restarted();
        }
        self.engine.set_port(transport.port().clone());
        self.outbox = Outbox::new(transport.queues());
        self.discovery.attach(transport.port());
        self.discovery.greet();
    }

    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

    /// Whether the local port has a cable, and whether a subnet manager has brought it up.
    pub fn local_state(&self) -> PortState {
        self.discovery.local_state().unwrap_or(PortState::Down)
    }

    fn is_subnet_up(&self) -> bool {
        self.local_state() == PortState::Active
    }

    /// Walks the whole fabric, at the pace of the SMP window alone.
    pub fn discover(&mut self, link: &mut Link<'_>) -> Result<Arc<Topology>, Halt> {
        self.discovery.discover();
        self.work(link, Nanos::MAX, |sweeper| {
            !sweeper.discovery.is_discovering()
        })?;
        let Some(local_state) = self.discovery.local_state() else {
            return Err(Halt::Undiscovered(self.discovery.failure()));
        };
        self.discovered = local_state == PortState::Active;
        self.awaits_first_readings = true;
        self.restore_remembered(link);
        if let Some(warning) = self.discovery.strangers() {
            tracing::warn!("{warning}");
        }
        self.replan(link.transport.now());
        Ok(Arc::clone(&self.plan.topology))
    }

    /// Between sweeps: rechecks the topology until `until`.
    pub fn idle(&mut self, link: &mut Link<'_>, until: Nanos) -> Result<(), Halt> {
        self.work(link, until, |_| false)
    }

    /// Reads every active port once.
    pub fn sweep(&mut self, link: &mut Link<'_>, id: u64) -> Result<FinishedSweep, Halt> {
        if self.discovered {
            self.restore_remembered(link);
        }
        let start = self.start_sweep(link)?;

        let (healthy, silent) = self.devices_to_ask();
        let pinged = self.read_devices(link, &healthy, &silent)?;
        let fell_silent = self.note_silence(&silent[..pinged], link.transport.now());
        self.with_context(link.transport.now(), |reader, discovery, context| {
            reader.probe_models(discovery, id, context)
        });
        self.finish_requests(link)?;
        self.with_context(link.transport.now(), |reader, _, context| {
            reader.read_details(context)
        });
        self.finish_requests(link)?;

        let gains = self.ledger.gains(&self.readings);
        self.confirm(link, &gains, start.at, fell_silent)?;

        let readings = Arc::new(std::mem::take(&mut self.readings));
        let (samples, restarts) = self.ledger.book(&readings, gains);
        self.identities
            .expect(&mut self.notes.clears, &self.plan, &readings);
        self.ledger.expect(&self.notes.clears);
        self.collectors.swept(&self.plan, &self.discovery, &samples);
        let raw = RawSweep {
            info: self.sweep_info(id, &start, link.transport.now()),
            topology: Arc::clone(&self.plan.topology),
            scoring: self.labels.definitions.scoring(self.reader.scoring()),
            readings,
            restarts,
        };
        Ok(FinishedSweep::new(raw, samples, self.groups.clone()))
    }

    /// Brings the plan up to date, and makes a blank reading for each of its ports.
    fn start_sweep(&mut self, link: &mut Link<'_>) -> Result<Start, Halt> {
        // A subnet manager that has just come has changed every port.
        if !self.discovered && self.is_subnet_up() {
            self.discover(link)?;
        }
        // A sweep that was cut short may have left requests behind.
        self.readings = Readings::default();
        if self.unfinished_requests() > 0 {
            self.engine.abandon(QueuePair::General);
            self.take_failures(link.transport.now());
        }
        self.finish_requests(link)?;

        self.replan(link.transport.now());
        let ports = self.plan.topology.ports().iter();
        link.transport
            .learn_guids(&mut ports.filter_map(|port| Some((port.lid?, port.port_guid))));
        let start = Start {
            at: link.transport.now(),
            wall: link.transport.wall(),
            tally: self.engine.tally(QueuePair::General),
        };
        let clock = Clock {
            run: self.run,
            wall_offset_us: start.wall.as_microsecond() - (start.at / 1000) as i64,
        };
        self.ledger.align(&self.plan.topology, clock);
        self.readings = Readings {
            clock,
            ports: self.plan.blank.clone(),
            ..Readings::default()
        };
        self.notes = Notes {
            alive: vec![false; self.plan.devices.len()],
            ..Notes::default()
        };

        self.with_context(start.at, |reader, discovery, context| {
            reader.start(discovery, context)
        });
        Ok(start)
    }

    fn sweep_info(&mut self, id: u64, start: &Start, now: Nanos) -> SweepInfo {
        let duration = now - start.at;
        let tally = self.engine.tally(QueuePair::General);
        let smps = self.smps_sent();
        let mut managers = self.discovery.managers(&self.managers, &self.labels);
        let manager_count = managers.len();
        managers.truncate(2);
        SweepInfo {
            id,
            epoch: 0,
            started: Timestamp::from_microsecond(start.wall.as_microsecond()).unwrap_or(start.wall),
            duration_us: (duration / 1000) as i64,
            period_us: (duration.max(self.settings.interval) / 1000) as i64,
            mads_sent: tally.sent - start.tally.sent,
            mads_timed_out: tally.timed_out - start.tally.timed_out,
            smps_sent: smps - std::mem::replace(&mut self.smps_reported, smps),
            peak_outstanding: self.engine.take_peak_outstanding() as u64,
            manager_count,
            managers,
        }
    }

    /// The devices that answer through umad, and not to our own queue pair.
    pub fn umad_devices(&self) -> usize {
        self.engine.umad_devices()
    }

    pub fn smps_sent(&self) -> u64 {
        self.engine.tally(QueuePair::Smp).sent
    }

    /// The round-trip times at these quantiles since the last call.
    pub fn take_round_trips(&mut self, quantiles: &[f64]) -> Vec<(f64, Duration)> {
        let histogram = self.engine.round_trips_us();
        let at = |&quantile: &f64| {
            (
                quantile,
                Duration::from_micros(histogram.value_at_quantile(quantile)),
            )
        };
        let times = quantiles
            .iter()
            .filter(|_| !histogram.is_empty())
            .map(at)
            .collect();
        histogram.reset();
        times
    }

    /// Makes the plan again if anything has been learned since the last one.
    fn replan(&mut self, now: Nanos) {
        if self.planned == Some((self.discovery.version(), self.reader.version()))
            && now < self.plan_expires
        {
            return;
        }
        let tick_bytes = |end: End, rate| self.reader.tick_bytes(self.plan.device_at(end)?, rate);
        let built = self.discovery.build_topology(&self.labels, now, tick_bytes);
        let before = Arc::clone(&self.plan.topology);
        self.plan.update(
            built,
            &self.discovery,
            &mut self.engine,
            self.settings.skip_adapters,
        );
        let definitions = &self.labels.definitions;
        if self.planned.is_none()
            || !Arc::ptr_eq(&before, &self.plan.topology)
            || definitions.has_vfs()
        {
            self.groups = LazyGroups::new(
                definitions.clone(),
                Arc::clone(&self.plan.topology),
                self.discovery.table_snapshot(),
            );
        }
        self.plan_expires = self.discovery.next_expiry(now);
        self.managers = self.discovery.manager_ports();
        self.planned = Some((self.discovery.version(), self.reader.version()));
    }
}
