//! Each question that discovery asks, what its answer means, and what follows from it.

use mad_codec::link::Speed;
use mad_codec::smp::{self, MellanoxPortInfo, NodeInfo, Path, attribute};

use super::lanes::Table;
use super::map::End;
use super::wire::{Address, AnyPortInfo, Dialect};
use super::{Discovery, Urgency};
use crate::Nanos;
use crate::keys::Recipient;

const PKEYS_PER_BLOCK: usize = 32;
const MAX_PKEY_BLOCKS: usize = 32;
/// A survey gives up on a switch after this many silent ports in a row.
const MAX_MISSES: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    /// Who a device is, and at which LID.
    Confirm,
    /// One link, from both ends.
    Link,
    /// As `Link`, to see whether a silent switch can be reached this way; needless once it has been.
    Approach,
    /// All about a switch or the local port, and the adapters on it.
    Survey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    /// A job that has not chosen its route yet.
    Start,
    /// Who the local node is.
    Greet,
    /// Whether the route still leads to this node.
    Identify,
    /// Who is beyond this port.
    Cross,
    /// PortInfo, on the near side of a link or on the far one.
    Port {
        near: bool,
    },
    Description,
    Switch,
    Fdr10,
    Manager,
    Pkeys {
        block: u8,
    },
    Lanes(Table),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub question: Question,
    pub job: Job,
    /// The port that the job was started for.
    pub subject: End,
    pub end: End,
    pub urgency: Urgency,
    /// The job has waited for a slot in which it may time out, and keeps that for all of its steps.
    pub deferred: bool,
    /// While it is out: whether it holds such a slot.
    pub may_time_out: bool,
    /// The steps that follow a NodeInfo go by its route and with its key, to reach the same node.
    pub path: Option<Path>,
    pub key: u64,
    /// When that NodeInfo was sent.
    pub since: Nanos,
    /// Keys tried before this one, or silent ports before this one.
    pub misses: u8,
}

impl Step {
    pub fn start(job: Job, end: End, urgency: Urgency) -> Step {
        Step {
            question: Question::Start,
            job,
            subject: end,
            end,
            urgency,
            deferred: false,
            may_time_out: false,
            path: None,
            key: 0,
            since: 0,
            misses: 0,
        }
    }

    /// Its bit in a port's `queued`: one for each job in each of the five queues.
    pub fn queue_bit(&self) -> u32 {
        let queue = if self.deferred {
            4
        } else {
            self.urgency as u32
        };
        1 << (5 * self.job as u32 + queue)
    }

    pub fn greeting() -> Step {
        Step {
            question: Question::Greet,
            ..Step::start(Job::Confirm, End { node: 0, port: 0 }, Urgency::Held)
        }
    }

    pub fn attribute(&self, dialect: Dialect) -> (u16, u32) {
        match self.question {
            Question::Start | Question::Greet | Question::Identify | Question::Cross => {
                (attribute::NODE_INFO, 0)
            }
            Question::Port { .. } => (attribute::PORT_INFO, dialect.port_modifier(self.end.port)),
            Question::Description => (attribute::NODE_DESCRIPTION, 0),
            Question::Switch => (attribute::SWITCH_INFO, 0),
            Question::Fdr10 => (attribute::MELLANOX_PORT_INFO, self.end.port.into()),
            Question::Manager => (attribute::SM_INFO, 0),
            Question::Pkeys { block } => (
                attribute::PKEY_TABLE,
                dialect.pkeys_modifier(self.end.port, block),
            ),
            Question::Lanes(table) => table.attribute(self.end.port),
        }
    }
}

impl Discovery {
    /// Gives a step its route and key; `None` if it has become needless or impossible.
    pub(super) fn prepare(&mut self, mut step: Step, now: Nanos) -> Option<Step> {
        if step.question == Question::Start {
            self.map[step.end].queued &= !step.queue_bit();
            self.map
                .update_route_to(self.ports_to_ask(&step).next()?, now);
            step = self.first_step(step)?;
        }
        let expected = match step.question {
            Question::Cross if step.job == Job::Survey && self.was_crossed(step.end) => {
                return None;
            }
            Question::Cross => self.map[step.end].peer,
            Question::Identify => Some(step.end),
            Question::Greet => self.map.local,
            _ => return Some(step),
        };
        let recipient = Recipient {
            local: self.local_guid,
            path: step.path.unwrap_or(Path::LOCAL),
            last: expected
                .and_then(|end| self.map.own(end))
                .map(|own| (own.guid, own.key)),
        };
        let Some(key) = self.keys.pick(recipient, step.misses) else {
            // Without its key the port would only count a violation, so it is not asked.
            if step.misses == 0 {
                self.unanswered(step, false);
            }
            return None;
        };
        Some(Step {
            key,
            since: now,
            ..step
        })
    }

    /// Whether this pass has been across the link, and the node there has answered since.
    fn was_crossed(&self, end: End) -> bool {
        self.map[end].crossed_in == self.pass
            && !self.map[end]
                .peer
                .is_some_and(|peer| self.map.is_mute(peer))
    }

    /// The ports at which a job can begin, the most promising first.
    fn ports_to_ask(&self, step: &Step) -> impl Iterator<Item = End> + use<> {
        let map = &self.map;
        let end = step.end;
        let can_ask = |&end: &End| map.forwards(end) && !map.is_mute(end);
        let is_silent = |end: End| map.is_mute(end) || map.is_pma_silent(end);
        let mut ports = match step.job {
            Job::Approach if !map[end].peer.is_some_and(is_silent) => [None, None],
            Job::Link | Job::Approach => [Some(end).filter(can_ask), map[end].peer.filter(can_ask)],
            _ if map.forwards(end) => [Some(end), None],
            _ => [map[end].live_peer().filter(can_ask), None],
        };
        ports.sort_by_key(|port| port.is_none_or(|port| map.is_pma_silent(port)));
        ports.into_iter().flatten()
    }

    fn first_step(&self, step: Step) -> Option<Step> {
        let (end, path) = self
            .ports_to_ask(&step)
            .find_map(|end| Some((end, self.map.path(end)?)))?;
        // An adapter is asked who it is through the port of its switch.
        if matches!(step.job, Job::Confirm | Job::Survey) && end != step.end {
            return Some(Step {
                question: Question::Cross,
                end,
                path: Some(path.then(end.port)?),
                ..step
            });
        }
        Some(Step {
            question: Question::Identify,
            end,
            path: Some(path),
            ..step
        })
    }

    /// How often to send a step that will probably get no answer; `None` for one that should get one.
    pub(super) fn attempts(&self, step: &Step) -> Option<u8> {
        let recipient = match step.question {
            Question::Identify => step.end,
            Question::Cross if self.map[step.end].blocked => return Some(1),
            Question::Cross => self.map[step.end].peer?,
            _ => return None,
        };
        if self.map.is_mute(recipient) {
            return Some(1);
        }
        self.map.is_pma_silent(recipient).then_some(2)
    }

    /// Surveys the switch that `step` has reached, which is new or back after who knows what.
    fn survey_arrival(&mut self, step: Step, switch: End) {
        self.new_ports += usize::from(self.map.node(switch).info.ports);
        let survey = Step {
            job: Job::Survey,
            urgency: self.urgency_of_news(),
            deferred: false,
            ..step
        };
        self.follow(survey, Question::Port { near: true }, switch.at(0));
    }

    /// Queues a further step of the same job. A survey takes its turn, and a short job ends first.
    fn follow(&mut self, step: Step, question: Question, end: End) {
        let (next, queue) = (
            Step {
                question,
                end,
                misses: 0,
                ..step
            },
            &mut self.queues[step.urgency as usize],
        );
        if step.job == Job::Survey {
            queue.push_back(next)
        } else {
            queue.push_front(next)
        }
    }

    /// `None` if the answer cannot be true.
    pub(super) fn answered(&mut self, step: Step, data: &[u8], now: Nanos) -> Option<()> {
        let (end, dialect) = (step.end, self.dialect);
        match step.question {
            Question::Start => {}
            Question::Greet => self.greeted(step, dialect.node_info(data)?)?,
            Question::Identify => self.identified(step, dialect.node_info(data)?)?,
            Question::Cross => self.crossed(step, dialect.node_info(data)?, now)?,
            Question::Port { near } => self.port_read(step, near, dialect.port_info(data)?, now)?,
            Question::Description => {
                let description = Some(smp::description(data.get(..64)?));
                self.map.version += u64::from(replace(
                    &mut self.map.node_mut(end).description,
                    description,
                ));
            }
            Question::Switch => {
                let enhanced = Some(dialect.enhanced_port0(data)?);
                self.map.version += u64::from(replace(
                    &mut self.map.node_mut(end).enhanced_port0,
                    enhanced,
                ));
            }
            Question::Fdr10 => {
                let info = MellanoxPortInfo::decode(data)?;
                self.map.version += u64::from(replace(
                    &mut self.map[end].fdr10,
                    (info.fdr10_enabled, info.fdr10_active),
                ));
            }
            Question::Manager => self.map.own_mut(end).manager = Some(dialect.sm_info(data)?),
            Question::Pkeys { block } => {
                self.pkeys_read(step, block, data.get(..2 * PKEYS_PER_BLOCK)?)
            }
            Question::Lanes(table) => {
                self.map.set_table(end, table, data)?;
                if let Some(next) = self.map.table_after(end, table) {
                    self.follow(step, Question::Lanes(next), end);
                }
            }
        }
        Some(())
    }

    fn greeted(&mut self, step: Step, info: NodeInfo) -> Option<()> {
        let local = self.map.admit(info).map(|end| self.map.owner(end))?;
        self.map.set_mute(local, false);
        if replace(&mut self.map.local, Some(local)) {
            self.map.routes_stale = true;
            let survey = Step {
                job: Job::Survey,
                urgency: self.urgency_of_news(),
                ..step
            };
            self.follow(survey, Question::Port { near: true }, local);
        } else {
            self.follow(step, Question::Port { near: true }, local);
        }
        Some(())
    }

    fn identified(&mut self, step: Step, info: NodeInfo) -> Option<()> {
        let found = self
            .map
            .find(&info)
            .filter(|&found| self.map.owner(found) == self.map.owner(step.end));
        if found.is_none() && self.map.is_local(step.end) {
            return self.greeted(step, info);
        }
        found.and(self.map.admit(info))?;
        let was_mute = self.map.set_mute(step.end, false);
        if was_mute && step.job != Job::Survey && self.map.node(step.end).is_switch() {
            self.survey_arrival(step, step.end);
        }
        self.follow(step, Question::Port { near: true }, step.end);
        Some(())
    }

    fn urgency_of_news(&self) -> Urgency {
        if self.discovering {
            Urgency::Rolling
        } else {
            Urgency::Trouble
        }
    }

    fn crossed(&mut self, step: Step, info: NodeInfo, now: Nanos) -> Option<()> {
        let near = step.end;
        // A confirmation has not asked who is on the near side, so it cannot tell what has changed.
        if step.job == Job::Confirm && self.map.find(&info) != self.map[near].peer {
            self.check(near, Urgency::Held);
            return Some(());
        }
        let far = self
            .map
            .admit(info)
            .filter(|&far| far.port != 0 && far != near)?;
        if self.map.node(far).is_switch() && !self.map.has_working_route(far) {
            self.map.reroute(now);
        }
        self.map.connect(near, far, now);
        let was_mute = self.map.set_mute(far, false);
        if step.job == Job::Survey {
            (self.map[near].crossed_in, self.map[far].crossed_in) = (self.pass, self.pass);
        }
        let node = self.map.node(far);
        if !node.is_switch() {
            if step.job == Job::Survey || node.description.is_none() {
                self.follow(step, Question::Description, far);
            }
            self.follow(step, Question::Port { near: false }, far);
        } else if node.via.is_none() && !self.map.is_local(far) {
            self.map.node_mut(far).via = Some(near);
            self.map.routes_stale |= self.map.address(far).is_some();
            self.survey_arrival(step, far);
        } else if was_mute {
            self.survey_arrival(step, far);
        } else if step.job != Job::Survey {
            self.follow(step, Question::Port { near: false }, far);
            self.follow(step, Question::Port { near: false }, far.at(0));
        }
        Some(())
    }

    fn port_read(&mut self, step: Step, near: bool, info: AnyPortInfo, now: Nanos) -> Option<()> {
        let end = step.end;
        if self.map.owner(end) == end {
            self.address_read(step, info.address(), now);
        }
        self.map[end].vls = info.vls();
        if end.port == 0 {
            if step.job == Job::Survey {
                self.follow(step, Question::Description, end);
                self.follow(step, Question::Switch, end);
                self.next_port(step, 0);
            }
            return Some(());
        }
        let link = info.link(&self.map.address(end)?);
        let state_before = self.map[end].state();
        let was_unused = !self.map.has_row(end, now);
        self.map[end].codes = info.codes(&self.map.address(end)?);
        let changed = self.map.set_link(end, link, now);
        if changed && link.state.is_linked() && link.state != state_before && !self.discovering {
            self.link_came_up(was_unused);
        }
        let node = self.map.node(end);
        if link.rate.is_some_and(|rate| rate.speed == Speed::Qdr)
            && node.info.may_run_fdr10()
            && !node.lacks_fdr10
            && step.job != Job::Confirm
        {
            self.follow(step, Question::Fdr10, end);
        }
        let wants_tables = self.map[end].tables.is_none() || step.job == Job::Survey;
        if self.reads_lane_maps() && wants_tables && link.state.is_linked() && !self.discovering {
            let later = Step {
                urgency: step.urgency.max(Urgency::Watch),
                ..step
            };
            self.follow(later, Question::Lanes(Table::ScToVl), end);
        }
        let beyond = step.path.unwrap_or(Path::LOCAL).then(end.port);
        match step.job {
            // The other end has changed too.
            Job::Confirm | Job::Survey
                if changed && link.state.is_linked() && !self.discovering =>
            {
                self.check(end, Urgency::Trouble)
            }
            Job::Confirm => {}
            _ if near && link.state.is_linked() && beyond.is_some() => self.follow(
                Step {
                    path: beyond,
                    ..step
                },
                Question::Cross,
                end,
            ),
            _ => {}
        }
        match self.map.node(end).is_switch() {
            _ if !near || step.job != Job::Survey => {}
            true => self.next_port(step, 0),
            false => self.follow(step, Question::Description, end),
        }
        Some(())
    }

    fn next_port(&mut self, step: Step, misses: u8) {
        if step.end.port < self.map.node(step.end).info.ports && misses < MAX_MISSES {
            let next = Step {
                end: step.end.at(step.end.port + 1),
                misses,
                ..step
            };
            self.queues[step.urgency as usize].push_back(next);
        }
    }

    fn address_read(&mut self, step: Step, address: Address, now: Nanos) {
        let (end, before) = (step.end, self.map.address(step.end));
        // Whoever had this LID has lost it, or shares it; and a new master may be anywhere.
        let mut others = self.map.set_address(end, address, now);
        if self.map.is_local(end) && before.is_some_and(|before| before.sm_lid != address.sm_lid) {
            others.extend(
                address
                    .sm_lid
                    .into_iter()
                    .flat_map(|lid| self.map.claimants(lid))
                    .take(4),
            );
        }
        if !self.discovering {
            others
                .into_iter()
                .for_each(|other| self.confirm(other, Urgency::Held));
        }
        let own = self.map.own_mut(end);
        (own.confirmed_at, own.key) = (own.confirmed_at.max(step.since), step.key);
        let wants_pkeys = own.pkeys.is_none() || step.job == Job::Survey;
        // No sample waits for these.
        let later = Step {
            urgency: step.urgency.max(Urgency::Watch),
            ..step
        };
        match address.is_sm() {
            true => self.follow(later, Question::Manager, end),
            false => self.map.own_mut(end).manager = None,
        }
        if self.reads_pkeys && wants_pkeys && end.port != 0 && !self.discovering {
            self.follow(later, Question::Pkeys { block: 0 }, end);
        }
    }

    fn pkeys_read(&mut self, step: Step, block: u8, data: &[u8]) {
        let capacity = usize::from(self.map.node(step.end).info.partition_capacity);
        let capacity = capacity.clamp(1, MAX_PKEY_BLOCKS * PKEYS_PER_BLOCK);
        let table = self.map.own_mut(step.end).pkeys.get_or_insert_default();
        table.resize(capacity, 0);
        let slots = table.iter_mut().skip(usize::from(block) * PKEYS_PER_BLOCK);
        let keys = data
            .as_chunks()
            .0
            .iter()
            .take(PKEYS_PER_BLOCK)
            .map(|&bytes| u16::from_be_bytes(bytes));
        let changes = slots
            .zip(keys)
            .map(|(slot, key)| u64::from(replace(slot, key)))
            .sum::<u64>();
        self.map.version += changes;
        if (usize::from(block) + 1) * PKEYS_PER_BLOCK < capacity {
            self.follow(step, Question::Pkeys { block: block + 1 }, step.end);
        }
    }

    /// A step got no answer, or with `silent` false one that is of no use.
    pub(super) fn unanswered(&mut self, step: Step, silent: bool) {
        let end = step.end;
        let asks_who = matches!(
            step.question,
            Question::Greet | Question::Identify | Question::Cross
        );
        if asks_who && silent && self.keys.has_guess_after(step.misses) {
            self.queues[step.urgency as usize].push_back(Step {
                misses: step.misses + 1,
                ..step
            });
        }
        match step.question {
            Question::Identify if !self.map.is_local(end) => self.lost(end),
            Question::Cross => {
                let (was_blocked, peer) = (
                    std::mem::replace(&mut self.map[end].blocked, true),
                    self.map[end].peer,
                );
                match peer {
                    _ if was_blocked => {}
                    _ if step.job == Job::Confirm => self.check(end, Urgency::Trouble),
                    Some(peer) if self.map.node(peer).is_switch() && !self.map.is_mute(peer) => {
                        self.map.routes_stale = true;
                        self.confirm(peer, Urgency::Trouble);
                    }
                    _ => {}
                }
                if let Some(adapter) = peer.filter(|&peer| !self.map.forwards(peer)) {
                    self.map.set_mute(adapter, true);
                }
            }
            Question::Port { near: true }
                if step.job == Job::Survey && end.port != 0 && self.map.node(end).is_switch() =>
            {
                self.next_port(step, if silent { step.misses + 1 } else { 0 });
            }
            Question::Fdr10 if !self.map[end].fdr10.0 => self.map.node_mut(end).lacks_fdr10 = true,
            // These are asked again in the next pass, and not in each period.
            Question::Description => _ = self.map.node_mut(end).description.get_or_insert_default(),
            Question::Switch => _ = self.map.node_mut(end).enhanced_port0.get_or_insert(false),
            Question::Pkeys { .. } => _ = self.map.own_mut(end).pkeys.get_or_insert_default(),
            Question::Lanes(_) => _ = self.map[end].tables.get_or_insert_default(),
            Question::Manager => self.map.own_mut(end).manager = None,
            _ => {}
        }
    }

    /// A switch is not where its route leads. Either the route is broken, or the switch is.
    fn lost(&mut self, end: End) {
        if self.map.is_mute(end) {
            return;
        }
        let hops: Vec<End> = self.map.hops(end).collect();
        hops.into_iter()
            .rev()
            .for_each(|hop| self.check(hop, Urgency::Trouble));
        self.map.set_mute(end, true);
        if !self.map.is_pma_silent(end) {
            self.approach(end);
        }
    }

    /// Looks at each link of a silent switch from its other end.
    pub(super) fn approach(&mut self, end: End) {
        let peers: Vec<End> = self
            .map
            .node(end)
            .ports
            .iter()
            .filter_map(|port| port.live_peer())
            .collect();
        for peer in peers {
            if self.map.forwards(peer) {
                self.queue(Job::Approach, peer, Urgency::Trouble);
            }
        }
    }
}

/// Says whether that changed anything.
fn replace<T: PartialEq>(slot: &mut T, value: T) -> bool {
    let changed = *slot != value;
    *slot = value;
    changed
}
