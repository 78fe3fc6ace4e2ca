//! The exported totals, as real time-series databases return them.

use crate::common;
use crate::otlp_rig;

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use common::Running;
use otlp_rig::{agent, bytes_sent, free_address, serve};
use rig::wait_until;
use serde_json::Value;

/// The bytes that each port sent, by Unix milliseconds and then `hw.id`.
type Totals = HashMap<i64, HashMap<String, f64>>;

pub fn get(address: SocketAddr, path: &str, query: &[(&str, &str)]) -> Option<String> {
    let request = ureq::get(format!("http://{address}{path}"))
        .config()
        .proxy(None)
        .build();
    request
        .query_pairs(query.iter().copied())
        .call()
        .ok()?
        .body_mut()
        .read_to_string()
        .ok()
}

/// Nothing while the database is starting.
pub fn query(address: SocketAddr, promql: &str) -> Vec<Value> {
    let Some(text) = get(
        address,
        "/api/v1/query",
        &[("query", promql), ("nocache", "1")],
    ) else {
        return Vec::new();
    };
    serde_json::from_str::<Value>(&text).unwrap()["data"]["result"]
        .as_array()
        .unwrap()
        .clone()
}

fn totals_in(address: SocketAddr) -> Totals {
    let mut totals = Totals::new();
    let promql = r#"hw_network_io_bytes_total{madsweep_fabric="default",network_io_direction="transmit"}[1h]"#;
    for series in query(address, promql) {
        for sample in series["values"].as_array().unwrap() {
            let ports = totals
                .entry((sample[0].as_f64().unwrap() * 1e3).round() as i64)
                .or_default();
            let value = sample[1].as_str().unwrap().parse().unwrap();
            ports.insert(
                series["metric"]["hw_id"].as_str().unwrap().to_owned(),
                value,
            );
        }
    }
    totals
}

fn totals_stored(store: &Path) -> Totals {
    bytes_sent(store)
        .into_iter()
        .map(|(us, ports)| (us / 1000, ports))
        .collect()
}

/// Every sample has the time of a sweep, and the store's total at that sweep.
fn assert_agree(returned: &Totals, stored: &Totals) {
    for (time, ports) in returned {
        for (port, bytes) in ports {
            assert_eq!(
                Some(bytes),
                stored.get(time).map(|ports| &ports[port]),
                "{port} at {time}"
            );
        }
    }
}

#[test]
#[ignore = "needs victoria-metrics"]
fn victoria_metrics_has_the_right_totals_after_an_outage() {
    let directory = tempfile::tempdir().unwrap();
    let address = free_address();
    let listen = free_address();
    let store = directory.path().join("store");
    let data = directory.path().join("data");
    let mut command = Command::new("victoria-metrics");
    command.args([
        "-search.latencyOffset=0s",
        "-opentelemetry.usePrometheusNaming",
        "-storageDataPath",
    ]);
    command.arg(data).arg(format!("-httpListenAddr={address}"));
    let flushed = || {
        get(address, "/internal/force_flush", &[])
            .map(|_| totals_in(address))
            .unwrap_or_default()
    };

    let mut database = serve(&mut command, address);
    let mut run = agent("fat-tree:4", &store);
    run.args([
        "--otlp",
        &format!("http://{address}/opentelemetry/v1/metrics"),
        "--otlp-interval",
        "1s",
    ]);
    let mut run = Running::start(run.args(["--listen", &listen.to_string()]));
    wait_until("a sweep is in the database", || !flushed().is_empty());
    database.terminate();
    run.wait_for("cannot export");
    let _database = serve(&mut command, address);
    run.wait_for("arrive again");
    let text = get(listen, "/metrics", &[]).unwrap();
    assert!(run.terminate().success());

    let stored = totals_stored(&store);
    let last = stored.keys().max().unwrap();
    wait_until("the last sweep is whole", || {
        flushed()
            .get(last)
            .is_some_and(|it| it.len() == stored[last].len())
    });
    let returned = flushed();
    assert_agree(&returned, &stored);
    assert!(returned.len() < stored.len(), "the outage cost no export");

    // Its translation of our OTLP names is our Prometheus names.
    let names = get(address, "/api/v1/label/__name__/values", &[]).unwrap();
    let samples = text.lines().filter(|line| !line.starts_with('#'));
    let mut missing: BTreeSet<&str> = samples.filter_map(|line| line.split('{').next()).collect();
    missing.retain(|name| !names.contains(&format!("\"{name}\"")));
    assert!(missing.is_empty(), "{missing:?} are not among {names}");
}

#[test]
#[ignore = "needs prometheus"]
fn prometheus_scrapes_the_right_totals() {
    let directory = tempfile::tempdir().unwrap();
    let address = free_address();
    let listen = free_address();
    let store = directory.path().join("store");
    let mut run = serve(
        agent("fat-tree:4", &store).args(["--listen", &listen.to_string()]),
        listen,
    );
    let job = format!(
        "job_name: madsweep, scrape_interval: 1s, static_configs: [{{targets: ['{listen}']}}]"
    );
    std::fs::write(
        directory.path().join("prometheus.yml"),
        format!("scrape_configs: [{{{job}}}]"),
    )
    .unwrap();
    let mut command = Command::new("prometheus");
    command
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .current_dir(&directory);
    let _database = serve(
        command.arg(format!("--web.listen-address={address}")),
        address,
    );

    wait_until("two sweeps are scraped", || totals_in(address).len() >= 2);
    assert!(run.terminate().success());
    let returned = totals_in(address);
    let stored = totals_stored(&store);
    assert_agree(&returned, &stored);
    assert!(returned.iter().any(|(time, ports)| *ports == stored[time]));
}
