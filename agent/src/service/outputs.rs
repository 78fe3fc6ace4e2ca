//! The consumers of images, from their start to their last flush.

use std::sync::Arc;

use analyzers::Image;
use exporters::metrics::{Metrics, PortSeries};
use exporters::otlp::{self, Exporter};
use exporters::store::{StoreError, Writer};

use super::feed::{Consumer, Feed};
use super::{Config, Error};

/// Beyond this, a series for each port is more than most collectors can take.
const MAX_PORTS_WITH_SERIES: usize = 20_000;

struct Store {
    writer: Writer,
    metrics: Arc<Metrics>,
    /// Since the last commit.
    failures: u64,
}

impl Store {
    fn note(&mut self, result: Result<(), StoreError>) {
        if let Err(error) = result {
            self.metrics.store_failed();
            self.failures += 1;
            if self.failures.is_power_of_two() {
                tracing::error!("{error}; sweeping goes on, and what is stored next will cover the gap");
            }
        }
    }
}

impl Consumer for Store {
    fn take(&mut self, image: Arc<Image>) {
        let mut result = self.writer.append(&image);
        // Only a commit shows that the disk takes files again.
        if self.failures > 0 && result.is_ok() {
            result = self.writer.commit();
            if result.is_ok() {
                tracing::info!(
                    "storing has resumed, after {} failure(s)",
                    std::mem::take(&mut self.failures)
                );
            }
        }
        self.note(result);
    }

    fn tick(&mut self) {
        let result = self.writer.commit_if_due();
        self.note(result);
    }

    fn finish(self) -> Result<(), Error> {
        self.writer.close()?;
        if self.failures > 0 { Err(Error::Unstored) } else { Ok(()) }
    }
}

struct Export {
    metrics: Arc<Metrics>,
    otlp: Option<Exporter>,
}

impl Consumer for Export {
    fn take(&mut self, image: Arc<Image>) {
        self.metrics.observe(&image);
    }

    fn finish(self) -> Result<(), Error> {
        Ok(self.otlp.map_or(Ok(()), Exporter::finish)?)
    }
}

pub(super) struct Outputs {
    pub metrics: Arc<Metrics>,
    feeds: Vec<Feed>,
}

impl Outputs {
    /// `ports` is the fabric's size at the start.
    pub fn start(config: &Config, writer: Option<Writer>, ports: usize) -> Result<Outputs, Error> {
        let fitting = if ports <= MAX_PORTS_WITH_SERIES { PortSeries::All } else { PortSeries::None };
        let series = config.port_series.unwrap_or(fitting);
        let metrics = Arc::new(Metrics::new(&config.name, series));
        let mut feeds = Vec::new();
        if let Some(writer) = writer {
            feeds.push(Feed::spawn(
                "store",
                ports,
                Store { writer, metrics: Arc::clone(&metrics), failures: 0 },
            )?);
        }
        if config.otlp.is_some() {
            tracing::info!(
                "exporting group statistics and the worst links, with --otlp-ports {}",
                format!("{series:?}").to_lowercase()
            );
            let spawn = |settings: otlp::Settings| Exporter::spawn(settings, Arc::clone(&metrics));
            let otlp = config.otlp.clone().map(spawn).transpose()?;
            feeds.push(Feed::spawn("exporter", ports, Export { metrics: Arc::clone(&metrics), otlp })?);
        }
        Ok(Outputs { metrics, feeds })
    }

    pub fn offer(&mut self, image: &Arc<Image>) {
        for feed in &mut self.feeds {
            if !feed.offer(image) {
                self.metrics.images_dropped(feed.name, 1);
            }
        }
    }

    pub fn dropped(&self) -> u64 {
        self.feeds.iter().map(|feed| feed.dropped).sum()
    }

    /// Ends every consumer, whichever of them fail.
    pub fn finish(self) -> Result<(), Error> {
        let mut errors = self.feeds.into_iter().filter_map(|feed| feed.finish().err());
        let first = errors.next();
        errors.for_each(|error| tracing::error!("{error}"));
        first.map_or(Ok(()), Err)
    }
}
