//! The groups that follow from the topology alone, without any config.

use model::{Group, Groups, Topology};

use crate::topology::Structure;

/// Whether the user's groups may refer to `name` without defining it. A tier or a rail that the fabric lacks
/// has no members.
pub(super) fn is_built_in(name: &str) -> bool {
    Groups::STANDARD.contains(&name) || is_tier_or_rail(name)
}

pub(super) fn is_tier_or_rail(name: &str) -> bool {
    [Group::TIER, Group::RAIL]
        .iter()
        .any(|prefix| Group::number_in(name, prefix).is_some())
}

/// The groups of the tiers and the rails, but for those that are among `own`, the user's. This runs once
/// for each topology, and never on the sweep's thread.
pub(super) fn tiers_and_rails(topology: &Topology, own: &[Group]) -> Vec<Group> {
    let mut groups = Structure::new(topology, own).groups();
    groups.retain(|group| own.iter().all(|other| other.name != group.name));
    groups
}
