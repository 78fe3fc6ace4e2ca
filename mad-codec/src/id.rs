//! What nodes and ports are known by.

use std::fmt;
use std::str::FromStr;

use crate::field::{wire_enum, wire_newtype};

/// A node's or port's permanent identifier. It prints as `0x` and 16 lower-case digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Guid(pub u64);

impl fmt::Display for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

impl fmt::Debug for Guid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct ParseGuidError(String);

impl fmt::Display for ParseGuidError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is not a GUID; write up to 16 hex digits, as in 0x0002c90300a00010",
            self.0
        )
    }
}

impl std::error::Error for ParseGuidError {}

impl FromStr for Guid {
    type Err = ParseGuidError;

    /// Reads hex digits in either case, with or without `0x`, and with sysfs's colons.
    fn from_str(text: &str) -> Result<Self, ParseGuidError> {
        let lower = text.trim().to_ascii_lowercase().replace(':', "");
        let digits = lower.strip_prefix("0x").unwrap_or(&lower);
        u64::from_str_radix(digits, 16)
            .map(Guid)
            .map_err(|_| ParseGuidError(text.to_owned()))
    }
}

/// The address that the subnet manager gave a port. InfiniBand uses the low 16 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(pub u32);

impl Lid {
    /// The destination of a directed-route SMP.
    pub const PERMISSIVE: Lid = Lid(0xffff);
    pub const MAX_UNICAST: Lid = Lid(0xbfff);

    /// This LID, if it can address one port. A port that no subnet manager has reached reports 0.
    pub fn unicast(self) -> Option<Lid> {
        (1..=Self::MAX_UNICAST.0).contains(&self.0).then_some(self)
    }
}

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

wire_newtype!(Guid, Lid);

wire_enum! {
    pub enum NodeType {
        Adapter = 1 => "adapter",
        Switch = 2 => "switch",
        Router = 3 => "router",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guids_read_as_people_and_sysfs_write_them() {
        for text in [
            "0x0002c90300a00010",
            "0X2C90300A00010",
            "0002:c903:00a0:0010\n",
        ] {
            assert_eq!(text.parse(), Ok(Guid(0x0002_c903_00a0_0010)));
        }
        assert!("leaf-1".parse::<Guid>().is_err());
        assert_eq!(Guid(0xab).to_string(), "0x00000000000000ab");
    }
}
