//! The thresholds and windows: the table `[findings]` of the config.

use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

const LONGEST: SignedDuration = SignedDuration::from_hours(366 * 24);

/// The defaults for cables and flaps are NVIDIA's. `docs/diagnose.md` gives their sources.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    #[serde(deserialize_with = "window", alias = "short_window")]
    pub short_window: SignedDuration,
    /// The highest BER over the short window, from HDR on.
    #[serde(deserialize_with = "ber", alias = "short_ber")]
    pub short_ber: f64,
    #[serde(deserialize_with = "window", alias = "long_window")]
    pub long_window: SignedDuration,
    /// The highest BER over the long window, from HDR on.
    #[serde(deserialize_with = "ber", alias = "long_ber")]
    pub long_ber: f64,
    /// The highest BER over either window, before HDR and on Omni-Path.
    #[serde(deserialize_with = "ber", alias = "older_ber")]
    pub older_ber: f64,
    /// The BER over the short window from which a bad cable is critical.
    #[serde(deserialize_with = "ber", alias = "critical_ber")]
    pub critical_ber: f64,
    /// The highest effective BER over the long window, from HDR on, where a link does not retransmit.
    #[serde(deserialize_with = "ber", alias = "effective_ber")]
    pub effective_ber: f64,
    /// The highest effective BER over the long window where it does.
    #[serde(deserialize_with = "ber", alias = "retransmitted_ber")]
    pub retransmitted_ber: f64,
    /// The errors beyond a limit that make a cable bad.
    #[serde(deserialize_with = "count", alias = "excess_errors")]
    pub excess_errors: i64,
    /// The errors at a port's first reading that are worth a finding.
    #[serde(deserialize_with = "count", alias = "past_errors")]
    pub past_errors: i64,
    /// The discards within the short window that are packet loss.
    #[serde(deserialize_with = "count")]
    pub discards: i64,
    /// The link-downs within `flap_window` that are a flap.
    #[serde(deserialize_with = "count")]
    pub flaps: i64,
    #[serde(deserialize_with = "window", alias = "flap_window")]
    pub flap_window: SignedDuration,
    /// How long congestion must be gone before its finding closes.
    #[serde(deserialize_with = "window", alias = "congestion_window")]
    pub congestion_window: SignedDuration,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            short_window: SignedDuration::from_mins(12),
            short_ber: 1e-14,
            long_window: SignedDuration::from_mins(125),
            long_ber: 1e-15,
            older_ber: 1e-13,
            critical_ber: 1e-12,
            effective_ber: 5e-15,
            retransmitted_ber: 5e-12,
            excess_errors: 10,
            past_errors: 100,
            discards: 100,
            flaps: 2,
            flap_window: SignedDuration::from_hours(24),
            congestion_window: SignedDuration::from_mins(1),
        }
    }
}

impl Settings {
    pub(super) fn longest_window(&self) -> SignedDuration {
        self.long_window.max(self.short_window)
    }
}

/// Reads `90s`, `4h` or `7d`: more than nothing, and a year at most.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    let span = text.trim().to_ascii_lowercase().parse::<Span>().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok())
        .filter(|length| length.is_positive() && *length <= LONGEST)
        .ok_or_else(|| {
            format!("{text:?} is not a time of up to 366 days; write it as in 90s, 12m, 4h or 7d")
        })
}

fn window<'de, D: Deserializer<'de>>(value: D) -> Result<SignedDuration, D::Error> {
    let text = String::deserialize(value)
        .map_err(|_| D::Error::custom("write a time in quotes and with its unit, as in \"12m\""))?;
    parse_duration(&text).map_err(D::Error::custom)
}

fn ber<'de, D: Deserializer<'de>>(value: D) -> Result<f64, D::Error> {
    let ber = f64::deserialize(value).ok();
    ber.filter(|ber| (0.0..1.0).contains(ber))
        .ok_or_else(|| D::Error::custom("write a BER as a number below 1, as in 1e-14"))
}

fn count<'de, D: Deserializer<'de>>(value: D) -> Result<i64, D::Error> {
    let count = i64::deserialize(value).ok();
    count
        .filter(|&count| count > 0)
        .ok_or_else(|| D::Error::custom("write a whole number from 1, without quotes"))
}
