//! The shipped rules under a real Prometheus and Alertmanager, on a fabric too large for port series.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::sync::{Arc, Mutex};

use rig::wait_until;
use serde_json::Value;

use crate::common::madsweep;
use crate::otlp_rig::{free_address, serve};

/// 20,736 ports. Each fault lasts long enough for its alert's 30 s, and is then repaired.
const SCENARIO: &str = r#"
topology = "fat-tree:24"
fault = [
    { kind = "reboot", node = "spine-06-01", at = "15s", down = "70s" },
    { kind = "reboot", node = "core-03-03", at = "15s", down = "70s" },
    { kind = "link-down", node = "spine-01-02", port = 14, at = "15s", until = "85s" },
    { kind = "retrain", node = "spine-02-03", port = 13, rate = "4xEDR", at = "15s" },
    { kind = "retrain", node = "spine-02-03", port = 13, rate = "4xHDR", at = "85s" },
    { kind = "flap", node = "leaf-05-00", port = 14, at = "15s", down = "3s", up = "12s", times = 3 },
    { kind = "add-counter", node = "leaf-09-01", port = 15, counter = "rcv_errors", value = 5000, at = "20s" },
    { kind = "add-counter", node = "leaf-09-01", port = 15, counter = "rcv_errors", value = 5000, at = "45s" },
]"#;

/// The rolling check is made faster, since a link that retrains here moves no counter.
const CONFIG: &str = r#"
smp-rate = 8000
[findings]
short-window = "40s"
long-window = "40s"
flap-window = "40s"
"#;

/// Takes Alertmanager's notifications, and keeps each alert in them as `STATUS SEVERITY SUMMARY`.
fn webhook() -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let delivered = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&delivered);
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let lines = stream.by_ref().lines().map(Result::unwrap);
            let headers: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let length = headers
                .iter()
                .find_map(|line| line.strip_prefix("Content-Length: "));
            let mut body = vec![0; length.unwrap().parse().unwrap()];
            stream.read_exact(&mut body).unwrap();
            let message: Value = serde_json::from_slice(&body).unwrap();
            for alert in message["alerts"].as_array().unwrap() {
                let words = [
                    &alert["status"],
                    &alert["labels"]["severity"],
                    &alert["annotations"]["summary"],
                ];
                let line = words.map(|word| word.as_str().unwrap()).join(" ");
                kept.lock().unwrap().push(line);
            }
            let answer = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
            stream.get_mut().write_all(answer).unwrap();
        }
    });
    (address, delivered)
}

#[test]
#[ignore = "needs prometheus and prometheus-alertmanager"]
fn each_fault_gives_one_alert_which_its_repair_resolves() {
    let dir = tempfile::tempdir().unwrap();
    let [agent, prometheus, alertmanager] = [(); 3].map(|()| free_address());
    let (hook, delivered) = webhook();
    let rules = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../packaging/prometheus/madsweep.rules.yml"
    );
    let prometheus_config = format!(
        "global: {{scrape_interval: 2s, evaluation_interval: 1s}}
rule_files: ['{rules}']
alerting: {{alertmanagers: [{{static_configs: [{{targets: ['{alertmanager}']}}]}}]}}
scrape_configs: [{{job_name: madsweep, static_configs: [{{targets: ['{agent}']}}]}}]"
    );
    let alertmanager_config = format!(
        "route: {{receiver: test, group_by: ['...'], group_wait: 1s, group_interval: 1s}}
receivers: [{{name: test, webhook_configs: [{{url: 'http://{hook}/'}}]}}]"
    );
    for (name, text) in [
        ("fabric.toml", SCENARIO),
        ("madsweep.toml", CONFIG),
        ("prometheus.yml", &prometheus_config),
        ("alertmanager.yml", &alertmanager_config),
    ] {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let start = |mut command: Command, flags: String, address| {
        serve(command.args(flags.split(' ')).current_dir(&dir), address)
    };
    let _alertmanager = start(
        Command::new("prometheus-alertmanager"),
        format!(
            "--config.file=alertmanager.yml --storage.path=alerts --cluster.listen-address= \
             --web.listen-address={alertmanager}"
        ),
        alertmanager,
    );
    let _prometheus = start(
        Command::new("prometheus"),
        format!(
            "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={prometheus}"
        ),
        prometheus,
    );
    let mut agent = start(
        madsweep(["run"]),
        format!(
            "--fabric sim:fabric.toml --config madsweep.toml --interval 1s --name east \
             --token-file token --listen {agent}"
        ),
        agent,
    );

    let with = |status: &str| -> Vec<String> {
        let delivered = delivered.lock().unwrap();
        let lines = delivered
            .iter()
            .filter_map(|line| line.strip_prefix(status));
        let mut lines: Vec<String> = lines.map(str::to_owned).collect();
        lines.sort();
        lines
    };
    wait_until("six alerts fire", || with("firing ").len() >= 6);
    wait_until("six alerts are resolved", || with("resolved ").len() >= 6);
    assert!(agent.terminate().success());
    let firing = with("firing ");
    let expected = [
        "critical Bad cable on east: leaf-09-01 (",
        "critical Dead switch on east: core-03-03 (",
        "critical Dead switch on east: spine-06-01 (",
        "warning Down link on east: spine-01-02 (",
        "warning Flapping link on east: leaf-05-00 (",
        "warning Slow link on east: spine-02-03 (",
    ];
    let is_expected = |(line, start): (&String, &str)| line.starts_with(start);
    assert!(
        firing.len() == 6 && firing.iter().zip(expected).all(is_expected),
        "{firing:#?}\n{}",
        agent.output()
    );
    assert_eq!(with("resolved "), firing);
}
