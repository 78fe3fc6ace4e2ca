//! `ExportMetricsServiceRequest`s, written straight from the columns.
//!
//! A port's attributes are encoded once for each topology, so a point costs little more than a copy.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, Metric};
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, message};

use crate::{Encoding, Kind, Metrics, Point, Series, Sink, Value};

/// Before compression. Collectors commonly refuse 4 MiB, and proxies 1 MiB.
const REQUEST_BYTES: usize = 1_000_000;
/// A length that is filled in later takes this many bytes: a varint may have more than it needs.
const LENGTH_BYTES: usize = 4;

/// The field numbers of OTLP's messages.
mod field {
    pub const REQUEST_RESOURCE_METRICS: u32 = 1;
    pub const RESOURCE: u32 = 1;
    pub const RESOURCE_ATTRIBUTES: u32 = 1;
    pub const SCOPE_METRICS: u32 = 2;
    pub const SCOPE: u32 = 1;
    pub const SCOPE_NAME: u32 = 1;
    pub const SCOPE_VERSION: u32 = 2;
    pub const METRICS: u32 = 2;
    pub const METRIC_NAME: u32 = 1;
    pub const METRIC_DESCRIPTION: u32 = 2;
    pub const METRIC_UNIT: u32 = 3;
    pub const METRIC_GAUGE: u32 = 5;
    pub const METRIC_SUM: u32 = 7;
    pub const DATA_POINTS: u32 = 1;
    pub const SUM_TEMPORALITY: u32 = 2;
    pub const SUM_IS_MONOTONIC: u32 = 3;
    pub const POINT_START: u32 = 2;
    pub const POINT_TIME: u32 = 3;
    pub const POINT_AS_DOUBLE: u32 = 4;
    pub const POINT_AS_INT: u32 = 6;
    pub const POINT_ATTRIBUTES: u32 = 7;
    pub const KEY: u32 = 1;
    pub const VALUE: u32 = 2;
    pub const STRING_VALUE: u32 = 1;
}

/// Encodes one export, handing `emit` each request as it fills, and no more after its first error.
pub fn encode<E>(
    metrics: &Metrics,
    resource: &[(String, String)],
    emit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let mut requests = Requests::new(resource, emit);
    metrics.write(&mut requests);
    requests.flush();
    requests.outcome
}

/// A request as it is sent. The fastest level already takes out the repeated attributes.
pub fn gzip(request: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder
        .write_all(request)
        .and_then(|()| encoder.finish())
        .expect("a Vec takes every write")
}

struct Requests<F, E> {
    emit: F,
    outcome: Result<(), E>,
    out: Vec<u8>,
    /// The length of the resource and the scope, with which each request begins.
    preamble: usize,
    /// Where the lengths of `ResourceMetrics` and `ScopeMetrics` go.
    outer: [usize; 2],
    series: Option<&'static Series>,
    /// Where the lengths of `Metric` and its data go, once the series has a point in this request.
    inner: Option<[usize; 2]>,
}

impl<F: FnMut(&[u8]) -> Result<(), E>, E> Requests<F, E> {
    fn new(resource: &[(String, String)], emit: F) -> Self {
        let mut out = Vec::with_capacity(REQUEST_BYTES);
        let resource_metrics = open(&mut out, field::REQUEST_RESOURCE_METRICS);
        let attributes = open(&mut out, field::RESOURCE);
        for (key, value) in resource {
            key_value(&mut out, field::RESOURCE_ATTRIBUTES, key, value);
        }
        close(&mut out, attributes);
        let scope_metrics = open(&mut out, field::SCOPE_METRICS);
        let scope = open(&mut out, field::SCOPE);
        text(&mut out, field::SCOPE_NAME, "madsweep");
        text(&mut out, field::SCOPE_VERSION, env!("CARGO_PKG_VERSION"));
        close(&mut out, scope);
        let preamble = out.len();
        let outer = [resource_metrics, scope_metrics];
        Requests {
            emit,
            outcome: Ok(()),
            out,
            preamble,
            outer,
            series: None,
            inner: None,
        }
    }

    #[cold]
    fn open_metric(&mut self, series: &Series) {
        let out = &mut self.out;
        let metric = open(out, field::METRICS);
        text(out, field::METRIC_NAME, series.name);
        text(out, field::METRIC_DESCRIPTION, series.help);
        text(out, field::METRIC_UNIT, series.unit);
        let is_sum = series.kind != Kind::Gauge;
        let data = open(
            out,
            if is_sum {
                field::METRIC_SUM
            } else {
                field::METRIC_GAUGE
            },
        );
        if is_sum {
            number(
                out,
                field::SUM_TEMPORALITY,
                AggregationTemporality::Cumulative as u64,
            );
            number(
                out,
                field::SUM_IS_MONOTONIC,
                (series.kind == Kind::Counter).into(),
            );
        }
        self.inner = Some([metric, data]);
    }

    fn close_metric(&mut self) {
        for at in self.inner.take().into_iter().flatten() {
            close(&mut self.out, at);
        }
    }

    /// Emits the request so far if `bytes` more, and a metric's heading, might not fit in it.
    #[inline]
    fn make_room(&mut self, bytes: usize) {
        const HEADING_BYTES: usize = 256;
        if self.out.len() + HEADING_BYTES + bytes > REQUEST_BYTES {
            self.flush();
        }
    }

    #[cold]
    fn flush(&mut self) {
        self.close_metric();
        if self.out.len() > self.preamble && self.outcome.is_ok() {
            for at in self.outer {
                close(&mut self.out, at);
            }
            self.outcome = (self.emit)(&self.out);
        }
        self.out.truncate(self.preamble);
    }
}

impl<F: FnMut(&[u8]) -> Result<(), E>, E> Sink for Requests<F, E> {
    const ENCODING: Encoding = Encoding::Otlp;

    fn attribute(out: &mut Vec<u8>, key: &str, value: &str) {
        key_value(out, field::POINT_ATTRIBUTES, key, value);
    }

    fn begin(&mut self, series: &'static Series) {
        self.close_metric();
        self.series = Some(series);
    }

    #[inline]
    fn point(
        &mut self,
        Point {
            attributes: [shared, own],
            start,
            time,
            value,
        }: Point<'_>,
    ) {
        let (Some(series), Ok(())) = (self.series, &self.outcome) else {
            return;
        };
        let value = match value {
            Value::Int(value) => (field::POINT_AS_INT, value as u64),
            Value::Double(value) => (field::POINT_AS_DOUBLE, value.to_bits()),
        };
        let numbers = [
            (field::POINT_START, start),
            (field::POINT_TIME, time),
            value,
        ]
        .map(fixed);
        let length = size_of_val(&numbers) + shared.len() + own.len();
        self.make_room(length);
        if self.inner.is_none() {
            self.open_metric(series);
        }
        heading(&mut self.out, field::DATA_POINTS, length);
        self.out.extend_from_slice(numbers.as_flattened());
        self.out.extend_from_slice(shared);
        self.out.extend_from_slice(own);
    }

    fn collected(&mut self, series: &'static Series, metric: &Metric) {
        self.begin(series);
        self.make_room(message::encoded_len(field::METRICS, metric));
        message::encode(field::METRICS, metric, &mut self.out);
    }
}

/// A 64-bit field whose number is below 16, so that its key is one byte.
#[inline]
fn fixed((field, bits): (u32, u64)) -> [u8; 9] {
    let mut bytes = [(field << 3) as u8 | WireType::SixtyFourBit as u8; 9];
    bytes[1..].copy_from_slice(&bits.to_le_bytes());
    bytes
}

fn number(out: &mut Vec<u8>, field: u32, value: u64) {
    encode_key(field, WireType::Varint, out);
    encode_varint(value, out);
}

#[inline]
fn heading(out: &mut Vec<u8>, field: u32, length: usize) {
    encode_key(field, WireType::LengthDelimited, out);
    encode_varint(length as u64, out);
}

fn text(out: &mut Vec<u8>, field: u32, value: &str) {
    heading(out, field, value.len());
    out.extend_from_slice(value.as_bytes());
}

fn key_value(out: &mut Vec<u8>, field: u32, key: &str, value: &str) {
    let with_heading = |length: usize| 1 + encoded_len_varint(length as u64) + length;
    let any_value = with_heading(value.len());
    heading(
        out,
        field,
        with_heading(key.len()) + with_heading(any_value),
    );
    text(out, field::KEY, key);
    heading(out, field::VALUE, any_value);
    text(out, field::STRING_VALUE, value);
}

/// Begins a message whose length is not known yet, and returns what [`close`] needs.
fn open(out: &mut Vec<u8>, field: u32) -> usize {
    encode_key(field, WireType::LengthDelimited, out);
    out.extend([0; LENGTH_BYTES]);
    out.len()
}

fn close(out: &mut [u8], begin: usize) {
    let length = out.len() - begin;
    for (at, byte) in out[begin - LENGTH_BYTES..begin].iter_mut().enumerate() {
        let more = if at + 1 < LENGTH_BYTES { 0x80 } else { 0 };
        *byte = (length >> (7 * at)) as u8 & 0x7f | more;
    }
}
