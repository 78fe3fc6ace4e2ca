//! Taking over from a stored topology what a discovery cannot see: links that are down, and nodes that do
//! not answer. Without them, a restart would make every outage look repaired.

use std::collections::VecDeque;

use mad_codec::NodeType;
use mad_codec::smp::NodeInfo;
use model::{PortKey, Topology};

use super::Discovery;
use super::map::{DOWN_LINK_MEMORY, End, Map};
use super::wire::{Address, Link};
use crate::Nanos;

impl Discovery {
    /// Adds to a finished discovery. `down_for` says how long a stored port had been down by `now`.
    pub fn restore(&mut self, stored: &Topology, down_for: impl Fn(PortKey) -> Nanos, now: Nanos) {
        self.fastest_rates.remember(stored);
        let map = &mut self.map;
        let mut rows_of_node = vec![Vec::new(); stored.nodes().len()];
        for (row, port) in stored.ports().iter().enumerate() {
            rows_of_node[port.node as usize].push(row);
        }
        // Outwards from the ports that were discovered, so that what no link leads to any more stays away.
        // A switch that fell silent in the middle of the discovery counts with all of its ports.
        let was_discovered = |&row: &usize| {
            map.end_of(stored.keys()[row])
                .is_some_and(|end| map[end].link.is_some() || map.node(end).is_switch())
        };
        let mut open: VecDeque<usize> = (0..stored.len()).filter(was_discovered).collect();
        while let Some(row) = open.pop_front() {
            let key = stored.keys()[row];
            let Some(near) = map
                .end_of(key)
                .filter(|&near| near.port != 0 && map[near].peer.is_none())
            else {
                continue;
            };
            let link = *map[near]
                .link
                .get_or_insert_with(|| Link::from_store(&stored.ports()[row]));
            let forget_at = (!link.state.is_linked())
                .then(|| now + DOWN_LINK_MEMORY.saturating_sub(down_for(key)));
            if forget_at == Some(now) {
                continue;
            }
            map[near].forget_at = forget_at;

            let Some(peer) = stored.peer(row) else {
                continue;
            };
            let is_new_node = map.end_of(stored.keys()[peer]).is_none();
            let Some(far) = map.restore_port(stored, peer, now) else {
                continue;
            };
            if is_new_node {
                let rows = &rows_of_node[stored.ports()[peer].node as usize];
                map.node_mut(far).enhanced_port0 =
                    Some(rows.iter().any(|&row| stored.ports()[row].number == 0));
                open.extend(rows);
            }
            // The cable may lead elsewhere by now.
            let is_free = map[far].peer.is_none()
                && map[far]
                    .link
                    .is_none_or(|far| !far.state.is_linked() && !link.state.is_linked());
            if is_free {
                map[near].peer = Some(far);
                map[far].peer = Some(near);
                map[far].link = Some(link);
                map[far].forget_at = forget_at;
            }
        }
        for row in 0..stored.len() {
            if map
                .end_of(stored.keys()[row])
                .is_some_and(|end| map[end].link.is_some())
            {
                map.restore_port(stored, row, now);
            }
        }
        map.routes_stale = true;
        map.reroute(now);
    }
}

impl Map {
    /// The stored port on `row`. If discovery has not met its device, that is added as one that is silent.
    fn restore_port(&mut self, stored: &Topology, row: usize, now: Nanos) -> Option<End> {
        let node = stored.node_of(row);
        let port = &stored.ports()[row];
        let known = self.end_of(stored.keys()[row]);
        if known.is_some_and(|end| self.own(end).is_some()) {
            return known;
        }
        let info = match known {
            Some(end) => self.node(end).info,
            None => NodeInfo {
                node_type: node.kind,
                ports: node.port_count,
                system_guid: node.system_guid,
                guid: node.guid,
                device_id: node.device_id,
                vendor_id: node.vendor_id,
                ..NodeInfo::default()
            },
        };
        let end = self.admit(NodeInfo {
            port_guid: port.port_guid,
            local_port: port.number,
            ..info
        })?;
        self.node_mut(end)
            .description
            .get_or_insert_with(|| node.name.clone());
        self.set_sma_silent(end, true);
        self.set_address(
            self.owner(end),
            Address::from_store(port, node.kind == NodeType::Adapter),
            now,
        );
        Some(end)
    }
}
