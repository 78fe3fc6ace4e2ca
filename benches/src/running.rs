//! An agent on the simulator, with a store and the API.

use std::time::Duration;

use rig::Process;
use serde_json::Value;
use tempfile::TempDir;

use crate::measure::{first_row, madsweep, scratch, start};

pub struct Agent {
    pub process: Process,
    pub url: String,
    /// The store is `store` in it.
    pub dir: TempDir,
}

impl Agent {
    pub fn start(fabric: &str, flags: &str) -> Agent {
        let dir = scratch();
        let flags = format!(
            "run --fabric sim:{fabric} {flags} --listen 127.0.0.1:0 --token-file token --store store"
        );
        let (process, line) = start(madsweep(&flags).current_dir(&dir), "listening on");
        Agent {
            process,
            url: line.rsplit(' ').next().unwrap().to_owned(),
            dir,
        }
    }

    pub fn get(&self, route: &str) -> Option<Value> {
        let text = ureq::get(format!("{}/api/v1/pa/{route}", self.url))
            .call()
            .ok()?
            .body_mut()
            .read_to_string()
            .ok()?;
        Some(first_row(&text))
    }

    /// Waits for a sweep with this id or a later one, and returns its id.
    pub fn reach(&self, sweep: u64) -> u64 {
        loop {
            match self.get("groups").and_then(|row| row["sweep"].as_u64()) {
                Some(newest) if newest >= sweep => return newest,
                _ => std::thread::sleep(Duration::from_millis(50)),
            }
        }
    }
}
