//! Standing by for another agent. `docs/standby.md` gives the rules.
//!
//! One thread watches for the primary's silence, and another copies its sweeps. Either may hang on the
//! network, so the sweep's thread, which meanwhile keeps the topology true, takes over without them.
//! Once it sweeps, a third watches the former primary, so that the agent can stand down again.

mod failure_detector;
mod follower;
mod peer_watch;
pub mod replica;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use model::{Ledger, RawSweep, Topology};
use store::{Reader, Resume, StoreError, state_dir};

use crate::service::outputs::Outputs;
use crate::service::port::Port;
use crate::service::storing::Store;
use crate::service::term::Term;
use crate::service::worker::Worker;
use crate::service::{Config, Error};
use crate::standby::replica::{Fault, Mark, Primary, State};
use crate::{MILLISECOND, Nanos};
use failure_detector::FailureDetector;
use follower::Follower;
pub(crate) use peer_watch::{PeerWatch, Verdict};
use server::{ApiError, lock};

/// For the one request that precedes the discovery.
const GREETING: Duration = Duration::from_secs(2);
/// How often the sweep's thread looks whether to take over.
const GLANCE: Nanos = 20 * MILLISECOND;

#[derive(Clone)]
pub struct StandbyOf {
    url: String,
    primary: Arc<Primary>,
}

impl StandbyOf {
    pub fn new(url: &str, token_file: Option<&Path>, fabric: &str) -> Result<StandbyOf, ApiError> {
        Ok(StandbyOf {
            url: url.to_owned(),
            primary: Primary::new(url, token_file, fabric)?.into(),
        })
    }

    fn refusal(&self, reason: String) -> Error {
        Error::Standby {
            url: self.url.clone(),
            reason,
        }
    }
}

/// What the three threads share.
struct Shared {
    /// The last word of a primary that is to be followed.
    heard: Option<State>,
    /// Whether that was the answer to the latest request.
    answers: bool,
    silent: bool,
    /// The highest seen.
    epoch: u64,
    /// The newest sweep that has been taken in, and the readings up to it.
    newest: Option<Mark>,
    ledger: Ledger,
    /// The primary's, which has the links and nodes that went before this agent started.
    topology: Option<Arc<Topology>>,
    /// From here on the other two touch nothing.
    ended: bool,
}

impl Shared {
    fn new(epoch: u64, newest: Option<Mark>, ledger: Ledger) -> Arc<Mutex<Shared>> {
        Arc::new(Mutex::new(Shared {
            heard: None,
            answers: false,
            silent: false,
            epoch,
            newest,
            ledger,
            topology: None,
            ended: false,
        }))
    }
}

pub(crate) enum Role<'a> {
    Lead(Term),
    Follow(Box<Standby<'a>>),
}

impl<'a> Role<'a> {
    /// Also returns the baselines for the sweeper. A standby's would be stale by the time that it sweeps.
    pub fn choose(
        config: &'a Config,
        outputs: &Outputs<'_>,
        resume: Resume,
    ) -> Result<(Role<'a>, Ledger), Error> {
        let Resume {
            next_sweep,
            epoch,
            ledger,
            ..
        } = resume;
        let lead = |epoch: u64| Role::Lead(Term::begin(config, outputs, next_sweep, epoch));
        let (Some(of), Some(dir), Some(store)) =
            (&config.standby_of, &config.store, outputs.store.clone())
        else {
            return Ok((lead(epoch), ledger));
        };
        let leader = match of.primary.state(GREETING) {
            Err(Fault::Refused(reason)) => return Err(of.refusal(reason)),
            answer => answer.ok().filter(|state| state.leads),
        };
        let reader = Reader::open(dir, Some(&config.name))?;
        let state = state_dir(dir, &config.name);
        let own_epoch = fs::read_to_string(state.join(OWN_EPOCH))
            .ok()
            .and_then(|text| text.trim().parse().ok());
        if let Some(own) =
            own_epoch.filter(|&own| own >= epoch && leader.as_ref().is_none_or(|it| it.epoch < own))
        {
            tracing::info!("going on under epoch {own}, which this agent began when it took over");
            leader.inspect(|it| {
                tracing::warn!("{}", failure_detector::superseded(&of.url, it.epoch))
            });
            return Ok((lead(own), ledger));
        }
        let newest = newest_in(&reader)?;
        let shared = Shared::new(epoch, newest, ledger);
        let standby = Standby {
            config,
            of,
            store,
            dir,
            state,
            next_sweep,
            shared,
            has_stood_down: false,
        };
        Ok((Role::Follow(standby.into()), Ledger::default()))
    }

    /// Ends this agent's term in favour of its peer, which sweeps under `epoch`. `last` is this agent's last
    /// sweep. `None` if the agent is stopped meanwhile.
    pub fn stand_down(
        config: &'a Config,
        port: &mut Port<'_>,
        outputs: &mut Outputs<'_>,
        epoch: u64,
        last: Option<&RawSweep>,
    ) -> Result<Option<Role<'a>>, Error> {
        let (Some(of), Some(dir), Some(store)) =
            (&config.standby_of, &config.store, outputs.store.clone())
        else {
            unreachable!("only an agent with a peer and a store watches that peer");
        };
        tracing::warn!(
            "two agents sweep this fabric; standing down for {}, under epoch {epoch}",
            of.url
        );
        let state = state_dir(dir, &config.name);
        // If the note stays, a restarted agent sweeps until it has reached its peer again.
        _ = fs::remove_file(state.join(OWN_EPOCH));

        // This agent's own sweeps must all be in the store and the history before any of the peer's.
        let ending = outputs.stop_exporting();
        let mut until = 0;
        while !(outputs.is_drained() && ending.iter().all(Worker::has_ended)) {
            let Some(now) = port.idle(until)? else {
                return Ok(None);
            };
            until = now + GLANCE;
            outputs.check()?;
        }
        for error in ending
            .iter()
            .filter_map(|worker| worker.wait(Instant::now()).err())
        {
            tracing::warn!("{error}");
        }
        outputs.metrics().withdraw();
        if let Some(replica) = outputs.replica() {
            replica.stand_down();
        }
        if let Err(error) = store.with_writer(|writer| writer.commit()) {
            tracing::error!("{error}; what is stored next will cover the gap");
        }

        let Resume {
            next_sweep, ledger, ..
        } = store.with_writer(|writer| Ok(writer.resume()))?;
        let stored = newest_in(&Reader::open(dir, Some(&config.name))?)?;
        let swept = last.map(|last| Mark {
            sweep: last.info.id,
            started: last.info.started,
        });
        let newest = stored
            .into_iter()
            .chain(swept)
            .max_by_key(|mark| mark.sweep);
        let shared = Shared::new(epoch, newest, ledger);
        let standby = Standby {
            config,
            of,
            store,
            dir,
            state,
            next_sweep,
            shared,
            has_stood_down: true,
        };
        Ok(Some(Role::Follow(standby.into())))
    }

    /// `None` if the agent is stopped before it is to sweep.
    pub fn await_term(
        self,
        port: &mut Port<'_>,
        outputs: &Outputs<'_>,
        topology: Arc<Topology>,
    ) -> Result<Option<Term>, Error> {
        match self {
            Role::Lead(term) => Ok(Some(term)),
            Role::Follow(standby) => standby.follow(port, outputs, topology),
        }
    }
}

/// Under the store's `_state`: the epoch that this agent began, and where the primary's files arrive.
const OWN_EPOCH: &str = "own-epoch";
const COPY: &str = "copy";

fn newest_in(reader: &Reader) -> Result<Option<Mark>, StoreError> {
    Ok(reader.extent()?.map(|extent| Mark {
        sweep: extent.last_sweep,
        started: extent.until,
    }))
}

pub(crate) struct Standby<'a> {
    config: &'a Config,
    of: &'a StandbyOf,
    store: Store,
    dir: &'a Path,
    state: PathBuf,
    /// Past every id that this store may have seen before a crash.
    next_sweep: u64,
    shared: Arc<Mutex<Shared>>,
    /// Whether this agent swept beside the primary until just now.
    has_stood_down: bool,
}

impl Standby<'_> {
    fn follow(
        &self,
        port: &mut Port<'_>,
        outputs: &Outputs<'_>,
        topology: Arc<Topology>,
    ) -> Result<Option<Term>, Error> {
        tracing::info!("standing by for {}", self.of.url);
        let failure_detector = FailureDetector::new(
            Duration::from_nanos(self.config.sweep.interval),
            Instant::now(),
        );
        let of = self.of.clone();
        let shared = Arc::clone(&self.shared);
        let follower = Follower::new(self, outputs, topology)?;
        let workers = [
            Worker::spawn("failure_detector", move || {
                failure_detector.keep(&of, &shared)
            })?,
            Worker::spawn("follower", move || follower.run())?,
        ];
        let mut until = 0;
        while let Some(now) = port.idle(until)? {
            until = now + GLANCE;
            outputs.check()?;
            workers
                .iter()
                .filter(|worker| worker.has_ended())
                .try_for_each(|ended| ended.wait(Instant::now()))?;
            if port.is_linked() && lock(&self.shared).silent {
                return Ok(Some(self.take_over(outputs)));
            }
        }
        Ok(None)
    }

    fn take_over(&self, outputs: &Outputs<'_>) -> Term {
        let mut shared = lock(&self.shared);
        shared.ended = true;
        let after = |heard: &State| {
            heard
                .sweep
                .max(shared.newest.map_or(0, |newest| newest.sweep))
                + 1
        };
        let first = shared.heard.as_ref().map_or(self.next_sweep, after);
        let epoch = shared.epoch + 1;
        tracing::warn!(
            "{} has fallen silent; taking over with sweep {first}, under epoch {epoch}",
            self.of.url
        );
        // Without the note, a restart takes over anew.
        if let Err(error) = fs::write(self.state.join(OWN_EPOCH), format!("{epoch}\n")) {
            tracing::warn!(
                "cannot note the takeover in {}: {error}",
                self.state.display()
            );
        }
        let mut term = Term::begin(self.config, outputs, first, epoch);
        term.inherited = Some(std::mem::take(&mut shared.ledger).into());
        term.inherited_topology = shared.topology.take();
        term
    }
}

impl Drop for Standby<'_> {
    fn drop(&mut self) {
        lock(&self.shared).ended = true;
    }
}
