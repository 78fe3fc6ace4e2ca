//! Size limits, rollups that are not configured, a disk that fills, and the forecast.

use std::time::Duration;

use analyzers::Totals;
use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use jiff::SignedDuration;
use mad_codec::CounterSet;
use model::{Restart, Status};

use super::*;
use crate::space::{PRETENDED, Space};

fn world_at_midnight(seed: u64, step_minutes: i64) -> World {
    let mut world = World::new(seed);
    world.now = "2026-03-01T00:00:00Z".parse().unwrap();
    world.step = SignedDuration::from_mins(step_minutes);
    world
}

#[test]
fn the_size_limits_together_bound_every_file_of_the_store() {
    for seed in 0..2 {
        let (dir, mut writer) = new_store();
        let mut world = world_at_midnight(seed, 60);
        let policy = policy(Some("250kB"), &["2h=250kB", "6h=150kB"]);
        let mut largest = 0;
        for _ in 0..24 {
            record(&mut writer, &mut world, 8, 1);
            run_upkeep(&dir, &policy, world.now).unwrap();
            largest = largest.max(bytes_in(&dir));
        }
        assert!((400_000..=650_000).contains(&largest), "{largest}");
        let images = stored(&dir);
        assert!(images[0].info.id > 1);
        reader(&dir).readings(images.last().unwrap()).unwrap();
        assert_eq!(problems(&dir), []);
    }
}

#[test]
fn a_size_limit_rolls_sweeps_up_before_it_deletes_them() {
    let (dir, mut writer) = new_store();
    let mut world = world_at_midnight(1, 20);
    world.changes = false;
    for _ in 0..8 {
        record(&mut writer, &mut world, 3, 3);
        run_upkeep(&dir, &policy(Some("1B"), &["1d"]), world.now).unwrap();
    }
    assert_eq!(files(&dir, Table::Ports(None)).len(), 1);
    run_upkeep(&dir, &policy(Some("1s"), &["1d"]), Timestamp::MAX).unwrap();
    let mut replay = world_at_midnight(1, 20);
    replay.changes = false;
    let live: Vec<LiveImage> = (0..24).map(|_| replay.sweep()).collect();
    assert_eq!(
        sums(&stored(&dir), Counter::XmitBytes),
        sums(&live, Counter::XmitBytes)
    );
}

#[test]
fn sweeps_that_a_rollup_could_not_have_are_in_its_missed_sweeps() {
    // The first, a middle and the last file of a period.
    for lost in 0..3 {
        let (dir, mut writer) = new_store();
        let mut world = world_at_midnight(2, 5);
        world.changes = false;
        let mut live = record(&mut writer, &mut world, 12, 4);
        let path = files(&dir, Table::Ports(None)).remove(lost);
        match lost {
            1 => fs::write(path, "PAR1").unwrap(),
            _ => fs::remove_file(path).unwrap(),
        }
        live.drain(4 * lost..4 * lost + 4);
        let unread = live
            .iter()
            .filter(|image| image.samples.status[0] != Status::Ok)
            .count();
        // The second makes the hour from rollups of which some are short and some are missing.
        for rollups in [&["1h"][..], &["15m=1s", "1h"]] {
            let dir = copy_of(&dir);
            run_upkeep(&dir, &policy(Some("1s"), rollups), Timestamp::MAX).unwrap();
            let port = live[0].topology.keys()[0];
            let history = reader(&dir)
                .port_history(port, Timestamp::MIN, Timestamp::MAX)
                .unwrap();
            let missed = history["missed_sweeps"].as_primitive::<Int64Type>();
            assert_eq!(
                missed.values(),
                &[4 + unread as i64],
                "file {lost} of {rollups:?}"
            );
        }
    }
}

#[test]
fn a_rollup_that_is_not_configured_stays_until_it_is_dropped() {
    let (dir, mut writer) = new_store();
    let mut world = world_at_midnight(3, 120);
    record(&mut writer, &mut world, 30, 1);
    // The last period is rolled up once the agent has had time to commit it.
    world.now += SignedDuration::from_mins(5);
    assert!(
        run_upkeep(&dir, &policy(Some("4h"), &["6h"]), world.now)
            .unwrap()
            .unconfigured
            .is_empty()
    );
    let before = ids(&stored(&dir));
    let done = run_upkeep(&dir, &policy(Some("4h"), &[]), world.now).unwrap();
    assert!(done.unconfigured[0].contains("store drop-rollup 6h"));
    assert_eq!((ids(&stored(&dir)), before[0]), (before, 1));

    let error = drop_rollup(dir.path(), FABRIC, 60).unwrap_err().to_string();
    assert!(error.ends_with("has no rollup of 1m; it has 6h"), "{error}");
    drop_rollup(dir.path(), FABRIC, 6 * 3600).unwrap();
    assert_eq!(ids(&stored(&dir)), [29, 30]);
    assert_eq!(files(&dir, Table::Topology).len(), 2);
    assert!(
        run_upkeep(&dir, &policy(Some("4h"), &[]), world.now)
            .unwrap()
            .unconfigured
            .is_empty()
    );
    assert_eq!(problems(&dir), []);
}

fn pretend_free(free: u64) {
    PRETENDED.set(Some(Space {
        free,
        total: 100_000_000_000,
    }));
}

#[test]
fn storing_pauses_on_a_nearly_full_disk_and_loses_no_traffic() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (dir, mut writer) = new_store();
        let mut world = World::new(seed);
        let mut expected = Vec::new();
        for _ in 0..12 {
            let is_full = random.bool();
            pretend_free(if is_full { 900_000_000 } else { 2_000_000_000 });
            for _ in 0..random.usize(1..5) {
                let image = world.sweep();
                match writer.append(&image) {
                    Ok(()) if !is_full => expected.push(image.info.id),
                    Err(StoreError::Paused { .. }) if is_full => {}
                    other => panic!("seed {seed}: {other:?}"),
                }
            }
            if random.u8(..4) == 0 {
                writer.close().unwrap();
                writer = Writer::open(dir.path(), FABRIC).unwrap();
                assert_eq!(writer.resume().next_sweep, world.next_id);
            }
        }
        writer.close().unwrap();
        assert_eq!(ids(&stored(&dir)), expected);
        assert_sums_intact(&dir, &world);
    }
}

#[test]
fn a_clear_during_a_pause_is_flagged_after_it() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(3);
    world.changes = false;
    record(&mut writer, &mut world, 3, 3);
    let mut image = world.sweep();
    let counters = CounterSet::of(&[Counter::RcvPackets]);
    let key = image.topology.keys()[0];
    image.restarts.push(Restart {
        key,
        counters,
        unknown: CounterSet::NONE,
        unexpected: false,
    });
    pretend_free(0);
    writer.append(&image).unwrap_err();
    PRETENDED.set(None);
    record(&mut writer, &mut world, 3, 3);
    assert!(
        stored(&dir)
            .iter()
            .any(|image| image.samples.cleared.value(0) == counters.0 as i64)
    );
}

#[test]
fn the_forecast_says_which_limit_binds_and_when_the_disk_fills() {
    let dir = TempDir::new().unwrap();
    let load = Load {
        ports: 20_000,
        lanes: 0,
        period: Duration::from_secs(10),
    };
    let of = |keep, rollups: &[&str]| {
        forecast(dir.path(), FABRIC, &policy(keep, rollups), load).unwrap()
    };
    pretend_free(48_100_000_000);
    let unlimited = of(None, &[]);
    assert!((4.6e9..4.8e9).contains(&unlimited.bytes_a_day()));
    assert!(
        (9.9..10.1).contains(&unlimited.days_left.unwrap()),
        "{unlimited}"
    );

    let by_size = of(Some("30d,9.4GB"), &[]);
    assert_eq!(by_size.days_left, None);
    assert!(
        by_size
            .to_string()
            .contains("single sweeps reach their 9.4 GB after 2.0 days"),
        "{by_size}"
    );
    assert!(
        of(Some("7d"), &[])
            .to_string()
            .contains("are kept for 7.0 days; it levels off at 32.9 GB")
    );
    assert!(
        of(Some("30d"), &[])
            .days_left
            .is_some_and(|days| days < 11.0)
    );
    assert!(
        of(Some("7d"), &["1h"])
            .days_left
            .is_some_and(|days| (400.0..800.0).contains(&days))
    );
    pretend_free(1000);
    assert_eq!(of(Some("1h"), &[]).days_left, Some(0.0));
}

#[test]
fn damaged_totals_are_named_set_aside_and_never_believed() {
    let (dir, mut writer) = new_store();
    let mut totals = Totals::default();
    for image in record(&mut writer, &mut World::new(4), 3, 3) {
        totals.add(&image);
    }
    let path = writer.state.layout.totals();
    save_totals(&path, &totals).unwrap();
    let sound = fs::read(&path).unwrap();
    let rows = |totals: Totals| {
        totals
            .batches()
            .map(|batch| batch.num_rows())
            .sum::<usize>()
    };
    assert_eq!(
        (rows(load_totals(&path)), problems(&dir)),
        (rows(totals), vec![])
    );

    let damages: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| bytes.truncate(500),
        |bytes| bytes[60] ^= 1,
    ];
    for damage in damages {
        let mut bytes = sound.clone();
        damage(&mut bytes);
        fs::write(&path, &bytes).unwrap();
        assert_eq!(problems(&dir)[0].0, path);
        assert_eq!(rows(load_totals(&path)), 0);
        assert_eq!(fs::read(&problems(&dir)[0].0).unwrap(), bytes);
    }
}
