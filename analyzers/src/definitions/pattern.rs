//! Patterns over node names, and sets of port numbers.

use std::str::FromStr;

use crate::host_list::NumberRange;

/// A bit for each port number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PortSet([u64; 4]);

impl PortSet {
    pub const ALL: PortSet = PortSet([u64::MAX; 4]);

    pub fn contains(&self, port: u8) -> bool {
        self.0[usize::from(port / 64)] >> (port % 64) & 1 == 1
    }
}

impl FromStr for PortSet {
    type Err = String;

    fn from_str(text: &str) -> Result<PortSet, String> {
        let bad = |why: String| format!("the port range {text:?} {why}; write it as in 1-18,35");
        let mut set = PortSet::default();
        for range in NumberRange::list(text.trim().trim_matches(['[', ']'])).map_err(bad)? {
            if range.last > 255 {
                return Err(bad("goes past 255".to_owned()));
            }
            for port in range.first..=range.last {
                set.0[port as usize / 64] |= 1 << (port % 64);
            }
        }
        Ok(set)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Token {
    Literal(String),
    Run,
    Optional,
    Number(Vec<NumberRange>),
}

/// `*` is any run of characters, `?` one or none, `[06-10]` a number, and a last `:[2-4]` picks ports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Pattern {
    tokens: Vec<Token>,
    pub ports: PortSet,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Pattern, String> {
        let bad = |why: String| {
            format!("the name pattern {text:?} {why}; write it as in leaf[01-12]*:[1-18]")
        };
        let (name, ports) = match text.trim().rsplit_once(":[") {
            Some((name, ports)) if ports.find(']').is_some_and(|at| at + 1 == ports.len()) => {
                (name, ports.parse()?)
            }
            _ => (text, PortSet::ALL),
        };
        let mut rest = name.trim();
        if rest.is_empty() {
            return Err(bad("is empty".to_owned()));
        }
        let mut tokens = Vec::new();
        while !rest.is_empty() {
            let (token, length) = match rest.find(['*', '?', '[']).unwrap_or(rest.len()) {
                0 if rest.starts_with('*') => (Token::Run, 1),
                0 if rest.starts_with('?') => (Token::Optional, 1),
                0 => {
                    let end = rest
                        .find(']')
                        .ok_or_else(|| bad("has a [ without a ]".to_owned()))?;
                    (
                        Token::Number(NumberRange::list(&rest[1..end]).map_err(bad)?),
                        end + 1,
                    )
                }
                length => (Token::Literal(rest[..length].to_owned()), length),
            };
            tokens.push(token);
            rest = &rest[length..];
        }
        Ok(Pattern { tokens, ports })
    }
}

impl Pattern {
    /// Lists of texts. Every name that matches contains some text of each list.
    pub fn required_texts(&self) -> Vec<Vec<String>> {
        const MOST_NUMBERS: usize = 256;
        let mut lists = Vec::new();
        for token in &self.tokens {
            match token {
                Token::Literal(text) => lists.push(vec![text.clone()]),
                Token::Number(ranges) => {
                    let numbers = ranges.iter().flat_map(NumberRange::texts);
                    let numbers: Vec<String> = numbers.take(MOST_NUMBERS + 1).collect();
                    if numbers.len() <= MOST_NUMBERS {
                        lists.push(numbers);
                    }
                }
                Token::Run | Token::Optional => {}
            }
        }
        if lists.is_empty() {
            lists.push(vec![String::new()]);
        }
        lists
    }

    /// White space at the ends of `name` may be part of the match, and need not be.
    pub fn matches(&self, name: &str) -> bool {
        let trimmed = name.trim();
        self.matches_exactly(trimmed) || trimmed.len() < name.len() && self.matches_exactly(name)
    }

    /// Follows every position that the tokens so far can reach, so that no pattern backtracks.
    fn matches_exactly(&self, name: &str) -> bool {
        if matches!(&self.tokens[0], Token::Literal(prefix) if !name.starts_with(prefix)) {
            return false;
        }
        let mut reached = vec![0];
        let mut next = Vec::new();
        for token in &self.tokens {
            for &at in &reached {
                let rest = &name[at..];
                match token {
                    Token::Literal(text) => {
                        next.extend(rest.starts_with(text).then(|| at + text.len()))
                    }
                    Token::Optional => {
                        next.extend([at, at + rest.chars().next().map_or(0, char::len_utf8)])
                    }
                    Token::Number(ranges) => {
                        let digits = rest
                            .bytes()
                            .take(NumberRange::MOST_DIGITS)
                            .take_while(u8::is_ascii_digit);
                        let spelled = |length: &usize| {
                            ranges.iter().any(|range| range.spells(&rest[..*length]))
                        };
                        next.extend(
                            (1..=digits.count())
                                .filter(spelled)
                                .map(|length| at + length),
                        );
                    }
                    Token::Run => {
                        next.extend((at..=name.len()).filter(|&end| name.is_char_boundary(end)));
                        break;
                    }
                }
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(&mut reached, &mut next);
            next.clear();
        }
        reached.last() == Some(&name.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names() {
        let cases = [
            ("leaf*", "leaf-1 né/U1", true),
            ("leaf", "leaf-1", false),
            ("io* mlx5_1", " io01 mlx5_1 \t", true),
            (" io01 :[1] ", "io01", true),
            ("io01 *", "io01 ", true),
            ("Leaf*", "leaf-1", false),
            ("*sw?:MQM*", "MF0;sw:MQM8700/U1", true),
            ("sw?", "swé", true),
            ("sw?", "sw12", false),
            ("n[06-10]", "n06", true),
            ("n[06-10]", "n6", false),
            ("n[6-10]", "n06", false),
            ("n[6-10,20] *", "n20 hfi1_0", true),
            ("n[1-12]3", "n123", true),
            ("*a*a*a*a*a*a*a*a*a*a*a*a*b", &"a".repeat(64), false),
        ];
        for (pattern, name, expected) in cases {
            assert_eq!(
                pattern.parse::<Pattern>().unwrap().matches(name),
                expected,
                "{pattern} on {name}"
            );
        }
    }

    #[test]
    fn a_suffix_picks_ports() {
        let pattern: Pattern = "leaf*:[2-4,200]".parse().unwrap();
        assert!(pattern.matches("leaf1"));
        assert_eq!(
            (0..=255)
                .filter(|&port| pattern.ports.contains(port))
                .collect::<Vec<_>>(),
            [2, 3, 4, 200]
        );
        for bad in ["", ":[1]", "a:[1-256]", "a[1", "a[x]"] {
            assert!(bad.parse::<Pattern>().is_err(), "{bad}");
        }
    }
}
