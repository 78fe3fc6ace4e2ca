//! Seeded scenarios with faults, repairs and restarts, scored against what was planted.
//! `MADSWEEP_SEEDS=FIRST..END` chooses other seeds, and a single one prints its scenario and findings.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use analyzers::diagnose::Outcome::Explained;
use analyzers::diagnose::{Finding, Kind, Settings, Severity};
use jiff::SignedDuration;
use madsweep_rig::virtual_time::Bench;
use model::{PortKey, Topology};

use crate::agent::Agent;
use crate::plot::{FAULT_KINDS, Plot, QUIET_SECONDS, SECONDS, flow, host};

/// A port that the simulator had as a root.
#[derive(Default)]
struct Root {
    /// Those of the sweeps at which it was one.
    seconds: Vec<u64>,
    victims: BTreeSet<PortKey>,
}

struct Outcome {
    bench: Bench,
    findings: Vec<Arc<Finding>>,
    roots: BTreeMap<PortKey, Root>,
}

/// The agent stops once, and later crashes.
fn run(text: &str, random: &mut fastrand::Rng) -> Outcome {
    let window = SignedDuration::from_secs(QUIET_SECONDS as i64);
    let settings = Settings {
        short_window: window,
        long_window: window,
        flap_window: window,
        congestion_window: window / 3,
        ..Settings::default()
    };
    let mut agent = Agent::new(text, settings);
    let mut stop = Some(random.u64(3..25));
    let mut crash = Some(random.u64(27..45));
    let mut roots: BTreeMap<PortKey, Root> = BTreeMap::new();
    while agent.second() < SECONDS {
        agent.sweep();
        let now = agent.bench.net.elapsed();
        let key = |(guid, port)| PortKey { guid, port };
        for jam in agent.bench.net.fabric.congestion(now) {
            let root = roots.entry(key(jam.root)).or_default();
            root.seconds.push(now.as_secs());
            root.victims.extend(jam.victims.into_iter().map(key));
        }
        if now.as_secs().is_multiple_of(4) {
            agent.commit();
        }
        if stop.take_if(|second| *second <= now.as_secs()).is_some() {
            agent.restart();
        }
        if crash.take_if(|second| *second <= now.as_secs()).is_some() {
            agent.crash();
        }
    }
    Outcome {
        findings: agent.findings(),
        bench: agent.bench,
        roots,
    }
}

fn fabrics() -> [(u8, Topology); 2] {
    [6, 8].map(|radix| {
        let topology = Bench::new(&format!("topology = 'fat-tree:{radix}'")).discover();
        (radix, (*topology).clone())
    })
}

#[derive(Debug, Default)]
struct Score {
    planted: usize,
    /// With the right kind, place and start, closed if and only if it was repaired, and then in time.
    right: usize,
    /// Planted congestion that did not come about for six sweeps. It is not counted as planted.
    void: usize,
    /// Findings of congestion that the faults brought about elsewhere, as the simulator confirms.
    knock_on: usize,
    /// Findings that the detector itself laid to another, such as a flap's long outage.
    explained: usize,
    /// Other findings of severity `warning` or `critical`.
    wrong: usize,
    waiting: usize,
    /// Those of them that the simulator has behind the same root.
    truly_waiting: usize,
}

fn score(seeds: Range<u64>) -> Score {
    let fabrics = fabrics();
    let mut score = Score::default();
    for seed in seeds.clone() {
        let mut plot = Plot::healthy(seed, &fabrics[usize::from(seed % 10 == 0)], 10..50);
        let mut kinds: Vec<u8> = (0..FAULT_KINDS).collect();
        plot.random.shuffle(&mut kinds);
        kinds.truncate(plot.random.usize(2..=5));
        kinds.sort_unstable();
        for which in kinds {
            plot.plant(which);
        }
        let Outcome {
            bench,
            mut findings,
            roots,
        } = run(&plot.text, &mut plot.random);
        if seeds.end == seeds.start + 1 {
            println!("{}\n{findings:#?}", plot.text);
        }
        for finding in &findings {
            let behind = |key: &&PortKey| {
                let mut roots = finding.keys().filter_map(|end| roots.get(&end));
                roots.any(|root| root.victims.contains(key))
            };
            let lists = finding.report.victims.iter().chain(&finding.report.sources);
            let waiting = lists.flat_map(|list| &list.keys);
            score.waiting += waiting.clone().count();
            score.truly_waiting += waiting.filter(behind).count();
        }
        for planted in &mut plot.planted {
            if planted.kind == Kind::Congestion {
                // Another fault can throttle the senders, so that this port never fills, or only later.
                match roots.get(&planted.at).map(|root| &root.seconds[..]) {
                    Some(&[first, _, _, _, _, .., last]) => {
                        planted.second = first;
                        planted.repaired = (last < SECONDS - 1).then_some(last);
                    }
                    _ => {
                        score.void += 1;
                        continue;
                    }
                }
            }
            score.planted += 1;
            let named = findings
                .iter()
                .position(|of| planted.is_named_by(of, &bench));
            match named.map(|at| findings.remove(at)) {
                Some(finding) if planted.is_closed_rightly(&finding, &bench) => score.right += 1,
                Some(finding) => println!("seed {seed} ended {planted:?} as {:?}", finding.closing),
                None => println!("seed {seed} missed {planted:?}"),
            }
        }
        for finding in findings {
            let is_a_root = finding.keys().take(1).any(|key| roots.contains_key(&key));
            if finding.kind() == Kind::Congestion && is_a_root {
                score.knock_on += 1;
            } else if finding.report.cause.is_some()
                || (finding.closing.as_ref()).is_some_and(|of| of.outcome == Explained)
            {
                score.explained += 1;
            } else if finding.report.severity != Severity::Info {
                score.wrong += 1;
                let (title, location) = (finding.title(), finding.location());
                let evidence = &finding.report.evidence;
                println!(
                    "seed {seed} made up {title} at {location}, {}: {evidence}",
                    finding.since
                );
            }
        }
    }
    println!("{score:?}");
    score
}

#[test]
fn planted_faults_are_named_and_closed() {
    let seeds = std::env::var("MADSWEEP_SEEDS").unwrap_or("9000..9100".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let score = score(first.parse().unwrap()..end.parse().unwrap());
    assert!(score.right * 100 >= score.planted * 98, "{score:?}");
    assert!(score.wrong * 100 <= score.planted * 2, "{score:?}");
    assert!(score.truly_waiting * 100 >= score.waiting * 75, "{score:?}");
}

#[test]
fn a_healthy_fabric_has_no_warning_however_busy() {
    let fabrics = fabrics();
    let warnings = |outcome: &Outcome| -> Vec<Arc<Finding>> {
        let findings = outcome.findings.iter().cloned();
        // Large flows can collide in a fat tree, and that is congestion.
        let collided = |of: &Finding| of.kind() == Kind::Congestion && !outcome.roots.is_empty();
        findings
            .filter(|of| of.report.severity != Severity::Info && !collided(of))
            .collect()
    };
    let mut busiest = 0;
    for (seed, load) in (2000..).zip((10..=100).step_by(3)) {
        let mut plot = Plot::healthy(seed, &fabrics[0], load..load + 1);
        let outcome = run(&plot.text, &mut plot.random);
        assert_eq!(warnings(&outcome), [], "seed {seed}");
        if outcome.roots.is_empty() {
            busiest = load;
        }
    }
    assert!(
        busiest >= 60,
        "only loads up to {busiest}% were free of congestion"
    );
    let pairs = (1..=16).map(|n| {
        let (from, to) = (host(n), host(((n - 1) ^ 1) + 1));
        flow(&format!("from = '{from}'; to = '{to}'; level = 1.0"))
    });
    for traffic in ["[traffic]\nlevel = 1.0".to_owned(), pairs.collect()] {
        let text = format!("topology = 'fat-tree:4'\n{traffic}");
        assert_eq!(run(&text, &mut fastrand::Rng::with_seed(1)).findings, []);
    }
}
