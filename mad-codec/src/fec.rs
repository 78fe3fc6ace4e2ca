//! Forward error correction, as the InfiniBand specification reports it: the mode in PortInfoExtended,
//! and the counts in PortExtendedSpeedsCounters.

use crate::field::{Field, wire_enum, wire_struct};
use crate::pma::Data;

wire_enum! {
    /// Numbered as in PortInfoExtended.
    pub enum FecMode {
        Off = 0 => "none",
        Firecode = 1 => "firecode",
        Rs528 = 2 => "rs-528",
        LowLatency = 3 => "ll-rs",
        Rs544 = 4 => "rs-544",
    }
}

impl FecMode {
    /// The most bad symbols that a Reed-Solomon code corrects in one codeword. `None` for other codes.
    pub fn correctable_symbols(self) -> Option<u8> {
        match self {
            FecMode::Rs528 | FecMode::LowLatency => Some(7),
            FecMode::Rs544 => Some(15),
            FecMode::Off | FecMode::Firecode | FecMode::Unknown(_) => None,
        }
    }

    pub fn is_reed_solomon(self) -> bool {
        self.correctable_symbols().is_some()
    }
}

wire_struct! {
    pub struct PortInfoExtended[6] {
        /// The lowest bit of the capability mask. Without it `mode` means nothing.
        has_mode: bool = (3, 7, 1),
        mode: u16 = (4, 0, 16),
    }
}

impl PortInfoExtended {
    pub fn fec(&self) -> Option<FecMode> {
        let code = u8::try_from(self.mode).ok().filter(|_| self.has_mode)?;
        Some(crate::field::Wire::from_wire(code.into()))
    }
}

/// The fields of PortExtendedSpeedsCounters. Each stops at all ones.
pub mod counters {
    use super::Field;

    pub const LANES: u8 = 12;
    pub const COUNTER_SELECT: Field = Field::at(8, 0, 64);
    pub const SYNC_HEADER_ERRORS: Field = Field::at(16, 0, 16);
    pub const UNKNOWN_BLOCKS: Field = Field::at(18, 0, 16);
    /// Only with a Reed-Solomon code, as are the next two.
    pub const CORRECTED_BLOCKS: Field = Field::at(140, 0, 32);
    pub const UNCORRECTABLE_BLOCKS: Field = Field::at(144, 0, 32);
    pub const CORRECTED_SYMBOLS: Field = Field::at(148, 0, 32);

    /// Only without a Reed-Solomon code.
    pub const fn detected_errors(lane: u8) -> Field {
        Field::at(20 + 2 * lane as u16, 0, 16)
    }

    /// Symbols with a Reed-Solomon code, and blocks without.
    pub const fn corrected(lane: u8) -> Field {
        Field::at(44 + 4 * lane as u16, 0, 32)
    }

    /// Only without a Reed-Solomon code.
    pub const fn uncorrectable_blocks(lane: u8) -> Field {
        Field::at(92 + 4 * lane as u16, 0, 32)
    }
}

/// PortExtendedSpeedsCounters in either layout. A count that has stopped at all ones is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FecCounts {
    pub corrected_blocks: Option<u64>,
    pub uncorrectable_blocks: Option<u64>,
    /// Symbols with a Reed-Solomon code, and blocks without.
    pub corrections: Option<u64>,
    /// The same for each of the first four lanes.
    pub lane_corrections: [Option<u32>; 4],
}

impl FecCounts {
    pub fn decode(data: &Data, is_reed_solomon: bool, lanes: u8) -> FecCounts {
        let count = |field: Field| Some(field.get(data)).filter(|&value| value < field.max());
        let over_lanes = |field: fn(u8) -> Field| -> Option<u64> {
            (0..lanes.min(counters::LANES))
                .map(|lane| count(field(lane)))
                .sum()
        };
        let lane_corrections =
            [0, 1, 2, 3].map(|lane| Some(count(counters::corrected(lane))? as u32));
        if is_reed_solomon {
            return FecCounts {
                corrected_blocks: count(counters::CORRECTED_BLOCKS),
                uncorrectable_blocks: count(counters::UNCORRECTABLE_BLOCKS),
                corrections: count(counters::CORRECTED_SYMBOLS),
                lane_corrections,
            };
        }
        FecCounts {
            corrected_blocks: over_lanes(counters::corrected),
            uncorrectable_blocks: over_lanes(counters::uncorrectable_blocks),
            corrections: over_lanes(counters::corrected),
            lane_corrections,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mode_counts_only_with_its_capability() {
        let mode = |bytes: [u8; 6]| PortInfoExtended::decode(&bytes).unwrap().fec();
        assert_eq!(mode([0, 0, 0, 1, 0, 4]), Some(FecMode::Rs544));
        assert_eq!(mode([0, 0, 0, 1, 0, 9]), Some(FecMode::Unknown(9)));
        assert_eq!(mode([0, 0, 0, 2, 0, 4]), None);
    }

    #[test]
    fn both_layouts_on_literal_bytes() {
        let mut data = [0; 192];
        data[44..52].copy_from_slice(&[0, 0, 0, 5, 0, 0, 0, 6]);
        data[92..100].copy_from_slice(&[0, 0, 0, 1, 0, 0, 0, 2]);
        data[140..152].copy_from_slice(&[0, 0, 1, 0, 0, 0, 0, 9, 255, 255, 255, 255]);
        let totals = |counts: FecCounts| {
            [
                counts.corrected_blocks,
                counts.uncorrectable_blocks,
                counts.corrections,
            ]
        };
        let reed_solomon = FecCounts::decode(&data, true, 4);
        assert_eq!(totals(reed_solomon), [Some(256), Some(9), None]);
        let firecode = FecCounts::decode(&data, false, 4);
        assert_eq!(totals(firecode), [Some(11), Some(3), Some(11)]);
        assert_eq!(firecode.lane_corrections[1], Some(6));
    }
}
