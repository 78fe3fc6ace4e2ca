//! A sweep as the hardware gave it, and as a running agent has it.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::{
    Groups, Image, Readings, Restart, Samples, ScoreCache, Scores, Scoring, SweepInfo, Topology,
};

/// One sweep before any difference is taken. A [`crate::Ledger`] turns it into a [`LiveImage`].
#[derive(Clone, Debug)]
pub struct RawSweep {
    pub info: SweepInfo,
    pub topology: Arc<Topology>,
    pub scoring: Scoring,
    pub readings: Arc<Readings>,
    /// The counters that started again since the sweep before. The readings alone may not show them.
    pub restarts: Vec<Restart>,
}

/// An [`Image`], to which it dereferences, with the raw values that it was made from. An image that is read
/// from a store lacks those.
#[derive(Clone, Debug)]
pub struct LiveImage {
    image: Image,
    pub readings: Arc<Readings>,
    /// The clears behind `samples.cleared`, for ledgers that follow this image.
    pub restarts: Vec<Restart>,
    /// Shared between clones until one of them changes its image.
    scores: Arc<ScoreCache>,
}

impl LiveImage {
    /// `samples` are what a ledger made of the sweep's readings.
    pub fn new(sweep: RawSweep, groups: Arc<Groups>, samples: Samples) -> LiveImage {
        LiveImage {
            image: Image {
                info: sweep.info,
                topology: sweep.topology,
                groups,
                scoring: sweep.scoring,
                samples,
            },
            readings: sweep.readings,
            restarts: sweep.restarts,
            scores: Arc::default(),
        }
    }

    pub fn raw(&self) -> RawSweep {
        RawSweep {
            info: self.info.clone(),
            topology: Arc::clone(&self.topology),
            scoring: self.scoring,
            readings: Arc::clone(&self.readings),
            restarts: self.restarts.clone(),
        }
    }

    pub fn scores(&self) -> Scores<'_> {
        self.scores.of(&self.image)
    }

    pub fn into_image(self) -> Image {
        self.image
    }
}

impl Deref for LiveImage {
    type Target = Image;

    fn deref(&self) -> &Image {
        &self.image
    }
}

impl DerefMut for LiveImage {
    fn deref_mut(&mut self) -> &mut Image {
        self.scores = Arc::default();
        &mut self.image
    }
}

impl AsRef<Image> for LiveImage {
    fn as_ref(&self) -> &Image {
        &self.image
    }
}

impl AsRef<Image> for Image {
    fn as_ref(&self) -> &Image {
        self
    }
}
