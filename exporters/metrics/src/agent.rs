//! The agent's own metrics. They are few, so the OpenTelemetry SDK keeps them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use model::{Image, Status};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Gauge, Histogram, MeterProvider};
use opentelemetry_proto::tonic::metrics::v1::Metric;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::reader::MetricReader;

use super::reader::SharedReader;
use super::series::{self, Series};
use super::{Kind, Sink, host_name, lock};

const DURATION_BOUNDS: [f64; 12] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0,
];

pub(super) struct Instruments {
    /// Dropping it would shut the reader down.
    _provider: SdkMeterProvider,
    reader: SharedReader,
    host: KeyValue,
    sweeps: Counter<u64>,
    duration: Histogram<f64>,
    time: Gauge<f64>,
    period: Gauge<f64>,
    epoch: Gauge<f64>,
    pub rivals: Gauge<f64>,
    pub omitted_groups: Gauge<f64>,
    pub omitted_ports: Gauge<f64>,
    ports: Gauge<f64>,
    saturated: Gauge<f64>,
    managers: Gauge<f64>,
    mads_sent: Counter<u64>,
    mads_timed_out: Counter<u64>,
    smps_sent: Counter<u64>,
    round_trip: Gauge<f64>,
    dropped: Counter<u64>,
    pub store_failures: Counter<u64>,
    pub store_paused: Gauge<f64>,
    pub export_failures: Counter<u64>,
    pub export_pauses: Counter<u64>,
    pub rejected: Counter<u64>,
    acm: Counter<u64>,
    acm_endpoint: Counter<u64>,
    acm_readings: Mutex<HashMap<(Option<u32>, String), u64>>,
}

impl Instruments {
    pub fn new() -> Instruments {
        let reader = SharedReader::default();
        let provider = SdkMeterProvider::builder()
            .with_reader(reader.clone())
            .build();
        let meter = provider.meter("madsweep");
        let counter = |of: &Series| {
            meter
                .u64_counter(of.name)
                .with_unit(of.unit)
                .with_description(of.help)
                .build()
        };
        let gauge = |of: &Series| {
            meter
                .f64_gauge(of.name)
                .with_unit(of.unit)
                .with_description(of.help)
                .build()
        };
        // An alert on the first failure needs a 0 to rise from.
        let from_zero = |of: &Series| {
            let counter = counter(of);
            counter.add(0, &[]);
            counter
        };
        let Series {
            name, unit, help, ..
        } = *series::SWEEP_DURATION;
        let duration = meter
            .f64_histogram(name)
            .with_unit(unit)
            .with_description(help);
        Instruments {
            sweeps: from_zero(series::SWEEPS),
            duration: duration.with_boundaries(DURATION_BOUNDS.to_vec()).build(),
            time: gauge(series::SWEEP_TIME),
            period: gauge(series::SWEEP_PERIOD),
            epoch: gauge(series::EPOCH),
            rivals: gauge(series::RIVALS),
            omitted_groups: gauge(series::OMITTED_GROUPS),
            omitted_ports: gauge(series::OMITTED_PORTS),
            ports: gauge(series::PORTS),
            saturated: gauge(series::SATURATED),
            managers: gauge(series::MANAGERS),
            mads_sent: from_zero(series::MADS_SENT),
            mads_timed_out: from_zero(series::MADS_TIMED_OUT),
            smps_sent: from_zero(series::SMPS_SENT),
            round_trip: gauge(series::ROUND_TRIP),
            dropped: counter(series::DROPPED),
            store_failures: from_zero(series::STORE_FAILURES),
            store_paused: gauge(series::STORE_PAUSED),
            export_failures: from_zero(series::EXPORT_FAILURES),
            export_pauses: from_zero(series::EXPORT_PAUSES),
            rejected: from_zero(series::REJECTED),
            acm: counter(series::ACM),
            acm_endpoint: counter(series::ACM_ENDPOINT),
            acm_readings: Mutex::default(),
            _provider: provider,
            reader,
            host: KeyValue::new("madsweep.host", host_name()),
        }
    }

    pub fn sweep(&self, Image { info, samples, .. }: &Image) {
        let seconds = |us: i64| us as f64 / 1e6;
        self.sweeps.add(1, &[]);
        self.duration.record(seconds(info.duration_us), &[]);
        self.time
            .record(seconds(info.started.as_microsecond()), &[]);
        self.period.record(seconds(info.period_us), &[]);
        self.epoch
            .record(info.epoch as f64, std::slice::from_ref(&self.host));
        for status in Status::ALL {
            self.ports.record(
                samples.count(status) as f64,
                &[KeyValue::new("madsweep.status", status.name())],
            );
        }
        let saturated = samples
            .saturated
            .values()
            .iter()
            .filter(|&&counters| counters != 0)
            .count();
        self.saturated.record(saturated as f64, &[]);
        self.managers.record(info.manager_count as f64, &[]);
        self.mads_sent.add(info.mads_sent, &[]);
        self.mads_timed_out.add(info.mads_timed_out, &[]);
        self.smps_sent.add(info.smps_sent, &[]);
    }

    pub fn round_trips(&self, quantiles: &[(f64, Duration)]) {
        for (quantile, time) in quantiles {
            let quantile = KeyValue::new("madsweep.quantile", quantile.to_string());
            self.round_trip.record(time.as_secs_f64(), &[quantile]);
        }
    }

    pub fn images_dropped(&self, consumer: &'static str, count: u64) {
        self.dropped
            .add(count, &[KeyValue::new("madsweep.consumer", consumer)]);
    }

    pub fn acm(&self, endpoint: Option<u32>, counter: &str, value: u64) {
        let before = lock(&self.acm_readings)
            .insert((endpoint, counter.to_owned()), value)
            .unwrap_or(0);
        // A value that fell is from an ibacm that started again.
        let gain = value.checked_sub(before).unwrap_or(value);
        let counter = KeyValue::new(series::COUNTER, counter.to_owned());
        match endpoint {
            None => self.acm.add(gain, &[counter]),
            Some(at) => self.acm_endpoint.add(
                gain,
                &[counter, KeyValue::new("madsweep.endpoint", at.to_string())],
            ),
        }
    }

    /// The gauges and ibacm's counters are kept up to date only while the agent sweeps.
    pub fn write(&self, sink: &mut impl Sink, is_sweeping: bool) {
        let mut collected = ResourceMetrics::default();
        if let Err(error) = self.reader.collect(&mut collected) {
            tracing::warn!("cannot collect the agent's own metrics: {error}");
        }
        for &series in series::ALL {
            let needs_sweeps =
                series.kind == Kind::Gauge || [series::ACM, series::ACM_ENDPOINT].contains(&series);
            if needs_sweeps && !is_sweeping {
                continue;
            }
            let mut metrics = collected.scope_metrics().flat_map(|scope| scope.metrics());
            if let Some(metric) = metrics.find(|metric| metric.name() == series.name) {
                sink.collected(series, &Metric::from(metric));
            }
        }
    }
}
