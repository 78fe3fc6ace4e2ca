//! The time range of a page.

use analyzers::diagnose::parse_duration;
use analyzers::query::{QueryError, Span};
use jiff::Timestamp;
use model::At;

use super::context::{Query, When};
use crate::{ApiError, Archive};

pub(super) struct Range {
    pub since: Timestamp,
    pub until: Timestamp,
    /// Whether the user chose its start or its length.
    pub has_start: bool,
    /// Whether the user chose its end. If not, it follows the newest sweep.
    pub has_end: bool,
}

impl Range {
    /// The parameters that give a range.
    pub const KEYS: [&str; 3] = ["since", "until", "last"];

    pub fn is_started_by(query: &Query) -> bool {
        query.get("since").or(query.get("last")).is_some()
    }

    pub fn parse(archive: &dyn Archive, query: &Query) -> Result<Range, ApiError> {
        let invalid = QueryError::InvalidParameter;
        let at = |key: &str| query.get(key).map(str::parse::<At>).transpose();
        let span = Span {
            since: at("since").map_err(invalid)?,
            until: at("until").map_err(invalid)?.unwrap_or(At::NEWEST),
        };
        let (mut since, until) = archive.bounds(span)?;
        if let Some(length) = query.get("last").filter(|_| span.since.is_none()) {
            let length = parse_duration(length).map_err(invalid)?;
            since = until.checked_sub(length).unwrap_or(Timestamp::MIN);
        }
        Ok(Range {
            since,
            until,
            has_start: Range::is_started_by(query),
            has_end: span.until != At::NEWEST,
        })
    }

    /// The range's last sweep.
    pub fn at(&self) -> When {
        Vec::from_iter(self.has_end.then(|| ("at", self.until.to_string())))
    }

    /// Its end, for a question that chooses its own start.
    pub fn end(&self) -> When {
        Vec::from_iter(self.has_end.then(|| ("until", self.until.to_string())))
    }

    pub fn span(&self) -> When {
        let mut span = self.end();
        span.extend(self.has_start.then(|| ("since", self.since.to_string())));
        span
    }

    /// What the values of ports are taken from: the span if the user chose one, or else its last sweep.
    pub fn values(&self) -> When {
        if self.has_start {
            self.span()
        } else {
            self.at()
        }
    }

    pub fn values_words(&self) -> &'static str {
        if self.has_start {
            "over the whole range"
        } else {
            "in the last sweep"
        }
    }
}
