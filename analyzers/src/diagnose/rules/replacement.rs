//! Closes the findings whose hardware has been replaced or cabled anew.

use crate::diagnose::layout::Layout;
use crate::diagnose::phy::Exchange;
use crate::diagnose::register::Register;
use crate::diagnose::{End, Finding, Kind, Outcome, Place, Subject};

/// These rest on what a cable has done. The other kinds show whether they still hold after an exchange.
const OF_A_CABLE: [Kind; 5] = [
    Kind::FlappingLink,
    Kind::BadCable,
    Kind::DegradingCable,
    Kind::Optics,
    Kind::PastErrors,
];

/// Closes the findings of a cable that has been exchanged. Returns all subjects that its past could open.
pub fn close_exchanged(
    layout: &Layout,
    register: &mut Register,
    exchange: &Exchange,
) -> Vec<Subject> {
    let Some(row) = layout.row(exchange.key) else {
        return Vec::new();
    };
    let remark = format!(
        "{} now has the serial number {} in place of {}.",
        layout.end(row),
        exchange.new_serial,
        exchange.old_serial
    );
    let subjects = OF_A_CABLE.map(|kind| kind.of_port(layout.link_key(row)));
    for subject in subjects {
        register.close(subject, Outcome::Replaced, Some(remark.clone()));
        register.retired.remove(&subject);
    }
    subjects.to_vec()
}

/// Returns the subjects that it closed. `earlier` is the layout that `layout` follows.
pub fn close_replaced(earlier: &Layout, layout: &Layout, register: &mut Register) -> Vec<Subject> {
    let replaced: Vec<(Subject, String)> = register
        .findings()
        // Only the plan says whether another link stands in for a planned one.
        .filter(|finding| !Kind::OF_A_PLAN.contains(&finding.kind()))
        .filter_map(|finding| Some((finding.subject, replacement(earlier, layout, finding)?)))
        .collect();
    let close = |(subject, remark): (Subject, String)| {
        register.close(subject, Outcome::Replaced, Some(remark));
        subject
    };
    replaced.into_iter().map(close).collect()
}

/// Words on what has taken the place of a finding's link or node.
fn replacement(earlier: &Layout, layout: &Layout, finding: &Finding) -> Option<String> {
    let end = finding.report.end.as_ref()?;
    let peer = finding.report.peer.clone();
    let peer = &peer.or_else(|| neighbour(earlier, finding))?;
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

/// A port that an unhealthy switch has or had a link to, since its finding names none.
fn neighbour(layout: &Layout, finding: &Finding) -> Option<End> {
    let (Kind::SwitchHealth, Place::Node(guid)) = (finding.kind(), finding.subject.place) else {
        return None;
    };
    let mut rows = layout.rows_of(layout.node_with(guid)?);
    Some(layout.end(rows.find_map(|row| layout.topology.peer(row))?))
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
