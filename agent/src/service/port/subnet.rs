//! Telling whether a port leads to the subnet that is known already.
//!
//! Subnets have no name of their own, and most share one prefix. So they are told apart by their devices.

use std::collections::HashSet;

use mad_codec::smp::{Path, Route};
use mad_codec::{Guid, NodeType};
use model::{Ledger, Topology};

use crate::engine::Limits;
use crate::query::{self, Client};
use crate::sweep::{Halt, Link, Settings, Sweeper};

/// Where a port leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Known,
    Another,
    /// Nothing beyond the port answers.
    Nowhere,
}

/// Whether `topology` has more than the local node, and so stands for a subnet.
pub fn is_a_subnet(topology: &Topology) -> bool {
    topology.nodes().len() > 1
}

/// Usually the switch at the cable's other end settles it. Failing that, this takes a whole discovery.
pub fn reach(link: &mut Link<'_>, settings: &Settings, known: &Topology) -> Result<Reach, Halt> {
    if settings.sa.is_none()
        && neighbor(link, settings).is_some_and(|guid| switches(known).contains(&guid))
    {
        return Ok(Reach::Known);
    }
    let mut sweeper = Sweeper::new(
        link.transport,
        settings.clone(),
        Default::default(),
        Ledger::default(),
    );
    let found = sweeper.discover(link)?;
    Ok(compare(known, &found))
}

/// The GUID of the local node if that is a switch, and else of the node at the end of its cable.
fn neighbor(link: &mut Link<'_>, settings: &Settings) -> Option<Guid> {
    let limits = Limits {
        max_rate: settings.limits.max_rate,
        ..query::limits(Some(settings.limits.timeout))
    };
    let mut client = Client::new(link.transport, limits, 0);
    client.use_keys(settings.keys.clone());
    let local = client.node_info(Route::Directed(Path::LOCAL)).ok()?;
    if local.node_type == NodeType::Switch {
        return Some(local.guid);
    }
    Some(
        client
            .node_info(Route::Directed(Path::LOCAL.then(local.local_port)?))
            .ok()?
            .guid,
    )
}

fn switches(topology: &Topology) -> HashSet<Guid> {
    topology
        .nodes()
        .iter()
        .filter(|node| node.kind == NodeType::Switch)
        .map(|node| node.guid)
        .collect()
}

/// By port GUID, since an adapter with two ports may be on two subnets.
fn adapter_ports(topology: &Topology) -> HashSet<Guid> {
    let rows = (0..topology.len()).filter(|&row| topology.node_of(row).kind != NodeType::Switch);
    rows.map(|row| topology.ports()[row].port_guid).collect()
}

/// Either may be a small part of the other, as a fabric comes up or grows. The adapters count too, for a
/// subnet whose only switch was replaced; a few hosts that have moved do not make two subnets one.
fn compare(known: &Topology, found: &Topology) -> Reach {
    let mostly_shared = |of: fn(&Topology) -> HashSet<Guid>, at_least: usize| {
        let known = of(known);
        let found = of(found);
        let shared = known.intersection(&found).count();
        shared >= at_least && 2 * shared >= known.len().min(found.len())
    };
    if !is_a_subnet(found) {
        return Reach::Nowhere;
    }
    // The local port is one that is shared wherever its cable leads. Two hosts that are cabled to each
    // other have only one more.
    let back_to_back = switches(known).is_empty() && switches(found).is_empty();
    if mostly_shared(switches, 1) || mostly_shared(adapter_ports, if back_to_back { 1 } else { 2 })
    {
        Reach::Known
    } else {
        Reach::Another
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use model::{Node, Port};

    use super::*;

    fn subnet(switches: Range<u64>, hosts: impl IntoIterator<Item = u64>) -> Topology {
        let switches = switches.map(|guid| (0x1000 + guid, NodeType::Switch));
        let mut nodes = Vec::new();
        let mut ports = Vec::new();
        for (guid, kind) in switches.chain(hosts.into_iter().map(|guid| (guid, NodeType::Adapter)))
        {
            ports.push(Port {
                node: nodes.len() as u32,
                number: 1,
                port_guid: Guid(guid),
                ..Port::default()
            });
            nodes.push(Node {
                guid: Guid(guid),
                kind,
                ..Node::default()
            });
        }
        Topology::new(nodes, ports).0
    }

    #[test]
    fn a_subnet_is_known_by_most_of_its_switches_or_of_its_adapters() {
        let known = subnet(0..10, 1..50);
        let cases = [
            (
                "every adapter is new",
                subnet(0..10, 100..150),
                Reach::Known,
            ),
            ("one leaf is up", subnet(3..4, [1]), Reach::Known),
            ("it has grown tenfold", subnet(0..100, 1..500), Reach::Known),
            ("every switch is new", subnet(20..30, 1..50), Reach::Known),
            (
                "our cable was moved",
                subnet(20..30, (100..150).chain([1])),
                Reach::Another,
            ),
            (
                "to a switch with no other host",
                subnet(20..21, [1]),
                Reach::Another,
            ),
            (
                "with a switch and a few hosts",
                subnet(9..19, (100..150).chain(1..5)),
                Reach::Another,
            ),
            ("the neighbor is silent", subnet(0..0, [1]), Reach::Nowhere),
        ];
        for (case, found, expected) in cases {
            assert_eq!(compare(&known, &found), expected, "{case}");
        }
    }
}
