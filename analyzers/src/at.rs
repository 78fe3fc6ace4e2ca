//! How a user points at one image.

use std::fmt;
use std::str::FromStr;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, Zoned, civil};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    Sweep(u64),
    /// So many images before the newest.
    Back(u64),
    /// The image that was the newest then.
    Time(Timestamp),
    /// As `Time`, this long before now.
    Age(SignedDuration),
}

impl At {
    pub const NEWEST: At = At::Back(0);
}

impl fmt::Display for At {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            At::Sweep(id) => write!(f, "{id}"),
            At::Back(count) => write!(f, "-{count}"),
            At::Time(time) => write!(f, "{time}"),
            At::Age(age) => write!(f, "{age:#}"),
        }
    }
}

impl FromStr for At {
    type Err = String;

    /// A time without an offset is local.
    fn from_str(text: &str) -> Result<At, String> {
        let text = text.trim();
        let number = || match text.strip_prefix('-') {
            Some(count) => count.parse().ok().map(At::Back),
            None => text.parse().ok().map(|id| if id == 0 { At::NEWEST } else { At::Sweep(id) }),
        };
        let local = || text.parse::<civil::DateTime>().ok()?.to_zoned(TimeZone::system()).ok();
        let time = || text.parse().ok().or_else(|| text.parse::<Zoned>().ok().or_else(local).map(Into::into));
        let age = || text.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours()).ok();
        let at = number().or_else(|| time().map(At::Time)).or_else(|| age().map(|age| At::Age(age.abs())));
        at.ok_or_else(|| {
            format!(
                "{text:?} names no image; give a sweep id (1234), an offset from the newest (-3), a time \
                 (2026-03-01T12:00:00Z, or 2026-03-01 12:00 for local time) or an age (15m)"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_reads_and_prints_back() {
        let noon = At::Time("2026-03-01T12:00:00Z".parse().unwrap());
        let forms = [
            ("1234", At::Sweep(1234)),
            ("0", At::NEWEST),
            ("-3", At::Back(3)),
            ("15m", At::Age(SignedDuration::from_mins(15))),
            ("2d ago", At::Age(SignedDuration::from_hours(48))),
            ("2026-03-01 13:00+01:00", noon),
        ];
        for (text, at) in forms {
            assert_eq!(text.parse(), Ok(at), "{text}");
            assert_eq!(at.to_string().parse(), Ok(at), "{text}");
        }
        assert!("01/03/2026".parse::<At>().is_err(), "day and month are ambiguous");
    }
}
