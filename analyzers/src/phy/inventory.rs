//! `inventory devices` and `inventory cables`.

use arrow::array::RecordBatch;
use mad_codec::vendor::model_name;
use model::table::Table;
use model::{Image, Node, notes};

use super::links::absence_note;
use super::{Latest, Selection};
use crate::query::QueryError;

pub fn devices(
    latest: &Latest,
    image: &Image,
    selection: &Selection,
) -> Result<RecordBatch, QueryError> {
    let topology = &*image.topology;
    let mut nodes = selection.nodes(topology)?;
    nodes.sort_by_key(|node| (&node.name, node.guid));
    // What a device is stays true while it is silent. How it is does not.
    let last = |node: &Node| latest.last_of_device(node.guid);
    let fresh = |node: &Node| latest.device(node.guid, image.info.started);

    let unknown = nodes
        .iter()
        .filter(|node| last(node).is_none_or(|row| row.firmware.is_none()))
        .count();
    let notes = [
        absence_note(latest, topology),
        (unknown > 0).then(|| {
            format!(
                "the firmware of {unknown} device(s) is unknown: they have not been read yet, do not offer \
                 NVIDIA's GeneralInfo, or want a VS_Key"
            )
        }),
        selection.unmatched_note(topology),
    ];
    let model = |node: &&Node| match model_name(node.vendor_id, node.device_id) {
        Some(name) => name.to_owned(),
        None => format!("{:#08x}:{:#06x}", node.vendor_id, node.device_id),
    };
    let table = Table::new(selection.page.take(&nodes))
        .column("guid", |node| node.guid)
        .column("name", |node| node.name.as_str())
        .column("node_type", |node| node.kind.name())
        .column("model", model)
        .column("vendor_id", |node| node.vendor_id)
        .column("device_id", |node| node.device_id)
        .column("firmware", |node| last(node)?.firmware.as_deref())
        .column("psid", |node| last(node)?.psid.as_deref())
        .column("part", |node| last(node)?.part.as_deref())
        .column("serial", |node| last(node)?.serial.as_deref())
        .column("read_at", |node| Some(last(node)?.read_at))
        .column("uptime_seconds", |node| fresh(node)?.uptime_seconds)
        .column("temperature_c", |node| fresh(node)?.temperature_c)
        .column("temperature_high_c", |node| fresh(node)?.temperature_high_c)
        .column("fans", |node| fresh(node)?.fans)
        .column("faulty_fans", |node| fresh(node)?.faulty_fans())
        .column("slowest_fan_rpm", |node| fresh(node)?.slowest_fan_rpm)
        .finish();
    Ok(notes::add(table, notes.into_iter().flatten()))
}

pub fn cables(
    latest: &Latest,
    image: &Image,
    selection: &Selection,
) -> Result<RecordBatch, QueryError> {
    let topology = &*image.topology;
    let mut rows = selection.rows(topology)?;
    rows.sort_by_key(|&row| (&topology.node_of(row).name, topology.keys()[row]));
    let cage = |&row: &usize| latest.cage(topology.keys()[row]);
    let last = |row: &usize| Some(&cage(row)?.module);
    let fresh = |&row: &usize| latest.module(topology.keys()[row], image.info.started);
    let lowest = |powers: &[f64]| powers.iter().copied().reduce(f64::min);

    let unknown = rows.iter().filter(|row| cage(row).is_none()).count();
    let reason = if latest.reads_registers() {
        "they have not been read yet, or their devices do not offer it"
    } else {
        "cables are read only by `run --phy all`"
    };
    let notes = [
        absence_note(latest, topology),
        (unknown > 0).then(|| format!("the cables of {unknown} port(s) are unknown: {reason}")),
        selection.unmatched_note(topology),
    ];
    let table = Table::new(selection.page.take(&rows))
        .column("guid", |&row| topology.keys()[row].guid)
        .column("port", |&row| topology.keys()[row].port)
        .column("name", |&row| topology.node_of(row).name.as_str())
        .column("peer_guid", |&row| {
            Some(topology.keys()[topology.peer(row)?].guid)
        })
        .column("peer_port", |&row| {
            Some(topology.keys()[topology.peer(row)?].port)
        })
        .column("peer_name", |&row| {
            Some(topology.node_of(topology.peer(row)?).name.as_str())
        })
        .column("kind", |row| Some(last(row)?.kind?.name()))
        .column("vendor", |row| last(row)?.vendor.as_deref())
        .column("part", |row| last(row)?.part.as_deref())
        .column("revision", |row| last(row)?.revision.as_deref())
        .column("serial", |row| last(row)?.serial.as_deref())
        .column("length_m", |row| last(row)?.length_m)
        .column("previous_serial", |row| {
            cage(row)?.previous_serial.as_deref()
        })
        .column("replaced_at", |row| cage(row)?.replaced_at)
        .column("read_at", |row| Some(last(row)?.read_at))
        .column("temperature_c", |row| fresh(row)?.temperature_c)
        .column("temperature_low_c", |row| last(row)?.temperature_low_c)
        .column("temperature_high_c", |row| last(row)?.temperature_high_c)
        .column("rx_power_dbm", |row| lowest(&fresh(row)?.rx_power_dbm))
        .column("rx_power_low_dbm", |row| last(row)?.rx_power_low_dbm)
        .column("rx_power_high_dbm", |row| last(row)?.rx_power_high_dbm)
        .column("tx_power_dbm", |row| lowest(&fresh(row)?.tx_power_dbm))
        .column("tx_power_low_dbm", |row| last(row)?.tx_power_low_dbm)
        .column("tx_power_high_dbm", |row| last(row)?.tx_power_high_dbm)
        .finish();
    Ok(notes::add(table, notes.into_iter().flatten()))
}
