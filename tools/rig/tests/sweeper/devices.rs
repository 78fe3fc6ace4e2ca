//! Counters as real adapters and switches keep them.

use agent::SECOND;
use agent::sweep::Settings;
use analyzers::diagnose::Kind;
use analyzers::topology::Structure;
use mad_codec::Counter::{LinkDowned, RcvBytes, SymbolErrors, XmitBytes, XmitWait};
use mad_codec::header::class;
use mad_codec::pma::attribute;
use mad_codec::{Counter, CounterSet, Guid};
use madsweep_rig::virtual_time::Bench;
use model::{Baseline, BaselineNotes, Category, Ledger, LiveImage, Status, values};
use sim::Fault;

use crate::common::{SMALL, Store, add, cleared, delta, findings, guid, row, sweeps};

const HOST: &str = "cn00005 mlx5_0";
const CONNECTX_7: &str = "[[devices]]\nmodel = 'connectx-7'\n";
const UNMIRRORED_SWITCHES: &str =
    "[[devices]]\nmodel = 'quantum-2'\nunmirrored = ['symbol_errors']\n";

#[test]
fn an_adapters_narrow_errors_count_once_in_the_same_sweep() {
    let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}"));
    let node = guid(&bench, HOST);
    add(&mut bench, node, 1, SymbolErrors, 141);
    let first = bench.sweep();
    assert_eq!(
        first.readings.get(row(&first, node, 1), SymbolErrors),
        Some(141)
    );

    let counters = [SymbolErrors, LinkDowned, Counter::RcvErrors];
    for counter in counters {
        add(&mut bench, node, 1, counter, 3);
    }
    for expected in [3, 0] {
        let image = bench.sweep();
        assert_eq!(
            counters.map(|counter| delta(&image, node, 1, counter)),
            [Some(expected); 3]
        );
        assert_eq!(cleared(&image, node, 1), CounterSet::NONE);
    }

    // Only where the wide counter counts does it go on past the narrow one's limit.
    add(&mut bench, node, 1, SymbolErrors, 100_000);
    add(&mut bench, node, 1, Counter::RcvErrors, 100_000);
    let image = bench.sweep();
    assert_eq!(
        counters.map(|counter| delta(&image, node, 1, counter)),
        [Some(65_535 - 144), Some(0), Some(100_000)]
    );
    assert_eq!(
        image.samples.saturated.value(row(&image, node, 1)),
        1 << SymbolErrors.index()
    );
    assert_eq!(bench.net.fabric.stats().sets(), 0);
}

#[test]
fn a_switch_that_disagrees_has_its_whole_model_read_in_both_widths() {
    let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}{UNMIRRORED_SWITCHES}"));
    let [node, other] = ["leaf-02-01", "spine-01-00"].map(|name| guid(&bench, name));
    bench.sweeps(2);
    bench.net.fabric.reset_stats();
    bench.sweeps(30);
    let narrow_reads = bench
        .net
        .fabric
        .stats()
        .count(|class, id, _| (class, id) == (class::PMA, attribute::COUNTERS));
    assert_eq!(
        narrow_reads,
        30 * 16 + 80,
        "each adapter in each sweep, and each switch port once"
    );

    add(&mut bench, node, 2, SymbolErrors, 40);
    let gains: Vec<i64> = sweeps(&mut bench, 31)
        .iter()
        .map(|image| delta(image, node, 2, SymbolErrors).unwrap())
        .collect();
    assert_eq!(gains.iter().sum::<i64>(), 40);
    add(&mut bench, other, 3, SymbolErrors, 7);
    assert_eq!(delta(&bench.sweep(), other, 3, SymbolErrors), Some(7));
}

#[test]
fn a_switchs_lifetime_count_is_no_delta() {
    let mut bench = Bench::new(&format!("{SMALL}{UNMIRRORED_SWITCHES}"));
    let node = guid(&bench, "leaf-02-01");
    add(&mut bench, node, 2, SymbolErrors, 2497);
    for image in sweeps(&mut bench, 35) {
        assert_eq!(
            image.readings.get(row(&image, node, 2), SymbolErrors),
            Some(2497)
        );
        assert_eq!(
            delta(&image, node, 2, SymbolErrors),
            (image.info.id > 1).then_some(0)
        );
    }
}

#[test]
fn narrow_errors_reach_the_store_across_restarts_and_dropped_images() {
    let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}{UNMIRRORED_SWITCHES}"));
    let [host, dropped, switch] =
        [HOST, "cn00009 mlx5_0", "leaf-02-01"].map(|name| guid(&bench, name));
    let mut store = Store::new();
    store.sweep(&mut bench);
    add(&mut bench, dropped, 1, SymbolErrors, 5);
    bench.sweep();
    store.sweep(&mut bench);
    for node in [host, dropped, switch] {
        add(&mut bench, node, 1, SymbolErrors, 20);
    }
    let mut store = store.restart(&mut bench);
    for _ in 0..3 {
        store.sweep(&mut bench);
    }
    let images = store.images();
    let sum = |node| {
        images
            .iter()
            .filter_map(|image| delta(image, node, 1, SymbolErrors))
            .sum::<i64>()
    };
    assert_eq!([host, dropped, switch].map(sum), [20, 25, 20]);
    assert!(
        images
            .iter()
            .all(|image| image.samples.cleared.values().iter().all(|&bits| bits == 0))
    );
}

#[test]
fn a_baseline_that_knew_only_the_wide_zero_gives_no_burst() {
    let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}"));
    let [node, healthy] = [HOST, "cn00009 mlx5_0"].map(|name| guid(&bench, name));
    let mut ledger = Ledger::default();
    ledger.follow(&bench.sweep());
    add(&mut bench, node, 1, SymbolErrors, 141);
    let uncompared = ledger.baselines().map(|baseline| Baseline {
        notes: BaselineNotes::default(),
        ..baseline
    });
    bench.restart(Ledger::resume(uncompared));
    let image = bench.sweep();
    assert_eq!(
        [node, healthy].map(|node| delta(&image, node, 1, SymbolErrors)),
        [None, Some(0)]
    );
    assert!(
        delta(&image, node, 1, XmitBytes) > Some(0)
            && image.samples.unexpected_clear.true_count() == 0
    );
    add(&mut bench, node, 1, SymbolErrors, 2);
    assert_eq!(delta(&bench.sweep(), node, 1, SymbolErrors), Some(2));
}

#[test]
fn a_one_port_adapter_may_answer_with_port_select_0() {
    let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}port_select = 'zero'"));
    let image = bench.sweeps(2);
    assert_eq!(image.samples.count(Status::Ok), 96);
    assert!(delta(&image, guid(&bench, HOST), 1, XmitBytes) > Some(0));
}

#[test]
fn the_wait_tick_goes_by_chip() {
    let bull = "[[devices]]\nmodel = 'quantum'\nvendor_id = 0x119f\ndevice_id = 0x1bf0";
    let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}{bull}"));
    let image = bench.sweeps(3);
    let tick = |name| image.topology.ports()[row(&image, guid(&bench, name), 1)].tick_bytes;
    assert_eq!(["leaf-02-01", HOST].map(tick), [Some(8), Some(32)]);
}

#[test]
fn a_fast_32_bit_counter_is_cleared_before_it_fills() {
    for share in [0.2, 0.3, 0.45, 0.6, 0.8] {
        let settings = Settings {
            interval: SECOND,
            clear_saturating: true,
            ..Settings::default()
        };
        let mut bench = Bench::with(
            &format!("{SMALL}[[devices]]\nmodel = 'connectx-5'"),
            settings,
        );
        let node = guid(&bench, HOST);
        let per_second = share * f64::from(u32::MAX);
        bench.apply(Fault::SetCounter {
            node,
            port: 1,
            counter: XmitWait,
            value: 0,
        });
        bench.apply(Fault::CounterRate {
            node,
            port: 1,
            counter: XmitWait,
            per_second,
        });
        bench.sweep();
        for image in sweeps(&mut bench, 12) {
            let gain = delta(&image, node, 1, XmitWait).unwrap() as f64;
            assert_eq!(
                image.samples.saturated.value(row(&image, node, 1)),
                0,
                "{share}"
            );
            assert!(
                (0.98..1.05).contains(&(gain / per_second)),
                "{share}: {gain}"
            );
        }
    }
}

const ADAPTER: Guid = Guid(0x201);

fn planes(meaning: &str, rest: &str) -> Bench {
    let topology = madsweep_rig::xdr_planes();
    Bench::new(&format!(
        "topology = {topology:?}\n{rest}\n{CONNECTX_7}planes = '{meaning}'"
    ))
}

#[test]
fn planes_are_read_and_a_sum_counts_once() {
    for meaning in ["each", "sum"] {
        let mut bench = planes(meaning, "");
        let mut store = Store::new();
        store.sweep(&mut bench);
        for sweep in 0..6 {
            add(&mut bench, ADAPTER, 2, SymbolErrors, 10);
            if sweep == 3 {
                store = store.restart(&mut bench);
            }
            store.sweep(&mut bench);
        }
        let images = store.images();
        let sum = |guid, port, counter| {
            images
                .iter()
                .filter_map(|image| delta(image, guid, port, counter))
                .sum::<i64>()
        };
        let errors = [1, 2].map(|port| sum(ADAPTER, port, SymbolErrors));
        assert_eq!(errors, if meaning == "each" { [0, 60] } else { [60, 0] });

        let last = &images[6];
        let rates = values::byte_rates(last);
        for (adapter, port) in [
            (ADAPTER, 1),
            (ADAPTER, 2),
            (Guid(0x202), 1),
            (Guid(0x202), 2),
        ] {
            let at = row(last, adapter, port);
            let peer = last.topology.peer(at).unwrap();
            let far = last.topology.keys()[peer];
            let seconds = last.samples.interval_us.value(peer) as f64 / 1e6;
            let received = delta(last, far.guid, far.port, RcvBytes).unwrap() as f64 / seconds;
            assert!(
                received > 0.0 && (rates[at] / received - 1.0).abs() < 0.01,
                "{meaning}"
            );
            let share =
                sum(adapter, port, XmitBytes) as f64 / sum(far.guid, far.port, RcvBytes) as f64;
            assert!(
                (share - if meaning == "each" { 1.0 } else { 0.0 }).abs() < 0.01,
                "{meaning}: {share}"
            );
            assert_eq!(
                last.samples.status[at] == Status::Ok,
                meaning == "each" || port == 1
            );
        }
    }
}

#[test]
fn idle_planes_count_each_error_once() {
    for meaning in ["each", "sum"] {
        let mut bench = planes(meaning, "[traffic]\nlevel = 0");
        bench.sweeps(2);
        add(&mut bench, ADAPTER, 2, SymbolErrors, 10);
        let images = sweeps(&mut bench, 4);
        let errors = images
            .iter()
            .flat_map(|image| [1, 2].map(|port| delta(image, ADAPTER, port, SymbolErrors)));
        assert_eq!(errors.flatten().sum::<i64>(), 10, "{meaning}");
    }
}

#[test]
fn a_listing_names_the_cable_of_each_plane() {
    let topology = planes("each", "").discover();
    let listing = model::table::json(&Structure::new(&topology, &[]).linked_ports());
    for plane in [1, 2] {
        let fields = format!(r#""cable":"{ADAPTER}","plane":{plane},"planes":2"#);
        assert_eq!(
            listing.matches(&fields).count(),
            2,
            "both ends of plane {plane}: {listing}"
        );
    }
    assert_eq!(
        listing.matches(r#""cable":null"#).count(),
        2,
        "the link between the switches"
    );
    assert!(
        Structure::new(&Bench::new(SMALL).discover(), &[])
            .linked_ports()
            .column_by_name("cable")
            .is_none()
    );
}

#[test]
fn half_rate_adapters_are_no_fault() {
    for rate in ["2xHDR", "4xEDR", "2xNDR", "4xHDR"] {
        let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}half_rate = '{rate}'"));
        let images = sweeps(&mut bench, 4);
        assert_eq!(findings(&images, Kind::SlowLink), [], "{rate}");
        assert!(
            values::category(&images[3], Category::Integrity)
                .iter()
                .all(|&score| score == 0.0),
            "{rate}"
        );

        let node = guid(&bench, HOST);
        bench.apply(Fault::Retrain {
            node,
            port: 1,
            rate: "1xEDR".parse().unwrap(),
        });
        let images = sweeps(&mut bench, 8);
        assert!(findings(&images, Kind::SlowLink).contains(&node), "{rate}");
        assert_eq!(
            images[7].topology.ports()[row(&images[7], node, 1)].best_rate,
            rate.parse().ok()
        );
    }
}

#[test]
fn half_rate_is_a_fault_once_the_model_has_run_faster() {
    let mut bench = Bench::new(&format!("{SMALL}{CONNECTX_7}"));
    let before = bench.sweep();
    let hosts: Vec<Guid> = (0..before.topology.len())
        .filter(|&row| before.topology.ports()[row].is_host)
        .map(|row| before.topology.keys()[row].guid)
        .collect();
    for &node in &hosts {
        bench.apply(Fault::Retrain {
            node,
            port: 1,
            rate: "2xHDR".parse().unwrap(),
        });
    }
    bench.sweeps(6);
    let mut store = Store::new();
    let images: Vec<LiveImage> = (0..3).map(|_| store.sweep(&mut bench)).collect();
    assert_eq!(findings(&images, Kind::SlowLink).len(), 2 * hosts.len());

    let stored = store.images().pop().unwrap().topology.clone();
    bench.restart(Ledger::default());
    bench.sweeper.remember(stored, Default::default());
    bench.discover();
    assert_eq!(
        findings(&sweeps(&mut bench, 3), Kind::SlowLink).len(),
        2 * hosts.len(),
        "after a restart"
    );
}
