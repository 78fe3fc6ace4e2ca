//! Link widths and speeds, and what they carry.

use std::fmt;
use std::str::FromStr;

use crate::field::wire_enum;
use crate::{Lid, opa, pma};

/// The kind of a fabric.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Technology {
    #[default]
    InfiniBand,
    OmniPath,
}

impl Technology {
    pub fn name(self) -> &'static str {
        match self {
            Technology::InfiniBand => "InfiniBand",
            Technology::OmniPath => "Omni-Path",
        }
    }

    /// `lid`, if it can address one port of such a fabric.
    #[inline]
    pub fn unicast(self, lid: Lid) -> Option<Lid> {
        match self {
            Technology::InfiniBand => lid.unicast(),
            Technology::OmniPath => opa::unicast(lid),
        }
    }

    /// The P_Key table of a management port that is in no partition but the default one.
    pub fn usual_pkeys(self) -> [u16; 3] {
        match self {
            Technology::InfiniBand => [0xffff, 0, 0],
            Technology::OmniPath => [0x8001, 0x7fff, opa::FULL_MANAGEMENT_PKEY],
        }
    }

    /// The bytes in one count of the data counters.
    pub fn word_bytes(self) -> u8 {
        match self {
            Technology::InfiniBand => pma::WORD_BYTES,
            Technology::OmniPath => opa::pma::FLIT_BYTES,
        }
    }
}

/// A lane's speed. Each technology's are in rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Speed {
    Sdr,
    Ddr,
    Qdr,
    Fdr10,
    Fdr,
    Edr,
    Hdr,
    Ndr,
    Xdr,
    Opa12,
    Opa25,
}

impl Speed {
    pub const ALL: [Speed; 11] = {
        use Speed::*;
        [Sdr, Ddr, Qdr, Fdr10, Fdr, Edr, Hdr, Ndr, Xdr, Opa12, Opa25]
    };

    /// The name, and a lane's data rate in Gb/s after line coding.
    const fn facts(self) -> (&'static str, f64) {
        match self {
            Speed::Sdr => ("SDR", 2.0),
            Speed::Ddr => ("DDR", 4.0),
            Speed::Qdr => ("QDR", 8.0),
            Speed::Fdr10 => ("FDR10", 10.0),
            Speed::Fdr => ("FDR", 14.0625 * 64.0 / 66.0),
            Speed::Edr => ("EDR", 25.0),
            Speed::Hdr => ("HDR", 50.0),
            Speed::Ndr => ("NDR", 100.0),
            Speed::Xdr => ("XDR", 200.0),
            Speed::Opa12 => ("12.5G", 12.5),
            Speed::Opa25 => ("25G", 25.0),
        }
    }

    pub fn technology(self) -> Technology {
        if opa::smp::SPEEDS.contains(&self) {
            Technology::OmniPath
        } else {
            Technology::InfiniBand
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn from_name(name: &str) -> Option<Speed> {
        Self::ALL
            .into_iter()
            .find(|speed| speed.name().eq_ignore_ascii_case(name))
    }
}

/// A link's width and speed. It prints and parses as ibnetdiscover spells it: `4xHDR`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rate {
    pub lanes: u8,
    pub speed: Speed,
}

impl Rate {
    /// Whole data bytes a second, in one direction.
    pub fn bytes_per_second(self) -> u64 {
        (f64::from(self.lanes) * self.speed.facts().1 * 1e9 / 8.0) as u64
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.lanes, self.speed.name())
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Rate, String> {
        let rate = text.split_once(['x', 'X']).and_then(|(lanes, speed)| {
            let lanes = lanes.parse().ok()?;
            let speed = Speed::from_name(speed.trim())?;
            let exists = match speed.technology() {
                Technology::InfiniBand => width_code(lanes) != 0,
                Technology::OmniPath => opa::smp::width_code(lanes) != 0,
            };
            exists.then_some(Rate { lanes, speed })
        });
        rate.ok_or_else(|| {
            format!("{text:?} is not a link rate; write a width and a speed, as in 4xHDR")
        })
    }
}

/// InfiniBand's width bits and their lanes. 2x came last, so it has the highest bit.
const WIDTHS: [(u8, u8); 5] = [(1, 1), (16, 2), (2, 4), (4, 8), (8, 12)];

/// The most lanes among the widths in a PortInfo width field.
pub(crate) fn widest(codes: u8) -> Option<u8> {
    WIDTHS
        .iter()
        .rev()
        .find(|(code, _)| codes & code != 0)
        .map(|&(_, lanes)| lanes)
}

/// The PortInfo code of a width, or 0 if InfiniBand has none.
pub fn width_code(lanes: u8) -> u8 {
    WIDTHS
        .iter()
        .find(|&&(_, known)| known == lanes)
        .map_or(0, |&(code, _)| code)
}

/// The bytes that an MTU code stands for. Codes 6 and 7 are Omni-Path's.
pub fn mtu_bytes(code: u8) -> Option<u16> {
    match code {
        1..=6 => Some(128 << code),
        7 => Some(10_240),
        _ => None,
    }
}

wire_enum! {
    /// A port's logical state. Only an active port carries anything but SMPs.
    pub enum PortState {
        Down = 1 => "down",
        Init = 2 => "init",
        Armed = 3 => "armed",
        Active = 4 => "active",
    }
}

impl PortState {
    /// Whether the link has trained, so that a directed SMP can cross it.
    pub fn is_linked(self) -> bool {
        matches!(self, PortState::Init | PortState::Armed | PortState::Active)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacities_match_the_published_figures() {
        let expected = [
            ("1xSDR", 250),
            ("4xDDR", 2_000),
            ("12xQDR", 12_000),
            ("4xFDR10", 5_000),
            ("4xFDR", 6_818),
            ("8xEDR", 25_000),
            ("2xHDR", 12_500),
            ("4xNDR", 50_000),
            ("4xXDR", 100_000),
            ("4x25G", 12_500),
            ("3x25G", 9_375),
            ("2x12.5G", 3_125),
        ];
        for (text, megabytes) in expected {
            let rate: Rate = text.parse().unwrap();
            assert_eq!(rate.bytes_per_second() / 1_000_000, megabytes, "{text}");
            assert_eq!(rate.to_string(), text);
        }
        assert!(
            ["5xHDR", "3xHDR", "8x25G"]
                .iter()
                .all(|text| text.parse::<Rate>().is_err())
        );
    }

    #[test]
    fn width_code_16_is_two_lanes_and_not_the_widest() {
        assert_eq!(widest(16), Some(2));
        assert_eq!(widest(16 | 2 | 1), Some(4));
        assert_eq!(widest(0), None);
    }
}
