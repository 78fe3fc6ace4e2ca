//! Counters that fill, and counters that we or other tools clear.

use std::time::Duration;

use agent::SECOND;
use agent::sweep::Settings;
use analyzers::diagnose::Kind;
use analyzers::{Totals, query};
use mad_codec::Counter::{SymbolErrors, XmitBytes};
use mad_codec::{Counter, CounterSet, Guid};
use madsweep_rig::virtual_time::Bench;
use model::{Category, Ledger, LiveImage, Status, values};
use sim::{Fault, Loss};

use crate::common::{
    HOST, LARGE, SMALL, Store, add, cleared, delta, findings, guid, raw, row, settings, status,
    sweeps, warm,
};

#[test]
fn clears_and_reboots_give_no_false_delta() {
    let mut bench = warm(LARGE);
    let node = guid(&bench, HOST);
    bench.apply(Fault::Clear {
        node,
        port: 1,
        counters: CounterSet::ALL,
    });
    let image = bench.sweep();
    assert!(image.samples.unexpected_clear.value(row(&image, node, 1)));
    assert_eq!(
        delta(&image, node, 1, Counter::XmitBytes),
        Some(4 * raw(&image, node, 1) as i64)
    );

    bench.sweeps(20);
    bench.apply(Fault::Reboot {
        node,
        down: Duration::from_secs(4),
    });
    let mut images = std::iter::repeat_with(|| bench.sweep()).take(10);
    let back = images
        .find(|image| status(image, node, 1) == Status::Ok)
        .unwrap();
    assert_eq!(
        delta(&back, node, 1, Counter::XmitBytes),
        None,
        "a new baseline"
    );
    assert!(!back.samples.unexpected_clear.value(row(&back, node, 1)));
    assert!(delta(&bench.sweep(), node, 1, Counter::XmitBytes) > Some(0));
}

#[test]
fn a_stuck_wait_counter_is_null_and_flagged_until_the_user_asks_for_clears() {
    let scenario = format!("{SMALL}[[devices]]\ngeneration = 'extended'");
    for clear_saturating in [false, true] {
        let mut bench = Bench::with(
            &scenario,
            Settings {
                clear_saturating,
                ..settings()
            },
        );
        let node = guid(&bench, HOST);
        bench.apply(Fault::SetCounter {
            node,
            port: 1,
            counter: Counter::XmitWait,
            value: 1 << 32,
        });
        bench.apply(Fault::SetCounter {
            node,
            port: 1,
            counter: Counter::SymbolErrors,
            value: 1000,
        });
        let image = bench.sweeps(2);
        let at = row(&image, node, 1);
        let saturated =
            CounterSet(image.samples.saturated.value(at) as u64).contains(Counter::XmitWait);
        let congestion = values::category(&image, Category::Congestion)[at];
        let seen = (
            delta(&image, node, 1, Counter::XmitWait),
            saturated,
            congestion.is_nan(),
            bench.net.fabric.stats().sets(),
        );
        assert_eq!(
            seen,
            if clear_saturating {
                (Some(0), false, false, 1)
            } else {
                (None, true, true, 0)
            }
        );
        assert_eq!(
            image.readings.get(at, Counter::SymbolErrors),
            Some(1000),
            "far from its limit"
        );
        assert!(!image.samples.unexpected_clear.value(at));
    }
}

#[test]
fn a_clear_that_is_not_answered_is_flagged() {
    let scenario = format!("{SMALL}[[devices]]\ngeneration = 'extended'");
    let mut bench = Bench::with(
        &scenario,
        Settings {
            clear_saturating: true,
            ..settings()
        },
    );
    let node = guid(&bench, HOST);
    bench.apply(Fault::CounterRate {
        node,
        port: 1,
        counter: Counter::SymbolErrors,
        per_second: 60_000.0,
    });
    assert_eq!(bench.sweeps(5).samples.clear_failed.true_count(), 0);
    bench.apply(Fault::Loss(Loss {
        drop: 0.2,
        ..Loss::default()
    }));
    let image = std::iter::repeat_with(|| bench.sweep())
        .take(60)
        .find(|image| image.samples.clear_failed.true_count() > 0)
        .unwrap();
    assert!(
        image.samples.clear_failed.value(row(&image, node, 1))
            && status(&image, node, 1) == Status::Ok
    );
}

/// The host whose cable is bad, and whose counters another tool clears.
const CLEARED: &str = "cn00005 mlx5_0";

fn every_ten_seconds(scenario: &str) -> Bench {
    Bench::with(
        scenario,
        Settings {
            interval: 10 * SECOND,
            ..Settings::default()
        },
    )
}

fn bad_cable_cleared(every: &str, rest: &str) -> String {
    format!(
        "{SMALL}[[fault]]\nkind = 'counter-rate'\nnode = '{CLEARED}'\ncounter = 'symbol_errors'\nper_second = 100\n\
         [[fault]]\nkind = 'clear'\nnode = '{CLEARED}'\nat = '3s'\nevery = '{every}'\n{rest}\n"
    )
}

/// Checks that each delta of the bad cable's errors is right or flagged, and counts the short ones.
fn short_deltas(images: &[impl AsRef<model::Image>], node: Guid) -> usize {
    let mut short = 0;
    for image in images.iter().map(AsRef::as_ref) {
        let at = row(image, node, 1);
        let Some(gain) = image.samples.delta(at, SymbolErrors) else {
            continue;
        };
        let real = image.samples.interval_us.value(at) / 10_000;
        assert!(gain <= real + 1, "sweep {}", image.info.id);
        if gain < real - 1 {
            let flagged = cleared(image, node, 1);
            assert!(
                flagged.contains(SymbolErrors) && flagged.contains(XmitBytes),
                "sweep {}",
                image.info.id
            );
            short += 1;
        }
    }
    short
}

#[test]
fn clears_on_a_timer_flag_every_short_delta_and_the_cable_is_named() {
    for (every, least_short) in [("10s", 10), ("3s", 10), ("25s", 4)] {
        let mut bench = every_ten_seconds(&bad_cable_cleared(every, ""));
        let node = guid(&bench, CLEARED);
        let images = sweeps(&mut bench, 11);
        assert!(short_deltas(&images, node) >= least_short, "{every}");
        assert!(findings(&images, Kind::BadCable).contains(&node), "{every}");
        let flagged_rows = |image: &LiveImage| {
            image
                .samples
                .cleared
                .values()
                .iter()
                .filter(|&&bits| bits != 0)
                .count()
        };
        assert!(
            images.iter().all(|image| flagged_rows(image) <= 1),
            "no other port is flagged"
        );
    }
}

#[test]
fn the_flags_hold_in_every_ledger_across_dropped_images_and_restarts() {
    // With both ends cleared, neither shows what the other lost.
    let both_ends =
        "[[fault]]\nkind = 'clear'\nnode = 'leaf-01-00'\nport = 1\nat = '3s'\nevery = '10s'";
    let mut bench = every_ten_seconds(&bad_cable_cleared("10s", both_ends));
    let node = guid(&bench, CLEARED);
    let mut store = Store::new();
    let first = store.sweep(&mut bench);
    let peer = first.topology.peer(row(&first, node, 1)).unwrap();
    assert_eq!(
        (
            first.topology.node_of(peer).name.as_str(),
            first.topology.keys()[peer].port
        ),
        ("leaf-01-00", 1)
    );
    let mut totals = Totals::default();
    totals.add(&first);
    store.sweep(&mut bench);
    bench.sweep();
    totals.add(&store.sweep(&mut bench));
    let flags = query::Counts::flags(&totals, None, row(&first, node, 1)).unwrap();
    assert!(flags.cleared.contains(SymbolErrors));

    let mut store = store.restart(&mut bench);
    let mut exporter = Ledger::default();
    let exported: Vec<LiveImage> = (0..8)
        .map(|_| exporter.follow(&store.sweep(&mut bench)))
        .collect();
    assert_eq!(short_deltas(&exported, node), 7);
    assert_eq!(short_deltas(&store.images(), node), 10);
}

#[test]
fn the_links_other_end_shows_a_clear_that_left_no_fall() {
    let mut bench = Bench::new(SMALL);
    let node = guid(&bench, CLEARED);
    bench.apply(Fault::Clear {
        node,
        port: 1,
        counters: CounterSet::ALL,
    });
    // The first reading has 0.4 s of traffic, and the second 0.95 s since the next clear.
    let start = bench.net.elapsed();
    let link = &mut agent::sweep::Link {
        transport: &mut bench.net,
        go_on: &mut |_| true,
    };
    bench
        .sweeper
        .idle(link, start.as_nanos() as agent::Nanos + SECOND / 100 * 40)
        .unwrap();
    let before = bench.sweep();
    let at = start + std::time::Duration::from_millis(450);
    bench.net.fabric.schedule(
        at,
        Fault::Clear {
            node,
            port: 1,
            counters: CounterSet::ALL,
        },
    );
    let image = bench.sweep();
    let at = row(&image, node, 1);
    assert!(
        Counter::ALL
            .iter()
            .all(|&counter| image.readings.get(at, counter) >= before.readings.get(at, counter))
    );
    assert!(
        image.samples.unexpected_clear.value(at) && cleared(&image, node, 1).contains(SymbolErrors)
    );
}

#[test]
fn the_flags_end_with_the_clears() {
    let mut bench = every_ten_seconds(&bad_cable_cleared("10s", "until = '50s'"));
    let node = guid(&bench, CLEARED);
    let images = sweeps(&mut bench, 14);
    assert_eq!(short_deltas(&images, node), 5);
    assert_eq!(cleared(&images[13], node, 1), CounterSet::NONE);
}

#[test]
fn a_tool_that_clears_only_errors_leaves_the_traffic_unflagged() {
    let mut bench = Bench::new(SMALL);
    let node = guid(&bench, CLEARED);
    add(&mut bench, node, 1, SymbolErrors, 9);
    bench.sweep();
    bench.apply(Fault::Clear {
        node,
        port: 1,
        counters: CounterSet::of(&[SymbolErrors]),
    });
    for image in sweeps(&mut bench, 8) {
        let flagged = cleared(&image, node, 1);
        assert!(flagged.contains(Counter::RcvErrors) && !flagged.contains(XmitBytes));
    }
}
