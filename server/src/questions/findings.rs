//! `findings`: the recorded findings with one id or at one place, however old they are.

use std::cmp::Reverse;

use analyzers::diagnose::{End, answer_rows};
use analyzers::query::{Parameters, Span};
use arrow::array::RecordBatch;
use jiff::Timestamp;
use mad_codec::Guid;
use model::{At, notes};

use crate::findings::recorded_findings;
use crate::{ApiError, Archive, Question};

struct Recorded {
    span: Span,
    id: Option<String>,
    guid: Option<Guid>,
    port: Option<u8>,
}

pub fn parse(given: &mut Parameters<'_>) -> Result<Box<dyn Question>, String> {
    let question = Recorded {
        span: given.span()?,
        id: given.text("id")?.map(str::to_ascii_lowercase),
        guid: given.parsed("guid")?,
        port: given.number("port", 0, "from 0 to 255")?,
    };
    if question.port.is_some() && question.guid.is_none() {
        return Err("a port needs its node's guid too".to_owned());
    }
    Ok(Box::new(question))
}

impl Question for Recorded {
    fn answer(&self, archive: &dyn Archive) -> Result<RecordBatch, ApiError> {
        let (since, until) = archive.bounds(self.span)?;
        let since = self.span.since.map_or(Timestamp::UNIX_EPOCH, |_| since);
        let end = (self.span.until != At::NEWEST).then_some(until);
        let current = archive.detector()?;
        let (mut findings, mut notes) = recorded_findings(archive, &current, since, end)?;
        if current.watched_since.is_none() {
            notes.push("no findings are recorded; `diagnose` reads the sweeps instead".to_owned());
        }
        let is_there = |end: &End| {
            Some(end.key.guid) == self.guid && self.port.is_none_or(|port| port == end.key.port)
        };
        findings.retain(|finding| {
            let mut ends = finding.report.end.iter().chain(&finding.report.peer);
            self.id.as_ref().is_none_or(|id| *id == finding.id)
                && (self.guid.is_none() || ends.any(is_there))
        });
        findings.sort_by_key(|of| (!of.is_open(), Reverse(of.since), of.id.clone()));
        Ok(notes::add(answer_rows(&findings), notes))
    }

    fn is_slow(&self) -> bool {
        true
    }
}
