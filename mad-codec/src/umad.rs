//! The records of Linux's `/dev/infiniband/umadN`, as `rdma/ib_user_mad.h` lays them out.

use zerocopy::byteorder::{big_endian as be, native_endian as ne};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::field::Field;
use crate::{Guid, Lid, MAD_BYTES, Mad};

pub const HEADER_BYTES: usize = size_of::<RecordHeader>();
/// The length of a record that holds one InfiniBand MAD.
pub const RECORD_BYTES: usize = HEADER_BYTES + MAD_BYTES;
/// The status of a request that comes back unanswered: ETIMEDOUT.
pub const TIMED_OUT: u32 = 110;
/// The Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;
/// With the subnet's prefix, the GID at which the SA answers wherever it runs.
pub const SA_WELL_KNOWN_GUID: Guid = Guid(2);

/// In [`RecordHeader::global_route`].
const GID_PRESENT: Field = Field::at(0, 0, 8);
const HOP_LIMIT: Field = Field::at(2, 0, 8);
const SUBNET_PREFIX: Field = Field::at(4, 0, 64);
const INTERFACE_ID: Field = Field::at(12, 0, 64);
/// The vendor id that marks a GID as holding a LID, from `rdma/opa_addr.h`.
const LID_IN_GID: u64 = 0x00_066a;

/// What precedes a MAD, once an agent is registered with `IB_USER_MAD_REGISTER_AGENT2`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct RecordHeader {
    pub agent: ne::U32,
    pub status: ne::U32,
    pub timeout_ms: ne::U32,
    pub retries: ne::U32,
    /// The length of the whole record, this header included.
    pub length: ne::U32,
    pub qp: be::U32,
    pub qkey: be::U32,
    /// The destination of a request, the source of a reply.
    pub lid: be::U16,
    pub sl: u8,
    pub path_bits: u8,
    pub global_route: [u8; 24],
    pub pkey_index: ne::U16,
    pub reserved: [u8; 6],
}

const _: () = assert!(HEADER_BYTES == 64);

/// A record that holds one InfiniBand MAD.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Record {
    pub header: RecordHeader,
    pub mad: Mad,
}

/// Where a MAD goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub lid: Lid,
    pub qp: u32,
    pub qkey: u32,
    pub sl: u8,
    /// An index into the local port's P_Key table.
    pub pkey_index: u16,
}

impl Address {
    /// A port's subnet management agent.
    #[inline]
    pub fn smi(lid: Lid, pkey_index: u16) -> Address {
        Address {
            lid,
            qp: 0,
            qkey: 0,
            sl: 0,
            pkey_index,
        }
    }

    /// A port's general services: its PMA, or the SA.
    #[inline]
    pub fn gsi(lid: Lid, pkey_index: u16) -> Address {
        Address {
            lid,
            qp: 1,
            qkey: GSI_QKEY,
            sl: 0,
            pkey_index,
        }
    }
}

impl RecordHeader {
    #[inline]
    pub fn set_address(&mut self, address: Address) {
        self.lid.set(address.lid.0 as u16);
        self.qp.set(address.qp);
        self.qkey.set(address.qkey);
        self.sl = address.sl;
        self.pkey_index.set(address.pkey_index);
        if address.lid > Lid::MAX_UNICAST && address.lid != Lid::PERMISSIVE {
            self.set_long_lid(address.lid);
        }
    }

    /// Linux takes an Omni-Path LID beyond InfiniBand's range only inside a GID.
    #[cold]
    fn set_long_lid(&mut self, lid: Lid) {
        self.set_gid(0, Guid(LID_IN_GID << 40 | u64::from(lid.0)));
    }

    /// Asks for a global route header, to a port of this subnet.
    pub fn set_gid(&mut self, subnet_prefix: u64, guid: Guid) {
        GID_PRESENT.put(&mut self.global_route, 1);
        HOP_LIMIT.put(&mut self.global_route, 1);
        SUBNET_PREFIX.put(&mut self.global_route, subnet_prefix);
        INTERFACE_ID.put(&mut self.global_route, guid.0);
    }

    /// The GID of the global route header, if there is one.
    #[inline]
    pub fn gid(&self) -> Option<[u8; 16]> {
        let gid = self.global_route[4..].first_chunk().copied();
        gid.filter(|_| GID_PRESENT.get(&self.global_route) != 0)
    }

    /// Where a request goes. A reply has only the low 16 bits of its source's LID.
    #[inline]
    pub fn address(&self) -> Address {
        let id = INTERFACE_ID.get(&self.global_route);
        let lid = Lid(if id >> 40 == LID_IN_GID {
            id as u32
        } else {
            self.lid.get().into()
        });
        Address {
            lid,
            qp: self.qp.get(),
            qkey: self.qkey.get(),
            sl: self.sl,
            pkey_index: self.pkey_index.get(),
        }
    }
}

/// The argument of `IB_USER_MAD_REGISTER_AGENT2`. With no method in the mask, the agent gets only
/// the replies to its own requests.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Registration {
    /// The kernel fills this in.
    pub agent: u32,
    pub qp: u32,
    pub class: u8,
    pub class_version: u8,
    pub reserved: u16,
    pub flags: u32,
    pub method_mask: [u64; 2],
    pub oui: u32,
    pub rmpp_version: u8,
    pub padding: [u8; 3],
}

const _: () = assert!(size_of::<Registration>() == 40);
