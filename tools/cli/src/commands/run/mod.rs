//! `madsweep run`.

mod config;
mod jobs;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agent::Nanos;
use agent::discovery::Labels;
use agent::engine::Limits;
use agent::query::acm;
use agent::service::{self, Config, Control, Report, StandbyOf};
use agent::transport::Endpoint;
use analyzers::query::counter_list;
use analyzers::topology::plan::Plan;
use anyhow::Result;
use arrow::array::RecordBatch;
use clap::{ArgAction, ValueEnum, value_parser};
use mad_codec::CounterSet;
use mad_codec::link::Technology;
use metrics::{PortDetail, PortSeries, otlp};
use model::Status;
use model::table::Table;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::store::PolicyArgs;
use crate::Usage;
use crate::fabric::FabricArgs;
use crate::listen::{AccessArgs, address};
use crate::render::{self, Format};
use crate::source::failure;
use crate::sweeping::keys::KeyWatch;
use crate::sweeping::phy::PhyArgs;
use crate::sweeping::{DiscoveryArgs, duration};

#[derive(Clone, Copy, ValueEnum)]
enum Ports {
    All,
    Adapters,
    None,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Label {
    Host,
    Tier,
    Rail,
}

fn label(text: &str) -> Result<Label, String> {
    Label::from_str(text.trim(), true).map_err(|_| "use host, tier or rail".to_owned())
}

#[derive(Clone, clap::Args)]
pub struct Args {
    /// A TOML file with any of these flags as keys, and groups, weights and thresholds. Flags win
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// From the start of one sweep to the start of the next; 0 is back to back
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    interval: Duration,
    /// Stop after this many sweeps, and print a report
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// How to print the report that --count asks for
    #[arg(long, default_value = "table", ignore_case = true)]
    format: Format,
    /// The fabric's name in the store and in metrics
    #[arg(long, value_name = "FABRIC", default_value = "default")]
    name: String,
    /// Keep checking the cabling against this dump, NDT file or CSV sheet, and make its faults findings. May be repeated
    #[arg(long, value_name = "FILE")]
    plan: Vec<PathBuf>,

    /// Keep the history here, as Parquet
    #[arg(long, value_name = "DIR", help_heading = "Outputs")]
    store: Option<PathBuf>,
    /// Export metrics to this OTLP/HTTP collector [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", help_heading = "Outputs")]
    otlp: Option<String>,
    /// Between exports [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = duration, help_heading = "Outputs")]
    otlp_interval: Option<Duration>,
    /// The ports that get series of their own [default: all up to 20,000 ports, else none]
    #[arg(
        long,
        value_name = "PORTS",
        ignore_case = true,
        help_heading = "Outputs"
    )]
    otlp_ports: Option<Ports>,
    /// The counters that those ports get series for, as in xmit_bytes,rcv_bytes [default: all]
    #[arg(long, value_name = "LIST", value_parser = counter_list, help_heading = "Outputs")]
    otlp_counters: Vec<CounterSet>,
    /// Further labels for those ports' series: any of host,tier,rail
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = label, help_heading = "Outputs")]
    otlp_labels: Vec<Label>,
    /// Add ibacm's counters to the metrics, from its usual socket or from this one
    #[arg(long, value_name = "SOCKET", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = acm_server, help_heading = "Outputs")]
    acm: Option<Acm>,
    /// Serve the web pages, the API and /metrics here, as in 127.0.0.1:9315
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = "Outputs")]
    listen: Option<SocketAddr>,
    /// The sweeps that the API keeps in memory
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = value_parser!(u16).range(1..), help_heading = "Outputs")]
    images: u16,
    #[command(flatten)]
    access: AccessArgs,

    /// Copy the sweeps of the agent at this URL into --store, and take over when it falls silent
    #[arg(long, value_name = "URL", help_heading = "Standby")]
    standby_of: Option<String>,
    /// That agent's read-only token [default: $MADSWEEP_TOKEN; on loopback none is needed]
    #[arg(long, value_name = "FILE", help_heading = "Standby")]
    primary_token_file: Option<PathBuf>,

    /// The CPU to pin the sweep to [default: the one that it starts on]
    #[arg(long, value_name = "N", help_heading = "Sweeping")]
    cpu: Option<usize>,
    /// The most counter requests outstanding [default: half of the port's receive queue]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=Limits::MAX_WINDOW as i64), help_heading = "Sweeping")]
    window: Option<u16>,
    /// The most SMPs a second, after the first discovery
    #[arg(long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(2..), help_heading = "Sweeping")]
    smp_rate: u32,
    /// Leave hosts unqueried, and take their traffic from the switch side
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", hide_possible_values = true, hide_default_value = true, help_heading = "Sweeping")]
    skip_adapters: bool,
    /// Clear narrow counters that near their limit. Every other tool on the fabric sees the clear
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", hide_possible_values = true, hide_default_value = true, help_heading = "Sweeping")]
    clear_saturating: bool,
    /// On Omni-Path, also read each virtual lane's counters, at up to 14 times the MADs
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", hide_possible_values = true, hide_default_value = true, help_heading = "Sweeping")]
    vl_counters: bool,
    /// PortSamplesControl's Tick, for devices that do not give it
    #[arg(long, value_name = "N", help_heading = "Sweeping")]
    wait_tick: Option<u8>,

    #[command(flatten)]
    phy: PhyArgs,
    #[command(flatten)]
    jobs: jobs::JobArgs,
    #[command(flatten, next_help_heading = "History")]
    policy: PolicyArgs,
    #[command(flatten)]
    fabric: FabricArgs,
    #[command(flatten)]
    discovery: DiscoveryArgs,
}

#[derive(Clone)]
struct Acm(Option<acm::Server>);

fn acm_server(text: &str) -> Result<Acm, String> {
    Ok(Acm(match text.parse() {
        Ok(wanted) => bool::then(wanted, acm::Server::default),
        Err(_) => Some(acm::Server::Socket(text.into())),
    }))
}

impl Args {
    /// These flags on top of the config file as it is now.
    fn with_config(&self) -> Result<(Args, Labels)> {
        match &self.config {
            Some(path) => load(path),
            None => Ok((
                self.clone(),
                Labels {
                    names: self.discovery.names()?,
                    ..Labels::default()
                },
            )),
        }
    }

    /// Not left to clap, since either flag of a pair may come from the config file.
    fn standby_of(&self) -> Result<Option<StandbyOf>> {
        let wrong = match (&self.standby_of, &self.store, &self.primary_token_file) {
            (None, _, None) => return Ok(None),
            (Some(url), Some(_), token_file) => {
                return StandbyOf::new(url, token_file.as_deref(), &self.name)
                    .map(Some)
                    .map_err(failure);
            }
            (Some(_), None, _) => "a standby keeps its copy in a store of its own; add --store DIR",
            (None, ..) => "--primary-token-file goes only with --standby-of",
        };
        Err(Usage(wrong.to_owned()).into())
    }

    fn plan(&self) -> Result<Option<Arc<Plan>>> {
        let plan = crate::plans::read(&self.plan)?;
        if let Some(plan) = &plan {
            tracing::info!(
                "checking the cabling against {} planned link(s)",
                plan.links.len()
            );
            for note in &plan.notes {
                tracing::warn!("{}", crate::text::safe(note));
            }
        }
        Ok(plan.map(Arc::new))
    }

    fn service(&self, labels: Labels) -> Result<Config> {
        let otlp = collector(self.otlp.as_deref(), self.otlp_interval)?;
        let (mut sweep, endpoint) = self.discovery.settings(&self.fabric)?;
        let polite = endpoint.default_window();
        sweep.limits.window = self.window.map_or(polite, usize::from);
        if sweep.limits.window > polite {
            let risk = match endpoint {
                Endpoint::Ibsim { .. } => "ibsim stalls with more replies unread",
                Endpoint::Host { verbs: true, .. } => "more replies at once can overrun the port",
                _ => {
                    "a full receive queue also drops the subnet manager's and other programs' MADs; raise ib_core's recv_queue_size instead"
                }
            };
            tracing::warn!("a window above {polite} is at your own risk: {risk}");
        }
        (sweep.interval, sweep.smp_rate, sweep.wait_tick) = (
            self.interval.as_nanos() as Nanos,
            self.smp_rate,
            self.wait_tick,
        );
        (sweep.skip_adapters, sweep.clear_saturating) = (self.skip_adapters, self.clear_saturating);
        sweep.vl_counters = self.vl_counters;
        if self.vl_counters && endpoint.technology()? == Technology::InfiniBand {
            let reason = "--vl-counters needs Omni-Path: InfiniBand's per-VL counters are so narrow that they \
                          saturate within a sweep; leave it out";
            return Err(Usage(reason.into()).into());
        }
        Ok(Config {
            io: self.fabric.io(),
            findings: Arc::new(labels.definitions.findings.into()),
            plan: Arc::new(self.plan()?.into()),
            phy: self.phy.settings(),
            labels,
            name: self.name.clone(),
            count: self.count,
            cpu: self.cpu,
            store: self.store.clone(),
            policy: self.policy.policy()?,
            api: self
                .listen
                .map(|listen| self.access.settings(listen))
                .transpose()?,
            standby_of: self.standby_of()?,
            images: self.images.into(),
            acm: self.acm.clone().and_then(|acm| acm.0),
            jobs: self.jobs.settings()?,
            otlp,
            port_series: self.otlp_ports.map(|ports| match ports {
                Ports::All => PortSeries::All,
                Ports::Adapters => PortSeries::Adapters,
                Ports::None => PortSeries::None,
            }),
            port_detail: PortDetail {
                counters: (self.otlp_counters.iter().copied())
                    .reduce(|all, more| all | more)
                    .unwrap_or(CounterSet::ALL),
                host: self.otlp_labels.contains(&Label::Host),
                tier: self.otlp_labels.contains(&Label::Tier),
                rail: self.otlp_labels.contains(&Label::Rail),
            },
            ..Config::new(endpoint, sweep)
        })
    }
}

/// The collector that `url` or else the environment names.
pub fn collector(url: Option<&str>, interval: Option<Duration>) -> Result<Option<otlp::Settings>> {
    let env = |name: &str| std::env::var(name).ok();
    otlp::Settings::from_env(url, interval, env).map_err(|error| Usage(error.to_string()).into())
}

/// The config file, with this process's flags on top.
fn load(path: &Path) -> Result<(Args, Labels)> {
    // The program and its command come first.
    let (args, definitions) = config::load(path, std::env::args_os().skip(2).collect())?;
    let names = args.discovery.names()?;
    Ok((args, Labels { names, definitions }))
}

/// What `run` would do with that config, for a command whose flags are all among its own.
pub fn configured(path: &Path) -> Result<Config> {
    let (args, labels) = load(path)?;
    args.service(labels)
}

pub fn run(flags: Args) -> Result<()> {
    let (args, labels) = flags.with_config()?;
    let config = args.service(labels)?;
    let keys = KeyWatch::start(&args.discovery.keys, &config.sweep.keys)?;
    let findings = Arc::clone(&config.findings);
    let plan = Arc::clone(&config.plan);
    let control = on_signals(move || {
        let (args, labels) = flags.with_config()?;
        let new_plan = args.plan()?;
        keys.reload(&args.discovery.keys)?;
        *server::lock(&plan) = new_plan;
        *server::lock(&findings) = labels.definitions.findings;
        Ok(labels)
    })?;
    let report = service::run(&config, &control)?;
    match args.count {
        Some(_) => render::print(&summary(&report), args.format),
        None => Ok(()),
    }
}

/// SIGTERM and SIGINT stop the agent, and SIGHUP has it `reload`.
pub fn on_signals(reload: impl Fn() -> Result<Labels> + Send + 'static) -> Result<Arc<Control>> {
    let control = Arc::new(Control::default());
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM, SIGXFSZ])?;
    let ours = Arc::clone(&control);
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || {
            for signal in &mut signals {
                match signal {
                    SIGHUP => match reload() {
                        Ok(labels) => {
                            ours.relabel(labels);
                            tracing::info!(
                                "reloaded names, groups, weights and thresholds, and any keys and plans"
                            );
                        }
                        Err(error) => {
                            tracing::error!(
                                "keeping the old config: {}",
                                crate::text::safe(&error.to_string())
                            )
                        }
                    },
                    // Someone at a terminal does not want to wait for the flush.
                    SIGINT if ours.is_stopped() => {
                        _ = signal_hook::low_level::emulate_default_handler(signal)
                    }
                    // A limit on file size is a full disk, which the store outlasts.
                    SIGXFSZ => {}
                    _ => ours.stop(),
                }
            }
        })?;
    Ok(control)
}

fn summary(report: &Report) -> RecordBatch {
    let last = report.last.as_ref().map(|sweep| sweep.image());
    let last = last.as_deref();
    let median_us = last.map(|_| report.durations_us.value_at_quantile(0.5) as i64);
    let with = |status: Status| last.map(|image| image.samples.count(status));
    Table::new(&[()])
        .column("sweeps", |_| report.sweeps as i64)
        .column("last_sweep", |_| last.map(|image| image.info.id as i64))
        .column("nodes", |_| last.map(|image| image.topology.nodes().len()))
        .column("ports", |_| last.map(|image| image.topology.len()))
        .column("ok_ports", |_| with(Status::Ok))
        .column("no_response_ports", |_| with(Status::NoResponse))
        .column("skipped_ports", |_| with(Status::Skipped))
        .column("down_ports", |_| with(Status::Down))
        .column("duration_us_min", |_| {
            last.map(|_| report.durations_us.min() as i64)
        })
        .column("duration_us_median", |_| median_us)
        .column("duration_us_max", |_| {
            last.map(|_| report.durations_us.max() as i64)
        })
        .column("ports_per_second", |_| {
            Some(with(Status::Ok)? as f64 * 1e6 / median_us?.max(1) as f64)
        })
        .column("mads_sent", |_| report.mads_sent as i64)
        .column("mads_timed_out", |_| report.mads_timed_out as i64)
        .column("smps_sent", |_| report.smps_sent as i64)
        .column("peak_outstanding", |_| report.peak_outstanding as i64)
        .column("images_dropped", |_| report.images_dropped as i64)
        .finish()
}
