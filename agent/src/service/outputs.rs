//! The consumers of images, from their start to their last flush.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use analyzers::phy::SharedLatest;
use metrics::otlp::Exporter;
use metrics::{Metrics, PortSeries};
use model::LiveImage;
use store::{Resume, Tables, Writer};

use super::detecting::Detecting;
use super::feed::{Consumer, Feed};
use super::periodic::PeriodicTask;
use super::storing::{Store, upkeep};
use super::worker::Worker;
use super::{Config, Error, polling};
use crate::query::acm;
use crate::standby::replica::Replica;
use crate::sweep::FinishedSweep;
use server::{Live, LiveSettings, Server, Watcher};

/// The threads that run only while this agent sweeps.
const DETECTOR: &str = "detector";
const EXPORTER: &str = "exporter";
const ACM: &str = "acm";

const ACM_PERIOD: Duration = Duration::from_secs(10);
const POLLING_WAIT: Duration = Duration::from_secs(1);
/// For all the last flushes. By default systemd kills after 90 s.
const FLUSH_WAIT: Duration = Duration::from_secs(60);
/// The part of that for the detector, whose last rows the others are to have.
const DETECTOR_WAIT: Duration = Duration::from_secs(15);

struct Export {
    metrics: Arc<Metrics>,
    otlp: Option<Exporter>,
}

impl Consumer for Export {
    fn take(&mut self, image: Arc<LiveImage>) {
        self.metrics.observe(&image);
    }

    fn finish(self) -> Result<(), Error> {
        Ok(self.otlp.map_or(Ok(()), Exporter::finish)?)
    }
}

/// What the API serves: the history for queries, and the newest sweeps for standbys.
#[derive(Clone)]
pub(crate) struct Served {
    pub live: Arc<Live>,
    pub replica: Arc<Replica>,
}

impl Consumer for Served {
    fn take(&mut self, image: Arc<LiveImage>) {
        self.replica.push(&image);
        self.live.push(&image);
    }

    fn finish(self) -> Result<(), Error> {
        Ok(self.live.save()?)
    }
}

pub(crate) struct Outputs<'a> {
    config: &'a Config,
    pub store: Option<Store>,
    /// Takes the rows of the declared tables, for the store and for a standby.
    pub tables: Tables,
    pub watcher: Watcher,
    phy: SharedLatest,
    pub served: Option<Served>,
    /// Empty until the discovery has ended.
    metrics: Arc<OnceLock<Arc<Metrics>>>,
    /// The images that feeds which have since been closed had dropped.
    dropped_earlier: u64,
    feeds: Vec<Feed>,
    tasks: Vec<PeriodicTask>,
    /// Apart from the tasks, since nothing that befalls it is to stop the agent.
    polling: Option<PeriodicTask>,
    _server: Option<Server>,
}

impl<'a> Outputs<'a> {
    /// Comes before the first discovery, so that a locked store or a taken address is noticed at once.
    pub fn open(config: &'a Config) -> Result<(Outputs<'a>, Resume), Error> {
        let writer = config
            .store
            .as_deref()
            .map(|dir| Writer::open(dir, &config.name))
            .transpose()?;
        let resume = writer.as_ref().map_or_else(Resume::default, Writer::resume);
        let metrics = Arc::default();
        let tables = writer.as_ref().map(Writer::tables).unwrap_or_default();
        let register_period = (config.phy.scope == crate::phy::Scope::All)
            .then(|| jiff::SignedDuration::from_nanos(config.phy.period as i64));
        let watcher = Watcher::new(tables.clone())
            .with_plan(Arc::clone(&config.plan))
            .with_registers(register_period);
        let phy = super::phy::keep_latest(config, &tables);
        let listening = listen(config, Arc::clone(&metrics), &tables, &watcher, &phy);
        let (served, _server) = match listening {
            Ok(front) => front.unzip(),
            Err(error) => {
                return Err(writer
                    .map_or(Ok(()), Writer::close)
                    .map_or_else(Error::from, |()| error));
            }
        };
        let store =
            writer.map(|writer| Store::new(config, writer, Arc::clone(&metrics), served.clone()));
        let (feeds, tasks) = Default::default();
        Ok((
            Outputs {
                config,
                store,
                tables,
                watcher,
                phy,
                served,
                metrics,
                dropped_earlier: 0,
                feeds,
                tasks,
                polling: None,
                _server,
            },
            resume,
        ))
    }

    pub fn replica(&self) -> Option<Arc<Replica>> {
        self.served
            .as_ref()
            .map(|served| Arc::clone(&served.replica))
    }

    pub fn metrics(&self) -> &Arc<Metrics> {
        let series = self.config.port_series.unwrap_or(PortSeries::BySize);
        self.metrics.get_or_init(|| {
            let metrics = Metrics::new(&self.config.name, series)
                .with_port_detail(self.config.port_detail)
                .with_phy(self.phy.clone());
            Arc::new(metrics)
        })
    }

    fn feed(&mut self, name: &'static str, consumer: impl Consumer) -> Result<(), Error> {
        self.feeds.push(Feed::spawn(name, consumer)?);
        self.metrics().images_dropped(name, 0);
        Ok(())
    }

    /// Starts what a standby needs too.
    pub fn start(&mut self) -> Result<(), Error> {
        if let Some(store) = self.store.clone() {
            self.feed("store", store)?;
            self.tasks.push(upkeep::spawn(self.config)?);
        }
        self.served
            .clone()
            .map_or(Ok(()), |served| self.feed("history", served))
    }

    /// Starts the detector and the fabric's metrics. Only the agent that sweeps has them, or each fault and
    /// all traffic would count twice.
    pub fn export(&mut self) -> Result<(), Error> {
        let config = self.config;
        let metrics = Arc::clone(self.metrics());
        let detecting = Detecting {
            watcher: self.watcher.clone(),
            metrics: Arc::clone(&metrics),
            settings: Arc::clone(&config.findings),
            last: None,
        };
        self.feed(DETECTOR, detecting)?;
        self.polling = polling::start(config.jobs.as_ref(), &self.tables)?;
        if config.otlp.is_none() && self.served.is_none() {
            return Ok(());
        }
        if let Some(server) = config.acm.clone() {
            self.tasks.push(PeriodicTask::spawn(
                ACM,
                ACM_PERIOD,
                read_acm(server, Arc::clone(&metrics)),
            )?);
        }
        let otlp = config
            .otlp
            .clone()
            .map(|otlp| Exporter::spawn(otlp, Arc::clone(&metrics)))
            .transpose()?;
        self.feed(EXPORTER, Export { metrics, otlp })
    }

    /// Gives the scheduler's command a moment to be killed. A file that hangs is not waited for.
    fn stop_polling(&mut self) {
        if let Some(task) = self.polling.take() {
            _ = task.close().wait(Instant::now() + POLLING_WAIT);
        }
    }

    /// Undoes [`Self::export`], and hands the other consumers their last image. Returns the threads that are
    /// about to end.
    pub fn stop_exporting(&mut self) -> Vec<Worker> {
        self.stop_polling();
        let mut ending = Vec::new();
        for feed in self
            .feeds
            .extract_if(.., |feed| [DETECTOR, EXPORTER].contains(&feed.worker.name))
        {
            self.dropped_earlier += feed.dropped;
            ending.push(feed.close());
        }
        ending.extend(
            self.tasks
                .extract_if(.., |task| task.worker.name == ACM)
                .map(PeriodicTask::close),
        );
        for feed in &mut self.feeds {
            feed.flush();
        }
        ending
    }

    pub fn is_drained(&self) -> bool {
        self.feeds.iter().all(Feed::is_drained)
    }

    pub fn offer(&mut self, sweep: &Arc<FinishedSweep>) {
        let metrics = Arc::clone(self.metrics());
        for feed in &mut self.feeds {
            if !feed.offer(sweep) {
                metrics.images_dropped(feed.worker.name, 1);
            }
        }
    }

    /// An agent that went on without one of its threads would look healthy, and nobody would restart it.
    pub fn check(&self) -> Result<(), Error> {
        let feeds = self.feeds.iter().map(|feed| &feed.worker);
        let ended = feeds
            .chain(self.tasks.iter().map(|task| &task.worker))
            .find(|each| each.has_ended());
        ended.map_or(Ok(()), |worker| Err(Error::Crashed(worker.name)))
    }

    pub fn dropped(&self) -> u64 {
        self.dropped_earlier + self.feeds.iter().map(|feed| feed.dropped).sum::<u64>()
    }

    /// Ends the detector, and then all other consumers at once, so that one that fails or hangs keeps no
    /// other from its flush.
    pub fn finish(mut self) -> Result<(), Error> {
        self.stop_polling();
        if self.feeds.is_empty() {
            return self.store.map_or(Ok(()), Store::finish);
        }
        let tasks = self.tasks.into_iter().map(PeriodicTask::close);
        let deadline = Instant::now() + FLUSH_WAIT;
        let is_detector = |feed: &mut Feed| feed.worker.name == DETECTOR;
        let detector = self.feeds.extract_if(.., is_detector).next();
        let detected = detector.map(|feed| feed.close().wait(Instant::now() + DETECTOR_WAIT));
        let workers: Vec<_> = self
            .feeds
            .into_iter()
            .map(Feed::close)
            .chain(tasks)
            .collect();
        let mut errors = workers
            .into_iter()
            .filter_map(|worker| worker.wait(deadline).err())
            .chain(detected.and_then(Result::err));
        let first = errors.next();
        for error in errors {
            tracing::error!("{error}");
        }
        first.map_or(Ok(()), Err)
    }
}

fn listen(
    config: &Config,
    metrics: Arc<OnceLock<Arc<Metrics>>>,
    tables: &Tables,
    watcher: &Watcher,
    phy: &SharedLatest,
) -> Result<Option<(Served, Server)>, Error> {
    let Some(settings) = config.api.clone() else {
        return Ok(None);
    };
    let fabric = config.name.clone();
    let store = config.store.clone();
    let live_settings = LiveSettings {
        fabric,
        store,
        images: config.images,
        tables: tables.clone(),
        watcher: watcher.clone(),
        phy: phy.clone(),
    };
    let replica = Arc::new(Replica::new(&live_settings));
    let live = Arc::new(Live::new(live_settings)?);
    let text = Arc::new(move |out: &mut dyn std::io::Write| {
        (metrics.get()).map_or(Ok(()), |metrics| metrics.prometheus(out))
    });
    let server = Server::spawn(settings, Arc::clone(&live), replica.hooks(text))?;
    tracing::info!("listening on {}", server.url());
    Ok(Some((Served { live, replica }, server)))
}

fn read_acm(
    server: acm::Server,
    metrics: Arc<Metrics>,
) -> impl FnMut(&AtomicBool) -> Result<(), String> {
    move |_| {
        let readings = acm::Client::connect(&server).and_then(|mut client| client.all_counters());
        for (endpoint, counter, value) in readings.map_err(|error| error.to_string())? {
            metrics.acm(endpoint, &counter, value);
        }
        Ok(())
    }
}
