//! A UD queue pair of our own, beside umad. Its requests and replies do not pass through the kernel.
//!
//! The engine chooses which requests take it. All else goes to the umad back end, which also does the
//! waiting, with the queue pair's completion channel among its descriptors.
#![allow(unsafe_code)]

mod abi;
mod queue_pair;
mod resources;

use std::io;

use mad_codec::link::Technology;

use super::channel::{Channel, Framing};
use super::sysfs::HostPort;
use super::{Frame, LocalPort, OpenError, Outbox, Transport, monotonic};
use crate::{MILLISECOND, Nanos, SECOND};
use queue_pair::QueuePair;

/// Sends complete without a wake-up, so while their queue is full this is the longest wait.
const SEND_PAUSE: Nanos = MILLISECOND / 10;

/// A queue pair that has yet to get its back end.
pub(super) struct Bypass(QueuePair);

impl Bypass {
    pub fn open(port: &HostPort, window: usize) -> Result<Bypass, OpenError> {
        if port.technology != Technology::InfiniBand {
            return Err(OpenError::Verbs {
                step: "bypass the kernel",
                cause: format!("{port} is an Omni-Path port"),
                remedy: "use --fabric umad",
            });
        }
        let pkey_index = port.local_port().management_pkey;
        QueuePair::open(&port.device, port.number, pkey_index, window).map(Bypass)
    }

    /// The channel that the back end must have as its last.
    pub fn channel(&self) -> io::Result<Channel> {
        let fd = self.0.channel_fd().try_clone_to_owned()?;
        Ok(Channel::new(fd, Framing::WakeUp))
    }

    pub fn beside(self, umad: Box<dyn Transport>) -> Box<dyn Transport> {
        Box::new(Verbs {
            umad,
            queue_pair: self.0,
            events_due: 0,
        })
    }
}

struct Verbs {
    umad: Box<dyn Transport>,
    queue_pair: QueuePair,
    /// When to take the adapter's events next.
    events_due: Nanos,
}

impl Transport for Verbs {
    fn port(&self) -> &LocalPort {
        self.umad.port()
    }

    fn queues(&self) -> usize {
        self.umad.queues()
    }

    fn open_sa(&self, timeout: Nanos) -> Result<Option<Box<dyn Transport>>, OpenError> {
        self.umad.open_sa(timeout)
    }

    fn exchange(
        &mut self,
        outbox: &mut Outbox,
        until: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        let queue_pair = &mut self.queue_pair;
        queue_pair.send(&mut outbox.bypassing)?;
        let mut has_replies = queue_pair.receive(receive)?;
        if !has_replies {
            queue_pair.arm()?;
            has_replies = queue_pair.receive(receive)?;
        }
        let now = monotonic();
        let until = if has_replies {
            now
        } else if outbox.bypassing.is_empty() {
            until
        } else {
            until.min(now + SEND_PAUSE)
        };
        self.umad.exchange(outbox, until, receive)?;
        queue_pair.take_notice()?;
        if now >= self.events_due {
            self.events_due = now + SECOND;
            queue_pair.take_events()?;
        }
        queue_pair.receive(receive).map(drop)
    }
}
