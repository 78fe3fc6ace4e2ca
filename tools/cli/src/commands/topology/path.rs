//! `madsweep topology path`.

use agent::SECOND;
use agent::query::Client;
use agent::sweep::Link;
use analyzers::topology::path::Endpoints;
use anyhow::Result;
use arrow::array::RecordBatch;
use mad_codec::Lid;
use mad_codec::link::Technology;
use mad_codec::smp::{Route, attribute};
use model::{Topology, notes};

use crate::fabric::FabricSpec;
use crate::live::{Live, OriginArgs};
use crate::source::{self, Ask, FormatArg, failure};

/// The LIDs in one block of a linear forwarding table.
const BLOCK_LIDS: u32 = 64;
/// The device ids of Switch-IB, Switch-IB 2, and Quantum to Quantum-3.
const ADAPTIVE_MODELS: [u16; 5] = [0xcb20, 0xcf08, 0xd2f0, 0xd2f2, 0xd2f4];

#[derive(clap::Args)]
pub struct Args {
    /// Where the packets start: a host, an adapter's name, a GUID or a LID
    from: String,
    /// Where they go
    to: String,
    /// The switches route adaptively, so show all shortest paths in place of what their tables say
    #[arg(long)]
    adaptive: bool,
    #[command(flatten)]
    format: FormatArg,
    #[command(flatten)]
    origin: OriginArgs,
}

pub fn run(args: Args) -> Result<()> {
    let hops = match args.origin.history()? {
        Some(source) => {
            let ask = Ask::new("topology/path").at(&args.origin.at);
            source::answer(
                &source,
                &ask.with("from", &args.from)
                    .with("to", &args.to)
                    .request()?,
            )?
        }
        None => trace(&args)?,
    };
    super::print(&hops, args.format.format)
}

/// Sweeps twice for the counters, and then asks each switch on the way for one block of its table.
fn trace(args: &Args) -> Result<RecordBatch> {
    let Live {
        mut sweeper,
        mut transport,
        limits,
        ..
    } = args
        .origin
        .discover(args.origin.labels()?, |settings| settings.interval = SECOND)?;
    let mut link = Link {
        transport: transport.as_mut(),
        go_on: &mut |_| true,
    };
    let second_sweep = link.transport.now() + SECOND;
    sweeper.sweep(&mut link, 1)?;
    sweeper.idle(&mut link, second_sweep)?;
    let image = sweeper.sweep(&mut link, 2)?.into_image();

    let endpoints =
        Endpoints::find(&image, &args.from, &args.to).map_err(|error| failure(error.into()))?;
    if let Some(FabricSpec::Sim(_)) = args.origin.fabric.fabric {
        let hops = endpoints.shortest("a simulated fabric has no forwarding tables");
        let note = "the load, the wait and the errors are simulated too";
        return Ok(notes::add(hops, [note.to_owned()]));
    }
    if args.adaptive {
        return Ok(endpoints.shortest("the routing is adaptive"));
    }
    if transport.port().technology == Technology::OmniPath {
        return Ok(endpoints.shortest("Omni-Path's forwarding tables are not read"));
    }
    let mut keys = args.origin.discovery.keys.read()?;
    let ports = image.topology.ports().iter();
    keys.lids = ports
        .filter_map(|port| Some((port.lid?, port.port_guid)))
        .collect();
    let mut client = Client::new(transport.as_mut(), limits, 0);
    client.use_keys(keys.into());
    let mut can_adapt = false;
    let hops = endpoints.follow(|row, lid| {
        let port = out_port(&mut client, &image.topology, row, lid);
        let model = image.topology.node_of(row).device_id;
        can_adapt = port.is_ok() && (can_adapt || ADAPTIVE_MODELS.contains(&model));
        port
    });
    let note = "these switches can route adaptively, and if the subnet manager has them do so, packets \
                also take other ways; --adaptive shows those";
    Ok(notes::add(hops, can_adapt.then(|| note.to_owned())))
}

/// The port by which the switch of `row` sends to `lid`, or why that does not tell the way.
fn out_port(
    client: &mut Client<'_>,
    topology: &Topology,
    row: usize,
    lid: Lid,
) -> Result<u8, String> {
    let name = topology.node_of(row).name.trim();
    let switch = topology.ports()[row]
        .lid
        .ok_or_else(|| format!("{name} has no LID"))?;
    let entry = |block: &[u8]| block.get((lid.0 % BLOCK_LIDS) as usize).copied();
    client
        .smp(
            Route::Lid(switch),
            attribute::LINEAR_FORWARDING,
            lid.0 / BLOCK_LIDS,
            entry,
        )
        .map_err(|error| format!("the forwarding table of {name} could not be read ({error})"))
}
