//! Lists of hosts as Slurm writes them.

use std::collections::HashSet;
use std::str::FromStr;

use crate::host_name;

/// More than a subnet has LIDs for.
const MOST_HOSTS: usize = 100_000;
const LONGEST_HOST: usize = 253;

/// A Slurm-style host list, such as `cn[001-064,100],login1`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostList {
    hosts: HashSet<String>,
    /// What comes before the domain, of the hosts that have one.
    short_names: HashSet<String>,
}

impl HostList {
    /// How many hosts a list names, without expanding it. It fails as parsing does.
    pub fn count(text: &str) -> Result<usize, String> {
        let entries = Entry::all(text).map_err(|why| refusal(text, why))?;
        Ok(entries.iter().map(|entry| entry.count).sum())
    }

    /// In lower case, and in no order.
    pub fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().map(String::as_str)
    }

    /// Whether a node's name begins with one of the hosts, as `cn007 mlx5_0` and `CN007.site HCA-1` do.
    /// Either may lack its domain.
    pub fn matches(&self, node_name: &str) -> bool {
        let word = first_word(node_name);
        self.hosts.contains(&word)
            || self.hosts.contains(host_name::short(&word))
            || self.short_names.contains(&word)
    }

    /// The hosts that none of these nodes' names begins with, sorted.
    pub fn unmatched<'a>(&self, node_names: impl Iterator<Item = &'a str>) -> Vec<&str> {
        let present = HostList::of(node_names.map(first_word).collect());
        let mut hosts: Vec<&str> = self.hosts().filter(|host| !present.matches(host)).collect();
        hosts.sort_unstable();
        hosts
    }

    fn of(hosts: Vec<String>) -> HostList {
        let short_name = |host: &String| {
            let short = host_name::short(host);
            (short != host).then(|| short.to_owned())
        };
        HostList {
            short_names: hosts.iter().filter_map(short_name).collect(),
            hosts: hosts.into_iter().collect(),
        }
    }
}

fn first_word(node_name: &str) -> String {
    host_name::split(node_name).0.to_ascii_lowercase()
}

impl FromStr for HostList {
    type Err = String;

    fn from_str(text: &str) -> Result<HostList, String> {
        let lower = text.to_ascii_lowercase();
        let entries = Entry::all(&lower).map_err(|why| refusal(text, why))?;
        Ok(HostList::of(
            entries.iter().flat_map(Entry::hosts).collect(),
        ))
    }
}

fn refusal(text: &str, why: String) -> String {
    let shown: String = text.trim().chars().take(60).collect();
    format!("the host list {shown:?} {why}; write it as in cn[001-064,100],login1")
}

/// One of a list's entries, such as `r[1-2]n[01-16]`.
struct Entry<'a> {
    /// Each is some text, and the numbers that follow it. The last may have none.
    parts: Vec<(&'a str, Vec<NumberRange>)>,
    count: usize,
}

impl<'a> Entry<'a> {
    fn all(text: &'a str) -> Result<Vec<Entry<'a>>, String> {
        let mut in_brackets = false;
        let texts = text.split(|character: char| {
            in_brackets = character == '[' || in_brackets && character != ']';
            !in_brackets && (character == ',' || character.is_whitespace())
        });
        let mut entries = Vec::new();
        let mut room = MOST_HOSTS;
        for text in texts.filter(|text| !text.is_empty()) {
            let entry = Entry::parse(text, room)?;
            room -= entry.count;
            entries.push(entry);
        }
        if entries.is_empty() {
            return Err("is empty".to_owned());
        }
        Ok(entries)
    }

    /// Fails if it has more than `room` hosts.
    fn parse(mut rest: &'a str, room: usize) -> Result<Entry<'a>, String> {
        let mut parts = Vec::new();
        let mut count = 1u64;
        let mut length = 0;
        while !rest.is_empty() {
            let (literal, ranges) = match rest.split_once('[') {
                Some((literal, after)) => {
                    let (ranges, after) = after.split_once(']').ok_or("has a [ without a ]")?;
                    rest = after;
                    (literal, NumberRange::list(ranges)?)
                }
                None => (std::mem::take(&mut rest), Vec::new()),
            };
            if let Some(stray) = literal.chars().find(|character| "]*?".contains(*character)) {
                return Err(format!("has a stray {stray}"));
            }
            let numbers = ranges.iter().fold(0u64, |sum, range| {
                sum.saturating_add(range.last - range.first)
                    .saturating_add(1)
            });
            count = count.saturating_mul(numbers.max(1));
            if count > room as u64 {
                return Err(format!("has more than {MOST_HOSTS} hosts"));
            }
            length += literal.len();
            if length > LONGEST_HOST {
                return Err(format!("has a name of more than {LONGEST_HOST} bytes"));
            }
            length += ranges.first().map_or(0, |range| range.digits);
            parts.push((literal, ranges));
        }
        Ok(Entry {
            parts,
            count: count as usize,
        })
    }

    fn hosts(&self) -> Vec<String> {
        let mut hosts = vec![String::new()];
        for (literal, ranges) in &self.parts {
            let mut numbers = Vec::from_iter(ranges.iter().flat_map(NumberRange::texts));
            if numbers.is_empty() {
                numbers.push(String::new());
            }
            let longer =
                |host| (numbers.iter()).map(move |number| format!("{host}{literal}{number}"));
            hosts = hosts.iter().flat_map(longer).collect();
        }
        hosts
    }
}

/// `06-10`: numbers written with at least as many digits as the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NumberRange {
    pub first: u64,
    pub last: u64,
    digits: usize,
}

impl NumberRange {
    pub const MOST_DIGITS: usize = 19;

    /// Reads `1-4,07`. An error reads on from the name of what was being read.
    pub fn list(text: &str) -> Result<Vec<NumberRange>, String> {
        let number = |text: &str| {
            let plain =
                text.len() <= Self::MOST_DIGITS && text.bytes().all(|byte| byte.is_ascii_digit());
            text.parse()
                .ok()
                .filter(|_| plain)
                .ok_or_else(|| format!("has {text:?} where a number should be"))
        };
        let range = |text: &str| {
            let (from, to) = text.split_once('-').unwrap_or((text, text));
            let first = number(from.trim())?;
            let last = number(to.trim())?;
            if first <= last {
                Ok(NumberRange {
                    first,
                    last,
                    digits: from.trim().len(),
                })
            } else {
                Err(format!(
                    "has the range {first}-{last}, which runs backwards"
                ))
            }
        };
        text.split(',').map(range).collect()
    }

    pub fn texts(&self) -> impl Iterator<Item = String> {
        (self.first..=self.last).map(|number| format!("{number:0digits$}", digits = self.digits))
    }

    /// Whether `digits` is one of the numbers, with the right leading zeros.
    pub fn spells(&self, digits: &str) -> bool {
        let padded =
            digits.len() == self.digits || digits.len() > self.digits && !digits.starts_with('0');
        padded
            && digits
                .parse()
                .is_ok_and(|number| (self.first..=self.last).contains(&number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_slurm_expands_them() {
        let list: HostList = "cn[008-010,100],r[1-2]n[9-10] Login1\r\n".parse().unwrap();
        let mut hosts: Vec<_> = list.hosts().collect();
        hosts.sort_unstable();
        assert_eq!(
            hosts,
            [
                "cn008", "cn009", "cn010", "cn100", "login1", "r1n10", "r1n9", "r2n10", "r2n9"
            ]
        );
    }

    #[test]
    fn a_host_is_the_first_word_of_a_name_with_or_without_its_domain() {
        let list: HostList = "cn[01-02]".parse().unwrap();
        for name in ["cn01", "cn01 mlx5_0", " CN02.site.example HCA-1"] {
            assert!(list.matches(name), "{name}");
        }
        for name in ["cn1", "cn011", "leaf cn01", ""] {
            assert!(!list.matches(name), "{name}");
        }
        let list: HostList = "cn01.site.example".parse().unwrap();
        assert!(list.matches("cn01 mlx5_0") && list.matches("cn01.site.example mlx5_0"));
        assert!(!list.matches("cn01.other.example mlx5_0"));
    }

    #[test]
    fn bad_and_huge_lists_say_why() {
        let cases = [
            (" ", "is empty"),
            ("cn[1-4", "without a ]"),
            ("cn1-4]", "stray ]"),
            ("cn*", "stray *"),
            ("cn[4-1]", "backwards"),
            ("cn[a-c]", "where a number should be"),
            ("cn[]", "where a number should be"),
            ("cn[0-9999999999999999999]", "more than 100000"),
            ("a[1-999]b[1-999]c[1-999]", "more than 100000"),
            ("a[1-60000],b[1-60000]", "more than 100000"),
            (&"n[1]".repeat(200), "more than 253 bytes"),
        ];
        for (text, why) in cases {
            let error = text.parse::<HostList>().unwrap_err();
            assert!(error.contains(why), "{text}: {error}");
        }
    }
}
