//! `madsweep diagnose`, and the routes that it and `top` use. The rig's tests score its findings.

use crate::common;
use crate::pa_agent;

use std::process::Command;

use agent::MILLISECOND;
use agent::sweep::Settings;
use common::{fails, madsweep, rows, succeeds};
use pa_agent::{Agent, number};
use rig::virtual_time::Bench;
use serde_json::Value;
use store::{Policy, Writer, maintain};

fn diagnose(words: &str) -> Command {
    let mut command = madsweep(["diagnose"].into_iter().chain(words.split_whitespace()));
    command.env("TZ", "UTC");
    command
}

fn kinds(findings: &[Value]) -> Vec<&str> {
    findings
        .iter()
        .map(|finding| finding["kind"].as_str().unwrap())
        .collect()
}

/// In virtual time, so that a loaded machine changes nothing.
#[test]
fn the_demos_fabric_has_each_kind_of_fault() {
    let settings = Settings {
        interval: 250 * MILLISECOND,
        ..Settings::default()
    };
    let mut bench = Bench::with(
        include_str!("../../../sim/src/scenario/demo.toml"),
        settings,
    );
    // The flapping link is down for the first millisecond, which is all that a virtual discovery takes.
    bench.restart(Default::default());
    let store = TempStore::of(bench, 12);
    let findings = rows(&mut store.diagnose(""));
    let names = findings
        .iter()
        .map(|finding| finding["name"].as_str().unwrap());
    let expected = [
        ("bad-cable", "leaf-03-02"),
        ("flapping-link", "leaf-06-04"),
        ("congestion", "leaf-09-05"),
        ("down-link", "spine-14-03"),
        ("slow-link", "spine-12-01"),
        ("silent-node", "cn00777 mlx5_0"),
    ];
    assert_eq!(
        kinds(&findings).into_iter().zip(names).collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn an_agent_answers_across_its_memory_and_its_store_as_the_store_does() {
    let mut agent = Agent::start();
    agent.await_sweeps(14);
    let last = number(&agent.row("image"), "sweep");
    let live = rows(&mut diagnose(&format!(
        "--agent {} --until {last}",
        agent.address
    )));
    assert_eq!(kinds(&live), ["bad-cable", "silent-node"]);

    let get = |route: &str| {
        let http: ureq::Agent = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .build()
            .into();
        let mut response = http
            .get(format!("http://{}/api/v1/{route}", agent.address))
            .call()
            .unwrap();
        serde_json::from_str::<Value>(&response.body_mut().read_to_string().unwrap()).unwrap()
    };
    let guid = live[0]["guid"].as_str().unwrap();
    let history = get(&format!("history?guid={guid}&port=1&until={last}"));
    let history = history.as_array().unwrap();
    assert!(history.is_sorted_by(|a, b| number(a, "sweep") < number(b, "sweep")));
    assert_eq!(
        (
            number(&history[0], "sweep"),
            number(history.last().unwrap(), "sweep")
        ),
        (1, last)
    );
    let errors: i64 = history
        .iter()
        .filter_map(|row| row["rcv_errors"].as_i64())
        .sum();
    // The finding's numbers are those of the sweep that the agent had reached when it was asked.
    let count = live[0]["count"].as_i64().unwrap();
    assert!(errors > 0 && count >= errors, "{errors}: {live:?}");
    let heat = get("heat?select=xmit_bytes&start=1&limit=2");
    let names: Vec<_> = heat
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["name"].as_str().unwrap())
        .collect();
    assert_eq!(names, [["core-00-01"; 4], ["core-01-00"; 4]].concat());
    for (route, error) in [
        ("history?guid=1&port=1", "unknown_port"),
        ("history?port=1", "invalid_parameter"),
        ("heat?select=down", "invalid_parameter"),
        ("diagnose?group=All", "invalid_parameter"),
    ] {
        assert_eq!(get(route)["error"], error, "{route}");
    }

    agent.stop();
    let stored = rows(diagnose(&format!("--until {last} --store")).arg(agent.path("store")));
    let without_numbers = |mut findings: Vec<Value>| {
        for column in ["evidence", "count", "value"] {
            findings[0][column].take();
        }
        findings
    };
    assert_eq!(without_numbers(stored), without_numbers(live));
}

/// Ten minutes of sweeps, from 2026-03-01T12:00Z.
fn stored() -> TempStore {
    let scenario = r#"
        topology = "fat-tree:4"
        flow = [{ pattern = "incast", to = "cn00016 mlx5_0", count = 4, level = 0.6 }]
        fault = [
            { kind = "rename", node = "cn00005 mlx5_0", name = "cn5 \u001b[2J" },
            { kind = "counter-rate", node = "leaf-01-00", port = 1, counter = "symbol_errors", per_second = 9, at = "295s", until = "355s" },
            { kind = "silent", node = "leaf-02-00", at = "100s" },
        ]"#;
    TempStore::of(
        Bench::with(
            scenario,
            Settings {
                smp_rate: 20,
                ..Settings::default()
            },
        ),
        60,
    )
}

struct TempStore(tempfile::TempDir);

impl TempStore {
    fn of(mut bench: Bench, sweeps: usize) -> TempStore {
        let store = tempfile::tempdir().unwrap();
        let mut writer = Writer::open(store.path(), "default").unwrap();
        for _ in 0..sweeps {
            writer.append(&bench.sweep()).unwrap();
        }
        writer.close().unwrap();
        TempStore(store)
    }

    fn diagnose(&self, words: &str) -> Command {
        let mut command = diagnose(words);
        command.arg("--store").arg(self.0.path());
        command
    }
}

#[test]
fn the_span_and_the_hosts_choose_what_is_told() {
    let store = stored();
    let prose = succeeds(&mut store.diagnose(""));
    for words in [
        "3 findings in 60 sweeps, 2026-03-01 12:00:00 UTC to 12:09:50",
        "1. Dead switch: leaf-02-00, on spine-02-0",
        r"2. Bad cable: leaf-01-00 port 1 <- cn5 \u{1b}[2J port 1",
        "12:05:00, last seen 12:06:00",
        "3. Congestion: leaf-03-01 port 2 -> cn00016 mlx5_0 port 1",
        "Victims",
    ] {
        assert!(prose.contains(words), "no {words:?} in:\n{prose}");
    }
    assert_eq!(
        kinds(&rows(&mut store.diagnose("--since -10"))),
        ["silent-node", "congestion"]
    );
    assert_eq!(
        kinds(&rows(&mut store.diagnose("--until 2026-03-01T12:01Z"))),
        ["congestion"]
    );
    assert_eq!(
        kinds(&rows(
            &mut store.diagnose("--hosts cn[00009-00010] --since 20")
        ))[0],
        "silent-node"
    );
    for (words, status, expected) in [
        ("--since 30 --until 20", 2, "swap them"),
        ("--since noon", 2, "names no image"),
        ("--hosts cn[1-", 2, "has a [ without a ]"),
        ("--hosts gpu7", 1, "no adapter's name"),
        (
            "--since 2026-03-02T00:00Z",
            1,
            "the newest is of 2026-03-01T12:09:50Z",
        ),
    ] {
        let told = fails(&mut store.diagnose(words), status);
        assert!(told.contains(expected), "{words}: {told}");
    }
}

#[test]
fn rollups_show_the_same_faults() {
    let store = stored();
    let before = rows(&mut store.diagnose(""));
    let mut policy = Policy::new("1h".parse().unwrap(), vec!["1m".parse().unwrap()]).unwrap();
    policy.eager = true;
    maintain(
        store.0.path(),
        "default",
        &policy,
        "2026-03-03T00:00Z".parse().unwrap(),
        &false.into(),
    )
    .unwrap();
    assert!(succeeds(&mut store.diagnose("")).contains(" in 10 sweeps"));
    let after = rows(&mut store.diagnose(""));
    let place = |finding: &Value| ["kind", "guid"].map(|column| finding[column].clone());
    assert_eq!(
        after.iter().map(place).collect::<Vec<_>>(),
        before.iter().map(place).collect::<Vec<_>>()
    );
}
