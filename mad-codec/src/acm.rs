//! ibacm's messages about its endpoints and counters.

use std::net::IpAddr;

use crate::field::wire_struct;
use crate::{Guid, smp};

pub const VERSION: u8 = 1;
/// Added to the opcode in a reply.
pub const REPLY: u8 = 0x80;
const COUNTERS: u8 = 2;
const ENDPOINT: u8 = 3;
/// The length of an address, and of a provider's name.
const TEXT_BYTES: usize = 64;

pub mod status {
    pub const OK: u8 = 0;
    /// Also the answer about an endpoint past the last.
    pub const INVALID: u8 = 2;
    /// The answer about the counters of an endpoint that is not found.
    pub const BAD_SOURCE: u8 = 7;
}

wire_struct! {
    pub struct Header[16] {
        version: u8 = (0, 0, 8),
        opcode: u8 = (1, 0, 8),
        status: u8 = (2, 0, 8),
        /// An endpoint's index in a request for it; the number of counters in their reply.
        first: u8 = (3, 0, 8),
        /// An endpoint's index in a request for its counters.
        second: u8 = (4, 0, 8),
        /// The length of the message, this header included.
        length: u16 = (6, 0, 16),
        tid: u64 = (8, 0, 64),
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Request<'a> {
    Totals,
    /// By index from 1. Servers since 2018 count only the endpoints on ports of that same number.
    CountersAt(u8),
    /// Of the first endpoint that has this name or IP address.
    CountersOf(&'a str),
    /// By index from 1, over all ports.
    Endpoint(u8),
}

impl Request<'_> {
    /// `None` if the address is too long to be one.
    pub fn encode(self, tid: u64) -> Option<Vec<u8>> {
        let mut header = Header {
            version: VERSION,
            opcode: COUNTERS,
            tid,
            ..Header::default()
        };
        let mut message = vec![0; Header::BYTES];
        match self {
            Request::Totals => {}
            Request::CountersAt(index) => header.second = index,
            Request::Endpoint(index) => (header.opcode, header.first) = (ENDPOINT, index),
            Request::CountersOf(address) => {
                const SOURCE: u32 = 1;
                let (kind, mut bytes): (u16, _) = match address.parse() {
                    Err(_) if address.len() > TEXT_BYTES => return None,
                    Err(_) => (1, address.as_bytes().to_vec()),
                    Ok(IpAddr::V4(ip)) => (2, ip.octets().to_vec()),
                    Ok(IpAddr::V6(ip)) => (3, ip.octets().to_vec()),
                };
                bytes.resize(TEXT_BYTES, 0);
                // These two alone are in host order. A server that misreads the flag sends its totals.
                message.extend(
                    [
                        &SOURCE.to_ne_bytes()[..],
                        &kind.to_ne_bytes(),
                        &[0; 2],
                        &bytes,
                    ]
                    .concat(),
                );
            }
        }
        header.length = message.len() as u16;
        header.encode(&mut message);
        Some(message)
    }
}

/// A reply's counters, by name; `None` if it has fewer than its header says.
pub fn counters(header: &Header, body: &[u8]) -> Option<Vec<(String, u64)>> {
    const NAMES: [&str; 7] = [
        "error_count",
        "resolve_count",
        "no_data",
        "addr_query_count",
        "addr_cache_count",
        "route_query_count",
        "route_cache_count",
    ];
    let name = |at: usize| {
        NAMES
            .get(at)
            .map_or_else(|| format!("counter_{}", at + 1), |&name| name.to_owned())
    };
    let values = body.as_chunks().0.get(..header.first.into())?;
    Some(
        values
            .iter()
            .enumerate()
            .map(|(at, &value)| (name(at), u64::from_be_bytes(value)))
            .collect(),
    )
}

/// One partition on one active port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub guid: Guid,
    pub port: u8,
    pub pkey: u16,
    pub provider: String,
    pub addresses: Vec<String>,
}

impl Endpoint {
    pub fn decode(body: &[u8]) -> Option<Endpoint> {
        let (fixed, texts) = body.split_first_chunk::<16>()?;
        let word = |at: usize| u16::from_be_bytes([fixed[at], fixed[at + 1]]);
        let (provider, addresses) = texts.as_chunks::<TEXT_BYTES>().0.split_first()?;
        Some(Endpoint {
            guid: Guid(u64::from_be_bytes(*fixed.first_chunk()?)),
            port: fixed[8],
            pkey: word(12),
            provider: smp::description(provider),
            addresses: addresses
                .get(..word(14).into())?
                .iter()
                .map(|text| smp::description(text))
                .collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_on_literal_bytes() {
        let start = |request: Request<'_>| request.encode(9).unwrap()[..8].to_vec();
        assert_eq!(start(Request::Totals), [1, 2, 0, 0, 0, 0, 0, 0x10]);
        assert_eq!(start(Request::CountersAt(1)), [1, 2, 0, 0, 1, 0, 0, 0x10]);
        assert_eq!(
            start(Request::CountersOf("10.0.0.1")),
            [1, 2, 0, 0, 0, 0, 0, 0x58]
        );
        assert_eq!(start(Request::Endpoint(1)), [1, 3, 0, 1, 0, 0, 0, 0x10]);
        assert_eq!(Request::CountersOf(&"x".repeat(65)).encode(9), None);
    }

    #[test]
    fn a_reply_must_hold_what_it_announces() {
        let header = Header {
            first: 8,
            ..Header::default()
        };
        assert_eq!(counters(&header, &[0; 56]), None);
        assert_eq!(counters(&header, &[0; 64]).unwrap()[7].0, "counter_8");
        assert_eq!(Endpoint::decode(&[1; 144]), None);
    }
}
