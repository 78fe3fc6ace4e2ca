//! `missing-adapter` and `wrong-rail`: a host whose adapters are not cabled as those of its like.

use std::collections::HashMap;

use crate::diagnose::first_few;
use crate::topology::hosts::{Host, HostPort};
use crate::topology::sets::{classes, counts, most_common};
use crate::topology::{End, Fault, Kind, Report, Structure};

/// Finds the switch that a host's neighbours have a slot on.
struct Neighbours<'s> {
    structure: &'s Structure<'s>,
    by_switch: HashMap<usize, Vec<&'s Host<'s>>>,
}

impl<'s> Neighbours<'s> {
    fn new(structure: &'s Structure<'s>) -> Neighbours<'s> {
        let mut by_switch: HashMap<usize, Vec<&Host<'_>>> = HashMap::new();
        for host in structure
            .hosts
            .list
            .iter()
            .filter(|host| host.build.len() > 1)
        {
            for switch in host.switches() {
                by_switch.entry(switch).or_default().push(host);
            }
        }
        Neighbours {
            structure,
            by_switch,
        }
    }

    /// Where the like hosts on `host`'s switches have the adapter in that place.
    fn switch_for(&self, host: &Host<'_>, slot: usize) -> Option<End> {
        let position = host.position(slot)?;
        let others = host
            .switches()
            .filter_map(|switch| self.by_switch.get(&switch));
        let like = others.flatten().filter(|other| {
            other.series == host.series
                && other.build.len() == host.build.len()
                && other.name != host.name
        });
        let switches = like.filter_map(|other| {
            let mut ports = other.ports.iter();
            ports
                .find(|port| port.slot == other.build[position])?
                .switch
        });
        let (switch, _) = most_common(switches)?;
        Some(End::node(&self.structure.wiring.topology.nodes()[switch]))
    }
}

/// One fault for each host. A host that has no link at all is switched off, and is none.
pub(super) fn check_missing(structure: &Structure<'_>, report: &mut Report) {
    let Structure { wiring, hosts, .. } = structure;
    let neighbours = Neighbours::new(structure);
    for host in hosts.list.iter().filter(|host| host.build.len() > 1) {
        let is_up = |port: &&HostPort| wiring.link(port.row).is_some();
        let up = Vec::from_iter(host.ports.iter().filter(is_up));
        let is_missing = |slot: &usize| up.iter().all(|port| port.slot != *slot);
        let missing = Vec::from_iter(host.build.iter().copied().filter(is_missing));
        let (Some(present), Some(&first)) = (up.first(), missing.first()) else {
            continue;
        };
        let devices = first_few(missing.iter().map(|&slot| hosts.slot_name(slot)));
        let mut evidence = format!(
            "{} has {} of the {} adapter links that hosts like it have, and lacks {devices}",
            host.name,
            host.build.len() - missing.len(),
            host.build.len()
        );
        let peer = neighbours.switch_for(host, first);
        match &peer {
            Some(switch) => {
                let device = hosts.slot_name(first);
                evidence += &format!("; its neighbours have {device} on {switch}");
            }
            None => evidence += "; so do its neighbours, so a whole switch may be missing",
        }
        let end = End::node(wiring.topology.node_of(present.row));
        let next_step = format!(
            "Check the cable of {devices}, and that {} has brought it up and named it",
            host.name
        );
        report.faults.push(Fault {
            peer,
            ..Fault::new(Kind::MissingAdapter, end, evidence, next_step)
        });
    }
}

/// An adapter port that is up, on its switch.
struct Plugged<'s> {
    host: &'s Host<'s>,
    port: &'s HostPort,
    /// Its place among its host's adapters.
    position: usize,
    /// The switch's row.
    peer: usize,
}

/// The positions that are not rare on a switch, each with the number of its adapters there.
fn common_positions(on_switch: &[Plugged<'_>]) -> Vec<(usize, usize)> {
    let mut common = counts(on_switch.iter().map(|each| each.position));
    let most = common.iter().map(|&(_, count)| count).max().unwrap_or(0);
    common.retain(|&(_, count)| 2 * count > most);
    common
}

/// One fault for each adapter whose rail is rare on its switch, where like hosts are cabled by rail.
pub(super) fn check_rails(structure: &Structure<'_>, report: &mut Report) {
    let Structure { wiring, hosts, .. } = structure;
    let neighbours = Neighbours::new(structure);
    let several = hosts.list.iter().filter(|host| host.build.len() > 1);
    for like in classes(several.map(|host| ((host.series, host.build.len()), host))) {
        let mut plugged = Vec::new();
        for host in &like {
            // The first plane of a port stands for its cable.
            for planes in host.ports.chunk_by(|a, b| a.slot == b.slot) {
                let port = &planes[0];
                if let Some(switch) = port.switch
                    && let Some(peer) = wiring.link(port.row)
                    && let Some(position) = host.position(port.slot)
                {
                    plugged.push((
                        switch,
                        Plugged {
                            host,
                            port,
                            position,
                            peer,
                        },
                    ));
                }
            }
        }
        let total = plugged.len();
        let switches = classes(plugged);
        let mut by_rail = 0;
        let mut strays = Vec::new();
        let usual = most_common(switches.iter().map(|each| common_positions(each).len()));
        let usual = usual.filter(|&(_, holders)| 2 * holders > switches.len());
        for on_switch in &switches {
            let mut common = common_positions(on_switch);
            // So many hosts can be miswired alike that the switch seems to serve one more rail than its like.
            if let Some((rails, _)) = usual.filter(|&(rails, _)| common.len() == rails + 1) {
                common.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
                common.truncate(rails);
            }
            if 2 * common.len() <= like[0].build.len() {
                by_rail += on_switch.len();
                let is_common =
                    |each: &Plugged<'_>| common.iter().any(|&(at, _)| at == each.position);
                let rare = on_switch.iter().filter(|each| !is_common(each));
                strays.extend(rare.map(|each| (each, common.clone())));
            }
        }
        if 2 * by_rail > total && 4 * strays.len() <= total {
            let faults = strays
                .iter()
                .map(|(stray, common)| wrong_rail(&neighbours, stray, common));
            report.faults.extend(faults);
        }
    }
}

/// `common` has the positions that belong on the switch, each with the number of its adapters there.
fn wrong_rail(
    neighbours: &Neighbours<'_>,
    stray: &Plugged<'_>,
    common: &[(usize, usize)],
) -> Fault {
    let Structure { wiring, hosts, .. } = neighbours.structure;
    let host = stray.host;
    let end = End::row(wiring.topology, stray.port.row);
    let peer = End::row(wiring.topology, stray.peer);
    let device = hosts.slot_name(stray.port.slot);
    let theirs = first_few(
        common
            .iter()
            .map(|&(at, _)| hosts.slot_name(host.build[at])),
    );
    let count: usize = common.iter().map(|&(_, count)| count).sum();
    let evidence = format!(
        "{} has {device} on {peer}, where {count} hosts like it have {theirs}",
        host.name
    );
    let right = neighbours.switch_for(host, stray.port.slot);
    let is_on_right_switch = |port: &&HostPort| {
        let switch = port.switch.map(|at| wiring.topology.nodes()[at].guid);
        common.iter().any(|&(at, _)| host.build[at] == port.slot)
            && right.as_ref().is_some_and(|right| right.guid == switch)
    };
    let next_step = match (host.ports.iter().find(is_on_right_switch), &right) {
        (Some(other), _) => format!(
            "Exchange the cables of {device} and {} at {}",
            hosts.slot_name(other.slot),
            host.name
        ),
        (None, Some(right)) => format!("Move the cable from {peer} to {right}"),
        (None, None) => format!("Move the cable from {peer} to a leaf of its own rail"),
    };
    Fault {
        peer: Some(peer),
        ..Fault::new(Kind::WrongRail, end, evidence, next_step)
    }
}
