//! What opens a finding and closes it, across restarts, renames and a user's word.

use analyzers::diagnose::{Health, HostIndex, Outcome, Selection, Settings};
use arrow::array::AsArray;
use jiff::SignedDuration;

use crate::agent::Agent;
use crate::plot::{fault, flow, host};

fn agent(faults: &[String]) -> Agent {
    let scenario = format!("topology = 'fat-tree:4'\n{}", faults.concat());
    Agent::new(&scenario, Settings::default())
}

/// Each host's verdict, with the reason for the first.
pub fn health(agent: &Agent, hosts: &str) -> (Vec<String>, String) {
    let image = agent.image.as_ref().unwrap();
    let health = Health {
        image,
        index: &HostIndex::of(&image.topology),
        snapshot: &agent.detector.snapshot(),
        doubt: None,
    };
    let rows = health.rows(Some(&hosts.parse().unwrap()));
    let text = |column: &str, row| rows[column].as_string::<i32>().value(row).to_owned();
    let line = |row| format!("{} {}", text("host", row), text("verdict", row));
    ((0..rows.num_rows()).map(line).collect(), text("reason", 0))
}

#[test]
fn one_link_down_is_no_flap_after_a_crash_and_a_second_is_after_a_restart() {
    let down = |at: u32| {
        let keys = format!("port = 3; at = '{at}s'; down = '200ms'; up = '1s'; times = 1");
        fault("flap", "leaf-01-00", &keys)
    };
    let mut agent = agent(&[down(5), down(60)]);
    agent.run_until(3);
    agent.commit();
    agent.run_until(40);
    agent.crash();
    agent.run_until(50);
    assert_eq!(agent.states(), [""; 0]);
    agent.restart();
    agent.run_until(65);
    assert_eq!(agent.states(), ["flapping-link open"]);
    assert_eq!(agent.findings()[0].report.measure.count, Some(2));
}

#[test]
fn errors_below_the_limit_add_up_across_a_restart_and_not_across_a_crash() {
    let burst = |at: u32| {
        let keys = format!("counter = 'symbol_errors'; value = 7; at = '{at}s'");
        fault("add-counter", &host(5), &keys)
    };
    let mut agent = agent(&[burst(5), burst(60)]);
    agent.run_until(3);
    agent.commit();
    agent.run_until(40);
    agent.crash();
    agent.run_until(50);
    assert_eq!(agent.states(), [""; 0]);
    agent.restart();
    agent.run_until(65);
    assert_eq!(agent.findings()[0].report.measure.count, Some(14));
}

#[test]
fn a_cable_does_not_recover_while_it_cannot_be_read() {
    let burst = "counter = 'rcv_errors'; value = 500; at = '2s'";
    for blindness in [
        fault(
            "silent",
            &host(5),
            "scope = 'pma'; at = '4s'; until = '40s'",
        ),
        fault("link-down", &host(5), "at = '4s'; until = '40s'"),
    ] {
        let mut agent = agent(&[fault("add-counter", &host(5), burst), blindness]);
        agent.detector.settings.short_window = SignedDuration::from_secs(10);
        agent.detector.settings.long_window = SignedDuration::from_secs(10);
        agent.run_until(39);
        assert_eq!(agent.states(), ["bad-cable open", "silent-node open"]);
        agent.run_until(60);
        assert_eq!(
            agent.states(),
            ["bad-cable recovered", "silent-node recovered"]
        );
    }
}

#[test]
fn a_bad_cable_absorbs_the_past_errors_of_its_link() {
    let mut agent = agent(&[
        fault(
            "set-counter",
            &host(5),
            "counter = 'symbol_errors'; value = 900",
        ),
        fault(
            "add-counter",
            "leaf-01-00",
            "port = 1; counter = 'rcv_errors'; value = 50; at = '5s'",
        ),
    ]);
    agent.run_until(3);
    assert_eq!(agent.states(), ["past-errors open"]);
    assert_eq!(health(&agent, "cn00005").0, ["cn00005 healthy"]);
    agent.run_until(8);
    assert_eq!(agent.states(), ["bad-cable open", "past-errors explained"]);
}

#[test]
fn a_repaired_fault_is_named_again_and_a_retired_one_only_after_it_has_worked() {
    let off = |at: u32, down: u32| {
        fault(
            "reboot",
            &host(5),
            &format!("at = '{at}s'; down = '{down}s'"),
        )
    };
    let mut agent = agent(&[off(2, 28), off(40, 100)]);
    let close = |agent: &mut Agent, outcome| {
        let id = agent.findings()[0].id.clone();
        agent.detector.close(&id, outcome, None).unwrap();
    };
    agent.run_until(8);
    close(&mut agent, Outcome::Repaired);
    agent.run_until(14);
    assert_eq!(agent.states(), ["silent-node open", "silent-node repaired"]);
    close(&mut agent, Outcome::Retired);
    agent.restart();
    agent.run_until(28);
    assert_eq!(
        agent.states(),
        ["silent-node repaired", "silent-node retired"]
    );
    let (verdicts, reason) = health(&agent, "cn00005");
    assert_eq!(verdicts, ["cn00005 unknown"]);
    assert_eq!(reason, "its adapters are retired");
    agent.run_until(48);
    assert_eq!(agent.states()[0], "silent-node open");
}

#[test]
fn a_retired_cable_with_a_trickle_of_errors_stays_retired() {
    let errors = "counter = 'symbol_errors'; per_second = 2";
    let mut agent = agent(&[fault("counter-rate", &host(3), errors)]);
    agent.run_until(15);
    let id = agent.findings()[0].id.clone();
    agent.detector.close(&id, Outcome::Retired, None).unwrap();
    agent.run_until(60);
    assert_eq!(agent.states(), ["bad-cable retired"]);
}

#[test]
fn a_cables_worst_finding_is_the_cause_of_its_others() {
    let on_link = |kind, keys: &str| fault(kind, "leaf-01-00", &format!("port = 1; {keys}"));
    let mut agent = agent(&[
        on_link("counter-rate", "counter = 'symbol_errors'; per_second = 50"),
        on_link("flap", "down = '200ms'; up = '3s'; times = 3; at = '5s'"),
        on_link("retrain", "rate = '1xHDR'; at = '18s'"),
        on_link("link-down", "at = '30s'"),
        fault("silent", &host(9), "scope = 'pma'"),
        fault("retrain", &host(9), "rate = '1xHDR'"),
    ]);
    agent.run_until(50);
    let findings = agent.findings();
    let line = |of: &std::sync::Arc<analyzers::diagnose::Finding>| {
        let follows = of.report.cause.as_ref().map(|id| *id == findings[0].id);
        (of.kind().name(), follows, of.is_ongoing)
    };
    let mut lines: Vec<_> = findings
        .iter()
        .filter(|of| of.is_open())
        .map(line)
        .collect();
    lines.sort_unstable();
    let expected = [
        ("bad-cable", None, false),
        ("flapping-link", Some(true), false),
        ("silent-node", None, true),
        ("silent-node", Some(true), true),
        ("slow-link", None, true),
        ("slow-link", Some(true), false),
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_switch_that_returns_to_a_subnet_without_a_manager_is_no_longer_dead() {
    for start_ms in (4000..5000).step_by(125) {
        let keys = format!("at = '{start_ms}ms'; down = '6s'");
        let no_manager = "[[fault]]\nkind = 'sm-gone'\nat = '2s'\n".to_owned();
        let mut agent = agent(&[no_manager, fault("reboot", "leaf-02-00", &keys)]);
        agent.run_until(30);
        let states = agent.states();
        assert!(
            states.contains(&"silent-node recovered".to_owned()),
            "{states:?}"
        );
        assert!(
            !states.contains(&"silent-node open".to_owned()),
            "{states:?}"
        );
    }
}

#[test]
fn a_host_is_unhealthy_only_for_its_own_links() {
    let incast = format!(
        "pattern = 'incast'; to = '{}'; count = 5; level = 0.8",
        host(16)
    );
    let mut agent = agent(&[
        flow(&incast),
        fault("reboot", "leaf-01-00", "at = '2s'; down = '1h'"),
        fault("retrain", &host(3), "rate = '1xHDR'"),
        fault("link-down", "leaf-02-00", "port = 3; at = '2s'"),
        fault(
            "set-counter",
            &host(11),
            "counter = 'symbol_errors'; value = 65535",
        ),
    ]);
    agent.sweep();
    assert_eq!(health(&agent, "cn00002").0, ["cn00002 unknown"]);
    agent.run_until(10);
    assert!(agent.states().contains(&"congestion open".to_owned()));
    let (verdicts, reason) = health(&agent, "cn000[02-03,05,09,11,16,99]");
    let expected = [
        "cn00003 unhealthy",
        "cn00005 unhealthy",
        "cn00011 unknown",
        "cn00099 unknown",
        "cn00002 healthy",
        "cn00009 healthy",
        "cn00016 healthy",
    ];
    assert_eq!(verdicts, expected);
    assert!(
        reason.starts_with("Slow link: leaf-00-01 port 1"),
        "{reason}"
    );
}

#[test]
fn hosts_beyond_a_hung_switch_are_unknown() {
    let mut agent = agent(&[fault("silent", "leaf-00-00", "at = '3s'")]);
    agent.run_until(20);
    assert_eq!(
        health(&agent, "cn00002,cn00009").0,
        ["cn00002 unhealthy", "cn00009 unknown"]
    );
}

#[test]
fn an_adapter_keeps_its_host_under_the_factorys_name() {
    let mut agent = agent(&[
        fault(
            "rename",
            &host(5),
            "name = 'MT4129 ConnectX7 Mellanox Technologies'; at = '2s'",
        ),
        fault(
            "add-counter",
            &host(5),
            "counter = 'rcv_errors'; value = 50; at = '15s'",
        ),
    ]);
    agent.run_until(13);
    agent.restart();
    agent.run_until(20);
    let finding = &agent.findings()[0];
    assert!(finding.location().starts_with("MT4129"), "{finding:?}");
    assert_eq!(health(&agent, "cn00005").0, ["cn00005 unhealthy"]);
    let index = HostIndex::of(&agent.image.as_ref().unwrap().topology);
    let selects = |hosts: &str| {
        let hosts = hosts.parse().unwrap();
        Selection::new(&hosts, &index, &agent.detector.snapshot()).includes(finding)
    };
    assert!(selects("cn00005.example.org") && !selects("cn00006"));
}

/// After a day a port that is down leaves the topology.
#[test]
fn a_host_stays_unhealthy_for_an_adapter_that_it_used_to_have() {
    let mut agent = agent(&[
        fault("rename", &host(6), "name = 'cn00005 mlx5_1'"),
        fault("reboot", &host(6), "at = '2s'; down = '100h'"),
    ]);
    agent.run_until(8);
    let lost = agent.findings()[0].keys().next().unwrap();
    agent.bench.restart(Default::default());
    agent.run_until(20);
    assert!(
        !agent
            .image
            .as_ref()
            .unwrap()
            .topology
            .keys()
            .contains(&lost)
    );
    assert_eq!(agent.states(), ["silent-node open"]);
    assert_eq!(health(&agent, "cn00005").0, ["cn00005 unhealthy"]);
    let id = agent.findings()[0].id.clone();
    agent.detector.close(&id, Outcome::Retired, None).unwrap();
    assert_eq!(health(&agent, "cn00005").0, ["cn00005 healthy"]);
}

#[test]
fn a_new_adapter_of_the_same_name_on_the_same_port_replaces_the_old() {
    let mut agent = agent(&[fault("reboot", &host(5), "at = '2s'; down = '1h'")]);
    agent.run_until(8);
    let old = agent.findings()[0].keys().next().unwrap().guid;
    let mut healthy = self::agent(&[]);
    for _ in 0..4 {
        let mut image = healthy.bench.sweep();
        let mut nodes = image.topology.nodes().to_vec();
        nodes
            .iter_mut()
            .find(|node| node.guid == old)
            .unwrap()
            .guid
            .0 += 1 << 40;
        let ports = image.topology.ports().to_vec();
        image.topology = model::Topology::new(nodes, ports).0.into();
        agent.detector.add(&image, None);
        agent.image = Some(image);
    }
    assert_eq!(agent.states(), ["silent-node replaced"]);
    assert_eq!(health(&agent, "cn00005").0, ["cn00005 healthy"]);
}

#[test]
fn a_fault_that_only_goes_on_costs_no_rows() {
    let mut agent = agent(&[fault("link-down", "leaf-01-00", "port = 3; at = '2s'")]);
    agent.run_until(8);
    assert_eq!(agent.states(), ["down-link open"]);
    for _ in 0..100 {
        agent.detector.add(&agent.bench.sweep(), None);
        let records = agent.detector.take_records(false);
        assert_eq!(records.findings.num_rows(), 0);
    }
}
