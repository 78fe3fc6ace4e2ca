//! Which queued request leaves next.
//!
//! A device answers one MAD at a time, so the window is best spent on as many devices as it can reach.
//! Targets with nothing outstanding go first; among them, one that was just answered, so that a
//! switch's ports are read close together and its rows stay in the cache. Only then does a target get
//! a second request. Targets that have stopped answering go last, one request at a time.

use std::collections::VecDeque;

use mad_codec::Lid;
use mad_codec::umad::Address;

use super::Lane;
use crate::Nanos;

/// A device that requests go to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target(u32);

#[derive(Clone, Copy)]
pub(super) struct Request<T> {
    pub token: T,
    pub tentative: bool,
    pub retry: bool,
    pub attempts_left: u8,
    pub deferrals: u8,
}

const END: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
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
    lane: Lane,
    outstanding: u8,
    /// A bit for each tier's list that holds it. An entry may be stale, and is checked when taken.
    listed: u8,
    /// Rises with timeouts and falls with replies, to notice a device that ignores every other request.
    grudge: u8,
    missed_at: Nanos,
    head: u32,
    tail: u32,
}

pub(super) struct Schedule<T> {
    per_target: u8,
    peers: Vec<Peer>,
    /// The targets' queues and the free list, linked through one slab.
    links: Vec<(Request<T>, u32)>,
    free: u32,
    /// By lane, then tier.
    lists: [[VecDeque<Target>; 3]; 2],
    queued: [usize; 2],
}

impl<T: Copy> Schedule<T> {
    const GRUDGE_PER_TIMEOUT: u8 = 4;
    const GRUDGE_LIMIT: u8 = 40;

    pub fn new(per_target: u8) -> Self {
        Schedule {
            per_target,
            peers: Vec::new(),
            links: Vec::new(),
            free: END,
            lists: Default::default(),
            queued: [0; 2],
        }
    }

    pub fn add(&mut self, lane: Lane, lid: Lid) -> Target {
        self.peers.push(Peer {
            lid,
            redirect: None,
            misses: 0,
            prompt: false,
            lane,
            outstanding: 0,
            listed: 0,
            grudge: 0,
            missed_at: 0,
            head: END,
            tail: END,
        });
        Target(self.peers.len() as u32 - 1)
    }

    #[inline]
    pub fn peer(&self, target: Target) -> &Peer {
        &self.peers[target.0 as usize]
    }

    pub fn set_lid(&mut self, target: Target, lid: Lid) {
        let peer = &mut self.peers[target.0 as usize];
        if peer.lid != lid {
            (peer.lid, peer.redirect, peer.misses) = (lid, None, 0);
            self.list(target, false);
        }
    }

    pub fn redirect(&mut self, target: Target, address: Option<Address>) {
        self.peers[target.0 as usize].redirect = address;
    }

    pub fn queued(&self, lane: Lane) -> usize {
        self.queued[lane as usize]
    }

    pub fn idle_targets(&self, lane: Lane) -> usize {
        self.lists[lane as usize][Tier::Idle as usize].len()
    }

    /// Whether [`Schedule::pop`] may have something.
    pub fn ready(&self, lane: Lane) -> bool {
        self.lists[lane as usize].iter().any(|list| !list.is_empty())
    }

    #[inline]
    pub fn push(&mut self, target: Target, request: Request<T>) {
        let link = match self.links.get_mut(self.free as usize) {
            Some(link) => std::mem::replace(&mut self.free, std::mem::replace(link, (request, END)).1),
            None => {
                self.links.push((request, END));
                self.links.len() as u32 - 1
            }
        };
        let peer = &mut self.peers[target.0 as usize];
        self.queued[peer.lane as usize] += 1;
        let tail = std::mem::replace(&mut peer.tail, link);
        if peer.head == END {
            peer.head = link;
            self.list(target, false);
        } else {
            self.links[tail as usize].1 = link;
        }
    }

    #[inline]
    fn tier(&self, target: Target) -> Option<Tier> {
        let peer = self.peer(target);
        match (peer.misses, peer.outstanding) {
            _ if peer.head == END => None,
            (0, 0) => Some(Tier::Idle),
            (0, outstanding) if outstanding < self.per_target => Some(Tier::Working),
            (_, 0) => Some(Tier::Silent),
            _ => None,
        }
    }

    #[inline]
    fn list(&mut self, target: Target, first: bool) {
        let Some(tier) = self.tier(target) else { return };
        let peer = &mut self.peers[target.0 as usize];
        if peer.listed & 1 << tier as u8 == 0 {
            peer.listed |= 1 << tier as u8;
            let list = &mut self.lists[peer.lane as usize][tier as usize];
            if first && tier == Tier::Idle { list.push_front(target) } else { list.push_back(target) }
        }
    }

    /// The next request to send, which counts as outstanding from here.
    #[inline]
    pub fn pop(&mut self, lane: Lane) -> Option<(Target, Request<T>)> {
        for tier in [Tier::Idle, Tier::Working, Tier::Silent] {
            while let Some(target) = self.lists[lane as usize][tier as usize].pop_front() {
                self.peers[target.0 as usize].listed &= !(1 << tier as u8);
                if self.tier(target) == Some(tier) {
                    let request = self.take(target)?;
                    self.peers[target.0 as usize].outstanding += 1;
                    self.list(target, false);
                    return Some((target, request));
                }
            }
        }
        None
    }

    #[inline]
    fn take(&mut self, target: Target) -> Option<Request<T>> {
        let peer = &mut self.peers[target.0 as usize];
        let (request, next) = self.links.get_mut(peer.head as usize)?;
        let link = std::mem::replace(&mut peer.head, *next);
        *next = std::mem::replace(&mut self.free, link);
        self.queued[peer.lane as usize] -= 1;
        Some(*request)
    }

    /// One of the target's requests is no longer outstanding.
    #[inline]
    pub fn returned(&mut self, target: Target) {
        self.peers[target.0 as usize].outstanding -= 1;
        self.list(target, true);
    }

    /// The target sent a reply.
    #[inline]
    pub fn answered(&mut self, target: Target, prompt: bool) {
        let peer = &mut self.peers[target.0 as usize];
        (peer.prompt, peer.grudge) = (prompt, peer.grudge.saturating_sub(1));
        if std::mem::take(&mut peer.misses) > 0 {
            self.list(target, true);
        }
    }

    /// Notes a timeout, and says whether to give up on what is queued for the target. Requests that were
    /// out together count as one miss, since one burst of loss can take them all.
    pub fn missed(&mut self, target: Target, sent_at: Nanos, now: Nanos, limit: u8) -> bool {
        let peer = &mut self.peers[target.0 as usize];
        if sent_at >= peer.missed_at {
            (peer.misses, peer.missed_at) = (peer.misses.saturating_add(1), now);
        }
        (peer.prompt, peer.grudge) = (false, peer.grudge + Self::GRUDGE_PER_TIMEOUT);
        let hopeless = peer.misses >= limit || peer.grudge >= Self::GRUDGE_LIMIT;
        if hopeless {
            (peer.redirect, peer.grudge) = (None, 0);
        }
        self.list(target, false);
        hopeless
    }

    pub fn drain(&mut self, target: Target, mut each: impl FnMut(T)) {
        while let Some(request) = self.take(target) {
            each(request.token);
        }
    }

    pub fn drain_lane(&mut self, lane: Lane, mut each: impl FnMut(T)) {
        for target in (0..self.peers.len() as u32).map(Target) {
            if self.queued(lane) > 0 && self.peer(target).lane == lane {
                self.drain(target, &mut each);
            }
        }
    }
}
