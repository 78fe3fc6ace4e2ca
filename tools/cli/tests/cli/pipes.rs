//! Output that nobody reads.

use crate::common;

use std::io::PipeWriter;
use std::process::Stdio;

use common::{madsweep, succeeds};

fn closed_pipe() -> PipeWriter {
    std::io::pipe().unwrap().1
}

#[test]
fn a_closed_pipe_changes_no_exit_status() {
    let dir = tempfile::tempdir().unwrap();
    let command = |line: &str| {
        let mut command = madsweep(line.split(' '));
        command.current_dir(&dir);
        command
    };
    for store in ["sound", "damaged"] {
        succeeds(&mut command(&format!(
            "run --fabric sim:fat-tree:4 --count 2 --interval 50ms --store {store}"
        )));
    }
    let day = std::fs::read_dir(dir.path().join("damaged/samples/fabric=default"))
        .unwrap()
        .next()
        .unwrap();
    for file in std::fs::read_dir(day.unwrap().path()).unwrap() {
        std::fs::write(file.unwrap().path(), "junk").unwrap();
    }
    let cases = [
        ("--help", 0),
        ("nonesuch", 2),
        ("discover --fabric sim:fat-tree:4", 0),
        ("run --fabric sim:fat-tree:4 --count 1", 0),
        ("pa counters --store sound", 0),
        ("pa counters --store sound --format csv", 0),
        ("pa counters --store sound --format json --at 2099-01-01", 0),
        ("pa counters --store nowhere", 1),
        ("diagnose --store sound", 0),
        ("store verify --store sound", 0),
        ("store verify --store damaged", 1),
        ("doctor --fabric sim:fat-tree:4 --store /dev/null/store", 1),
        ("pma --fabric sim:fat-tree:4 1 1", 0),
    ];
    for (line, status) in cases {
        let open = command(line).output().unwrap();
        assert_eq!(
            open.status.code(),
            Some(status),
            "{line}: {}",
            String::from_utf8_lossy(&open.stderr)
        );
        let half = command(line)
            .stdout(closed_pipe())
            .stderr(Stdio::null())
            .status()
            .unwrap();
        let both = command(line)
            .stdout(closed_pipe())
            .stderr(closed_pipe())
            .status()
            .unwrap();
        assert_eq!([half.code(), both.code()], [Some(status); 2], "{line}");
    }
}

#[test]
fn counters_that_could_not_be_shown_are_not_reset() {
    let mut pma = madsweep("pma -r --fabric sim:fat-tree:4 1 1".split(' '));
    assert!(common::fails(pma.stdout(closed_pipe()), 1).contains("were not reset"));
}
