//! Which virtual lanes carry a service level out of each Omni-Path port.
//!
//! An adapter turns an SL into a service channel (SC). Each switch may change the SC, by the ports that
//! a packet comes in and leaves by, and each port sends an SC on one of its lanes.

use std::sync::Arc;

use mad_codec::opa::smp::{self, attribute, modifier};

use super::map::{End, Map};

/// One request for a port's maps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Table {
    ScToVl,
    SlToSc,
    /// From this port to so many others.
    ScToSc {
        first: u8,
        count: u8,
    },
}

impl Table {
    pub fn attribute(self, port: u8) -> (u16, u32) {
        match self {
            Table::ScToVl => (attribute::SC_TO_VL_TRANSMIT, modifier::port(port)),
            Table::SlToSc => (attribute::SL_TO_SC, 0),
            Table::ScToSc { first, count } => {
                (attribute::SC_TO_SC, modifier::sc_to_sc(port, first, count))
            }
        }
    }
}

/// A port's maps, as far as they have been read. A fabric has few distinct ones, so they are shared.
#[derive(Clone, Default)]
pub(super) struct Tables {
    pub sc_to_vl: Option<Arc<smp::Map>>,
    pub sl_to_sc: Option<Arc<smp::Map>>,
    /// By egress port.
    pub sc_to_sc: Vec<Option<Arc<smp::Map>>>,
}

impl Map {
    /// Takes the answer about `table`; `None` if it is cut short.
    pub fn set_table(&mut self, end: End, table: Table, data: &[u8]) -> Option<()> {
        let count = if let Table::ScToSc { count, .. } = table {
            count.into()
        } else {
            1
        };
        let mut share =
            |map: smp::Map| Arc::clone(self.lane_maps.entry(map).or_insert_with(|| Arc::new(map)));
        let maps = smp::Map::decode_all(data.get(..count * smp::Map::BYTES)?);
        let maps: Vec<_> = maps.map(|map| Some(share(map))).collect();
        let tables = self[end].tables.get_or_insert_default();
        let slots = match table {
            Table::ScToVl => std::slice::from_mut(&mut tables.sc_to_vl),
            Table::SlToSc => std::slice::from_mut(&mut tables.sl_to_sc),
            Table::ScToSc { first, .. } => {
                let egress = usize::from(first)..usize::from(first) + count;
                tables
                    .sc_to_sc
                    .resize(tables.sc_to_sc.len().max(egress.end), None);
                &mut tables.sc_to_sc[egress]
            }
        };
        if *slots != maps {
            slots.clone_from_slice(&maps);
            self.version += 1;
        }
        Some(())
    }

    /// What to ask of a port once `table` has been.
    pub fn table_after(&self, end: End, table: Table) -> Option<Table> {
        let node = self.node(end);
        let done = match table {
            Table::ScToVl if !node.is_switch() => return Some(Table::SlToSc),
            Table::ScToVl => 0,
            Table::SlToSc => return None,
            Table::ScToSc { first, count } => first + (count - 1),
        };
        let count = node.info.ports.saturating_sub(done).min(smp::Map::PER_SMP);
        (count > 0).then(|| Table::ScToSc {
            first: done + 1,
            count,
        })
    }
}
