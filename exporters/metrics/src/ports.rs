//! Each port's running totals, and its series.
//!
//! A total is the sum of the port's deltas since its series began. It does not follow the hardware's
//! counter down at a clear or a reboot, so its start time holds and nothing already counted is lost.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use analyzers::topology::Structure;
use arrow::array::Array;
use mad_codec::link::{PortState, Rate};
use mad_codec::{Counter, Gauge, NodeType};
use model::text::safe;
use model::{Groups, LiveImage, PortKey, Status, Topology};

use super::phy::Levels;
use super::series::{self, Series};
use super::sink::port_attributes;
use super::{Point, PortDetail, PortSeries, RAIL, Sink, TIER, Value, has_moved, unix_nanos};

/// Beyond this, a series for each port is more than most collectors can take.
const MOST_PORTS_BY_DEFAULT: usize = 20_000;
const HOST: &str = "madsweep.host";

#[derive(Clone)]
pub(super) struct Totals {
    wanted: PortSeries,
    detail: PortDetail,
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
    groups: Option<Arc<Groups>>,
    rows: Vec<usize>,
    /// For each exported port.
    places: Vec<Place>,
    /// By encoding, made by the first reader that needs them.
    attributes: [OnceLock<Vec<Box<[u8]>>>; 2],
}

/// Where a port is in the fabric, as far as the user wants that among its attributes.
#[derive(Clone, Default, PartialEq)]
struct Place {
    host: Option<String>,
    tier: Option<u8>,
    rail: Option<u8>,
}

fn places(image: &LiveImage, rows: &[usize], wanted: PortDetail) -> Vec<Place> {
    if rows.is_empty() || !(wanted.host || wanted.tier || wanted.rail) {
        return vec![Place::default(); rows.len()];
    }
    let structure = Structure::new(&image.topology, image.groups.list());
    let place = |&row: &usize| Place {
        host: (structure.host(row).filter(|_| wanted.host)).map(|host| safe(host).into_owned()),
        tier: structure.tier(row).filter(|_| wanted.tier),
        rail: structure.rail(row).filter(|_| wanted.rail),
    };
    rows.iter().map(place).collect()
}

impl Layout {
    /// Those of each exported port.
    fn attributes<S: Sink>(&self) -> &[Box<[u8]>] {
        let mut out = Vec::new();
        let encode = |(&row, place): (&usize, &Place)| {
            let mut pairs = port_attributes(&self.topology, row);
            pairs.extend(place.host.as_deref().map(|host| (HOST, host.into())));
            pairs.extend(place.tier.map(|tier| (TIER, tier.to_string().into())));
            pairs.extend(place.rail.map(|rail| (RAIL, rail.to_string().into())));
            out.clear();
            for (key, value) in &pairs {
                S::attribute(&mut out, key, value);
            }
            out.as_slice().into()
        };
        self.attributes[S::ENCODING as usize]
            .get_or_init(|| self.rows.iter().zip(&self.places).map(encode).collect())
    }
}

impl Totals {
    pub fn new(wanted: PortSeries, detail: PortDetail) -> Totals {
        let columns = std::array::from_fn(|_| Arc::default());
        Totals {
            wanted,
            detail,
            layout: Arc::default(),
            since: None,
            starts: Arc::default(),
            columns,
        }
    }

    /// The ports of the latest topology that have series.
    pub fn rows(&self) -> &[usize] {
        &self.layout.rows
    }

    /// The ports of the latest topology that have no series.
    pub fn omitted(&self) -> usize {
        self.layout.topology.len() - self.layout.rows.len()
    }

    pub fn add(&mut self, image: &LiveImage) {
        let now = unix_nanos(image);
        let samples = &image.samples;
        self.since.get_or_insert(now);
        let has_same_groups =
            (self.layout.groups.as_ref()).is_some_and(|groups| Arc::ptr_eq(groups, &image.groups));
        if !Arc::ptr_eq(&image.topology, &self.layout.topology) || !has_same_groups {
            self.rearrange(image);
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
        for counter in self.detail.counters.iter() {
            let deltas = samples.column(counter);
            if has_moved(deltas) {
                let totals = Arc::make_mut(&mut self.columns[counter.index()]);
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
    fn rearrange(&mut self, image: &LiveImage) {
        let topology = &image.topology;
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
        let places = places(image, &rows, self.detail);
        let source = |(&row, place): (&usize, &Place)| {
            let &at = positions.get(&topology.keys()[row])?;
            let is_named_alike = naming(&old.topology, old.rows[at]) == naming(topology, row);
            (is_named_alike && old.places[at] == *place).then_some(at)
        };
        let sources: Vec<Option<usize>> = rows.iter().zip(&places).map(source).collect();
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
            groups: Some(Arc::clone(&image.groups)),
            rows,
            places,
            ..Layout::default()
        });
    }

    pub fn write_phy<S: Sink>(&self, levels: &Levels, image: &LiveImage, sink: &mut S) {
        levels.write_ports(image, self.layout.attributes::<S>(), sink);
    }

    pub fn write<S: Sink>(&self, image: &LiveImage, sink: &mut S) {
        let Layout { topology, rows, .. } = &*self.layout;
        if rows.is_empty() {
            return;
        }
        let attributes = self.layout.attributes::<S>();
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
            let counters = series::counters_in(series);
            for (counter, attribute) in counters.filter(|of| self.detail.counters.contains(of.0)) {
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
