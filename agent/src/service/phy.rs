//! Runs the collector of link quality while this agent sweeps, and takes its rows off the sweep's thread.

use std::time::{Duration, Instant};

use analyzers::phy::SharedLatest;
use crossbeam_channel::{Sender, TrySendError};
use model::tables::phy::PhyRows;
use store::Tables;

use super::outputs::Outputs;
use super::worker::Worker;
use super::{Config, Error};
use crate::phy::{PhyCollector, Scope};
use crate::sweep::Sweeper;

/// The sweeps whose rows may wait.
const QUEUE: usize = 256;
const FLUSH_WAIT: Duration = Duration::from_secs(10);

/// Each port's newest rows, whether this agent reads them or its primary. They are kept only if the API or
/// the metrics could show them.
pub(super) fn keep_latest(config: &Config, tables: &Tables) -> SharedLatest {
    let latest = SharedLatest::default();
    if config.api.is_some() || config.otlp.is_some() {
        let kept = latest.clone();
        tables.listen(move |rows| kept.add(rows.table, &rows.batch));
    }
    latest
}

pub(super) struct PhyFeed {
    /// `None` ends the thread.
    sender: Sender<Option<PhyRows>>,
    worker: Worker,
}

impl PhyFeed {
    /// Call it before the sweep's thread is pinned. `None` if link quality is not wanted.
    pub fn start(
        config: &Config,
        sweeper: &mut Sweeper,
        outputs: &Outputs<'_>,
    ) -> Result<Option<PhyFeed>, Error> {
        if config.phy.scope == Scope::Off {
            return Ok(None);
        }
        let (sender, receiver) = crossbeam_channel::bounded::<Option<PhyRows>>(QUEUE);
        let tables = outputs.tables.clone();
        let watcher = outputs.watcher.clone();
        let worker = Worker::spawn("phy", move || {
            while let Ok(Some(rows)) = receiver.recv() {
                for (table, batch) in rows.to_batches() {
                    tables
                        .append(table, batch)
                        .expect("the rows are of their table");
                }
                watcher.add_phy(rows);
            }
            Ok(())
        })?;
        let queue = sender.clone();
        let mut dropped = 0u64;
        let deliver = move |rows| {
            if let Err(TrySendError::Full(_)) = queue.try_send(Some(rows)) {
                dropped += 1;
                if dropped.is_power_of_two() {
                    tracing::warn!(
                        "the link quality of {dropped} sweep(s) came too fast to be kept"
                    );
                }
            }
        };
        let collector = PhyCollector::new(config.phy.clone(), &config.sweep, deliver);
        sweeper.add_collector(Box::new(collector));
        Ok(Some(PhyFeed { sender, worker }))
    }

    /// Waits until the tables have every row.
    pub fn finish(self, sweeper: &mut Sweeper) -> Result<(), Error> {
        sweeper.stop_collectors();
        let deadline = Instant::now() + FLUSH_WAIT;
        _ = self.sender.send_deadline(None, deadline);
        self.worker.wait(deadline)
    }
}
