//! What an encoding must offer for the series to be written in it.

use std::borrow::Cow;

use model::Topology;
use model::text::safe;
use opentelemetry_proto::tonic::metrics::v1::Metric;

use super::Series;

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    Otlp,
    Prometheus,
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Int(i64),
    Double(f64),
}

pub(crate) struct Point<'a> {
    /// Already encoded: those of the port or group, and those of the series.
    pub attributes: [&'a [u8]; 2],
    /// In Unix nanoseconds. A gauge has no start.
    pub start: u64,
    pub time: u64,
    pub value: Value,
}

pub(crate) trait Sink {
    const ENCODING: Encoding;

    /// Appends one attribute. Attributes that follow one another make a list.
    fn attribute(out: &mut Vec<u8>, key: &str, value: &str);

    /// Names the series of the points that follow. One without points leaves no trace.
    fn begin(&mut self, series: &'static Series);

    fn point(&mut self, point: Point<'_>);

    /// A whole series from the SDK.
    fn collected(&mut self, series: &'static Series, metric: &Metric);

    fn attributes(pairs: &[(&str, &str)]) -> Vec<u8> {
        let mut out = Vec::new();
        for (key, value) in pairs {
            Self::attribute(&mut out, key, &safe(value));
        }
        out
    }

    /// Writes a point, unless the value is unknown.
    fn gauge(&mut self, attributes: [&[u8]; 2], time: u64, value: f64) {
        if value.is_finite() {
            self.point(Point {
                attributes,
                start: 0,
                time,
                value: Value::Double(value),
            });
        }
    }
}

/// What identifies a port and names both ends of its cable.
pub(super) fn port_attributes(
    topology: &Topology,
    row: usize,
) -> Vec<(&'static str, Cow<'_, str>)> {
    let id = |row: usize| Cow::from(topology.keys()[row].to_string());
    let node = topology.node_of(row);
    let mut pairs = vec![
        ("hw.id", id(row)),
        ("hw.name", safe(&node.name)),
        ("madsweep.node.type", node.kind.name().into()),
    ];
    if let Some(peer) = topology.peer(row) {
        pairs.push(("madsweep.peer.id", id(peer)));
        pairs.push(("madsweep.peer.name", safe(&topology.node_of(peer).name)));
    }
    pairs
}
