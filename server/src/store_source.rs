//! One fabric's history in a store, read without an agent.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use analyzers::diagnose::Snapshot;
use analyzers::query::QueryError;
use jiff::{SignedDuration, Timestamp};
use mad_codec::CounterSet;
use model::{At, Image};
use store::{Reader, StoreError};

use super::archive::Holdings;
use super::findings::stored_state;
use super::{ApiError, Archive, Live, lock};

/// Each thread has sums or row groups of its own, so more would cost memory, and the disk could hardly
/// feed them.
const MOST_THREADS: usize = 16;

pub struct Stored {
    dir: PathBuf,
    fabric: String,
    reader: Arc<Reader>,
    /// The image that was decoded last, and what it was asked for by. `top` asks each many things.
    decoded: Mutex<Option<(At, Arc<Image>)>>,
    /// Whether an image has been decoded for one question alone.
    has_answered: AtomicBool,
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> ApiError {
        match error {
            StoreError::NoImage { .. } | StoreError::NoReadings(_) => {
                QueryError::UnknownImage(error.to_string()).into()
            }
            _ => ApiError::failed(error.to_string()),
        }
    }
}

impl Stored {
    pub(super) fn open(dir: &Path, fabric: Option<&str>) -> Result<Stored, ApiError> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let reader = Reader::open(dir, fabric)?.with_threads(cores.min(MOST_THREADS));
        Ok(Stored {
            dir: dir.to_owned(),
            fabric: reader.fabric().to_owned(),
            reader: Arc::new(reader),
            decoded: Mutex::new(None),
            has_answered: AtomicBool::new(false),
        })
    }

    /// The image that was decoded last, if `at` still means it.
    fn decoded(&self, at: At) -> Result<Option<Arc<Image>>, ApiError> {
        let Some((asked, image)) = lock(&self.decoded).clone() else {
            return Ok(None);
        };
        let until = match at {
            At::Sweep(id) => return Ok((at == asked || id == image.info.id).then_some(image)),
            At::Time(time) if at == asked => time,
            At::NEWEST if at == asked => Timestamp::MAX,
            _ => return Ok(None),
        };
        // The agent may have committed later sweeps since.
        let after = image.info.started + SignedDuration::from_micros(1);
        let is_current = after > until || self.reader.index(after, until)?.is_empty();
        Ok(is_current.then_some(image))
    }
}

impl Archive for Stored {
    fn fabric(&self) -> &str {
        &self.fabric
    }

    fn live(&self) -> Option<&Live> {
        None
    }

    fn store_dir(&self) -> Option<&Path> {
        Some(&self.dir)
    }

    fn store(&self) -> Result<Option<Arc<Reader>>, ApiError> {
        Ok(Some(Arc::clone(&self.reader)))
    }

    fn image(&self, at: At) -> Result<Arc<Image>, ApiError> {
        if let Some(image) = self.decoded(at)? {
            return Ok(image);
        }
        let image = Arc::new(self.reader.image(at, Timestamp::now())?);
        *lock(&self.decoded) = Some((at, Arc::clone(&image)));
        Ok(image)
    }

    /// A command asks one question. Whoever asks a second is likely to ask many, and is better served by
    /// one whole image.
    fn image_with(&self, at: At, counters: CounterSet) -> Result<Arc<Image>, ApiError> {
        if lock(&self.decoded).is_some() || self.has_answered.swap(true, Ordering::Relaxed) {
            return self.image(at);
        }
        Ok(Arc::new(self.reader.image_with(
            at,
            Timestamp::now(),
            counters,
        )?))
    }

    fn start_of(&self, at: At) -> Result<Timestamp, ApiError> {
        match self.reader.start_of(at, Timestamp::now())? {
            Some(start) => Ok(start),
            // This fails, and says what the store has.
            None => Ok(self.image(at)?.info.started),
        }
    }

    fn newest_start(&self) -> Result<Timestamp, ApiError> {
        self.start_of(At::NEWEST)
    }

    fn read_limit(&self) -> Result<usize, ApiError> {
        Ok(usize::MAX)
    }

    fn detector(&self) -> Result<Arc<Snapshot>, ApiError> {
        stored_state(&self.reader, self.newest_start()?, Timestamp::MAX).map(Arc::new)
    }

    fn starts(&self, since: Timestamp, until: Timestamp) -> Result<Vec<Timestamp>, ApiError> {
        let index = self.reader.index(since, until)?;
        Ok(index.into_iter().map(|(_, started)| started).collect())
    }

    fn holdings(&self, _: Timestamp, _: Timestamp) -> Result<Holdings, ApiError> {
        Ok(Holdings {
            store: self.store()?,
            in_memory: Vec::new(),
        })
    }
}
