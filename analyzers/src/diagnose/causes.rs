//! One cable can show several faults at once. Its worst finding is made the cause of the others, so that
//! it gives one alert.

use std::collections::HashMap;
use std::sync::Arc;

use model::{Image, PortKey, Status};

use super::layout::Layout;
use super::register::Register;
use super::{Finding, Kind, Place};

/// What a faulty cable does while its link is up.
const SYMPTOMS: [Kind; 5] = [
    Kind::FlappingLink,
    Kind::BadCable,
    Kind::DegradingCable,
    Kind::Optics,
    Kind::SlowLink,
];
/// These follow from a symptom, when the cable fails or its port is disabled.
const OUTAGES: [Kind; 2] = [Kind::DownLink, Kind::SilentNode];

/// The link of a finding that is about one, by the lower of its ends.
fn link_of(finding: &Finding) -> Option<PortKey> {
    let is_of_a_link = finding.subject.place != Place::Fabric && !finding.is_of_a_switch();
    finding.keys().min().filter(|_| is_of_a_link)
}

pub(super) fn assign(image: &Image, layout: &Layout, register: &mut Register) {
    // The oldest of the worst, so that an alert stays as it is. A silenced finding mutes no other.
    let rank = |finding: &Finding| (finding.report.severity, finding.since, finding.kind());
    let mut roots: HashMap<PortKey, Arc<Finding>> = HashMap::new();
    for finding in register.findings() {
        if SYMPTOMS.contains(&finding.kind())
            && finding.silenced.is_none()
            && let Some(link) = link_of(finding)
            && roots.get(&link).is_none_or(|of| rank(finding) < rank(of))
        {
            roots.insert(link, Arc::clone(finding));
        }
    }
    let is_down = |key: PortKey| {
        let row = layout.row(key);
        row.is_none_or(|row| image.samples.status[row] == Status::Down)
    };
    for finding in register.findings_mut() {
        let kind = finding.kind();
        if !SYMPTOMS.contains(&kind) && !OUTAGES.contains(&kind) {
            continue;
        }
        // A host that hangs while its link is up is no fault of the cable. One that is back and awaits
        // its closing keeps the cause that it had.
        let may_follow = kind != Kind::SilentNode
            || finding.keys().any(is_down)
            || !finding.is_ongoing && finding.report.cause.is_some();
        let root = link_of(finding).and_then(|link| roots.get(&link));
        let cause = root.filter(|root| may_follow && root.id != finding.id);
        let cause = cause.map(|root| root.id.clone());
        if finding.report.cause != cause {
            Arc::make_mut(finding).report.cause = cause;
        }
    }
}
