//! Questions about an hour's span, and about a day with 100,000 jobs.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use agent::SECOND;
use agent::sweep::Settings;
use analyzers::jobs::{Job, write_sheet};
use jiff::{SignedDuration, Timestamp};
use model::tables::JOBS;
use rig::virtual_time::Bench;
use rig::{Process, output_of};
use serde_json::Value;
use store::Writer;

use crate::measure::{Runs, madsweep, scratch, start, threads, wall_ms};

const JOBS_A_DAY: i64 = 100_000;
const DAY_SECONDS: i64 = 86_400;

/// Stores `sweeps` sweeps of a simulated tree, in virtual time. `jobs` gives the rows up to each sweep.
fn record(
    dir: &Path,
    radix: usize,
    seconds: u64,
    sweeps: u64,
    mut jobs: impl FnMut(Timestamp) -> Vec<Job>,
) {
    let settings = Settings {
        interval: seconds * SECOND,
        smp_rate: 2,
        ..Settings::default()
    };
    let mut bench = Bench::with(&format!("topology = 'fat-tree:{radix}'"), settings);
    let mut writer = Writer::open(&dir.join("store"), "default").unwrap();
    for sweep in 1..=sweeps {
        let image = bench.sweep();
        let rows = Job::rows(&jobs(image.info.started));
        writer.tables().append(&JOBS, rows).unwrap();
        writer.append(&image).unwrap();
        if (sweep * seconds).is_multiple_of(60) {
            writer.commit().unwrap();
        }
    }
    writer.close().unwrap();
}

/// The highest resident memory of a command, as last seen before it ended.
fn peak_mib(command: &mut Command) -> f64 {
    let mut process = Process::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
    let mut peak = 0.0;
    while !process.has_ended() {
        let status = fs::read_to_string(format!("/proc/{}/status", process.0.id()));
        let status = status.unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
        peak = kib.map_or(peak, |kib| kib / 1024.0);
        std::thread::sleep(Duration::from_millis(1));
    }
    peak
}

fn time(dir: &Path, question: &str) -> Vec<Value> {
    let command = || {
        let mut command = madsweep(&format!("{question} --store store --format json"));
        command.current_dir(dir);
        command
    };
    let ms = Runs::of(3, || wall_ms(|| output_of(&mut command())));
    println!("  {question}: {ms} ms, {:.0} MiB", peak_mib(&mut command()));
    serde_json::from_str(&output_of(&mut command())).unwrap()
}

fn compact(dir: &Path, flags: &str) {
    output_of(madsweep(&format!("store compact --store store {flags}")).current_dir(dir));
}

pub fn run() {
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
        let ask = |question: &str| time(dir, &format!("pa {question} --since 1"));
        totals.push(ask("traffic")[0]["bytes_total"].as_i64().unwrap());
        ask("traffic --every 5m");
        ask("traffic --by host --limit 10");
        ask("traffic --hosts cn00100");
        ask("focus utilization --limit 10");
        ask("focus integrity --limit 10");
        ask("errors");
    }
    assert!(totals.iter().all(|&total| total == totals[0]), "{totals:?}");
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
    let listed = time(dir, "jobs --since 1");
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
            "run --fabric sim:fat-tree:16 --interval 1s --listen 127.0.0.1:0 --token-file token {flags}"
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
