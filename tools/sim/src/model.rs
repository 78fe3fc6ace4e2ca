//! How each kind of device answers performance management requests.

use mad_codec::link::Rate;
use mad_codec::pma::capability::*;
use mad_codec::pma::{Block, ClassPortInfo};
use mad_codec::{Counter, CounterSet, NodeType};
use serde::Deserialize;

use crate::Refusal;
use crate::topology::Node;

pub(crate) const MELLANOX: u32 = 0x2c9;
/// Quantum, Quantum-2 and Quantum-3.
const QUANTUM_DEVICE_IDS: [u16; 3] = [0xd2f0, 0xd2f2, 0xd2f4];
/// The vendor and device ids under which Bull sells Quantum.
const BULL_QUANTUM: (u32, u16) = (0x119f, 0x1bf0);
/// In the second capability mask: the PMA can be protected by a PM_Key.
const PM_KEY_SUPPORTED: u32 = 1;
/// The capability mask that ConnectX-4 and -5 show.
const CONNECTX_CAPABILITIES: u16 = 0x5a00;
/// The capability mask that Switch-IB and Quantum show, less AllPortSelect, which every switch gets.
const QUANTUM_CAPABILITIES: u16 = 0x5200;

/// Which counters an idealised device offers. Its two widths always agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Generation {
    /// PortCounters only, without PortXmitWait.
    Basic,
    /// Also PortXmitWait, and 64-bit data and packet counters.
    NoIetf,
    /// Also unicast and multicast counters, and discard details.
    Extended,
    /// Also QP1Dropped, and all error counters in 64 bits.
    ExtendedErrors,
}

/// A real device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) enum Product {
    #[serde(rename = "connectx-5")]
    ConnectX5,
    #[serde(rename = "connectx-7")]
    ConnectX7,
    #[serde(rename = "quantum")]
    Quantum,
    #[serde(rename = "quantum-2")]
    Quantum2,
    #[serde(rename = "aggregation-node")]
    AggregationNode,
}

/// What a reply's PortSelect holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PortSelect {
    #[default]
    Echo,
    /// As in the replies of mlx5's in-kernel PMA.
    Zero,
}

/// What a multi-plane adapter gives when PortSelect names one of its planes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Planes {
    #[default]
    Each,
    Sum,
}

/// The counters that a device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Profile {
    pub capabilities: u16,
    pub capabilities2: u32,
    pub has_discard_details: bool,
    /// Counted in PortCounters only. Their fields in PortCountersExtended stay 0.
    pub unmirrored: CounterSet,
    /// PortSamplesControl's Tick.
    pub tick: u8,
}

/// Everything about how one device answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Model {
    pub profile: Profile,
    pub lacking: Refusal,
    pub port_select: PortSelect,
    pub planes: Planes,
    /// It answers only ClassPortInfo, since no request has its PM_Key.
    pub pm_key: bool,
}

impl Generation {
    pub fn profile(self) -> Profile {
        let capabilities = match self {
            Generation::Basic => 0,
            Generation::NoIetf => XMIT_WAIT | EXTENDED_NO_IETF,
            Generation::Extended => XMIT_WAIT | EXTENDED,
            Generation::ExtendedErrors => XMIT_WAIT | EXTENDED | QP1_DROPPED,
        };
        let is_newest = self == Generation::ExtendedErrors;
        Profile {
            capabilities,
            capabilities2: if is_newest { EXTENDED_ERRORS } else { 0 },
            has_discard_details: capabilities & EXTENDED != 0,
            unmirrored: CounterSet::NONE,
            tick: if is_newest { 7 } else { 31 },
        }
    }
}

impl Product {
    fn with_ids(vendor_id: u32, device_id: u16) -> Option<Product> {
        use Product::*;
        let mut products = [ConnectX5, ConnectX7, Quantum, Quantum2, AggregationNode].into_iter();
        match (vendor_id, device_id) {
            BULL_QUANTUM => Some(Quantum),
            (MELLANOX, _) => products.find(|product| product.device_id() == device_id),
            _ => None,
        }
    }

    pub fn device_id(self) -> u16 {
        match self {
            Product::ConnectX5 => 0x1017,
            Product::ConnectX7 => 0x1021,
            Product::Quantum => 0xd2f0,
            Product::Quantum2 => 0xd2f2,
            Product::AggregationNode => 0xcf09,
        }
    }

    pub fn node_type(self) -> NodeType {
        match self {
            Product::Quantum | Product::Quantum2 => NodeType::Switch,
            Product::ConnectX5 | Product::ConnectX7 | Product::AggregationNode => NodeType::Adapter,
        }
    }

    pub fn profile(self) -> Profile {
        match self {
            Product::ConnectX5 => Profile {
                capabilities: CONNECTX_CAPABILITIES,
                capabilities2: 0,
                has_discard_details: false,
                unmirrored: CounterSet::NONE,
                tick: 31,
            },
            Product::ConnectX7 => Profile {
                capabilities2: EXTENDED_ERRORS,
                unmirrored: CounterSet::of(&[Counter::SymbolErrors, Counter::LinkDowned]),
                tick: 7,
                ..Product::ConnectX5.profile()
            },
            Product::Quantum | Product::Quantum2 | Product::AggregationNode => Profile {
                capabilities: QUANTUM_CAPABILITIES,
                capabilities2: EXTENDED_ERRORS,
                has_discard_details: true,
                unmirrored: CounterSet::NONE,
                tick: 7,
            },
        }
    }
}

/// For a device of no known model.
impl Default for Profile {
    fn default() -> Profile {
        Generation::ExtendedErrors.profile()
    }
}

impl Profile {
    /// The counters that the device advertises in `block`; none if it lacks the attribute.
    #[inline]
    pub fn advertised(&self, block: Block) -> CounterSet {
        if block == Block::DiscardDetails && !self.has_discard_details {
            return CounterSet::NONE;
        }
        let Profile {
            capabilities,
            capabilities2,
            ..
        } = *self;
        ClassPortInfo {
            capabilities,
            capabilities2,
            ..ClassPortInfo::default()
        }
        .valid(block)
    }

    pub fn has_fec_counters(&self) -> bool {
        self.capabilities & RS_FEC_COUNTERS != 0
    }

    /// The counters that really count in `block`.
    #[inline]
    pub fn counted(&self, block: Block) -> CounterSet {
        match block {
            Block::Extended => self.advertised(block) & !self.unmirrored,
            _ => self.advertised(block),
        }
    }

    /// The bytes that a port could have sent in one tick of waiting. On Quantum chips that does not
    /// depend on the link's width.
    pub fn tick_bytes(&self, node: &Node, rate: Rate) -> f64 {
        let is_quantum = QUANTUM_DEVICE_IDS.contains(&node.device_id)
            || (node.vendor_id, node.device_id) == BULL_QUANTUM;
        let lanes = if is_quantum && self.tick == 7 {
            1
        } else {
            rate.lanes
        };
        (f64::from(self.tick) + 1.0) * f64::from(lanes)
    }
}

impl Model {
    /// The model that a node's vendor and device ids stand for.
    pub fn of(node: &Node) -> Model {
        let product = Product::with_ids(node.vendor_id, node.device_id);
        Model {
            profile: product.map(Product::profile).unwrap_or_default(),
            ..Model::default()
        }
    }

    pub fn class_port_info(&self, is_switch: bool) -> ClassPortInfo {
        ClassPortInfo {
            base_version: 1,
            class_version: 1,
            capabilities: self.profile.capabilities | if is_switch { ALL_PORT_SELECT } else { 0 },
            capabilities2: self.profile.capabilities2
                | if self.pm_key { PM_KEY_SUPPORTED } else { 0 },
            response_time: 18,
            ..ClassPortInfo::default()
        }
    }
}
