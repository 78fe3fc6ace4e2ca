//! The hosts that the adapters' names give, and the adapters that each should have.

use std::collections::{HashMap, HashSet};

use super::names::{natural_order, series};
use super::sets::{classes, counts};
use super::wiring::Wiring;
use crate::host_name::{self, host_of, is_same_host, without_domain};

/// More adapters than this under one first word are not one computer's.
const MOST_SLOTS: usize = 32;
/// A host is compared with so many of the commonest sets of slots in its series.
const MOST_BUILDS: usize = 16;

/// What a host calls one of its ports. The same slot of like hosts has the same job.
pub(super) struct Slot {
    /// As in `mlx5_0`.
    pub device: String,
    pub port: u8,
}

pub(super) struct HostPort {
    pub row: usize,
    /// A position in [`Hosts::slots`]. The planes of a port share one.
    pub slot: usize,
    /// The switch that its cable leads to.
    pub switch: Option<usize>,
}

pub(super) struct Host<'a> {
    /// Without its domain, unless only that tells it from another host.
    pub name: &'a str,
    /// The same number for hosts whose names differ only in their numbers.
    pub series: usize,
    /// By slot.
    pub ports: Vec<HostPort>,
    /// The slots that it has, and those that its like have besides, in rising order. Empty if several
    /// computers go by this name.
    pub build: Vec<usize>,
}

pub(super) struct Hosts<'a> {
    pub list: Vec<Host<'a>>,
    /// In the natural order of their names.
    pub slots: Vec<Slot>,
    /// Each node's position in `list`.
    pub of_node: Vec<Option<usize>>,
}

impl Host<'_> {
    /// The place of a slot among the host's slots.
    pub fn position(&self, slot: usize) -> Option<usize> {
        self.build.binary_search(&slot).ok()
    }

    pub fn switches(&self) -> impl Iterator<Item = usize> {
        self.ports.iter().filter_map(|port| port.switch)
    }
}

impl<'a> Hosts<'a> {
    pub fn new(wiring: &Wiring<'a>) -> Hosts<'a> {
        let mut hosts = Hosts::from_names(wiring);
        for host in &mut hosts.list {
            host.ports
                .sort_unstable_by_key(|port| (port.slot, port.row));
            let is_shared = |pair: &[HostPort]| {
                pair[0].slot == pair[1].slot && wiring.node(pair[0].row) != wiring.node(pair[1].row)
            };
            host.build = host.ports.iter().map(|port| port.slot).collect();
            host.build.dedup();
            if host.build.len() > MOST_SLOTS || host.ports.windows(2).any(is_shared) {
                host.build.clear();
            }
        }
        let known = hosts.list.iter_mut().filter(|host| !host.build.is_empty());
        for mut series in classes(known.map(|host| (host.series, host))) {
            complete_builds(&mut series);
        }
        hosts
    }

    fn from_names(wiring: &Wiring<'a>) -> Hosts<'a> {
        let topology = wiring.topology;
        let mut list: Vec<Host<'a>> = Vec::new();
        let mut of_node = vec![None; wiring.nodes().len()];
        let mut by_name = HashMap::new();
        let mut all_series = HashMap::new();
        let mut slot_ids: HashMap<(&str, u8), usize> = HashMap::new();
        let adapters = wiring.nodes().filter(|&node| wiring.is_adapter(node));
        let named =
            Vec::from_iter(adapters.filter_map(|node| Some((node, host_of(wiring.name(node))?))));
        let in_two_domains = in_two_domains(named.iter().map(|&(_, host)| host));
        for (node, host) in named {
            let name = if in_two_domains.contains(&without_domain(host)) {
                host
            } else {
                host_name::short(host)
            };
            let (_, device) = host_name::split(wiring.name(node));
            let at = *by_name.entry(name.to_lowercase()).or_insert(list.len());
            if at == list.len() {
                let next = all_series.len();
                list.push(Host {
                    name,
                    series: *all_series.entry(series(name)).or_insert(next),
                    ports: Vec::new(),
                    build: Vec::new(),
                });
            }
            of_node[node] = Some(at);
            // An adapter that was replaced is remembered for a while, without a cable.
            for &row in wiring.rows(node) {
                let Some(peer) = wiring.cable(row) else {
                    continue;
                };
                let is_plane = topology.planes(row).is_some();
                let port = if is_plane {
                    1
                } else {
                    topology.ports()[row].number
                };
                let next = slot_ids.len();
                list[at].ports.push(HostPort {
                    row,
                    slot: *slot_ids.entry((device, port)).or_insert(next),
                    switch: Some(wiring.node(peer)).filter(|&other| wiring.is_switch(other)),
                });
            }
        }

        let mut slots = Vec::from_iter(slot_ids);
        slots.sort_by_cached_key(|&((device, port), _)| (natural_order(device), device, port));
        let mut ranks = vec![0; slots.len()];
        for (rank, &(_, id)) in slots.iter().enumerate() {
            ranks[id] = rank;
        }
        for port in list.iter_mut().flat_map(|host| &mut host.ports) {
            port.slot = ranks[port.slot];
        }
        let slots = slots.into_iter().map(|((device, port), _)| Slot {
            device: device.to_owned(),
            port,
        });
        Hosts {
            list,
            slots: slots.collect(),
            of_node,
        }
    }

    /// As in `mlx5_0`, or `mlx4_0 port 2`.
    pub fn slot_name(&self, slot: usize) -> String {
        let Slot { device, port } = &self.slots[slot];
        match port {
            1 if !device.is_empty() => device.clone(),
            _ => format!("{device} port {port}").trim().to_owned(),
        }
    }
}

/// The short names that hosts of different domains share.
fn in_two_domains<'a>(hosts: impl Iterator<Item = &'a str>) -> HashSet<String> {
    let mut first_with_name = HashMap::new();
    let mut shared = HashSet::new();
    for host in hosts.filter(|&host| host_name::short(host) != host) {
        let first = first_with_name.entry(without_domain(host)).or_insert(host);
        if !is_same_host(first, host) {
            shared.insert(without_domain(host));
        }
    }
    shared
}

/// Gives a host the build of others in its series, if it has a part of that and seems to be one of them.
/// It does if they outnumber its own kind on one of its switches. Where a whole switch is gone it has no
/// such neighbours, and then it must have half of the build.
fn complete_builds(series: &mut [&mut Host<'_>]) {
    let builds = counts(series.iter().map(|host| host.build.clone()));
    if builds.len() < 2 {
        return;
    }
    let build_of = |host: &Host<'_>| builds.partition_point(|(build, _)| *build < host.build);
    let mut on_switch: HashMap<(usize, usize), usize> = HashMap::new();
    for host in series.iter() {
        for (switch, _) in counts(host.switches()) {
            *on_switch.entry((switch, build_of(host))).or_default() += 1;
        }
    }
    let mut commonest = Vec::from_iter(0..builds.len());
    commonest.sort_by_key(|&at| std::cmp::Reverse((builds[at].1, builds[at].0.len())));
    commonest.truncate(MOST_BUILDS);

    for host in series {
        let own = build_of(host);
        let fits = |&other: &usize| {
            let (build, count) = &builds[other];
            let is_part = build.len() > host.build.len()
                && host.build.iter().all(|slot| build.contains(slot));
            let is_commoner = *count > builds[own].1;
            let leads_on = |switch: usize| {
                let theirs = on_switch.get(&(switch, other)).copied().unwrap_or(0);
                theirs + usize::from(is_commoner) > on_switch[&(switch, own)]
            };
            is_part
                && (host.switches().any(leads_on)
                    || is_commoner && 2 * host.build.len() >= build.len())
        };
        if let Some(other) = commonest.iter().copied().find(fits) {
            host.build = builds[other].0.clone();
        }
    }
}
