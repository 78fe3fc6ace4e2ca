//! The SA's records as saquery prints them, and as rows.

use std::fmt::{self, Display};

use arrow::array::RecordBatch;
use mad_codec::sa::attribute;
use mad_codec::{Guid, smp};
use model::table::Table;

use crate::commands::smp::dump::Style::*;
use crate::commands::smp::dump::{Layout, Line};
use crate::commands::smp::fields;
use crate::name_map::Names;
use crate::text;

const fn heading(text: &'static str) -> Line<'static> {
    Line(text, 0, 0, 1, Heading)
}

pub const NODE_LID: Line = Line("lid", 0, 0, 16, Decimal);
pub const NODE_PORT_GUID: Line = Line("port_guid", 24, 0, 64, Hex);
const NODE_GUID: Line = Line("node_guid", 16, 0, 64, Hex);
const NODE_DESCRIPTION: Line = Line("NodeDescription", 44, 0, 8, Description);

const NODE: &[Line] = &[
    heading("NodeRecord dump:"),
    NODE_LID,
    Line("reserved", 2, 0, 16, Upper(1)),
    Line("base_version", 4, 0, 8, Upper(1)),
    Line("class_version", 5, 0, 8, Upper(1)),
    Line("node_type", 6, 0, 8, Code(fields::NODE_TYPES, "UNKNOWN")),
    Line("num_ports", 7, 0, 8, Decimal),
    Line("sys_guid", 8, 0, 64, Hex),
    NODE_GUID,
    NODE_PORT_GUID,
    Line("partition_cap", 32, 0, 16, Upper(1)),
    Line("device_id", 34, 0, 16, Upper(1)),
    Line("revision", 36, 0, 32, Upper(1)),
    Line("port_num", 40, 0, 8, Decimal),
    Line("vendor_id", 41, 0, 24, Upper(1)),
    NODE_DESCRIPTION,
];

const PORT_ID: &[Line] = &[
    heading("PortInfoRecord dump:\n\tRID"),
    Line("EndPortLid", 0, 0, 16, Decimal),
    Line("PortNum", 2, 0, 8, Decimal),
    Line("Options", 3, 0, 8, Lower),
    heading("\tPortInfo dump:"),
];

/// The short form of a PortInfoRecord, for the ports that have an SM.
pub const SM_PORT: Layout = Layout::record(
    24,
    &[
        heading("PortInfoRecord dump:"),
        Line("EndPortLid", 0, 0, 16, Decimal),
        Line("PortNum", 2, 0, 8, Decimal),
        Line("base_lid", 20, 0, 16, Decimal),
        Line("master_sm_base_lid", 22, 0, 16, Decimal),
        Line("capability_mask", 24, 0, 32, Upper(1)),
    ],
);

const FORWARDING_BLOCK: Line = Line("Block", 2, 0, 16, Decimal);
const FORWARDING_LID: Line = Line("LID", 0, 0, 16, Decimal);
const FORWARDING: &[Line] = &[
    heading("LFT Record dump:"),
    FORWARDING_LID,
    FORWARDING_BLOCK,
    heading("\t\tLFT:\n\t\tLID\tPort Number"),
];
/// The port of a LID that a switch does not forward.
const NO_ROUTE: u8 = 255;

const LINK: &[Line] = &[
    heading("LinkRecord dump:"),
    Line("FromLID", 0, 0, 16, Decimal),
    Line("FromPort", 2, 0, 8, Decimal),
    Line("ToPort", 3, 0, 8, Decimal),
    Line("ToLID", 4, 0, 16, Decimal),
];

const SM_INFO: &[Line] = &[
    heading("SMInfoRecord dump:\n\t\tRID"),
    Line("LID", 0, 0, 16, Decimal),
    heading("\t\tSMInfo dump:"),
    Line("GUID", 4, 0, 64, Hex),
    Line("SM_Key", 12, 0, 64, Hex),
    Line("ActCount", 20, 0, 32, Decimal),
    Line("Priority", 24, 0, 4, Decimal),
    Line("SMState", 24, 4, 4, Decimal),
];

const PATH: &[Line] = &[
    heading("PathRecord dump:"),
    Line("service_id", 0, 0, 64, Hex),
    Line("dgid", 8, 0, 8, Gid),
    Line("sgid", 24, 0, 8, Gid),
    Line("dlid", 40, 0, 16, Decimal),
    Line("slid", 42, 0, 16, Decimal),
    Line("hop_flow_raw", 44, 0, 32, Upper(1)),
    Line("tclass", 48, 0, 8, Upper(1)),
    Line("num_path_revers", 49, 0, 8, Upper(1)),
    Line("pkey", 50, 0, 16, Upper(1)),
    Line("qos_class", 52, 0, 12, Upper(1)),
    Line("sl", 53, 4, 4, Upper(1)),
    Line("mtu", 54, 0, 8, Upper(1)),
    Line("rate", 55, 0, 8, Upper(1)),
    Line("pkt_life", 56, 0, 8, Upper(1)),
    Line("preference", 57, 0, 8, Upper(1)),
    Line("resv2", 58, 0, 48, Upper(12)),
];

pub struct Kind {
    /// saquery's long and short name.
    pub names: [&'static str; 2],
    pub attribute: u16,
    /// A record with fewer cannot be read.
    pub bytes: usize,
    layout: Layout<'static>,
}

const fn kind(
    names: [&'static str; 2],
    attribute: u16,
    bytes: usize,
    layout: Layout<'static>,
) -> Kind {
    Kind {
        names,
        attribute,
        bytes,
        layout,
    }
}

pub const NODES: Kind = kind(
    ["NodeRecord", "NR"],
    attribute::NODE,
    108,
    Layout::record(24, NODE),
);
pub const PORTS: Kind = kind(
    ["PortInfoRecord", "PIR"],
    attribute::PORT_INFO,
    68,
    Layout::record(24, PORT_ID),
);
pub const LINKS: Kind = kind(
    ["LinkRecord", "LR"],
    attribute::LINK,
    6,
    Layout::record(27, LINK),
);
pub const PATHS: Kind = kind(
    ["PathRecord", "PR"],
    attribute::PATH,
    64,
    Layout::record(24, PATH),
);
pub const KINDS: &[Kind] = &[
    NODES,
    PORTS,
    LINKS,
    PATHS,
    kind(
        ["LFTRecord", "LFTR"],
        attribute::LINEAR_FORWARDING,
        72,
        Layout::record(27, FORWARDING),
    ),
    kind(
        ["SMInfoRecord", "SMIR"],
        attribute::SM_INFO,
        25,
        Layout::record(22, SM_INFO),
    ),
];

fn port_info(show_keys: bool) -> Layout<'static> {
    Layout {
        indent: "\t\t",
        start: 4,
        show_keys,
        ..Layout::attribute(fields::PORT_INFO)
    }
}

/// Each LID of a forwarding block, and the port by which it leaves.
fn routes(record: &[u8]) -> impl Iterator<Item = (u64, u8)> {
    (FORWARDING_BLOCK.field().get(record) * 64..).zip(record.iter().copied().skip(8).take(64))
}

fn mapped_name<'n>(node: &[u8], names: &'n Names) -> Option<&'n String> {
    names.get(&Guid(NODE_GUID.field().get(node)))
}

fn description(node: &[u8]) -> String {
    smp::description(
        node.get(usize::from(NODE_DESCRIPTION.1)..)
            .unwrap_or_default(),
    )
}

/// A NodeRecord's name as saquery prints it: the map's, or else its own.
pub fn node_name(node: &[u8], names: &Names) -> String {
    match mapped_name(node, names) {
        Some(name) => text::safe(name).into_owned(),
        None => NODE_DESCRIPTION.text(node).to_string(),
    }
}

/// Whether a NodeRecord has `name` as its own, but for white space at the ends of either.
pub fn is_described_as(node: &[u8], name: &str) -> bool {
    description(node).trim() == name.trim()
}

impl Kind {
    pub fn text(&self, records: &[&[u8]], show_keys: bool, names: &Names) -> impl Display {
        fmt::from_fn(move |f| {
            records.iter().try_for_each(|record| {
                if self.attribute == attribute::NODE {
                    Layout::record(24, &NODE[..NODE.len() - 1])
                        .text(record)
                        .fmt(f)?;
                    return writeln!(
                        f,
                        "\t\t{:.<24}{}",
                        NODE_DESCRIPTION.0,
                        node_name(record, names)
                    );
                }
                self.layout.text(record).fmt(f)?;
                match self.attribute {
                    attribute::PORT_INFO => fields::without_idle_xdr(port_info(show_keys), record)
                        .text(record)
                        .fmt(f),
                    attribute::LINEAR_FORWARDING => {
                        routes(record)
                            .try_for_each(|(lid, port)| writeln!(f, "\t\t{lid}\t{port}"))?;
                        writeln!(f)
                    }
                    _ => Ok(()),
                }
            })
        })
    }

    pub fn rows(&self, records: &[&[u8]], show_keys: bool, names: &Names) -> RecordBatch {
        if self.attribute == attribute::LINEAR_FORWARDING {
            let switches = records
                .iter()
                .map(|record| (FORWARDING_LID.field().get(record), routes(record)));
            let rows = switches
                .flat_map(|(switch, routes)| routes.map(move |(lid, port)| (switch, lid, port)));
            return Table::new(&Vec::from_iter(rows.filter(|row| row.2 != NO_ROUTE)))
                .column("lid", |row| row.0)
                .column("to_lid", |row| row.1)
                .column("port", |row| row.2)
                .finish();
        }
        let mut table = Table::new(records);
        self.layout.columns(&mut table);
        if self.attribute == attribute::PORT_INFO {
            port_info(show_keys).columns(&mut table);
        }
        if self.attribute == attribute::NODE && !names.is_empty() {
            table.column("name", |node| {
                mapped_name(node, names)
                    .cloned()
                    .unwrap_or_else(|| description(node))
            });
        }
        table.finish()
    }
}
