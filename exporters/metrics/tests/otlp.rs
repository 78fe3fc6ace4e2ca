//! The exporter against a scripted collector.

mod metrics_fabric;
mod otlp_collector;

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use mad_codec::Counter;
use madsweep_metrics::otlp::{Exporter, Settings};
use madsweep_metrics::{Metrics, PortSeries};
use metrics_fabric::{Fabric, host, text_of, time_of};
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceResponse,
};
use otlp_collector::{Collector, Reply, decode};
use prost::Message;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

type Env<'a> = &'a [(&'a str, &'a str)];

const OFTEN: (&str, &str) = ("OTEL_METRIC_EXPORT_INTERVAL", "20");

/// A variable's name may leave out `OTEL_EXPORTER_OTLP_`.
fn settings(url: Option<&str>, env: Env<'_>) -> Result<Option<Settings>, String> {
    let lookup = |name: &str| {
        let short = name.trim_start_matches("OTEL_EXPORTER_OTLP_");
        env.iter()
            .find(|(key, _)| *key == short)
            .map(|(_, value)| value.to_string())
    };
    Settings::from_env(url, None, lookup).map_err(|error| error.to_string())
}

fn swept(hosts: u64) -> Arc<Metrics> {
    let metrics = Metrics::new("east", PortSeries::All);
    metrics.observe(&Fabric::new(hosts).sweep());
    Arc::new(metrics)
}

fn spawn(url: &str, env: Env<'_>, metrics: &Arc<Metrics>) -> Exporter {
    Exporter::spawn(
        settings(Some(url), env).unwrap().unwrap(),
        Arc::clone(metrics),
    )
    .unwrap()
}

fn export_once(url: &str, env: Env<'_>, metrics: &Arc<Metrics>) -> Result<(), String> {
    spawn(url, env, metrics)
        .finish()
        .map_err(|error| error.to_string())
}

fn own_counter(metrics: &Metrics, name: &str) -> u64 {
    let text = text_of(metrics);
    let line = text.lines().find(|line| line.starts_with(name)).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn a_200_that_is_no_otlp_response_is_a_failure() {
    let outcome = |reply: fn() -> Reply| {
        let collector = Collector::start(move |_| reply());
        export_once(&collector.url(), &[], &swept(1))
    };
    let foreign: [fn() -> Reply; 7] = [
        || Reply::Typed("text/html; charset=utf-8", b"<html>Sign in</html>"),
        || Reply::Typed("text/html", b""),
        || Reply::Typed("application/json", b"{\"status\":\"ok\"}"),
        || Reply::Typed("application/x-protobuf", b"\x0a\x09cut"),
        || Reply::Body(b"OK".into()),
        // By chance this is a valid message, with a field that OTLP does not have.
        || Reply::Body(b"hi".into()),
        || Reply::Body(vec![b' '; 100_000]),
    ];
    for reply in foreign {
        let error = outcome(reply).unwrap_err();
        assert!(error.contains("not with an OTLP response"), "{error}");
    }
    outcome(|| Reply::Typed("application/x-protobuf", b"")).unwrap();
    outcome(|| Reply::Typed("application/x-protobuf", b"\x0a\x00")).unwrap();
    outcome(|| Reply::Status(204)).unwrap();
}

#[test]
fn a_large_export_is_split_into_whole_requests_with_each_point_once() {
    let collector = Collector::start(|_| Reply::Status(200));
    export_once(&collector.url(), &[], &swept(500)).unwrap();
    assert!(collector.count() > 4);
    for request in collector.requests() {
        assert!(request.body.len() <= 1_000_000);
        assert_eq!(request.target, "/v1/metrics");
        assert_eq!(request.headers["content-type"], "application/x-protobuf");
        assert_eq!(request.headers["content-encoding"], "gzip");
        assert_eq!(decode(&request.body).0["madsweep.fabric"], "east");
    }
    let mut points = collector.points(0);
    points.retain(|point| point.attributes.contains_key("hw.id"));
    let distinct: BTreeSet<_> = points
        .iter()
        .map(|point| (&point.name, &point.attributes))
        .collect();
    // A port has 22 counters and, before it has a rate, 4 levels.
    assert_eq!((points.len(), distinct.len()), (26_000, 26_000));
}

#[test]
fn passing_failures_are_retried_with_the_same_request() {
    for failure in [Some(429), Some(502), Some(503), Some(504), None] {
        let fail = move || failure.map_or(Reply::HangUp, Reply::Status);
        let collector =
            Collector::start(move |at| if at == 0 { fail() } else { Reply::Status(200) });
        export_once(&collector.url(), &[], &swept(1)).unwrap();
        let [first, second] = &collector.requests()[..] else {
            panic!("{failure:?}: not two requests")
        };
        assert!(first.body == second.body && second.at - first.at >= Duration::from_millis(125));
    }
}

#[test]
fn other_failures_are_not_retried_and_only_a_bad_request_lets_the_rest_go() {
    for (status, rest_sent) in [
        (400, true),
        (413, true),
        (401, false),
        (404, false),
        (500, false),
    ] {
        let collector =
            Collector::start(move |at| Reply::Status(if at == 0 { status } else { 200 }));
        let error = export_once(&collector.url(), &[], &swept(100)).unwrap_err();
        assert!(error.contains(&format!("answered {status}")), "{error}");
        let bodies: BTreeSet<_> = collector
            .requests()
            .into_iter()
            .map(|request| request.body)
            .collect();
        assert_eq!(
            (bodies.len(), bodies.len() > 1),
            (collector.count(), rest_sent),
            "{status}"
        );
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let collector = Collector::start(|_| Reply::Header(307, "Location: /elsewhere".into()));
    assert!(
        export_once(&collector.url(), &[], &swept(1))
            .unwrap_err()
            .contains("answered 307")
    );
    assert_eq!(collector.count(), 1);
}

#[test]
fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let forms: [fn() -> String; 2] = [
        || "1".to_owned(),
        || {
            (jiff::Timestamp::now() + Duration::from_secs(2))
                .strftime("%a, %d %b %Y %T GMT")
                .to_string()
        },
    ];
    for form in forms {
        let busy = move || Reply::Header(503, format!("Retry-After: {}", form()));
        let collector =
            Collector::start(move |at| if at == 0 { busy() } else { Reply::Status(200) });
        export_once(&collector.url(), &[], &swept(1)).unwrap();
        let requests = collector.requests();
        assert!(
            requests[1].at - requests[0].at >= Duration::from_millis(990),
            "{}",
            form()
        );
    }
}

#[test]
fn a_long_retry_after_holds_back_later_exports_but_not_the_exit() {
    let collector = Collector::start(|_| Reply::Header(429, format!("Retry-After: {}", u64::MAX)));
    let metrics = swept(1);
    let exporter = spawn(&collector.url(), &[OFTEN], &metrics);
    // Each export that falls into the pause counts as failed.
    let deadline = Instant::now() + Duration::from_mins(1);
    while own_counter(&metrics, "madsweep_export_failures_total") < 3 {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(own_counter(&metrics, "madsweep_export_pauses_total"), 1);
    assert!(
        exporter
            .finish()
            .unwrap_err()
            .to_string()
            .contains("asked for a pause")
    );
    assert_eq!(collector.count(), 1);
}

#[test]
fn a_silent_collector_fails_the_last_export() {
    let collector = Collector::start(|_| Reply::Silence);
    let error = export_once(&collector.url(), &[("TIMEOUT", "50")], &swept(1)).unwrap_err();
    assert!(error.contains("did not answer in time"), "{error}");
}

#[test]
fn rejected_points_are_counted_and_not_sent_again() {
    let partial = ExportMetricsPartialSuccess {
        rejected_data_points: 3,
        error_message: "too old".into(),
    };
    let answer = ExportMetricsServiceResponse {
        partial_success: Some(partial),
    }
    .encode_to_vec();
    let collector =
        Collector::start(move |at| Reply::Body(if at == 0 { answer.clone() } else { Vec::new() }));
    let metrics = swept(1);
    export_once(&collector.url(), &[], &metrics).unwrap();
    assert_eq!(collector.count(), 1);
    export_once(&collector.url(), &[], &metrics).unwrap();
    let rejected = collector
        .points(1)
        .into_iter()
        .find(|p| p.name == "madsweep.export.rejected.points");
    assert_eq!(rejected.unwrap().value, 3.0);
}

#[test]
fn the_export_after_an_outage_has_all_that_was_counted_in_it() {
    // The first export is tried five times, and does not fail before the sweeps have been made.
    static SWEPT: OnceLock<()> = OnceLock::new();
    let collector = Collector::start(|at| {
        SWEPT.wait();
        if at < 5 {
            Reply::HangUp
        } else {
            Reply::Status(200)
        }
    });
    let mut fabric = Fabric::new(1);
    let metrics = Arc::new(Metrics::new("east", PortSeries::All));
    metrics.observe(&fabric.sweep());
    let exporter = spawn(&collector.url(), &[OFTEN], &metrics);
    collector.wait_for(1);
    for n in 1..=3 {
        metrics.observe(&fabric.set(host(0), Counter::RcvErrors, 10 * n).sweep());
    }
    SWEPT.set(()).unwrap();
    collector.wait_for(6);
    exporter.finish().unwrap();

    let points = decode(&collector.requests()[5].body).1;
    let find = |name, attributes| {
        points
            .iter()
            .find(|point| point.is(name, attributes))
            .unwrap()
    };
    let errors = find(
        "hw.errors",
        &[("hw.name", "host-0"), ("error.type", "rcv_errors")],
    );
    assert_eq!(
        (errors.value, errors.start, errors.time),
        (30.0, time_of(1), time_of(4))
    );
    assert_eq!(find("madsweep.export.failures", &[]).value, 1.0);
}

#[test]
fn the_flag_wins_over_the_signals_variable_and_that_over_the_general_one() {
    let url = |flag, env: Env<'_>| {
        settings(flag, env)
            .unwrap()
            .map(|settings| settings.to_string())
    };
    let (general, signal) = (
        ("ENDPOINT", "http://a.test/base/"),
        ("METRICS_ENDPOINT", "http://b.test:1"),
    );
    assert_eq!(url(None, &[("ENDPOINT", " "), ("PROTOCOL", "grpc")]), None);
    assert_eq!(
        url(None, &[general]).unwrap(),
        "http://a.test/base/v1/metrics"
    );
    assert_eq!(url(None, &[general, signal]).unwrap(), "http://b.test:1/");
    assert_eq!(
        url(Some("HTTP://[::1]:4318/\r"), &[general, signal]).unwrap(),
        "http://[::1]:4318/v1/metrics"
    );
    assert_eq!(
        url(Some("http://u:hunter2@c.test/in?key=hunter2"), &[]).unwrap(),
        "http://c.test/in"
    );
    assert!(
        settings(
            None,
            &[
                general,
                ("PROTOCOL", "grpc"),
                ("METRICS_PROTOCOL", "http/protobuf")
            ]
        )
        .is_ok()
    );
}

#[test]
fn headers_logins_and_resource_attributes_reach_the_collector() {
    let collector = Collector::start(|_| Reply::Status(200));
    let env = [
        ("HEADERS", "ignored=1"),
        ("METRICS_HEADERS", " X-Key = a%2Cb=c , tenant=7,"),
        ("COMPRESSION", "None"),
        (
            "OTEL_RESOURCE_ATTRIBUTES",
            "service.name=lost,site=Z%C3%BCrich,host.name=mine",
        ),
        ("OTEL_SERVICE_NAME", "fabric"),
    ];
    export_once(
        &format!("http://me:p%40ss@{}?db=1", collector.address),
        &env,
        &swept(1),
    )
    .unwrap();
    let request = &collector.requests()[0];
    assert_eq!(request.target, "/v1/metrics?db=1");
    let names = [
        "x-key",
        "tenant",
        "authorization",
        "ignored",
        "content-encoding",
    ];
    let headers = names.map(|name| request.headers.get(name).map(String::as_str));
    assert_eq!(
        headers,
        [
            Some("a,b=c"),
            Some("7"),
            Some("Basic bWU6cEBzcw=="),
            None,
            None
        ]
    );
    let resource = decode(&request.body).0;
    assert_eq!(
        ["service.name", "site", "host.name"].map(|key| &resource[key]),
        ["fabric", "Zürich", "mine"]
    );
}

#[test]
fn a_bad_setting_is_named_and_no_secret_is_repeated() {
    let cases = [
        ("ENDPOINT", "c.test:4318", "write one like http://"),
        (
            "ENDPOINT",
            "http://u:hunter2@c.test:99999",
            "write one like http://",
        ),
        ("ENDPOINT", "http://u:12/hunter2@c.test", "percent-encode"),
        ("ENDPOINT", "http://u:12#hunter2@c.test", "percent-encode"),
        ("ENDPOINT", "grpc://c.test:4317", "does not speak grpc"),
        ("PROTOCOL", "grpc", "does not speak grpc"),
        ("METRICS_PROTOCOL", "http/json", "use http/protobuf"),
        ("HEADERS", "a=b,Bearer hunter2", "entry 2 is not key=value"),
        (
            "HEADERS",
            "Authorization: Basic hunter2==",
            "entry 1 has a character",
        ),
        ("HEADERS", "a=hunter2%0D%0Ab", "entry 1 has a character"),
        ("HEADERS", "a=hunter2é", "entry 1 has a character"),
        ("COMPRESSION", "zstd", "use gzip or none"),
        ("TIMEOUT", "10s", "milliseconds"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "0", "above 0"),
        ("OTEL_RESOURCE_ATTRIBUTES", "=x", "entry 1"),
        ("CERTIFICATE", "absent.pem", "cannot read absent.pem"),
        ("CERTIFICATE", "Cargo.toml", "no certificate in PEM"),
        ("CERTIFICATE", "-----BEGIN hunter2", "not its contents"),
        ("CLIENT_KEY", "key.pem", "CLIENT_CERTIFICATE as well"),
    ];
    for (name, value, expected) in cases {
        let error =
            settings(None, &[(name, value), ("ENDPOINT", "http://c.test")]).expect_err(value);
        assert!(
            error.contains(&format!("{name}: ")) && error.contains(expected),
            "{error}"
        );
        assert!(!error.contains("hunter2"), "{error}");
    }
}

/// Writes `NAME.pem` and `NAME.key`. All but `ca` are signed by it.
fn issue(directory: &Path, name: &str) {
    let own = format!("-subj /CN={name} -keyout {name}.key -out {name}.pem");
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    let signer = if name == "ca" { "" } else { leaf };
    let line =
        format!("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 {own} {signer}");
    let output = Command::new("openssl")
        .args(line.split_whitespace())
        .current_dir(directory)
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
#[ignore = "needs openssl"]
#[allow(
    deprecated,
    reason = "rustls would have a server use post-quantum key exchange"
)]
fn tls_checks_the_collector_and_presents_the_clients_certificate() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["ca", "server", "client"] {
        issue(directory.path(), name);
    }
    let path = |name: &str| directory.path().join(name).to_str().unwrap().to_owned();
    let certificate = |name: &str| CertificateDer::from_pem_file(path(name)).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate("ca.pem")).unwrap();
    let clients = rustls::server::WebPkiClientVerifier::builder(roots.into())
        .build()
        .unwrap();
    let key = PrivateKeyDer::from_pem_file(path("server.key")).unwrap();
    let config = rustls::ServerConfig::builder().with_client_cert_verifier(clients);
    let config = Arc::new(
        config
            .with_single_cert(vec![certificate("server.pem")], key)
            .unwrap(),
    );
    let session = move || rustls::ServerConnection::new(Arc::clone(&config)).unwrap();
    let collector = Collector::behind(
        move |socket| Box::new(rustls::StreamOwned::new(session(), socket)),
        |_| Reply::Status(200),
    );

    let (url, metrics) = (format!("https://{}", collector.address), swept(1));
    let [ca, client, key, wrong] = ["ca.pem", "client.pem", "client.key", "server.key"].map(path);
    let saved_on_windows = format!(
        "\u{feff}{}",
        std::fs::read_to_string(&ca).unwrap().replace('\n', "\r\n")
    );
    std::fs::write(&ca, saved_on_windows).unwrap();
    let env = [
        ("CERTIFICATE", &*ca),
        ("CLIENT_CERTIFICATE", &*client),
        ("CLIENT_KEY", &*key),
    ];
    let untrusted = export_once(&url, &env[1..], &metrics).unwrap_err();
    assert!(
        untrusted.contains("OTEL_EXPORTER_OTLP_CERTIFICATE"),
        "{untrusted}"
    );
    export_once(&url, &env[..1], &metrics).unwrap_err();
    assert_eq!(collector.count(), 0);
    export_once(&url, &env, &metrics).unwrap();
    assert_eq!(collector.count(), 1);
    assert!(
        settings(Some(&url), &[env[1], ("CLIENT_KEY", &wrong)])
            .unwrap_err()
            .contains("does not go with")
    );
}
