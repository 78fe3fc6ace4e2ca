//! What is written comes back.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use jiff::SignedDuration;
use model::{Readings, Status};

use super::*;

fn raw(readings: &Readings) -> Vec<impl PartialEq + std::fmt::Debug + use<>> {
    let lanes = [readings]
        .into_iter()
        .chain(readings.vls.iter().map(|(_, lane)| lane));
    let port = |of: &Readings, row: usize| {
        (
            model::Reading {
                at_us: 0,
                ..of.ports[row]
            },
            Counter::ALL.map(|counter| of.get(row, counter)),
        )
    };
    lanes
        .flat_map(|lane| (0..lane.ports.len()).map(move |row| port(lane, row)))
        .collect()
}

#[test]
fn images_and_raw_values_equal_the_live_ones_before_and_after_compaction() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(1);
    world.clears = true;
    let live = record(&mut writer, &mut world, 100, 9);
    for compacted in [false, true] {
        assert_same(&stored(&dir), &live);
        let reader = reader(&dir);
        for live in live.iter().rev().step_by(3) {
            let image = reader.image(At::Sweep(live.info.id), world.now).unwrap();
            assert_same(std::slice::from_ref(&image), std::slice::from_ref(live));
            assert_eq!(
                raw(&reader.readings(&image).unwrap()),
                raw(&live.readings),
                "sweep {}",
                live.info.id
            );
            let one = reader
                .port_readings(&image, image.topology.keys()[2])
                .unwrap();
            assert_eq!(raw(&one)[2], raw(&live.readings)[2]);
        }
        assert_eq!(problems(&dir), []);
        let done = run_upkeep(&dir, &Policy::default(), Timestamp::MAX).unwrap();
        assert_eq!(
            (done.compacted_files == 0, done.removed_files),
            (compacted, 0)
        );
    }
    assert_eq!(files(&dir, Table::Ports(None)).len(), 3);
    for table in [Table::Ports(None), Table::Lanes(None)] {
        let source = file::Source::open(&files(&dir, table)[1]).unwrap();
        let mut rows = Vec::new();
        for group in source.select(0..=u64::MAX, None).map(Result::unwrap) {
            rows.extend(
                group
                    .rows
                    .iter()
                    .map(|&row| (group.key(row), group.sweep(row))),
            );
        }
        assert!(
            source.groups().len() > 1 && rows.is_sorted_by(|a, b| a < b),
            "{table:?}"
        );
    }
}

#[test]
fn every_way_to_name_an_image() {
    let (dir, mut writer) = new_store();
    let reader = reader(&dir);
    let mut world = World::new(2);
    assert!(matches!(
        reader.image(At::NEWEST, world.now),
        Err(StoreError::NoImage { .. })
    ));
    let live = record(&mut writer, &mut world, 40, 7);
    writer.append(&world.sweep()).unwrap();

    let id = |at: At| match reader.image(at, world.now) {
        Err(StoreError::NoImage { .. }) => None,
        found => Some(found.unwrap().info.id),
    };
    for (back, image) in (0..).zip(live.iter().rev()) {
        let own = Some(image.info.id);
        let started = image.info.started;
        assert_eq!(
            [
                id(At::Back(back)),
                id(At::Time(started)),
                id(At::Time(started + world.step / 2))
            ],
            [own; 3]
        );
    }
    assert_eq!(id(At::Age(SignedDuration::from_secs(25))), Some(39));
    assert_eq!(
        [
            id(At::Sweep(41)),
            id(At::Back(40)),
            id(At::Time(live[0].info.started - world.step))
        ],
        [None; 3]
    );

    let since = live[10].info.started;
    let until = live[33].info.started;
    assert_same(
        &reader
            .span(since, until)
            .map(Result::unwrap)
            .collect::<Vec<_>>(),
        &live[10..=33],
    );
    assert_eq!(reader.index(since, since).unwrap(), [(11, since)]);
    assert_eq!(
        reader
            .extent()
            .unwrap()
            .map(|all| (all.first_sweep, all.last_sweep)),
        Some((1, 40))
    );
    let key = live[0].topology.keys()[0];
    let history = reader.port_history(key, since, until).unwrap();
    let expected: Vec<_> = live[10..=33]
        .iter()
        .map(|image| image.samples.delta(0, Counter::XmitBytes))
        .collect();
    assert_eq!(
        history["xmit_bytes"]
            .as_primitive::<Int64Type>()
            .iter()
            .collect::<Vec<_>>(),
        expected
    );
}

#[test]
fn an_unchanged_topology_is_stored_once_an_hour_and_shared() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(3);
    world.changes = false;
    record(&mut writer, &mut world, 60, 10);
    assert_eq!(files(&dir, Table::Topology).len(), 2);
    let images = stored(&dir);
    assert!(Arc::ptr_eq(&images[0].topology, &images[29].topology));
}

#[test]
fn a_clock_that_is_set_back_over_midnight_loses_nothing() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(4);
    let mut live = record(&mut writer, &mut world, 35, 10);
    world.now -= SignedDuration::from_mins(2);
    live.extend(record(&mut writer, &mut world, 3, 10));
    assert_eq!(image_at(&dir, At::NEWEST).unwrap().info.id, 38);
    live.extend(record(&mut writer, &mut world, 10, 10));
    run_upkeep(&dir, &Policy::default(), Timestamp::MAX).unwrap();
    let by_id: Vec<Image> = (1..=48)
        .map(|id| image_at(&dir, At::Sweep(id)).unwrap())
        .collect();
    assert_same(&by_id, &live);
    assert_eq!(stored(&dir).len(), 48);
}

#[test]
fn dropped_images_and_restarts_only_lengthen_intervals() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(5);
    for _ in 0..4 {
        for sweep in 0..10 {
            let image = world.sweep();
            if sweep % 3 == 0 {
                writer.append(&image).unwrap();
            }
        }
        writer.close().unwrap();
        writer = Writer::open(dir.path(), FABRIC).unwrap();
        assert_eq!(
            (writer.resume().next_sweep, writer.resume().epoch),
            (world.next_id, 2)
        );
    }
    assert_eq!(stored(&dir).len(), 16);
    assert_sums_intact(&dir, &world);
}

#[test]
fn one_writer_for_each_fabric() {
    let (dir, _first) = new_store();
    assert!(matches!(
        Writer::open(dir.path(), FABRIC),
        Err(StoreError::Locked { .. })
    ));
    let _other = Writer::open(dir.path(), "b").unwrap();
    assert_eq!(reader(&dir).layout.fabric, FABRIC);
    let unknown = Reader::open(dir.path(), Some("c"))
        .err()
        .unwrap()
        .to_string();
    assert!(unknown.ends_with("one of: b, default"), "{unknown}");
    for name in [
        "",
        "../x",
        "a/b",
        "a=b",
        ".a",
        "a b",
        "a%20",
        "é",
        &"a".repeat(65),
    ] {
        assert!(
            matches!(Writer::open(dir.path(), name), Err(StoreError::BadName(_))),
            "{name}"
        );
    }
    fs::write(dir.path().join("file"), "").unwrap();
    assert!(matches!(
        Writer::open(&dir.path().join("file/store"), FABRIC),
        Err(StoreError::Write { .. })
    ));
    assert!(matches!(
        Reader::open(&dir.path().join("none"), None),
        Err(StoreError::NoStore(_))
    ));
}

#[test]
fn a_standby_adopts_what_it_missed_and_continues_the_sums() {
    for shared in [0, 12] {
        let ((dir, mut primary), (own, mut standby)) = (new_store(), new_store());
        let mut world = World::new(6);
        let mut live = record(&mut primary, &mut world, 8, 5);
        // The primary's whole topology and readings are then later than the standby's.
        primary.close().unwrap();
        primary = Writer::open(dir.path(), FABRIC).unwrap();
        live.extend(record(&mut primary, &mut world, 37, 5));
        run_upkeep(&dir, &policy(None, &["1m"]), Timestamp::MAX).unwrap();
        for image in &live[..shared] {
            standby.append(image).unwrap();
        }

        let copy = TempDir::new().unwrap();
        for path in reader(&dir).files_after(shared as u64).unwrap() {
            fs::create_dir_all(copy.path().join(&path).parent().unwrap()).unwrap();
            fs::copy(dir.path().join(&path), copy.path().join(&path)).unwrap();
        }
        assert_eq!(standby.adopt(copy.path()).unwrap(), 45);
        assert!(matches!(
            standby.append(&live[44]),
            Err(StoreError::Stale { .. })
        ));
        assert!(reader(&dir).files_after(45).unwrap().is_empty());
        live.extend(record(&mut standby, &mut world, 5, 5));
        let images = stored(&own);
        assert_same(&images, &live);
        assert_eq!(
            raw(&reader(&own).readings(&images[20]).unwrap()),
            raw(&live[20].readings)
        );
        assert_eq!(problems(&own), []);
    }
}

#[test]
fn a_delta_from_another_reading_than_the_standbys_last_is_null() {
    let ((dir, mut primary), (own, mut standby)) = (new_store(), new_store());
    let mut world = World::new(7);
    world.changes = false;
    let mut live: Vec<LiveImage> = (0..8).map(|_| world.sweep()).collect();
    // The standby misses the third sweep, shares the fourth, adopts two and stores the last two itself.
    for (rows, unread) in [(1..5, 3..4), (5..9, 3..6), (9..13, 2..4)] {
        for image in &mut live[unread] {
            for row in rows.clone() {
                Arc::make_mut(&mut image.readings).discard(row, Status::NoResponse)
            }
        }
    }
    for image in &live[..6] {
        primary.append(image).unwrap();
    }
    primary.commit().unwrap();
    for at in [0, 1, 3] {
        standby.append(&live[at]).unwrap();
    }
    standby.adopt(dir.path()).unwrap();
    for image in &live[6..] {
        standby.append(image).unwrap();
    }
    standby.commit().unwrap();

    let counter = Counter::XmitPackets;
    let mut nulls = 0;
    for image in stored(&own) {
        let at = image.info.id as usize - 1;
        let rebuilt = reader(&own).readings(&image).unwrap();
        for row in 0..image.topology.len() {
            let value = |at: usize| live[at].readings.get(row, counter);
            let before = (0..at).rfind(|&before| before != 2 && value(before).is_some());
            let (Some(now), Some(before)) = (value(at), before) else {
                continue;
            };
            let fits = !(4..6).contains(&at) || before > 2 || value(2).is_none();
            let gain = fits.then(|| (now - value(before).unwrap()) as i64);
            assert_eq!(
                image.samples.delta(row, counter),
                gain,
                "row {row} of sweep {}",
                at + 1
            );
            assert!(
                rebuilt.get(row, counter).is_none_or(|raw| raw == now),
                "row {row} of sweep {}",
                at + 1
            );
            nulls += usize::from(!fits);
        }
    }
    assert!(nulls > 0);
    assert_eq!(problems(&own), []);
}

#[test]
fn a_restart_resumes_the_topology_and_when_its_links_went_down() {
    let (dir, mut writer) = new_store();
    assert!(writer.resume().topology.is_none());
    let mut world = World::new(3);
    let mut images = record(&mut writer, &mut world, 5, 5);
    let is_down = |image: &Image, row: usize| !image.topology.ports()[row].state.is_linked();
    while images
        .last()
        .is_some_and(|image| !(0..image.topology.len()).any(|row| is_down(image, row)))
    {
        images.extend(record(&mut writer, &mut world, 1, 1));
    }
    writer.close().unwrap();
    let newest = images.last().unwrap();

    let resume = Writer::open(dir.path(), FABRIC).unwrap().resume();
    assert_eq!(resume.topology.as_ref(), Some(&newest.topology));
    assert_eq!(resume.down_since.len(), 2);
    for since in resume.down_since.values() {
        assert!(
            (images[0].info.started..newest.info.started).contains(since),
            "{since}"
        );
    }

    for path in files(&dir, Table::Topology) {
        fs::write(path, "damaged").unwrap();
    }
    assert!(
        Writer::open(dir.path(), FABRIC)
            .unwrap()
            .resume()
            .topology
            .is_none()
    );
}
