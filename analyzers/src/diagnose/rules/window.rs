//! What a port has counted lately, for the rules that judge a sliding window.

use jiff::{SignedDuration, Timestamp};
use model::tables::phy::PhyRow;
use serde::{Deserialize, Serialize};

use super::Context;

/// Counts that come within this part of the shortest window share a bucket, which bounds the memory.
const BUCKETS_IN_A_WINDOW: i32 = 24;
/// However long the longest window is beside the shortest, it has no more buckets than this.
const MOST_BUCKETS: i32 = 256;

/// What was counted in some sweeps close together.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Bucket<T> {
    /// When the interval of its first sweep began.
    pub from: Timestamp,
    /// The start of its first sweep.
    pub first: Timestamp,
    /// The start of its last sweep.
    pub last: Timestamp,
    pub counts: T,
}

/// Oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Window<T>(Vec<Bucket<T>>);

impl<T: Default> Window<T> {
    /// The counts to which the port's deltas in this image are to be added.
    pub fn current(&mut self, context: &Context<'_>, row: usize) -> &mut T {
        let now = context.now;
        let from = context.interval_start(row);
        // After a crash the first deltas reach back to the store's last commit, and so repeat some counts.
        if now.index == 1 {
            let repeated = from.checked_add(now.period() / 2).unwrap_or(from);
            self.0.retain(|bucket| bucket.first <= repeated);
        }
        self.bucket(context, from)
    }

    /// The counts to which those of a new reading of link quality are to be added.
    pub fn of_reading(&mut self, context: &Context<'_>, reading: &PhyRow) -> &mut T {
        self.bucket(context, context.now.before(reading.interval()))
    }

    fn bucket(&mut self, context: &Context<'_>, from: Timestamp) -> &mut T {
        let Context { now, settings, .. } = *context;
        let length =
            (settings.short_window / BUCKETS_IN_A_WINDOW).max(settings.long_window / MOST_BUCKETS);
        let is_current = |bucket: &Bucket<T>| now.time.duration_since(bucket.first).abs() < length;
        if !self.0.last().is_some_and(is_current) {
            self.0.push(Bucket {
                from,
                first: now.time,
                last: now.time,
                counts: T::default(),
            });
        }
        let bucket = self.0.last_mut().expect("one was just added");
        bucket.last = now.time;
        &mut bucket.counts
    }
}

impl<T> Window<T> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn drop_before(&mut self, time: Timestamp) {
        self.0.retain(|bucket| bucket.last > time);
    }

    /// The buckets of the `length` that ends now.
    pub fn within(&self, context: &Context<'_>, length: SignedDuration) -> &[Bucket<T>] {
        let start = context.now.before(length);
        &self.0[self.0.partition_point(|bucket| bucket.last <= start)..]
    }
}

/// The seconds from the first of `buckets` to the last.
pub(super) fn seconds<T>(buckets: &[Bucket<T>]) -> f64 {
    let ends = buckets.first().zip(buckets.last());
    ends.map_or(0.0, |(first, last)| {
        last.last.duration_since(first.from).as_secs_f64()
    })
}

/// The start of the newest buckets that reach `limit` between them, if any do.
pub(super) fn reached<T>(
    buckets: &[Bucket<T>],
    limit: f64,
    count: impl Fn(&T) -> i64,
) -> Option<Timestamp> {
    let mut sum = 0.0;
    let earliest = buckets.iter().rev().find(|bucket| {
        sum += count(&bucket.counts) as f64;
        sum >= limit
    });
    earliest.map(|bucket| bucket.first)
}
