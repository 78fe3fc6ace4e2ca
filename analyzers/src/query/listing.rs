//! Ports and links as rows.

use arrow::array::RecordBatch;

use crate::table::Table;
use crate::{Image, Topology};

/// The rows of `discover`: each port that has a link.
pub fn linked_ports(topology: &Topology) -> RecordBatch {
    let ports = topology.ports();
    let rows: Vec<usize> =
        (0..ports.len()).filter(|&row| ports[row].number != 0 && ports[row].state.is_linked()).collect();
    let mut table = Table::new(&rows);
    end_columns(&mut table, topology, "", |&row| Some(row));
    table
        .column("node_type", |&row| topology.node_of(row).kind.name())
        .column("state", |&row| ports[row].state.name());
    rate_columns(&mut table, topology, |&row| row);
    table.column("capacity_bytes_per_second", |&row| ports[row].capacity().map(|bytes| bytes as i64));
    end_columns(&mut table, topology, "peer_", |&row| topology.peer(row));
    table.finish()
}

/// Adds the columns that name one end of a link.
pub(super) fn end_columns<'r, R>(
    table: &mut Table<'r, R>,
    topology: &Topology,
    prefix: &str,
    end: impl Fn(&R) -> Option<usize>,
) {
    table
        .column(format!("{prefix}guid"), |row| end(row).map(|row| topology.keys()[row].guid))
        .column(format!("{prefix}port"), |row| end(row).map(|row| topology.keys()[row].port))
        .column(format!("{prefix}lid"), |row| end(row).and_then(|row| topology.ports()[row].lid))
        .column(format!("{prefix}name"), |row| end(row).map(|row| topology.node_of(row).name.as_str()));
}

pub(super) fn rate_columns<R>(table: &mut Table<'_, R>, topology: &Topology, end: impl Fn(&R) -> usize) {
    let port = |row: &R| &topology.ports()[end(row)];
    table
        .column("lanes", |row| port(row).rate.map(|rate| rate.lanes))
        .column("speed", |row| port(row).rate.map(|rate| rate.speed.name()))
        .column("mtu", |row| port(row).mtu);
}

/// A table of the links at `rows`. `values` adds columns for each end, given its prefix and rows.
pub(super) fn link_table<'r>(
    image: &Image,
    rows: &'r [usize],
    values: impl Fn(&mut Table<'r, usize>, &str, &dyn Fn(&usize) -> Option<usize>),
) -> Table<'r, usize> {
    let topology = &image.topology;
    let mut table = Table::new(rows);
    table.column("sweep", |_| image.info.id as i64);
    let ends: [(&str, &dyn Fn(&usize) -> Option<usize>); 2] =
        [("", &|&row| Some(row)), ("peer_", &|&row| topology.peer(row))];
    for (prefix, end) in ends {
        end_columns(&mut table, topology, prefix, end);
        table.column(format!("{prefix}status"), |row| end(row).map(|row| image.samples.status[row].name()));
        values(&mut table, prefix, end);
    }
    rate_columns(&mut table, topology, |&row| row);
    table
}
