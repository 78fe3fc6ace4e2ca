//! What the series say, read back through `opentelemetry-proto` and from Prometheus' text.

mod metrics_fabric;
mod otlp_collector;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use analyzers::diagnose::{Finding, Kind, Report, Snapshot};
use mad_codec::Counter::*;
use mad_codec::CounterSet;
use madsweep_metrics::otlp;
use madsweep_metrics::{Metrics, PortSeries};
use metrics_fabric::{Fabric, host, link_quality, switch, text_of, time_of};
use model::{PortKey, Status};
use otlp_collector::{Point, decode};

const HOSTILE: &str = "a\"} 1\nb\\ \u{1b}[2J#é";

fn points(metrics: &Metrics) -> Vec<Point> {
    let mut points = Vec::new();
    let keep = |request: &[u8]| {
        points.extend(decode(request).1);
        Ok::<_, ()>(())
    };
    otlp::encode(metrics, &[], keep).unwrap();
    points
}

#[track_caller]
fn find(metrics: &Metrics, name: &str, attributes: &[(&str, &str)]) -> Option<Point> {
    let mut found: Vec<Point> = points(metrics)
        .into_iter()
        .filter(|p| p.is(name, attributes))
        .collect();
    assert!(found.len() <= 1, "{found:#?}");
    found.pop()
}

#[track_caller]
fn value(metrics: &Metrics, name: &str, attributes: &[(&str, &str)]) -> Option<f64> {
    find(metrics, name, attributes).map(|point| point.value)
}

/// The total of a port's symbol errors, with its start and its time.
fn errors(metrics: &Metrics, port: PortKey) -> Option<(f64, u64, u64)> {
    let point = find(
        metrics,
        "hw.errors",
        &[
            ("hw.id", &port.to_string()),
            ("error.type", "symbol_errors"),
        ],
    )?;
    Some((point.value, point.start, point.time))
}

fn open_findings(reports: impl IntoIterator<Item = Report>) -> Arc<Snapshot> {
    let finding = |(index, report): (usize, Report)| {
        Arc::new(Finding {
            id: index.to_string(),
            subject: Kind::SilentNode.of_node(mad_codec::Guid(index as u64)),
            since: Default::default(),
            until: Default::default(),
            is_ongoing: true,
            sound_seconds: 0.0,
            closing: None,
            silenced: None,
            report,
        })
    };
    let findings = reports.into_iter().enumerate().map(finding).collect();
    Arc::new(Snapshot::default().with_findings(findings))
}

/// Metrics in which every series has a point.
fn everything() -> Metrics {
    let mut fabric = Fabric::new(0);
    let metrics = Metrics::new(HOSTILE, PortSeries::All).with_phy(link_quality());
    fabric.cable([(0, HOSTILE), (1, "")]);
    fabric.counters = CounterSet::ALL;
    metrics.observe(&fabric.sweep());
    fabric.link_quality = Some(4);
    metrics.observe(
        &fabric
            .set(host(0), SymbolErrors, 5)
            .set(host(0), XmitBytes, 1000)
            .sweep(),
    );
    let effect = Report {
        cause: Some("0".to_owned()),
        ..Report::default()
    };
    metrics.findings(open_findings([Report::default(), effect]));
    metrics.has_rival(false);
    metrics.store_paused(false);
    metrics.round_trips(&[(0.99, Duration::from_micros(250))]);
    metrics.images_dropped("store", 2);
    metrics.acm(None, "resolve", 3);
    metrics.acm(Some(1), HOSTILE, 4);
    metrics
}

#[test]
fn a_port_has_bytes_from_words_both_ends_and_the_sweeps_time() {
    let mut fabric = Fabric::new(2);
    let metrics = Metrics::new("f", PortSeries::All);
    metrics.observe(&fabric.set(host(1), XmitBytes, 1 << 40).sweep());
    metrics.observe(
        &fabric
            .set(host(1), XmitBytes, (1 << 40) + 781_250_000)
            .sweep(),
    );

    let id = ("hw.id", "0x0000000000010001/1");
    let sent = find(
        &metrics,
        "hw.network.io",
        &[id, ("network.io.direction", "transmit")],
    )
    .unwrap();
    assert_eq!(
        (sent.value, sent.start, sent.time),
        (3_125e6, time_of(1), time_of(2))
    );
    let ends = [
        ("hw.name", "host-1"),
        ("madsweep.peer.id", "0x0000000000020001/1"),
        ("madsweep.peer.name", "leaf-1"),
    ];
    assert!(sent.is("hw.network.io", &ends), "{sent:?}");
    assert_eq!(
        value(&metrics, "hw.network.bandwidth.utilization", &[id]),
        Some(0.25)
    );
    assert_eq!(
        value(&metrics, "hw.network.bandwidth.limit", &[id]),
        Some(12.5e9)
    );
    assert_eq!(
        value(&metrics, "madsweep.port.bandwidth.enabled", &[id]),
        Some(25e9)
    );
    assert_eq!(
        value(&metrics, "madsweep.link.utilization", &[id]),
        Some(0.25)
    );
    let hosts = [("madsweep.group", "HFIs"), ("madsweep.scope", "send")];
    assert_eq!(
        value(&metrics, "madsweep.group.throughput", &hosts),
        Some(3_125e6)
    );
}

#[test]
fn totals_keep_their_start_through_dropped_images_a_clear_and_a_reboot() {
    let mut fabric = Fabric::new(1);
    let metrics = Metrics::new("f", PortSeries::All);
    let port = host(0);
    metrics.observe(
        &fabric
            .set(port, SymbolErrors, 100)
            .set(port, XmitBytes, 9)
            .set(port, RcvBytes, 9)
            .sweep(),
    );
    assert_eq!(errors(&metrics, port), Some((0.0, time_of(1), time_of(1))));

    fabric.set(port, SymbolErrors, 103).sweep();
    metrics.observe(&fabric.set(port, SymbolErrors, 110).sweep());
    assert_eq!(errors(&metrics, port), Some((10.0, time_of(1), time_of(3))));

    // The image that first shows the clear is dropped.
    fabric.set(port, SymbolErrors, 2).sweep();
    metrics.observe(&fabric.set(port, SymbolErrors, 4).sweep());
    assert_eq!(errors(&metrics, port), Some((14.0, time_of(1), time_of(5))));

    fabric.status.insert(port, Status::NoResponse);
    metrics.observe(&fabric.sweep());
    fabric.status.clear();
    metrics.observe(
        &fabric
            .set(port, SymbolErrors, 50)
            .set(port, XmitBytes, 1)
            .set(port, RcvBytes, 1)
            .sweep(),
    );
    metrics.observe(&fabric.set(port, SymbolErrors, 51).sweep());
    assert_eq!(errors(&metrics, port), Some((15.0, time_of(1), time_of(8))));

    let restarted = Metrics::new("f", PortSeries::All);
    restarted.observe(&fabric.set(port, SymbolErrors, 60).sweep());
    assert_eq!(
        errors(&restarted, port),
        Some((0.0, time_of(9), time_of(9)))
    );
}

#[test]
fn totals_follow_a_port_to_another_row_and_start_anew_under_another_name() {
    let mut fabric = Fabric::new(2);
    let metrics = Metrics::new("f", PortSeries::All);
    metrics.observe(&fabric.sweep());
    metrics.observe(
        &fabric
            .set(host(0), SymbolErrors, 5)
            .set(host(1), SymbolErrors, 7)
            .sweep(),
    );
    fabric.cable([(2, "host-2"), (1, "renamed"), (0, "host-0")]);
    metrics.observe(
        &fabric
            .set(host(2), SymbolErrors, 900)
            .set(host(1), SymbolErrors, 8)
            .sweep(),
    );

    assert_eq!(
        errors(&metrics, host(0)),
        Some((5.0, time_of(1), time_of(3)))
    );
    assert_eq!(
        errors(&metrics, host(1)),
        Some((1.0, time_of(2), time_of(3)))
    );
    assert_eq!(
        errors(&metrics, host(2)),
        Some((0.0, time_of(3), time_of(3)))
    );
    assert_eq!(
        errors(&metrics, switch(1)),
        Some((0.0, time_of(2), time_of(3)))
    );
}

#[test]
fn what_is_unknown_is_absent() {
    let mut fabric = Fabric::new(3);
    let metrics = Metrics::new("f", PortSeries::All);
    fabric
        .set(host(2), SymbolErrors, 0xffff)
        .saturated
        .insert(host(2), CounterSet::of(&[SymbolErrors]));
    metrics.observe(&fabric.sweep());
    let rates = [
        "hw.network.bandwidth.utilization",
        "madsweep.group.max_score",
    ];
    assert!(
        !points(&metrics)
            .iter()
            .any(|point| rates.contains(&point.name.as_str()))
    );
    fabric
        .status
        .extend([(host(0), Status::NoResponse), (host(1), Status::Down)]);
    metrics.observe(&fabric.sweep());

    let of = |name: &str, port: PortKey| value(&metrics, name, &[("hw.id", &port.to_string())]);
    assert_eq!([0, 1, 2].map(|n| errors(&metrics, host(n))), [None; 3]);
    assert_eq!(
        [0, 1, 2].map(|n| of("madsweep.port.responding", host(n))),
        [Some(0.0), None, Some(1.0)]
    );
    assert_eq!(
        [0, 1, 2].map(|n| of("hw.network.up", host(n))),
        [Some(1.0), Some(0.0), Some(1.0)]
    );
    assert_eq!(of("hw.network.bandwidth.limit", host(1)), None);
    assert_eq!(value(&metrics, "madsweep.saturated.ports", &[]), Some(1.0));
    assert_eq!(
        value(&metrics, "madsweep.ports", &[("madsweep.status", "ok")]),
        Some(4.0)
    );
    assert_eq!(
        value(&metrics, "hw.errors", &[("error.type", "fm_config_errors")]),
        None
    );
}

#[test]
fn a_burst_between_exports_shows_in_groups_and_worst_links_whatever_ports_are_exported() {
    for (wanted, ports) in [
        (PortSeries::All, 30),
        (PortSeries::Adapters, 15),
        (PortSeries::None, 0),
    ] {
        let mut fabric = Fabric::new(15);
        let metrics = Metrics::new("f", wanted);
        metrics.observe(&fabric.sweep());
        for n in 0..15 {
            fabric
                .set(host(n), SymbolErrors, 10 + n)
                .set(switch(n), SymbolErrors, 200 + n);
        }
        for _ in 0..20 {
            metrics.observe(&fabric.sweep());
        }

        let named = |name: &str| {
            points(&metrics)
                .into_iter()
                .filter(|p| p.name == name)
                .collect::<Vec<_>>()
        };
        assert_eq!(named("hw.network.up").len(), ports);
        let worst = named("madsweep.link.score");
        let worst: Vec<_> = worst
            .iter()
            .map(|link| (link.attributes["hw.name"].clone(), link.value))
            .collect();
        assert_eq!(
            worst,
            (5..15)
                .rev()
                .map(|n| (format!("leaf-{n}"), f64::from(200 + n)))
                .collect::<Vec<_>>()
        );
        let hosts = [("madsweep.group", "HFIs"), ("error.type", "symbol_errors")];
        assert_eq!(
            value(&metrics, "madsweep.group.errors", &hosts),
            Some(255.0)
        );

        for _ in 0..42 {
            metrics.observe(&fabric.sweep());
        }
        assert_eq!(named("madsweep.link.score"), []);
    }
}

#[test]
fn a_silent_host_is_scored_by_what_its_switch_counted() {
    let mut fabric = Fabric::new(1);
    let metrics = Metrics::new("f", PortSeries::None);
    metrics.observe(&fabric.sweep());
    fabric.status.insert(host(0), Status::NoResponse);
    metrics.observe(
        &fabric
            .set(switch(0), RcvConstraintErrors, 30)
            .set(switch(0), RcvBytes, 250)
            .sweep(),
    );

    let security = [
        ("madsweep.group", "All"),
        ("madsweep.scope", "internal"),
        ("madsweep.category", "security"),
    ];
    assert_eq!(
        value(&metrics, "madsweep.group.max_score", &security),
        Some(30.0)
    );
    let sent = [("madsweep.group", "HFIs"), ("madsweep.scope", "send")];
    assert_eq!(
        value(&metrics, "madsweep.group.throughput", &sent),
        Some(1000.0)
    );
    assert_eq!(
        value(&metrics, "madsweep.link.score", &security[2..]),
        Some(30.0)
    );
}

#[test]
fn an_export_under_way_neither_blocks_sweeps_nor_mixes_them() {
    let mut fabric = Fabric::new(300);
    let metrics = Metrics::new("f", PortSeries::All);
    metrics.observe(&fabric.sweep());
    metrics.observe(&fabric.set(host(0), Qp1Dropped, 1).sweep());
    let mut requests = 0;
    let mut seen = Vec::new();
    let sweep_meanwhile = |request: &[u8]| {
        requests += 1;
        metrics.observe(&fabric.set(host(0), Qp1Dropped, 1 + requests).sweep());
        let wanted = [("hw.name", "host-0"), ("error.type", "qp1_dropped")];
        seen.extend(
            decode(request)
                .1
                .iter()
                .filter(|p| p.is("hw.errors", &wanted))
                .map(|p| (p.value, p.time)),
        );
        Ok::<_, ()>(())
    };
    otlp::encode(&metrics, &[], sweep_meanwhile).unwrap();
    assert!(requests > 2);
    assert_eq!(seen, [(1.0, time_of(2))]);
}

#[test]
fn the_agents_counters_add_up_and_ibacms_survive_its_restart() {
    let metrics = everything();
    for reading in [10, 2, 6] {
        metrics.acm(None, "resolve", reading);
    }
    metrics.images_dropped("store", 1);
    metrics.store_failed();
    let expected = [
        ("madsweep.sweeps", 2.0),
        ("madsweep.mads.sent", 14.0),
        ("madsweep.acm.events", 16.0),
        ("madsweep.images.dropped", 3.0),
        ("madsweep.store.failures", 1.0),
        ("madsweep.export.failures", 0.0),
        ("madsweep.mad.round_trip", 0.00025),
    ];
    assert_eq!(
        expected.map(|(name, _)| (name, value(&metrics, name, &[]).unwrap())),
        expected
    );
}

#[test]
fn each_counter_and_gauge_of_a_port_has_a_series_of_its_own() {
    let mut all = points(&everything());
    all.retain(|point| point.attributes.get("hw.id") == Some(&host(0).to_string()));
    let counters = all.iter().filter(|point| point.kind == "Counter");
    let distinct: BTreeSet<_> = counters
        .map(|point| (&point.name, &point.attributes))
        .collect();
    assert_eq!(distinct.len(), mad_codec::Counter::COUNT);
    let notices = all
        .iter()
        .filter(|point| point.name == "madsweep.port.congestion.notices");
    let notices: Vec<_> = notices
        .map(|point| point.attributes["madsweep.counter"].as_str())
        .collect();
    assert_eq!(notices, ["rcv_fecn", "rcv_becn", "mark_fecn"]);
    assert!(
        all.iter()
            .any(|point| point.name == "madsweep.port.link_quality" && point.value == 4.0)
    );
}

#[test]
fn ports_have_series_while_the_fabric_is_small_whatever_it_was_at_the_start() {
    let mut fabric = Fabric::new(1);
    let metrics = Metrics::new("f", PortSeries::BySize);
    for (hosts, with_series, omitted) in [(1, 2, 0.0), (10_001, 0, 20_002.0), (3, 6, 0.0)] {
        fabric.cable((0..hosts).map(|n| (n, format!("host-{n}"))));
        metrics.observe(&fabric.set(host(0), SymbolErrors, 100 + hosts).sweep());
        assert_eq!(
            text_of(&metrics).matches("\nhw_network_up{").count(),
            with_series
        );
        assert_eq!(
            value(&metrics, "madsweep.omitted.ports", &[]),
            Some(omitted)
        );
    }
}

#[test]
fn only_the_first_thousand_groups_have_series_and_the_rest_are_counted() {
    let mut fabric = Fabric::new(1);
    let metrics = Metrics::new("f", PortSeries::None);
    fabric.add_groups(1500);
    let image = fabric.sweep();
    metrics.observe(&image);
    let exported: BTreeSet<String> = points(&metrics)
        .iter()
        .filter_map(|point| point.attributes.get("madsweep.group").cloned())
        .collect();
    let (first, rest) = image.groups.list().split_at(1000);
    assert_eq!(
        exported,
        first.iter().map(|group| group.name.clone()).collect()
    );
    assert_eq!(
        value(&metrics, "madsweep.omitted.groups", &[]),
        Some(rest.len() as f64)
    );
}

#[test]
fn an_agent_that_stops_sweeping_keeps_only_its_own_counters() {
    let metrics = everything();
    assert_eq!(value(&metrics, "madsweep.epoch", &[]), Some(0.0));
    metrics.withdraw();
    for point in points(&metrics) {
        let is_own = point.kind != "Gauge"
            && !point.name.contains(".group.")
            && !point.name.contains(".acm.");
        assert!(
            is_own && !point.attributes.contains_key("hw.id"),
            "{point:?}"
        );
    }
    assert_eq!(value(&metrics, "madsweep.sweeps", &[]), Some(2.0));
    metrics.observe(&Fabric::new(1).set(host(0), SymbolErrors, 90).sweep());
    assert_eq!(
        errors(&metrics, host(0)),
        Some((0.0, time_of(1), time_of(1)))
    );
}

#[test]
fn names_stay_text_in_both_encodings() {
    let metrics = everything();
    let up = find(
        &metrics,
        "hw.network.up",
        &[("hw.id", &host(0).to_string())],
    )
    .unwrap();
    assert_eq!(up.attributes["hw.name"], r#"a"} 1\nb\ \u{1b}[2J#é"#);
    let text = text_of(&metrics);
    let escaped = r#""a\"} 1\\nb\\ \\u{1b}[2J#é""#;
    let line = format!(
        "\nhw_errors_total{{madsweep_fabric={escaped},hw_id=\"0x0000000000010000/1\",hw_name={escaped},\
         madsweep_node_type=\"adapter\",madsweep_peer_id=\"0x0000000000020000/1\",madsweep_peer_name=\"leaf-0\",\
         error_type=\"symbol_errors\",hw_type=\"network\"}} 5 1800000002000\n"
    );
    assert!(text.contains(&line), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
}

fn repository(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

#[test]
fn the_manual_lists_exactly_the_series_of_both_encodings() {
    // The manual gives these once, outside the tables.
    const SHARED: [&str; 6] = [
        "madsweep.fabric",
        "hw.id",
        "hw.name",
        "madsweep.node.type",
        "madsweep.peer.id",
        "madsweep.peer.name",
    ];
    let metrics = everything();
    let (text, mut series) = (text_of(&metrics), BTreeMap::<_, Vec<Point>>::new());
    for point in points(&metrics) {
        series.entry(point.name.clone()).or_default().push(point);
    }
    let row = |points: &Vec<Point>| {
        let Point {
            name,
            kind,
            unit,
            help,
            attributes,
            ..
        } = &points[0];
        let heading = text.lines().find_map(|line| {
            line.strip_prefix("# HELP ")?
                .strip_suffix(&format!(" {help}"))
        });
        let prometheus = heading.unwrap_or_else(|| panic!("Prometheus' text lacks {name}"));
        let samples = [format!("{prometheus}{{"), format!("{prometheus}_count{{")];
        let samples = text
            .lines()
            .filter(|line| samples.iter().any(|start| line.starts_with(start)));
        assert_eq!(samples.count(), points.len(), "{name}");
        let own = attributes
            .keys()
            .filter(|key| !SHARED.contains(&key.as_str()))
            .map(|key| format!("`{key}`"));
        let own = own.collect::<Vec<_>>().join(", ");
        format!("| `{name}` | `{prometheus}` | {kind}, `{unit}` | {own} | {help} |")
            .replace("|  |", "| |")
    };
    let exported: BTreeSet<String> = series.values().map(row).collect();
    assert_eq!(text.matches("# TYPE ").count(), exported.len());

    let manual = std::fs::read_to_string(repository("docs/metrics.md")).unwrap();
    let is_series = |line: &&str| {
        ["Counter, `", "Gauge, `", "Histogram, `"]
            .iter()
            .any(|it| line.contains(it))
    };
    let listed: BTreeSet<String> = manual
        .lines()
        .filter(is_series)
        .map(str::to_owned)
        .collect();
    let differing: Vec<&str> = exported
        .symmetric_difference(&listed)
        .map(String::as_str)
        .collect();
    assert!(
        differing.is_empty(),
        "only the code or only the manual has:\n{}",
        differing.join("\n")
    );
}

#[test]
fn the_alert_rules_use_only_names_that_are_exported() {
    let words = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words
            .filter(|word| word.starts_with("hw_") || word.starts_with("madsweep_"))
            .map(Into::into)
            .collect()
    };
    let used = words(
        &std::fs::read_to_string(repository("packaging/prometheus/madsweep.rules.yml")).unwrap(),
    );
    assert!(used.len() > 10);
    assert_eq!(&used - &words(&text_of(&everything())), BTreeSet::new());
}

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_no_fault_in_the_text() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text_of(&everything())).unwrap();
    assert_succeeds(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(file.reopen().unwrap()),
    );
}

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_pass_their_tests() {
    let tests = repository("packaging/prometheus/madsweep.rules.test.yml");
    assert_succeeds(Command::new("promtool").args(["test", "rules"]).arg(tests));
}
