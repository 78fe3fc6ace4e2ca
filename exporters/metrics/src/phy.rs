//! The physical layer: the worst links and each switch's health at any size, and each port's own series.

use analyzers::phy::Latest;
use mad_codec::NodeType;
use model::LiveImage;
use model::tables::phy::{DeviceRow, ModuleRow, PhyRow};

use super::series::{self, Series};
use super::sink::port_attributes;
use super::{Sink, unix_nanos};

const STAGE: &str = "madsweep.ber.stage";
const WORST_LINKS: usize = 10;

type Reading<Row> = fn(&Row) -> Option<f64>;

const STAGES: [(&str, Reading<PhyRow>); 3] = [
    ("raw", |row| row.raw_ber),
    ("effective", |row| row.effective_ber),
    ("symbol", |row| row.symbol_ber),
];
const OF_SWITCHES: [(&Series, Reading<DeviceRow>); 3] = [
    (series::SWITCH_TEMPERATURE, |row| row.temperature_c),
    (series::SWITCH_TEMPERATURE_LIMIT, |row| {
        row.temperature_high_c
    }),
    (series::SWITCH_FAULTY_FANS, |row| {
        row.faulty_fans().map(f64::from)
    }),
];
const OF_MODULES: [(&Series, Reading<ModuleRow>); 2] = [
    (series::MODULE_TEMPERATURE, |row| row.temperature_c),
    (series::MODULE_RX_POWER, |row| {
        row.rx_power_dbm.iter().copied().reduce(f64::min)
    }),
];

/// The port's reading, if its link is up.
fn reading<'a>(latest: &'a Latest, image: &LiveImage, row: usize) -> Option<&'a PhyRow> {
    let is_up = image.topology.ports()[row].state.is_linked();
    latest
        .port(image.topology.keys()[row], image.info.started)
        .filter(|_| is_up)
}

pub(super) fn write_fabric<S: Sink>(latest: &Latest, image: &LiveImage, sink: &mut S) {
    if latest.period().is_none() {
        return;
    }
    let topology = &image.topology;
    let time = unix_nanos(image);
    let mut read = Vec::new();
    let mut unread = 0;
    for (row, port) in topology.ports().iter().enumerate() {
        match reading(latest, image, row).filter(|reading| reading.bits.is_some()) {
            Some(reading) => read.push((row, reading)),
            None => unread += u32::from(port.number != 0 && port.state.is_linked()),
        }
    }
    sink.begin(series::PHY_UNREAD);
    sink.gauge([&[], &[]], time, unread.into());

    sink.begin(series::LINK_BER);
    for (stage, ber) in STAGES {
        let with_errors = |&(row, reading): &(usize, &PhyRow)| {
            Some((ber(reading).filter(|&ber| ber > 0.0)?, row))
        };
        let mut worst: Vec<(f64, usize)> = read.iter().filter_map(with_errors).collect();
        if worst.len() > WORST_LINKS {
            worst.select_nth_unstable_by(WORST_LINKS, |a, b| b.0.total_cmp(&a.0));
            worst.truncate(WORST_LINKS);
        }
        let own = S::attributes(&[(STAGE, stage)]);
        for (ber, row) in worst {
            let mut port = Vec::new();
            for (key, value) in port_attributes(topology, row) {
                S::attribute(&mut port, key, &value);
            }
            sink.gauge([&port, &own], time, ber);
        }
    }

    let mut switches = Vec::new();
    for node in topology
        .nodes()
        .iter()
        .filter(|node| node.kind == NodeType::Switch)
    {
        if let Some(row) = latest.device(node.guid, image.info.started) {
            let id = node.guid.to_string();
            switches.push((
                S::attributes(&[("hw.id", &id), ("hw.name", &node.name)]),
                row,
            ));
        }
    }
    for (series, level) in OF_SWITCHES {
        sink.begin(series);
        for (attributes, row) in &switches {
            sink.gauge([attributes, &[]], time, level(row).unwrap_or(f64::NAN));
        }
    }
}

/// `rows` are the ports that have series, and `attributes` theirs.
pub(super) fn write_ports<S: Sink>(
    latest: &Latest,
    image: &LiveImage,
    rows: &[usize],
    attributes: &[Box<[u8]>],
    sink: &mut S,
) {
    let time = unix_nanos(image);
    let ports = || rows.iter().copied().zip(attributes);
    let readings: Vec<_> = ports()
        .filter_map(|(row, port)| Some((reading(latest, image, row)?, port)))
        .collect();
    sink.begin(series::PORT_BER);
    for (stage, ber) in STAGES {
        let own = S::attributes(&[(STAGE, stage)]);
        for (reading, port) in &readings {
            sink.gauge([port, &own], time, ber(reading).unwrap_or(f64::NAN));
        }
    }
    sink.begin(series::PORT_MARGIN);
    for (reading, port) in &readings {
        sink.gauge(
            [port, &[]],
            time,
            reading.margin().map_or(f64::NAN, f64::from),
        );
    }
    for (series, level) in OF_MODULES {
        sink.begin(series);
        for (row, port) in ports() {
            let module = latest.module(image.topology.keys()[row], image.info.started);
            sink.gauge(
                [port, &[]],
                time,
                module.and_then(level).unwrap_or(f64::NAN),
            );
        }
    }
}
