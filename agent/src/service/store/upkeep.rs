//! Runs the store's compaction, rollups and retention beside the sweep.

use std::io;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use exporters::store;
use jiff::Timestamp;
use rustix::thread::{sched_getaffinity, sched_setaffinity};

use crate::service::Config;
use crate::service::chore::Chore;

const PERIOD: Duration = Duration::from_secs(300);

pub(in crate::service) fn spawn(config: &Config, cpu: usize) -> io::Result<Chore> {
    Chore::spawn("upkeep", PERIOD, upkeep(config, cpu))
}

/// Compaction, rollups and retention, at a low priority and on any CPU but the sweep's.
fn upkeep(config: &Config, cpu: usize) -> impl FnMut(&AtomicBool) -> Result<(), String> + use<> {
    let (dir, name, policy) =
        (config.store.clone().unwrap_or_default(), config.name.clone(), config.policy.clone());
    move |stop| {
        // With only one CPU this is refused, and the priority has to do.
        let _ = sched_getaffinity(None).and_then(|mut cpus| {
            cpus.unset(cpu);
            sched_setaffinity(None, &cpus)
        });
        let _ = rustix::process::setpriority_process(None, 19);
        match store::maintain(&dir, &name, &policy, Timestamp::now(), stop) {
            Ok(done) => done.damaged.first().map_or(Ok(()), |error| Err(error.to_string())),
            Err(error) => Err(format!("the store's upkeep failed: {error}")),
        }
    }
}
