//! A three-level fat tree of radix K: K³/4 hosts, 5K²/4 switches and 3K³/2 linked ports.
//!
//! On InfiniBand every fourth host is a ConnectX-5 and the others are ConnectX-7. The core switches are
//! Quantum-2 and the others Quantum.

use mad_codec::link::{Rate, Speed, Technology};
use mad_codec::{Guid, Lid, NodeType};

use super::{Node, PortId, Topology};
use crate::model::Product;

/// The largest tree whose nodes fit in a subnet's LIDs.
const MAX_RADIX: u8 = 56;
const INTEL: u32 = 0x1175;
/// The device ids of Omni-Path's first adapter and switch.
const OMNI_PATH_DEVICES: (u16, u16) = (0x24f0, 0x2718);

pub(super) fn generate(radix: &str, technology: Technology) -> Result<Topology, String> {
    let valid = |radix: &u8| (2..=MAX_RADIX).contains(radix) && radix.is_multiple_of(2);
    let radix = radix.trim().parse().ok().filter(valid).ok_or_else(|| {
        format!(
            "the radix must be an even number from 2 to {MAX_RADIX}, as in fat-tree:16; a larger tree \
             does not fit in a subnet's LIDs"
        )
    })?;
    let pods = usize::from(radix);
    let half = usize::from(radix / 2);

    let (speed, adapter) = match technology {
        Technology::InfiniBand => (Speed::Hdr, "mlx5_0"),
        Technology::OmniPath => (Speed::Opa25, "hfi1_0"),
    };
    let rate = Rate { lanes: 4, speed };
    let mut tree = Topology {
        technology,
        ..Topology::default()
    };
    let hosts: Vec<_> = (1..=pods * half * half)
        .map(|lid| {
            add(
                &mut tree,
                NodeType::Adapter,
                format!("cn{lid:05} {adapter}"),
                1,
            )
        })
        .collect();
    let mut level = |name: &str, groups: usize| -> Vec<_> {
        let name = |at: usize| format!("{name}-{:02}-{:02}", at / half, at % half);
        (0..groups * half)
            .map(|at| add(&mut tree, NodeType::Switch, name(at), radix))
            .collect()
    };
    let leaves = level("leaf", pods);
    let spines = level("spine", pods);
    let cores = level("core", half);

    if technology == Technology::InfiniBand {
        for (number, &host) in (1..).zip(&hosts) {
            set_product(
                &mut tree,
                host,
                if number % 4 == 0 {
                    Product::ConnectX5
                } else {
                    Product::ConnectX7
                },
            );
        }
        for &switch in leaves.iter().chain(&spines) {
            set_product(&mut tree, switch, Product::Quantum);
        }
        for &switch in &cores {
            set_product(&mut tree, switch, Product::Quantum2);
        }
    }

    let port = |port0: PortId, from_zero: usize| PortId(port0.0 + 1 + from_zero as u32);
    for at in 0..pods * half {
        let pod = at / half;
        let place = at % half;
        for cable in 0..half {
            tree.connect(
                port(leaves[at], cable),
                port(hosts[at * half + cable], 0),
                rate,
            );
            tree.connect(
                port(leaves[at], half + cable),
                port(spines[pod * half + cable], place),
                rate,
            );
            tree.connect(
                port(spines[at], half + cable),
                port(cores[place * half + cable], pod),
                rate,
            );
        }
    }
    Ok(tree)
}

pub(super) fn set_product(tree: &mut Topology, port: PortId, product: Product) {
    let node = tree.ports[port].node;
    tree.nodes[node].device_id = product.device_id();
}

/// Adds a node with the next LID, and gives its port 0.
pub(super) fn add(tree: &mut Topology, node_type: NodeType, name: String, ports: u8) -> PortId {
    let lid = tree.nodes.len() as u32 + 1;
    let guid = |base: u64| Guid(base + u64::from(lid) * 16);
    let is_switch = node_type == NodeType::Switch;
    let node = tree.add(match tree.technology {
        Technology::InfiniBand => Node::new(guid(0x0002_c903 << 32), node_type, name, ports),
        Technology::OmniPath => Node {
            vendor_id: INTEL,
            device_id: if is_switch {
                OMNI_PATH_DEVICES.1
            } else {
                OMNI_PATH_DEVICES.0
            },
            enhanced_port0: is_switch,
            ..Node::new(guid(0x0011_7501 << 32), node_type, name, ports)
        },
    });
    let home = tree.home_port(node);
    tree.ports[home].lid = Lid(lid);
    tree.nodes[node].port0
}
