//! What the sweep's thread hands to the others.

use std::sync::{Arc, LazyLock, OnceLock};

use analyzers::Definitions;
use model::{Groups, LiveImage, RawSweep, Samples, Topology};

use crate::discovery::TableSnapshot;

type Resolve = Box<dyn FnOnce() -> Arc<Groups> + Send>;

/// The groups of one topology under one config. They are resolved by the first thread that asks for them,
/// which is never the sweep's: its work must not grow with the config.
#[derive(Clone)]
pub struct LazyGroups(Arc<LazyLock<Arc<Groups>, Resolve>>);

impl LazyGroups {
    pub fn new(
        definitions: Definitions,
        topology: Arc<Topology>,
        tables: TableSnapshot,
    ) -> LazyGroups {
        let resolve = move || Arc::new(definitions.resolve(&topology, &tables));
        LazyGroups(Arc::new(LazyLock::new(Box::new(resolve))))
    }

    pub fn is_resolved(&self) -> bool {
        LazyLock::get(&self.0).is_some()
    }

    fn get(&self) -> Arc<Groups> {
        Arc::clone(LazyLock::force(&self.0))
    }
}

impl Default for LazyGroups {
    fn default() -> LazyGroups {
        LazyGroups::new(
            Definitions::default(),
            Arc::default(),
            TableSnapshot::default(),
        )
    }
}

/// A raw sweep, with the deltas that the sweeper took to confirm its devices.
pub struct FinishedSweep {
    pub raw: RawSweep,
    pub samples: Samples,
    pub groups: LazyGroups,
    image: OnceLock<Arc<LiveImage>>,
}

impl FinishedSweep {
    pub fn new(raw: RawSweep, samples: Samples, groups: LazyGroups) -> FinishedSweep {
        FinishedSweep {
            raw,
            samples,
            groups,
            image: OnceLock::new(),
        }
    }

    /// The one image that every consumer shares. This may resolve the groups, or wait for a thread that does.
    pub fn image(&self) -> Arc<LiveImage> {
        let build =
            || LiveImage::new(self.raw.clone(), self.groups.get(), self.samples.clone()).into();
        Arc::clone(self.image.get_or_init(build))
    }

    /// As [`Self::image`], for a sweep's only consumer.
    pub fn into_image(self) -> LiveImage {
        LiveImage::new(self.raw, self.groups.get(), self.samples)
    }
}
