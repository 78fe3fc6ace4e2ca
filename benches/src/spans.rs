//! Questions about stored history: spans from an hour to a year, one past sweep, and 100,000 jobs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use analyzers::jobs::{Job, write_sheet};
use jiff::{SignedDuration, Timestamp};
use rig::output_of;
use serde_json::Value;
use store::Writer;

use crate::duckdb;
use crate::load::{self, compact, record};
use crate::measure::{Runs, madsweep, peak_mib, scratch, start, threads, wall_ms};

const JOBS_A_DAY: i64 = 100_000;
const DAY_SECONDS: i64 = 86_400;

/// The times of the whole command, and its rows.
fn time(dir: &Path, question: &str) -> (Runs, Vec<Value>) {
    let command = || {
        let mut command = madsweep(&format!("{question} --store store --format json"));
        command.current_dir(dir);
        command
    };
    let rows = serde_json::from_str(&output_of(&mut command())).unwrap();
    let ms = Runs::of(5, || wall_ms(|| output_of(&mut command())));
    println!("  {question}: {ms} ms, {:.0} MiB", peak_mib(&mut command()));
    (ms, rows)
}

/// Each of `questions` is about all of the store's sweeps, and is the name of a query in DuckDB too.
fn beside_duckdb(dir: &Path, questions: &[&str]) {
    let theirs = duckdb::ask(&dir.join("store"), questions);
    for question in questions {
        let (ms, rows) = time(dir, &format!("pa {question} --since 1 --limit 20"));
        let their_ms = duckdb::agreeing(&theirs[question], &rows);
        println!("    DuckDB: {their_ms} ms, {:.2}× ours", their_ms.over(&ms));
    }
}

pub fn hour() {
    let dir = scratch();
    let dir = dir.path();
    record(dir, 24, 10, 360, |_| Vec::new());
    let mut totals = Vec::new();
    for (form, flags) in [
        ("as written", None),
        ("compacted", Some("")),
        ("with rollups of 5m", Some("--rollup 5m")),
    ] {
        if let Some(flags) = flags {
            compact(dir, flags);
        }
        println!("an hour of fat-tree:24 at 10 s, {form}");
        if flags.is_none_or(str::is_empty) {
            beside_duckdb(dir, &["traffic", "focus utilization"]);
        }
        let ask = |question: &str| time(dir, &format!("pa {question} --since 1")).1;
        totals.push(ask("traffic")[0]["bytes_total"].as_i64().unwrap());
        ask("traffic --every 5m");
        ask("focus integrity --limit 10");
        ask("errors");
    }
    assert!(totals.iter().all(|&total| total == totals[0]), "{totals:?}");
}

pub fn day() {
    let dir = scratch();
    record(dir.path(), 24, 60, 1440, |_| Vec::new());
    compact(dir.path(), "");
    println!("a day of fat-tree:24 at 60 s, compacted");
    beside_duckdb(dir.path(), &["traffic --by host --hosts cn00100"]);
}

/// The sweeps are made a second apart, and dated six hours apart.
pub fn year() {
    const HOURS: i64 = 6;
    let dir = scratch();
    let mut bench = load::sweeper(16, 1);
    let mut writer = Writer::open(&dir.path().join("store"), "default").unwrap();
    let end = Timestamp::now() - SignedDuration::from_hours(48);
    for back in (0..365 * 24 / HOURS).rev() {
        let mut image = bench.sweep();
        image.info.started = end - SignedDuration::from_hours(back * HOURS);
        writer.append(&image).unwrap();
    }
    writer.close().unwrap();
    compact(dir.path(), "--rollup 1d --keep 1h");
    println!("daily rollups of fat-tree:16");
    let [tenth, year] = [36.5, 365.0].map(|days| {
        let since = end - SignedDuration::from_secs_f64(days * DAY_SECONDS as f64);
        time(
            dir.path(),
            &format!("pa traffic --since @{}", since.as_second()),
        )
        .0
    });
    println!("  a year takes {:.1}× a tenth of it", year.over(&tenth));
}

/// With `MADSWEEP_OTHER`, that program is asked too.
pub fn past_sweep() {
    const QUESTION: &str = "pa focus utilization --at 30 --limit 20";
    let dir = scratch();
    let dir = dir.path();
    record(dir, 56, 1, 60, |_| Vec::new());
    for form in ["as written", "compacted"] {
        let info = output_of(madsweep("store info --store store --format json").current_dir(dir));
        let info: Vec<Value> = serde_json::from_str(&info).unwrap();
        let samples = info.iter().find(|row| row["table"] == "samples").unwrap();
        let each = samples["bytes"].as_f64().unwrap() / samples["rows"].as_f64().unwrap();
        println!("60 sweeps of fat-tree:56, {form}: {each:.1} bytes a port and sweep");
        let (ms, rows) = time(dir, QUESTION);
        if let Some(other) = std::env::var_os("MADSWEEP_OTHER") {
            let mut other = std::process::Command::new(other);
            other.args(QUESTION.split(' ')).current_dir(dir);
            other.args(["--store", "store", "--format", "json"]);
            let theirs: Vec<Value> = serde_json::from_str(&output_of(&mut other)).unwrap();
            let ports = |rows: &[Value]| {
                Vec::from_iter(
                    rows.iter()
                        .map(|row| format!("{}/{}", row["guid"], row["port"])),
                )
            };
            assert_eq!(ports(&theirs), ports(&rows));
            let their_ms = Runs::of(5, || wall_ms(|| output_of(&mut other)));
            println!(
                "    the other: {their_ms} ms, {:.1}× ours",
                their_ms.over(&ms)
            );
        }
        if form == "as written" {
            let mut command = madsweep("store compact --store store --rollup 1m");
            let mut mib = 0.0;
            let ms = wall_ms(|| mib = peak_mib(command.current_dir(dir)));
            println!("  compacting, with a rollup: {ms:.0} ms, {mib:.0} MiB");
        }
    }
}

/// Jobs of 1 to 8 hosts and 1 to 5 minutes, which start evenly over the day from `first`.
fn day_of_jobs(first: Timestamp, hosts: i64) -> Vec<Job> {
    let job = |id: i64| {
        let start = first + SignedDuration::from_secs(id * DAY_SECONDS / JOBS_A_DAY);
        let host = 1 + id * 8 % hosts;
        Job {
            id: id.to_string(),
            start,
            end: Some(start + SignedDuration::from_secs(60 + id * 37 % 240)),
            hosts: format!("cn[{host:05}-{:05}]", host + id % 8),
            ..Job::default()
        }
    };
    (0..JOBS_A_DAY).map(job).collect()
}

pub fn jobs() {
    let dir = scratch();
    let dir = dir.path();
    let mut waiting = None;
    record(dir, 16, 60, 1440, |now| {
        let waiting = waiting.get_or_insert_with(|| day_of_jobs(now, 1024));
        waiting.extract_if(.., |job| job.end <= Some(now)).collect()
    });
    compact(dir, "");
    println!("a day of fat-tree:16 at 60 s, with {JOBS_A_DAY} jobs");
    let listed = time(dir, "jobs --since 1").1;
    assert!(listed.len() > 99_000 && listed[0]["xmit_bytes"].as_i64() > Some(0));
    time(dir, "jobs --limit 20");
    time(dir, "pa traffic --job 50000");
    time(dir, "diagnose --job 50000");

    let yesterday = Timestamp::now() - SignedDuration::from_secs(DAY_SECONDS - 60);
    fs::write(
        dir.join("jobs.csv"),
        write_sheet(&day_of_jobs(yesterday, 1024)),
    )
    .unwrap();
    println!("CPU of an agent on fat-tree:16 at 1 s, over its first 60 s");
    for flags in ["--store without", "--store with --jobs jobs.csv"] {
        let run = format!(
            "run --fabric sim:{} --interval 1s --listen 127.0.0.1:0 --token-file token {flags}",
            load::spec(16)
        );
        let (agent, _) = start(madsweep(&run).current_dir(dir), "listening");
        std::thread::sleep(Duration::from_secs(60));
        let threads = threads(agent.0.id());
        let ms = |name: &str| {
            threads
                .iter()
                .find(|of| of.0 == name)
                .map_or(0.0, |of| of.1)
        };
        println!(
            "  {flags}: the sweep {:.0} ms, polling {:.0} ms, the store {:.0} ms",
            ms("madsweep"),
            ms("jobs"),
            ms("store")
        );
    }
}
