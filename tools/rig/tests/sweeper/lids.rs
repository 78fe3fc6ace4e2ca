//! LIDs that move: no port may get another's counts.

use std::time::Duration;

use mad_codec::header::class;
use mad_codec::{Counter, Lid};
use madsweep_rig::virtual_time::Bench;
use model::{LiveImage, Status};
use sim::{Fault, Loss, Refusal, Silence};

use crate::common::{HOST, LARGE, SMALL, add, delta, guid, raw, row, status, warm};

#[test]
fn swapped_lids_do_not_swap_histories() {
    // All of them are far from the agent, so that the rolling pass does not get there first.
    let pairs = [
        ("cn00500 mlx5_0", "cn00700 mlx5_0"),
        ("leaf-04-04", "spine-12-02"),
        ("cn00900 mlx5_0", "leaf-09-01"),
    ];
    for (name, other) in pairs {
        let mut bench = warm(LARGE);
        let node = guid(&bench, name);
        let other = guid(&bench, other);
        let before = bench.sweep();
        bench.apply(Fault::SwapLids { node, other });
        let during = bench.sweep();
        let after = bench.sweep();
        for guid in [node, other] {
            assert_ne!(status(&during, guid, 1), Status::Ok);
            let words = raw(&after, guid, 1) - raw(&before, guid, 1);
            assert_eq!(
                delta(&after, guid, 1, Counter::XmitBytes),
                Some(4 * words as i64)
            );
        }
    }
}

/// The time at which the sweep after `image` starts.
fn next_start(bench: &Bench, image: &LiveImage) -> Duration {
    image
        .info
        .started
        .duration_since(bench.net.epoch)
        .unsigned_abs()
        + Duration::from_secs(1)
}

#[test]
fn lids_that_are_swapped_back_before_their_confirmation_do_not_swap_histories() {
    for topology in ["fat-tree:16", "opa-fat-tree:16"] {
        let mut bench = warm(&format!("topology = '{topology}'\n[timing]\n"));
        let [node, other, dead] =
            ["leaf-04-04", "spine-12-02", "leaf-09-01"].map(|name| guid(&bench, name));
        let before = bench.sweep();
        let start = next_start(&bench, &before);
        // Its timeouts come between the readings and their confirmation.
        bench.apply(Fault::Silent {
            node: dead,
            scope: Silence::Pma,
        });
        for at in [
            start - Duration::from_millis(1),
            start + Duration::from_millis(150),
        ] {
            bench
                .net
                .fabric
                .schedule(at, Fault::SwapLids { node, other });
        }
        let during = bench.sweep();
        let after = bench.sweep();
        for guid in [node, other] {
            assert_eq!(
                [&during, &after].map(|image| status(image, guid, 1)),
                [Status::Skipped, Status::Ok]
            );
            assert!(raw(&after, guid, 1) > raw(&before, guid, 1));
        }
    }
}

#[test]
fn a_retry_that_reaches_another_device_gives_a_port_none_of_its_errors() {
    for seed in 0..40 {
        let devices = "[[devices]]\ngeneration = 'extended'\nshare = 1";
        let mut bench = warm(&format!("seed = {seed}\n{SMALL}[timing]\n{devices}"));
        let [node, other] = [HOST, "cn00012 mlx5_0"].map(|name| guid(&bench, name));
        bench.apply(Fault::SetCounter {
            node: other,
            port: 1,
            counter: Counter::SymbolErrors,
            value: 77,
        });
        let before = bench.sweep();
        let start = next_start(&bench, &before);
        bench.net.fabric.schedule(
            start,
            Fault::Loss(Loss {
                drop: 0.2,
                ..Loss::default()
            }),
        );
        bench.net.fabric.schedule(
            start + Duration::from_millis(10),
            Fault::SwapLids { node, other },
        );
        assert_ne!(
            delta(&bench.sweep(), node, 1, Counter::SymbolErrors),
            Some(77),
            "seed {seed}"
        );
    }
}

#[test]
fn lids_that_are_swapped_before_a_first_reading_are_noticed_in_that_sweep() {
    let mut bench = Bench::new(LARGE);
    let [node, other] = ["cn00500 mlx5_0", "cn00700 mlx5_0"].map(|name| guid(&bench, name));
    bench.apply(Fault::SetCounter {
        node,
        port: 1,
        counter: Counter::SymbolErrors,
        value: 77,
    });
    bench.apply(Fault::SwapLids { node, other });
    let first = bench.sweep();
    let second = bench.sweep();
    assert_eq!(
        [node, other].map(|guid| status(&first, guid, 1)),
        [Status::Skipped; 2]
    );
    assert_eq!(
        first.samples.count(Status::Ok),
        6142,
        "the budget holds up no other first reading"
    );
    assert!(bench.net.fabric.stats().peak_outstanding_smps <= 8);
    let errors = |guid| {
        second
            .readings
            .get(row(&second, guid, 1), Counter::SymbolErrors)
    };
    assert_eq!([node, other].map(errors), [Some(77), Some(0)]);
}

#[test]
fn a_first_sweep_ends_soon_when_smps_have_stopped_being_answered() {
    let mut bench = Bench::new(LARGE);
    for port in bench.net.fabric.ports() {
        let node = port.guid;
        let attribute = mad_codec::smp::attribute::NODE_INFO;
        bench.apply(Fault::Attribute {
            node,
            class: class::SMP_DIRECTED,
            attribute,
            refusal: Some(Refusal::Timeout),
        });
    }
    let image = bench.sweep();
    assert!(
        image.samples.count(Status::Ok) == 0 && image.info.duration_us < 5_000_000,
        "{:?}",
        image.info
    );
}

#[test]
fn ports_without_a_lid_of_their_own_are_skipped() {
    let mut bench = warm(SMALL);
    let [node, twin, bare] =
        [HOST, "cn00003 mlx5_0", "cn00014 mlx5_0"].map(|name| guid(&bench, name));
    bench.apply(Fault::SetLid {
        node: twin,
        port: 1,
        lid: Lid(9),
    });
    bench.apply(Fault::SetLid {
        node: bare,
        port: 1,
        lid: Lid(0),
    });
    let image = bench.sweeps(3);
    assert_eq!(
        [node, twin, bare].map(|guid| status(&image, guid, 1)),
        [Status::Skipped; 3]
    );
    assert_eq!(image.samples.count(Status::Ok), 93);
}

#[test]
fn details_and_omni_path_errors_are_never_another_devices() {
    let cases = [
        (
            "fat-tree:4",
            [Counter::XmitDiscards, Counter::HeadOfQueueDiscards],
        ),
        (
            "opa-fat-tree:4",
            [Counter::XmitDiscards, Counter::RcvErrors],
        ),
    ];
    for (topology, [cause, counter]) in cases {
        // Somewhere in this range the LIDs are swapped between a port's traffic and its errors.
        for after_us in (0..1500).step_by(25) {
            let mut bench = Bench::new(&format!("topology = '{topology}'\n[timing]\n"));
            let [node, other] = ["leaf-02-01", "spine-01-00"].map(|name| guid(&bench, name));
            add(&mut bench, other, 2, cause, 77);
            add(&mut bench, other, 2, counter, 77);
            let before = bench.sweeps(2);
            add(&mut bench, node, 2, cause, 1);
            let start = before
                .info
                .started
                .duration_since(bench.net.epoch)
                .unsigned_abs();
            let swap = start + std::time::Duration::from_micros(1_000_000 + after_us);
            bench
                .net
                .fabric
                .schedule(swap, Fault::SwapLids { node, other });
            assert_ne!(
                delta(&bench.sweep(), node, 2, counter),
                Some(77),
                "{topology}, {after_us} us"
            );
        }
    }
}
