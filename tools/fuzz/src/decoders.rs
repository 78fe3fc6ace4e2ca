//! Every decoder of the codec, and what is derived from its result.

use std::hint::black_box;

use mad_codec::header::Header;
use mad_codec::smp::{self, MellanoxPortInfo, NodeInfo, PortInfo, SmInfo, SwitchInfo};
use mad_codec::{Counter, CounterSet, acm, fec, link, opa, pma, sa, vendor};

pub fn decode(bytes: &[u8]) {
    if let Some(header) = Header::decode(bytes) {
        black_box((
            header.is_response(),
            header.outcome().to_string(),
            sa::refusal(header.status),
        ));
    }
    subnet_management(smp::data(bytes).unwrap_or(bytes));
    performance(bytes);
    physical_layer(bytes);
    omni_path(bytes);
    administration(&sa::Table(bytes.to_vec()));
    if let Some(header) = acm::Header::decode(bytes) {
        let body = &bytes[acm::Header::BYTES..];
        black_box((acm::counters(&header, body), acm::Endpoint::decode(body)));
    }
}

fn subnet_management(data: &[u8]) {
    black_box((
        smp::description(data),
        NodeInfo::decode(data).map(|node| node.may_run_fdr10()),
    ));
    black_box((
        SwitchInfo::decode(data),
        SmInfo::decode(data),
        MellanoxPortInfo::decode(data),
    ));
    if let Some(port) = PortInfo::decode(data) {
        black_box(
            port.rate(&port)
                .map(|rate| (rate.bytes_per_second(), rate.to_string())),
        );
        black_box((
            port.enabled_speeds(&port),
            link::mtu_bytes(port.neighbor_mtu),
        ));
    }
}

fn performance(mad: &[u8]) {
    let Some(data) = pma::data(mad) else { return };
    for block in pma::Block::ALL {
        let mut values = [0; Counter::COUNT];
        block.decode(data, CounterSet::ALL, &mut values);
        black_box((
            values,
            block.selected(data),
            pma::ClassPortInfo::decode(data).map(|info| info.valid(block)),
        ));
    }
}

fn physical_layer(mad: &[u8]) {
    black_box(
        smp::data(mad)
            .and_then(fec::PortInfoExtended::decode)
            .map(|info| info.fec()),
    );
    for is_reed_solomon in [false, true] {
        black_box(pma::data(mad).map(|data| fec::FecCounts::decode(data, is_reed_solomon, mad[0])));
    }
    black_box(mad.get(vendor::DATA).map(vendor::GeneralInfo::decode));
    let register = mad.get(vendor::REGISTER).unwrap_or(mad);
    black_box((
        vendor::LaneMap::decode(register),
        vendor::Histogram::decode(register),
        vendor::HistogramBins::decode(register),
        vendor::Chassis::decode(register),
        [false, true].map(|in_microwatts| vendor::Module::decode(register, in_microwatts)),
        vendor::LinkDown::decode(register).map(|down| down.cause()),
        vendor::Operation::decode(register).map(|page| (page.mode(), page.retransmits())),
        vendor::Temperature::decode(register)
            .map(|reading| (reading.celsius(), reading.limit_celsius())),
    ));
}

fn omni_path(bytes: &[u8]) {
    // Its attributes are long, and few inputs are.
    let mad = [bytes, &[0; opa::MAD_BYTES]].concat();
    for mad in [bytes, &mad[..opa::MAD_BYTES]] {
        let data = opa::smp::data(mad).unwrap_or(mad);
        black_box((
            opa::smp::NodeInfo::decode(data),
            opa::smp::SwitchInfo::decode(data),
        ));
        black_box((
            opa::smp::SmInfo::decode(data).map(SmInfo::from),
            opa::pma::ClassPortInfo::decode(data),
        ));
        black_box(
            opa::smp::PortInfo::decode(data)
                .map(|port| (port.rate(), port.transmit_lanes(), port.vls())),
        );
        black_box((
            opa::smp::Map::decode_all(data)
                .next()
                .map(|map| map.image(u32::MAX)),
            opa::pma::Clear::decode(mad),
        ));
        // A reply is read only if it echoes the request, so the request is taken from it.
        for port in opa::pma::Get::decode(mad)
            .and_then(|get| get.read(mad))
            .into_iter()
            .flatten()
        {
            black_box((port.number(), port.link_quality(), port.error_summary()));
            let lanes = port.lanes().map(|(_, values)| values);
            for value in lanes
                .chain([port.values()])
                .flat_map(|values| values.iter())
            {
                _ = black_box(value);
            }
        }
    }
}

fn administration(table: &sa::Table) {
    black_box((
        table.may_be_cut_short(),
        table.decode::<sa::NodeRecord>(),
        table.decode::<sa::LinkRecord>(),
    ));
    black_box((
        table.decode::<sa::PortInfoRecord>(),
        table.decode::<sa::SwitchInfoRecord>(),
    ));
    black_box((
        table.decode::<sa::SmInfoRecord>(),
        table.decode::<sa::PathRecord>(),
    ));
}
