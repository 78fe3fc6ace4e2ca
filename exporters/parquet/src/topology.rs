//! The `topology` table: every port each hour, and in between those that changed.

use std::sync::Arc;

use arrow::array::Int64Array;
use jiff::civil::Date;
use model::Groups;
use model::forms::topology::{Catalog, PortRows, TopologyReader, is_derived};

use super::file::Source;
use super::layout::{Ids, Layout, Table};
use super::pieces::visit_parts;
use super::samples::Indexed;
use super::sweeps::SweepRow;
use super::threads::in_order;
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
        threads: usize,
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
                let decode = |&group: &usize| decode(source, group, &ids, &catalog);
                let groups = source.groups_with(&ids, None);
                in_order(threads, &groups, decode, |(rows, last_sweep)| {
                    newest = last_sweep.unwrap_or(newest);
                    ports.insert(rows);
                })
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

/// The rows of some sweeps in a row group, and the sweep of the last.
fn decode(
    source: &Source,
    group: usize,
    ids: &Ids,
    catalog: &Catalog,
) -> Result<(PortRows, Option<u64>)> {
    let columns = source.batch_of(group, |name| name == "sweep" || !is_derived(name))?;
    let sweeps = columns.get::<Int64Array>("sweep")?.values();
    let rows = (0..sweeps.len()).filter(|&row| ids.contains(&(sweeps[row] as u64)));
    let last_sweep = rows.clone().next_back().map(|row| sweeps[row] as u64);
    let rows = PortRows::parse(&columns.batch, rows, catalog);
    Ok((rows.map_err(|reason| source.damaged(reason))?, last_sweep))
}
