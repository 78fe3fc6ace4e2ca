//! The recipes of `docs/data.md`, on a store of three fabrics, beside madsweep's own answers.

use std::process::{Command, Stdio};

use jiff::Timestamp;
use serde_json::Value;

use crate::common::{Folder, rows, succeeds};

const SCENARIO: &str = r#"
topology = "fat-tree:4"
traffic = { level = 0.1 }
fault = [
    { kind = "traffic", node = "leaf-01-01", port = 2, level = 0.95 },
    { kind = "counter-rate", node = "leaf-02-01", port = 3, counter = "symbol_errors", per_second = 900 },
]
"#;

/// A host with two adapters, two adapters with the factory's name, and GUIDs that no float can hold.
const LAB: &str = r#"
Switch 8 "S-fc6a1c0300b00001" # "leaf" base port 0 lid 1 lmc 0
[1] "H-a088c20300a00011"[1](a088c20300a00011) # "gpu1.lab mlx5_0" lid 2 4xNDR
[2] "H-a088c20300a00021"[1](a088c20300a00021) # "gpu1.lab mlx5_1" lid 3 4xNDR
[3] "H-a088c20300a00031"[1](a088c20300a00031) # "MT4129 ConnectX7   Mellanox Technologies" lid 4 4xNDR
[4] "H-a088c20300a00041"[1](a088c20300a00041) # "MT4129 ConnectX7   Mellanox Technologies" lid 5 4xNDR
"#;

fn adapters_of_the_lab() -> String {
    let adapter = |line: &str| {
        let (guid, rest) = line.split_once("\"H-")?.1.split_once('"')?;
        let name = rest.split('"').nth(1)?;
        Some(format!("\nCa 1 \"H-{guid}\" # \"{name}\"\n"))
    };
    LAB.lines().filter_map(adapter).collect()
}

/// Some columns of each row, as one line.
fn lines(rows: &[Value], columns: &[&str]) -> Vec<String> {
    let line = |row: &Value| Vec::from_iter(columns.iter().map(|of| row[of].to_string())).join(" ");
    let mut lines = Vec::from_iter(rows.iter().map(|row| line(row).replace('"', "")));
    lines.sort();
    lines
}

#[test]
#[ignore = "needs duckdb, polars and pandas"]
fn every_engine_finds_the_busy_link_and_the_bad_cable_and_has_madsweeps_totals() {
    let folder = Folder::new();
    let run = |name: &str, scenario: &str, flags: &str| {
        folder.write("fabric.toml", scenario);
        let run = "run --fabric sim:fabric.toml --store store --interval 20ms --count 10";
        succeeds(&mut folder.command(&format!("{run} --name {name} {flags}")));
    };
    let quiet = "topology = 'fat-tree:4'\ntraffic = { level = 0.1 }\n";
    folder.write("lab.topo", format!("{LAB}{}", adapters_of_the_lab()));
    run(
        "lab",
        "topology = 'lab.topo'\ntraffic = { level = 0.2 }",
        "",
    );
    run("east", SCENARIO, "");
    let start = rows(&mut folder.command("pa image --store store --name east --at 4")).remove(0);
    let end = rows(&mut folder.command("pa image --store store --name east --at 8")).remove(0);
    let before = Timestamp::now().as_second() - 600;
    folder.write(
        "jobs.csv",
        format!(
            "job,start,end,hosts\n1,{},{},\"cn[00003-00005,00009],cn00016\"\n2,{before},,\"cn000[10-11],gpu1.lab\"\n",
            start["ts"], end["ts"]
        ),
    );
    run("west", quiet, "--jobs jobs.csv");
    let copy = || succeeds(&mut folder.command("store copy --store store --to archive"));
    copy();
    let rename = "fault = [{ kind = 'rename', node = 'cn00001 mlx5_0', name = 'login' }]";
    run("west", &format!("{quiet}{rename}"), "--jobs jobs.csv");
    succeeds(&mut folder.command("store compact --store store --name west"));
    copy();

    let check = |store: &str| -> Value {
        let mut check = Command::new("python3");
        check
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../recipes/check.py"))
            .arg(folder.path().join(store))
            .args(std::env::var_os("MADSWEEP_SPARK").map(|_| "--spark"))
            .stderr(Stdio::inherit());
        serde_json::from_str(&succeeds(&mut check)).unwrap()
    };
    let answers = check("store");
    let answer = |question: &str| answers[question].as_array().unwrap().clone();
    let totals = ["fabric", "host", "bytes"];
    let of_archive = check("archive")["hosts"].take();
    assert_eq!(
        lines(of_archive.as_array().unwrap(), &totals),
        lines(&answer("hosts"), &totals)
    );
    let ends = ["fabric", "name", "port"];
    assert_eq!(lines(&answer("busiest")[..1], &ends), ["east leaf-01-01 2"]);
    assert!(answer("busiest").iter().any(|link| link["fabric"] == "lab"));
    assert_eq!(lines(&answer("onset"), &ends), ["east leaf-02-01 3"]);

    let ours =
        |words: &str| rows(&mut folder.command(&format!("{words} --store store --since 1h")));
    let mut hosts = answer("hosts");
    let names = lines(&hosts, &["fabric", "host"]);
    assert_eq!(names.len(), 16 + 3 + 17);
    assert_eq!(
        names[16..19],
        [
            "lab 0xa088c20300a00031",
            "lab 0xa088c20300a00041",
            "lab gpu1"
        ]
    );
    // DuckDB's sums have 128 bits, and come as text.
    let bytes = |host: &Value| host["bytes"].as_str().unwrap().parse::<i64>().unwrap();
    // madsweep gives a port the name that it had last.
    let former = hosts
        .iter()
        .position(|of| of["fabric"] == "west" && of["host"] == "cn00001");
    let former = bytes(&hosts.remove(former.unwrap()));
    let login = hosts.iter_mut().find(|of| of["host"] == "login").unwrap();
    login["bytes"] = (bytes(login) + former).into();
    let by_host = ours("pa traffic --by host");
    assert_eq!(
        lines(&by_host, &["fabric", "host", "xmit_bytes"]),
        lines(&hosts, &totals)
    );
    let rate = |rows: &[Value], column: &str| {
        let host = rows.iter().find(|row| row["host"] == "gpu1").unwrap();
        host[column].as_f64().unwrap()
    };
    let ratio = rate(&by_host, "xmit_bytes_per_second") / rate(&hosts, "bytes_per_second");
    assert!((ratio - 1.0).abs() < 1e-9, "{ratio}");

    let totals = ["fabric", "job", "xmit_bytes", "rcv_bytes"];
    let mut jobs = ours("jobs");
    jobs.retain(|job| !job["xmit_bytes"].is_null());
    assert_eq!(
        lines(&jobs, &totals[..2]),
        ["east 1", "east 2", "lab 2", "west 2"]
    );
    assert_eq!(
        lines(&jobs, &totals),
        lines(&answer("job_traffic"), &totals)
    );
}
