//! The consumers of images, from their start to their last flush.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use analyzers::Image;
use exporters::metrics::{Metrics, PortSeries};
use exporters::otlp::Exporter;
use exporters::store::{Resume, Writer};

use super::chore::Chore;
use super::feed::{Consumer, Feed};
use super::store::{Store, upkeep};
use super::worker::Worker;
use super::{Config, Error};
use crate::api::replica::Replica;
use crate::api::{Live, LiveSettings, Server};
use crate::query::acm;

/// The threads that run only while this agent sweeps.
const EXPORTER: &str = "exporter";
const ACM: &str = "acm";

const ACM_PERIOD: Duration = Duration::from_secs(10);
/// For all the last flushes. By default systemd kills after 90 s.
const FLUSH_WAIT: Duration = Duration::from_secs(60);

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
        self.replica.push(&image);
        self.push(image);
    }

    fn finish(self) -> Result<(), Error> {
        Ok(self.save()?)
    }
}

pub(super) struct Outputs<'a> {
    config: &'a Config,
    pub store: Option<Store>,
    pub live: Option<Arc<Live>>,
    /// Empty until the discovery has ended.
    metrics: Arc<OnceLock<Arc<Metrics>>>,
    /// The images that feeds which have since been closed had dropped.
    dropped_earlier: u64,
    feeds: Vec<Feed>,
    chores: Vec<Chore>,
    _server: Option<Server>,
}

impl<'a> Outputs<'a> {
    /// Comes before the first discovery, so that a locked store or a taken address is noticed at once.
    pub fn open(config: &'a Config) -> Result<(Outputs<'a>, Resume), Error> {
        let writer = config.store.as_deref().map(|dir| Writer::open(dir, &config.name)).transpose()?;
        let (resume, metrics) =
            (writer.as_ref().map_or_else(Resume::default, Writer::resume), Arc::default());
        let (live, _server) = match listen(config, Arc::clone(&metrics)) {
            Ok(front) => front.unzip(),
            Err(error) => {
                return Err(writer.map_or(Ok(()), Writer::close).map_or_else(Error::from, |()| error));
            }
        };
        let store = writer.map(|writer| Store::new(config, writer, Arc::clone(&metrics), live.clone()));
        let (feeds, chores) = Default::default();
        Ok((Outputs { config, store, live, metrics, dropped_earlier: 0, feeds, chores, _server }, resume))
    }

    pub fn replica(&self) -> Option<Arc<Replica>> {
        self.live.as_ref().map(|live| Arc::clone(&live.replica))
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        let series = self.config.port_series.unwrap_or(PortSeries::BySize);
        self.metrics.get_or_init(|| Arc::new(Metrics::new(&self.config.name, series)))
    }

    fn feed(&mut self, name: &'static str, consumer: impl Consumer) -> Result<(), Error> {
        self.feeds.push(Feed::spawn(name, consumer)?);
        self.metrics().images_dropped(name, 0);
        Ok(())
    }

    /// Starts what a standby needs too. `cpu` is the sweep's.
    pub fn start(&mut self, cpu: usize) -> Result<(), Error> {
        if let Some(store) = self.store.clone() {
            self.feed("store", store)?;
            self.chores.push(upkeep::spawn(self.config, cpu)?);
        }
        self.live.clone().map_or(Ok(()), |live| self.feed("history", live))
    }

    /// Starts the fabric's metrics. Only the agent that sweeps has them, or the traffic would count twice.
    pub fn export(&mut self) -> Result<(), Error> {
        let (config, metrics) = (self.config, Arc::clone(self.metrics()));
        if config.otlp.is_none() && self.live.is_none() {
            return Ok(());
        }
        if let Some(server) = config.acm.clone() {
            self.chores.push(Chore::spawn(ACM, ACM_PERIOD, read_acm(server, Arc::clone(&metrics)))?);
        }
        let otlp = config.otlp.clone().map(|otlp| Exporter::spawn(otlp, Arc::clone(&metrics))).transpose()?;
        self.feed(EXPORTER, Export { metrics, otlp })
    }

    /// Undoes [`Self::export`], and hands the other consumers their last image. Returns the threads that are
    /// about to end.
    pub fn stop_exporting(&mut self) -> Vec<Worker> {
        let mut ending = Vec::new();
        for feed in self.feeds.extract_if(.., |feed| feed.worker.name == EXPORTER) {
            self.dropped_earlier += feed.dropped;
            ending.push(feed.close());
        }
        ending.extend(self.chores.extract_if(.., |chore| chore.worker.name == ACM).map(Chore::close));
        for feed in &mut self.feeds {
            feed.flush();
        }
        ending
    }

    pub fn is_drained(&self) -> bool {
        self.feeds.iter().all(Feed::is_drained)
    }

    pub fn offer(&mut self, image: &Arc<Image>) {
        let metrics = Arc::clone(self.metrics());
        for feed in &mut self.feeds {
            if !feed.offer(image) {
                metrics.images_dropped(feed.worker.name, 1);
            }
        }
    }

    /// An agent that went on without one of its threads would look healthy, and nobody would restart it.
    pub fn check(&self) -> Result<(), Error> {
        let feeds = self.feeds.iter().map(|feed| &feed.worker);
        let ended = feeds.chain(self.chores.iter().map(|chore| &chore.worker)).find(|each| each.has_ended());
        ended.map_or(Ok(()), |worker| Err(Error::Crashed(worker.name)))
    }

    pub fn dropped(&self) -> u64 {
        self.dropped_earlier + self.feeds.iter().map(|feed| feed.dropped).sum::<u64>()
    }

    /// Ends all consumers at once, so that one that fails or hangs keeps no other from its flush.
    pub fn finish(self) -> Result<(), Error> {
        if self.feeds.is_empty() {
            return self.store.map_or(Ok(()), Store::finish);
        }
        let (chores, deadline) = (self.chores.into_iter().map(Chore::close), Instant::now() + FLUSH_WAIT);
        let workers: Vec<_> = self.feeds.into_iter().map(Feed::close).chain(chores).collect();
        let mut errors = workers.into_iter().filter_map(|worker| worker.wait(deadline).err());
        let first = errors.next();
        errors.for_each(|error| tracing::error!("{error}"));
        first.map_or(Ok(()), Err)
    }
}

fn listen(
    config: &Config,
    metrics: Arc<OnceLock<Arc<Metrics>>>,
) -> Result<Option<(Arc<Live>, Server)>, Error> {
    let Some(settings) = config.api.clone() else { return Ok(None) };
    let (fabric, store) = (config.name.clone(), config.store.clone());
    let live = Arc::new(Live::new(LiveSettings { fabric, store, images: config.images })?);
    let text = move || metrics.get().map(|metrics| metrics.prometheus()).unwrap_or_default();
    let server = Server::spawn(settings, Arc::clone(&live), Arc::new(text))?;
    tracing::info!("listening on http://{}", server.address());
    Ok(Some((live, server)))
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
