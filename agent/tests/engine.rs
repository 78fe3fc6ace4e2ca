//! The engine against a network that loses, delays, repeats and reorders.

use std::collections::{BTreeMap, HashMap};

use mad_codec::header::{Header, Status, class, method};
use mad_codec::{Lid, Mad};
use madsweep_agent::engine::{Engine, Failure, Limits, QueuePair, SilenceRule};
use madsweep_agent::transport::{Frame, LocalPort, Outbox};
use madsweep_agent::{MILLISECOND, Nanos, SECOND};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Copy, Debug, Default)]
struct Weather {
    loss: f64,
    late: f64,
    repeat: f64,
    busy: f64,
    wrong: f64,
    /// Every so many-th device is dead.
    dead_every: Option<u32>,
}

struct Run {
    engine: Engine<usize>,
    random: fastrand::Rng,
    now: Nanos,
    wire: BTreeMap<(Nanos, u64), (Lid, Mad)>,
    sent: u64,
    outcomes: HashMap<usize, Result<(), Failure>>,
    submitted: usize,
    smallest_window: usize,
}

fn queue_pair(device: u32) -> QueuePair {
    if device.is_multiple_of(5) {
        QueuePair::Smp
    } else {
        QueuePair::General
    }
}

impl Run {
    fn new(limits: Limits, seed: u64) -> Run {
        Run {
            engine: Engine::new(limits, LocalPort::default()),
            random: fastrand::Rng::with_seed(seed),
            now: SECOND,
            wire: BTreeMap::new(),
            sent: 0,
            outcomes: HashMap::new(),
            submitted: 0,
            smallest_window: usize::MAX,
        }
    }

    /// Sends `each` requests to each of `devices`, and runs until all have ended.
    fn round(&mut self, devices: impl Iterator<Item = u32>, each: u8, weather: Weather) {
        let mut device_of = HashMap::new();
        for device in devices {
            let target = self.engine.add_target(queue_pair(device), Lid(device));
            let mut left = each;
            while left > 0 {
                let more = self.random.u8(..left.min(3));
                let tentative = self.random.u8(..8) == 0;
                let silence_rule = if tentative {
                    SilenceRule::Tentative { attempts: 4 }
                } else {
                    SilenceRule::Normal
                };
                self.engine
                    .submit_run(target, self.submitted, more, silence_rule);
                device_of.extend((0..=more).map(|nth| (self.submitted + usize::from(nth), device)));
                (self.submitted, left) = (self.submitted + usize::from(more) + 1, left - more - 1);
            }
        }
        let limits = *self.engine.limits();
        let mut outbox = Outbox::new(1);
        while self.engine.unfinished(QueuePair::General) + self.engine.unfinished(QueuePair::Smp)
            > 0
        {
            self.engine.transmit(self.now, &mut outbox, |token, mad| {
                let class = if queue_pair(device_of[token]) == QueuePair::Smp {
                    class::SMP_LID_ROUTED
                } else {
                    class::PMA
                };
                Header::request(class, method::GET, 0x12, *token as u32).encode(mad);
            });
            assert!(self.engine.outstanding(QueuePair::General) <= limits.window);
            assert!(self.engine.outstanding(QueuePair::Smp) <= limits.smp_window);
            self.smallest_window = self.smallest_window.min(self.engine.window());
            for record in outbox.drain() {
                self.carry(Lid(record.header.lid.get().into()), record.mad, weather)
            }
            self.check_the_wire(weather, limits);

            let arrival = self
                .wire
                .first_key_value()
                .map_or(Nanos::MAX, |(key, _)| key.0);
            let next = arrival.min(self.engine.wake_at());
            assert_ne!(
                next,
                Nanos::MAX,
                "requests wait, and nothing would wake the engine"
            );
            self.now = self.now.max(next);
            while let Some(entry) = self
                .wire
                .first_entry()
                .filter(|entry| entry.key().0 <= self.now)
            {
                let (lid, mad) = entry.remove();
                if let Some(token) = self.engine.receive(&Frame {
                    at: self.now,
                    lid,
                    timed_out: false,
                    mad: &mad,
                }) {
                    assert_eq!(
                        (Header::decode(&mad).unwrap().modifier, lid),
                        (token as u32, Lid(device_of[&token]))
                    );
                    assert_eq!(
                        self.outcomes.insert(token, Ok(())),
                        None,
                        "request {token} ended twice"
                    );
                }
            }
            self.engine.expire(self.now);
            while let Some((token, failure)) = self.engine.failure() {
                assert_eq!(
                    self.outcomes.insert(token, Err(failure)),
                    None,
                    "request {token} ended twice"
                );
            }
        }
        assert_eq!(self.outcomes.len(), self.submitted);
    }

    /// Where every reply comes once and in time, what is on the wire is what is outstanding.
    fn check_the_wire(&self, weather: Weather, limits: Limits) {
        if weather.late + weather.repeat == 0.0 && self.sent < 2000 {
            let mut by_device: HashMap<Lid, u8> = HashMap::new();
            for (lid, _) in self.wire.values() {
                *by_device.entry(*lid).or_default() += 1;
            }
            assert!(
                weather.wrong > 0.0 || by_device.values().all(|&count| count <= limits.per_target)
            );
            let smps = self
                .wire
                .values()
                .filter(|(_, mad)| mad[1] != class::PMA)
                .count();
            assert!(smps <= limits.smp_window && self.wire.len() - smps <= limits.window);
        }
    }

    fn carry(&mut self, lid: Lid, mut mad: Mad, weather: Weather) {
        self.sent += 1;
        if self.random.f64() < weather.loss
            || weather
                .dead_every
                .is_some_and(|every| lid.0.is_multiple_of(every))
        {
            return;
        }
        let status = if self.random.f64() < weather.busy {
            Status::BUSY
        } else {
            Status::OK
        };
        Header {
            method: method::GET_RESPONSE,
            status,
            ..Header::decode(&mad).unwrap()
        }
        .encode(&mut mad);
        let source = Lid(lid.0 + u32::from(self.random.f64() < weather.wrong));
        for copy in 0..=u64::from(self.random.f64() < weather.repeat) {
            let longest = if self.random.f64() < weather.late {
                SECOND
            } else {
                MILLISECOND / 5
            };
            self.wire.insert(
                (self.now + self.random.u64(1..longest), 2 * self.sent + copy),
                (source, mad),
            );
        }
    }
}

fn chance() -> impl Strategy<Value = f64> {
    prop_oneof![Just(0.0), 0.0..0.4]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_request_ends_once_and_no_window_is_exceeded(
        seed: u64,
        (window, smp_window, per_target) in (1..64usize, 1..9usize, 1..6u8),
        (devices, each) in (1..40u32, 1..12u8),
        (loss, late, repeat, busy, wrong) in (chance(), chance(), chance(), chance(), chance()),
        dead_every in proptest::option::of(2..9u32),
        max_rate in proptest::option::of(100..100_000u32),
    ) {
        let weather = Weather { loss, late, repeat, busy, wrong, dead_every };
        let mut run = Run::new(Limits { window, smp_window, per_target, max_rate, ..Limits::default() }, seed);
        run.round(1..=devices, each, weather);
        if loss + late + busy + wrong == 0.0 && dead_every.is_none() {
            prop_assert!(run.outcomes.values().all(Result::is_ok));
            prop_assert_eq!(run.sent, run.submitted as u64);
        }
    }
}

fn general(devices: std::ops::Range<u32>) -> impl Iterator<Item = u32> {
    devices.filter(|&device| queue_pair(device) == QueuePair::General)
}

#[test]
fn sustained_loss_shrinks_the_window_isolated_loss_does_not_and_it_recovers() {
    let mut run = Run::new(Limits::default(), 1);
    run.round(
        general(1..1000),
        40,
        Weather {
            loss: 0.01,
            ..Weather::default()
        },
    );
    assert_eq!(run.smallest_window, 256);
    run.round(
        general(1000..1500),
        40,
        Weather {
            loss: 0.2,
            ..Weather::default()
        },
    );
    assert!(run.engine.window() <= 64, "{}", run.engine.window());
    run.round(general(2000..5000), 40, Weather::default());
    assert_eq!(run.engine.window(), 256);
}

#[test]
fn the_rate_cap_holds() {
    let mut run = Run::new(
        Limits {
            max_rate: Some(2000),
            ..Limits::default()
        },
        1,
    );
    run.round(1..101, 100, Weather::default());
    let seconds = (run.now - SECOND) as f64 / SECOND as f64;
    assert!(
        (4.95..5.1).contains(&seconds),
        "10,000 MADs took {seconds} s"
    );
}
