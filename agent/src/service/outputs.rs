//! The consumers of images, from their start to their last flush.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use analyzers::Image;
use exporters::metrics::{Metrics, PortSeries};
use exporters::otlp::{self, Exporter};
use exporters::store::{self, StoreError, Writer};
use jiff::Timestamp;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use super::chore::Chore;
use super::feed::{Consumer, Feed};
use super::{Config, Error};
use crate::api::{Live, LiveSettings, Server};
use crate::query::acm;

/// Beyond this, a series for each port is more than most collectors can take.
const MAX_PORTS_WITH_SERIES: usize = 20_000;

const UPKEEP_PERIOD: Duration = Duration::from_secs(300);
const ACM_PERIOD: Duration = Duration::from_secs(10);

struct Store {
    writer: Writer,
    metrics: Arc<Metrics>,
    live: Option<Arc<Live>>,
    /// Since the last commit.
    failures: u64,
}

impl Store {
    /// Whether a query waits for sweeps that have left memory.
    fn is_awaited(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.wants_commit())
    }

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
        if result.is_ok() && (self.failures > 0 || self.is_awaited()) {
            result = self.writer.commit();
            if result.is_ok() && self.failures > 0 {
                tracing::info!(
                    "storing has resumed, after {} failure(s)",
                    std::mem::take(&mut self.failures)
                );
            }
        }
        self.note(result);
    }

    fn tick(&mut self) {
        let result = if self.is_awaited() { self.writer.commit() } else { self.writer.commit_if_due() };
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

impl Consumer for Arc<Live> {
    fn take(&mut self, image: Arc<Image>) {
        self.push(image);
    }

    fn finish(self) -> Result<(), Error> {
        Ok(self.save()?)
    }
}

/// The API. It listens before the first discovery, so that a taken address is noticed at once.
pub(super) struct Front {
    live: Arc<Live>,
    metrics: Arc<OnceLock<Arc<Metrics>>>,
    _server: Server,
}

impl Front {
    pub fn open(config: &Config) -> Result<Option<Front>, Error> {
        let Some(settings) = config.api.clone() else { return Ok(None) };
        let (fabric, store) = (config.name.clone(), config.store.clone());
        let live = Arc::new(Live::new(LiveSettings { fabric, store, images: config.images })?);
        let metrics: Arc<OnceLock<Arc<Metrics>>> = Arc::default();
        let scraped = Arc::clone(&metrics);
        let text = move || scraped.get().map(|metrics| metrics.prometheus()).unwrap_or_default();
        let server = Server::spawn(settings, Arc::clone(&live), Arc::new(text))?;
        tracing::info!("listening on http://{}", server.address());
        Ok(Some(Front { live, metrics, _server: server }))
    }
}

pub(super) struct Outputs {
    pub metrics: Arc<Metrics>,
    feeds: Vec<Feed>,
    chores: Vec<Chore>,
    _front: Option<Front>,
}

impl Outputs {
    /// `ports` is the fabric's size at the start, and `cpu` the sweep's.
    pub fn start(
        config: &Config,
        writer: Option<Writer>,
        front: Option<Front>,
        ports: usize,
        cpu: usize,
    ) -> Result<Outputs, Error> {
        let fitting = if ports <= MAX_PORTS_WITH_SERIES { PortSeries::All } else { PortSeries::None };
        let series = config.port_series.unwrap_or(fitting);
        let metrics = Arc::new(Metrics::new(&config.name, series));
        let (mut feeds, mut chores) = (Vec::new(), Vec::new());
        if let Some(front) = &front {
            front.metrics.get_or_init(|| Arc::clone(&metrics));
            feeds.push(Feed::spawn("history", ports, Arc::clone(&front.live))?);
        }
        if let Some(writer) = writer {
            let live = front.as_ref().map(|front| Arc::clone(&front.live));
            feeds.push(Feed::spawn(
                "store",
                ports,
                Store { writer, metrics: Arc::clone(&metrics), live, failures: 0 },
            )?);
            chores.push(Chore::spawn("upkeep", UPKEEP_PERIOD, upkeep(config, cpu))?);
        }
        if config.otlp.is_some() || front.is_some() {
            tracing::info!(
                "the metrics have groups and the worst links, and --otlp-ports {}",
                format!("{series:?}").to_lowercase()
            );
            let spawn = |settings: otlp::Settings| Exporter::spawn(settings, Arc::clone(&metrics));
            let otlp = config.otlp.clone().map(spawn).transpose()?;
            feeds.push(Feed::spawn("exporter", ports, Export { metrics: Arc::clone(&metrics), otlp })?);
            if let Some(server) = config.acm.clone() {
                chores.push(Chore::spawn("acm", ACM_PERIOD, read_acm(server, Arc::clone(&metrics)))?);
            }
        }
        feeds.iter().for_each(|feed| metrics.images_dropped(feed.name, 0));
        Ok(Outputs { metrics, feeds, chores, _front: front })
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
        drop(self.chores);
        let mut errors = self.feeds.into_iter().filter_map(|feed| feed.finish().err());
        let first = errors.next();
        errors.for_each(|error| tracing::error!("{error}"));
        first.map_or(Ok(()), Err)
    }
}

/// Compaction, rollups and retention, at a low priority and on any CPU but the sweep's.
fn upkeep(config: &Config, cpu: usize) -> impl FnMut(&AtomicBool) -> Result<(), String> + use<> {
    let (dir, name, policy) =
        (config.store.clone().unwrap_or_default(), config.name.clone(), config.policy.clone());
    move |stop| {
        // With only one CPU this is refused, and the priority has to do.
        let _ = sched_getaffinity(None).and_then(|mut cpus| {
            cpus.unset(cpu);
            sched_setaffinity(None, &cpus)
        });
        let _ = rustix::process::setpriority_process(None, 19);
        match store::maintain(&dir, &name, &policy, Timestamp::now(), stop) {
            Ok(done) => done.damaged.first().map_or(Ok(()), |error| Err(error.to_string())),
            Err(error) => Err(format!("the store's upkeep failed: {error}")),
        }
    }
}

fn read_acm(server: acm::Server, metrics: Arc<Metrics>) -> impl FnMut(&AtomicBool) -> Result<(), String> {
    move |_| {
        let readings = acm::Client::connect(&server).and_then(|mut client| client.all_counters());
        for (endpoint, counter, value) in readings.map_err(|error| error.to_string())? {
            metrics.acm(endpoint, &counter, value);
        }
        Ok(())
    }
}
