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

/// The values of an export, NaN where unknown.
#[derive(Default)]
pub(super) struct Levels {
    /// The ports with a link and no reading. `None` if the agent reads no link quality.
    unread: Option<u32>,
    /// For each stage, the highest BERs and their rows.
    worst: [Vec<(f64, usize)>; STAGES.len()],
    /// Each with its position among the nodes.
    switches: Vec<(usize, [f64; OF_SWITCHES.len()])>,
    /// For each port that has series.
    ports: Vec<PortLevels>,
}

struct PortLevels {
    bers: [f64; STAGES.len()],
    margin: f64,
    module: [f64; OF_MODULES.len()],
}

impl Levels {
    /// `rows` are the ports that have series.
    pub fn of(latest: &Latest, image: &LiveImage, rows: &[usize]) -> Levels {
        let topology = &image.topology;
        let now = image.info.started;
        let of_port = |&row: &usize| {
            let reading = reading(latest, image, row);
            let module = latest.module(topology.keys()[row], now);
            PortLevels {
                bers: STAGES.map(|(_, ber)| reading.and_then(ber).unwrap_or(f64::NAN)),
                margin: reading.and_then(PhyRow::margin).map_or(f64::NAN, f64::from),
                module: OF_MODULES.map(|(_, level)| module.and_then(level).unwrap_or(f64::NAN)),
            }
        };
        let mut levels = Levels {
            ports: rows.iter().map(of_port).collect(),
            ..Levels::default()
        };
        if latest.period().is_none() {
            return levels;
        }

        let mut read = Vec::new();
        let mut unread = 0;
        for (row, port) in topology.ports().iter().enumerate() {
            match reading(latest, image, row).filter(|reading| reading.bits.is_some()) {
                Some(reading) => read.push((row, reading)),
                None => unread += u32::from(port.number != 0 && port.state.is_linked()),
            }
        }
        levels.unread = Some(unread);
        levels.worst = STAGES.map(|(_, ber)| {
            let with_errors = |&(row, reading): &(usize, &PhyRow)| {
                Some((ber(reading).filter(|&ber| ber > 0.0)?, row))
            };
            let mut worst: Vec<(f64, usize)> = read.iter().filter_map(with_errors).collect();
            if worst.len() > WORST_LINKS {
                worst.select_nth_unstable_by(WORST_LINKS, |a, b| b.0.total_cmp(&a.0));
                worst.truncate(WORST_LINKS);
            }
            worst
        });
        for (position, node) in topology.nodes().iter().enumerate() {
            if node.kind == NodeType::Switch
                && let Some(row) = latest.device(node.guid, now)
            {
                let values = OF_SWITCHES.map(|(_, level)| level(row).unwrap_or(f64::NAN));
                levels.switches.push((position, values));
            }
        }
        levels
    }

    pub fn write_fabric<S: Sink>(&self, image: &LiveImage, sink: &mut S) {
        let topology = &image.topology;
        let time = unix_nanos(image);
        sink.begin(series::PHY_UNREAD);
        sink.gauge([&[], &[]], time, self.unread.map_or(f64::NAN, f64::from));

        sink.begin(series::LINK_BER);
        for ((stage, _), worst) in STAGES.iter().zip(&self.worst) {
            let own = S::attributes(&[(STAGE, stage)]);
            for &(ber, row) in worst {
                let mut port = Vec::new();
                for (key, value) in port_attributes(topology, row) {
                    S::attribute(&mut port, key, &value);
                }
                sink.gauge([&port, &own], time, ber);
            }
        }

        let attributes = Vec::from_iter(self.switches.iter().map(|&(position, _)| {
            let node = &topology.nodes()[position];
            S::attributes(&[("hw.id", &node.guid.to_string()), ("hw.name", &node.name)])
        }));
        for (at, (series, _)) in OF_SWITCHES.into_iter().enumerate() {
            sink.begin(series);
            for (attributes, (_, values)) in attributes.iter().zip(&self.switches) {
                sink.gauge([attributes, &[]], time, values[at]);
            }
        }
    }

    /// `attributes` are those of the ports that have series.
    pub fn write_ports<S: Sink>(&self, image: &LiveImage, attributes: &[Box<[u8]>], sink: &mut S) {
        let time = unix_nanos(image);
        let write = |sink: &mut S, own: &[u8], value: &dyn Fn(&PortLevels) -> f64| {
            for (levels, port) in self.ports.iter().zip(attributes) {
                sink.gauge([port, own], time, value(levels));
            }
        };
        sink.begin(series::PORT_BER);
        for (at, (stage, _)) in STAGES.into_iter().enumerate() {
            write(sink, &S::attributes(&[(STAGE, stage)]), &|of| of.bers[at]);
        }
        sink.begin(series::PORT_MARGIN);
        write(sink, &[], &|of| of.margin);
        for (at, (series, _)) in OF_MODULES.into_iter().enumerate() {
            sink.begin(series);
            write(sink, &[], &|of| of.module[at]);
        }
    }
}
