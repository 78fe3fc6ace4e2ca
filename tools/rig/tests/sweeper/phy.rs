//! The collector of link quality: what it reads.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use agent::phy::Scope;
use agent::{Nanos, SECOND};
use mad_codec::Guid;
use mad_codec::fec::FecMode;
use mad_codec::header::class;
use mad_codec::vendor::{CableKind, DownCause};
use madsweep_rig::virtual_time::Bench;
use model::tables::phy::{PhyRow, PhyRows, PhyStatus};
use sim::{Ber, Fault, Loss, Optics};

use crate::common::{HOST, SMALL, guid, warm};

pub const PERIOD: Nanos = 10 * SECOND;
/// Port 1 has a host on copper, and port 3 a switch on optics.
pub const LEAF: &str = "leaf-00-01";

pub struct Reading {
    pub bench: Bench,
    rows: Rc<RefCell<PhyRows>>,
}

impl Reading {
    pub fn new(more_scenario: &str, scope: Scope) -> Reading {
        Reading::of(warm(&format!("{SMALL}{more_scenario}")), scope)
    }

    pub fn of(mut bench: Bench, scope: Scope) -> Reading {
        let rows = bench.read_phy(scope, PERIOD);
        Reading { bench, rows }
    }

    /// The rows of the next `count` periods.
    pub fn passes(&mut self, count: usize) -> PhyRows {
        self.bench.sweeps(count * (PERIOD / SECOND) as usize);
        self.rows.take()
    }

    pub fn guid(&self, name: &str) -> Guid {
        guid(&self.bench, name)
    }

    fn plant(&mut self, name: &str, port: u8, ber: Ber) {
        let node = self.guid(name);
        self.bench.apply(Fault::Ber { node, port, ber });
    }
}

pub fn of_port(rows: &PhyRows, guid: Guid, port: u8) -> Vec<&PhyRow> {
    rows.ports
        .iter()
        .filter(|row| (row.guid, row.port) == (guid, port))
        .collect()
}

#[track_caller]
fn assert_near(found: Option<f64>, planted: f64) {
    let found = found.expect("it is known");
    assert!(
        (found / planted - 1.0).abs() < 0.02,
        "{found:e} for {planted:e}"
    );
}

const PLANTED: Ber = Ber {
    raw: Some(3e-6),
    effective: 2e-9,
    symbol: 5e-10,
    lane: Some(2),
};

#[test]
fn a_new_fault_shows_in_full_in_the_next_interval_on_the_right_port_and_lane() {
    let mut reading = Reading::new("", Scope::All);
    let first = reading.passes(1);
    assert!(
        first
            .ports
            .iter()
            .all(|row| row.status == PhyStatus::First && row.raw_ber.is_none())
    );
    let faulty = [(LEAF, 3), ("core-00-01", 2), (HOST, 1)];
    for (name, port) in faulty {
        reading.plant(name, port, PLANTED);
    }
    reading.passes(2);
    let rows = reading.passes(1);
    assert_eq!(rows.ports.len(), 96);
    let faulty = faulty.map(|(name, port)| (reading.guid(name), port));
    for row in &rows.ports {
        assert_eq!((row.status, row.estimated), (PhyStatus::Ok, false));
        if faulty.contains(&(row.guid, row.port)) {
            assert_near(row.raw_ber, 3e-6);
            assert_near(row.effective_ber, 2e-9);
            assert_near(row.symbol_ber, 5e-10);
            assert_eq!((row.worst_lane(), row.margin()), (Some(2), Some(0)));
        } else {
            assert!(
                row.raw_ber < Some(1.1e-8) && row.margin() >= Some(5),
                "{row:?}"
            );
            assert_eq!(
                (row.effective_errors, row.symbol_errors),
                (Some(0), Some(0))
            );
        }
    }
    // What the host rejects, its switch sends again.
    let sender = of_port(&rows, reading.guid("leaf-02-00"), 1)[0];
    assert_near(
        sender.codewords_sent_again.map(|count| count as f64),
        2e-9 * 2e12 / 8.0,
    );
    assert_eq!(reading.bench.net.fabric.stats().sets(), 0);
}

#[test]
fn the_standard_scope_reads_no_register_and_estimates_from_the_fec_counters() {
    let mut reading = Reading::new("", Scope::Standard);
    reading.plant(LEAF, 3, PLANTED);
    reading.passes(2);
    let rows = reading.passes(1);
    let row = of_port(&rows, reading.guid(LEAF), 3)[0];
    assert_eq!(
        (row.fec, row.estimated, row.symbol_ber),
        (Some(FecMode::Rs544), true, None)
    );
    assert_near(row.raw_ber, 3e-6);
    assert_near(row.effective_ber, 2e-9);
    assert_eq!(
        of_port(&rows, reading.guid(LEAF), 1)[0].fec,
        Some(FecMode::LowLatency)
    );
    assert!(rows.modules.is_empty());
    assert!(
        rows.devices
            .iter()
            .all(|row| row.firmware.is_some() && row.temperature_c.is_none())
    );

    let stats = reading.bench.net.fabric.stats();
    assert_eq!(
        stats.count(|class, attribute, _| class == class::NVIDIA && attribute != 0x17),
        0
    );
    let modes =
        stats.count(|class, attribute, _| class == class::SMP_LID_ROUTED && attribute == 0x33);
    assert_eq!(modes, 48, "one SMP for each link, once");
}

#[test]
fn stuck_and_cleared_counters_give_no_ber() {
    let mut reading = Reading::new("", Scope::Standard);
    let stuck = Ber {
        raw: Some(0.1),
        effective: 0.1,
        ..Ber::default()
    };
    reading.plant(LEAF, 1, stuck);
    reading.passes(2);
    let rows = reading.passes(1);
    let row = of_port(&rows, reading.guid(LEAF), 1)[0];
    assert_eq!(
        (row.status, row.effective_ber),
        (PhyStatus::Saturated, None)
    );

    for scope in [Scope::Standard, Scope::All] {
        let mut reading = Reading::new("", scope);
        reading.passes(2);
        let node = reading.guid(LEAF);
        reading.bench.apply(Fault::ClearPhy { node, port: 3 });
        let rows = reading.passes(3);
        let found = of_port(&rows, node, 3);
        let cleared: Vec<_> = found
            .iter()
            .filter(|row| row.status == PhyStatus::Cleared)
            .collect();
        assert_eq!((cleared.len(), cleared[0].raw_ber), (1, None));
        assert_eq!(found[2].status, PhyStatus::Ok);
    }
}

#[test]
fn under_loss_the_intervals_still_add_up_to_the_errors() {
    let mut reading = Reading::new("[timing]\n", Scope::All);
    reading.passes(2);
    let node = reading.guid(LEAF);
    reading.plant(LEAF, 3, PLANTED);
    let loss = Loss {
        drop: 0.15,
        busy: 0.05,
        duplicate: 0.05,
        ..Loss::default()
    };
    reading.bench.apply(Fault::Loss(loss));
    let mut rows = reading.passes(30);
    assert!(
        rows.ports
            .iter()
            .any(|row| row.status == PhyStatus::NoResponse)
    );
    reading.plant(LEAF, 3, Ber::default());
    reading.bench.apply(Fault::Loss(Loss::default()));
    rows.append(reading.passes(20));
    let read: u64 = of_port(&rows, node, 3)
        .iter()
        .filter_map(|row| row.symbol_errors)
        .sum();
    assert_eq!(read, reading.bench.net.fabric.symbol_errors(node, 3));
}

#[test]
fn devices_that_swap_lids_never_get_each_others_counts() {
    for scope in [Scope::Standard, Scope::All] {
        for wait in 0..10 {
            let mut reading = Reading::new("", scope);
            reading.plant(HOST, 1, PLANTED);
            reading.passes(2);
            reading.bench.sweeps(1 + wait);
            let node = reading.guid(HOST);
            let other = reading.guid("cn00010 mlx5_0");
            reading.bench.apply(Fault::SwapLids { node, other });
            let rows = reading.passes(4);
            let healthy = of_port(&rows, other, 1);
            assert!(
                healthy.iter().all(|row| row.effective_errors <= Some(0)),
                "{healthy:?}"
            );
            assert_eq!(healthy.last().unwrap().status, PhyStatus::Ok);
        }
    }
}

#[test]
fn modules_are_read_by_their_own_lanes_and_copper_has_no_readings() {
    let scenario = "devices = [{ nodes = ['leaf-00-01'], microwatts = false }]\n";
    let mut reading = Reading::new(scenario, Scope::All);
    let optics = Optics {
        rx_power_dbm: Some(-12.4),
        lane: Some(1),
        temperature_c: Some(71.5),
    };
    // The second port of a cage of Quantum-2 has the module's lanes 4 to 7.
    let core = reading.guid("core-00-01");
    let leaf = reading.guid(LEAF);
    for (node, port) in [(core, 2), (leaf, 3), (leaf, 1)] {
        reading.bench.apply(Fault::Optics { node, port, optics });
    }
    let rows = reading.passes(12);
    let modules = |guid: Guid, port: u8| -> Vec<_> {
        rows.modules
            .iter()
            .filter(|row| (row.guid, row.port) == (guid, port))
            .collect()
    };
    let exact = modules(core, 2)[0];
    assert_near(Some(exact.rx_power_dbm[1]), -12.4);
    assert!(exact.rx_power_dbm[0] > -1.1 && exact.rx_power_dbm.len() == 4);
    assert_eq!(
        (exact.temperature_c, exact.temperature_high_c),
        (Some(71.5), Some(80.0))
    );
    assert_eq!(modules(leaf, 3)[0].rx_power_dbm[1], -12.0);
    assert_eq!(modules(leaf, 3)[0].rx_power_low_dbm, Some(-10.0));

    let copper = modules(leaf, 1)[0];
    assert_eq!(
        (copper.kind, copper.temperature_c),
        (Some(CableKind::Copper), None)
    );
    assert!(copper.rx_power_dbm.is_empty() && copper.serial.is_some());
    assert_eq!((modules(core, 2).len(), modules(leaf, 1).len()), (4, 1));
}

#[test]
fn each_link_down_has_its_cause_at_the_end_that_saw_it() {
    let mut reading = Reading::new("", Scope::All);
    let before = reading.passes(2);
    assert!(before.ports.iter().all(|row| row.down_cause.is_none()));
    let node = reading.guid(LEAF);
    let down = Duration::from_millis(100);
    let host = reading.guid("cn00004 mlx5_0");
    for fault in [
        Fault::Flap {
            node,
            port: 1,
            down,
            up: down,
            times: 3,
        },
        Fault::Reboot { node: host, down },
        Fault::Disable { node, port: 3 },
        Fault::ReplaceCable { node, port: 4 },
    ] {
        reading.bench.apply(fault);
    }
    let rows = reading.passes(3);
    let story = |port: u8| {
        let found = of_port(&rows, node, port);
        let downs: u32 = found.iter().map(|row| row.link_downs).sum();
        (downs, found.last().unwrap().down_cause)
    };
    assert_eq!(story(1), (3, Some(DownCause::Fault)));
    assert_eq!(story(2), (1, Some(DownCause::Reboot)));
    assert_eq!(story(3).1, Some(DownCause::Command));
    assert_eq!(story(4), (1, Some(DownCause::Unplugged)));
    assert_eq!(
        of_port(&rows, node, 3).last().unwrap().status,
        PhyStatus::Down
    );
    let serial = |rows: &PhyRows| {
        let module = rows
            .modules
            .iter()
            .rfind(|row| (row.guid, row.port) == (node, 4));
        module.unwrap().serial.clone().unwrap()
    };
    assert_ne!(serial(&before), serial(&rows));
}

#[test]
fn an_edr_chip_has_effective_errors_and_no_symbol_errors() {
    let scenario = "topology = 'fat-tree:4'\ndevices = [{ nodes = ['cn00009 mlx5_0'], half_rate = '4xEDR' }]\n";
    let mut reading = Reading::of(warm(scenario), Scope::All);
    reading.plant(HOST, 1, PLANTED);
    reading.passes(2);
    let rows = reading.passes(1);
    let row = of_port(&rows, reading.guid(HOST), 1)[0];
    assert_eq!(
        (row.fec, row.symbol_ber, row.margin()),
        (Some(FecMode::Rs528), None, None)
    );
    assert_near(row.effective_ber, 2e-9);
}

#[test]
fn omni_path_is_left_alone() {
    let mut reading = Reading::of(warm("topology = 'opa-fat-tree:4'\n"), Scope::All);
    assert!(reading.passes(2).is_empty());
}
