use mad_codec::Counter::*;
use mad_codec::Guid;

use super::*;
use crate::{Node, Port};

const SECOND: i64 = 1_000_000;

/// Ports of one node, at 4xHDR with 4-byte words.
fn topology(numbers: &[u8]) -> Arc<Topology> {
    let port = |&number: &u8| Port {
        number,
        word_bytes: 4,
        rate: "4xHDR".parse().ok(),
        ..Port::default()
    };
    Arc::new(
        Topology::new(
            vec![Node {
                guid: Guid(7),
                ..Node::default()
            }],
            numbers.iter().map(port).collect(),
        )
        .0,
    )
}

/// Every row reads `values`.
fn readings(rows: usize, at_us: i64, values: &[(Counter, u64)]) -> Readings {
    let known = values.iter().map(|value| value.0).collect();
    let mut readings = Readings::new(rows, Clock::default());
    readings.ports.fill(Reading {
        at_us,
        known,
        status: Status::Ok,
        ..Reading::default()
    });
    for &(counter, value) in values {
        readings.columns[counter.index()] = vec![value; rows];
    }
    readings
}

/// One port, read each second.
struct One {
    ledger: Ledger,
    topology: Arc<Topology>,
    now_us: i64,
}

impl One {
    fn after(values: &[(Counter, u64)]) -> One {
        let mut one = One {
            ledger: Ledger::default(),
            topology: topology(&[1]),
            now_us: 0,
        };
        let first = one.read(values);
        assert!(
            first
                .deltas
                .iter()
                .chain([&first.interval_us])
                .all(|column| column.iter().eq([None]))
        );
        one
    }

    fn read_with(
        &mut self,
        values: &[(Counter, u64)],
        edit: impl FnOnce(&mut Readings),
    ) -> Samples {
        self.now_us += SECOND;
        let mut readings = readings(1, self.now_us, values);
        edit(&mut readings);
        self.ledger.advance(&self.topology, &readings).0
    }

    fn read(&mut self, values: &[(Counter, u64)]) -> Samples {
        self.read_with(values, |_| ())
    }

    fn miss(&mut self, status: Status) -> Samples {
        self.read_with(&[], |readings| readings.discard(0, status))
    }

    fn expect_clear(&mut self, counter: Counter) {
        let key = self.topology.keys()[0];
        let counters = CounterSet::of(&[counter]);
        self.ledger.expect(&[Restart {
            key,
            counters,
            unknown: CounterSet::NONE,
            unexpected: false,
        }]);
    }
}

/// A counter's delta, whether it started again, and whether anything did so unexpectedly.
fn seen(samples: &Samples, counter: Counter) -> (Option<i64>, bool, bool) {
    let cleared = CounterSet(samples.cleared.value(0) as u64).contains(counter);
    (
        samples.delta(0, counter),
        cleared,
        samples.unexpected_clear.value(0),
    )
}

#[test]
fn a_missed_reading_lengthens_the_next_interval() {
    let mut port = One::after(&[(XmitBytes, 100), (RcvErrors, 1)]);
    assert_eq!(port.miss(Status::NoResponse).delta(0, XmitBytes), None);
    let samples = port.read(&[(XmitBytes, 130), (RcvErrors, 1)]);
    assert_eq!(
        [XmitBytes, RcvErrors, XmitWait].map(|counter| samples.delta(0, counter)),
        [Some(120), Some(0), None]
    );
    assert_eq!(samples.interval_us.value(0), 2 * SECOND);
}

#[test]
fn a_fall_is_an_unexpected_clear_unless_the_link_came_up() {
    let mut port = One::after(&[(RcvErrors, 9), (SymbolErrors, 9), (LinkDowned, 0)]);
    assert_eq!(
        seen(
            &port.read(&[(RcvErrors, 5), (SymbolErrors, 9), (LinkDowned, 0)]),
            RcvErrors
        ),
        (Some(5), true, true)
    );
    assert_eq!(
        seen(
            &port.read(&[(RcvErrors, 2), (SymbolErrors, 9), (LinkDowned, 1)]),
            RcvErrors
        ),
        (Some(2), true, false)
    );
    assert_eq!(
        seen(
            &port.read(&[(RcvErrors, 2), (SymbolErrors, 1), (LinkDowned, 2)]),
            SymbolErrors
        ),
        (Some(1), true, true)
    );
}

#[test]
fn our_own_clear_counts_even_if_the_counter_has_passed_its_old_value() {
    let mut port = One::after(&[(RcvErrors, 10), (XmitWait, 10)]);
    port.expect_clear(RcvErrors);
    port.expect_clear(XmitWait);
    port.miss(Status::NoResponse);
    assert_eq!(
        seen(&port.read(&[(RcvErrors, 15)]), RcvErrors),
        (Some(15), true, false)
    );
    // It waits for the reading that has the counter.
    let samples = port.read(&[(RcvErrors, 16), (XmitWait, 12)]);
    assert_eq!(
        [seen(&samples, RcvErrors), seen(&samples, XmitWait)],
        [(Some(1), false, false), (Some(12), true, false)]
    );
}

#[test]
fn a_saturated_counter_gives_a_lower_bound_and_then_nothing() {
    let mut port = One::after(&[(SymbolErrors, 0xfff0)]);
    let full = |readings: &mut Readings| readings.ports[0].saturated = readings.ports[0].known;
    assert_eq!(
        port.read_with(&[(SymbolErrors, 0xffff)], full)
            .delta(0, SymbolErrors),
        Some(15)
    );
    let stuck = port.read_with(&[(SymbolErrors, 0xffff)], full);
    assert_eq!(
        (stuck.delta(0, SymbolErrors), stuck.saturated.value(0)),
        (None, 1 << SymbolErrors.index())
    );
}

#[test]
fn gains_that_cannot_be_told_are_null() {
    let mut rebooted = One::after(&[(XmitBytes, 900), (RcvBytes, 900), (RcvErrors, 1)]);
    rebooted.miss(Status::Down);
    assert_eq!(
        seen(
            &rebooted.read(&[(XmitBytes, 5), (RcvBytes, 5), (RcvErrors, 3)]),
            RcvErrors
        ),
        (None, true, false)
    );

    let mut set = One::after(&[(XmitBytes, 1 << 50)]);
    assert_eq!(
        seen(&set.read(&[(XmitBytes, 1 << 49)]), XmitBytes),
        (None, true, true)
    );
    assert_eq!(
        seen(&set.read(&[(XmitBytes, u64::MAX - 9)]), XmitBytes),
        (None, true, false)
    );
    assert_eq!(
        set.read(&[(XmitBytes, u64::MAX - 7)]).delta(0, XmitBytes),
        Some(8)
    );

    let mut other_field = One::after(&[(XmitPackets, 5)]);
    let narrow = |readings: &mut Readings| readings.ports[0].narrow = readings.ports[0].known;
    assert_eq!(
        seen(
            &other_field.read_with(&[(XmitPackets, 900)], narrow),
            XmitPackets
        ),
        (None, true, false)
    );
}

#[test]
fn a_void_baseline_makes_a_fall_unknown_and_no_clear() {
    let mut port = One::after(&[(XmitBytes, 900), (RcvErrors, 7)]);
    port.ledger
        .expect(&[Restart::void(port.topology.keys()[0])]);
    port.miss(Status::Skipped);
    let samples = port.read(&[(XmitBytes, 5), (RcvErrors, 9)]);
    assert_eq!(
        [seen(&samples, XmitBytes), seen(&samples, RcvErrors)],
        [(None, true, false); 2]
    );
    assert_eq!(
        seen(&port.read(&[(XmitBytes, 6), (RcvErrors, 9)]), XmitBytes),
        (Some(4), false, false)
    );
}

#[test]
fn a_port_keeps_its_baseline_when_rows_move_and_while_it_is_away() {
    let mut ledger = Ledger::default();
    let mut sweep = |numbers: &[u8], at: i64| {
        let readings = readings(numbers.len(), at * SECOND, &[(XmitPackets, at as u64 * 10)]);
        ledger
            .advance(&topology(numbers), &readings)
            .0
            .column(XmitPackets)
            .iter()
            .collect::<Vec<_>>()
    };
    sweep(&[2, 3], 1);
    assert_eq!(sweep(&[1, 2], 2), [None, Some(10)]);
    assert_eq!(sweep(&[1, 2, 3], 3), [Some(10), Some(10), Some(20)]);
}

#[test]
fn a_lane_is_cleared_with_its_port() {
    let mut port = One::after(&[(XmitWait, 10)]);
    let lane = |value: u64| {
        move |all: &mut Readings| {
            all.vls = vec![(3, readings(1, all.ports[0].at_us, &[(XmitWait, value)]))]
        }
    };
    port.read_with(&[(XmitWait, 10)], lane(4));
    port.expect_clear(XmitWait);
    assert_eq!(
        seen(
            &port.read_with(&[(XmitWait, 20)], lane(6)).vls[0].1,
            XmitWait
        ),
        (Some(6), true, false)
    );
}

#[test]
fn only_an_interval_across_runs_goes_by_the_wall_clock() {
    let clock = |run, seconds: i64| {
        move |all: &mut Readings| {
            all.clock = Clock {
                run,
                wall_offset_us: seconds * SECOND,
            }
        }
    };
    let mut port = One::after(&[(XmitPackets, 1)]);
    port.read_with(&[(XmitPackets, 2)], clock(1, 100));
    assert_eq!(
        port.read_with(&[(XmitPackets, 3)], clock(1, 500))
            .interval_us
            .value(0),
        SECOND
    );
    port.ledger = Ledger::resume(port.ledger.baselines().collect::<Vec<_>>());
    assert_eq!(
        port.read_with(&[(XmitPackets, 4)], clock(2, 560))
            .interval_us
            .value(0),
        61 * SECOND
    );
    let set_back = port.read_with(&[(XmitPackets, 9)], clock(3, 0));
    assert_eq!(
        (
            set_back.interval_us.iter().next(),
            set_back.delta(0, XmitPackets)
        ),
        (Some(None), Some(5))
    );
}

#[test]
fn deltas_add_up_through_silence_and_partial_readings() {
    let mut random = fastrand::Rng::with_seed(1);
    let topology = topology(&[1, 2, 3]);
    let counters = [XmitBytes, XmitWait, RcvErrors];
    let mut ledger = Ledger::default();
    let mut truth = [0; 3];
    let mut sums = [[0; 3]; 3];
    for sweep in 0..=500 {
        let mut readings = readings(
            3,
            sweep * SECOND,
            &[0, 1, 2].map(|at| (counters[at], truth[at])),
        );
        for row in (0..3).filter(|_| sweep % 500 != 0) {
            match random.u8(..6) {
                0 => readings.discard(row, Status::ALL[random.usize(1..4)]),
                1 => readings.ports[row].known = CounterSet::of(&counters[..random.usize(1..3)]),
                _ => {}
            }
            // What is not known means nothing.
            let unknown = (CounterSet::of(&counters) & !readings.ports[row].known).iter();
            for counter in unknown {
                readings.columns[counter.index()][row] = random.u64(..1000);
            }
        }
        let (samples, restarts) = ledger.advance(&topology, &readings);
        assert_eq!(restarts, []);
        for (sums, counter) in sums.iter_mut().zip(counters) {
            for (sum, delta) in sums.iter_mut().zip(samples.column(counter).values()) {
                *sum += *delta as u64;
            }
        }
        for value in truth.iter_mut().filter(|_| sweep < 500) {
            *value += random.u64(..3);
        }
    }
    assert_eq!(sums, [[4 * truth[0]; 3], [truth[1]; 3], [truth[2]; 3]]);
}
