//! Discovery and sweeps on a fabric that fails and changes, one fault at a time.

use std::collections::HashMap;

use agent::MILLISECOND;
use agent::discovery::Keys;
use agent::sweep::Settings;
use jiff::SignedDuration;
use mad_codec::header::class;
use mad_codec::pma::attribute;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};
use madsweep_rig::virtual_time::Bench;
use model::{Category, LiveImage, Status, values};
use sim::{Fault, Loss, Refusal, Silence};

use crate::common::{HOST, LARGE, SMALL, all_ok, delta, guid, raw, row, settings, status, warm};

fn asked(bench: &Bench, attribute: u16) -> u64 {
    bench
        .net
        .fabric
        .stats()
        .count(|class, id, _| (class, id) == (class::PMA, attribute))
}

#[test]
fn odd_links_and_names_come_out_right() {
    let mut bench = warm(&format!("topology = {:?}", madsweep_rig::quirks()));
    let image = bench.sweep();
    assert_eq!(bench.differences(&image.topology), Vec::<String>::new());
    assert!(all_ok(&image));
    assert_eq!(
        image.topology.len(),
        23,
        "22 linked ports, and the one enhanced port 0"
    );
    let capacity =
        |guid: u64, port| image.topology.capacities()[row(&image, Guid(guid), port)] / 1e6;
    assert_eq!(
        [capacity(0x2c90300a00030, 1), capacity(0x2c90300a00050, 2)],
        [12_500.0, 5_000.0]
    );
    let hosts = &image.groups.list()[1].members;
    assert_eq!(
        (
            hosts.len(),
            hosts.contains(row(&image, Guid(0x2c90300a00020), 1))
        ),
        (7, false)
    );
    assert_eq!(bench.net.fabric.stats().sets(), 0);
}

#[test]
fn a_steady_sweep_sends_one_mad_for_each_port_or_two_where_narrow_errors_matter() {
    // With 64-bit errors, that is the adapters and the one switch whose turn it is.
    for (generation, mads, counters) in [
        ("extended-errors", 80 + 2 * 16 + 4, 22),
        ("extended", 192, 21),
        ("no-ietf", 192, 17),
        ("basic", 96, 16),
    ] {
        let mut bench = warm(&format!(
            "{SMALL}[traffic]\nlevel = 0.001\n[[devices]]\ngeneration = '{generation}'"
        ));
        let host = guid(&bench, HOST);
        let before = bench.sweep();
        let after = bench.sweep();
        let known = Counter::ALL
            .into_iter()
            .filter(|&counter| delta(&after, host, 1, counter).is_some());
        assert_eq!(
            (after.info.mads_sent, known.count()),
            (mads, counters),
            "{generation}"
        );
        let words = raw(&after, host, 1) - raw(&before, host, 1);
        assert_eq!(
            delta(&after, host, 1, Counter::XmitBytes),
            Some(4 * words as i64)
        );
    }
}

#[test]
fn every_rate_has_its_capacity() {
    let mut bench = warm(SMALL);
    let node = guid(&bench, HOST);
    for (rate, megabytes) in [
        ("1xSDR", 250),
        ("2xHDR", 12_500),
        ("4xNDR", 50_000),
        ("4xXDR", 100_000),
        ("4xFDR10", 5000),
    ] {
        bench.apply(Fault::Retrain {
            node,
            port: 1,
            rate: rate.parse().unwrap(),
        });
        let image = bench.sweeps(4);
        assert_eq!(
            image.topology.ports()[row(&image, node, 1)].capacity(),
            Some(megabytes * 1_000_000),
            "{rate}"
        );
    }
}

#[test]
fn a_dead_switch_costs_a_probe_and_its_return_covers_the_gap() {
    let mut bench = warm(LARGE);
    let node = guid(&bench, "spine-05-02");
    let before = bench.sweep();
    bench.apply(Fault::Silent {
        node,
        scope: Silence::All,
    });
    let first = bench.sweep();
    assert!(
        first.info.mads_timed_out <= 12,
        "{}",
        first.info.mads_timed_out
    );
    let steady = bench.sweeps(3);
    assert_eq!(
        (
            steady.info.mads_timed_out,
            steady.samples.count(Status::NoResponse)
        ),
        (1, 16)
    );
    assert_eq!(delta(&steady, node, 3, Counter::XmitBytes), None);
    for image in [&first, &steady] {
        let times = image
            .readings
            .ports
            .iter()
            .filter(|port| port.status == Status::Ok)
            .map(|port| port.at_us);
        assert!(times.clone().max().unwrap() - times.min().unwrap() < 2 * before.info.duration_us);
    }

    bench.apply(Fault::Answering { node });
    let back = bench.sweep();
    let at = |image: &LiveImage| image.readings.ports[row(image, node, 3)].at_us;
    assert!(all_ok(&back));
    assert_eq!(
        back.samples.interval_us.value(row(&back, node, 3)),
        at(&back) - at(&before)
    );
    let words = raw(&back, node, 3) - raw(&before, node, 3);
    assert_eq!(
        delta(&back, node, 3, Counter::XmitBytes),
        Some(4 * words as i64)
    );
}

#[test]
fn dead_switches_and_loss_cost_little() {
    let mut bench = warm("topology = 'fat-tree:24'\n[timing]\n");
    let healthy = bench.sweep().info.duration_us;
    for name in [
        "leaf-03-01",
        "leaf-11-07",
        "leaf-20-00",
        "spine-02-02",
        "spine-17-09",
        "spine-22-04",
        "core-06-06",
    ] {
        bench.apply(Fault::Silent {
            node: guid(&bench, name),
            scope: Silence::All,
        });
    }
    bench.apply(Fault::Loss(Loss {
        drop: 0.01,
        ..Loss::default()
    }));
    bench.sweeps(3);
    let reachable = 20_736 - 7 * 24 - 3 * 12;
    for image in [bench.sweep(), bench.sweep(), bench.sweep()] {
        assert!(image.samples.count(Status::Ok) * 1000 >= reachable * 999);
        // Two timeouts among the readings, two while doubtful ones are confirmed, and one to read those again.
        assert!(
            image.info.duration_us <= 2 * healthy + 5 * 200_000,
            "{} after {healthy}",
            image.info.duration_us
        );
    }
}

#[test]
fn a_pulled_cable_is_down_within_two_sweeps_and_returns() {
    for (name, port) in [(HOST, 1), ("spine-09-03", 12)] {
        let mut bench = warm(LARGE);
        let node = guid(&bench, name);
        bench.apply(Fault::LinkDown {
            node,
            port,
            counted: true,
        });
        let image = bench.sweeps(2);
        assert_eq!(
            (
                status(&image, node, port),
                image.samples.count(Status::Down)
            ),
            (Status::Down, 2),
            "{name}"
        );
        assert_eq!(image.samples.count(Status::Ok), image.topology.len() - 2);
        bench.apply(Fault::LinkUp {
            node,
            port,
            resets_errors: true,
        });
        assert!(all_ok(&bench.sweeps(3)), "{name}");
    }
}

#[test]
fn what_a_device_lacks_is_not_asked_for_in_every_sweep() {
    let ids = [
        attribute::CLASS_PORT_INFO,
        attribute::COUNTERS_EXTENDED,
        attribute::XMIT_DISCARD_DETAILS,
    ];
    for (attribute, refusal) in ids
        .into_iter()
        .flat_map(|id| [(id, Refusal::Unsupported), (id, Refusal::Timeout)])
    {
        for from_the_start in [true, false] {
            let mut bench = Bench::new(&format!("{SMALL}[traffic]\nlevel = 0.001"));
            let node = guid(&bench, "leaf-02-01");
            (!from_the_start).then(|| bench.sweep());
            bench.apply(Fault::Attribute {
                node,
                class: class::PMA,
                attribute,
                refusal: Some(refusal),
            });
            bench.apply(Fault::CounterRate {
                node,
                port: 2,
                counter: Counter::XmitDiscards,
                per_second: 9.0,
            });
            let image = bench.sweeps(12);
            let case = format!("{attribute:#x}, {refusal:?}, {from_the_start}");
            assert!(
                all_ok(&image) && delta(&image, node, 2, Counter::XmitDiscards) > Some(0),
                "{case}"
            );
            assert!(
                image.info.mads_sent <= 112 + 4 + 2 && image.info.mads_timed_out == 0,
                "{case}: {:?}",
                image.info
            );
        }
    }
}

#[test]
fn discard_details_are_read_only_where_discards_moved() {
    let mut bench = warm(SMALL);
    let node = guid(&bench, "leaf-02-01");
    bench.net.fabric.reset_stats();
    for counter in [Counter::XmitDiscards, Counter::HeadOfQueueDiscards] {
        bench.apply(Fault::AddCounter {
            node,
            port: 2,
            counter,
            amount: 3,
        });
    }
    let moved = bench.sweep();
    let still = bench.sweep();
    let gains = [&moved, &still].map(|image| delta(image, node, 2, Counter::HeadOfQueueDiscards));
    assert_eq!(
        (gains, asked(&bench, attribute::XMIT_DISCARD_DETAILS)),
        ([Some(3), Some(0)], 1)
    );
    assert_eq!(
        values::category(&moved, Category::Congestion)[row(&moved, node, 2)],
        300.0
    );
}

#[test]
fn busy_and_redirect_replies_are_followed() {
    let mut bench = warm(SMALL);
    bench.apply(Fault::Redirect {
        node: guid(&bench, "leaf-02-01"),
        lid: None,
        qp: 77,
    });
    assert!(all_ok(&bench.sweep()));
    assert_eq!(
        bench.sweep().info.mads_sent,
        116,
        "the redirect is remembered"
    );
    let node = guid(&bench, "leaf-02-01");
    bench.apply(Fault::Redirect {
        node,
        lid: None,
        qp: 1,
    });
    assert!(
        all_ok(&bench.sweeps(4)),
        "and forgotten when it leads nowhere"
    );
    bench.apply(Fault::Loss(Loss {
        busy: 0.2,
        ..Loss::default()
    }));
    assert!(all_ok(&bench.sweep()));
}

#[test]
fn new_nodes_names_and_masters_are_picked_up() {
    let mut bench = Bench::new(&format!(
        "{SMALL}[[fault]]\nkind = 'join'\nnode = 'leaf-03-01'\nat = '3s'"
    ));
    assert_eq!(bench.sweep().topology.len(), 88);
    let node = guid(&bench, HOST);
    let name = "x".repeat(60) + "#\x1b é";
    bench.apply(Fault::Rename { node, name });
    bench.apply(Fault::SmFailover { to: node });
    let image = bench.sweeps(8);
    assert!(all_ok(&image) && image.topology.len() == 96);
    let master = &image.info.managers[0];
    assert_eq!(
        (master.lid, master.name.len(), image.info.manager_count),
        (Some(Lid(9)), 66, 1)
    );
}

#[test]
fn a_fabric_without_a_subnet_manager_is_skipped_until_one_comes() {
    let mut bench = Bench::new(&format!("{LARGE}[subnet]\nmanaged = false\nlmc = 2"));
    let image = bench.sweeps(2);
    assert_eq!(
        (image.samples.count(Status::Skipped), image.info.mads_sent),
        (6144, 0)
    );
    bench.apply(Fault::SmFailover {
        to: guid(&bench, HOST),
    });
    let image = bench.sweeps(4);
    assert!(all_ok(&image));
    assert!(
        (7168..7400).contains(&image.info.mads_sent),
        "a port with several LIDs is read once"
    );
}

#[test]
fn a_router_is_read_and_is_no_host() {
    let folder = tempfile::tempdir().unwrap();
    let dump = std::fs::read_to_string(madsweep_rig::quirks()).unwrap();
    let dump = dump
        .replace("caguid=0x2c90300a00060\nCa", "rtguid=0x2c90300a00060\nRt")
        .replace("H-0002c90300a00060", "R-0002c90300a00060");
    std::fs::write(folder.path().join("dump"), dump).unwrap();
    let image = Bench::new(&format!("topology = {:?}", folder.path().join("dump"))).sweeps(2);
    let at = row(&image, Guid(0x2c90300a00060), 2);
    assert_eq!(
        (
            image.topology.node_of(at).kind,
            image.topology.ports()[at].is_host
        ),
        (NodeType::Router, false)
    );
    assert!(all_ok(&image));
}

#[test]
fn skipped_adapters_get_their_traffic_from_the_switch() {
    let mut bench = Bench::with(
        SMALL,
        Settings {
            skip_adapters: true,
            ..settings()
        },
    );
    let node = guid(&bench, HOST);
    let image = bench.sweeps(2);
    assert_eq!(
        (
            status(&image, node, 1),
            bench.net.fabric.stats().nodes[&node].pma_mads
        ),
        (Status::Skipped, 0)
    );
    assert!(values::byte_rates(&image)[row(&image, node, 1)] > 1e9);
}

#[test]
fn a_protected_fabric_takes_a_key_or_a_file_of_keys() {
    let scenario = format!("{SMALL}[subnet]\nm_key = '0x1234'");
    let by_port = HashMap::from([(Guid(1), 0x9999), (Guid(2), 0x9999), (Guid(3), 0x1234)]);
    for keys in [
        Keys::new(Some(0x1234), HashMap::new()),
        Keys::new(None, by_port),
    ] {
        let image = Bench::with(&scenario, Settings { keys, ..settings() }).sweep();
        assert!(all_ok(&image) && image.topology.len() == 96);
        assert!(
            image.info.duration_us < 200_000,
            "a wrong key was tried again, and timed out"
        );
    }
}

#[test]
fn smps_keep_to_their_window_and_after_discovery_to_their_budget() {
    let mut bench = warm(LARGE);
    assert!(bench.net.fabric.stats().peak_outstanding_smps <= 8);
    let quiet: u64 = (0..10).map(|_| bench.sweep().info.smps_sent).sum();
    assert!((2400..2700).contains(&quiet), "{quiet}");
    // Another tool clears the whole fabric, so that every device is in doubt.
    for port in bench.net.fabric.ports() {
        bench.apply(Fault::Clear {
            node: port.guid,
            port: port.port,
            counters: CounterSet::ALL,
        });
    }
    let images: Vec<LiveImage> = (0..10).map(|_| bench.sweep()).collect();
    assert!(images.iter().map(|image| image.info.smps_sent).sum::<u64>() <= 500 * 11);
    let flagged: usize = images
        .iter()
        .map(|image| image.samples.unexpected_clear.true_count())
        .sum();
    assert!(flagged == 6144 && all_ok(&images[9]), "{flagged}");
}

#[test]
fn a_clock_step_and_an_overrun_corrupt_nothing() {
    let mut bench = warm(SMALL);
    bench.net.epoch -= SignedDuration::from_hours(3);
    assert!(
        bench
            .sweep()
            .samples
            .interval_us
            .iter()
            .all(|us| (999_000..1_001_000).contains(&us.unwrap()))
    );

    let mut bench = Bench::with(
        LARGE,
        Settings {
            interval: MILLISECOND,
            ..settings()
        },
    );
    let image = bench.sweeps(4);
    assert!(image.info.period_us == image.info.duration_us && image.info.duration_us > 1000);
    assert!(
        values::utilization(&image)
            .iter()
            .all(|tenths| (10.0..1000.0).contains(tenths))
    );
}

#[test]
fn no_reply_however_wrong_stops_the_agent() {
    for seed in 0..8 {
        let mut bench = warm(&format!(
            "seed = {seed}\n{SMALL}[[devices]]\ngeneration = 'extended'\nshare = 0.5"
        ));
        bench.apply(Fault::Loss(Loss {
            garble: 0.3,
            truncate: 0.1,
            ..Loss::default()
        }));
        let image = bench.sweeps(15);
        assert!(
            image
                .samples
                .deltas
                .iter()
                .all(|column| column.iter().flatten().all(|delta| delta >= 0))
        );
    }
}
