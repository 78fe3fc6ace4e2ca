//! The labels on a switch's front panel, which technicians and plans use in place of port numbers.

use model::Node;

const QUANTUM_2: u16 = 0xd2f2;
/// A Quantum-2 has 32 cages with two ports each. One more port leads to its aggregation node.
const PANEL_PORTS: u8 = 64;

/// Whether the switch may have split ports, which changes how they are numbered.
pub(super) fn may_be_split(node: &Node) -> bool {
    node.port_count > PANEL_PORTS + 1
}

pub(crate) fn has_cages(node: &Node) -> bool {
    node.device_id == QUANTUM_2 && !may_be_split(node)
}

/// `1/17/1` for port 33 of a Quantum-2 without splits. Other models' labels are not known.
pub fn label(node: &Node, port: u8) -> Option<String> {
    (has_cages(node) && (1..=PANEL_PORTS).contains(&port))
        .then(|| format!("1/{}/{}", port.div_ceil(2), 2 - port % 2))
}

pub(super) fn port_in_cage(cage: u8, side: u8) -> Option<u8> {
    let exists = (1..=PANEL_PORTS / 2).contains(&cage) && (1..=2).contains(&side);
    exists.then(|| 2 * (cage - 1) + side)
}

/// The port that has this [`label`], on a switch that has labels.
pub fn port_of_label(label: &str) -> Option<u8> {
    let (cage, side) = label.trim().strip_prefix("1/")?.split_once('/')?;
    port_in_cage(cage.parse().ok()?, side.parse().ok()?)
}

/// The node and the port of `leaf01/1/17/1`, or of `leaf01 port 1/17/1`.
pub fn split_label(text: &str) -> Option<(&str, u8)> {
    let (node, label) = text.rsplit_once(" port ").or_else(|| {
        let (at, _) = text.rmatch_indices('/').nth(2)?;
        Some((&text[..at], &text[at + 1..]))
    })?;
    Some((node.trim(), port_of_label(label)?))
}
