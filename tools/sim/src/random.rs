//! Randomness without state, for values that must not depend on the order in which they are asked for.

/// Well-mixed bits that depend only on the arguments.
#[inline]
pub(crate) fn hash(key: u64, index: u64) -> u64 {
    let fold = |a: u64, b: u64| {
        let product = u128::from(a) * u128::from(b);
        product as u64 ^ (product >> 64) as u64
    };
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    fold(
        fold(key ^ GOLDEN, 0xbf58_476d_1ce4_e5b9) ^ index.wrapping_mul(GOLDEN),
        0x94d0_49bb_1331_11eb,
    )
}

/// [`hash`] as a number from 0 up to 1.
pub(crate) fn fraction(key: u64, index: u64) -> f64 {
    (hash(key, index) >> 11) as f64 / (1u64 << 53) as f64
}
