//! Declared tables, by two that exist only here: one of measurements and one of states.

use std::io;

use arrow::array::RecordBatch;
use jiff::SignedDuration;
use model::table::{self, Value};
use model::tables::{Column, Declaration, Fold, Kind, Retention, Rows};

use super::faults::{crashes, rows_by_glob, with_fault};
use super::*;

pub(crate) static TABLES: [&Declaration; 2] = [&PROBES, &TICKETS];

static PROBES: Declaration = Declaration {
    name: "probes",
    rows: Rows::Measurements {
        rollups: "probe_rollups",
    },
    retention: Retention::Limits,
    columns: &[
        Column::required("probe", Kind::Text, Fold::Key),
        Column::nullable("errors", Kind::Count, Fold::Sum),
        Column::nullable("hottest", Kind::Float, Fold::Highest),
        Column::nullable("coldest", Kind::Float, Fold::Lowest),
        Column::nullable("alarms", Kind::Count, Fold::AnyBit),
        Column::nullable("firmware", Kind::Text, Fold::Last),
    ],
};

static TICKETS: Declaration = Declaration {
    name: "tickets",
    rows: Rows::States { ended: "closed" },
    retention: Retention::Days(4),
    columns: &[
        Column::required("id", Kind::Text, Fold::Key),
        Column::nullable("closed", Kind::Time, Fold::NotRolledUp),
    ],
};

/// What two probes read before a sweep. The second knows nothing but its errors.
fn probes(sweep: u64) -> RecordBatch {
    let of_first = |probe: &&str| (*probe == "a").then_some(sweep as i64);
    table::Table::new(&["a", "b"])
        .column("errors", |_| sweep as i64)
        .column("probe", |probe| *probe)
        .column("hottest", |probe| {
            of_first(probe).map(|n| (n % 7) as f64 + 0.5)
        })
        .column("coldest", |probe| {
            of_first(probe).map(|n| (n % 7) as f64 - 0.5)
        })
        .column("alarms", |probe| of_first(probe).map(|n| 1_i64 << (n % 3)))
        .column("firmware", |probe| {
            of_first(probe)
                .filter(|n| n % 5 == 1)
                .map(|n| format!("v{n}"))
        })
        .finish()
}

fn ticket(id: &str, closed: Option<Timestamp>) -> RecordBatch {
    table::Table::new(&[()])
        .column("id", |_| id)
        .column("closed", |_| closed)
        .finish()
}

/// Stores sweeps with a reading of the probes each, and commits after every third.
fn record_probes(writer: &mut Writer, world: &mut World, sweeps: u64) {
    for count in 1..=sweeps {
        writer
            .tables()
            .append(&PROBES, probes(world.next_id))
            .unwrap();
        writer.append(&world.sweep()).unwrap();
        if count % 3 == 0 || count == sweeps {
            writer.commit().unwrap();
        }
    }
}

/// Each row's cells from the column `first` on.
fn lines(batch: &RecordBatch, first: usize) -> Vec<String> {
    let line = |row| {
        let cells = batch.columns()[first..]
            .iter()
            .map(|column| Value::of(column, row).to_string());
        cells.collect::<Vec<_>>().join(",")
    };
    (0..batch.num_rows()).map(line).collect()
}

fn all_folded(dir: impl AsRef<Path>) -> Vec<String> {
    let found = reader(dir)
        .folded(&PROBES, Timestamp::MIN, Timestamp::MAX)
        .unwrap();
    lines(&found.batch, 2)
}

/// The right [`all_folded`] for the sweeps from 1 to `last`, which is 7 or more.
fn folded_through(last: u64) -> [String; 2] {
    let errors = last * (last + 1) / 2;
    let firmware = last - (last - 1) % 5;
    [
        format!("a,{errors},6.5,-0.5,7,v{firmware}"),
        format!("b,{errors},,,,"),
    ]
}

fn live_tickets(tables: &Tables) -> Vec<String> {
    let mut live = lines(&tables.live(&TICKETS), 0);
    live.sort();
    live
}

fn world_stepping(minutes: i64) -> World {
    let mut world = World::new(1);
    world.now = "2026-03-01T00:00:00Z".parse().unwrap();
    world.step = SignedDuration::from_mins(minutes);
    world
}

#[test]
fn rows_must_have_the_declared_columns() {
    assert!(TABLES.iter().all(|table| table.faults().is_empty()));
    let refusal = |batch| {
        Tables::default()
            .append(&TICKETS, batch)
            .unwrap_err()
            .to_string()
    };
    let with_id = |id: Option<&str>| table::Table::new(&[()]).column("id", |_| id).finish();
    assert_eq!(
        refusal(probes(1)),
        "the column errors of tickets is not declared"
    );
    assert_eq!(
        refusal(with_id(None)),
        "the column id of tickets has a null"
    );
    assert_eq!(
        refusal(with_id(Some("x"))),
        "the column closed of tickets is missing"
    );
    let mistyped = table::Table::new(&[()])
        .column("id", |_| "x")
        .column("closed", |_| 1.0)
        .finish();
    assert!(refusal(mistyped).contains("closed of tickets is Float64"));
}

#[test]
fn measurements_fold_to_the_same_at_every_resolution_and_in_an_archive() {
    let (dir, mut writer) = new_store();
    let archive = TempDir::new().unwrap();
    let mut world = world_stepping(50);
    let policy = policy(Some("6h"), &["2h=12h", "6h"]);
    for round in 1..=8 {
        record_probes(&mut writer, &mut world, 8);
        copy(dir.path(), FABRIC, archive.path()).unwrap();
        run_upkeep(&dir, &policy, world.now).unwrap();
        assert_eq!(all_folded(&dir), folded_through(8 * round));
    }
    let found = reader(&dir)
        .rows(&PROBES, Timestamp::MIN, Timestamp::MAX)
        .unwrap();
    assert_eq!(found.coverage.coarsest_seconds, Some(6 * 3600));
    assert!(rows_by_glob(&dir, "probes") < 64);
    assert_eq!(rows_by_glob(&archive, "probes"), 128);
    assert_eq!(all_folded(&archive), folded_through(64));
    assert_eq!((problems(&dir), problems(&archive)), (vec![], vec![]));

    let since = world.now - 2 * world.step;
    let newest = reader(&dir).latest(&PROBES, since, Timestamp::MAX).unwrap();
    assert_eq!(
        lines(&newest.batch, 1),
        ["64,a,64,1.5,0.5,2,", "64,b,64,,,,"]
    );
    assert_eq!(newest.coverage.coarsest_seconds, None);

    drop_rollup(dir.path(), FABRIC, 6 * 3600).unwrap();
    assert_eq!(
        files(&dir, Table::Declared(&PROBES, Some(6 * 3600))),
        [] as [PathBuf; 0]
    );
}

#[test]
fn a_crash_at_any_step_of_upkeep_repeats_no_measurement() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(2);
    world.changes = false;
    world.step = SignedDuration::from_secs(50);
    record_probes(&mut writer, &mut world, 9);
    let policy = policy(Some("1s"), &["2m"]);
    let upkeep = |dir: &TempDir| drop(run_upkeep(dir, &policy, Timestamp::MAX).unwrap());
    for crash in crashes(&dir, || upkeep(&dir)) {
        assert_eq!(all_folded(&crash), folded_through(9));
        upkeep(&crash);
        assert_eq!(all_folded(&crash), folded_through(9));
        assert_eq!(
            rows_by_glob(&crash, "probe_rollups"),
            rows_by_glob(&dir, "probe_rollups")
        );
    }
}

#[test]
fn rows_outlast_a_failed_commit_and_an_exit_without_a_sweep() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(3);
    record_probes(&mut writer, &mut world, 6);
    writer.tables().append(&PROBES, probes(7)).unwrap();
    writer.append(&world.sweep()).unwrap();
    with_fault(
        || Err(io::ErrorKind::StorageFull.into()),
        || writer.commit().unwrap_err(),
    );
    record_probes(&mut writer, &mut world, 1);
    assert_eq!(all_folded(&dir), folded_through(8));

    writer.tables().append(&PROBES, probes(9)).unwrap();
    writer.close().unwrap();
    assert_eq!(all_folded(&dir), folded_through(9));
    let mut writer = Writer::open(dir.path(), FABRIC).unwrap();
    record(&mut writer, &mut world, 1, 1);
    assert_eq!(all_folded(&dir), folded_through(9));
    assert_eq!(rows_by_glob(&dir, "probes"), 18);
}

#[test]
fn a_change_of_state_survives_a_crash_at_any_step_of_its_commit() {
    let (dir, mut writer) = new_store();
    let mut world = World::new(4);
    writer
        .tables()
        .append(&TICKETS, ticket("old", None))
        .unwrap();
    writer
        .tables()
        .append(&TICKETS, ticket("fixed", None))
        .unwrap();
    record(&mut writer, &mut world, 1, 1);
    writer.close().unwrap();

    let mut writer = Writer::open(dir.path(), FABRIC).unwrap();
    assert_eq!(live_tickets(&writer.tables()), ["fixed,", "old,"]);
    writer
        .tables()
        .append(&TICKETS, ticket("fixed", Some(world.now)))
        .unwrap();
    writer
        .tables()
        .append(&TICKETS, ticket("new", None))
        .unwrap();
    writer.append(&world.sweep()).unwrap();
    let crashes = crashes(&dir, || writer.commit().unwrap());
    assert!(crashes.len() > 10);
    for crash in &crashes {
        let seen = reader(crash)
            .latest(&TICKETS, world.now, Timestamp::MAX)
            .unwrap();
        assert_eq!(lines(&seen.batch, 2), ["old,", "new,"]);
        let writer = Writer::open(crash.path(), FABRIC).unwrap();
        assert_eq!(live_tickets(&writer.tables()), ["new,", "old,"]);
    }
}

#[test]
fn states_outlive_the_samples_and_a_live_key_outlives_every_limit() {
    let (dir, mut writer) = new_store();
    let mut world = world_stepping(12 * 60);
    let start = world.now;
    let day = |days: i64| start + SignedDuration::from_hours(24 * days);
    writer
        .tables()
        .append(&TICKETS, ticket("lasting", None))
        .unwrap();
    for days in 0..7 {
        let id = format!("day{days}");
        writer.tables().append(&TICKETS, ticket(&id, None)).unwrap();
        record(&mut writer, &mut world, 1, 1);
        writer
            .tables()
            .append(&TICKETS, ticket(&id, Some(world.now)))
            .unwrap();
        record(&mut writer, &mut world, 1, 1);
        run_upkeep(&dir, &policy(Some("13h"), &[]), world.now).unwrap();
    }
    assert_eq!(ids(&stored(&dir)), [14]);
    let latest = |since, until| {
        let found = reader(&dir).latest(&TICKETS, since, until).unwrap();
        let mut rows = lines(&found.batch, 2);
        rows.sort();
        rows
    };
    assert_eq!(latest(Timestamp::MIN, Timestamp::MAX).len(), 5);
    assert_eq!(latest(day(4), day(4)), ["day4,", "lasting,"]);
    assert_eq!(
        latest(day(4), day(5)),
        ["day4,2026-03-05T12:00:00Z", "day5,", "lasting,"]
    );

    run_upkeep(&dir, &policy(Some("1B"), &[]), world.now).unwrap();
    assert_eq!(
        writer
            .state
            .layout
            .dates(Table::Declared(&TICKETS, None))
            .unwrap()
            .len(),
        1
    );
    writer.close().unwrap();
    let writer = Writer::open(dir.path(), FABRIC).unwrap();
    assert_eq!(live_tickets(&writer.tables()), ["lasting,"]);
}

#[test]
fn a_damaged_file_of_a_declared_table_is_named_and_hides_no_other() {
    let (dir, mut writer) = new_store();
    record_probes(&mut writer, &mut World::new(5), 9);
    let path = files(&dir, Table::Declared(&PROBES, None)).remove(1);
    fs::write(&path, "PAR1").unwrap();
    assert_eq!(problems(&dir)[0].0, path);
    let found = reader(&dir)
        .rows(&PROBES, Timestamp::MIN, Timestamp::MAX)
        .unwrap();
    assert_eq!(
        (found.batch.num_rows(), found.coverage.damaged.len()),
        (12, 1)
    );
}

#[test]
fn a_standby_has_each_row_once_whether_it_follows_or_copies_files() {
    let (dir, mut primary) = new_store();
    let (own, mut standby) = new_store();
    let mut world = World::new(6);
    let mut had = None;
    for sweep in 1..=20 {
        primary.tables().append(&PROBES, probes(sweep)).unwrap();
        primary
            .tables()
            .append(&TICKETS, ticket(&format!("t{sweep}"), None))
            .unwrap();
        primary
            .tables()
            .append(
                &TICKETS,
                ticket(&format!("t{}", sweep - 1), Some(world.now)),
            )
            .unwrap();
        let image = world.sweep();
        primary.append(&image).unwrap();
        match sweep {
            1 | 9..=12 => continue,
            2 | 13 => {
                primary.commit().unwrap();
                standby.adopt(dir.path()).unwrap();
                // It makes contact before the next rows are handed over.
                primary.tables().rows_for_standby(None, sweep);
                had = None;
            }
            _ => {
                for rows in primary.tables().rows_for_standby(had.replace(sweep), sweep) {
                    standby.tables().append_rows(rows);
                }
                standby.append(&image).unwrap();
            }
        }
        assert_eq!(live_tickets(&standby.tables()), [format!("t{sweep},")]);
    }
    standby.close().unwrap();
    assert_eq!(all_folded(&own), folded_through(20));
}

#[test]
fn many_keys_fold_in_batches_and_ended_ones_are_forgotten() {
    let tables = Tables::default();
    tables.append(&TICKETS, ticket("lasting", None)).unwrap();
    let numbers: Vec<u32> = (0..40_000).collect();
    for numbers in numbers.chunks(5000) {
        let batch = table::Table::new(numbers)
            .column("id", |number| number.to_string())
            .column("closed", |_| Timestamp::UNIX_EPOCH)
            .finish();
        tables.append(&TICKETS, batch).unwrap();
    }
    assert_eq!(live_tickets(&tables), ["lasting,"]);
    assert_eq!(tables.rows_for_standby(None, 1)[0].batch.num_rows(), 10_001);
}
