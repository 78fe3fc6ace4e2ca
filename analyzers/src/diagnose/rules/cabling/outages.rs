//! The links and nodes that other rules have found to be down. Their findings outlast the day for which the
//! topology remembers them, and a plan may name them in its own way.

use std::collections::HashSet;

use mad_codec::Guid;
use model::PortKey;

use super::checked::LinkFault;
use crate::diagnose::register::Register;
use crate::diagnose::{Kind, Place};
use crate::host_name::without_domain;
use crate::topology::{self, name_key};

const KINDS: [Kind; 3] = [Kind::DownLink, Kind::SilentNode, Kind::FlappingLink];

#[derive(Default)]
pub(super) struct Outages {
    ports: HashSet<PortKey>,
    nodes: HashSet<Guid>,
    /// Of those nodes, by [`name_key`].
    names: HashSet<String>,
    /// The hosts behind silent switches, by [`without_domain`].
    hosts: HashSet<String>,
}

impl Outages {
    pub fn of(register: &Register) -> Outages {
        let mut outages = Outages::default();
        for finding in register.findings() {
            if !KINDS.contains(&finding.kind()) || finding.subject.place == Place::Fabric {
                continue;
            }
            outages.ports.extend(finding.keys());
            if let Some(end) = &finding.report.end
                && finding.subject == Kind::SilentNode.of_node(end.key.guid)
            {
                outages.nodes.insert(end.key.guid);
                outages.names.insert(name_key(&end.name));
                let hosts = finding.report.hosts.iter();
                outages.hosts.extend(hosts.map(|host| without_domain(host)));
            }
        }
        outages
    }

    pub fn explains(&self, link: &LinkFault) -> bool {
        let is_out = |key: PortKey| self.ports.contains(&key) || self.nodes.contains(&key.guid);
        let is_silent = |end: &topology::End| {
            end.guid.is_some_and(|guid| self.nodes.contains(&guid))
                || self.names.contains(&name_key(&end.name))
        };
        let is_cut_off = |host: &String| self.hosts.contains(&without_domain(host));
        link.keys().any(is_out)
            || link.absent.iter().any(is_silent)
            || link.keys().next().is_none() && link.report.hosts.iter().any(is_cut_off)
    }
}

/// Whether a user has said that the link, or a node at its end, is out of service.
pub(super) fn is_retired(register: &Register, link: &LinkFault) -> bool {
    link.keys().any(|key| {
        let subjects = [
            Kind::DownLink.of_port(key),
            Kind::SilentNode.of_node(key.guid),
        ];
        subjects.iter().any(|of| register.retired.contains(of))
    })
}
