//! Silences, which mark findings as known for a time.

use arrow::array::RecordBatch;
use jiff::Timestamp;
use mad_codec::Guid;
use model::PortKey;
use model::Row;
use model::table::Table;

use super::hosts::FormerHosts;
use super::{Finding, Kind};
use crate::HostList;

/// The part of the fabric that a silence covers.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Fabric,
    /// With the list as the user wrote it.
    Hosts(HostList, String),
    /// With the switch's name.
    Switch(Guid, String),
    /// Either end, with its node's name.
    Link(PortKey, String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Silence {
    pub id: String,
    pub target: Target,
    /// `None` is every kind.
    pub kind: Option<Kind>,
    pub reason: String,
    pub created: Timestamp,
    pub expires: Timestamp,
    /// When it expired or was removed.
    pub ended: Option<Timestamp>,
}

impl Silence {
    pub(super) fn covers(&self, finding: &Finding, former_hosts: &FormerHosts) -> bool {
        let mut ends = finding.faulty_ends();
        self.kind.is_none_or(|kind| kind == finding.kind())
            && match &self.target {
                Target::Fabric => true,
                Target::Hosts(hosts, _) => {
                    is_planned_for(finding, hosts)
                        || ends.any(|end| {
                            let host = former_hosts.owner(end.key.guid, &end.name);
                            !end.is_switch() && host.is_some_and(|host| hosts.matches(host))
                        })
                }
                Target::Switch(guid, _) => ends.any(|end| end.key.guid == *guid),
                Target::Link(key, _) => {
                    !finding.is_of_a_switch() && ends.any(|end| end.key == *key)
                }
            }
    }

    pub(super) fn all_of(batch: &RecordBatch) -> Vec<Silence> {
        Row::all(batch).filter_map(Silence::of).collect()
    }

    fn of(row: Row<'_>) -> Option<Silence> {
        let name = row.text("name").unwrap_or_default();
        let target = match (row.text("hosts"), row.parsed("guid"), row.whole("port")) {
            (Some(hosts), _, _) => Target::Hosts(hosts.parse().ok()?, hosts),
            (_, Some(guid), Some(port)) => Target::Link(PortKey { guid, port }, name),
            (_, Some(guid), None) => Target::Switch(guid, name),
            (None, None, _) => Target::Fabric,
        };
        let kind = row.text("kind").map(|kind| kind.parse());
        Some(Silence {
            id: row.text("id")?,
            target,
            kind: kind.transpose().ok()?,
            reason: row.text("reason")?,
            created: row.time("created")?,
            expires: row.time("expires")?,
            ended: row.time("ended"),
        })
    }
}

/// Whether a finding is of planned links whose adapters are absent, and are all of these hosts.
fn is_planned_for(finding: &Finding, hosts: &HostList) -> bool {
    let absent = &finding.report.faulty_hosts;
    Kind::OF_A_PLAN.contains(&finding.kind())
        && !absent.is_empty()
        && absent.iter().all(|host| hosts.matches(host))
}

/// The rows of the `silences` table.
pub fn silence_rows(silences: &[Silence]) -> RecordBatch {
    Table::new(silences)
        .column("id", |of| of.id.as_str())
        .column("kind", |of| of.kind.map(Kind::name))
        .column("hosts", |of| match &of.target {
            Target::Hosts(_, text) => Some(text.as_str()),
            _ => None,
        })
        .column("guid", |of| match of.target {
            Target::Switch(guid, _) | Target::Link(PortKey { guid, .. }, _) => Some(guid),
            _ => None,
        })
        .column("port", |of| match of.target {
            Target::Link(key, _) => Some(key.port),
            _ => None,
        })
        .column("name", |of| match &of.target {
            Target::Switch(_, name) | Target::Link(_, name) => Some(name.as_str()),
            _ => None,
        })
        .column("reason", |of| of.reason.as_str())
        .column("created", |of| of.created)
        .column("expires", |of| of.expires)
        .column("ended", |of| of.ended)
        .finish()
}
