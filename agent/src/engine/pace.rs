//! A rate limit.

use crate::{Nanos, SECOND};

/// Allows `rate` sends a second, and saves up at most `burst`'s worth of those not used.
#[derive(Clone, Debug)]
pub struct Pace {
    spacing: Nanos,
    burst: Nanos,
    /// When the next send would be due if none were saved up.
    due: Nanos,
}

impl Pace {
    pub fn new(rate: u32, burst: Nanos) -> Pace {
        Pace {
            spacing: SECOND.div_ceil(rate.max(1).into()),
            burst,
            due: 0,
        }
    }

    fn earliest(&self, now: Nanos) -> Nanos {
        self.due.max(now.saturating_sub(self.burst))
    }

    pub fn available(&self, now: Nanos) -> usize {
        now.checked_sub(self.earliest(now))
            .map_or(0, |saved| (saved / self.spacing) as usize + 1)
    }

    pub fn spend(&mut self, now: Nanos, sends: usize) {
        self.due = self.earliest(now) + sends as Nanos * self.spacing;
    }

    /// When to come back for more: a little late, so that one wake-up sends several.
    pub fn next_at(&self) -> Nanos {
        self.due + self.burst / 4
    }
}
