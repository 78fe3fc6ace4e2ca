//! `madsweep acm`: ibacm's endpoints and counters.

use std::path::PathBuf;

use agent::query::acm::{Client, Server};
use anyhow::Result;
use model::table::Table;

use crate::render::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    query: Query,
    /// ibacm's unix socket [default: the socket or port that it announces in /run]
    #[arg(long, global = true, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// ibacm's TCP port on the loopback interface
    #[arg(long, global = true, conflicts_with = "socket")]
    port: Option<u16>,
    /// How to print the rows
    #[arg(long, global = true, ignore_case = true, value_enum, default_value_t)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Query {
    /// List the endpoints: one for each partition of each active port
    Endpoints,
    /// Show the counters of the whole service, or of its endpoints
    Counters {
        /// An endpoint's index, from 1, or all
        #[arg(long, value_name = "N|all", value_parser = which)]
        endpoint: Option<Which>,
        /// An endpoint's name or IP address
        #[arg(long, value_name = "ADDRESS", conflicts_with = "endpoint")]
        source: Option<String>,
    },
}

#[derive(Clone, Copy)]
enum Which {
    One(u32),
    All,
}

fn which(text: &str) -> Result<Which, &'static str> {
    match text.parse() {
        Ok(index @ 1..) => Ok(Which::One(index)),
        _ if text.eq_ignore_ascii_case("all") => Ok(Which::All),
        _ => Err("write an index from 1, or all"),
    }
}

pub fn run(args: Args) -> Result<()> {
    let server = args
        .socket
        .map(Server::Socket)
        .or(args.port.map(Server::Port))
        .unwrap_or_default();
    let mut client = Client::connect(&server)?;
    let readings = match args.query {
        Query::Endpoints => return endpoints(&mut client, args.format),
        Query::Counters {
            source: Some(address),
            ..
        } => client.by_source(&address)?,
        Query::Counters { endpoint: None, .. } => client.totals()?,
        Query::Counters {
            endpoint: Some(Which::One(index)),
            ..
        } => client.by_index(index)?,
        Query::Counters {
            endpoint: Some(Which::All),
            ..
        } => {
            let (readings, left_out) = client.of_each_endpoint()?;
            left_out.iter().for_each(|why| tracing::warn!("{why}"));
            readings
        }
    };
    let mut table = Table::new(&readings);
    table
        .column("endpoint", |row| row.0)
        .column("counter", |row| row.1.as_str())
        .column("value", |row| row.2);
    render::print(&table.finish(), args.format)
}

fn endpoints(client: &mut Client, format: Format) -> Result<()> {
    let rows = Vec::from_iter((1u32..).zip(client.endpoints()?));
    let batch = Table::new(&rows)
        .column("endpoint", |row| row.0)
        .column("guid", |row| row.1.guid)
        .column("port", |row| row.1.port)
        .column("pkey", |row| format!("{:#06x}", row.1.pkey))
        .column("provider", |row| row.1.provider.as_str())
        .column("addresses", |row| row.1.addresses.join(" "))
        .finish();
    render::print(&batch, format)
}
