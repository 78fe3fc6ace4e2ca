//! What the detector says of one fault.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use mad_codec::{Guid, Lid, NodeType};
use model::PortKey;

use super::{Kind, Severity};

/// Where a fault is. A link goes by its first end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Fabric,
    Node(Guid),
    Port(PortKey),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Fabric => f.write_str("fabric"),
            Place::Node(guid) => guid.fmt(f),
            Place::Port(key) => key.fmt(f),
        }
    }
}

impl FromStr for Place {
    type Err = ();

    fn from_str(text: &str) -> Result<Place, ()> {
        Ok(match text.split_once('/') {
            Some((guid, port)) => Place::Port(PortKey {
                guid: guid.parse().map_err(drop)?,
                port: port.parse().map_err(drop)?,
            }),
            None if text == "fabric" => Place::Fabric,
            None => Place::Node(text.parse().map_err(drop)?),
        })
    }
}

/// At most one finding is open for each subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    pub kind: Kind,
    pub place: Place,
}

impl Kind {
    pub fn of_fabric(self) -> Subject {
        self.at(Place::Fabric)
    }

    pub fn of_node(self, guid: Guid) -> Subject {
        self.at(Place::Node(guid))
    }

    pub fn of_port(self, key: PortKey) -> Subject {
        self.at(Place::Port(key))
    }

    pub fn at(self, place: Place) -> Subject {
        Subject { kind: self, place }
    }
}

/// The cable or optical module in a port's cage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Module {
    pub part: Option<String>,
    pub serial: String,
}

/// A port, as a technician needs it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct End {
    pub key: PortKey,
    pub name: String,
    /// The node's name, with its GUID if the name alone does not identify it.
    pub label: String,
    /// What the switch's front panel calls the port, where that is known.
    pub panel_label: Option<String>,
    pub node_type: NodeType,
    pub lid: Option<Lid>,
    pub module: Option<Arc<Module>>,
}

impl End {
    pub fn is_switch(&self) -> bool {
        self.node_type == NodeType::Switch
    }
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.label, self.key.port)
    }
}

/// Some ports that wait behind a root of congestion.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PortList {
    pub count: usize,
    /// The longest waits first. A long list is cut short.
    pub keys: Vec<PortKey>,
    /// The first few in words.
    pub names: String,
}

/// The numbers behind a finding's evidence.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measure {
    /// Errors, link-downs, discards or hosts, by the finding's kind.
    pub count: Option<i64>,
    pub value: Option<f64>,
    /// What `value` was compared with, or else `count`.
    pub threshold: Option<f64>,
    pub unit: Option<String>,
}

impl Measure {
    pub fn count(count: i64) -> Measure {
        Measure {
            count: Some(count),
            ..Measure::default()
        }
    }
}

/// What a rule says of a fault when it sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub severity: Severity,
    /// For a bad cable the receiving end, and for congestion the sending one. A fault of the whole fabric
    /// has none.
    pub end: Option<End>,
    pub peer: Option<End>,
    /// The id of the finding from which this one follows.
    pub cause: Option<String>,
    /// Of a bad cable: `from-peer` or `both`.
    pub direction: Option<String>,
    /// The lane at fault, where one stands out.
    pub lane: Option<u8>,
    pub measure: Measure,
    pub evidence: String,
    pub next_step: String,
    /// Disables the link.
    pub command: Option<String>,
    /// The switch ports that wait.
    pub victims: Option<PortList>,
    /// The adapter ports that wait.
    pub sources: Option<PortList>,
    /// The hosts that a switch's fault cuts off, sorted.
    pub hosts: Vec<String>,
    /// Those of them whose own links it breaks, sorted.
    pub faulty_hosts: Vec<String>,
}

/// Why a finding closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The detector saw it work again.
    Recovered,
    /// Other hardware has taken its place.
    Replaced,
    /// Another finding, or a reboot, explains it.
    Explained,
    /// A user says that it is repaired.
    Repaired,
    /// A user says that the hardware is out of service.
    Retired,
}

impl Outcome {
    pub const ALL: [Outcome; 5] = [
        Outcome::Recovered,
        Outcome::Replaced,
        Outcome::Explained,
        Outcome::Repaired,
        Outcome::Retired,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Outcome::Recovered => "recovered",
            Outcome::Replaced => "replaced",
            Outcome::Explained => "explained",
            Outcome::Repaired => "repaired",
            Outcome::Retired => "retired",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Closing {
    pub time: Timestamp,
    pub outcome: Outcome,
    pub remark: Option<String>,
}

/// The silence that covers a finding.
#[derive(Clone, Debug, PartialEq)]
pub struct Silenced {
    pub id: String,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub id: String,
    pub subject: Subject,
    /// The start of the first image that showed it.
    pub since: Timestamp,
    /// The start of the last image that showed it.
    pub until: Timestamp,
    /// Whether the newest image showed it.
    pub is_ongoing: bool,
    /// For how long it has been seen to work since `until`.
    pub sound_seconds: f64,
    pub closing: Option<Closing>,
    pub silenced: Option<Silenced>,
    pub report: Report,
}

impl Finding {
    pub fn kind(&self) -> Kind {
        self.subject.kind
    }

    pub fn is_open(&self) -> bool {
        self.closing.is_none()
    }

    pub fn ends(&self) -> impl Iterator<Item = &End> {
        self.report.end.iter().chain(&self.report.peer)
    }

    /// The ports at both ends.
    pub fn keys(&self) -> impl Iterator<Item = PortKey> {
        self.ends().map(|end| end.key)
    }

    /// Whether a switch as a whole is at fault. Its peer is then only a neighbour.
    pub fn is_of_a_switch(&self) -> bool {
        matches!(self.subject.place, Place::Node(_))
            && self.report.end.as_ref().is_some_and(End::is_switch)
    }

    /// The ends that the fault may be at.
    pub fn faulty_ends(&self) -> impl Iterator<Item = &End> {
        self.ends().take(if self.is_of_a_switch() { 1 } else { 2 })
    }

    pub fn title(&self) -> &'static str {
        match self.kind() {
            Kind::SilentNode if self.report.severity == Severity::Critical => "Dead switch",
            Kind::FlappingLink if self.is_of_a_switch() => "Unsteady switch",
            kind => kind.title(),
        }
    }

    /// Both ends, with an arrow the way that the troubled traffic goes.
    pub fn location(&self) -> String {
        let (end, peer) = match (&self.report.end, &self.report.peer) {
            (None, _) => {
                let place = match self.kind() {
                    Kind::MissingLink => "between devices that are absent",
                    Kind::AmbiguousName | Kind::UnknownPort => "in the cabling plan",
                    _ => "the whole fabric",
                };
                return place.to_owned();
            }
            (Some(end), None) if matches!(self.subject.place, Place::Node(_)) => {
                return end.label.clone();
            }
            (Some(end), None) => return end.to_string(),
            (Some(end), Some(peer)) => (end, peer),
        };
        match (self.subject.place, self.kind()) {
            (Place::Node(_), _) => format!("{}, on {peer}", end.label),
            (_, Kind::Congestion | Kind::PacketLoss) => format!("{end} -> {peer}"),
            _ if self.report.direction.as_deref() == Some("from-peer") => {
                format!("{end} <- {peer}")
            }
            _ => format!("{end} <-> {peer}"),
        }
    }

    /// Orders the findings of one kind, largest first.
    fn size(&self) -> f64 {
        let measure = &self.report.measure;
        let size = match self.kind() {
            Kind::SlowLink => measure.value.zip(measure.threshold).map(|(a, b)| -a / b),
            Kind::Congestion => None,
            Kind::DegradingCable if measure.unit.as_deref() != Some("BER") => Some(0.0),
            Kind::Optics => (measure.value.zip(measure.threshold)).map(|(a, b)| (a - b).abs()),
            _ => measure.value,
        };
        size.or(measure.count.map(|count| count as f64))
            .unwrap_or(0.0)
    }

    /// Open before closed, then by severity. A fault of a switch comes before those of links.
    pub fn worst_first(&self, other: &Finding) -> Ordering {
        let rank = |of: &Finding| {
            let is_of_a_link = of.report.end.is_some() && !of.is_of_a_switch();
            let kind = match of.kind() {
                // A slow link that holds others back does the harm of congestion.
                Kind::SlowLink if of.report.victims.is_some() => Kind::Congestion,
                kind => kind,
            };
            (!of.is_open(), of.report.severity, is_of_a_link, kind)
        };
        rank(self)
            .cmp(&rank(other))
            .then_with(|| other.size().total_cmp(&self.size()))
            .then_with(|| (self.subject, self.since).cmp(&(other.subject, other.since)))
    }
}
