//! Finds the port that a planned end stands for.

use super::PlannedEnd;
use super::port::WrittenPort;
use crate::topology::lookup::Lookup;
use crate::topology::names::{host_and_device, is_factory_name, loose, runs};
use crate::topology::wiring::Wiring;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Resolved<'a> {
    Port {
        node: usize,
        number: u8,
    },
    /// The plan names only a host, which has this one adapter port now. It may have lost another.
    SolePort {
        node: usize,
        number: u8,
    },
    /// The name fits all of these nodes.
    Ambiguous(&'a [usize]),
    /// The node is there, and has no such port.
    UnknownPort(usize),
    Absent,
}

impl Resolved<'_> {
    pub fn port(self) -> Option<(usize, u8)> {
        match self {
            Resolved::Port { node, number } | Resolved::SolePort { node, number } => {
                Some((node, number))
            }
            _ => None,
        }
    }
}

pub(super) struct Resolver<'a> {
    wiring: &'a Wiring<'a>,
    lookup: Lookup<'a>,
}

impl<'a> Resolver<'a> {
    pub fn new(wiring: &'a Wiring<'a>) -> Resolver<'a> {
        Resolver {
            wiring,
            lookup: Lookup::new(wiring),
        }
    }

    pub fn resolve(&self, end: &PlannedEnd) -> Resolved<'_> {
        let port = WrittenPort::parse(&end.port);
        if let Some(guid) = end.guid {
            let known = self.lookup.by_guid(guid);
            // A device that was replaced has a new GUID, and the name that the old one had.
            let successor = || match *self.lookup.find(&end.name) {
                [only] if !is_factory_name(&end.name) => Some(only),
                _ => None,
            };
            let present = known.filter(|&node| self.wiring.is_present(node));
            let node = present.or_else(successor).or(known);
            return node.map_or(Resolved::Absent, |node| self.port_of(node, &port));
        }
        match &port {
            WrittenPort::Device => self.device(&end.name, &end.port),
            WrittenPort::OnChip { chip, .. } => {
                self.among(self.lookup.find(&format!("{}/{chip}", end.name)), &port)
            }
            _ => match self.lookup.find(&end.name) {
                [] => self.other_device(&end.name, ""),
                &[node]
                    if self.wiring.is_adapter(node) && host_and_device(&end.name).1.is_empty() =>
                {
                    self.sole_port(node, &port)
                }
                nodes => self.among(nodes, &port),
            },
        }
    }

    fn among<'n>(&self, nodes: &'n [usize], port: &WrittenPort) -> Resolved<'n> {
        match *nodes {
            [] => Resolved::Absent,
            [node] => self.port_of(node, port),
            _ => Resolved::Ambiguous(nodes),
        }
    }

    fn port_of(&self, node: usize, port: &WrittenPort) -> Resolved<'static> {
        let wiring = self.wiring;
        let number = match (port, wiring.rows(node)) {
            (WrittenPort::Empty | WrittenPort::Device, &[only]) if !wiring.is_switch(node) => {
                Some(wiring.topology.ports()[only].number)
            }
            _ => port.on(&wiring.topology.nodes()[node]),
        };
        number.map_or(Resolved::UnknownPort(node), |number| Resolved::Port {
            node,
            number,
        })
    }

    fn sole_port(&self, node: usize, port: &WrittenPort) -> Resolved<'static> {
        match self.port_of(node, port) {
            Resolved::Port { node, number } => Resolved::SolePort { node, number },
            other => other,
        }
    }

    /// An end whose port is an adapter: its whole description as in NDT, `mlx5_0`, or `mlx5_0/1`.
    fn device(&self, host: &str, device: &str) -> Resolved<'_> {
        let numbered = device.rsplit_once(['/', ':']).and_then(|(device, number)| {
            let number = number.trim().trim_start_matches(['p', 'P']).parse().ok()?;
            Some((device, WrittenPort::Numbers(vec![number])))
        });
        let (device, port) = numbered.unwrap_or((device, WrittenPort::Empty));
        let is_description = device.trim().contains(' ');
        if is_description && let nodes @ [_, ..] = self.lookup.find(device) {
            return self.among(nodes, &port);
        }
        let begins_with_host =
            || loose(host_and_device(device).0) == loose(host_and_device(host).0);
        match self.lookup.find(&format!("{host} {device}")) {
            [] if is_description && begins_with_host() => self.other_device(device, ""),
            [] => self.other_device(host, device),
            nodes => self.among(nodes, &port),
        }
    }

    /// An adapter that no node is named for. If its host calls its adapters in the same way, it is absent.
    /// If it does not, as with `ib0` or `HCA-1` for `mlx5_0`, it may be any of them.
    fn other_device(&self, name: &str, device: &str) -> Resolved<'_> {
        let (host, device) = match device {
            "" => host_and_device(name),
            _ => (name, device),
        };
        let nodes = self.lookup.find(host);
        let scheme = |device: &str| runs(device).next().map(str::to_lowercase);
        let has_scheme =
            |&node: &usize| scheme(host_and_device(self.wiring.name(node)).1) == scheme(device);
        match *nodes {
            [node] if self.wiring.is_switch(node) && host == name => Resolved::UnknownPort(node),
            [] => Resolved::Absent,
            [first, ..] if self.wiring.is_switch(first) && host != name => Resolved::Absent,
            _ if nodes.iter().any(has_scheme) => Resolved::Absent,
            [node] => self.sole_port(node, &WrittenPort::Empty),
            _ => Resolved::Ambiguous(nodes),
        }
    }
}
