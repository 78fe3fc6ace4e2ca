//! The request engine: windows, pacing, retries and redirects, for every kind of request alike.
//!
//! It does no I/O and reads no clock. It takes requests, replies and the time, and gives back what to
//! send and when to wake. A request is a small token; its bytes are written only as it leaves. Each
//! ends exactly once, in [`Engine::receive`] or in [`Engine::failure`].

mod bypass;
mod limits;
mod outcome;
mod pace;
mod schedule;
mod window;

use std::collections::{HashSet, VecDeque};

use hdrhistogram::Histogram;
use mad_codec::header::{self, Status};
use mad_codec::umad::Address;
use mad_codec::{Lid, Mad};

use bypass::{Way, may_bypass};
pub use limits::Limits;
pub use pace::Pace;
pub use schedule::Target;
use schedule::{Request, Schedule};
use window::Window;

use crate::transport::{LocalPort, Outbox, Queue};
use crate::{MILLISECOND, Nanos};

/// A transaction id is a slot and, above it, a count of that slot's uses.
const SLOT_BITS: u32 = 14;
/// How often a request is sent again after a busy or redirect reply.
const MAX_DEFERRALS: u8 = 8;

/// Stands for a request until its bytes are needed.
pub trait Token: Copy {
    /// Becomes the next request of a run.
    fn advance(&mut self);
}

impl Token for usize {
    fn advance(&mut self) {
        *self += 1;
    }
}

/// SMPs have no flow control and compete with the subnet manager, so they are limited apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueuePair {
    Smp,
    /// PMA and SA requests, whose replies share the port's QP1 receive queue.
    General,
}

/// What silence after a request means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SilenceRule {
    /// Loss or a dead target. A target that stays silent fails all that waits for it.
    Normal,
    /// Perhaps only that the attribute, or the node beyond, is not there.
    Tentative { attempts: u8 },
    /// As `Tentative`, and the answer may be slow, so each attempt gets the whole timeout. Such a general
    /// request is left out of the tally, by which a sweep judges the fabric.
    Background { attempts: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No attempt was answered, or the target had already proved silent.
    Silence,
    Refused(Status),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub sent: u64,
    pub timed_out: u64,
}

/// A request that is out.
#[derive(Clone, Copy)]
struct Flight<T> {
    request: Request<T>,
    target: Target,
    queue_pair: QueuePair,
    way: Way,
    state: State,
    /// While it backs off, when it may go again.
    sent_at: Nanos,
    /// What the reply must carry.
    lid: Lid,
    class: u8,
    attribute: u16,
    /// The window's round in which it left. `None` where a timeout would not be a sign of overload.
    round: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    /// Its target answers promptly, so it counts as lost early once a later request is answered.
    ShortTimeout,
    /// Answered "busy"; it keeps its slot until it may go again.
    BackingOff,
}

struct Slot<T> {
    tid: u32,
    flight: Option<Flight<T>>,
}

pub struct Engine<T> {
    limits: Limits,
    port: LocalPort,
    schedule: Schedule<T>,
    slots: Vec<Slot<T>>,
    /// By queue pair. The general queue pair has the first slots, and reuses the latest freed.
    free: [Vec<u16>; 2],
    window: Window,
    /// On a port with a queue pair of ours, the flights whose replies may come to QP1 all the same.
    qp1_outstanding: usize,
    pace: Option<Pace>,
    failures: VecDeque<(T, Failure)>,
    /// No flight needs attention before this.
    next_check: Nanos,
    /// When the newest request that has been answered was sent.
    newest_answered: Nanos,
    tallies: [Tally; 2],
    peak_outstanding: usize,
    round_trips_us: Histogram<u32>,
    /// The latest round-trip time, and the number of replies with it that are not in the histogram yet.
    /// The replies of one batch have the same time, so they are recorded together.
    latest_round_trips: (Nanos, u32),
}

impl<T: Token> Engine<T> {
    pub fn new(limits: Limits, port: LocalPort) -> Engine<T> {
        assert!(
            (1..=Limits::MAX_WINDOW).contains(&limits.window),
            "the window is checked where it is read"
        );
        assert!(
            (1..=Limits::MAX_SMP_WINDOW).contains(&limits.smp_window),
            "the SMP window is checked where it is read"
        );
        let general = limits.window as u16;
        let all = (limits.window + limits.smp_window) as u16;
        Engine {
            limits,
            port,
            schedule: Schedule::new(limits.per_target),
            slots: (0..all)
                .map(|slot| Slot {
                    tid: slot.into(),
                    flight: None,
                })
                .collect(),
            free: [(general..all).rev().collect(), (0..general).rev().collect()],
            window: Window::new(limits.window, 2 * limits.timeout),
            qp1_outstanding: 0,
            pace: limits
                .max_rate
                .map(|rate| Pace::new(rate, 10 * MILLISECOND)),
            failures: VecDeque::new(),
            next_check: Nanos::MAX,
            newest_answered: 0,
            tallies: Default::default(),
            peak_outstanding: 0,
            latest_round_trips: (0, 0),
            round_trips_us: Histogram::new_with_bounds(1, 60_000_000, 2)
                .expect("the bounds are valid"),
        }
    }

    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Takes the P_Key table of a port that was opened again.
    pub fn set_port(&mut self, port: LocalPort) {
        self.port = port;
    }

    /// Adds a device to send to: its SMA or its general services, by `queue_pair`.
    pub fn add_target(&mut self, queue_pair: QueuePair, lid: Lid) -> Target {
        self.schedule.add(queue_pair, lid)
    }

    /// Points a target at its present LID. A new LID starts with a clean record.
    pub fn set_lid(&mut self, target: Target, lid: Lid) {
        self.schedule.set_lid(target, lid);
    }

    pub fn submit(&mut self, target: Target, token: T, silence_rule: SilenceRule) {
        self.submit_run(target, token, 0, silence_rule);
    }

    /// Submits `token` and `more` that follow it, for the cost of one.
    #[inline]
    pub fn submit_run(&mut self, target: Target, token: T, more: u8, silence_rule: SilenceRule) {
        let (tentative, attempts_left) = match silence_rule {
            SilenceRule::Normal => (false, self.limits.attempts),
            SilenceRule::Tentative { attempts } | SilenceRule::Background { attempts } => {
                (true, attempts.min(self.limits.attempts))
            }
        };
        self.schedule.push(
            target,
            Request {
                token,
                tentative,
                background: matches!(silence_rule, SilenceRule::Background { .. }),
                attempts_left,
                deferrals: 0,
                retry: false,
            },
            more,
        );
    }

    /// Whether more targets with work would keep `queue_pair` fuller.
    pub fn wants_targets(&self, queue_pair: QueuePair) -> bool {
        self.schedule.idle_targets(queue_pair) < self.room(queue_pair)
    }

    /// The requests of `queue_pair` that have not ended.
    pub fn unfinished(&self, queue_pair: QueuePair) -> usize {
        self.schedule.queued(queue_pair) + self.outstanding(queue_pair)
    }

    pub fn outstanding(&self, queue_pair: QueuePair) -> usize {
        let slots = if queue_pair == QueuePair::Smp {
            self.limits.smp_window
        } else {
            self.limits.window
        };
        slots - self.free[queue_pair as usize].len()
    }

    /// The general queue pair's window, as loss has left it.
    pub fn window(&self) -> usize {
        self.window.size()
    }

    /// The most requests that may be outstanding to devices that are not known to answer.
    pub fn qp1_window(&self) -> usize {
        self.port.qp1_window.unwrap_or(self.limits.window)
    }

    #[inline(always)]
    fn is_qp1_full(&self) -> bool {
        self.qp1_outstanding >= self.qp1_window()
    }

    /// The devices that answer through umad, and not to our own queue pair.
    pub fn umad_devices(&self) -> usize {
        if self.port.qp1_window.is_none() {
            return 0;
        }
        let peers = self.schedule.peers().iter();
        let on_umad = peers.filter(|peer| peer.habit.answers_only_umad());
        HashSet::<Lid>::from_iter(on_umad.map(|peer| peer.lid)).len()
    }

    fn room(&self, queue_pair: QueuePair) -> usize {
        match queue_pair {
            QueuePair::General if self.is_qp1_full() => 0,
            QueuePair::Smp => self.free[queue_pair as usize].len(),
            QueuePair::General => self
                .window
                .size()
                .saturating_sub(self.outstanding(queue_pair)),
        }
    }

    /// Puts all that may leave now into `outbox`. `encode` writes a request into a zeroed MAD.
    #[inline]
    pub fn transmit(
        &mut self,
        now: Nanos,
        outbox: &mut Outbox,
        mut encode: impl FnMut(&T, &mut Mad),
    ) {
        self.transmit_on(QueuePair::Smp, now, outbox, &mut encode);
        self.transmit_on(QueuePair::General, now, outbox, &mut encode);
        self.peak_outstanding = self
            .peak_outstanding
            .max(self.outstanding(QueuePair::General));
    }

    #[inline(always)]
    fn transmit_on(
        &mut self,
        queue_pair: QueuePair,
        now: Nanos,
        outbox: &mut Outbox,
        encode: &mut impl FnMut(&T, &mut Mad),
    ) {
        let allowed = self
            .pace
            .as_ref()
            .map_or(usize::MAX, |pace| pace.available(now));
        let mut sent = 0;
        let mut untallied = 0;
        for _ in 0..self.room(queue_pair).min(allowed) {
            if queue_pair == QueuePair::General && self.is_qp1_full() {
                break;
            }
            let Some((target, request)) = self.schedule.pop(queue_pair) else {
                break;
            };
            self.launch(now, queue_pair, target, request, outbox, encode);
            sent += 1;
            untallied += usize::from(!request.is_tallied(queue_pair));
        }
        if sent > 0 {
            self.tallies[queue_pair as usize].sent += (sent - untallied) as u64;
            if let Some(pace) = &mut self.pace {
                pace.spend(now, sent);
            }
            self.next_check = self.next_check.min(now + self.short_timeout());
        }
    }

    #[inline(always)]
    fn launch(
        &mut self,
        now: Nanos,
        queue_pair: QueuePair,
        target: Target,
        request: Request<T>,
        outbox: &mut Outbox,
        encode: &mut impl FnMut(&T, &mut Mad),
    ) {
        let index = usize::from(self.free[queue_pair as usize].pop().expect("there is room"));
        let peer = self.schedule.peer(target);
        let doubtful = peer.misses > 0 || request.tentative;
        let (queue, address) = match queue_pair {
            QueuePair::Smp => (
                Queue::SMP,
                Address::smi(peer.lid, self.port.management_pkey),
            ),
            QueuePair::General => (
                if doubtful {
                    Queue::DOUBTFUL
                } else {
                    Queue::general(index)
                },
                peer.redirect
                    .unwrap_or(Address::gsi(peer.lid, self.port.management_pkey)),
            ),
        };
        let slot = &mut self.slots[index];
        slot.tid = slot.tid.wrapping_add(1 << SLOT_BITS);
        let mut way = match (queue_pair, self.port.qp1_window) {
            (QueuePair::Smp, _) | (_, None) => Way::Plain,
            _ if peer.redirect.is_some() => Way::Umad,
            _ => peer.habit.way(),
        };
        let mad = if way.is_verbs() {
            outbox.push_bypassing(address)
        } else {
            outbox.push(queue, address)
        };
        encode(&request.token, mad);
        header::set_tid(mad, slot.tid);
        let class = mad[1];
        let attribute = u16::from_be_bytes([mad[16], mad[17]]);
        if way.is_verbs() && !may_bypass(mad) {
            outbox.divert(queue);
            way = Way::Umad;
        }
        self.qp1_outstanding += usize::from(way.may_reply_to_qp1());
        let shows_load = queue_pair == QueuePair::General && !doubtful && !way.is_trial();
        slot.flight = Some(Flight {
            request,
            target,
            queue_pair,
            way,
            state: if peer.prompt
                && !request.retry
                && !request.background
                && queue_pair == QueuePair::General
            {
                State::ShortTimeout
            } else {
                State::Waiting
            },
            sent_at: now,
            lid: address.lid,
            class,
            attribute,
            round: shows_load.then(|| self.window.sent(now)),
        });
    }

    /// The timeout for a target that answers promptly. A lost MAD holds a slot, so waiting out the whole timeout for
    /// each would let 1% of loss idle the window.
    fn short_timeout(&self) -> Nanos {
        self.limits.timeout / 8
    }

    /// Fails all that is queued in `queue_pair`, and retries nothing that is out.
    pub fn abandon(&mut self, queue_pair: QueuePair) {
        self.schedule.drain_queue_pair(queue_pair, |token| {
            self.failures.push_back((token, Failure::Silence))
        });
        for flight in self
            .slots
            .iter_mut()
            .filter_map(|slot| slot.flight.as_mut())
            .filter(|flight| flight.queue_pair == queue_pair)
        {
            flight.request.attempts_left = 1;
            flight.request.deferrals = MAX_DEFERRALS;
        }
    }

    /// Only replies that come after `now` show that a target is alive.
    pub fn forget_answers(&mut self, now: Nanos) {
        self.schedule.forget_answers(now);
    }

    /// Fails all that is queued in `queue_pair` for targets that have timed out and are not known to be alive.
    pub fn abandon_silent(&mut self, queue_pair: QueuePair) {
        self.schedule.drain_silent(queue_pair, |token| {
            self.failures.push_back((token, Failure::Silence))
        });
    }

    /// The next request that has ended without an answer.
    pub fn failure(&mut self) -> Option<(T, Failure)> {
        self.failures.pop_front()
    }

    /// When to call [`Engine::expire`] and [`Engine::transmit`] again if no frame comes first.
    pub fn wake_at(&self) -> Nanos {
        let held_back = [QueuePair::Smp, QueuePair::General]
            .into_iter()
            .any(|queue_pair| self.room(queue_pair) > 0 && self.schedule.ready(queue_pair));
        self.next_check.min(
            self.pace
                .as_ref()
                .filter(|_| held_back)
                .map_or(Nanos::MAX, Pace::next_at),
        )
    }

    /// What `queue_pair` has done since the engine was made.
    pub fn tally(&self, queue_pair: QueuePair) -> Tally {
        self.tallies[queue_pair as usize]
    }

    /// The most general requests that were out at once since the last call.
    pub fn take_peak_outstanding(&mut self) -> usize {
        std::mem::take(&mut self.peak_outstanding)
    }

    /// That of the reply that [`Engine::receive`] has just taken.
    pub fn latest_round_trip(&self) -> Nanos {
        self.latest_round_trips.0
    }

    pub fn round_trips_us(&mut self) -> &mut Histogram<u32> {
        if let (time, count @ 1..) = std::mem::take(&mut self.latest_round_trips) {
            self.round_trips_us.saturating_record_n(time / 1000, count);
        }
        &mut self.round_trips_us
    }
}
