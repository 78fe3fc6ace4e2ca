//! An agent on a small simulated fabric, with a store and the API.

use std::path::PathBuf;
use std::process::Command;

use rig::wait_until;
use serde_json::Value;
use tempfile::TempDir;

use crate::common::{Running, madsweep, rows};

const SCENARIO: &str = r#"
topology = "fat-tree:4"

[[devices]]
generation = "extended-errors"

[[fault]]
kind = "counter-rate"
node = "cn00003 mlx5_0"
port = 1
counter = "rcv_errors"
per_second = 500

[[fault]]
kind = "silent"
node = "cn00009 mlx5_0"
scope = "pma"
"#;

pub const CONFIG: &str = r#"
[[group]]
name = "rack"
hosts = "cn[00001-00004]"
names = "leaf-01-*"

[[vf]]
name = "default"
pkey = 0x7fff

[weights]
rcv_errors = 7
"#;

pub struct Agent {
    pub running: Running,
    pub address: String,
    folder: TempDir,
}

impl Agent {
    /// Returns when there is an image with deltas.
    pub fn start() -> Agent {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("fabric.toml"), SCENARIO).unwrap();
        std::fs::write(folder.path().join("madsweep.toml"), CONFIG).unwrap();
        Agent::start_in(folder)
    }

    fn start_in(folder: TempDir) -> Agent {
        let flags = "run --fabric sim:fabric.toml --interval 100ms --store store --config madsweep.toml \
                     --listen 127.0.0.1:0 --token-file token --read-token-file read-token";
        let mut running = Running::start(madsweep(flags.split(' ')).current_dir(folder.path()));
        let line = running.wait_for("127.0.0.1:");
        let port: String = line
            .split("127.0.0.1:")
            .nth(1)
            .unwrap()
            .chars()
            .take_while(char::is_ascii_digit)
            .collect();
        let agent = Agent {
            running,
            address: format!("127.0.0.1:{port}"),
            folder,
        };
        wait_until("the first sweep", || {
            agent.live("image").output().unwrap().status.success()
        });
        agent.await_sweeps(2);
        agent
    }

    pub fn stop(&mut self) {
        assert!(
            self.running.terminate().success(),
            "{}",
            self.running.output()
        );
    }

    pub fn restart(mut self) -> Agent {
        self.stop();
        Agent::start_in(self.folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `madsweep pa WORDS`, where the agent's files are, and with no token but what the words give.
    pub fn pa(&self, words: &str) -> Command {
        let mut command = madsweep(["pa"].into_iter().chain(words.split(' ')));
        command
            .current_dir(self.folder.path())
            .env_remove("MADSWEEP_TOKEN")
            .env("STATE_DIRECTORY", self.path("none"));
        command
    }

    pub fn live(&self, words: &str) -> Command {
        self.pa(&format!(
            "{words} --agent {} --token-file token",
            self.address
        ))
    }

    pub fn stored(&self, words: &str) -> Command {
        self.pa(&format!("{words} --store store"))
    }

    /// The first row of the agent's answer.
    #[track_caller]
    pub fn row(&self, words: &str) -> Value {
        rows(&mut self.live(words)).remove(0)
    }

    pub fn await_sweeps(&self, count: i64) {
        let last = number(&self.row("image"), "sweep") + count;
        wait_until("more sweeps", || {
            number(&self.row("image"), "sweep") >= last
        });
    }
}

#[track_caller]
pub fn number(row: &Value, column: &str) -> i64 {
    row[column]
        .as_i64()
        .unwrap_or_else(|| panic!("no {column} in {row}"))
}
