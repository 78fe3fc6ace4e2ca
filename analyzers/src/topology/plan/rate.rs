//! A link's rate as plans write it.

use std::cmp::Ordering;
use std::fmt;

use mad_codec::link::{Rate, Speed};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PlannedRate {
    Exact(Rate),
    /// The figure that a link is sold under, which several widths and speeds may give.
    Gigabits(u32),
}

impl PlannedRate {
    /// Reads `4xNDR`, `NDR`, `HDR100`, `400G`, `400 Gb/s`, `400`, and NDT's megabits, `400000`.
    pub fn parse(text: &str) -> Option<PlannedRate> {
        let text = text.replace(char::is_whitespace, "").to_ascii_lowercase();
        if let Ok(rate) = text.parse() {
            return Some(PlannedRate::Exact(rate));
        }
        let speed = Speed::from_name(&text);
        if let Some(speed) = speed.filter(|_| text.starts_with(char::is_alphabetic)) {
            return Some(PlannedRate::Exact(Rate { lanes: 4, speed }));
        }
        let is_speed = |name: &str| name.ends_with("dr") && Speed::from_name(name).is_some();
        let figure = match text.split_at_checked(3) {
            Some((name, figure)) if is_speed(name) => figure.trim_start_matches('-'),
            _ => &text,
        };
        let (number, unit) = leading_number(figure)?;
        let gigabits = match unit {
            "" | "m" | "mb/s" | "mbps" if number >= 2500 => number / 1000,
            "" | "g" | "gb" | "gb/s" | "gbps" | "gbit" | "gbit/s" => number,
            unit if unit.strip_prefix('g').is_some_and(is_speed) => number,
            _ => return None,
        };
        (gigabits >= 10).then_some(PlannedRate::Gigabits(gigabits))
    }

    /// How a link's rate compares with this.
    pub(super) fn compare(self, found: Rate) -> Ordering {
        match self {
            PlannedRate::Exact(rate) => found.bytes_per_second().cmp(&rate.bytes_per_second()),
            PlannedRate::Gigabits(gigabits) => nominal_gigabits(found).cmp(&gigabits),
        }
    }
}

/// A number as a spreadsheet may format it, and what follows it. Whether `400.000` is 400 gigabits or as many
/// thousand megabits makes no difference.
fn leading_number(text: &str) -> Option<(u32, &str)> {
    let end = text.rfind(|c: char| c.is_ascii_digit())? + 1;
    let (number, unit) = text.split_at(end);
    let number = match number.split_once([',', '.', '\'']) {
        Some((thousands, rest)) if rest.len() == 3 => format!("{thousands}{rest}"),
        _ => number.replace(',', "."),
    };
    let number: f64 = number.parse().ok()?;
    Some((number as u32, unit))
}

/// Speeds up to FDR are sold by their signalling rate, and later ones by their data rate.
fn nominal_gigabits(rate: Rate) -> u32 {
    let data = (rate.bytes_per_second() * 8 / 1_000_000_000) as u32;
    match rate.speed {
        Speed::Sdr | Speed::Ddr | Speed::Qdr => data * 10 / 8,
        Speed::Fdr => 14 * u32::from(rate.lanes),
        _ => data,
    }
}

impl fmt::Display for PlannedRate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PlannedRate::Exact(rate) => rate.fmt(f),
            PlannedRate::Gigabits(gigabits) => write!(f, "{gigabits} Gb/s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_read_as_people_write_them() {
        let cases = [
            ("4xNDR", "4xNDR"),
            ("4X ndr", "4xNDR"),
            ("NDR", "4xNDR"),
            ("NDR200", "2xNDR"),
            ("HDR100", "2xHDR"),
            ("200G HDR", "4xHDR"),
            ("400 Gb/s", "4xNDR"),
            ("200000", "4xHDR"),
            ("200,000", "4xHDR"),
            ("200.000", "4xHDR"),
            ("4.00E+05", "4xNDR"),
            ("400,0", "4xNDR"),
            ("100G", "4x25G"),
            ("56", "4xFDR"),
            ("40Gbps", "4xQDR"),
        ];
        for (text, rate) in cases {
            let planned = PlannedRate::parse(text).expect(text);
            assert_eq!(
                planned.compare(rate.parse().unwrap()),
                Ordering::Equal,
                "{text}"
            );
            assert_eq!(
                planned.compare("1xSDR".parse().unwrap()),
                Ordering::Less,
                "{text}"
            );
            assert_eq!(PlannedRate::parse(&planned.to_string()), Some(planned));
        }
        for text in ["fast", "2x100", "3 m", "0"] {
            assert_eq!(PlannedRate::parse(text), None, "{text}");
        }
    }
}
