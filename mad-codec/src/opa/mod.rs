//! Omni-Path's MADs. They share InfiniBand's header and class numbers, and little else.
//!
//! A MAD has any length up to [`MAD_BYTES`]. All of our requests fit in an InfiniBand MAD's 256 bytes
//! and are sent at that length; a reply is as long as its attribute.

pub mod pma;
pub mod smp;

use crate::Lid;
use crate::header::Header;

/// The base version, and that of every class.
pub const VERSION: u8 = 0x80;
pub const MAD_BYTES: usize = 2048;
/// Only a port with this key may ask others for their counters.
pub const FULL_MANAGEMENT_PKEY: u16 = 0xffff;
/// The virtual lane of SMPs.
pub const MANAGEMENT_VL: u8 = 15;
/// A bit for each virtual lane that can exist: 0 to 7, and 15.
pub const ALL_VLS: u32 = 0x80ff;
/// The longest packet header has 24 bits for a LID, and gives the top sixteenth to multicast.
pub const MAX_UNICAST: Lid = Lid(0xef_ffff);

/// `lid`, if it can address one port. Linux takes 0xffff for the permissive LID on this fabric too.
pub fn unicast(lid: Lid) -> Option<Lid> {
    ((1..=MAX_UNICAST.0).contains(&lid.0) && lid != Lid::PERMISSIVE).then_some(lid)
}

/// The virtual lanes of a mask, in rising order.
pub fn vls(mask: u32) -> impl Iterator<Item = u8> {
    ones(mask.into())
}

fn ones(mut bits: u64) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let lowest = bits.trailing_zeros() as u8;
        bits &= bits.checked_sub(1)?;
        Some(lowest)
    })
}

/// How many ports or blocks a request is about.
pub fn count_of(modifier: u32) -> u8 {
    (modifier >> 24) as u8
}

/// A modifier that is about `count` ports or blocks.
fn counted(count: u8, rest: u32) -> u32 {
    u32::from(count) << 24 | rest
}

fn request(class: u8, method: u8, attribute: u16, modifier: u32) -> Header {
    let header = Header::request(class, method, attribute, modifier);
    Header {
        base_version: VERSION,
        class_version: VERSION,
        ..header
    }
}
