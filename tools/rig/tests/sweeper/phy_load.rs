//! The collector of link quality: what it spares the fabric.

use std::time::Duration;

use agent::SECOND;
use agent::keys::{Given, Keys, cache};
use agent::phy::Scope;
use agent::sweep::Settings;
use mad_codec::header::class;
use mad_codec::vendor::attribute;
use madsweep_rig::virtual_time::Bench;
use model::tables::phy::{PhyRows, PhyStatus};
use sim::{DropCause, Fault, Refusal};

use crate::common::{LARGE, SMALL, all_ok, settings, warm};
use crate::phy::{LEAF, Reading, of_port};

fn registers_asked(reading: &Reading) -> u64 {
    let stats = reading.bench.net.fabric.stats();
    stats.count(|class, id, _| (class, id) == (class::NVIDIA, attribute::REGISTER))
}

fn all_exact(rows: &PhyRows) -> bool {
    let is_exact = |row: &model::tables::phy::PhyRow| row.status == PhyStatus::Ok && !row.estimated;
    !rows.ports.is_empty() && rows.ports.iter().all(is_exact)
}

/// `scenario` at one sweep a second. Gives the mean sweep's duration with the collector over that without.
fn slowdown(scenario: &str, period_seconds: u64) -> f64 {
    let mut bench = warm(scenario);
    let ports = bench.sweep().topology.len();
    let mean = |bench: &mut Bench, count: u64| {
        let sweep = |_| {
            let image = bench.sweep();
            assert!(all_ok(&image));
            image.info.duration_us as f64
        };
        (0..count).map(sweep).sum::<f64>() / count as f64
    };
    let alone = mean(&mut bench, period_seconds.min(20));
    let rows = bench.read_phy(Scope::All, period_seconds * SECOND);
    // The first pass is the heaviest, since it reads everything.
    let beside = mean(&mut bench, period_seconds + 2);
    let first = rows.take();
    let read = first
        .ports
        .iter()
        .filter(|row| row.status == PhyStatus::First)
        .count();
    assert_eq!(read, ports, "the first pass ends within its period");
    assert!(first.modules.len() >= ports);

    let stats = bench.net.fabric.stats();
    assert!(
        stats
            .nodes
            .values()
            .all(|node| node.peak_outstanding_vendor == 1)
    );
    assert_eq!((stats.sets(), stats.drops.len()), (0, 0));
    println!(
        "{ports} ports: {alone:.0} us alone, {beside:.0} us beside a pass of {} vendor MADs",
        stats.count(|class, _, _| class == class::NVIDIA)
    );
    beside / alone
}

#[test]
fn a_pass_ends_in_its_period_with_one_request_for_each_device_and_hardly_slows_the_sweep() {
    // As many ports a second as a full subnet has in five minutes.
    let ratio = slowdown(LARGE, 7);
    assert!(ratio < 1.1, "{ratio}");
}

#[test]
fn a_refusal_is_remembered_for_the_model_and_firmware_and_no_further() {
    let newer = "[[devices]]\nnodes = ['cn00015 mlx5_0']\nfirmware = '28.43.1014'\n";
    let mut reading = Reading::new(newer, Scope::All);
    for host in (1..15).filter(|host| host % 4 != 0) {
        let node = reading.guid(&format!("cn{host:05} mlx5_0"));
        reading.bench.apply(Fault::Attribute {
            node,
            class: class::NVIDIA,
            attribute: attribute::REGISTER,
            refusal: Some(Refusal::Unsupported),
        });
    }
    reading.passes(2);
    let rows = reading.passes(1);
    let stats = reading.bench.net.fabric.stats();
    let mut asked = Vec::new();
    for host in (1..15).filter(|host| host % 4 != 0) {
        let node = reading.guid(&format!("cn{host:05} mlx5_0"));
        assert!(
            of_port(&rows, node, 1)[0].estimated,
            "the standard counters stand in"
        );
        let visits = 3;
        asked.push(stats.nodes[&node].vendor_mads.saturating_sub(visits + 1));
    }
    assert_eq!(
        asked
            .iter()
            .filter(|&&beyond_general_info| beyond_general_info > 0)
            .count(),
        3,
        "{asked:?}"
    );
    for other in ["cn00015 mlx5_0", "cn00016 mlx5_0"] {
        assert!(!of_port(&rows, reading.guid(other), 1)[0].estimated);
    }
}

#[test]
fn devices_that_do_not_advertise_registers_are_not_asked_for_any() {
    let mut reading = Reading::new("devices = [{ registers = false }]\n", Scope::All);
    let rows = reading.passes(3);
    assert_eq!(registers_asked(&reading), 0);
    assert!(rows.ports.last().unwrap().estimated);

    let mut reading = Reading::new("devices = [{ vendor_id = 0x1077 }]\n", Scope::All);
    reading.passes(3);
    assert_eq!(
        reading
            .bench
            .net
            .fabric
            .stats()
            .count(|class, _, _| class == class::NVIDIA),
        0
    );
}

#[test]
fn a_device_that_slows_down_is_left_alone_and_read_again_when_it_recovers() {
    // Beyond the timeout of 200 ms the answers come too late to count. The device is then asked only for
    // GeneralInfo, with two attempts in each pass.
    for (delay_ms, most_asked) in [(150, 20), (350, 2 * 20)] {
        let mut reading = Reading::new("[timing]\n", Scope::All);
        reading.passes(2);
        let node = reading.guid(LEAF);
        let asked = |reading: &Reading| reading.bench.net.fabric.stats().nodes[&node].vendor_mads;
        let before = asked(&reading);
        reading.passes(1);
        let usual = asked(&reading) - before;

        let delay = Duration::from_millis(delay_ms);
        reading.bench.apply(Fault::SlowRegisters { node, delay });
        reading.bench.net.fabric.reset_stats();
        let rows = reading.passes(20);
        assert!(
            asked(&reading) <= most_asked && usual > 20,
            "{} in 20 passes, against {usual} in one",
            asked(&reading)
        );
        assert!(
            of_port(&rows, node, 3)[1..]
                .iter()
                .all(|row| row.raw_ber.is_none())
        );

        let delay = Duration::ZERO;
        reading.bench.apply(Fault::SlowRegisters { node, delay });
        reading.passes(18);
        assert!(all_exact(&reading.passes(1)));
    }
}

#[test]
fn each_port_gets_its_own_vs_key_and_without_keys_few_are_tried() {
    let scenario = format!("{SMALL}subnet.vs_key_per_port = true\n");
    let keys = Keys::default();
    let with_keys = Settings {
        keys: keys.clone(),
        ..settings()
    };
    let bench = Bench::with(&scenario, with_keys);
    keys.replace(Given {
        vs_by_port: cache::vs_keys(&bench.net.fabric.guid2vskey().unwrap()).unwrap(),
        ..Given::default()
    });
    let mut reading = Reading::of(bench, Scope::All);
    reading.passes(2);
    assert!(all_exact(&reading.passes(1)));
    assert_eq!(reading.bench.net.fabric.stats().drops.len(), 0);

    let mut reading = Reading::of(warm(&scenario), Scope::All);
    reading.passes(9);
    let rows = reading.passes(1);
    assert!(rows.devices.iter().all(|row| row.firmware.is_none()));
    assert!(rows.ports.iter().all(|row| row.estimated));
    // Three devices of each of the four models, and one whose turn came before the third had timed out.
    let violations = reading.bench.net.fabric.stats().drops[&DropCause::VsKey];
    assert!(violations <= 2 * 4 * 4, "{violations}");
}

#[test]
fn fec_modes_are_asked_with_each_ports_m_key_and_within_the_smp_rate() {
    let scenario = format!("{SMALL}subnet.m_key_per_port = true\n");
    let fabric = sim::Fabric::new(&sim::Scenario::from_toml(&scenario).unwrap());
    let keys = Keys::from(Given {
        by_port: cache::m_keys(&fabric.guid2mkey()).unwrap(),
        neighbors: Some(cache::neighbors(&fabric.neighbors()).unwrap()),
        ..Given::default()
    });
    let slow = Settings {
        keys,
        smp_rate: 8,
        ..settings()
    };
    let mut reading = Reading::of(Bench::with(&scenario, slow), Scope::Standard);
    reading.bench.sweeps(3);
    let before = reading.bench.sweeper.smps_sent();
    reading.passes(5);
    assert!(reading.passes(1).ports.iter().all(|row| row.fec.is_some()));
    assert!(reading.bench.sweeper.smps_sent() - before <= 8 * 61);
    assert_eq!(reading.bench.net.fabric.m_key_violations(), 0);
}
