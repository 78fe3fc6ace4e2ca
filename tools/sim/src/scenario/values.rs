//! The scenario file's scalar types. Each checks itself while it is read, so that the TOML parser
//! can say where a bad one is.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use mad_codec::link::Technology;
use mad_codec::{Counter, opa, pma};
use serde::de::{self, Deserialize, Deserializer};
use toml::Spanned;

use crate::topology::{NodeId, Topology};

/// A problem, and the bytes of the file that have it.
pub(super) struct Flaw(pub Range<usize>, pub String);

/// A length of time such as `"70us"` or `"1m 30s"`.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(try_from = "Text")]
pub(super) struct Time(pub Duration);

impl TryFrom<Text> for Time {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Time, String> {
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        // Zero needs no unit, and no quotes.
        if text == "0" || text == "0x0" {
            return Ok(Time(Duration::ZERO));
        }
        let parsed = text
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|time| Duration::try_from(time).ok());
        parsed.filter(|&time| time <= YEAR).map(Time).ok_or_else(|| {
            "this is not a time from zero to a year; write it in quotes with a unit, as in \"70us\" or \"5s\"".into()
        })
    }
}

/// A share or a probability.
#[derive(Clone, Copy, Default, serde::Deserialize)]
#[serde(try_from = "f64")]
pub(super) struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = String;

    fn try_from(share: f64) -> Result<Share, String> {
        let valid = (0.0..=1.0).contains(&share).then_some(Share(share));
        valid.ok_or_else(|| {
            format!("{share} is out of range; write a number from 0 to 1, as in 0.01 for 1%")
        })
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(try_from = "i64")]
pub(super) struct Within<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> TryFrom<i64> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let valid = u32::try_from(number)
            .ok()
            .filter(|number| (MIN..=MAX).contains(number));
        valid
            .map(Within)
            .ok_or_else(|| format!("{number} is out of range; write a number from {MIN} to {MAX}"))
    }
}

/// A string, or an integer as hex. GUIDs and keys may be either, since TOML's integers end at 2⁶³.
pub(super) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Text, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text in quotes")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(Text(text.into()))
            }

            fn visit_i64<E>(self, number: i64) -> Result<Text, E> {
                Ok(Text(format!("{number:#x}")))
            }

            fn visit_u64<E>(self, number: u64) -> Result<Text, E> {
                Ok(Text(format!("{number:#x}")))
            }
        }
        deserializer.deserialize_any(Visitor)
    }
}

/// A node's description or GUID.
pub(super) type NodeName = Spanned<Text>;

pub(super) fn find(topology: &Topology, name: &NodeName) -> Result<NodeId, Flaw> {
    topology
        .find(&name.get_ref().0)
        .map_err(|problem| Flaw(name.span(), problem))
}

pub(super) fn until_after(at: Duration, until: Spanned<Time>) -> Result<Duration, Flaw> {
    let valid = Some(until.get_ref().0).filter(|&until| until > at);
    valid.ok_or_else(|| {
        Flaw(
            until.span(),
            "`until` counts from the fabric's start; put it after `at`".into(),
        )
    })
}

pub(super) fn counter(name: &Spanned<String>, technology: Technology) -> Result<Counter, Flaw> {
    let exists = |&counter: &Counter| match technology {
        Technology::InfiniBand => pma::Block::ALL
            .iter()
            .any(|block| block.position(counter).is_some()),
        Technology::OmniPath => opa::pma::Block::Status.counters().contains(counter),
    };
    let known = || Counter::ALL.into_iter().filter(exists);
    known()
        .find(|counter| counter.raw_name().eq_ignore_ascii_case(name.get_ref()))
        .ok_or_else(|| {
            let names = known()
                .map(Counter::raw_name)
                .collect::<Vec<_>>()
                .join(", ");
            Flaw(
                name.span(),
                format!(
                    "no counter is called {:?}; choose from {names}",
                    name.get_ref()
                ),
            )
        })
}
