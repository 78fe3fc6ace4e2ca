//! ibsim's protocol: datagrams on abstract unix sockets, a control pair and a data pair per client.

use zerocopy::byteorder::{big_endian as be, native_endian as ne};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::MAD_BYTES;

/// What `$IBSIM_SOCKNAME` defaults to.
pub const DEFAULT_SOCKNAME: &str = "sim";
/// With 167 replies unread ibsim spins, and stalls all of its clients.
pub const MAX_OUTSTANDING: usize = 128;
pub const MAGIC: u32 = 0xdead_beef;
pub const HEADER_BYTES: usize = size_of::<DataHeader>();
pub const MESSAGE_BYTES: usize = HEADER_BYTES + MAD_BYTES;

/// The abstract name of one of the sockets, such as `ctl` or `out3`. ibsim counts the trailing NUL.
pub fn socket_name(sockname: &str, role: std::fmt::Arguments<'_>) -> Vec<u8> {
    format!("{sockname}:{role}\0").into_bytes()
}

/// Values of [`Control::kind`].
pub mod control {
    pub const REFUSED: u32 = 0;
    pub const CONNECT: u32 = 1;
    pub const DISCONNECT: u32 = 2;
    pub const VENDOR: u32 = 4;
    pub const NODE_INFO: u32 = 7;
    pub const PORT_INFO: u32 = 8;
    pub const SET_IS_SM: u32 = 9;
    pub const PKEYS: u32 = 10;
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Control {
    pub magic: ne::U32,
    pub slot: ne::U32,
    pub kind: ne::U32,
    pub length: ne::U32,
    pub payload: [u8; 64],
}

impl Control {
    /// A message with the first 64 bytes of `payload`.
    pub fn new(kind: u32, slot: u32, payload: &[u8]) -> Control {
        let mut message = Control {
            magic: MAGIC.into(),
            slot: slot.into(),
            kind: kind.into(),
            ..Self::new_zeroed()
        };
        let length = payload.len().min(message.payload.len());
        message.payload[..length].copy_from_slice(&payload[..length]);
        message.length.set(length as u32);
        message
    }
}

/// The payload of [`control::CONNECT`].
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Connect {
    /// The client's key in the request, its slot in the reply.
    pub id: ne::U32,
    pub qp: ne::U32,
    pub is_sm: ne::U32,
    /// The id or description of the node to attach to; empty for the first.
    pub node: [u8; 32],
}

/// The payload of [`control::VENDOR`]'s answer, up to the firmware's version.
#[derive(Clone, Copy, Debug, IntoBytes, Immutable)]
#[repr(C)]
pub struct Vendor {
    pub id: u32,
    pub device_id: u32,
    pub revision: u32,
}

/// Our simulator ends the payload of [`control::VENDOR`]'s answer with this, where ibsim leaves zeros.
pub const OWN_SIMULATOR: &[u8] = b"madsweep";

/// What precedes the MAD in a data message.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct DataHeader {
    pub destination: be::U16,
    pub padding1: [u8; 2],
    /// ibsim fills in a 0.
    pub source: be::U16,
    pub padding2: [u8; 2],
    pub destination_qp: be::U32,
    pub source_qp: be::U32,
    pub status: be::U32,
    pub padding3: [u8; 4],
    pub length: be::U64,
}

const _: () = assert!(MESSAGE_BYTES == 288 && size_of::<Control>() == 80);
