//! The open findings.

use analyzers::diagnose::{Finding, Severity, Snapshot};

use super::{Encoding, FABRIC, Sink, series};

/// A mass failure has a finding for each host, which is more than an alert manager can take.
const MOST_FINDINGS: usize = 1000;
const SEVERITY: &str = "madsweep.finding.severity";

pub(super) fn write<S: Sink>(snapshot: &Snapshot, fabric: &str, sink: &mut S) {
    let time = snapshot.judged_at.unwrap_or_default().as_nanosecond();
    let time = u64::try_from(time).unwrap_or(0);
    // Not every database copies a resource's attributes to its points, and an alert must name its fabric.
    let fabric = match S::ENCODING {
        Encoding::Otlp => S::attributes(&[(FABRIC, fabric)]),
        Encoding::Prometheus => Vec::new(),
    };

    // The oldest come before the newer, so that an alert which fires is not displaced by its like.
    let mut open: Vec<&Finding> = snapshot.open().map(|finding| &**finding).collect();
    open.sort_unstable_by_key(|finding| {
        let report = &finding.report;
        let is_muted = finding.silenced.is_some() || report.cause.is_some();
        (is_muted, report.severity, finding.since, finding.subject)
    });
    sink.begin(series::FINDING);
    for finding in open.iter().take(MOST_FINDINGS) {
        let pairs = attributes(finding);
        let pairs: Vec<_> = pairs.iter().map(|(key, text)| (*key, &**text)).collect();
        sink.gauge([&fabric, &S::attributes(&pairs)], time, 1.0);
    }

    let omitted = open.get(MOST_FINDINGS..).unwrap_or_default();
    for (series, findings) in [
        (series::FINDINGS, &open[..]),
        (series::OMITTED_FINDINGS, omitted),
    ] {
        sink.begin(series);
        for severity in Severity::ALL {
            let of_severity = findings.iter().filter(|of| of.report.severity == severity);
            let own = S::attributes(&[(SEVERITY, severity.name())]);
            sink.gauge([&fabric, &own], time, of_severity.count() as f64);
        }
    }
}

fn attributes(finding: &Finding) -> Vec<(&'static str, String)> {
    let report = &finding.report;
    let is_silenced = finding.silenced.is_some();
    let mut pairs = vec![
        ("madsweep.finding.id", finding.id.clone()),
        ("madsweep.finding.kind", finding.kind().name().to_owned()),
        (SEVERITY, report.severity.name().to_owned()),
        ("madsweep.finding.title", finding.title().to_owned()),
        ("madsweep.finding.silenced", is_silenced.to_string()),
    ];
    pairs.extend((report.cause.clone()).map(|id| ("madsweep.finding.cause", id)));
    if let Some(end) = &report.end {
        pairs.push(("hw.id", end.key.to_string()));
        pairs.push(("hw.name", end.name.clone()));
        pairs.push(("madsweep.node.type", end.node_type.name().to_owned()));
    }
    // A dead switch's peer is only one of its neighbours, and no part of the fault.
    if let Some(peer) = finding.faulty_ends().nth(1) {
        pairs.push(("madsweep.peer.id", peer.key.to_string()));
        pairs.push(("madsweep.peer.name", peer.name.clone()));
    }
    pairs
}
