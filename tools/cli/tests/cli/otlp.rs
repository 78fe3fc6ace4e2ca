//! `madsweep run --otlp`.

use crate::common;
use crate::otlp_collector;
use crate::otlp_rig;

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::process::Command;

use common::{Running, fails, succeeds};
use otlp_collector::{Collector, Point, Reply, decode};
use otlp_rig::{agent, bytes_sent, free_address, serve};

/// Checks that the bytes in `points` are the store's totals, at the time of its last sweep.
fn assert_last_sweep(points: &[Point], store: &Path) {
    let (time_us, stored) = bytes_sent(store).pop_last().unwrap();
    let of_ports = points
        .iter()
        .filter(|point| point.attributes.contains_key("hw.id"));
    let times_us: BTreeSet<i64> = of_ports.map(|point| (point.time / 1000) as i64).collect();
    assert_eq!(times_us, BTreeSet::from([time_us]));
    let sent = points
        .iter()
        .filter(|point| point.is("hw.network.io", &[("network.io.direction", "transmit")]));
    let sent: HashMap<_, _> = sent
        .map(|point| (point.attributes["hw.id"].clone(), point.value))
        .collect();
    assert_eq!(sent, stored);
}

#[test]
fn the_export_at_exit_has_the_last_sweep() {
    let collector = Collector::start(|_| Reply::Status(200));
    let store = tempfile::tempdir().unwrap();
    let mut run = agent("fat-tree:4", store.path());
    succeeds(
        run.args(["--count", "2", "--otlp-interval", "1h"])
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url()),
    );
    assert_last_sweep(&collector.points(0), store.path());
}

#[test]
fn an_outage_and_its_end_are_each_logged_once_without_secrets() {
    let collector = Collector::start(|at| Reply::Status(if at < 3 { 500 } else { 200 }));
    let (store, url) = (
        tempfile::tempdir().unwrap(),
        format!("http://me:hunter2@{}", collector.address),
    );
    let mut run = agent("fat-tree:4", store.path());
    run.args(["--otlp", &url, "--otlp-interval", "100ms"])
        .env("OTEL_EXPORTER_OTLP_HEADERS", "key=hunter2");
    let mut run = Running::start(&mut run);
    collector.wait_for(6);
    assert!(run.terminate().success());
    let log = run.output();
    let counts =
        ["cannot export", "arrive again, after 3", "hunter2"].map(|text| log.matches(text).count());
    assert_eq!(counts, [1, 1, 0], "{log}");
}

#[test]
fn grpc_is_refused_at_the_start() {
    let collector = Collector::start(|_| Reply::Status(200));
    let store = tempfile::tempdir().unwrap();
    let mut run = agent("fat-tree:4", store.path());
    run.args(["--count", "1", "--otlp", &collector.url()])
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    assert!(fails(&mut run, 2).contains("use http/protobuf"));
    assert_eq!(collector.count(), 0);
}

#[test]
#[ignore = "needs python3 with rotel"]
fn a_real_collector_passes_on_every_series_of_the_ndr_cluster() {
    let Some(dump) = rig::ndr_dump() else { return };
    let behind = Collector::start(|_| Reply::Status(200));
    let store = tempfile::tempdir().unwrap();
    let package =
        succeeds(Command::new("python3").args(["-c", "import rotel; print(rotel.__path__[0])"]));
    let address = free_address();
    let mut rotel = Command::new(Path::new(package.trim()).join("rotel-agent"));
    rotel.env_clear().args([
        "start",
        "--otlp-grpc-endpoint",
        "127.0.0.1:0",
        "--otlp-exporter-protocol",
        "http",
    ]);
    rotel.args([
        "--otlp-http-endpoint",
        &address.to_string(),
        "--otlp-exporter-endpoint",
        &behind.url(),
    ]);
    rotel.args(["--otlp-exporter-request-timeout", "60s"]);
    let _rotel = serve(&mut rotel, address);

    let mut run = agent(dump.to_str().unwrap(), store.path());
    run.args([
        "--count",
        "3",
        "--otlp",
        &format!("http://{address}"),
        "--otlp-interval",
        "1h",
    ]);
    succeeds(run.env("OTEL_EXPORTER_OTLP_TIMEOUT", "25000"));

    // Those of the 22 counters that each port has in the store, its link state and whether it answered;
    // for a port with a cable also two rates and the utilization.
    let reader = store::Reader::open(store.path(), None).unwrap();
    let image = reader
        .image(model::At::NEWEST, jiff::Timestamp::now())
        .unwrap();
    let counters: usize = image
        .samples
        .deltas
        .iter()
        .map(|column| column.iter().flatten().count())
        .sum();
    let cabled = image
        .topology
        .ports()
        .iter()
        .filter(|port| port.peer.is_some())
        .count();
    assert_eq!(cabled, 2228);
    let expected = counters + 2 * image.topology.len() + 3 * cabled;

    let of_port =
        |point: &&Point| point.attributes.contains_key("hw.id") && !point.name.contains(".link.");
    let mut points = Vec::new();
    let mut read = 0;
    rig::wait_until("every series is passed on", || {
        for request in behind.requests().into_iter().skip(read) {
            points.extend(decode(&request.body).1);
            read += 1;
        }
        points.iter().filter(of_port).count() >= expected
    });
    let series: BTreeSet<_> = points
        .iter()
        .filter(of_port)
        .map(|it| (&it.name, &it.attributes))
        .collect();
    assert_eq!(series.len(), expected);
    assert_last_sweep(&points, store.path());
    for name in [
        "madsweep.group.throughput",
        "madsweep.link.utilization",
        "madsweep.sweep.duration",
    ] {
        assert!(points.iter().any(|point| point.name == name), "{name}");
    }
}

#[test]
fn a_long_retry_after_is_logged() {
    let collector = Collector::start(|_| Reply::Header(429, "Retry-After: 200".into()));
    let store = tempfile::tempdir().unwrap();
    let mut run = agent("fat-tree:4", store.path());
    run.args(["--otlp", &collector.url(), "--otlp-interval", "100ms"]);
    Running::start(&mut run).wait_for("nothing is exported for 200 s");
}

#[test]
#[ignore = "needs openssl"]
fn https_trusts_the_systems_authorities() {
    let directory = tempfile::tempdir().unwrap();
    let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    for (name, signer) in [("ca", ""), ("other", ""), ("server", leaf)] {
        let line = format!(
            "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} -keyout {name}.key \
             -out {name}.pem {signer}"
        );
        succeeds(
            Command::new("openssl")
                .args(line.split_whitespace())
                .current_dir(&directory),
        );
    }
    let address = free_address();
    let mut server = Command::new("openssl");
    server
        .args("s_server -www -cert server.pem -key server.key -accept".split(' '))
        .arg(address.to_string());
    let _server = serve(server.current_dir(&directory), address);
    let url = format!("https://{address}");
    let said = |command: &mut Command, authorities: &str, status: i32| {
        let file = directory.path().join(authorities);
        fails(
            command
                .env("SSL_CERT_FILE", file)
                .env_remove("SSL_CERT_DIR"),
            status,
        )
    };

    // The server is neither an agent nor a collector, which shows only once TLS has let the request through.
    let mut ask = common::madsweep(["pa", "image", "--agent", &url]);
    ask.env("MADSWEEP_TOKEN", "0123456789abcdef");
    assert!(said(&mut ask, "other.pem", 1).contains("UnknownIssuer"));
    assert!(said(&mut ask, "absent.pem", 1).contains("install ca-certificates"));
    assert!(!said(&mut ask, "ca.pem", 1).contains("certificate"));

    let mut run = agent("fat-tree:4", &directory.path().join("store"));
    run.args(["--count", "1", "--otlp", &url])
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "1000");
    assert!(said(&mut run, "other.pem", 1).contains("UnknownIssuer"));
    assert!(said(&mut run, "absent.pem", 2).contains("install ca-certificates"));
    assert!(!said(&mut run, "ca.pem", 1).contains("certificate"));
}
