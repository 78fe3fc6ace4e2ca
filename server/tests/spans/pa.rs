//! The PA queries and a port's history.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use analyzers::query::Call;
use arrow::array::{Array, BooleanArray, Int64Array, UInt8Array};
use jiff::{SignedDuration, Timestamp};
use mad_codec::{Counter, Gauge};
use madsweep_server::{Live, LiveSettings, Source};
use model::span::Outline;
use model::{Image, LiveImage, PortKey, Samples, Status};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::world::{World, maintain, record};
use crate::{ask, notes, parameters, rows};

const QUERIES: [&str; 20] = [
    "pa/traffic",
    "pa/traffic group=rack",
    "pa/traffic hosts=cn[1-2]",
    "pa/traffic by=host",
    "pa/traffic by=tier",
    "pa/traffic by=switch hosts=cn4",
    "pa/traffic by=group",
    "pa/errors group=rack",
    "pa/errors by=host",
    "pa/focus select=utilization",
    "pa/focus select=integrity limit=4",
    "pa/focus select=congestion hosts=cn[0,5]",
    "pa/focus select=sma-congestion",
    "pa/focus select=security",
    "pa/focus select=rcv_errors start=2 limit=3",
    "pa/focus select=no-response",
    "pa/filter test=utilization>1.7% test=packet-rate>0",
    "pa/counters",
    "pa/counters node=leaf1 port=2",
    "pa/counters by=tier",
];

/// Each port's rows in some sweeps, folded one cell at a time.
fn added_up(sweeps: &[&LiveImage], keys: &[PortKey], lane: bool) -> Samples {
    let cells = |key: &PortKey| {
        let mut cells = Vec::new();
        for image in sweeps {
            let samples = if lane {
                &image.samples.vls[0].1
            } else {
                &image.samples
            };
            let row = image.topology.keys().iter().position(|each| each == key);
            cells.extend(row.map(|row| (samples, row)));
        }
        cells
    };
    let column = |of: &dyn Fn(&Samples) -> &Int64Array| -> Int64Array {
        let sum = |key| {
            let cells = cells(key).into_iter();
            let known = cells.filter(|&(samples, row)| of(samples).is_valid(row));
            (known.map(|(samples, row)| of(samples).value(row))).reduce(|a, b| a + b)
        };
        keys.iter().map(sum).collect()
    };
    let status = |key| {
        let has = |status: &Status| {
            cells(key)
                .iter()
                .any(|(of, row)| of.status[*row] == *status)
        };
        let worst_first = [Status::NoResponse, Status::Skipped, Status::Ok];
        worst_first.into_iter().find(has).unwrap_or(Status::Down)
    };
    let any_bit = |of: fn(&Samples, usize) -> i64| {
        let bits = |key| {
            cells(key)
                .iter()
                .fold(0, |bits, &(samples, row)| bits | of(samples, row))
        };
        Int64Array::from_iter_values(keys.iter().map(bits))
    };
    let any = |of| BooleanArray::from_unary(&any_bit(of), |bits| bits != 0);
    Samples {
        status: keys.iter().map(status).collect(),
        interval_us: column(&|of| &of.interval_us),
        cleared: any_bit(|of, row| of.cleared.value(row)),
        saturated: any_bit(|of, row| of.saturated.value(row)),
        unexpected_clear: any(|of, row| of.unexpected_clear.value(row).into()),
        clear_failed: any(|of, row| of.clear_failed.value(row).into()),
        gauges: Gauge::ALL.map(|_| UInt8Array::new_null(keys.len())),
        deltas: (Counter::ALL.map(|counter| column(&|of| of.column(counter)))).into(),
        vls: Vec::from_iter((!lane).then(|| (15, added_up(sweeps, keys, true)))),
    }
}

/// The one image that some sweeps amount to.
fn summed(sweeps: &[&LiveImage]) -> Image {
    let outlines = Vec::from_iter(sweeps.iter().map(|image| Outline::of(image)));
    let mut last_linked = BTreeMap::new();
    for (position, outline) in outlines.iter().enumerate() {
        for (row, port) in outline.topology.ports().iter().enumerate() {
            if port.state.is_linked() {
                last_linked.insert(outline.topology.keys()[row], (position, row));
            }
        }
    }
    let earlier = last_linked
        .into_values()
        .filter(|&(position, _)| position + 1 < sweeps.len());
    let earlier = Vec::from_iter(earlier.map(|(position, row)| (&outlines[position], row)));
    let outline = outlines[sweeps.len() - 1].of_span(&earlier);
    let mut info = sweeps[0].info.clone();
    info.duration_us = outline
        .info
        .started
        .duration_since(info.started)
        .as_micros() as i64;
    Image {
        info,
        samples: added_up(sweeps, outline.topology.keys(), false),
        topology: outline.topology,
        groups: outline.groups,
        scoring: outline.scoring,
    }
}

fn within(images: &[LiveImage], since: Timestamp, until: Timestamp) -> Vec<&LiveImage> {
    let is_within = |image: &&LiveImage| (since..=until).contains(&image.info.started);
    images.iter().filter(is_within).collect()
}

fn time(row: &Value, column: &str) -> Timestamp {
    row[column].as_str().unwrap().parse().unwrap()
}

/// What each host sent, from the sweeps alone.
fn sent_by_host(sweeps: &[&LiveImage]) -> BTreeMap<String, i64> {
    let mut sent = BTreeMap::new();
    for image in sweeps {
        for row in (0..image.topology.len()).filter(|&row| image.topology.ports()[row].is_host) {
            if let Some(bytes) = image.samples.delta(row, Counter::XmitBytes) {
                let host = &image.topology.node_of(row).name[..3];
                *sent.entry(host.to_owned()).or_default() += bytes;
            }
        }
    }
    sent
}

/// Holds every query to the sum over the sweeps that its answer says that it covers, and returns those.
#[track_caller]
fn check<'a>(source: &Source, images: &'a [LiveImage], span: &str) -> Vec<&'a LiveImage> {
    let Ok(first) = ask(source, &format!("pa/traffic {span}")) else {
        return Vec::new();
    };
    let first = &rows(&first)[0];
    let sweeps = within(images, time(first, "since"), time(first, "until"));
    assert_eq!(first["sweeps"], sweeps.len(), "{span}");
    let image = summed(&sweeps);
    for query in QUERIES {
        let (route, parameters) = parameters(query);
        let Ok(Call::Ask(request, _)) = Call::parse(&route[3..], &parameters) else {
            panic!("{query}");
        };
        let mut found = rows(&ask(source, &format!("{query} {span}")).unwrap());
        let mut expected = rows(&request.answer(&image).unwrap());
        for row in found.iter_mut().chain(&mut expected) {
            for column in ["ts", "since", "until", "sweeps", "fabric"] {
                row.as_object_mut().unwrap().shift_remove(column);
            }
        }
        assert_eq!(found.len(), expected.len(), "{query} {span}");
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(found, expected, "{query} {span}");
        }
    }
    let hosts = rows(&ask(source, &format!("pa/counters by=host {span}")).unwrap());
    let sent = hosts.iter().filter_map(|row| {
        Some((
            row["host"].as_str()?.to_owned(),
            row["xmit_bytes"].as_i64()?,
        ))
    });
    assert_eq!(BTreeMap::from_iter(sent), sent_by_host(&sweeps), "{span}");
    sweeps
}

fn random_span(world: &mut World, images: &[LiveImage]) -> (Timestamp, Timestamp) {
    let first = images[0].info.started.as_second();
    let last = images[images.len() - 1].info.started.as_second();
    let mut ends = [(); 2].map(|()| world.random.i64(first - 30..last + 30));
    ends.sort_unstable();
    ends.map(|end| Timestamp::from_second(end).unwrap()).into()
}

fn ids(sweeps: &[&LiveImage]) -> Vec<u64> {
    sweeps.iter().map(|image| image.info.id).collect()
}

fn recorded(seed: u64, sweeps: usize) -> (World, Vec<LiveImage>, TempDir) {
    let mut world = World::new(seed);
    let images = world.sweeps(sweeps);
    let dir = TempDir::new().unwrap();
    record(dir.path(), "default", &images);
    (world, images, dir)
}

fn end_of(images: &[LiveImage]) -> Timestamp {
    images[images.len() - 1].info.started
}

fn store(dir: &TempDir) -> Source {
    Source::store(dir.path(), None).unwrap()
}

#[test]
fn every_query_equals_the_sum_over_its_sweeps_whatever_resolutions_are_left() {
    let mut resolutions = String::new();
    for seed in 0..3 {
        let (mut world, images, dir) = recorded(seed, 90);
        let now = end_of(&images);
        let policies: [(Option<&str>, &[&str]); 3] = [
            (None, &[]),
            (None, &["1m", "5m"]),
            (Some("10m"), &["1m=25m", "5m"]),
        ];
        for (keep, rollups) in policies {
            if !rollups.is_empty() {
                maintain(dir.path(), keep, rollups, now);
            }
            let source = store(&dir);
            assert_eq!(
                check(&source, &images, "since=2026-03-01T00:00Z").len(),
                images.len()
            );
            for _ in 0..2 {
                let (since, until) = random_span(&mut world, &images);
                let span = format!("since={since} until={until}");
                let covered = check(&source, &images, &span);
                if keep.is_none() {
                    assert_eq!(ids(&covered), ids(&within(&images, since, until)), "{span}");
                }
                let answer = ask(&source, &format!("pa/traffic {span}"));
                resolutions += &answer.map(|rows| notes(&rows)).unwrap_or_default();
            }
        }
    }
    for words in [
        "of 5m and ",
        "of 1m and ",
        "single sweep",
        "there is no sweep from",
    ] {
        assert!(resolutions.contains(words), "{words}: {resolutions}");
    }
}

#[test]
fn an_agent_joins_its_memory_to_its_store_and_counts_no_sweep_twice() {
    let mut world = World::new(9);
    let images = world.sweeps(60);
    let dir = TempDir::new().unwrap();
    record(dir.path(), "default", &images[..45]);
    maintain(dir.path(), None, &["1m"], end_of(&images[..45]));
    let live = Live::new(LiveSettings {
        store: Some(dir.path().to_owned()),
        images: 25,
        ..LiveSettings::default()
    });
    let live = Arc::new(live.unwrap());
    for image in &images {
        live.push(image);
    }
    let source = Source::Memory(live);
    for first in [0, 30, 40, 50] {
        let span = format!("since={}", images[first].info.started);
        assert_eq!(check(&source, &images, &span).len(), images.len() - first);
    }
}

#[test]
fn the_steps_of_a_span_divide_it_and_a_ports_history_agrees() {
    let (_, images, dir) = recorded(5, 90);
    maintain(dir.path(), None, &["1m", "5m"], end_of(&images));
    let source = store(&dir);
    let port = PortKey {
        guid: images[0].topology.nodes()[0].guid,
        port: 5,
    };
    for minutes in [1, 2, 10] {
        let words = format!(
            "guid={} port=5 since={} every={minutes}m",
            port.guid, images[3].info.started
        );
        let steps = rows(&ask(&source, &format!("pa/counters {words}")).unwrap());
        let history = rows(&ask(&source, &format!("history {words}")).unwrap());
        assert_eq!(steps.len(), history.len());
        let mut count = 0;
        for (step, of_history) in steps.iter().zip(&history) {
            let start = time(step, "ts");
            let end = start + SignedDuration::from_mins(minutes) - SignedDuration::from_secs(1);
            let sweeps = within(&images[3..], start, end);
            let expected = added_up(&sweeps, &[port], false).delta(0, Counter::RcvBytes);
            assert_eq!(step["rcv_bytes"], json!(expected));
            assert_eq!(of_history["rcv_bytes"], json!(expected));
            assert_eq!(of_history["ts"], step["ts"]);
            count += sweeps.len();
        }
        assert_eq!(count, images.len() - 3);
    }
}

/// Changes a byte in the first row group of each file of one day.
fn damage(day: &Path) {
    for file in std::fs::read_dir(day).unwrap() {
        let path = file.unwrap().path();
        let mut bytes = std::fs::read(&path).unwrap();
        let end = bytes.len() - 8;
        let footer = end - u32::from_le_bytes(bytes[end..end + 4].try_into().unwrap()) as usize;
        bytes[4..footer].fill(1);
        std::fs::write(path, bytes).unwrap();
    }
}

#[test]
fn another_resolution_stands_in_for_a_damaged_file_and_what_none_has_is_said() {
    let (_, images, dir) = recorded(6, 90);
    maintain(dir.path(), None, &["1m"], end_of(&images));
    damage(
        &dir.path()
            .join("rollups/fabric=default/resolution=60/date=2026-03-01"),
    );
    let span = "since=2026-03-01T00:00Z";
    assert_eq!(check(&store(&dir), &images, span).len(), images.len());
    let said = || notes(&ask(&store(&dir), &format!("pa/traffic {span}")).unwrap());
    assert!(said().contains("were passed over") && !said().contains("are missing"));

    damage(&dir.path().join("samples/fabric=default/date=2026-03-01"));
    let left = check(&store(&dir), &images, span).len();
    let missing = format!("the counts of {} sweeps are missing", images.len() - left);
    assert!(said().contains(&missing), "{}", said());
}

#[test]
fn several_fabrics_are_ranked_as_one() {
    let (_, _, dir) = recorded(1, 20);
    record(dir.path(), "west", &World::new(2).sweeps(20));
    let both = Source::every_fabric(dir.path()).unwrap();
    let focus = "pa/focus select=xmit_bytes since=2026-03-01T00:00Z";
    let all = rows(&ask(&both, focus).unwrap());
    let value = |row: &Value| row["value"].as_i64().max(row["peer_value"].as_i64());
    assert!(all.is_sorted_by(|a, b| value(a) >= value(b)));
    for fabric in ["default", "west"] {
        let alone = Source::store(dir.path(), Some(fabric)).unwrap();
        let own = all.iter().filter(|row| row["fabric"] == fabric).cloned();
        assert_eq!(Vec::from_iter(own), rows(&ask(&alone, focus).unwrap()));
    }
    let page = ask(&both, &format!("{focus} start=3 limit=5 hosts=cn[0-6]")).unwrap();
    assert_eq!(page.num_rows(), 5);
    assert_eq!(
        notes(&page)
            .matches("no adapter's name begins with cn6")
            .count(),
        1
    );
}

#[test]
fn a_rate_is_over_the_time_that_was_read_and_time_without_a_link_is_idle() {
    let mut world = World::new(7);
    world.recables = false;
    world.loses_replies = false;
    let mut images = world.sweeps(40);
    // The first sweep took a minute to reach its first port.
    images[0].info.started -= SignedDuration::from_mins(1);
    images[0].info.period_us = 61_000_000;
    let dir = TempDir::new().unwrap();
    record(dir.path(), "default", &images);
    let read = images[39]
        .info
        .started
        .duration_since(images[0].info.started);
    let read = read.as_secs_f64() - 60.0;
    let seconds = |by: &str| {
        let words = format!("pa/traffic by={by} since=2026-03-01T00:00Z");
        let of = |row: &Value| {
            let [bytes, rate] = ["xmit_bytes", "xmit_bytes_per_second"].map(|of| row[of].as_f64());
            Some((bytes? / rate?).round())
        };
        Vec::from_iter(
            rows(&ask(&store(&dir), &words).unwrap())
                .iter()
                .filter_map(of),
        )
    };
    assert_eq!(seconds("switch"), [read; 2]);
    assert!(seconds("host").iter().all(|&seconds| seconds >= read - 1.0));
}
