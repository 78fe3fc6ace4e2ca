//! What `run` does before its first sweep.

use crate::common;

use std::fs;
use std::net::TcpListener;

use common::{Running, fails, madsweep, rows};
use rustix::process::Signal;

#[test]
fn an_agent_that_ends_before_its_first_sweep_uses_no_ids() {
    let dir = tempfile::tempdir().unwrap();
    let run = |flags: &str| {
        let mut command =
            madsweep(format!("run --store store --token-file token {flags}").split(' '));
        command.current_dir(&dir);
        command
    };
    fs::write(
        dir.path().join("slow.toml"),
        "topology = 'fat-tree:8'\n[timing]\nservice_time = '500ms'",
    )
    .unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut agent = Running::start(&mut run(
            "--fabric sim:slow.toml --timeout 5s --listen 127.0.0.1:0",
        ));
        agent.wait_for("listening on");
        agent.signal(Signal::HUP);
        agent.wait_for("reloaded");
        agent.signal(signal);
        assert!(
            agent.wait().success() && !agent.output().contains("found"),
            "{}",
            agent.output()
        );
    }

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let flags = format!(
        "--fabric sim:fat-tree:4 --count 1 --listen {}",
        taken.local_addr().unwrap()
    );
    assert!(fails(&mut run(&flags), 1).contains("cannot listen"));
    fs::write(
        dir.path().join("locked.toml"),
        "topology = 'fat-tree:4'\n[subnet]\nm_key = '0x12'",
    )
    .unwrap();
    assert!(
        fails(
            &mut run("--fabric sim:locked.toml --count 1 --timeout 5ms"),
            1
        )
        .contains("--m-key")
    );

    assert_eq!(
        rows(&mut run("--fabric sim:fat-tree:4 --count 1"))[0]["last_sweep"],
        1
    );
}

#[test]
fn an_agent_that_starts_before_a_large_fabric_is_up_exports_no_series_for_its_ports() {
    let dir = tempfile::tempdir().unwrap();
    let fault = "kind = 'link-down'\nnode = 'cn00001 mlx5_0'\nat = '0s'\nuntil = '2s'";
    fs::write(
        dir.path().join("late.toml"),
        format!("topology = 'fat-tree:24'\n[[fault]]\n{fault}"),
    )
    .unwrap();
    let flags = "run --fabric sim:late.toml --interval 2s --smp-rate 100000 --listen 127.0.0.1:0 --token-file token";
    let mut agent = Running::start(madsweep(flags.split(' ')).current_dir(&dir));
    let listening = agent.wait_for("listening on");
    let url = format!("{}/metrics", listening.rsplit(' ').next().unwrap());
    agent.wait_for("none has series of its own");
    let mut answer = ureq::get(url).config().proxy(None).build().call().unwrap();
    let text = answer.body_mut().read_to_string().unwrap();
    assert!(text.contains("madsweep_group_ports") && !text.contains("hw_network_up"));
}
