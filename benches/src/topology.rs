//! The cabling checks, on trees up to a full subnet.

use std::collections::HashMap;

use analyzers::topology::plan::Plan;
use analyzers::topology::{Structure, check_regularity};
use model::Topology;
use rig::virtual_time::Bench;

use crate::measure::{Runs, wall_ms};

/// A sheet with every link, by name.
fn sheet(topology: &Topology) -> String {
    let end = |row: usize| {
        format!(
            "{},{}",
            topology.node_of(row).name,
            topology.ports()[row].number
        )
    };
    let mut text = "A-Node,A-Port,Z-Node,Z-Port\n".to_owned();
    for row in 0..topology.len() {
        if let Some(peer) = topology.peer(row).filter(|&peer| row < peer) {
            text += &format!("{},{}\n", end(row), end(peer));
        }
    }
    text
}

pub fn run() {
    for spec in [
        "fat-tree:16",
        "fat-tree:32",
        "fat-tree:56",
        "rail-tree:8x160x32",
    ] {
        let topology = Bench::new(&format!("topology = '{spec}'")).discover();
        let sheet = sheet(&topology);
        let without_plan = Runs::of(5, || {
            wall_ms(|| {
                let report = check_regularity(&Structure::new(&topology, &[]), &HashMap::new());
                assert_eq!(report.faults, []);
            })
        });
        let read = || {
            let mut plan = Plan::default();
            plan.add_sheet("plan", &sheet).unwrap();
            plan
        };
        let reading = Runs::of(5, || wall_ms(|| drop(read())));
        let plan = read();
        // An agent with a plan pays this at each change of the topology.
        let with_plan = Runs::of(5, || {
            wall_ms(|| assert_eq!(plan.check(&topology).faults, []))
        });
        let ports = topology.len();
        let each = |runs: &Runs| runs.median() * 1e3 / ports as f64;
        println!(
            "{spec}, {ports} ports: without a plan {without_plan} ms, {:.2} µs a port; \
             reading a plan {reading} ms, and checking against it {with_plan} ms, {:.2} µs a port",
            each(&without_plan),
            each(&with_plan)
        );
    }
}
