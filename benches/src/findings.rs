//! The detector on a full subnet with faults, and the questions that it answers.

use std::fs;
use std::process::Stdio;
use std::sync::Barrier;

use rig::output_of;
use serde_json::Value;

use crate::measure::{Runs, first_row, madsweep, scratch, threads, wall_ms};
use crate::running::Agent;

const FABRIC: &str = include_str!("findings.toml");
const FAULTS: usize = 4;
const CALLS: usize = 1000;

pub fn run() {
    let dir = scratch();
    let scenario = dir.path().join("fabric.toml");
    fs::write(&scenario, crate::load::scenario(56) + FABRIC).unwrap();
    let agent = Agent::start(scenario.to_str().unwrap(), "--interval 1s");
    let detector_ms = || {
        let threads = threads(agent.process.0.id());
        let detector = threads.iter().find(|(name, _)| name == "detector");
        detector.expect("the agent has a detector").1
    };
    let first = agent.reach(20);
    let before = detector_ms();
    let last = agent.reach(130);
    let each = (detector_ms() - before) / (last - first) as f64;
    println!("the detector: {each:.1} ms of CPU a sweep");

    for source in [format!("--agent {}", agent.url), "--store store".to_owned()] {
        let ask = |question: &str| {
            let mut command = madsweep(&format!("{question} {source} --format json"));
            output_of(command.current_dir(&agent.dir))
        };
        let findings: Vec<Value> = serde_json::from_str(&ask("diagnose")).unwrap();
        assert!(findings.len() >= FAULTS, "{findings:?}");
        for question in [
            "diagnose",
            "diagnose --hosts cn[00001-00064]",
            "health --hosts cn20000",
        ] {
            let ms = Runs::of(5, || wall_ms(|| ask(question)));
            println!("{question} {source}: {ms} ms");
        }
    }
    let requests = Runs::of(5, || requests_ms(&agent));
    println!("{CALLS} health requests at once: {requests} ms");
    let commands = Runs::of(3, || commands_ms(&agent));
    println!("{CALLS} health commands, started on this host too: {commands} ms");
}

fn host(index: usize) -> String {
    format!("cn{:05}", 20_000 + index)
}

/// From when all the clients connect until the last has its verdict.
fn requests_ms(agent: &Agent) -> f64 {
    let start = Barrier::new(CALLS + 1);
    let ask = |index: usize| {
        let request = ureq::get(format!("{}/api/v1/health?hosts={}", agent.url, host(index)));
        start.wait();
        let text = request.call().unwrap().body_mut().read_to_string().unwrap();
        assert_eq!(first_row(&text)["verdict"], "healthy", "{text}");
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..CALLS)
            .map(|index| scope.spawn(move || ask(index)))
            .collect();
        wall_ms(|| {
            start.wait();
            for client in clients {
                client.join().unwrap();
            }
        })
    })
}

fn commands_ms(agent: &Agent) -> f64 {
    let start = |index: usize| {
        let flags = format!("health --agent {} --hosts {}", agent.url, host(index));
        madsweep(&flags).stdout(Stdio::null()).spawn().unwrap()
    };
    wall_ms(|| {
        let commands: Vec<_> = (0..CALLS).map(start).collect();
        for mut command in commands {
            assert!(command.wait().unwrap().success());
        }
    })
}
