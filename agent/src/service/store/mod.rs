//! The store as a consumer of images, through a disk's failures.

pub(super) mod upkeep;

use std::sync::{Arc, Mutex, OnceLock};

use analyzers::Image;
use exporters::metrics::Metrics;
use exporters::store::{StoreError, Writer};

use super::Error;
use super::feed::Consumer;
use crate::api::Live;

/// Shared by its feed's thread and a standby's, and never touched by the sweep's.
#[derive(Clone)]
pub(super) struct Store {
    /// `None` once it is closed.
    open: Arc<Mutex<Option<Open>>>,
    metrics: Arc<OnceLock<Arc<Metrics>>>,
    live: Option<Arc<Live>>,
}

struct Open {
    writer: Writer,
    /// Since the last commit.
    failures: u64,
}

impl Store {
    pub fn new(writer: Writer, metrics: Arc<OnceLock<Arc<Metrics>>>, live: Option<Arc<Live>>) -> Store {
        Store { open: Arc::new(Mutex::new(Some(Open { writer, failures: 0 }))), metrics, live }
    }

    /// A writer that a panic interrupted is not used again.
    fn with<T>(&self, work: impl FnOnce(&mut Open) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.open.lock().ok().as_deref_mut().and_then(Option::as_mut).map_or(Err(StoreError::Stopped), work)
    }

    pub fn with_writer<T>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.with(|open| work(&mut open.writer))
    }

    /// Whether a query or a standby waits for sweeps that have left memory.
    fn is_awaited(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.wants_commit() | live.replica.wants_commit())
    }

    fn note(&self, work: impl FnOnce(&mut Open) -> Result<(), StoreError>) {
        _ = self.with(|open| {
            work(open).inspect_err(|error| {
                self.metrics.get().inspect(|metrics| metrics.store_failed());
                open.failures += 1;
                if open.failures.is_power_of_two() {
                    tracing::error!("{error}; sweeping goes on, and what is stored next will cover the gap");
                }
            })
        });
    }

    pub fn append(&self, image: &Image) {
        self.note(|Open { writer, failures }| {
            writer.append(image)?;
            // Only a commit shows that the disk takes files again.
            if self.is_awaited() || *failures > 0 {
                writer.commit()?;
            }
            if *failures > 0 {
                tracing::info!("storing has resumed, after {} failure(s)", std::mem::take(failures));
            }
            Ok(())
        });
    }
}

impl Consumer for Store {
    fn take(&mut self, image: Arc<Image>) {
        self.append(&image);
    }

    fn tick(&mut self) {
        self.note(|open| if self.is_awaited() { open.writer.commit() } else { open.writer.commit_if_due() });
    }

    fn finish(self) -> Result<(), Error> {
        let open = self.open.lock().map_err(|_| Error::Crashed("store"))?.take();
        let Some(Open { writer, failures }) = open else { return Ok(()) };
        writer.close()?;
        if failures > 0 { Err(Error::Unstored) } else { Ok(()) }
    }
}
