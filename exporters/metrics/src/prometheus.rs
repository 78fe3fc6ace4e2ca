//! Prometheus' text format.

use std::io::{self, Write};

use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{
    Gauge, HistogramDataPoint, Metric, Sum, number_data_point,
};

use super::{Encoding, FABRIC, Kind, Point, Series, Sink, Value};

/// So much text is gathered before it is written.
const PIECE_BYTES: usize = 1 << 16;

pub(super) struct Text<'w> {
    writer: &'w mut dyn Write,
    /// After the first error, nothing more is written.
    outcome: io::Result<()>,
    out: Vec<u8>,
    /// The label that every sample begins with.
    fabric: Vec<u8>,
    name: String,
    /// The series' comments, until its first sample.
    header: String,
    /// A counter's samples carry the sweep's time, which makes rates exact. A gauge's do not: Prometheus
    /// would then keep one that has become unknown for five more minutes.
    timed: bool,
}

impl<'w> Text<'w> {
    pub fn new(fabric: &str, writer: &'w mut dyn Write) -> Text<'w> {
        let without_comma = Text::attributes(&[(FABRIC, fabric)]).split_off(1);
        Text {
            writer,
            outcome: Ok(()),
            out: Vec::new(),
            fabric: without_comma,
            name: String::new(),
            header: String::new(),
            timed: false,
        }
    }

    pub fn finish(self) -> io::Result<()> {
        self.outcome.and_then(|()| self.writer.write_all(&self.out))
    }

    fn sample(
        &mut self,
        suffix: &str,
        [shared, own]: [&[u8]; 2],
        value: Value,
        millis: Option<u64>,
    ) {
        if self.outcome.is_err() {
            return;
        }
        let header = std::mem::take(&mut self.header);
        let name = [header.as_bytes(), self.name.as_bytes(), suffix.as_bytes()];
        for part in name
            .into_iter()
            .chain([b"{", &self.fabric[..], shared, own])
        {
            self.out.extend_from_slice(part);
        }
        self.outcome = match (value, millis) {
            (Value::Int(value), Some(millis)) => writeln!(self.out, "}} {value} {millis}"),
            (Value::Int(value), None) => writeln!(self.out, "}} {value}"),
            (Value::Double(value), _) => writeln!(self.out, "}} {value}"),
        };
        if self.out.len() >= PIECE_BYTES {
            self.outcome = self.writer.write_all(&self.out);
            self.out.clear();
        }
    }

    fn histogram(&mut self, point: &HistogramDataPoint) {
        let labels = labels(&point.attributes);
        let bounds = point
            .explicit_bounds
            .iter()
            .map(f64::to_string)
            .chain(["+Inf".to_owned()]);
        let mut below = 0;
        for (bound, &count) in bounds.zip(&point.bucket_counts) {
            below += count as i64;
            self.sample(
                "_bucket",
                [&labels, &Text::attributes(&[("le", &bound)])],
                Value::Int(below),
                None,
            );
        }
        self.sample("_sum", [&labels, &[]], Value::Double(point.sum()), None);
        self.sample("_count", [&labels, &[]], Value::Int(below), None);
    }
}

impl Sink for Text<'_> {
    const ENCODING: Encoding = Encoding::Prometheus;

    fn attribute(out: &mut Vec<u8>, key: &str, value: &str) {
        let value = value
            .replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('\n', r"\n");
        out.extend_from_slice(format!(",{}=\"{value}\"", key.replace('.', "_")).as_bytes());
    }

    fn begin(&mut self, series: &'static Series) {
        let kind = match series.kind {
            Kind::Counter => "counter",
            Kind::UpDownCounter | Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        self.name = series.prometheus_name();
        self.header = format!(
            "# HELP {0} {1}\n# TYPE {0} {kind}\n",
            self.name, series.help
        );
        self.timed = series.kind == Kind::Counter;
    }

    fn point(&mut self, point: Point<'_>) {
        self.sample(
            "",
            point.attributes,
            point.value,
            self.timed.then_some(point.time / 1_000_000),
        );
    }

    fn collected(&mut self, series: &'static Series, metric: &Metric) {
        self.begin(series);
        match &metric.data {
            Some(Data::Sum(Sum { data_points, .. }) | Data::Gauge(Gauge { data_points })) => {
                for point in data_points {
                    let value = match point.value {
                        Some(number_data_point::Value::AsInt(value)) => Value::Int(value),
                        Some(number_data_point::Value::AsDouble(value)) => Value::Double(value),
                        None => continue,
                    };
                    self.sample("", [&labels(&point.attributes), &[]], value, None);
                }
            }
            Some(Data::Histogram(all)) => all
                .data_points
                .iter()
                .for_each(|point| self.histogram(point)),
            _ => {}
        }
    }
}

/// The agent's instruments have only text attributes.
fn labels(attributes: &[KeyValue]) -> Vec<u8> {
    let pairs = attributes
        .iter()
        .filter_map(|pair| match pair.value.as_ref()?.value.as_ref()? {
            any_value::Value::StringValue(value) => Some((pair.key.as_str(), value.as_str())),
            _ => None,
        });
    let mut pairs: Vec<_> = pairs.collect();
    pairs.sort_unstable();
    Text::attributes(&pairs)
}
