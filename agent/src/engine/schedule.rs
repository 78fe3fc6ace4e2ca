//! Which queued request leaves next.
//!
//! A device answers one MAD at a time, so the window is best spent on as many devices as it can reach.
//! Targets with nothing outstanding go first; among them, one that was just answered, so that a
//! switch's ports are read close together and its rows stay in the cache. Only then does a target get
//! a second request. Targets that have stopped answering go last, one request at a time, and the very last
//! are those that have not answered at all in this sweep.

use std::collections::VecDeque;

use mad_codec::Lid;
use mad_codec::umad::Address;

use super::bypass::Habit;
use super::{QueuePair, Token};
use crate::Nanos;

/// A device that requests go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target(u32);

#[derive(Clone, Copy)]
pub(super) struct Request<T> {
    pub token: T,
    pub tentative: bool,
    pub background: bool,
    pub retry: bool,
    pub attempts_left: u8,
    pub deferrals: u8,
}

impl<T> Request<T> {
    #[inline(always)]
    pub fn is_tallied(&self, queue_pair: QueuePair) -> bool {
        !self.background || queue_pair == QueuePair::Smp
    }
}

/// In a queue: a request, and how many of its successors follow it.
struct Run<T> {
    request: Request<T>,
    more: u8,
    next: u32,
}

const END: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Priority {
    Idle,
    Working,
    Silent,
}

pub(super) struct Peer {
    pub lid: Lid,
    pub redirect: Option<Address>,
    /// Rounds of requests that went unanswered since its last reply.
    pub misses: u8,
    /// Its last reply came quickly.
    pub prompt: bool,
    pub habit: Habit,
    queue_pair: QueuePair,
    outstanding: u8,
    /// Whether each priority's list holds it. An entry may be stale, and is checked when taken.
    listed: [bool; 3],
    /// Rises with timeouts and falls with replies, to notice a device that ignores every other request.
    timeout_score: u8,
    missed_at: Nanos,
    answered_at: Nanos,
    /// The window's round of a request that timed out, until a reply shows that the target is not dead.
    lost_round: Option<u32>,
    head: u32,
    tail: u32,
}

impl Peer {
    #[inline(always)]
    fn priority(&self, per_target: u8) -> Option<Priority> {
        match (self.misses, self.outstanding) {
            _ if self.head == END => None,
            (0, 0) => Some(Priority::Idle),
            (0, outstanding) if outstanding < per_target => Some(Priority::Working),
            (_, 0) => Some(Priority::Silent),
            _ => None,
        }
    }
}

pub(super) struct Schedule<T> {
    per_target: u8,
    peers: Vec<Peer>,
    /// The targets' queues and the free list, linked through one slab.
    runs: Vec<Run<T>>,
    free: u32,
    /// By queue pair, then priority.
    lists: [[VecDeque<Target>; 3]; 2],
    /// By queue pair, the front of the idle priority's list, from the last to be answered.
    just_answered: [Vec<Target>; 2],
    queued: [usize; 2],
    /// A target that has answered after this is taken to be alive.
    alive_since: Nanos,
}

impl<T: Token> Schedule<T> {
    const SCORE_PER_TIMEOUT: u8 = 4;
    const SCORE_LIMIT: u8 = 40;

    pub fn new(per_target: u8) -> Self {
        Schedule {
            per_target,
            peers: Vec::new(),
            runs: Vec::new(),
            free: END,
            lists: Default::default(),
            just_answered: Default::default(),
            queued: [0; 2],
            alive_since: 0,
        }
    }

    pub fn add(&mut self, queue_pair: QueuePair, lid: Lid) -> Target {
        self.peers.push(Peer {
            lid,
            redirect: None,
            misses: 0,
            prompt: false,
            habit: Habit::UNKNOWN,
            queue_pair,
            outstanding: 0,
            listed: [false; 3],
            timeout_score: 0,
            missed_at: 0,
            answered_at: 0,
            lost_round: None,
            head: END,
            tail: END,
        });
        Target(self.peers.len() as u32 - 1)
    }

    #[inline]
    pub fn peer(&self, target: Target) -> &Peer {
        &self.peers[target.0 as usize]
    }

    pub fn peers(&self) -> &[Peer] {
        &self.peers
    }

    pub fn habit_mut(&mut self, target: Target) -> &mut Habit {
        &mut self.peers[target.0 as usize].habit
    }

    pub fn set_lid(&mut self, target: Target, lid: Lid) {
        let peer = &mut self.peers[target.0 as usize];
        if peer.lid != lid {
            peer.lid = lid;
            peer.redirect = None;
            peer.misses = 0;
            peer.habit = Habit::UNKNOWN;
            self.list(target, false);
        }
    }

    pub fn redirect(&mut self, target: Target, address: Option<Address>) {
        self.peers[target.0 as usize].redirect = address;
    }

    pub fn queued(&self, queue_pair: QueuePair) -> usize {
        self.queued[queue_pair as usize]
    }

    pub fn idle_targets(&self, queue_pair: QueuePair) -> usize {
        self.lists[queue_pair as usize][Priority::Idle as usize].len()
            + self.just_answered[queue_pair as usize].len()
    }

    /// Whether [`Schedule::pop`] may have something.
    pub fn ready(&self, queue_pair: QueuePair) -> bool {
        self.idle_targets(queue_pair) > 0
            || self.lists[queue_pair as usize]
                .iter()
                .any(|list| !list.is_empty())
    }

    /// Queues `request` and `more` of its successors.
    #[inline]
    pub fn push(&mut self, target: Target, request: Request<T>, more: u8) {
        let run = Run {
            request,
            more,
            next: END,
        };
        let at = match self.runs.get_mut(self.free as usize) {
            Some(unused) => std::mem::replace(&mut self.free, std::mem::replace(unused, run).next),
            None => {
                self.runs.push(run);
                self.runs.len() as u32 - 1
            }
        };
        let peer = &mut self.peers[target.0 as usize];
        self.queued[peer.queue_pair as usize] += 1 + usize::from(more);
        let tail = std::mem::replace(&mut peer.tail, at);
        if peer.head == END {
            peer.head = at;
            self.list(target, false);
        } else {
            self.runs[tail as usize].next = at;
        }
    }

    /// Puts the target on its priority's list, if it has one and is not there yet.
    #[inline(always)]
    fn list(&mut self, target: Target, first: bool) {
        let peer = &mut self.peers[target.0 as usize];
        let Some(priority) = peer
            .priority(self.per_target)
            .filter(|&priority| !peer.listed[priority as usize])
        else {
            return;
        };
        peer.listed[priority as usize] = true;
        match priority {
            Priority::Idle if first => self.just_answered[peer.queue_pair as usize].push(target),
            Priority::Silent if peer.answered_at > self.alive_since => {
                self.lists[peer.queue_pair as usize][priority as usize].push_front(target)
            }
            _ => self.lists[peer.queue_pair as usize][priority as usize].push_back(target),
        }
    }

    #[inline(always)]
    fn unlist(&mut self, queue_pair: QueuePair, priority: Priority) -> Option<Target> {
        let first = if priority == Priority::Idle {
            self.just_answered[queue_pair as usize].pop()
        } else {
            None
        };
        first.or_else(|| self.lists[queue_pair as usize][priority as usize].pop_front())
    }

    /// The next request to send, which counts as outstanding from here.
    #[inline(always)]
    pub fn pop(&mut self, queue_pair: QueuePair) -> Option<(Target, Request<T>)> {
        for priority in [Priority::Idle, Priority::Working, Priority::Silent] {
            while let Some(target) = self.unlist(queue_pair, priority) {
                let peer = &mut self.peers[target.0 as usize];
                peer.listed[priority as usize] = false;
                if peer.priority(self.per_target) == Some(priority) {
                    peer.outstanding += 1;
                    let request = self.take(target)?;
                    self.list(target, false);
                    return Some((target, request));
                }
            }
        }
        None
    }

    #[inline(always)]
    fn take(&mut self, target: Target) -> Option<Request<T>> {
        let peer = &mut self.peers[target.0 as usize];
        let run = self.runs.get_mut(peer.head as usize)?;
        let request = run.request;
        if run.more > 0 {
            run.more -= 1;
            run.request.token.advance();
        } else {
            let at = std::mem::replace(&mut peer.head, run.next);
            run.next = std::mem::replace(&mut self.free, at);
        }
        self.queued[peer.queue_pair as usize] -= 1;
        Some(request)
    }

    /// One of the target's requests is no longer outstanding.
    #[inline(always)]
    pub fn returned(&mut self, target: Target) {
        self.peers[target.0 as usize].outstanding -= 1;
        self.list(target, true);
    }

    /// The target sent a reply. Returns the round of an earlier timeout that this shows to have been loss.
    #[inline]
    pub fn answered(&mut self, target: Target, now: Nanos, prompt: bool) -> Option<u32> {
        let peer = &mut self.peers[target.0 as usize];
        peer.prompt = prompt;
        peer.answered_at = now;
        peer.timeout_score = peer.timeout_score.saturating_sub(1);
        if peer.misses == 0 {
            return None;
        }
        std::hint::cold_path();
        peer.misses = 0;
        let lost_round = peer.lost_round.take();
        self.list(target, true);
        lost_round
    }

    pub fn forget_answers(&mut self, now: Nanos) {
        self.alive_since = now;
    }

    pub fn is_alive(&self, target: Target) -> bool {
        self.peer(target).answered_at > self.alive_since
    }

    /// Keeps the round of a timeout until the target answers; `None` once it is given up on.
    pub fn set_lost_round(&mut self, target: Target, round: Option<u32>) {
        self.peers[target.0 as usize].lost_round = round;
    }

    /// Notes a timeout, and says whether to give up on what is queued for the target. Requests that were
    /// out together count as one miss, since one burst of loss can take them all.
    pub fn missed(&mut self, target: Target, sent_at: Nanos, now: Nanos, limit: u8) -> bool {
        let peer = &mut self.peers[target.0 as usize];
        if sent_at >= peer.missed_at {
            peer.misses = peer.misses.saturating_add(1);
            peer.missed_at = now;
        }
        peer.prompt = false;
        peer.timeout_score += Self::SCORE_PER_TIMEOUT;
        let hopeless = peer.misses >= limit || peer.timeout_score >= Self::SCORE_LIMIT;
        if hopeless {
            peer.redirect = None;
            peer.timeout_score = 0;
            peer.habit.forget();
        }
        self.list(target, false);
        hopeless
    }

    pub fn drain(&mut self, target: Target, mut each: impl FnMut(T)) {
        self.set_lost_round(target, None);
        while let Some(request) = self.take(target) {
            each(request.token);
        }
    }

    /// Drains the targets that have let a request time out and have shown no sign of life.
    pub fn drain_silent(&mut self, queue_pair: QueuePair, mut each: impl FnMut(T)) {
        for target in (0..self.peers.len() as u32).map(Target) {
            let peer = self.peer(target);
            let Some(next) = self.runs.get(peer.head as usize) else {
                continue;
            };
            if peer.queue_pair == queue_pair
                && (peer.misses > 0 || next.request.retry)
                && !self.is_alive(target)
            {
                self.drain(target, &mut each);
            }
        }
    }

    pub fn drain_queue_pair(&mut self, queue_pair: QueuePair, mut each: impl FnMut(T)) {
        for target in (0..self.peers.len() as u32).map(Target) {
            if self.queued(queue_pair) > 0 && self.peer(target).queue_pair == queue_pair {
                self.drain(target, &mut each);
            }
        }
    }
}
