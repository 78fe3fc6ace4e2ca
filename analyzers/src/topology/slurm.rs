//! The switches of Slurm's `topology.conf`.
//!
//! Slurm wants each host under one leaf, so the leaves that serve the same hosts on different rails become
//! one. Above them come the pods, and above those one switch, so that a job may span any hosts.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::str::FromStr;

use arrow::array::RecordBatch;
use model::notes;
use model::table::Table;

use super::Structure;
use super::hosts::HostPort;
use super::names::{is_factory_name, natural_order, spoken};
use super::sets::{DisjointSets, classes, counts};
use crate::diagnose::first_few;
use crate::host_list::NumberRange;
use crate::query::QueryError;
use crate::{HostList, host_name};

/// Slurm takes 64 characters. The rest is left for a number that makes a name unique.
const LONGEST_NAME: usize = 56;
/// No host has adapters on more switches.
const MOST_LEAVES_OF_A_HOST: usize = 64;

/// The adapters that count. Each list that is given narrows them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub hosts: Option<HostList>,
    /// Device names, as in `mlx5_[0-3]`.
    pub adapters: Option<HostList>,
    pub rails: Option<Rails>,
}

/// Rails as in `0-3,6`.
#[derive(Clone, Debug)]
pub struct Rails(Vec<NumberRange>);

impl FromStr for Rails {
    type Err = String;

    fn from_str(text: &str) -> Result<Rails, String> {
        let bad = |why: String| format!("the list of rails {text:?} {why}; write it as in 0-3,6");
        NumberRange::list(text).map(Rails).map_err(bad)
    }
}

impl Rails {
    fn contains(&self, rail: u8) -> bool {
        let mut ranges = self.0.iter();
        ranges.any(|range| (range.first..=range.last).contains(&rail.into()))
    }
}

/// A host, and the switches of its chosen adapters.
struct Member<'a> {
    name: &'a str,
    leaves: Vec<usize>,
}

/// A line of the file.
struct Switch {
    name: String,
    level: usize,
    nodes: Option<String>,
    switches: Option<String>,
    /// The fabric's switches that it stands for.
    leaves: Option<String>,
}

fn is_safe(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

impl Selection {
    fn members<'a>(&self, structure: &Structure<'a>) -> Vec<Member<'a>> {
        let is_chosen = |port: &&HostPort| {
            let device = &structure.hosts.slots[port.slot].device;
            let rail = structure.rail(port.row);
            structure.wiring.topology.ports()[port.row].is_host
                && self
                    .adapters
                    .as_ref()
                    .is_none_or(|list| list.matches(device))
                && self
                    .rails
                    .as_ref()
                    .is_none_or(|rails| rail.is_some_and(|rail| rails.contains(rail)))
        };
        let mut members = Vec::new();
        for host in &structure.hosts.list {
            let leaves = counts(
                host.ports
                    .iter()
                    .filter(is_chosen)
                    .filter_map(|port| port.switch),
            );
            if !leaves.is_empty()
                && self
                    .hosts
                    .as_ref()
                    .is_none_or(|list| list.matches(host.name))
            {
                let leaves = leaves.into_iter().map(|(leaf, _)| leaf);
                members.push(Member {
                    name: host.name,
                    leaves: leaves.take(MOST_LEAVES_OF_A_HOST).collect(),
                });
            }
        }
        members
    }

    /// What the file leaves out.
    fn notes(&self, structure: &Structure<'_>, members: &[Member<'_>]) -> Vec<String> {
        let wiring = &structure.wiring;
        let mut notes = Vec::new();
        let is_unnamed =
            |&node: &usize| wiring.is_adapter(node) && is_factory_name(wiring.name(node));
        let unnamed = wiring.nodes().filter(is_unnamed).count();
        if unnamed > 0 {
            notes.push(format!(
                "{unnamed} adapter(s) have no host's name, and are left out"
            ));
        }
        let placed: HashSet<String> = members
            .iter()
            .map(|host| host.name.to_lowercase())
            .collect();
        let mut lacking: Vec<String> = match &self.hosts {
            Some(list) => list.hosts().map(str::to_owned).collect(),
            None => structure
                .hosts
                .list
                .iter()
                .map(|host| host.name.to_lowercase())
                .collect(),
        };
        lacking.retain(|host| !placed.contains(host) && !placed.contains(host_name::short(host)));
        lacking.sort_unstable();
        if !lacking.is_empty() {
            notes.push(format!(
                "these hosts have no chosen adapter in the fabric, or a name that Slurm does not take, and are left out: {}",
                first_few(lacking.into_iter())
            ));
        }
        if !structure.is_tree {
            notes.push("the switches do not form a tree, so all are put under one".to_owned());
        }
        notes
    }
}

/// The hosts of each of Slurm's leaves, and the switches that each merges.
///
/// Two switches are merged if each has more than half of its hosts on the other. So neither a wrong cable nor
/// a storage switch that serves many groups merges those groups. A host goes where most of its adapters are.
fn merge<'m, 'a>(
    members: &'m [Member<'a>],
    node_count: usize,
) -> Vec<(Vec<&'m Member<'a>>, Vec<usize>)> {
    let mut sizes = vec![0; node_count];
    let mut pairs = Vec::new();
    for host in members {
        for (at, &leaf) in host.leaves.iter().enumerate() {
            sizes[leaf] += 1;
            pairs.extend(host.leaves[..at].iter().map(|&other| (other, leaf)));
        }
    }
    let mut merged = DisjointSets::new(node_count);
    for ((a, b), shared) in counts(pairs) {
        if 2 * shared > usize::max(sizes[a], sizes[b]) {
            merged.join(a, b);
        }
    }
    let mut groups: BTreeMap<usize, (Vec<&Member<'_>>, Vec<usize>)> = BTreeMap::new();
    for leaf in (0..node_count).filter(|&leaf| sizes[leaf] > 0) {
        groups.entry(merged.find(leaf)).or_default().1.push(leaf);
    }
    for host in members {
        let votes = counts(host.leaves.iter().map(|&leaf| merged.find(leaf))).into_iter();
        if let Some((group, _)) = votes.min_by_key(|&(group, count)| (Reverse(count), sizes[group]))
        {
            groups.entry(group).or_default().0.push(host);
        }
    }
    groups
        .into_values()
        .filter(|(hosts, _)| !hosts.is_empty())
        .collect()
}

/// A row for each line of the file, leaves first.
pub fn switches(
    structure: &Structure<'_>,
    selection: &Selection,
) -> Result<RecordBatch, QueryError> {
    let wiring = &structure.wiring;
    let mut members = selection.members(structure);
    members.retain(|host| host.name.chars().all(is_safe));
    if members.is_empty() {
        let what = "host with a name and one of the chosen adapters";
        return Err(QueryError::UnknownPort(what.to_owned()));
    }
    let mut groups = merge(&members, wiring.nodes().len());
    let order = |leaf: usize| {
        (
            natural_order(wiring.name(leaf)),
            wiring.topology.nodes()[leaf].guid,
        )
    };
    for (_, leaves) in &mut groups {
        leaves.sort_by_cached_key(|&leaf| order(leaf));
    }
    groups.sort_by_cached_key(|(_, leaves)| order(leaves[0]));

    let mut taken = HashSet::new();
    let mut unique = |wish: &str| {
        let safe = wish.chars().map(|c| if is_safe(c) { c } else { '_' });
        let wish = String::from_iter(safe.take(LONGEST_NAME));
        let mut name = wish.clone();
        while !taken.insert(name.clone()) {
            name = format!("{wish}-{}", taken.len());
        }
        name
    };
    let mut lines = Vec::new();
    for (hosts, leaves) in &groups {
        let name = |&leaf: &usize| match wiring.name(leaf) {
            name if is_factory_name(name) => {
                format!("sw-{:016x}", wiring.topology.nodes()[leaf].guid.0)
            }
            name => spoken(name),
        };
        lines.push(Switch {
            name: unique(&name(&leaves[0])),
            level: 0,
            nodes: Some(host_list(hosts.iter().map(|host| host.name))),
            switches: None,
            leaves: Some(Vec::from_iter(leaves.iter().map(name)).join(", ")),
        });
    }

    // Where each rail has pods of its own, the pods that serve the same hosts are one.
    let mut joined = DisjointSets::new(wiring.nodes().len());
    let mut first_pods = Vec::new();
    for (_, leaves) in &groups {
        let pods = Vec::from_iter(leaves.iter().filter_map(|&leaf| structure.pods[leaf]));
        for pair in pods.windows(2) {
            joined.join(pair[0] as usize, pair[1] as usize);
        }
        first_pods.push(pods.first().copied().filter(|_| structure.is_tree));
    }
    let pod_of = |pod: Option<u32>| Some(joined.find(pod? as usize));
    let names = lines.iter().map(|line| line.name.clone());
    let pods = classes(first_pods.into_iter().map(pod_of).zip(names));
    let mut parent = |wish: &str, level: usize, children: &[String]| Switch {
        name: unique(wish),
        level,
        nodes: None,
        switches: Some(children.join(",")),
        leaves: None,
    };
    let mut level = 0;
    if pods.len() > 1 {
        level += 1;
        let numbered = pods.iter().enumerate();
        lines.extend(numbered.map(|(at, leaves)| parent(&format!("pod{at}"), level, leaves)));
    }
    let highest = lines.iter().filter(|line| line.level == level);
    let highest = Vec::from_iter(highest.map(|line| line.name.clone()));
    if highest.len() > 1 {
        lines.push(parent("top", level + 1, &highest));
    }

    let rows = Table::new(&lines)
        .column("switch", |line| line.name.as_str())
        .column("level", |line| line.level)
        .column("nodes", |line| line.nodes.as_deref())
        .column("switches", |line| line.switches.as_deref())
        .column("leaves", |line| line.leaves.as_deref())
        .finish();
    Ok(notes::add(rows, selection.notes(structure, &members)))
}

/// Names as Slurm's ranges: `cn[01-04,07],login`.
fn host_list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut numbers: BTreeMap<(&str, usize), Vec<u32>> = BTreeMap::new();
    let mut entries = Vec::new();
    for name in names {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        match digits.parse() {
            Ok(number) => numbers
                .entry((stem, digits.len()))
                .or_default()
                .push(number),
            Err(_) => entries.push(name.to_owned()),
        }
    }
    for ((stem, width), mut numbers) in numbers {
        numbers.sort_unstable();
        let range = |run: &[u32]| match run {
            [first, .., last] => format!("{first:0width$}-{last:0width$}"),
            _ => format!("{:0width$}", run[0]),
        };
        let runs = numbers.chunk_by(|&a, &b| a.checked_add(1) == Some(b));
        let ranges = Vec::from_iter(runs.map(range)).join(",");
        entries.push(match numbers.len() {
            1 => format!("{stem}{ranges}"),
            _ => format!("{stem}[{ranges}]"),
        });
    }
    entries.sort_unstable();
    entries.join(",")
}
