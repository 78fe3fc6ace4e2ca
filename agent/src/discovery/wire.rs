//! Both fabrics' SMPs, reduced to what discovery needs of them.

use mad_codec::link::{PortState, Rate, Speed, Technology, mtu_bytes, width_code};
use mad_codec::smp::{self, NodeInfo, Path, PortInfo, Route, SmInfo, SwitchInfo, capability};
use mad_codec::{Lid, Mad, opa};

/// How one kind of fabric lays its SMPs out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Dialect(pub Technology);

impl Dialect {
    pub fn is_omni_path(self) -> bool {
        self.0 == Technology::OmniPath
    }

    pub fn encode_get(
        self,
        mad: &mut Mad,
        path: Path,
        (attribute, modifier): (u16, u32),
        m_key: u64,
    ) {
        let encode = if self.is_omni_path() {
            opa::smp::encode_get
        } else {
            smp::encode_get
        };
        encode(mad, &Route::Directed(path), attribute, modifier, m_key);
    }

    pub fn port_modifier(self, port: u8) -> u32 {
        if self.is_omni_path() {
            opa::smp::modifier::port(port)
        } else {
            port.into()
        }
    }

    /// For a block of an adapter's table.
    pub fn pkeys_modifier(self, port: u8, block: u8) -> u32 {
        if self.is_omni_path() {
            opa::smp::modifier::pkeys(port, block.into())
        } else {
            block.into()
        }
    }

    pub fn data(self, mad: &[u8]) -> Option<&[u8]> {
        if self.is_omni_path() {
            opa::smp::data(mad)
        } else {
            smp::data(mad)
        }
    }

    pub fn node_info(self, data: &[u8]) -> Option<NodeInfo> {
        if self.is_omni_path() {
            opa::smp::NodeInfo::decode(data).map(Into::into)
        } else {
            NodeInfo::decode(data)
        }
    }

    pub fn sm_info(self, data: &[u8]) -> Option<SmInfo> {
        if self.is_omni_path() {
            opa::smp::SmInfo::decode(data).map(Into::into)
        } else {
            SmInfo::decode(data)
        }
    }

    pub fn enhanced_port0(self, switch_info: &[u8]) -> Option<bool> {
        Some(match self.0 {
            Technology::InfiniBand => SwitchInfo::decode(switch_info)?.enhanced_port0,
            Technology::OmniPath => opa::smp::SwitchInfo::decode(switch_info)?.enhanced_port0,
        })
    }

    pub fn port_info(self, data: &[u8]) -> Option<AnyPortInfo> {
        match self.0 {
            Technology::InfiniBand => PortInfo::decode(data).map(AnyPortInfo::InfiniBand),
            Technology::OmniPath => {
                let mtu = mtu_bytes(opa::smp::vl_mtu(0).get(data) as u8);
                Some(AnyPortInfo::OmniPath {
                    info: opa::smp::PortInfo::decode(data)?,
                    mtu,
                })
            }
        }
    }
}

pub(super) enum AnyPortInfo {
    InfiniBand(PortInfo),
    /// Each virtual lane has an MTU of its own. This is VL0's.
    OmniPath {
        info: opa::smp::PortInfo,
        mtu: Option<u16>,
    },
}

impl AnyPortInfo {
    pub fn address(&self) -> Address {
        match self {
            AnyPortInfo::InfiniBand(info) => Address::of(info),
            AnyPortInfo::OmniPath { info, .. } => Address {
                lid: opa::unicast(info.lid),
                lmc: info.lmc,
                sm_lid: opa::unicast(info.sm_lid),
                capabilities: (info.capabilities, 0),
            },
        }
    }

    pub fn link(&self, owner: &Address) -> Link {
        match *self {
            AnyPortInfo::InfiniBand(ref info) => Link::of(info, owner),
            AnyPortInfo::OmniPath { info, mtu } => {
                let enabled = (0..)
                    .zip(opa::smp::SPEEDS)
                    .filter(|(bit, _)| info.speed_enabled >> bit & 1 == 1);
                Link {
                    state: info.state,
                    rate: info.rate(),
                    // So that the lanes down are those that it has dropped since it trained.
                    widths: opa::smp::lanes(info.width_active).map_or(0, |lanes| 1 << lanes),
                    speeds: enabled.fold(0, |speeds, (_, speed)| speeds | 1 << speed as u16),
                    mtu,
                    transmit_lanes: info.transmit_lanes(),
                }
            }
        }
    }

    pub fn codes(&self, owner: &Address) -> Option<PortCodes> {
        match self {
            AnyPortInfo::InfiniBand(info) => Some(PortCodes::of(info, owner)),
            AnyPortInfo::OmniPath { .. } => None,
        }
    }

    /// A bit for each virtual lane that has counters worth reading.
    pub fn vls(&self) -> u32 {
        match self {
            AnyPortInfo::InfiniBand(_) => 0,
            AnyPortInfo::OmniPath { info, .. } => info.vls(),
        }
    }
}

/// One end's view of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link {
    pub state: PortState,
    pub rate: Option<Rate>,
    /// What it may train at: a bit for each number of lanes, and for each speed.
    pub widths: u16,
    pub speeds: u16,
    pub mtu: Option<u16>,
    /// On Omni-Path, where they can differ from those that it receives on.
    pub transmit_lanes: Option<u8>,
}

impl Link {
    pub const DOWN: Link = Link {
        state: PortState::Down,
        rate: None,
        widths: 0,
        speeds: 0,
        mtu: None,
        transmit_lanes: None,
    };

    /// What a stored topology says of a port that cannot be asked.
    pub fn from_store(port: &model::Port) -> Link {
        if !port.state.is_linked() {
            return Link::DOWN;
        }
        Link {
            state: port.state,
            rate: port.rate,
            widths: port.best_rate.map_or(0, |best| 1 << best.lanes),
            speeds: port.best_rate.map_or(0, |best| 1 << best.speed as u16),
            mtu: port.mtu,
            transmit_lanes: None,
        }
    }

    /// `owner` is the switch's port 0, or the adapter's port itself.
    pub fn of(info: &PortInfo, owner: &Address) -> Link {
        let (capabilities, capabilities2) = owner.capabilities;
        let owner = PortInfo {
            capabilities,
            capabilities2,
            ..PortInfo::default()
        };
        let enabled = (1..=12).filter(|&lanes| info.width_enabled & width_code(lanes) != 0);
        Link {
            state: info.state,
            rate: info.rate(&owner),
            widths: enabled.fold(0, |widths, lanes| widths | 1 << lanes),
            speeds: info.enabled_speeds(&owner),
            mtu: mtu_bytes(info.neighbor_mtu),
            transmit_lanes: None,
        }
    }
}

/// The fields of an InfiniBand PortInfo that ibnetdiscover prints, even for a port without a link.
#[derive(Clone, Copy, Debug)]
pub struct PortCodes {
    /// LinkWidthActive.
    pub width: u8,
    /// LinkSpeedActive, which knows nothing above QDR.
    pub speed: u8,
    /// VLCap.
    pub vl_capacity: u8,
    /// What the speed fields say together.
    pub active_speed: Option<Speed>,
}

impl PortCodes {
    pub(super) fn of(info: &PortInfo, owner: &Address) -> PortCodes {
        let as_if_linked = PortInfo {
            state: PortState::Active,
            width_active: width_code(1),
            ..*info
        };
        PortCodes {
            width: info.width_active,
            speed: info.speed_active,
            vl_capacity: info.vl_capacity,
            active_speed: Link::of(&as_if_linked, owner).rate.map(|rate| rate.speed),
        }
    }
}

/// What only an adapter's port or a switch's port 0 says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub lid: Option<Lid>,
    pub lmc: u8,
    pub sm_lid: Option<Lid>,
    capabilities: (u32, u16),
}

impl Address {
    pub fn of(info: &PortInfo) -> Address {
        Address {
            lid: info.lid.unicast(),
            lmc: info.lmc,
            sm_lid: info.sm_lid.unicast(),
            capabilities: (info.capabilities, info.capabilities2),
        }
    }

    /// What a stored topology says of a port that cannot be asked.
    pub fn from_store(port: &model::Port, is_adapter: bool) -> Address {
        let capabilities = if is_adapter && !port.is_host {
            capability::DEVICE_MANAGEMENT
        } else {
            0
        };
        Address {
            lid: port.lid,
            lmc: port.lmc,
            sm_lid: None,
            capabilities: (capabilities, 0),
        }
    }

    /// Every LID that the port answers at.
    pub fn lids(self) -> impl Iterator<Item = Lid> {
        self.lid
            .into_iter()
            .flat_map(move |base| (0..1 << self.lmc).map(move |offset| Lid(base.0 + offset)))
    }

    pub fn is_sm(&self) -> bool {
        self.capabilities.0 & capability::IS_SM != 0
    }

    pub fn has_port_info_extended(&self) -> bool {
        self.capabilities.0 & capability::MASK2 != 0
            && self.capabilities.1 & capability::PORT_INFO_EXTENDED != 0
    }

    /// Storage targets and gateways do.
    pub fn manages_devices(&self) -> bool {
        self.capabilities.0 & capability::DEVICE_MANAGEMENT != 0
    }
}
