//! Carries a MAD to its device, through the device's queue, and back to the sender's port.

use std::cmp::Reverse;
use std::time::Duration;

use mad_codec::header::{Header, Status, class, method};
use mad_codec::link::Technology;
use mad_codec::umad::{Address, GSI_QKEY};
use mad_codec::{Lid, MAD_BYTES, Mad, opa, smp};

use super::flights::{Flight, Stage};
use super::routes::Target;
use super::{Attachment, DropCause, Fabric, agent_of, nanoseconds};
use crate::{Refusal, Silence};

/// A MAD that has reached an attachment: a device's reply or, where a real subnet manager is
/// hosted, a MAD to or from it.
#[derive(Clone, Copy, Debug)]
pub struct Reply<'a> {
    pub(crate) attachment: Attachment,
    /// Permissive for a directed route.
    pub source: Lid,
    /// The queue pair that it was sent from.
    pub qp: u32,
    pub mad: &'a [u8],
    /// This is the sender's own MAD, which was dropped. See [`Fabric::return_drops`].
    pub(crate) returned: bool,
}

/// A whole Omni-Path reply, or the status with which the request is sent back.
pub(super) type Answer = Result<Result<Vec<u8>, Status>, DropCause>;

impl Fabric {
    /// Sends a MAD. Whatever comes of it shows in [`Fabric::deliver`] and [`Fabric::stats`].
    pub fn submit(&mut self, now: Duration, from: Attachment, to: Address, mad: &[u8]) {
        self.advance(now);
        // Past the first 256 bytes, the Omni-Path requests that the model knows have only padding.
        let fits = |header: &Header| {
            mad.len()
                <= if self.is_omni_path(header) {
                    opa::MAD_BYTES
                } else {
                    MAD_BYTES
                }
        };
        let Some(header) = Header::decode(mad).filter(fits) else {
            return self.tally.dropped(DropCause::Malformed);
        };
        self.tally.submitted(&header);
        if header.class == class::NVIDIA && !header.is_response() {
            self.guard.check(&header, &padded(mad));
        }
        let slot = self
            .transit
            .add(Flight::new(padded(mad), from, to, header.class));
        if let Err(cause) = self.dispatch(slot, &header, to) {
            self.discard(slot, cause);
        }
    }

    /// The answer of `at`'s own device to a directed SMP of no hops. That crosses no link, so it
    /// takes no time and is not lost by chance.
    pub fn ask_own(&mut self, now: Duration, at: Attachment, mad: &[u8]) -> Option<Vec<u8>> {
        self.advance(now);
        let mad = padded(mad);
        let request = Header::decode(&mad)?;
        let target = Target {
            node: self.topology.ports[at.0].node,
            port: at.0,
            hops: 0,
        };
        self.tally.submitted(&request);
        let mut flight = Flight::new(mad, at, Address::smi(Lid::PERMISSIVE, 0), request.class);
        let answered = self.answer(&mut flight, &request, target);
        answered
            .map_err(|cause| self.tally.dropped(cause))
            .ok()
            .map(|()| flight.bytes().to_vec())
    }

    /// When [`Fabric::deliver`] is next worth calling; `None` if no MAD is under way. It may then
    /// yield nothing, since a MAD takes two steps and can be lost at either.
    pub fn next_due(&self) -> Option<Duration> {
        let due = if self.transit.arrived.is_empty() {
            self.transit.next_event_ns()
        } else {
            Some(self.now_ns)
        };
        due.map(Duration::from_nanos)
    }

    /// Hands over everything that has arrived by `now`, in the order of arrival.
    pub fn deliver(&mut self, now: Duration, mut receive: impl FnMut(Reply<'_>)) {
        self.advance(now);
        while let Some(slot) = self.transit.arrived.pop_front() {
            let flight = &self.transit.flights[slot];
            let Flight {
                attachment,
                lid,
                qp,
                returned,
                ..
            } = *flight;
            receive(Reply {
                attachment,
                source: lid,
                qp,
                mad: flight.bytes(),
                returned,
            });
            self.release(slot);
        }
        self.transit.queued.clear();
    }

    /// Stops modelling receive queues, for a caller that has a real one behind it.
    pub fn unlimit_receive_queues(&mut self) {
        self.transit.unlimited_receive_queue = true;
    }

    /// From now on a dropped MAD goes back to its sender, unless silence is the point of the drop.
    pub(crate) fn return_drops(&mut self) {
        self.transit.returns_drops = true;
    }

    /// MADs that are neither delivered nor dropped yet.
    pub(crate) fn under_way(&self) -> usize {
        self.transit.flights.len() - self.transit.free.len()
    }

    #[inline]
    fn dispatch(&mut self, slot: usize, header: &Header, to: Address) -> Result<(), DropCause> {
        let from = self.transit.flights[slot].attachment;
        let is_smp = matches!(header.class, class::SMP_DIRECTED | class::SMP_LID_ROUTED);
        if is_smp != (to.qp == 0) || (!is_smp && to.qkey != GSI_QKEY) {
            return Err(DropCause::Malformed);
        }
        if self.technology() == Technology::OmniPath {
            self.check_management_key(header, to)?;
        }
        let target = match header.class {
            class::SMP_DIRECTED => {
                let mut mad = self.transit.flights[slot].mad;
                let target = self.route_directed(from, header, &mut mad)?;
                self.transit.flights[slot].mad = mad;
                target
            }
            class::PMA => self.route_to_pma(from, to)?,
            _ => self.route_to_lid(from, to.lid)?,
        };
        let is_for_software = if is_smp {
            header.attribute == smp::attribute::SM_INFO && self.hosts_sm(target)
        } else {
            !matches!(header.class, class::PMA | class::NVIDIA)
        };
        if header.is_response() || is_for_software {
            return self.hand_over(slot, header, target);
        }

        let device = &mut self.devices[target.node];
        device.outstanding += 1;
        device.stats.count(header.class, device.outstanding);
        if header.class == class::NVIDIA {
            device.vendor_outstanding += 1;
            let peak = &mut device.stats.peak_outstanding_vendor;
            *peak = device.vendor_outstanding.max(*peak);
        }
        self.tally.opened(header.class);
        self.transit.flights[slot].target = Some(target);
        // Half of the losses strike here and half on the way back.
        if self.chance(self.loss.drop / 2.0) {
            return Err(DropCause::Lost);
        }
        let Some(timing) = self.timing else {
            return self.serve(slot, header, target);
        };

        self.check_awake(target, header.class)?;
        let arrival_ns = self.now_ns + self.latency_of(target);
        let service_ns = nanoseconds(timing.service_time);
        let backlog_ns = self.devices[target.node]
            .busy_until_ns
            .saturating_sub(arrival_ns);
        if service_ns > 0 && backlog_ns > service_ns.saturating_mul(timing.device_queue as u64 - 1)
        {
            return Err(DropCause::DeviceQueue);
        }
        let served_ns = arrival_ns + backlog_ns + service_ns;
        self.devices[target.node].busy_until_ns = served_ns;
        self.transit.plan(served_ns, Stage::Served, slot);
        Ok(())
    }

    /// Any management key will do for an SMP that stays in its node. All else needs the full one.
    fn check_management_key(&self, header: &Header, to: Address) -> Result<(), DropCause> {
        let stays = header.class == class::SMP_DIRECTED && header.hop_count == 0;
        match self
            .technology()
            .usual_pkeys()
            .get(usize::from(to.pkey_index))
        {
            Some(&opa::FULL_MANAGEMENT_PKEY) => Ok(()),
            Some(0x7fff) if stays => Ok(()),
            _ => Err(DropCause::PKey),
        }
    }

    fn hosts_sm(&self, target: Target) -> bool {
        self.hosted_sms
            .contains(&self.topology.end_port(target.port))
    }

    fn latency_of(&self, target: Target) -> u64 {
        self.timing.map_or(0, |timing| {
            nanoseconds(timing.hop_latency * target.hops.into())
        })
    }

    /// Carries a MAD that is for software and not for a device.
    fn hand_over(&mut self, slot: usize, header: &Header, target: Target) -> Result<(), DropCause> {
        self.check_awake(target, header.class)?;
        if !header.is_response() && !self.hosts_sm(target) {
            return Err(DropCause::NoListener);
        }
        let flight = &mut self.transit.flights[slot];
        if header.class != class::SMP_DIRECTED {
            flight.lid = self.topology.ports[flight.attachment.0].lid;
        }
        flight.attachment = Attachment(self.topology.end_port(target.port));
        self.send_back(slot, self.latency_of(target));
        Ok(())
    }

    #[inline]
    fn check_awake(&self, target: Target, class: u8) -> Result<(), DropCause> {
        let device = &self.devices[target.node];
        match device.silence {
            _ if !device.is_running() => Err(DropCause::Unreachable),
            Some(Silence::All) => Err(DropCause::Silent),
            Some(Silence::Pma) if class == class::PMA => Err(DropCause::Silent),
            _ => Ok(()),
        }
    }

    pub(super) fn move_next_flight(&mut self) {
        let Some(Reverse((_, _, stage, slot))) = self.transit.events.pop() else {
            return;
        };
        let flight = &self.transit.flights[slot];
        match (stage, flight.target, Header::decode(&flight.mad)) {
            (Stage::Served, Some(target), Some(header)) => {
                if let Err(cause) = self.serve(slot, &header, target) {
                    self.discard(slot, cause);
                }
            }
            _ => self.arrive(slot),
        }
    }

    /// Turns a request into its reply, and sends that back.
    #[inline]
    fn serve(&mut self, slot: usize, request: &Header, target: Target) -> Result<(), DropCause> {
        self.check_awake(target, request.class)?;
        // Answering borrows the whole fabric, so the pool of MADs is moved out of it meanwhile.
        let mut flights = std::mem::take(&mut self.transit.flights);
        let answered = self.answer(&mut flights[slot], request, target);
        self.transit.flights = flights;
        answered?;

        let loss = self.loss;
        if self.chance(loss.drop / (2.0 - loss.drop)) {
            return Err(DropCause::Lost);
        }
        if self.chance(loss.truncate) {
            let length = &mut self.transit.flights[slot].length;
            *length = self.random.usize(Header::BYTES..usize::from(*length)) as u16;
        }
        if self.chance(loss.garble) {
            for _ in 0..self.random.u8(1..=8) {
                let bytes = self.transit.flights[slot].whole_mut();
                bytes[self.random.usize(..bytes.len())] ^= self.random.u8(1..);
            }
        }
        let copy = self.chance(loss.duplicate).then(|| {
            let copy = Flight {
                target: None,
                ..self.transit.flights[slot].clone()
            };
            self.transit.add(copy)
        });
        let slowness_ns = match request.class {
            class::NVIDIA => nanoseconds(self.devices[target.node].condition.register_delay),
            _ => 0,
        };
        for slot in std::iter::once(slot).chain(copy) {
            let late = self.chance(loss.delay);
            let delay_ns = if late {
                self.random.u64(..=nanoseconds(loss.max_delay))
            } else {
                0
            };
            self.send_back(slot, self.latency_of(target) + delay_ns + slowness_ns);
        }
        Ok(())
    }

    #[inline]
    fn answer(
        &mut self,
        flight: &mut Flight,
        request: &Header,
        target: Target,
    ) -> Result<(), DropCause> {
        let is_pma = request.class == class::PMA;
        let is_omni_path = self.is_omni_path(request);
        // Programs tell the two fabrics apart by this one attribute, which both serve in InfiniBand's form.
        let is_infiniband = (request.base_version, request.class_version) == (1, 1)
            && (self.technology() == Technology::InfiniBand
                || !is_pma && request.attribute == smp::attribute::NODE_INFO);
        let status = if self.chance(self.loss.busy) {
            Status::BUSY
        } else if !is_infiniband && !is_omni_path {
            Status::BAD_VERSION
        } else if !matches!(request.method, method::GET | method::SET) {
            Status::BAD_METHOD
        } else if let Some(&refusal) =
            self.refusals
                .get(&(target.node, agent_of(request.class), request.attribute))
        {
            refuse(refusal)?
        } else if request.class == class::NVIDIA {
            self.answer_vendor(target, request, &mut flight.mad)?
        } else if is_omni_path {
            let answer = if is_pma {
                Fabric::answer_opa_pma
            } else {
                Fabric::answer_opa_smp
            };
            match answer(self, target, request, &flight.mad)? {
                Ok(reply) => {
                    flight.length = reply.len() as u16;
                    flight.long_reply = Some(reply.into());
                    Status::OK
                }
                Err(status) => status,
            }
        } else if is_pma {
            self.answer_pma(target, (flight.lid, flight.qp), request, &mut flight.mad)?
        } else {
            self.answer_smp(target, request, &mut flight.mad)?
        };
        let direction = if request.class == class::SMP_DIRECTED {
            Status::RETURNING
        } else {
            Status::OK
        };
        let status = Status(status.0 | direction.0);
        Header {
            method: method::GET_RESPONSE,
            status,
            ..*request
        }
        .encode(flight.whole_mut());
        Ok(())
    }

    #[inline]
    fn is_omni_path(&self, header: &Header) -> bool {
        self.technology() == Technology::OmniPath
            && [header.base_version, header.class_version] == [opa::VERSION; 2]
    }

    #[inline]
    fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.f64() < probability
    }

    #[inline]
    fn send_back(&mut self, slot: usize, after_ns: u64) {
        match after_ns {
            0 => self.arrive(slot),
            _ => self
                .transit
                .plan(self.now_ns + after_ns, Stage::Arrived, slot),
        }
    }

    #[inline]
    fn arrive(&mut self, slot: usize) {
        match self.timing {
            Some(timing) if !self.transit.enqueue(slot, timing.receive_queue) => {
                self.discard(slot, DropCause::ReceiveQueue);
            }
            _ => self.transit.arrived.push_back(slot),
        }
    }

    fn discard(&mut self, slot: usize, cause: DropCause) {
        self.tally.dropped(cause);
        let flight = &mut self.transit.flights[slot];
        // Of what finds a receive queue full, only a device's reply was headed for the sender.
        let at_sender = cause != DropCause::ReceiveQueue || flight.target.is_some();
        if self.transit.returns_drops
            && at_sender
            && !matches!(cause, DropCause::Silent | DropCause::Lost)
        {
            flight.returned = true;
            self.transit.arrived.push_back(slot);
        } else {
            self.release(slot);
        }
    }

    #[inline]
    fn release(&mut self, slot: usize) {
        let flight = &self.transit.flights[slot];
        if let Some(target) = flight.target {
            let device = &mut self.devices[target.node];
            device.outstanding -= 1;
            device.vendor_outstanding -= u32::from(flight.class == class::NVIDIA);
            self.tally.closed(flight.class);
        }
        self.transit.free.push(slot);
    }
}

/// The kernel pads a short MAD with zeros.
#[inline]
fn padded(mad: &[u8]) -> Mad {
    mad.first_chunk()
        .copied()
        .unwrap_or_else(|| std::array::from_fn(|at| mad.get(at).copied().unwrap_or(0)))
}

pub(super) fn refuse(refusal: Refusal) -> Result<Status, DropCause> {
    match refusal {
        Refusal::Unsupported => Ok(Status::BAD_ATTRIBUTE),
        Refusal::Timeout => Err(DropCause::Ignored),
    }
}
