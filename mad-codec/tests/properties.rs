//! Seeded properties of the codec.

use mad_codec::field::Field;
use mad_codec::header::Header;
use mad_codec::link::{PortState, Rate, Speed, Technology};
use mad_codec::pma::{self, Block, ClassPortInfo};
use mad_codec::smp::{self, NodeInfo, PortInfo, SmInfo, SwitchInfo, capability};
use mad_codec::{Counter, CounterSet};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_field_is_the_bits_that_it_names(data in vec(any::<u8>(), 24), byte in 0u16..16, bit in 0u16..8, bits in 1u8..57, value: u64) {
        let field = Field::at(byte, bit, bits);
        let bit_at = |data: &[u8], n: usize| data[n / 8] >> (7 - n % 8) & 1;
        let inside = usize::from(field.offset)..usize::from(field.offset) + usize::from(bits);
        prop_assert_eq!(field.get(&data), inside.clone().fold(0, |sum, n| sum << 1 | u64::from(bit_at(&data, n))));
        let mut written = data.clone();
        field.put(&mut written, value);
        prop_assert_eq!(field.get(&written), value & field.max());
        prop_assert!((0..192).filter(|n| !inside.contains(n)).all(|n| bit_at(&data, n) == bit_at(&written, n)));
    }

    #[test]
    fn any_bytes_decode_or_are_too_short_and_survive_encoding(bytes in vec(any::<u8>(), 0..300)) {
        macro_rules! check {
            ($($kind:ty),*) => {$(
                let decoded = <$kind>::decode(&bytes);
                prop_assert_eq!(decoded.is_some(), bytes.len() >= <$kind>::BYTES);
                if let Some(value) = decoded {
                    let mut fresh = [0; 64];
                    value.encode(&mut fresh);
                    prop_assert_eq!(<$kind>::decode(&fresh), Some(value));
                }
            )*};
        }
        check!(Header, NodeInfo, PortInfo, SwitchInfo, SmInfo, ClassPortInfo);
        prop_assert_eq!(pma::data(&bytes).is_some(), bytes.len() >= 256);
        prop_assert!(smp::description(&bytes).chars().count() <= 64);
    }

    #[test]
    fn counters_survive_or_stop_at_all_ones(values in vec(any::<u64>().prop_flat_map(|v| (0..64).prop_map(move |s| v >> s)), Counter::COUNT)) {
        for block in Block::ALL {
let mut data = [0; pma::DATA_BYTES];
let mut read = [0; Counter::COUNT];
            block.encode(&mut data, &values.clone().try_into().unwrap());
            block.decode(&data, CounterSet::ALL, &mut read);
            for counter in Counter::ALL {
                let expected = block.position(counter).map_or(0, |at| values[counter.index()].min(at.field.max()));
                prop_assert_eq!(read[counter.index()], expected);
            }
        }
    }
}

#[test]
fn every_width_and_speed_survives_port_info() {
    let mut port = PortInfo {
        state: PortState::Active,
        capabilities: capability::EXTENDED_SPEEDS | capability::MASK2,
        capabilities2: capability::EXTENDED_SPEEDS2,
        ..PortInfo::default()
    };
    for speed in Speed::ALL
        .into_iter()
        .filter(|speed| speed.technology() == Technology::InfiniBand)
    {
        for lanes in [1, 2, 4, 8, 12] {
            port.set_rates(Rate { lanes, speed }, Rate { lanes, speed });
            let seen = if speed == Speed::Fdr10 {
                Speed::Qdr
            } else {
                speed
            };
            assert_eq!(port.rate(&port), Some(Rate { lanes, speed: seen }));
            assert_eq!(port.enabled_speeds(&port).ilog2(), seen as u32);
        }
    }
}
