//! An Omni-Path device's performance management agent.

use mad_codec::Mad;
use mad_codec::header::{Header, Status, method};
use mad_codec::opa::pma::{self, ClassPortInfo, Clear, Get, Ports, attribute};
use mad_codec::opa::{self, MANAGEMENT_VL};

use super::Fabric;
use super::routes::Target;
use super::transit::{Answer, refuse};
use crate::topology::PortId;

/// Of every 1,024 counts of a port's counter, those of each lane.
const LANE_SHARES: [(u8, u64, u64); 5] = [
    (0, 0, 512),
    (1, 512, 256),
    (2, 768, 128),
    (3, 896, 127),
    (MANAGEMENT_VL, 1023, 1),
];

/// The lanes' values never fall while the port's rises, and add up to it.
fn lane_share(value: u64, vl: u8) -> u64 {
    let share = LANE_SHARES.iter().find(|(lane, ..)| *lane == vl);
    share.map_or(0, |&(_, first, count)| {
        value / 1024 * count + (value % 1024).saturating_sub(first).min(count)
    })
}

impl Fabric {
    pub(super) fn answer_opa_pma(&mut self, target: Target, request: &Header, mad: &Mad) -> Answer {
        let is_set = request.method == method::SET;
        match (request.attribute, Get::decode(mad), Clear::decode(mad)) {
            (_, Some(get), _) if !is_set => Ok(self.get_counters(target, request, get, mad)),
            (attribute::CLEAR_PORT_STATUS, _, Some(clear)) if is_set => {
                let ports = self
                    .selected_ports(target, clear.ports)
                    .filter(|_| opa::count_of(request.modifier) == 1);
                for &port in ports.iter().flatten() {
                    self.clear_counters(port, clear.counters);
                }
                Ok(ports
                    .map(|_| mad[..Clear::MAD_BYTES].to_vec())
                    .ok_or(Status::BAD_FIELD))
            }
            (attribute::CLASS_PORT_INFO, ..) if !is_set => {
                let mut reply = vec![0; pma::DATA_OFFSET + ClassPortInfo::BYTES];
                let base_version = opa::VERSION;
                let class_version = opa::VERSION;
                ClassPortInfo {
                    base_version,
                    class_version,
                    response_time: 18,
                    ..ClassPortInfo::default()
                }
                .encode(&mut reply[pma::DATA_OFFSET..]);
                Ok(Ok(reply))
            }
            _ => refuse(self.devices[target.node].model.lacking).map(Err),
        }
    }

    /// `None` if there are none, or the node lacks one.
    fn selected_ports(&self, target: Target, numbers: Ports) -> Option<Vec<PortId>> {
        let node = &self.topology.nodes[target.node];
        let port = |number| {
            node.port(number)
                .filter(|&port| node.is_switch() || port == target.port)
        };
        numbers
            .iter()
            .map(port)
            .collect::<Option<Vec<_>>>()
            .filter(|ports| !ports.is_empty())
    }

    fn get_counters(
        &mut self,
        target: Target,
        request: &Header,
        get: Get,
        mad: &Mad,
    ) -> Result<Vec<u8>, Status> {
        let ports = self
            .selected_ports(target, get.ports)
            .filter(|_| get.vl_mask & !opa::ALL_VLS == 0);
        let ports = ports.ok_or(Status::BAD_FIELD)?;
        if usize::from(opa::count_of(request.modifier)) != ports.len() {
            return Err(pma::MISCOUNTED);
        } else if get.reply_bytes() > opa::MAD_BYTES {
            return Err(pma::TOO_LARGE);
        }
        let mut reply = mad[..Clear::MAD_BYTES].to_vec();
        reply.resize(get.reply_bytes(), 0);
        let mut ports = ports.into_iter();
        let read = |_| {
            let port = ports.next().expect("each number has a port");
            let values = self.values(port);
            if self.log.is_some() {
                self.log_reply(
                    target.node,
                    Some(port),
                    get.block.counters(),
                    request,
                    &values,
                );
            }
            (values, self.link_quality(port))
        };
        get.answer(&mut reply, read, lane_share);
        Ok(reply)
    }

    /// 5, less one for each lane that the link has dropped.
    fn link_quality(&self, id: PortId) -> u8 {
        let port = &self.topology.ports[id];
        let status = &self.ports[id];
        if port.peer.is_some() && status.state.is_linked() {
            5u8.saturating_sub(status.best_rate.lanes - port.rate.lanes)
        } else {
            0
        }
    }
}
