//! How a user points at one image.

use std::fmt;
use std::str::FromStr;

use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp, Zoned, civil};

/// A sweep is much older than a time if this many periods, and a second, lie between them.
const STALE_PERIODS: i32 = 3;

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

    /// The time that it stands for, unless it counts sweeps.
    pub fn time(self, now: Timestamp) -> Option<Timestamp> {
        match self {
            At::Time(time) => Some(time),
            At::Age(age) => Some(now.checked_sub(age).unwrap_or(Timestamp::MIN)),
            At::Sweep(_) | At::Back(_) => None,
        }
    }

    /// A note for the answer, if the sweep that this time gave is much older than the time.
    pub fn staleness(self, now: Timestamp, started: Timestamp, period_us: i64) -> Option<String> {
        let asked = self.time(now)?;
        let gap = asked.duration_since(started);
        let shown = SignedDuration::from_secs(gap.as_secs());
        At::is_long_after(asked, started, period_us).then(|| {
            format!("the last sweep before {asked:.0} is {shown:#} older, from {started:.0}")
        })
    }

    /// Whether sweeps of this period should have started between `earlier` and `time`.
    pub fn is_long_after(time: Timestamp, earlier: Timestamp, period_us: i64) -> bool {
        let usual =
            SignedDuration::from_micros(period_us) * STALE_PERIODS + SignedDuration::from_secs(1);
        time.duration_since(earlier) > usual
    }

    /// The zone of local times. On a host that has none set it is UTC, as in the C library.
    pub fn local_zone() -> Result<TimeZone, String> {
        match (TimeZone::try_system(), std::env::var_os("TZ")) {
            (Ok(zone), _) => Ok(zone),
            (Err(_), None) => Ok(TimeZone::UTC),
            (Err(_), Some(name)) => Err(format!(
                "TZ={name:?} is not a time zone that this host knows; write it as in Europe/Berlin, or unset it"
            )),
        }
    }

    /// `zone` is called only for a local time.
    fn parse(
        text: &str,
        now: Timestamp,
        zone: impl Fn() -> Result<TimeZone, String>,
    ) -> Result<At, String> {
        let text = text.trim();
        if text.starts_with('+') {
            return Err(format!(
                "{text:?} names no image, as none follows the newest; to go forward from --frozen or --at, \
                 use --step"
            ));
        }
        let at = match Local::parse(text) {
            Some(local) => local.resolve(now, &zone()?).map(At::Time),
            None => count(text)
                .or_else(|| instant(text).map(At::Time))
                .or_else(|| age(text).map(At::Age)),
        };
        at.ok_or_else(|| {
            format!(
                "{text:?} names no image; give a sweep id (1234), an offset from the newest (-3), an age (15m), \
                 a local time (03:38, yesterday 03:38, 2026-03-01 12:00), a time with its zone \
                 (2026-03-01T12:00:00Z) or a Unix time (@1767000000)"
            )
        })
    }
}

fn count(text: &str) -> Option<At> {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let number = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
    Some(if number == 0 || text.starts_with('-') {
        At::Back(number)
    } else {
        At::Sweep(number)
    })
}

/// A time that means the same in every zone.
fn instant(text: &str) -> Option<Timestamp> {
    match text.strip_prefix('@') {
        Some(seconds)
            if seconds
                .bytes()
                .all(|byte| byte.is_ascii_digit() || byte == b'.') =>
        {
            Timestamp::from_duration(format!("{seconds}s").parse().ok()?).ok()
        }
        Some(_) => None,
        None => text
            .parse()
            .ok()
            .or_else(|| text.parse::<Zoned>().ok().map(Into::into)),
    }
}

fn age(text: &str) -> Option<SignedDuration> {
    if text.eq_ignore_ascii_case("now") {
        return Some(SignedDuration::ZERO);
    }
    // A span may be written 25:00:00, which is more likely a mistyped time of day.
    if text.contains(':') && !text.ends_with("ago") {
        return None;
    }
    let span: Span = text.parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()
        .map(SignedDuration::abs)
}

/// A time without a zone.
enum Local {
    Dated(civil::DateTime),
    Today(civil::Time),
    Yesterday(civil::Time),
    /// The last time that the clock showed this.
    Latest(civil::Time),
}

impl Local {
    fn parse(text: &str) -> Option<Local> {
        let lower = text.to_ascii_lowercase();
        let after_day = |rest: &str| match rest.trim() {
            "" => Some(civil::Time::midnight()),
            time => time_of_day(time),
        };
        if let Some(rest) = lower.strip_prefix("yesterday") {
            return after_day(rest).map(Local::Yesterday);
        }
        if let Some(rest) = lower.strip_prefix("today") {
            return after_day(rest).map(Local::Today);
        }
        if let Some(time) = time_of_day(text) {
            return Some(Local::Latest(time));
        }
        // The parser of dates also takes 20260301, and passes over an offset or a zone in brackets.
        if count(text).is_some() || instant(text).is_some() || text.contains('[') {
            return None;
        }
        text.parse().ok().map(Local::Dated)
    }

    fn resolve(self, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let today = zone.to_datetime(now).date();
        let local = match self {
            Local::Dated(local) => local,
            Local::Today(time) => today.to_datetime(time),
            Local::Yesterday(time) => today.yesterday().ok()?.to_datetime(time),
            Local::Latest(time) => return latest(time, now, zone),
        };
        zone.to_timestamp(local).ok()
    }
}

fn time_of_day(text: &str) -> Option<civil::Time> {
    ["%H:%M", "%H:%M:%S%.f"]
        .into_iter()
        .find_map(|format| civil::Time::strptime(format, text).ok())
}

/// When clocks change, a day can have a time twice or not at all.
fn latest(time: civil::Time, now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let days = zone
        .to_datetime(now)
        .date()
        .series(Span::new().days(-1))
        .take(3);
    days.map(|day| zone.to_ambiguous_timestamp(day.to_datetime(time)))
        .filter(|local| !matches!(local.offset(), AmbiguousOffset::Gap { .. }))
        .flat_map(|local| [local.later(), local.earlier()])
        .flatten()
        .find(|&occurrence| occurrence <= now)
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

    /// A local time is read by this process's clock and zone, and prints in UTC. So a client that sends
    /// what it has parsed is understood by an agent in any zone.
    fn from_str(text: &str) -> Result<At, String> {
        At::parse(text, Timestamp::now(), At::local_zone)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Timestamp {
        text.parse().unwrap()
    }

    fn in_berlin(text: &str, now: &str) -> Result<At, String> {
        At::parse(text, time(now), || {
            Ok(TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap())
        })
    }

    #[test]
    fn every_form_reads_and_prints_back() {
        let forms = [
            ("1234", At::Sweep(1234)),
            ("20260301", At::Sweep(20_260_301)),
            ("0", At::NEWEST),
            ("-3", At::Back(3)),
            ("now", At::Age(SignedDuration::ZERO)),
            ("15m", At::Age(SignedDuration::from_mins(15))),
            ("2d ago", At::Age(SignedDuration::from_hours(48))),
            ("01:30:00 ago", At::Age(SignedDuration::from_mins(90))),
            (
                "2026-03-01 13:00+03:00",
                At::Time(time("2026-03-01T10:00Z")),
            ),
            ("2026-03-01 13:00", At::Time(time("2026-03-01T12:00Z"))),
            ("03:34:35", At::Time(time("2026-03-10T02:34:35Z"))),
            ("3:34:35.5", At::Time(time("2026-03-10T02:34:35.5Z"))),
            ("03:38", At::Time(time("2026-03-09T02:38Z"))),
            ("today", At::Time(time("2026-03-09T23:00Z"))),
            ("Yesterday", At::Time(time("2026-03-08T23:00Z"))),
            ("yesterday 03:00", At::Time(time("2026-03-09T02:00Z"))),
            ("@1767000000", At::Time(time("2025-12-29T09:20Z"))),
            ("@1767000000.25", At::Time(time("2025-12-29T09:20:00.25Z"))),
        ];
        for (text, at) in forms {
            assert_eq!(in_berlin(text, "2026-03-10T02:36Z"), Ok(at), "{text}");
            assert_eq!(at.to_string().parse(), Ok(at), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let texts = [
            "01/03/2026",
            "+1",
            "+5m",
            "-+1",
            "25:00:00",
            "03:38+01:00",
            "@",
            "@5m",
            "@1767000000000",
        ];
        for text in texts
            .into_iter()
            .chain(["2026-03-01 12:00[Nowhere/Town]", "yesterday noon"])
        {
            assert!(text.parse::<At>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_of_day_is_its_latest_occurrence_when_clocks_change() {
        let cases = [
            ("2026-10-25T01:00Z", "2026-10-25T00:30Z"),
            ("2026-10-25T05:00Z", "2026-10-25T01:30Z"),
            ("2026-03-29T12:00Z", "2026-03-28T01:30Z"),
        ];
        for (now, expected) in cases {
            assert_eq!(
                in_berlin("02:30", now),
                Ok(At::Time(time(expected))),
                "{now}"
            );
        }
    }

    #[test]
    fn only_a_sweep_that_is_periods_older_than_a_time_is_stale() {
        let now = time("2026-03-01T12:00Z");
        let note = |at: &str, started: &str| {
            at.parse::<At>()
                .unwrap()
                .staleness(now, time(started), 10_000_000)
        };
        assert_eq!(note("1h", "2026-03-01T10:59:30Z"), None);
        assert_eq!(note("-1", "2026-02-01T00:00Z"), None);
        assert_eq!(
            note("1h", "2026-03-01T08:30Z").unwrap(),
            "the last sweep before 2026-03-01T11:00:00Z is 2h 30m older, from 2026-03-01T08:30:00Z"
        );
    }
}
