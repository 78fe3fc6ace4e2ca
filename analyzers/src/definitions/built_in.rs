//! The groups that follow from the topology alone, without any config.

use model::{Groups, Topology};

/// Whether the user's groups may refer to `name` without defining it.
pub(super) fn is_built_in(name: &str) -> bool {
    Groups::STANDARD.contains(&name)
}

/// Every built-in group. This runs once for each topology, and never on the sweep's thread. Groups that are
/// added here with [`Groups::with`] are stored, exported and queried like the user's.
pub(super) fn groups(topology: &Topology) -> Groups {
    Groups::standard(topology)
}
