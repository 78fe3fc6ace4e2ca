//! The detector as a consumer of images.

use std::sync::{Arc, Mutex};

use analyzers::diagnose::Settings;
use metrics::Metrics;
use model::{Ledger, LiveImage};
use server::{Watcher, lock};

use super::Error;
use super::feed::Consumer;

pub(super) struct Detecting {
    pub watcher: Watcher,
    pub metrics: Arc<Metrics>,
    /// A reload replaces them.
    pub settings: Arc<Mutex<Settings>>,
    pub last: Option<Arc<LiveImage>>,
}

impl Consumer for Detecting {
    fn take(&mut self, image: Arc<LiveImage>) {
        // The sweep's own deltas serve unless sweeps were missed, which saves keeping a ledger.
        let last = self.last.replace(Arc::clone(&image));
        let across_gap = last
            .filter(|last| last.info.id + 1 != image.info.id)
            .map(|last| {
                let mut ledger = Ledger::default();
                ledger.follow(&last);
                ledger.follow(&image)
            });
        let settings = *lock(&self.settings);
        let image = across_gap.as_ref().unwrap_or(&image);
        self.metrics.findings(self.watcher.observe(image, settings));
    }

    fn finish(self) -> Result<(), Error> {
        self.watcher.finish();
        Ok(())
    }
}
