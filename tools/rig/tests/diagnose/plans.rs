//! The findings of an agent that has a cabling plan.

use std::sync::Arc;

use analyzers::diagnose::{Outcome, Settings, Silence, Target};
use analyzers::topology::plan::Plan;
use jiff::SignedDuration;
use madsweep_rig::virtual_time::Bench;
use model::Ledger;

use crate::agent::Agent;
use crate::lives::health;
use crate::plot::{fault, host};

const NONE: [&str; 0] = [];
const FAT_TREE: &str = "topology = 'fat-tree:4'\n";

/// A row for each link of a fabric, by name.
fn sheet(scenario: &str) -> String {
    let mut text = "A-Node,A-Port,Z-Node,Z-Port,Speed\n".to_owned();
    let topology = Bench::new(scenario).discover();
    let end = |row: usize| {
        let name = &topology.node_of(row).name;
        format!("{name},{}", topology.ports()[row].number)
    };
    for (row, port) in topology.ports().iter().enumerate() {
        if let Some(peer) = topology.peer(row).filter(|&peer| row < peer) {
            text += &format!("{},{},{}\n", end(row), end(peer), port.rate.unwrap());
        }
    }
    text
}

fn plan(sheet: &str) -> Option<Arc<Plan>> {
    let mut plan = Plan::default();
    plan.add_sheet("plan", sheet).unwrap();
    Some(Arc::new(plan))
}

fn agent_on(topology: &str, faults: &[String]) -> Agent {
    let scenario = format!("{topology}{}", faults.concat());
    let mut agent = Agent::new(&scenario, Settings::default());
    agent.detector.plan = plan(&sheet(topology));
    agent
}

fn agent(faults: &[String]) -> Agent {
    agent_on(FAT_TREE, faults)
}

/// Leaves the topology without what is down, as a day does, and sweeps a few times.
fn forget_what_is_down(agent: &mut Agent) {
    agent.bench.restart(Ledger::default());
    agent.run_until(agent.second() + 8);
}

fn rename(node: &str, name: &str, at: u32) -> String {
    fault("rename", node, &format!("name = '{name}'; at = '{at}s'"))
}

#[test]
fn a_missing_link_outlasts_a_restart_and_closes_when_it_is_plugged_in() {
    let mut agent = agent(&[fault("join", &host(5), "at = '30s'")]);
    agent.run_until(8);
    assert_eq!(agent.states(), ["missing-link open"]);
    let opened = agent.findings().remove(0);
    assert_eq!(opened.location(), "leaf-01-00 port 1");
    assert_eq!(
        health(&agent, "cn0000[5-6]").0,
        ["cn00005 unhealthy", "cn00006 healthy"]
    );
    agent.crash();
    agent.run_until(28);
    assert_eq!(agent.states(), ["missing-link open"]);
    agent.run_until(50);
    assert_eq!(agent.states(), ["missing-link recovered"]);
    assert_eq!(agent.findings()[0].id, opened.id);
}

#[test]
fn an_outage_is_one_finding_even_once_the_topology_has_forgotten_it() {
    let off = "at = '3s'; down = '1h'";
    for (outage, kind) in [
        (
            fault("link-down", "leaf-01-00", "port = 3; at = '3s'"),
            "down-link",
        ),
        (fault("reboot", &host(5), off), "silent-node"),
        (fault("reboot", "leaf-01-00", off), "silent-node"),
        (fault("reboot", "core-00-00", off), "silent-node"),
    ] {
        let mut agent = agent(std::slice::from_ref(&outage));
        agent.run_until(20);
        assert_eq!(agent.states(), [format!("{kind} open")], "{outage}");
        forget_what_is_down(&mut agent);
        assert_eq!(agent.states(), [format!("{kind} open")], "{outage}");
    }
}

#[test]
fn what_is_retired_stays_so() {
    for faults in [
        [fault("link-down", "leaf-01-00", "port = 3; at = '3s'")],
        [fault("reboot", &host(5), "at = '3s'; down = '1h'")],
        [fault("join", &host(5), "at = '1h'")],
    ] {
        let mut agent = agent(&faults);
        agent.run_until(10);
        let id = agent.findings()[0].id.clone();
        agent.detector.close(&id, Outcome::Retired, None).unwrap();
        let retired = agent.states();
        agent.run_until(15);
        agent.restart();
        forget_what_is_down(&mut agent);
        assert_eq!(agent.states(), retired, "{faults:?}");
    }
}

#[test]
fn a_rate_is_wrong_only_where_no_slow_link_says_so() {
    let mut agent = agent(&[fault("retrain", &host(5), "rate = '1xHDR'")]);
    agent.run_until(10);
    assert_eq!(agent.states(), ["slow-link open"]);

    let sheet = sheet(FAT_TREE);
    let is_its = |line: &&str| line.contains("cn00009");
    let row = sheet.lines().find(is_its).unwrap();
    agent.detector.plan = plan(&sheet.replace(row, &row.replace("HDR", "NDR")));
    agent.run_until(15);
    assert_eq!(agent.states(), ["slow-link open", "wrong-rate open"]);
    assert_eq!(health(&agent, "cn00009").0, ["cn00009 unhealthy"]);
    agent.detector.plan = plan(&sheet);
    agent.run_until(20);
    assert_eq!(agent.states(), ["slow-link open", "wrong-rate recovered"]);
}

#[test]
fn a_miswiring_stays_open_while_its_link_is_down_and_until_it_is_right() {
    let mut agent = agent(&[fault("reboot", &host(5), "at = '10s'; down = '10s'")]);
    let right = sheet(FAT_TREE);
    let exchanged = right
        .replace("cn00005", "@")
        .replace("cn00009", "cn00005")
        .replace('@', "cn00009");
    agent.detector.plan = plan(&exchanged);
    agent.run_until(8);
    assert_eq!(agent.states(), ["miswired open"; 2]);
    agent.run_until(18);
    assert_eq!(
        agent.states(),
        ["silent-node open", "miswired open", "miswired open"]
    );
    agent.restart();
    agent.run_until(40);
    agent.detector.plan = plan(&right);
    agent.run_until(45);
    assert_eq!(
        agent.states(),
        [
            "silent-node recovered",
            "miswired recovered",
            "miswired recovered"
        ]
    );
}

#[test]
fn a_host_that_boots_under_the_factorys_name_is_not_miswired() {
    let factory = "MT4129 ConnectX7 Mellanox Technologies";
    let mut agent = agent(&[rename(&host(5), factory, 0), rename(&host(5), &host(5), 20)]);
    agent.run_until(15);
    assert_eq!(agent.states(), ["ambiguous-name open"]);
    assert_eq!(agent.findings()[0].report.severity.name(), "info");
    agent.run_until(90);
    assert_eq!(agent.states(), ["ambiguous-name recovered"]);
}

#[test]
fn hosts_whose_leaf_was_never_there_are_unhealthy() {
    let leaf = "MF0;leaf-01-1:MQM9700/U1";
    let topology = "topology = 'rail-tree:2x2x2'\n";
    let mut agent = agent_on(topology, &[fault("join", leaf, "at = '1h'")]);
    agent.run_until(8);
    assert_eq!(
        health(&agent, "gpu000[2-4]").0,
        ["gpu0003 unhealthy", "gpu0004 unhealthy", "gpu0002 healthy"]
    );
    assert_eq!(
        health(&agent, "gpu0003").1,
        "Missing link: between devices that are absent"
    );
}

#[test]
fn a_silence_of_a_host_covers_its_missing_link() {
    let mut agent = agent(&[fault("join", &host(5), "at = '1h'")]);
    agent.run_until(8);
    for (hosts, covers) in [("cn00006", false), ("cn00005", true)] {
        let created = agent.bench.net.epoch;
        agent.detector.add_silence(Silence {
            id: String::new(),
            target: Target::Hosts(hosts.parse().unwrap(), hosts.to_owned()),
            kind: None,
            reason: "repair".to_owned(),
            created,
            expires: created + SignedDuration::from_hours(1),
            ended: None,
        });
        assert_eq!(agent.findings()[0].silenced.is_some(), covers);
    }
}

#[test]
fn a_finding_ends_with_its_row_of_the_plan_or_with_the_plan() {
    let topology = "topology = 'rail-tree:2x1x2'";
    let mut agent = agent_on(topology, &[]);
    agent.run_until(5);
    assert_eq!(agent.states(), NONE);
    let sheet = sheet(topology);
    let with_spare = format!("{sheet}leaf-00-0,20,gpu0099 mlx5_0,1\n");
    for (turn, next) in [plan(&sheet), None].into_iter().enumerate() {
        agent.detector.plan = plan(&with_spare);
        agent.run_until(agent.second() + 5);
        assert_eq!(agent.states()[0], "missing-link open");
        agent.detector.plan = next;
        agent.sweep();
        assert_eq!(agent.states(), vec!["missing-link explained"; turn + 1]);
    }
}

#[test]
fn a_plan_of_a_small_part_gives_one_finding_for_the_rest() {
    let topology = "topology = 'fat-tree:8'\n";
    let sheet = sheet(topology);
    let first = |rows: usize| Vec::from_iter(sheet.lines().take(1 + rows)).join("\n");
    let mut agent = agent_on(topology, &[]);
    agent.detector.plan = plan(&first(4));
    agent.run_until(5);
    assert_eq!(agent.states(), ["unplanned-link open"]);
    assert_eq!(agent.findings()[0].report.measure.count, Some(380));
    assert_eq!(health(&agent, "cn00100").0, ["cn00100 healthy"]);
    agent.detector.plan = plan(&first(383));
    agent.run_until(10);
    assert_eq!(
        agent.states(),
        ["unplanned-link open", "unplanned-link recovered"]
    );
    assert!(agent.findings()[0].report.peer.is_some());
}
