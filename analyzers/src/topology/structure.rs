//! A fabric's tiers, pods, hosts and rails.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use model::{Group, Topology};

use super::hosts::{Host, Hosts};
use super::wiring::Wiring;
use super::{panel, rails, tiers};
use crate::query::linked_ports;

pub struct Structure<'a> {
    pub(super) wiring: Wiring<'a>,
    pub(super) hosts: Hosts<'a>,
    /// By node.
    pub(super) tiers: Vec<Option<u8>>,
    /// By node, for leaves and spines.
    pub(super) pods: Vec<Option<u32>>,
    /// By row.
    pub(super) rails: Vec<Option<u8>>,
    /// Whether switches have uplinks, as they do not in a torus or a dragonfly.
    pub(super) is_tree: bool,
}

impl<'a> Structure<'a> {
    /// Any of `groups` that is called `tier:N` or `rail:N` takes the place of what is inferred for N.
    pub fn new(topology: &'a Topology, groups: &[Group]) -> Structure<'a> {
        let wiring = Wiring::new(topology);
        let hosts = Hosts::new(&wiring);

        let leaves = groups.iter().find(|group| group.tier() == Some(1));
        let leaves = leaves.map(|group| {
            let nodes = group.members.iter().map(|row| wiring.node(row));
            let mut nodes = Vec::from_iter(nodes.filter(|&node| wiring.is_switch(node)));
            nodes.dedup();
            nodes
        });
        let mut tiers = tiers::infer(&wiring, leaves);
        overrule(&mut tiers, groups, Group::tier, |row| wiring.node(row));
        let mut rails = rails::infer(&wiring, &hosts);
        overrule(&mut rails, groups, Group::rail, |row| row);

        let pods = tiers::pods(&wiring, &tiers);
        Structure {
            is_tree: tiers::is_tree(&wiring, &tiers, &pods),
            wiring,
            hosts,
            tiers,
            pods,
            rails,
        }
    }

    /// The tier of a port's node.
    pub fn tier(&self, row: usize) -> Option<u8> {
        self.tiers[self.wiring.node(row)]
    }

    pub fn rail(&self, row: usize) -> Option<u8> {
        self.rails[row]
    }

    /// The pod of a port's node. An adapter's is that of its switch.
    pub fn pod(&self, row: usize) -> Option<u32> {
        let node = self.wiring.node(row);
        if self.wiring.is_adapter(node) {
            self.pods[self.wiring.node(self.wiring.cable(row)?)]
        } else {
            self.pods[node]
        }
    }

    /// The name of the host that has this port.
    pub fn host(&self, row: usize) -> Option<&'a str> {
        Some(self.host_of(self.wiring.node(row))?.name)
    }

    pub(super) fn host_of(&self, node: usize) -> Option<&Host<'a>> {
        Some(&self.hosts.list[self.hosts.of_node[node]?])
    }

    /// A group for each tier, and then for each rail.
    pub fn groups(&self) -> Vec<Group> {
        let mut groups = self.groups_by(Group::TIER, |row| self.tier(row));
        groups.extend(self.groups_by(Group::RAIL, |row| self.rail(row)));
        groups
    }

    fn groups_by(&self, prefix: &str, number: impl Fn(usize) -> Option<u8>) -> Vec<Group> {
        let mut members: BTreeMap<u8, Vec<usize>> = BTreeMap::new();
        for row in 0..self.wiring.topology.len() {
            if let Some(number) = number(row) {
                members.entry(number).or_default().push(row);
            }
        }
        let group = |(number, rows): (u8, Vec<usize>)| Group {
            name: format!("{prefix}{number}"),
            members: rows.into_iter().collect(),
        };
        members.into_iter().map(group).collect()
    }

    /// The rows of `discover`.
    pub fn linked_ports(&self) -> RecordBatch {
        let topology = self.wiring.topology;
        let label = |row: usize| panel::label(topology.node_of(row), topology.ports()[row].number);
        linked_ports(topology, |table| {
            table
                .column("tier", |&row| self.tier(row))
                .column("pod", |&row| self.pod(row))
                .column("host", |&row| self.host(row))
                .column("rail", |&row| self.rail(row))
                .column("panel_label", |&row| label(row))
                .column("peer_panel_label", |&row| label(topology.peer(row)?));
        })
    }
}

/// Gives each number that a group is named for to that group's members, and to nothing else.
fn overrule(
    values: &mut [Option<u8>],
    groups: &[Group],
    number: fn(&Group) -> Option<u8>,
    position: impl Fn(usize) -> usize,
) {
    let given = Vec::from_iter(groups.iter().filter_map(number));
    for value in values.iter_mut() {
        value.take_if(|value| given.contains(value));
    }
    // Of several groups that have a port, the first counts.
    for group in groups.iter().rev() {
        if let Some(number) = number(group) {
            for row in group.members.iter() {
                values[position(row)] = Some(number);
            }
        }
    }
}
