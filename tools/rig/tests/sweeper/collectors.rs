//! Collectors with a period of their own, beside the counter sweep.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use agent::engine::Failure;
use agent::sweep::{Answer, Collector, Question, Service, Visit};
use agent::{Nanos, SECOND};
use mad_codec::header::method;
use mad_codec::{Mad, pma};
use sim::{Fault, Silence};

use crate::common::{HOST, LARGE, all_ok, guid, warm};

const PERIOD: Nanos = 20 * SECOND;
const CLASS_PORT_INFO: u16 = 0x01;
/// No device knows this attribute.
const UNKNOWN: u16 = 0x7777;

#[derive(Default)]
struct Log {
    /// By device.
    visits: BTreeMap<u32, Vec<Nanos>>,
    answers: usize,
    refusals: usize,
    silences: usize,
}

/// Asks each device something that it knows, and then something that it does not.
struct TwoQuestions(Rc<RefCell<Log>>);

impl Collector for TwoQuestions {
    fn period(&self) -> Nanos {
        PERIOD
    }

    fn begin(&mut self, visit: &Visit, now: Nanos) -> Option<Question> {
        self.0
            .borrow_mut()
            .visits
            .entry(visit.device)
            .or_default()
            .push(now);
        Some(CLASS_PORT_INFO.into())
    }

    fn service(&self, _: Question) -> Service {
        Service::Pma
    }

    fn encode(&self, _: &Visit, question: Question, mad: &mut Mad) {
        pma::encode_request(mad, method::GET, question as u16, 0);
    }

    fn ended(
        &mut self,
        _: &Visit,
        question: Question,
        outcome: Result<Answer<'_>, Failure>,
        _: Nanos,
    ) -> Option<Question> {
        let mut log = self.0.borrow_mut();
        match outcome {
            Ok(_) => log.answers += 1,
            Err(Failure::Refused(_)) => log.refusals += 1,
            Err(Failure::Silence) => log.silences += 1,
        }
        (question == Question::from(CLASS_PORT_INFO)).then_some(UNKNOWN.into())
    }
}

#[test]
fn every_device_is_visited_once_a_period_and_the_visits_are_spread_evenly() {
    let mut bench = warm(LARGE);
    let usual = bench.sweep();
    let devices = usual.topology.nodes().len();
    let log = Rc::new(RefCell::new(Log::default()));
    bench
        .sweeper
        .add_collector(Box::new(TwoQuestions(log.clone())));
    for _ in 0..45 {
        let image = bench.sweep();
        assert!(all_ok(&image));
        assert!(image.info.duration_us < usual.info.duration_us * 3 / 2);
    }

    let log = log.borrow();
    assert_eq!(log.visits.len(), devices);
    for times in log.visits.values() {
        assert!(
            (times[1] - times[0]).abs_diff(PERIOD) < SECOND / 10,
            "{times:?}"
        );
    }
    let first_visits: Vec<Nanos> = log.visits.values().map(|times| times[0]).collect();
    let start = first_visits.iter().min().unwrap();
    for second in 0..PERIOD / SECOND {
        let visits = first_visits
            .iter()
            .filter(|&time| (time - start) / SECOND == second)
            .count();
        assert!(
            visits.abs_diff(devices / 20) <= 2,
            "{visits} in second {second}"
        );
    }
    let visits: usize = log.visits.values().map(Vec::len).sum();
    assert!(visits - log.answers <= 1 && visits - log.refusals <= 1);
    assert_eq!(log.silences, 0);
}

/// Sends MADs with no class, which no device answers.
struct Unanswered(Rc<RefCell<Log>>);

impl Collector for Unanswered {
    fn period(&self) -> Nanos {
        SECOND
    }

    fn begin(&mut self, _: &Visit, _: Nanos) -> Option<Question> {
        Some(0)
    }

    fn service(&self, _: Question) -> Service {
        Service::Pma
    }

    fn encode(&self, _: &Visit, _: Question, _: &mut Mad) {}

    fn ended(
        &mut self,
        _: &Visit,
        _: Question,
        outcome: Result<Answer<'_>, Failure>,
        _: Nanos,
    ) -> Option<Question> {
        assert_eq!(outcome.err(), Some(Failure::Silence));
        self.0.borrow_mut().silences += 1;
        Some(0)
    }
}

#[test]
fn a_sweep_does_not_wait_for_a_collector_that_gets_no_answers() {
    let mut bench = warm(LARGE);
    let usual = bench.sweep().info.duration_us;
    let log = Rc::new(RefCell::new(Log::default()));
    bench
        .sweeper
        .add_collector(Box::new(Unanswered(log.clone())));
    for _ in 0..10 {
        let image = bench.sweep();
        assert!(all_ok(&image));
        assert!(image.info.duration_us < usual * 3 / 2);
    }
    assert!(log.borrow().silences > 100);
}

#[test]
fn a_device_that_the_sweep_finds_silent_is_not_visited() {
    let mut bench = warm(LARGE);
    let node = guid(&bench, HOST);
    bench.apply(Fault::Silent {
        node,
        scope: Silence::All,
    });
    let devices = bench.sweeps(2).topology.nodes().len();
    let log = Rc::new(RefCell::new(Log::default()));
    bench
        .sweeper
        .add_collector(Box::new(TwoQuestions(log.clone())));
    bench.sweeps(25);
    assert_eq!(log.borrow().visits.len(), devices - 1);
    assert_eq!(log.borrow().silences, 0);
}
