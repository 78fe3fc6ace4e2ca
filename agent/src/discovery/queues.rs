//! Which step leaves next, within the SMP window and the budget.
//!
//! Two things keep a mass failure from holding everything up. Urgent work that piles up is done without
//! regard to the budget, as in a discovery. And questions that will probably time out get only a few
//! slots, since each holds its slot a thousand times as long as one that is answered.

use mad_codec::Lid;

use super::map::End;
use super::steps::{Job, Question, Step};
use super::{Discovery, Ticket, Urgency};
use crate::Nanos;
use crate::engine::{Engine, QueuePair, SilenceRule, Token};

/// So many urgent jobs at once, or ports on new switches, are a mass change. The default budget has about
/// this much saved up.
const MASS_CHANGE: usize = 128;
/// A sweep stops waiting for confirmations once so many have gone unanswered.
const MAX_UNANSWERED: u8 = 16;

/// Where the next step comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Queue(Urgency),
    Deferred,
}

const BACKGROUND: [Source; 3] = [
    Source::Queue(Urgency::Rolling),
    Source::Queue(Urgency::Watch),
    Source::Deferred,
];

/// Fewer than the background's share of the window, so that one slot is left for what will be answered.
fn slots_for_silence(window: usize) -> usize {
    (window.div_ceil(2) - 1).max(1)
}

impl Discovery {
    /// Lifts the budget until the urgent work is done.
    pub fn lift_budget(&mut self) {
        self.budget_lifted = true;
        self.unanswered_left = MAX_UNANSWERED;
        if let Some(sa_discovery) = &mut self.sa_discovery {
            sa_discovery.cut_rest_short();
        }
    }

    /// Whether readings wait for confirmations that are coming as fast as the window allows.
    pub fn is_confirming_in_bulk(&self) -> bool {
        self.budget_lifted && self.unanswered_left > 0 && !self.has_done(Urgency::Held)
    }

    /// Whether every job up to this urgency has ended.
    pub fn has_done(&self, urgency: Urgency) -> bool {
        let idle = |queue: usize| self.queues[queue].is_empty() && self.out_counts[queue] == 0;
        (0..=urgency as usize).all(idle)
            && self
                .sa_discovery
                .as_ref()
                .is_none_or(|sa_discovery| sa_discovery.has_done(urgency))
    }

    pub(super) fn queue(&mut self, job: Job, end: End, urgency: Urgency) {
        let step = Step::start(job, end, urgency);
        if let Some(sa_discovery) = &mut self.sa_discovery {
            match job {
                Job::Confirm if urgency <= Urgency::Trouble && !self.map.is_local(end) => {
                    sa_discovery.confirm(end)
                }
                _ => sa_discovery.wanted = sa_discovery.wanted.min(urgency),
            }
        } else if self.map[end].queued & step.queue_bit() == 0 {
            self.map[end].queued |= step.queue_bit();
            self.queues[urgency as usize].push_back(step);
        }
    }

    /// Submits the steps that the window and the budget allow.
    pub fn feed<T: Token + From<Ticket>>(&mut self, engine: &mut Engine<T>, now: Nanos) {
        if let Some(sa_discovery) = &mut self.sa_discovery {
            sa_discovery.attend(&mut self.map, now);
            self.discovering &= !sa_discovery.has_done(Urgency::Trouble);
        } else {
            self.feed_smps(engine, now);
        }
        if self.has_done(Urgency::Trouble) {
            self.budget_lifted = false;
            self.new_ports = 0;
        }
    }

    fn feed_smps<T: Token + From<Ticket>>(&mut self, engine: &mut Engine<T>, now: Nanos) {
        self.pay_for_retries(engine.tally(QueuePair::Smp).timed_out, now);
        if !self.discovering {
            self.watch(now);
        }
        let backlog = self.queues[Urgency::Held as usize].len()
            + self.queues[Urgency::Trouble as usize].len();
        if backlog.max(self.new_ports) >= MASS_CHANGE && !self.budget_lifted {
            self.lift_budget();
        }

        let window = engine.limits().smp_window;
        while let Some(source) = self.next_source(window, now) {
            let queue = match source {
                Source::Queue(urgency) => &mut self.queues[urgency as usize],
                Source::Deferred => &mut self.deferred,
            };
            let Some(step) = queue.pop_front() else { break };
            let Some(step) = self.prepare(step, now) else {
                continue;
            };
            if self.silent_out >= slots_for_silence(window) && self.postpone(step) {
                continue;
            }
            if !(self.discovering || self.budget_lifted && step.urgency <= Urgency::Trouble) {
                self.budget.spend(now, 1);
                self.background
                    .spend(now, usize::from(step.urgency >= Urgency::Watch));
            }
            self.submit(engine, step);
        }

        if self.discovering && self.has_done(Urgency::Rolling) {
            self.discovering = false;
            self.watchlist.start(now);
            self.next_pass_at = now + self.period;
            self.map.reroute(now);
        }
    }

    fn pay_for_retries(&mut self, timeouts: u64, now: Nanos) {
        let unpaid = (timeouts - std::mem::replace(&mut self.retries_paid, timeouts)) as usize;
        if unpaid > 0 && !self.discovering && !self.budget_lifted {
            self.budget.spend(now, unpaid);
            self.background.spend(now, unpaid);
        }
    }

    /// Puts a step off if it will probably time out and can wait. Says whether it did.
    fn postpone(&mut self, step: Step) -> bool {
        if self.discovering || step.deferred || self.attempts(&step).is_none() {
            return false;
        }
        match (step.urgency, step.job) {
            (Urgency::Rolling, _) => {
                self.queues[Urgency::Rolling as usize].push_front(step);
                self.rolling_waits = true;
            }
            (Urgency::Held, _) | (_, Job::Survey) => return false,
            // A switch whose PMA is silent too is hardly alive, and other links to it are being tried.
            (_, Job::Approach)
                if self.map[step.subject]
                    .peer
                    .is_some_and(|to| self.map.is_pma_silent(to)) => {}
            _ => {
                let again = Step {
                    deferred: true,
                    ..Step::start(step.job, step.subject, Urgency::Watch)
                };
                if self.map[again.end].queued & again.queue_bit() == 0 {
                    self.map[again.end].queued |= again.queue_bit();
                    self.deferred.push_back(again);
                }
            }
        }
        true
    }

    fn next_source(&mut self, window: usize, now: Nanos) -> Option<Source> {
        let out: usize = self.out_counts.iter().sum();
        let unbudgeted = self.discovering || self.budget_lifted;
        // Without a budget a second window is kept queued, as some of it waits for a busy switch.
        if out >= if unbudgeted { 2 * window } else { window } {
            return None;
        }
        let has_budget = self.budget.available(now) > 0;
        if !(unbudgeted || has_budget) {
            return None;
        }
        // Questions to the dead hold their slots for long, so each kind leaves some to the more urgent.
        let waits = |urgency: Urgency| !self.queues[urgency as usize].is_empty();
        let not_held = out - self.out_counts[Urgency::Held as usize];
        if waits(Urgency::Held) {
            return Some(Source::Queue(Urgency::Held));
        }
        if waits(Urgency::Trouble) && (unbudgeted || not_held < window - window / 4) {
            return Some(Source::Queue(Urgency::Trouble));
        }
        let background: usize = self.out_counts[Urgency::Watch as usize..].iter().sum();
        let has_room =
            background < window.div_ceil(2) && has_budget && self.background.available(now) > 0;
        if !(self.discovering || has_room) {
            return None;
        }
        self.roll(now);
        for _ in BACKGROUND {
            self.background_turn = (self.background_turn + 1) % BACKGROUND.len();
            let source = BACKGROUND[self.background_turn];
            if self.has_step_ready(source, window) {
                return Some(source);
            }
        }
        None
    }

    fn has_step_ready(&self, source: Source, window: usize) -> bool {
        match source {
            Source::Queue(Urgency::Rolling) if self.rolling_waits => false,
            Source::Queue(urgency) => !self.queues[urgency as usize].is_empty(),
            Source::Deferred => {
                // A deferred job that is between two of its steps still has its slot.
                let between = self.queues[Urgency::Watch as usize]
                    .front()
                    .is_some_and(|step| step.deferred);
                !self.deferred.is_empty() && !between && self.silent_out < slots_for_silence(window)
            }
        }
    }

    /// Queues the pass's next switch once the last one's steps have all left.
    fn roll(&mut self, now: Nanos) {
        let rolling = Urgency::Rolling as usize;
        let ended = self.cursor >= self.map.nodes.len();
        if ended
            && now >= self.next_pass_at
            && !self.discovering
            && self.queues[rolling].is_empty()
            && self.out_counts[rolling] == 0
        {
            self.next_pass_at = now + self.period;
            self.start_pass();
        }
        while self.queues[rolling].is_empty() && self.cursor < self.map.nodes.len() {
            let node = End {
                node: self.cursor as u32,
                port: 0,
            };
            let local = self.map.local.filter(|local| local.node == node.node);
            if let Some(end) = local.or(self.map.forwards(node).then_some(node)) {
                self.queue(Job::Survey, end, Urgency::Rolling);
            }
            self.cursor += 1;
        }
        // Nodes that are found after the pass has ended wait for the next one.
        if self.cursor >= self.map.nodes.len() {
            self.cursor = usize::MAX;
        }
    }

    fn submit<T: Token + From<Ticket>>(&mut self, engine: &mut Engine<T>, mut step: Step) {
        let target = match step.question {
            Question::Greet => &mut self.first_target,
            _ => &mut self.map.node_mut(step.end).target,
        };
        let target =
            *target.get_or_insert_with(|| engine.add_target(QueuePair::Smp, Lid::PERMISSIVE));
        let attempts = self.attempts(&step);
        step.may_time_out = step.deferred || attempts.is_some();
        self.silent_out += usize::from(step.may_time_out);
        self.out_counts[step.urgency as usize] += 1;

        let ticket = self
            .out
            .iter()
            .position(Option::is_none)
            .unwrap_or(self.out.len());
        self.out.resize(self.out.len().max(ticket + 1), None);
        self.out[ticket] = Some(step);
        let silence_rule = SilenceRule::Tentative {
            attempts: attempts.unwrap_or(u8::MAX),
        };
        engine.submit(target, Ticket(ticket as u16).into(), silence_rule);
    }

    /// The step that was out under this ticket.
    pub(super) fn take_step(&mut self, ticket: Ticket) -> Option<Step> {
        let step = self.out[usize::from(ticket.0)].take()?;
        self.out_counts[step.urgency as usize] -= 1;
        if step.may_time_out {
            self.silent_out -= 1;
            self.rolling_waits = false;
        }
        Some(step)
    }

    /// When [`Discovery::feed`] has more to do if no SMP ends first.
    pub fn wake_at(&self, now: Nanos) -> Nanos {
        let waits = |urgency: Urgency| !self.queues[urgency as usize].is_empty();
        let background = self.cursor < self.map.nodes.len()
            || waits(Urgency::Watch)
            || waits(Urgency::Rolling)
            || !self.deferred.is_empty();
        let any = background || waits(Urgency::Held) || waits(Urgency::Trouble);
        let times = [
            self.watchlist.wake_at(),
            self.next_pass_at,
            if any { self.budget.next_at() } else { 0 },
            if background {
                self.background.next_at()
            } else {
                0
            },
        ];
        times
            .into_iter()
            .filter(|&time| time > now)
            .min()
            .unwrap_or(Nanos::MAX)
    }
}
