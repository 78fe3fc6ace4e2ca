//! `madsweep pma -T`: PortExtendedSpeedsCounters, whose layout depends on the port's FEC mode.

use agent::query::{Client, Destination};
use anyhow::{Result, anyhow, ensure};
use mad_codec::fec::{FecMode, PortInfoExtended, counters};
use mad_codec::field::Field;
use mad_codec::header::method;
use mad_codec::link::Technology;
use mad_codec::pma::{self, ALL_PORTS, ClassPortInfo, attribute, capability};
use mad_codec::smp::{self, Route};
use model::table::Table;

use super::Args;
use super::infiniband::request;
use crate::commands::smp::dump::{Layout, Line, Style, line};
use crate::commands::smp::has_port_info_extended;
use crate::{Usage, render};

/// perfquery's labels, and where their counters are.
fn fields(is_reed_solomon: bool) -> Vec<(String, Field)> {
    let mut fields = vec![
        (
            "SyncHeaderErrorCounter".to_owned(),
            counters::SYNC_HEADER_ERRORS,
        ),
        ("UnknownBlockCounter".to_owned(), counters::UNKNOWN_BLOCKS),
    ];
    let mut add_lanes = |stem: &str, field: fn(u8) -> Field| {
        fields.extend((0..counters::LANES).map(|lane| (format!("{stem}Lane{lane}"), field(lane))));
    };
    if is_reed_solomon {
        add_lanes("FECCorrectableSymbolCtr", counters::corrected);
        fields.extend([
            (
                "PortFECCorrectableBlockCtr".to_owned(),
                counters::CORRECTED_BLOCKS,
            ),
            (
                "PortFECUncorrectableBlockCtr".to_owned(),
                counters::UNCORRECTABLE_BLOCKS,
            ),
            (
                "PortFECCorrectedSymbolCtr".to_owned(),
                counters::CORRECTED_SYMBOLS,
            ),
        ]);
    } else {
        add_lanes("ErrorDetectionCounter", counters::detected_errors);
        add_lanes("FECCorrectableBlockCtr", counters::corrected);
        add_lanes("FECUncorrectableBlockCtr", counters::uncorrectable_blocks);
    }
    fields
}

fn fec_mode(client: &mut Client<'_>, to: Destination, port: u8) -> Result<Option<FecMode>> {
    let class = client.pma(to, &[request(method::GET, attribute::CLASS_PORT_INFO, 0)])?;
    let class = ClassPortInfo::decode(&class[0]).unwrap_or_default();
    if class.capabilities & capability::RS_FEC_COUNTERS == 0 {
        return Ok(None);
    }
    let route = Route::Lid(to.lid);
    let node = client.node_info(route)?;
    if !has_port_info_extended(client, route, &node, port)? {
        return Ok(None);
    }
    let attribute = smp::attribute::PORT_INFO_EXTENDED;
    Ok(client
        .smp(route, attribute, port.into(), PortInfoExtended::decode)?
        .fec())
}

pub(super) fn run(
    client: &mut Client<'_>,
    args: &Args,
    to: Destination,
    ports: &[u8],
    mask: Option<u64>,
) -> Result<()> {
    ensure!(
        client.technology() == Technology::InfiniBand,
        "Omni-Path has no PortExtendedSpeedsCounters; leave out -T"
    );
    let &[port] = ports else {
        return Err(Usage("-T reads one port at a time; give one".to_owned()).into());
    };
    if port == ALL_PORTS {
        return Err(Usage(
            "-T cannot add up ports, whose FEC modes may differ; give one".to_owned(),
        )
        .into());
    }
    if !args.reset_only {
        show(client, args, to, port)?;
    }
    if args.reset_only || args.reset_after_read {
        super::check_shown()?;
        let mut mad = request(method::SET, attribute::EXTENDED_SPEEDS_COUNTERS, port);
        counters::COUNTER_SELECT.put(&mut mad[pma::DATA_OFFSET..], mask.unwrap_or(u64::MAX));
        let reset = client.pma(to, &[mad]);
        reset.map_err(|error| anyhow!("cannot reset the FEC counters of port {port}: {error}"))?;
    }
    Ok(())
}

fn show(client: &mut Client<'_>, args: &Args, to: Destination, port: u8) -> Result<()> {
    let mode = fec_mode(client, to, port)?;
    let mad = request(method::GET, attribute::EXTENDED_SPEEDS_COUNTERS, port);
    let read = client.pma(to, &[mad]);
    let readings =
        read.map_err(|error| anyhow!("cannot read the FEC counters of port {port}: {error}"))?;

    // perfquery does not know that the low-latency code is one of Reed and Solomon's. The text follows it,
    // for the scripts that read it, and the rows do not.
    let is_reed_solomon = match args.common.format {
        None => matches!(mode, Some(FecMode::Rs528 | FecMode::Rs544)),
        Some(_) => mode.is_some_and(FecMode::is_reed_solomon),
    };
    let fields = fields(is_reed_solomon);
    let counters: Vec<Line<'_>> = fields
        .iter()
        .map(|(label, at)| line(label, at.offset / 8, 0, at.bits, Style::Decimal))
        .collect();
    if let Some(format) = args.common.format {
        let mut table = Table::new(&readings);
        table
            .column("lid", |_| to.lid)
            .column("port", |_| port)
            .column("fec", |_| mode.map(FecMode::name));
        Layout::attribute(&counters).columns(&mut table);
        return render::print(&table.finish(), format);
    }
    let selects = [
        line("PortSelect", 1, 0, 8, Style::Decimal),
        line("CounterSelect", 8, 0, 64, Style::Hex),
    ];
    let lines = [&selects[..], &counters].concat();
    let layout = if is_reed_solomon {
        " with RS-FEC Active"
    } else {
        ""
    };
    render::out(format_args!(
        "# PortExtendedSpeedsCounters{layout} counters: Lid {} port {port}\n{}",
        to.lid,
        Layout::attribute(&lines).text(&readings[0])
    ))
}
