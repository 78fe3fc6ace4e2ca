//! The check without a plan: what differs from its like in the same fabric.

mod adapters;
mod devices;
mod rates;
mod uplinks;

use std::collections::HashMap;

use mad_codec::Guid;

use super::sets::most_common;
use super::{Report, Structure};

/// What a device says of its firmware.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Firmware {
    /// As in `28.40.1000`.
    pub version: String,
    /// The board's type. Boards of one model with different ones take different firmware.
    pub psid: Option<String>,
}

/// `firmware` is by node GUID, and may lack any node.
pub fn check_regularity(structure: &Structure<'_>, firmware: &HashMap<Guid, Firmware>) -> Report {
    let mut report = Report::default();
    let served = served_series(structure);
    uplinks::check(structure, &served, &mut report);
    adapters::check_missing(structure, &mut report);
    adapters::check_rails(structure, &mut report);
    rates::check(structure, &served, &mut report);
    devices::check_names(structure, &mut report);
    devices::check_firmware(structure, firmware, &mut report);
    report.notes.extend(structure.wiring.strangers());
    report.sorted()
}

/// For each node, the series of hosts that it is there for. That of a switch is the commonest in the tier
/// below it. This tells a storage or management leaf from a compute leaf.
fn served_series(structure: &Structure<'_>) -> Vec<Option<usize>> {
    let Structure { wiring, tiers, .. } = structure;
    let series = |node: usize| Some(structure.host_of(node)?.series);
    let mut served = Vec::from_iter(wiring.nodes().map(series));
    let mut switches = Vec::from_iter(wiring.switches());
    switches.sort_by_key(|&switch| tiers[switch]);
    for switch in switches {
        let is_below =
            |&node: &usize| tiers[node].map(|tier| tier.saturating_add(1)) == tiers[switch];
        let below = wiring.neighbours(switch).filter(is_below);
        let commonest = most_common(below.filter_map(|node| served[node]));
        served[switch] = commonest.map(|(series, _)| series);
    }
    served
}
