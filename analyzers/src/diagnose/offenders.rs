//! The links, hosts and switches with the most findings.

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use jiff::Timestamp;
use jiff::tz::Offset;
use model::PortKey;
use model::table::Table;

use super::{End, Finding, Kind, Outcome, Place, Severity};
use crate::host_name::{host_of, without_domain};

/// What findings are counted against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Offender {
    Link,
    Host,
    Switch,
}

impl Offender {
    const ALL: [Offender; 3] = [Offender::Link, Offender::Host, Offender::Switch];

    fn name(self) -> &'static str {
        match self {
            Offender::Link => "link",
            Offender::Host => "host",
            Offender::Switch => "switch",
        }
    }
}

impl FromStr for Offender {
    type Err = String;

    fn from_str(text: &str) -> Result<Offender, String> {
        let is_named = |of: &Offender| text.to_ascii_lowercase().starts_with(of.name());
        (Offender::ALL.into_iter().find(is_named))
            .ok_or_else(|| format!("cannot count by {text:?}; use link, host or switch"))
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Identity {
    /// By its switch port, or the lower of two, so that it stays the same when an adapter is replaced.
    Link(PortKey),
    Host(String),
    Switch(mad_codec::Guid),
}

struct Record<'a> {
    identity: Identity,
    /// Oldest first.
    findings: Vec<&'a Finding>,
}

impl Record<'_> {
    fn offender(&self) -> Offender {
        match self.identity {
            Identity::Link(_) => Offender::Link,
            Identity::Host(_) => Offender::Host,
            Identity::Switch(_) => Offender::Switch,
        }
    }

    fn newest(&self) -> &Finding {
        self.findings[self.findings.len() - 1]
    }

    /// The port or the switch, and then the link's other end.
    fn ends(&self) -> [Option<&End>; 2] {
        let ends = || self.newest().ends();
        match self.identity {
            Identity::Link(key) => [
                ends().find(|end| end.key == key),
                ends().find(|end| end.key != key),
            ],
            Identity::Host(_) => [None, None],
            Identity::Switch(_) => [ends().next(), None],
        }
    }

    fn location(&self) -> String {
        match (&self.identity, self.ends()) {
            (Identity::Host(host), _) => host.clone(),
            (Identity::Link(_), [Some(end), Some(peer)]) => format!("{end} <-> {peer}"),
            (Identity::Link(_), [Some(end), None]) => end.to_string(),
            (_, [end, _]) => end.map_or_else(String::new, |end| end.label.clone()),
        }
    }

    /// As in `2 bad-cable, 1 down-link`.
    fn kinds(&self) -> String {
        let mut counts: BTreeMap<Kind, usize> = BTreeMap::new();
        for finding in &self.findings {
            *counts.entry(finding.kind()).or_default() += 1;
        }
        let words = counts
            .iter()
            .map(|(kind, count)| format!("{count} {}", kind.name()));
        Vec::from_iter(words).join(", ")
    }

    /// The days, in UTC, on which one of its findings began.
    fn days(&self) -> usize {
        let date = |finding: &&Finding| Offset::UTC.to_datetime(finding.since).date();
        BTreeSet::from_iter(self.findings.iter().map(date)).len()
    }

    fn last_seen(&self) -> Option<Timestamp> {
        self.findings.iter().map(|finding| finding.until).max()
    }
}

fn identities(finding: &Finding) -> BTreeSet<Identity> {
    let Some(first) = &finding.report.end else {
        return BTreeSet::new();
    };
    if finding.is_of_a_switch() {
        return BTreeSet::from([Identity::Switch(first.key.guid)]);
    }
    let host =
        |end: &End| host_of(&end.name).map_or_else(|| end.key.guid.to_string(), without_domain);
    let adapters = finding.ends().filter(|end| !end.is_switch());
    let mut all = BTreeSet::from_iter(adapters.map(host).map(Identity::Host));
    if let Place::Port(_) = finding.subject.place {
        let end = finding.ends().min_by_key(|end| (!end.is_switch(), end.key));
        all.extend(end.map(|end| Identity::Link(end.key)));
    }
    all
}

/// A row for each offender, with the most findings first. Without `kinds`, only faults of its own count:
/// no congestion, nothing of severity `info`, and nothing that another finding or a reboot explains.
pub fn offenders(findings: &[Arc<Finding>], only: Option<Offender>, kinds: &[Kind]) -> RecordBatch {
    let counts = |finding: &&Arc<Finding>| {
        if !kinds.is_empty() {
            return kinds.contains(&finding.kind());
        }
        let outcome = finding.closing.as_ref().map(|closing| closing.outcome);
        finding.kind() != Kind::Congestion
            && finding.subject.place != Place::Fabric
            && finding.report.severity != Severity::Info
            && finding.report.cause.is_none()
            && outcome != Some(Outcome::Explained)
    };
    let mut by_identity: BTreeMap<Identity, Vec<&Finding>> = BTreeMap::new();
    for finding in findings.iter().filter(counts) {
        for identity in identities(finding) {
            by_identity.entry(identity).or_default().push(finding);
        }
    }
    let mut records = Vec::new();
    for (identity, mut findings) in by_identity {
        findings.sort_by_key(|finding| finding.since);
        records.push(Record { identity, findings });
    }
    records.retain(|record| only.is_none_or(|only| record.offender() == only));
    records.sort_by_cached_key(|of| std::cmp::Reverse((of.findings.len(), of.last_seen())));

    let mut table = Table::new(&records);
    table
        .column("offender", |of| of.offender().name())
        .column("location", Record::location)
        .column("findings", |of| of.findings.len())
        .column("open", |of| {
            of.findings.iter().filter(|of| of.is_open()).count()
        })
        .column("days", Record::days)
        .column("kinds", Record::kinds)
        .column("first_seen", |of| of.findings[0].since)
        .column("last_seen", Record::last_seen)
        .column("last_finding", |of| of.newest().id.as_str());
    for (side, prefix) in ["", "peer_"].into_iter().enumerate() {
        table
            .column(format!("{prefix}guid"), |of| {
                Some(of.ends()[side]?.key.guid)
            })
            .column(format!("{prefix}port"), |of| {
                let end = of.ends()[side].filter(|_| of.offender() == Offender::Link);
                Some(end?.key.port)
            })
            .column(format!("{prefix}name"), |of| {
                Some(of.ends()[side]?.name.as_str())
            });
    }
    table.finish()
}
