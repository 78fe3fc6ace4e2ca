//! The named sets of ports of one topology: groups and virtual fabrics.

use mad_codec::NodeType;

use crate::{RowSet, Topology};

#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub name: String,
    pub members: RowSet,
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
