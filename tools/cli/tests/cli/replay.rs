//! A real fabric's counters, replayed from ibdiagnet's snapshot.

use crate::common;

use std::path::Path;

use common::{Running, fails, madsweep, rows, succeeds};

/// Both files have two ConnectX-7 whose symbol errors are in PortCounters alone.
fn check_raw_counters(file: &Path, xmit_data: [u64; 2]) {
    let store = tempfile::tempdir().unwrap();
    let fabric = format!("sim:{}", file.display());
    let mut run = madsweep([
        "run",
        "--fabric",
        &fabric,
        "--io",
        "uring",
        "--count",
        "3",
        "--interval",
        "100ms",
    ]);
    succeeds(run.arg("--store").arg(store.path()));

    let ports = rows(madsweep(["pa", "counters", "--mode", "raw", "--store"]).arg(store.path()));
    assert_eq!(ports.len(), 12);
    let mut found = Vec::new();
    for port in &ports {
        let errors = port["symbol_errors"]
            .as_u64()
            .unwrap_or_else(|| panic!("not read: {port}"));
        if errors > 100 {
            found.push((errors, port["xmit_data"].as_u64().unwrap()));
        }
    }
    found.sort();
    assert_eq!(found, [(141, xmit_data[0]), (2497, xmit_data[1])]);
}

#[test]
fn raw_counters_are_those_of_a_made_up_snapshot() {
    check_raw_counters(&rig::small_db_csv(), [3_000_000_001_001, 4_000_000_001_001]);
}

#[test]
fn raw_counters_are_those_of_a_real_snapshot() {
    if let Some(file) = rig::ndr_db_csv() {
        check_raw_counters(&file, [53_845_869_603_329, 53_814_435_245_974]);
    }
}

#[test]
fn sim_serve_writes_opensms_files_and_replaces_no_others() {
    let cache = tempfile::tempdir().unwrap();
    let preload = rig::Preload::default();
    let serve = |spec: &str| {
        let mut command = madsweep([
            "sim",
            "serve",
            spec,
            "--sockname",
            preload.sockname(),
            "--opensm-cache",
        ]);
        command.arg(cache.path());
        command
    };
    let mut server = Running::start(&mut serve(rig::small_db_csv().to_str().unwrap()));
    server.wait_for("ready");
    server.terminate();
    assert!(fails(&mut serve("fat-tree:2"), 1).contains("guid2mkey describes another fabric"));

    let read = |name: &str| std::fs::read_to_string(cache.path().join(name)).unwrap();
    assert!(read("guid2mkey").starts_with("0x0002c90300e00010 0x0000000000000000\n\n"));
    assert!(read("neighbors").starts_with("0x0002c90300e00010:1 0x0002c90300e00020:1\n\n"));
}
