//! `odd-rate`: a link that is slower than its like.

use mad_codec::link::Rate;

use crate::topology::sets::{classes, counts};
use crate::topology::{End, Fault, Kind, Report, Structure};

/// Links are alike if they join the same tiers and models for the same series of hosts, and on a host the
/// same adapter. A slower rate that many of them have is taken to be meant, unless it has one lane.
pub(super) fn check(structure: &Structure<'_>, served: &[Option<usize>], report: &mut Report) {
    let wiring = &structure.wiring;
    let topology = wiring.topology;
    let mut slots = vec![None; topology.len()];
    for port in structure.hosts.list.iter().flat_map(|host| &host.ports) {
        slots[port.row] = Some(port.slot);
    }
    let role = |row: usize| {
        let is_switch = wiring.is_switch(wiring.node(row));
        (
            is_switch,
            structure.tier(row),
            topology.node_of(row).device_id,
        )
    };
    let links = wiring.links().filter_map(|mut ends| {
        ends.sort_by_key(|&row| role(row));
        let lower = ends[0];
        let rate = topology.ports()[lower].rate?;
        let series = served[wiring.node(lower)].filter(|_| structure.is_tree || !role(lower).0);
        Some(((ends.map(role), series, slots[lower]), (ends, rate)))
    });
    for class in classes(links) {
        let speeds = counts(class.iter().map(|(_, rate)| rate.bytes_per_second()));
        let Some(&(usual, holders)) = speeds.iter().max_by_key(|(_, count)| *count) else {
            continue;
        };
        let is_odd = |rate: Rate| {
            let own = rate.bytes_per_second();
            let is_rare =
                |count: usize| rate.lanes == 1 || 3 * count <= holders || count == 1 && holders > 1;
            own < usual
                && speeds
                    .iter()
                    .any(|&(each, count)| each == own && is_rare(count))
        };
        let mut rates = class.iter().map(|&(_, rate)| rate);
        let Some(usual_rate) = rates.find(|rate| rate.bytes_per_second() == usual) else {
            continue;
        };
        for &(ends, rate) in class.iter().filter(|&&(_, rate)| is_odd(rate)) {
            let [end, peer] = ends.map(|row| End::row(topology, row));
            let evidence = format!(
                "{end} to {peer} runs at {rate}, where {holders} of the {} links like it run at {usual_rate}",
                class.len()
            );
            let next_step =
                "Reseat or replace the cable, and check the rates that both ports have enabled";
            report.faults.push(Fault {
                peer: Some(peer),
                ..Fault::new(Kind::OddRate, end, evidence, next_step.to_owned())
            });
        }
    }
}
