use mad_codec::Counter::*;
use mad_codec::pma::attribute::*;
use mad_codec::smp::{NodeInfo, attribute::NODE_INFO};
use madsweep_sim::DropCause;

use super::*;

#[test]
fn both_ends_of_a_link_agree_through_changes() {
    let mut bench = Bench::new(
        "fault = [
            { kind = 'flap', node = 'leaf-01-00', port = 3, down = '1s', up = '2s' },
            { kind = 'retrain', node = 'leaf-00-00', port = 4, rate = '1xQDR', at = '2s' },
            { kind = 'traffic', node = 'leaf-00-00', port = 2, level = 1, at = '3s' },
        ]",
    );
    let mut before = 0;
    for (seconds, ends) in [(0.5, 94), (2.5, 96), (3.2, 94), (1001.0, 96)] {
        assert_eq!(bench.at(seconds).check_both_ends(), ends);
        let sent = bench.read(LEAF, 4, Block::Extended, XmitBytes);
        assert!(std::mem::replace(&mut before, sent) < sent);
    }
}

#[test]
fn each_generation_offers_its_own_counters() {
    for (generation, capabilities, extended, details) in [
        ("basic", [0x01, 0, 0, 0, 0, 0x12], 0x0c, 0x0c),
        ("no-ietf", [0x15, 0, 0, 0, 0, 0x12], 0, 0x0c),
        ("extended", [0x13, 0, 0, 0, 0, 0x12], 0, 0),
        ("extended-errors", [0x93, 0, 0, 0, 0, 0x52], 0, 0),
    ] {
        let mut bench = Bench::new(&format!("[[devices]]\ngeneration = '{generation}'"));
        assert_eq!(
            bench.pma(LEAF, CLASS_PORT_INFO, 0).unwrap()[66..72],
            capabilities
        );
        assert_eq!(
            status(&bench.pma(LEAF, COUNTERS_EXTENDED, 1).unwrap()),
            extended
        );
        assert_eq!(
            status(&bench.pma(LEAF, XMIT_DISCARD_DETAILS, 1).unwrap()),
            details
        );
        let is_junk = bench.read(LEAF, 1, Block::Basic, XmitWait) != 0;
        assert_eq!(is_junk, generation == "basic");
    }
    let mut mute = Bench::new("[[devices]]\ngeneration = 'basic'\nlacking = 'timeout'");
    assert_eq!(mute.pma(LEAF, COUNTERS_EXTENDED, 1), None);
}

#[test]
fn a_narrow_counter_stops_at_all_ones_until_it_is_cleared() {
    let mut bench = Bench::new(
        "fault = [{ kind = 'counter-rate', node = 'leaf-00-00', port = 2, counter = 'symbol_errors', per_second = 1000 }]",
    );
    assert_eq!(
        bench.at(100.0).read(LEAF, 2, Block::Basic, SymbolErrors),
        0xffff
    );
    assert_eq!(bench.read(LEAF, 2, Block::Extended, SymbolErrors), 100_000);
    let sent = bench.read(LEAF, 2, Block::Extended, XmitBytes);
    let mut clear = [0; 256];
    Block::Basic.encode_clear(&mut clear, 2, CounterSet::of(&[SymbolErrors]));
    bench.ask(Address::gsi(LEAF, 0), &clear).unwrap();
    assert_eq!(bench.read(LEAF, 2, Block::Extended, XmitBytes), sent);
    assert_eq!(
        bench.at(102.0).read(LEAF, 2, Block::Basic, SymbolErrors),
        2000
    );
    assert_eq!(bench.fabric.stats().sets(), 1);
}

#[test]
fn a_switch_sums_its_ports_and_refuses_those_that_it_lacks() {
    let mut bench = Bench::new("");
    let sum: u64 = (1..=4)
        .map(|port| bench.read(LEAF, port, Block::Extended, RcvPackets))
        .sum();
    assert_eq!(bench.read(LEAF, 255, Block::Extended, RcvPackets), sum);
    for (lid, port) in [(LEAF, 0), (LEAF, 5), (Lid(2), 2), (Lid(2), 255)] {
        assert_eq!(status(&bench.pma(lid, COUNTERS, port).unwrap()), 0x1c);
    }
}

#[test]
fn a_directed_route_passes_only_through_switches() {
    let mut bench = Bench::new("");
    let core = NodeInfo::decode(&bench.smp(via(&[1, 4, 3]), NODE_INFO, 0).unwrap()).unwrap();
    assert_eq!(
        (core.guid, core.local_port, core.ports),
        (bench.guid("core-01-00"), 1, 4)
    );
    assert_eq!(bench.name(via(&[])).unwrap(), "cn00001 mlx5_0");
    for ports in [&[1, 2, 1][..], &[2], &[1, 5], &[1, 0]] {
        assert_eq!(bench.name(via(ports)), None, "{ports:?}");
    }
}

#[test]
fn a_protected_subnet_answers_only_smps_with_its_key() {
    let mut bench = Bench::new("subnet.m_key = 0xabc");
    let mut mad = [0; 256];
    assert_eq!(bench.name(Route::Lid(LEAF)), None);
    assert_eq!(bench.fabric.stats().drops[&DropCause::MKey], 1);
    smp::encode_get(&mut mad, &Route::Lid(LEAF), NODE_INFO, 0, 0xabc);
    assert!(
        bench.ask(Address::smi(LEAF, 0), &mad).is_some() && bench.pma(LEAF, COUNTERS, 1).is_some()
    );
}

#[test]
fn damaged_requests_are_answered_or_dropped_once_each() {
    let mut bench = Bench::new("timing = {}");
    let mut random = fastrand::Rng::with_seed(1);
    let mut answered = 0;
    for _ in 0..20_000 {
        let mut mad = [0; 256];
        let lid = Lid(random.u32(..40));
        let to = if random.bool() {
            mad = get(random.u16(..0x20), random.u8(..6));
            Address::gsi(lid, 0)
        } else {
            let route = if random.bool() {
                Route::Lid(lid)
            } else {
                via(&[1, random.u8(..6)])
            };
            smp::encode_get(&mut mad, &route, random.u16(0x10..0x21), random.u32(..6), 0);
            random.fill(&mut mad[smp::DATA]);
            Address::smi(route.lid(), 0)
        };
        mad[3] = random.u8(1..=2);
        mad[random.usize(..64)] = random.u8(..);
        answered += u64::from(bench.ask(to, &mad).is_some());
    }
    assert!(answered > 1000);
    assert_eq!(
        answered + bench.fabric.stats().drops.values().sum::<u64>(),
        20_000
    );
}
