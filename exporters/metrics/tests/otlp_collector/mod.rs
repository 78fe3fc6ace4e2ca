//! A scripted OTLP collector on loopback, which decodes with `opentelemetry-proto`.

#![allow(dead_code, reason = "each test file uses only some of these")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::{AggregationTemporality, number_data_point};
use prost::Message;

pub type Attributes = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Point {
    pub name: String,
    pub unit: String,
    pub help: String,
    /// `Counter`, `UpDownCounter`, `Gauge` or `Histogram`, whose value is its count.
    pub kind: &'static str,
    pub attributes: Attributes,
    pub start: u64,
    pub time: u64,
    pub value: f64,
}

impl Point {
    pub fn is(&self, name: &str, attributes: &[(&str, &str)]) -> bool {
        let has =
            |(key, value): &(&str, &str)| self.attributes.get(*key).is_some_and(|own| own == value);
        self.name == name && attributes.iter().all(has)
    }
}

fn attributes(pairs: &[KeyValue]) -> Attributes {
    let text = |pair: &KeyValue| match pair.value.clone().unwrap().value {
        Some(any_value::Value::StringValue(text)) => (pair.key.clone(), text),
        other => panic!("{} is {other:?}", pair.key),
    };
    let attributes: Attributes = pairs.iter().map(text).collect();
    assert_eq!(
        attributes.len(),
        pairs.len(),
        "a key is repeated in {pairs:?}"
    );
    attributes
}

/// The resource and the points of an uncompressed request.
pub fn decode(request: &[u8]) -> (Attributes, Vec<Point>) {
    let all = ExportMetricsServiceRequest::decode(request)
        .unwrap()
        .resource_metrics;
    let mut points = Vec::new();
    for metric in all
        .iter()
        .flat_map(|of| &of.scope_metrics)
        .flat_map(|scope| &scope.metrics)
    {
        let point = |kind, pairs: &[KeyValue], start, time, value| {
            let name = metric.name.clone();
            let unit = metric.unit.clone();
            let help = metric.description.clone();
            Point {
                name,
                unit,
                help,
                kind,
                attributes: attributes(pairs),
                start,
                time,
                value,
            }
        };
        let (kind, numbers) = match metric.data.as_ref().unwrap() {
            Data::Gauge(gauge) => ("Gauge", &gauge.data_points),
            Data::Sum(sum) => {
                assert_eq!(
                    sum.aggregation_temporality(),
                    AggregationTemporality::Cumulative
                );
                (
                    if sum.is_monotonic {
                        "Counter"
                    } else {
                        "UpDownCounter"
                    },
                    &sum.data_points,
                )
            }
            Data::Histogram(histogram) => {
                points.extend(histogram.data_points.iter().map(|p| {
                    point(
                        "Histogram",
                        &p.attributes,
                        p.start_time_unix_nano,
                        p.time_unix_nano,
                        p.count as f64,
                    )
                }));
                continue;
            }
            other => panic!("{other:?}"),
        };
        points.extend(numbers.iter().map(|p| {
            let value = match p.value.unwrap() {
                number_data_point::Value::AsInt(value) => value as f64,
                number_data_point::Value::AsDouble(value) => value,
            };
            point(
                kind,
                &p.attributes,
                p.start_time_unix_nano,
                p.time_unix_nano,
                value,
            )
        }));
    }
    (
        attributes(&all[0].resource.as_ref().unwrap().attributes),
        points,
    )
}

#[derive(Clone)]
pub struct Request {
    pub at: Instant,
    pub target: String,
    /// By lower-case name.
    pub headers: Attributes,
    /// Uncompressed.
    pub body: Vec<u8>,
}

pub enum Reply {
    Status(u16),
    /// A status and one header line.
    Header(u16, String),
    /// 200 with this body.
    Body(Vec<u8>),
    /// 200 with this content type and body.
    Typed(&'static str, &'static [u8]),
    HangUp,
    /// Nothing, until the client gives up.
    Silence,
}

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Collector {
    pub address: SocketAddr,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Collector {
    /// `script` gets each request's number, from 0.
    pub fn start(script: impl Fn(usize) -> Reply + Send + Sync + 'static) -> Collector {
        Collector::behind(|socket| Box::new(socket), script)
    }

    pub fn behind(
        wrap: impl Fn(TcpStream) -> Box<dyn Stream> + Send + 'static,
        script: impl Fn(usize) -> Reply + Send + Sync + 'static,
    ) -> Collector {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let collector = Collector {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
        };
        let requests = Arc::clone(&collector.requests);
        let script = Arc::new(script);
        thread::spawn(move || {
            for socket in listener.incoming() {
                let stream = wrap(socket.unwrap());
                let requests = requests.clone();
                let script = script.clone();
                thread::spawn(move || serve(BufReader::new(stream), &requests, &*script));
            }
        });
        collector
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }

    /// The points of every request from number `first` on.
    pub fn points(&self, first: usize) -> Vec<Point> {
        self.requests.lock().unwrap()[first..]
            .iter()
            .flat_map(|request| decode(&request.body).1)
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        let start = Instant::now();
        while self.count() < count {
            assert!(
                start.elapsed() < Duration::from_mins(1),
                "only {} requests came",
                self.count()
            );
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn serve(
    mut stream: BufReader<Box<dyn Stream>>,
    requests: &Mutex<Vec<Request>>,
    script: &dyn Fn(usize) -> Reply,
) -> Option<()> {
    loop {
        let request = read(&mut stream)?;
        let number = {
            let mut requests = requests.lock().unwrap();
            requests.push(request);
            requests.len() - 1
        };
        let (status, header, body) = match script(number) {
            Reply::Status(status) => (status, String::new(), Vec::new()),
            Reply::Header(status, header) => (status, header + "\r\n", Vec::new()),
            Reply::Body(body) => (200, String::new(), body),
            Reply::Typed(kind, body) => (200, format!("Content-Type: {kind}\r\n"), body.to_vec()),
            Reply::HangUp => return None,
            Reply::Silence => continue,
        };
        let head = format!(
            "HTTP/1.1 {status} X\r\n{header}Content-Length: {}\r\n\r\n",
            body.len()
        );
        stream
            .get_mut()
            .write_all(&[head.into_bytes(), body].concat())
            .ok()?;
        stream.get_mut().flush().ok()?;
    }
}

fn read(stream: &mut impl BufRead) -> Option<Request> {
    let mut head = stream
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let target = head
        .next()?
        .strip_prefix("POST ")?
        .split(' ')
        .next()?
        .to_owned();
    let header = |line: String| {
        line.split_once(": ")
            .map(|(key, value)| (key.to_lowercase(), value.into()))
    };
    let headers: Attributes = head.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    stream.read_exact(&mut body).ok()?;
    if headers
        .get("content-encoding")
        .is_some_and(|encoding| encoding == "gzip")
    {
        let packed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(packed.as_slice())
            .read_to_end(&mut body)
            .unwrap();
    }
    Some(Request {
        at: Instant::now(),
        target,
        headers,
        body,
    })
}
