//! `madsweep top` in a real terminal. Its own module tests each screen.

use crate::common;
use crate::pa_agent;

use std::process::Command;

use common::{fails, madsweep, succeeds};
use pa_agent::Agent;
use rig::wait_until;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

#[test]
fn it_needs_a_source_and_a_terminal() {
    assert!(fails(&mut madsweep(["top"]), 2).contains("--store DIR or --agent URL"));
    let store = tempfile::tempdir().unwrap();
    let run = [
        "run",
        "--fabric",
        "sim:fat-tree:2",
        "--count",
        "1",
        "--store",
    ];
    succeeds(madsweep(run).arg(store.path()));
    assert!(
        fails(madsweep(["top", "--store"]).arg(store.path()), 2).contains("top needs a terminal")
    );
}

/// A server of its own, with a shell in one window.
struct Tmux(TempDir);

impl Tmux {
    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f", "/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .current_dir(&self.0);
        command
    }

    fn run(&self, words: &[&str]) -> String {
        succeeds(self.command().args(words))
    }

    #[track_caller]
    fn shows(&self, keys: &[&str], words: &str) {
        self.run(&[&["send-keys"], keys].concat());
        wait_until(&format!("the screen has {words:?}"), || {
            self.run(&["capture-pane", "-p"]).contains(words)
        });
    }

    /// Runs `top`, and then says whether it left the terminal's modes as they were.
    fn start(&self, source: &str) {
        let top = format!(
            "sh -c 'echo $$ >pid; exec {} top {source}'",
            env!("CARGO_BIN_EXE_madsweep")
        );
        let line = format!(
            "clear; was=$(stty -g); {top}; echo ended $? $(test $was = $(stty -g) && echo sane)"
        );
        self.shows(&[&line, "Enter"], "Bad cable");
    }

    #[track_caller]
    fn assert_restored(&self) {
        assert_eq!(
            self.run(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]),
            "0 1\n"
        );
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        _ = self.command().arg("kill-server").status();
    }
}

#[test]
#[ignore = "needs tmux"]
fn it_outlives_resizing_and_its_agent_and_gives_the_terminal_back() {
    let mut agent = Agent::start();
    let tmux = Tmux(tempfile::tempdir().unwrap());
    tmux.run(&["new-session", "-d", "-x", "80", "-y", "24", "sh"]);
    tmux.start(&format!("--agent {}", agent.address));
    tmux.shows(&["Enter"], "rcv_errors");
    tmux.shows(&["4"], "core-00-00 port 1");
    tmux.run(&["resize-window", "-x", "30", "-y", "5"]);
    tmux.shows(&["5"], "top needs 40x12");
    tmux.run(&["resize-window", "-x", "100", "-y", "30"]);
    tmux.shows(&["["], "PAST");
    agent.stop();
    tmux.shows(&["n"], "cannot reach an agent");
    tmux.shows(&["q"], "ended 0 sane");
    tmux.assert_restored();

    tmux.start(&format!("--store {}", agent.path("store").display()));
    let pid = std::fs::read_to_string(tmux.0.path().join("pid"))
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    tmux.shows(&[""], "ended 143 sane");
    tmux.assert_restored();

    let jobs = "job,start,end,hosts\n7,2026-01-01 00:00,,cn00003\n";
    std::fs::write(tmux.0.path().join("jobs.csv"), jobs).unwrap();
    let store = agent.path("store");
    tmux.start(&format!(
        "--store {} --job 7 --jobs jobs.csv",
        store.display()
    ));
    tmux.shows(&[""], "Only job 7");
    tmux.shows(&["5"], "cn00003");
    let screen = tmux.run(&["capture-pane", "-p"]);
    assert_eq!(screen.matches("mlx5_0").count(), 1, "{screen}");
}
