//! A device's subnet management agent.
//!
//! Of what a Set writes, only LIDs and port states change how the fabric behaves. The rest is kept
//! and read back, which is all that a subnet manager asks.

use mad_codec::fec::PortInfoExtended;
use mad_codec::field::{Field, Wire};
use mad_codec::header::{Header, Status, method};
use mad_codec::link::{PortState, Rate, Speed, Technology};
use mad_codec::smp::{self, MellanoxPortInfo, NodeInfo, PortInfo, SmInfo, SmState, SwitchInfo};
use mad_codec::smp::{attribute, capability};
use mad_codec::{Lid, Mad, opa};

use super::routes::Target;
use super::transit::refuse;
use super::{Attachment, DropCause, Fabric};
use crate::topology::PortId;

type Data = [u8; 64];

const GUID_INFO: u16 = 0x14;
const MULTICAST_FORWARDING: u16 = 0x1b;
const PARTITIONS: u16 = 32;
const MTU_4096: u8 = 5;
const EIGHT_VLS: u8 = 4;
const POLLING: u8 = 2;
const LINK_UP: u8 = 5;
/// CapabilityMask2's bits for 2x, HDR, NDR and XDR.
const NEWER_RATES: u16 = 1 << 4 | 1 << 5 | 1 << 10 | 1 << 12;
/// Fields of PortInfo that only a subnet manager reads.
const LINK_DOWN_DEFAULT: Field = Field::at(33, 4, 4);
const GUID_CAPACITY: Field = Field::at(50, 0, 8);

impl Fabric {
    pub(super) fn answer_smp(
        &mut self,
        target: Target,
        request: &Header,
        mad: &mut Mad,
    ) -> Result<Status, DropCause> {
        let is_set = request.method == method::SET;
        let has_key = self.check_m_key(target.port, request, mad)?;
        let data: &mut Data = mad[smp::DATA]
            .first_chunk_mut()
            .ok_or(DropCause::Malformed)?;
        let written = is_set.then_some(*data);
        let modifier = request.modifier;
        data.fill(0);

        let node = &self.topology.nodes[target.node];
        let end_port = self.topology.end_port(target.port);
        // On an adapter, port 0 stands for the one that the SMP came in by.
        let port = if modifier as u8 == 0 {
            Some(end_port)
        } else {
            node.port(modifier as u8)
        };
        match (request.attribute, port) {
            (attribute::NODE_INFO | attribute::NODE_DESCRIPTION, _) if is_set => {
                return Ok(Status::BAD_ATTRIBUTE);
            }
            (attribute::NODE_INFO, _) => self.describe_node(target.port).encode(data),
            (attribute::NODE_DESCRIPTION, _) => {
                for (to, byte) in data.iter_mut().zip(node.name.bytes()) {
                    *to = byte;
                }
            }
            (attribute::SWITCH_INFO, _) if node.is_switch() => {
                self.switch_info(end_port, written, data)
            }
            (
                attribute::PORT_INFO
                | attribute::MELLANOX_PORT_INFO
                | attribute::PORT_INFO_EXTENDED,
                None,
            ) => {
                return Ok(Status::BAD_FIELD);
            }
            (attribute::PORT_INFO, Some(port)) => {
                if let Some(written) = written {
                    self.set_port_info(port, written);
                }
                self.describe_port(port, target.port, data);
                if !has_key && self.subnet.m_key_protection == 1 {
                    data[..8].fill(0);
                }
            }
            (attribute::MELLANOX_PORT_INFO, Some(port))
                if node.is_mellanox() || self.can_run_fdr10(port) =>
            {
                let capable = self.can_run_fdr10(port);
                let fdr10_active = self.topology.ports[port].rate.speed == Speed::Fdr10;
                MellanoxPortInfo {
                    fdr10_supported: capable,
                    fdr10_enabled: capable,
                    fdr10_active,
                }
                .encode(data);
            }
            (attribute::PORT_INFO_EXTENDED, Some(port)) => {
                let mode = self.fec_mode(port);
                PortInfoExtended {
                    has_mode: mode.is_some(),
                    mode: mode.map_or(0, Wire::to_wire) as u16,
                }
                .encode(data);
            }
            (attribute::SM_INFO, _) if let Some(info) = self.sm_info(end_port) => info.encode(data),
            (other, _) => {
                if !self.table(end_port, (other, modifier), written, data) {
                    return refuse(self.devices[target.node].model.lacking);
                }
            }
        }
        Ok(Status::OK)
    }

    /// The NodeInfo that software at `at` reads from its own device.
    pub fn node_info(&self, at: Attachment) -> NodeInfo {
        self.describe_node(at.0)
    }

    /// The PortInfo that software at `at` reads from its own port.
    pub fn port_info(&self, at: Attachment) -> PortInfo {
        self.describe_port(at.0, at.0, &mut [0; 64])
    }

    fn can_run_fdr10(&self, port: PortId) -> bool {
        let best = self.ports[port].best_rate.speed;
        best == Speed::Fdr10 || self.topology.ports[port].rate.speed == Speed::Fdr10
    }

    pub(super) fn describe_node(&self, entry: PortId) -> NodeInfo {
        let node = self.topology.node_of(entry);
        let version = if self.technology() == Technology::OmniPath {
            opa::VERSION
        } else {
            1
        };
        NodeInfo {
            base_version: version,
            class_version: version,
            node_type: node.node_type,
            ports: node.port_count,
            system_guid: node.system_guid,
            guid: node.guid,
            port_guid: self.topology.ports[self.topology.end_port(entry)].guid,
            partition_capacity: PARTITIONS,
            device_id: node.device_id,
            revision: 0xa0,
            local_port: self.topology.ports[entry].number,
            vendor_id: node.vendor_id,
        }
    }

    fn switch_info(&mut self, port0: PortId, written: Option<Data>, data: &mut Data) {
        let key = (port0, attribute::SWITCH_INFO, 0);
        let node = self.topology.ports[port0].node;
        if let Some(written) = written {
            // Writing a one clears the bit.
            self.devices[node].port_changed &= !SwitchInfo::decode(&written)
                .unwrap_or_default()
                .port_state_change;
            self.written.insert(key, written);
        }
        let top = if self.sm_lid == Lid(0) {
            0
        } else {
            Lid::MAX_UNICAST.0 as u16
        };
        let settings = self.written.get(&key).and_then(|written| {
            *data = *written;
            SwitchInfo::decode(written)
        });
        SwitchInfo {
            linear_capacity: Lid::MAX_UNICAST.0 as u16 + 1,
            multicast_capacity: 1024,
            port_state_change: self.devices[node].port_changed,
            partition_enforcement_capacity: PARTITIONS,
            enhanced_port0: self.topology.nodes[node].enhanced_port0,
            ..settings.unwrap_or(SwitchInfo {
                linear_top: top,
                life_time: 18,
                ..SwitchInfo::default()
            })
        }
        .encode(data);
    }

    pub(super) fn describe_port(&self, id: PortId, entry: PortId, data: &mut Data) -> PortInfo {
        let port = &self.topology.ports[id];
        let status = &self.ports[id];
        let is_end_port = self.topology.end_port(id) == id;
        let settings = self
            .written
            .get(&(id, attribute::PORT_INFO, 0))
            .and_then(|written| {
                *data = *written;
                PortInfo::decode(written)
            });
        let mut unwritten = PortInfo {
            neighbor_mtu: MTU_4096,
            operational_vls: EIGHT_VLS,
            ..PortInfo::default()
        };
        if is_end_port {
            unwritten.m_key = self.m_key_at(id);
            unwritten.m_key_protection = self.subnet.m_key_protection;
            unwritten.subnet_prefix = 0xfe80 << 48;
            unwritten.sm_lid = self.sm_lid;
        }
        let mut info = PortInfo {
            local_port: self.topology.ports[entry].number,
            state: status.state,
            physical_state: if status.state.is_linked() {
                LINK_UP
            } else {
                POLLING
            },
            vl_capacity: EIGHT_VLS,
            vl_high_capacity: 8,
            vl_low_capacity: 8,
            mtu_capacity: MTU_4096,
            ..settings.unwrap_or(unwritten)
        };
        let best = status.best_rate;
        let enabled = port.enabled.unwrap_or(best);
        let advertised = Rate {
            lanes: enabled.lanes.max(best.lanes),
            speed: enabled.speed.max(best.speed),
        };
        info.set_rates(port.rate, advertised);
        if is_end_port {
            let is_sm = self.sm_info(id).is_some() || self.hosted_sms.contains(&id);
            info.lid = port.lid;
            info.lmc = port.lmc;
            info.capabilities = capability::SL_MAPPING
                | capability::EXTENDED_SPEEDS
                | capability::MASK2
                | if is_sm { capability::IS_SM } else { 0 };
            info.capabilities2 =
                NEWER_RATES | capability::EXTENDED_SPEEDS2 | capability::PORT_INFO_EXTENDED;
            GUID_CAPACITY.put(data, 1);
        }
        LINK_DOWN_DEFAULT.put(data, POLLING.into());
        info.encode(data);
        info
    }

    fn set_port_info(&mut self, id: PortId, written: Data) {
        let wanted = PortInfo::decode(&written).unwrap_or_default();
        self.written.insert((id, attribute::PORT_INFO, 0), written);
        let port = self.topology.ports[id];
        if self.topology.end_port(id) == id && (port.lid, port.lmc) != (wanted.lid, wanted.lmc) {
            self.set_lids(id, wanted.lid, wanted.lmc);
        }
        match (self.ports[id].state, wanted.state) {
            (PortState::Init, PortState::Armed) | (PortState::Armed, PortState::Active) => {
                self.set_state(id, wanted.state);
            }
            // The link trains again at once.
            (state, PortState::Down) if state.is_linked() => {
                for end in self.ends(id) {
                    self.set_state(end, self.trained_state());
                }
            }
            _ => {}
        }
    }

    pub(super) fn sm_info(&self, end_port: PortId) -> Option<SmInfo> {
        let (state, priority) = match Some(end_port) {
            port if port == self.subnet.master => (SmState::Master, 14),
            port if port == self.subnet.standby => (SmState::Standby, 7),
            _ => return None,
        };
        let activity = (self.now_ns / 1_000_000) as u32;
        Some(SmInfo {
            guid: self.topology.ports[end_port].guid,
            key: 0,
            activity,
            priority,
            state,
        })
    }

    /// Reads or writes one block of a table, and says whether the device has it.
    fn table(
        &mut self,
        end_port: PortId,
        (id, modifier): (u16, u32),
        written: Option<Data>,
        data: &mut Data,
    ) -> bool {
        let forwarding = matches!(id, attribute::LINEAR_FORWARDING | MULTICAST_FORWARDING);
        match id {
            attribute::PKEY_TABLE if modifier as u16 == 0 => data[..2].fill(0xff),
            GUID_INFO if modifier == 0 => {
                data[..8].copy_from_slice(&self.topology.ports[end_port].guid.0.to_be_bytes())
            }
            attribute::SL_TO_VL => {
                data[..8].copy_from_slice(&[0x01, 0x23, 0x45, 0x67, 0x01, 0x23, 0x45, 0x67])
            }
            attribute::VL_ARBITRATION => {
                for vl in 0..8 {
                    data[2 * vl..][..2].copy_from_slice(&[vl as u8, 4]);
                }
            }
            _ if forwarding && self.topology.node_of(end_port).is_switch() => {}
            _ => return false,
        }
        let key = (end_port, id, modifier);
        if let Some(written) = written {
            self.written.insert(key, written);
        }
        match self.written.get(&key) {
            Some(written) => *data = *written,
            // The model routes without forwarding tables, so it has none to show until one is written.
            None if forwarding => return false,
            None => {}
        }
        true
    }
}
