//! Sizes and lengths of time in the store's messages.

use std::fmt;

use jiff::SignedDuration;

/// Prints in the largest decimal unit that fits, as in `4.2 GB`.
pub(super) struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0 as f64;
        let units = [
            (1e15, "PB"),
            (1e12, "TB"),
            (1e9, "GB"),
            (1e6, "MB"),
            (1e3, "kB"),
        ];
        match units.into_iter().find(|&(size, _)| bytes >= size) {
            Some((size, unit)) => write!(f, "{:.1} {unit}", bytes / size),
            None => write!(f, "{bytes} B"),
        }
    }
}

/// Prints exactly, as one word that a flag accepts: `7d`, `90s`.
pub(super) struct Length(pub SignedDuration);

impl Length {
    pub fn of_seconds(seconds: u32) -> Length {
        Length(SignedDuration::from_secs(seconds.into()))
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let units = [
            (86_400_000, "d"),
            (3_600_000, "h"),
            (60_000, "m"),
            (1000, "s"),
        ];
        let (size, unit) = units
            .into_iter()
            .find(|(size, _)| millis % size == 0)
            .unwrap_or((1, "ms"));
        write!(f, "{}{unit}", millis / size)
    }
}

/// Prints a number of days roughly, as in `3.5 hours`.
pub(super) struct Days(pub f64);

impl fmt::Display for Days {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            days if days >= 730.0 => write!(f, "{:.1} years", days / 365.0),
            days if days >= 2.0 => write!(f, "{days:.1} days"),
            days if days >= 2.0 / 24.0 => write!(f, "{:.1} hours", days * 24.0),
            days => write!(f, "{:.1} minutes", days * 1440.0),
        }
    }
}
