//! What the answer to each of discovery's SMPs means, or the lack of one, and which step follows from it.

use mad_codec::link::Speed;
use mad_codec::smp::{self, MellanoxPortInfo, NodeInfo, Path};

use super::lanes::Table;
use super::map::{End, Fdr10};
use super::steps::{Job, Question, Step};
use super::wire::{Address, AnyPortInfo};
use super::{Discovery, Urgency};
use crate::Nanos;

const PKEYS_PER_BLOCK: usize = 32;
const MAX_PKEY_BLOCKS: usize = 32;
/// A survey gives up on a switch after this many silent ports in a row.
const MAX_MISSES: u8 = 3;

impl Discovery {
    /// Surveys the switch that `step` has reached, which is new or has been silent.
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
        let next = Step {
            question,
            end,
            misses: 0,
            ..step
        };
        let queue = &mut self.queues[step.urgency as usize];
        if step.job == Job::Survey {
            queue.push_back(next)
        } else {
            queue.push_front(next)
        }
    }

    /// Takes a step's reply. Returns `None` if the reply cannot be true.
    pub(super) fn answered(&mut self, step: Step, data: &[u8], now: Nanos) -> Option<()> {
        let end = step.end;
        let dialect = self.dialect;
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
                    Fdr10 {
                        enabled: info.fdr10_enabled,
                        active: info.fdr10_active,
                    },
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
        self.map.set_sma_silent(local, false);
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
        let was_silent = self.map.set_sma_silent(step.end, false);
        if was_silent && step.job != Job::Survey && self.map.node(step.end).is_switch() {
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
        let was_silent = self.map.set_sma_silent(far, false);
        if step.job == Job::Survey {
            self.map[near].crossed_in = self.pass;
            self.map[far].crossed_in = self.pass;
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
        } else if was_silent {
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
        let came_up = changed && link.state.is_linked() && link.state != state_before;
        if came_up && !self.discovering {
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
                    link_came_up: came_up,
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
        let end = step.end;
        let before = self.map.address(step.end);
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
            for other in others {
                self.confirm(other, Urgency::Held);
            }
        }
        let own = self.map.own_mut(end);
        own.confirmed_at = own.confirmed_at.max(step.since);
        own.key = step.key;
        let wants_pkeys = own.pkeys.is_none() || step.job == Job::Survey;
        // No sample waits for these.
        let later = Step {
            urgency: step.urgency.max(Urgency::Watch),
            ..step
        };
        if address.is_sm() {
            self.follow(later, Question::Manager, end)
        } else {
            self.map.own_mut(end).manager = None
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
                let was_blocked = std::mem::replace(&mut self.map[end].blocked, true);
                let peer = self.map[end].peer;
                match peer {
                    _ if was_blocked => {}
                    _ if step.job == Job::Confirm => self.check(end, Urgency::Trouble),
                    Some(peer)
                        if self.map.node(peer).is_switch() && !self.map.is_sma_silent(peer) =>
                    {
                        self.map.routes_stale = true;
                        self.confirm(peer, Urgency::Trouble);
                    }
                    _ => {}
                }
                if let Some(adapter) = peer.filter(|&peer| !self.map.forwards(peer)) {
                    self.map.set_sma_silent(adapter, true);
                }
            }
            Question::Port { near: true }
                if step.job == Job::Survey && end.port != 0 && self.map.node(end).is_switch() =>
            {
                self.next_port(step, if silent { step.misses + 1 } else { 0 });
            }
            Question::Fdr10 if !self.map[end].fdr10.enabled => {
                self.map.node_mut(end).lacks_fdr10 = true
            }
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
        if self.map.is_sma_silent(end) {
            return;
        }
        let hops: Vec<End> = self.map.hops(end).collect();
        for &hop in hops.iter().rev() {
            self.check(hop, Urgency::Trouble);
        }
        self.map.set_sma_silent(end, true);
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

/// Puts `value` into `slot`, and says whether that changed it.
fn replace<T: PartialEq>(slot: &mut T, value: T) -> bool {
    let changed = *slot != value;
    *slot = value;
    changed
}
