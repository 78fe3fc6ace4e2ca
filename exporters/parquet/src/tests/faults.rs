//! A crash or a failure at every change to the disk, and damage afterwards.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use mad_codec::CounterSet;
use model::Restart;

use super::*;
use crate::disk::FAULT;

pub(super) fn with_fault<T>(
    fault: impl FnMut() -> io::Result<()> + 'static,
    work: impl FnOnce() -> T,
) -> T {
    FAULT.set(Some(Box::new(fault)));
    let result = work();
    FAULT.set(None);
    result
}

/// Every name in a tree.
pub(super) fn tree(dir: &Path) -> Vec<PathBuf> {
    let inside = fs::read_dir(dir)
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    inside
        .flat_map(|path| {
            if path.is_dir() {
                tree(&path)
            } else {
                vec![path]
            }
        })
        .collect()
}

/// The store as `kill -9` would leave it at each step of `work` that added, moved or removed a file.
pub(super) fn crashes(dir: &TempDir, work: impl FnOnce()) -> Vec<TempDir> {
    let copies = Rc::new(RefCell::new(Vec::new()));
    let dir = dir.path().to_owned();
    let mut seen = Vec::new();
    let kept = Rc::clone(&copies);
    let copy = move || {
        if std::mem::replace(&mut seen, tree(&dir)) != seen {
            kept.borrow_mut().push(copy_of(&dir));
        }
        Ok(())
    };
    with_fault(copy, work);
    copies.take()
}

/// The rows that a program sees which reads every `*.parquet` of a table.
pub(super) fn rows_by_glob(dir: &TempDir, table: &str) -> i64 {
    let rows = |path: &PathBuf| {
        file::Source::open(path)
            .unwrap()
            .metadata
            .file_metadata()
            .num_rows()
    };
    tree(&dir.path().join(table)).iter().map(rows).sum()
}

pub(super) fn rows_of(images: &[impl AsRef<Image>]) -> i64 {
    images
        .iter()
        .map(|image| image.as_ref().topology.len() as i64)
        .sum()
}

#[test]
fn a_crash_at_any_step_of_a_commit_keeps_all_of_it_or_none() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(1);
    record(&mut writer, &mut world, 10, 5);
    let crashes = crashes(&dir, || drop(record(&mut writer, &mut world, 10, 10)));
    let mut outcomes = Vec::new();
    for crash in &crashes {
        let before = stored(crash).len();
        let mut writer = Writer::open(crash.path(), FABRIC).unwrap();
        let mut world = world.clone();
        assert!(writer.resume().next_sweep > 20, "an id is used twice");
        world.next_id = writer.resume().next_sweep;
        record(&mut writer, &mut world, 3, 3);
        assert_sums_intact(crash, &world);
        let after = stored(crash);
        assert_eq!(
            (after.len(), rows_by_glob(crash, "samples")),
            (before + 3, rows_of(&after))
        );
        assert_eq!(problems(crash), []);
        outcomes.push(before);
    }
    assert!(outcomes.len() > 12);
    outcomes.dedup();
    assert_eq!(outcomes, [10, 20]);
}

#[test]
fn a_disk_that_fails_at_any_step_costs_rows_and_no_traffic() {
    let (base, mut writer) = new_store();
    let mut start = World::new(2);
    record(&mut writer, &mut start, 3, 3);
    writer.close().unwrap();
    // Once, and from then on until the disk is mended.
    for lasting in [false, true] {
        for step in (0..).step_by(if lasting { 2 } else { 1 }) {
            let dir = copy_of(&base);
            let mut world = start.clone();
            let count = Rc::new(Cell::new(0));
            let mut writer = Writer::open(dir.path(), FABRIC).unwrap();
            let steps = Rc::clone(&count);
            let fault = move || match steps.replace(steps.get() + 1) {
                now if now == step || lasting && now > step => {
                    Err(io::ErrorKind::StorageFull.into())
                }
                _ => Ok(()),
            };
            let results = with_fault(fault, || {
                [
                    writer.append(&world.sweep()),
                    writer.append(&world.sweep()),
                    writer.commit(),
                ]
            });
            if count.get() <= step {
                assert!(step > 20);
                break;
            }
            assert!(
                results.iter().any(Result::is_err),
                "the failure of step {step} was not reported"
            );
            record(&mut writer, &mut world, 2, 2);
            assert_sums_intact(&dir, &world);
            assert_eq!(rows_by_glob(&dir, "samples"), rows_of(&stored(&dir)));
            assert_eq!(tree(&writer.state.layout.staging()), [] as [PathBuf; 0]);
        }
    }
}

#[test]
fn a_clear_in_a_lost_commit_is_still_flagged() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(3);
    world.changes = false;
    record(&mut writer, &mut world, 3, 3);
    let mut image = world.sweep();
    let counters = CounterSet::of(&[Counter::RcvPackets]);
    image.restarts.push(Restart {
        key: image.topology.keys()[0],
        counters,
        unknown: CounterSet::NONE,
        unexpected: true,
    });
    writer.append(&image).unwrap();
    with_fault(
        || Err(io::ErrorKind::StorageFull.into()),
        || writer.commit().unwrap_err(),
    );
    record(&mut writer, &mut world, 3, 3);
    let cleared: Vec<i64> = stored(&dir)
        .iter()
        .map(|image| image.samples.cleared.value(0))
        .filter(|&mask| mask != 0)
        .collect();
    // Another tool cleared the port, so all four of its counters are in doubt.
    let all = CounterSet::span(Counter::XmitBytes, Counter::RcvPackets);
    assert_eq!(cleared, [all.0 as i64]);
}

#[test]
fn a_crash_at_any_step_of_upkeep_loses_and_repeats_nothing() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(4);
    (world.changes, world.now) = (false, world.now + world.step * 18);
    let live = record(&mut writer, &mut world, 24, 6);
    let policy = policy(Some("1h"), &["1m"]);
    let now = world.now + jiff::SignedDuration::from_hours(1);
    let crashes = crashes(&dir, || drop(run_upkeep(&dir, &policy, now).unwrap()));
    let finished = stored(&dir);
    assert_eq!(ids(&finished)[..4], [1, 7, 13, 14]);
    assert!(crashes.len() > 30);
    for crash in &crashes {
        assert_eq!(
            sums(&stored(crash), Counter::XmitBytes),
            sums(&live, Counter::XmitBytes)
        );
        run_upkeep(crash, &policy, now).unwrap();
        assert_same(&stored(crash), &finished);
        for table in [
            "samples",
            "vl_samples",
            "rollups",
            "vl_rollups",
            "sweeps",
            "group_stats",
        ] {
            assert_eq!(
                rows_by_glob(crash, table),
                rows_by_glob(&dir, table),
                "{table}"
            );
        }
    }
}

#[test]
fn a_crash_while_adopting_keeps_all_of_it_or_none() {
    let ((dir, mut primary), (own, mut standby)) = (new_store(), new_store());
    let mut world = World::new(5);
    let live = record(&mut primary, &mut world, 12, 4);
    for image in &live[..2] {
        standby.append(image).unwrap();
    }
    standby.commit().unwrap();
    for crash in crashes(&own, || _ = standby.adopt(dir.path()).unwrap()) {
        let mut writer = Writer::open(crash.path(), FABRIC).unwrap();
        assert!([2, 12].contains(&stored(&crash).len()));
        writer.adopt(dir.path()).unwrap();
        assert_same(&stored(&crash), &live);
    }
}

#[test]
fn a_damaged_file_is_named_and_hides_no_other() {
    let (base, mut writer) = new_store();
    record(&mut writer, &mut World::new(6), 20, 5);
    writer.close().unwrap();
    let damages: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| bytes.truncate(500),
        |bytes| {
            let footer = footer_start(bytes);
            bytes[4..footer].fill(1);
        },
    ];
    for (table, damage) in [Table::Ports(None), Table::Sweeps]
        .into_iter()
        .flat_map(|table| damages.map(|damage| (table, damage)))
    {
        let dir = copy_of(&base);
        let path = files(&dir, table).remove(1);
        let mut bytes = fs::read(&path).unwrap();
        damage(&mut bytes);
        fs::write(&path, bytes).unwrap();
        for _before_and_after_upkeep in 0..2 {
            assert_eq!(
                problems(&dir)
                    .into_iter()
                    .map(|problem| problem.0)
                    .collect::<Vec<_>>(),
                std::slice::from_ref(&path)
            );
            let found: Vec<Image> = reader(&dir)
                .span(Timestamp::MIN, Timestamp::MAX)
                .flatten()
                .collect();
            assert_eq!(ids(&found), (1..=5).chain(11..=20).collect::<Vec<_>>());
            let error = image_at(&dir, At::Sweep(7)).unwrap_err().to_string();
            assert!(error.contains(path.to_str().unwrap()), "{error}");
            run_upkeep(&dir, &Policy::default(), Timestamp::MAX).unwrap();
        }
        fs::remove_file(&path).unwrap();
        assert!(problems(&dir)[0].1.contains("missing"));
    }
}

#[test]
fn a_span_that_begins_in_a_damaged_file_has_the_files_after_it() {
    let (dir, mut writer) = new_store();
    let live = record(&mut writer, &mut World::new(8), 15, 5);
    let path = files(&dir, Table::Sweeps).remove(1);
    let sound = fs::read(&path).unwrap();
    let source = file::Source::open(&path).unwrap();
    for column in ["ts", "sweep"] {
        let (start, length) = source
            .metadata
            .row_group(0)
            .column(source.position(column).unwrap())
            .byte_range();
        for at in start..start + length {
            let mut bytes = sound.clone();
            bytes[at as usize] ^= 0x40;
            fs::write(&path, bytes).unwrap();
            let found = reader(&dir)
                .index(live[7].info.started, Timestamp::MAX)
                .unwrap();
            assert_eq!(
                found.iter().map(|image| image.0).collect::<Vec<_>>(),
                ids(&live[7..]),
                "byte {at}"
            );
        }
    }
}

#[test]
fn a_damaged_topology_costs_only_the_rest_of_its_hour() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(9);
    (world.now, world.step) = (
        "2026-03-01T00:00:00Z".parse().unwrap(),
        jiff::SignedDuration::from_mins(10),
    );
    let live = record(&mut writer, &mut world, 14, 2);
    fs::write(&files(&dir, Table::Topology)[0], "PAR1").unwrap();
    let found: Vec<Image> = reader(&dir)
        .span(Timestamp::MIN, Timestamp::MAX)
        .flatten()
        .collect();
    assert_same(&found, &live[6..]);
}

#[test]
fn a_damaged_checkpoint_costs_one_interval() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(7);
    record(&mut writer, &mut world, 3, 3);
    let checkpoint = writer.state.layout.checkpoint(3);
    writer.close().unwrap();
    fs::write(checkpoint, "PAR1").unwrap();
    record(
        &mut Writer::open(dir.path(), FABRIC).unwrap(),
        &mut world,
        1,
        1,
    );
    assert!(
        image_at(&dir, At::Sweep(4))
            .unwrap()
            .samples
            .interval_us
            .iter()
            .all(|us| us.is_none())
    );
}
