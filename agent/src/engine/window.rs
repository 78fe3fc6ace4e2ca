//! The window's answer to loss: sustained loss halves it, isolated loss does not, and it grows back.
//!
//! Only timeouts of devices that are alive are loss. Dead ones say nothing about the load.

use crate::Nanos;

/// Losses are counted by the round in which they were sent, as timeouts arrive late and in bunches.
const ROUND_SENDS: u32 = 256;
/// A round with this many losses, about 5%, is lossy.
const LOSSY: u16 = 13;
/// The rounds remembered: more than are sent in one timeout at any real rate.
const ROUNDS: usize = 4096;
const SMALLEST: usize = 16;

pub(super) struct Window {
    size: usize,
    largest: usize,
    sends: u32,
    losses: Vec<u16>,
    /// Earlier rounds were sent under a larger window, so their losses do not halve it again.
    first_round_since_cut: u32,
    /// How long the window does not grow after a lossy round, since timeouts arrive late.
    growth_pause: Nanos,
    /// When it may grow again.
    grows_from: Nanos,
}

impl Window {
    pub(super) fn new(largest: usize, growth_pause: Nanos) -> Window {
        Window {
            size: largest,
            largest,
            sends: 0,
            losses: vec![0; ROUNDS],
            first_round_since_cut: 0,
            growth_pause,
            grows_from: 0,
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// Counts a send, and returns its round.
    #[inline]
    pub(super) fn sent(&mut self, now: Nanos) -> u32 {
        self.sends = self.sends.wrapping_add(1);
        let round = self.sends / ROUND_SENDS;
        if self.sends.is_multiple_of(ROUND_SENDS) {
            self.losses[round as usize % ROUNDS] = 0;
            self.first_round_since_cut = self.first_round_since_cut.min(round);
            if now >= self.grows_from {
                self.size = (self.size + self.size.div_ceil(8)).min(self.largest);
            }
        }
        round
    }

    pub(super) fn lost(&mut self, now: Nanos, round: u32) {
        let at = |round: u32| round as usize % ROUNDS;
        self.losses[at(round)] += 1;
        if self.losses[at(round)] != LOSSY {
            return;
        }
        self.grows_from = now + self.growth_pause;
        if round > self.first_round_since_cut && self.losses[at(round - 1)] >= LOSSY {
            self.size = (self.size / 2).max(SMALLEST.min(self.largest));
            self.first_round_since_cut = self.sends / ROUND_SENDS;
        }
    }
}
