//! Which composites a store makes, and how long it keeps what.

use std::str::FromStr;

use jiff::{SignedDuration, Span, SpanRelativeTo};

const DAY_SECONDS: i64 = 86_400;

/// The default makes no rollups and deletes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Policy {
    samples: Keep,
    /// Finest first.
    rollups: Vec<Rollup>,
    /// Do not wait for more sweeps to fill the newest file or composite.
    pub eager: bool,
}

impl Policy {
    /// Each resolution is made from the one below it, so it must be a multiple of that.
    pub fn new(samples: Keep, mut rollups: Vec<Rollup>) -> Result<Policy, String> {
        rollups.sort_by_key(|rollup| rollup.seconds);
        for pair in rollups.windows(2) {
            let [fine, coarse] =
                [&pair[0], &pair[1]].map(|each| SignedDuration::from_secs(each.seconds.into()));
            if fine == coarse {
                return Err(format!("the rollup of {fine:#} is given twice"));
            } else if coarse.as_secs() % fine.as_secs() != 0 {
                return Err(format!(
                    "the rollup of {coarse:#} is made from that of {fine:#}; make it a multiple"
                ));
            }
        }
        Ok(Policy {
            samples,
            rollups,
            eager: false,
        })
    }

    pub(super) fn without_ages(&self) -> Policy {
        let mut policy = self.clone();
        policy.samples.age = None;
        for rollup in &mut policy.rollups {
            rollup.keep.age = None;
        }
        policy
    }

    /// Single sweeps, then each rollup.
    pub(crate) fn levels(&self) -> Vec<(Option<u32>, Keep)> {
        let rollups = self
            .rollups
            .iter()
            .map(|rollup| (Some(rollup.seconds), rollup.keep));
        [(None, self.samples)].into_iter().chain(rollups).collect()
    }
}

/// The limits of one resolution. Parses from `7d`, `500GB` or `7d,500GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Keep {
    pub(crate) age: Option<SignedDuration>,
    pub(crate) bytes: Option<u64>,
}

impl FromStr for Keep {
    type Err = String;

    fn from_str(text: &str) -> Result<Keep, String> {
        let mut keep = Keep::default();
        for limit in text.split(',').map(str::trim) {
            match (duration(limit), size(limit)) {
                (Some(age), _) if keep.age.is_none() => keep.age = Some(age),
                (_, Some(bytes)) if keep.bytes.is_none() => keep.bytes = Some(bytes),
                _ => {
                    return Err(format!(
                        "{text:?} is not a limit; give an age above zero in s, m, h, d or w (7d), a size (500GB, \
                         2TiB), or one of each (7d,500GB)"
                    ));
                }
            }
        }
        Ok(keep)
    }
}

/// One resolution of composites. Parses from `5m`, or with limits from `5m=90d,1TB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rollup {
    seconds: u32,
    keep: Keep,
}

impl FromStr for Rollup {
    type Err = String;

    fn from_str(text: &str) -> Result<Rollup, String> {
        let (resolution, keep) = text
            .split_once('=')
            .map_or((text, None), |(left, right)| (left, Some(right)));
        let seconds = rollup_seconds(resolution)?;
        Ok(Rollup {
            seconds,
            keep: keep.map_or(Ok(Keep::default()), str::parse)?,
        })
    }
}

/// Parses the length of a rollup, such as `5m`.
pub fn rollup_seconds(text: &str) -> Result<u32, String> {
    let fits =
        |span: &SignedDuration| span.subsec_nanos() == 0 && DAY_SECONDS % span.as_secs() == 0;
    let span = duration(text.trim()).filter(fits).ok_or_else(|| {
        format!(
            "{text:?} is not a resolution; give whole seconds that divide a day, as in 5m or 1h"
        )
    })?;
    Ok(span.as_secs() as u32)
}

fn duration(text: &str) -> Option<SignedDuration> {
    let span = text
        .parse::<Span>()
        .ok()?
        .to_duration(SpanRelativeTo::days_are_24_hours());
    span.ok().filter(SignedDuration::is_positive)
}

fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let units = [
        ("b", "b"),
        ("kb", "kib"),
        ("mb", "mib"),
        ("gb", "gib"),
        ("tb", "tib"),
        ("pb", "pib"),
    ];
    let scale = units
        .into_iter()
        .zip(0..)
        .find_map(|((decimal, binary), power)| {
            let base = [(decimal, 1000f64), (binary, 1024.0)]
                .into_iter()
                .find(|each| unit.eq_ignore_ascii_case(each.0));
            Some(base?.1.powi(power))
        })?;
    Some((number.trim().parse::<f64>().ok()? * scale) as u64).filter(|&bytes| bytes > 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_read_as_typed() {
        let keep = |hours: Option<i64>, bytes| {
            Ok(Keep {
                age: hours.map(SignedDuration::from_hours),
                bytes,
            })
        };
        assert_eq!("2w".parse(), keep(Some(336), None));
        assert_eq!(
            "1.5 tb, 7 days".parse(),
            keep(Some(168), Some(1_500_000_000_000))
        );
        assert_eq!("2GiB".parse(), keep(None, Some(2 << 30)));
        // Each of these could delete more than was meant.
        for bad in [
            "", "7", "0d", "-1d", "0GB", "-5GB", "500M", "500G", "1y", "1d,2d", "1,5GB",
        ] {
            assert!(bad.parse::<Keep>().is_err(), "{bad}");
        }
    }

    #[test]
    fn resolutions_divide_a_day_and_each_other() {
        let policy = |rollups: &[&str]| {
            Policy::new(
                Keep::default(),
                rollups
                    .iter()
                    .map(|text| text.parse())
                    .collect::<Result<_, _>>()?,
            )
        };
        let levels = policy(&["1h=365d", "5m"]).unwrap().levels();
        assert_eq!(
            levels[1..],
            [
                (Some(300), Keep::default()),
                (Some(3600), "365d".parse().unwrap())
            ]
        );
        for bad in [
            &["7m"][..],
            &["500ms"],
            &["2d"],
            &["1m="],
            &["2m", "5m"],
            &["60s", "1m"],
        ] {
            assert!(policy(bad).is_err(), "{bad:?}");
        }
    }
}
