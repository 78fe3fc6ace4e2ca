//! Discovery and sweeps under stock ibsim and OpenSM, held against infiniband-diags.

use crate::common;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use common::{Running, dumped, madsweep, rows, succeeds};
use rig::{Ibsim, output_of, wait_until};
use serde_json::Value;
use tempfile::TempDir;

const LEAF: &str = "0x0002c90300b00000";

fn on(ibsim: &Ibsim, command: &str) -> Command {
    madsweep([command, "--fabric", &format!("ibsim:{}", ibsim.sockname())])
}

fn dumps() -> impl Iterator<Item = PathBuf> {
    [rig::quirks()].into_iter().chain(rig::ndr_dump())
}

/// A dump's records, whose order means nothing.
fn records(dump: &str) -> BTreeSet<&str> {
    dump.split("\n\n")
        .map(str::trim)
        .filter(|record| record.starts_with("vendid"))
        .collect()
}

/// The console's name for a row's port.
fn console_name(row: &Value) -> String {
    let letter = if row["node_type"] == "switch" {
        'S'
    } else {
        'H'
    };
    format!(
        "\"{letter}-{}\"[{}]",
        &row["guid"].as_str().unwrap()[2..],
        row["port"]
    )
}

#[test]
#[ignore = "needs ibsim, opensm and ibnetdiscover"]
fn discover_prints_what_ibnetdiscover_prints() {
    for dump in dumps() {
        let ibsim = Ibsim::start(&dump);
        let theirs = output_of(&mut ibsim.tool("ibnetdiscover"));
        assert!(records(&theirs).len() >= 9);
        for io in ["uring", "poll"] {
            assert_eq!(
                records(&succeeds(on(&ibsim, "discover").args(["--io", io]))),
                records(&theirs)
            );
        }
        // The SA's records cannot tell FDR10 from QDR.
        let through_sa = succeeds(on(&ibsim, "discover").args(["--discover", "sa"]));
        assert_eq!(
            records(&through_sa),
            records(&theirs.replace("FDR10", "QDR"))
        );
    }
}

#[test]
#[ignore = "needs ibsim, opensm and perfquery"]
fn counters_set_between_sweeps_are_exact_deltas_and_head_the_focus_list() {
    for dump in dumps() {
        let ibsim = Ibsim::start(&dump);
        let store = TempDir::new().unwrap();
        let links = rows(&mut on(&ibsim, "discover"));
        let victim = links
            .iter()
            .rfind(|row| row["node_type"] == "switch")
            .unwrap();
        let [guid, lid, port] =
            ["guid", "lid", "port"].map(|key| victim[key].to_string().replace('"', ""));
        let set = |counter: &str, value: u64| {
            ibsim.console(&format!(
                "PerformanceSet {} {counter}={value}",
                console_name(victim)
            ))
        };
        let sweep = || {
            rows(
                on(&ibsim, "run")
                    .args(["--count", "1", "--store"])
                    .arg(store.path()),
            )
            .remove(0)
        };
        let pa = |args: &[&str]| {
            rows(madsweep(["pa"]).args(args).arg("--store").arg(store.path())).remove(0)
        };

        set("PortCounters.SymbolErrorCounter", 1000);
        set("PortCountersExtended.PortMultiCastXmitPkts", 1 << 40);
        sweep();
        set("PortCounters.SymbolErrorCounter", 2234);
        set("PortCounters.PortRcvErrors", 77);
        set(
            "PortCountersExtended.PortMultiCastXmitPkts",
            (1 << 40) + 123_456_789_012,
        );
        set("PortCountersExtended.PortXmitData", 0x1234_5678_9abc);
        let report = sweep();
        assert_eq!(report["ok_ports"], report["ports"]);

        let counters =
            |mode: &str| pa(&["counters", "--guid", &guid, "--port", &port, "--mode", mode]);
        let delta = counters("delta");
        let raw = counters("raw");
        assert_eq!(
            ["symbol_errors", "rcv_errors", "multicast_xmit_packets"].map(|name| &delta[name]),
            [1234, 77, 123_456_789_012u64]
        );
        let theirs = output_of(ibsim.tool("perfquery").args([&lid, &port]))
            + &output_of(ibsim.tool("perfquery").args(["-x", &lid, &port]));
        let read = |label| dumped(&theirs, label);
        assert_eq!(
            [
                &raw["symbol_errors"],
                &raw["rcv_errors"],
                &raw["multicast_xmit_packets"]
            ],
            [
                "SymbolErrorCounter:",
                "PortRcvErrors:",
                "PortMulticastXmitPkts:"
            ]
            .map(read)
        );
        // Each MAD that crosses the port adds 72 words.
        let since = read("PortXmitData:") - raw["xmit_data"].as_u64().unwrap();
        assert!(since.is_multiple_of(72) && since < 72 * 10_000, "{since}");

        assert_eq!(
            pa(&["image"])["sm_state"],
            "master",
            "OpenSM has outlived our probes"
        );
        let worst = pa(&["focus", "integrity"]);
        let end = ["", "peer_"].into_iter().find(|end| {
            worst[format!("{end}guid")] == victim["guid"]
                && worst[format!("{end}port")] == victim["port"]
        });
        assert!(worst[format!("{}value", end.unwrap())].as_i64() >= Some(1234 + 7700));
    }
}

/// An agent that sweeps the made-up fabric, and the means to ask it.
struct Watched {
    _agent: Running,
    ibsim: Ibsim,
    url: String,
    _dir: TempDir,
}

impl Watched {
    fn start(flags: &[&str]) -> Watched {
        let ibsim = Ibsim::start(&rig::quirks());
        let dir = TempDir::new().unwrap();
        let mut command = on(&ibsim, "run");
        command
            .args([
                "--interval",
                "200ms",
                "--images",
                "2000",
                "--listen",
                "127.0.0.1:0",
                "--token-file",
            ])
            .arg(dir.path().join("token"));
        let mut agent = Running::start(command.args(flags));
        let url = agent
            .wait_for("listening on")
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned();
        wait_until("a sweep", || {
            madsweep(["pa", "image", "--agent", &url])
                .output()
                .unwrap()
                .status
                .success()
        });
        Watched {
            _agent: agent,
            ibsim,
            url,
            _dir: dir,
        }
    }

    fn pa(&self, args: &[&str]) -> Value {
        rows(madsweep(["pa"]).args(args).args(["--agent", &self.url])).remove(0)
    }

    fn newest(&self) -> u64 {
        self.pa(&["image"])["sweep"].as_u64().unwrap()
    }

    /// Types a line at the console, and returns the leaf's port 5 in each sweep from then until three later.
    fn after(&self, line: &str) -> Vec<Value> {
        let before = self.newest();
        self.ibsim.console(line);
        let last = self.newest() + 3;
        wait_until("three sweeps", || self.newest() >= last);
        (before + 1..=last)
            .map(|id| {
                self.pa(&[
                    "counters",
                    "--guid",
                    LEAF,
                    "--port",
                    "5",
                    "--mode",
                    "delta",
                    "--at",
                    &id.to_string(),
                ])
            })
            .collect()
    }

    fn set(&self, value: u64) -> Vec<Value> {
        self.after(&format!(
            "PerformanceSet \"S-0002c90300b00000\"[5] PortCounters.SymbolErrorCounter={value}"
        ))
    }
}

fn symbol_errors(samples: &[Value]) -> i64 {
    samples
        .iter()
        .filter_map(|sample| sample["symbol_errors"].as_i64())
        .sum()
}

#[test]
#[ignore = "needs ibsim and opensm"]
fn a_pulled_cable_and_loss() {
    let watched = Watched::start(&[]);
    let status = |samples: Vec<Value>| samples.last().unwrap()["status"].clone();
    assert_eq!(
        status(watched.after("Unlink \"S-0002c90300b00000\"[5]")),
        "down"
    );
    watched.after("ReLink \"S-0002c90300b00000\"[5]");
    wait_until("the link is read again", || {
        watched.pa(&["image"])["down_ports"] == 0 && watched.pa(&["image"])["skipped_ports"] == 0
    });

    watched.ibsim.console("Error \"H-0002c90300a00030\"[1] 100");
    assert_eq!(
        symbol_errors(&watched.set(40)),
        40,
        "the others are read as before"
    );
    assert_eq!(
        watched.pa(&["focus", "no-response"])["guid"],
        "0x0002c90300a00030"
    );
    watched.ibsim.console("Error \"H-0002c90300a00030\"[1] 20");
    wait_until("retries get through", || {
        let image = watched.pa(&["image"]);
        image["no_response_ports"] == 0
            && image["skipped_ports"] == 0
            && image["mads_timed_out"] != 0
    });
}

#[test]
#[ignore = "needs ibsim, opensm and perfquery"]
fn an_outside_clear_and_saturation() {
    let watched = Watched::start(&[]);
    assert_eq!(symbol_errors(&watched.set(500)), 500);
    let cleared = watched.set(7);
    assert_eq!(
        (
            symbol_errors(&cleared),
            cleared
                .iter()
                .filter(|sample| sample["unexpected_clear"] == true)
                .count()
        ),
        (7, 1)
    );
    let stuck = watched.set(65_535);
    assert_eq!(
        (
            symbol_errors(&stuck),
            &stuck.last().unwrap()["symbol_errors"]
        ),
        (65_528, &Value::Null)
    );

    let watched = Watched::start(&["--clear-saturating"]);
    assert_eq!(symbol_errors(&watched.set(65_000)), 65_000);
    assert!(
        output_of(watched.ibsim.tool("perfquery").args(["2", "5"]))
            .contains("SymbolErrorCounter:..............0\n")
    );
}
