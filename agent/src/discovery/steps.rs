//! The jobs of discovery, the single SMPs that each consists of, and the route and key that each one takes.

use mad_codec::smp::{Path, attribute};

use super::lanes::Table;
use super::map::End;
use super::wire::Dialect;
use super::{Discovery, Urgency};
use crate::Nanos;
use crate::keys::Recipient;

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
    /// Whether it occupies one of those slots while it is outstanding.
    pub may_time_out: bool,
    /// The job has found that its link has come up, so the node beyond should answer however silent it was.
    pub link_came_up: bool,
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
            link_came_up: false,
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
                .is_some_and(|peer| self.map.is_sma_silent(peer))
    }

    /// The ports at which a job can begin, the most promising first.
    fn ports_to_ask(&self, step: &Step) -> impl Iterator<Item = End> + use<> {
        let map = &self.map;
        let end = step.end;
        let can_ask = |&end: &End| map.forwards(end) && !map.is_sma_silent(end);
        let is_silent = |end: End| map.is_sma_silent(end) || map.is_pma_silent(end);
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
            Question::Cross if step.link_came_up => return None,
            Question::Cross if self.map[step.end].blocked => return Some(1),
            Question::Cross => self.map[step.end].peer?,
            _ => return None,
        };
        if self.map.is_sma_silent(recipient) {
            return Some(1);
        }
        self.map.is_pma_silent(recipient).then_some(2)
    }
}
