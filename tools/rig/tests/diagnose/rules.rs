//! Each rule on a small fabric.

use analyzers::diagnose::{Detector, HostIndex, Selection};
use madsweep_rig::virtual_time::Bench;
use model::{Ledger, LiveImage, Topology};

use crate::plot::{fault, flow, host};

const SWEEPS: u64 = 24;

/// A line for each finding on `fat-tree:4`.
fn told(
    scenario: &str,
    hosts: Option<&str>,
    view: impl FnMut(LiveImage) -> Option<LiveImage>,
) -> Vec<String> {
    told_of(
        Bench::new(&format!("topology = 'fat-tree:4'\n{scenario}")),
        hosts,
        view,
    )
}

fn told_of(
    mut bench: Bench,
    hosts: Option<&str>,
    mut view: impl FnMut(LiveImage) -> Option<LiveImage>,
) -> Vec<String> {
    let mut detector = Detector::new(Default::default());
    let mut topology = Default::default();
    for image in (0..SWEEPS).filter_map(|_| view(bench.sweep())) {
        detector.add(&image, Some(&image.readings));
        topology = image.topology.clone();
    }
    let mut findings = detector.findings();
    if let Some(hosts) = hosts.map(|hosts| hosts.parse().unwrap()) {
        let selection = Selection::new(&hosts, &HostIndex::of(&topology), &detector.snapshot());
        findings.retain(|finding| selection.includes(finding));
    }
    let line = |of: &analyzers::diagnose::Finding| {
        let end = of.report.end.as_ref().unwrap();
        format!("{} {end}: {}", of.kind().name(), of.report.evidence)
    };
    findings.iter().map(|finding| line(finding)).collect()
}

#[track_caller]
fn assert_told(told: &[String], expected: &[&[&str]]) {
    let matches = |(line, parts): (&String, &&[&str])| parts.iter().all(|part| line.contains(part));
    assert!(
        told.len() == expected.len() && told.iter().zip(expected).all(matches),
        "{told:#?}"
    );
}

#[test]
fn a_dead_switch_is_one_finding_that_covers_its_hosts() {
    for (kind, rest) in [
        ("reboot", "down = '1h'"),
        ("reboot", "down = '8s'"),
        ("silent", ""),
    ] {
        let told = told(
            &fault(kind, "leaf-02-01", &format!("at = '3s'; {rest}")),
            None,
            Some,
        );
        assert_told(
            &told,
            &[&[
                "silent-node leaf-02-01",
                "dead switch",
                "2 hosts: cn00011, cn00012",
            ]],
        );
    }
    let own_link = fault("link-down", &host(1), "at = '3s'");
    assert_told(
        &told(&own_link, None, Some),
        &[&["silent-node cn00001", "its link is down"]],
    );
    let never_seen = fault("silent", "spine-02-00", "");
    assert_told(
        &told(&never_seen, None, Some),
        &[&["silent-node", "never answered", "3 more links"]],
    );
    let reboots = [3, 8, 13, 18].map(|at| {
        fault(
            "reboot",
            "spine-01-01",
            &format!("at = '{at}s'; down = '1s'"),
        )
    });
    assert_told(
        &told(&reboots.concat(), None, Some),
        &[&["flapping-link spine-01-01", "restarted 4 times"]],
    );
}

fn incast() -> String {
    let senders = [5, 9, 13].map(host);
    flow(&format!(
        "pattern = 'incast'; to = '{}'; hosts = {senders:?}; level = 0.8",
        host(16)
    ))
}

#[test]
fn hosts_keep_to_their_links_and_to_the_roots_that_hold_them_back() {
    let scenario = incast()
        + &fault(
            "counter-rate",
            "spine-01-00",
            "port = 1; counter = 'symbol_errors'; per_second = 50",
        )
        + &fault("silent", &host(6), "at = '2s'")
        + &fault("retrain", "core-01-01", "port = 1; rate = '2xHDR'");
    let [cable, jam, slow, silent]: [&[&str]; 4] = [
        &["bad-cable spine-01-00 port 1"],
        &["congestion leaf-03-01 port 2"],
        &["slow-link"],
        &["silent-node cn00006"],
    ];
    assert_told(&told(&scenario, None, Some), &[cable, jam, slow, silent]);
    assert_told(&told(&scenario, Some("cn00005"), Some), &[cable, jam]);
    assert_told(&told(&scenario, Some("cn[00003-00004]"), Some), &[]);
}

#[test]
fn long_intervals_show_the_same_faults() {
    let scenario = incast()
        + &fault(
            "counter-rate",
            "spine-01-00",
            "port = 1; counter = 'rcv_errors'; per_second = 5",
        )
        + &fault("flap", &host(3), "down = '200ms'; up = '3s'");
    let mut ledger = Ledger::default();
    let every_fifth = |image: LiveImage| (image.info.id % 5 == 1).then(|| ledger.follow(&image));
    assert_told(
        &told(&scenario, None, every_fifth),
        &[
            &["flapping-link"],
            &["bad-cable"],
            &["congestion leaf-03-01"],
        ],
    );
}

#[test]
fn an_unknown_tick_or_a_stuck_counter_still_shows_what_it_can() {
    let without_ticks = |mut image: LiveImage| {
        let ports = image.topology.ports().iter().map(|&port| model::Port {
            tick_bytes: None,
            ..port
        });
        image.topology = Topology::new(image.topology.nodes().to_vec(), ports.collect())
            .0
            .into();
        Some(image)
    };
    assert_told(
        &told(&incast(), None, without_ticks),
        &[&["congestion leaf-03-01 port 2"]],
    );
    assert_told(
        &told(
            &flow("pattern = 'uniform'; level = 0.5"),
            None,
            without_ticks,
        ),
        &[],
    );

    let stuck = "[[devices]]\ngeneration = 'extended'\n".to_owned()
        + &fault(
            "counter-rate",
            &host(7),
            "counter = 'symbol_errors'; per_second = 1e6; at = '5s'",
        )
        + &[("leaf-03-00", 3), ("spine-03-00", 1)]
            .map(|(node, port)| {
                fault(
                    "set-counter",
                    node,
                    &format!("port = {port}; counter = 'link_downed'; value = 255"),
                )
            })
            .concat()
        + &fault(
            "flap",
            "leaf-03-00",
            "port = 3; down = '3s'; up = '3s'; at = '2s'",
        );
    assert_told(
        &told(&stuck, None, Some),
        &[
            &["bad-cable cn00007", "at least 65535 symbol_errors"],
            &["flapping-link"],
            // Its first two outages, before they were known to be a flap.
            &["down-link"],
            &["down-link"],
        ],
    );
}

#[test]
fn a_poor_link_quality_that_lasts_is_a_bad_cable() {
    let with_quality = |mut image: LiveImage| {
        let quality = |row: usize| match row {
            4 => 2,
            5 => 3,
            6 if image.info.id == 7 => 1,
            _ => 5,
        };
        image.samples.gauges[0] = (0..image.topology.len())
            .map(quality)
            .collect::<Vec<u8>>()
            .into();
        Some(image)
    };
    assert_told(
        &told("", None, with_quality),
        &[&["bad-cable cn00005", "quality 2 of 5"]],
    );
}

#[test]
fn the_same_faults_are_named_on_omni_path() {
    let told = |scenario: String| {
        let scenario = scenario.replace("mlx5_0", "hfi1_0");
        told_of(
            Bench::new(&format!("topology = 'opa-fat-tree:4'\n{scenario}")),
            None,
            Some,
        )
    };
    assert_told(&told(flow("pattern = 'uniform'; level = 0.5")), &[]);
    let scenario = incast()
        + &fault("flap", &host(3), "down = '200ms'; up = '3s'")
        + &fault(
            "counter-rate",
            "spine-01-00",
            "port = 1; counter = 'rcv_errors'; per_second = 50",
        )
        + &fault("link-down", "leaf-00-01", "port = 3; at = '2s'")
        + &fault(
            "retrain",
            "leaf-01-01",
            "port = 1; rate = '2x25G'; at = '2s'",
        )
        + &fault("silent", &host(11), "at = '2s'");
    assert_told(
        &told(scenario),
        &[
            &["bad-cable spine-01-00 port 1", "rcv_errors"],
            &["flapping-link leaf-00-01 port 1"],
            &["congestion leaf-03-01 port 2", "was full"],
            &["down-link", "port"],
            &["slow-link leaf-01-01 port 1", "2x25G"],
            &["silent-node cn00011 hfi1_0"],
        ],
    );
    let one_lane = fault(
        "retrain",
        "leaf-01-01",
        "port = 1; rate = '1x25G'; at = '2s'",
    );
    assert_told(
        &told(one_lane),
        &[
            &["bad-cable", "quality 2 of 5"],
            &["slow-link leaf-01-01 port 1"],
        ],
    );
}

#[test]
fn a_switch_most_of_whose_links_flap_is_one_finding() {
    let flaps = [1, 2, 3].map(|port| {
        let keys = format!("port = {port}; at = '2s'; down = '300ms'; up = '4s'");
        fault("flap", "spine-01-01", &keys)
    });
    assert_told(
        &told(&flaps.concat(), None, Some),
        &[&["flapping-link spine-01-01", "3 links of this switch flap"]],
    );
}

/// NVIDIA's limits allow an HDR link 1.44 errors in 12 minutes, and 1.5 in 125.
#[test]
fn a_cable_is_bad_at_ten_errors_beyond_its_limit() {
    let burst = |errors: u32| {
        let keys = format!("port = 1; counter = 'symbol_errors'; value = {errors}; at = '5s'");
        told(&fault("add-counter", "spine-01-00", &keys), None, Some)
    };
    assert_told(&burst(11), &[]);
    assert_told(&burst(12), &[&["bad-cable", "12 symbol_errors", "1e-14"]]);
}

#[test]
fn a_tool_that_clears_the_whole_fabric_is_one_finding() {
    let mut bench = Bench::new("topology = 'fat-tree:6'");
    let topology = bench.discover();
    let clears = (0..topology.len()).filter(|&row| topology.keys()[row].port != 0);
    let clears = clears.map(|row| {
        let keys = format!("port = {}; every = '4s'", topology.keys()[row].port);
        fault("clear", &topology.node_of(row).name, &keys)
    });
    let mut bench = Bench::new(&format!(
        "topology = 'fat-tree:6'\n{}",
        String::from_iter(clears)
    ));
    let mut detector = Detector::new(Default::default());
    for _ in 0..SWEEPS {
        detector.add(&bench.sweep(), None);
    }
    let findings = detector.findings();
    let [finding] = &findings[..] else {
        panic!("{findings:#?}");
    };
    assert_eq!(finding.kind().name(), "unreadable-counter");
    assert!(finding.report.measure.count > Some(300), "{finding:?}");
}
