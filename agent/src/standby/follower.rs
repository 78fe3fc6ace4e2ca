//! Copies the primary's sweeps: from its memory if the next one is there, and else from its store.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use mad_codec::Guid;
use model::{Ledger, Topology};
use store::{Reader, StoreError, Tables};

use super::{COPY, Shared, Standby, StandbyOf, failure_detector, newest_in};
use crate::service::Error;
use crate::service::outputs::Outputs;
use crate::service::storing::Store;
use crate::standby::replica::{Fault, Frame, Mark, Next};
use server::{Live, lock};

/// The tries at closing one gap from the primary's store. Then one long interval covers what is left.
const MOST_ROUNDS: u32 = 5;

/// A takeover leaves the new sweeper's ids a few behind the old one's. An agent that stands down waits for up
/// to this many sweeps until they have passed its own, so that both stores number the later sweeps alike.
const MOST_ID_LAG: u64 = 5;

/// How far an agent that has stood down has got with joining its primary.
#[derive(Clone, Copy)]
enum Rejoin {
    AwaitingState,
    /// The primary's sweeps up to this id are not to be taken.
    After(u64),
}

pub(super) struct Follower {
    of: StandbyOf,
    shared: Arc<Mutex<Shared>>,
    store: Store,
    tables: Tables,
    reader: Reader,
    live: Option<Arc<Live>>,
    /// Where files wait until all have come. Each follower has its own, as an earlier one may still be ending.
    copy: PathBuf,
    /// The nodes that this agent found, until the primary has been seen to have one of them.
    unmatched: Option<HashSet<Guid>>,
    /// The last frame that was taken in, as it came.
    last: Option<Frame>,
    rounds: u32,
    rejoin: Option<Rejoin>,
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Fault {
        match error {
            StoreError::NewerFormat { .. } => Fault::Refused(error.to_string()),
            _ => Fault::Failed(error.to_string()),
        }
    }
}

impl Follower {
    pub fn new(
        standby: &Standby<'_>,
        outputs: &Outputs<'_>,
        found: Arc<Topology>,
    ) -> Result<Follower, Error> {
        let nodes: HashSet<Guid> = found.nodes().iter().map(|node| node.guid).collect();
        Ok(Follower {
            of: standby.of.clone(),
            shared: Arc::clone(&standby.shared),
            store: standby.store.clone(),
            tables: outputs.tables.clone(),
            reader: Reader::open(standby.dir, Some(&standby.config.name))?,
            live: outputs
                .served
                .as_ref()
                .map(|served| Arc::clone(&served.live)),
            copy: standby
                .state
                .join(COPY)
                .join(Timestamp::now().as_microsecond().to_string()),
            // A port without a link finds only its own node.
            unmatched: (nodes.len() > 1).then_some(nodes),
            last: None,
            rounds: 0,
            rejoin: standby.has_stood_down.then_some(Rejoin::AwaitingState),
        })
    }

    pub fn run(mut self) -> Result<(), Error> {
        // What an earlier run left may be of another primary.
        _ = self.copy.parent().map(fs::remove_dir_all);
        let mut logged = None;
        let ended = loop {
            let shared = lock(&self.shared);
            let interval =
                Duration::from_micros(shared.heard.as_ref().map_or(0, |heard| heard.interval_us));
            let ended = shared.ended;
            let answers = shared.answers;
            drop(shared);
            match if answers && !ended {
                self.step()
            } else {
                Ok(false)
            } {
                _ if self.has_ended() => break Ok(()),
                Err(Fault::Refused(reason)) => break Err(self.of.refusal(reason)),
                Err(Fault::Failed(reason)) => {
                    if logged.as_ref() != Some(&reason) {
                        tracing::warn!("cannot copy from {}: {reason}", self.of.url);
                    }
                    logged = Some(reason);
                    std::thread::sleep(4 * failure_detector::pause(interval));
                }
                Ok(true) => logged = logged.filter(|_| self.rounds > 0),
                Ok(false) => std::thread::sleep(failure_detector::pause(interval)),
            }
        };
        self.discard_copy();
        ended
    }

    fn has_ended(&self) -> bool {
        lock(&self.shared).ended
    }

    fn discard_copy(&self) {
        // Usually there is none.
        _ = fs::remove_dir_all(&self.copy);
    }

    /// Says whether there was something to do.
    fn step(&mut self) -> Result<bool, Fault> {
        if let Some(nodes) = &self.unmatched {
            let Next::Frame(frame) = self.of.primary.next(None, None, true)? else {
                return Ok(false);
            };
            if !frame
                .sweep
                .topology
                .nodes()
                .iter()
                .any(|node| nodes.contains(&node.guid))
            {
                let reason = "its fabric has none of this one's nodes; check the URL and --fabric";
                return Err(Fault::Refused(reason.to_owned()));
            }
            self.unmatched = None;
        }
        if let Some(rejoin) = self.rejoin {
            return self.rejoin(rejoin);
        }
        let after = lock(&self.shared).newest.map(|newest| newest.started);
        match self
            .of
            .primary
            .next(after, self.last.as_ref(), self.rounds >= MOST_ROUNDS)?
        {
            Next::Nothing => Ok(false),
            Next::Frame(frame) => self.take(*frame).map(|()| true),
            Next::Gap => {
                self.rounds += 1;
                if !self.catch_up()? {
                    self.rounds = MOST_ROUNDS;
                }
                Ok(true)
            }
        }
    }

    /// Goes on from this agent's last sweep with one that the primary began later. One that overlapped it may
    /// have read a port earlier than this agent did, and its counters would seem to have been cleared.
    fn rejoin(&mut self, rejoin: Rejoin) -> Result<bool, Fault> {
        let shared = lock(&self.shared);
        let newest = shared.newest;
        let Some(begun) = shared.heard.as_ref().map(|heard| heard.sweep) else {
            return Ok(false);
        };
        drop(shared);
        let Rejoin::After(passed) = rejoin else {
            let own = newest.map_or(0, |newest| newest.sweep);
            let passed = if own <= begun + MOST_ID_LAG {
                own.max(begun)
            } else {
                begun
            };
            self.rejoin = Some(Rejoin::After(passed));
            return Ok(false);
        };
        if begun <= passed {
            return Ok(false);
        }
        let mut frame =
            match self
                .of
                .primary
                .next(newest.map(|newest| newest.started), None, true)?
            {
                Next::Frame(frame) if frame.sweep.info.id > passed => frame,
                _ => return Ok(false),
            };
        // Either agent may have seen these clears first, so this one may have counted some of what followed.
        for restart in &mut frame.sweep.restarts {
            restart.unknown |= restart.counters;
        }
        self.take(*frame)?;
        self.rejoin = None;
        Ok(true)
    }

    fn take(&mut self, frame: Frame) -> Result<(), Fault> {
        let mut shared = lock(&self.shared);
        let own = renumbered(&frame, self.last.as_ref(), shared.newest)
            .filter(|_| frame.sweep.info.epoch >= shared.epoch && !shared.ended)
            .ok_or_else(|| {
                Fault::Failed("ignoring sweeps that are no newer than this store's".to_owned())
            })?;
        if self
            .last
            .as_ref()
            .is_none_or(|last| last.sweep.readings.clock.run != frame.sweep.readings.clock.run)
        {
            let here = if own.sweep.info.id == frame.sweep.info.id {
                String::new()
            } else {
                format!(", here {}", own.sweep.info.id)
            };
            tracing::info!(
                "following {} from sweep {}{here}",
                self.of.url,
                frame.sweep.info.id
            );
        }
        let image = own.image(&mut shared.ledger);
        shared.topology = Some(Arc::clone(&image.topology));
        shared.newest = Some(Mark {
            sweep: image.info.id,
            started: image.info.started,
        });
        // Under the lock, so that it cannot come after this agent's own first sweep. The store sees to that
        // itself.
        for rows in own.rows {
            self.tables.append_rows(rows);
        }
        if let Some(live) = &self.live {
            live.push(&image);
        }
        drop(shared);
        self.store.append(&image);
        (self.last, self.rounds) = (Some(frame), 0);
        Ok(())
    }

    /// Takes what the primary's store has after this one's newest sweep. Says whether there was any.
    fn catch_up(&mut self) -> Result<bool, Fault> {
        self.store.with_writer(|writer| writer.commit())?;
        let primary = &self.of.primary;
        let before = newest_in(&self.reader)?;
        let ledger = match primary.copy(before, &self.copy, &|| !self.has_ended())? {
            Some(0) => return Ok(false),
            Some(_) => {
                let adopted = self
                    .store
                    .with_writer(|writer| writer.adopt(&self.copy).map(|_| writer.resume()));
                self.discard_copy();
                adopted?.ledger
            }
            None => {
                let Some(frame) = primary.bridge(before)? else {
                    return Ok(false);
                };
                // The store takes its own differences.
                let image = frame.image(&mut Ledger::default());
                self.store.with_writer(|writer| {
                    writer
                        .append(&image)
                        .and_then(|()| writer.commit())
                        .map(|()| writer.resume().ledger)
                })?
            }
        };
        let Some(stored) = newest_in(&self.reader)?.filter(|&stored| Some(stored) != before) else {
            return Ok(false);
        };
        tracing::info!(
            "copied the history of {} up to sweep {}",
            self.of.url,
            stored.sweep
        );
        let mut shared = lock(&self.shared);
        if shared
            .newest
            .is_none_or(|newest| newest.sweep < stored.sweep)
        {
            (shared.newest, shared.ledger) = (Some(stored), ledger);
        }
        Ok(true)
    }
}

/// `frame` as it is to follow `newest`, or `None` if it is stale. `last` is the frame that came before.
fn renumbered(frame: &Frame, last: Option<&Frame>, newest: Option<Mark>) -> Option<Frame> {
    let mut own = frame.clone();
    let Some(newest) = newest else {
        return Some(own);
    };
    let same_run =
        last.filter(|last| last.sweep.readings.clock.run == frame.sweep.readings.clock.run);
    // Within one run ids tell, whatever the wall clock does. Across runs they may start again.
    let is_new = match same_run {
        Some(last) => {
            frame.sweep.info.id > last.sweep.info.id
                && (frame.sweep.info.id > newest.sweep || newest.started == last.sweep.info.started)
        }
        None => frame.sweep.info.started > newest.started,
    };
    // A restarted primary finds the clears since its last commit again, and these have been counted.
    if last.is_some_and(|last| same_run.is_none() && last.sweep.info.started == newest.started) {
        own.sweep.restarts.clear();
    }
    own.sweep.info.id = frame.sweep.info.id.max(newest.sweep + 1);
    is_new.then_some(own)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::standby::replica::tests::frame;

    #[test]
    fn only_new_sweeps_are_taken_and_their_ids_always_rise() {
        // Each is a run, an id and a second.
        let id =
            |came: (i64, u64, i64), last: Option<(i64, u64, i64)>, (sweep, second): (u64, i64)| {
                let newest = Mark {
                    sweep,
                    started: Timestamp::from_second(second).unwrap(),
                };
                renumbered(&frame(came), last.map(frame).as_ref(), Some(newest))
                    .map(|own| own.sweep.info.id)
            };
        let last = Some((1, 7, 70));
        assert_eq!(id((1, 8, 80), last, (7, 70)), Some(8));
        assert_eq!(id((1, 7, 70), last, (7, 70)), None, "repeated");
        assert_eq!(id((1, 6, 60), last, (7, 70)), None, "stale");
        assert_eq!(id((1, 8, 80), last, (9, 90)), None, "copied meanwhile");
        assert_eq!(
            id((1, 7, 70), None, (7, 70)),
            None,
            "stored before a restart"
        );
        assert_eq!(id((0, 9, 60), last, (7, 70)), None, "of an earlier run");
        assert_eq!(
            id((1, 8, 10), last, (7, 70)),
            Some(8),
            "the clock was set back"
        );
        assert_eq!(
            id((2, 1, 80), last, (7, 70)),
            Some(8),
            "the ids start again"
        );
        assert_eq!(id((2, 2, 90), Some((2, 1, 80)), (8, 80)), Some(9));
    }
}
