//! Collectors: readers that visit every device once in a period of their own, beside the counter sweep.
//!
//! Their requests go through the sweep's engine, so they share its window and rate limit. A sweep never
//! waits for them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use mad_codec::Mad;
use model::Topology;

use super::Token;
use super::plan::Plan;
use crate::Nanos;
use crate::engine::{Engine, Failure, QueuePair, SilenceRule, Target};

/// A collector may hold one in this many of the window's slots.
const WINDOW_SHARE: usize = 8;
/// Silence may only mean that a device lacks the attribute, so it says nothing about the fabric's load.
const SILENCE_RULE: SilenceRule = SilenceRule::Tentative { attempts: 2 };

/// A collector's own number for one request.
pub type Question = u32;

/// A device that a collector is visiting: a switch, one port of an adapter, or all planes of one.
pub struct Visit {
    /// The same number at each visit, for as long as the agent runs.
    pub device: u32,
    /// The fabric as it was when the visit began.
    pub topology: Arc<Topology>,
    /// The device's ports in `topology`.
    pub rows: Range<usize>,
}

/// Asks each device a series of questions, one at a time. It runs on the sweep's thread, so it must not
/// block.
pub trait Collector {
    /// The time over which the visits to all devices are spread.
    fn period(&self) -> Nanos;

    /// The first question for a device, or `None` to pass it over.
    fn begin(&mut self, visit: &Visit, now: Nanos) -> Option<Question>;

    /// Writes a request into a zeroed MAD.
    fn encode(&self, question: Question, mad: &mut Mad);

    /// Takes the outcome of a question, and gives the next one, or `None` to end the visit. If the
    /// device's LID has changed meanwhile, the visit ends without this call.
    fn ended(
        &mut self,
        visit: &Visit,
        question: Question,
        outcome: Result<&[u8], Failure>,
        now: Nanos,
    ) -> Option<Question>;
}

/// One request of a collector, as the engine holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ask {
    collector: u8,
    device: u32,
    question: Question,
}

/// A visit that has exactly one request in the engine.
struct OpenVisit {
    visit: Visit,
    /// How often the device's LID had changed when the visit began.
    moves: u32,
}

/// A collector, and how far it is through its pass over the devices.
struct Pass {
    collector: Box<dyn Collector>,
    /// `None` before the first pass.
    started: Option<Nanos>,
    devices: Vec<u32>,
    /// How many of `devices` have had their turn.
    begun: usize,
    open: HashMap<u32, OpenVisit>,
    /// By device. They are not the sweep's, so a slow answer here holds back no request of the sweep.
    targets: HashMap<u32, Target>,
}

impl Pass {
    /// When the next device has its turn, or the next pass starts. `None` while a visit must end first.
    fn due(&self, window: usize) -> Option<Nanos> {
        let Some(started) = self.started else {
            return Some(0);
        };
        let period = self.collector.period();
        if self.begun == self.devices.len() {
            return self.open.is_empty().then_some(started + period);
        }
        let spacing = period / self.devices.len() as Nanos;
        let has_room = self.open.len() < window.div_ceil(WINDOW_SHARE);
        has_room.then_some(started + spacing * self.begun as Nanos)
    }

    fn begin_visits(&mut self, collector: u8, plan: &Plan, engine: &mut Engine<Token>, now: Nanos) {
        while self.due(engine.window()).is_some_and(|due| due <= now) {
            if self.begun == self.devices.len() {
                self.started = Some(now);
                self.devices.clone_from(&plan.order);
                self.begun = 0;
            }
            let index = self.devices[self.begun];
            self.begun += 1;
            let device = &plan.devices[index as usize];
            let Some(lid) = device.lid.filter(|_| device.silent_sweeps == 0) else {
                continue;
            };
            let visit = Visit {
                device: index,
                topology: Arc::clone(&plan.topology),
                rows: device.rows.start as usize..device.rows.end as usize,
            };
            let Some(question) = self.collector.begin(&visit, now) else {
                continue;
            };
            let target = *self
                .targets
                .entry(index)
                .or_insert_with(|| engine.add_target(QueuePair::General, lid));
            engine.set_lid(target, lid);
            let ask = Ask {
                collector,
                device: index,
                question,
            };
            engine.submit(target, Token::Collector(ask), SILENCE_RULE);
            self.open.insert(
                index,
                OpenVisit {
                    visit,
                    moves: device.moves,
                },
            );
        }
    }
}

#[derive(Default)]
pub(super) struct Collectors(Vec<Pass>);

impl Collectors {
    pub fn add(&mut self, collector: Box<dyn Collector>) {
        self.0.push(Pass {
            collector,
            started: None,
            devices: Vec::new(),
            begun: 0,
            open: HashMap::new(),
            targets: HashMap::new(),
        });
    }

    /// The same collectors, for a sweeper with a new engine and plan.
    pub fn restarted(self) -> Collectors {
        let mut restarted = Collectors::default();
        for pass in self.0 {
            restarted.add(pass.collector);
        }
        restarted
    }

    /// How many of the engine's requests are the collectors'.
    pub fn unfinished(&self) -> usize {
        self.0.iter().map(|pass| pass.open.len()).sum()
    }

    /// When [`Collectors::feed`] has work if no reply comes first.
    pub fn wake_at(&self, plan: &Plan, window: usize) -> Nanos {
        if plan.order.is_empty() {
            return Nanos::MAX;
        }
        self.0
            .iter()
            .filter_map(|pass| pass.due(window))
            .min()
            .unwrap_or(Nanos::MAX)
    }

    /// Begins the visits that are due.
    pub fn feed(&mut self, plan: &Plan, engine: &mut Engine<Token>, now: Nanos) {
        if plan.order.is_empty() {
            return;
        }
        for (index, pass) in (0..).zip(&mut self.0) {
            pass.begin_visits(index, plan, engine, now);
        }
    }

    pub fn encode(&self, ask: Ask, mad: &mut Mad) {
        self.0[usize::from(ask.collector)]
            .collector
            .encode(ask.question, mad);
    }

    pub fn ended(
        &mut self,
        ask: Ask,
        outcome: Result<&[u8], Failure>,
        plan: &Plan,
        engine: &mut Engine<Token>,
        now: Nanos,
    ) {
        let pass = &mut self.0[usize::from(ask.collector)];
        let Some(open) = pass.open.remove(&ask.device) else {
            return;
        };
        if open.moves != plan.devices[ask.device as usize].moves {
            return;
        }
        if let Some(question) = pass
            .collector
            .ended(&open.visit, ask.question, outcome, now)
        {
            let next = Token::Collector(Ask { question, ..ask });
            engine.submit(pass.targets[&ask.device], next, SILENCE_RULE);
            pass.open.insert(ask.device, open);
        }
    }
}
