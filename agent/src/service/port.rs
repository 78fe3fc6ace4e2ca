//! The local port, through its outages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use analyzers::{Image, Ledger, Topology};
use mad_codec::link::PortState;

use super::{Config, Control, Error};
use crate::api::replica::Replica;
use crate::sweep::{Halt, Link, Sweeper};
use crate::transport::Transport;
use crate::{Nanos, SECOND};

/// Each kind of work gives `None` if the agent is stopped first.
pub(super) struct Port<'a> {
    config: &'a Config,
    control: &'a Control,
    pub sweeper: Sweeper,
    /// `None` while the adapter is gone.
    transport: Option<Box<dyn Transport>>,
    /// Name it in the log.
    words: String,
    /// As last logged.
    state: PortState,
    heartbeat_at: Nanos,
}

impl<'a> Port<'a> {
    pub fn new(
        config: &'a Config,
        control: &'a Control,
        (transport, words): (Box<dyn Transport>, String),
        ledger: Ledger,
    ) -> Port<'a> {
        let sweeper = Sweeper::new(transport.as_ref(), config.sweep.clone(), config.labels.clone(), ledger);
        let transport = Some(transport);
        Port { config, control, sweeper, transport, words, state: PortState::Active, heartbeat_at: 0 }
    }

    /// Pins the calling thread.
    pub fn pin(&self, cpu: usize) {
        let pinned = core_affinity::set_for_current(core_affinity::CoreId { id: cpu });
        let (not, window) = (if pinned { "" } else { "not " }, self.config.sweep.limits.window);
        tracing::info!("sweeping {}, {not}pinned to CPU {cpu}, with a window of {window}", self.words);
    }

    /// `pulse` shows standbys that the work is getting on.
    pub fn discover(&mut self, pulse: Option<Arc<Replica>>) -> Result<Option<Arc<Topology>>, Error> {
        let started = Instant::now();
        let found = self.persist(|| pulse.iter().for_each(|pulse| pulse.beat(0)), Sweeper::discover)?;
        Ok(found.inspect(|found| {
            let (nodes, ports) = (found.nodes().len(), found.len());
            tracing::info!("found {nodes} nodes and {ports} ports in {:.1?}", started.elapsed());
        }))
    }

    /// Keeps the topology true until `until`, and returns the time.
    pub fn idle(&mut self, until: Nanos) -> Result<Option<Nanos>, Error> {
        let now =
            self.persist(|| {}, |sweeper, link| sweeper.idle(link, until).map(|()| link.transport.now()));
        if let Some(labels) = self.control.labels.lock().ok().and_then(|mut labels| labels.take()) {
            self.sweeper.relabel(labels);
        }
        now
    }

    pub fn sweep(&mut self, id: u64, pulse: Option<Arc<Replica>>) -> Result<Option<Image>, Error> {
        let beat = || pulse.iter().for_each(|pulse| pulse.beat(id));
        // A sweep that finds nothing to ask has still been made.
        Ok(self.persist(beat, |sweeper, link| sweeper.sweep(link, id))?.inspect(|_| beat()))
    }

    /// Runs `work` to its end, again from the start if the adapter is pulled meanwhile.
    fn persist<T>(
        &mut self,
        beat: impl Fn(),
        mut work: impl FnMut(&mut Sweeper, &mut Link<'_>) -> Result<T, Halt>,
    ) -> Result<Option<T>, Error> {
        while !self.control.is_stopped() {
            let Port { control, heartbeat_at, transport, sweeper, .. } = self;
            let Some(transport) = transport else {
                self.reopen();
                continue;
            };
            let go_on = &mut |now: Nanos| {
                beat();
                if now >= *heartbeat_at {
                    *heartbeat_at = now + SECOND;
                    super::notify(sd_notify::NotifyState::Watchdog);
                }
                !control.is_stopped()
            };
            match work(sweeper, &mut Link { transport: transport.as_mut(), go_on }) {
                Ok(result) => return Ok(Some(result)),
                Err(Halt::Stopped) => {}
                Err(lost @ Halt::Lost(_)) => {
                    tracing::warn!("{lost}; waiting for it to return");
                    self.transport = None;
                }
                Err(other) => return Err(other.into()),
            }
        }
        Ok(None)
    }

    fn reopen(&mut self) {
        super::notify(sd_notify::NotifyState::Watchdog);
        std::thread::sleep(Duration::from_millis(500));
        if let Ok((transport, words)) = self.config.endpoint.open(self.config.io, &self.config.sweep.limits) {
            tracing::info!("the local port is back: {words}");
            self.sweeper.reattach(transport.as_ref());
            self.transport = Some(transport);
        }
    }

    /// Logs a change of the port's state, and says whether it has a link.
    pub fn is_linked(&mut self) -> bool {
        let state = self.sweeper.local_state();
        match state {
            _ if std::mem::replace(&mut self.state, state) == state => {}
            PortState::Active => tracing::info!("the local port is active"),
            _ if state.is_linked() => tracing::warn!(
                "no subnet manager has brought the local port up (it is {}); ports are skipped until one does",
                state.name()
            ),
            _ => tracing::warn!("the local port is down; waiting for its link"),
        }
        state.is_linked()
    }
}
