//! The ports or nodes that a question is about.

use mad_codec::Guid;
use model::{Node, Topology};

use crate::HostList;
use crate::diagnose::first_few;
use crate::query::{Page, Parameters, QueryError};

#[derive(Default)]
pub struct Selection {
    hosts: Option<HostList>,
    guid: Option<Guid>,
    port: Option<u8>,
    pub page: Page,
}

impl Selection {
    pub fn parse(given: &mut Parameters<'_>) -> Result<Selection, String> {
        Ok(Selection {
            hosts: given.parsed("hosts")?,
            guid: given.parsed("guid")?,
            port: None,
            page: given.page()?,
        })
    }

    /// As [`Selection::parse`], for a question with a row for each port.
    pub fn parse_with_port(given: &mut Parameters<'_>) -> Result<Selection, String> {
        let selection = Selection {
            port: given.number("port", 1, "from 1 to 255")?,
            ..Selection::parse(given)?
        };
        if selection.port.is_some() && selection.guid.is_none() {
            return Err("a port needs its node's guid too".to_owned());
        }
        Ok(selection)
    }

    /// The one node that it is about, if it is about one.
    pub fn guid(&self) -> Option<Guid> {
        self.guid
    }

    fn has_host(&self, node: &Node) -> bool {
        self.hosts
            .as_ref()
            .is_none_or(|hosts| hosts.matches(&node.name))
    }

    fn has_guid(&self, node: &Node) -> bool {
        self.guid.is_none_or(|guid| guid == node.guid)
    }

    pub(super) fn nodes<'a>(&self, topology: &'a Topology) -> Result<Vec<&'a Node>, QueryError> {
        let nodes = topology.nodes().iter();
        self.unless_none(
            nodes
                .filter(|node| self.has_guid(node) && self.has_host(node))
                .collect(),
        )
    }

    /// The rows of the ports that can take a cable. A host brings both ends of its links.
    pub(super) fn rows(&self, topology: &Topology) -> Result<Vec<usize>, QueryError> {
        let is_chosen = |&row: &usize| {
            let number = topology.ports()[row].number;
            let mut ends = [row].into_iter().chain(topology.peer(row));
            number != 0
                && self.port.is_none_or(|port| port == number)
                && self.has_guid(topology.node_of(row))
                && ends.any(|end| self.has_host(topology.node_of(end)))
        };
        self.unless_none((0..topology.len()).filter(is_chosen).collect())
    }

    fn unless_none<T>(&self, found: Vec<T>) -> Result<Vec<T>, QueryError> {
        let wanted = match (self.guid, self.port) {
            _ if !found.is_empty() => return Ok(found),
            (Some(guid), Some(port)) => format!("port {guid}/{port}"),
            (Some(guid), None) => format!("node {guid}"),
            _ if self.hosts.is_some() => "host of that list".to_owned(),
            _ => return Ok(found),
        };
        Err(QueryError::UnknownPort(wanted))
    }

    /// A note that names the first hosts of the list that no node matches.
    pub(super) fn unmatched_note(&self, topology: &Topology) -> Option<String> {
        let names = topology.nodes().iter().map(|node| node.name.as_str());
        let unmatched = self.hosts.as_ref()?.unmatched(names);
        let hosts = first_few(unmatched.iter());
        (!hosts.is_empty()).then(|| format!("no node's name begins with {hosts}"))
    }
}
