//! The names of a topology's groups, which its rows alone cannot give: a group may have no port.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Groups;

/// The groups after the standard ones, and the virtual fabrics, in their order. Prints and parses as JSON.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    pub(super) groups: Vec<String>,
    pub(super) vfs: Vec<ListedVf>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ListedVf {
    pub name: String,
    pub pkey: u16,
    /// Whether it has virtual lanes.
    pub lanes: bool,
}

impl Catalog {
    pub fn of(groups: &Groups) -> Catalog {
        let listed = groups.list().iter().skip(Groups::STANDARD.len());
        let vfs = groups.vfs().iter().map(|vf| ListedVf {
            name: vf.group.name.clone(),
            pkey: vf.pkey,
            lanes: vf.vl_masks.is_some(),
        });
        Catalog {
            groups: listed.map(|group| group.name.clone()).collect(),
            vfs: vfs.collect(),
        }
    }

    /// How many virtual fabrics keep a mask of virtual lanes for every port.
    pub fn vfs_with_lanes(&self) -> usize {
        self.vfs.iter().filter(|vf| vf.lanes).count()
    }
}

impl fmt::Display for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Catalog {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Catalog, serde_json::Error> {
        serde_json::from_str(text)
    }
}
