//! A device's performance management agent.

use std::time::Duration;

use mad_codec::header::{Header, Status, method};
use mad_codec::link::Rate;
use mad_codec::pma::{self, Block, ClassPortInfo, Data, attribute, capability};
use mad_codec::umad::{Address, GSI_QKEY};
use mad_codec::{Counter, CounterSet, Lid, Mad};

use super::counters::Values;
use super::routes::Target;
use super::transit::refuse;
use super::{Attachment, CounterReply, DropCause, Fabric};
use crate::random::hash;
use crate::scenario::Generation;
use crate::topology::{NodeId, PortId};

/// Where a node's PMA has moved.
#[derive(Clone, Copy)]
pub(super) struct Redirect {
    pub node: NodeId,
    /// `None` for the port's own.
    pub lid: Option<Lid>,
    pub qp: u32,
}

impl Generation {
    fn class_port_info(self, is_switch: bool) -> ClassPortInfo {
        use capability::*;
        let (capabilities, capabilities2) = match self {
            Generation::Basic => (0, 0),
            Generation::NoIetf => (XMIT_WAIT | EXTENDED_NO_IETF, 0),
            Generation::Extended => (XMIT_WAIT | EXTENDED, 0),
            Generation::ExtendedErrors => (XMIT_WAIT | EXTENDED | QP1_DROPPED, EXTENDED_ERRORS),
        };
        ClassPortInfo {
            base_version: 1,
            class_version: 1,
            capabilities: capabilities | if is_switch { ALL_PORT_SELECT } else { 0 },
            capabilities2,
            response_time: 18,
            ..ClassPortInfo::default()
        }
    }

    /// The counters that mean something in `block`; none if the device lacks it.
    #[inline]
    fn valid(self, block: Block) -> CounterSet {
        match block {
            Block::DiscardDetails if self < Generation::Extended => CounterSet::NONE,
            _ => self.class_port_info(false).valid(block),
        }
    }

    fn tick(self) -> u64 {
        if self == Generation::ExtendedErrors { 7 } else { 31 }
    }

    /// What a port could have sent in one tick of waiting. The newest devices ignore the width.
    pub(super) fn tick_bytes(self, rate: Rate) -> f64 {
        let lanes = if self == Generation::ExtendedErrors { 1 } else { rate.lanes };
        (self.tick() + 1) as f64 * f64::from(lanes)
    }
}

impl Fabric {
    #[inline]
    pub(super) fn route_to_pma(&mut self, from: Attachment, to: Address) -> Result<Target, DropCause> {
        let moved = self.redirects.iter().find(|moved| moved.lid == Some(to.lid) && moved.qp == to.qp);
        let lid = moved.map_or(to.lid, |moved| self.topology.ports[self.topology.home_port(moved.node)].lid);
        self.route_to_lid(from, lid)
    }

    #[inline]
    pub(super) fn answer_pma(
        &mut self,
        target: Target,
        (lid, qp): (Lid, u32),
        request: &Header,
        mad: &mut Mad,
    ) -> Result<Status, DropCause> {
        let data: &mut Data = mad.last_chunk_mut().ok_or(DropCause::Malformed)?;
        let model = self.devices[target.node].model;
        let info = || model.generation.class_port_info(self.topology.nodes[target.node].is_switch());
        let moved = self.redirects.iter().find(|moved| moved.node == target.node).copied();
        match moved {
            Some(moved) if moved.qp == qp && moved.lid.is_none_or(|moved| moved == lid) => {}
            _ if qp != 1 => return Err(DropCause::NoListener),
            Some(moved) => {
                data.fill(0);
                let (redirect_lid, redirect_qp) = (moved.lid.unwrap_or(lid), moved.qp);
                ClassPortInfo {
                    redirect_lid,
                    redirect_qp,
                    redirect_pkey: 0xffff,
                    redirect_qkey: GSI_QKEY,
                    ..info()
                }
                .encode(data);
                return Ok(Status::REDIRECT);
            }
            None => {}
        }

        // A PMA with a LID of its own speaks for all ports of an adapter.
        let any_port = moved.is_some_and(|moved| moved.lid.is_some());
        let number = pma::PORT_SELECT.get(data) as u8;
        let port = self.selected_port(target, number, any_port);
        let block = Block::ALL.into_iter().find(|block| block.attribute() == request.attribute);
        match (request.attribute, block.filter(|&block| !model.generation.valid(block).is_empty())) {
            (_, Some(block)) => Ok(self.answer_counters(target.node, port, block, request, data)),
            (attribute::CLASS_PORT_INFO, _) => {
                data.fill(0);
                info().encode(data);
                Ok(Status::OK)
            }
            (attribute::SAMPLES_CONTROL, _) if port.is_none() => Ok(Status::BAD_FIELD),
            (attribute::SAMPLES_CONTROL, _) => {
                data[2..].fill(0);
                pma::TICK.put(data, model.generation.tick());
                Ok(Status::OK)
            }
            _ => refuse(model.lacking),
        }
    }

    /// An adapter's PMA knows only the port that it was asked at, which 0 also selects.
    #[inline]
    fn selected_port(&self, target: Target, number: u8, any_port: bool) -> Option<PortId> {
        let node = &self.topology.nodes[target.node];
        match (node.is_switch(), number) {
            (true, 0) => node.port(0).filter(|_| node.enhanced_port0),
            (false, 0) => Some(target.port),
            (is_switch, _) => node.port(number).filter(|&port| is_switch || any_port || port == target.port),
        }
    }

    #[inline]
    fn answer_counters(
        &mut self,
        node: NodeId,
        port: Option<PortId>,
        block: Block,
        request: &Header,
        data: &mut Data,
    ) -> Status {
        let number = pma::PORT_SELECT.get(data) as u8;
        if port.is_none() && !(number == pma::ALL_PORTS && self.topology.nodes[node].is_switch()) {
            return Status::BAD_FIELD;
        }
        let valid = self.devices[node].model.generation.valid(block);
        if request.method == method::SET {
            let selected = block.selected(data) & valid;
            match port {
                Some(port) => self.clear_counters(port, selected),
                None => {
                    self.topology.nodes[node].all_ports().for_each(|port| self.clear_counters(port, selected))
                }
            }
        }
        let mut values = match port {
            Some(port) => self.values(port),
            None => self.sum_of_ports(node),
        };
        if self.log.is_some() {
            self.log_reply(node, port, valid, request, &values);
        }
        // Junk changes with time, so that a reader who believes it sees errors and clears.
        for counter in (CounterSet::span(Counter::XmitBytes, Counter::Qp1Dropped) & !valid).iter() {
            if let Some(position) = block.position(counter) {
                values[counter.index()] = hash(self.now_ns, counter as u64) & position.field.max() | 1;
            }
        }
        block.encode(data, &values);
        Status::OK
    }

    fn sum_of_ports(&self, node: NodeId) -> Values {
        self.topology.nodes[node].external_ports().fold([0; Counter::COUNT], |sum: Values, port| {
            let values = self.values(port);
            std::array::from_fn(|at| sum[at].saturating_add(values[at]))
        })
    }

    #[cold]
    pub(super) fn log_reply(
        &mut self,
        node: NodeId,
        port: Option<PortId>,
        valid: CounterSet,
        request: &Header,
        values: &Values,
    ) {
        let reply = CounterReply {
            at: Duration::from_nanos(self.now_ns),
            guid: self.topology.nodes[node].guid,
            port: port.map_or(pma::ALL_PORTS, |port| self.topology.ports[port].number),
            attribute: request.attribute,
            method: request.method,
            tid: request.tid,
            valid,
            values: *values,
            resets: port.map_or([0; Counter::COUNT], |port| self.resets(port)),
        };
        self.log.get_or_insert_default().push(reply);
    }
}
