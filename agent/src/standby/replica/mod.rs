//! What an agent serves to its standbys, and their side of it. `docs/standby.md` has the protocol.

mod frame;
mod history;
mod primary;
mod routes;
mod sections;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{HashMap, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use model::{LiveImage, PortKey, Restart};
use serde::{Deserialize, Serialize};
use store::Tables;

pub(crate) use frame::Frame;
pub(crate) use history::Mark;
pub(crate) use primary::{Fault, Primary};
use server::{ApiError, Hooks, LiveSettings, WriteMetrics, lock};

/// Of all that crosses the wire here. A standby refuses any other.
const FORMAT: u32 = 2;
/// Bounds every id, count and time from a primary, so that no sum of a few of them overflows.
const LARGEST: u64 = 1 << 60;
/// The port-samples that are kept for a standby, within these numbers of sweeps.
const KEPT_SAMPLES: usize = 1 << 16;
const KEPT_SWEEPS: (usize, usize) = (4, 256);
/// This long after a standby last asked, only the newest sweep is kept.
const INTEREST: Duration = Duration::from_secs(60);

/// Another sweeper says so each second. It counts as gone when it has not for this long.
const RIVAL_MEMORY: Duration = Duration::from_secs(5);

/// What an agent says of itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct State {
    format: u32,
    fabric: String,
    /// Differs between processes.
    pub run: i64,
    /// False while it follows another.
    pub leads: bool,
    /// Whether it would stand down for the agent that its own `--standby-of` names.
    #[serde(default)]
    pub yields: bool,
    pub epoch: u64,
    pub interval_us: u64,
    /// The highest id that it has given out.
    pub sweep: u64,
    /// Whether this process has finished a sweep.
    pub swept: bool,
    /// Rises while it discovers or sweeps, and at no other time.
    pub progress: u64,
}

/// What follows a sweep.
pub(crate) enum Next {
    Frame(Box<Frame>),
    Nothing,
    /// Its successor has left memory, or it was not one of this process's.
    Gap,
}

#[derive(Default)]
struct Recent {
    /// Oldest first, each with the sweep before it.
    frames: VecDeque<(Option<Mark>, Frame)>,
    /// Each kind of restart of each port, and the start of the last sweep that had it.
    restarts: HashMap<(PortKey, u64, u64), (Timestamp, Restart)>,
    asked_at: Option<Instant>,
}

pub struct Replica {
    fabric: String,
    store: Option<PathBuf>,
    tables: Tables,
    state: Mutex<State>,
    // The sweep's thread touches only the first two of these.
    sweep: AtomicU64,
    progress: AtomicU64,
    swept: AtomicBool,
    recent: Mutex<Recent>,
    commit_wanted: AtomicBool,
    /// The epoch of another agent that sweeps this fabric, and when it last said so.
    rival: Mutex<Option<(u64, Instant)>>,
}

impl Replica {
    pub fn new(
        LiveSettings {
            fabric,
            store,
            tables,
            ..
        }: &LiveSettings,
    ) -> Replica {
        let run = Timestamp::now().as_microsecond();
        Replica {
            fabric: fabric.clone(),
            store: store.clone(),
            tables: tables.clone(),
            state: Mutex::new(State {
                format: FORMAT,
                fabric: fabric.clone(),
                run,
                ..State::default()
            }),
            sweep: AtomicU64::default(),
            progress: AtomicU64::default(),
            swept: AtomicBool::default(),
            recent: Mutex::default(),
            commit_wanted: AtomicBool::default(),
            rival: Mutex::default(),
        }
    }

    /// What this agent adds to its server.
    pub fn hooks(self: &Arc<Replica>, metrics: WriteMetrics) -> Hooks {
        let replica = Arc::clone(self);
        Hooks {
            metrics,
            health: Arc::new(move || replica.health()),
            routes: routes::routes(Arc::clone(self)),
        }
    }

    /// From now on this agent is the one that sweeps.
    pub fn lead(&self, epoch: u64, next_sweep: u64, interval: Duration, yields: bool) {
        self.sweep.store(next_sweep.saturating_sub(1), Relaxed);
        let mut state = lock(&self.state);
        (state.leads, state.epoch, state.interval_us) = (true, epoch, interval.as_micros() as u64);
        state.yields = yields;
    }

    /// From now on this agent follows another. Call it after the last [`Self::push`].
    pub fn stand_down(&self) {
        lock(&self.state).leads = false;
        *lock(&self.recent) = Recent::default();
    }

    /// Shows that a sweep, or with 0 a discovery, is getting on. It never waits.
    pub fn beat(&self, sweep: u64) {
        self.sweep.fetch_max(sweep, Relaxed);
        self.progress.fetch_add(1, Relaxed);
    }

    /// Takes one of this agent's own sweeps.
    pub fn push(&self, image: &LiveImage) {
        let started = image.info.started;
        let recent = &mut *lock(&self.recent);
        let before = recent.frames.back().map(|(_, frame)| frame);
        let mut frame = Frame::new(image.raw(), Arc::clone(&image.groups));
        if let Some(same) = before.filter(|before| {
            Arc::ptr_eq(&before.groups, &image.groups)
                && Arc::ptr_eq(&before.sweep.topology, &image.topology)
        }) {
            frame.topology_since = same.topology_since;
        }
        recent.frames.push_back((before.map(Frame::mark), frame));
        let kept = if recent.asked_at.is_some_and(|at| at.elapsed() < INTEREST) {
            (KEPT_SAMPLES / image.topology.len().max(1)).clamp(KEPT_SWEEPS.0, KEPT_SWEEPS.1)
        } else {
            1
        };
        recent
            .frames
            .drain(..recent.frames.len().saturating_sub(kept));
        let noted = |each: &Restart| {
            (
                (each.key, each.counters.0, each.unknown.0),
                (started, *each),
            )
        };
        recent.restarts.extend(image.restarts.iter().map(noted));
        self.swept.store(true, Relaxed);
    }

    /// True, once, when a standby waits for the store's next commit.
    pub fn wants_commit(&self) -> bool {
        self.commit_wanted.swap(false, Relaxed)
    }

    /// Only a client that can read this agent's state knows its `run`. A web page cannot.
    fn note_rival(&self, run: i64, epoch: u64) {
        if run == lock(&self.state).run {
            *lock(&self.rival) = Some((epoch, Instant::now()));
        }
    }

    /// The epoch of another agent that has lately said that it sweeps this fabric too.
    pub fn rival_epoch(&self) -> Option<u64> {
        lock(&self.rival)
            .filter(|(_, at)| at.elapsed() < RIVAL_MEMORY)
            .map(|(epoch, _)| epoch)
    }

    /// Of two sweepers, the one that should give way is not healthy.
    fn health(&self) -> Result<(), ApiError> {
        let state = self.state();
        match self.rival_epoch() {
            Some(epoch) if state.leads && epoch >= state.epoch => Err(ApiError::new(
                "superseded",
                format!(
                    "another agent sweeps this fabric too, under epoch {epoch}; see the agent's log"
                ),
            )),
            _ => Ok(()),
        }
    }

    pub(crate) fn state(&self) -> State {
        let sweep = self.sweep.load(Relaxed);
        let progress = self.progress.load(Relaxed);
        State {
            sweep,
            progress,
            swept: self.swept.load(Relaxed),
            ..lock(&self.state).clone()
        }
    }

    /// The sweep after the one that started at `after`. With `skip`, the newest stands in for a gap, and
    /// carries the restarts of those that it passes over.
    fn next(&self, after: Option<Timestamp>, skip: bool) -> Next {
        let mut recent = lock(&self.recent);
        recent.asked_at = Some(Instant::now());
        let successor = recent
            .frames
            .iter()
            .find(|(before, _)| before.is_some_and(|before| Some(before.started) == after));
        let (before, mut frame) = match (successor, recent.frames.back()) {
            (Some((before, frame)), _) => (*before, frame.clone()),
            (_, None) => return Next::Nothing,
            (_, Some((_, newest))) if Some(newest.sweep.info.started) == after => {
                return Next::Nothing;
            }
            (_, Some((_, newest))) if skip => {
                let missed = recent
                    .restarts
                    .values()
                    .filter(|(at, _)| after.is_some_and(|after| *at > after));
                let mut frame = newest.clone();
                frame.sweep.restarts = missed.map(|(_, restart)| *restart).collect();
                (None, frame)
            }
            _ => return Next::Gap,
        };
        drop(recent);
        frame.rows = self
            .tables
            .rows_for_standby(before.map(|before| before.sweep), frame.sweep.info.id);
        Next::Frame(frame.into())
    }
}
