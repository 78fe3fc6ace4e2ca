//! Scenarios with faults planted at random.

use analyzers::diagnose::{Finding, Kind};
use fastrand::Rng;
use madsweep_rig::virtual_time::Bench;
use model::{PortKey, Topology};
use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::Range;

/// How long a scenario runs.
pub const SECONDS: u64 = 64;
/// The length of every window, and so the longest that a finding takes to close.
pub const QUIET_SECONDS: u64 = 12;
pub const FAULT_KINDS: u8 = 10;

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
    /// When it ends, if it does.
    pub repaired: Option<u64>,
    pub direction: Option<&'static str>,
}

impl Planted {
    pub fn is_named_by(&self, finding: &Finding, bench: &Bench) -> bool {
        let began =
            finding.since.duration_since(bench.net.epoch).as_secs_f64() - self.second as f64;
        // The agent may be restarting just then. A link that retrains without a trace in the counters is noticed by the rolling look at the topology.
        let delay = if self.kind == Kind::SlowLink {
            10.0
        } else {
            6.0
        };
        let end = finding.keys().next();
        let is_there = match self.kind {
            Kind::SilentNode => end.is_some_and(|end| end.guid == self.at.guid),
            Kind::Congestion | Kind::PacketLoss => end == Some(self.at),
            _ if self.direction == Some("from-peer") => end == Some(self.at),
            _ => finding.keys().any(|key| key == self.at),
        };
        finding.kind() == self.kind
            && is_there
            && finding.report.direction.as_deref() == self.direction
            && (-1.0..delay).contains(&began)
    }

    /// The slack is for noticing the repair, for three sweeps, and for the agent's two outages.
    pub fn is_closed_rightly(&self, finding: &Finding, bench: &Bench) -> bool {
        let closed = (finding.closing.as_ref())
            .map(|closing| closing.time.duration_since(bench.net.epoch).as_secs() as u64);
        match (self.repaired, closed) {
            (Some(repaired), Some(closed)) => {
                (repaired..repaired + QUIET_SECONDS + 14).contains(&closed)
            }
            (None, None) => true,
            _ => false,
        }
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
        for trouble in 0..4 {
            let row = plot.free_port(|_, _| true);
            let second = plot.random.u64(1..SECONDS);
            let (kind, rest) = match trouble {
                0 => ("add-counter", "counter = 'symbol_errors'; value = 3"),
                1 => (
                    "counter-rate",
                    "counter = 'rcv_remote_physical_errors'; per_second = 50",
                ),
                2 => ("flap", "down = '300ms'; up = '1s'; times = 1"),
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
        let end = second + self.random.u64(9..20);
        let repaired = (self.random.u8(..3) > 0).then_some(end);
        let until = format!("until = '{}s'", repaired.unwrap_or(3600));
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
                let (kind, rest) = match variant {
                    0 => ("silent", until),
                    1 => ("silent", format!("scope = 'pma'; {until}")),
                    _ => (
                        "reboot",
                        format!("down = '{}s'", repaired.unwrap_or(3600) - second),
                    ),
                };
                self.text += &fault(kind, self.name(row), &format!("{at}; {rest}"));
                Kind::SilentNode
            }
            2 => {
                let counter = ["symbol_errors", "rcv_errors"][variant % 2];
                let rate = format!(
                    "counter = '{counter}'; per_second = {:?}; {until}",
                    10f64.powf(0.3 + 5.0 * self.random.f64())
                );
                let both = self.random.u8(..4) == 0;
                for &end in &[row, peer][..1 + usize::from(both)] {
                    self.on_port("counter-rate", end, second, &rate);
                    // A counter that has stuck shows no repair until it is cleared.
                    if let Some(second) = repaired {
                        self.on_port("clear", end, second, "");
                    }
                }
                direction = Some(if both { "both" } else { "from-peer" });
                Kind::BadCable
            }
            3 => {
                let down = self.random.u32(50..1500);
                let up = self.random.u32(300..1800);
                let last = repaired.map(|end| (end - second) * 1000 / u64::from(down + up));
                let times = last.map_or(String::new(), |times| format!("times = {times}"));
                let keys = format!("down = '{down}ms'; up = '{up}ms'; {times}");
                self.on_port("flap", row, second, &keys);
                Kind::FlappingLink
            }
            4 => {
                self.on_port(
                    "retrain",
                    row,
                    second,
                    &format!("rate = '{}'", ["1xHDR", "2xHDR", "4xEDR", "4xQDR"][variant]),
                );
                if let Some(second) = repaired {
                    self.on_port("retrain", row, second, "rate = '4xHDR'");
                }
                Kind::SlowLink
            }
            5 => {
                self.on_port("link-down", row, second, &until);
                Kind::DownLink
            }
            6 => {
                let to = self.name(peer);
                let count = 3 + 2 * variant;
                let level = self.random.u32(5..10);
                let keys =
                    format!("to = '{to}'; count = {count}; level = 0.{level}; {at}; {until}");
                self.text += &flow(&format!("pattern = 'incast'; {keys}"));
                Kind::Congestion
            }
            8 => {
                let rate = 10f64.powf(1.5 + 2.0 * self.random.f64());
                let keys = format!("counter = 'xmit_discards'; per_second = {rate:?}; {until}");
                self.on_port("counter-rate", row, second, &keys);
                Kind::PacketLoss
            }
            9 => {
                let errors = self.random.u32(20..50_000);
                let keys = format!("counter = 'rcv_errors'; value = {errors}");
                self.on_port("add-counter", row, second, &keys);
                direction = Some("from-peer");
                Kind::BadCable
            }
            _ => {
                let to = self.name(peer);
                self.text += &flow(&format!(
                    "pattern = 'incast'; to = '{to}'; count = 2; level = 0.2"
                ));
                self.text += &fault(
                    "slow-receiver",
                    to,
                    &format!("{at}; {until}; level = 0.{}", 1 + variant),
                );
                Kind::Congestion
            }
        };
        self.planted.push(Planted {
            kind,
            at: topology.keys()[row],
            second,
            // A burst is over at once.
            repaired: if which == 9 { Some(second) } else { repaired },
            direction,
        });
    }
}
