//! Work that is done now and then, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::worker::Worker;

pub(super) struct PeriodicTask {
    pub worker: Worker,
    stop: Arc<AtomicBool>,
}

impl PeriodicTask {
    /// Runs `work` at once, and again each `period`. Its failure is logged when it begins or changes.
    pub fn spawn(
        name: &'static str,
        period: Duration,
        mut work: impl FnMut(&AtomicBool) -> Result<(), String> + Send + 'static,
    ) -> io::Result<PeriodicTask> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let mut logged = None;
        let worker = Worker::spawn(name, move || {
            while !stopped.load(Ordering::Relaxed) {
                let failure = work(&stopped).err();
                for failure in failure.iter().filter(|_| failure != logged) {
                    tracing::warn!("{failure}");
                }
                logged = failure;
                std::thread::park_timeout(period);
            }
            Ok(())
        })?;
        Ok(PeriodicTask { worker, stop })
    }

    pub fn close(self) -> Worker {
        self.stop.store(true, Ordering::Relaxed);
        self.worker.wake();
        self.worker
    }
}
