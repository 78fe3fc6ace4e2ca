//! Failures and changes that strike much of a fabric at once, with default settings.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use agent::sweep::Settings;
use mad_codec::{Counter, CounterSet, Guid, NodeType};
use madsweep_rig::virtual_time::Bench;
use model::{LiveImage, PortKey, Status};
use sim::{Fault, Silence};

const INTERVAL_US: i64 = 10_000_000;

fn bench(radix: u32, more: &str) -> Bench {
    Bench::with(
        &format!("topology = 'fat-tree:{radix}'\n[timing]\n{more}"),
        Settings::default(),
    )
}

/// In a seeded random order, without the agent's own host and leaf.
fn nodes(bench: &Bench, kind: NodeType) -> Vec<Guid> {
    let ours = ["cn00001 mlx5_0", "leaf-00-00"];
    let mut ports = bench.net.fabric.ports();
    ports.retain(|port| port.node_type == kind && !ours.contains(&port.name.as_str()));
    let mut guids: Vec<Guid> = ports.iter().map(|port| port.guid).collect();
    guids.dedup();
    fastrand::Rng::with_seed(1).shuffle(&mut guids);
    guids
}

fn assert_on_time(bench: &Bench, image: &LiveImage, reachable: usize) {
    let read = image.samples.count(Status::Ok);
    assert!(image.info.duration_us < INTERVAL_US, "{:?}", image.info);
    assert!(
        read * 100 >= reachable * 99,
        "{read} of {reachable} ports in {:?}",
        image.info
    );
    assert!(bench.net.fabric.stats().peak_outstanding_smps <= 8);
}

/// What a host's counter gained over `images`.
fn sum_of_deltas(images: &[model::LiveImage], host: Guid, counter: Counter) -> i64 {
    images
        .iter()
        .filter_map(|image| image.samples.delta(row_of(image, host), counter))
        .sum()
}

#[test]
fn a_tenth_of_a_full_subnets_switches_fall_silent_and_return() {
    let mut bench = bench(56, "");
    bench.sweeps(2);
    let mut dead = nodes(&bench, NodeType::Switch);
    dead.truncate(dead.len() / 10);
    let dead: HashSet<Guid> = dead.into_iter().collect();
    let ports = bench.net.fabric.ports();
    let is_cut_off = |port: &&sim::LinkedPort| {
        dead.contains(&port.guid)
            || port.node_type == NodeType::Adapter && dead.contains(&port.peer_guid)
    };
    let reachable = ports.len() - ports.iter().filter(is_cut_off).count();

    for &node in &dead {
        bench.apply(Fault::Silent {
            node,
            scope: Silence::All,
        });
    }
    for _ in 0..4 {
        let image = bench.sweep();
        assert_on_time(&bench, &image, reachable);
    }
    for &node in &dead {
        bench.apply(Fault::Answering { node });
    }
    let image = bench.sweep();
    assert_on_time(&bench, &image, ports.len());
}

#[test]
fn a_third_of_a_full_subnets_hosts_reboot() {
    let mut bench = bench(56, "");
    let all = bench.sweeps(2).topology.len();
    let mut hosts = nodes(&bench, NodeType::Adapter);
    hosts.truncate(hosts.len() / 3);
    // Two seconds before a sweep, and back three seconds after the third.
    let at = Duration::from_nanos(bench.due()) - Duration::from_secs(2);
    for &node in &hosts {
        bench.net.fabric.schedule(
            at,
            Fault::Reboot {
                node,
                down: Duration::from_secs(25),
            },
        );
    }
    for sweep in 0..3 {
        let image = bench.sweep();
        assert_on_time(&bench, &image, all - 2 * hosts.len());
        assert!(
            sweep == 0 || image.samples.count(Status::Down) == 2 * hosts.len(),
            "sweep {sweep}"
        );
    }
    for _ in 0..2 {
        let image = bench.sweep();
        assert_on_time(&bench, &image, all);
    }
    assert!(
        bench.sweep().info.smps_sent <= 5500,
        "the budget applies again"
    );
}

#[test]
fn switches_that_reboot_have_their_links_down_within_three_sweeps() {
    let mut bench = bench(24, "");
    let all = bench.sweeps(2).topology.len();
    let mut dead = nodes(&bench, NodeType::Switch);
    dead.truncate(dead.len() / 10);
    let ports = bench.net.fabric.ports();
    let is_cut_off =
        |port: &&sim::LinkedPort| dead.contains(&port.guid) || dead.contains(&port.peer_guid);
    let reachable = all - ports.iter().filter(is_cut_off).count();
    let seen_down: Vec<PortKey> = ports
        .iter()
        .filter(|port| port.node_type == NodeType::Switch && !dead.contains(&port.guid))
        .filter(|port| dead.contains(&port.peer_guid))
        .map(|port| PortKey {
            guid: port.guid,
            port: port.port,
        })
        .collect();

    for &node in &dead {
        bench.apply(Fault::Reboot {
            node,
            down: Duration::from_secs(35),
        });
    }
    let images = [(); 3].map(|()| bench.sweep());
    for image in &images {
        assert_on_time(&bench, image, reachable);
    }
    let last = &images[2];
    let status: HashMap<&PortKey, &Status> = last
        .topology
        .keys()
        .iter()
        .zip(&last.samples.status)
        .collect();
    assert!(seen_down.iter().all(|key| *status[key] == Status::Down));
    let image = bench.sweeps(2);
    assert_on_time(&bench, &image, all);
}

fn uplinks_come_at_six_seconds(radix: u32) -> String {
    let uplink = |port: u32| {
        format!("[[fault]]\nkind = 'link-down'\nnode = 'leaf-00-00'\nport = {port}\nuntil = '6s'\n")
    };
    (radix / 2 + 1..=radix).map(uplink).collect()
}

#[test]
fn a_fabric_that_appears_after_the_start_is_discovered_at_once() {
    let mut bench = bench(32, &uplinks_come_at_six_seconds(32));
    assert_eq!(bench.sweep().topology.len(), 32);
    let image = bench.sweep();
    assert_eq!(
        (image.topology.len(), image.samples.count(Status::Ok)),
        (49_152, 49_152)
    );
    assert!(image.info.duration_us < INTERVAL_US);
}

#[test]
fn so_is_one_that_is_known_from_the_store() {
    let known = bench(16, "").sweep().topology.clone();
    let scenario = format!(
        "topology = 'fat-tree:16'\n[timing]\n{}",
        uplinks_come_at_six_seconds(16)
    );
    let mut bench = Bench::remembering(&scenario, Settings::default(), known);
    let first = bench.sweep();
    assert_eq!(
        (first.topology.len(), first.samples.count(Status::Ok)),
        (6144, 16)
    );
    assert_eq!(bench.sweeps(2).samples.count(Status::Ok), 6144);
}

#[test]
fn hosts_that_boot_after_the_start_are_discovered_long_before_the_rolling_pass_gets_there() {
    let join =
        |host: u32| format!("[[fault]]\nkind = 'join'\nnode = 'cn{host:05} mlx5_0'\nat = '3s'\n");
    let mut bench = bench(24, &(2000..=3456).map(join).collect::<String>());
    assert_eq!(bench.sweep().topology.len(), 20_736 - 2 * 1457);
    assert_eq!(bench.sweep().samples.count(Status::Ok), 20_736);
}

fn row_of(image: &LiveImage, guid: Guid) -> usize {
    image
        .topology
        .keys()
        .iter()
        .position(|key| key.guid == guid)
        .unwrap()
}

#[test]
fn hosts_keep_their_own_counts_when_all_get_new_lids_after_a_clear() {
    let mut bench = bench(24, "");
    let hosts = nodes(&bench, NodeType::Adapter);
    for &node in &hosts {
        bench.apply(Fault::Clear {
            node,
            port: 1,
            counters: CounterSet::ALL,
        });
    }
    let mut random = fastrand::Rng::with_seed(1);
    for last in (1..hosts.len()).rev() {
        let swap = Fault::SwapLids {
            node: hosts[last],
            other: hosts[random.usize(..last)],
        };
        bench.net.fabric.schedule(Duration::from_secs(25), swap);
    }
    bench.net.fabric.start_log();
    let mut read = Vec::new();
    for _ in 0..6 {
        let image = bench.sweep();
        let log = bench.net.fabric.take_log();
        let said: HashSet<(Guid, u64)> = log
            .iter()
            .map(|reply| (reply.guid, reply.values[Counter::XmitBytes.index()]))
            .collect();
        for (row, key) in image.topology.keys().iter().enumerate() {
            let value = image.readings.get(row, Counter::XmitBytes);
            assert!(
                value.is_none_or(|value| said.contains(&(key.guid, value))),
                "{key} in {}",
                image.info.id
            );
        }
        assert_eq!(image.samples.unexpected_clear.true_count(), 0);
        read.push(image.samples.count(Status::Ok));
    }
    assert_eq!(read[4..], [20_736; 2], "{read:?}");
}

#[test]
fn idle_hosts_that_exchange_lids_keep_their_own_errors() {
    let mut bench = bench(24, "[traffic]\nlevel = 0.0");
    let guid = |host: u32| {
        bench
            .net
            .fabric
            .guid_of(&format!("cn{host:05} mlx5_0"))
            .unwrap()
    };
    let pairs =
        [(3000, 3400), (1000, 2000), (500, 2500)].map(|(bad, healthy)| (guid(bad), guid(healthy)));
    for (node, other) in pairs {
        for node in [node, other] {
            bench.apply(Fault::Clear {
                node,
                port: 1,
                counters: CounterSet::ALL,
            });
        }
        bench
            .net
            .fabric
            .schedule(Duration::from_secs(25), Fault::SwapLids { node, other });
        let errors = Fault::CounterRate {
            node,
            port: 1,
            counter: Counter::SymbolErrors,
            per_second: 100.0,
        };
        bench.net.fabric.schedule(Duration::from_secs(27), errors);
    }
    let images = [(); 8].map(|()| bench.sweep());
    let total = |guid: Guid| sum_of_deltas(&images, guid, Counter::SymbolErrors);
    for (bad, healthy) in pairs {
        let counted = images[7]
            .readings
            .get(row_of(&images[7], bad), Counter::SymbolErrors)
            .unwrap();
        assert!(counted > 4000);
        assert_eq!((total(bad), total(healthy)), (counted as i64, 0));
    }
}

#[test]
fn traffic_that_disagrees_with_the_switch_reveals_an_exchange_of_lids() {
    let mut bench = bench(24, "[traffic]\nlevel = 0.0");
    let [node, other] =
        ["cn03000 mlx5_0", "cn03400 mlx5_0"].map(|name| bench.net.fabric.guid_of(name).unwrap());
    for node in [node, other] {
        bench.apply(Fault::Clear {
            node,
            port: 1,
            counters: CounterSet::ALL,
        });
    }
    bench.sweeps(2);
    bench.apply(Fault::SwapLids { node, other });
    bench.apply(Fault::Traffic {
        node,
        port: 1,
        level: 0.2,
    });
    let images = [(); 3].map(|()| bench.sweep());
    let total = |guid: Guid| sum_of_deltas(&images, guid, Counter::XmitBytes);
    let words = images[2]
        .readings
        .get(row_of(&images[2], node), Counter::XmitBytes)
        .unwrap();
    assert!(words > 0);
    assert_eq!((total(node), total(other)), (4 * words as i64, 0));
}

/// A sweep takes half of the interval, so a link's two ends count different stretches of its traffic.
fn slowly_swept() -> Bench {
    let mut bench = Bench::new("topology = 'fat-tree:20'\n[timing]\nservice_time = '4ms'");
    let image = bench.sweeps(2);
    assert!(image.info.duration_us > 400_000, "{:?}", image.info);
    bench
}

#[test]
fn ends_that_are_read_far_apart_cost_a_healthy_fabric_no_more_than_the_smp_rate() {
    let mut bench = slowly_swept();
    bench.sweeps(2);
    for _ in 0..6 {
        let image = bench.sweep();
        assert_eq!(image.samples.count(Status::Ok), image.topology.len());
        assert!(image.info.smps_sent <= 500, "{:?}", image.info);
        assert!(image.info.mads_sent < 16_000, "{:?}", image.info);
    }
}

#[test]
fn an_exchange_of_lids_stands_out_among_ends_that_are_read_far_apart() {
    let mut bench = slowly_swept();
    let [node, other] =
        ["cn01500 mlx5_0", "cn01900 mlx5_0"].map(|name| bench.net.fabric.guid_of(name).unwrap());
    let set_level = |bench: &mut Bench, node: Guid, level: f64| {
        bench.apply(Fault::Traffic {
            node,
            port: 1,
            level,
        });
    };
    for node in [node, other] {
        let image = bench.sweep();
        let leaf = image.topology.keys()[image.topology.peer(row_of(&image, node)).unwrap()];
        set_level(&mut bench, node, 0.0);
        bench.apply(Fault::Traffic {
            node: leaf.guid,
            port: leaf.port,
            level: 0.0,
        });
        bench.apply(Fault::Clear {
            node,
            port: 1,
            counters: CounterSet::ALL,
        });
    }
    bench.sweeps(3);
    bench.apply(Fault::SwapLids { node, other });
    set_level(&mut bench, node, 0.2);
    let images = [(); 5].map(|()| bench.sweep());
    let total = |guid: Guid| sum_of_deltas(&images, guid, Counter::XmitBytes);
    assert!(total(node) > 0);
    assert_eq!(total(other), 0);
}

#[test]
fn a_fall_after_a_change_of_lid_is_unknown_and_no_clear() {
    let mut bench = bench(8, "");
    bench.sweeps(2);
    let [node, other] =
        ["cn00100 mlx5_0", "cn00050 mlx5_0"].map(|name| bench.net.fabric.guid_of(name).unwrap());
    bench.apply(Fault::SwapLids { node, other });
    bench.apply(Fault::Clear {
        node,
        port: 1,
        counters: CounterSet::ALL,
    });
    let is_read = |image: &LiveImage| image.samples.status[row_of(image, node)] == Status::Ok;
    let image = std::iter::repeat_with(|| bench.sweep())
        .take(3)
        .find(is_read)
        .unwrap();
    let row = row_of(&image, node);
    assert_eq!(image.samples.delta(row, Counter::XmitBytes), None);
    assert!(!image.samples.unexpected_clear.value(row));
}

#[test]
fn a_restart_keeps_dead_switches_and_down_links() {
    let mut bench = bench(8, "");
    bench.sweeps(2);
    let guid = |name: &str| bench.net.fabric.guid_of(name).unwrap();
    let [rebooting, silent, leaf, host] =
        ["spine-06-01", "leaf-05-02", "leaf-00-02", "cn00030 mlx5_0"].map(guid);
    bench.apply(Fault::Reboot {
        node: rebooting,
        down: Duration::from_secs(120),
    });
    bench.apply(Fault::Reboot {
        node: host,
        down: Duration::from_secs(120),
    });
    bench.apply(Fault::Silent {
        node: silent,
        scope: Silence::All,
    });
    bench.apply(Fault::LinkDown {
        node: leaf,
        port: 6,
        counted: true,
    });
    let before = bench.sweeps(3);
    assert_eq!(
        [Status::Down, Status::NoResponse].map(|status| before.samples.count(status)),
        [20, 12]
    );

    bench.restart_remembering(before.topology.clone(), HashMap::new());
    let after = bench.sweeps(2);
    let view = |image: &LiveImage| -> Vec<_> {
        let topology = &image.topology;
        let describe = |row: usize| {
            let port = &topology.ports()[row];
            let name = topology.node_of(row).name.clone();
            (
                topology.keys()[row],
                name,
                port.lid,
                port.state,
                port.rate,
                port.peer,
                image.samples.status[row],
            )
        };
        (0..topology.len()).map(describe).collect()
    };
    assert_eq!(view(&after), view(&before));

    bench.apply(Fault::Answering { node: silent });
    bench.apply(Fault::LinkUp {
        node: leaf,
        port: 6,
        resets_errors: false,
    });
    let repaired = bench.sweeps(12);
    assert_eq!(repaired.samples.count(Status::Ok), 768);
    assert_eq!(bench.differences(&repaired.topology), Vec::<String>::new());
}

#[test]
fn a_restart_does_not_prolong_the_day_for_which_a_down_link_is_kept() {
    let mut bench = bench(4, "");
    let node = bench.net.fabric.guid_of("cn00009 mlx5_0").unwrap();
    bench.apply(Fault::LinkDown {
        node,
        port: 1,
        counted: true,
    });
    let topology = bench.sweeps(2).topology.clone();
    let since = bench.net.epoch - jiff::SignedDuration::from_secs(24 * 3600 - 60);
    let down_since = topology.keys().iter().map(|&key| (key, since)).collect();
    bench.restart_remembering(topology, down_since);
    assert_eq!(bench.sweep().samples.count(Status::Down), 2);
    assert_eq!(bench.sweeps(8).topology.len(), 94);
}
