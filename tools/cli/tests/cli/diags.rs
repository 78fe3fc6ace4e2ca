//! `smp`, `sa` and `pma` on our own simulator: their rows, their resets, and their errors in words.

use crate::common;

use std::process::Command;

use common::{fails, madsweep, rows, succeeds};
use serde_json::json;

/// LID 1 is the local adapter, and the path 0,1 its switch.
fn query(line: &str) -> Command {
    let mut command = madsweep(line.split(' '));
    command.args(["--fabric", "sim:fat-tree:4"]);
    command
}

fn switch_lid() -> u64 {
    rows(&mut query("smp -D portinfo 0,1 0"))[0]["lid"]
        .as_u64()
        .unwrap()
}

#[track_caller]
fn says(line: &str, status: i32, words: &str) {
    let message = fails(&mut query(line), status);
    assert!(message.contains(words), "{line}: {message}");
}

#[test]
fn both_back_ends_reach_a_node_by_path_and_by_lid() {
    let lid = switch_lid();
    for io in ["uring", "poll"] {
        for address in ["-D 0,1".to_owned(), format!("{lid:#x}")] {
            let text = succeeds(&mut query(&format!("smp ND {address} --io {io}")));
            assert_eq!(text, "Node Description:......................leaf-00-00\n");
        }
    }
}

#[test]
fn rows_have_numbers_words_and_guids_as_text() {
    let node = &rows(&mut query("smp nodeinfo 1"))[0];
    assert_eq!(
        [&node["guid"], &node["num_ports"]],
        [&json!("0x0002c90300000010"), &json!(1)]
    );
    let port = &rows(&mut query("smp portinfo 1 1"))[0];
    assert_eq!(
        [&port["link_state"], &port["mkey"]],
        [&json!("Active"), &json!(null)]
    );
    let maps = rows(&mut query("smp -D sl2vl 0,1 3"));
    assert_eq!(
        Vec::from_iter(maps.iter().map(|map| map["in_port"].clone())),
        [0, 1, 2, 3, 4]
    );
    let ports = rows(&mut query(&format!("pma -x {} 1,3-4,3", switch_lid())));
    assert_eq!(
        Vec::from_iter(ports.iter().map(|port| port["port"].clone())),
        [1, 3, 4]
    );
    assert!(ports[0]["xmit_data"].is_u64());
}

#[test]
fn a_counter_that_the_device_does_not_advertise_prints_as_zero() {
    // A Quantum lacks QP1Dropped, and the simulator fills the field with junk.
    for flags in ["", "-x ", "-x -a "] {
        let text = succeeds(&mut query(&format!("pma {flags}{} 1,2", switch_lid())));
        assert_eq!(common::dumped(&text, "QP1Dropped:"), 0, "{flags}");
    }
}

#[test]
fn bad_arguments_are_wrong_usage() {
    for lid in ["0", "49152", "0x", "leaf"] {
        says(&format!("smp nodeinfo {lid}"), 2, "is not a port's LID");
    }
    for path in ["1,2", "0,256", "0,,1", &format!("0{}", ",1".repeat(64))] {
        says(
            &format!("smp -D nodeinfo {path}"),
            2,
            "is not a directed path",
        );
    }
    says("smp -G nodeinfo leaf", 2, "is not a GUID");
    says("smp portinfo 1 256", 2, "is not a port");
    says("pma 1 4-2", 2, "runs backwards");
    says("pma -R 1 1 0", 2, "selects no counter");
    says("sa -L", 2, "need a node's name");
    says("sa -L cn01 HCA-1", 2, "quote a name");
}

#[test]
fn what_we_lack_is_refused_by_name() {
    says("smp -c nodeinfo 6 0,12", 2, "smpquery's -c (--combined)");
    says("smp guidinfo 1", 2, "guidinfo");
    says("sa -g", 2, "saquery's -g;");
    says("sa --mtu 4 PR", 2, "saquery's -M (--mtu)");
    says("sa mcmr", 2, "saquery's mcmr query");
    says("pma -c 1 1", 2, "perfquery's -c (--smplctl)");
}

#[test]
fn failures_are_in_words() {
    says(
        "smp -t 20 nodeinfo 999",
        1,
        "the node at LID 999 did not answer before the timeout",
    );
    says("pma -t 20 999 1", 1, "the PMA at LID 999 did not answer");
    says("smp -D portinfo 0,1 5", 1, "has no port 5; its last is 4");
    says("sa", 1, "has no SA");
    says("pma -G 0x11", 1, "has no SA");
    says("smp switchinfo 1", 1, "is not a switch");
    says(
        "smp -D nodeinfo 0,1,9",
        1,
        "the path ends at 0,1: that node has ports 1 to 4, and no port 9",
    );
    says(
        &format!("pma {} 9", switch_lid()),
        1,
        "such as the port number (MAD status 0x001c)",
    );
    says("pma 1 255", 1, "cannot add up its ports");
}

#[test]
fn the_flags_that_scripts_pass_are_taken() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(
        dir.path().join("map"),
        "0x0002c90300000010 \"login\x1b01\"\n",
    )
    .unwrap();
    let mapped = |line: &str| {
        let mut command = query(&format!("{line} -e --node-name-map map"));
        command.current_dir(&dir);
        command
    };
    assert_eq!(
        succeeds(&mut mapped("smp ND 1")),
        "Node Description:...................login\\u{1b}01\n"
    );
    let row = &rows(&mut mapped("smp ND 1"))[0];
    assert_eq!(
        [&row["node_description"], &row["name"]],
        ["cn00001 mlx5_0", "login\x1b01"]
    );
    assert_eq!(
        rows(&mut mapped(&format!("pma --all {}", switch_lid())))[0]["port"],
        255
    );
}
