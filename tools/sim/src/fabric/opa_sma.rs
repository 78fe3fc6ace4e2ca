//! An Omni-Path device's subnet management agent. It takes no Set, so no real manager can run on it.

use mad_codec::header::{Header, Status, method};
use mad_codec::link::{Rate, Speed};
use mad_codec::opa::smp::attribute::*;
use mad_codec::opa::smp::{
    Map, NodeInfo, PortInfo, SPEEDS, SmInfo, SwitchInfo, data_offset, vl_mtu, width_code,
};
use mad_codec::opa::{self, MANAGEMENT_VL};
use mad_codec::smp::{attribute, capability};
use mad_codec::{Guid, Lid, Mad};

use super::Fabric;
use super::routes::Target;
use super::transit::{Answer, refuse};
use crate::topology::PortId;

const DATA_VLS: u8 = 4;
const MTU_2048: u8 = 4;
const MTU_10240: u8 = 7;
const ALL_WIDTHS: u16 = 0xf;

/// One of an Omni-Path port's tables.
#[derive(Clone, Copy, Debug)]
pub enum Table {
    /// Its first 32 keys, two bytes each.
    Pkeys,
    SlToSc,
    /// For what comes in by the port and leaves by this one.
    ScToSc {
        egress: u8,
    },
    ScToVlTransmit,
}

impl Fabric {
    /// Overwrites the start of a table, as a subnet manager would. Traffic does not follow it.
    ///
    /// # Panics
    /// If the fabric has no such port.
    pub fn write_table(&mut self, node: Guid, port: u8, table: Table, start: &[u8]) {
        let (attribute, index) = match table {
            Table::Pkeys => (attribute::PKEY_TABLE, 0),
            Table::SlToSc => (SL_TO_SC, 0),
            Table::ScToSc { egress } => (SC_TO_SC, egress.into()),
            Table::ScToVlTransmit => (SC_TO_VL_TRANSMIT, 0),
        };
        let key = (self.port_id(node, port), attribute, index);
        let mut block = self.table_block(key);
        block[..start.len()].copy_from_slice(start);
        self.written.insert(key, block);
    }

    fn table_block(&self, key: (PortId, u16, u32)) -> [u8; 64] {
        let unwritten = |at: usize| match key.1 {
            attribute::PKEY_TABLE => self
                .technology()
                .usual_pkeys()
                .get(at / 2)
                .map_or(0, |key| key.to_be_bytes()[at % 2]),
            SC_TO_SC => at as u8,
            _ if at < DATA_VLS.into() => at as u8,
            _ => MANAGEMENT_VL,
        };
        self.written
            .get(&key)
            .copied()
            .unwrap_or_else(|| std::array::from_fn(unwritten))
    }

    pub(super) fn answer_opa_smp(&mut self, target: Target, request: &Header, mad: &Mad) -> Answer {
        let has_key = self.check_m_key(target.port, request, mad)?;
        let offset = data_offset(request.class);
        let mut reply = mad[..offset].to_vec();
        reply.resize(opa::MAD_BYTES, 0);
        let filled = match request.method {
            method::GET => self.get_attribute(target, request, has_key, &mut reply[offset..]),
            _ => Err(Status::BAD_ATTRIBUTE),
        };
        match filled {
            Ok(length) => reply.truncate(offset + length.next_multiple_of(8)),
            Err(Status::BAD_ATTRIBUTE) => {
                return refuse(self.devices[target.node].model.lacking).map(Err);
            }
            Err(status) => return Ok(Err(status)),
        }
        Ok(Ok(reply))
    }

    /// Writes the attribute, and gives its length.
    fn get_attribute(
        &self,
        target: Target,
        request: &Header,
        has_key: bool,
        data: &mut [u8],
    ) -> Result<usize, Status> {
        let node = &self.topology.nodes[target.node];
        let end_port = self.topology.end_port(target.port);
        let [count, third, second, first] = request.modifier.to_be_bytes();
        // An adapter speaks of the port that the SMP came in by, whichever it names.
        let port = |number: u8| {
            if node.is_switch() {
                node.port(number).ok_or(Status::BAD_FIELD)
            } else {
                Ok(end_port)
            }
        };
        let map = |key, data: &mut [u8]| {
            data[..Map::BYTES].copy_from_slice(&self.table_block(key)[..Map::BYTES])
        };
        // Each of the ports from `first` on gets `size` bytes.
        let each_port = |size: usize, data: &mut [u8], fill: &dyn Fn(PortId, &mut [u8])| {
            let length = usize::from(count) * size;
            let blocks = data
                .get_mut(..length)
                .filter(|_| count == 1 || count > 1 && node.is_switch());
            for (step, block) in (0..).zip(blocks.ok_or(Status::BAD_FIELD)?.chunks_exact_mut(size))
            {
                fill(
                    port(first.checked_add(step).ok_or(Status::BAD_FIELD)?)?,
                    block,
                );
            }
            Ok(length)
        };
        match request.attribute {
            attribute::NODE_INFO => {
                NodeInfo::from(self.describe_node(target.port)).encode(data);
                Ok(NodeInfo::BYTES)
            }
            attribute::NODE_DESCRIPTION => {
                for (to, byte) in data[..64].iter_mut().zip(node.name.bytes()) {
                    *to = byte;
                }
                Ok(64)
            }
            attribute::SWITCH_INFO if node.is_switch() => {
                SwitchInfo {
                    linear_capacity: Lid::MAX_UNICAST.0 + 1,
                    linear_top: Lid::MAX_UNICAST.0,
                    partition_enforcement_capacity: 32,
                    routing_supported: 1,
                    routing_enabled: 1,
                    enhanced_port0: node.enhanced_port0,
                }
                .encode(data);
                Ok(SwitchInfo::BYTES)
            }
            attribute::PORT_INFO => {
                each_port(PortInfo::BYTES.next_multiple_of(8), data, &|port, data| {
                    self.describe_opa_port(port, target.port, has_key, data)
                })
            }
            attribute::SM_INFO if let Some(info) = self.sm_info(end_port) => {
                let mad_codec::smp::SmInfo {
                    guid,
                    key,
                    activity,
                    priority,
                    state,
                } = info;
                SmInfo {
                    guid,
                    key,
                    activity,
                    priority,
                    state,
                }
                .encode(data);
                Ok(SmInfo::BYTES)
            }
            attribute::PKEY_TABLE if (count, second, first) != (1, 0, 0) => Err(Status::BAD_FIELD),
            attribute::PKEY_TABLE => {
                data[..64].copy_from_slice(&self.table_block((
                    port(third)?,
                    attribute::PKEY_TABLE,
                    0,
                )));
                Ok(64)
            }
            SL_TO_SC | SC_TO_SL => {
                map((end_port, request.attribute, 0), data);
                Ok(Map::BYTES)
            }
            SC_TO_SC if node.is_switch() && (second == 0 || first == 0) => Err(Status::BAD_FIELD),
            SC_TO_SC if node.is_switch() => {
                let ingress = port(second)?;
                let number = |egress: PortId| self.topology.ports[egress].number.into();
                each_port(Map::BYTES, data, &|egress, data| {
                    map((ingress, SC_TO_SC, number(egress)), data)
                })
            }
            SC_TO_VL_RECEIVE | SC_TO_VL_TRANSMIT | SC_TO_VL_NEIGHBOUR => {
                each_port(Map::BYTES, data, &|port, data| {
                    map((port, request.attribute, 0), data)
                })
            }
            _ => Err(Status::BAD_ATTRIBUTE),
        }
    }

    /// A link with fewer lanes than it once had has dropped them without training again.
    fn describe_opa_port(&self, id: PortId, entry: PortId, has_key: bool, data: &mut [u8]) {
        let common = self.describe_port(id, entry, &mut [0; 64]);
        let port = &self.topology.ports[id];
        let peer = port.peer.filter(|_| common.state.is_linked());
        let uncabled = Rate {
            lanes: 4,
            speed: Speed::Opa25,
        };
        let (rate, trained) = match port.peer {
            Some(_) => (port.rate, self.ports[id].best_rate),
            None => (uncabled, uncabled),
        };
        let speed_code = |speed| {
            SPEEDS
                .iter()
                .position(|&known| known == speed)
                .map_or(0, |bit| 1 << bit)
        };
        let speeds = speed_code(trained.speed) | 1;
        let hides_key = !has_key && self.subnet.m_key_protection == 1;
        PortInfo {
            lid: common.lid,
            lmc: common.lmc,
            state: common.state,
            physical_state: common.physical_state,
            m_key: if hides_key { 0 } else { common.m_key },
            m_key_protection: common.m_key_protection,
            sm_lid: common.sm_lid,
            subnet_prefix: common.subnet_prefix,
            capabilities: common.capabilities & capability::IS_SM,
            local_port: common.local_port,
            vl_capacity: 8,
            operational_vls: if port.number == 0 { 1 } else { DATA_VLS },
            mtu_capacity: MTU_10240,
            speed_supported: speeds,
            speed_enabled: speeds,
            speed_active: speed_code(rate.speed),
            width_supported: ALL_WIDTHS,
            width_enabled: width_code(trained.lanes),
            width_active: width_code(trained.lanes),
            downgrade_supported: ALL_WIDTHS,
            downgrade_enabled: ALL_WIDTHS,
            downgrade_transmit: width_code(rate.lanes),
            downgrade_receive: width_code(rate.lanes),
            neighbor_guid: peer.map_or(Guid(0), |peer| self.topology.node_of(peer).guid),
            neighbor_port: peer.map_or(0, |peer| self.topology.ports[peer].number),
            neighbor_type: peer
                .is_some_and(|peer| self.topology.node_of(peer).is_switch())
                .into(),
            management_allowed: true,
            ..PortInfo::default()
        }
        .encode(data);
        for vl in 0..DATA_VLS {
            vl_mtu(vl).put(data, MTU_10240.into());
        }
        vl_mtu(MANAGEMENT_VL).put(data, MTU_2048.into());
    }
}
