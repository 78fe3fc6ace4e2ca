//! Two agents on one simulated fabric, each with a store.

use crate::common;
use common::{Running, madsweep, succeeds};
use jiff::Timestamp;
use mad_codec::Counter;
use model::Image;
use rig::wait_until;
use std::net::Ipv4Addr;
use std::process::Command;
use store::Reader;
use tempfile::TempDir;

/// Slow enough that no stall of a loaded machine looks like silence.
pub const PACE: &str = "--interval 1s";

pub struct Site {
    pub dir: TempDir,
    pub sockname: String,
    /// Agents must come back at the same address, so each site has one of its own.
    pub host: Ipv4Addr,
    _simulator: Running,
}

impl Site {
    pub fn new() -> Site {
        let dir = TempDir::new().unwrap();
        let sockname = format!("standby{}", dir.path().file_name().unwrap().display());
        let mut simulator = Running::start(&mut madsweep([
            "sim",
            "serve",
            "fat-tree:4",
            "--sockname",
            &sockname,
        ]));
        simulator.wait_for("ready");
        let host = Ipv4Addr::new(
            127,
            fastrand::u8(1..),
            fastrand::u8(..),
            fastrand::u8(1..255),
        );
        Site {
            dir,
            sockname,
            host,
            _simulator: simulator,
        }
    }

    pub fn address(&self, agent: &str) -> String {
        format!("{}:{}", self.host, if agent == "a" { 9315 } else { 9316 })
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = madsweep(words.split_whitespace());
        command
            .current_dir(&self.dir)
            .env("STATE_DIRECTORY", self.dir.path())
            .env_remove("MADSWEEP_TOKEN");
        command
    }

    pub fn run(&self, agent: &str, flags: &str) -> Command {
        let fabric = if flags.contains("--fabric") {
            String::new()
        } else {
            format!("--fabric ibsim:{}", self.sockname)
        };
        self.command(&format!(
            "run {fabric} --listen {} --read-token-file {agent}-token {flags}",
            self.address(agent)
        ))
    }

    pub fn primary(&self, flags: &str) -> Running {
        let mut agent = Running::start(&mut self.run("a", flags));
        agent.wait_for("listening on");
        agent
    }

    pub fn standby(&self, agent: &str, flags: &str) -> Running {
        let other = if agent == "a" { "b" } else { "a" };
        Running::start(&mut self.run(
            agent,
            &format!(
                "--store {agent} --standby-of {} {flags}",
                self.address(other)
            ),
        ))
    }

    /// A few quick sweeps into an agent's store.
    pub fn record(&self, agent: &str, count: u32) {
        succeeds(&mut self.run(
            agent,
            &format!("--store {agent} --interval 20ms --count {count}"),
        ));
    }

    pub fn ask(&self, agent: &str, query: &str) -> Command {
        self.command(&format!("pa {query} --agent {}", self.address(agent)))
    }

    /// The id and the epoch of an agent's newest sweep, once that is `sweep` or later.
    pub fn reaches(&self, agent: &str, sweep: u64) -> (u64, u64) {
        let mut newest = None;
        wait_until("the agent has the sweep", || {
            let output = self
                .ask(agent, "image --format json")
                .output()
                .unwrap()
                .stdout;
            let row = &serde_json::from_slice::<serde_json::Value>(&output).unwrap_or_default()[0];
            newest = row["sweep"].as_u64().zip(row["epoch"].as_u64());
            newest.is_some_and(|(id, _)| id >= sweep)
        });
        newest.unwrap()
    }

    pub fn scrape(&self, agent: &str) -> String {
        let http: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        let url = format!("http://{}/metrics", self.address(agent));
        http.get(url)
            .call()
            .unwrap()
            .body_mut()
            .read_to_string()
            .unwrap()
    }

    /// The value of a metric that has one series.
    pub fn metric(&self, agent: &str, name: &str) -> Option<u64> {
        let text = self.scrape(agent);
        let line = text
            .lines()
            .find(|line| line.starts_with(&format!("{name}{{")))?;
        line.rsplit(' ').next()?.parse().ok()
    }

    pub fn is_healthy(&self, agent: &str) -> bool {
        let http: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        http.get(format!("http://{}/healthz", self.address(agent)))
            .call()
            .is_ok()
    }

    pub fn images(&self, agent: &str) -> (Reader, Vec<Image>) {
        let reader = Reader::open(&self.dir.path().join(agent), None).unwrap();
        let images = reader
            .span(Timestamp::MIN, Timestamp::MAX)
            .map(Result::unwrap)
            .collect();
        (reader, images)
    }

    /// Each stored sweep's id and epoch.
    pub fn sweeps(&self, agent: &str) -> Vec<(u64, u64)> {
        self.images(agent)
            .1
            .iter()
            .map(|image| (image.info.id, image.info.epoch))
            .collect()
    }

    /// A run stores the raw counters of its first sweep as the fabric gave them. So after one more run, the
    /// deltas must add up to the difference between the store's two ends.
    pub fn assert_sums_intact(&self, agent: &str) {
        self.record(agent, 1);
        succeeds(&mut self.command(&format!("store verify --store {agent}")));
        let (reader, images) = self.images(agent);
        assert!(images.is_sorted_by(|a, b| a.info.id < b.info.id && a.info.epoch <= b.info.epoch));
        let [first, last] = [0, images.len() - 1].map(|at| reader.readings(&images[at]).unwrap());
        assert_eq!(first.ports.len(), 96);
        for row in 0..96 {
            let words = last.get(row, Counter::XmitBytes).unwrap()
                - first.get(row, Counter::XmitBytes).unwrap();
            let stored: i64 = images
                .iter()
                .filter_map(|image| image.samples.delta(row, Counter::XmitBytes))
                .sum();
            assert!(
                words > 0 && stored as u64 == 4 * words,
                "row {row} of {agent}: {stored} for {words} words"
            );
        }
    }
}
