//! Tiers, pods, hosts, rails and panel labels.

use serde_json::Value;

use super::{Folder, NONE, Site, cells, distinct, text};
use crate::common::{fails, rows};

fn ports(site: &Site) -> Vec<Value> {
    rows(&mut site.command(&Folder::new(), "discover"))
}

/// The letters that each node's name begins with, and its tier.
fn tiers(ports: &[Value]) -> Vec<String> {
    let line = |row: &Value| {
        let name = text(row, "name");
        let word = name.split(|c: char| !c.is_alphabetic()).next().unwrap();
        format!("{word} {}", text(row, "tier"))
    };
    distinct(ports.iter().map(line).collect())
}

fn named<'a>(ports: &'a [Value], start: &'a str) -> impl Iterator<Item = &'a Value> {
    ports
        .iter()
        .filter(move |row| text(row, "name").starts_with(start))
}

#[test]
fn management_hosts_make_no_leaves_and_idle_leaves_no_tiers() {
    let mut site = Site::load("fat-tree:8");
    site.add_host("ufm1 mlx5_0", ("spine-01-00", 20));
    site.add_host("ufm2 mlx5_0", ("core-00-00", 20));
    // One leaf has one host left, another none, and a whole pod is switched off.
    for host in (6..=12).chain(113..=128) {
        site.unplug(&format!("cn{host:05} mlx5_0"), 1);
    }
    let ports = ports(&site);
    assert_eq!(
        tiers(&ports),
        ["cn 0", "core 3", "leaf 1", "spine 2", "ufm 0"]
    );
    for pod in 0..8 {
        for tier in ["leaf", "spine"] {
            let start = format!("{tier}-{pod:02}");
            assert_eq!(
                distinct(cells(named(&ports, &start), "pod")),
                [pod.to_string()]
            );
        }
    }
    assert_eq!(distinct(cells(&ports, "rail")), ["-"]);
    assert_eq!(cells(&site.faults(), "evidence"), NONE);
}

#[test]
fn a_rail_optimised_tree_has_its_rails_and_labels() {
    let ports = ports(&Site::load("rail-tree:4x8x4"));
    assert_eq!(
        tiers(&ports),
        [
            "Mellanox -",
            "core 3",
            "gpu 0",
            "leaf 1",
            "oss 0",
            "spine 2",
            "storage 1",
            "ufm 0"
        ]
    );
    for row in named(&ports, "gpu") {
        let name = format!("{} mlx5_{}", text(row, "host"), text(row, "rail"));
        assert_eq!(name, text(row, "name"));
    }
    assert_eq!(
        distinct(cells(named(&ports, "leaf-07-2"), "rail pod")),
        ["2 1"]
    );
    for start in ["oss", "ufm", "storage", "spine", "Mellanox"] {
        assert_eq!(
            distinct(cells(named(&ports, start), "rail")),
            ["-"],
            "{start}"
        );
    }
    assert_eq!(distinct(cells(named(&ports, "Mellanox"), "host")), ["-"]);
    assert_eq!(
        cells(named(&ports, "storage-leaf"), "port panel_label")[3..],
        ["4 1/2/2", "33 1/17/1", "34 1/17/2", "65 -"]
    );
}

#[test]
fn a_dragonfly_and_a_torus_get_no_tier_above_their_hosts() {
    for spec in ["dragonfly:4", "torus:4x4x4"] {
        let mut site = Site::load(spec);
        assert_eq!(tiers(&ports(&site)), ["cn 0", "switch 1"], "{spec}");
        // A third of the switches lose both of their hosts.
        for host in (3..=72).filter(|host| (host - 1) / 2 % 3 == 1) {
            site.unplug(&format!("cn{host:05} mlx5_0"), 1);
        }
        let ports = ports(&site);
        assert_eq!(tiers(&ports), ["cn 0", "switch -", "switch 1"], "{spec}");
        assert_eq!(distinct(cells(&ports, "pod")), ["-"], "{spec}");
        assert_eq!(cells(&site.faults(), "evidence"), NONE, "{spec}");
    }
}

#[test]
fn the_real_ndr_cluster_has_two_tiers_and_four_rails() {
    let Some(dump) = rig::ndr_dump() else { return };
    let ports = rows(
        Folder::new()
            .command("discover --fabric")
            .arg(format!("sim:{}", dump.display())),
    );
    for row in &ports {
        let name = text(row, "name");
        // A leaf's name has its rail, from 1.
        if let Some((_, rest)) = name.split_once("IBLEAF-") {
            let rail = rest[..2].parse::<u8>().unwrap() - 1;
            assert_eq!(
                cells([row], "tier rail pod"),
                [format!("1 {rail} 0")],
                "{name}"
            );
        } else if name.contains("IBSPINE") {
            assert_eq!(cells([row], "tier rail"), ["2 -"]);
        }
    }
    assert_eq!(
        distinct(cells(named(&ports, "a05-p1-dgx-01-c01"), "rail")),
        ["0", "1", "3"]
    );
    assert_eq!(
        cells(named(&ports, "a08-p1-dgx-04-c01 mlx5_4"), "rail"),
        ["2"]
    );
    assert_eq!(cells(named(&ports, "ubuntu mlx5_0"), "rail"), ["2"]);
}

#[test]
fn a_group_of_the_user_takes_the_place_of_a_tier_or_a_rail() {
    let folder = Folder::new();
    let config = "count = 2\ninterval = 0\n\
                  [[group]]\nname = 'tier:1'\nnames = ['*leaf*', '*spine-00-00*']\n\
                  [[group]]\nname = 'rail:7'\nnames = 'oss*'\n\
                  [[group]]\nname = 'spines'\ngroups = ['tier:2', 'tier:9']\n";
    folder.write("config.toml", config);
    let fabric = "--fabric sim:rail-tree:2x2x8";
    rows(&mut folder.command(&format!("run --config config.toml --store store {fabric}")));
    assert_eq!(
        cells(
            &rows(&mut folder.command("pa groups --store store")),
            "group"
        )[3..],
        [
            "tier:1", "rail:7", "spines", "tier:0", "tier:2", "rail:0", "rail:1"
        ]
    );
    let stored = rows(&mut folder.command("discover --store store"));
    assert_eq!(
        distinct(cells(named(&stored, "spine-00-00"), "tier")),
        ["1"]
    );
    assert_eq!(
        distinct(cells(named(&stored, "spine-00-01"), "tier")),
        ["2"]
    );
    assert_eq!(distinct(cells(named(&stored, "oss"), "rail")), ["7"]);
    assert_eq!(
        rows(&mut folder.command("pa nodes --group spines --store store")).len(),
        7
    );
    let live = rows(&mut folder.command(&format!("discover --groups-from config.toml {fabric}")));
    assert_eq!(live, stored);

    let port = |node: &str| {
        folder.command(&format!(
            "pa ports --store store --port 1/17/2 --lid {node}"
        ))
    };
    let lid = |name: &str| text(named(&stored, name).next().unwrap(), "lid");
    assert_eq!(cells(&rows(&mut port(&lid("leaf-00-0"))), "port"), ["34"]);
    assert!(fails(&mut port(&lid("oss01")), 2).contains("panel labels"));
}
