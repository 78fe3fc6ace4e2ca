//! The findings that rest on link quality, modules and switch health, with the default settings.

use std::sync::Arc;
use std::time::Duration;

use agent::phy::Scope;
use analyzers::diagnose::{Finding, Kind, Outcome, Severity};
use sim::Fault;

use crate::agent::Agent;
use crate::lives::health;
use crate::plot::{fault, host};

/// Ports 1 and 2 have hosts 3 and 4 on copper that retransmits. Ports 3 and 4 have optics that do not.
const LEAF: &str = "leaf-00-01";

fn agent(scope: Scope, faults: &[String]) -> Agent {
    let scenario = format!("topology = 'fat-tree:4'\n{}", faults.concat());
    Agent::reading_phy(&scenario, scope, 100)
}

fn states_at(agent: &mut Agent, minute: u64) -> Vec<String> {
    agent.run_until(60 * minute);
    agent.states()
}

fn first(agent: &mut Agent) -> Arc<Finding> {
    agent.findings().swap_remove(0)
}

fn serial(finding: &Finding) -> String {
    let module = finding.report.end.as_ref().unwrap().module.as_ref();
    assert!(module.unwrap().part.is_some());
    module.unwrap().serial.clone()
}

#[test]
fn a_degrading_cable_has_its_receiver_and_lane_and_closes_only_after_a_sound_window() {
    for scope in [Scope::Standard, Scope::All] {
        let keys = "raw = 1e-5; effective = 1e-10; lane = 2; at = '12m'; until = '30m'";
        let mut agent = agent(scope, &[fault("ber", &host(3), keys)]);
        assert_eq!(states_at(&mut agent, 12), [""; 0]);
        assert_eq!(states_at(&mut agent, 22), ["degrading-cable open"]);
        let opened = first(&mut agent);
        let report = &opened.report;
        assert_eq!(report.end.as_ref().unwrap().name, host(3));
        assert_eq!(report.direction.as_deref(), Some("from-peer"));
        assert_eq!(report.lane, Some(2));
        assert_eq!(report.measure.threshold, Some(5e-12));
        assert!(opened.is_ongoing);
        assert_eq!(health(&agent, "cn00003").0, ["cn00003 unhealthy"]);

        agent.restart();
        assert_eq!(states_at(&mut agent, 90), ["degrading-cable open"]);
        agent.restart();
        assert_eq!(states_at(&mut agent, 145), ["degrading-cable open"]);
        assert_eq!(states_at(&mut agent, 175), ["degrading-cable recovered"]);
        assert_eq!(first(&mut agent).id, opened.id);
    }
}

#[test]
fn each_fec_mode_has_its_own_limit_and_a_raw_ber_has_none() {
    let mut agent = agent(
        Scope::All,
        &[
            fault("ber", LEAF, "port = 1; effective = 1e-12"),
            fault("ber", LEAF, "port = 2; raw = 1e-5"),
            fault("ber", LEAF, "port = 3; effective = 1e-12"),
            fault("ber", LEAF, "port = 4; raw = 1e-4; effective = 1e-15"),
        ],
    );
    assert_eq!(states_at(&mut agent, 140), ["degrading-cable open"]);
    let finding = first(&mut agent);
    assert_eq!(finding.keys().next().unwrap().port, 3);
    let ber = finding.report.measure.value.unwrap();
    assert!((ber / 1e-12 - 1.0).abs() < 0.05, "{ber}");
}

#[test]
fn a_thin_margin_names_a_cable_that_has_lost_no_bit() {
    let mut agent = agent(Scope::All, &[fault("ber", LEAF, "port = 3; raw = 3e-4")]);
    assert_eq!(states_at(&mut agent, 12), ["degrading-cable open"]);
    let measure = &first(&mut agent).report.measure;
    assert_eq!(measure.unit.as_deref(), Some("symbols"));
    assert!(measure.value < measure.threshold, "{measure:?}");
}

#[test]
fn symbol_errors_in_registers_make_a_bad_cable_which_absorbs_the_degrading_one() {
    let mut agent = agent(
        Scope::All,
        &[
            fault("ber", LEAF, "port = 1; effective = 1e-9"),
            fault(
                "ber",
                LEAF,
                "port = 1; effective = 1e-9; symbol = 1e-11; at = '15m'; until = '30m'",
            ),
        ],
    );
    assert_eq!(states_at(&mut agent, 15), ["degrading-cable open"]);
    let both = ["bad-cable open", "degrading-cable explained"];
    assert_eq!(states_at(&mut agent, 28), both);
    let finding = first(&mut agent);
    assert_eq!(finding.report.severity, Severity::Critical);
    assert!(!serial(&finding).is_empty());
    agent.run_until(60 * 170);
    assert_eq!(agent.states()[0], "bad-cable recovered");
}

#[test]
fn nothing_recovers_while_its_registers_cannot_be_read() {
    let mut agent = agent(
        Scope::All,
        &[
            fault("ber", LEAF, "port = 1; symbol = 1e-11; until = '20m'"),
            fault("ber", LEAF, "port = 3; raw = 3e-4; until = '20m'"),
            fault("optics", LEAF, "port = 4; rx_power = -14; until = '20m'"),
            fault("fan", LEAF, "fan = 3; until = '20m'"),
            fault("refuse", LEAF, "attribute = 'AccessRegister'; at = '19m'"),
        ],
    );
    let kinds = ["bad-cable", "switch-health", "degrading-cable", "optics"];
    let open = kinds.map(|kind| format!("{kind} open"));
    assert_eq!(states_at(&mut agent, 18), open);
    assert_eq!(states_at(&mut agent, 200), open);
    assert!(agent.findings().iter().all(|finding| !finding.is_ongoing));
}

#[test]
fn ports_whose_quality_cannot_be_read_are_counted() {
    let refusal =
        "attribute = 'PortExtendedSpeedsCounters'; answer = 'timeout'; at = '11m'; until = '20m'";
    let mut agent = agent(Scope::Standard, &[fault("refuse", &host(3), refusal)]);
    for (minute, count) in [(11, 0), (19, 1), (35, 0)] {
        assert_eq!(states_at(&mut agent, minute), [""; 0]);
        assert_eq!(agent.detector.snapshot().unreadable_links, count);
    }
}

#[test]
fn another_serial_number_closes_a_cables_findings_even_across_a_restart() {
    for restarts in [false, true] {
        let mut agent = agent(
            Scope::All,
            &[
                fault("ber", LEAF, "port = 3; effective = 1e-10"),
                fault("optics", LEAF, "port = 3; rx_power = -14; lane = 1"),
                fault("replace-cable", LEAF, "port = 3; at = '15m'"),
            ],
        );
        assert_eq!(
            states_at(&mut agent, 15),
            ["degrading-cable open", "optics open"]
        );
        let old = serial(&first(&mut agent));
        if restarts {
            agent.restart();
        }
        assert_eq!(
            states_at(&mut agent, 40),
            ["degrading-cable replaced", "optics replaced"]
        );
        let closed = first(&mut agent);
        assert_eq!(serial(&closed), old);
        let remark = closed.closing.clone().unwrap().remark.unwrap();
        assert!(remark.ends_with(&format!("in place of {old}.")), "{remark}");
    }
}

#[test]
fn optics_are_held_to_their_own_limits_and_copper_raises_nothing() {
    let mut agent = agent(
        Scope::All,
        &[
            fault("optics", LEAF, "port = 1; rx_power = -20; temperature = 99"),
            fault(
                "optics",
                LEAF,
                "port = 3; rx_power = -14; lane = 1; until = '10m'",
            ),
            fault("optics", LEAF, "port = 4; temperature = 83"),
            fault("optics", LEAF, "port = 4; temperature = 79; at = '10m'"),
            fault("optics", "leaf-01-00", "port = 3; rx_power = -9"),
        ],
    );
    assert_eq!(states_at(&mut agent, 8), ["optics open"; 2]);
    let facts = |finding: &Arc<Finding>| {
        let report = &finding.report;
        let limit = report.measure.threshold.unwrap().round();
        (finding.keys().next().unwrap().port, report.lane, limit)
    };
    let found: Vec<_> = agent.findings().iter().map(facts).collect();
    assert_eq!(found, [(3, Some(1), -10.0), (4, None, 80.0)]);
    // One degree inside its limit is no repair.
    assert_eq!(
        states_at(&mut agent, 40),
        ["optics open", "optics recovered"]
    );
}

#[test]
fn a_dim_module_that_goes_dark_has_not_recovered() {
    let faults = [
        fault("optics", LEAF, "port = 3; rx_power = -20"),
        fault("optics", LEAF, "port = 3; rx_power = -35; at = '10m'"),
    ];
    let mut agent = agent(Scope::All, &faults);
    assert_eq!(states_at(&mut agent, 60), ["optics open"]);
}

#[test]
fn a_switch_with_a_stopped_fan_turns_critical_when_it_overheats_and_drains_no_host() {
    let mut agent = agent(
        Scope::All,
        &[
            fault("fan", LEAF, "fan = 3; until = '30m'"),
            fault(
                "temperature",
                LEAF,
                "temperature = 110; at = '10m'; until = '30m'",
            ),
        ],
    );
    assert_eq!(states_at(&mut agent, 9), ["switch-health open"]);
    let finding = first(&mut agent);
    assert_eq!(finding.report.severity, Severity::Warning);
    assert_eq!(finding.location(), LEAF);
    assert!(finding.report.evidence.starts_with("Fan 3 is too slow."));
    agent.restart();
    assert_eq!(states_at(&mut agent, 25), ["switch-health open"]);
    assert_eq!(first(&mut agent).report.severity, Severity::Critical);
    assert_eq!(health(&agent, "cn00003").0, ["cn00003 healthy"]);
    assert_eq!(states_at(&mut agent, 40), ["switch-health recovered"]);
}

#[test]
fn another_switch_in_its_place_closes_a_switchs_health() {
    let mut agent = agent(Scope::All, &[fault("fan", LEAF, "fan = 3")]);
    agent.run_until(60 * 7);
    let old = first(&mut agent).keys().next().unwrap().guid;
    let mut image = agent.bench.sweep();
    let mut nodes = image.topology.nodes().to_vec();
    let node = nodes.iter_mut().find(|node| node.guid == old).unwrap();
    node.guid.0 += 1 << 40;
    let ports = image.topology.ports().to_vec();
    image.topology = model::Topology::new(nodes, ports).0.into();
    agent.detector.add(&image, None);
    assert_eq!(agent.states(), ["switch-health replaced"]);
}

#[test]
fn one_lost_codeword_is_no_degrading_cable() {
    let burst = "port = 3; effective = 1e-10; at = '11m'; until = '660800ms'";
    let mut agent = agent(Scope::Standard, &[fault("ber", LEAF, burst)]);
    assert_eq!(states_at(&mut agent, 25), [""; 0]);
}

#[test]
fn a_fault_that_a_user_has_closed_stays_closed_until_it_is_read_again() {
    let faults = [fault("optics", LEAF, "port = 3; rx_power = -14")];
    for (outcome, later) in [(Outcome::Repaired, 2), (Outcome::Retired, 1)] {
        let mut agent = agent(Scope::All, &faults);
        agent.run_until(60 * 7);
        let id = first(&mut agent).id.clone();
        agent.detector.close(&id, outcome, None);
        agent.sweep();
        assert_eq!(agent.states(), [format!("optics {}", outcome.name())]);
        assert_eq!(states_at(&mut agent, 45).len(), later);
    }
}

#[test]
fn link_downs_by_command_are_no_flap_and_those_by_a_fault_give_their_reason() {
    let twice = |kind: &str, port: u8| {
        let once = |at: u32| format!("port = {port}; at = '{at}s'; until = '{}s'", at + 20);
        [610, 1510].map(|at| fault(kind, LEAF, &once(at))).concat()
    };
    let faults = [twice("disable", 1), twice("link-down", 2)];
    let mut without_reasons = agent(Scope::Standard, &faults);
    assert_eq!(
        states_at(&mut without_reasons, 40),
        ["flapping-link open"; 2]
    );

    let mut agent = agent(Scope::All, &faults);
    assert_eq!(states_at(&mut agent, 40), ["flapping-link open"]);
    let finding = first(&mut agent);
    assert_eq!(finding.keys().next().unwrap().port, 2);
    assert!(finding.report.evidence.contains("The last reason given"));
    assert!(!serial(&finding).is_empty());

    // Disabling a flapping link does not excuse what it did before.
    let node = finding.keys().next().unwrap().guid;
    agent.bench.apply(Fault::Disable { node, port: 2 });
    agent.bench.apply(Fault::Disable { node, port: 3 });
    assert_eq!(states_at(&mut agent, 55)[0], "flapping-link open");
    let findings = agent.findings();
    let down = findings.iter().find(|of| of.kind() == Kind::DownLink);
    let evidence = &down.unwrap().report.evidence;
    assert!(evidence.contains("management command"), "{evidence}");
}

#[test]
fn a_reboot_does_not_excuse_the_fault_before_it() {
    let mut agent = Agent::reading_phy("topology = 'fat-tree:4'", Scope::All, 20);
    agent.run_until(60 * 6);
    let node = agent.bench.net.fabric.guid_of(&host(3)).unwrap();
    let down = Duration::from_secs(5);
    let flap = Fault::Flap {
        node,
        port: 1,
        down,
        up: down,
        times: 1,
    };
    agent.bench.apply(flap.clone());
    agent.run_until(60 * 7);
    agent.bench.apply(Fault::Reboot { node, down });
    let is_flapping = |agent: &mut Agent, minute| {
        let states = states_at(agent, minute);
        states
            .iter()
            .any(|state| state.starts_with("flapping-link"))
    };
    assert!(!is_flapping(&mut agent, 18));
    agent.bench.apply(flap);
    assert!(is_flapping(&mut agent, 25));
}
