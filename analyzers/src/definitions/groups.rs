//! The user's groups of ports.

use std::collections::{HashMap, HashSet};

use arrow::buffer::BooleanBuffer;
use mad_codec::{Guid, NodeType};
use serde::{Deserialize, Deserializer};

use super::pattern::{Pattern, PortSet};
use super::{Item, List, check_names, checked};
use crate::HostList;
use model::{Group, Node, Topology};

const BUILT_IN: [&str; Topology::BUILT_IN_GROUPS] = ["All", "HFIs", "SWs"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    #[serde(default)]
    names: List,
    #[serde(default)]
    hosts: List,
    #[serde(default)]
    guids: List,
    #[serde(default)]
    node_types: List,
    #[serde(default)]
    groups: List,
    #[serde(default)]
    peers_of: List,
    #[serde(default)]
    ports: List,
}

/// The ports that any selector picks, narrowed to `ports`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Definition {
    name: String,
    names: Vec<Pattern>,
    hosts: Option<HostList>,
    guids: HashSet<Guid>,
    node_types: Vec<NodeType>,
    groups: Vec<String>,
    peers_of: Vec<String>,
    ports: PortSet,
}

impl<'de> Deserialize<'de> for Definition {
    fn deserialize<D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        checked::<Written, _, _>(table)
    }
}

impl TryFrom<Written> for Definition {
    type Error = String;

    fn try_from(written: Written) -> Result<Definition, String> {
        let name = written.name.clone();
        Definition::read(written).map_err(|why| format!("group {name:?}: {why}"))
    }
}

impl Definition {
    fn read(written: Written) -> Result<Definition, String> {
        let guid = |item: Item| match item {
            Item::Text(text) => text.parse::<Guid>().map_err(|error| error.to_string()),
            Item::Number(number) => Ok(Guid(number)),
        };
        let node_type = |text: &String| {
            let types = [NodeType::Adapter, NodeType::Switch, NodeType::Router];
            let known = types
                .into_iter()
                .find(|kind| kind.name().eq_ignore_ascii_case(text.trim()));
            known.ok_or_else(|| {
                format!("{text:?} is not a node type; use adapter, switch or router")
            })
        };
        let (hosts, ports) = (written.hosts.texts(), written.ports.texts());
        let mut group = Definition {
            name: written.name,
            names: written
                .names
                .texts()
                .iter()
                .map(|text| text.parse())
                .collect::<Result<_, _>>()?,
            hosts: (!hosts.is_empty())
                .then(|| hosts.join(",").parse())
                .transpose()?,
            guids: written
                .guids
                .items()
                .into_iter()
                .map(guid)
                .collect::<Result<_, _>>()?,
            node_types: written
                .node_types
                .texts()
                .iter()
                .map(node_type)
                .collect::<Result<_, _>>()?,
            groups: written.groups.texts(),
            peers_of: written.peers_of.texts(),
            ports: if ports.is_empty() {
                PortSet::ALL
            } else {
                ports.join(",").parse()?
            },
        };
        let selectors = [
            group.names.len(),
            hosts.len(),
            group.guids.len(),
            group.node_types.len(),
        ];
        if selectors == [0; 4] && group.references().next().is_none() {
            if ports.is_empty() {
                return Err(
                    "it selects nothing; give names, hosts, guids, node_types, groups, peers_of or ports"
                        .into(),
                );
            }
            group.groups.push(BUILT_IN[0].to_owned());
        }
        Ok(group)
    }

    fn references(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().chain(&self.peers_of).map(String::as_str)
    }

    fn ports_of(&self, node: &Node) -> PortSet {
        let whole = self.node_types.contains(&node.kind)
            || [node.guid, node.system_guid]
                .iter()
                .any(|guid| self.guids.contains(guid))
            || self
                .hosts
                .as_ref()
                .is_some_and(|hosts| hosts.matches(&node.name));
        if whole {
            return PortSet::ALL;
        }
        let matching = self
            .names
            .iter()
            .filter(|pattern| pattern.matches(&node.name));
        matching.fold(PortSet::default(), |ports, pattern| {
            ports.union(pattern.ports)
        })
    }

    fn members(
        &self,
        topology: &Topology,
        resolved: &HashMap<&str, BooleanBuffer>,
    ) -> BooleanBuffer {
        let union = |names: &[String]| {
            names
                .iter()
                .map(|name| resolved[name.as_str()].clone())
                .reduce(|a, b| &a | &b)
        };
        let (included, facing) = (union(&self.groups), union(&self.peers_of));
        let by_node: Vec<PortSet> = topology
            .nodes()
            .iter()
            .map(|node| self.ports_of(node))
            .collect();
        BooleanBuffer::collect_bool(topology.len(), |row| {
            let port = &topology.ports()[row];
            self.ports.contains(port.number)
                && (by_node[port.node as usize].contains(port.number)
                    || self.guids.contains(&port.port_guid)
                    || included.as_ref().is_some_and(|members| members.value(row))
                    || facing
                        .as_ref()
                        .zip(topology.peer(row))
                        .is_some_and(|(members, peer)| members.value(peer)))
        })
    }
}

/// The config's `[[group]]` tables.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Definition>")]
pub(super) struct GroupDefinitions {
    groups: Vec<Definition>,
    /// Each group comes after those that it refers to.
    order: Vec<usize>,
}

impl TryFrom<Vec<Definition>> for GroupDefinitions {
    type Error = String;

    fn try_from(groups: Vec<Definition>) -> Result<GroupDefinitions, String> {
        check_names(
            "group",
            groups.iter().map(|group| group.name.as_str()),
            &BUILT_IN,
        )?;
        let position: HashMap<&str, usize> = groups
            .iter()
            .map(|group| group.name.as_str())
            .zip(0..)
            .collect();
        let (mut users, mut waiting) = (vec![Vec::new(); groups.len()], vec![0; groups.len()]);
        for (at, group) in groups.iter().enumerate() {
            for name in group.references().filter(|name| !BUILT_IN.contains(name)) {
                let unknown = || {
                    format!(
                        "group {:?} refers to {name:?}, which is no group; letter case counts",
                        group.name
                    )
                };
                users[*position.get(name).ok_or_else(unknown)?].push(at);
                waiting[at] += 1;
            }
        }
        let mut order = Vec::new();
        let mut ready: Vec<usize> = (0..groups.len()).filter(|&at| waiting[at] == 0).collect();
        while let Some(at) = ready.pop() {
            order.push(at);
            for &user in &users[at] {
                waiting[user] -= 1;
                ready.extend((waiting[user] == 0).then_some(user));
            }
        }
        // Whatever still waits refers to another that does, so following those must come round.
        let mut seen = HashSet::new();
        let next = |&at: &usize| {
            groups[at]
                .references()
                .filter_map(|name| position.get(name).copied())
                .find(|&at| waiting[at] > 0)
        };
        let mut path = std::iter::successors(waiting.iter().position(|&count| count > 0), next);
        if let (Some(at), Some(through)) = (path.find(|&at| !seen.insert(at)), path.next()) {
            let (name, through) = (&groups[at].name, &groups[through].name);
            return Err(format!(
                "group {name:?} contains itself, through {through:?}; break the cycle"
            ));
        }
        Ok(GroupDefinitions { groups, order })
    }
}

impl GroupDefinitions {
    pub(super) fn resolve(&self, topology: &Topology) -> Vec<Group> {
        let built_in = topology.groups().iter().map(|group| group.members.clone());
        let mut resolved: HashMap<&str, BooleanBuffer> =
            BUILT_IN.into_iter().zip(built_in).collect();
        for group in self.order.iter().map(|&at| &self.groups[at]) {
            resolved.insert(&group.name, group.members(topology, &resolved));
        }
        let group = |name: &str| Group {
            name: name.to_owned(),
            members: resolved[name].clone(),
        };
        self.groups
            .iter()
            .map(|definition| group(&definition.name))
            .collect()
    }
}
