//! A rail-optimised tree of Quantum-2 switches at 4x NDR, as GPU clusters are built.
//!
//! Each host has an adapter for each rail, and each group of hosts a leaf for each rail. A few groups share
//! their spines and make a pod, and cores join the pods. As on a real site, each switch has an aggregation
//! node, a management host sits on the first spine, and a storage leaf has only two uplinks.

use mad_codec::NodeType;
use mad_codec::link::{Rate, Speed};

use super::fat_tree::{add, set_product};
use super::{PortId, Topology, check_size, sizes};
use crate::model::Product;

const RATE: Rate = Rate {
    lanes: 4,
    speed: Speed::Ndr,
};
/// Cables to the tier below start at port 1, and those to the tier above after this many ports.
const DOWN_PORTS: usize = 32;
const MOST_LEAVES_IN_A_POD: usize = 24;
const MOST_PODS: usize = 64;
const STORAGE_SERVERS: usize = 4;
/// The last port, which leads to the aggregation node.
const SWITCH_PORTS: u8 = 65;

struct Builder(Topology);

impl Builder {
    /// Joins two ports, each given by its node's port 0 and its place from 0.
    fn connect(&mut self, a: (PortId, usize), b: (PortId, usize)) {
        let [a, b] = [a, b].map(|(port0, place)| PortId(port0.0 + 1 + place as u32));
        self.0.connect(a, b, RATE);
    }

    fn adapter(&mut self, name: String, product: Product) -> PortId {
        let adapter = add(&mut self.0, NodeType::Adapter, name, 1);
        set_product(&mut self.0, adapter, product);
        adapter
    }

    fn switch(&mut self, name: &str) -> PortId {
        let name = format!("MF0;{name}:MQM9700/U1");
        let switch = add(&mut self.0, NodeType::Switch, name, SWITCH_PORTS);
        set_product(&mut self.0, switch, Product::Quantum2);
        let name = "Mellanox Technologies Aggregation Node".to_owned();
        let engine = self.adapter(name, Product::AggregationNode);
        self.connect((switch, usize::from(SWITCH_PORTS) - 1), (engine, 0));
        switch
    }
}

/// `text` is `RxGxH`: the rails, the groups, and the hosts in each group.
pub(super) fn generate(text: &str) -> Result<Topology, String> {
    let Some(&[rails @ 2..=8, groups @ 1..=768, hosts @ 2..=DOWN_PORTS]) = sizes(text).as_deref()
    else {
        return Err(
            "write 2 to 8 rails, 1 to 768 groups and 2 to 32 hosts in each, as in rail-tree:4x8x16"
                .to_owned(),
        );
    };
    let groups_in_a_pod = MOST_LEAVES_IN_A_POD / rails;
    let pods = groups.div_ceil(groups_in_a_pod);
    if pods > MOST_PODS {
        return Err(format!(
            "{rails} rails allow at most {} groups",
            MOST_PODS * groups_in_a_pod
        ));
    }
    let cores_of_a_spine = if pods > 1 { groups_in_a_pod * rails } else { 0 };
    let switches = groups * rails + hosts * (pods + cores_of_a_spine) + 1;
    check_size(groups * hosts * rails + 2 * switches + STORAGE_SERVERS + 1)?;

    let mut tree = Builder(Topology::default());
    // The agent runs on the first adapter.
    let manager = tree.adapter("ufm01 mlx5_0".to_owned(), Product::ConnectX7);
    let spines = (0..pods * hosts).map(|at| format!("spine-{:02}-{:02}", at / hosts, at % hosts));
    let spines = Vec::from_iter(spines.map(|name| tree.switch(&name)));
    for group in 0..groups {
        let pod = group / groups_in_a_pod;
        for rail in 0..rails {
            let leaf = tree.switch(&format!("leaf-{group:02}-{rail}"));
            let place = group % groups_in_a_pod * rails + rail;
            for at in 0..hosts {
                let name = format!("gpu{:04} mlx5_{rail}", group * hosts + at + 1);
                let adapter = tree.adapter(name, Product::ConnectX7);
                tree.connect((leaf, at), (adapter, 0));
                tree.connect((leaf, DOWN_PORTS + at), (spines[pod * hosts + at], place));
            }
        }
    }
    for plane in 0..hosts {
        for at in 0..cores_of_a_spine {
            let core = tree.switch(&format!("core-{plane:02}-{at:02}"));
            for pod in 0..pods {
                tree.connect((spines[pod * hosts + plane], DOWN_PORTS + at), (core, pod));
            }
        }
    }

    tree.connect((spines[0], MOST_LEAVES_IN_A_POD + 1), (manager, 0));
    let storage = tree.switch("storage-leaf");
    for (at, &spine) in spines[..2].iter().enumerate() {
        tree.connect((storage, DOWN_PORTS + at), (spine, MOST_LEAVES_IN_A_POD));
    }
    for at in 0..STORAGE_SERVERS {
        let server = tree.adapter(format!("oss{:02} mlx5_0", at + 1), Product::ConnectX7);
        tree.connect((storage, at), (server, 0));
    }
    Ok(tree.0)
}
