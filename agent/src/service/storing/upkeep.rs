//! Runs the store's compaction, rollups and retention beside the sweep.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use store::{Policy, StoreError};

use crate::service::Config;
use crate::service::periodic::PeriodicTask;

const PERIOD: Duration = Duration::from_secs(300);

struct Upkeep {
    dir: PathBuf,
    fabric: String,
    policy: Policy,
    /// The store has been told of the time that this agent ran until then.
    counted_until: Instant,
}

/// The work runs at a low priority.
pub(in crate::service) fn spawn(config: &Config) -> io::Result<PeriodicTask> {
    let mut upkeep = Upkeep {
        dir: config.store.clone().unwrap_or_default(),
        fabric: config.name.clone(),
        policy: config.policy.clone(),
        counted_until: Instant::now(),
    };
    PeriodicTask::spawn("upkeep", PERIOD, move |stop| {
        let _ = rustix::process::setpriority_process(None, 19);
        upkeep.run(stop)
    })
}

impl Upkeep {
    /// The error has the warnings, which are logged when they change.
    fn run(&mut self, stop: &AtomicBool) -> Result<(), String> {
        let begun = Instant::now();
        let ran = begun - self.counted_until;
        let result = store::maintain_as_agent(
            &self.dir,
            &self.fabric,
            &self.policy,
            Timestamp::now(),
            ran,
            stop,
        );
        if let Err(error @ StoreError::Busy { .. }) = result {
            tracing::info!("the store's upkeep is put off: {error}");
            return Ok(());
        }
        self.counted_until = begun;
        let done = result.map_err(|error| format!("the store's upkeep failed: {error}"))?;
        let mut warnings = done.unconfigured;
        warnings.extend(done.damaged.first().map(StoreError::to_string));
        if done.held_back {
            warnings.push(
                "some history is past its age limit and goes gradually, since the clock jumped or no agent \
                 ran for a while; if the clock is right, `madsweep store compact` with the same limits \
                 deletes it now"
                    .to_owned(),
            );
        }
        if warnings.is_empty() {
            Ok(())
        } else {
            Err(warnings.join(". Also, "))
        }
    }
}

/// An agent that always stops before its second upkeep would otherwise never earn a deletion.
impl Drop for Upkeep {
    fn drop(&mut self) {
        let ran = self.counted_until.elapsed();
        if let Err(error) = store::record_run(&self.dir, &self.fabric, Timestamp::now(), ran) {
            tracing::debug!("{error}");
        }
    }
}
