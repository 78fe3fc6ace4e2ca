//! A thread whose end is waited for, but not for ever.

use std::io;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::Error;

pub(crate) struct Worker {
    pub name: &'static str,
    thread: JoinHandle<()>,
    outcome: Receiver<Result<(), Error>>,
}

impl Worker {
    pub fn spawn(
        name: &'static str,
        work: impl FnOnce() -> Result<(), Error> + Send + 'static,
    ) -> io::Result<Worker> {
        let (report, outcome) = crossbeam_channel::bounded(1);
        let thread = thread::Builder::new()
            .name(name.to_owned())
            .spawn(move || _ = report.send(work()))?;
        Ok(Worker {
            name,
            thread,
            outcome,
        })
    }

    pub fn wake(&self) {
        self.thread.thread().unpark();
    }

    pub fn has_ended(&self) -> bool {
        self.thread.is_finished()
    }

    pub fn wait(&self, deadline: Instant) -> Result<(), Error> {
        self.outcome
            .recv_deadline(deadline)
            .map_err(|error| match error {
                RecvTimeoutError::Timeout => Error::Stalled(self.name),
                RecvTimeoutError::Disconnected => Error::Crashed(self.name),
            })?
    }
}
