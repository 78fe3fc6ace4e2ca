//! `duplicate-name` and `mixed-firmware`.

use std::collections::HashMap;

use mad_codec::{Guid, NodeType};
use model::Node;

use super::Firmware;
use crate::diagnose::{counted, first_few};
use crate::topology::names::{host_and_device, is_factory_name, natural_order, plain};
use crate::topology::sets::classes;
use crate::topology::{End, Fault, Kind, Report, Structure};

/// The nodes that have a link, by GUID. Aggregation nodes are parts of their switches.
fn devices<'a>(structure: &Structure<'a>) -> Vec<&'a Node> {
    let wiring = &structure.wiring;
    let is_device = |&node: &usize| wiring.is_present(node) && !wiring.is_aggregation_node(node);
    let nodes = wiring.nodes().filter(is_device);
    let mut nodes = Vec::from_iter(nodes.map(|node| &wiring.topology.nodes()[node]));
    nodes.sort_unstable_by_key(|node| node.guid);
    nodes
}

/// One fault for each name. All the adapters of a `localhost` count as having that name.
pub(super) fn check_names(structure: &Structure<'_>, report: &mut Report) {
    let shared_part = |node: &'_ Node| match host_and_device(&node.name) {
        (host, _) if host.eq_ignore_ascii_case("localhost") => host.to_owned(),
        _ => node.name.trim().to_owned(),
    };
    let named = devices(structure).into_iter();
    let mut unnamed = 0;
    for nodes in classes(named.map(|node| (plain(&shared_part(node)), node))) {
        let is_factory = is_factory_name(&nodes[0].name);
        if nodes.len() == 1 && !is_factory {
            continue;
        }
        unnamed += nodes
            .iter()
            .filter(|node| node.kind == NodeType::Adapter)
            .count();
        let evidence = format!(
            "the {}name {:?} is on {}: {}",
            if is_factory { "default " } else { "" },
            shared_part(nodes[0]),
            counted(nodes.len(), "node"),
            first_few(nodes.iter().map(|node| node.guid.to_string()))
        );
        let next_step =
            "Run rdma-ndd on hosts that have a host name, and name other nodes in a node name map";
        let end = End::node(nodes[0]);
        let fault = Fault::new(Kind::DuplicateName, end, evidence, next_step.to_owned());
        report.faults.push(fault);
    }
    if unnamed > 0 {
        report.notes.push(format!(
            "{unnamed} adapter(s) have no name of their own, so a missing adapter or a wrong rail among them cannot be seen"
        ));
    }
}

/// One fault for each version but the commonest, among the devices of one model and PSID.
pub(super) fn check_firmware(
    structure: &Structure<'_>,
    firmware: &HashMap<Guid, Firmware>,
    report: &mut Report,
) {
    let devices = devices(structure);
    let known = devices.iter().filter_map(|&node| {
        let own = firmware.get(&node.guid)?;
        Some(((node.vendor_id, node.device_id, &own.psid), (own, node)))
    });
    let mut unknown = devices.len();
    for model in classes(known) {
        let count = model.len();
        unknown -= count;
        let mut versions = classes(model.into_iter().map(|each| (&each.0.version, each)));
        versions.sort_by_cached_key(|same| (same.len(), natural_order(&same[0].0.version)));
        let Some(usual) = versions.pop() else {
            continue;
        };
        let Firmware { version, psid } = usual[0].0;
        let psid = psid.as_deref().unwrap_or("unknown");
        for same in versions {
            let (own, first) = same[0];
            let evidence = format!(
                "firmware {} is on {}, where {} of the {count} devices of that model and PSID {psid} have {version}",
                own.version,
                first_few(same.iter().map(|(_, node)| End::node(node).to_string())),
                usual.len(),
            );
            let next_step = "Give them all the same firmware".to_owned();
            let fault = Fault::new(Kind::MixedFirmware, End::node(first), evidence, next_step);
            report.faults.push(fault);
        }
    }
    if unknown == devices.len() {
        let note = "no device's firmware is known, so none was compared";
        report.notes.push(note.to_owned());
    } else if unknown > 0 {
        report.notes.push(format!(
            "the firmware of {unknown} of the {} devices is not known, and was not compared",
            devices.len()
        ));
    }
}
