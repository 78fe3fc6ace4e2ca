//! What is known of the fabric: its nodes, their cables, and who has which LID.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use mad_codec::link::PortState;
use mad_codec::smp::{NodeInfo, SmInfo};
use mad_codec::{Guid, Lid, NodeType, opa};
use model::PortKey;

use super::lanes::Tables;
use super::wire::{Address, Link, PortCodes};
use crate::engine::Target;
use crate::{Nanos, SECOND};

/// Nodes are never removed, so this allows for a full subnet and years of replaced hardware.
const MAX_NODES: usize = 200_000;
/// How long a link that is down, or a node that is cut off, stays in the topology.
pub(super) const DOWN_LINK_MEMORY: Nanos = 24 * 3600 * SECOND;
/// LIDs that move further apart than this are not counted together.
const LID_MOVE_MEMORY: Nanos = 600 * SECOND;

/// A port in the map. It names the same port for as long as the agent runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct End {
    pub node: u32,
    pub port: u8,
}

impl End {
    pub fn at(self, port: u8) -> End {
        End { port, ..self }
    }
}

pub(super) struct Node {
    pub info: NodeInfo,
    pub description: Option<String>,
    pub enhanced_port0: Option<bool>,
    pub lacks_fdr10: bool,
    /// A switch's neighbour through which SMPs reach it.
    pub via: Option<End>,
    /// Since when no cable has led to it.
    pub cut_off_at: Option<Nanos>,
    pub target: Option<Target>,
    /// Indexed by port number, from 0.
    pub ports: Vec<Port>,
}

impl Node {
    pub fn is_switch(&self) -> bool {
        self.info.node_type == NodeType::Switch
    }
}

#[derive(Clone, Default)]
pub(super) struct Port {
    pub link: Option<Link>,
    pub codes: Option<PortCodes>,
    pub fdr10: Fdr10,
    /// The other end of its link. A port that is down keeps the last one that it had.
    pub peer: Option<End>,
    /// When it leaves the topology, if it had a link that is down.
    pub forget_at: Option<Nanos>,
    /// It has counted LinkDowned since its link was last looked at.
    pub may_be_down: bool,
    /// The link is up, but the last SMP across it got no answer.
    pub blocked: bool,
    /// The pass that last crossed the link.
    pub crossed_in: u32,
    /// A bit for each queue that holds a job for it.
    pub queued: u32,
    /// A bit for each virtual lane that has counters.
    pub vls: u32,
    /// Its maps to virtual lanes. Only Omni-Path has them, once they have been asked for.
    pub tables: Option<Box<Tables>>,
    /// Only on a port that has a LID of its own: an adapter's, or a switch's port 0.
    pub own: Option<Box<Own>>,
}

/// What Mellanox's ExtendedPortInfo says of FDR10, which PortInfo shows as QDR.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Fdr10 {
    pub enabled: bool,
    pub active: bool,
}

impl Port {
    pub fn state(&self) -> PortState {
        self.link.map_or(PortState::Down, |link| link.state)
    }

    /// The far end of a link that is up.
    pub fn live_peer(&self) -> Option<End> {
        self.peer.filter(|_| self.state().is_linked())
    }
}

/// What only a port with a LID of its own has.
#[derive(Clone, Default)]
pub(super) struct Own {
    pub guid: Guid,
    /// The M_Key with which it last gave its LID.
    pub key: u64,
    pub address: Option<Address>,
    /// It did not answer when last asked who it is.
    pub sma_silent: bool,
    /// Its PMA did not answer in the last sweep that asked.
    pub pma_silent: bool,
    /// The last LID that it had.
    last_lid: Option<Lid>,
    pub lid_changed_at: Option<Nanos>,
    /// After this moment it gave its GUID and then its LID.
    pub confirmed_at: Nanos,
    pub manager: Option<SmInfo>,
    pub pkeys: Option<Vec<u16>>,
}

#[derive(Default)]
pub(super) struct Map {
    pub nodes: Vec<Node>,
    /// The port that we send from.
    pub local: Option<End>,
    /// Rises with each change that shows in a topology.
    pub version: u64,
    /// Something has changed that may give shorter routes, or may have broken some.
    pub routes_stale: bool,
    /// Routes that still look whole may lead through what is probably dead.
    pub routes_suspect: bool,
    pub rerouted_at: Nanos,
    /// How many ports have lately been found with another LID than before, and when the last was.
    pub lid_moves: u32,
    last_lid_move_at: Nanos,
    /// Each distinct one of the ports' [`Tables`].
    pub lane_maps: HashMap<opa::smp::Map, Arc<opa::smp::Map>>,
    by_guid: HashMap<Guid, u32>,
    claims: HashMap<Lid, Vec<End>>,
}

impl Index<End> for Map {
    type Output = Port;
    fn index(&self, end: End) -> &Port {
        &self.nodes[end.node as usize].ports[usize::from(end.port)]
    }
}

impl IndexMut<End> for Map {
    fn index_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node as usize].ports[usize::from(end.port)]
    }
}

impl Map {
    pub fn node(&self, end: End) -> &Node {
        &self.nodes[end.node as usize]
    }

    pub fn node_mut(&mut self, end: End) -> &mut Node {
        &mut self.nodes[end.node as usize]
    }

    pub fn ends(&self) -> impl Iterator<Item = End> {
        (0..).zip(&self.nodes).flat_map(|(node, of)| {
            (0..of.ports.len()).map(move |port| End {
                node,
                port: port as u8,
            })
        })
    }

    /// The port whose LID `end` goes by.
    pub fn owner(&self, end: End) -> End {
        if self.node(end).is_switch() {
            end.at(0)
        } else {
            end
        }
    }

    pub fn own(&self, end: End) -> Option<&Own> {
        self[self.owner(end)].own.as_deref()
    }

    pub fn own_mut(&mut self, end: End) -> &mut Own {
        let owner = self.owner(end);
        self[owner].own.get_or_insert_default()
    }

    pub fn address(&self, end: End) -> Option<Address> {
        self.own(end)?.address
    }

    pub fn is_sma_silent(&self, end: End) -> bool {
        self.own(end).is_some_and(|own| own.sma_silent)
    }

    /// Notes whether a device's SMA is silent, and returns whether it was before.
    pub fn set_sma_silent(&mut self, end: End, silent: bool) -> bool {
        let was_silent = std::mem::replace(&mut self.own_mut(end).sma_silent, silent);
        if was_silent != silent {
            self.routes_stale |= self.node(end).is_switch();
            self.version += 1;
        }
        was_silent
    }

    pub fn is_pma_silent(&self, end: End) -> bool {
        self.own(end).is_some_and(|own| own.pma_silent)
    }

    /// The ports that are one device with `end`, in order. That is just its [owner](Map::owner), except on a
    /// multi-plane adapter, whose planes share a port GUID and a LID.
    pub fn planes(&self, end: End) -> impl Iterator<Item = End> + use<'_> {
        let owner = self.owner(end);
        let node = self.node(end);
        let identity = |end: End| {
            self[end]
                .own
                .as_ref()
                .map(|own| (own.guid, own.address.map(|at| at.lid)))
        };
        let last_port = if node.is_switch() {
            0
        } else {
            node.ports.len() - 1
        };
        let ports = (0..=last_port).map(move |port| end.at(port as u8));
        ports.filter(move |&port| {
            port == owner || identity(port).is_some() && identity(port) == identity(owner)
        })
    }

    pub fn end_of(&self, key: PortKey) -> Option<End> {
        let end = End {
            node: *self.by_guid.get(&key.guid)?,
            port: key.port,
        };
        (usize::from(end.port) < self.node(end).ports.len()).then_some(end)
    }

    /// The port that a NodeInfo came from, if it is known already.
    pub fn find(&self, info: &NodeInfo) -> Option<End> {
        self.end_of(PortKey {
            guid: info.guid,
            port: info.local_port,
        })
    }

    /// The port that a NodeInfo came from, added if it is new. `None` for one that cannot be true.
    pub fn admit(&mut self, info: NodeInfo) -> Option<End> {
        let first_port = u8::from(info.node_type != NodeType::Switch);
        let known_kind = !matches!(info.node_type, NodeType::Unknown(_));
        if !known_kind
            || info.guid == Guid(0)
            || info.ports == u8::MAX
            || !(first_port..=info.ports).contains(&info.local_port)
        {
            return None;
        }
        if !self.by_guid.contains_key(&info.guid) && self.nodes.len() < MAX_NODES {
            self.by_guid.insert(info.guid, self.nodes.len() as u32);
            self.nodes.push(Node {
                info,
                description: None,
                enhanced_port0: None,
                lacks_fdr10: false,
                via: None,
                cut_off_at: None,
                target: None,
                ports: Vec::new(),
            });
        }
        let end = End {
            node: *self.by_guid.get(&info.guid)?,
            port: info.local_port,
        };
        let node = self.node_mut(end);
        if node.info.node_type != info.node_type {
            return None;
        }
        // A switch whose ports were split has more of them after its reboot.
        let ports = node.ports.len().max(usize::from(info.ports) + 1);
        let changed = node.ports.len() != ports || node.info.ports != info.ports;
        node.ports.resize_with(ports, Port::default);
        node.info = info;
        self.version += u64::from(changed);
        self.own_mut(end).guid = info.port_guid;
        Some(end)
    }

    /// Notes that an SMP went from `near` to `far`.
    pub fn connect(&mut self, near: End, far: End, now: Nanos) {
        for (end, peer) in [(near, far), (far, near)] {
            let port = &mut self[end];
            let former = port.peer.replace(peer);
            let blocked = std::mem::take(&mut port.blocked);
            self.routes_stale |= blocked;
            if former == Some(peer) {
                continue;
            }
            self.version += 1;
            if let Some(former) = former.filter(|&former| self[former].peer == Some(end)) {
                self[former].peer = None;
                self.routes_stale = true;
                // A switch can be asked what is on its port now; an adapter is simply gone.
                if !self.forwards(former) {
                    self.set_link(former, Link::DOWN, now);
                }
            }
        }
        if let Some(link) = self[near].link.filter(|_| !self[far].state().is_linked()) {
            self.set_link(far, link, now);
        }
    }

    /// Takes what a port says of its link, and says whether that is news.
    pub fn set_link(&mut self, end: End, link: Link, now: Nanos) -> bool {
        let link = if link.state.is_linked() {
            link
        } else {
            Link::DOWN
        };
        if let Some(peer) = self[end].peer {
            self[peer].may_be_down = false;
        }
        let port = &mut self[end];
        port.may_be_down = false;
        let before = port.link;
        let was_linked = port.state().is_linked();
        if port.link.replace(link) == Some(link) {
            return false;
        }
        if link.state.is_linked() {
            port.forget_at = None;
        } else if was_linked {
            port.forget_at = Some(now + DOWN_LINK_MEMORY);
            port.blocked = false;
            port.fdr10 = Fdr10::default();
            if let Some(peer) = port.peer {
                self.set_link(peer, Link::DOWN, now);
            }
        }
        self.routes_stale |= before.is_some() && was_linked != link.state.is_linked();
        self.version += 1;
        before.is_some()
    }

    /// Takes a port's LIDs, and returns the other devices' ports that are thought to have any of the new ones.
    pub fn set_address(&mut self, end: End, address: Address, now: Nanos) -> Vec<End> {
        let before = self.address(end);
        self.version += u64::from(before != Some(address));
        if before.is_some_and(|before| before.lids().eq(address.lids())) {
            self.own_mut(end).address = Some(address);
            return Vec::new();
        }

        let last_lid = self.own_mut(end).last_lid;
        let moved = last_lid.is_some() && address.lid.is_some() && last_lid != address.lid;
        if moved {
            let is_recent = now < self.last_lid_move_at + LID_MOVE_MEMORY;
            self.lid_moves = if is_recent { self.lid_moves + 1 } else { 1 };
            self.last_lid_move_at = now;
        }
        // The planes of an adapter move together.
        let planes: Vec<End> = self.planes(end).collect();
        for &plane in &planes {
            for lid in self.address(plane).into_iter().flat_map(Address::lids) {
                self.claims
                    .entry(lid)
                    .or_default()
                    .retain(|&claimant| claimant != plane);
            }
            for lid in address.lids() {
                self.claims.entry(lid).or_default().push(plane);
            }
            let own = self.own_mut(plane);
            own.address = Some(address);
            own.last_lid = address.lid.or(last_lid);
            if last_lid.is_some() && last_lid != address.lid {
                own.lid_changed_at = Some(now);
            }
        }

        let rivals: Vec<End> = address
            .lids()
            .flat_map(|lid| self.rivals(end, lid).take(4))
            .collect();
        for &rival in &rivals {
            self.own_mut(rival).lid_changed_at = Some(now);
        }
        rivals
    }

    /// The ports of other devices than `end`'s that are thought to have `lid`.
    pub fn rivals(&self, end: End, lid: Lid) -> impl Iterator<Item = End> + use<'_> {
        let is_ours = move |claimant: End| {
            claimant.node == end.node && self.planes(end).any(|it| it == claimant)
        };
        self.claimants(lid)
            .iter()
            .copied()
            .filter(move |&claimant| !is_ours(claimant))
    }

    pub fn claimants(&self, lid: Lid) -> &[End] {
        self.claims.get(&lid).map_or(&[], Vec::as_slice)
    }

    /// The LID at which only `end`'s device answers. A port that cannot be asked loses a LID to one
    /// that can: the subnet manager has given it away.
    pub fn sole_lid(&self, end: End) -> Option<Lid> {
        let lid = self.address(end)?.lid?;
        let alive = |end: End| {
            self.planes(end)
                .any(|plane| !self.is_sma_silent(plane) && self.is_reachable(plane))
        };
        self.rivals(end, lid)
            .all(|rival| alive(end) && !alive(rival))
            .then_some(lid)
    }
}
