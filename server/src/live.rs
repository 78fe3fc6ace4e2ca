//! What a running agent knows: its latest images, the frozen ones, and the running totals.

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use analyzers::Totals;
use analyzers::diagnose::Snapshot;
use analyzers::phy::SharedLatest;
use analyzers::query::{Call, FreezeId, Mode, Origin, Pick, Request, SweepSummary};
use arrow::array::RecordBatch;
use jiff::Timestamp;
use model::table::Table;
use model::{At, Image, LiveImage, Readings, notes};
use store::{Reader, StoreError, Tables, state_dir};

use super::archive::staleness;
use super::history::{Found, History};
use super::kept_image::KeptImage;
use super::leases::{DEFAULT_LEASE, Lease, Leases};
use super::questions::pa::answer_stored;
use super::step::step;
use super::{ApiError, Archive, Holdings, Watcher, lock, token, totals};

/// The totals are saved with the readings that they reach to, so a crash loses nothing that the
/// hardware still holds, and this can be long.
const SAVE_EVERY: Duration = Duration::from_secs(600);
/// Sweeps have stopped when three periods and this much have passed without one.
const GRACE: Duration = Duration::from_secs(10);

/// What one answer may read from the store, on a core that the sweep may have to share.
const MOST_SWEEPS: usize = 100_000;
const MOST_PORT_SAMPLES: usize = 100_000_000;

#[derive(Clone)]
pub struct LiveSettings {
    pub fabric: String,
    /// Has the older images, and keeps the totals between runs.
    pub store: Option<PathBuf>,
    /// How many stay in memory.
    pub images: usize,
    /// The rows of the declared tables that the agent has made.
    pub tables: Tables,
    pub watcher: Watcher,
    pub phy: SharedLatest,
}

impl Default for LiveSettings {
    fn default() -> LiveSettings {
        LiveSettings {
            fabric: "default".to_owned(),
            store: None,
            images: 10,
            tables: Tables::default(),
            watcher: Watcher::default(),
            phy: SharedLatest::default(),
        }
    }
}

struct Account {
    totals: Totals,
    /// The last image that went into the totals, whose rows they have.
    image: Option<Arc<Image>>,
    saved_at: Option<Instant>,
}

pub struct Live {
    pub(super) watcher: Watcher,
    history: History,
    phy: SharedLatest,
    leases: Mutex<Leases<Arc<KeptImage>>>,
    account: Mutex<Account>,
    totals_file: Option<PathBuf>,
    /// When the last image came, and how long the next may take.
    pulse: Mutex<Option<(Instant, Duration)>>,
}

impl Live {
    /// Resumes the totals that are saved in the store. Open the store's writer first: its lock is theirs too.
    pub fn new(settings: LiveSettings) -> Result<Live, ApiError> {
        let totals_file = settings
            .store
            .as_ref()
            .map(|dir| state_dir(dir, &settings.fabric).join("totals"));
        let totals = totals_file
            .as_deref()
            .map(totals::load)
            .transpose()?
            .unwrap_or_default();
        Ok(Live {
            history: History::new(&settings),
            watcher: settings.watcher,
            phy: settings.phy.clone(),
            leases: Mutex::new(Leases::new()),
            account: Mutex::new(Account {
                totals,
                image: None,
                saved_at: None,
            }),
            totals_file,
            pulse: Mutex::new(None),
        })
    }

    /// Takes a sweep's image. This can wait for a query or for the disk, so it is not for the sweep's thread.
    pub fn push(&self, image: &LiveImage) {
        let now = Instant::now();
        let period = image.info.period_us.max(image.info.duration_us);
        let held = Arc::new(KeptImage::new(
            image,
            &image.readings,
            self.history.newest().as_deref(),
        ));
        let summary = SweepSummary::of(image);
        let mut account = lock(&self.account);
        account.totals.add(image);
        account.image = Some(Arc::clone(&held.image));
        self.history.push(held, summary);
        *lock(&self.pulse) = Some((
            now,
            Duration::from_micros(period.unsigned_abs()) * 3 + GRACE,
        ));
        lock(&self.leases).expire(now);
        if account.saved_at.is_none_or(|at| now > at + SAVE_EVERY) {
            self.write(&mut account)
                .unwrap_or_else(|error| tracing::warn!("{error}"));
        }
    }

    pub(super) fn phy(&self) -> &SharedLatest {
        &self.phy
    }

    pub(super) fn summaries(&self) -> Vec<SweepSummary> {
        self.history.summaries()
    }

    /// Saves the totals. Call it after the last `push`.
    pub fn save(&self) -> Result<(), ApiError> {
        self.write(&mut lock(&self.account))
    }

    fn write(&self, account: &mut Account) -> Result<(), ApiError> {
        account.saved_at = Some(Instant::now());
        self.totals_file
            .as_ref()
            .map_or(Ok(()), |file| totals::save(file, &account.totals))
    }

    /// True, once, when a query is waiting for sweeps that have left memory and that the store has not
    /// committed. The store's thread is to ask after each image, and then commit.
    pub fn wants_commit(&self) -> bool {
        self.history.commit_wanted.swap(false, Ordering::Relaxed)
    }

    pub(super) fn health(&self) -> Result<(), ApiError> {
        match lock(&self.pulse).map(|(at, patience)| (at.elapsed(), patience)) {
            None => Err(ApiError::not_ready()),
            Some((age, patience)) if age > patience => Err(ApiError::new(
                "stalled",
                format!(
                    "the last sweep ended {} s ago; see the agent's log",
                    age.as_secs()
                ),
            )),
            Some(_) => Ok(()),
        }
    }

    fn find(&self, at: At) -> Result<Found, ApiError> {
        let frozen = lock(&self.leases).find(|hold| at == At::Sweep(hold.sweep));
        frozen.map_or_else(|| self.history.find(at), |held| Ok(Found::InMemory(held)))
    }

    /// The image that `pick` means, with the notes on how it differs from what was asked for.
    fn pick(&self, pick: Pick) -> Result<(Found, Vec<String>), ApiError> {
        let mut notes = Vec::new();
        let mut found = match pick.from {
            Origin::Frozen(id) => {
                Found::InMemory(lock(&self.leases).renew(id, Instant::now())?.image)
            }
            Origin::At(at) => {
                let found = self.find(at)?;
                notes.extend(staleness(at, found.info()));
                found
            }
        };
        if pick.step != 0 {
            let landing = step(self, found.info(), pick.step)?;
            found = self.find(landing.at)?;
            notes.extend(landing.note);
        }
        Ok((found, notes))
    }

    pub(super) fn call(&self, call: &Call) -> Result<RecordBatch, ApiError> {
        let renew = |id: FreezeId| lock(&self.leases).renew(id, Instant::now());
        match *call {
            Call::Ask(ref request, _) if request.mode() == Some(Mode::Totals) => {
                let account = lock(&self.account);
                Ok(request.answer_from(
                    account.image.as_ref().ok_or_else(ApiError::not_ready)?,
                    &account.totals,
                )?)
            }
            Call::Ask(ref request, pick) => {
                let (found, notes) = self.pick(pick)?;
                let rows = match found {
                    Found::InMemory(held) => held.answer(request)?,
                    Found::OnDisk(found) => answer_stored(&found.0, request, &found.1)?,
                };
                Ok(notes::add(rows, notes))
            }
            Call::Clear(ref request) => self.clear(request),
            Call::Freeze { pick, lease } => {
                let id = token::random()
                    .map(FreezeId)
                    .map_err(|error| ApiError::failed(format!("cannot make an id: {error}")))?;
                let (found, notes) = self.pick(pick)?;
                let held = whole(found)?;
                let lease = lease.map_or(DEFAULT_LEASE, |lease| lease.unsigned_abs());
                let hold =
                    lock(&self.leases).hold(id, held.image.info.id, held, lease, Instant::now())?;
                Ok(notes::add(receipt(id, &hold), notes))
            }
            Call::Renew(id) => Ok(receipt(id, &renew(id)?)),
            Call::Release(id) => Ok(receipt(
                id,
                &lock(&self.leases).release(id, Instant::now())?,
            )),
            Call::Move(id, pick) => {
                renew(id)?;
                let (found, notes) = self.pick(pick)?;
                let held = whole(found)?;
                // The hold may have been released while the image was read.
                let mut leases = lock(&self.leases);
                let now = Instant::now();
                let lease = leases.renew(id, now)?.lease;
                let hold = leases.hold(id, held.image.info.id, held, lease, now)?;
                Ok(notes::add(receipt(id, &hold), notes))
            }
        }
    }

    fn clear(&self, request: &Request) -> Result<RecordBatch, ApiError> {
        let account = &mut *lock(&self.account);
        let done = request.clear(
            account.image.as_ref().ok_or_else(ApiError::not_ready)?,
            &mut account.totals,
        )?;
        self.write(account).map_err(|error| {
            ApiError::failed(format!("cleared, but a restart may undo it: {error}"))
        })?;
        Ok(done)
    }
}

impl Archive for Live {
    fn fabric(&self) -> &str {
        &self.history.fabric
    }

    fn live(&self) -> Option<&Live> {
        Some(self)
    }

    fn store_dir(&self) -> Option<&Path> {
        self.history.store.as_deref()
    }

    fn store(&self) -> Result<Option<Arc<Reader>>, ApiError> {
        match self.store_dir() {
            Some(dir) => Ok(self.history.reader(dir)?.map(Arc::new)),
            None => Ok(None),
        }
    }

    fn image(&self, at: At) -> Result<Arc<Image>, ApiError> {
        Ok(match self.find(at)? {
            Found::InMemory(held) => Arc::clone(&held.image),
            Found::OnDisk(found) => Arc::new(found.1),
        })
    }

    fn newest_start(&self) -> Result<Timestamp, ApiError> {
        Ok(self.image(At::NEWEST)?.info.started)
    }

    fn read_limit(&self) -> Result<usize, ApiError> {
        let ports = self.image(At::NEWEST)?.topology.len();
        Ok(MOST_SWEEPS.min(MOST_PORT_SAMPLES / ports.max(1)))
    }

    fn detector(&self) -> Result<Arc<Snapshot>, ApiError> {
        Ok(self.watcher.snapshot())
    }

    fn starts(&self, since: Timestamp, until: Timestamp) -> Result<Vec<Timestamp>, ApiError> {
        self.history.starts(since, until)
    }

    fn holdings(&self, since: Timestamp, until: Timestamp) -> Result<Holdings, ApiError> {
        self.history.holdings(since, until)
    }
}

/// An image with all that any query needs, so that it can outlive the store's files.
fn whole(found: Found) -> Result<Arc<KeptImage>, ApiError> {
    let (reader, image) = match found {
        Found::InMemory(held) => return Ok(held),
        Found::OnDisk(found) => *found,
    };
    let readings = match reader.readings(&image) {
        Err(StoreError::NoReadings(_)) => Readings::default(),
        readings => readings?,
    };
    Ok(Arc::new(KeptImage::new(&image, &readings, None)))
}

fn receipt(id: FreezeId, hold: &Lease<Arc<KeptImage>>) -> RecordBatch {
    Table::new(&[()])
        .column("frozen", |_| id.to_string())
        .column("sweep", |_| hold.sweep as i64)
        .column("ts", |_| hold.image.image.info.started)
        .column("lease_us", |_| hold.lease.as_micros() as i64)
        .finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_needs_a_recent_sweep() {
        let live = Live::new(LiveSettings::default()).unwrap();
        let health = |pulse| {
            *lock(&live.pulse) = pulse;
            live.health().map_err(|error| error.code)
        };
        let earlier = Instant::now() - Duration::from_secs(1);
        assert_eq!(health(None), Err("not_ready".to_owned()));
        assert_eq!(health(Some((earlier, Duration::MAX))), Ok(()));
        assert_eq!(
            health(Some((earlier, Duration::ZERO))),
            Err("stalled".to_owned())
        );
    }
}
