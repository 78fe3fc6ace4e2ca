//! Each port's running totals, and its series.
//!
//! A total is the sum of the port's deltas since its series began. It does not follow the hardware's
//! counter down at a clear or a reboot, so its start time holds and nothing already counted is lost.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use analyzers::phy::Latest;
use arrow::array::Array;
use mad_codec::link::{PortState, Rate};
use mad_codec::{Counter, Gauge, NodeType};
use model::{LiveImage, PortKey, Status, Topology};

use super::series::{self, Series};
use super::sink::port_attributes;
use super::{Point, PortSeries, Sink, Value, has_moved, unix_nanos};

/// Beyond this, a series for each port is more than most collectors can take.
const MOST_PORTS_BY_DEFAULT: usize = 20_000;

#[derive(Clone)]
pub(super) struct Totals {
    wanted: PortSeries,
    layout: Arc<Layout>,
    /// The time of the first image.
    since: Option<u64>,
    /// For each exported port, when its totals were 0; `None` until it has been read.
    starts: Arc<Vec<Option<u64>>>,
    /// By counter, then exported port. Empty for a counter that has never moved.
    columns: [Arc<Vec<i64>>; Counter::COUNT],
}

/// The exported ports of one topology.
#[derive(Default)]
struct Layout {
    topology: Arc<Topology>,
    rows: Vec<usize>,
    /// By encoding, made by the first reader that needs them.
    attributes: [OnceLock<Vec<Box<[u8]>>>; 2],
}

impl Totals {
    pub fn new(wanted: PortSeries) -> Totals {
        let columns = std::array::from_fn(|_| Arc::default());
        Totals {
            wanted,
            layout: Arc::default(),
            since: None,
            starts: Arc::default(),
            columns,
        }
    }

    /// The ports of the latest topology that have no series.
    pub fn omitted(&self) -> usize {
        self.layout.topology.len() - self.layout.rows.len()
    }

    pub fn add(&mut self, image: &LiveImage) {
        let now = unix_nanos(image);
        let samples = &image.samples;
        self.since.get_or_insert(now);
        if !Arc::ptr_eq(&image.topology, &self.layout.topology) {
            self.rearrange(&image.topology);
        }
        let rows = &self.layout.rows;
        if rows.is_empty() {
            return;
        }
        for (start, &row) in Arc::make_mut(&mut self.starts).iter_mut().zip(rows) {
            if start.is_none() && samples.status[row] == Status::Ok {
                // A port that was read under another name begins with the interval since then.
                let interval = (samples.interval_us.value(row) as u64).saturating_mul(1000);
                *start = Some(now.saturating_sub(interval));
            }
        }
        for (column, deltas) in self.columns.iter_mut().zip(&samples.deltas) {
            if has_moved(deltas) {
                let totals = Arc::make_mut(column);
                let deltas = deltas.values();
                totals.resize(rows.len(), 0);
                for (sum, &row) in totals.iter_mut().zip(rows) {
                    *sum = sum.saturating_add(deltas[row]);
                }
            }
        }
    }

    /// Moves the totals to another topology. A port whose attributes differ there is a new series to
    /// every receiver, so it starts from 0.
    fn rearrange(&mut self, topology: &Arc<Topology>) {
        let fits = topology.len() <= MOST_PORTS_BY_DEFAULT;
        let did_fit = self.layout.topology.len() <= MOST_PORTS_BY_DEFAULT;
        if self.wanted == PortSeries::BySize && fits != did_fit {
            let outcome = if fits {
                "each has series of its own again"
            } else {
                "none has series of its own"
            };
            tracing::info!(
                "the fabric has {} ports, so {outcome}; --otlp-ports overrides the limit of {MOST_PORTS_BY_DEFAULT}",
                topology.len()
            );
        }
        let exported = |&row: &usize| match self.wanted {
            PortSeries::BySize => fits,
            PortSeries::All => true,
            PortSeries::Adapters => topology.node_of(row).kind == NodeType::Adapter,
            PortSeries::None => false,
        };
        let rows: Vec<usize> = (0..topology.len()).filter(exported).collect();
        let old = &self.layout;
        let positions: HashMap<PortKey, usize> = old
            .rows
            .iter()
            .map(|&row| old.topology.keys()[row])
            .zip(0..)
            .collect();
        let source = |&row: &usize| {
            let &at = positions.get(&topology.keys()[row])?;
            (naming(&old.topology, old.rows[at]) == naming(topology, row)).then_some(at)
        };
        let sources: Vec<Option<usize>> = rows.iter().map(source).collect();
        self.starts = Arc::new(sources.iter().map(|&at| self.starts[at?]).collect());
        for column in self.columns.iter_mut().filter(|column| !column.is_empty()) {
            *column = Arc::new(
                sources
                    .iter()
                    .map(|at| at.map_or(0, |at| column[at]))
                    .collect(),
            );
        }
        self.layout = Arc::new(Layout {
            topology: Arc::clone(topology),
            rows,
            ..Layout::default()
        });
    }

    pub fn write_phy<S: Sink>(&self, latest: &Latest, image: &LiveImage, sink: &mut S) {
        let Layout {
            topology,
            rows,
            attributes,
        } = &*self.layout;
        let attributes =
            attributes[S::ENCODING as usize].get_or_init(|| encode::<S>(topology, rows));
        super::phy::write_ports(latest, image, rows, attributes, sink);
    }

    pub fn write<S: Sink>(&self, image: &LiveImage, sink: &mut S) {
        let Layout {
            topology,
            rows,
            attributes,
        } = &*self.layout;
        if rows.is_empty() {
            return;
        }
        let attributes =
            attributes[S::ENCODING as usize].get_or_init(|| encode::<S>(topology, rows));
        self.write_counters(image, attributes, sink);

        let time = unix_nanos(image);
        let status = &image.samples.status;
        let start = self.since.unwrap_or(time).min(time);
        let mut levels = |series: &'static Series, level: &dyn Fn(usize) -> Option<i64>| {
            sink.begin(series);
            for (&row, port) in rows.iter().zip(attributes) {
                if let Some(level) = level(row) {
                    sink.point(Point {
                        attributes: [port, &[]],
                        start,
                        time,
                        value: Value::Int(level),
                    });
                }
            }
        };
        let linked =
            |row: usize| Some(&topology.ports()[row]).filter(|_| status[row] != Status::Down);
        let bytes = |rate: Rate| rate.bytes_per_second() as i64;
        levels(series::UP, &|row| {
            Some(
                linked(row)
                    .is_some_and(|port| port.state == PortState::Active)
                    .into(),
            )
        });
        levels(series::LIMIT, &|row| linked(row)?.rate.map(bytes));
        levels(series::ENABLED, &|row| linked(row)?.best_rate.map(bytes));
        levels(series::RESPONDING, &|row| match status[row] {
            Status::Ok => Some(1),
            Status::NoResponse => Some(0),
            Status::Skipped | Status::Down => None,
        });

        sink.begin(series::UTILIZATION);
        let per_mille = image.scores().utilization();
        for (&row, port) in rows.iter().zip(attributes) {
            sink.gauge([port, &[]], time, per_mille[row] / 1e3);
        }

        for gauge in Gauge::ALL {
            let column = &image.samples.gauges[gauge as usize];
            sink.begin(series::of_gauge(gauge));
            for (&row, port) in rows
                .iter()
                .zip(attributes)
                .filter(|(row, _)| column.is_valid(**row))
            {
                sink.gauge([port, &[]], time, column.value(row).into());
            }
        }
    }

    fn write_counters<S: Sink>(&self, image: &LiveImage, attributes: &[Box<[u8]>], sink: &mut S) {
        let time = unix_nanos(image);
        for &series in series::ALL {
            sink.begin(series);
            for (counter, attribute) in series::counters_in(series) {
                let own = if series == series::ERRORS {
                    S::attributes(&[attribute, ("hw.type", "network")])
                } else {
                    S::attributes(&[attribute])
                };
                let totals = &self.columns[counter.index()];
                for (at, &row) in self.layout.rows.iter().enumerate() {
                    if let (true, Some(start)) = (is_counting(image, row, counter), self.starts[at])
                    {
                        sink.point(Point {
                            attributes: [&attributes[at], &own],
                            // The wall clock may have been set back.
                            start: start.min(time),
                            time,
                            value: Value::Int(totals.get(at).copied().unwrap_or(0)),
                        });
                    }
                }
            }
        }
    }
}

/// Whether a total is up to date. One that stood still for an unread or stuck counter would claim a rate of 0.
#[inline]
fn is_counting(image: &LiveImage, row: usize, counter: Counter) -> bool {
    let reading = &image.readings.ports[row];
    reading.known.contains(counter)
        && (!reading.saturated.contains(counter) || image.samples.delta(row, counter).is_some())
}

/// All that [`port_attributes`] takes from a topology, but for the port's own key.
fn naming(topology: &Topology, row: usize) -> (&str, NodeType, Option<(PortKey, &str)>) {
    let node = topology.node_of(row);
    let peer = topology
        .peer(row)
        .map(|peer| (topology.keys()[peer], topology.node_of(peer).name.as_str()));
    (node.name.as_str(), node.kind, peer)
}

fn encode<S: Sink>(topology: &Topology, rows: &[usize]) -> Vec<Box<[u8]>> {
    let mut out = Vec::new();
    let one = |&row: &usize| {
        out.clear();
        for (key, value) in &port_attributes(topology, row) {
            S::attribute(&mut out, key, value);
        }
        out.as_slice().into()
    };
    rows.iter().map(one).collect()
}
