//! The sweep: every active port's counters, into one image.

mod abilities;
mod confirm;
mod context;
mod identity;
mod infiniband;
mod omnipath;
mod pacing;
mod plan;
mod reader;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use mad_codec::link::{PortState, Technology};
use model::{Clock, Image, Ledger, PortKey, Readings, SweepInfo, Topology};

use crate::discovery::{Discovery, End, Keys, Labels, Ticket};
use crate::engine::{self, Engine, Limits, QueuePair};
use crate::transport::{Endpoint, Io, Outbox, Refusal, Transport};
use crate::{MILLISECOND, Nanos, SECOND};
use context::{Notes, SweepContext};
use identity::Identities;
use infiniband::What;
use plan::Plan;
use reader::Reader;

/// A request to stop is noticed within this time.
const MAX_WAIT: Nanos = 100 * MILLISECOND;

/// What Omni-Path's fabric manager keeps outstanding: SMPs in all, and requests to one device.
pub const OMNI_PATH_SMP_WINDOW: usize = 3;
const OMNI_PATH_PER_TARGET: u8 = 2;

#[derive(Clone)]
pub struct Settings {
    pub limits: Limits,
    /// Stands in for the SMP window of `limits` on Omni-Path.
    pub omni_path_smp_window: usize,
    pub interval: Nanos,
    /// SMPs a second, after the first discovery.
    pub smp_rate: u32,
    pub keys: Keys,
    /// Where to ask the SA for the topology, instead of sending SMPs.
    pub sa: Option<(Endpoint, Option<Io>)>,
    pub skip_adapters: bool,
    pub clear_saturating: bool,
    /// Also read each virtual lane's counters. Only Omni-Path has them.
    pub vl_counters: bool,
    /// PortSamplesControl's Tick, for devices that do not give it.
    pub wait_tick: Option<u8>,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            limits: Limits::default(),
            omni_path_smp_window: OMNI_PATH_SMP_WINDOW,
            interval: 10 * SECOND,
            smp_rate: 500,
            keys: Keys::default(),
            sa: None,
            skip_adapters: false,
            clear_saturating: false,
            vl_counters: false,
            wait_tick: None,
        }
    }
}

impl Settings {
    fn limits_on(&self, technology: Technology) -> Limits {
        match technology {
            Technology::InfiniBand => self.limits,
            Technology::OmniPath => Limits {
                smp_window: self.omni_path_smp_window,
                per_target: self.limits.per_target.min(OMNI_PATH_PER_TARGET),
                ..self.limits
            },
        }
    }
}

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

/// With a tag of its own it is copied and told apart in far fewer instructions.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
enum Token {
    Discovery(Ticket),
    Pma(Ask),
    OmniPath(omnipath::Ask),
}

impl engine::Token for Token {
    /// Only InfiniBand's ports are asked for in runs.
    #[inline(always)]
    fn advance(&mut self) {
        if let Token::Pma(ask) = self {
            (ask.row, ask.port) = (ask.row + 1, ask.port + 1);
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

struct Remembered {
    topology: Arc<Topology>,
    down_since: HashMap<PortKey, Timestamp>,
}

pub struct Sweeper {
    settings: Settings,
    labels: Labels,
    engine: Engine<Token>,
    outbox: Outbox,
    discovery: Discovery,
    plan: Plan,
    /// Discovery's and the reader's versions that the plan was drawn from.
    planned: Option<(u64, u64)>,
    managers: Vec<End>,
    reader: Reader,
    identities: Identities,
    /// Discovery's version when moved LIDs were last looked for.
    moves_noted_for: u64,
    /// From an earlier run, until a discovery has got past the local port.
    remembered: Option<Remembered>,
    ledger: Ledger,
    /// Those of the sweep that is under way. Between sweeps there are no rows.
    readings: Readings,
    notes: Notes,
    /// The general lane's timeouts when its last reply came.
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
        settings
            .sa
            .iter()
            .for_each(|(endpoint, io)| discovery.use_sa(endpoint.clone(), *io));
        discovery.attach(transport.port());
        Sweeper {
            engine: Engine::new(settings.limits_on(technology), transport.port().clone()),
            outbox: Outbox::new(transport.queues()),
            discovery,
            plan: Plan::default(),
            planned: None,
            managers: Vec::new(),
            reader: Reader::new(technology, &settings),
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

    /// Goes on from another agent's baselines.
    pub fn resume(&mut self, ledger: Ledger) {
        self.ledger = ledger;
    }

    /// Has the next discovery keep the links and nodes of an earlier run's `topology` that it cannot see.
    pub fn remember(&mut self, topology: Arc<Topology>, down_since: HashMap<PortKey, Timestamp>) {
        self.remembered = Some(Remembered {
            topology,
            down_since,
        });
    }

    pub fn relabel(&mut self, labels: Labels) {
        self.discovery.read_pkeys(labels.definitions.has_vfs());
        (self.labels, self.planned) = (labels, None);
    }

    /// Carries on with a port that was lost and has been opened again.
    pub fn reattach(&mut self, transport: &dyn Transport) {
        // On a host with both fabrics, the port that is back may be the other's.
        if transport.port().technology != self.discovery.technology() {
            let (settings, labels) = (self.settings.clone(), self.labels.clone());
            *self = Sweeper::new(
                transport,
                settings,
                labels,
                std::mem::take(&mut self.ledger),
            );
        }
        self.engine.set_port(transport.port().clone());
        self.outbox = Outbox::new(transport.queues());
        self.discovery.attach(transport.port());
        self.discovery.greet();
    }

    /// Whether the local port has a cable, and whether a subnet manager has brought it up.
    pub fn discovery(&self) -> &Discovery {
        &self.discovery
    }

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
        self.discovered = self
            .discovery
            .local_state()
            .ok_or_else(|| Halt::Undiscovered(self.discovery.failure()))?
            == PortState::Active;
        self.awaits_first_readings = true;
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
        }
        if let Some(warning) = self.discovery.strangers() {
            tracing::warn!("{warning}");
        }
        self.replan(link.transport.now());
        Ok(Arc::clone(&self.plan.topology))
    }

    /// Keeps the topology true until `until`.
    pub fn idle(&mut self, link: &mut Link<'_>, until: Nanos) -> Result<(), Halt> {
        self.work(link, until, |_| false)
    }

    pub fn sweep(&mut self, link: &mut Link<'_>, id: u64) -> Result<Image, Halt> {
        // A subnet manager that has just come has changed every port.
        if !self.discovered && self.is_subnet_up() {
            self.discover(link)?;
        }
        // A sweep that was cut short may have left requests behind.
        self.readings = Readings::default();
        self.engine.abandon(QueuePair::General);
        self.finish_requests(link)?;

        self.replan(link.transport.now());
        let ports = self.plan.topology.ports().iter();
        link.transport
            .learn_guids(&mut ports.filter_map(|port| Some((port.lid?, port.port_guid))));
        let (started, wall, before) = (
            link.transport.now(),
            link.transport.wall(),
            self.engine.tally(QueuePair::General),
        );
        let clock = Clock {
            run: self.run,
            wall_offset_us: wall.as_microsecond() - (started / 1000) as i64,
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

        self.with_context(started, |reader, discovery, context| {
            reader.start(discovery, context)
        });
        let (healthy, silent) = self.devices_to_ask();
        let knocked = self.read_devices(link, &healthy, &silent)?;
        let fell_silent = self.note_silence(&silent[..knocked], link.transport.now());
        self.with_context(link.transport.now(), |reader, discovery, context| {
            reader.study_models(discovery, id, context)
        });
        self.finish_requests(link)?;
        self.with_context(link.transport.now(), |reader, _, context| {
            reader.read_details(context)
        });
        self.finish_requests(link)?;
        let gains = self.ledger.gains(&self.readings);
        self.confirm(link, &gains, started, fell_silent)?;

        let readings = Arc::new(std::mem::take(&mut self.readings));
        let (samples, restarts) = self.ledger.book(&readings, gains);
        self.identities
            .expect(&mut self.notes.clears, &self.plan, &readings);
        self.ledger.expect(&self.notes.clears);
        let (duration, after) = (
            link.transport.now() - started,
            self.engine.tally(QueuePair::General),
        );
        let smps = self.smps_sent();
        let mut managers = self.discovery.managers(&self.managers, &self.labels);
        let manager_count = managers.len();
        managers.truncate(2);
        let info = SweepInfo {
            id,
            epoch: 0,
            started: Timestamp::from_microsecond(wall.as_microsecond()).unwrap_or(wall),
            duration_us: (duration / 1000) as i64,
            period_us: (duration.max(self.settings.interval) / 1000) as i64,
            mads_sent: after.sent - before.sent,
            mads_timed_out: after.timed_out - before.timed_out,
            smps_sent: smps - std::mem::replace(&mut self.smps_reported, smps),
            peak_outstanding: self.engine.take_peak_outstanding() as u64,
            manager_count,
            managers,
        };
        let scoring = self.labels.definitions.scoring(self.reader.scoring());
        Ok(Image {
            info,
            topology: Arc::clone(&self.plan.topology),
            scoring,
            samples,
            readings,
            restarts,
        })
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

    fn replan(&mut self, now: Nanos) {
        if self.planned == Some((self.discovery.version(), self.reader.version())) {
            return;
        }
        let tick_bytes = |end: End, rate| self.reader.tick_bytes(self.plan.device_at(end)?, rate);
        let built = self.discovery.build_topology(&self.labels, now, tick_bytes);
        self.plan.redraw(
            built,
            &self.discovery,
            &mut self.engine,
            self.settings.skip_adapters,
        );
        self.managers = self.discovery.manager_ports();
        self.planned = Some((self.discovery.version(), self.reader.version()));
    }

    fn with_context(
        &mut self,
        now: Nanos,
        work: impl FnOnce(&mut Reader, &Discovery, &mut SweepContext<'_>),
    ) {
        let Sweeper {
            plan,
            engine,
            readings,
            notes,
            reader,
            discovery,
            ledger,
            ..
        } = self;
        work(
            reader,
            discovery,
            &mut SweepContext {
                plan,
                engine,
                readings,
                last: ledger.last(),
                notes,
                now,
            },
        );
    }

    fn finish_requests(&mut self, link: &mut Link<'_>) -> Result<(), Halt> {
        self.work(link, Nanos::MAX, |sweeper| {
            sweeper.engine.unfinished(QueuePair::General) == 0
        })
    }

    /// Exchanges MADs until `done` holds or `until` has come.
    fn work(
        &mut self,
        link: &mut Link<'_>,
        until: Nanos,
        done: impl Fn(&Sweeper) -> bool,
    ) -> Result<(), Halt> {
        self.discovery.feed(&mut self.engine, link.transport.now());
        while !done(self) && link.transport.now() < until {
            self.exchange(link, until)?;
        }
        Ok(())
    }

    /// Sends what may leave, waits for something to happen, and takes it.
    fn exchange(&mut self, link: &mut Link<'_>, until: Nanos) -> Result<(), Halt> {
        let now = link.transport.now();
        if !(link.go_on)(now) {
            return Err(Halt::Stopped);
        }
        let Sweeper {
            plan,
            engine,
            readings,
            notes,
            reader,
            discovery,
            ledger,
            outbox,
            ..
        } = self;
        engine.transmit(now, outbox, |token, mad| match token {
            Token::Discovery(ticket) => discovery.encode(*ticket, mad),
            _ => reader.encode(token, mad),
        });
        let wake = until
            .min(now + MAX_WAIT)
            .min(engine.wake_at())
            .min(discovery.wake_at(now));

        let sweeping = !readings.ports.is_empty();
        let mut context = SweepContext {
            plan,
            engine,
            readings,
            last: ledger.last(),
            notes,
            now,
        };
        let mut replied = false;
        link.transport.exchange(
            outbox,
            wake,
            &mut |frame| match context.engine.receive(&frame) {
                Some(Token::Discovery(ticket)) => discovery.ended(ticket, Ok(frame.mad), frame.at),
                Some(token) if sweeping => {
                    (context.now, replied) = (frame.at, true);
                    reader.answered(token, frame.mad, &mut context);
                }
                _ => {}
            },
        )?;

        context.now = link.transport.now();
        context.engine.expire(context.now);
        while let Some((token, failure)) = context.engine.failure() {
            match token {
                Token::Discovery(ticket) => discovery.ended(ticket, Err(failure), context.now),
                _ if sweeping => reader.failed(token, failure, &mut context),
                _ => {}
            }
        }
        discovery.feed(context.engine, context.now);
        if replied {
            self.timeouts_at_last_reply = self.engine.tally(QueuePair::General).timed_out;
        }
        Ok(())
    }
}
