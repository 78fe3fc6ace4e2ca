//! Fabrics in which every switch has hosts: a dragonfly and a torus, at 4x HDR.

use mad_codec::NodeType;
use mad_codec::link::{Rate, Speed};

use super::fat_tree::add;
use super::{PortId, Topology, check_size, sizes};

const RATE: Rate = Rate {
    lanes: 4,
    speed: Speed::Hdr,
};
const SWITCH_PORTS: u8 = 40;
const HOSTS_ON_A_TORUS_SWITCH: usize = 2;

/// Switches with their hosts, on which each further cable takes the next free port.
struct Builder {
    topology: Topology,
    /// For each switch, the last port that has a cable.
    last_used: Vec<PortId>,
}

impl Builder {
    fn new(names: impl ExactSizeIterator<Item = String>, hosts: usize) -> Result<Builder, String> {
        check_size(names.len() * (hosts + 1))?;
        let mut topology = Topology::default();
        let mut last_used = Vec::new();
        for name in names {
            let switch = add(&mut topology, NodeType::Switch, name, SWITCH_PORTS);
            for at in 1..=hosts {
                let name = format!("cn{:05} mlx5_0", last_used.len() * hosts + at);
                let host = add(&mut topology, NodeType::Adapter, name, 1);
                topology.connect(PortId(switch.0 + at as u32), PortId(host.0 + 1), RATE);
            }
            last_used.push(PortId(switch.0 + hosts as u32));
        }
        Ok(Builder {
            topology,
            last_used,
        })
    }

    fn connect(&mut self, a: usize, b: usize) {
        let [a, b] = [a, b].map(|switch| {
            self.last_used[switch].0 += 1;
            self.last_used[switch]
        });
        self.topology.connect(a, b, RATE);
    }
}

/// Groups of A switches that are all cabled to each other, and one cable between any two groups. Each switch
/// has A/2 hosts and A/2 cables to other groups.
pub(super) fn dragonfly(text: &str) -> Result<Topology, String> {
    let size = match sizes(text).as_deref() {
        Some(&[size @ 2..=20]) if size % 2 == 0 => size,
        _ => {
            return Err(
                "a group must have an even number of switches from 2 to 20, as in dragonfly:4"
                    .to_owned(),
            );
        }
    };
    let half = size / 2;
    let groups = size * half + 1;
    let names = (0..groups * size).map(|at| format!("switch-{:03}-{:02}", at / size, at % size));
    let mut fabric = Builder::new(names, half)?;
    for group in 0..groups {
        for a in 0..size {
            for b in 0..a {
                fabric.connect(group * size + a, group * size + b);
            }
        }
    }
    for group in 0..groups {
        for other in 0..group {
            fabric.connect(
                group * size + other / half,
                other * size + (group - 1) / half,
            );
        }
    }
    Ok(fabric.topology)
}

/// A ring of switches in each of up to four dimensions.
pub(super) fn torus(text: &str) -> Result<Topology, String> {
    let is_valid =
        |sizes: &Vec<usize>| sizes.len() <= 4 && sizes.iter().all(|size| (2..=24).contains(size));
    let sizes = sizes(text).filter(is_valid);
    let sizes = sizes.ok_or("write up to four lengths from 2 to 24, as in torus:4x4x4")?;
    let count: usize = sizes.iter().product();
    let names = (0..count).map(|at| format!("switch-{at:05}"));
    let mut fabric = Builder::new(names, HOSTS_ON_A_TORUS_SWITCH)?;
    let mut stride = 1;
    for size in sizes {
        for at in 0..count {
            let place = at / stride % size;
            fabric.connect(at, at - place * stride + (place + 1) % size * stride);
        }
        stride *= size;
    }
    Ok(fabric.topology)
}
