//! How an outstanding request ends: with a reply, a refusal, a redirect or a timeout.

use mad_codec::header::{Header, Status, class};
use mad_codec::pma;
use mad_codec::umad::Address;

use super::{Engine, Failure, Flight, MAX_DEFERRALS, SLOT_BITS, State, Token};
use crate::transport::Frame;
use crate::{MILLISECOND, Nanos};

impl<T: Token> Engine<T> {
    /// Takes a frame, and returns the request that it answers with success, if any.
    #[inline]
    pub fn receive(&mut self, frame: &Frame<'_>) -> Option<T> {
        let header = Header::decode(frame.mad)?;
        let index = (header.tid & ((1 << SLOT_BITS) - 1)) as usize;
        let flight = self
            .slots
            .get(index)
            .filter(|slot| slot.tid == header.tid)?
            .flight
            .as_ref()?;
        if flight.state == State::BackingOff {
            return None;
        }
        if frame.timed_out {
            self.time_out(frame.at, index);
            return None;
        }
        // The kernel matches by transaction id alone, so a reply from elsewhere would get this far.
        // It gives only the low half of a longer LID.
        let from_target =
            frame.lid.0 as u16 == flight.lid.0 as u16 || flight.class == class::SMP_DIRECTED;
        let whole = frame.mad.len() >= self.port.shortest_reply || flight.class == class::SA;
        let matches_request =
            whole && (header.class, header.attribute) == (flight.class, flight.attribute);
        if !(from_target
            && header.is_response()
            && (matches_request || header.outcome().is_redirect()))
        {
            return None;
        }
        let Flight {
            target,
            sent_at,
            way,
            ..
        } = *flight;
        if way.may_reply_to_qp1() {
            self.schedule.habit_mut(target).answered(way);
        }
        let round_trip = frame.at.saturating_sub(sent_at);
        if round_trip != self.latest_round_trips.0 {
            self.round_trips_us();
        }
        self.latest_round_trips = (round_trip, self.latest_round_trips.1 + 1);
        self.newest_answered = self.newest_answered.max(sent_at);
        if let Some(round) =
            self.schedule
                .answered(target, frame.at, round_trip < self.short_timeout() / 4)
        {
            self.window.lost(frame.at, round);
        }
        if header.status != Status::OK && header.outcome() != Status::OK {
            self.declined(index, header.outcome(), frame);
            return None;
        }
        Some(self.release(index).request.token)
    }

    #[cold]
    fn declined(&mut self, index: usize, status: Status, frame: &Frame<'_>) {
        let mut flight = self.slots[index].flight.expect("the slot is in use");
        flight.request.deferrals += 1;
        let may_defer = flight.request.deferrals <= MAX_DEFERRALS;
        if status.is_busy() && may_defer {
            let until =
                frame.at + (self.limits.timeout << flight.request.deferrals >> MAX_DEFERRALS);
            self.slots[index].flight = Some(Flight {
                state: State::BackingOff,
                sent_at: until,
                ..flight
            });
            self.next_check = self.next_check.min(until);
            return;
        }
        self.release(index);
        match self
            .redirection(frame.mad)
            .filter(|_| status.is_redirect() && flight.class == class::PMA && may_defer)
        {
            Some(address) => {
                self.schedule.redirect(flight.target, Some(address));
                self.schedule.push(flight.target, flight.request, 0);
            }
            None => self
                .failures
                .push_back((flight.request.token, Failure::Refused(status))),
        }
    }

    /// Where a redirect reply points; `None` if only to a GID, or under a P_Key that we lack.
    fn redirection(&self, mad: &[u8]) -> Option<Address> {
        let info = pma::ClassPortInfo::decode(pma::data(mad)?)?;
        Some(Address {
            lid: info.redirect_lid.unicast()?,
            qp: info.redirect_qp,
            qkey: info.redirect_qkey,
            sl: info.redirect_sl,
            pkey_index: self.port.pkey_index(info.redirect_pkey)?,
        })
    }

    #[inline(always)]
    fn release(&mut self, index: usize) -> Flight<T> {
        let flight = self.slots[index].flight.take().expect("the slot is in use");
        self.free[flight.queue_pair as usize].push(index as u16);
        self.qp1_outstanding -= usize::from(flight.way.may_reply_to_qp1());
        self.schedule.returned(flight.target);
        flight
    }

    #[cold]
    fn time_out(&mut self, now: Nanos, index: usize) {
        let Flight {
            mut request,
            target,
            queue_pair,
            sent_at,
            round,
            way,
            ..
        } = self.release(index);
        self.schedule.habit_mut(target).timed_out(way);
        self.tallies[queue_pair as usize].timed_out += u64::from(request.is_tallied(queue_pair));
        match round {
            Some(round) if self.schedule.is_alive(target) => self.window.lost(now, round),
            // It may be dead, which says nothing about the load.
            Some(_) => self.schedule.set_lost_round(target, round),
            None => {}
        }
        request.attempts_left = request.attempts_left.saturating_sub(1);
        request.retry = true;
        match request.attempts_left {
            0 => {
                self.schedule.redirect(target, None);
                self.schedule.set_lost_round(target, None);
                self.failures.push_back((request.token, Failure::Silence));
            }
            _ => self.schedule.push(target, request, 0),
        }
        if !request.tentative
            && self
                .schedule
                .missed(target, sent_at, now, self.limits.attempts)
        {
            self.schedule.drain(target, |token| {
                self.failures.push_back((token, Failure::Silence))
            });
        }
    }

    /// Retries or fails what is overdue. Call it after taking every frame that has arrived.
    pub fn expire(&mut self, now: Nanos) {
        if now < self.next_check {
            return;
        }
        let mut next = Nanos::MAX;
        for index in 0..self.slots.len() {
            let Some(flight) = self.slots[index].flight else {
                continue;
            };
            let due = match flight.state {
                State::BackingOff => flight.sent_at,
                State::ShortTimeout if self.newest_answered > flight.sent_at => {
                    flight.sent_at + self.short_timeout()
                }
                _ => flight.sent_at + self.limits.timeout,
            };
            match flight.state {
                State::ShortTimeout if due > now => {
                    next = next.min(due).min(now + self.short_timeout())
                }
                _ if due > now => next = next.min(due),
                State::BackingOff => {
                    self.release(index);
                    self.schedule.push(flight.target, flight.request, 0);
                }
                _ => self.time_out(now, index),
            }
        }
        // Looking at every slot is cheap only if it is not done for each single timeout.
        self.next_check = next.max(now + MILLISECOND);
    }
}
