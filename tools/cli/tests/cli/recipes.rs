//! The recipes of `docs/data.md`, on a store of two fabrics.

use crate::common;

use std::process::{Command, Stdio};

use common::{madsweep, succeeds};
use serde_json::Value;

const SCENARIO: &str = r#"
topology = "fat-tree:4"
traffic = { level = 0.1 }
fault = [
    { kind = "traffic", node = "leaf-01-01", port = 2, level = 0.95 },
    { kind = "counter-rate", node = "leaf-02-01", port = 3, counter = "symbol_errors", per_second = 900 },
]
"#;

#[test]
#[ignore = "needs duckdb and polars"]
fn every_engine_finds_the_busy_link_the_bad_cable_and_a_hosts_names() {
    let dir = tempfile::tempdir().unwrap();
    let run = |name: &str, scenario: &str| {
        std::fs::write(dir.path().join("fabric.toml"), scenario).unwrap();
        let args = "run --fabric sim:fabric.toml --store store --interval 20ms --count 10 --name";
        succeeds(madsweep(args.split(' ')).arg(name).current_dir(&dir));
    };
    let quiet = "topology = 'fat-tree:4'\ntraffic = { level = 0.1 }\n";
    run("east", SCENARIO);
    run("west", quiet);
    let copy =
        || succeeds(madsweep("store copy --store store --to archive".split(' ')).current_dir(&dir));
    copy();
    run(
        "west",
        &format!("{quiet}fault = [{{ kind = 'rename', node = 'cn00001 mlx5_0', name = 'login' }}]"),
    );
    succeeds(madsweep("store compact --store store --name west".split(' ')).current_dir(&dir));
    copy();

    let check = |store: &str| -> Value {
        let mut check = Command::new("python3");
        check
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../recipes/check.py"))
            .arg(dir.path().join(store));
        check
            .args(std::env::var_os("MADSWEEP_SPARK").map(|_| "--spark"))
            .stderr(Stdio::inherit());
        serde_json::from_str(&succeeds(&mut check)).unwrap()
    };
    let answers = check("store");
    assert_eq!(check("archive")["hosts"], answers["hosts"]);
    let end =
        |row: &Value| format!("{} {} {}", row["fabric"], row["name"], row["port"]).replace('"', "");
    let all = |question: &str| {
        answers[question]
            .as_array()
            .unwrap()
            .iter()
            .map(end)
            .collect::<Vec<_>>()
    };
    assert_eq!(all("busiest")[0], "east leaf-01-01 2");
    assert_eq!(all("onset"), ["east leaf-02-01 3"]);
    let hosts = all("hosts");
    assert_eq!(hosts.len(), 16 + 17);
    assert!(
        ["west login null", "west cn00001 mlx5_0 null"]
            .iter()
            .all(|host| hosts.contains(&host.to_string()))
    );
}
