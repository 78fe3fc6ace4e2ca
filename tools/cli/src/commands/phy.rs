//! `madsweep phy` and `madsweep inventory`.

use anyhow::Result;
use arrow::array::{Array, RecordBatch};

use crate::render::{self, Format};
use crate::source::{self, Ask, FormatArg, SourceArgs};

/// What a table shows of each answer. JSON and CSV have every column.
const LINK_COLUMNS: &str = "name port peer_name peer_port status fec raw_ber effective_ber symbol_ber margin \
                            worst_lane down_cause";
const DEVICE_COLUMNS: &str = "guid name model firmware psid serial temperature_c faulty_fans";
const CABLE_COLUMNS: &str = "name port peer_name kind vendor part serial length_m temperature_c rx_power_dbm \
                             previous_serial";

#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    at: source::AtArg,
    /// The start of a span: an id, an age (15m) or a time. BERs are then over all of it [default: the last reading]
    #[arg(
        long,
        value_name = "WHEN",
        allow_hyphen_values = true,
        conflicts_with = "at"
    )]
    since: Option<model::At>,
    /// The end of the span [default: the newest sweep]
    #[arg(
        long,
        value_name = "WHEN",
        allow_hyphen_values = true,
        conflicts_with = "at"
    )]
    until: Option<model::At>,
    /// Keep to these hosts, as in 'cn[001-064]'
    #[arg(long, value_name = "LIST")]
    hosts: Option<String>,
    /// Keep to this node
    #[arg(long, value_name = "GUID")]
    guid: Option<String>,
    /// The most rows to print
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    format: FormatArg,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// With --guid, keep to this port
    #[arg(long, value_name = "N", requires = "guid")]
    port: Option<u8>,
}

#[derive(clap::Args)]
pub struct InventoryArgs {
    #[command(subcommand)]
    what: Inventory,
}

#[derive(clap::Subcommand)]
enum Inventory {
    /// Each node's model, firmware, temperature and fans
    Devices(Common),
    /// Each port's cable or optical module
    Cables(Args),
}

pub fn run(args: Args) -> Result<()> {
    show(
        Ask::new("phy").optional("port", args.port),
        args.common,
        LINK_COLUMNS,
    )
}

pub fn inventory(args: InventoryArgs) -> Result<()> {
    match args.what {
        Inventory::Devices(common) => show(Ask::new("inventory/devices"), common, DEVICE_COLUMNS),
        Inventory::Cables(args) => {
            let ask = Ask::new("inventory/cables").optional("port", args.port);
            show(ask, args.common, CABLE_COLUMNS)
        }
    }
}

fn show(ask: Ask, args: Common, columns: &str) -> Result<()> {
    let request = ask
        .at(&args.at)
        .optional("since", args.since)
        .optional("until", args.until)
        .optional("hosts", args.hosts)
        .optional("guid", args.guid)
        .optional("limit", args.limit)
        .request()?;
    let answer = source::answer(&args.source.open()?, &request)?;
    match args.format.format {
        // One row is shown whole, on its side.
        Format::Table if answer.num_rows() != 1 => {
            render::print(&narrowed(&answer, columns)?, Format::Table)
        }
        format => render::print(&answer, format),
    }
}

/// Those of `columns` that any row has a value in.
fn narrowed(answer: &RecordBatch, columns: &str) -> Result<RecordBatch> {
    let places = columns
        .split(' ')
        .filter_map(|name| answer.schema_ref().index_of(name).ok());
    let is_filled = |&place: &usize| answer.column(place).null_count() < answer.num_rows().max(1);
    Ok(answer.project(&places.filter(is_filled).collect::<Vec<_>>())?)
}
