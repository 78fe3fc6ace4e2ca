//! What a device says of itself in NVIDIA's vendor class, and what its links are made of.

use std::collections::HashMap;

use mad_codec::link::Speed;
use mad_codec::vendor::Firmware;
use serde::Deserialize;

use crate::topology::{NodeId, PortId};

/// ConnectX-4 is the first adapter whose registers can be read with a Get.
const CONNECTX_4: u16 = 0x1013;
const SWITCHX: u16 = 0xc738;
pub(crate) const AGGREGATION_NODE: u16 = 0xcf09;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cable {
    Copper,
    Optical,
}

/// A FEC mode, whose value is its code in PDDR.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Fec {
    #[serde(rename = "none")]
    Off = 0,
    #[serde(rename = "firecode")]
    Firecode = 1,
    #[serde(rename = "rs-528")]
    Rs528 = 2,
    #[serde(rename = "ll-rs")]
    LowLatency = 3,
    #[serde(rename = "rs-544")]
    Rs544 = 7,
    #[serde(rename = "rs-544-plr")]
    Rs544WithPlr = 12,
    #[serde(rename = "ll-rs-plr")]
    LowLatencyWithPlr = 13,
}

impl Fec {
    /// What a link trains to unless it is told otherwise.
    pub fn usual(speed: Speed, cable: Cable) -> Fec {
        match cable {
            _ if speed < Speed::Edr => Fec::Off,
            _ if speed == Speed::Edr => Fec::Rs528,
            Cable::Copper => Fec::LowLatencyWithPlr,
            Cable::Optical => Fec::Rs544,
        }
    }
}

/// Where one node differs from what its model suggests.
#[derive(Clone, Debug, Default)]
pub(crate) struct Traits {
    pub firmware: Option<Firmware>,
    pub psid: Option<String>,
    pub uptime_seconds: Option<u32>,
    pub has_registers: Option<bool>,
    /// Whether it can give optical power in microwatts.
    pub has_microwatts: Option<bool>,
    /// A fault of its firmware: reading a port's counters clears them.
    pub clears_on_read: bool,
    pub temperature_c: Option<f64>,
    /// These two hold for each of its links.
    pub cable: Option<Cable>,
    pub fec: Option<Fec>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Hardware {
    pub traits: HashMap<NodeId, Traits>,
    /// PDDR's codes, from a recording.
    pub recorded_fec: HashMap<PortId, u16>,
    /// A recording's gaps stay unknown, since made-up readings would look healthy.
    pub is_recorded: bool,
    /// What each port's VS_Key is derived from; 0 for no protection.
    pub vs_key: u64,
}

/// The firmware and the PSID that a device of this model has unless it is given others.
pub(crate) fn usual_firmware(device_id: u16) -> (Firmware, &'static str) {
    let (version, psid) = match device_id {
        0x1017 => ([16, 35, 3006], "MT_0000000010"),
        0x1021 => ([28, 40, 1000], "MT_0000000838"),
        0xd2f0 => ([27, 2012, 1010], "MT_0000000063"),
        0xd2f2 => ([31, 2012, 1024], "MT_0000000579"),
        _ => ([20, 39, 1002], "MT_0000000223"),
    };
    (Firmware(version), psid)
}

pub(crate) fn usually_has_registers(device_id: u16) -> bool {
    device_id >= CONNECTX_4 && device_id != SWITCHX
}
