//! The real binary on a simulated Omni-Path fabric: alone, beside Debian's tools, and through ib_umad.

use crate::common;

use std::os::unix::net::UnixListener;
use std::process::Command;

use common::{fails, madsweep, rows, succeeds};
use mad_codec::opa::pma::Block;
use rig::Guest;
use serde_json::Value;
use sim::{Fabric, Scenario};
use tempfile::TempDir;

/// The first leaf of `opa-fat-tree:4`.
const LEAF: &str = "17";

/// An idle fabric. Each counter of the leaf's port 3 has a value of its own, and its link has lost a lane.
fn scenario() -> String {
    let set = |(at, counter): (u64, mad_codec::Counter)| {
        let name = counter.raw_name();
        let value = (at * 1_000_003).min(mad_codec::opa::pma::limit(counter) - 1);
        format!(
            "{{ kind = 'set-counter', node = 'leaf-00-00', port = 3, counter = '{name}', value = {value} }},\n"
        )
    };
    let sets = String::from_iter((1..).zip(Block::Status.counters().iter()).map(set));
    let retrain = "{ kind = 'retrain', node = 'leaf-00-00', port = 3, rate = '3x25G' }";
    format!("topology = 'opa-fat-tree:4'\ntraffic.level = 0\nfault = [\n{sets}{retrain}]\n")
}

struct Lab(TempDir);

impl Lab {
    fn new() -> Lab {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("lab.toml"), scenario()).unwrap();
        Lab(folder)
    }

    fn command(&self, line: &str) -> Command {
        let mut command = madsweep(line.split(' '));
        command.current_dir(&self.0);
        command
    }

    fn on_fabric(&self, line: &str) -> Command {
        self.command(&format!("{line} --fabric sim:lab.toml"))
    }

    fn rows(&self, line: &str) -> Vec<Value> {
        rows(&mut self.on_fabric(line))
    }

    /// The leaf's port 3, as a sweep stores it.
    fn swept(&self, flags: &str) -> Value {
        let report =
            &self.rows("run --count 2 --interval 0 --timeout 20s --store history --vl-counters")[0];
        assert_eq!(
            (&report["ports"], &report["ok_ports"]),
            (&116.into(), &116.into())
        );
        rows(&mut self.command(&format!(
            "pa counters --mode raw --node leaf-00-00 --port 3 --store history{flags}"
        )))
        .remove(0)
    }
}

fn column(rows: &[Value], name: &str) -> Vec<u64> {
    rows.iter().map(|row| row[name].as_u64().unwrap()).collect()
}

#[test]
fn a_sweep_stores_what_a_single_query_reads() {
    let lab = Lab::new();
    let asked = lab.rows(&format!("pma {LEAF} 3 --vl-counters"));
    let stored = lab.swept("");
    for counter in Block::Status.counters().iter() {
        assert_eq!(
            stored[counter.raw_name()],
            asked[0][counter.raw_name()],
            "{counter:?}"
        );
    }
    assert_eq!(
        (&asked[0]["link_quality"], &asked[0]["xmit_data"]),
        (&4.into(), &1_000_003.into())
    );
    assert_eq!(column(&asked[1..], "vl"), [0, 1, 2, 3, 15]);
    assert_eq!(
        lab.swept(" --vf HIDDEN_VL15_VF")["xmit_data"],
        asked[5]["xmit_data"]
    );
    assert!(lab.0.path().join("history/vl_samples").is_dir());
}

#[test]
fn a_discovered_fabric_loads_as_omni_path_again() {
    let lab = Lab::new();
    let discover = "discover --timeout 20s";
    std::fs::write(
        lab.0.path().join("dump"),
        succeeds(&mut lab.on_fabric(discover)),
    )
    .unwrap();
    let ports = lab.rows(discover);
    assert_eq!(
        rows(&mut lab.command(&format!("{discover} --fabric sim:dump"))),
        ports
    );
    let narrow = ports
        .iter()
        .filter(|port| port["lanes"] == 3 && port["speed"] == "25G");
    assert_eq!((ports.len(), narrow.count()), (96, 2));
}

#[test]
fn ports_are_chosen_and_added_up_as_on_infiniband() {
    let lab = Lab::new();
    assert_eq!(column(&lab.rows("pma"), "port"), [1]);
    assert_eq!(column(&lab.rows("pma 2"), "port"), [1]);
    let each = lab.rows(&format!("pma -a -l {LEAF}"));
    assert_eq!(column(&each, "port"), [0, 1, 2, 3, 4]);
    let sum = lab.rows(&format!("pma -a -r {LEAF}"));
    assert_eq!(
        column(&sum, "rcv_data"),
        [column(&each, "rcv_data").iter().sum::<u64>()]
    );
    assert!(
        lab.rows("doctor")
            .iter()
            .all(|check| check["status"] != "failed")
    );
}

#[test]
fn what_a_fabric_lacks_is_refused_with_the_reason() {
    let lab = Lab::new();
    let cases = [
        ("smp sl2vl 17 1 --fabric sim:lab.toml", 1, "use sl2sc"),
        ("smp vlarb 17 1 --fabric sim:lab.toml", 1, "use opasmaquery"),
        ("smp sc2sc 2 1 --fabric sim:lab.toml", 1, "is not a switch"),
        (
            "smp portinfo 17 9 --fabric sim:lab.toml",
            1,
            "has no port 9",
        ),
        (
            "pma -E 17 1 --fabric sim:lab.toml",
            1,
            "Omni-Path has no attribute",
        ),
        ("pma 17 9 --fabric sim:lab.toml", 1, "counters of port 9"),
        (
            "sim serve opa-fat-tree:4",
            1,
            "no room for Omni-Path's MADs",
        ),
        (
            "smp sl2sc 1 --fabric sim:fat-tree:4",
            1,
            "only Omni-Path has service channels",
        ),
        (
            "run --count 1 --vl-counters --fabric sim:fat-tree:4",
            2,
            "saturate within a sweep",
        ),
    ];
    for (line, status, words) in cases {
        let message = fails(&mut lab.command(line), status);
        assert!(message.contains(words), "{line}: {message}");
    }
}

/// Serves the scenario to Debian's tools, and gives a way to run them.
fn serve_tools(lab: &Lab) -> impl Fn(&str) -> String {
    let socket = lab.0.path().join("socket");
    let preload = lab.0.path().join("preload.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/omnipath/preload.c");
    succeeds(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-Wall", "-Werror", source, "-o"])
            .arg(&preload),
    );
    let listener = UnixListener::bind(&socket).unwrap();
    std::thread::spawn(move || {
        for client in listener.incoming() {
            let fabric = Fabric::new(&Scenario::from_toml(&scenario()).unwrap());
            std::thread::spawn(|| sim::serve_stream(fabric, client.unwrap()).unwrap());
        }
    });
    move |line| {
        let (tool, arguments) = line.split_once(' ').unwrap();
        let mut command = Command::new(tool);
        succeeds(
            command
                .args(arguments.split(' '))
                .env("LD_PRELOAD", &preload)
                .env("SIMULATOR_SOCKET", &socket),
        )
    }
}

/// The last number on each line that starts with `label`.
fn printed(text: &str, label: &str) -> Vec<u64> {
    let number = |word: &str| {
        word.strip_prefix("0x")
            .map_or_else(|| word.parse(), |hex| u64::from_str_radix(hex, 16))
            .ok()
    };
    let lines = text
        .lines()
        .filter_map(|line| line.trim().strip_prefix(label));
    lines
        .filter_map(|rest| rest.rsplit([' ', '\t', '(', ':']).find_map(number))
        .collect()
}

#[test]
#[ignore = "needs opapmaquery, opasmaquery, libibumad-dev and libibverbs-dev"]
fn debians_tools_read_what_madsweep_reads() {
    let lab = Lab::new();
    let tool = serve_tools(&lab);
    let stored = lab.swept("");
    let get = |operation: &str| tool(&format!("opapmaquery -l {LEAF} -o {operation}"));
    let texts = [
        get("getportstatus -m 3"),
        get("getdatacounters -n 0x8"),
        get("geterrorcounters -n 0x8"),
    ];
    for (block, text) in Block::ALL.into_iter().zip(texts) {
        for counter in block.counters().iter() {
            let ours = stored[counter.raw_name()].as_u64().unwrap();
            assert!(
                printed(&text, "").contains(&ours),
                "{counter:?} is {ours}:\n{text}"
            );
        }
    }
    let ours = lab.rows(&format!("pma {LEAF} 1-3 --vl-counters"));
    let theirs = get("getdatacounters -n 0xe -w 0x800f");
    for (name, label) in [
        ("xmit_data", "Xmit Data"),
        ("rcv_packets", "Rcv Pkts"),
        ("rcv_bubble", "Rcv Bubble"),
    ] {
        assert_eq!(printed(&theirs, label), column(&ours, name), "{theirs}");
    }

    let get = |operation: &str| tool(&format!("opasmaquery -l {LEAF} -o {operation}"));
    let same = |operation: &str, theirs: &str, fields: &[(&str, &str)]| {
        let ours = lab.rows(operation).remove(0);
        let theirs = get(theirs);
        for (name, label) in fields {
            let ours = ours[name]
                .as_u64()
                .or_else(|| printed(ours[name].as_str()?, "").pop());
            assert_eq!(
                printed(&theirs, label).first().copied(),
                Some(ours.unwrap()),
                "{name}:\n{theirs}"
            );
        }
    };
    let node = [
        ("guid", "NodeGUID"),
        ("ports", "NumPorts"),
        ("device_id", "DeviceID"),
        ("local_port", "u1.s.LocalPortNum"),
    ];
    same(&format!("smp nodeinfo {LEAF}"), "nodeinfo -g", &node);
    same(
        &format!("smp switchinfo {LEAF}"),
        "swinfo -g",
        &[("linear_top", "LinearFDBTop")],
    );
    same(
        &format!("smp portinfo {LEAF} 0"),
        "portinfo -g -m 0",
        &[("lid", "LID"), ("sm_lid", "MasterSMLID")],
    );
    let port = [
        ("peer_guid", "NeighborNodeGUID"),
        ("peer_port", "NeighborPortNum"),
        ("operational_vls", "s4.OperationalVL"),
    ];
    same(&format!("smp portinfo {LEAF} 3"), "portinfo -g -m 3", &port);
    let ours = lab.rows(&format!("smp portinfo {LEAF} 3"));
    let theirs = get("portinfo -g -m 3");
    assert_eq!(
        [column(&ours, "lanes"), column(&ours, "receive_lanes")],
        [[4], [3]]
    );
    assert_eq!(
        ["LinkWidth.Active", "LinkWidthDowngrade.RxActive"].map(|label| printed(&theirs, label)),
        [[8], [4]]
    );

    let words = |text: String| Vec::from_iter(text.split_whitespace().map(str::to_owned)).join(" ");
    for (ours, name, theirs) in [("sl2sc", "sc", "slsc"), ("sc2vlt", "vl", "scvlt -m 3")] {
        let map = column(&lab.rows(&format!("smp {ours} {LEAF} 3")), name);
        let map = Vec::from_iter(map.iter().map(|value| format!("{value:02}")));
        let theirs = words(get(theirs));
        assert!(theirs.contains(&map.join(" ")), "{map:?}:\n{theirs}");
    }
    let keys = lab.rows(&format!("smp pkeys {LEAF}"));
    let keys = Vec::from_iter(keys[..3].iter().map(|key| key["pkey"].as_str().unwrap()));
    let theirs = words(get("pkey -m 0"));
    assert!(
        keys == ["0x8001", "0x7fff", "0xffff"] && theirs.contains(&keys.join(" ")),
        "{theirs}"
    );
}

#[test]
#[ignore = "needs qemu and busybox"]
fn a_sweep_runs_through_the_kernels_ib_umad() {
    // One switch with 14 ports to read fills a MAD. A host has a LID that only a GID can carry.
    let link = |port| {
        format!(
            "[{port}]\t\"H-{:016x}\"[1]\t\t# \"host{port}\" lid {port} 4x25G\n",
            port * 16
        )
    };
    let switch = "Switch\t24 \"S-0000000000001000\"\t\t# \"star\" enhanced port 0 lid 100 lmc 0\n";
    let scenario = "topology = 'star'\nfault = [\n\
        { kind = 'set-lid', node = 'host9', lid = 0xab0001 },\n\
        { kind = 'set-counter', node = 'host9', counter = 'fm_config_errors', value = 42 },\n\
        { kind = 'set-counter', node = 'star', port = 13, counter = 'mark_fecn', value = 43 }]";
    let guest = Guest::with_scenario(scenario).file(
        "star",
        switch.to_owned() + &String::from_iter((1..=24).map(link)),
    );
    let output = guest.icount().program(env!("CARGO_BIN_EXE_madsweep")).run(
        r#"
        for io in uring poll; do
            madsweep run --io $io --count 3 --interval 0 --store $io --format json
            echo ==
            madsweep pa counters --mode raw --node host9 --store $io --format json
            echo ==
            madsweep pa counters --mode raw --node star --port 13 --store $io --format json
            echo ==
        done
        madsweep doctor
        madsweep sa 2>&1 || true
        hca stats
        "#,
    );
    let parts = Vec::from_iter(output.split("==\n"));
    for run in parts[..6].chunks(3) {
        let [report, host, switch] =
            [0, 1, 2].map(|at| serde_json::from_str::<Value>(run[at]).unwrap()[0].take());
        assert_eq!(
            [
                &report["ports"],
                &report["ok_ports"],
                &report["mads_timed_out"]
            ],
            [49, 49, 0],
            "{report}"
        );
        assert_eq!([&host["fm_config_errors"], &switch["mark_fecn"]], [42, 43]);
    }
    for words in [
        "test0 port 1, Omni-Path",
        "at index 2",
        "cannot ask an Omni-Path SA",
        "sets 0",
        "fabric_drops 0",
    ] {
        assert!(parts[6].contains(words), "{words}:\n{}", parts[6]);
    }
}
