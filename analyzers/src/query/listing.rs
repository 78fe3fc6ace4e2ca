//! Ports and links as rows.

use arrow::array::RecordBatch;

use super::Within;
use model::table::Table;
use model::{Image, Topology, lanes};

/// From a link's row to that of one of its ends.
type End<'a> = &'a dyn Fn(&usize) -> Option<usize>;

/// The rows of `discover`: each port that has a link. `more` adds the last columns.
pub(crate) fn linked_ports(
    topology: &Topology,
    more: impl FnOnce(&mut Table<'_, usize>),
) -> RecordBatch {
    let ports = topology.ports();
    let rows: Vec<usize> = (0..ports.len())
        .filter(|&row| ports[row].number != 0 && ports[row].state.is_linked())
        .collect();
    let mut table = Table::new(&rows);
    end_columns(&mut table, topology, "", |&row| Some(row));
    table
        .column("node_type", |&row| topology.node_of(row).kind.name())
        .column("state", |&row| ports[row].state.name());
    rate_columns(&mut table, topology, |&row| row);
    table.column("capacity_bytes_per_second", |&row| {
        ports[row].capacity().map(|bytes| bytes as i64)
    });
    end_columns(&mut table, topology, "peer_", |&row| topology.peer(row));
    plane_columns(&mut table, topology);
    more(&mut table);
    table.finish()
}

pub(super) fn ports(image: &Image, within: Within<'_>, rows: &[usize]) -> RecordBatch {
    let topology = &image.topology;
    let mut table = Table::new(rows);
    table.column("sweep", |_| image.info.id as i64);
    end_columns(&mut table, topology, "", |&row| Some(row));
    table
        .column("node_type", |&row| topology.node_of(row).kind.name())
        .column("status", |&row| image.samples.status[row].name());
    rate_columns(&mut table, topology, |&row| row);
    if let Some(vf) = within.vf {
        table.column("vls", |&row| {
            vf.vl_masks.as_ref().map(|masks| lane_list(masks[row]))
        });
    }
    plane_columns(&mut table, topology);
    table.finish()
}

/// `rows` by node. An adapter's ports have LIDs of their own, and so rows of their own.
pub(super) fn by_node<'r>(topology: &Topology, rows: &'r [usize]) -> Vec<&'r [usize]> {
    let address = |row: usize| (topology.ports()[row].node, topology.ports()[row].lid);
    rows.chunk_by(|&a, &b| address(a) == address(b)).collect()
}

pub(super) fn nodes(image: &Image, nodes: &[&[usize]]) -> RecordBatch {
    let topology = &image.topology;
    Table::new(nodes)
        .column("sweep", |_| image.info.id as i64)
        .column("guid", |rows| topology.node_of(rows[0]).guid)
        .column("lid", |rows| topology.ports()[rows[0]].lid)
        .column("name", |rows| topology.node_of(rows[0]).name.as_str())
        .column("node_type", |rows| topology.node_of(rows[0]).kind.name())
        .column("ports", |rows| rows.len())
        .column("port_list", |rows| {
            number_list(rows.iter().map(|&row| topology.ports()[row].number))
        })
        .finish()
}

pub(super) fn lane_list(mask: u32) -> String {
    number_list(lanes::each(mask))
}

/// Rising numbers as `0-3,7`.
fn number_list(numbers: impl Iterator<Item = u8>) -> String {
    let numbers: Vec<u8> = numbers.collect();
    let run = |run: &[u8]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers
        .chunk_by(|&a, &b| a.checked_add(1) == Some(b))
        .map(run)
        .collect::<Vec<_>>()
        .join(",")
}

/// Adds the columns that name one end of a link.
pub(super) fn end_columns<'r, R>(
    table: &mut Table<'r, R>,
    topology: &Topology,
    prefix: &str,
    end: impl Fn(&R) -> Option<usize>,
) {
    table
        .column(format!("{prefix}guid"), |row| {
            end(row).map(|row| topology.keys()[row].guid)
        })
        .column(format!("{prefix}port"), |row| {
            end(row).map(|row| topology.keys()[row].port)
        })
        .column(format!("{prefix}lid"), |row| {
            end(row).and_then(|row| topology.ports()[row].lid)
        })
        .column(format!("{prefix}name"), |row| {
            end(row).map(|row| topology.node_of(row).name.as_str())
        });
}

pub(super) fn rate_columns<R>(
    table: &mut Table<'_, R>,
    topology: &Topology,
    end: impl Fn(&R) -> usize,
) {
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
    values: impl Fn(&mut Table<'r, usize>, &str, End<'_>),
) -> Table<'r, usize> {
    let topology = &image.topology;
    let mut table = Table::new(rows);
    table.column("sweep", |_| image.info.id as i64);
    let ends: [(&str, End<'_>); 2] = [
        ("", &|&row| Some(row)),
        ("peer_", &|&row| topology.peer(row)),
    ];
    for (prefix, end) in ends {
        end_columns(&mut table, topology, prefix, end);
        table.column(format!("{prefix}status"), |row| {
            end(row).map(|row| image.samples.status[row].name())
        });
        values(&mut table, prefix, end);
    }
    rate_columns(&mut table, topology, |&row| row);
    plane_columns(&mut table, topology);
    table
}

/// On a fabric with multi-plane adapters, adds the cable that a row is a plane of. A cable goes by the
/// adapter's port GUID.
fn plane_columns(table: &mut Table<'_, usize>, topology: &Topology) {
    if !topology.has_planes() {
        return;
    }
    let plane = |row: usize| {
        let is_this = |plane: usize| plane == row || topology.peer(row) == Some(plane);
        Some(topology.planes(row)?.position(is_this)? + 1)
    };
    table
        .column("cable", |&row| {
            topology
                .planes(row)
                .map(|planes| topology.ports()[planes.start].port_guid)
        })
        .column("plane", |&row| plane(row))
        .column("planes", |&row| {
            topology.planes(row).map(|planes| planes.len())
        });
}
