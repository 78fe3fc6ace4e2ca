//! What an image holds, in counts.

use arrow::array::RecordBatch;
use mad_codec::NodeType;

use super::listing::lane_list;
use model::forms::sweep_info;
use model::table::Table;
use model::{Group, Image, Status};

/// Adds the columns of `pa image` to a table with one row.
pub fn sweep_columns<'r>(table: &mut Table<'r, ()>, image: &'r Image) {
    let info = &image.info;
    let topology = &image.topology;
    let samples = &image.samples;
    let mut adapter_ports = 0usize;
    let mut switch_ports = 0usize;
    let mut link_ends = 0usize;
    // For each node, a bit for each status that one of its ports has.
    let mut statuses = vec![0u8; topology.nodes().len()];
    for (port, &status) in topology.ports().iter().zip(&samples.status) {
        statuses[port.node as usize] |= 1 << status as u8;
        if status != Status::Down {
            let kind = topology.nodes()[port.node as usize].kind;
            adapter_ports += usize::from(kind == NodeType::Adapter);
            switch_ports += usize::from(kind == NodeType::Switch);
            link_ends += usize::from(port.peer.is_some());
        }
    }
    let nodes_with = |status: Status| {
        statuses
            .iter()
            .filter(|&&bits| bits >> status as u8 & 1 == 1)
            .count()
    };
    sweep_info::time_columns(table, info);
    table
        .column("nodes", |_| topology.nodes().len())
        .column("switches", |_| {
            topology
                .nodes()
                .iter()
                .filter(|node| node.kind == NodeType::Switch)
                .count()
        })
        .column("ports", |_| topology.len())
        .column("adapter_ports", |_| adapter_ports)
        .column("switch_ports", |_| switch_ports)
        .column("links", |_| link_ends / 2)
        .column("no_response_nodes", |_| nodes_with(Status::NoResponse))
        .column("no_response_ports", |_| samples.count(Status::NoResponse))
        .column("skipped_nodes", |_| nodes_with(Status::Skipped))
        .column("skipped_ports", |_| samples.count(Status::Skipped))
        .column("down_ports", |_| samples.count(Status::Down))
        .column("unexpected_clear_ports", |_| {
            samples.unexpected_clear.true_count()
        });
    sweep_info::management_columns(table, info);
}

pub(super) fn image(image: &Image) -> RecordBatch {
    let mut table = Table::new(&[()]);
    sweep_columns(&mut table, image);
    table.finish()
}

fn live_members(image: &Image, group: &Group) -> usize {
    group
        .members
        .iter()
        .filter(|&row| image.samples.status[row] != Status::Down)
        .count()
}

pub(super) fn groups(image: &Image) -> RecordBatch {
    Table::new(image.groups.list())
        .column("sweep", |_| image.info.id as i64)
        .column("group", |group| group.name.as_str())
        .column("ports", |group| live_members(image, group))
        .finish()
}

pub(super) fn vfs(image: &Image) -> RecordBatch {
    let used = |masks: &Vec<u32>| lane_list(masks.iter().fold(0, |any, mask| any | mask));
    let unresolved = image.unresolved_ports();
    Table::new(image.groups.vfs())
        .column("sweep", |_| image.info.id as i64)
        .column("vf", |vf| vf.group.name.as_str())
        .column("pkey", |vf| format!("{:#06x}", vf.pkey))
        .column("ports", |vf| live_members(image, &vf.group))
        .column("unresolved_ports", |_| unresolved)
        .column("vls", |vf| vf.vl_masks.as_ref().map(used))
        .finish()
}
