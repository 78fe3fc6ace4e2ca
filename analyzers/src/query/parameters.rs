//! Reads a question's named parameters, as the command line and the API both give them.

use std::fmt;
use std::str::FromStr;

use model::At;

use super::{Page, QueryError};

/// The images from one to another, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Without it, the span begins an hour before its end.
    pub since: Option<At>,
    pub until: At,
}

pub struct Parameters<'a> {
    /// The question's name, for error messages.
    pub query: &'a str,
    given: &'a [(String, String)],
    asked: Vec<&'static str>,
}

impl<'a> Parameters<'a> {
    /// What `parse` makes of them. One that it does not ask for is an error.
    pub fn read<T>(
        query: &'a str,
        given: &'a [(String, String)],
        parse: impl FnOnce(&mut Self) -> Result<T, String>,
    ) -> Result<T, QueryError> {
        let mut parameters = Parameters {
            query,
            given,
            asked: Vec::new(),
        };
        let parsed = parse(&mut parameters).map_err(QueryError::InvalidParameter)?;
        match given
            .iter()
            .find(|(key, _)| !parameters.asked.contains(&key.as_str()))
        {
            Some((key, _)) => Err(QueryError::InvalidParameter(format!(
                "{query} takes no {key:?}; it takes {}",
                parameters.asked.join(", ")
            ))),
            None => Ok(parsed),
        }
    }

    /// Each value of a parameter that may be repeated.
    pub fn all(&mut self, key: &'static str) -> Vec<&'a str> {
        if !self.asked.contains(&key) {
            self.asked.push(key);
        }
        self.given
            .iter()
            .filter(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
            .collect()
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<&'a str>, String> {
        match self.all(key)[..] {
            [] => Ok(None),
            [""] => Err(format!("{key} is empty; give it a value or leave it out")),
            [value] => Ok(Some(value)),
            _ => Err(format!("{} takes only one {key}", self.query)),
        }
    }

    pub fn parsed<T: FromStr<Err: fmt::Display>>(
        &mut self,
        key: &'static str,
    ) -> Result<Option<T>, String> {
        self.text(key)?
            .map(|text| {
                text.trim()
                    .parse()
                    .map_err(|error: T::Err| error.to_string())
            })
            .transpose()
    }

    /// A whole number, at least `least`. `range` says in an error which are allowed.
    pub fn number<T: TryFrom<u64>>(
        &mut self,
        key: &'static str,
        least: u64,
        range: &str,
    ) -> Result<Option<T>, String> {
        let number = |text: &str| {
            let lower = text.trim().to_ascii_lowercase();
            let number = lower
                .strip_prefix("0x")
                .map_or(lower.parse(), |hex| u64::from_str_radix(hex, 16));
            let number = number
                .ok()
                .filter(|&number| number >= least)
                .and_then(|number| number.try_into().ok());
            number.ok_or_else(|| format!("{key} must be a whole number {range}, not {text:?}"))
        };
        self.text(key)?.map(number).transpose()
    }

    /// A parameter that is true without a value.
    pub fn switch(&mut self, key: &'static str) -> Result<bool, String> {
        match self.all(key)[..] {
            [] | ["false" | "0"] => Ok(false),
            ["" | "true" | "1"] => Ok(true),
            _ => Err(format!("{key} must be true or false")),
        }
    }

    pub fn page(&mut self) -> Result<Page, String> {
        let start = self.number("start", 0, "from 0")?.unwrap_or(0);
        Ok(Page {
            start,
            limit: self.number("limit", 1, "from 1")?,
        })
    }

    pub fn when(&mut self, key: &'static str) -> Result<Option<At>, String> {
        let Some(text) = self.text(key)? else {
            return Ok(None);
        };
        // In a URL, +1 arrives with a space for its sign, and must not pass for sweep 1.
        match text
            .strip_prefix(' ')
            .filter(|rest| rest.parse::<u64>().is_ok())
        {
            Some(count) => format!("+{count}").parse().map(Some),
            None => text.parse().map(Some),
        }
    }

    /// `at`, which by default is the newest image.
    pub fn at(&mut self) -> Result<At, String> {
        Ok(self.when("at")?.unwrap_or(At::NEWEST))
    }

    /// `since` and `until`.
    pub fn span(&mut self) -> Result<Span, String> {
        Ok(Span {
            since: self.when("since")?,
            until: self.when("until")?.unwrap_or(At::NEWEST),
        })
    }

    /// Whether the parameter was given. This does not count as reading it.
    pub fn has(&self, key: &str) -> bool {
        self.given.iter().any(|(name, _)| name == key)
    }
}
