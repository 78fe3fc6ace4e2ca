//! Rollups and retention.

use std::sync::atomic::Ordering;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use jiff::SignedDuration;
use model::Status;

use super::*;

#[test]
fn a_composite_has_its_sweeps_sums_and_their_peak() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(1);
    (world.changes, world.clears) = (false, true);
    let live = record(&mut writer, &mut world, 60, 7);
    run_upkeep(&dir, &policy(Some("1s"), &["1m=1s", "5m"]), Timestamp::MAX).unwrap();

    let composites = stored(&dir);
    assert_eq!(ids(&composites), [1, 31]);
    for (composite, sweeps) in composites.iter().zip(live.chunks(30)) {
        let mean = sweeps
            .iter()
            .map(|image| image.info.duration_us)
            .sum::<i64>()
            / 30;
        assert_eq!(
            (composite.info.period_us, composite.info.duration_us),
            (300_000_000, mean)
        );
        for (row, &key) in composite.topology.keys().iter().enumerate() {
            let whole = &composite.samples;
            let each = || sweeps.iter().map(|image| &image.samples);
            for counter in Counter::ALL {
                assert_eq!(
                    whole.delta(row, counter),
                    each()
                        .filter_map(|of| of.delta(row, counter))
                        .reduce(|a, b| a + b)
                );
                let lanes = each().filter_map(|of| of.vls[1].1.delta(row, counter));
                assert_eq!(
                    whole.vls[1].1.delta(row, counter),
                    lanes.reduce(|a, b| a + b)
                );
            }
            assert_eq!(
                whole.interval_us.value(row),
                each().map(|of| of.interval_us.value(row)).sum::<i64>()
            );
            assert_eq!(
                whole.cleared.value(row),
                each().fold(0, |mask, of| mask | of.cleared.value(row))
            );
            let quality = |of: &model::Samples| of.gauge(row, mad_codec::Gauge::LinkQuality);
            assert_eq!(quality(whole), each().filter_map(quality).min());
            assert_eq!(
                whole.status[row] == Status::NoResponse,
                each().any(|of| of.status[row] == Status::NoResponse)
            );

            let history = reader(&dir)
                .port_history(key, composite.info.started, composite.info.started)
                .unwrap();
            let cell = |name: &str| history[name].as_primitive::<Int64Type>().value(0);
            let rates = each().filter_map(|of| {
                Some(of.delta(row, Counter::XmitBytes)? * 1_000_000 / of.interval_us.value(row))
            });
            assert_eq!(Some(cell("peak_xmit_bytes_per_second")), rates.max());
            assert_eq!(
                cell("missed_sweeps") as usize,
                each().filter(|of| of.status[row] != Status::Ok).count()
            );
        }
    }
    assert!(matches!(
        reader(&dir).readings(&composites[1]),
        Err(StoreError::NoReadings(31))
    ));
    assert_eq!(problems(&dir), []);
}

#[test]
fn an_image_is_found_at_whatever_resolution_remains() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(2);
    (world.step, world.changes) = (SignedDuration::from_mins(20), false);
    world.now = "2026-03-01T00:00:00Z".parse().unwrap();
    let policy = policy(Some("3h"), &["1h=1d", "6h=2d"]);
    let mut live = Vec::new();
    for _ in 0..14 {
        live.extend(record(&mut writer, &mut world, 18, 3));
        run_upkeep(&dir, &policy, world.now).unwrap();
    }
    // It is noon on the fourth day. Rollups go a day's file at a time.
    let expected: Vec<u64> = (73..145)
        .step_by(18)
        .chain((145..244).step_by(3))
        .chain(244..=252)
        .collect();
    let images = stored(&dir);
    assert_eq!(ids(&images), expected);
    assert_eq!(
        sums(&images, Counter::RcvBytes),
        sums(&live[72..], Counter::RcvBytes)
    );
    for (back, &id) in (0..).zip(expected.iter().rev()) {
        assert_eq!(image_at(&dir, At::Back(back)).unwrap().info.id, id);
    }
    for (within, first) in [(90, 73), (147, 145), (250, 250)] {
        let time = live[within as usize - 1].info.started;
        assert_eq!(
            [At::Sweep(within), At::Time(time)].map(|at| image_at(&dir, at).unwrap().info.id),
            [first; 2]
        );
    }
    assert!(matches!(
        image_at(&dir, At::Sweep(72)),
        Err(StoreError::NoImage { .. })
    ));
    reader(&dir)
        .readings(&image_at(&dir, At::Sweep(244)).unwrap())
        .unwrap();
    for (table, days) in [
        (Table::Sweeps, 3),
        (Table::Topology, 3),
        (Table::Readings, 1),
        (Table::GroupStats, 1),
    ] {
        assert_eq!(
            writer.state.layout.dates(table).unwrap().len(),
            days,
            "{table:?}"
        );
    }
    assert_eq!(problems(&dir), []);
}

#[test]
fn a_size_limit_removes_the_oldest_and_never_the_newest() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(3);
    world.step = SignedDuration::from_mins(20);
    let live = record(&mut writer, &mut world, 19, 3);
    run_upkeep(&dir, &Policy::default(), Timestamp::MAX).unwrap();
    let bytes = || bytes_in(&dir);
    let limit = bytes() - 1;
    run_upkeep(&dir, &policy(Some(&format!("{limit}B")), &[]), world.now).unwrap();
    assert!(bytes() <= limit);
    assert_same(&stored(&dir), &live[1..]);
    run_upkeep(&dir, &policy(Some("1B"), &[]), world.now).unwrap();
    assert_same(&stored(&dir), &live[16..]);
    assert_eq!(problems(&dir), []);
}

#[test]
fn upkeep_stops_when_told_and_waits_for_a_file_to_fill() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(4);
    record(&mut writer, &mut world, 10, 2);
    let stopped = maintain(
        dir.path(),
        FABRIC,
        &Policy::default(),
        Timestamp::MAX,
        &AtomicBool::new(true),
    );
    assert_eq!(stopped.unwrap().compacted_files, 0);
    let done = run_upkeep(&dir, &policy(None, &["1m"]), world.now).unwrap();
    assert_eq!((done.compacted_files, done.composites), (0, 1));
}

#[test]
fn a_reader_beside_the_writer_and_upkeep_sees_each_sweep_once() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(5);
    let done = AtomicBool::new(false);
    let mut eager = policy(None, &["1m"]);
    eager.eager = true;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let reader = reader(&dir);
            while !done.load(Ordering::Relaxed) {
                let least = reader
                    .extent()
                    .unwrap()
                    .map_or(0, |extent| extent.last_sweep);
                let seen: Vec<Image> = reader
                    .span(Timestamp::MIN, Timestamp::MAX)
                    .map(Result::unwrap)
                    .collect();
                assert_eq!(
                    ids(&seen),
                    (1..=least.max(seen.len() as u64)).collect::<Vec<_>>()
                );
            }
        });
        let work = scope.spawn(|| {
            for _ in 0..10 {
                record(&mut writer, &mut world, 6, 1);
                run_upkeep(&dir, &eager, world.now).unwrap();
            }
        });
        let worked = work.join();
        done.store(true, Ordering::Relaxed);
        worked.unwrap();
    });
}
