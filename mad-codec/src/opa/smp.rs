//! Omni-Path's subnet management packets and their attributes.

use std::ops::Range;

use super::{MAD_BYTES, MANAGEMENT_VL, request};
use crate::field::{Field, wire_struct};
use crate::header::{class, method};
use crate::link::{PortState, Rate, Speed};
use crate::smp::{self, M_KEY, Route, SmState};
use crate::{Guid, Lid, Mad, NodeType};

/// Those that InfiniBand lacks. The others have its numbers.
pub mod attribute {
    pub const SL_TO_SC: u16 = 0x17;
    pub const SC_TO_SC: u16 = 0x81;
    pub const SC_TO_SL: u16 = 0x82;
    pub const SC_TO_VL_RECEIVE: u16 = 0x83;
    pub const SC_TO_VL_TRANSMIT: u16 = 0x84;
    pub const SC_TO_VL_NEIGHBOUR: u16 = 0x85;
}

/// DrSLID and DrDLID together; all ones in a pure directed route.
pub const DIRECTED_LIDS: Field = Field::at(32, 0, 64);
/// Each path has its first hop at index 1.
pub const INITIAL_PATH: Range<usize> = 40..104;
pub const RETURN_PATH: Range<usize> = 104..168;

/// Where the attribute starts in an SMP of this class.
pub const fn data_offset(class: u8) -> usize {
    if class == class::SMP_DIRECTED {
        176
    } else {
        32
    }
}

/// Writes a Get into a zeroed MAD.
pub fn encode_get(mad: &mut Mad, route: &Route, attribute: u16, modifier: u32, m_key: u64) {
    let mut header = request(class::SMP_LID_ROUTED, method::GET, attribute, modifier);
    if let Route::Directed(path) = route {
        let ports = path.ports();
        header.class = class::SMP_DIRECTED;
        header.hop_count = ports.len() as u8;
        DIRECTED_LIDS.put(mad, u64::MAX);
        mad[INITIAL_PATH][1..=ports.len()].copy_from_slice(ports);
    }
    header.encode(mad);
    M_KEY.put(mad, m_key);
}

/// All that follows an SMP's route; `None` if the MAD ends before that.
pub fn data(mad: &[u8]) -> Option<&[u8]> {
    mad.get(data_offset(*mad.get(1)?)..)
}

/// The modifiers of the attributes that have one.
pub mod modifier {
    use crate::opa::counted;

    /// For PortInfo and the three SC to VL maps.
    pub fn port(port: u8) -> u32 {
        counted(1, port.into())
    }

    pub fn pkeys(port: u8, block: u16) -> u32 {
        counted(1, u32::from(port) << 16 | u32::from(block))
    }

    /// For the maps from `ingress` to `count` ports, the first of which is `egress`.
    pub fn sc_to_sc(ingress: u8, egress: u8, count: u8) -> u32 {
        counted(count, u32::from(ingress) << 8 | u32::from(egress))
    }
}

wire_struct! {
    pub struct NodeInfo[44] {
        base_version: u8 = (0, 0, 8),
        class_version: u8 = (1, 0, 8),
        node_type: NodeType = (2, 0, 8),
        ports: u8 = (3, 0, 8),
        system_guid: Guid = (8, 0, 64),
        guid: Guid = (16, 0, 64),
        port_guid: Guid = (24, 0, 64),
        partition_capacity: u16 = (32, 0, 16),
        device_id: u16 = (34, 0, 16),
        revision: u32 = (36, 0, 32),
        local_port: u8 = (40, 0, 8),
        vendor_id: u32 = (41, 0, 24),
    }
}

/// Both fabrics' NodeInfo has the same members, in other places.
macro_rules! convert_node_info {
    ($from:ty => $to:ty) => {
        impl From<$from> for $to {
            fn from(info: $from) -> Self {
                Self {
                    base_version: info.base_version,
                    class_version: info.class_version,
                    node_type: info.node_type,
                    ports: info.ports,
                    system_guid: info.system_guid,
                    guid: info.guid,
                    port_guid: info.port_guid,
                    partition_capacity: info.partition_capacity,
                    device_id: info.device_id,
                    revision: info.revision,
                    local_port: info.local_port,
                    vendor_id: info.vendor_id,
                }
            }
        }
    };
}
convert_node_info!(NodeInfo => smp::NodeInfo);
convert_node_info!(smp::NodeInfo => NodeInfo);

wire_struct! {
    pub struct SwitchInfo[84] {
        linear_capacity: u32 = (0, 0, 32),
        linear_top: u32 = (12, 0, 32),
        partition_enforcement_capacity: u16 = (70, 0, 16),
        routing_supported: u8 = (74, 0, 8),
        routing_enabled: u8 = (75, 0, 8),
        enhanced_port0: bool = (76, 4, 1),
    }
}

wire_struct! {
    /// On a switch, only port 0's LID, LMC and capabilities mean anything. The table of MTUs is
    /// apart, in [`vl_mtu`].
    pub struct PortInfo[242] {
        lid: Lid = (0, 0, 32),
        /// A count of data lanes, as is `operational_vls`.
        vl_capacity: u8 = (9, 3, 5),
        physical_state: u8 = (19, 0, 4),
        state: PortState = (19, 4, 4),
        m_key_protection: u8 = (22, 0, 2),
        lmc: u8 = (22, 4, 4),
        sm_sl: u8 = (23, 3, 5),
        operational_vls: u8 = (25, 3, 5),
        neighbor_port: u8 = (44, 0, 8),
        link_down_reason: u8 = (45, 0, 8),
        neighbor_link_down_reason: u8 = (46, 0, 8),
        speed_supported: u16 = (48, 0, 16),
        speed_enabled: u16 = (50, 0, 16),
        speed_active: u16 = (52, 0, 16),
        width_supported: u16 = (54, 0, 16),
        width_enabled: u16 = (56, 0, 16),
        /// What the link trained at. It may then drop bad lanes, in each direction apart.
        width_active: u16 = (58, 0, 16),
        downgrade_supported: u16 = (60, 0, 16),
        downgrade_enabled: u16 = (62, 0, 16),
        downgrade_transmit: u16 = (64, 0, 16),
        downgrade_receive: u16 = (66, 0, 16),
        sm_lid: Lid = (108, 0, 32),
        m_key: u64 = (112, 0, 64),
        subnet_prefix: u64 = (120, 0, 64),
        neighbor_guid: Guid = (208, 0, 64),
        capabilities: u32 = (216, 0, 32),
        capabilities3: u16 = (222, 0, 16),
        management_allowed: bool = (236, 4, 1),
        /// 0 for an adapter, 1 for a switch.
        neighbor_type: u8 = (236, 6, 2),
        mtu_capacity: u8 = (237, 4, 4),
        local_port: u8 = (239, 0, 8),
    }
}

/// Where PortInfo has a virtual lane's MTU code.
pub fn vl_mtu(vl: u8) -> Field {
    Field::at(128, u16::from(vl % 32) * 4, 4)
}

/// Those of PortInfo's speed fields, from bit 0 up.
pub const SPEEDS: [Speed; 2] = [Speed::Opa12, Speed::Opa25];

/// The lanes that a width field's one bit stands for.
pub fn lanes(code: u16) -> Option<u8> {
    (1..=4).find(|&lanes| width_code(lanes) == code)
}

/// The bit of a width, or 0 if Omni-Path has none.
pub fn width_code(lanes: u8) -> u16 {
    if (1..=4).contains(&lanes) {
        1 << (lanes - 1)
    } else {
        0
    }
}

impl PortInfo {
    /// The rate at which the port receives; `None` if it is down or its codes are unknown.
    pub fn rate(&self) -> Option<Rate> {
        let known = self.state.is_linked() && self.speed_active.is_power_of_two();
        let speed = *SPEEDS
            .get(self.speed_active.trailing_zeros() as usize)
            .filter(|_| known)?;
        Some(Rate {
            lanes: self.lanes_left(self.downgrade_receive)?,
            speed,
        })
    }

    pub fn transmit_lanes(&self) -> Option<u8> {
        self.lanes_left(self.downgrade_transmit)
    }

    /// A port that does not downgrade may leave those fields 0.
    fn lanes_left(&self, downgraded: u16) -> Option<u8> {
        lanes(if downgraded == 0 {
            self.width_active
        } else {
            downgraded
        })
    }

    /// A bit for each virtual lane that the port runs.
    pub fn vls(&self) -> u32 {
        ((1 << self.operational_vls.min(8)) - 1) | 1 << MANAGEMENT_VL
    }
}

wire_struct! {
    pub struct SmInfo[26] {
        guid: Guid = (0, 0, 64),
        key: u64 = (8, 0, 64),
        activity: u32 = (16, 0, 32),
        priority: u8 = (24, 0, 4),
        state: SmState = (25, 4, 4),
    }
}

impl From<SmInfo> for smp::SmInfo {
    fn from(
        SmInfo {
            guid,
            key,
            activity,
            priority,
            state,
        }: SmInfo,
    ) -> Self {
        Self {
            guid,
            key,
            activity,
            priority,
            state,
        }
    }
}

/// One of the tables between service levels (SLs), service channels (SCs) and virtual lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Map(pub [u8; Map::BYTES]);

impl Map {
    pub const BYTES: usize = 32;
    /// How many fit in a directed SMP.
    pub const PER_SMP: u8 = ((MAD_BYTES - data_offset(class::SMP_DIRECTED)) / Map::BYTES) as u8;

    /// The whole maps at the start of `data`.
    pub fn decode_all(data: &[u8]) -> impl Iterator<Item = Map> {
        data.as_chunks()
            .0
            .iter()
            .map(|bytes| Map(bytes.map(|byte| byte & 0x1f)))
    }

    /// A bit for each value that an index in `indices` maps to. 15 is left out: as an SC or a VL it
    /// is for SMPs alone, and data that is mapped to it is dropped.
    pub fn image(&self, indices: u32) -> u32 {
        let bit = |index: u8| 1u32 << (self.0[usize::from(index)] & 0x1f);
        super::vls(indices).fold(0, |mask, index| mask | bit(index)) & !(1 << MANAGEMENT_VL)
    }
}
