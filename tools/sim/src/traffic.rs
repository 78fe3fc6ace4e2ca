//! What each port has sent, as a closed formula of time. A port's receive counters are its peer's
//! transmit counters, so the two ends of a link cannot disagree.

use crate::random::{fraction, hash};
use crate::topology::PortId;

/// A port's pace changes every 2^31 ns, about two seconds.
const STEP_BITS: u32 = 31;
/// Keeps rounding from carrying a full link past its line rate.
const MAX_LEVEL: f64 = 0.999;

/// The traffic of a fabric that has no flows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Load {
    /// The mean share of the line rate, among the ports that are not idle.
    pub level: f64,
    /// The share of the links that carry nothing.
    pub idle: f64,
    pub is_uneven: bool,
}

impl Default for Load {
    fn default() -> Load {
        Load {
            level: 0.3,
            idle: 0.0,
            is_uneven: false,
        }
    }
}

impl Load {
    /// An even load is between a third and five thirds of the level. An uneven one is spread evenly over
    /// the logarithms of a range whose top is a thousand times its bottom.
    pub fn level_of(&self, seed: u64, port: PortId, peer: PortId) -> f64 {
        const RANGE: f64 = 1000.0;
        let link = port.0.min(peer.0);
        if fraction(!seed, link.into()) < self.idle {
            return 0.0;
        }
        let chance = fraction(seed, port.0.into());
        if self.is_uneven {
            return self.level * RANGE.powf(chance) * RANGE.ln() / (RANGE - 1.0);
        }
        let spread = (self.level * 2.0 / 3.0).min(1.0 - self.level);
        self.level + spread * (2.0 * chance - 1.0)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sent {
    pub words: u64,
    pub packets: u64,
    pub multicast_packets: u64,
}

pub(crate) struct Traffic {
    paces: Vec<Pace>,
    /// Apart from `paces`, which every reading touches.
    demands: Vec<Demand>,
    /// Empty until a port is given a steady pace.
    waits: Vec<Wait>,
    seed: u64,
    word_bytes: u8,
}

#[derive(Clone, Copy, Default)]
struct Wait {
    /// What had been counted at `since_ns`.
    ticks: u64,
    since_ns: u64,
    ticks_per_ns: f64,
}

#[derive(Clone, Copy)]
struct Demand {
    level: f64,
    bytes_per_second: u64,
}

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Pace {
    /// What had been sent when the warped clock read `since`.
    words: u64,
    since: u64,
    /// A fixed-point number with 32 fractional bits.
    words_per_ns: u64,
    /// How far the pace strays from its mean, with 32 fractional bits.
    swing: u32,
    key: u32,
}

impl Pace {
    /// A clock that runs fast or slow by up to `swing`, and never backwards: the time plus a line
    /// through random points, one for each step.
    #[inline]
    fn warp(&self, now_ns: u64) -> u64 {
        let shifted = now_ns + u64::from(self.key);
        let step = shifted >> STEP_BITS;
        let within = shifted & ((1 << STEP_BITS) - 1);
        let point = |step| {
            ((hash(self.key.into(), step) >> (64 - STEP_BITS)) * u64::from(self.swing)) >> 32
        };
        now_ns
            + ((point(step) * ((1 << STEP_BITS) - within) + point(step + 1) * within) >> STEP_BITS)
    }

    #[inline]
    fn words_at(&self, now_ns: u64) -> u64 {
        let elapsed = self.warp(now_ns) - self.since;
        self.words + ((u128::from(elapsed) * u128::from(self.words_per_ns)) >> 32) as u64
    }
}

impl Traffic {
    /// Idle ports, each of which will send at its share of the line rate in `levels`.
    pub fn new(levels: impl Iterator<Item = f64>, seed: u64, word_bytes: u8) -> Traffic {
        let demand = |level| Demand {
            level,
            bytes_per_second: 0,
        };
        let demands: Vec<Demand> = levels.map(demand).collect();
        let pace = |port| Pace {
            key: hash(seed, port) as u32,
            ..Pace::default()
        };
        let paces = (0..demands.len() as u64).map(pace).collect();
        Traffic {
            paces,
            demands,
            waits: Vec::new(),
            seed,
            word_bytes,
        }
    }

    /// Gives a port a past in which it sent between half of `most_words` and all of them.
    pub fn backdate(&mut self, port: PortId, most_words: u64) {
        self.paces[port].words = most_words - hash(!self.seed, port.0.into()) % (most_words / 2);
    }

    /// What the link can carry from now on: 0 unless it is active.
    pub fn set_capacity(&mut self, now_ns: u64, port: PortId, bytes_per_second: u64) {
        self.demands[port].bytes_per_second = bytes_per_second;
        self.repace(now_ns, port);
    }

    pub fn set_level(&mut self, now_ns: u64, port: PortId, level: f64) {
        self.demands[port].level = level;
        self.repace(now_ns, port);
    }

    /// Sets a level and a rate of waiting. From now on no port's pace varies by itself.
    pub fn set_steady(&mut self, now_ns: u64, port: PortId, level: f64, ticks_per_second: f64) {
        self.waits.resize(self.paces.len(), Wait::default());
        let ticks = self.waited(now_ns, port);
        self.waits[port] = Wait {
            ticks,
            since_ns: now_ns,
            ticks_per_ns: ticks_per_second / 1e9,
        };
        self.set_level(now_ns, port, level);
    }

    #[inline]
    pub fn waited(&self, now_ns: u64, port: PortId) -> u64 {
        let ticks =
            |wait: &Wait| wait.ticks + (wait.ticks_per_ns * (now_ns - wait.since_ns) as f64) as u64;
        self.waits.get(port.0 as usize).map_or(0, ticks)
    }

    fn repace(&mut self, now_ns: u64, port: PortId) {
        const ONE: f64 = (1u64 << 32) as f64;
        let pace = &mut self.paces[port];
        let demand = self.demands[port];
        let level = demand.level.clamp(0.0, MAX_LEVEL);
        if pace.words_per_ns != 0 {
            pace.words = pace.words_at(now_ns);
        }
        pace.words_per_ns =
            (level * demand.bytes_per_second as f64 / f64::from(self.word_bytes) / 1e9 * ONE)
                as u64;
        let widest_swing = if self.waits.is_empty() { 0.5 } else { 0.0 };
        pace.swing = ((MAX_LEVEL / level - 1.0).min(widest_swing) * ONE) as u32;
        pace.since = pace.warp(now_ns);
    }

    /// `now_ns` is not before the port's last change.
    #[inline]
    pub fn sent(&self, now_ns: u64, port: PortId) -> Sent {
        let pace = &self.paces[port];
        let words = if pace.words_per_ns == 0 {
            pace.words
        } else {
            pace.words_at(now_ns)
        };
        // Packets of 256 to 1,024 words, as a multiplication because a division would dominate a reading.
        let packets_per_word = u128::from(256 + pace.key % 768);
        let packets = ((u128::from(words) * packets_per_word) >> 18) as u64;
        Sent {
            words,
            packets,
            multicast_packets: packets >> 12,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_uneven_load_keeps_its_mean_and_leaves_both_ends_of_a_link_idle() {
        let load = Load {
            level: 0.1,
            idle: 0.3,
            is_uneven: true,
        };
        let level = |port: u32| load.level_of(7, PortId(port), PortId(port ^ 1));
        let busy = Vec::from_iter((0..100_000).map(level).filter(|&level| level > 0.0));
        assert!((69_000..71_000).contains(&busy.len()), "{}", busy.len());
        let mean = busy.iter().sum::<f64>() / busy.len() as f64;
        assert!((mean - 0.1).abs() < 0.003, "{mean}");
        assert!(busy.iter().any(|&level| level < 0.001) && busy.iter().any(|&level| level > 0.6));
        assert!((0..1000).all(|port| (level(port) == 0.0) == (level(port ^ 1) == 0.0)));
    }

    #[test]
    fn the_pace_varies_around_its_level_and_stays_under_the_line_rate() {
        const CAPACITY: u64 = 25_000_000_000;
        for level in [0.01, 0.3, 0.8, 1.0] {
            let mut traffic = Traffic::new([0.3].into_iter(), 7, 4);
            let port = PortId(0);
            traffic.set_capacity(0, port, CAPACITY);
            traffic.set_level(0, port, level);
            let bytes = |tenth: u64| traffic.sent(tenth * 100_000_000, port).words * 4;
            let shares: Vec<f64> = (0..6000)
                .map(|at| (bytes(at + 1) - bytes(at)) as f64 * 10.0 / CAPACITY as f64)
                .collect();
            let mean = shares.iter().sum::<f64>() / 6000.0;
            let peak = shares.iter().copied().fold(0.0, f64::max);
            assert!((mean / level - 1.0).abs() < 0.01, "{level}: {mean}");
            assert!(
                peak <= 1.0 && (level == 1.0 || peak > level * 1.1),
                "{level}: {peak}"
            );
        }
    }
}
