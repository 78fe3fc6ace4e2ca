//! Collectors: readers that visit every device once in a period of their own, beside the counter sweep.
//!
//! Their requests go through the sweep's engine, so they share its window and rate limit. A sweep never
//! waits for them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use jiff::Timestamp;
use mad_codec::link::Technology;
use mad_codec::{Lid, Mad, NodeType};
use model::{Node, Port, Samples, Topology};

use super::Token;
use super::plan::Plan;
use crate::Nanos;
use crate::discovery::{Discovery, SmaAccess};
use crate::engine::{Engine, Failure, QueuePair, SilenceRule, Target};

/// A collector may hold one in this many of the window's slots.
const WINDOW_SHARE: usize = 8;
const SILENCE_RULE: SilenceRule = SilenceRule::Background { attempts: 2 };

/// A collector's own number for one request.
pub type Question = u32;

/// The agent in a device that a question is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    Sma,
    Pma,
    Vendor,
}

/// A device that a collector is visiting: a switch, one port of an adapter, or all planes of one.
pub struct Visit {
    /// The same number at each visit, for as long as the agent runs.
    pub device: u32,
    /// How often its LID has changed. What it said before the last change may have been another's answer.
    pub moves: u32,
    pub lid: Lid,
    /// `None` if it may not be sent an SMP.
    pub sma: Option<SmaAccess>,
    pub started: Timestamp,
    pub technology: Technology,
    /// The fabric as it was when the visit began.
    pub topology: Arc<Topology>,
    /// The device's ports in `topology`. There is at least one.
    pub rows: Range<usize>,
}

impl Visit {
    pub fn node(&self) -> &Node {
        self.topology.node_of(self.rows.start)
    }

    pub fn ports(&self) -> &[Port] {
        &self.topology.ports()[self.rows.clone()]
    }
}

#[derive(Clone, Copy)]
pub struct Answer<'a> {
    pub mad: &'a [u8],
    /// Without the time that the request waited to be sent.
    pub round_trip: Nanos,
}

/// A sweep that has just ended.
pub struct Swept<'a> {
    pub topology: &'a Topology,
    pub samples: &'a Samples,
    plan: &'a Plan,
    discovery: &'a Discovery,
}

impl Swept<'_> {
    /// Whether the device's LID has been found changed, or given to another too, since `time`.
    pub fn has_moved_since(&self, device: u32, time: Nanos) -> bool {
        let device = self.plan.devices.get(device as usize);
        device.is_none_or(|device| self.discovery.lid_changed_at(device.end) > Some(time))
    }
}

/// Asks each device a series of questions, one at a time. It runs on the sweep's thread, so it must not
/// block.
pub trait Collector {
    /// The time over which the visits to all devices are spread.
    fn period(&self) -> Nanos;

    /// The first question for a device, or `None` to pass it over.
    fn begin(&mut self, visit: &Visit, now: Nanos) -> Option<Question>;

    fn service(&self, question: Question) -> Service;

    /// Writes a request into a zeroed MAD.
    fn encode(&self, visit: &Visit, question: Question, mad: &mut Mad);

    /// Takes the outcome of a question, and gives the next one, or `None` to end the visit. If the
    /// device's LID has changed meanwhile, the visit ends without this call.
    fn ended(
        &mut self,
        visit: &Visit,
        question: Question,
        outcome: Result<Answer<'_>, Failure>,
        now: Nanos,
    ) -> Option<Question>;

    fn swept(&mut self, _: &Swept<'_>) {}
}

/// One request of a collector, as the engine holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ask {
    collector: u8,
    device: u32,
    question: Question,
}

/// What a visit begins from.
pub(super) struct Fabric<'a> {
    pub plan: &'a Plan,
    pub discovery: &'a Discovery,
    pub wall: &'a dyn Fn() -> Timestamp,
}

/// A collector, and how far it is through its pass over the devices.
struct Pass {
    collector: Box<dyn Collector>,
    /// No new visit begins, and those that are open end with their present request.
    is_stopped: bool,
    /// `None` before the first pass.
    started: Option<Nanos>,
    devices: Vec<u32>,
    /// How many of `devices` have had their turn.
    begun: usize,
    /// The visits that have exactly one request in the engine, and their nodes. An adapter's two ports are
    /// two devices, but share one processor.
    open: HashMap<u32, Visit>,
    open_nodes: HashSet<u32>,
    /// How many of those requests are SMPs.
    open_smps: usize,
    /// The SMPs that the budget has not been charged with.
    unpaid_smps: usize,
    /// They are not the sweep's, so a slow answer here holds back no request of the sweep.
    targets: HashMap<(u32, Service), Target>,
}

/// The devices to ask, with the switches spread evenly among the adapters, since they take far longer.
fn interleaved(plan: &Plan) -> Vec<u32> {
    let is_switch = |&index: &u32| {
        let row = plan.devices[index as usize].rows.start as usize;
        plan.topology.node_of(row).kind == NodeType::Switch
    };
    let (switches, adapters): (Vec<u32>, Vec<u32>) =
        plan.order.iter().copied().partition(is_switch);
    let mut order = Vec::with_capacity(plan.order.len());
    let mut taken = 0;
    for (count, &switch) in (1..).zip(&switches) {
        let share = adapters.len() * count / switches.len();
        order.push(switch);
        order.extend(&adapters[taken..share]);
        taken = share;
    }
    order.extend(&adapters[taken..]);
    order
}

impl Pass {
    /// When the next device has its turn, or the next pass starts. `None` while a visit must end first.
    fn due(&self, plan: &Plan, window: usize) -> Option<Nanos> {
        if self.is_stopped {
            return None;
        }
        let Some(started) = self.started else {
            return Some(0);
        };
        let period = self.collector.period();
        let Some(&next) = self.devices.get(self.begun) else {
            return self.open.is_empty().then_some(started + period);
        };
        let spacing = period / self.devices.len() as Nanos;
        let has_room = self.open.is_empty()
            || self.open.len() < window.div_ceil(WINDOW_SHARE)
                && !self
                    .open_nodes
                    .contains(&plan.devices[next as usize].end.node);
        has_room.then_some(started + spacing * self.begun as Nanos)
    }

    fn begin_visits(
        &mut self,
        collector: u8,
        fabric: &Fabric<'_>,
        engine: &mut Engine<Token>,
        now: Nanos,
    ) {
        let plan = fabric.plan;
        while self
            .due(plan, engine.window())
            .is_some_and(|due| due <= now)
        {
            if self.begun == self.devices.len() {
                self.started = Some(now);
                self.devices = interleaved(plan);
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
                moves: device.moves,
                lid,
                sma: fabric.discovery.sma_access(device.end),
                started: (fabric.wall)(),
                technology: fabric.discovery.technology(),
                topology: Arc::clone(&plan.topology),
                rows: device.rows.start as usize..device.rows.end as usize,
            };
            if let Some(question) = self.collector.begin(&visit, now) {
                let ask = Ask {
                    collector,
                    device: index,
                    question,
                };
                self.open_nodes.insert(device.end.node);
                self.submit(ask, visit, engine);
            }
        }
    }

    fn submit(&mut self, ask: Ask, visit: Visit, engine: &mut Engine<Token>) {
        let service = self.collector.service(ask.question);
        let queue_pair = match service {
            Service::Sma => QueuePair::Smp,
            Service::Pma | Service::Vendor => QueuePair::General,
        };
        self.open_smps += usize::from(service == Service::Sma);
        self.unpaid_smps += usize::from(service == Service::Sma);
        let target = *self
            .targets
            .entry((ask.device, service))
            .or_insert_with(|| engine.add_target(queue_pair, visit.lid));
        engine.set_lid(target, visit.lid);
        engine.submit(target, Token::Collector(ask), SILENCE_RULE);
        self.open.insert(ask.device, visit);
    }
}

#[derive(Default)]
pub(super) struct Collectors(Vec<Option<Pass>>);

impl Collectors {
    pub fn add(&mut self, collector: Box<dyn Collector>) {
        let pass = Pass {
            collector,
            is_stopped: false,
            started: None,
            devices: Vec::new(),
            begun: 0,
            open: HashMap::new(),
            open_nodes: HashSet::new(),
            open_smps: 0,
            unpaid_smps: 0,
            targets: HashMap::new(),
        };
        match self.0.iter_mut().find(|place| place.is_none()) {
            Some(place) => *place = Some(pass),
            None => self.0.push(Some(pass)),
        }
    }

    /// Each collector is dropped once the engine has no request of it left.
    pub fn stop(&mut self) {
        for place in &mut self.0 {
            place.take_if(|pass| {
                pass.is_stopped = true;
                pass.open.is_empty()
            });
        }
    }

    fn passes(&self) -> impl Iterator<Item = &Pass> {
        self.0.iter().flatten()
    }

    /// The same collectors, for a sweeper with a new engine and plan.
    pub fn restarted(self) -> Collectors {
        let mut restarted = Collectors::default();
        for pass in self.0.into_iter().flatten().filter(|pass| !pass.is_stopped) {
            restarted.add(pass.collector);
        }
        restarted
    }

    /// How many of the engine's general requests are the collectors'.
    pub fn unfinished(&self) -> usize {
        self.passes()
            .map(|pass| pass.open.len() - pass.open_smps)
            .sum()
    }

    /// How many SMPs have been submitted since the last call.
    pub fn take_unpaid_smps(&mut self) -> usize {
        let passes = self.0.iter_mut().flatten();
        passes
            .map(|pass| std::mem::take(&mut pass.unpaid_smps))
            .sum()
    }

    /// When [`Collectors::feed`] has work if no reply comes first.
    pub fn wake_at(&self, plan: &Plan, window: usize) -> Nanos {
        if plan.order.is_empty() {
            return Nanos::MAX;
        }
        self.passes()
            .filter_map(|pass| pass.due(plan, window))
            .min()
            .unwrap_or(Nanos::MAX)
    }

    /// Begins the visits that are due.
    pub fn feed(&mut self, fabric: &Fabric<'_>, engine: &mut Engine<Token>, now: Nanos) {
        if fabric.plan.order.is_empty() {
            return;
        }
        for (index, pass) in (0..).zip(&mut self.0) {
            if let Some(pass) = pass {
                pass.begin_visits(index, fabric, engine, now);
            }
        }
    }

    pub fn encode(&self, ask: Ask, mad: &mut Mad) {
        if let Some(pass) = &self.0[usize::from(ask.collector)]
            && let Some(visit) = pass.open.get(&ask.device)
        {
            pass.collector.encode(visit, ask.question, mad);
        }
    }

    pub fn ended(
        &mut self,
        ask: Ask,
        outcome: Result<Answer<'_>, Failure>,
        plan: &Plan,
        engine: &mut Engine<Token>,
        now: Nanos,
    ) {
        let place = &mut self.0[usize::from(ask.collector)];
        let Some(pass) = place else {
            return;
        };
        let Some(visit) = pass.open.remove(&ask.device) else {
            return;
        };
        pass.open_smps -= usize::from(pass.collector.service(ask.question) == Service::Sma);
        let device = &plan.devices[ask.device as usize];
        if !pass.is_stopped
            && visit.moves == device.moves
            && let Some(question) = pass.collector.ended(&visit, ask.question, outcome, now)
        {
            return pass.submit(Ask { question, ..ask }, visit, engine);
        }
        pass.open_nodes.remove(&device.end.node);
        place.take_if(|pass| pass.is_stopped && pass.open.is_empty());
    }

    pub fn swept(&mut self, plan: &Plan, discovery: &Discovery, samples: &Samples) {
        let swept = Swept {
            topology: &plan.topology,
            samples,
            plan,
            discovery,
        };
        for pass in self.0.iter_mut().flatten().filter(|pass| !pass.is_stopped) {
            pass.collector.swept(&swept);
        }
    }
}
