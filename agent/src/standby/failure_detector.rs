//! Decides when the primary has fallen silent.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Shared, StandbyOf};
use crate::service::Error;
use crate::standby::replica::{Fault, State};
use server::lock;

/// A shorter interval counts as this. A busy host stalls a process for about as long.
const SHORTEST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_hours(24);
/// Bounds the wait for one answer, so that a lost connection is soon replaced.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Between two requests.
pub(super) fn pause(interval: Duration) -> Duration {
    (interval / 20).clamp(Duration::from_millis(10), Duration::from_millis(250))
}

pub(super) fn superseded(url: &str, epoch: u64) -> String {
    format!(
        "{url} sweeps under epoch {epoch}, which is over, so it is not followed; restart it with --standby-of \
         and the URL of the agent that took over"
    )
}

pub(super) struct FailureDetector {
    /// The primary's, once it has been heard.
    interval: Duration,
    worked_at: Instant,
    last: Option<State>,
    /// The primary's process before this one ended without a sweep. Until this one has made one, it is not
    /// believed, or a primary that always dies in its discovery would never be replaced.
    doubted: bool,
}

impl FailureDetector {
    pub fn new(interval: Duration, now: Instant) -> FailureDetector {
        FailureDetector {
            interval: interval.clamp(SHORTEST, LONGEST),
            worked_at: now,
            last: None,
            doubted: false,
        }
    }

    fn deadline(&self) -> Instant {
        self.worked_at + 2 * self.interval
    }

    /// A request that begins before the deadline ends at it. Only one that begins later can find the primary
    /// silent, so a stall of this host does not.
    fn timeout(&self, now: Instant) -> Duration {
        self.deadline()
            .checked_duration_since(now)
            .unwrap_or(self.interval / 2)
            .min(LONGEST_WAIT)
    }

    fn note(&mut self, state: &State, now: Instant) {
        let last = self.last.replace(state.clone());
        if let Some(last) = last.as_ref().filter(|last| last.run != state.run) {
            self.doubted = !last.swept;
        }
        self.interval = Duration::from_micros(state.interval_us).clamp(SHORTEST, LONGEST);
        let reach = |state: &State| (state.progress, state.swept);
        let moved = last.is_none_or(|last| last.run != state.run || reach(&last) < reach(state));
        if moved && (state.swept || !self.doubted) {
            self.worked_at = now;
        }
    }

    pub fn keep(mut self, of: &StandbyOf, shared: &Mutex<Shared>) -> Result<(), Error> {
        let mut logged = None;
        loop {
            let asked_at = Instant::now();
            let answer = of.primary.state(self.timeout(asked_at));
            let mut shared = lock(shared);
            let trouble = match answer {
                _ if shared.ended => return Ok(()),
                Err(Fault::Refused(reason)) => return Err(of.refusal(reason)),
                Err(Fault::Failed(reason)) => Some(format!("cannot reach {}: {reason}", of.url)),
                Ok(state) if !state.leads => Some(format!(
                    "{} is not sweeping; it may be a standby too",
                    of.url
                )),
                Ok(state) if state.epoch < shared.epoch => Some(superseded(&of.url, state.epoch)),
                Ok(state) => {
                    self.note(&state, Instant::now());
                    (shared.epoch, shared.heard) = (state.epoch, Some(state));
                    None
                }
            };
            // With nothing to continue, a mistyped URL is likelier than a dead primary.
            let may_succeed = shared.heard.is_some() || shared.newest.is_some();
            (shared.answers, shared.silent) = (
                trouble.is_none(),
                may_succeed && asked_at >= self.deadline(),
            );
            drop(shared);
            match &trouble {
                _ if trouble == logged => {}
                Some(trouble) if may_succeed => tracing::warn!("{trouble}"),
                Some(trouble) => {
                    tracing::warn!(
                        "{trouble}; waiting for it, as this store has nothing to continue"
                    )
                }
                None => tracing::info!("{} answers", of.url),
            }
            logged = trouble;
            std::thread::sleep(pause(self.interval));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The second at which a primary that sweeps each 10 s is overdue. It gives one answer each second: its
    /// process, its progress, and whether it has swept.
    fn deadline(answers: impl IntoIterator<Item = (i64, u64, bool)>) -> u64 {
        let start = Instant::now();
        let mut failure_detector = FailureDetector::new(SECOND, start);
        for (second, answer) in (0..).zip(answers) {
            let mut state = State::default();
            ((state.run, state.progress, state.swept), state.interval_us) = (answer, 10_000_000);
            failure_detector.note(&state, start + second * SECOND);
        }
        (failure_detector.deadline() - start).as_secs()
    }

    #[test]
    fn work_counts_as_life_however_long_it_takes_and_answers_do_not() {
        assert_eq!(
            deadline((0..=100).map(|progress| (1, progress, false))),
            120
        );
        assert_eq!(
            deadline((0..=100).map(|progress| (1, progress.min(5), true))),
            25
        );
    }

    #[test]
    fn a_restart_counts_as_life_and_a_crash_loop_does_not() {
        let looping = || {
            [(1, 50, true)]
                .into_iter()
                .chain((2..12).map(|run| (run, 1, false)))
        };
        assert_eq!(deadline(looping()), 21);
        assert_eq!(deadline(looping().chain([(11, 1, true)])), 31);
    }

    #[test]
    fn a_primary_that_swallows_requests_is_given_up_within_three_intervals() {
        for interval in [SHORTEST, 10 * SECOND, 600 * SECOND] {
            let start = Instant::now();
            let failure_detector = FailureDetector::new(interval, start);
            let mut now = start;
            while now < failure_detector.deadline() {
                now += failure_detector.timeout(now) + pause(interval);
            }
            assert!(
                now + failure_detector.timeout(now) + pause(interval) < start + 3 * interval,
                "{interval:?}"
            );
        }
    }
}
