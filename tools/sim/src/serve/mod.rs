//! The fabric behind a socket, in real time.

mod ibsim;
mod stream;

use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::Errno;

pub use self::ibsim::IbsimServer;
pub use self::stream::serve_stream;

/// A sleeping thread wakes tens of microseconds late, so the end of a wait is spent polling.
const WAKE_EARLY: Duration = Duration::from_micros(60);
/// Past this a server stops reading, so that a peer that only sends cannot exhaust memory.
const MAX_UNDER_WAY: usize = 1 << 17;

/// The fabric's time, for the thread that serves it.
struct Clock(Instant);

impl Clock {
    fn start() -> Clock {
        // The default slack of 50 µs is most of a device's service time. Failure costs only accuracy.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
        Clock(Instant::now())
    }

    fn now(&self) -> Duration {
        self.0.elapsed()
    }

    /// Waits for one of `fds`, at most until shortly before `due`.
    fn wait(&self, fds: &mut [PollFd], due: Option<Duration>) -> io::Result<()> {
        let left = due
            .and_then(|due| Timespec::try_from(due.saturating_sub(self.now() + WAKE_EARLY)).ok());
        match poll(fds, left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

/// `None` if the call should be made again later.
fn ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}
