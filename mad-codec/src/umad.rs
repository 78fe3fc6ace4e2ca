//! The records of Linux's `/dev/infiniband/umadN`, as `rdma/ib_user_mad.h` lays them out.

use zerocopy::byteorder::{big_endian as be, native_endian as ne};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Lid, MAD_BYTES, Mad};

pub const HEADER_BYTES: usize = size_of::<RecordHeader>();
/// The length of a record that holds one InfiniBand MAD.
pub const RECORD_BYTES: usize = HEADER_BYTES + MAD_BYTES;
/// The status of a request that comes back unanswered: ETIMEDOUT.
pub const TIMED_OUT: u32 = 110;
/// The Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;

/// What precedes a MAD, once an agent is registered with `IB_USER_MAD_REGISTER_AGENT2`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct RecordHeader {
    pub agent: ne::U32,
    pub status: ne::U32,
    pub timeout_ms: ne::U32,
    pub retries: ne::U32,
    /// Of the whole record, this header included.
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
    /// Into the local port's P_Key table.
    pub pkey_index: u16,
}

impl Address {
    /// A port's subnet management agent.
    #[inline]
    pub fn smi(lid: Lid, pkey_index: u16) -> Address {
        Address { lid, qp: 0, qkey: 0, sl: 0, pkey_index }
    }

    /// A port's general services: its PMA, or the SA.
    #[inline]
    pub fn gsi(lid: Lid, pkey_index: u16) -> Address {
        Address { lid, qp: 1, qkey: GSI_QKEY, sl: 0, pkey_index }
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
