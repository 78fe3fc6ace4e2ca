//! The SA's records as saquery prints them, and as rows.

use std::fmt::{self, Display};

use arrow::array::RecordBatch;
use mad_codec::sa::attribute;
use mad_codec::{Guid, smp};
use model::table::Table;

use crate::commands::smp::dump::Style::*;
use crate::commands::smp::dump::{Layout, Line, line};
use crate::commands::smp::fields;
use crate::name_map::Names;
use crate::text;

const fn heading(text: &'static str) -> Line<'static> {
    line(text, 0, 0, 1, Heading)
}

pub const NODE_LID: Line = line("lid", 0, 0, 16, Decimal);
pub const NODE_PORT_GUID: Line = line("port_guid", 24, 0, 64, Hex);
const NODE_GUID: Line = line("node_guid", 16, 0, 64, Hex);
const NODE_DESCRIPTION: Line = line("NodeDescription", 44, 0, 8, Description);

const NODE: &[Line] = &[
    heading("NodeRecord dump:"),
    NODE_LID,
    line("reserved", 2, 0, 16, Upper(1)),
    line("base_version", 4, 0, 8, Upper(1)),
    line("class_version", 5, 0, 8, Upper(1)),
    line("node_type", 6, 0, 8, Code(fields::NODE_TYPES, "UNKNOWN")),
    line("num_ports", 7, 0, 8, Decimal),
    line("sys_guid", 8, 0, 64, Hex),
    NODE_GUID,
    NODE_PORT_GUID,
    line("partition_cap", 32, 0, 16, Upper(1)),
    line("device_id", 34, 0, 16, Upper(1)),
    line("revision", 36, 0, 32, Upper(1)),
    line("port_num", 40, 0, 8, Decimal),
    line("vendor_id", 41, 0, 24, Upper(1)),
    NODE_DESCRIPTION,
];

const PORT_ID: &[Line] = &[
    heading("PortInfoRecord dump:\n\tRID"),
    line("EndPortLid", 0, 0, 16, Decimal),
    line("PortNum", 2, 0, 8, Decimal),
    line("Options", 3, 0, 8, Lower),
    heading("\tPortInfo dump:"),
];

/// The short form of a PortInfoRecord, for the ports that have an SM.
pub const SM_PORT: Layout = Layout::record(
    24,
    &[
        heading("PortInfoRecord dump:"),
        line("EndPortLid", 0, 0, 16, Decimal),
        line("PortNum", 2, 0, 8, Decimal),
        line("base_lid", 20, 0, 16, Decimal),
        line("master_sm_base_lid", 22, 0, 16, Decimal),
        line("capability_mask", 24, 0, 32, Upper(1)),
    ],
);

const FORWARDING_BLOCK: Line = line("Block", 2, 0, 16, Decimal);
const FORWARDING_LID: Line = line("LID", 0, 0, 16, Decimal);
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
    line("FromLID", 0, 0, 16, Decimal),
    line("FromPort", 2, 0, 8, Decimal),
    line("ToPort", 3, 0, 8, Decimal),
    line("ToLID", 4, 0, 16, Decimal),
];

const SM_INFO: &[Line] = &[
    heading("SMInfoRecord dump:\n\t\tRID"),
    line("LID", 0, 0, 16, Decimal),
    heading("\t\tSMInfo dump:"),
    line("GUID", 4, 0, 64, Hex),
    line("SM_Key", 12, 0, 64, Hex),
    line("ActCount", 20, 0, 32, Decimal),
    line("Priority", 24, 0, 4, Decimal),
    line("SMState", 24, 4, 4, Decimal),
];

const PATH: &[Line] = &[
    heading("PathRecord dump:"),
    line("service_id", 0, 0, 64, Hex),
    line("dgid", 8, 0, 8, Gid),
    line("sgid", 24, 0, 8, Gid),
    line("dlid", 40, 0, 16, Decimal),
    line("slid", 42, 0, 16, Decimal),
    line("hop_flow_raw", 44, 0, 32, Upper(1)),
    line("tclass", 48, 0, 8, Upper(1)),
    line("num_path_revers", 49, 0, 8, Upper(1)),
    line("pkey", 50, 0, 16, Upper(1)),
    line("qos_class", 52, 0, 12, Upper(1)),
    line("sl", 53, 4, 4, Upper(1)),
    line("mtu", 54, 0, 8, Upper(1)),
    line("rate", 55, 0, 8, Upper(1)),
    line("pkt_life", 56, 0, 8, Upper(1)),
    line("preference", 57, 0, 8, Upper(1)),
    line("resv2", 58, 0, 48, Upper(12)),
];

/// A kind of record that `sa` can print.
pub struct Kind {
    /// saquery's long and short name.
    pub names: [&'static str; 2],
    pub attribute: u16,
    /// The least length of a record.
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

/// One entry of a switch's linear forwarding table.
struct Route {
    switch_lid: u64,
    to_lid: u64,
    port: u8,
}

/// The 64 entries of an LFTRecord.
fn routes(record: &[u8]) -> impl Iterator<Item = Route> {
    let switch_lid = FORWARDING_LID.field().get(record);
    let first_lid = FORWARDING_BLOCK.field().get(record) * 64;
    let ports = record.iter().copied().skip(8).take(64);
    (first_lid..).zip(ports).map(move |(to_lid, port)| Route {
        switch_lid,
        to_lid,
        port,
    })
}

fn mapped_name<'n>(node: &[u8], names: &'n Names) -> Option<&'n String> {
    names.get(&Guid(NODE_GUID.field().get(node)))
}

fn description(node: &[u8]) -> String {
    smp::description(
        node.get(usize::from(NODE_DESCRIPTION.byte)..)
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
            for record in records {
                self.write_record(f, record, show_keys, names)?;
            }
            Ok(())
        })
    }

    fn write_record(
        &self,
        f: &mut fmt::Formatter<'_>,
        record: &[u8],
        show_keys: bool,
        names: &Names,
    ) -> fmt::Result {
        if self.attribute == attribute::NODE {
            // The last line is the description, which the name map may replace.
            Layout::record(24, &NODE[..NODE.len() - 1])
                .text(record)
                .fmt(f)?;
            return writeln!(
                f,
                "\t\t{:.<24}{}",
                NODE_DESCRIPTION.label,
                node_name(record, names)
            );
        }
        self.layout.text(record).fmt(f)?;
        match self.attribute {
            attribute::PORT_INFO => fields::without_idle_xdr(port_info(show_keys), record)
                .text(record)
                .fmt(f),
            attribute::LINEAR_FORWARDING => {
                for route in routes(record) {
                    writeln!(f, "\t\t{}\t{}", route.to_lid, route.port)?;
                }
                writeln!(f)
            }
            _ => Ok(()),
        }
    }

    pub fn rows(&self, records: &[&[u8]], show_keys: bool, names: &Names) -> RecordBatch {
        if self.attribute == attribute::LINEAR_FORWARDING {
            let rows: Vec<Route> = records
                .iter()
                .flat_map(|record| routes(record))
                .filter(|route| route.port != NO_ROUTE)
                .collect();
            return Table::new(&rows)
                .column("lid", |route| route.switch_lid)
                .column("to_lid", |route| route.to_lid)
                .column("port", |route| route.port)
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
