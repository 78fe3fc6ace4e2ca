//! `madsweep pma` on Omni-Path, where one attribute has all of a port's counters.

use agent::query::{Client, Destination, Error, Peer};
use anyhow::{Result, anyhow, bail};
use mad_codec::opa::pma::{Block, Clear, Get, Ports, Values};
use mad_codec::opa::smp::{PortInfo, modifier};
use mad_codec::pma::ALL_PORTS;
use mad_codec::smp::{Route, attribute};
use mad_codec::{Counter, MAD_BYTES, NodeType};
use model::table::Table;

use super::Args;
use crate::render::{self, Format};

/// A port's counters, or those of one of its virtual lanes.
struct Row {
    port: u8,
    vl: Option<u8>,
    link_quality: Option<u8>,
    values: [Option<u64>; Counter::COUNT],
}

impl Row {
    fn new(port: u8, vl: Option<u8>, link_quality: Option<u8>, read: Values<'_>) -> Row {
        let mut values = [None; Counter::COUNT];
        for (counter, value) in read.iter() {
            values[counter.index()] = Some(value);
        }
        Row {
            port,
            vl,
            link_quality,
            values,
        }
    }
}

pub(super) fn run(
    client: &mut Client<'_>,
    args: &Args,
    to: Destination,
    ports: Vec<u8>,
    mask: Option<u32>,
) -> Result<()> {
    if let Some(optional) = args.optional.0 {
        bail!(
            "Omni-Path has no attribute for --{}; leave it out to see all that a port counts",
            optional.long
        );
    }
    let add_up = !args.loop_ports && (ports == [ALL_PORTS] || args.all_ports && ports.len() > 1);
    let ports = match ports[..] {
        [number @ (0 | ALL_PORTS)] => match client.node_info(Route::Lid(to.lid))? {
            node if node.node_type != NodeType::Switch => vec![node.local_port],
            node if number == ALL_PORTS => (0..=node.ports).collect(),
            _ => ports,
        },
        _ => ports,
    };
    if !args.reset_only {
        let mut rows = Vec::new();
        for &port in &ports {
            let read = read(client, to, port, args.vl_counters);
            rows.extend(
                read.map_err(|error| anyhow!("cannot read the counters of port {port}: {error}"))?,
            );
        }
        show(&if add_up { sums(rows) } else { rows }, to, args)?;
    }
    if args.reset_only || args.reset_after_read {
        super::check_shown()?;
        let mut mad = [0; MAD_BYTES];
        Clear {
            ports: Ports::from_iter(ports),
            counters: Clear::selected(mask.unwrap_or(u32::MAX)),
        }
        .encode(&mut mad);
        client
            .omni_path_pma(to, mad)
            .map_err(|error| anyhow!("cannot reset the counters: {error}"))?;
    }
    Ok(())
}

fn read(
    client: &mut Client<'_>,
    to: Destination,
    port: u8,
    with_vls: bool,
) -> Result<Vec<Row>, Error> {
    let route = Route::Lid(to.lid);
    let vl_mask = if with_vls {
        client
            .smp(
                route,
                attribute::PORT_INFO,
                modifier::port(port),
                PortInfo::decode,
            )?
            .vls()
    } else {
        0
    };
    let get = Get {
        block: Block::Status,
        ports: Ports::from_iter([port]),
        vl_mask,
    };
    let mut mad = [0; MAD_BYTES];
    get.encode(&mut mad);
    let reply = client.omni_path_pma(to, mad)?;
    let block = get
        .read(&reply)
        .and_then(|mut ports| ports.next())
        .ok_or(Error::Malformed(Peer::Pma(to)))?;
    let whole = Row::new(port, None, block.link_quality(), block.values());
    let lanes = block
        .lanes()
        .map(|(vl, values)| Row::new(port, Some(vl), None, values));
    Ok([whole].into_iter().chain(lanes).collect())
}

/// One row for the whole ports, and one for each virtual lane.
fn sums(mut rows: Vec<Row>) -> Vec<Row> {
    rows.sort_by_key(|row| row.vl);
    let sum = |rows: &[Row]| Row {
        port: ALL_PORTS,
        vl: rows[0].vl,
        link_quality: None,
        values: std::array::from_fn(|at| {
            rows.iter()
                .filter_map(|row| row.values[at])
                .reduce(u64::saturating_add)
        }),
    };
    rows.chunk_by(|a, b| a.vl == b.vl).map(sum).collect()
}

fn show(rows: &[Row], to: Destination, args: &Args) -> Result<()> {
    let mut table = Table::new(rows);
    table
        .column("lid", |_| to.lid)
        .column("port", |row| row.port);
    if args.vl_counters {
        table.column("vl", |row| row.vl);
    }
    table.column("link_quality", |row| row.link_quality);
    for counter in Block::Status.counters().iter() {
        table.column(counter.raw_name(), |row| row.values[counter.index()]);
    }
    render::print(&table.finish(), args.common.format.unwrap_or(Format::Table))
}
