//! What a check of the cabling finds, and its rows.

use std::fmt;

use arrow::array::RecordBatch;
use mad_codec::Guid;
use model::table::Table;
use model::{Node, PortKey, Topology, notes};

use super::names::{is_factory_name, natural_order, spoken};
use super::panel;
use crate::diagnose::Severity;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Miswired,
    MissingLink,
    WrongRate,
    AmbiguousName,
    UnknownPort,
    UnplannedLink,
    WrongRail,
    UnevenUplinks,
    MissingAdapter,
    OddRate,
    MixedFirmware,
    DuplicateName,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Miswired => "miswired",
            Kind::MissingLink => "missing-link",
            Kind::WrongRate => "wrong-rate",
            Kind::AmbiguousName => "ambiguous-name",
            Kind::UnknownPort => "unknown-port",
            Kind::UnplannedLink => "unplanned-link",
            Kind::WrongRail => "wrong-rail",
            Kind::UnevenUplinks => "uneven-uplinks",
            Kind::MissingAdapter => "missing-adapter",
            Kind::OddRate => "odd-rate",
            Kind::MixedFirmware => "mixed-firmware",
            Kind::DuplicateName => "duplicate-name",
        }
    }
}

/// A port, a whole node, or something that a plan names and the fabric lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct End {
    pub guid: Option<Guid>,
    pub port: Option<u8>,
    pub name: String,
    /// The port's label on the front panel.
    pub label: Option<String>,
}

impl End {
    pub(super) fn node(node: &Node) -> End {
        End {
            guid: Some(node.guid),
            name: node.name.clone(),
            ..End::default()
        }
    }

    pub(super) fn port(node: &Node, port: u8) -> End {
        End {
            port: Some(port),
            label: panel::label(node, port),
            ..End::node(node)
        }
    }

    pub(super) fn row(topology: &Topology, row: usize) -> End {
        End::port(topology.node_of(row), topology.ports()[row].number)
    }

    pub fn key(&self) -> Option<PortKey> {
        Some(PortKey {
            guid: self.guid?,
            port: self.port?,
        })
    }

    pub(super) fn columns<'r, R>(
        table: &mut Table<'r, R>,
        prefix: &str,
        end: impl Fn(&'r R) -> Option<&'r End>,
    ) {
        table
            .column(format!("{prefix}guid"), |row| end(row)?.guid)
            .column(format!("{prefix}port"), |row| end(row)?.port)
            .column(format!("{prefix}panel_label"), |row| {
                end(row)?.label.as_deref()
            })
            .column(format!("{prefix}name"), |row| Some(end(row)?.name.as_str()));
    }
}

/// As a technician would look for it.
impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = spoken(&self.name);
        match self.guid {
            Some(guid) if name.is_empty() => write!(f, "{guid}")?,
            Some(guid) if is_factory_name(&name) => write!(f, "{name} ({guid})")?,
            _ => f.write_str(&name)?,
        }
        if let Some(port) = self.port {
            write!(f, " port {port}")?;
        }
        match &self.label {
            Some(label) => write!(f, " ({label})"),
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub kind: Kind,
    pub severity: Severity,
    pub end: End,
    /// The other end. For a planned link it is the planned one.
    pub peer: Option<End>,
    /// Where `end` of a miswired link leads in fact.
    pub found: Option<End>,
    pub evidence: String,
    pub next_step: String,
}

impl Fault {
    pub(super) fn new(kind: Kind, end: End, evidence: String, next_step: String) -> Fault {
        let severity = match kind {
            Kind::UnplannedLink | Kind::DuplicateName => Severity::Info,
            _ => Severity::Warning,
        };
        Fault {
            kind,
            severity,
            end,
            peer: None,
            found: None,
            evidence,
            next_step,
        }
    }
}

/// The result of a check.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Warnings first, and then by kind and name.
    pub faults: Vec<Fault>,
    /// What could not be checked.
    pub notes: Vec<String>,
}

impl Report {
    pub(super) fn sorted(mut self) -> Report {
        self.faults.sort_by_cached_key(|fault| {
            let End {
                name, guid, port, ..
            } = &fault.end;
            (
                fault.severity,
                fault.kind,
                natural_order(name),
                *guid,
                *port,
            )
        });
        self
    }

    pub fn table(&self) -> RecordBatch {
        let mut table = Table::new(&self.faults);
        table
            .column("kind", |fault| fault.kind.name())
            .column("severity", |fault| fault.severity.name());
        End::columns(&mut table, "", |fault| Some(&fault.end));
        End::columns(&mut table, "peer_", |fault| fault.peer.as_ref());
        End::columns(&mut table, "found_", |fault| fault.found.as_ref());
        table
            .column("evidence", |fault| fault.evidence.as_str())
            .column("next_step", |fault| fault.next_step.as_str());
        notes::add(table.finish(), self.notes.iter().cloned())
    }
}
