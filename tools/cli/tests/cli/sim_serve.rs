//! `madsweep sim serve`, read by programs that we did not write.

use crate::common;

use std::collections::BTreeSet;
use std::process::Command;

use common::{Running, fails, madsweep, succeeds};
use rig::{Preload, wait_until};
use tempfile::TempDir;

/// The preload hands on only a MAD's first 224 bytes, which would cut off 64-bit error counters.
const FAULTS: &str = r#"
[[devices]]
generation = "extended"
[traffic]
level = 0
[timing]
[[fault]]
kind = "set-counter"
node = "leaf-00-00"
port = 3
counter = "symbol_errors"
value = 1234
[[fault]]
kind = "set-counter"
node = "leaf-00-00"
port = 3
counter = "xmit_data"
value = 0x123456789abc
"#;

struct Served {
    server: Running,
    preload: Preload,
}

impl Served {
    fn spec(spec: &str) -> Served {
        let preload = Preload::default();
        let mut server = Running::start(&mut madsweep([
            "sim",
            "serve",
            spec,
            "--sockname",
            preload.sockname(),
        ]));
        server.wait_for("ready");
        Served { server, preload }
    }

    /// `fat-tree:4`, in which `leaf-00-00` has LID 17, with further lines of scenario.
    fn fat_tree(scenario: &str) -> Served {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("scenario.toml");
        std::fs::write(&path, format!("topology = 'fat-tree:4'\n{scenario}")).unwrap();
        Served::spec(path.to_str().unwrap())
    }

    fn tool(&self, line: &str) -> Command {
        let mut command = self.preload.tool("timeout");
        let words = line.split(' ');
        command.arg("60").args(words);
        command
    }

    #[track_caller]
    fn shows(&self, line: &str, fields: &[(&str, &str)]) {
        let output = succeeds(&mut self.tool(line));
        for (label, value) in fields {
            let mut lines = output
                .lines()
                .filter_map(|line| line.strip_prefix(label)?.strip_prefix(':'));
            assert_eq!(
                lines.next().map(|rest| rest.trim_start_matches('.')),
                Some(*value),
                "{output}"
            );
        }
    }
}

/// A dump's nodes, each with its lines, whatever their order and spacing.
fn sections(dump: &str) -> BTreeSet<Vec<String>> {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let nodes = dump
        .split("\n\n")
        .filter(|section| section.contains("vendid="));
    nodes
        .map(|section| section.trim().lines().map(words).collect())
        .collect()
}

#[test]
fn it_ends_cleanly_and_says_why_it_cannot_start() {
    let mut served = Served::spec("fat-tree:2");
    let serve = |spec: &str, name: &str| {
        fails(&mut madsweep(["sim", "serve", spec, "--sockname", name]), 1)
    };
    assert!(serve("fat-tree:2", served.preload.sockname()).contains("choose another --sockname"));
    assert!(serve("fat-tree:3", "unused").contains("even number"));
    assert!(serve("fat-tree:2", &"n".repeat(100)).contains("too long"));
    assert!(served.server.terminate().success());
}

#[test]
#[ignore = "needs ibsim's preload and infiniband-diags"]
fn ibnetdiscover_prints_the_dump_that_was_given() {
    for path in [Some(rig::quirks()), rig::ndr_dump()].into_iter().flatten() {
        let served = Served::spec(path.to_str().unwrap());
        let given = sections(&std::fs::read_to_string(&path).unwrap());
        let found = sections(&succeeds(&mut served.tool("ibnetdiscover")));
        assert!(given.len() >= 9);
        assert_eq!(
            given
                .symmetric_difference(&found)
                .take(4)
                .collect::<Vec<_>>(),
            [] as [&Vec<String>; 0]
        );

        // Its other format describes the same links.
        let directory = TempDir::new().unwrap();
        let list = |served: &Served| succeeds(&mut served.tool("ibnetdiscover -p"));
        let links = |list: &str| list.lines().filter(|line| line.contains("' - '")).count();
        let copy = directory.path().join("ports");
        let ports = list(&served);
        std::fs::write(&copy, &ports).unwrap();
        let reread = sim::Fabric::new(&sim::Scenario::load(copy.to_str().unwrap()).unwrap());
        assert_eq!(reread.ports().len(), links(&ports));
    }
}

#[test]
#[ignore = "needs ibsim's preload and infiniband-diags"]
fn the_diagnostic_tools_see_the_counters_that_were_given() {
    let served = Served::fat_tree(FAULTS);
    served.shows(
        "smpquery nodedesc 16",
        &[("Node Description", "cn00016 mlx5_0")],
    );
    served.shows(
        "smpquery -D nodeinfo 0,1",
        &[("Guid", "0x0002c90300000110"), ("NumPorts", "4")],
    );
    served.shows(
        "smpquery portinfo 2 1",
        &[
            ("LinkWidthActive", "4X"),
            ("LinkSpeedExtActive", "53.125 Gbps"),
        ],
    );
    served.shows(
        "perfquery 17 3",
        &[
            ("SymbolErrorCounter", "1234"),
            ("PortXmitData", "4294967295"),
        ],
    );
    served.shows("perfquery -x 17 3", &[("PortXmitData", "20015998343868")]);
    assert!(
        !served
            .tool("perfquery 999 1")
            .output()
            .unwrap()
            .status
            .success()
    );

    // It ends with status 1 when it finds errors.
    let report = String::from_utf8(
        served
            .tool("ibqueryerrors --skip-sl")
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    assert!(
        report.contains("port 3: [SymbolErrorCounter == 1234]"),
        "{report}"
    );
    assert!(
        report.contains("36 nodes checked, 1 bad nodes found"),
        "{report}"
    );

    succeeds(&mut served.tool("perfquery -R 17 3"));
    served.shows("perfquery 17 3", &[("SymbolErrorCounter", "0")]);
    let elsewhere = succeeds(
        served
            .tool("smpquery -D nodedesc 0")
            .env("SIM_HOST", "H-0002c90300000050"),
    );
    assert!(elsewhere.contains("cn00005"), "{elsewhere}");
}

#[test]
#[ignore = "needs ibsim's preload, opensm and infiniband-diags"]
fn opensm_manages_it_and_its_performance_manager_finds_the_errors() {
    for managed in [true, false] {
        let served = Served::fat_tree(&format!("subnet.managed = {managed}\n{FAULTS}"));
        let opensm = served
            .preload
            .opensm("perfmgr TRUE\nperfmgr_sweep_time_s 1");
        wait_until("PerfMgr logs the errors", || {
            opensm.log().lines().any(|line| {
                line.contains("SymbolErrorCounter : 1234") && line.contains("leaf-00-00")
            })
        });
        let clients = [(); 12].map(|()| Running::start(&mut served.tool("ibqueryerrors")));
        for mut client in clients {
            client.wait_for("36 nodes checked, 1 bad nodes found");
        }
        assert!(succeeds(&mut served.tool("sminfo")).contains("SMINFO_MASTER"));
    }
}
