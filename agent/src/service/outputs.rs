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
use super::{Config, Error};
use crate::api::replica::Replica;
use crate::api::{Live, LiveSettings, Server};
use crate::query::acm;

/// Beyond this, a series for each port is more than most collectors can take.
const MAX_PORTS_WITH_SERIES: usize = 20_000;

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
    /// Which series there are depends on the fabric's size, so this waits for the discovery.
    metrics: Arc<OnceLock<Arc<Metrics>>>,
    /// The fabric's at the start.
    ports: usize,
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
        let store = writer.map(|writer| Store::new(writer, Arc::clone(&metrics), live.clone()));
        let (feeds, chores) = Default::default();
        Ok((Outputs { config, store, live, metrics, ports: 0, feeds, chores, _server }, resume))
    }

    pub fn replica(&self) -> Option<Arc<Replica>> {
        self.live.as_ref().map(|live| Arc::clone(&live.replica))
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        self.metrics.get_or_init(|| Arc::new(Metrics::new(&self.config.name, self.series())))
    }

    fn series(&self) -> PortSeries {
        let fitting = if self.ports <= MAX_PORTS_WITH_SERIES { PortSeries::All } else { PortSeries::None };
        self.config.port_series.unwrap_or(fitting)
    }

    fn feed(&mut self, name: &'static str, consumer: impl Consumer) -> Result<(), Error> {
        self.feeds.push(Feed::spawn(name, self.ports, consumer)?);
        self.metrics().images_dropped(name, 0);
        Ok(())
    }

    /// Starts what a standby needs too. `ports` is the fabric's size, and `cpu` the sweep's.
    pub fn start(&mut self, ports: usize, cpu: usize) -> Result<(), Error> {
        self.ports = ports;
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
        let series = format!("{:?}", self.series()).to_lowercase();
        tracing::info!("the metrics have groups and the worst links, and --otlp-ports {series}");
        if let Some(server) = config.acm.clone() {
            self.chores.push(Chore::spawn("acm", ACM_PERIOD, read_acm(server, Arc::clone(&metrics)))?);
        }
        let otlp = config.otlp.clone().map(|otlp| Exporter::spawn(otlp, Arc::clone(&metrics))).transpose()?;
        self.feed("exporter", Export { metrics, otlp })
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
        self.feeds.iter().map(|feed| feed.dropped).sum()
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
