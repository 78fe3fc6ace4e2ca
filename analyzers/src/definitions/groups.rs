//! The user's groups of ports.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use mad_codec::{Guid, NodeType};
use serde::{Deserialize, Deserializer};

use super::built_in::is_built_in;
use super::name_index::{NameIndex, Selector};
use super::pattern::{Pattern, PortSet};
use super::{Item, List, check_names, checked};
use crate::HostList;
use model::Groups;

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
    pub name: String,
    names: Vec<Pattern>,
    hosts: Option<HostList>,
    pub guids: HashSet<Guid>,
    pub node_types: Vec<NodeType>,
    pub groups: Vec<String>,
    pub peers_of: Vec<String>,
    pub ports: PortSet,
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
        let hosts = written.hosts.texts();
        let ports = written.ports.texts();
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
            group.groups.push(Groups::STANDARD[0].to_owned());
        }
        Ok(group)
    }

    fn references(&self) -> impl Iterator<Item = &str> {
        self.groups.iter().chain(&self.peers_of).map(String::as_str)
    }

    fn name_selectors(&self) -> impl Iterator<Item = Selector> {
        let patterns = self.names.iter().cloned().map(Selector::Pattern);
        patterns.chain(self.hosts.clone().map(Selector::Hosts))
    }
}

/// The config's `[[group]]` tables. A clone shares them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "Vec<Definition>")]
pub(super) struct GroupDefinitions {
    pub groups: Arc<[Definition]>,
    /// Each group comes after those that it refers to.
    pub order: Arc<[usize]>,
    pub names: Arc<NameIndex>,
}

impl TryFrom<Vec<Definition>> for GroupDefinitions {
    type Error = String;

    fn try_from(groups: Vec<Definition>) -> Result<GroupDefinitions, String> {
        check_names(
            "group",
            groups.iter().map(|group| group.name.as_str()),
            &Groups::STANDARD,
        )?;
        let position: HashMap<&str, usize> = groups
            .iter()
            .map(|group| group.name.as_str())
            .zip(0..)
            .collect();
        let mut users = vec![Vec::new(); groups.len()];
        let mut waiting = vec![0; groups.len()];
        for (at, group) in groups.iter().enumerate() {
            for name in group
                .references()
                .filter(|name| position.contains_key(name) || !is_built_in(name))
            {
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
            let name = &groups[at].name;
            let through = &groups[through].name;
            return Err(format!(
                "group {name:?} contains itself, through {through:?}; break the cycle"
            ));
        }
        let mut selectors = Vec::new();
        for (at, group) in groups.iter().enumerate() {
            selectors.extend(group.name_selectors().map(|selector| (at, selector)));
        }
        Ok(GroupDefinitions {
            groups: groups.into(),
            order: order.into(),
            names: NameIndex::new(selectors).into(),
        })
    }
}
