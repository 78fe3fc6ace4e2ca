//! A device's performance management agent.

use std::time::Duration;

use mad_codec::header::{Header, Status, method};
use mad_codec::pma::{self, Block, ClassPortInfo, Data, attribute};
use mad_codec::umad::{Address, GSI_QKEY};
use mad_codec::{Counter, CounterSet, Lid, Mad};

use super::counters::Values;
use super::routes::Target;
use super::signal::Cleared;
use super::transit::refuse;
use super::{Attachment, CounterReply, DropCause, Fabric};
use crate::model::{Planes, PortSelect};
use crate::random::hash;
use crate::topology::{NodeId, PortId};

/// Where a node's PMA has moved.
#[derive(Clone, Copy)]
pub(super) struct Redirect {
    /// `None` for the port's own.
    pub lid: Option<Lid>,
    pub qp: u32,
}

/// The ports that a request is about.
#[derive(Clone, Copy)]
enum Selection {
    Port(PortId),
    /// The sum over this port and its other planes.
    Planes(PortId),
    /// The sum over a switch's ports.
    Switch,
}

impl Fabric {
    /// QP 1 at the node's own LID moves the PMA back.
    pub(super) fn redirect_pma(&mut self, node: NodeId, to: Redirect) {
        if let Some(Redirect { lid: Some(lid), qp }) = self.devices[node].redirect.take() {
            self.moved_pmas.remove(&(lid, qp));
        }
        if let Some(lid) = to.lid {
            self.moved_pmas.insert((lid, to.qp), node);
        }
        if to.lid.is_some() || to.qp != 1 {
            self.devices[node].redirect = Some(to);
        }
    }

    #[inline]
    pub(super) fn route_to_pma(
        &mut self,
        from: Attachment,
        to: Address,
    ) -> Result<Target, DropCause> {
        let moved = self.moved_pmas.get(&(to.lid, to.qp));
        let lid = moved.map_or(to.lid, |&node| {
            self.topology.ports[self.topology.home_port(node)].lid
        });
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
        let info = || model.class_port_info(self.topology.nodes[target.node].is_switch());
        let moved = self.devices[target.node].redirect;
        match moved {
            Some(moved) if moved.qp == qp && moved.lid.is_none_or(|moved| moved == lid) => {}
            _ if qp != 1 => return Err(DropCause::NoListener),
            Some(moved) => {
                data.fill(0);
                let redirect_lid = moved.lid.unwrap_or(lid);
                let redirect_qp = moved.qp;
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

        if request.attribute == attribute::CLASS_PORT_INFO {
            data.fill(0);
            info().encode(data);
            return Ok(Status::OK);
        }
        if model.pm_key {
            return Err(DropCause::PmKey);
        }

        // A PMA with a LID of its own speaks for all ports of an adapter.
        let any_port = moved.is_some_and(|moved| moved.lid.is_some());
        let selection = self.select(target, pma::PORT_SELECT.get(data) as u8, any_port);
        let block = Block::ALL
            .into_iter()
            .find(|block| block.attribute() == request.attribute);
        if let Some(block) = block.filter(|&block| !model.profile.advertised(block).is_empty()) {
            let Some(selection) = selection else {
                return Ok(Status::BAD_FIELD);
            };
            self.answer_counters(target.node, selection, block, request, data);
        } else if request.attribute == attribute::SAMPLES_CONTROL {
            if matches!(selection, None | Some(Selection::Switch)) {
                return Ok(Status::BAD_FIELD);
            }
            data[2..].fill(0);
            pma::TICK.put(data, model.profile.tick.into());
        } else if request.attribute == attribute::EXTENDED_SPEEDS_COUNTERS
            && model.profile.has_fec_counters()
            && !self.hardware.is_recorded
        {
            let Some(Selection::Port(port) | Selection::Planes(port)) = selection else {
                return Ok(Status::BAD_FIELD);
            };
            if request.method == method::SET {
                self.clear_signal(port, Cleared::Standard);
            }
            data[16..].fill(0);
            self.write_fec_counters(port, data);
        } else {
            return refuse(model.lacking);
        }
        if model.port_select == PortSelect::Zero {
            pma::PORT_SELECT.put(data, 0);
        }
        Ok(Status::OK)
    }

    /// An adapter's PMA knows only the port that it was asked at, which 0 also selects, and that
    /// port's other planes.
    #[inline]
    fn select(&self, target: Target, number: u8, any_port: bool) -> Option<Selection> {
        let node = &self.topology.nodes[target.node];
        if node.is_switch() {
            return match number {
                pma::ALL_PORTS => Some(Selection::Switch),
                0 if !node.enhanced_port0 => None,
                _ => node.port(number).map(Selection::Port),
            };
        }
        let port = if number == 0 {
            target.port
        } else {
            node.port(number)?
        };
        if !any_port && !self.topology.are_planes(port, target.port) {
            return None;
        }
        Some(match self.devices[target.node].model.planes {
            Planes::Each => Selection::Port(port),
            Planes::Sum => Selection::Planes(port),
        })
    }

    #[inline]
    fn answer_counters(
        &mut self,
        node: NodeId,
        selection: Selection,
        block: Block,
        request: &Header,
        data: &mut Data,
    ) {
        let profile = self.devices[node].model.profile;
        let advertised = profile.advertised(block);
        let counted = profile.counted(block);
        if request.method == method::SET {
            let selected = block.selected(data) & counted;
            for port in self.ports_of(node, selection) {
                self.clear_counters(port, selected);
            }
        }
        let mut values = match selection {
            Selection::Port(port) => self.values(port),
            _ => self.sum_of(self.ports_of(node, selection)),
        };
        if self.log.is_some() {
            let port = match selection {
                Selection::Port(port) | Selection::Planes(port) => Some(port),
                Selection::Switch => None,
            };
            self.log_reply(node, port, counted, request, &values);
        }
        if let Selection::Port(port) = selection {
            self.subtract_lags(port, block, &mut values);
        }
        for counter in (advertised & !counted).iter() {
            values[counter.index()] = 0;
        }
        // Junk changes with time, so that a reader who believes it sees errors and clears.
        for counter in
            (CounterSet::span(Counter::XmitBytes, Counter::Qp1Dropped) & !advertised).iter()
        {
            if let Some(position) = block.position(counter) {
                values[counter.index()] =
                    hash(self.now_ns, counter as u64) & position.field.max() | 1;
            }
        }
        block.encode(data, &values);
    }

    fn ports_of(&self, node: NodeId, selection: Selection) -> Vec<PortId> {
        match selection {
            Selection::Port(port) => vec![port],
            Selection::Planes(port) => self.topology.planes(port),
            Selection::Switch => self.topology.nodes[node].all_ports().collect(),
        }
    }

    fn sum_of(&self, ports: Vec<PortId>) -> Values {
        let mut sums: Values = [0; Counter::COUNT];
        for port in ports
            .into_iter()
            .filter(|&port| self.topology.ports[port].number != 0)
        {
            for (sum, value) in sums.iter_mut().zip(self.values(port)) {
                *sum = sum.saturating_add(value);
            }
        }
        sums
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
            saturated: self.saturated_among(node, values),
            values: *values,
            resets: port.map_or([0; Counter::COUNT], |port| self.resets(port)),
        };
        self.log.get_or_insert_default().push(reply);
    }
}
