//! The engine on a port with a queue pair of our own, among devices that answer it, QP1, or nobody.

use std::collections::BTreeMap;

use mad_codec::header::{Header, class, method};
use mad_codec::{Lid, Mad};
use madsweep_agent::engine::{Engine, Limits, QueuePair, SilenceRule, Target};
use madsweep_agent::transport::{Frame, LocalPort, Outbox};
use madsweep_agent::{MILLISECOND, Nanos, SECOND};

const DEVICES: u32 = 3000;
const REQUESTS_EACH: u8 = 4;
const QP1_WINDOW: usize = 256;

#[derive(Clone, Copy, PartialEq)]
enum Answers {
    Asker,
    Qp1,
    Nobody,
}

struct Reply {
    lid: Lid,
    mad: Mad,
    is_to_qp1: bool,
    /// The kernel drops a reply to QP1 that umad did not ask for.
    is_delivered: bool,
}

#[derive(Debug, Default)]
struct Sweep {
    failed: usize,
    through_umad: usize,
    peak_outstanding: usize,
}

struct Network {
    engine: Engine<usize>,
    targets: Vec<Target>,
    random: fastrand::Rng,
    now: Nanos,
    loss: f64,
    method: u8,
}

impl Network {
    fn new() -> Network {
        let limits = Limits {
            window: 4096,
            ..Limits::default()
        };
        let port = LocalPort {
            qp1_window: Some(QP1_WINDOW),
            ..LocalPort::default()
        };
        let mut engine = Engine::new(limits, port);
        let targets = (1..=DEVICES).map(|lid| engine.add_target(QueuePair::General, Lid(lid)));
        Network {
            targets: targets.collect(),
            engine,
            random: fastrand::Rng::with_seed(1),
            now: SECOND,
            loss: 0.0,
            method: method::GET,
        }
    }

    fn sweep(&mut self, answers: impl Fn(u32) -> Answers) -> Sweep {
        for &target in &self.targets {
            self.engine
                .submit_run(target, 0, REQUESTS_EACH - 1, SilenceRule::Normal);
        }
        let mut sweep = Sweep::default();
        let mut outbox = Outbox::new(1);
        let mut wire: BTreeMap<Nanos, Vec<Reply>> = BTreeMap::new();
        while self.engine.unfinished(QueuePair::General) > 0 {
            self.engine.transmit(self.now, &mut outbox, |_, mad| {
                Header::request(class::PMA, self.method, 0x12, 0).encode(mad);
            });
            let mut sent: Vec<_> = outbox.drain().map(|record| (record, true)).collect();
            sweep.through_umad += sent.len();
            sent.extend(outbox.drain_bypassing().map(|record| (record, false)));
            for (mut record, is_umad) in sent {
                let lid = record.header.address().lid;
                record.mad[3] = method::GET_RESPONSE;
                if answers(lid.0) != Answers::Nobody && self.random.f64() >= self.loss {
                    let is_stray = !is_umad && answers(lid.0) == Answers::Qp1;
                    wire.entry(self.now + MILLISECOND).or_default().push(Reply {
                        lid,
                        mad: record.mad,
                        is_to_qp1: is_umad || is_stray,
                        is_delivered: !is_stray,
                    });
                }
            }
            let to_qp1 = wire.values().flatten().filter(|reply| reply.is_to_qp1);
            assert!(to_qp1.count() <= QP1_WINDOW);

            let arrival = wire.keys().next().copied().unwrap_or(Nanos::MAX);
            self.now = self.now.max(arrival.min(self.engine.wake_at()));
            let replies = wire.remove(&self.now).unwrap_or_default();
            for reply in replies.iter().filter(|reply| reply.is_delivered) {
                self.engine.receive(&Frame {
                    at: self.now,
                    lid: reply.lid,
                    timed_out: false,
                    mad: &reply.mad,
                });
            }
            self.engine.expire(self.now);
            sweep.failed += std::iter::from_fn(|| self.engine.failure()).count();
        }
        sweep.peak_outstanding = self.engine.take_peak_outstanding();
        sweep
    }
}

#[test]
fn gets_bypass_umad_and_fill_the_window_and_sets_do_not() {
    let mut network = Network::new();
    network.sweep(|_| Answers::Asker);
    let sweep = network.sweep(|_| Answers::Asker);
    assert_eq!(
        (sweep.failed, sweep.through_umad, sweep.peak_outstanding),
        (0, 0, 4096)
    );
    network.method = method::SET;
    let sweep = network.sweep(|_| Answers::Asker);
    assert_eq!((sweep.through_umad, sweep.peak_outstanding), (12_000, 256));
}

#[test]
fn devices_that_answer_qp1_lose_no_reading_and_stay_on_umad() {
    let mut network = Network::new();
    let answers = |lid: u32| match lid % 3 {
        0 => Answers::Qp1,
        _ => Answers::Asker,
    };
    assert_eq!(network.sweep(answers).failed, 0);
    assert_eq!(network.engine.umad_devices(), 1000);
    let timed_out = network.engine.tally(QueuePair::General).timed_out;
    let sweep = network.sweep(answers);
    assert_eq!((sweep.failed, sweep.through_umad), (0, 4000));
    assert_eq!(
        network.engine.tally(QueuePair::General).timed_out,
        timed_out
    );
}

#[test]
fn neither_loss_nor_an_outage_sends_a_device_to_umad() {
    let mut network = Network::new();
    network.sweep(|_| Answers::Asker);
    network.loss = 0.02;
    for _ in 0..5 {
        network.sweep(|_| Answers::Asker);
    }
    network.loss = 0.0;
    // Some come back when it is umad's turn, and some when it is not.
    for outage in 1..4 {
        let answers = |lid: u32| match lid % 10 {
            number if (outage..4).contains(&number) => Answers::Nobody,
            _ => Answers::Asker,
        };
        assert_eq!(network.sweep(answers).failed, 1200 * (4 - outage as usize));
    }
    network.sweep(|_| Answers::Asker);
    assert_eq!(network.engine.umad_devices(), 0);
    assert_eq!(network.sweep(|_| Answers::Asker).through_umad, 0);
}
