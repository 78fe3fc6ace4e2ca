//! Closes the findings whose hardware has been replaced or cabled anew.

use crate::diagnose::layout::Layout;
use crate::diagnose::register::Register;
use crate::diagnose::{End, Finding, Kind, Outcome, Place, Subject};

/// Returns the subjects that it closed.
pub fn close_replaced(layout: &Layout, register: &mut Register) -> Vec<Subject> {
    let replaced: Vec<(Subject, String)> = register
        .findings()
        // Only the plan says whether another link stands in for a planned one.
        .filter(|finding| !Kind::OF_A_PLAN.contains(&finding.kind()))
        .filter_map(|finding| Some((finding.subject, replacement(layout, finding)?)))
        .collect();
    let close = |(subject, remark): (Subject, String)| {
        register.close(subject, Outcome::Replaced, Some(remark));
        subject
    };
    replaced.into_iter().map(close).collect()
}

/// Words on what has taken the place of a finding's link or node.
fn replacement(layout: &Layout, finding: &Finding) -> Option<String> {
    let end = finding.report.end.as_ref()?;
    let peer = finding.report.peer.as_ref()?;
    match finding.subject.place {
        Place::Fabric => None,
        Place::Port(_) => successor(layout, end, peer).or_else(|| successor(layout, peer, end)),
        Place::Node(guid) => {
            if (layout.node_with(guid)).is_some_and(|node| layout.has_link(node)) {
                return None;
            }
            successor(layout, peer, end)
        }
    }
}

/// Whether `stayed` now has a link to another port, which stands in for `left`. Another host's adapter does
/// not, since the first host still lacks its link.
fn successor(layout: &Layout, stayed: &End, left: &End) -> Option<String> {
    let row = layout.row(stayed.key)?;
    let now = layout.end(layout.peer(row)?);
    let stands_in = if left.is_switch() {
        now.is_switch()
    } else {
        now.name.trim().eq_ignore_ascii_case(left.name.trim())
    };
    let is_linked = layout.topology.ports()[row].state.is_linked();
    (is_linked && now.key != left.key && stands_in).then(|| format!("{stayed} now leads to {now}."))
}
