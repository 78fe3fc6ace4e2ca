//! Finds an image in memory, or else in the store, so that nobody need know which has it.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use analyzers::query::{QueryError, SweepSummary};
use jiff::{SignedDuration, Timestamp};
use model::{At, Image, SweepInfo};
use store::{Reader, StoreError};

use super::kept_image::KeptImage;
use super::{ApiError, Holdings, LiveSettings, lock};

const COMMIT_WAIT: Duration = Duration::from_secs(10);
/// The sweeps whose summary is remembered after their image has left memory.
const MOST_SUMMARIES: usize = 100_000;

pub(super) enum Found {
    InMemory(Arc<KeptImage>),
    OnDisk(Box<(Reader, Image)>),
}

impl Found {
    pub fn info(&self) -> &SweepInfo {
        match self {
            Found::InMemory(held) => &held.image.info,
            Found::OnDisk(found) => &found.1.info,
        }
    }
}

#[derive(Default)]
struct Ring {
    /// Newest first.
    images: VecDeque<Arc<KeptImage>>,
    /// The last sweep that left.
    evicted: Option<u64>,
    /// Oldest first.
    summaries: VecDeque<SweepSummary>,
}

pub(super) struct History {
    ring: Mutex<Ring>,
    capacity: usize,
    pub store: Option<PathBuf>,
    pub fabric: String,
    pub commit_wanted: AtomicBool,
}

impl History {
    pub fn new(settings: &LiveSettings) -> History {
        History {
            ring: Mutex::default(),
            capacity: settings.images.max(1),
            store: settings.store.clone(),
            fabric: settings.fabric.clone(),
            commit_wanted: AtomicBool::new(false),
        }
    }

    pub fn newest(&self) -> Option<Arc<KeptImage>> {
        lock(&self.ring).images.front().cloned()
    }

    pub fn push(&self, held: Arc<KeptImage>, summary: SweepSummary) {
        let mut ring = lock(&self.ring);
        if ring.summaries.len() == MOST_SUMMARIES {
            ring.summaries.pop_front();
        }
        ring.summaries.push_back(summary);
        ring.images.push_front(held);
        if ring.images.len() > self.capacity {
            ring.evicted = ring.images.pop_back().map(|held| held.image.info.id);
        }
    }

    pub fn find(&self, asked: At) -> Result<Found, ApiError> {
        let at = asked.time(Timestamp::now()).map_or(asked, At::Time);
        let ring = lock(&self.ring);
        let (Some(newest), Some(oldest)) = (ring.images.front(), ring.images.back()) else {
            return Err(ApiError::not_ready());
        };
        let is_wanted = |(back, held): &(u64, &Arc<KeptImage>)| match at {
            At::Sweep(id) => held.image.info.id == id,
            At::Time(time) => held.image.info.started <= time,
            _ => at == At::Back(*back),
        };
        if let Some((_, held)) = (0..).zip(&ring.images).find(is_wanted) {
            return Ok(Found::InMemory(Arc::clone(held)));
        }
        let oldest = oldest.image.info.clone();
        let newest = newest.image.info.id;
        let in_memory = ring.images.len() as u64;
        let evicted = ring.evicted;
        drop(ring);

        let missing = |more: &str| {
            let message = format!(
                "the agent has no image at {asked}; it has sweeps {} to {newest} in memory{more}",
                oldest.id
            );
            ApiError::from(QueryError::UnknownImage(message))
        };
        let Some(dir) = &self.store else {
            return Err(missing(", and would keep more with --store"));
        };
        self.await_commit(dir, at, &oldest, evicted)?;
        let Some(reader) = self.reader(dir)? else {
            return Err(missing(", and none in its store"));
        };
        let image = match at {
            At::Back(count) => before(&reader, &oldest, count - in_memory),
            _ => reader.image(at, Timestamp::now()),
        };
        match image {
            Err(StoreError::NoImage { holds, .. }) => {
                Err(missing(&format!("; as for its store, {holds}")))
            }
            image => Ok(Found::OnDisk(Box::new((reader, image?)))),
        }
    }

    /// `None` if the store does not have the fabric.
    pub fn reader(&self, dir: &Path) -> Result<Option<Reader>, StoreError> {
        match Reader::open(dir, Some(&self.fabric)) {
            Err(StoreError::NoStore(_) | StoreError::NoFabric { .. }) => Ok(None),
            reader => reader.map(Some),
        }
    }

    /// This run's latest sweeps, oldest first.
    pub fn summaries(&self) -> Vec<SweepSummary> {
        Vec::from(lock(&self.ring).summaries.clone())
    }

    /// When each sweep from `since` to `until` started: first by the store, and then by this run's memory.
    pub fn starts(&self, since: Timestamp, until: Timestamp) -> Result<Vec<Timestamp>, ApiError> {
        let mut own = Vec::from_iter(lock(&self.ring).summaries.iter().map(|of| of.started));
        let oldest = own.first().copied().unwrap_or(Timestamp::MAX);
        own.retain(|start| (since..=until).contains(start));
        let mut starts = Vec::new();
        if let Some(dir) = self.store.as_ref().filter(|_| since < oldest)
            && let Some(reader) = self.reader(dir)?
        {
            let index = reader.index(since, until.min(oldest))?.into_iter();
            starts.extend(
                index
                    .map(|(_, start)| start)
                    .filter(|&start| start < oldest),
            );
        }
        starts.extend(own);
        Ok(starts)
    }

    /// The images in memory, oldest first, and the store if the span begins before them.
    pub fn holdings(&self, since: Timestamp, until: Timestamp) -> Result<Holdings, ApiError> {
        let ring = lock(&self.ring);
        let images: Vec<_> = ring
            .images
            .iter()
            .rev()
            .map(|held| Arc::clone(&held.image))
            .collect();
        let evicted = ring.evicted;
        drop(ring);
        let oldest = &images.first().ok_or_else(ApiError::not_ready)?.info;
        let reaches_back = oldest.started.duration_since(since)
            > SignedDuration::from_micros(oldest.period_us / 2);
        let Some(dir) = self.store.as_ref().filter(|_| reaches_back) else {
            return Ok(Holdings {
                store: None,
                in_memory: images,
            });
        };
        self.await_commit(dir, At::Time(until), oldest, evicted)?;
        Ok(Holdings {
            store: self.reader(dir)?.map(Arc::new),
            in_memory: images,
        })
    }

    /// Fast sweeps leave memory before the store's next commit. If `at` may be among them, this asks for
    /// that commit now, and waits for it.
    fn await_commit(
        &self,
        dir: &Path,
        at: At,
        oldest: &SweepInfo,
        evicted: Option<u64>,
    ) -> Result<(), ApiError> {
        let Some(evicted) = evicted else {
            return Ok(());
        };
        let deadline = Instant::now() + COMMIT_WAIT;
        loop {
            let extent = self
                .reader(dir)?
                .map_or(Ok(None), |reader| reader.extent())?;
            let (last, until) =
                extent.map_or((0, Timestamp::MIN), |all| (all.last_sweep, all.until));
            let is_current = match at {
                At::Sweep(id) => id <= last || id >= oldest.id,
                At::Time(time) => time <= until || evicted <= last,
                _ => evicted <= last,
            };
            if is_current {
                return Ok(());
            }
            if Instant::now() > deadline {
                let message =
                    "that image has left memory and is not in the store yet; try again in a minute";
                return Err(ApiError::new("not_ready", message));
            }
            self.commit_wanted.store(true, Ordering::Relaxed);
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// The stored image that is `skipped` + 1 before `first`.
fn before(reader: &Reader, first: &SweepInfo, skipped: u64) -> Result<Image, StoreError> {
    let newer = || {
        let index = reader.index(first.started, Timestamp::MAX)?;
        Ok::<_, StoreError>(index.iter().filter(|(id, _)| *id >= first.id).count() as u64)
    };
    loop {
        let count = newer()?;
        let image = reader.image(At::Back(count.saturating_add(skipped)), Timestamp::now());
        // A commit in between would have moved what the store counts from.
        if newer()? == count {
            return image;
        }
    }
}
