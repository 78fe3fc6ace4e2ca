//! Resolves the user's groups against a topology, at a cost that follows their members and not the fabric.

use std::collections::HashMap;

use mad_codec::Guid;
use model::{Group, RowSet, Topology};

use super::groups::{Definition, GroupDefinitions};

/// The rows of a topology, by what groups select them with.
struct RowIndex<'a> {
    topology: &'a Topology,
    of_node: Vec<Vec<usize>>,
    /// Under the GUIDs of the port, its node and its system. Empty unless some group has `guids`.
    by_guid: HashMap<Guid, Vec<usize>>,
    /// Each row's peer and the row, sorted. A port that is down keeps its peer, so several rows may have one.
    by_peer: Vec<(usize, usize)>,
}

impl<'a> RowIndex<'a> {
    fn new(topology: &'a Topology, definitions: &[Definition]) -> RowIndex<'a> {
        let mut of_node = vec![Vec::new(); topology.nodes().len()];
        let wanted_guids = definitions.iter().flat_map(|group| &group.guids);
        let mut by_guid: HashMap<Guid, Vec<usize>> =
            wanted_guids.map(|&guid| (guid, Vec::new())).collect();
        let mut by_peer = Vec::new();
        let needs_peers = definitions.iter().any(|group| !group.peers_of.is_empty());
        for (row, port) in topology.ports().iter().enumerate() {
            of_node[port.node as usize].push(row);
            let node = topology.node_of(row);
            for guid in [port.port_guid, node.guid, node.system_guid] {
                if let Some(rows) = by_guid.get_mut(&guid) {
                    rows.push(row);
                }
            }
            if needs_peers && let Some(peer) = topology.peer(row) {
                by_peer.push((peer, row));
            }
        }
        by_peer.sort_unstable();
        RowIndex {
            topology,
            of_node,
            by_guid,
            by_peer,
        }
    }

    /// The rows whose cables lead to `peer`.
    fn facing(&self, peer: usize) -> impl Iterator<Item = usize> {
        let first = self.by_peer.partition_point(|&(other, _)| other < peer);
        let entries = self.by_peer[first..].iter();
        entries.map_while(move |&(other, row)| (other == peer).then_some(row))
    }

    /// `rows` are those that the group selects by name. `resolved` has the groups that it refers to.
    fn members(
        &self,
        group: &Definition,
        mut rows: Vec<usize>,
        resolved: &HashMap<&str, RowSet>,
    ) -> RowSet {
        rows.extend(group.guids.iter().flat_map(|guid| &self.by_guid[guid]));
        if !group.node_types.is_empty() {
            for (node, of_node) in self.topology.nodes().iter().zip(&self.of_node) {
                if group.node_types.contains(&node.kind) {
                    rows.extend(of_node);
                }
            }
        }
        let members_of = |name: &String| {
            resolved
                .get(name.as_str())
                .into_iter()
                .flat_map(RowSet::iter)
        };
        rows.extend(group.groups.iter().flat_map(members_of));
        rows.extend(
            group
                .peers_of
                .iter()
                .flat_map(members_of)
                .flat_map(|peer| self.facing(peer)),
        );
        rows.retain(|&row| group.ports.contains(self.topology.ports()[row].number));
        rows.into_iter().collect()
    }
}

impl GroupDefinitions {
    /// The user's groups in the config's order. They may refer to those of `built_in`.
    pub(super) fn resolve<'a>(
        &'a self,
        topology: &Topology,
        built_in: impl Iterator<Item = &'a Group>,
    ) -> Vec<Group> {
        if self.groups.is_empty() {
            return Vec::new();
        }
        let index = RowIndex::new(topology, &self.groups);
        let mut named = vec![Vec::new(); self.groups.len()];
        self.names.select(topology.nodes(), |node, selection| {
            let is_selected =
                |row: &&usize| selection.ports.contains(topology.ports()[**row].number);
            named[selection.group].extend(index.of_node[node].iter().filter(is_selected));
        });
        let mut resolved: HashMap<&str, RowSet> = HashMap::new();
        for group in built_in {
            resolved.insert(&group.name, group.members.clone());
        }
        for &at in self.order.iter() {
            let group = &self.groups[at];
            let members = index.members(group, std::mem::take(&mut named[at]), &resolved);
            resolved.insert(&group.name, members);
        }
        let group = |definition: &Definition| Group {
            name: definition.name.clone(),
            members: resolved[definition.name.as_str()].clone(),
        };
        self.groups.iter().map(group).collect()
    }
}
