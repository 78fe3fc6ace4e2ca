//! Which adapters are a host's, and which findings concern some hosts.
//!
//! An adapter belongs to the host that its name begins with. While a host boots, its adapters have the
//! name that the factory gave them, so each adapter's former host is remembered by GUID.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mad_codec::Guid;
use model::{PortKey, Topology};

use super::layout::Layout;
use super::memory::Memory;
use super::words::first_few;
use super::{End, Finding, Place, PortList, Snapshot};
use crate::HostList;
use crate::host_name;
pub(super) use crate::host_name::{host_of, is_same_host, without_domain};

const FORMER_HOST: &str = "former-host";

/// The last other host of each adapter that has been renamed.
#[derive(Clone, Default)]
pub(super) struct FormerHosts {
    by_adapter: HashMap<Guid, String>,
    /// By [`without_domain`]. It may list adapters that `by_adapter` no longer gives to the host.
    by_host: HashMap<String, HashSet<Guid>>,
}

impl FormerHosts {
    pub fn recall(memory: &Memory) -> FormerHosts {
        let mut former = FormerHosts::default();
        for (place, host) in memory.get::<String>(FORMER_HOST) {
            if let Place::Node(guid) = place {
                former.insert(guid, &host);
            }
        }
        former
    }

    pub fn remember(&self, memory: &mut Memory) {
        for (&guid, host) in &self.by_adapter {
            memory.put(FORMER_HOST, Place::Node(guid), host);
        }
    }

    fn insert(&mut self, guid: Guid, host: &str) {
        self.by_adapter.insert(guid, host.to_owned());
        let adapters = self.by_host.entry(without_domain(host)).or_default();
        adapters.insert(guid);
    }

    /// Compares the name that a node had with the one that it has in `layout`.
    pub fn note_name(&mut self, guid: Guid, earlier_name: &str, layout: &Layout) {
        let Some(node) = layout.node_with(guid) else {
            return;
        };
        let name = &layout.topology.nodes()[node].name;
        if name == earlier_name || layout.is_switch(node) {
            return;
        }
        let is_current = |host: &str| host_of(name).is_some_and(|now| is_same_host(now, host));
        if self.get(guid).is_some_and(is_current) {
            self.by_adapter.remove(&guid);
        }
        if let Some(host) = host_of(earlier_name).filter(|host| !is_current(host)) {
            self.insert(guid, host);
        }
    }

    fn get(&self, guid: Guid) -> Option<&str> {
        self.by_adapter.get(&guid).map(String::as_str)
    }

    /// The host that an adapter is in: the one that it names, or else the one that it last named.
    pub fn owner<'a>(&'a self, guid: Guid, name: &'a str) -> Option<&'a str> {
        host_of(name).or_else(|| self.get(guid))
    }

    /// The adapters that have named `host`, and no longer do.
    pub fn adapters_of<'a>(&'a self, host: &'a str) -> impl Iterator<Item = Guid> + 'a {
        let listed = self.by_host.get(&without_domain(host));
        let is_its = |&guid: &Guid| self.get(guid).is_some_and(|of| is_same_host(of, host));
        listed.into_iter().flatten().copied().filter(is_its)
    }
}

/// The adapters of a topology, by host.
pub struct HostIndex {
    pub(super) layout: Layout,
    /// The nodes by [`without_domain`] of their name's first word.
    by_host: HashMap<String, Vec<usize>>,
}

impl HostIndex {
    pub fn of(topology: &Arc<Topology>) -> HostIndex {
        let layout = Layout::of(topology);
        let mut by_host: HashMap<String, Vec<usize>> = HashMap::new();
        for (at, node) in topology.nodes().iter().enumerate() {
            let (word, _) = host_name::split(&node.name);
            if !word.is_empty() && !layout.is_switch(at) {
                by_host.entry(without_domain(word)).or_default().push(at);
            }
        }
        HostIndex { layout, by_host }
    }

    pub fn is_of(&self, topology: &Arc<Topology>) -> bool {
        Arc::ptr_eq(topology, &self.layout.topology)
    }

    pub(crate) fn topology(&self) -> &Topology {
        &self.layout.topology
    }

    /// The ports of the adapters that are [named](Self::named) for `host`.
    pub(crate) fn rows_of_host<'a>(&'a self, host: &'a str) -> impl Iterator<Item = usize> + 'a {
        self.named(host).flat_map(|node| self.layout.rows_of(node))
    }

    /// The adapters whose name begins with `host`, or whose GUID it is.
    pub(crate) fn named<'a>(&'a self, host: &'a str) -> impl Iterator<Item = usize> + 'a {
        let listed = self.by_host.get(&without_domain(host));
        let is_its = move |&node: &usize| {
            let (word, _) = host_name::split(&self.layout.topology.nodes()[node].name);
            is_same_host(word, host)
        };
        let guid = host.starts_with("0x").then(|| host.parse().ok()).flatten();
        let by_guid = guid.and_then(|guid| self.layout.node_with(guid));
        let named = listed.into_iter().flatten().copied().filter(is_its);
        named.chain(by_guid.filter(|&node| !self.layout.is_switch(node)))
    }
}

/// Words on the hosts that match nothing, if there are any.
pub fn unmatched_words(hosts: &[impl AsRef<str>]) -> Option<String> {
    let hosts = first_few(hosts.iter().map(AsRef::as_ref));
    (!hosts.is_empty()).then(|| format!("no adapter's name begins with {hosts}"))
}

/// The part of the fabric that some hosts depend on: their links, and their leaves' links to other switches.
pub struct Selection<'a> {
    hosts: &'a HostList,
    adapters: HashSet<Guid>,
    leaves: HashSet<Guid>,
    /// Both ends of each link.
    ports: HashSet<PortKey>,
    /// The nodes of those ports.
    nodes: HashSet<Guid>,
    /// The hosts that no adapter and no finding has, sorted.
    pub unmatched: Vec<&'a str>,
}

impl<'a> Selection<'a> {
    pub fn new(hosts: &'a HostList, index: &HostIndex, snapshot: &Snapshot) -> Selection<'a> {
        let layout = &index.layout;
        // An adapter that has left the topology is known only from its findings.
        let mut in_findings: HashMap<String, Vec<(&str, Option<Guid>)>> = HashMap::new();
        for finding in &snapshot.findings {
            let ends = finding.ends().filter(|end| !end.is_switch());
            let ends = ends.filter_map(|end| Some((host_of(&end.name)?, Some(end.key.guid))));
            let cut_off = finding.report.hosts.iter();
            for (host, guid) in ends.chain(cut_off.map(|host| (host.as_str(), None))) {
                let of_host = in_findings.entry(without_domain(host)).or_default();
                of_host.push((host, guid));
            }
        }

        let mut adapters = HashSet::new();
        let mut unmatched = Vec::new();
        for host in hosts.hosts() {
            let named = index.named(host);
            let mut found: Vec<Option<Guid>> = named
                .map(|node| layout.topology.nodes()[node].guid)
                .chain(snapshot.former_hosts.adapters_of(host))
                .map(Some)
                .collect();
            let listed = in_findings.get(&without_domain(host)).into_iter().flatten();
            let listed = listed.filter(|(name, _)| is_same_host(name, host));
            found.extend(listed.map(|(_, guid)| *guid));
            if found.is_empty() {
                unmatched.push(host);
            }
            adapters.extend(found.into_iter().flatten());
        }
        unmatched.sort_unstable();

        let nodes = adapters.iter().filter_map(|&guid| layout.node_with(guid));
        let own: Vec<usize> = nodes.flat_map(|node| layout.rows_of(node)).collect();
        let leaves: HashSet<usize> = own
            .iter()
            .filter_map(|&row| layout.switch_behind(row))
            .collect();
        let of_leaves = leaves.iter().flat_map(|&leaf| layout.rows_of(leaf));
        let uplinks = of_leaves.filter(|&row| layout.switch_behind(row).is_some());
        let links = own.iter().copied().chain(uplinks);
        let ends = links.flat_map(|row| layout.ends(row));
        let ports: HashSet<PortKey> = ends.map(|row| layout.key(row)).collect();
        Selection {
            hosts,
            adapters,
            nodes: ports.iter().map(|key| key.guid).collect(),
            ports,
            leaves: (leaves.iter())
                .map(|&leaf| layout.topology.nodes()[leaf].guid)
                .collect(),
            unmatched,
        }
    }

    pub fn matches_nothing(&self) -> bool {
        self.unmatched.len() == self.hosts.hosts().count()
    }

    pub fn unmatched_words(&self) -> Option<String> {
        unmatched_words(&self.unmatched)
    }

    pub fn has_port(&self, key: PortKey) -> bool {
        self.ports.contains(&key)
    }

    /// A list of waiting ports that was cut short may have had one of the hosts', so it counts.
    fn may_be_in(&self, list: &PortList) -> bool {
        list.count > list.keys.len() || list.keys.iter().any(|&key| self.has_port(key))
    }

    pub fn includes(&self, finding: &Finding) -> bool {
        let report = &finding.report;
        let is_theirs = |end: &End| self.has_port(end.key) || self.adapters.contains(&end.key.guid);
        let is_near = match finding.subject.place {
            Place::Fabric => true,
            Place::Node(guid) if finding.is_of_a_switch() => self.nodes.contains(&guid),
            _ => finding.ends().any(is_theirs) || self.was_an_uplink(finding),
        };
        let mut waiting = report.victims.iter().chain(&report.sources);
        is_near
            || report.hosts.iter().any(|host| self.hosts.matches(host))
            || waiting.any(|list| self.may_be_in(list))
    }

    /// A link that has been down for a day is no longer in the topology.
    fn was_an_uplink(&self, finding: &Finding) -> bool {
        finding.ends().all(End::is_switch)
            && finding.keys().any(|key| self.leaves.contains(&key.guid))
    }
}
