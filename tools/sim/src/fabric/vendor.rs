//! A device's agent for NVIDIA's vendor class: its key, GeneralInfo, and the way to its registers.

use std::time::Duration;

use mad_codec::field::Field;
use mad_codec::header::{Header, Status, method};
use mad_codec::pma::ClassPortInfo;
use mad_codec::vendor::{self, GeneralInfo, attribute};
use mad_codec::{Guid, Mad};

use super::routes::Target;
use super::signal::PAST_SECONDS;
use super::transit::refuse;
use super::{DropCause, Fabric};
use crate::hardware::{AGGREGATION_NODE, Traits, usual_firmware, usually_has_registers};
use crate::random::hash;
use crate::topology::{NodeId, PortId};

/// Reads the chip's memory. mstflint's programs identify the chip by it.
const MEMORY: u16 = 0x50;

/// What has happened to a node's chassis and firmware.
#[derive(Clone, Copy, Default)]
pub(super) struct Condition {
    /// `None` if it has run since before the fabric's start.
    pub booted_ns: Option<u64>,
    pub temperature_c: Option<f64>,
    /// A bit for each tachometer.
    pub stopped_fans: u16,
    /// What reading a register takes beyond the usual.
    pub register_delay: Duration,
}

impl Fabric {
    pub(super) fn traits(&self, node: NodeId) -> Option<&Traits> {
        self.hardware.traits.get(&node)
    }

    pub(super) fn traits_of_port(&self, port: PortId) -> Option<&Traits> {
        self.traits(self.topology.ports[port].node)
    }

    fn vs_key_at(&self, port: PortId) -> u64 {
        match self.hardware.vs_key {
            0 => 0,
            seed => hash(seed, self.port_guid(port).0).max(1),
        }
    }

    /// The text of the subnet manager's `guid2vskey`: each end port's GUID and its key. `None` if the
    /// devices want no key.
    pub fn guid2vskey(&self) -> Option<String> {
        let line = |port| format!("{} {}\n", self.port_guid(port), Guid(self.vs_key_at(port)));
        (self.hardware.vs_key != 0).then(|| self.topology.addressed_ports().map(line).collect())
    }

    pub(super) fn general_info(&self, id: NodeId) -> GeneralInfo {
        let device_id = self.topology.nodes[id].device_id;
        let traits = self.traits(id).cloned().unwrap_or_default();
        let usual = (!self.hardware.is_recorded).then(|| usual_firmware(device_id));
        let uptime_seconds = match self.devices[id].condition.booted_ns {
            Some(booted_ns) => ((self.now_ns - booted_ns) / 1_000_000_000) as u32,
            None => (traits.uptime_seconds.unwrap_or(PAST_SECONDS as u32))
                .saturating_add((self.now_ns / 1_000_000_000) as u32),
        };
        GeneralInfo {
            device_id,
            uptime_seconds,
            firmware: traits.firmware.or(usual.map(|(firmware, _)| firmware)),
            psid: traits.psid.or(usual.map(|(_, psid)| psid.to_owned())),
            has_registers: traits
                .has_registers
                .unwrap_or(usually_has_registers(device_id)),
        }
    }

    pub(super) fn answer_vendor(
        &mut self,
        target: Target,
        request: &Header,
        mad: &mut Mad,
    ) -> Result<Status, DropCause> {
        let node = &self.topology.nodes[target.node];
        if !node.is_mellanox() {
            return Err(DropCause::NoListener);
        }
        if node.device_id == AGGREGATION_NODE {
            return Ok(Status::BAD_VERSION);
        }
        let key = self.vs_key_at(target.port);
        if key != 0 && vendor::VS_KEY.get(mad) != key {
            return Err(DropCause::VsKey);
        }
        let info = self.general_info(target.node);
        let is_get = request.method == method::GET;
        match request.attribute {
            attribute::CLASS_PORT_INFO if is_get => {
                let class = ClassPortInfo {
                    base_version: 1,
                    class_version: 1,
                    ..ClassPortInfo::default()
                };
                class.encode(&mut mad[vendor::DATA]);
            }
            attribute::GENERAL_INFO if is_get => {
                mad[vendor::DATA].fill(0);
                info.encode(&mut mad[vendor::DATA]);
            }
            attribute::REGISTER if info.has_registers && is_get => {
                if vendor::BLOCK.get(mad) > 0 {
                    mad[vendor::REGISTER].fill(0);
                    return Ok(Status::OK);
                }
                let register = &mut mad[vendor::REGISTER];
                let read = self.read_register(target, request.modifier as u16, register);
                return Ok(read.err().unwrap_or(Status::OK));
            }
            MEMORY if is_get => {
                let address = request.modifier >> 24 << 16 | request.modifier & 0xffff;
                mad[vendor::DATA].fill(0);
                Field::at(32, 0, 32).put(mad, memory(info.device_id, address));
            }
            MEMORY => {}
            _ => return refuse(self.devices[target.node].model.lacking),
        }
        Ok(Status::OK)
    }
}

/// The words of a chip's memory by which mstflint tells its model, and finds it ready.
fn memory(device_id: u16, address: u32) -> u64 {
    match (address, device_id) {
        (0xf_0014, 0x1017) => 0x20d,
        (0xf_0014, 0x101b) => 0x20f,
        (0xf_0014, 0x1021) => 0x218,
        (0xf_0014, 0xd2f0) => 0x24d,
        (0xf_0014, 0xd2f2) => 0x257,
        (0 | 0x10_0000, _) => 0x0120_0000,
        (0x20_0000, _) => 0x2000_0000,
        _ => 0,
    }
}
