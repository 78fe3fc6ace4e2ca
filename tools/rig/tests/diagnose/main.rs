//! `diagnose` on the real sweeper's images of simulated fabrics, scored against what was planted.

mod plot;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use analyzers::diagnose::{Diagnosis, Finding, Kind};
use madsweep_rig::virtual_time::Bench;
use model::{Ledger, LiveImage, PortKey, Topology};

const SWEEPS: u64 = 24;

use plot::{Plot, fault, flow, host};

/// A port that the simulator had as a root.
#[derive(Default)]
struct Root {
    /// Those of the sweeps at which it was one.
    seconds: Vec<u64>,
    victims: BTreeSet<PortKey>,
}

fn run(text: &str) -> (Bench, Vec<Finding>, BTreeMap<PortKey, Root>) {
    let mut bench = Bench::new(text);
    let mut diagnosis = Diagnosis::new(None);
    let mut roots: BTreeMap<PortKey, Root> = BTreeMap::new();
    while bench.net.elapsed() < Duration::from_secs(SWEEPS) {
        diagnosis.add(&bench.sweep());
        let now = bench.net.elapsed();
        let key = |(guid, port)| PortKey { guid, port };
        for jam in bench.net.fabric.congestion(now) {
            let root = roots.entry(key(jam.root)).or_default();
            root.seconds.push(now.as_secs());
            root.victims.extend(jam.victims.into_iter().map(key));
        }
    }
    (bench, diagnosis.findings(), roots)
}

fn fabrics() -> [(u8, Topology); 2] {
    [6, 8].map(|radix| {
        (
            radix,
            (*Bench::new(&format!("topology = 'fat-tree:{radix}'")).discover()).clone(),
        )
    })
}

#[derive(Debug, Default)]
struct Score {
    planted: usize,
    named: usize,
    /// Planted congestion that did not come about for four sweeps. It is not counted as planted.
    void: usize,
    /// Findings of congestion that the faults brought about elsewhere, as the simulator confirms.
    knock_on: usize,
    wrong: usize,
    victims: usize,
    /// Those of them that the simulator has behind the same root.
    true_victims: usize,
}

fn score(seeds: Range<u64>) -> Score {
    let fabrics = fabrics();
    let mut score = Score::default();
    for seed in seeds {
        let mut plot = Plot::healthy(seed, &fabrics[usize::from(seed % 10 == 0)], 10..50);
        let mut kinds: Vec<u8> = (0..8).collect();
        plot.random.shuffle(&mut kinds);
        kinds.truncate(plot.random.usize(2..=5));
        kinds.sort_unstable();
        for which in kinds {
            plot.plant(which);
        }
        let (bench, mut findings, roots) = run(&plot.text);
        for finding in &findings {
            let behind = |key| {
                finding
                    .keys()
                    .any(|end| roots.get(&end).is_some_and(|of| of.victims.contains(key)))
            };
            let victims = finding.victims.iter().flat_map(|victims| &victims.worst);
            score.victims += victims.clone().count();
            score.true_victims += victims.filter(|victim| behind(&victim.key)).count();
        }
        for planted in &mut plot.planted {
            if planted.kind == Kind::Congestion {
                // Another fault can throttle the senders, so that this port never fills, or only later.
                match roots.get(&planted.at).map(|root| &root.seconds[..]) {
                    Some(&[first, _, _, _, ..]) => planted.second = first,
                    _ => {
                        score.void += 1;
                        continue;
                    }
                }
            }
            score.planted += 1;
            match findings
                .iter()
                .position(|finding| planted.is_named_by(finding, &bench))
            {
                Some(at) => (_, score.named) = (findings.remove(at), score.named + 1),
                None => println!("seed {seed} missed {planted:?}"),
            }
        }
        for finding in findings {
            if finding.kind == Kind::Congestion && roots.contains_key(&finding.end.key) {
                score.knock_on += 1;
            } else {
                score.wrong += 1;
                println!(
                    "seed {seed} made up {:?} at {} {}: {}",
                    finding.kind, finding.end.key, finding.since, finding.evidence
                );
            }
        }
    }
    println!("{score:?}");
    score
}

#[test]
fn planted_faults_are_named() {
    let score = score(1000..1100);
    assert!(score.named * 100 >= score.planted * 95, "{score:?}");
    assert!(score.wrong * 100 <= score.planted * 5, "{score:?}");
    assert!(score.true_victims * 100 >= score.victims * 75, "{score:?}");
}

#[test]
fn a_healthy_fabric_has_no_finding_however_busy() {
    let fabrics = fabrics();
    let mut busiest = 0;
    for (seed, load) in (2000..).zip((30..=100).step_by(5)) {
        let (_, findings, roots) = run(&Plot::healthy(seed, &fabrics[0], load..load + 1).text);
        // Large flows can collide in a fat tree, and that is congestion.
        println!(
            "load {load}%: {} roots, {} findings",
            roots.len(),
            findings.len()
        );
        if roots.is_empty() {
            assert_eq!(findings, [], "seed {seed}");
            busiest = load;
        }
    }
    assert!(
        busiest >= 60,
        "only loads up to {busiest}% were free of congestion"
    );
    let pairs = (1..=16).map(|n| {
        flow(&format!(
            "from = '{}'; to = '{}'; level = 1.0",
            host(n),
            host(((n - 1) ^ 1) + 1)
        ))
    });
    for traffic in ["[traffic]\nlevel = 1.0".to_owned(), pairs.collect()] {
        assert_eq!(run(&format!("topology = 'fat-tree:4'\n{traffic}")).1, []);
    }
}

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
    let mut diagnosis = Diagnosis::new(hosts.map(|hosts| hosts.parse().unwrap()));
    for image in (0..SWEEPS).filter_map(|_| view(bench.sweep())) {
        diagnosis.add(&image);
    }
    diagnosis
        .findings()
        .iter()
        .map(|of| format!("{} {}: {}", of.kind.name(), of.end, of.evidence))
        .collect()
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
        assert_told(&told, &[&["silent-node leaf-02-01", "2 nodes behind it"]]);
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
        &[&["flapping-link spine-01-01", "4 links of this switch"]],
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
            &["flapping-link"],
            &["bad-cable cn00007", "at least 65535 symbol_errors"],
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
            &["flapping-link leaf-00-01 port 1"],
            &["bad-cable spine-01-00 port 1", "rcv_errors"],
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
