//! How `run` ends before its first sweep.

mod common;

use std::fs;
use std::net::TcpListener;

use common::{Running, fails, madsweep, rows};
use rustix::process::Signal;

#[test]
fn an_agent_that_ends_before_its_first_sweep_uses_no_ids() {
    let dir = tempfile::tempdir().unwrap();
    let run = |flags: &str| {
        let mut command = madsweep(format!("run --store store --token-file token {flags}").split(' '));
        command.current_dir(&dir);
        command
    };
    fs::write(dir.path().join("slow.toml"), "topology = 'fat-tree:8'\n[timing]\nservice_time = '500ms'")
        .unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut agent = Running::start(&mut run("--fabric sim:slow.toml --timeout 5s --listen 127.0.0.1:0"));
        agent.wait_for("listening on");
        agent.signal(Signal::HUP);
        agent.wait_for("reloaded");
        agent.signal(signal);
        assert!(agent.wait().success() && !agent.output().contains("found"), "{}", agent.output());
    }

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!("--fabric sim:fat-tree:4 --count 1 --listen {}", taken.local_addr().unwrap());
    assert!(fails(&mut run(&flags), 1).contains("cannot listen"));
    fs::write(dir.path().join("locked.toml"), "topology = 'fat-tree:4'\n[subnet]\nm_key = '0x12'").unwrap();
    assert!(fails(&mut run("--fabric sim:locked.toml --count 1 --timeout 5ms"), 1).contains("--m-key"));

    assert_eq!(rows(&mut run("--fabric sim:fat-tree:4 --count 1"))[0]["last_sweep"], 1);
}
