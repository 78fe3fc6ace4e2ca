//! The 24 bytes that begin every MAD.

use std::fmt;

use crate::field::{wire_newtype, wire_struct};

/// Management classes.
pub mod class {
    pub const SMP_LID_ROUTED: u8 = 0x01;
    pub const SA: u8 = 0x03;
    pub const PMA: u8 = 0x04;
    /// NVIDIA's vendor class.
    pub const NVIDIA: u8 = 0x0a;
    pub const SMP_DIRECTED: u8 = 0x81;
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const GET_TABLE: u8 = 0x12;
    /// Answers both `GET` and `SET`.
    pub const GET_RESPONSE: u8 = 0x81;
    /// The bit that every response has.
    pub const RESPONSE: u8 = 0x80;
}

wire_struct! {
    pub struct Header[24] {
        base_version: u8 = (0, 0, 8),
        class: u8 = (1, 0, 8),
        class_version: u8 = (2, 0, 8),
        method: u8 = (3, 0, 8),
        /// In a directed SMP the top bit is the direction; see [`Header::outcome`].
        status: Status = (4, 0, 16),
        hop_pointer: u8 = (6, 0, 8),
        hop_count: u8 = (7, 0, 8),
        /// The transaction id's upper half, which the kernel and ibsim overwrite.
        tid_high: u32 = (8, 0, 32),
        tid: u32 = (12, 0, 32),
        attribute: u16 = (16, 0, 16),
        modifier: u32 = (20, 0, 32),
    }
}

impl Header {
    /// An InfiniBand request, without its transaction id.
    #[inline]
    pub fn request(class: u8, method: u8, attribute: u16, modifier: u32) -> Header {
        let class_version = if class == class::SA { 2 } else { 1 };
        Header {
            base_version: 1,
            class,
            class_version,
            method,
            attribute,
            modifier,
            ..Header::default()
        }
    }

    #[inline]
    pub fn is_response(&self) -> bool {
        self.method & method::RESPONSE != 0
    }

    /// The status without a directed SMP's direction bit.
    #[inline]
    pub fn outcome(&self) -> Status {
        match self.class {
            class::SMP_DIRECTED => Status(self.status.0 & !Status::RETURNING.0),
            _ => self.status,
        }
    }
}

/// Writes the half of the transaction id that is ours.
#[inline]
pub fn set_tid(mad: &mut [u8], tid: u32) {
    crate::field::Field::at(12, 0, 32).put(mad, tid.into());
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status(pub u16);
wire_newtype!(Status);

impl Status {
    pub const OK: Status = Status(0);
    pub const BUSY: Status = Status(0x01);
    pub const REDIRECT: Status = Status(0x02);
    pub const BAD_VERSION: Status = Status(0x04);
    pub const BAD_METHOD: Status = Status(0x08);
    pub const BAD_ATTRIBUTE: Status = Status(0x0c);
    pub const BAD_FIELD: Status = Status(0x1c);
    /// Set in a directed SMP on its way back.
    pub const RETURNING: Status = Status(0x8000);

    pub fn is_busy(self) -> bool {
        self.0 & Self::BUSY.0 != 0
    }

    pub fn is_redirect(self) -> bool {
        self.0 & Self::REDIRECT.0 != 0
    }

    /// Bits 4 to 2, which are one code and not flags.
    pub fn code(self) -> Status {
        Status(self.0 & 0x1c)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match self.code() {
            _ if self.is_busy() => "the device stayed busy",
            _ if self.is_redirect() => "the device redirects to an address that cannot be followed",
            Self::BAD_VERSION => "the device does not speak this class version",
            Self::BAD_METHOD => "the device does not support this method",
            Self::BAD_ATTRIBUTE => "the device does not support this attribute",
            Self::BAD_FIELD => "the device rejects a field of the request, such as the port number",
            _ if *self == Self::OK => "success",
            _ => "the device refused the request",
        };
        write!(f, "{words} (MAD status {:#06x})", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_directed_reply_on_literal_bytes() {
        let bytes = [
            1, 0x81, 1, 0x81, 0x80, 0x0c, 1, 2, 0, 0, 0, 9, 1, 2, 3, 4, 0, 0x15, 0, 0, 0, 0, 0, 7,
        ];
        let header = Header::decode(&bytes).unwrap();
        assert!(header.is_response());
        assert_eq!(header.outcome(), Status::BAD_ATTRIBUTE);
        assert_eq!(
            (header.tid, header.attribute, header.modifier),
            (0x0102_0304, 0x15, 7)
        );
        let mut again = [0; 24];
        header.encode(&mut again);
        assert_eq!(again, bytes);
        assert_eq!(Header::decode(&bytes[..23]), None);
    }
}
