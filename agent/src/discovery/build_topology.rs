//! From the map to a topology, and to the lists of what is irregular in it.

use std::collections::HashMap;

use analyzers::Definitions;
use mad_codec::link::{PortState, Rate, Speed};
use mad_codec::smp::{NodeInfo, SmState};
use mad_codec::{Guid, NodeType, opa};
use model::{PortKey, SubnetManager, Topology};

use super::Discovery;
use super::map::{DOWN_LINK_MEMORY, End, Map};
use super::steps::Job;
use crate::Nanos;

/// The device id of the SHARP engine in a switch, which looks like an adapter.
const AGGREGATION_NODE: u16 = 0xcf09;

/// What the user calls things.
#[derive(Clone, Default)]
pub struct Labels {
    /// By node GUID.
    pub names: HashMap<Guid, String>,
    pub definitions: Definitions,
}

/// A topology, and each row's place in the map.
pub struct BuiltTopology {
    pub topology: Topology,
    pub ends: Vec<End>,
}

impl Discovery {
    /// `tick_bytes` gives what a tick of transmit wait is worth on an InfiniBand port that runs at some rate.
    pub fn build_topology(
        &mut self,
        labels: &Labels,
        now: Nanos,
        tick_bytes: impl Fn(End, Rate) -> Option<u32>,
    ) -> BuiltTopology {
        self.map.reroute(now);
        self.log_links_too_far_away();
        let map = &self.map;
        let ends: Vec<End> = map.ends().filter(|&end| map.has_row(end, now)).collect();
        let position = |end: End| {
            ends.binary_search_by_key(&(end.node, end.port), |each| (each.node, each.port))
                .ok()
        };
        // A table that was asked for in vain is empty.
        let has_pkeys = |end: End| {
            map.own(end)
                .and_then(|own| own.pkeys.as_ref())
                .is_some_and(|table| !table.is_empty())
        };
        let mut nodes = Vec::new();
        let mut ports = Vec::with_capacity(ends.len());
        for of_node in ends.chunk_by(|a, b| a.node == b.node) {
            let node = map.node(of_node[0]);
            let description = node.description.as_deref().unwrap_or_default();
            let is_engine =
                node.info.device_id == AGGREGATION_NODE || description.contains("Aggregation Node");
            for &end in of_node {
                let address = map.address(end);
                let rate = map.rate(end);
                ports.push(model::Port {
                    node: nodes.len() as u32,
                    number: end.port,
                    port_guid: map.own(end).map(|own| own.guid).unwrap_or_default(),
                    lid: address.and_then(|address| address.lid),
                    lmc: address.map_or(0, |address| address.lmc),
                    state: if end.port == 0 {
                        PortState::Active
                    } else {
                        map[end].state()
                    },
                    rate,
                    best_rate: map.best_rate(end),
                    best_rate_seen: false,
                    mtu: map[end].link.and_then(|link| link.mtu),
                    peer: map[end].peer.and_then(position).map(|at| at as u32),
                    is_host: node.info.node_type == NodeType::Adapter
                        && !is_engine
                        && !address.is_some_and(|address| address.manages_devices()),
                    is_unresolved: self.reads_pkeys && !node.is_switch() && !has_pkeys(end)
                        || self.reads_lane_maps() && end.port != 0 && map[end].tables.is_none(),
                    word_bytes: self.technology().word_bytes(),
                    tick_bytes: match map[end].link.and_then(|link| link.transmit_lanes) {
                        Some(lanes) if node.is_switch() => Some(opa::pma::switch_tick_bytes(lanes)),
                        Some(_) => Some(opa::pma::FLIT_BYTES.into()),
                        None => rate.and_then(|rate| tick_bytes(self.device(end).0, rate)),
                    },
                });
            }
            nodes.push(model::Node {
                guid: node.info.guid,
                system_guid: node.info.system_guid,
                kind: node.info.node_type,
                name: map.name(of_node[0], labels),
                port_count: node.info.ports,
                vendor_id: node.info.vendor_id,
                device_id: node.info.device_id,
            });
        }
        self.fastest_rates.apply(&nodes, &mut ports);
        let (topology, order) = Topology::new(nodes, ports);
        BuiltTopology {
            topology,
            ends: order.into_iter().map(|at| ends[at as usize]).collect(),
        }
    }

    /// The port that stands for `end`'s device, and what its node says of itself.
    pub fn device(&self, end: End) -> (End, &NodeInfo) {
        (
            self.map.planes(end).next().unwrap_or(end),
            &self.map.node(end).info,
        )
    }

    /// The port that we send from.
    pub fn local_port(&self) -> Option<PortKey> {
        self.map.local.map(|end| PortKey {
            guid: self.map.node(end).info.guid,
            port: end.port,
        })
    }

    /// Those of every port that was read, with or without a link.
    pub fn port_codes(&self) -> HashMap<PortKey, super::PortCodes> {
        let key = |end: End| PortKey {
            guid: self.map.node(end).info.guid,
            port: end.port,
        };
        self.map
            .ends()
            .filter_map(|end| Some((key(end), self.map[end].codes?)))
            .collect()
    }

    pub fn hosts_manager(&self, end: End) -> bool {
        self.map.address(end).is_some_and(|address| address.is_sm())
    }

    /// The ports that say that they are subnet managers. This changes only with the version.
    pub fn manager_ports(&self) -> Vec<End> {
        let owners = self
            .map
            .ends()
            .filter(|&end| self.map[end].own.is_some() && self.hosts_manager(end));
        owners
            .filter(|&end| !self.map.is_sma_silent(end) && self.map.is_reachable(end))
            .collect()
    }

    /// The master first, then the others by priority.
    pub fn managers(&self, ports: &[End], labels: &Labels) -> Vec<SubnetManager> {
        let describe = |&end: &End| {
            let own = self.map.own(end)?;
            Some(SubnetManager {
                guid: own.guid,
                lid: own.address?.lid,
                port: end.port,
                name: self.map.name(end, labels),
                priority: own.manager.map(|info| info.priority),
                state: own.manager.map(|info| info.state),
            })
        };
        let ours = self
            .map
            .local
            .and_then(|local| self.map.address(local)?.sm_lid);
        let mut managers: Vec<SubnetManager> = ports.iter().filter_map(describe).collect();
        managers.sort_by_key(|sm| {
            let is_master = sm
                .state
                .map_or(sm.lid == ours, |state| state == SmState::Master);
            (!is_master, std::cmp::Reverse(sm.priority), sm.guid)
        });
        managers
    }

    /// Words for the log on the links behind which nobody has ever answered, if there are any.
    pub fn strangers(&self) -> Option<String> {
        let mut ends = self
            .map
            .ends()
            .filter(|&end| self.map[end].blocked && self.map[end].peer.is_none());
        let first = ends.next()?;
        Some(format!(
            "{} link(s) lead to nodes that do not answer SMPs, the first from {}/{}; {}",
            1 + ends.count(),
            self.map.node(first).info.guid,
            first.port,
            self.keys.why_silent()
        ))
    }

    /// Why a discovery found nothing at all.
    pub fn failure(&self) -> String {
        match &self.sa_discovery {
            Some(sa_discovery) => {
                let reason = sa_discovery
                    .failure
                    .as_deref()
                    .unwrap_or("its records lack the local port");
                format!("cannot get the topology from the SA: {reason}")
            }
            None => format!(
                "the local node does not answer SMPs; {}; where SMPs are blocked, use --discover sa",
                self.keys.why_silent()
            ),
        }
    }
}

impl Map {
    fn name(&self, end: End, labels: &Labels) -> String {
        let node = self.node(end);
        labels
            .names
            .get(&node.info.guid)
            .or(node.description.as_ref())
            .cloned()
            .unwrap_or_default()
    }

    pub(super) fn has_row(&self, end: End, now: Nanos) -> bool {
        let node = self.node(end);
        let port = &self[end];
        let recent = |since: Nanos| now.saturating_sub(since) < DOWN_LINK_MEMORY;
        let present = match end.port {
            0 => node.enhanced_port0 == Some(true),
            number => {
                number <= node.info.ports
                    && (port.state().is_linked() || port.forget_at.is_some_and(|at| now < at))
            }
        };
        present && node.cut_off_at.is_none_or(recent)
    }

    fn rate(&self, end: End) -> Option<Rate> {
        let rate = self[end].link?.rate?;
        let fdr10 =
            self[end].fdr10.active || self[end].peer.is_some_and(|peer| self[peer].fdr10.active);
        Some(if fdr10 && rate.speed == Speed::Qdr {
            Rate {
                speed: Speed::Fdr10,
                ..rate
            }
        } else {
            rate
        })
    }

    fn best_rate(&self, end: End) -> Option<Rate> {
        let enabled = |end: End| {
            let link = self[end].link?;
            Some((
                link.widths,
                link.speeds | u16::from(self[end].fdr10.enabled) << Speed::Fdr10 as u16,
            ))
        };
        let rate = self.rate(end)?;
        let near = enabled(end)?;
        let far = enabled(self[end].peer?)?;
        let lanes = (near.0 & far.0).checked_ilog2()? as u8;
        let speed = Speed::ALL
            .into_iter()
            .rfind(|&speed| (near.1 & far.1) >> speed as u16 & 1 == 1)?;
        Some(Rate {
            lanes: lanes.max(rate.lanes),
            speed: speed.max(rate.speed),
        })
    }

    /// What is worth a look in each period, as it is likely to change.
    pub(super) fn irregular(
        &self,
        now: Nanos,
        wants_pkeys: bool,
        wants_lane_maps: bool,
    ) -> Vec<(Job, End)> {
        let unmapped = |port: &super::map::Port| {
            wants_lane_maps && port.state().is_linked() && port.tables.is_none()
        };
        let job = |end: End| {
            let node = self.node(end);
            let port = &self[end];
            if let Some(own) = &port.own {
                let unread = |ports: &[super::map::Port]| {
                    ports[1..=usize::from(node.info.ports)]
                        .iter()
                        .any(|port| port.link.is_none() || unmapped(port))
                };
                let incomplete = node.description.is_none()
                    || node.is_switch() && (node.enhanced_port0.is_none() || unread(&node.ports));
                let unsettled = own.address.is_none_or(|address| {
                    address.is_sm()
                        || address
                            .lid
                            .is_none_or(|lid| self.rivals(end, lid).next().is_some())
                });
                if incomplete && !own.sma_silent {
                    return Some(if self.forwards(end) {
                        Job::Survey
                    } else {
                        Job::Link
                    });
                } else if own.sma_silent && end.port != 0 {
                    return Some(Job::Link);
                } else if own.sma_silent
                    || unsettled && (end.port == 0 || port.state().is_linked())
                    || wants_pkeys && end.port != 0 && own.pkeys.is_none()
                    || unmapped(port)
                {
                    return Some(Job::Confirm);
                }
            }
            let settled = port.state() == PortState::Active && port.peer.is_some();
            (!settled && end.port != 0 && self.forwards(end) && self.has_row(end, now))
                .then_some(Job::Link)
        };
        self.ends()
            .filter_map(|end| Some((job(end)?, end)))
            .collect()
    }
}
