//! Paths beside ibtracert's, and `topology.conf` in slurmctld.

use rig::{Ibsim, IbsimOptions, Slurm, output_of};

use super::{Folder, Site, cells, distinct, text};
use crate::common::{fails, rows, succeeds};

/// The port that each hop leaves by, the port that it enters, and the name of that node.
fn ibtracert(ibsim: &Ibsim, from: &str, to: &str) -> Vec<String> {
    // A hop reads like: [1] -> switch port {0x0002c90300000110}[1] lid 17-17 "leaf-00-00"
    let hop = |line: &str| {
        let (out, rest) = line.strip_prefix('[')?.split_once(']')?;
        let (entered, rest) = rest.split_once("}[")?.1.split_once(']')?;
        let name = serde_json::json!({ "name": rest.split('"').nth(1)? });
        Some(format!("{out} {entered} {}", text(&name, "name")))
    };
    let output = output_of(ibsim.tool("ibtracert").args([from, to]));
    output.lines().filter_map(hop).collect()
}

#[test]
#[ignore = "needs ibsim, opensm and ibtracert"]
fn paths_equal_those_of_ibtracert() {
    let folder = Folder::new();
    let dump = |spec: &str| {
        folder.write(
            spec,
            succeeds(&mut folder.command(&format!("discover --fabric sim:{spec}"))),
        )
    };
    let mut fabrics = vec![
        (dump("fat-tree:6"), "routing_engine ftree"),
        (dump("torus:3x4"), "lmc 2"),
    ];
    fabrics.extend(rig::ndr_dump().map(|dump| (dump, "")));
    let mut random = fastrand::Rng::with_seed(1);
    for (dump, sm_conf) in fabrics {
        let options = IbsimOptions {
            sm_conf: format!("{sm_conf}\nreassign_lids TRUE"),
            ..IbsimOptions::default()
        };
        let ibsim = Ibsim::start_with(&dump, options);
        let command =
            |words: &str| folder.command(&format!("{words} --fabric ibsim:{}", ibsim.sockname()));
        let ports = rows(&mut command("discover"));
        let mut lids = Vec::from_iter(
            ports
                .iter()
                .filter(|row| row["tier"] == 0)
                .map(|row| row["lid"].as_u64().unwrap()),
        );
        random.shuffle(&mut lids);
        for (offset, pair) in (0..4).zip(lids.chunks(2)) {
            let from = pair[0].to_string();
            let to = (pair[1] + if sm_conf == "lmc 2" { offset } else { 0 }).to_string();
            let hops = rows(&mut command(&format!("topology path {from} {to}")));
            assert_eq!(distinct(cells(&hops, "route")), ["forwarding-tables"]);
            assert_eq!(
                cells(&hops, "port peer_port peer_name"),
                ibtracert(&ibsim, &from, &to),
                "{dump:?}"
            );
        }
        let adaptive = rows(&mut command(&format!(
            "topology path {} {} --adaptive",
            lids[0], lids[1]
        )));
        assert_eq!(distinct(cells(&adaptive, "route")), ["shortest-paths"]);
    }
}

fn switches(site: &Site, flags: &str) -> Vec<String> {
    let conf = succeeds(&mut site.command(&Folder::new(), &format!("topology slurm {flags}")));
    let lines = conf
        .lines()
        .filter_map(|line| line.strip_prefix("SwitchName="));
    lines.map(String::from).collect()
}

#[test]
fn slurm_gets_one_leaf_for_each_rail_group() {
    let mut site = Site::load("rail-tree:8x4x4");
    // Neither a cable into another group nor a storage adapter in every host joins the groups.
    site.exchange(("leaf-00-1", 1), ("leaf-01-1", 1));
    for host in 1..=16 {
        site.add_host(&format!("gpu{host:04} mlx5_9"), ("storage-leaf", 10 + host));
    }
    assert_eq!(
        switches(&site, "--hosts gpu[0001-0016]"),
        [
            "leaf-00-0 Nodes=gpu[0001-0004]",
            "leaf-01-0 Nodes=gpu[0005-0008]",
            "leaf-02-0 Nodes=gpu[0009-0012]",
            "leaf-03-0 Nodes=gpu[0013-0016]",
            "pod0 Switches=leaf-00-0,leaf-01-0,leaf-02-0",
            "pod1 Switches=leaf-03-0",
            "top Switches=pod0,pod1",
        ]
    );
    assert_eq!(
        switches(&site, "--adapters mlx5_9"),
        ["storage-leaf Nodes=gpu[0001-0016]"]
    );
    assert_eq!(
        switches(&site, "--rails 1")[0],
        "leaf-00-1 Nodes=gpu[0002-0005]"
    );
    let folder = Folder::new();
    assert!(
        fails(
            &mut site.command(&folder, "topology slurm --adapters ib0"),
            1
        )
        .contains("chosen adapters")
    );
}

#[test]
#[ignore = "needs slurmctld, and root for a network namespace"]
fn slurmctld_accepts_the_file() {
    let mut specs = Vec::from(["rail-tree:8x7x4", "fat-tree:6", "dragonfly:4"].map(String::from));
    specs.extend(rig::ndr_dump().map(|dump| dump.display().to_string()));
    for spec in specs {
        let folder = Folder::new();
        let command = |words: &str| folder.command(&format!("{words} --fabric sim:{spec}"));
        let ports = rows(&mut command("discover"));
        let hosts = distinct(cells(
            ports.iter().filter(|row| !row["host"].is_null()),
            "host",
        ));
        let conf = succeeds(&mut command("topology slurm"));
        let slurm = Slurm::start(&hosts, Some(&conf));
        let shown = slurm.scontrol("show topology");
        assert_eq!(slurm.errors(), super::NONE, "{conf}");
        assert_eq!(
            shown.lines().count(),
            conf.matches("SwitchName=").count(),
            "{shown}"
        );
        assert!(
            shown
                .lines()
                .any(|line| line.starts_with("SwitchName=top ")),
            "{shown}"
        );
    }
    // The log does show what is wrong with a file that has a host under two leaves.
    let unmerged =
        "SwitchName=a Nodes=n1\nSwitchName=b Nodes=n[1-2]\nSwitchName=top Switches=a,b\n";
    let slurm = Slurm::start(&["n1", "n2"], Some(unmerged));
    assert_ne!(slurm.errors(), super::NONE);
}

#[test]
#[ignore = "needs slurmctld, and root for a network namespace"]
fn slurmctld_keeps_a_job_within_a_rail_group() {
    let words = "topology slurm --fabric sim:rail-tree:2x2x4 --hosts gpu[0001-0008]";
    let conf = succeeds(&mut Folder::new().command(words));
    let hosts = Vec::from_iter((1..=8).map(|host| format!("gpu{host:04}")));
    let slurm = Slurm::start(&hosts, Some(&conf));
    slurm.make_idle("gpu[0002-0008]");
    output_of(slurm.command("salloc").args(["--no-shell", "--nodes=4"]));
    let nodes = output_of(slurm.command("squeue").args(["--noheader", "--format=%N"]));
    assert_eq!(nodes.trim(), "gpu[0005-0008]");
}
