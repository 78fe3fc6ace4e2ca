//! The named sets of ports of one topology: groups and virtual fabrics.

use mad_codec::NodeType;

use crate::{RowSet, Topology};

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    pub members: RowSet,
}

impl Group {
    /// What the name of a tier's group begins with, and that of a rail's. Its number follows.
    pub const TIER: &str = "tier:";
    pub const RAIL: &str = "rail:";

    /// The tier that this is the group of, whether it was inferred or the user has defined it.
    pub fn tier(&self) -> Option<u8> {
        Group::number_in(&self.name, Group::TIER)
    }

    pub fn rail(&self) -> Option<u8> {
        Group::number_in(&self.name, Group::RAIL)
    }

    /// The number after `prefix`. `tier:01` has none, so that each number has one name.
    pub fn number_in(name: &str, prefix: &str) -> Option<u8> {
        let digits = name.strip_prefix(prefix)?;
        let is_plain = digits == "0" || !digits.starts_with(['0', '+']);
        digits.parse().ok().filter(|_| is_plain)
    }
}

/// A partition, and on Omni-Path the virtual lanes that carry it.
#[derive(Clone, Debug, PartialEq)]
pub struct VirtualFabric {
    pub group: Group,
    pub pkey: u16,
    /// For each row, a bit for each virtual lane. InfiniBand has none.
    pub vl_masks: Option<Vec<u32>>,
}

impl VirtualFabric {
    /// The name under which VL15's counters are read and cleared. It is never listed.
    pub const HIDDEN_VL15: &str = "HIDDEN_VL15_VF";
}

/// The members are rows of the topology that these were resolved against.
#[derive(Clone, Debug, PartialEq)]
pub struct Groups {
    list: Vec<Group>,
    vfs: Vec<VirtualFabric>,
}

impl Groups {
    /// The groups that Performance Administration defines for every fabric.
    pub const STANDARD: [&str; 3] = ["All", "HFIs", "SWs"];

    /// Only the standard groups.
    pub fn standard(topology: &Topology) -> Groups {
        let group = |name: &str, is_member: &dyn Fn(usize) -> bool| Group {
            name: name.to_owned(),
            members: (0..topology.len()).filter(|&row| is_member(row)).collect(),
        };
        let [all, hosts, switches] = Self::STANDARD;
        Groups {
            list: vec![
                group(all, &|_| true),
                group(hosts, &|row| topology.ports()[row].is_host),
                group(switches, &|row| {
                    topology.node_of(row).kind == NodeType::Switch
                }),
            ],
            vfs: Vec::new(),
        }
    }

    /// Adds groups and virtual fabrics after those that are there.
    pub fn with(mut self, groups: Vec<Group>, vfs: Vec<VirtualFabric>) -> Groups {
        self.list.extend(groups);
        self.vfs.extend(vfs);
        self
    }

    /// The same groups and virtual fabrics, with only the members that are `kept`.
    pub fn narrowed(&self, kept: impl Fn(usize) -> bool) -> Groups {
        let mut narrowed = self.clone();
        let vfs = narrowed.vfs.iter_mut().map(|vf| &mut vf.group);
        for group in narrowed.list.iter_mut().chain(vfs) {
            group.members = group.members.iter().filter(|&row| kept(row)).collect();
        }
        narrowed
    }

    /// The standard groups come first.
    pub fn list(&self) -> &[Group] {
        &self.list
    }

    /// The group of every port.
    pub fn all(&self) -> &Group {
        &self.list[0]
    }

    pub fn vfs(&self) -> &[VirtualFabric] {
        &self.vfs
    }
}
