//! Discovery and sweeps on a simulated Omni-Path fabric.

use agent::discovery::Labels;
use agent::sweep::Settings;
use mad_codec::Counter::*;
use mad_codec::header::class;
use mad_codec::opa::pma::{Block, attribute};
use mad_codec::{Counter, Guid, Lid};
use madsweep_rig::virtual_time::Bench;
use model::{Category, LiveImage, Status, values};
use sim::{Fault, Loss, Refusal, Table};

use crate::common::{guid, row, settings};

const SMALL: &str = "topology = 'opa-fat-tree:4'\n[timing]\n";
const LEAF: &str = "leaf-00-00";

fn warm(scenario: &str, settings: Settings) -> Bench {
    let mut bench = Bench::with(scenario, settings);
    bench.sweeps(2);
    bench
}

fn add(bench: &mut Bench, (node, port): (Guid, u8), amounts: &[(Counter, u64)]) {
    for &(counter, amount) in amounts {
        bench.apply(Fault::AddCounter {
            node,
            port,
            counter,
            amount,
        })
    }
}

/// A switch of 48 ports with a host on each, as a scenario. The directory holds its dump.
fn star() -> (tempfile::TempDir, String) {
    let link = |port| {
        format!(
            "[{port}]\t\"H-{:016x}\"[1]\t\t# \"host {port}\" lid {port} 4x25G\n",
            port * 16
        )
    };
    let switch = "Switch\t48 \"S-0000000000001000\"\t\t# \"star\" enhanced port 0 lid 100 lmc 0\n";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("star");
    std::fs::write(
        &path,
        switch.to_owned() + &String::from_iter((1..=48).map(link)),
    )
    .unwrap();
    (folder, format!("topology = {path:?}\n[timing]\n"))
}

/// A sweep, and the counter requests that `node` got in it.
fn sweep_counting(bench: &mut Bench, node: Guid) -> (LiveImage, u64) {
    bench.net.fabric.reset_stats();
    let image = bench.sweep();
    (image, bench.net.fabric.stats().nodes[&node].pma_mads)
}

#[test]
fn every_port_is_found_and_read_without_a_set() {
    let mut bench = Bench::new(SMALL);
    let image = bench.sweeps(2);
    assert_eq!(bench.differences(&image.topology), Vec::<String>::new());
    // 96 linked ports, and each of 20 switches' port 0.
    assert_eq!(
        (image.topology.len(), image.samples.count(Status::Ok)),
        (116, 116)
    );
    assert!(
        image
            .readings
            .ports
            .iter()
            .all(|port| port.known == Block::Status.counters())
    );
    assert_eq!(image.info.managers[0].priority, Some(14));
    let stats = bench.net.fabric.stats();
    assert_eq!((stats.sets(), stats.drops.len()), (0, 0));

    let [switch, host] = [LEAF, "cn00002 hfi1_0"]
        .map(|name| image.topology.ports()[row(&image, guid(&bench, name), 1)]);
    assert_eq!((switch.tick_bytes, host.tick_bytes), (Some(16), Some(8)));
    assert_eq!(
        (host.word_bytes, host.capacity(), host.mtu),
        (8, Some(12_500_000_000), Some(10_240))
    );
}

#[test]
fn a_quiet_switch_of_48_ports_takes_four_mads_and_three_more_for_its_full_read() {
    let (_folder, scenario) = star();
    let mut bench = Bench::new(&scenario);
    let star = guid(&bench, "star");
    add(&mut bench, (star, 7), &[(RcvErrors, 9)]);
    bench.sweep();
    let mut counts = Vec::new();
    let mut totals = Vec::new();
    for _ in 0..60 {
        let (image, mads) = sweep_counting(&mut bench, star);
        assert_eq!(image.readings.get(row(&image, star, 7), RcvErrors), Some(9));
        counts.push(mads);
        totals.push(image.info.mads_sent);
    }
    counts.sort();
    assert_eq!((counts[0], counts[58], counts[59]), (4, 4, 7));
    assert!(
        totals.iter().all(|total| (52..=55).contains(total)),
        "full reads are spread: {totals:?}"
    );

    // Ports from different requests for traffic share one for errors, and one that rechecks the traffic.
    // A first rise costs more, in that sweep and the next, since the switch is confirmed and read again.
    let [_, _, (image, mads)] = [(); 3].map(|()| {
        for port in [1, 20, 48] {
            add(&mut bench, (star, port), &[(LocalLinkIntegrityErrors, 1)]);
        }
        sweep_counting(&mut bench, star)
    });
    assert_eq!(
        (
            image
                .samples
                .delta(row(&image, star, 48), LocalLinkIntegrityErrors),
            mads
        ),
        (Some(1), 6)
    );
}

#[test]
fn errors_that_cancel_out_in_the_summary_are_late_and_not_lost() {
    let mut bench = Bench::new(SMALL);
    let node = guid(&bench, LEAF);
    let port = 3;
    add(&mut bench, (node, port), &[(RcvErrors, 1)]);
    bench.sweeps(2);
    bench.apply(Fault::LinkDown {
        node,
        port,
        counted: true,
    });
    bench.apply(Fault::LinkUp {
        node,
        port,
        resets_errors: true,
    });
    let downs = |image: LiveImage| {
        image
            .samples
            .delta(row(&image, node, port), LinkDowned)
            .unwrap()
    };
    let gains = Vec::from_iter((0..60).map(|_| downs(bench.sweep())));
    assert_eq!((gains[0], gains.iter().sum()), (0, 1));
}

#[test]
fn a_port_whose_errors_cannot_be_read_loses_none() {
    let mut bench = warm(SMALL, settings());
    let node = guid(&bench, LEAF);
    let attribute = attribute::ERROR_PORT_COUNTERS;
    bench.apply(Fault::Attribute {
        node,
        class: class::PMA,
        attribute,
        refusal: Some(Refusal::Unsupported),
    });
    add(&mut bench, (node, 2), &[(FmConfigErrors, 5)]);
    let image = bench.sweeps(2);
    let statuses = [1, 2].map(|port| image.samples.status[row(&image, node, port)]);
    assert_eq!(statuses, [Status::Ok, Status::NoResponse]);
    bench.apply(Fault::Attribute {
        node,
        class: class::PMA,
        attribute,
        refusal: None,
    });
    let image = bench.sweep();
    assert_eq!(
        image.samples.delta(row(&image, node, 2), FmConfigErrors),
        Some(5)
    );
}

#[test]
fn narrow_counters_are_cleared_only_on_request() {
    for clear_saturating in [false, true] {
        let mut bench = warm(
            SMALL,
            Settings {
                clear_saturating,
                ..settings()
            },
        );
        let node = guid(&bench, LEAF);
        let gains = [230, 230, 0].map(|amount| {
            add(
                &mut bench,
                (node, 2),
                &[
                    (UncorrectableErrors, amount),
                    (LinkErrorRecovery, amount << 24),
                ],
            );
            let image = bench.sweep();
            [UncorrectableErrors, LinkErrorRecovery]
                .map(|counter| image.samples.delta(row(&image, node, 2), counter))
        });
        let first = [Some(230), Some(230 << 24)];
        let sets = bench.net.fabric.stats().sets();
        if clear_saturating {
            assert_eq!((gains, sets), ([first, first, [Some(0); 2]], 2))
        } else {
            assert_eq!(
                (gains, sets),
                ([first, [Some(25), Some((26 << 24) - 1)], [None; 2]], 0)
            )
        }
    }
}

#[test]
fn a_lid_of_24_bits_is_followed() {
    let mut bench = warm(SMALL, settings());
    let node = guid(&bench, LEAF);
    bench.apply(Fault::SetLid {
        node,
        port: 0,
        lid: Lid(0xab_0001),
    });
    let image = bench.sweeps(4);
    assert_eq!(
        image.topology.ports()[row(&image, node, 1)].lid,
        Some(Lid(0xab_0001))
    );
    assert_eq!(image.samples.count(Status::Ok), image.topology.len());
}

#[test]
fn all_six_categories_come_from_the_wire() {
    let mut bench = warm(
        &format!("{SMALL}[traffic]\nlevel = 0"),
        Settings {
            vl_counters: true,
            ..settings()
        },
    );
    let a = (guid(&bench, LEAF), 2);
    let b = (guid(&bench, "cn00002 hfi1_0"), 1);
    let million = 1_000_000;
    add(
        &mut bench,
        a,
        &[
            (XmitBytes, 1000 * million),
            (XmitPackets, million),
            (RcvPackets, million),
        ],
    );
    add(
        &mut bench,
        a,
        &[
            (XmitTimeCongestion, million),
            (MarkFecn, 500),
            (RcvBecn, 9000),
            (XmitWait, 4 * million),
        ],
    );
    add(
        &mut bench,
        a,
        &[(XmitWastedBandwidth, million), (XmitWaitData, million / 2)],
    );
    add(
        &mut bench,
        b,
        &[
            (RcvFecn, 500),
            (XmitPackets, 250_000),
            (RcvBytes, 1000 * million),
            (RcvBubble, 8 * million),
        ],
    );
    add(
        &mut bench,
        a,
        &[
            (XmitConstraintErrors, 3),
            (RcvSwitchRelayErrors, 6),
            (RcvErrors, 2),
        ],
    );
    add(
        &mut bench,
        b,
        &[(RcvConstraintErrors, 4), (ExcessiveBufferOverruns, 1)],
    );
    // Of these, the simulator puts two on VL15.
    add(&mut bench, (a.0, 3), &[(CongestionDiscards, 2048)]);
    let score = |image: &LiveImage, category, port| {
        values::category(image, category)[row(image, a.0, port)].floor()
    };
    let image = bench.sweep();
    let scores = [
        Category::Integrity,
        Category::Congestion,
        Category::Bubble,
        Category::Security,
        Category::Routing,
    ];
    assert_eq!(
        scores.map(|category| score(&image, category, 2)),
        [300.0, 71.0, 79.0, 7.0, 6.0]
    );
    assert_eq!(score(&image, Category::SmaCongestion, 3), 200.0);

    // Two lanes down count 200, and the link quality of 3 that goes with them 120.
    bench.apply(Fault::Retrain {
        node: a.0,
        port: 2,
        rate: "2x25G".parse().unwrap(),
    });
    let image = bench.sweeps(5);
    assert_eq!(score(&image, Category::Integrity, 2), 320.0);
    assert_eq!(
        image.topology.ports()[row(&image, a.0, 2)].tick_bytes,
        Some(32)
    );
}

#[test]
fn lanes_add_up_to_their_port() {
    let (_folder, scenario) = star();
    let mut bench = warm(
        &scenario,
        Settings {
            vl_counters: true,
            ..settings()
        },
    );
    let star = guid(&bench, "star");
    add(&mut bench, (star, 5), &[(XmitDiscards, 1024)]);
    let discards = |image: &LiveImage, port| {
        Vec::from_iter(
            image
                .samples
                .vls
                .iter()
                .map(|(vl, lane)| (*vl, lane.delta(row(image, star, port), XmitDiscards))),
        )
    };
    let image = bench.sweep();
    assert_eq!(
        discards(&image, 5),
        [(0, 512), (1, 256), (2, 128), (3, 127), (15, 1)].map(|(vl, gain)| (vl, Some(gain)))
    );
    assert_eq!(
        discards(&image, 0),
        [(0, Some(0)), (1, None), (2, None), (3, None), (15, Some(0))]
    );

    // All errors are read in the sweep after a first rise.
    bench.sweep();
    // Three ports with five lanes fit in a MAD, and port 0 has other lanes.
    let (image, mads) = sweep_counting(&mut bench, star);
    assert_eq!(mads, 17);
    assert!(discards(&image, 5).iter().all(|&(_, gain)| gain == Some(0)));
    for row in 0..image.topology.len() {
        let lanes = image
            .samples
            .vls
            .iter()
            .filter_map(|(_, lane)| lane.delta(row, XmitBytes));
        assert_eq!(Some(lanes.sum()), image.samples.delta(row, XmitBytes));
    }
}

#[test]
fn a_virtual_fabric_follows_the_maps_within_the_smp_budget() {
    const RATE: u64 = 100;
    let mut bench = Bench::with(
        SMALL,
        Settings {
            smp_rate: RATE as u32,
            ..settings()
        },
    );
    let [leaf, spine, first, second] =
        [LEAF, "spine-00-00", "cn00001 hfi1_0", "cn00002 hfi1_0"].map(|name| guid(&bench, name));
    let fabric = &mut bench.net.fabric;
    // The leaf turns SC 1 from the first host into SC 9 on its way up, and only that port has a
    // lane for that. Only the first host is in partition 5.
    fabric.write_table(leaf, 1, Table::ScToSc { egress: 3 }, &[0, 9]);
    fabric.write_table(
        leaf,
        3,
        Table::ScToVlTransmit,
        &[0, 1, 2, 3, 15, 15, 15, 15, 15, 3],
    );
    fabric.write_table(second, 1, Table::SlToSc, &[0, 2]);
    fabric.write_table(
        first,
        1,
        Table::Pkeys,
        &[0x80, 0x01, 0x7f, 0xff, 0xff, 0xff, 0x80, 0x05],
    );
    let config =
        "vf = [{ name = 'bulk', pkey = 1, sls = [1] }, { name = 'storage', pkey = 5, sls = [3] }]";
    bench.sweeper.relabel(Labels {
        definitions: toml::from_str(config).unwrap(),
        ..Labels::default()
    });

    bench.sweep();
    let images = Vec::from_iter((0..60).map(|_| bench.sweep()));
    assert!(images.iter().all(|image| image.info.smps_sent <= RATE));
    let image = &images[59];
    let unresolved = |image: &LiveImage| {
        image
            .topology
            .ports()
            .iter()
            .filter(|port| port.is_unresolved)
            .count()
    };
    assert!(unresolved(&images[0]) > 0 && unresolved(image) == 0);
    let masks = |image: &LiveImage, vf: usize, ports: &[(Guid, u8)]| {
        let masks = image.groups.vfs()[vf].vl_masks.as_ref().unwrap();
        Vec::from_iter(
            ports
                .iter()
                .map(|&(node, port)| masks[row(image, node, port)]),
        )
    };
    let ports = [(first, 1), (second, 1), (leaf, 3), (leaf, 4), (spine, 2)];
    assert_eq!(
        masks(image, 0, &ports),
        [0b0010, 0b0100, 0b1110, 0b0110, 0b0110]
    );
    assert_eq!(
        masks(
            image,
            1,
            &[(first, 1), (second, 1), (leaf, 1), (leaf, 2), (leaf, 3)]
        ),
        [8, 0, 8, 0, 8]
    );

    bench
        .net
        .fabric
        .write_table(first, 1, Table::SlToSc, &[0, 0]);
    assert_eq!(masks(&bench.sweeps(40), 0, &[(first, 1)]), [0b0001]);
}

#[test]
fn garbled_and_short_replies_bring_no_panic_and_no_negative_delta() {
    for seed in 0..4 {
        let scenario = format!("seed = {seed}\n{SMALL}");
        let mut bench = Bench::with(
            &scenario,
            Settings {
                vl_counters: true,
                ..settings()
            },
        );
        let definitions = toml::from_str("vf = [{ name = 'bulk', pkey = 1, sls = [1] }]").unwrap();
        bench.sweeper.relabel(Labels {
            definitions,
            ..Labels::default()
        });
        bench.apply(Fault::Loss(Loss {
            garble: 0.1,
            truncate: 0.1,
            ..Loss::default()
        }));
        for _ in 0..10 {
            assert!(
                bench
                    .sweep()
                    .samples
                    .deltas
                    .iter()
                    .flatten()
                    .flatten()
                    .all(|delta| delta >= 0)
            );
        }
    }
}

#[test]
fn the_default_limits_are_the_fabric_managers() {
    let mut bench = Bench::new("topology = 'opa-fat-tree:8'\n[timing]\n");
    assert_eq!(bench.net.fabric.stats().peak_outstanding_smps, 3);

    // With lanes, a switch of 48 ports takes many requests.
    let (_folder, scenario) = star();
    let by_lane = Settings {
        vl_counters: true,
        smp_rate: 1,
        ..settings()
    };
    bench = warm(&scenario, by_lane);
    let switch = guid(&bench, "star");
    let (_, requests) = sweep_counting(&mut bench, switch);
    assert!(requests > 4);
    assert_eq!(bench.net.fabric.stats().nodes[&switch].peak_outstanding, 2);
}
