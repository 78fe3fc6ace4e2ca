//! Encoding a series for every port, beside the OpenTelemetry SDK with its cap on series raised.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use metrics::otlp::{encode, gzip};
use metrics::{Metrics, PortSeries};
use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value;
use opentelemetry_proto::tonic::metrics::v1::{Gauge, Sum, metric, number_data_point};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{
    Instrument, PeriodicReader, SdkMeterProvider, Stream, Temporality,
};
use prost::Message;
use rig::virtual_time::Bench;

use crate::measure::{Runs, cpu_ms};

type Points = Vec<(f64, Vec<KeyValue>)>;

/// Encodes what the SDK has collected, as its OTLP exporter does, and sends nothing.
struct Encoder {
    compress: bool,
    points: usize,
}

impl PushMetricExporter for Encoder {
    async fn export(&self, metrics: &ResourceMetrics) -> OTelSdkResult {
        let request = ExportMetricsServiceRequest::from(metrics);
        let bytes = request.encode_to_vec();
        std::hint::black_box(if self.compress { gzip(&bytes) } else { bytes });
        assert_eq!(
            series(request)
                .map(|(_, points)| points.len())
                .sum::<usize>(),
            self.points
        );
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}

fn series(
    request: ExportMetricsServiceRequest,
) -> impl Iterator<
    Item = (
        String,
        Vec<opentelemetry_proto::tonic::metrics::v1::NumberDataPoint>,
    ),
> {
    let scopes = request
        .resource_metrics
        .into_iter()
        .flat_map(|resource| resource.scope_metrics);
    scopes
        .flat_map(|scope| scope.metrics)
        .filter_map(|each| match each.data? {
            metric::Data::Sum(Sum { data_points, .. })
            | metric::Data::Gauge(Gauge { data_points }) => Some((each.name, data_points)),
            _ => None,
        })
}

/// Our own export, decoded, so that the SDK gets the same points with their attributes ready made.
fn points(metrics: &Metrics) -> BTreeMap<String, Points> {
    let mut all: BTreeMap<String, Points> = BTreeMap::new();
    let Ok(()) = encode(metrics, &[], |chunk| {
        for (name, points) in series(ExportMetricsServiceRequest::decode(chunk).unwrap()) {
            all.entry(name)
                .or_default()
                .extend(points.into_iter().map(|point| {
                    let attributes = point.attributes.into_iter().map(|pair| {
                        match pair.value.and_then(|value| value.value) {
                            Some(any_value::Value::StringValue(text)) => {
                                KeyValue::new(Arc::<str>::from(pair.key), Arc::<str>::from(text))
                            }
                            other => KeyValue::new(
                                Arc::<str>::from(pair.key),
                                Arc::<str>::from(format!("{other:?}")),
                            ),
                        }
                    });
                    let value = match point.value.unwrap() {
                        number_data_point::Value::AsInt(value) => value as f64,
                        number_data_point::Value::AsDouble(value) => value,
                    };
                    (value, attributes.collect())
                }));
        }
        Ok::<(), Infallible>(())
    });
    all
}

fn with_the_sdk(all: BTreeMap<String, Points>, compress: bool) -> Runs {
    let encoder = Encoder {
        compress,
        points: all.values().map(Vec::len).sum(),
    };
    let provider = SdkMeterProvider::builder()
        .with_reader(
            PeriodicReader::builder(encoder)
                .with_interval(Duration::from_hours(1))
                .build(),
        )
        .with_view(|_: &Instrument| {
            Stream::builder()
                .with_cardinality_limit(200_000)
                .build()
                .ok()
        })
        .build();
    let meter = provider.meter("madsweep");
    for (name, points) in all {
        let counter = meter.f64_observable_counter(name);
        counter
            .with_callback(move |to| {
                points
                    .iter()
                    .for_each(|(value, attributes)| to.observe(*value, attributes))
            })
            .build();
    }
    Runs::of(5, || cpu_ms(|| provider.force_flush().unwrap()))
}

pub fn run() {
    let mut fabric = Bench::new("topology = 'fat-tree:20'");
    let metrics = Metrics::new("default", PortSeries::All);
    for _ in 0..3 {
        metrics.observe(&fabric.sweep());
    }
    let all = points(&metrics);
    println!("{} points", all.values().map(Vec::len).sum::<usize>());
    for compress in [false, true] {
        let mut bytes = 0;
        let ours = Runs::of(9, || {
            let image = fabric.sweep();
            bytes = 0;
            cpu_ms(|| {
                metrics.observe(&image);
                encode(&metrics, &[], |chunk| {
                    bytes += if compress {
                        gzip(chunk).len()
                    } else {
                        std::hint::black_box(chunk).len()
                    };
                    Ok::<(), Infallible>(())
                })
            })
        });
        let theirs = with_the_sdk(all.clone(), compress);
        let how = if compress {
            "with gzip"
        } else {
            "without gzip"
        };
        println!(
            "{how}, {:.1} MB: the SDK {theirs} ms of CPU, madsweep {ours} ms: {:.1}× less",
            bytes as f64 / 1e6,
            theirs.over(&ours)
        );
    }
}
