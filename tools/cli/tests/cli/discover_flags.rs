//! ibnetdiscover's flags on `discover`, alone and beside the real tool.

use std::fs;
use std::process::Command;

use rig::{Ibsim, output_of};

use crate::common::{fails, madsweep, succeeds};

/// ibsim gives the nodes of these two fabrics their GUIDs.
const WITH_ROUTER: &str = "Hca 1 \"host\"\n[1] \"leaf\"[1]\n\n\
    Switch 4 \"leaf\"\n[1] \"host\"[1]\n[3] \"gateway\"[1]\n\n\
    rtguid=0x300000\nRt 2 \"gateway\"\n[1] \"leaf\"[3]\n";
const BACK_TO_BACK: &str = "Hca 1 \"left\"\n[1] \"right\"[1]\n\nHca 1 \"right\"\n[1] \"left\"[1]\n";

/// The lines of an output, without the dated heading. The order of the nodes means nothing.
fn sorted_lines(text: &str) -> Vec<&str> {
    let is_heading = |line: &&str| line.starts_with("# Topology file");
    let mut lines: Vec<&str> = text.lines().filter(|line| !is_heading(line)).collect();
    lines.sort_unstable();
    lines
}

fn discover_quirks(flags: &str) -> Command {
    let mut command = madsweep(["discover", "--fabric"]);
    command
        .arg(format!("sim:{}", rig::quirks().display()))
        .args(flags.split_whitespace());
    command
}

#[test]
#[ignore = "needs ibsim, opensm and ibnetdiscover"]
fn each_flag_prints_what_ibnetdiscover_prints() {
    let dir = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        let path = dir.path().join(name);
        fs::write(&path, text).unwrap();
        path
    };
    let map = write("map", "0x2c90300b00100 \"core\"\n0x2c90300a00050 \"io\"\n");
    let cases = [
        "".to_owned(),
        "-f".to_owned(),
        "-p".to_owned(),
        "-l".to_owned(),
        "-H".to_owned(),
        "-S".to_owned(),
        "-R".to_owned(),
        "-H --Switch_list".to_owned(),
        "--list --ports".to_owned(),
        "--full -e -t 60000 -o 4 -y 0".to_owned(),
        format!("--ports --node-name-map {}", map.display()),
        format!("-l --node-name-map {}", map.display()),
    ];
    let dumps = [
        rig::quirks(),
        write("router", WITH_ROUTER),
        write("pair", BACK_TO_BACK),
    ];
    for dump in dumps {
        let ibsim = Ibsim::start(&dump);
        let fabric = format!("ibsim:{}", ibsim.sockname());
        for flags in &cases {
            let theirs = output_of(ibsim.tool("ibnetdiscover").args(flags.split_whitespace()));
            let ours = succeeds(
                madsweep(["discover", "--fabric", &fabric]).args(flags.split_whitespace()),
            );
            assert_eq!(
                sorted_lines(&ours),
                sorted_lines(&theirs),
                "{flags:?} on {dump:?}"
            );
        }
    }
}

#[test]
fn the_port_list_has_every_switch_port_and_loads_as_a_fabric() {
    let ports = succeeds(&mut discover_quirks("-p"));
    assert_eq!(ports.lines().count(), 81 + 12 + 8);
    let link = "CA     8  2 0x0002c90300a00052 4x FDR10 - SW     3  5 0x0002c90300b00100 \
                ( 'io01 HCA-1' - '=old-core, row 4 <b>&' )";
    assert!(ports.lines().any(|line| line == link), "{ports}");

    let dir = tempfile::tempdir().unwrap();
    for flag in ["-p", "-f"] {
        fs::write(
            dir.path().join("dump"),
            succeeds(&mut discover_quirks(flag)),
        )
        .unwrap();
        let again =
            succeeds(madsweep(["discover", "-p", "--fabric", "sim:dump"]).current_dir(&dir));
        assert_eq!(sorted_lines(&again), sorted_lines(&ports), "{flag}");
    }
}

#[test]
fn the_last_list_flag_counts_and_other_flags_are_refused_by_name() {
    for (flags, nodes) in [("-l", 9), ("-S -H", 7), ("-H -S", 2), ("-R", 0)] {
        let list = succeeds(&mut discover_quirks(flags));
        assert_eq!(list.lines().count(), nodes, "{flags}");
    }
    let message = fails(&mut discover_quirks("-g"), 2);
    assert!(
        message.contains("ibnetdiscover's -g (--grouping)"),
        "{message}"
    );
    fails(&mut discover_quirks("-p --format json"), 2);
}
