//! `copy`, and agents that start on what rsync makes of a live store.

use jiff::SignedDuration;

use super::faults::{crashes, rows_by_glob, rows_of, tree};
use super::*;

fn eager(keep: Option<&str>, rollups: &[&str]) -> Policy {
    let mut policy = policy(keep, rollups);
    policy.eager = true;
    policy
}

fn archive(from: &TempDir, to: &TempDir) -> Copied {
    let done = copy(from.path(), FABRIC, to.path()).unwrap();
    assert!(done.damaged.is_empty(), "{:?}", done.damaged);
    done
}

#[track_caller]
fn assert_no_file_overlaps(dir: &TempDir) {
    let layout = Layout::new(dir.path(), FABRIC).unwrap();
    for table in layout.tables().unwrap() {
        let mut parts = layout.all_parts(table).unwrap();
        parts.sort_by_key(|part| part.first);
        assert_eq!(parts.len(), tree(&layout.table(table)).len());
        assert!(parts.is_sorted_by(|a, b| a.last < b.first), "{table:?}");
    }
}

#[test]
fn an_archive_has_each_row_once_whatever_compaction_and_retention_do() {
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (dir, mut writer) = new_store();
        let to = TempDir::new().unwrap();
        let mut world = World::new(seed);
        world.now -= SignedDuration::from_hours(3);
        world.step = SignedDuration::from_mins(7);
        let mut live = Vec::new();
        for _ in 0..12 {
            live.extend(record(&mut writer, &mut world, random.usize(1..8), 2));
            if random.bool() {
                run_upkeep(&dir, &eager(Some("1h"), &["30m"]), world.now).unwrap();
            }
            assert_eq!(archive(&dir, &to).last_sweep, Some(world.next_id - 1));
            assert_no_file_overlaps(&to);
            if random.u8(..4) == 0 {
                run_upkeep(&to, &eager(None, &[]), world.now).unwrap();
            }
        }
        assert_eq!(archive(&dir, &to).files, 0);
        assert!(
            rows_by_glob(&dir, "samples") < rows_of(&live),
            "retention has deleted nothing"
        );
        assert_same(&stored(&to), &live);
        assert_eq!(rows_by_glob(&to, "samples"), rows_of(&live));
        assert_eq!(rows_by_glob(&to, "sweeps"), live.len() as i64);
        assert_eq!(rows_by_glob(&to, "rollups"), rows_by_glob(&dir, "rollups"));
        assert_eq!(problems(&to), []);
        let newest = live.last().unwrap();
        let raw = |dir: &TempDir| reader(dir).readings(newest).unwrap().columns;
        assert_eq!(raw(&to), raw(&dir));

        // An agent goes on from the copy with its sums exact, and the copy is then another history.
        let mut fork = world.clone();
        record(
            &mut Writer::open(to.path(), FABRIC).unwrap(),
            &mut fork,
            2,
            2,
        );
        assert_sums_intact(&to, &fork);
        world.now += SignedDuration::from_secs(1);
        for _shorter_and_longer in 0..2 {
            assert!(matches!(
                copy(dir.path(), FABRIC, to.path()),
                Err(StoreError::OtherHistory { .. })
            ));
            record(&mut writer, &mut world, 3, 3);
        }
    }
}

#[test]
fn a_copy_that_is_killed_at_any_step_repeats_nothing_and_can_be_finished() {
    let (dir, mut writer) = new_store();
    let to = TempDir::new().unwrap();
    let mut world = World::new(1);
    let mut live = record(&mut writer, &mut world, 4, 4);
    archive(&dir, &to);
    live.extend(record(&mut writer, &mut world, 8, 4));
    let crashes = crashes(&to, || drop(archive(&dir, &to)));
    assert!(crashes.len() > 20);
    live.extend(record(&mut writer, &mut world, 4, 4));
    run_upkeep(&dir, &eager(None, &["1m"]), world.now).unwrap();
    for crash in &crashes {
        assert_no_file_overlaps(crash);
        let seen = stored(crash);
        assert_same(&seen, &live[..seen.len()]);
        archive(&dir, crash);
        assert_no_file_overlaps(crash);
        assert_same(&stored(crash), &live);
        assert_eq!(rows_by_glob(crash, "samples"), rows_of(&live));
        assert_eq!(problems(crash), []);
    }
}

#[test]
fn an_archive_goes_on_past_a_gap_and_past_a_damaged_file() {
    let (dir, mut writer) = new_store();
    let to = TempDir::new().unwrap();
    let mut world = World::new(2);
    world.now = "2026-03-01T00:00:00Z".parse().unwrap();
    world.step = SignedDuration::from_mins(20);
    record(&mut writer, &mut world, 3, 3);
    archive(&dir, &to);
    record(&mut writer, &mut world, 9, 3);
    run_upkeep(&dir, &policy(Some("1h"), &["1h"]), world.now).unwrap();
    archive(&dir, &to);
    assert_eq!(ids(&stored(&to)), [1, 2, 3, 4, 7, 10, 11, 12]);
    assert_eq!(problems(&to), []);

    record(&mut writer, &mut world, 6, 3);
    fs::write(&files(&dir, Table::Ports(None))[1], "PAR1").unwrap();
    assert_eq!(
        copy(dir.path(), FABRIC, to.path()).unwrap().damaged.len(),
        1
    );
    assert_eq!(ids(&stored(&to))[7..], [12, 16, 17, 18]);
    assert!(matches!(
        copy(dir.path(), FABRIC, dir.path()),
        Err(StoreError::CopyOntoItself(_))
    ));
}

/// Like `rsync -a` twice: it adds and overwrites, deletes nothing, and reaches each table at another moment.
#[test]
fn an_agent_on_an_rsync_copy_deletes_no_history_and_stores_the_truth_or_null() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(3);
    world.changes = false;
    record(&mut writer, &mut world, 3, 3);
    let moments = crashes(&dir, || drop(record(&mut writer, &mut world, 3, 3)));
    let has_marker = |moment: &&TempDir| {
        tree(moment.path())
            .iter()
            .any(|path| path.ends_with("unfinished-4"))
    };
    let first_pass = moments.iter().find(has_marker).unwrap();
    let mut later = Vec::new();
    for _ in 0..3 {
        record(&mut writer, &mut world, 3, 3);
        run_upkeep(&dir, &eager(None, &[]), world.now).unwrap();
        later.push(copy_of(&dir));
    }

    let mut outcomes = Vec::new();
    for choice in 0..27 {
        let state = choice % 3;
        let samples = choice / 3 % 3;
        let sweeps = choice / 9;
        let to = copy_of(first_pass);
        copy_tree(
            &later[state].path().join("_state"),
            &to.path().join("_state"),
        );
        for table in Table::OF_A_SWEEP {
            let moment = if table.has_deltas() { samples } else { sweeps };
            copy_tree(
                &later[moment].path().join(table.name()),
                &to.path().join(table.name()),
            );
        }
        let mut writer = Writer::open(to.path(), FABRIC).unwrap();
        let mut world = world.clone();
        world.next_id = writer.resume().next_sweep;
        let new = record(&mut writer, &mut world, 1, 1)[0].info.id;
        run_upkeep(&to, &Policy::default(), world.now).unwrap();
        assert_no_file_overlaps(&to);

        let images = stored(&to);
        let old = 9 + 3 * samples.min(sweeps) as u64;
        assert_eq!(
            ids(&images),
            (1..=old).chain([new]).collect::<Vec<_>>(),
            "choice {choice}"
        );
        let is_null = images
            .last()
            .unwrap()
            .samples
            .interval_us
            .iter()
            .all(|us| us.is_none());
        assert_eq!(
            is_null,
            state != samples || samples != sweeps,
            "choice {choice}"
        );
        if !is_null {
            assert_sums_intact(&to, &world);
        }
        outcomes.push(is_null);
    }
    assert_eq!(outcomes.iter().filter(|&&is_null| !is_null).count(), 3);
}
