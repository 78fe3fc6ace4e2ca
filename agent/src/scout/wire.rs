//! PortInfo, reduced to what discovery needs of it.

use mad_codec::Lid;
use mad_codec::link::{PortState, Rate, mtu_bytes, width_code};
use mad_codec::smp::{PortInfo, capability};

/// One end's view of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link {
    pub state: PortState,
    pub rate: Option<Rate>,
    /// What it may train at: a bit for each number of lanes, and for each speed.
    pub widths: u16,
    pub speeds: u16,
    pub mtu: Option<u16>,
}

impl Link {
    pub const DOWN: Link = Link { state: PortState::Down, rate: None, widths: 0, speeds: 0, mtu: None };

    /// `owner` is the switch's port 0, or the adapter's port itself.
    pub fn of(info: &PortInfo, owner: &Address) -> Link {
        let (capabilities, capabilities2) = owner.capabilities;
        let owner = PortInfo { capabilities, capabilities2, ..PortInfo::default() };
        let enabled = (1..=12).filter(|&lanes| info.width_enabled & width_code(lanes) != 0);
        Link {
            state: info.state,
            rate: info.rate(&owner),
            widths: enabled.fold(0, |widths, lanes| widths | 1 << lanes),
            speeds: info.enabled_speeds(&owner),
            mtu: mtu_bytes(info.neighbor_mtu),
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

    /// Every LID that the port answers at.
    pub fn lids(self) -> impl Iterator<Item = Lid> {
        self.lid.into_iter().flat_map(move |base| (0..1 << self.lmc).map(move |offset| Lid(base.0 + offset)))
    }

    pub fn is_sm(&self) -> bool {
        self.capabilities.0 & capability::IS_SM != 0
    }

    /// Storage targets and gateways do.
    pub fn manages_devices(&self) -> bool {
        self.capabilities.0 & capability::DEVICE_MANAGEMENT != 0
    }
}
