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
        #[arg(long, value_name = "N|all", value_parser = endpoint_choice)]
        endpoint: Option<EndpointChoice>,
        /// An endpoint's name or IP address
        #[arg(long, value_name = "ADDRESS", conflicts_with = "endpoint")]
        source: Option<String>,
    },
}

#[derive(Clone, Copy)]
enum EndpointChoice {
    One(u32),
    All,
}

fn endpoint_choice(text: &str) -> Result<EndpointChoice, &'static str> {
    match text.parse() {
        Ok(index @ 1..) => Ok(EndpointChoice::One(index)),
        _ if text.eq_ignore_ascii_case("all") => Ok(EndpointChoice::All),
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
            endpoint: Some(EndpointChoice::One(index)),
            ..
        } => client.by_index(index)?,
        Query::Counters {
            endpoint: Some(EndpointChoice::All),
            ..
        } => {
            let (readings, left_out) = client.of_each_endpoint()?;
            for why in &left_out {
                tracing::warn!("{why}");
            }
            readings
        }
    };
    let mut table = Table::new(&readings);
    table
        .column("endpoint", |(endpoint, _, _)| *endpoint)
        .column("counter", |(_, counter, _)| counter.as_str())
        .column("value", |(_, _, value)| *value);
    render::print(&table.finish(), args.format)
}

fn endpoints(client: &mut Client, format: Format) -> Result<()> {
    let rows = Vec::from_iter((1u32..).zip(client.endpoints()?));
    let batch = Table::new(&rows)
        .column("endpoint", |(index, _)| *index)
        .column("guid", |(_, endpoint)| endpoint.guid)
        .column("port", |(_, endpoint)| endpoint.port)
        .column("pkey", |(_, endpoint)| format!("{:#06x}", endpoint.pkey))
        .column("provider", |(_, endpoint)| endpoint.provider.as_str())
        .column("addresses", |(_, endpoint)| endpoint.addresses.join(" "))
        .finish();
    render::print(&batch, format)
}
