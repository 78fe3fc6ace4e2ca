//! Discovery, and the rechecks that keep its result true.
//!
//! All of it is directed SMPs, which need neither LIDs nor a subnet manager. A job is a chain of
//! single-MAD [`steps`] that starts by asking a node who it is, so that nothing is learned about the
//! wrong one. The first pass is limited only by the SMP window; all that follows has a budget.

mod census;
mod chart;
mod lanes;
mod map;
mod routes;
mod steps;
mod wire;

use std::collections::VecDeque;

use mad_codec::link::{PortState, Technology};
use mad_codec::smp::Path;
use mad_codec::{Guid, Lid, Mad};

use census::Census;
pub use chart::{Chart, Labels};
pub use map::End;
use map::Map;
use steps::{Job, Question, Step};
use wire::Dialect;

use crate::engine::{Engine, Failure, Lane, Manner, Pace, Target, Token};
pub use crate::keys::Keys;
use crate::transport::{Endpoint, Io, LocalPort};
use crate::{MILLISECOND, Nanos, SECOND};

/// A hurry ends once so many questions have gone unanswered, as each takes all of its timeouts.
const PATIENCE: u8 = 16;

/// Names a step while its SMP is out.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(u16);

/// The queues, in the order in which they are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A sample waits for it.
    Held,
    /// Something has just changed.
    Trouble,
    /// Something is amiss, and is looked at once in each period.
    Watch,
    /// The pass over everything.
    Rolling,
}

pub struct Scout {
    dialect: Dialect,
    map: Map,
    /// With this, the SA is asked for everything and no SMP is sent.
    census: Option<Census>,
    keys: Keys,
    /// The GUID of the port that we send from, as the host knows it without an SMP.
    local_guid: Option<Guid>,
    /// Whether to read adapters' P_Key tables, and on Omni-Path every port's maps to its lanes.
    reads_pkeys: bool,
    /// By urgency.
    queues: [VecDeque<Step>; 4],
    /// By ticket.
    out: Vec<Option<Step>>,
    /// The steps that are out, by urgency.
    out_counts: [usize; 4],
    /// For SMPs to the local node before it is known.
    first_target: Option<Target>,
    budget: Pace,
    /// Watching and rolling get half of the budget, so that trouble always finds some.
    background: Pace,
    /// The timeouts that the budget has paid for, as each means a retry.
    retries_paid: u64,
    /// No budget applies during a discovery.
    discovering: bool,
    /// Nor, while this lasts, to what samples wait for.
    patience: u8,
    period: Nanos,
    watch_at: Nanos,
    /// What to watch, and the map's version and the pass for which that was worked out.
    amiss: (Vec<(Job, End)>, (u64, u32)),
    pass: u32,
    /// The node that the pass comes to next.
    cursor: usize,
    next_pass_at: Nanos,
    rolling_turn: bool,
}

impl Scout {
    /// `rate` is in SMPs a second. Nothing is looked at more than once in a `period`.
    pub fn new(technology: Technology, keys: Keys, rate: u32, period: Nanos) -> Scout {
        Scout {
            dialect: Dialect(technology),
            map: Map::default(),
            census: None,
            keys,
            local_guid: None,
            reads_pkeys: false,
            queues: Default::default(),
            out: Vec::new(),
            out_counts: [0; 4],
            first_target: None,
            budget: Pace::new(rate, SECOND),
            background: Pace::new(rate.div_ceil(2), 100 * MILLISECOND),
            retries_paid: 0,
            discovering: false,
            patience: 0,
            period: period.max(100 * MILLISECOND),
            watch_at: Nanos::MAX,
            amiss: Default::default(),
            pass: 0,
            cursor: usize::MAX,
            next_pass_at: Nanos::MAX,
            rolling_turn: false,
        }
    }

    pub fn technology(&self) -> Technology {
        self.dialect.0
    }

    pub fn use_sa(&mut self, endpoint: Endpoint, io: Option<Io>) {
        self.census = Some(Census::start(endpoint, io, self.keys.clone()));
    }

    /// Takes the port that was opened.
    pub fn attach(&mut self, port: &LocalPort) {
        self.local_guid = port.guid;
        if let Some(census) = &mut self.census {
            census.attach(port);
        }
    }

    pub fn read_pkeys(&mut self, wanted: bool) {
        (self.reads_pkeys, self.amiss) = (wanted, Default::default());
    }

    fn reads_lane_maps(&self) -> bool {
        self.reads_pkeys && self.dialect.is_omni_path()
    }

    /// Walks the whole fabric as fast as the window allows.
    pub fn discover(&mut self) {
        self.discovering = true;
        self.start_pass();
        self.cursor = if self.map.local.is_some() { 0 } else { usize::MAX };
        self.greet();
    }

    pub fn is_discovering(&self) -> bool {
        self.discovering
    }

    /// Does what samples wait for as fast as the window allows.
    pub fn hurry(&mut self) {
        self.patience = PATIENCE;
        self.census.iter_mut().for_each(Census::cut_rest_short);
    }

    pub fn is_hurried(&self) -> bool {
        self.patience > 0
    }

    /// Asks the local port who it is, as it may be another after it was opened again.
    pub fn greet(&mut self) {
        match &mut self.census {
            Some(census) => census.wanted = Urgency::Held,
            None => self.queues[Urgency::Held as usize].push_front(Step::greeting()),
        }
    }

    /// `None` until the local node has answered.
    pub fn local_state(&self) -> Option<PortState> {
        let local = self.map.local?;
        // A switch's own port is always there, but has a LID only from a subnet manager.
        match (local.port, self.map.address(local)?.lid) {
            (0, None) => Some(PortState::Init),
            (0, Some(_)) => Some(PortState::Active),
            _ => Some(self.map[local].state()),
        }
    }

    /// Rises with every change to the topology.
    pub fn version(&self) -> u64 {
        self.map.version
    }

    /// The LID at which the device with this port, and no other, answers.
    pub fn sole_lid(&self, end: End) -> Option<Lid> {
        self.map.sole_lid(end)
    }

    /// A bit for each of a port's virtual lanes that has counters.
    pub fn vls(&self, end: End) -> u32 {
        self.map[end].vls
    }

    pub fn is_reachable(&self, end: End) -> bool {
        self.map.is_reachable(end)
    }

    /// Whether the device has given its GUID and its LID since `time`.
    pub fn confirmed_since(&self, end: End, time: Nanos) -> bool {
        self.map.own(end).is_some_and(|own| own.confirmed_at >= time)
    }

    /// Asks a device for its GUID and LID.
    pub fn confirm(&mut self, end: End, urgency: Urgency) {
        self.queue(Job::Confirm, self.map.owner(end), urgency);
    }

    /// Looks at a port's link from both ends, or for port 0 at the switch.
    pub fn check(&mut self, end: End, urgency: Urgency) {
        self.queue(if end.port == 0 { Job::Confirm } else { Job::Link }, end, urgency);
    }

    pub fn check_local(&mut self) {
        self.map.local.into_iter().for_each(|local| self.confirm(local, Urgency::Held));
    }

    /// Whether every job up to this urgency has ended.
    pub fn has_done(&self, urgency: Urgency) -> bool {
        let idle = |queue: usize| self.queues[queue].is_empty() && self.out_counts[queue] == 0;
        (0..=urgency as usize).all(idle) && self.census.as_ref().is_none_or(|census| census.has_done(urgency))
    }

    fn queue(&mut self, job: Job, end: End, urgency: Urgency) {
        let bit = job.bit(urgency);
        if let Some(census) = &mut self.census {
            census.wanted = census.wanted.min(urgency);
        } else if self.map[end].queued & bit == 0 {
            self.map[end].queued |= bit;
            self.queues[urgency as usize].push_back(Step::start(job, end, urgency));
        }
    }

    fn start_pass(&mut self) {
        (self.pass, self.cursor) = (self.pass + 1, 0);
    }

    /// Submits the steps that the window and the budget allow.
    pub fn feed<T: Token + From<Ticket>>(&mut self, engine: &mut Engine<T>, now: Nanos) {
        if let Some(census) = &mut self.census {
            census.attend(&mut self.map, now);
            self.discovering &= !census.has_done(Urgency::Trouble);
        } else {
            self.feed_smps(engine, now);
        }
        if self.has_done(Urgency::Held) {
            self.patience = 0;
        }
    }

    fn feed_smps<T: Token + From<Ticket>>(&mut self, engine: &mut Engine<T>, now: Nanos) {
        let timeouts = engine.tally(Lane::Smp).timed_out;
        let unpaid = (timeouts - std::mem::replace(&mut self.retries_paid, timeouts)) as usize;
        if !self.discovering && unpaid > 0 {
            self.budget.spend(now, unpaid);
            self.background.spend(now, unpaid);
        }
        if now >= self.watch_at && !self.discovering {
            self.watch_at = now + self.period;
            self.watch(now);
        }
        let window = engine.limits().smp_window;
        while let Some(urgency) = self.next_queue(window, now) {
            let Some(step) = self.queues[urgency as usize].pop_front() else { break };
            let Some(step) = self.prepare(step, now) else { continue };
            if !(self.discovering || self.is_hurried() && urgency == Urgency::Held) {
                self.budget.spend(now, 1);
                self.background.spend(now, usize::from(urgency >= Urgency::Watch));
            }
            self.submit(engine, step);
        }
        if self.discovering && self.has_done(Urgency::Rolling) {
            self.discovering = false;
            (self.watch_at, self.next_pass_at) = (now, now + self.period);
            self.map.reroute(now);
        }
    }

    fn next_queue(&mut self, window: usize, now: Nanos) -> Option<Urgency> {
        let out: usize = self.out_counts.iter().sum();
        // A discovery keeps a second window queued, as some of it waits for a busy switch.
        let (room, free) = if self.discovering { (2 * window, true) } else { (window, false) };
        let hurried = self.is_hurried() && !self.queues[Urgency::Held as usize].is_empty();
        if out >= room || !(free || hurried || self.budget.available(now) > 0) {
            return None;
        }
        let waiting = |scout: &Scout, urgency: Urgency| {
            Some(urgency).filter(|_| !scout.queues[urgency as usize].is_empty())
        };
        // Questions to the dead hold their slots for long, so each kind leaves some to the more urgent.
        let held = self.out_counts[Urgency::Held as usize];
        let urgent = waiting(self, Urgency::Held)
            .or(waiting(self, Urgency::Trouble).filter(|_| free || out - held < window - window / 4));
        let background = self.out_counts[Urgency::Watch as usize..].iter().sum::<usize>();
        if urgent.is_some()
            || !(free || background < window.div_ceil(2) && self.background.available(now) > 0)
        {
            return urgent;
        }
        self.roll(now);
        self.rolling_turn ^= true;
        let (watch, rolling) = (waiting(self, Urgency::Watch), waiting(self, Urgency::Rolling));
        if self.rolling_turn { rolling.or(watch) } else { watch.or(rolling) }
    }

    /// Queues the pass's next switch once the last one's steps have all left.
    fn roll(&mut self, now: Nanos) {
        let rolling = Urgency::Rolling as usize;
        let ended = self.cursor >= self.map.nodes.len();
        if ended
            && now >= self.next_pass_at
            && !self.discovering
            && self.queues[rolling].is_empty()
            && self.out_counts[rolling] == 0
        {
            self.next_pass_at = now + self.period;
            self.start_pass();
        }
        while self.queues[rolling].is_empty() && self.cursor < self.map.nodes.len() {
            let node = End { node: self.cursor as u32, port: 0 };
            let local = self.map.local.filter(|local| local.node == node.node);
            if let Some(end) = local.or(self.map.forwards(node).then_some(node)) {
                self.queue(Job::Survey, end, Urgency::Rolling);
            }
            self.cursor += 1;
        }
        // Nodes that are found after the pass has ended wait for the next one.
        if self.cursor >= self.map.nodes.len() {
            self.cursor = usize::MAX;
        }
    }

    /// Queues a look at whatever may change soon: the local port, subnet managers, and all that is amiss.
    fn watch(&mut self, now: Nanos) {
        self.check_local();
        if !self.queues[Urgency::Watch as usize].is_empty() {
            return;
        }
        let (mut amiss, stamp) = std::mem::take(&mut self.amiss);
        if stamp != (self.map.version, self.pass) {
            amiss = self.map.amiss(now, self.reads_pkeys, self.reads_lane_maps());
        }
        amiss.iter().for_each(|&(job, end)| self.queue(job, end, Urgency::Watch));
        self.amiss = (amiss, (self.map.version, self.pass));
    }

    fn submit<T: Token + From<Ticket>>(&mut self, engine: &mut Engine<T>, step: Step) {
        let target = match step.question {
            Question::Greet => &mut self.first_target,
            _ => &mut self.map.node_mut(step.end).target,
        };
        let target = *target.get_or_insert_with(|| engine.add_target(Lane::Smp, Lid::PERMISSIVE));
        let ticket = self.out.iter().position(Option::is_none).unwrap_or(self.out.len());
        self.out.resize(self.out.len().max(ticket + 1), None);
        self.out[ticket] = Some(step);
        self.out_counts[step.urgency as usize] += 1;
        let attempts = if self.expects_silence(&step) { 1 } else { u8::MAX };
        engine.submit(target, Ticket(ticket as u16).into(), Manner::Tentative { attempts });
    }

    #[inline(never)]
    pub fn encode(&self, ticket: Ticket, mad: &mut Mad) {
        if let Some(step) = &self.out[usize::from(ticket.0)] {
            self.dialect.encode_get(
                mad,
                step.path.unwrap_or(Path::LOCAL),
                step.attribute(self.dialect),
                step.key,
            );
        }
    }

    /// Takes a step's outcome, and queues what follows from it.
    pub fn ended(&mut self, ticket: Ticket, outcome: Result<&[u8], Failure>, now: Nanos) {
        let Some(step) = self.out[usize::from(ticket.0)].take() else { return };
        self.out_counts[step.urgency as usize] -= 1;
        match outcome.map(|mad| self.dialect.data(mad)) {
            Ok(Some(data)) if self.answered(step, data, now).is_some() => {}
            Err(Failure::Silence) => {
                self.patience = self.patience.saturating_sub(1);
                self.unanswered(step, true)
            }
            _ => self.unanswered(step, false),
        }
    }

    /// When [`Scout::feed`] has more to do if no SMP ends first.
    pub fn wake_at(&self, now: Nanos) -> Nanos {
        let waiting = |queues: &[VecDeque<Step>]| queues.iter().any(|queue| !queue.is_empty());
        let rolling = self.cursor < self.map.nodes.len() || waiting(&self.queues[Urgency::Watch as usize..]);
        let times = [
            self.watch_at,
            self.next_pass_at,
            if waiting(&self.queues) || rolling { self.budget.next_at() } else { 0 },
            if rolling { self.background.next_at() } else { 0 },
        ];
        times.into_iter().filter(|&time| time > now).min().unwrap_or(Nanos::MAX)
    }
}
