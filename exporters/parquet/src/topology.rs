//! The `topology` table: every port each hour, and in between those that changed.

use std::sync::Arc;

use arrow::array::Int64Array;
use jiff::civil::Date;
use model::Groups;
use model::forms::topology::{Catalog, TopologyReader};

use super::layout::{Layout, Table};
use super::pieces::visit_parts;
use super::samples::Indexed;
use super::sweeps::SweepRow;
use super::{Result, StoreError};

/// A topology rebuilt from the table, which can move on to a later one by reading only the changes.
pub(super) struct Replay {
    /// The sweep that wrote the whole topology.
    whole_sweep: u64,
    /// The sweep of the last change that has been read.
    last_sweep: u64,
    ports: TopologyReader,
    pub current: Arc<Indexed>,
    pub groups: Arc<Groups>,
}

impl Replay {
    /// The topology of `sweep`, going on from `earlier` if that leads to it.
    pub fn to(
        earlier: Option<Replay>,
        layout: &Layout,
        date: Date,
        sweep: &SweepRow,
    ) -> Result<Replay> {
        let whole_sweep = sweep.anchors.whole_topology;
        let last_sweep = sweep.anchors.topology;
        let earlier = earlier.filter(|earlier| earlier.whole_sweep == whole_sweep);
        let (mut ports, mut newest, from) = match earlier {
            Some(same) if same.last_sweep == last_sweep => return Ok(same),
            Some(older) if older.last_sweep < last_sweep => {
                (older.ports, older.last_sweep, older.last_sweep + 1)
            }
            _ => (TopologyReader::default(), whole_sweep, whole_sweep),
        };
        let lacking = |what: &str| {
            let reason = format!("it lacks {what} of sweep {}", sweep.info.id);
            StoreError::damaged(&layout.day(Table::Topology, date), reason)
        };
        let catalog: Catalog = sweep.catalog.parse().map_err(|_| lacking("the groups"))?;
        visit_parts(
            layout,
            Table::Topology,
            date,
            from..=last_sweep,
            |source, ids| {
                for group in source
                    .groups()
                    .filter(|&group| source.may_hold(group, "sweep", &ids))
                {
                    let columns = source.batch(group)?;
                    let sweeps = columns.get::<Int64Array>("sweep")?.values();
                    let rows: Vec<usize> = (0..sweeps.len())
                        .filter(|&row| ids.contains(&(sweeps[row] as u64)))
                        .collect();
                    newest = rows.last().map_or(newest, |&row| sweeps[row] as u64);
                    ports
                        .apply(&columns.batch, rows, &catalog)
                        .map_err(|reason| source.damaged(reason))?;
                }
                Ok(())
            },
        )?;
        if newest != last_sweep || ports.port_count() != sweep.ports {
            return Err(lacking("ports"));
        }
        let (topology, groups) = ports.build(&catalog);
        Ok(Replay {
            whole_sweep,
            last_sweep,
            ports,
            current: Arc::new(Indexed::new(topology.into())),
            groups: Arc::new(groups),
        })
    }
}
