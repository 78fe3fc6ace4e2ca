//! The local port, through its outages.

use std::time::Duration;

use mad_codec::link::PortState;

use super::{Config, Control, Error};
use crate::sweep::{Halt, Link, Sweeper};
use crate::transport::Transport;
use crate::{Nanos, SECOND};

pub(super) struct Port<'a> {
    config: &'a Config,
    control: &'a Control,
    /// `None` while the adapter is gone.
    transport: Option<Box<dyn Transport>>,
    /// As last logged.
    state: PortState,
    heartbeat_at: Nanos,
}

impl<'a> Port<'a> {
    /// Also returns words for the log.
    pub fn open(config: &'a Config, control: &'a Control) -> Result<(Port<'a>, String), Error> {
        let (transport, words) = config.endpoint.open(config.io, &config.sweep.limits)?;
        Ok((
            Port { config, control, transport: Some(transport), state: PortState::Active, heartbeat_at: 0 },
            words,
        ))
    }

    pub fn transport(&self) -> Option<&dyn Transport> {
        self.transport.as_deref()
    }

    /// Runs `work` to its end, again from the start if the adapter is pulled meanwhile. `None` if
    /// the agent is stopped first.
    pub fn persist<T>(
        &mut self,
        sweeper: &mut Sweeper,
        mut work: impl FnMut(&mut Sweeper, &mut Link<'_>) -> Result<T, Halt>,
    ) -> Result<Option<T>, Error> {
        while !self.control.is_stopped() {
            let Port { control, heartbeat_at, transport, .. } = self;
            let Some(transport) = transport else {
                self.reopen(sweeper);
                continue;
            };
            let go_on = &mut |now: Nanos| {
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

    fn reopen(&mut self, sweeper: &mut Sweeper) {
        super::notify(sd_notify::NotifyState::Watchdog);
        std::thread::sleep(Duration::from_millis(500));
        if let Ok((transport, words)) = self.config.endpoint.open(self.config.io, &self.config.sweep.limits) {
            tracing::info!("the local port is back: {words}");
            sweeper.reattach(transport.as_ref());
            self.transport = Some(transport);
        }
    }

    /// Logs a change of the port's state, and says whether it has a link.
    pub fn is_linked(&mut self, sweeper: &Sweeper) -> bool {
        let state = sweeper.local_state();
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
