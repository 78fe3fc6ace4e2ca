//! Frames both ways, and what the primary keeps of them.

use std::io::{Read, Write};

use flate2::Compression;
use mad_codec::link::PortState;
use mad_codec::smp::SmState;
use mad_codec::{Counter, CounterSet, Guid, Lid, NodeType};
use model::{
    Clock, Group, Groups, Ledger, Node, Port, RawSweep, Reading, Readings, Scoring, Status,
    SubnetManager, SweepInfo, Topology, VirtualFabric,
};

use super::*;

fn topology(ports: u32) -> Arc<Topology> {
    let node = |at: u32| Node {
        guid: Guid(u64::MAX - 10_000 + u64::from(at)),
        system_guid: Guid(at.into()),
        kind: [NodeType::Adapter, NodeType::Switch][at as usize % 2],
        name: format!("nœud \"{at}\"\n"),
        port_count: 40,
        vendor_id: 0x2c9,
        device_id: 4123,
    };
    let port = |at: u32| Port {
        node: at / 2,
        number: at as u8 % 2 + 1,
        port_guid: Guid(at.into()),
        lid: (at != 3).then_some(Lid(at / 2 + 1)),
        lmc: 1,
        state: PortState::Active,
        rate: "2xHDR".parse().ok(),
        best_rate: "4xNDR".parse().ok().filter(|_| at != 1),
        best_rate_seen: at == 2,
        mtu: Some(4096),
        peer: (at != 2).then_some(ports - 1 - at),
        is_host: at % 4 < 2,
        is_unresolved: at % 3 == 1,
        word_bytes: 4,
        tick_bytes: (at != 0).then_some(8),
    };
    let (topology, _) = Topology::new(
        (0..ports / 2).map(node).collect(),
        (0..ports).map(port).collect(),
    );
    Arc::new(topology)
}

fn groups(topology: &Topology) -> Arc<Groups> {
    let group = |name: &str, step: usize| Group {
        name: name.to_owned(),
        members: (0..topology.len()).step_by(step).collect(),
    };
    let masks = (0..topology.len() as u32).map(|row| if row % 5 == 0 { row + 1 } else { 0 });
    let vfs = [("two", 2, None), ("five", 5, Some(masks.collect()))];
    let vfs = vfs.map(|(name, step, vl_masks)| VirtualFabric {
        group: group(name, step),
        pkey: 7,
        vl_masks,
    });
    Arc::new(Groups::standard(topology).with(vec![group("rack", 3)], vfs.into()))
}

/// Every port but the last has `errors`, and traffic.
fn swept(topology: &Arc<Topology>, (run, id, second): (i64, u64, i64), errors: u64) -> Frame {
    let mut readings = Readings::new(
        topology.len(),
        Clock {
            run,
            wall_offset_us: -5,
        },
    );
    let known = CounterSet::of(&[Counter::RcvErrors, Counter::XmitBytes, Counter::LinkDowned]);
    readings.provide(known);
    for row in 0..topology.len() - 1 {
        let narrow = CounterSet::of(&[Counter::LinkDowned]);
        let at_us = second * 1_000_000;
        readings.ports[row] = Reading {
            at_us,
            known,
            narrow,
            saturated: narrow,
            status: Status::Ok,
            gauges: [Some(4); _],
            clear_failed: true,
            widths: model::Widths::Both,
        };
        readings.columns[Counter::RcvErrors.index()][row] = errors;
        readings.columns[Counter::XmitBytes.index()][row] = u64::MAX - row as u64;
    }
    readings.vls = vec![(15, readings.clone())];
    let pair = model::Pair {
        narrow: 1,
        wide: errors,
        wide_moved: true,
    };
    readings.pairs = (0..topology.len() - 1)
        .map(|row| ((row, Counter::RcvErrors), pair))
        .collect();
    let name = "sm".to_owned();
    let state = Some(SmState::Master);
    let manager = SubnetManager {
        guid: Guid(9),
        lid: Some(Lid(1)),
        port: 1,
        name,
        priority: Some(3),
        state,
    };
    let started = Timestamp::from_second(second).unwrap();
    let info = SweepInfo {
        id,
        epoch: 2,
        started,
        period_us: 7,
        managers: vec![manager],
        ..SweepInfo::default()
    };
    let sweep = RawSweep {
        info,
        topology: Arc::clone(topology),
        scoring: Scoring::omni_path(),
        readings: readings.into(),
        restarts: Vec::new(),
    };
    Frame::new(sweep, groups(topology))
}

/// Of a run, with an id, begun at a second.
pub(crate) fn frame(when: (i64, u64, i64)) -> Frame {
    swept(&topology(6), when, 0)
}

/// Sweeps from 1 on, in which the first port's `rcv_errors` has these values.
pub(crate) fn sweeps(errors: &[u64]) -> Vec<LiveImage> {
    let topology = topology(6);
    let mut ledger = Ledger::default();
    let image = |(id, &errors)| swept(&topology, (1, id, id as i64), errors).image(&mut ledger);
    (1..).zip(errors).map(image).collect()
}

fn unzipped(frame: &Frame) -> Vec<u8> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(&frame.encode(None)[..])
        .read_to_end(&mut plain)
        .unwrap();
    plain
}

fn decoded(plain: &[u8]) -> Result<Frame, Fault> {
    let mut zipped = flate2::write::GzEncoder::new(Vec::new(), Compression::none());
    zipped.write_all(plain).unwrap();
    Frame::decode(&zipped.finish().unwrap(), None)
}

#[test]
fn a_frame_of_several_sections_arrives_as_it_left() {
    let mut sent = swept(&topology(8200), (1, 2, 3), 4);
    sent.sweep.restarts = sweeps(&[2, 1])[1].restarts.clone();
    let came = Frame::decode(&sent.encode(None), None).unwrap();
    assert!(came.sweep.topology == sent.sweep.topology && !came.sweep.restarts.is_empty());
    assert_eq!(
        (&came.sweep.info, came.sweep.scoring, &came.sweep.restarts),
        (&sent.sweep.info, sent.sweep.scoring, &sent.sweep.restarts)
    );
    assert!(format!("{:?}", came.sweep.readings) == format!("{:?}", sent.sweep.readings));

    assert!(came.groups == sent.groups);
    let bare = sent.encode(Some(came.topology_since));
    assert!(Arc::ptr_eq(
        &Frame::decode(&bare, Some(&came)).unwrap().sweep.topology,
        &came.sweep.topology
    ));
    assert!(Frame::decode(&bare, Some(&frame((1, 1, 1)))).is_err());
}

#[test]
fn another_format_is_refused() {
    let mut plain = unzipped(&frame((1, 1, 1)));
    plain[0] = b'1';
    assert!(
        matches!(decoded(&plain), Err(Fault::Refused(reason)) if reason.contains("format 1 to standbys"))
    );
}

#[test]
fn damage_is_an_error_or_else_harmless() {
    let sound = frame((1, 1, 1));
    let mut random = fastrand::Rng::with_seed(8);
    let zipped = sound.encode(None);
    let plain = unzipped(&sound);
    let mut refused = 0;
    for length in (0..plain.len()).step_by(97) {
        assert!(decoded(&plain[..length]).is_err());
        assert!(Frame::decode(&zipped[..length % zipped.len()], None).is_err());
    }
    for _ in 0..5000 {
        let mut bytes = plain.clone();
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..plain.len())] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
        }
        let mut ledger = Ledger::default();
        sound.image(&mut ledger);
        match decoded(&bytes) {
            Ok(frame) => _ = analyzers::query::group_stats_table(&frame.image(&mut ledger)),
            Err(_) => refused += 1,
        }
    }
    assert!((500..4900).contains(&refused), "{refused}");
}

#[test]
fn sweeps_are_kept_only_for_a_standby_and_a_gap_carries_its_clears() {
    let replica = Replica::new(&LiveSettings::default());
    let images = sweeps(&[10, 20, 5, 25, 45, 50]);
    let next =
        |after: usize, skip: bool| match replica.next(Some(images[after - 1].info.started), skip) {
            Next::Frame(frame) => format!(
                "{} with {} clears",
                frame.sweep.info.id,
                frame.sweep.restarts.len()
            ),
            Next::Nothing => "nothing".to_owned(),
            Next::Gap => "gap".to_owned(),
        };
    for image in &images[..4] {
        replica.push(image);
    }
    assert_eq!(
        [next(2, false), next(2, true), next(4, true)],
        ["gap", "4 with 5 clears", "nothing"]
    );
    for image in &images[4..] {
        replica.push(image);
    }
    assert_eq!(
        [next(3, true), next(4, false)],
        ["4 with 0 clears", "5 with 0 clears"]
    );
}

#[test]
fn only_the_fabrics_own_history_is_served_or_written() {
    let verdicts = [
        ("samples/fabric=a/date=2026-01-01/1-2.parquet", true),
        (
            "rollups/fabric=a/resolution=60/date=2026-01-01/1-2.parquet",
            true,
        ),
        ("_state/fabric=a/checkpoint-2", true),
        ("samples/fabric=b/date=2026-01-01/1-2.parquet", false),
        ("_state/fabric=a/totals", false),
        ("samples/fabric=a/../../x.parquet", false),
        ("/fabric=a/date=2026-01-01/1-2.parquet", false),
        ("", false),
    ];
    for (path, expected) in verdicts {
        assert_eq!(history::is_history(path, "a"), expected, "{path}");
    }
}
