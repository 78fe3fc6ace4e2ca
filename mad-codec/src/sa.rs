//! InfiniBand subnet administration: queries, and the tables of records that answer them.

use crate::field::{Field, wire_struct};
use crate::header::{Header, Status, class, method};
use crate::smp::{self, NodeInfo, PortInfo, SmInfo, SwitchInfo};
use crate::{Lid, MAD_BYTES, Mad};

pub mod attribute {
    pub const NODE: u16 = 0x11;
    pub const PORT_INFO: u16 = 0x12;
    pub const SWITCH_INFO: u16 = 0x14;
    pub const LINEAR_FORWARDING: u16 = 0x15;
    pub const SM_INFO: u16 = 0x18;
    pub const LINK: u16 = 0x20;
    pub const PATH: u16 = 0x35;
}

const RMPP_FIRST: Field = Field::at(26, 6, 1);
const RMPP_LAST: Field = Field::at(26, 5, 1);
const SM_KEY: Field = Field::at(36, 0, 64);
/// From one record to the next, in units of 8 bytes.
const STRIDE: Field = Field::at(44, 0, 16);
const COMPONENT_MASK: Field = Field::at(48, 0, 64);
const DATA_OFFSET: usize = 56;

/// A field that a query can ask to match, and its bit in the component mask.
#[derive(Clone, Copy, Debug)]
pub struct Component(u8, Field);

pub mod component {
    use super::{Component, Field};

    /// Of every record but a path; a link's is the LID that it leaves from.
    pub const LID: Component = Component(0, Field::at(0, 0, 16));
    /// Of a PortInfoRecord; a link's is the port that it leaves from.
    pub const PORT: Component = Component(1, Field::at(2, 0, 8));
    pub const PORT_OPTIONS: Component = Component(2, Field::at(3, 0, 8));
    pub const NODE_GUID: Component = Component(7, Field::at(16, 0, 64));
    pub const NODE_PORT_GUID: Component = Component(8, Field::at(24, 0, 64));
    pub const FORWARDING_BLOCK: Component = Component(1, Field::at(2, 0, 16));
    pub const LINK_TO_PORT: Component = Component(2, Field::at(3, 0, 8));
    pub const LINK_TO_LID: Component = Component(3, Field::at(4, 0, 16));
    pub const PATH_TO_LID: Component = Component(4, Field::at(40, 0, 16));
    pub const PATH_FROM_LID: Component = Component(5, Field::at(42, 0, 16));
    pub const PATH_REVERSIBLE: Component = Component(11, Field::at(49, 0, 1));
    pub const PATH_COUNT: Component = Component(12, Field::at(49, 1, 7));
    pub const PATH_PKEY: Component = Component(13, Field::at(50, 0, 16));
    pub const PATH_SL: Component = Component(15, Field::at(53, 4, 4));
}

impl Component {
    /// The largest value that it can hold.
    pub fn max(self) -> u64 {
        self.1.max()
    }
}

/// A GetTable: it asks for every record of a kind that matches in the chosen components.
#[derive(Clone, Copy, Debug)]
pub struct Query(Mad);

impl Query {
    pub fn all(attribute: u16) -> Query {
        Query::modified(attribute, 0)
    }

    fn modified(attribute: u16, modifier: u32) -> Query {
        let mut mad = [0; MAD_BYTES];
        Header::request(class::SA, method::GET_TABLE, attribute, modifier).encode(&mut mad);
        Query(mad)
    }

    pub fn at_lid(attribute: u16, lid: Lid) -> Query {
        Query::all(attribute).with(component::LID, lid.0)
    }

    /// The ports that have all of `bits` in their capability mask. Without the modifier's top bit the
    /// whole mask would have to be equal.
    pub fn ports_capable_of(bits: u32) -> Query {
        Query::modified(attribute::PORT_INFO, 1 << 31)
            .with(Component(7, Field::at(24, 0, 32)), bits)
    }

    /// The nodes with this description; `None` if it is too long to be one.
    pub fn nodes_named(name: &str) -> Option<Query> {
        (name.len() <= 64).then(|| Query::all(attribute::NODE).with_bytes(14, 44, name.as_bytes()))
    }

    pub fn with(mut self, Component(bit, field): Component, value: impl Into<u64>) -> Query {
        field.put(&mut self.0[DATA_OFFSET..], value.into());
        self.matching(bit)
    }

    pub fn path_to_gid(self, gid: u128) -> Query {
        self.with_bytes(2, 8, &gid.to_be_bytes())
    }

    pub fn path_from_gid(self, gid: u128) -> Query {
        self.with_bytes(3, 24, &gid.to_be_bytes())
    }

    fn with_bytes(mut self, bit: u8, offset: usize, bytes: &[u8]) -> Query {
        self.0[DATA_OFFSET + offset..][..bytes.len()].copy_from_slice(bytes);
        self.matching(bit)
    }

    fn matching(mut self, bit: u8) -> Query {
        let mask = COMPONENT_MASK.get(&self.0) | 1 << bit;
        COMPONENT_MASK.put(&mut self.0, mask);
        self
    }

    /// The request. An SM ignores one whose key is neither 0 nor its own.
    pub fn mad(mut self, sm_key: u64) -> Mad {
        SM_KEY.put(&mut self.0, sm_key);
        self.0
    }
}

/// The reply to a [`Query`], as one message of any length.
#[derive(Clone, Debug)]
pub struct Table(pub Vec<u8>);

impl Table {
    /// Each record's bytes. The SA says how far apart they are, and says 0 of an empty table.
    pub fn records(&self) -> std::slice::ChunksExact<'_, u8> {
        match (self.0.get(DATA_OFFSET..), STRIDE.get(&self.0) as usize * 8) {
            (Some(data), stride @ 1..) => data.chunks_exact(stride),
            _ => [].chunks_exact(1),
        }
    }

    /// Whether the reply fills exactly one MAD and RMPP does not vouch for its being the only one.
    pub fn may_be_cut_short(&self) -> bool {
        let only_segment = RMPP_FIRST.get(&self.0) & RMPP_LAST.get(&self.0) == 1;
        self.0.len() == MAD_BYTES && STRIDE.get(&self.0) != 0 && !only_segment
    }

    /// The records; `None` if they are too short to be of this kind.
    pub fn decode<R: Record>(&self) -> Option<Vec<R>> {
        self.records().map(R::from_bytes).collect()
    }
}

/// What one of the SA's own statuses means.
pub fn refusal(status: Status) -> Option<&'static str> {
    Some(match status.0 >> 8 {
        1 => "it lacks the resources for so large an answer",
        2 => "the request is invalid, or needs the SM_Key",
        3 => "no record matches",
        4 => "too many records match",
        5 => "it knows no such GID",
        6 => "the request must name more fields",
        7 => "the request is denied",
        _ => return None,
    })
}

pub trait Record: Sized {
    const ATTRIBUTE: u16;
    fn from_bytes(bytes: &[u8]) -> Option<Self>;
}

fn lid(bytes: &[u8]) -> Lid {
    Lid(component::LID.1.get(bytes) as u32)
}

/// A switch, or one port of an adapter, which `info.local_port` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeRecord {
    pub lid: Lid,
    pub info: NodeInfo,
    pub description: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortInfoRecord {
    /// On a switch this is the value of port 0.
    pub lid: Lid,
    pub port: u8,
    pub info: PortInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SwitchInfoRecord {
    pub lid: Lid,
    pub info: SwitchInfo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SmInfoRecord {
    pub lid: Lid,
    pub info: SmInfo,
}

wire_struct! {
    /// One direction of a cable.
    pub struct LinkRecord[6] {
        from_lid: Lid = (0, 0, 16),
        from_port: u8 = (2, 0, 8),
        to_port: u8 = (3, 0, 8),
        to_lid: Lid = (4, 0, 16),
    }
}

wire_struct! {
    pub struct PathRecord[64] {
        to_lid: Lid = (40, 0, 16),
        sl: u8 = (53, 4, 4),
    }
}

macro_rules! records {
    ($($record:ident = $attribute:ident, |$bytes:ident| $decode:expr;)*) => {$(
        impl Record for $record {
            const ATTRIBUTE: u16 = attribute::$attribute;
            fn from_bytes($bytes: &[u8]) -> Option<Self> {
                Some($decode)
            }
        }
    )*};
}

records! {
    NodeRecord = NODE, |bytes| Self {
        lid: lid(bytes),
        info: NodeInfo::decode(bytes.get(4..)?)?,
        description: smp::description(bytes.get(44..108)?),
    };
    PortInfoRecord = PORT_INFO, |bytes| Self {
        lid: lid(bytes),
        port: *bytes.get(2)?,
        info: PortInfo::decode(bytes.get(4..)?)?,
    };
    SwitchInfoRecord = SWITCH_INFO, |bytes| Self { lid: lid(bytes), info: SwitchInfo::decode(bytes.get(4..)?)? };
    SmInfoRecord = SM_INFO, |bytes| Self { lid: lid(bytes), info: SmInfo::decode(bytes.get(4..)?)? };
    LinkRecord = LINK, |bytes| Self::decode(bytes)?;
    PathRecord = PATH, |bytes| Self::decode(bytes)?;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_for_sms_on_literal_bytes() {
        let mad = Query::ports_capable_of(smp::capability::IS_SM).mad(0x0102);
        assert_eq!(mad[..4], [1, 3, 2, 0x12]);
        assert_eq!(mad[16..24], [0, 0x12, 0, 0, 0x80, 0, 0, 0]);
        assert_eq!(
            (&mad[42..44], mad[55], &mad[80..84]),
            (&[1, 2][..], 0x80, &[0, 0, 0, 2][..])
        );
    }

    fn table(length: usize, stride: u8, flags: u8) -> Table {
        let mut bytes = vec![0; length];
        bytes[26] = flags;
        bytes[45] = stride;
        Table(bytes)
    }

    #[test]
    fn records_are_as_far_apart_as_the_sa_says() {
        assert_eq!(
            table(56 + 3 * 120, 15, 3)
                .decode::<NodeRecord>()
                .unwrap()
                .len(),
            3
        );
        assert_eq!(table(256, 0, 1).records().len(), 0);
        assert_eq!(table(256, 1, 7).decode::<NodeRecord>(), None);
        assert_eq!(Table(vec![0xff; 50]).records().len(), 0);
    }

    #[test]
    fn only_a_full_mad_without_both_marks_may_be_cut_short() {
        assert!(table(256, 14, 1).may_be_cut_short(), "as ibsim delivers it");
        assert!(
            table(256, 14, 3).may_be_cut_short(),
            "a first segment alone"
        );
        assert!(
            !table(256, 1, 7).may_be_cut_short(),
            "25 links, from the kernel"
        );
        assert!(!table(168, 14, 1).may_be_cut_short());
        assert!(!table(280, 14, 3).may_be_cut_short());
    }
}
