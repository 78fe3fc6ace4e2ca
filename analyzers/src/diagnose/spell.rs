//! How long a state has held.

use std::collections::HashMap;
use std::hash::Hash;

use jiff::{SignedDuration, Timestamp};

/// A state is more than a blip once it has held for this many images in a row,
pub(super) const LASTING_IMAGES: u64 = 3;
/// or for this long, as it may in one rollup.
pub(super) const LASTING_SECONDS: f64 = 120.0;
/// A state that often passes by itself needs this many images, or [`LASTING_SECONDS`].
const PERSISTENT_IMAGES: u64 = 10;

/// An image's place among those that the detector has taken.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment {
    /// From 1.
    pub index: u64,
    pub time: Timestamp,
    pub seconds: f64,
}

impl Moment {
    pub fn before(self, length: SignedDuration) -> Timestamp {
        self.time.checked_sub(length).unwrap_or(Timestamp::MIN)
    }

    pub fn period(self) -> SignedDuration {
        SignedDuration::from_secs_f64(self.seconds)
    }
}

/// The images in a row in which something was seen.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spell {
    pub since: Timestamp,
    pub seconds: f64,
    images: u64,
    last_index: u64,
}

impl Spell {
    pub fn extend(&mut self, now: Moment) {
        if self.images == 0 {
            self.since = now.time;
        }
        if self.last_index != now.index {
            self.last_index = now.index;
            self.images += 1;
            self.seconds += now.seconds;
        }
    }

    pub fn has_lasted(&self) -> bool {
        self.images >= LASTING_IMAGES || self.seconds >= LASTING_SECONDS
    }

    pub fn has_persisted(&self) -> bool {
        self.images >= PERSISTENT_IMAGES || self.seconds >= LASTING_SECONDS
    }

    pub fn includes(&self, now: Moment) -> bool {
        self.last_index == now.index
    }
}

/// A spell for each key.
pub(super) struct Spells<K>(HashMap<K, Spell>);

impl<K> Default for Spells<K> {
    fn default() -> Self {
        Spells(HashMap::new())
    }
}

impl<K: Hash + Eq> Spells<K> {
    pub fn extend(&mut self, key: K, now: Moment) -> Spell {
        let spell = self.0.entry(key).or_default();
        spell.extend(now);
        *spell
    }

    /// Ends the spells that were not extended in this image.
    pub fn end_others(&mut self, now: Moment) {
        self.0.retain(|_, spell| spell.includes(now));
    }

    pub fn get(&self, key: &K) -> Option<Spell> {
        self.0.get(key).copied()
    }

    pub fn forget(&mut self, key: &K) {
        self.0.remove(key);
    }
}
