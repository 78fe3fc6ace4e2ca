//! The nodes, ports and links of an `ibdiagnet2.db_csv`.

use std::collections::HashMap;

use mad_codec::link::{Rate, Speed, width_code};
use mad_codec::{Guid, Lid, NodeType};

use super::draft::{Address, Draft, End};
use super::{Node, Topology};
use crate::db_csv::{DbCsv, Row};
use crate::error::Mistake;
use crate::model::Product;

/// ibdiagnet's bit for each speed, slowest first. The bytes, from the lowest, are PortInfo's plain
/// and extended fields, the vendor's, and PortInfo's second extended field.
const SPEEDS: [(u32, Speed); 9] = [
    (1, Speed::Sdr),
    (2, Speed::Ddr),
    (4, Speed::Qdr),
    (1 << 16, Speed::Fdr10),
    (1 << 8, Speed::Fdr),
    (2 << 8, Speed::Edr),
    (4 << 8, Speed::Hdr),
    (8 << 8, Speed::Ndr),
    (1 << 24, Speed::Xdr),
];

/// What a row of PORTS says.
#[derive(Clone, Copy, Default)]
struct PortRow {
    address: Address,
    active: Option<Rate>,
    enabled: Option<Rate>,
}

pub(crate) fn parse(file: &DbCsv) -> Result<Topology, Mistake> {
    if let Some(name) = ["NODES", "PORTS", "LINKS"]
        .into_iter()
        .find(|name| !file.has(name))
    {
        return Err(Mistake::anywhere(format!(
            "there is no START_{name}; give a whole ibdiagnet2.db_csv"
        )));
    }

    let mut ports = HashMap::new();
    file.read("PORTS", |row| {
        ports.insert(row.port()?, port_row(row)?);
        Ok(())
    })?;
    let port = |node: Guid, number: u8| ports.get(&(node, number)).copied().unwrap_or_default();

    let mut draft = Draft::default();
    let mut node_types = HashMap::new();
    file.read("NODES", |row| {
        let node = node(row)?;
        node_types.insert(node.guid, node.node_type);
        let address = port(node.guid, 0).address;
        draft.declare(row.line, node, address)
    })?;

    file.read("LINKS", |row| {
        let end = |node_column: &str, port_column: &str| -> Result<End, String> {
            let node = row.guid(node_column)?;
            let number = row.required(port_column)?;
            let node_type = *node_types
                .get(&node)
                .ok_or_else(|| format!("NODES lacks {node}; remove this link"))?;
            if number == 0 {
                return Err("port 0 takes no cable; remove this link".into());
            }
            let address = if node_type == NodeType::Switch {
                Address::default()
            } else {
                port(node, number).address
            };
            Ok(End {
                node,
                node_type,
                number,
                name: None,
                address,
            })
        };
        let ends = [end("NodeGuid1", "PortNum1")?, end("NodeGuid2", "PortNum2")?];
        let rate = ends
            .iter()
            .find_map(|end| port(end.node, end.number).active);
        draft.cable(row.line, ends, rate)
    })?;

    let mut topology = draft.finish(None)?;
    for id in topology.port_ids() {
        topology.ports[id].enabled =
            port(topology.node_of(id).guid, topology.ports[id].number).enabled;
    }
    // ibdiagnet lists the nodes as it finds them, so the first host is the one that it ran on, or near it.
    let first_host = topology.addressed_ports().find(|&id| {
        let node = topology.node_of(id);
        node.node_type == NodeType::Adapter
            && node.device_id != Product::AggregationNode.device_id()
    });
    topology.origin = first_host;
    Ok(topology)
}

fn node(row: &Row) -> Result<Node, String> {
    let node_type = match row.required::<u8>("NodeType")? {
        1 => NodeType::Adapter,
        2 => NodeType::Switch,
        3 => NodeType::Router,
        other => return Err(format!("{other} is not a NodeType; write 1, 2 or 3")),
    };
    let port_count = row.required("NumPorts")?;
    if !(1..=254).contains(&port_count) {
        return Err(format!(
            "{port_count} is not a count of ports; write one from 1 to 254"
        ));
    }
    let name = row
        .text("NodeDesc")
        .ok_or("this row has no NodeDesc; use the file as ibdiagnet wrote it")?;
    let plain = Node::new(row.guid("NodeGUID")?, node_type, name.into(), port_count);
    Ok(Node {
        system_guid: row
            .number("SystemImageGUID")?
            .map_or(plain.system_guid, Guid),
        vendor_id: row.number("VendorID")?.unwrap_or(plain.vendor_id),
        device_id: row.number("DeviceID")?.unwrap_or(plain.device_id),
        ..plain
    })
}

fn port_row(row: &Row) -> Result<PortRow, String> {
    let lmc = row.number("LMC")?;
    if let Some(lmc @ 8..) = lmc {
        return Err(format!("{lmc} is not an LMC; write one from 0 to 7"));
    }
    let address = Address {
        guid: row.number("PortGUID")?.map(Guid),
        lid: row.number::<u16>("LID")?.map(|lid| Lid(lid.into())),
        lmc,
    };
    Ok(PortRow {
        address,
        active: rate(row, "LinkWidthActv", "LinkSpeedActv")?,
        enabled: rate(row, "LinkWidthEn", "LinkSpeedEn")?,
    })
}

/// The most lanes and the fastest speed among those whose bits are set.
fn rate(row: &Row, width_column: &str, speed_column: &str) -> Result<Option<Rate>, String> {
    let widths: u8 = row.number(width_column)?.unwrap_or(0);
    let speeds: u32 = row.number(speed_column)?.unwrap_or(0);
    let lanes = [12, 8, 4, 2, 1]
        .into_iter()
        .find(|&lanes| widths & width_code(lanes) != 0);
    let speed = SPEEDS.into_iter().rfind(|(bit, _)| speeds & bit != 0);
    Ok(lanes
        .zip(speed)
        .map(|(lanes, (_, speed))| Rate { lanes, speed }))
}
