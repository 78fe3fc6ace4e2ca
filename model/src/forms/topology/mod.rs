//! A [`Topology`] and its [`Groups`] as rows of the `topology` table, one for each port.
//!
//! A new column is a line in [`TopologyRows::batch`]. If it is not derived from the others, it is also a
//! line in [`PortRows::parse`].

mod catalog;
mod read;

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Int64Builder, ListBuilder, RecordBatch, StringBuilder};

use crate::table::Table;
use crate::{Group, Groups, Port, PortKey, SweepInfo, Topology, VirtualFabric};
pub use catalog::Catalog;
pub use read::{PortRows, TopologyReader};

/// The `state` of a port that has left the topology.
const GONE: &str = "gone";

/// A topology, with its groups listed by port. Its cost follows the memberships, however many groups there are.
pub struct TopologyRows<'a> {
    topology: &'a Topology,
    groups: &'a Groups,
    /// For each row, the positions of its groups, and those of its virtual fabrics.
    groups_of: Vec<Vec<u32>>,
    vfs_of: Vec<Vec<u32>>,
}

/// How a topology differs from the one before.
#[derive(Default)]
pub struct Changes {
    /// The rows of the new one that differ or are new.
    pub changed: Vec<usize>,
    /// The rows of the old one that the new one lacks.
    pub gone: Vec<usize>,
}

impl<'a> TopologyRows<'a> {
    pub fn new(topology: &'a Topology, groups: &'a Groups) -> TopologyRows<'a> {
        TopologyRows {
            topology,
            groups,
            groups_of: by_row(topology, groups.list().iter()),
            vfs_of: by_row(topology, groups.vfs().iter().map(|vf| &vf.group)),
        }
    }

    /// [`Changes::changed`] means something only if the two have the same [`Catalog`].
    pub fn changes_since(&self, old: &TopologyRows<'_>) -> Changes {
        let old_keys = old.topology.keys();
        let keys = self.topology.keys();
        let moved: Option<HashMap<PortKey, usize>> =
            (old_keys != keys).then(|| old_keys.iter().copied().zip(0..).collect());
        let mut remains = vec![false; old_keys.len()];
        let mut changed = Vec::new();
        for (row, key) in keys.iter().enumerate() {
            let old_row = match &moved {
                Some(old_rows) => old_rows.get(key).copied(),
                None => Some(row),
            };
            if let Some(old_row) = old_row {
                remains[old_row] = true;
            }
            if old_row.is_none_or(|old_row| !self.is_same(row, old, old_row)) {
                changed.push(row);
            }
        }
        let gone = (0..old_keys.len()).filter(|&row| !remains[row]).collect();
        Changes { changed, gone }
    }

    fn is_same(&self, row: usize, old: &TopologyRows<'_>, old_row: usize) -> bool {
        fn facts(of: &Topology, row: usize) -> impl PartialEq {
            let port = Port {
                node: 0,
                peer: None,
                ..of.ports()[row]
            };
            let peer = of.peer(row).map(|peer| {
                (
                    of.keys()[peer],
                    of.ports()[peer].lid,
                    &of.node_of(peer).name,
                )
            });
            (port, of.node_of(row), peer)
        }
        facts(self.topology, row) == facts(old.topology, old_row)
            && self.groups_of[row] == old.groups_of[old_row]
            && self.vfs_of[row] == old.vfs_of[old_row]
            && self.vl_masks(row).eq(old.vl_masks(old_row))
    }

    fn groups(&self, row: usize) -> impl Iterator<Item = &Group> {
        let positions = self.groups_of[row].iter();
        positions.map(|&at| &self.groups.list()[at as usize])
    }

    fn vfs(&self, row: usize) -> impl Iterator<Item = &VirtualFabric> {
        self.vfs_of[row]
            .iter()
            .map(|&at| &self.groups.vfs()[at as usize])
    }

    /// For each virtual fabric of a port, the virtual lanes that carry it.
    fn vl_masks(&self, row: usize) -> impl Iterator<Item = Option<i64>> {
        self.vfs(row)
            .map(move |vf| vf.vl_masks.as_ref().map(|masks| i64::from(masks[row])))
    }

    /// Some of the ports. With `gone`, the rows say that they have left the topology.
    pub fn batch(&self, info: &SweepInfo, rows: &[usize], gone: bool) -> RecordBatch {
        let topology = self.topology;
        let port = |row: &usize| &topology.ports()[*row];
        let node = |row: &usize| topology.node_of(*row);
        let mut table = Table::new(rows);
        table
            .column("ts", |_| info.started)
            .column("sweep", |_| info.id as i64);
        for prefix in ["", "peer_"] {
            let end = |&row: &usize| {
                if prefix.is_empty() {
                    Some(row)
                } else {
                    topology.peer(row)
                }
            };
            table
                .column(format!("{prefix}guid"), |row| {
                    end(row).map(|row| node(&row).guid.0)
                })
                .column(format!("{prefix}guid_hex"), |row| {
                    end(row).map(|row| node(&row).guid)
                })
                .column(format!("{prefix}port"), |row| {
                    end(row).map(|row| port(&row).number)
                })
                .column(format!("{prefix}lid"), |row| {
                    end(row).and_then(|row| port(&row).lid)
                })
                .column(format!("{prefix}name"), |row| {
                    end(row).map(|row| node(&row).name.as_str())
                });
        }
        let mut groups = ListBuilder::new(StringBuilder::new());
        let mut vfs = ListBuilder::new(StringBuilder::new());
        let mut masks = ListBuilder::new(Int64Builder::new());
        for &row in rows {
            groups.append_value(self.groups(row).map(|group| Some(&group.name)));
            vfs.append_value(self.vfs(row).map(|vf| Some(&vf.group.name)));
            masks.append_value(self.vl_masks(row));
        }
        table
            .column("node_type", |row| node(row).kind.name())
            .column(
                "state",
                |row| if gone { GONE } else { port(row).state.name() },
            )
            .column("lanes", |row| port(row).rate.map(|rate| rate.lanes))
            .column("speed", |row| port(row).rate.map(|rate| rate.speed.name()))
            .column("capacity_bytes_per_second", |row| {
                port(row).capacity().map(|bytes| bytes as i64)
            })
            .column("best_lanes", |row| {
                port(row).best_rate.map(|rate| rate.lanes)
            })
            .column("best_speed", |row| {
                port(row).best_rate.map(|rate| rate.speed.name())
            })
            .column("best_rate_seen", |row| port(row).best_rate_seen)
            .column("mtu", |row| port(row).mtu)
            .column("lmc", |row| port(row).lmc)
            .column("is_host", |row| port(row).is_host)
            .column("is_unresolved", |row| port(row).is_unresolved)
            .column("word_bytes", |row| port(row).word_bytes)
            .column("tick_bytes", |row| port(row).tick_bytes)
            .column("port_guid", |row| port(row).port_guid.0)
            .column("port_guid_hex", |row| port(row).port_guid)
            .column("system_guid", |row| node(row).system_guid.0)
            .column("system_guid_hex", |row| node(row).system_guid)
            .column("port_count", |row| node(row).port_count)
            .column("vendor_id", |row| node(row).vendor_id)
            .column("device_id", |row| node(row).device_id)
            .array("groups", Arc::new(groups.finish()))
            .array("vfs", Arc::new(vfs.finish()))
            .array("vf_vl_masks", Arc::new(masks.finish()))
            .column("tier", |&row| self.groups(row).find_map(Group::tier))
            .column("rail", |&row| self.groups(row).find_map(Group::rail))
            .finish()
    }
}

fn by_row<'g>(topology: &Topology, groups: impl Iterator<Item = &'g Group>) -> Vec<Vec<u32>> {
    let mut positions = vec![Vec::new(); topology.len()];
    for (at, group) in (0..).zip(groups) {
        for row in group.members.iter() {
            positions[row].push(at);
        }
    }
    positions
}

/// Whether a column only spares SQL a join or a conversion. [`PortRows`] needs none of those.
pub fn is_derived(name: &str) -> bool {
    const DERIVED: [&str; 7] = [
        "ts",
        "sweep",
        "peer_lid",
        "peer_name",
        "capacity_bytes_per_second",
        "tier",
        "rail",
    ];
    name.ends_with("_hex") || DERIVED.contains(&name)
}

/// A batch without its derived columns.
pub fn compact(batch: &RecordBatch) -> RecordBatch {
    super::select(batch, |name, _| !is_derived(name))
}
