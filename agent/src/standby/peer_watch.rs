//! While an agent with `--standby-of` sweeps, watches whether the agent named there sweeps too.

use std::cmp::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use crate::service::outputs::Outputs;
use crate::service::worker::Worker;
use crate::service::{Config, Error};
use crate::standby::replica::{Fault, State};
use server::lock;

const PERIOD: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// The peer does not sweep, or cannot be reached.
    Alone,
    /// The peer sweeps too, and is the one that should stop.
    Rival { epoch: u64 },
    /// The peer sweeps too, and this agent is to follow it.
    StandDown { epoch: u64 },
}

/// The thread ends when this is dropped.
pub(crate) struct PeerWatch {
    verdict: Arc<Mutex<Verdict>>,
    worker: Worker,
    _running: Sender<()>,
}

impl PeerWatch {
    /// `None` if the agent has no peer. `epoch` is its own.
    pub fn spawn(
        config: &Config,
        outputs: &Outputs<'_>,
        epoch: u64,
    ) -> Result<Option<PeerWatch>, Error> {
        let Some(of) = config
            .standby_of
            .clone()
            .filter(|_| outputs.store.is_some())
        else {
            return Ok(None);
        };
        let own_run = outputs.replica().map(|replica| replica.state().run);
        let verdict = Arc::new(Mutex::new(Verdict::Alone));
        let published = Arc::clone(&verdict);
        let (running, stop) = crossbeam_channel::bounded(0);
        let worker = Worker::spawn("peer-watch", move || {
            let mut rival_run = None;
            let mut logged = None;
            loop {
                let answer = match rival_run {
                    Some(run) => of.primary.state_as_rival(run, epoch, TIMEOUT),
                    None => of.primary.state(TIMEOUT),
                };
                match answer {
                    Ok(peer) => {
                        let verdict = judge(epoch, own_run, &peer);
                        rival_run = matches!(verdict, Verdict::Rival { .. }).then_some(peer.run);
                        *lock(&published) = verdict;
                        logged = None;
                    }
                    // This is usual after a takeover.
                    Err(Fault::Failed(_)) => *lock(&published) = Verdict::Alone,
                    Err(Fault::Refused(reason)) => {
                        if logged.as_ref() != Some(&reason) {
                            tracing::warn!("cannot tell whether {} sweeps too: {reason}", of.url);
                        }
                        logged = Some(reason);
                        *lock(&published) = Verdict::Alone;
                    }
                }
                if stop.recv_timeout(PERIOD) != Err(RecvTimeoutError::Timeout) {
                    return Ok(());
                }
            }
        })?;
        Ok(Some(PeerWatch {
            verdict,
            worker,
            _running: running,
        }))
    }

    pub fn verdict(&self) -> Result<Verdict, Error> {
        if self.worker.has_ended() {
            return Err(Error::Crashed(self.worker.name));
        }
        Ok(*lock(&self.verdict))
    }
}

/// The higher epoch wins. Of two agents under one epoch that would each stand down, the one that started
/// first wins, so that exactly one does. `own_run` is `None` if this agent does not listen, and so cannot be
/// followed.
fn judge(own_epoch: u64, own_run: Option<i64>, peer: &State) -> Verdict {
    // An agent whose --standby-of names itself has no rival.
    if !peer.leads || own_run == Some(peer.run) {
        return Verdict::Alone;
    }
    let peer_wins = match peer.epoch.cmp(&own_epoch) {
        Ordering::Greater => true,
        Ordering::Less => false,
        Ordering::Equal => !peer.yields || own_run.is_none_or(|own| peer.run < own),
    };
    if peer_wins {
        Verdict::StandDown { epoch: peer.epoch }
    } else {
        Verdict::Rival { epoch: peer.epoch }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sweeping(epoch: u64, run: i64, yields: bool) -> State {
        let mut state = State::default();
        state.leads = true;
        state.epoch = epoch;
        state.run = run;
        state.yields = yields;
        state
    }

    #[test]
    fn of_two_agents_that_name_each_other_exactly_one_stands_down() {
        for (first, second, first_stands_down) in [(1, 2, true), (2, 1, false), (1, 1, false)] {
            let verdicts = [
                judge(first, Some(10), &sweeping(second, 20, true)),
                judge(second, Some(20), &sweeping(first, 10, true)),
            ];
            let stands_down = verdicts.map(|verdict| matches!(verdict, Verdict::StandDown { .. }));
            assert_eq!(
                stands_down,
                [first_stands_down, !first_stands_down],
                "{first} and {second}"
            );
        }
    }

    #[test]
    fn a_peer_that_never_stands_down_wins_a_tie_but_not_with_a_lower_epoch() {
        assert_eq!(
            judge(1, Some(10), &sweeping(1, 20, false)),
            Verdict::StandDown { epoch: 1 }
        );
        assert_eq!(
            judge(1, Some(10), &sweeping(0, 20, false)),
            Verdict::Rival { epoch: 0 }
        );
        assert_eq!(judge(1, Some(10), &sweeping(1, 10, true)), Verdict::Alone);
        assert_eq!(judge(1, Some(10), &State::default()), Verdict::Alone);
    }
}
