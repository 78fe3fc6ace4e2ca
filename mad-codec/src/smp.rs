//! InfiniBand subnet management packets (SMPs) and the attributes that describe a fabric.

use std::fmt;

use crate::field::{Field, wire_enum, wire_struct};
use crate::header::{Header, class, method};
use crate::link::{PortState, Rate, Speed, widest, width_code};
use crate::{Guid, Lid, Mad, NodeType};

pub mod attribute {
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const SWITCH_INFO: u16 = 0x12;
    pub const PORT_INFO: u16 = 0x15;
    pub const PKEY_TABLE: u16 = 0x16;
    pub const SL_TO_VL: u16 = 0x17;
    pub const VL_ARBITRATION: u16 = 0x18;
    pub const LINEAR_FORWARDING: u16 = 0x19;
    pub const SM_INFO: u16 = 0x20;
    pub const PORT_INFO_EXTENDED: u16 = 0x33;
    pub const MELLANOX_PORT_INFO: u16 = 0xff90;
}

pub const M_KEY: Field = Field::at(24, 0, 64);
/// DrSLID and DrDLID together; all ones in a pure directed route.
pub const DIRECTED_LIDS: Field = Field::at(32, 0, 32);
pub const DATA: std::ops::Range<usize> = 64..128;
/// Each path has its first hop at index 1.
pub const INITIAL_PATH: std::ops::Range<usize> = 128..192;
pub const RETURN_PATH: std::ops::Range<usize> = 192..256;

/// A directed route: the port by which to leave each node, starting with our own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Path {
    hops: u8,
    ports: [u8; Path::MAX_HOPS],
}

impl Path {
    pub const MAX_HOPS: usize = 63;
    /// The local node.
    pub const LOCAL: Path = Path {
        hops: 0,
        ports: [0; Path::MAX_HOPS],
    };

    /// One hop further; `None` past the limit.
    pub fn then(mut self, port: u8) -> Option<Path> {
        *self.ports.get_mut(usize::from(self.hops))? = port;
        self.hops += 1;
        Some(self)
    }

    pub fn from_ports(ports: &[u8]) -> Option<Path> {
        ports
            .iter()
            .try_fold(Path::LOCAL, |path, &port| path.then(port))
    }

    pub fn ports(&self) -> &[u8] {
        &self.ports[..usize::from(self.hops)]
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("0")?;
        self.ports()
            .iter()
            .try_for_each(|port| write!(f, ",{port}"))
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How an SMP finds its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Lid(Lid),
    Directed(Path),
}

impl Route {
    /// The LID that goes in the packet's address.
    pub fn lid(&self) -> Lid {
        match self {
            Route::Lid(lid) => *lid,
            Route::Directed(_) => Lid::PERMISSIVE,
        }
    }
}

/// Writes a Get into a zeroed MAD.
pub fn encode_get(mad: &mut Mad, route: &Route, attribute: u16, modifier: u32, m_key: u64) {
    let mut header = Header::request(class::SMP_LID_ROUTED, method::GET, attribute, modifier);
    if let Route::Directed(path) = route {
        header.class = class::SMP_DIRECTED;
        header.hop_count = path.hops;
        DIRECTED_LIDS.put(mad, u64::MAX);
        mad[INITIAL_PATH][1..].copy_from_slice(&path.ports);
    }
    header.encode(mad);
    M_KEY.put(mad, m_key);
}

/// An SMP's attribute; `None` if the MAD is cut short.
pub fn data(mad: &[u8]) -> Option<&[u8]> {
    mad.get(DATA)
}

/// A NodeDescription's text. It may fill all 64 bytes, and may hold anything.
pub fn description(data: &[u8]) -> String {
    let text = data[..data.len().min(64)]
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    String::from_utf8_lossy(text).into_owned()
}

wire_struct! {
    pub struct NodeInfo[40] {
        base_version: u8 = (0, 0, 8),
        class_version: u8 = (1, 0, 8),
        node_type: NodeType = (2, 0, 8),
        /// The number of ports, not counting a switch's port 0.
        ports: u8 = (3, 0, 8),
        system_guid: Guid = (4, 0, 64),
        guid: Guid = (12, 0, 64),
        port_guid: Guid = (20, 0, 64),
        partition_capacity: u16 = (28, 0, 16),
        device_id: u16 = (30, 0, 16),
        revision: u32 = (32, 0, 32),
        /// The port by which this SMP came in.
        local_port: u8 = (36, 0, 8),
        vendor_id: u32 = (37, 0, 24),
    }
}

impl NodeInfo {
    /// Whether to ask for [`MellanoxPortInfo`]: Mellanox's own devices from ConnectX-3 and SwitchX
    /// on, and Bull's, which are built on them. Earlier ones cannot run FDR10.
    pub fn may_run_fdr10(&self) -> bool {
        const BULL: u32 = 0x119f;
        matches!(self.device_id, 0x1003..=0x101b | 0xa2d2 | 0xc738..=0xc73b | 0xc839 | 0xcb20)
            || matches!(self.device_id, 0xcf08 | 0xcf09 | 0xd2f0)
            || self.vendor_id == BULL
    }
}

wire_struct! {
    pub struct SwitchInfo[20] {
        linear_capacity: u16 = (0, 0, 16),
        multicast_capacity: u16 = (4, 0, 16),
        linear_top: u16 = (6, 0, 16),
        life_time: u8 = (11, 0, 5),
        port_state_change: bool = (11, 5, 1),
        partition_enforcement_capacity: u16 = (14, 0, 16),
        enhanced_port0: bool = (16, 4, 1),
    }
}

/// Bits of [`PortInfo::capabilities`].
pub mod capability {
    pub const IS_SM: u32 = 1 << 1;
    pub const SL_MAPPING: u32 = 1 << 6;
    pub const SM_DISABLED: u32 = 1 << 10;
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
    pub const MASK2: u32 = 1 << 15;
    pub const DEVICE_MANAGEMENT: u32 = 1 << 19;
    /// In `capabilities2`.
    pub const PORT_INFO_EXTENDED: u16 = 1 << 1;
    /// In `capabilities2`.
    pub const EXTENDED_SPEEDS2: u16 = 1 << 11;
}

wire_struct! {
    /// On a switch, only port 0's LID, LMC and capabilities mean anything.
    pub struct PortInfo[64] {
        m_key: u64 = (0, 0, 64),
        subnet_prefix: u64 = (8, 0, 64),
        lid: Lid = (16, 0, 16),
        sm_lid: Lid = (18, 0, 16),
        capabilities: u32 = (20, 0, 32),
        local_port: u8 = (28, 0, 8),
        width_enabled: u8 = (29, 0, 8),
        width_supported: u8 = (30, 0, 8),
        width_active: u8 = (31, 0, 8),
        speed_supported: u8 = (32, 0, 4),
        state: PortState = (32, 4, 4),
        physical_state: u8 = (33, 0, 4),
        m_key_protection: u8 = (34, 0, 2),
        lmc: u8 = (34, 5, 3),
        speed_active: u8 = (35, 0, 4),
        speed_enabled: u8 = (35, 4, 4),
        neighbor_mtu: u8 = (36, 0, 4),
        sm_sl: u8 = (36, 4, 4),
        vl_capacity: u8 = (37, 0, 4),
        vl_high_capacity: u8 = (39, 0, 8),
        vl_low_capacity: u8 = (40, 0, 8),
        mtu_capacity: u8 = (41, 4, 4),
        operational_vls: u8 = (43, 0, 4),
        speed_ext2_active: u8 = (56, 1, 2),
        speed_ext2_supported: u8 = (56, 3, 2),
        speed_ext2_enabled: u8 = (56, 5, 3),
        capabilities2: u16 = (60, 0, 16),
        speed_ext_active: u8 = (62, 0, 4),
        speed_ext_supported: u8 = (62, 4, 4),
        speed_ext_enabled: u8 = (63, 3, 5),
    }
}

const BASE_SPEEDS: [Speed; 3] = [Speed::Sdr, Speed::Ddr, Speed::Qdr];
const EXTENDED_SPEEDS: [Speed; 4] = [Speed::Fdr, Speed::Edr, Speed::Hdr, Speed::Ndr];
const EXTENDED_SPEEDS2: [Speed; 1] = [Speed::Xdr];

impl PortInfo {
    /// Which of the three speed fields are valid, slowest first. `self` holds the capabilities.
    fn speed_fields(&self) -> [(&'static [Speed], bool); 3] {
        let has = |bit: u32| self.capabilities & bit != 0;
        let second =
            has(capability::MASK2) && self.capabilities2 & capability::EXTENDED_SPEEDS2 != 0;
        [
            (&BASE_SPEEDS, true),
            (&EXTENDED_SPEEDS, has(capability::EXTENDED_SPEEDS)),
            (&EXTENDED_SPEEDS2, second),
        ]
    }

    /// The link's rate; `None` if it is down or its codes are unknown. `owner` holds the capabilities:
    /// a switch's port 0, or this port itself. FDR10 reads as QDR here.
    pub fn rate(&self, owner: &PortInfo) -> Option<Rate> {
        let codes = [
            self.speed_active,
            self.speed_ext_active,
            self.speed_ext2_active,
        ];
        let mut fields = owner.speed_fields().into_iter().zip(codes);
        let ((speeds, _), code) = fields.rfind(|&((_, valid), code)| valid && code != 0)?;
        let known =
            self.state.is_linked() && code.is_power_of_two() && self.width_active.is_power_of_two();
        let speed = *speeds
            .get(code.trailing_zeros() as usize)
            .filter(|_| known)?;
        Some(Rate {
            lanes: widest(self.width_active)?,
            speed,
        })
    }

    /// The speeds that the port may train at, a bit for each by [`Speed`]'s order.
    pub fn enabled_speeds(&self, owner: &PortInfo) -> u16 {
        let codes = [
            self.speed_enabled,
            self.speed_ext_enabled,
            self.speed_ext2_enabled,
        ];
        let fields = owner
            .speed_fields()
            .into_iter()
            .zip(codes)
            .filter(|((_, valid), _)| *valid);
        fields
            .flat_map(|((speeds, _), code)| {
                (0..)
                    .zip(speeds)
                    .filter(move |(bit, _)| code >> bit & 1 == 1)
            })
            .fold(0, |mask, (_, &speed)| mask | 1 << speed as u16)
    }

    /// Describes a port that can do anything up to `best` and runs at `active`. FDR10 also needs
    /// [`MellanoxPortInfo`].
    pub fn set_rates(&mut self, active: Rate, best: Rate) {
        let up_to =
            |speeds: &[Speed], top: Speed| (1u8 << speeds.partition_point(|&s| s <= top)) - 1;
        let highest = |codes: u8| codes ^ codes >> 1;
        self.width_active = width_code(active.lanes);
        self.width_supported = (1..=best.lanes)
            .map(width_code)
            .fold(0, |codes, code| codes | code);
        self.speed_active = highest(up_to(&BASE_SPEEDS, active.speed));
        self.speed_supported = up_to(&BASE_SPEEDS, best.speed);
        self.speed_ext_active = highest(up_to(&EXTENDED_SPEEDS, active.speed));
        self.speed_ext_supported = up_to(&EXTENDED_SPEEDS, best.speed);
        self.speed_ext2_active = up_to(&EXTENDED_SPEEDS2, active.speed);
        self.speed_ext2_supported = up_to(&EXTENDED_SPEEDS2, best.speed);
        self.width_enabled = self.width_supported;
        self.speed_enabled = self.speed_supported;
        self.speed_ext_enabled = self.speed_ext_supported;
        self.speed_ext2_enabled = self.speed_ext2_supported;
    }
}

wire_struct! {
    /// The vendor attribute that tells FDR10 from QDR.
    pub struct MellanoxPortInfo[16] {
        fdr10_supported: bool = (7, 7, 1),
        fdr10_enabled: bool = (11, 7, 1),
        fdr10_active: bool = (15, 7, 1),
    }
}

wire_enum! {
    pub enum SmState {
        Inactive = 0 => "inactive",
        Discovering = 1 => "discovering",
        Standby = 2 => "standby",
        Master = 3 => "master",
    }
}

wire_struct! {
    pub struct SmInfo[21] {
        guid: Guid = (0, 0, 64),
        key: u64 = (8, 0, 64),
        activity: u32 = (16, 0, 32),
        priority: u8 = (20, 0, 4),
        state: SmState = (20, 4, 4),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directed_get_on_literal_bytes() {
        let mut mad = [0; 256];
        let route = Route::Directed(Path::from_ports(&[1, 33]).unwrap());
        encode_get(&mut mad, &route, attribute::PORT_INFO, 7, 0xabcd);
        assert_eq!(mad[..8], [1, 0x81, 1, 1, 0, 0, 0, 2]);
        assert_eq!(
            mad[16..36],
            [
                0, 0x15, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0xab, 0xcd, 255, 255, 255, 255
            ]
        );
        assert_eq!(mad[128..132], [0, 1, 33, 0]);
    }

    #[test]
    fn a_path_ends_at_63_hops() {
        assert!(Path::from_ports(&[1; 63]).is_some());
        assert!(Path::from_ports(&[1; 64]).is_none());
    }

    fn port(edits: &[(usize, u8)]) -> PortInfo {
        let mut data = [0; 64];
        data[31] = 2;
        data[32] = 4;
        data[35] = 0x40;
        for &(at, byte) in edits {
            data[at] = byte;
        }
        PortInfo::decode(&data).unwrap()
    }

    #[test]
    fn speed_fields_count_only_with_their_capability() {
        let rate =
            |edits: &[(usize, u8)]| port(edits).rate(&port(edits)).map(|rate| rate.to_string());
        assert_eq!(rate(&[(62, 0x40)]).unwrap(), "4xQDR");
        assert_eq!(rate(&[(62, 0x40), (22, 0x40), (31, 16)]).unwrap(), "2xHDR");
        assert_eq!(
            rate(&[(62, 0x80), (56, 0x20), (22, 0xc0)]).unwrap(),
            "4xNDR"
        );
        assert_eq!(
            rate(&[(62, 0x80), (56, 0x20), (22, 0xc0), (60, 0x08)]).unwrap(),
            "4xXDR"
        );
        assert_eq!(
            rate(&[(56, 0x40), (22, 0xc0), (60, 0x08)]),
            None,
            "a speed from the future"
        );
        assert_eq!(rate(&[(32, 1)]), None, "a down port's speed means nothing");
    }

    #[test]
    fn a_description_may_fill_its_field() {
        assert_eq!(description(&[b'a'; 80]).len(), 64);
        assert_eq!(description(b"leaf #1\x1b\0junk"), "leaf #1\x1b");
    }
}
