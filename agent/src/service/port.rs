//! The local port, through its outages.
//!
//! A port of the host is open only while it has a link. When one gets a link it may be on any subnet, so
//! the sweeper sees nothing through it until it has been chosen.

mod choice;
mod subnet;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mad_codec::link::{PortState, Technology};
use model::{Ledger, PortKey, Topology};
use store::Resume;

use super::{Config, Control, Error};
use crate::standby::replica::Replica;
use crate::sweep::{FinishedSweep, Halt, Link, Sweeper};
use crate::transport::sysfs::{self, Change, Host, HostPort, Watch};
use crate::transport::{
    Endpoint, Frame, LocalPort, OpenError, Outbox, Refusal, Transport, monotonic,
};
use crate::{MILLISECOND, Nanos, SECOND};
use choice::{Choice, Chooser};
use subnet::Reach;

/// The pause between two looks for a port.
const PAUSE: Duration = Duration::from_millis(500);
/// How long ago sysfs may have been read, between sweeps and at the start of one.
const IDLE_STALENESS: Nanos = SECOND;
const SWEEP_STALENESS: Nanos = 100 * MILLISECOND;
/// The agent ends when the kernel has refused so many writes with no whole sweep between them.
const MAX_REFUSALS: u32 = 20;

/// A transport, and words for the log on what it is.
type Opened = (Box<dyn Transport>, String);

/// The subnet as the store last had it.
pub(crate) struct Stored {
    topology: Arc<Topology>,
    down_since: HashMap<PortKey, Timestamp>,
}

impl Stored {
    pub fn of(resume: &Resume) -> Option<Stored> {
        let topology = resume
            .topology
            .clone()
            .filter(|topology| subnet::is_a_subnet(topology))?;
        Some(Stored {
            topology,
            down_since: resume.down_since.clone(),
        })
    }
}

/// Each kind of work gives `None` if the agent is stopped first.
pub(crate) struct Port<'a> {
    config: &'a Config,
    control: &'a Control,
    pub sweeper: Sweeper,
    /// `None` while no port is in use.
    transport: Option<Box<dyn Transport>>,
    /// Only for a port of the host.
    watch: Option<Watch>,
    chooser: Chooser,
    /// The subnet as it was last seen, by this agent or by the one that wrote the store.
    known: Option<Arc<Topology>>,
    /// Until the first discovery.
    stored: Option<Stored>,
    /// Whether the first discovery has ended.
    discovered: bool,
    /// Name the port in the log.
    words: String,
    /// As last logged.
    state: PortState,
    warning: String,
    refusals: u32,
    heartbeat_at: Nanos,
    /// The most devices that have been logged as answering only through umad.
    umad_devices: usize,
}

/// Stands in for an Omni-Path port that cannot be opened before it has a link.
struct Closed(LocalPort);

impl Transport for Closed {
    fn port(&self) -> &LocalPort {
        &self.0
    }

    fn exchange(
        &mut self,
        _: &mut Outbox,
        _: Nanos,
        _: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        Err(io::ErrorKind::NotConnected.into())
    }
}

/// The host's ports that `endpoint` allows, the best first. A simulator has none.
fn candidates(endpoint: &Endpoint) -> Vec<HostPort> {
    match endpoint {
        Endpoint::Host { device, port, .. } => Host::system().candidates(device.as_deref(), *port),
        _ => Vec::new(),
    }
}

impl<'a> Port<'a> {
    /// Opens the best port, so that a fault of the host ends the agent before anything else has started.
    pub fn try_open(config: &Config) -> Result<Opened, OpenError> {
        let has_link = || {
            candidates(&config.endpoint)
                .iter()
                .any(|port| port.state.is_linked())
        };
        match config.endpoint.open(config.io, &config.sweep.limits) {
            Err(OpenError::NotManagement(words)) if !has_link() => Ok((
                Box::new(Closed(LocalPort::usual(Technology::OmniPath))),
                words,
            )),
            opened => opened,
        }
    }

    pub fn new(
        config: &'a Config,
        control: &'a Control,
        (transport, words): Opened,
        ledger: Ledger,
        stored: Option<Stored>,
    ) -> Port<'a> {
        let sweeper = Sweeper::new(
            transport.as_ref(),
            config.sweep.clone(),
            config.labels.clone(),
            ledger,
        );
        let is_simulated = !matches!(config.endpoint, Endpoint::Host { .. });
        Port {
            config,
            control,
            sweeper,
            transport: is_simulated.then_some(transport),
            watch: None,
            chooser: Chooser::default(),
            known: stored.as_ref().map(|stored| Arc::clone(&stored.topology)),
            stored,
            discovered: false,
            words: if is_simulated {
                words
            } else {
                "once there is a port".to_owned()
            },
            state: PortState::Active,
            warning: String::new(),
            refusals: 0,
            heartbeat_at: 0,
            umad_devices: 0,
        }
    }

    /// Pins the calling thread.
    pub fn pin(&self, cpu: usize) {
        let pinned = core_affinity::set_for_current(core_affinity::CoreId { id: cpu });
        let not = if pinned { "" } else { "not " };
        let window = self.config.sweep.limits.window;
        tracing::info!(
            "sweeping {}, {not}pinned to CPU {cpu}, with a window of {window}",
            self.words
        );
    }

    /// The topology is empty if there is no port to use yet; [`Port::idle`] then discovers once there is.
    /// `pulse` shows standbys that the work is getting on.
    pub fn discover(
        &mut self,
        pulse: Option<Arc<Replica>>,
    ) -> Result<Option<Arc<Topology>>, Error> {
        let beat = || pulse.iter().for_each(|pulse| pulse.beat(0));
        let verified = self.transport.is_none() && self.find_port(&beat)?;
        if self.transport.is_none() {
            return Ok(Some(Arc::default()));
        }
        if let Some(stored) = self.stored.take() {
            let settings = &self.config.sweep;
            let reach = if verified {
                Some(Reach::Known)
            } else {
                self.persist(beat, |_, link| {
                    subnet::reach(link, settings, &stored.topology)
                })?
            };
            match reach {
                None => return Ok(None),
                Some(Reach::Another) => tracing::warn!(
                    "{} is on another subnet than the one that is stored as {:?}; it is swept as it was \
                     chosen, but another --name would keep the two apart",
                    self.words,
                    self.config.name
                ),
                Some(Reach::Known | Reach::Nowhere) => {
                    self.sweeper.remember(stored.topology, stored.down_since)
                }
            }
        }
        let started = Instant::now();
        let Some(found) = self.persist(beat, Sweeper::discover)? else {
            return Ok(None);
        };
        let nodes = found.nodes().len();
        let ports = found.len();
        tracing::info!(
            "found {nodes} nodes and {ports} ports in {:.1?}",
            started.elapsed()
        );
        self.discovered = true;
        self.note_subnet(&found);
        Ok(Some(found))
    }

    /// Keeps the topology true until `until`, and returns the time. It may return earlier or, while no
    /// port is in use, later.
    pub fn idle(&mut self, until: Nanos) -> Result<Option<Nanos>, Error> {
        self.follow_host(IDLE_STALENESS);
        if self.transport.is_none() {
            self.pause();
            if self.discovered {
                self.find_port(&|| {})?;
            } else {
                self.discover(None)?;
            }
        }
        let until = if self.watch.is_some() {
            until.min(monotonic() + IDLE_STALENESS)
        } else {
            until
        };
        let idle = |sweeper: &mut Sweeper, link: &mut Link<'_>| {
            sweeper.idle(link, until).map(|()| link.transport.now())
        };
        let now = self.attempt(&|| {}, idle)?.unwrap_or_else(monotonic);
        if let Some(labels) = self
            .control
            .labels
            .lock()
            .ok()
            .and_then(|mut labels| labels.take())
        {
            self.sweeper.relabel(labels);
        }
        Ok(Some(now).filter(|_| !self.control.is_stopped()))
    }

    pub fn sweep(
        &mut self,
        id: u64,
        pulse: Option<Arc<Replica>>,
    ) -> Result<Option<FinishedSweep>, Error> {
        let beat = || pulse.iter().for_each(|pulse| pulse.beat(id));
        self.follow_host(SWEEP_STALENESS);
        let Some(sweep) = self.persist(beat, |sweeper, link| sweeper.sweep(link, id))? else {
            return Ok(None);
        };
        // A sweep that finds nothing to ask has still been made.
        beat();
        self.refusals = 0;
        self.warning.clear();
        self.note_subnet(&sweep.raw.topology);
        let umad_devices = self.sweeper.umad_devices();
        if umad_devices > self.umad_devices {
            tracing::warn!(
                "{umad_devices} device(s) do not answer verbs, and are read through umad"
            );
            self.umad_devices = umad_devices;
        }
        Ok(Some(sweep))
    }

    fn note_subnet(&mut self, topology: &Arc<Topology>) {
        if subnet::is_a_subnet(topology) {
            self.known = Some(Arc::clone(topology));
        }
    }

    /// Runs `work` to its end, again from the start if the port is lost meanwhile.
    fn persist<T>(
        &mut self,
        beat: impl Fn(),
        mut work: impl FnMut(&mut Sweeper, &mut Link<'_>) -> Result<T, Halt>,
    ) -> Result<Option<T>, Error> {
        while !self.control.is_stopped() {
            if self.transport.is_none() {
                self.pause();
                self.find_port(&|| {})?;
            }
            if let Some(result) = self.attempt(&beat, &mut work)? {
                return Ok(Some(result));
            }
        }
        Ok(None)
    }

    /// `None` if no port is in use, or if `work` was cut short.
    fn attempt<T>(
        &mut self,
        beat: &dyn Fn(),
        work: impl FnOnce(&mut Sweeper, &mut Link<'_>) -> Result<T, Halt>,
    ) -> Result<Option<T>, Error> {
        let Port {
            control,
            heartbeat_at,
            transport: Some(transport),
            sweeper,
            ..
        } = self
        else {
            return Ok(None);
        };
        let go_on = &mut |now| keep_alive(control, heartbeat_at, beat, now);
        match work(
            sweeper,
            &mut Link {
                transport: transport.as_mut(),
                go_on,
            },
        ) {
            Ok(result) => return Ok(Some(result)),
            Err(Halt::Stopped) => {}
            Err(lost @ Halt::Lost(_)) => {
                tracing::warn!("{lost}; waiting for it to return");
                self.close();
            }
            Err(Halt::Refused(refusal)) if self.discovered => self.refused(refusal)?,
            Err(other) => return Err(other.into()),
        }
        Ok(None)
    }

    /// The sweep that was under way is dropped, since its ports would look as if they had not answered.
    fn refused(&mut self, refusal: Refusal) -> Result<(), Halt> {
        self.warn(refusal.to_string());
        // After a change of port, the routes that were under way still leave by the old one.
        if refusal.may_be_the_route() {
            return Ok(());
        }
        self.close();
        self.refusals += 1;
        if self.refusals >= MAX_REFUSALS {
            Err(Halt::Refused(refusal))
        } else {
            Ok(())
        }
    }

    /// Does not repeat itself.
    fn warn(&mut self, warning: String) {
        if warning != self.warning {
            tracing::warn!("{warning}");
            self.warning = warning;
        }
    }

    fn pause(&self) {
        super::notify(sd_notify::NotifyState::Watchdog);
        std::thread::sleep(PAUSE);
    }

    fn close(&mut self) {
        self.transport = None;
        self.watch = None;
    }

    /// Acts on what sysfs says has become of the port.
    fn follow_host(&mut self, staleness: Nanos) {
        match self
            .watch
            .as_mut()
            .and_then(|watch| watch.look(monotonic(), staleness))
        {
            None => {}
            Some(Change::Down) => self.close(),
            Some(Change::Reconfigured(port)) => {
                tracing::info!(
                    "the state, GID or P_Key table of {port} has changed; opening it again"
                );
                self.close();
                self.open(Some(&port));
            }
        }
    }

    /// Opens a port if there is one to use, and says whether it was found to be on the known subnet.
    fn find_port(&mut self, beat: &dyn Fn()) -> Result<bool, Error> {
        let Endpoint::Host { device, port, .. } = &self.config.endpoint else {
            self.open(None);
            return Ok(false);
        };
        let ports = candidates(&self.config.endpoint);
        let is_named = device.is_some() || port.is_some();
        let known = self
            .known
            .clone()
            .filter(|_| !(is_named && ports.len() == 1));
        let Port {
            config,
            control,
            heartbeat_at,
            chooser,
            discovered,
            ..
        } = self;
        let choice = match &known {
            None => chooser.first(&ports, monotonic()),
            Some(known) => chooser.same_subnet(&ports, &config.name, monotonic(), |port| {
                let go_on = &mut |now| keep_alive(control, heartbeat_at, beat, now);
                match try_port(config, port, known, go_on) {
                    Err(Error::Halt(Halt::Stopped)) => Ok(Reach::Nowhere),
                    // At the start, with nothing else to try, the fault is the config's or the host's.
                    Err(error) if *discovered || ports.len() > 1 => {
                        tracing::warn!("cannot use {port}: {error}");
                        Ok(Reach::Nowhere)
                    }
                    reach => reach,
                }
            })?,
        };
        match choice {
            Choice::Wait(reason) => {
                self.state = PortState::Down;
                self.warn(reason);
            }
            Choice::Use(port) => {
                if let Some(note) = sysfs::choice_note(port, &ports).filter(|_| !is_named) {
                    tracing::info!("{note}");
                }
                if self.open(Some(port)) && self.discovered && self.refusals == 0 {
                    tracing::info!("the local port is back: {}", self.words);
                }
            }
        }
        Ok(known.is_some())
    }

    /// Opens a port of the host, or with `None` the simulator again. Says whether that worked.
    fn open(&mut self, port: Option<&HostPort>) -> bool {
        let configured = &self.config.endpoint;
        let endpoint = port.map_or_else(|| configured.clone(), |port| configured.at(port));
        match endpoint.open(self.config.io, &self.config.sweep.limits) {
            Ok((transport, words)) => {
                self.sweeper.reattach(transport.as_ref());
                self.transport = Some(transport);
                self.watch = port.map(|port| Watch::new(Host::system(), port.clone(), monotonic()));
                self.words = words;
                if self.refusals == 0 {
                    self.warning.clear();
                }
            }
            Err(error) => self.warn(format!("cannot open the local port: {error}")),
        }
        self.transport.is_some()
    }

    /// Logs a change of the port's state, and says whether it has a link.
    pub fn is_linked(&mut self) -> bool {
        if self.transport.is_none() {
            return false;
        }
        let state = self.sweeper.local_state();
        match state {
            _ if std::mem::replace(&mut self.state, state) == state => {}
            PortState::Active => tracing::info!("the local port is active"),
            _ if state.is_linked() => tracing::warn!(
                "no subnet manager has brought the local port up (it is {}); ports are skipped until one does",
                state.name()
            ),
            _ => self.warn("the local port is down; waiting for its link".to_owned()),
        }
        state.is_linked()
    }
}

/// Tells standbys and systemd that the work is getting on, and says whether it is to go on.
fn keep_alive(control: &Control, heartbeat_at: &mut Nanos, beat: &dyn Fn(), now: Nanos) -> bool {
    beat();
    if now >= *heartbeat_at {
        *heartbeat_at = now + SECOND;
        super::notify(sd_notify::NotifyState::Watchdog);
    }
    !control.is_stopped()
}

fn try_port(
    config: &Config,
    port: &HostPort,
    known: &Topology,
    go_on: &mut dyn FnMut(Nanos) -> bool,
) -> Result<Reach, Error> {
    let (mut transport, _) = config
        .endpoint
        .at(port)
        .open(config.io, &config.sweep.limits)?;
    Ok(subnet::reach(
        &mut Link {
            transport: transport.as_mut(),
            go_on,
        },
        &config.sweep,
        known,
    )?)
}
