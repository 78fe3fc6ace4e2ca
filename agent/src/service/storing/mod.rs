//! The store as a consumer of images, through a disk's failures.

pub(crate) mod upkeep;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use metrics::Metrics;
use model::LiveImage;
use store::{Load, Policy, StoreError, Writer};

use super::feed::Consumer;
use super::outputs::Served;
use super::{Config, Error};

/// Shared by its feed's thread and a standby's, and never touched by the sweep's.
#[derive(Clone)]
pub(crate) struct Store {
    /// `None` once it is closed.
    open: Arc<Mutex<Option<Open>>>,
    metrics: Arc<OnceLock<Arc<Metrics>>>,
    served: Option<Served>,
}

struct Open {
    writer: Writer,
    /// Since the last commit.
    failures: u64,
    /// The disk is nearly full.
    is_paused: bool,
    growth: Growth,
}

/// Logs how fast the store will grow: at the first sweep, and again when the fabric has doubled.
struct Growth {
    dir: PathBuf,
    fabric: String,
    policy: Policy,
    logged_ports: usize,
}

impl Growth {
    fn log_if_due(&mut self, image: &LiveImage) {
        let ports = image.topology.len();
        if ports <= 2 * self.logged_ports {
            return;
        }
        self.logged_ports = ports;
        let period = Duration::from_micros(image.info.period_us.unsigned_abs());
        let load = Load {
            ports,
            lanes: image.readings.vls.len(),
            period,
        };
        match store::forecast(&self.dir, &self.fabric, &self.policy, load) {
            Ok(forecast) => tracing::info!("{forecast}"),
            Err(error) => tracing::warn!("cannot tell how fast the store will grow: {error}"),
        }
    }
}

impl Store {
    pub fn new(
        config: &Config,
        writer: Writer,
        metrics: Arc<OnceLock<Arc<Metrics>>>,
        served: Option<Served>,
    ) -> Store {
        let growth = Growth {
            dir: config.store.clone().unwrap_or_default(),
            fabric: config.name.clone(),
            policy: config.policy.clone(),
            logged_ports: 0,
        };
        let open = Open {
            writer,
            failures: 0,
            is_paused: false,
            growth,
        };
        Store {
            open: Arc::new(Mutex::new(Some(open))),
            metrics,
            served,
        }
    }

    /// A writer that a panic interrupted is not used again.
    fn with<T>(
        &self,
        work: impl FnOnce(&mut Open) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.open
            .lock()
            .ok()
            .as_deref_mut()
            .and_then(Option::as_mut)
            .map_or(Err(StoreError::Stopped), work)
    }

    pub fn with_writer<T>(
        &self,
        work: impl FnOnce(&mut Writer) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        self.with(|open| work(&mut open.writer))
    }

    /// Whether a query or a standby waits for sweeps that have left memory.
    fn is_awaited(&self) -> bool {
        self.served
            .as_ref()
            .is_some_and(|served| served.live.wants_commit() | served.replica.wants_commit())
    }

    fn note(&self, work: impl FnOnce(&mut Open) -> Result<(), StoreError>) {
        _ = self.with(|open| {
            let result = work(open).inspect_err(|error| {
                self.metrics.get().inspect(|metrics| metrics.store_failed());
                open.failures += 1;
                let pauses = matches!(error, StoreError::Paused { .. }) && !open.is_paused;
                open.is_paused |= pauses;
                if pauses || open.failures.is_power_of_two() {
                    tracing::error!(
                        "{error}; sweeping goes on, and what is stored next will cover the gap"
                    );
                }
            });
            if let Some(metrics) = self.metrics.get() {
                metrics.store_paused(open.is_paused);
            }
            result
        });
    }

    pub fn append(&self, image: &LiveImage) {
        self.note(
            |Open {
                 writer,
                 failures,
                 is_paused,
                 growth,
             }| {
                growth.log_if_due(image);
                writer.append(image)?;
                *is_paused = false;
                // Only a commit shows that the disk takes files again.
                if self.is_awaited() || *failures > 0 {
                    writer.commit()?;
                }
                if *failures > 0 {
                    tracing::info!(
                        "storing has resumed, after {} failure(s)",
                        std::mem::take(failures)
                    );
                }
                Ok(())
            },
        );
    }
}

impl Consumer for Store {
    fn take(&mut self, image: Arc<LiveImage>) {
        self.append(&image);
    }

    fn tick(&mut self) {
        self.note(|open| {
            if self.is_awaited() {
                open.writer.commit()
            } else {
                open.writer.commit_if_due()
            }
        });
    }

    fn finish(self) -> Result<(), Error> {
        let open = self
            .open
            .lock()
            .map_err(|_| Error::Crashed("store"))?
            .take();
        let Some(Open {
            writer, failures, ..
        }) = open
        else {
            return Ok(());
        };
        writer.close()?;
        if failures > 0 {
            Err(Error::Unstored)
        } else {
            Ok(())
        }
    }
}
