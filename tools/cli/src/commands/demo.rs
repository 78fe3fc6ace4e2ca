//! `madsweep demo`.

use std::path::{Path, PathBuf};

use agent::discovery::Labels;
use agent::phy::{self, Scope as PhyScope};
use agent::service::{self, Config};
use agent::sweep::Settings;
use agent::{MILLISECOND, engine::Limits};
use analyzers::query::{Query, Request, Scope, Select, group_stats};
use anyhow::Result;
use arrow::array::RecordBatch;
use model::table::Table;
use model::{Category, Image, LiveImage, Status};
use server::Source;
use sim::Scenario;

use super::run::on_signals;
use super::web::DEFAULT_ADDRESS as WEB_ADDRESS;
use crate::source::Ask;
use crate::{fabric, render};

const SWEEPS: u64 = 12;

#[derive(clap::Args)]
pub struct Args {
    /// Where to leave the Parquet
    #[arg(long, value_name = "DIR", default_value = "madsweep-demo")]
    store: PathBuf,
}

pub fn run(args: Args) -> Result<()> {
    let endpoint = fabric::simulate(&Scenario::demo())?;
    let limits = Limits {
        window: endpoint.default_window(),
        timeout: 50 * MILLISECOND,
        ..Limits::default()
    };
    let settings = Settings {
        limits,
        interval: 250 * MILLISECOND,
        ..Settings::default()
    };
    let config = Config {
        count: Some(SWEEPS),
        phy: phy::Settings {
            scope: PhyScope::All,
            period: 750 * MILLISECOND,
            nodes: None,
        },
        store: Some(args.store.clone()),
        ..Config::new(endpoint, settings)
    };
    let report = service::run(&config, &*on_signals(|| Ok(Labels::default()))?)?;
    let Some(image) = report.last.map(|sweep| sweep.image()) else {
        return Ok(());
    };

    // The sweep's own duration also has the wait for the silent adapter.
    let ports = image.samples.count(Status::Ok);
    let read = image
        .readings
        .ports
        .iter()
        .filter(|port| port.status == Status::Ok);
    let last_us = read
        .map(|port| port.at_us + image.readings.clock.wall_offset_us)
        .max()
        .unwrap_or_default();
    let ms = (last_us - image.info.started.as_microsecond()).max(1) as f64 / 1e3;
    render::out(format_args!(
        "{} sweeps of a simulated fabric. The last read {ports} ports in {ms:.1} ms: {:.0} ports a second\n\n\
         Traffic\n{}\nWorst links by integrity\n{}\nWorst links by bit error rate\n{}\nFindings\n{}",
        report.sweeps,
        ports as f64 * 1e3 / ms,
        traffic(&image),
        worst_links(&image)?,
        worst_signals(&args.store)?,
        findings(&args.store, image.info.id + 1 - report.sweeps)?,
    ))?;
    let store = args.store.display();
    render::out(format_args!(
        "\nThe Parquet is in {store}/. For more, run diagnose, phy or top with --store {store}\n\
         To see it in a browser, run `madsweep web --store {store}` and open http://{WEB_ADDRESS}/\n"
    ))
}

fn traffic(image: &LiveImage) -> String {
    let mut stats = group_stats(image);
    stats.retain(|stats| stats.ports > 0 && stats.scope != Scope::External);
    stats.retain(|stats| model::Groups::STANDARD.contains(&stats.group));
    let mut table = Table::new(&stats);
    table
        .column("group", |stats| stats.group)
        .column("scope", |stats| stats.scope.name())
        .column("ports", |stats| stats.ports)
        .column("GB/s", |stats| {
            Some(stats.traffic.as_ref()?.bytes.total / 1e9)
        })
        .column("busiest port, GB/s", |stats| {
            Some(stats.traffic.as_ref()?.bytes.max / 1e9)
        });
    render::table(&table.finish())
}

fn worst_links(image: &Image) -> Result<String> {
    let mut request = Request::new(Query::Focus(Select::Category(Category::Integrity)));
    request.page.limit = Some(2);
    columns(
        &request.answer(image)?,
        &[
            "name",
            "port",
            "value",
            "peer_name",
            "peer_port",
            "peer_value",
            "lanes",
            "speed",
        ],
    )
}

fn worst_signals(store: &Path) -> Result<String> {
    let source = Source::store(store, Some("default"))?;
    columns(
        &Ask::new("phy").with("limit", 2).send(&source)?,
        &[
            "name",
            "port",
            "peer_name",
            "fec",
            "raw_ber",
            "effective_ber",
            "symbol_ber",
        ],
    )
}

/// What `diagnose` makes of this run.
fn findings(store: &Path, first_sweep: u64) -> Result<String> {
    let source = Source::store(store, Some("default"))?;
    columns(
        &Ask::new("diagnose")
            .with("since", first_sweep)
            .send(&source)?,
        &["kind", "name", "port", "peer_name", "peer_port"],
    )
}

fn columns(rows: &RecordBatch, names: &[&str]) -> Result<String> {
    let positions: Result<Vec<usize>, _> = names
        .iter()
        .map(|name| rows.schema_ref().index_of(name))
        .collect();
    Ok(render::table(&rows.project(&positions?)?))
}
