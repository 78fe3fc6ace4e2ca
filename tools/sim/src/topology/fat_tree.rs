//! A three-level fat tree of radix K: K³/4 hosts, 5K²/4 switches and 3K³/2 linked ports.

use mad_codec::link::{Rate, Speed};
use mad_codec::{Guid, Lid, NodeType};

use super::{Node, PortId, Topology};

/// The largest tree whose nodes fit in a subnet's LIDs.
const MAX_RADIX: u8 = 56;
const RATE: Rate = Rate { lanes: 4, speed: Speed::Hdr };
const GUID_BASE: u64 = 0x0002_c903_0000_0000;

pub(super) fn generate(radix: &str) -> Result<Topology, String> {
    let valid = |radix: &u8| (2..=MAX_RADIX).contains(radix) && radix.is_multiple_of(2);
    let radix = radix.trim().parse().ok().filter(valid).ok_or_else(|| {
        format!(
            "the radix must be an even number from 2 to {MAX_RADIX}, as in fat-tree:16; a larger tree \
             does not fit in a subnet's LIDs"
        )
    })?;
    let (pods, half) = (usize::from(radix), usize::from(radix / 2));

    let mut tree = Topology::default();
    let hosts: Vec<_> = (1..=pods * half * half)
        .map(|lid| add(&mut tree, NodeType::Adapter, format!("cn{lid:05} mlx5_0"), 1))
        .collect();
    let mut level = |name: &str, groups: usize| -> Vec<_> {
        let name = |at: usize| format!("{name}-{:02}-{:02}", at / half, at % half);
        (0..groups * half).map(|at| add(&mut tree, NodeType::Switch, name(at), radix)).collect()
    };
    let (leaves, spines, cores) = (level("leaf", pods), level("spine", pods), level("core", half));

    let port = |port0: PortId, from_zero: usize| PortId(port0.0 + 1 + from_zero as u32);
    for at in 0..pods * half {
        let (pod, place) = (at / half, at % half);
        for cable in 0..half {
            tree.connect(port(leaves[at], cable), port(hosts[at * half + cable], 0), RATE);
            tree.connect(port(leaves[at], half + cable), port(spines[pod * half + cable], place), RATE);
            tree.connect(port(spines[at], half + cable), port(cores[place * half + cable], pod), RATE);
        }
    }
    Ok(tree)
}

/// Adds a node with the next LID, and gives its port 0.
fn add(tree: &mut Topology, node_type: NodeType, name: String, ports: u8) -> PortId {
    let lid = tree.nodes.len() as u32 + 1;
    let node = tree.add(Node::new(Guid(GUID_BASE + u64::from(lid) * 16), node_type, name, ports));
    let home = tree.home_port(node);
    tree.ports[home].lid = Lid(lid);
    tree.nodes[node].port0
}
