//! What a diagnosis says, and its rows.

use std::cmp::Ordering;
use std::fmt;

use arrow::array::RecordBatch;
use jiff::Timestamp;

use super::Spell;
use model::PortKey;
use model::table::Table;

/// The victims that are given by name as well as by key.
const NAMED_VICTIMS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    SilentNode,
    FlappingLink,
    BadCable,
    DownLink,
    SlowLink,
    Congestion,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::SilentNode => "silent-node",
            Kind::FlappingLink => "flapping-link",
            Kind::BadCable => "bad-cable",
            Kind::DownLink => "down-link",
            Kind::SlowLink => "slow-link",
            Kind::Congestion => "congestion",
        }
    }
}

/// How much a finding hurts, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Harm {
    LosesASwitch,
    BreaksConnections,
    LosesPackets,
    HoldsOthersBack,
    LosesBandwidth,
    LosesAHost,
}

/// A port, with the name that its node had.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct End {
    pub key: PortKey,
    pub name: String,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "{} port {}", self.key.guid, self.key.port),
            name => write!(f, "{name} port {}", self.key.port),
        }
    }
}

/// The ports that wait because of a root.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Victims {
    pub count: usize,
    /// The longest waits first. A long list is cut short.
    pub worst: Vec<End>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub kind: Kind,
    /// For a bad cable the receiving end, and for congestion the sending one.
    pub end: End,
    pub peer: Option<End>,
    /// The starts of the first and the last image that showed it.
    pub since: Timestamp,
    pub until: Timestamp,
    /// Of a bad cable: `from-peer` or `both`.
    pub direction: Option<&'static str>,
    pub victims: Option<Victims>,
    pub evidence: String,
    pub next_step: &'static str,
    pub(super) harm: Harm,
    /// Orders findings of one harm, largest first.
    pub(super) size: f64,
}

impl Finding {
    pub(super) fn new(
        kind: Kind,
        harm: Harm,
        (end, peer): &(End, Option<End>),
        spell: &Spell,
    ) -> Finding {
        Finding {
            kind,
            end: end.clone(),
            peer: peer.clone(),
            since: spell.since,
            until: spell.last.time,
            direction: None,
            victims: None,
            evidence: String::new(),
            next_step: "",
            harm,
            size: 0.0,
        }
    }

    pub(super) fn worst_first(&self, other: &Finding) -> Ordering {
        let by_size = other.size.total_cmp(&self.size);
        self.harm
            .cmp(&other.harm)
            .then(by_size)
            .then(self.end.key.cmp(&other.end.key))
    }

    /// The ports at both ends.
    pub fn keys(&self) -> impl Iterator<Item = PortKey> {
        [&self.end].into_iter().chain(&self.peer).map(|end| end.key)
    }
}

pub(super) fn table(findings: &[Finding]) -> RecordBatch {
    let keys = |victims: &Victims| {
        victims
            .worst
            .iter()
            .map(|end| end.key.to_string())
            .collect::<Vec<_>>()
    };
    let names = |victims: &Victims| {
        let named: Vec<_> = victims
            .worst
            .iter()
            .take(NAMED_VICTIMS)
            .map(End::to_string)
            .collect();
        match victims.count - named.len() {
            0 => named.join(", "),
            more => format!("{} and {more} more", named.join(", ")),
        }
    };
    Table::new(findings)
        .column("kind", |of| of.kind.name())
        .column("guid", |of| of.end.key.guid)
        .column("port", |of| of.end.key.port)
        .column("name", |of| of.end.name.as_str())
        .column("peer_guid", |of| Some(of.peer.as_ref()?.key.guid))
        .column("peer_port", |of| Some(of.peer.as_ref()?.key.port))
        .column("peer_name", |of| Some(of.peer.as_ref()?.name.as_str()))
        .column("since", |of| of.since)
        .column("until", |of| of.until)
        .column("direction", |of| of.direction)
        .column("evidence", |of| of.evidence.as_str())
        .column("next_step", |of| of.next_step)
        .column("victim_count", |of| Some(of.victims.as_ref()?.count))
        .column("victim_names", |of| of.victims.as_ref().map(names))
        .column("victims", |of| Some(keys(of.victims.as_ref()?).join(",")))
        .finish()
}

/// `1 port`, `2 ports`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(super) fn duration(seconds: f64) -> String {
    match seconds {
        ..10.0 => format!("{seconds:.1} s"),
        ..180.0 => format!("{seconds:.0} s"),
        ..10_800.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.0} h", seconds / 3600.0),
    }
}
