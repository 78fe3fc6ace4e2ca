//! Hands images to a thread that the sweep never waits for.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use analyzers::{Image, PortKey, Restart};
use crossbeam_channel::{RecvTimeoutError, Sender};

use super::Error;

/// The port-samples that may wait for one consumer.
const BACKLOG: usize = 1 << 20;

pub(super) trait Consumer: Send + 'static {
    fn take(&mut self, image: Arc<Image>);

    /// Called each second in which no image came.
    fn tick(&mut self) {}

    fn finish(self) -> Result<(), Error>;
}

pub(super) struct Feed {
    pub name: &'static str,
    pub dropped: u64,
    sender: Sender<Arc<Image>>,
    thread: JoinHandle<Result<(), Error>>,
    /// The newest image, if it was dropped.
    missed: Option<Arc<Image>>,
    /// The clears in those that were. Without them a counter that has passed its old value again would
    /// look as if it had gained the difference.
    restarts: HashMap<(PortKey, u64, u64), Restart>,
}

impl Feed {
    pub fn spawn(name: &'static str, ports: usize, mut consumer: impl Consumer) -> io::Result<Feed> {
        let (sender, images) = crossbeam_channel::bounded((BACKLOG / ports.max(1)).clamp(2, 1024));
        let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
            loop {
                match images.recv_timeout(Duration::from_secs(1)) {
                    Ok(image) => consumer.take(image),
                    Err(RecvTimeoutError::Timeout) => consumer.tick(),
                    Err(RecvTimeoutError::Disconnected) => return consumer.finish(),
                }
            }
        })?;
        Ok(Feed { name, dropped: 0, sender, thread, missed: None, restarts: HashMap::new() })
    }

    /// Says whether the consumer had room.
    pub fn offer(&mut self, image: &Arc<Image>) -> bool {
        // Only we send, so room that is there stays.
        if !self.sender.is_full() {
            self.send(Arc::clone(image));
            return true;
        }
        self.dropped += 1;
        if self.dropped.is_power_of_two() {
            tracing::warn!(
                "the {} is behind and has missed {} sweep(s); its next interval covers them",
                self.name,
                self.dropped
            );
        }
        self.restarts
            .extend(image.restarts.iter().map(|each| ((each.key, each.counters.0, each.unknown.0), *each)));
        self.missed = Some(Arc::clone(image));
        false
    }

    fn send(&mut self, mut image: Arc<Image>) {
        if !self.restarts.is_empty() {
            Arc::make_mut(&mut image).restarts.extend(self.restarts.drain().map(|(_, restart)| restart));
        }
        self.missed = None;
        // A consumer that has panicked is reported when it is joined.
        let _ = self.sender.send(image);
    }

    /// Delivers the last image whatever it takes, and waits for the consumer to end.
    pub fn finish(mut self) -> Result<(), Error> {
        if let Some(image) = self.missed.take() {
            self.send(image);
        }
        drop(self.sender);
        self.thread.join().map_err(|_| Error::Crashed(self.name))?
    }
}
