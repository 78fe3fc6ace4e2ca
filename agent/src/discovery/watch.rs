//! Looking at what is likely to change, long before the rolling pass would.
//!
//! All that is irregular is looked at once in each period, as far as the budget reaches. When thousands of links
//! come up at once that is too slow, and ports that never had a link are not irregular at all. So a few of
//! each kind are sampled every second, and each link that is found to have come up leads to a look at more.

use super::map::End;
use super::steps::Job;
use super::{Discovery, Urgency};
use crate::{Nanos, SECOND};

const SAMPLES_A_SECOND: usize = 8;
/// The looks that follow each find. They spread through a list if more than one in so many has changed.
const LOOKS_PER_FIND: usize = 32;
/// A shorter list cannot hide a mass change, and is not sampled.
const SHORTEST_SAMPLED: usize = 16;
/// A prime above any list's length. Stepping by it visits every entry, and far-apart ones in turn.
const STRIDE: usize = 100_000_007;

#[derive(Default)]
struct List {
    jobs: Vec<(Job, End)>,
    position: usize,
    /// How many more may be taken in this second.
    left: usize,
}

impl List {
    fn take(&mut self, count: usize) -> Vec<(Job, End)> {
        let count = count.min(self.left);
        self.left -= count;
        let next = |_| {
            self.position = (self.position + STRIDE) % self.jobs.len();
            self.jobs[self.position]
        };
        (0..count).map(next).collect()
    }
}

#[derive(Default)]
pub(super) struct Watchlist {
    irregular: List,
    /// The switch ports without a link, or a memory of one.
    unused: List,
    /// The map's version and the pass for which the lists were made.
    made_for: Option<(u64, u32)>,
    /// Both are `None` until a discovery has ended.
    watch_at: Option<Nanos>,
    sample_at: Option<Nanos>,
}

impl Watchlist {
    pub fn start(&mut self, now: Nanos) {
        self.watch_at = Some(now);
        self.sample_at = Some(now + SECOND);
    }

    /// Has the lists made again.
    pub fn invalidate(&mut self) {
        self.made_for = None;
    }

    pub fn wake_at(&self) -> Nanos {
        self.watch_at.min(self.sample_at).unwrap_or(Nanos::MAX)
    }
}

impl Discovery {
    /// Queues the looks that are due.
    pub(super) fn watch(&mut self, now: Nanos) {
        if now < self.watchlist.wake_at() {
            return;
        }
        self.update_watchlist(now);
        let mut jobs = Vec::new();
        if self.watchlist.watch_at.is_some_and(|at| now >= at) {
            self.watchlist.watch_at = Some(now + self.period);
            self.check_local();
            if self.queues[Urgency::Watch as usize].is_empty() {
                // Scattered, so that a block of links that have returned is noticed early in a long round.
                self.watchlist.irregular.left = usize::MAX;
                jobs = self
                    .watchlist
                    .irregular
                    .take(self.watchlist.irregular.jobs.len());
            }
        }
        let is_sample_due = self.watchlist.sample_at.is_some_and(|at| now >= at);
        if is_sample_due {
            self.watchlist.sample_at = Some(now + SECOND);
        }
        for list in [&mut self.watchlist.irregular, &mut self.watchlist.unused] {
            list.left = if list.jobs.len() < SHORTEST_SAMPLED {
                0
            } else {
                list.jobs.len()
            };
            if is_sample_due {
                jobs.extend(list.take(SAMPLES_A_SECOND));
            }
        }
        // Where the budget cannot even pay for the samples, they would crowd out what is irregular.
        if jobs.len() <= 2 * SAMPLES_A_SECOND
            && self.queues[Urgency::Watch as usize].len() > jobs.len()
        {
            return;
        }
        for (job, end) in jobs {
            self.queue(job, end, Urgency::Watch);
        }
    }

    fn update_watchlist(&mut self, now: Nanos) {
        let current = Some((self.map.version, self.pass));
        if std::mem::replace(&mut self.watchlist.made_for, current) == current {
            return;
        }
        let map = &self.map;
        self.watchlist.irregular.jobs =
            map.irregular(now, self.reads_pkeys, self.reads_lane_maps());
        let is_unused = |&end: &End| {
            end.port != 0
                && map.node(end).is_switch()
                && map[end].link.is_some()
                && !map.has_row(end, now)
        };
        self.watchlist.unused.jobs = map
            .ends()
            .filter(is_unused)
            .map(|end| (Job::Link, end))
            .collect();
    }

    /// A link was found to have come up, so others like it may have too.
    pub(super) fn link_came_up(&mut self, was_unused: bool) {
        let list = if was_unused {
            &mut self.watchlist.unused
        } else {
            &mut self.watchlist.irregular
        };
        for (job, end) in list.take(LOOKS_PER_FIND) {
            self.queue(job, end, Urgency::Trouble);
        }
    }
}
