//! The user's virtual fabrics.

use std::sync::Arc;

use mad_codec::NodeType;
use serde::{Deserialize, Deserializer};

use super::{Item, List, check_names, checked};
use crate::host_list::NumberRange;
use model::{Group, PortKey, RowSet, Topology, VirtualFabric};

/// The rest of a P_Key says whether membership is full or limited.
const PARTITION: u16 = 0x7fff;
/// The subnet manager needs this one, so it has members even before any table is read.
const DEFAULT_PARTITION: u16 = 0x7fff;

/// What discovery has read from the fabric.
pub trait PortTables {
    /// An adapter port's P_Key table, if it has been read.
    fn pkeys(&self, key: PortKey) -> Option<&[u16]>;
    /// A bit for each virtual lane that carries any of `sls` out of a port. `None` on InfiniBand.
    fn vl_mask(&self, key: PortKey, sls: &[u8]) -> Option<u32>;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: String,
    pkey: Item,
    #[serde(default)]
    sls: List,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Definition {
    name: String,
    pkey: u16,
    sls: Vec<u8>,
}

impl<'de> Deserialize<'de> for Definition {
    fn deserialize<D: Deserializer<'de>>(table: D) -> Result<Self, D::Error> {
        checked::<Written, _, _>(table)
    }
}

impl TryFrom<Written> for Definition {
    type Error = String;

    fn try_from(Written { name, pkey, sls }: Written) -> Result<Definition, String> {
        let bad = |why: &str| format!("virtual fabric {name:?}: {why}");
        let pkey = match pkey {
            Item::Number(number) => u16::try_from(number).ok(),
            Item::Text(text) => {
                let lower = text.trim().to_ascii_lowercase();
                lower
                    .strip_prefix("0x")
                    .and_then(|digits| u16::from_str_radix(digits, 16).ok())
            }
        };
        let pkey = pkey.map(|pkey| pkey & PARTITION).filter(|&pkey| pkey != 0);
        let pkey = pkey
            .ok_or_else(|| bad("pkey must be from 0x0001 to 0x7fff, with or without bit 0x8000"))?;
        let mut levels = Vec::new();
        for text in sls.texts() {
            let ranges = NumberRange::list(&text)
                .ok()
                .filter(|all| all.iter().all(|range| range.last < 32));
            let ranges =
                ranges.ok_or_else(|| bad("sls must be from 0 to 31, as in [0, 2] or \"0-3\""))?;
            levels.extend(
                ranges
                    .iter()
                    .flat_map(|range| range.first as u8..=range.last as u8),
            );
        }
        Ok(Definition {
            name,
            pkey,
            sls: levels,
        })
    }
}

impl Definition {
    fn resolve(&self, topology: &Topology, tables: &dyn PortTables) -> VirtualFabric {
        let keys = topology.keys();
        let is_switch = |row: usize| topology.node_of(row).kind == NodeType::Switch;
        let holds = |row: usize| {
            tables
                .pkeys(keys[row])
                .is_some_and(|table| table.iter().any(|pkey| pkey & PARTITION == self.pkey))
        };
        // The links between switches carry a partition only if it has somebody to serve.
        let is_held = self.pkey == DEFAULT_PARTITION || (0..keys.len()).any(holds);
        let is_member = |&row: &usize| match topology.peer(row) {
            Some(peer) if is_switch(row) => is_held && is_switch(peer) || holds(peer),
            _ => holds(row),
        };
        let members: RowSet = (0..keys.len()).filter(is_member).collect();
        let mut vl_masks: Option<Vec<u32>> = None;
        for row in members.iter().filter(|_| !self.sls.is_empty()) {
            if let Some(mask) = tables.vl_mask(keys[row], &self.sls) {
                vl_masks.get_or_insert_with(|| vec![0; keys.len()])[row] = mask;
            }
        }
        let members = match &vl_masks {
            Some(masks) => members.iter().filter(|&row| masks[row] != 0).collect(),
            None => members,
        };
        VirtualFabric {
            group: Group {
                name: self.name.clone(),
                members,
            },
            pkey: self.pkey,
            vl_masks,
        }
    }
}

/// The config's `[[vf]]` tables.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Vec<Definition>")]
pub(super) struct VfDefinitions(Arc<[Definition]>);

impl TryFrom<Vec<Definition>> for VfDefinitions {
    type Error = String;

    fn try_from(vfs: Vec<Definition>) -> Result<VfDefinitions, String> {
        check_names(
            "virtual fabric",
            vfs.iter().map(|vf| vf.name.as_str()),
            &[VirtualFabric::HIDDEN_VL15],
        )?;
        Ok(VfDefinitions(vfs.into()))
    }
}

impl VfDefinitions {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn resolve(
        &self,
        topology: &Topology,
        tables: &dyn PortTables,
    ) -> Vec<VirtualFabric> {
        self.0
            .iter()
            .map(|vf| vf.resolve(topology, tables))
            .collect()
    }
}
