//! `smp`, `sa` and `pma` beside Debian's infiniband-diags, on ibsim and OpenSM.

use crate::common;

use std::process::Command;

use agent::query::{limits, sa::survey};
use agent::transport::Endpoint;
use common::{fails, madsweep, rows, succeeds};
use rig::{Ibsim, IbsimOptions, output_of, quirks};

/// OpenSM does not sweep, so that nothing moves between two readings.
const CONF: &str = "sweep_interval 0\nqos TRUE\nqos_max_vls 8\n\
    qos_sl2vl 3,2,1,0,7,6,5,4,0,0,1,1,2,2,15,15\n\
    qos_vlarb_low 0:17,1:200,2:33,3:4\nqos_vlarb_high 4:255,5:1";

struct Fabric(Ibsim);

impl Fabric {
    /// On the made-up fabric, LID 2 is an 81-port switch, 3 a switch beyond it, and 9 an adapter's port 2.
    fn start() -> Fabric {
        Fabric(Ibsim::start_with(
            &quirks(),
            IbsimOptions {
                sm_conf: CONF.into(),
                ..IbsimOptions::default()
            },
        ))
    }

    fn ours(&self, command: &str, args: &[&str]) -> Command {
        let mut ours = madsweep([command, "--fabric", &format!("ibsim:{}", self.0.sockname())]);
        ours.args(args);
        ours
    }

    /// Compares the outputs for each of `lines`, but for the values whose labels start as one of `moving`.
    fn compare(&self, command: &str, tool: &str, moving: &[&str], lines: &[&str]) {
        let steady = |text: String| {
            let steady = |line: &str| {
                if moving
                    .iter()
                    .any(|label| line.trim_start().starts_with(label))
                {
                    line.replace(char::is_numeric, "")
                } else {
                    line.to_owned()
                }
            };
            String::from_iter(text.split_inclusive('\n').map(steady))
        };
        for line in lines {
            let args = Vec::from_iter(line.split_whitespace());
            let theirs = steady(output_of(self.0.tool(tool).args(&args)));
            assert!(
                !theirs.is_empty(),
                "{tool} {line} prints nothing to compare"
            );
            for io in ["uring", "poll"] {
                let ours = steady(succeeds(self.ours(command, &args).args(["--io", io])));
                assert!(
                    ours == theirs,
                    "{tool} {line} prints\n{theirs}\nbut we print\n{ours}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs ibsim, opensm and infiniband-diags"]
fn smp_prints_what_smpquery_prints() {
    let fabric = Fabric::start();
    #[rustfmt::skip]
    fabric.compare("smp", "smpquery", &[], &[
        "nodeinfo 2", "NI 9", "-D nodeinfo 0", "-D nodeinfo 0,1,70", "-G nodeinfo 0x0002c90300a00062",
        "nodedesc 2", "nodedesc 3", "ND 5", "switchinfo 2", "-G SI 0x2c90300b00100",
        "portinfo 1", "portinfo 2", "portinfo 2 3", "portinfo 2 80", "portinfo 9 2", "-K -x PI 3 5",
        "-D portinfo 0,1 6", "pkeys 1", "pkeys 2", "PKeyTable 2 3", "sl2vl 9 2", "sl2vl 2 3", "-D SL2VLTable 0,1",
        "vlarb 1", "vlarb 2", "vlarb 2 3", "vlarb 3", "VLArbitration 9 2",
    ]);
    let map = &rows(&mut fabric.ours("smp", &["sl2vl", "2", "3"]))[1];
    assert_eq!(
        [&map["sl0"], &map["sl15"]],
        [3, 15],
        "the SM's QoS settings are in force"
    );
    assert_eq!(
        rows(&mut fabric.ours("smp", &["vlarb", "2", "3"]))[1]["weight"],
        200
    );

    let by_node_guid = rows(&mut fabric.ours("smp", &["-G", "nodedesc", "0xe41d2d0300a00070"]));
    assert_eq!(by_node_guid[0]["node_description"], "cn003 mlx5_0");
    let message = fails(
        &mut fabric.ours("smp", &["-G", "nodeinfo", "0x0002c90300a00050"]),
        1,
    );
    assert!(message.contains("several ports"), "{message}");
    assert!(
        fails(&mut fabric.ours("smp", &["-G", "nodeinfo", "0x1234"]), 1)
            .contains("knows no port or node")
    );
}

#[test]
#[ignore = "needs ibsim, opensm and infiniband-diags"]
fn sa_prints_what_saquery_prints() {
    let fabric = Fabric::start();
    #[rustfmt::skip]
    fabric.compare("sa", "saquery", &["ActCount"], &[
        "", "-N", "3", "NodeRecord 9", "nr 0x2", "-D", "-s", "PIR 2/3", "PortInfoRecord 9", "-K PIR 3/0", "PIR",
        "LFTR 2/0", "LFTRecord 3", "LR 3", "LinkRecord 2/70", "LR 2 3/1", "-x 2", "-x 9", "SMIR", "SMInfoRecord 1",
        "--src-to-dst 1:9", "PR --slid 5 --dlid 3", "-p --slid 1 --dlid 8 -n 1 -r 1 --pkey 0xffff --sl 0",
        "--sgid-to-dgid fe80::2:c903:a0:31-fe80::2:c903:a0:62",
    ]);

    // saquery looks through the one NodeRecord that ibsim lets pass, so it can name only that node.
    let first = &rows(&mut fabric.ours("sa", &[]))[0];
    let [name, guid] =
        ["node_description", "port_guid"].map(|column| first[column].as_str().unwrap());
    for args in [
        &["-N", name],
        &["-l", name],
        &["-U", guid],
        &["-O", &first["lid"].to_string()],
    ] {
        assert_eq!(
            succeeds(&mut fabric.ours("sa", args)),
            output_of(fabric.0.tool("saquery").args(args))
        );
    }
    assert_eq!(
        succeeds(&mut fabric.ours("sa", &["-L", "cn002 HCA-1"])),
        "9\n"
    );
    assert_eq!(
        succeeds(&mut fabric.ours("sa", &["-G", "cn002 HCA-1"])),
        "0x0002c90300a00062\n"
    );
    assert!(fails(&mut fabric.ours("sa", &["nobody"]), 1).contains("no node named \"nobody\""));
    assert!(fails(&mut fabric.ours("sa", &["LFTR", "2/65536"]), 2).contains("from 0 to 65535"));
    assert!(fails(&mut fabric.ours("sa", &["PIR", "2/x"]), 2).contains("is not a port"));
    let leaf = succeeds(&mut fabric.ours("sa", &["-O", "2"])).replace('\n', "");
    assert!(leaf.contains("/U1"), "{leaf}");
    for (record, rest) in [
        ("NR", ""),
        ("LR", ""),
        ("LR", "/70"),
        ("PIR", "/3/"),
        ("LFTR", "/0"),
    ] {
        let ask = |node: &str| rows(&mut fabric.ours("sa", &[record, &format!("{node}{rest}")]));
        assert!(
            !ask("2").is_empty() && ask(&leaf) == ask("2"),
            "{record} {leaf}{rest}"
        );
    }
    assert_eq!(rows(&mut fabric.ours("sa", &["-s"]))[0]["disabled"], false);
    assert_eq!(
        rows(&mut fabric.ours("sa", &["LFTR", "3/0"])).len(),
        10,
        "a route to each LID"
    );

    // ibsim's preload loses a reply's last 32 bytes, so saquery lacks the last of these.
    let links = rows(&mut fabric.ours("sa", &["-x"]));
    assert_eq!(
        links.iter().filter(|link| link["from_lid"] != 0).count(),
        22
    );

    assert!(fails(&mut fabric.ours("sa", &[]), 0).contains("may have been cut short"));
    for whole in [&["NR", "3"][..], &["LR", "3"], &["LFTR", "2/9"]] {
        assert_eq!(fails(&mut fabric.ours("sa", whole), 0), "");
    }
}

#[test]
#[ignore = "needs ibsim, opensm and infiniband-diags"]
fn pma_prints_and_resets_what_perfquery_does() {
    let fabric = Fabric::start();
    let set = |port: u8, counter: &str| {
        fabric.0.console(&format!(
            "PerformanceSet \"S-0002c90300b00100\"[{port}] {counter}"
        ));
    };
    for port in [5, 6] {
        set(port, "PortCounters.SymbolErrorCounter=40000");
        set(port, "PortCounters.LinkDownedCounter=7");
        set(port, "PortCountersExtended.PortXmitData=0x123456789abc");
        set(port, "PortRcvErrorDetails.PortLoopingErrors=9");
        set(port, "PortXmitDiscardDetails.PortInactiveDiscards=8");
    }
    #[rustfmt::skip]
    fabric.compare("pma", "perfquery", &[], &[
        "3 5", "-x 3 5", "-G 0x0002c90300b00100 6", "3 5,6", "-l 3 4-6", "-a 3 5-6", "-x -a 3 5,6,7", "-a 3 5",
        "-E 3 5", "-D 3 5", "--vlxmitcounters 3 5",
    ]);
    // The queries themselves cross these ports.
    let traffic = [
        "PortXmitData",
        "PortRcvData",
        "PortXmitPkts",
        "PortRcvPkts",
        "PortUnicast",
    ];
    fabric.compare(
        "pma",
        "perfquery",
        &traffic,
        &["", "-x", "9 2", "-a 3", "3 255", "-a -l 3", "-x -a -l 2"],
    );

    let errors = |port: &str| {
        let text = output_of(fabric.0.tool("perfquery").args(["3", port]));
        let value = |label: &str| {
            text.lines()
                .find(|line| line.starts_with(label))?
                .rsplit('.')
                .next()?
                .parse()
                .ok()
        };
        [value("SymbolError"), value("LinkDowned")].map(Option::<u32>::unwrap)
    };
    assert_eq!(errors("5"), [40_000, 7], "reading resets nothing");
    assert_eq!(
        succeeds(&mut fabric.ours("pma", &["-R", "3", "5", "0x1"])),
        ""
    );
    assert_eq!([errors("5"), errors("6")], [[0, 7], [40_000, 7]]);
    assert_eq!(
        rows(&mut fabric.ours("pma", &["-r", "3", "6"]))[0]["symbol_errors"],
        40_000
    );
    assert_eq!([errors("5"), errors("6")], [[0, 7], [0, 0]]);

    assert!(rows(&mut fabric.ours("pma", &["3", "5"]))[0]["qp1_dropped"].is_null());
    let message = fails(&mut fabric.ours("pma", &["-X", "3", "5"]), 1);
    assert!(
        message.contains("PortXmitDataSL") && message.contains("may lack"),
        "{message}"
    );
}

#[test]
#[ignore = "needs ibsim, opensm and infiniband-diags"]
fn a_name_map_and_the_flags_of_scripts_act_as_in_infiniband_diags() {
    let fabric = Fabric::start();
    // saquery sees only the first NodeRecord under ibsim.
    let first = &rows(&mut fabric.ours("sa", &[]))[0];
    let [guid, port_guid] =
        ["node_guid", "port_guid"].map(|column| first[column].as_str().unwrap());
    let dir = tempfile::tempdir().unwrap();
    let map = dir.path().join("map").display().to_string();
    let long =
        "a name that is longer than the 64 bytes which a node's own description has room for";
    let text = format!(
        "{guid} \"first\"\n0x1 # spare\n0x2c90300a00060 \"{long}\"\n0x2c90300b00100 \"core \"\n"
    );
    std::fs::write(&map, text).unwrap();
    let compare = |command: &str, tool: &str, lines: &[&str]| {
        for line in lines {
            fabric.compare(
                command,
                tool,
                &[],
                &[&format!("-e --node-name-map {map} {line}")],
            );
        }
    };
    compare(
        "smp",
        "smpquery",
        &["ND 2", "ND 3", "ND 9", "--errors NI 3"],
    );
    let by_lid = format!("-O {}", first["lid"]);
    compare(
        "sa",
        "saquery",
        &[
            "NR 9",
            "NR 3",
            "-D",
            "-l first",
            "-G first",
            &by_lid,
            &format!("-U {port_guid}"),
        ],
    );
    fabric.compare(
        "pma",
        "perfquery",
        &[],
        &["-e --all 3 5-6", "--errors -x 3 5"],
    );

    let lids =
        |name: &str| succeeds(&mut fabric.ours("sa", &["--node-name-map", &map, "-L", name]));
    assert_eq!(lids("core"), "3\n");
    assert_eq!(lids(" cn002 HCA-1  "), "9\n");
    assert_eq!(
        lids("MF0;leaf #1:MQM8700/U1"),
        "2\n",
        "its description ends with a space"
    );
}

/// A switch with more links than one MAD holds records of.
fn star() -> String {
    let mut switch = "Switch 36 \"hub\"\n".to_owned();
    let mut hosts = String::new();
    for port in 1..=30 {
        switch += &format!("[{port}] \"host{port}\"[1]\n");
        hosts += &format!("Hca 1 \"host{port}\"\n[1] \"hub\"[{port}]\n\n");
    }
    hosts + &switch
}

#[test]
#[ignore = "needs ibsim, opensm and infiniband-diags"]
fn a_survey_is_whole_although_tables_are_cut_short() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("star"), star()).unwrap();
    for (topology, nodes, ports, switches) in [
        (quirks(), 10, 8 + 82 + 13, 2),
        (directory.path().join("star"), 31, 30 + 37, 1),
    ] {
        let ibsim = Ibsim::start(&topology);
        let endpoint = Endpoint::Ibsim {
            sockname: ibsim.sockname().into(),
            host: String::new(),
        };
        let found = survey(endpoint.open(None, &limits(None)).unwrap().0.as_mut(), 0).unwrap();
        let sizes = [
            found.nodes.len(),
            found.ports.len(),
            found.switches.len(),
            found.sms.len(),
        ];
        assert_eq!(sizes, [nodes, ports, switches, 1]);

        let link = |line: &str| {
            let (from, to) = line.split_once(" - ")?;
            let end = |text: &str| {
                Some(
                    text.split_whitespace()
                        .skip(1)
                        .take(2)
                        .map(|word| word.parse().unwrap())
                        .collect::<Vec<u32>>(),
                )
            };
            Some([end(from)?, end(to)?].concat())
        };
        let mut theirs = Vec::from_iter(
            output_of(ibsim.tool("ibnetdiscover").arg("-p"))
                .lines()
                .filter_map(link),
        );
        theirs.sort();
        let ours = found.links.iter().map(|link| {
            vec![
                link.from_lid.0,
                link.from_port.into(),
                link.to_lid.0,
                link.to_port.into(),
            ]
        });
        assert_eq!(Vec::from_iter(ours), theirs);
    }
}
