//! Scenarios with faults planted at random.

use analyzers::diagnose::{Finding, Kind};
use fastrand::Rng;
use madsweep_rig::virtual_time::Bench;
use model::{PortKey, Topology};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

use crate::SWEEPS;

pub fn fault(kind: &str, node: &str, rest: &str) -> String {
    format!(
        "[[fault]]\nkind = '{kind}'\nnode = '{node}'\n{}\n",
        rest.replace("; ", "\n")
    )
}

pub fn flow(keys: &str) -> String {
    format!("[[flow]]\n{}\n", keys.replace("; ", "\n"))
}

pub fn host(number: usize) -> String {
    format!("cn{number:05} mlx5_0")
}

/// A fault, and what would name it exactly.
#[derive(Debug)]
pub struct Planted {
    pub kind: Kind,
    /// The port that the finding must have first, or for a link either end.
    pub at: PortKey,
    pub second: u64,
    pub direction: Option<&'static str>,
}

impl Planted {
    pub fn is_named_by(&self, finding: &Finding, bench: &Bench) -> bool {
        let began =
            finding.since.duration_since(bench.net.epoch).as_secs_f64() - self.second as f64;
        // A link that retrains without a trace in the counters is noticed by the rolling look at the topology.
        let delay = if self.kind == Kind::SlowLink {
            8.0
        } else {
            4.0
        };
        let is_there = match self.kind {
            Kind::SilentNode => finding.end.key.guid == self.at.guid,
            Kind::Congestion => finding.end.key == self.at,
            _ if self.direction == Some("from-peer") => finding.end.key == self.at,
            _ => finding.keys().any(|key| key == self.at),
        };
        finding.kind == self.kind
            && is_there
            && finding.direction == self.direction
            && (-1.0..delay).contains(&began)
    }
}

/// Writes one seed's scenario.
pub struct Plot<'a> {
    pub random: Rng,
    pub topology: &'a Topology,
    pub text: String,
    pub planted: Vec<Planted>,
    /// Nodes that have a fault, or that one hides. The agent's host and leaf have none.
    pub taken: BTreeSet<u32>,
}

impl<'a> Plot<'a> {
    /// Mixed devices, background flows up to `load`, and the small troubles of a healthy fabric.
    pub fn healthy(seed: u64, (radix, topology): &'a (u8, Topology), load: Range<u32>) -> Plot<'a> {
        let mut random = Rng::with_seed(seed);
        let mut text = format!("topology = 'fat-tree:{radix}'\nseed = {seed}\n");
        let [extended, old, level, drop] =
            [0..50, 0..25, load, 0..3].map(|percent| random.u32(percent) as f64 / 100.0);
        write!(
            text,
            "[loss]\ndrop = {drop:?}\n[[devices]]\ngeneration = 'extended'\nshare = {extended:?}\n"
        )
        .unwrap();
        write!(
            text,
            "[[devices]]\ngeneration = 'no-ietf'\nshare = {old:?}\n"
        )
        .unwrap();
        text += "[[devices]]\ngeneration = 'basic'\nshare = 0.04\n";
        text += &flow(&format!("pattern = 'uniform'; level = {level:?}"));
        let taken = [0, topology.peer(0).unwrap()]
            .map(|row| topology.ports()[row].node)
            .into();
        let mut plot = Plot {
            random,
            topology,
            text,
            planted: Vec::new(),
            taken,
        };
        for trouble in 0..5 {
            let row = plot.free_port(|_, _| true);
            let second = plot.random.u64(1..SWEEPS);
            let (kind, rest) = match trouble {
                0 => ("add-counter", "counter = 'symbol_errors'; value = 3"),
                1 => ("add-counter", "counter = 'symbol_errors'; value = 400"),
                2 => (
                    "counter-rate",
                    "counter = 'rcv_remote_physical_errors'; per_second = 50",
                ),
                3 => ("flap", "down = '300ms'; up = '1s'; times = 1"),
                _ => ("clear", ""),
            };
            plot.on_port(kind, row, second, rest);
        }
        plot.taken = [0, topology.peer(0).unwrap()]
            .map(|row| topology.ports()[row].node)
            .into();
        plot
    }

    pub fn name(&self, row: usize) -> &'a str {
        &self.topology.node_of(row).name
    }

    /// Takes a port whose node's and neighbour's names pass `test`.
    pub fn free_port(&mut self, test: impl Fn(&str, &str) -> bool) -> usize {
        let topology = self.topology;
        let nodes =
            |row: usize| [row, topology.peer(row).unwrap()].map(|end| topology.ports()[end].node);
        let fits = |&row: &usize| {
            topology
                .peer(row)
                .is_some_and(|peer| test(self.name(row), self.name(peer)))
                && nodes(row).iter().all(|node| !self.taken.contains(node))
        };
        let rows: Vec<usize> = (0..topology.len()).filter(fits).collect();
        let row = self
            .random
            .choice(rows)
            .expect("the fabric has room for the faults");
        self.taken.extend(nodes(row));
        row
    }

    pub fn on_port(&mut self, kind: &str, row: usize, second: u64, rest: &str) {
        let port = self.topology.keys()[row].port;
        self.text += &fault(
            kind,
            self.name(row),
            &format!("port = {port}; at = '{second}s'; {rest}"),
        );
    }

    pub fn plant(&mut self, which: u8) {
        let topology = self.topology;
        let second = self.random.u64(2..14);
        let variant = self.random.usize(..4);
        let at = format!("at = '{second}s'");
        let mut direction = None;
        let row = match which {
            0 => self.free_port(|name, _| !name.starts_with("cn")),
            1 => self.free_port(|name, _| name.starts_with("cn")),
            5 => self.free_port(|name, peer| !name.starts_with("cn") && !peer.starts_with("cn")),
            6 | 7 => self.free_port(|_, peer| peer.starts_with("cn")),
            _ => self.free_port(|_, _| true),
        };
        let peer = topology.peer(row).unwrap();
        let kind = match which {
            0 | 1 => {
                let node = topology.ports()[row].node;
                let cabled = topology
                    .ports()
                    .iter()
                    .filter(|port| port.node == node)
                    .filter_map(|port| port.peer);
                let hosts = cabled
                    .map(|end| topology.ports()[end as usize])
                    .filter(|port| port.is_host);
                self.taken.extend(hosts.map(|port| port.node));
                let (kind, rest) = [
                    ("silent", ""),
                    ("silent", "scope = 'pma'"),
                    ("reboot", "down = '1h'"),
                    ("reboot", "down = '7s'"),
                ][variant];
                self.text += &fault(kind, self.name(row), &format!("{at}; {rest}"));
                Kind::SilentNode
            }
            2 => {
                let counter = ["symbol_errors", "rcv_errors"][variant % 2];
                let rate = format!(
                    "counter = '{counter}'; per_second = {:?}",
                    10f64.powf(0.3 + 5.0 * self.random.f64())
                );
                let both = self.random.u8(..4) == 0;
                for &end in &[row, peer][..1 + usize::from(both)] {
                    self.on_port("counter-rate", end, second, &rate);
                }
                direction = Some(if both { "both" } else { "from-peer" });
                Kind::BadCable
            }
            3 => {
                let down = self.random.u32(50..1500);
                let up = self.random.u32(300..1800);
                self.on_port(
                    "flap",
                    row,
                    second,
                    &format!("down = '{down}ms'; up = '{up}ms'; times = {}", 3 + variant),
                );
                Kind::FlappingLink
            }
            4 => {
                self.on_port(
                    "retrain",
                    row,
                    second,
                    &format!("rate = '{}'", ["1xHDR", "2xHDR", "4xEDR", "4xQDR"][variant]),
                );
                Kind::SlowLink
            }
            5 => {
                self.on_port("link-down", row, second, "");
                Kind::DownLink
            }
            6 => {
                let to = self.name(peer);
                let count = 3 + 2 * variant;
                let level = self.random.u32(5..10);
                let until = second + self.random.u64(6..30);
                let keys = format!(
                    "to = '{to}'; count = {count}; level = 0.{level}; {at}; until = '{until}s'"
                );
                self.text += &flow(&format!("pattern = 'incast'; {keys}"));
                Kind::Congestion
            }
            _ => {
                let to = self.name(peer);
                self.text += &flow(&format!(
                    "pattern = 'incast'; to = '{to}'; count = 2; level = 0.2"
                ));
                self.text += &fault(
                    "slow-receiver",
                    to,
                    &format!("{at}; level = 0.{}", 1 + variant),
                );
                Kind::Congestion
            }
        };
        self.planted.push(Planted {
            kind,
            at: topology.keys()[row],
            second,
            direction,
        });
    }
}
