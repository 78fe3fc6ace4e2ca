//! Discovery, and the rechecks that keep its result up to date.
//!
//! All of it is directed SMPs, which need neither LIDs nor a subnet manager. A job is a chain of
//! single-MAD [`steps`] that starts by asking a node who it is, so that nothing is learned about the
//! wrong one. The first pass is limited only by the SMP window; all that follows has a budget, which
//! only a mass change lifts.

mod answers;
mod build_topology;
mod from_sa;
mod lanes;
mod map;
mod queues;
mod restore;
mod routes;
mod steps;
mod table_snapshot;
mod watch;
mod wire;

use std::collections::VecDeque;

use mad_codec::link::{PortState, Technology};
use mad_codec::smp::Path;
use mad_codec::{Guid, Lid, Mad};
use model::FastestRates;

pub use build_topology::{BuiltTopology, Labels};
use from_sa::SaDiscovery;
pub use map::End;
use map::{DOWN_LINK_MEMORY, Map};
use steps::{Job, Step};
pub use table_snapshot::TableSnapshot;
use watch::Watchlist;
use wire::Dialect;
pub use wire::PortCodes;

use crate::engine::{Failure, Pace, Target};
pub use crate::keys::Keys;
use crate::keys::Recipient;
use crate::transport::{Endpoint, Io, LocalPort};
use crate::{MILLISECOND, Nanos, SECOND};

/// When so many LIDs have moved, the subnet manager may have given out all of them anew. Two are an exchange.
const SEVERAL_LID_MOVES: u32 = 3;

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
    /// Something is irregular, and is looked at once in each period.
    Watch,
    /// The pass over everything.
    Rolling,
}

/// What an SMP from outside discovery must know of a device.
#[derive(Clone, Copy)]
pub struct SmaAccess {
    pub m_key: u64,
    pub has_port_info_extended: bool,
}

pub struct Discovery {
    dialect: Dialect,
    map: Map,
    /// Where this is set, the SA is asked for everything and no SMP is sent.
    sa_discovery: Option<SaDiscovery>,
    fastest_rates: FastestRates,
    keys: Keys,
    /// The GUID of the port that we send from, as the host knows it without an SMP.
    local_guid: Option<Guid>,
    /// Whether to read adapters' P_Key tables, and on Omni-Path every port's maps to its lanes.
    reads_pkeys: bool,
    /// One queue for each [`Urgency`].
    queues: [VecDeque<Step>; 4],
    /// Jobs that will probably time out, and wait for one of the slots that such jobs may hold.
    deferred: VecDeque<Step>,
    /// How many outstanding steps occupy such a slot.
    silent_out: usize,
    /// The rolling pass's next step waits for such a slot.
    rolling_waits: bool,
    /// The outstanding steps, indexed by [`Ticket`].
    out: Vec<Option<Step>>,
    /// How many steps of each urgency are outstanding.
    out_counts: [usize; 4],
    /// For SMPs to the local node before it is known.
    first_target: Option<Target>,
    /// The limit of `--smp-rate`.
    budget: Pace,
    /// Watching and rolling get half of the budget, so that trouble always finds some.
    background: Pace,
    /// The timeouts that the budget has paid for, as each means a retry.
    retries_paid: u64,
    /// No budget applies during a discovery.
    discovering: bool,
    /// After a mass change, no budget applies to the urgent work.
    budget_lifted: bool,
    /// How many more confirmations may go unanswered before a sweep stops waiting for the rest.
    unanswered_left: u8,
    /// The ports of the switches that have appeared since the urgent work was last done.
    new_ports: usize,
    period: Nanos,
    watchlist: Watchlist,
    pass: u32,
    /// The node that the pass comes to next.
    cursor: usize,
    next_pass_at: Nanos,
    background_turn: usize,
    /// How many links were too far away to cross when that was last logged.
    too_deep_logged: usize,
}

impl Discovery {
    /// `rate` is in SMPs a second. What is irregular is looked at once in a `period`, and all else at most that often.
    pub fn new(technology: Technology, keys: Keys, rate: u32, period: Nanos) -> Discovery {
        Discovery {
            dialect: Dialect(technology),
            map: Map::default(),
            sa_discovery: None,
            fastest_rates: FastestRates::default(),
            keys,
            local_guid: None,
            reads_pkeys: false,
            queues: Default::default(),
            deferred: VecDeque::new(),
            silent_out: 0,
            rolling_waits: false,
            out: Vec::new(),
            out_counts: [0; 4],
            first_target: None,
            budget: Pace::new(rate, SECOND),
            background: Pace::new(rate.div_ceil(2), 100 * MILLISECOND),
            retries_paid: 0,
            discovering: false,
            budget_lifted: false,
            unanswered_left: 0,
            new_ports: 0,
            period: period.max(100 * MILLISECOND),
            watchlist: Watchlist::default(),
            pass: 0,
            cursor: usize::MAX,
            next_pass_at: Nanos::MAX,
            background_turn: 0,
            too_deep_logged: 0,
        }
    }

    pub fn technology(&self) -> Technology {
        self.dialect.0
    }

    pub fn use_sa(&mut self, endpoint: Endpoint, io: Option<Io>) {
        self.sa_discovery = Some(SaDiscovery::start(endpoint, io, self.keys.clone()));
    }

    /// Takes the port that was opened.
    pub fn attach(&mut self, port: &LocalPort) {
        self.local_guid = port.guid;
        if let Some(sa_discovery) = &mut self.sa_discovery {
            sa_discovery.attach(port);
        }
    }

    pub fn read_pkeys(&mut self, wanted: bool) {
        self.reads_pkeys = wanted;
        self.watchlist.invalidate();
    }

    fn reads_lane_maps(&self) -> bool {
        self.reads_pkeys && self.dialect.is_omni_path()
    }

    /// Walks the whole fabric as fast as the window allows.
    pub fn discover(&mut self) {
        self.discovering = true;
        self.start_pass();
        self.cursor = if self.map.local.is_some() {
            0
        } else {
            usize::MAX
        };
        self.greet();
    }

    pub fn is_discovering(&self) -> bool {
        self.discovering
    }

    /// Asks the local port who it is, as it may be another after it was opened again.
    pub fn greet(&mut self) {
        match &mut self.sa_discovery {
            Some(sa_discovery) => sa_discovery.wanted = Urgency::Held,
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

    /// When the next link that is down, or node that is cut off, leaves the topology.
    pub fn next_expiry(&self, now: Nanos) -> Nanos {
        let nodes = &self.map.nodes;
        let links = nodes
            .iter()
            .flat_map(|node| &node.ports)
            .filter_map(|port| port.forget_at);
        let cut_off = nodes
            .iter()
            .filter_map(|node| Some(node.cut_off_at? + DOWN_LINK_MEMORY));
        links
            .chain(cut_off)
            .filter(|&at| at > now)
            .min()
            .unwrap_or(Nanos::MAX)
    }

    /// The LID at which the device with this port, and no other, answers.
    pub fn sole_lid(&self, end: End) -> Option<Lid> {
        self.map.sole_lid(end)
    }

    /// `None` where no SMPs are sent, and for a device that is silent or whose key is not known.
    pub fn sma_access(&self, end: End) -> Option<SmaAccess> {
        let own = self
            .map
            .own(end)
            .filter(|own| !own.sma_silent && self.sa_discovery.is_none())?;
        let recipient = Recipient {
            local: None,
            path: Path::LOCAL,
            last: Some((own.guid, own.key)),
        };
        Some(SmaAccess {
            m_key: self.keys.pick(recipient, 0)?,
            has_port_info_extended: own.address?.has_port_info_extended(),
        })
    }

    /// Takes SMPs that others have sent out of the budget.
    pub fn charge(&mut self, smps: usize, now: Nanos) {
        if smps > 0 {
            self.budget.spend(now, smps);
            self.background.spend(now, smps);
        }
    }

    /// A bit for each of a port's virtual lanes that has counters.
    pub fn vls(&self, end: End) -> u32 {
        self.map[end].vls
    }

    /// How many virtual lanes have counters on some port.
    pub fn virtual_lanes(&self) -> usize {
        let mask = self
            .map
            .ends()
            .fold(0, |mask, end| mask | self.map[end].vls);
        mask.count_ones() as usize
    }

    /// The port whose LID `end` goes by: a switch's port 0, or an adapter's port itself.
    pub fn owner(&self, end: End) -> End {
        self.map.owner(end)
    }

    pub fn is_reachable(&self, end: End) -> bool {
        self.map
            .planes(end)
            .any(|plane| self.map.is_reachable(plane))
    }

    /// Whether the device did not answer when last asked who it is.
    pub fn is_sma_silent(&self, end: End) -> bool {
        self.map
            .planes(end)
            .all(|plane| self.map.is_sma_silent(plane))
    }

    /// Whether the device has given its GUID and its LID since `time`.
    pub fn confirmed_since(&self, end: End, time: Nanos) -> bool {
        self.map
            .planes(end)
            .filter_map(|plane| self.map.own(plane))
            .any(|own| own.confirmed_at >= time)
    }

    /// When the device's LID was last found to have changed, or to have been given to another port too.
    pub fn lid_changed_at(&self, end: End) -> Option<Nanos> {
        self.map.own(end)?.lid_changed_at
    }

    /// Whether several LIDs have moved since this last said so.
    pub fn take_several_lid_moves(&mut self) -> bool {
        let several = self.map.lid_moves >= SEVERAL_LID_MOVES;
        if several {
            self.map.lid_moves = 0;
        }
        several
    }

    /// Asks a device for its GUID and LID.
    pub fn confirm(&mut self, end: End, urgency: Urgency) {
        let answers = |&plane: &End| self.map.is_reachable(plane) && !self.map.is_sma_silent(plane);
        let plane = self
            .map
            .planes(end)
            .find(answers)
            .unwrap_or(self.map.owner(end));
        self.queue(Job::Confirm, plane, urgency);
    }

    /// Notes whether a device's PMA answered. SMPs go around a switch whose PMA did not, and its links are
    /// looked at from their other ends.
    pub fn set_pma_silent(&mut self, end: End, silent: bool) {
        let changed = std::mem::replace(&mut self.map.own_mut(end).pma_silent, silent) != silent;
        if changed && self.map.node(end).is_switch() {
            self.map.prefer_other_routes();
            if silent {
                self.approach(end);
            }
        }
    }

    /// A port has counted LinkDowned. SMPs go around its link until that has been looked at.
    pub fn link_went_down(&mut self, end: End) {
        if self.map.forwards(end)
            && self.map[end]
                .peer
                .is_some_and(|peer| self.map.forwards(peer))
        {
            self.map[end].may_be_down = true;
            self.map.prefer_other_routes();
        }
        self.check(end, Urgency::Trouble);
    }

    /// Looks at a port's link from both ends, or for port 0 at the switch.
    pub fn check(&mut self, end: End, urgency: Urgency) {
        self.queue(
            if end.port == 0 {
                Job::Confirm
            } else {
                Job::Link
            },
            end,
            urgency,
        );
    }

    pub fn check_local(&mut self) {
        if let Some(local) = self.map.local {
            self.confirm(local, Urgency::Held);
        }
    }

    fn start_pass(&mut self) {
        self.pass += 1;
        self.cursor = 0;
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
        let Some(step) = self.take_step(ticket) else {
            return;
        };
        match outcome.map(|mad| self.dialect.data(mad)) {
            Ok(Some(data)) if self.answered(step, data, now).is_some() => {}
            Err(Failure::Silence) => {
                self.unanswered_left = self
                    .unanswered_left
                    .saturating_sub(u8::from(step.urgency == Urgency::Held));
                self.unanswered(step, true)
            }
            _ => self.unanswered(step, false),
        }
    }
}
