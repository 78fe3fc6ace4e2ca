//! The `topology` table: every port each hour, and in between those that changed.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, Int64Builder, ListArray, ListBuilder, RecordBatch,
    StringArray, StringBuilder, UInt8Array, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use jiff::civil::Date;
use mad_codec::link::{PortState, Rate, Speed};
use mad_codec::{Guid, Lid, NodeType};
use model::{Group, Node, Port, PortKey, SweepInfo, Topology, VirtualFabric, table};
use serde_json::{Value, json};

use super::file::{BatchWriter, Columns};
use super::layout::{Layout, Table};
use super::pieces::visit_parts;
use super::samples::Indexed;
use super::sweeps::SweepRow;
use super::{Result, StoreError};

/// The `state` of a port that has left the topology.
const GONE: &str = "gone";

/// The user's groups and the virtual fabrics in their order, even those without a port. Prints as JSON.
#[derive(PartialEq)]
pub(super) struct Catalog {
    groups: Vec<String>,
    /// Name, P_Key, and whether it has lanes.
    vfs: Vec<(String, u16, bool)>,
}

impl Catalog {
    pub fn of(topology: &Topology) -> Catalog {
        let groups = topology.groups().iter().skip(Topology::BUILT_IN_GROUPS);
        Catalog {
            groups: groups.map(|group| group.name.clone()).collect(),
            vfs: topology
                .vfs()
                .iter()
                .map(|vf| (vf.group.name.clone(), vf.pkey, vf.vl_masks.is_some()))
                .collect(),
        }
    }

    fn parse(text: &str) -> Option<Catalog> {
        let value: Value = serde_json::from_str(text).ok()?;
        let name = |name: &Value| Some(name.as_str()?.to_owned());
        let vf = |vf: &Value| {
            Some((
                name(&vf["name"])?,
                vf["pkey"].as_u64()? as u16,
                vf["lanes"].as_bool()?,
            ))
        };
        Some(Catalog {
            groups: value["groups"]
                .as_array()?
                .iter()
                .map(name)
                .collect::<Option<_>>()?,
            vfs: value["vfs"]
                .as_array()?
                .iter()
                .map(vf)
                .collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vfs = self
            .vfs
            .iter()
            .map(|(name, pkey, lanes)| json!({"name": name, "pkey": pkey, "lanes": lanes}));
        json!({"groups": self.groups, "vfs": vfs.collect::<Vec<_>>()}).fmt(f)
    }
}

/// The rows of `new` that differ from `old`, and the rows of `old` that are gone. Their catalogs are equal.
pub(super) fn changes(old: &Arc<Topology>, new: &Topology) -> (Vec<usize>, Vec<usize>) {
    fn facts(of: &Topology, row: usize) -> impl PartialEq {
        let peer = of.peer(row).map(|peer| {
            (
                of.keys()[peer],
                of.ports()[peer].lid,
                &of.node_of(peer).name,
            )
        });
        (
            Port {
                node: 0,
                peer: None,
                ..of.ports()[row]
            },
            of.node_of(row),
            peer,
        )
    }
    fn memberships(of: &Topology, row: usize) -> impl Iterator<Item = (bool, u32)> {
        let lanes = move |vf: &VirtualFabric| vf.vl_masks.as_ref().map_or(0, |masks| masks[row]);
        let vfs = of
            .vfs()
            .iter()
            .map(move |vf| (vf.group.members.value(row), lanes(vf)));
        of.groups()
            .iter()
            .map(move |group| (group.members.value(row), 0))
            .chain(vfs)
    }
    let index = (old.keys() != new.keys()).then(|| Indexed::new(Arc::clone(old)));
    let mut remains = vec![false; old.len()];
    let changed = (0..new.len()).filter(|&row| {
        let Some(was) = index
            .as_ref()
            .map_or(Some(row), |old| old.row(new.keys()[row], row))
        else {
            return true;
        };
        remains[was] = true;
        facts(old, was) != facts(new, row) || !memberships(old, was).eq(memberships(new, row))
    });
    (
        changed.collect(),
        (0..old.len()).filter(|&row| !remains[row]).collect(),
    )
}

/// Some ports as rows of the table.
pub(super) fn batches<'a>(
    info: &'a SweepInfo,
    topology: &'a Topology,
    rows: &'a [usize],
    gone: bool,
) -> impl Iterator<Item = RecordBatch> {
    rows.chunks(BatchWriter::GROUP_ROWS)
        .map(move |rows| batch(info, topology, rows, gone))
}

fn batch(info: &SweepInfo, topology: &Topology, rows: &[usize], gone: bool) -> RecordBatch {
    let (port, node) = (
        |row: &usize| &topology.ports()[*row],
        |row: &usize| topology.node_of(*row),
    );
    let mut table = table::Table::new(rows);
    table
        .column("ts", |_| info.started)
        .column("sweep", |_| info.id as i64);
    for prefix in ["", "peer_"] {
        let end = |&row: &usize| {
            if prefix.is_empty() {
                Some(row)
            } else {
                topology.peer(row)
            }
        };
        table
            .column(format!("{prefix}guid"), |row| {
                end(row).map(|row| node(&row).guid.0)
            })
            .column(format!("{prefix}guid_hex"), |row| {
                end(row).map(|row| node(&row).guid)
            })
            .column(format!("{prefix}port"), |row| {
                end(row).map(|row| port(&row).number)
            })
            .column(format!("{prefix}lid"), |row| {
                end(row).and_then(|row| port(&row).lid)
            })
            .column(format!("{prefix}name"), |row| {
                end(row).map(|row| node(&row).name.as_str())
            });
    }
    let (mut groups, mut vfs) = (
        ListBuilder::new(StringBuilder::new()),
        ListBuilder::new(StringBuilder::new()),
    );
    let mut masks = ListBuilder::new(Int64Builder::new());
    for &row in rows {
        let joined = topology
            .groups()
            .iter()
            .filter(|group| group.members.value(row));
        groups.append_value(joined.map(|group| Some(&group.name)));
        let joined = topology
            .vfs()
            .iter()
            .filter(|vf| vf.group.members.value(row));
        vfs.append_value(joined.clone().map(|vf| Some(&vf.group.name)));
        masks
            .append_value(joined.map(|vf| vf.vl_masks.as_ref().map(|masks| i64::from(masks[row]))));
    }
    table
        .column("node_type", |row| node(row).kind.name())
        .column(
            "state",
            |row| if gone { GONE } else { port(row).state.name() },
        )
        .column("lanes", |row| port(row).rate.map(|rate| rate.lanes))
        .column("speed", |row| port(row).rate.map(|rate| rate.speed.name()))
        .column("capacity_bytes_per_second", |row| {
            port(row).capacity().map(|bytes| bytes as i64)
        })
        .column("best_lanes", |row| {
            port(row).best_rate.map(|rate| rate.lanes)
        })
        .column("best_speed", |row| {
            port(row).best_rate.map(|rate| rate.speed.name())
        })
        .column("best_rate_seen", |row| port(row).best_rate_seen)
        .column("mtu", |row| port(row).mtu)
        .column("lmc", |row| port(row).lmc)
        .column("is_host", |row| port(row).is_host)
        .column("is_unresolved", |row| port(row).is_unresolved)
        .column("word_bytes", |row| port(row).word_bytes)
        .column("tick_bytes", |row| port(row).tick_bytes)
        .column("port_guid", |row| port(row).port_guid.0)
        .column("port_guid_hex", |row| port(row).port_guid)
        .column("system_guid", |row| node(row).system_guid.0)
        .column("system_guid_hex", |row| node(row).system_guid)
        .column("port_count", |row| node(row).port_count)
        .column("vendor_id", |row| node(row).vendor_id)
        .column("device_id", |row| node(row).device_id)
        .array("groups", Arc::new(groups.finish()))
        .array("vfs", Arc::new(vfs.finish()))
        .array("vf_vl_masks", Arc::new(masks.finish()))
        .finish()
}

/// A row of the table. Groups and virtual fabrics are positions in the catalog.
struct Stored {
    node: Arc<Node>,
    port: Port,
    peer: Option<PortKey>,
    groups: Vec<usize>,
    vfs: Vec<(usize, u32)>,
}

/// A topology rebuilt from the table, which can move on to a later one by reading only the changes.
pub(super) struct Replay {
    /// The sweeps of its first and its last rows.
    span: (u64, u64),
    ports: BTreeMap<PortKey, Stored>,
    pub current: Arc<Indexed>,
}

impl Replay {
    /// The topology of `sweep`, going on from `earlier` if that leads to it.
    pub fn to(
        earlier: Option<Replay>,
        layout: &Layout,
        date: Date,
        sweep: &SweepRow,
    ) -> Result<Replay> {
        let span = (sweep.anchors.whole_topology, sweep.anchors.topology);
        let (mut ports, mut newest, from) = match earlier {
            Some(same) if same.span == span => return Ok(same),
            Some(Replay {
                span: (whole, at),
                ports,
                ..
            }) if whole == span.0 && at < span.1 => (ports, at, at + 1),
            _ => (BTreeMap::new(), span.0, span.0),
        };
        let lacking = |what: &str| {
            let reason = format!("it lacks {what} of sweep {}", sweep.info.id);
            StoreError::damaged(&layout.day(Table::Topology, date), reason)
        };
        let catalog = Catalog::parse(&sweep.catalog).ok_or_else(|| lacking("the groups"))?;
        visit_parts(
            layout,
            Table::Topology,
            date,
            from..=span.1,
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
                    apply(&mut ports, &columns, &rows, &catalog)?;
                }
                Ok(())
            },
        )?;
        if newest != span.1 || ports.len() != sweep.ports {
            return Err(lacking("ports"));
        }
        Ok(Replay {
            span,
            current: Arc::new(Indexed::new(build(&ports, &catalog).into())),
            ports,
        })
    }
}

fn apply(
    ports: &mut BTreeMap<PortKey, Stored>,
    columns: &Columns<'_>,
    rows: &[usize],
    catalog: &Catalog,
) -> Result<()> {
    // Binds each name to a function from a row to that column's value.
    macro_rules! bind {
        ($array:ty: $($name:ident),*) => {$(
            let $name = columns.get::<$array>(stringify!($name))?;
            let $name = |row: usize| $name.is_valid(row).then(|| $name.value(row));
        )*};
    }
    bind!(UInt64Array: guid, peer_guid, port_guid, system_guid);
    bind!(UInt8Array: port, peer_port, lanes, best_lanes, lmc, word_bytes, port_count);
    bind!(Int64Array: lid, mtu, tick_bytes, vendor_id, device_id);
    bind!(StringArray: name, node_type, state, speed, best_speed);
    bind!(ListArray: groups, vfs, vf_vl_masks);
    bind!(BooleanArray: is_host);
    // Not every file of format 1 has these.
    let is_unresolved = columns.get::<BooleanArray>("is_unresolved").ok();
    let best_rate_seen = columns.get::<BooleanArray>("best_rate_seen").ok();
    let key = |guid: Option<u64>, port: Option<u8>| {
        Some(PortKey {
            guid: Guid(guid?),
            port: port?,
        })
    };
    let rate = |lanes: Option<u8>, speed: Option<&str>| {
        Some(Rate {
            lanes: lanes?,
            speed: Speed::from_name(speed?)?,
        })
    };
    let group_at: HashMap<&str, usize> =
        catalog.groups.iter().map(String::as_str).zip(0..).collect();
    let vf_at: HashMap<&str, usize> = catalog
        .vfs
        .iter()
        .map(|vf| vf.0.as_str())
        .zip(0..)
        .collect();
    let mut last_node = Arc::new(Node::default());
    for &row in rows {
        let Some(own) = key(guid(row), port(row)) else {
            continue;
        };
        if state(row) == Some(GONE) {
            ports.remove(&own);
            continue;
        }
        let node = Node {
            guid: own.guid,
            system_guid: Guid(system_guid(row).unwrap_or(0)),
            kind: node_type(row)
                .and_then(NodeType::from_name)
                .unwrap_or_default(),
            name: name(row).unwrap_or("").to_owned(),
            port_count: port_count(row).unwrap_or(0),
            vendor_id: vendor_id(row).unwrap_or(0) as u32,
            device_id: device_id(row).unwrap_or(0) as u16,
        };
        if *last_node != node {
            last_node = Arc::new(node);
        }
        let port = Port {
            node: 0,
            number: own.port,
            port_guid: Guid(port_guid(row).unwrap_or(0)),
            lid: lid(row).map(|lid| Lid(lid as u32)),
            lmc: lmc(row).unwrap_or(0),
            state: state(row)
                .and_then(PortState::from_name)
                .unwrap_or_default(),
            rate: rate(lanes(row), speed(row)),
            best_rate: rate(best_lanes(row), best_speed(row)),
            best_rate_seen: best_rate_seen
                .is_some_and(|column| column.is_valid(row) && column.value(row)),
            mtu: mtu(row).map(|bytes| bytes as u16),
            peer: None,
            is_host: is_host(row).unwrap_or(false),
            is_unresolved: is_unresolved.is_some_and(|column| column.value(row)),
            word_bytes: word_bytes(row).unwrap_or(0),
            tick_bytes: tick_bytes(row).map(|bytes| bytes as u32),
        };
        let (groups, vfs, masks) = (groups(row), vfs(row), vf_vl_masks(row));
        let [groups, vfs] = [&groups, &vfs].map(|list| {
            list.iter()
                .filter_map(|list| list.as_string_opt::<i32>())
                .flatten()
        });
        let masks = masks
            .iter()
            .filter_map(|list| list.as_primitive_opt::<Int64Type>())
            .flatten();
        let stored = Stored {
            node: Arc::clone(&last_node),
            port,
            peer: key(peer_guid(row), peer_port(row)),
            groups: groups
                .filter_map(|name| group_at.get(name?).copied())
                .collect(),
            vfs: vfs
                .zip(masks)
                .filter_map(|(name, mask)| Some((*vf_at.get(name?)?, mask.unwrap_or(0) as u32)))
                .collect(),
        };
        ports.insert(own, stored);
    }
    Ok(())
}

fn build(stored: &BTreeMap<PortKey, Stored>, catalog: &Catalog) -> Topology {
    let (keys, stored): (Vec<PortKey>, Vec<&Stored>) = stored.iter().unzip();
    let (mut nodes, mut ports) = (Vec::<Node>::new(), Vec::with_capacity(keys.len()));
    for each in &stored {
        if nodes.last().is_none_or(|node| node.guid != each.node.guid) {
            nodes.push(Node::clone(&each.node));
        }
        let peer = each
            .peer
            .and_then(|peer| keys.binary_search(&peer).ok())
            .map(|at| at as u32);
        ports.push(Port {
            node: nodes.len() as u32 - 1,
            peer,
            ..each.port
        });
    }
    let (topology, origins) = Topology::new(nodes, ports);
    let at = |row: usize| stored[origins[row] as usize];
    let group = |name: &str, member: &dyn Fn(usize) -> bool| Group {
        name: name.to_owned(),
        members: BooleanBuffer::collect_bool(keys.len(), member),
    };
    let groups = catalog
        .groups
        .iter()
        .zip(0..)
        .map(|(name, id)| group(name, &|row| at(row).groups.contains(&id)));
    let vfs = catalog
        .vfs
        .iter()
        .zip(0..)
        .map(|((name, pkey, lanes), id)| {
            let mask = |row: usize| at(row).vfs.iter().find(|vf| vf.0 == id).map(|vf| vf.1);
            let vl_masks =
                lanes.then(|| (0..keys.len()).map(|row| mask(row).unwrap_or(0)).collect());
            VirtualFabric {
                group: group(name, &|row| mask(row).is_some()),
                pkey: *pkey,
                vl_masks,
            }
        });
    topology.with_groups(groups.collect(), vfs.collect())
}
