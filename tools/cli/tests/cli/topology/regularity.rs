//! `topology check` without a plan.

use rig::wait_until;
use serde_json::Value;

use super::{Folder, NONE, Site, cells, distinct, faults, of_kind, text};
use crate::common::{Running, succeeds};

#[test]
fn regular_fabrics_have_no_fault() {
    let specs = "fat-tree:2 fat-tree:4 fat-tree:10 opa-fat-tree:6 rail-tree:2x1x2 rail-tree:4x4x8 \
                 rail-tree:8x7x4 dragonfly:2 dragonfly:6 torus:5 torus:3x3 torus:4x4x4";
    for spec in specs.split_whitespace() {
        let found =
            faults(&mut Folder::new().command(&format!("topology check --fabric sim:{spec}")));
        assert_eq!(cells(&found, "evidence"), NONE, "{spec}");
    }
}

#[test]
fn the_real_ndr_cluster_has_its_known_faults() {
    let Some(dump) = rig::ndr_dump() else { return };
    let fabric = format!("sim:{}", dump.display());
    let found = faults(Folder::new().command("topology check --fabric").arg(fabric));
    let leaves = cells(of_kind(&found, "uneven-uplinks"), "name");
    let numbers = Vec::from_iter(leaves.iter().map(|name| &name[name.len() - 5..]));
    assert_eq!(
        numbers.join(" "),
        "01-01 01-02 01-03 02-03 02-04 04-02 04-04 01-05 01-07 01-08 02-06 03-07"
    );
    let hosts = cells(of_kind(&found, "missing-adapter"), "evidence");
    assert_eq!(hosts.len(), 10);
    assert!(
        hosts
            .iter()
            .all(|text| text.starts_with("a05-") && text.contains("lacks HCA-5"))
    );
    assert_eq!(
        cells(of_kind(&found, "wrong-rail"), "name"),
        ["b08-p1-dgx-08-c01 HCA-5", "b08-p1-dgx-08-c01 HCA-6"]
    );
    let names = cells(of_kind(&found, "duplicate-name"), "severity evidence");
    assert!(names[0].starts_with("info the default name \"localhost\" is on 3 nodes"));
    assert!(names[1].starts_with("info") && names[1].contains("is on 69 nodes"));
    assert_eq!(found.len(), 12 + 10 + 2 + 2);
}

#[test]
fn each_fault_of_a_rail_optimised_tree_is_named_once() {
    let mut site = Site::load("rail-tree:4x8x6");
    site.unplug("leaf-01-2", 35);
    site.unplug("spine-01-03", 40);
    site.exchange(("spine-00-01", 1), ("spine-00-02", 30));
    site.exchange(("spine-00-04", 2), ("spine-01-04", 30));
    site.unplug("gpu0008 mlx5_1", 1);
    site.exchange(("gpu0020 mlx5_0", 1), ("gpu0020 mlx5_3", 1));
    site.exchange(("leaf-05-1", 1), ("leaf-05-2", 20));
    site.cable("gpu0003 mlx5_0", 1).rate = "2xNDR".to_owned();
    site.cable("leaf-04-0", 33).rate = "4xHDR".to_owned();
    site.rename("oss02 mlx5_0", "OSS01  mlx5_0 ");
    let found = site.faults();
    assert_eq!(
        cells(&found, "kind name peer_name"),
        [
            "wrong-rail gpu0020 mlx5_0 leaf-03-3",
            "wrong-rail gpu0020 mlx5_3 leaf-03-0",
            "wrong-rail gpu0031 mlx5_1 leaf-05-2",
            "uneven-uplinks leaf-00-0 -",
            "uneven-uplinks leaf-00-1 -",
            "uneven-uplinks leaf-01-2 spine-00-02",
            "uneven-uplinks spine-01-03 core-03-07",
            "missing-adapter gpu0008 mlx5_0 leaf-01-1",
            "odd-rate gpu0003 mlx5_0 leaf-00-0",
            "odd-rate leaf-04-0 spine-00-00",
            "duplicate-name oss01 mlx5_0 -",
        ]
    );
    assert_eq!(
        cells(&found[1..3], "next_step"),
        [
            "Exchange the cables of mlx5_3 and mlx5_0 at gpu0020",
            "Move the cable from leaf-05-2 port 20 (1/10/2) to leaf-05-1"
        ]
    );
}

#[test]
fn what_is_built_differently_on_purpose_is_no_fault() {
    let mut site = Site::load("rail-tree:4x4x8");
    // Storage at a lower rate, with both ports of each server on one leaf and a second, smaller leaf.
    for server in 1..=4 {
        site.cable(&format!("oss{server:02} mlx5_0"), 1).rate = "4xHDR".to_owned();
        site.add_host(
            &format!("oss{server:02} mlx5_1"),
            ("storage-leaf", 10 + server),
        );
    }
    for port in [33, 34] {
        site.cable("storage-leaf", port).rate = "4xHDR".to_owned();
    }
    site.add("management-leaf", true);
    site.connect(("management-leaf", 33), ("spine-00-03", 40));
    site.add_host("login1 mlx5_0", ("management-leaf", 1));
    // A server with two adapters on compute leaves, and a compute leaf of half the size.
    site.add_host("build1 mlx5_0", ("leaf-00-2", 20));
    site.add_host("build1 mlx5_1", ("leaf-00-3", 20));
    for rail in 0..4 {
        for at in 5..=8 {
            site.unplug(&format!("leaf-03-{rail}"), at);
            site.unplug(&format!("leaf-03-{rail}"), 32 + at);
        }
    }
    assert_eq!(cells(&site.faults(), "evidence"), NONE);

    // Hosts with all of their adapters on one leaf have no wrong rail, even where one is missing.
    let mut site = Site::load("fat-tree:8");
    for host in 2..=128 {
        let leaf = format!("leaf-{:02}-{:02}", (host - 1) / 16, (host - 1) / 4 % 4);
        site.add_host(&format!("cn{host:05} mlx5_1"), (&leaf, 20 + (host - 1) % 4));
    }
    assert_eq!(
        cells(&site.faults(), "kind name"),
        ["missing-adapter cn00001 mlx5_0"]
    );
}

#[test]
fn any_one_missing_uplink_is_named_by_its_lower_switch() {
    let whole = Site::load("fat-tree:4");
    let is_uplink =
        |ends: &[(u64, u8); 2]| ends.iter().all(|(guid, _)| whole.devices[guid].is_switch);
    for [lower, _] in whole
        .cables
        .iter()
        .map(|cable| cable.ends)
        .filter(is_uplink)
    {
        let mut site = whole.clone();
        let name = whole.name(lower.0);
        site.unplug(name, lower.1);
        assert_eq!(
            cells(&site.faults(), "kind name"),
            [format!("uneven-uplinks {name}")]
        );
    }
}

#[test]
fn firmware_is_compared_within_a_model_and_psid() {
    let snapshot = std::fs::read_to_string(rig::small_db_csv()).unwrap();
    let site = Site::load(rig::small_db_csv().to_str().unwrap());
    let folder = Folder::new();
    let check = |third_psid: &str| {
        let mut text = format!(
            "{snapshot}\nSTART_NODES_INFO\nNodeGUID,FWInfo_PSID,FWInfo_Extended_Major,\
             FWInfo_Extended_Minor,FWInfo_Extended_SubMinor\n"
        );
        for (name, psid, minor) in [("gpu02", "MT_1", 40), ("gpu03", third_psid, 39)] {
            let guid = site.guid(&format!("{name} mlx5_0"));
            text += &format!("{guid:#x},{psid},0x1c,{minor:#x},0x3e8\n");
        }
        folder.write("db_csv", text + "END_NODES_INFO\n");
        let found = faults(&mut folder.command("topology check --fabric sim:db_csv"));
        Vec::from_iter(of_kind(&found, "mixed-firmware").cloned())
    };
    assert_eq!(distinct(cells(&check("MT_2"), "name")), NONE);
    let mixed = check("MT_1");
    assert_eq!(cells(&mixed, "name"), ["gpu03 mlx5_0"]);
    let evidence = text(&mixed[0], "evidence");
    assert!(
        evidence.contains("28.39.1000") && evidence.contains("28.40.1000"),
        "{evidence}"
    );
}

#[test]
fn mixed_firmware_is_found_on_the_fabric_in_a_store_and_by_an_agent() {
    let folder = Folder::new();
    let scenario = "topology = 'rail-tree:2x2x4'\n\
                    [[devices]]\nnodes = ['gpu0003 mlx5_1']\nfirmware = '28.1.0002'\n";
    folder.write("fabric.toml", scenario);
    let check = |origin: &str| faults(&mut folder.command(&format!("topology check {origin}")));
    let live = check("--fabric sim:fabric.toml");
    assert_eq!(cells(&live, "kind name"), ["mixed-firmware gpu0003 mlx5_1"]);
    assert!(text(&live[0], "evidence").contains("where 20 of the 21 devices"));

    let mut agent = Running::start(&mut folder.command(
        "run --fabric sim:fabric.toml --interval 50ms --phy-interval 200ms --store store \
         --listen 127.0.0.1:0 --token-file token",
    ));
    let line = agent.wait_for("listening on");
    let origin = format!("--agent {}", line.rsplit('/').next().unwrap());
    wait_until("every device has been read", || {
        let mut check = folder.command(&format!("topology check --format json {origin}"));
        let output = check.output().unwrap();
        serde_json::from_slice::<Vec<Value>>(&output.stdout).is_ok_and(|rows| rows == live)
    });
    assert!(agent.terminate().success());
    assert_eq!(check("--store store"), live);
}

#[test]
fn a_dump_without_firmware_says_that_none_was_compared() {
    let site = Site::load("fat-tree:4");
    let prose = succeeds(&mut site.command(&Folder::new(), "topology check"));
    assert!(prose.contains("no device's firmware is known"), "{prose}");
}

#[test]
fn a_fault_that_many_share_is_still_named() {
    // Three of one group's eight hosts have two rails exchanged.
    let mut site = Site::load("rail-tree:4x4x8");
    for number in 1..=3 {
        let [a, b] = [0, 1].map(|rail| format!("gpu{number:04} mlx5_{rail}"));
        site.exchange((&a, 1), (&b, 1));
    }
    assert_eq!(cells(&site.faults(), "kind"), ["wrong-rail"; 6]);

    // A leaf of a fabric with two rails is gone.
    let mut site = Site::load("rail-tree:2x4x8");
    for number in 1..=8 {
        site.unplug(&format!("gpu{number:04} mlx5_1"), 1);
    }
    let found = site.faults();
    assert_eq!(cells(of_kind(&found, "missing-adapter"), "kind").len(), 8);

    // Five of eight leaves lack an uplink.
    let mut site = Site::load("fat-tree:4");
    for leaf in ["00-01", "01-00", "02-00", "02-01", "03-01"] {
        site.unplug(&format!("leaf-{leaf}"), 4);
    }
    let found = site.faults();
    let leaves = cells(of_kind(&found, "uneven-uplinks"), "name");
    assert_eq!(
        leaves
            .iter()
            .filter(|name| name.starts_with("leaf"))
            .count(),
        5
    );

    let mut site = Site::load("fat-tree:4");
    for leaf in ["00-00", "00-01", "01-00", "02-00", "03-00"] {
        site.cable(&format!("leaf-{leaf}"), 3).rate = "1xSDR".to_owned();
    }
    assert_eq!(cells(&site.faults(), "kind"), ["odd-rate"; 5]);
}
