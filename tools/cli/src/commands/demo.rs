//! `madsweep demo`.

use std::path::PathBuf;

use agent::scout::Labels;
use agent::service::{self, Config};
use agent::sweep::Settings;
use agent::{MILLISECOND, engine::Limits};
use analyzers::query::{Query, Request, Scope, Select, group_stats};
use analyzers::table::Table;
use analyzers::{Category, Image, Status};
use anyhow::Result;
use sim::Scenario;

use super::run::on_signals;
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
    let limits = Limits { window: endpoint.default_window(), timeout: 50 * MILLISECOND, ..Limits::default() };
    let settings = Settings { limits, interval: 250 * MILLISECOND, ..Settings::default() };
    let config =
        Config { count: Some(SWEEPS), store: Some(args.store.clone()), ..Config::new(endpoint, settings) };
    let report = service::run(&config, &*on_signals(|| Ok(Labels::default()))?)?;
    let Some(image) = report.last else { return Ok(()) };

    let (ports, median_us) =
        (image.samples.count(Status::Ok), report.durations_us.value_at_quantile(0.5).max(1));
    render::out(format_args!(
        "{} sweeps of a simulated fabric: {ports} ports in {:.1} ms, or {:.0} ports a second\n\nTraffic\n{}",
        report.sweeps,
        median_us as f64 / 1e3,
        ports as f64 * 1e6 / median_us as f64,
        traffic(&image),
    ))?;
    let lists = [
        ("Worst links by integrity", Select::Category(Category::Integrity), 2),
        ("Worst links by congestion", Select::Category(Category::Congestion), 1),
        ("Silent ports", Select::Status(Status::NoResponse), 3),
    ];
    for (title, select, limit) in lists {
        render::out(format_args!("\n{title}\n{}", links(&image, select, limit)?))?;
    }
    let store = args.store.display();
    render::out(format_args!(
        "\nThe Parquet is in {store}/. Next: madsweep diagnose --store {store}, or madsweep top --store {store}\n"
    ))
}

fn traffic(image: &Image) -> String {
    let mut stats = group_stats(image);
    stats.retain(|stats| stats.ports > 0 && stats.scope != Scope::External);
    let mut table = Table::new(&stats);
    table
        .column("group", |stats| stats.group)
        .column("scope", |stats| stats.scope.name())
        .column("ports", |stats| stats.ports)
        .column("GB/s", |stats| Some(stats.traffic.as_ref()?.bytes.total / 1e9))
        .column("busiest port, GB/s", |stats| Some(stats.traffic.as_ref()?.bytes.max / 1e9));
    render::table(&table.finish())
}

fn links(image: &Image, select: Select, limit: usize) -> Result<String> {
    let mut request = Request::new(Query::Focus(select));
    request.page.limit = Some(limit);
    let rows = request.answer(image)?;
    let ranked = !matches!(select, Select::Status(_));
    let wanted = ["name", "port", "value", "peer_name", "peer_port", "peer_value", "lanes", "speed"];
    let columns = wanted
        .into_iter()
        .filter(|name| ranked || !name.ends_with("value"))
        .map(|name| rows.schema_ref().index_of(name));
    Ok(render::table(&rows.project(&columns.collect::<Result<Vec<_>, _>>()?)?))
}
