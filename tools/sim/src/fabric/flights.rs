//! The MADs that are under way, and when each next needs attention.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use mad_codec::header::class;
use mad_codec::umad::Address;
use mad_codec::{Lid, MAD_BYTES, Mad};

use super::Attachment;
use super::routes::Target;

/// One MAD on its way. A request becomes its reply in place.
#[derive(Clone)]
pub(super) struct Flight {
    pub mad: Mad,
    pub length: u16,
    /// An Omni-Path reply, which takes the place of `mad`.
    pub long_reply: Option<Box<[u8]>>,
    /// Where it is to be delivered.
    pub attachment: Attachment,
    /// The far end, as the receiver sees it.
    pub lid: Lid,
    pub qp: u32,
    pub class: u8,
    /// The device at which it counts as outstanding, for as long as it does.
    pub target: Option<Target>,
    pub returned: bool,
}

impl Flight {
    #[inline]
    pub fn new(mad: Mad, attachment: Attachment, to: Address, class: u8) -> Flight {
        let lid = if class == class::SMP_DIRECTED {
            Lid::PERMISSIVE
        } else {
            to.lid
        };
        Flight {
            mad,
            length: MAD_BYTES as u16,
            long_reply: None,
            attachment,
            lid,
            qp: to.qp,
            class,
            target: None,
            returned: false,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.long_reply.as_deref().unwrap_or(&self.mad)[..self.length.into()]
    }

    pub fn whole_mut(&mut self) -> &mut [u8] {
        self.long_reply.as_deref_mut().unwrap_or(&mut self.mad)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    Served,
    Arrived,
}

/// Flights live in a pool and are passed by index, so that a MAD is neither allocated nor moved.
#[derive(Default)]
pub(super) struct Transit {
    pub flights: Vec<Flight>,
    pub free: Vec<usize>,
    /// By time, and then in the order of scheduling.
    pub events: BinaryHeap<Reverse<(u64, u64, Stage, usize)>>,
    scheduled: u64,
    pub arrived: VecDeque<usize>,
    /// How many of `arrived` are in each receive queue, which a port has for SMPs and for the rest.
    pub queued: Vec<((Attachment, bool), usize)>,
    pub returns_drops: bool,
    pub unlimited_receive_queue: bool,
}

impl Transit {
    #[inline]
    pub fn next_event_ns(&self) -> Option<u64> {
        self.events.peek().map(|event| event.0.0)
    }

    #[inline]
    pub fn add(&mut self, flight: Flight) -> usize {
        match self.free.pop() {
            Some(slot) => {
                self.flights[slot] = flight;
                slot
            }
            None => {
                self.flights.push(flight);
                self.flights.len() - 1
            }
        }
    }

    pub fn plan(&mut self, at_ns: u64, stage: Stage, slot: usize) {
        self.scheduled += 1;
        self.events
            .push(Reverse((at_ns, self.scheduled, stage, slot)));
    }

    /// Takes a place in the flight's receive queue, if there is one.
    pub fn enqueue(&mut self, slot: usize, size: usize) -> bool {
        let key = (self.flights[slot].attachment, self.flights[slot].qp == 0);
        let queue = self
            .queued
            .iter()
            .position(|&(other, _)| other == key)
            .unwrap_or_else(|| {
                self.queued.push((key, 0));
                self.queued.len() - 1
            });
        self.queued[queue].1 += 1;
        self.queued[queue].1 <= size || self.unlimited_receive_queue
    }
}
