//! What jobs sent, and which run an id stands for.

use analyzers::jobs::Job;
use jiff::{SignedDuration, Timestamp};
use mad_codec::Counter;
use madsweep_server::Source;
use model::tables::JOBS;
use model::{LiveImage, Status};
use serde_json::{Value, json};
use store::Writer;
use tempfile::TempDir;

use crate::world::{HOSTS, World, maintain, record};
use crate::{ask, notes, rows};

const ALL_TIME: &str = "since=2026-03-01T00:00Z";

fn job(id: &str, hosts: &str, start: Timestamp, end: Option<Timestamp>) -> Job {
    Job {
        id: id.to_owned(),
        hosts: hosts.to_owned(),
        start,
        end,
        ..Job::default()
    }
}

/// A store in which each job has a row from when it started, and one from when it ended.
fn store_of(images: &[LiveImage], jobs: &[Job]) -> TempDir {
    let dir = TempDir::new().unwrap();
    let mut writer = Writer::open(dir.path(), "default").unwrap();
    let mut before = Timestamp::MIN;
    for image in images {
        let is_new = |time: Timestamp| before < time && time <= image.info.started;
        let started = jobs.iter().filter(|job| is_new(job.start));
        let started = started.map(|job| Job {
            end: None,
            ..job.clone()
        });
        let ended = jobs.iter().filter(|job| job.end.is_some_and(is_new));
        let rows = Job::rows(&Vec::from_iter(started.chain(ended.cloned())));
        writer.tables().append(&JOBS, rows).unwrap();
        writer.append(image).unwrap();
        if image.info.id % 7 == 0 {
            writer.commit().unwrap();
        }
        before = image.info.started;
    }
    writer.close().unwrap();
    dir
}

/// A counter's sum over the job's sweeps, at its hosts' ports or at the switch ports that face them.
fn sum(images: &[LiveImage], job: &Job, counter: Counter, is_far_end: bool) -> i64 {
    let hosts: analyzers::HostList = job.hosts.parse().unwrap();
    let mut sum = 0;
    for image in images {
        let started = image.info.started;
        if started <= job.start || job.end.is_some_and(|end| started > end) {
            continue;
        }
        let topology = &image.topology;
        for row in (0..topology.len()).filter(|&row| hosts.matches(&topology.node_of(row).name)) {
            let end = if is_far_end {
                topology.peer(row).unwrap()
            } else {
                row
            };
            sum += image.samples.delta(end, counter).unwrap_or(0);
        }
    }
    sum
}

fn random_jobs(world: &mut World, images: &[LiveImage]) -> Vec<Job> {
    let first = images[0].info.started.as_second();
    let last = images[images.len() - 1].info.started.as_second();
    let mut random_job = |id: usize| {
        let start = world.random.i64(first..last);
        let end = Some(start + world.random.i64(1..1500)).filter(|&end| end <= last);
        let host = world.random.usize(..HOSTS);
        let hosts = format!("cn[{host}-{}]", world.random.usize(host..HOSTS));
        let time = |seconds: i64| Timestamp::from_second(seconds).unwrap();
        job(&id.to_string(), &hosts, time(start), end.map(time))
    };
    (0..8).map(&mut random_job).collect()
}

#[test]
fn a_job_has_the_sum_over_its_sweeps_with_or_without_rollups() {
    let mut shared = 0;
    for seed in 0..3 {
        let mut world = World::new(seed);
        world.recables = false;
        world.loses_replies = false;
        let images = world.sweeps(90);
        let jobs = random_jobs(&mut world, &images);
        let dir = store_of(&images, &jobs);
        if seed % 3 != 0 {
            maintain(dir.path(), None, &["1m", "5m"], images[89].info.started);
        }
        let source = Source::store(dir.path(), None).unwrap();
        let listed = rows(&ask(&source, &format!("jobs {ALL_TIME}")).unwrap());
        assert_eq!(listed.len(), jobs.len());
        let bytes = |row: &Value| Some(row["xmit_bytes"].as_i64()? + row["rcv_bytes"].as_i64()?);
        assert!(listed.is_sorted_by(|a, b| bytes(a) >= bytes(b)));
        for job in &jobs {
            let row = listed.iter().find(|row| row["job"] == job.id).unwrap();
            let own = |counter| sum(&images, job, counter, false);
            let discards =
                own(Counter::XmitDiscards) + sum(&images, job, Counter::XmitDiscards, true);
            let expected = [own(Counter::XmitBytes), own(Counter::RcvBytes), discards];
            let found = ["xmit_bytes", "rcv_bytes", "discards"].map(|of| row[of].as_i64());
            assert_eq!(
                found,
                expected.map(|sum| (expected[0] > 0).then_some(sum)),
                "{job:?}"
            );

            let shares = |other: &&Job| {
                let hosts: analyzers::HostList = other.hosts.parse().unwrap();
                let ends = [job, *other].map(|of| of.end.unwrap_or(Timestamp::MAX));
                other.id != job.id
                    && (other.start < ends[0] && job.start < ends[1])
                    && (job.hosts.parse::<analyzers::HostList>().unwrap().hosts())
                        .any(|host| hosts.matches(host))
            };
            let sharers = jobs.iter().filter(shares).count();
            let named = row["shared_with"]
                .as_str()
                .map_or(0, |ids| ids.split(',').count());
            assert_eq!(named, sharers.min(6), "{job:?}");
            shared += sharers;

            let alone = rows(&ask(&source, &format!("jobs job={}", job.id)).unwrap());
            assert_eq!(alone[0]["xmit_bytes"], row["xmit_bytes"]);
            if expected[0] > 0 {
                let hosts = ask(&source, &format!("pa/counters by=host job={}", job.id));
                let hosts = rows(&hosts.unwrap());
                let sent = hosts.iter().filter_map(|host| host["xmit_bytes"].as_i64());
                assert_eq!(sent.sum::<i64>(), expected[0], "{job:?}");
            }
        }
    }
    assert!(shared > 0);
}

#[test]
fn a_rollup_that_reaches_beyond_a_job_is_left_out_and_that_is_said() {
    let mut world = World::new(3);
    world.recables = false;
    world.loses_replies = false;
    let images = world.sweeps(120);
    let time = |text: &str| format!("2026-03-01T{text}Z").parse().unwrap();
    let long = job("1", "cn[0-5]", time("23:47:00"), Some(time("23:58:00")));
    let dir = store_of(&images, &[long]);
    maintain(dir.path(), Some("1m"), &["5m"], images[119].info.started);
    let answer = ask(&Source::store(dir.path(), None).unwrap(), "jobs job=1").unwrap();
    let inside = job("1", "cn[0-5]", time("23:50:00"), Some(time("23:55:00")));
    let expected = sum(&images, &inside, Counter::XmitBytes, false);
    assert!(expected > 0);
    assert_eq!(rows(&answer)[0]["xmit_bytes"], expected);
    assert!(notes(&answer).contains("only rollups are left of the start or the end of 1 job"));
}

#[test]
fn the_switch_counts_for_a_host_that_is_not_read() {
    let mut world = World::new(4);
    world.recables = false;
    world.loses_replies = false;
    world.host_status = Status::Skipped;
    let images = world.sweeps(30);
    let all = job("1", "cn[0-5]", images[0].info.started, None);
    let dir = store_of(&images, std::slice::from_ref(&all));
    let source = Source::store(dir.path(), None).unwrap();
    let expected = sum(&images, &all, Counter::RcvBytes, true);
    let listed = &rows(&ask(&source, "jobs job=1").unwrap())[0];
    assert_eq!(
        [&listed["xmit_bytes"], &listed["wait_share"]],
        [&json!(expected), &Value::Null]
    );
    let traffic = rows(&ask(&source, "pa/traffic job=1").unwrap());
    assert_eq!(
        [&traffic[1]["scope"], &traffic[1]["bytes_total"]],
        [&json!("send"), &json!(expected)]
    );
}

#[test]
fn an_id_stands_for_its_newest_run_or_for_its_whole_array_on_any_fabric() {
    let images = World::new(1).sweeps(90);
    let minute = |minutes: i64| images[0].info.started + SignedDuration::from_mins(minutes);
    let task = |id: &str, raw_id: &str, hosts: &str| Job {
        raw_id: Some(raw_id.to_owned()),
        ..job(id, hosts, minute(3), Some(minute(6)))
    };
    let jobs = [
        job("7", "cn0", minute(1), Some(minute(2))),
        job("7", "cn1", minute(20), None),
        job("70", "cn2", minute(1), Some(minute(25))),
        job("9", "cn5", minute(1), Some(minute(2))),
        task("9_1", "10", "cn3"),
        task("9_2", "9", "cn4"),
    ];
    let dir = store_of(&images, &jobs);
    record(dir.path(), "storage", &World::new(2).sweeps(90));
    let source = Source::store(dir.path(), Some("storage")).unwrap();
    let hosts = |words: &str| {
        let runs = rows(&ask(&source, &format!("jobs/runs {words}")).unwrap());
        Vec::from_iter(runs.iter().map(|run| run["hosts"].as_str().unwrap())).join(" ")
    };
    assert_eq!(hosts("job=7"), "cn1");
    assert_eq!(hosts(&format!("job=7 until={}", minute(10))), "cn0");
    assert_eq!(hosts("job=9"), "cn3 cn4");
    assert_eq!(hosts("job=9_2"), "cn4");
    assert_eq!(hosts("job=10"), "cn3");
    let said = notes(&ask(&source, "jobs/runs job=7").unwrap());
    assert!(
        said.contains(&format!("that id also ran from {}", minute(1))),
        "{said}"
    );
    assert_eq!(
        ask(&source, "jobs/runs job=8").unwrap_err().code,
        "unknown_job"
    );

    // Its end is in the next day's files.
    let early = format!("jobs sort=start {ALL_TIME} until={} hosts=cn2", minute(5));
    let both = rows(&ask(&Source::every_fabric(dir.path()).unwrap(), &early).unwrap());
    let cells = both
        .iter()
        .map(|row| json!([row["job"], row["fabric"], row["end"]]));
    assert_eq!(
        Vec::from_iter(cells),
        [
            json!(["70", "default", minute(25)]),
            json!(["70", "storage", minute(25)])
        ]
    );
}
