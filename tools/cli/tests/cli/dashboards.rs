//! Each query of the Grafana dashboards, against a real Prometheus. Grafana itself is not run.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::Value;

use crate::common::Folder;
use crate::otlp_rig::{free_address, serve};
use crate::prometheus::{get, query};

/// Each panel has something to show on this fabric.
const SCENARIO: &str = r#"
topology = "rail-tree:2x2x4"
fault = [
    { kind = "counter-rate", node = "gpu0001 mlx5_0", counter = "symbol_errors", per_second = 900 },
    { kind = "counter-rate", node = "gpu0001 mlx5_0", counter = "xmit_wait", per_second = 300_000_000 },
    { kind = "counter-rate", node = "gpu0002 mlx5_0", counter = "rcv_errors", per_second = 40 },
    { kind = "ber", node = "gpu0001 mlx5_0", raw = 2e-4, effective = 1e-8 },
]

[[devices]]
cable = "optical"
"#;

/// With the fabric that it is shown for. The agent of `large` has no per-port series, as on a large fabric.
const DASHBOARDS: [(&str, &str); 3] = [
    (
        include_str!("../../../../packaging/grafana/fabric.json"),
        "large",
    ),
    (
        include_str!("../../../../packaging/grafana/agent.json"),
        "large",
    ),
    (
        include_str!("../../../../packaging/grafana/node.json"),
        "small",
    ),
];

/// As Grafana fills in the variables, with a host's adapter and its switch chosen as the nodes.
fn filled_in(promql: &str, fabric: &str) -> String {
    promql
        .replace("$__rate_interval", "1m")
        .replace("$fabric", fabric)
        .replace("$group", "HFIs")
        .replace("$node", "(gpu0001 mlx5_0|MF0;leaf-00-0:MQM9700/U1)")
}

/// Whether a variable's `label_values(SERIES, LABEL)` offers a choice.
fn has_choices(prometheus: SocketAddr, variable: &str) -> bool {
    let arguments = variable.strip_prefix("label_values(").unwrap();
    let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
    let path = format!("/api/v1/label/{label}/values");
    get(prometheus, &path, &[("match[]", series)])
        .is_some_and(|text| serde_json::from_str::<Value>(&text).unwrap()["data"][0].is_string())
}

/// Whether a panel's query gives a number, and with it each label that its legend names.
fn has_data(prometheus: SocketAddr, promql: &str, legend: &str) -> bool {
    let labels = legend.split("{{").skip(1);
    let labels = Vec::from_iter(labels.filter_map(|rest| rest.split("}}").next()));
    query(prometheus, promql).iter().any(|series| {
        series["value"][1] != "NaN"
            && labels
                .iter()
                .all(|label| series["metric"][label].is_string())
    })
}

fn without_data(prometheus: SocketAddr) -> Vec<String> {
    let mut empty = Vec::new();
    for (json, fabric) in DASHBOARDS {
        let dashboard: Value = serde_json::from_str(json).unwrap();
        for variable in dashboard["templating"]["list"].as_array().unwrap() {
            let text = filled_in(variable["query"].as_str().unwrap(), fabric);
            if variable["type"] == "query" && !has_choices(prometheus, &text) {
                empty.push(text);
            }
        }
        let panels = dashboard["panels"].as_array().unwrap().iter();
        let targets = panels.filter_map(|panel| panel["targets"].as_array());
        let targets = Vec::from_iter(targets.flatten());
        assert!(targets.len() > 10);
        for target in targets {
            let promql = filled_in(target["expr"].as_str().unwrap(), fabric);
            if !has_data(
                prometheus,
                &promql,
                target["legendFormat"].as_str().unwrap(),
            ) {
                empty.push(promql);
            }
        }
    }
    empty
}

#[test]
#[ignore = "needs prometheus"]
fn every_query_of_the_dashboards_has_data() {
    let folder = Folder::new();
    folder.write("fabric.toml", SCENARIO);
    let agents = [("small", "all"), ("large", "none")].map(|(name, ports)| {
        let listen = free_address();
        let words = format!(
            "run --fabric sim:fabric.toml --interval 1s --timeout 5s --phy all --phy-interval 2s --store store \
             --name {name} --otlp-ports {ports} --listen {listen} --token-file {name}.token"
        );
        (listen, serve(&mut folder.command(&words), listen))
    });
    let targets = format!("['{}', '{}']", agents[0].0, agents[1].0);
    let job = format!(
        "job_name: madsweep, scrape_interval: 1s, static_configs: [{{targets: {targets}}}]"
    );
    folder.write("prometheus.yml", format!("scrape_configs: [{{{job}}}]"));
    let address = free_address();
    let mut command = Command::new("prometheus");
    command
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .arg(format!("--web.listen-address={address}"))
        .current_dir(folder.path());
    let _prometheus = serve(&mut command, address);

    let has_scraped = || {
        query(
            address,
            "count_over_time(madsweep_sweep_period_seconds[5m]) > 8",
        )
        .len()
            == 2
    };
    rig::wait_until("both agents have been scraped", has_scraped);
    rig::wait_until("every query has data", || {
        let empty = without_data(address);
        println!("without data: {empty:#?}");
        std::thread::sleep(std::time::Duration::from_secs(1));
        empty.is_empty()
    });
    assert!(query(address, r#"hw_network_up{madsweep_fabric="large"}"#).is_empty());
}
