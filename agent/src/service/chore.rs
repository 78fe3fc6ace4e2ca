//! Work that is done now and then, on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// Ends when it is dropped.
pub(super) struct Chore {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Chore {
    /// Runs `work` at once, and again each `period`. Its failure is logged when it begins or changes.
    pub fn spawn(
        name: &str,
        period: Duration,
        mut work: impl FnMut(&AtomicBool) -> Result<(), String> + Send + 'static,
    ) -> io::Result<Chore> {
        let stop = Arc::new(AtomicBool::new(false));
        let (stopped, mut logged) = (Arc::clone(&stop), None);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                let failure = work(&stopped).err();
                failure.iter().filter(|_| failure != logged).for_each(|failure| tracing::warn!("{failure}"));
                logged = failure;
                thread::park_timeout(period);
            }
        })?;
        Ok(Chore { stop, thread: Some(thread) })
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        if let Some(thread) = self.thread.take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}
