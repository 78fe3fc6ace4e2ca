//! Findings in words.

use analyzers::diagnose::counted;
use arrow::array::RecordBatch;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::row::{Row, rows};

fn about<'a>(findings: &'a RecordBatch, key: &str) -> &'a str {
    findings
        .schema_ref()
        .metadata()
        .get(key)
        .map_or("", String::as_str)
}

/// A local time, with its date unless that is the same as `beside`'s.
pub fn clock(time: Timestamp, beside: Option<Timestamp>) -> String {
    let local = |time: Timestamp| time.to_zoned(TimeZone::system());
    let same_day = beside.is_some_and(|other| local(other).date() == local(time).date());
    local(time)
        .strftime(if same_day { "%T" } else { "%F %T %Z" })
        .to_string()
}

/// How many findings there are, and what they rest on.
pub fn heading(findings: &RecordBatch) -> String {
    let closed = rows(findings).filter(|finding| finding.text("state") == "closed");
    let count = match (findings.num_rows(), closed.count()) {
        (0, _) => "No findings".to_owned(),
        (all, 0) => counted(all, "finding"),
        (all, closed) => format!("{} ({closed} closed)", counted(all, "finding")),
    };
    let [since, until] =
        ["since", "until"].map(|key| about(findings, key).parse().unwrap_or_default());
    let fabrics = match about(findings, "fabrics") {
        "" | "1" => String::new(),
        count => format!(" of {count} fabrics"),
    };
    match about(findings, "sweeps").parse().unwrap_or(0u64) {
        1 => format!("{count} in the sweep of {}", clock(since, None)),
        sweeps => {
            format!(
                "{count} in {sweeps} sweeps{fabrics}, {} to {}",
                clock(since, None),
                clock(until, Some(since))
            )
        }
    }
}

/// The severity of an open finding, and else that it is closed.
pub fn standing(finding: Row<'_>) -> String {
    match finding.text("state").as_str() {
        "closed" => "closed".to_owned(),
        _ if finding.text("silenced") == "true" => "silenced".to_owned(),
        _ => finding.text("severity"),
    }
}

fn when(finding: Row<'_>) -> String {
    let last = about(finding.0, "until").parse().ok();
    let [since, until] = ["since", "until"].map(|column| finding.time(column).unwrap_or_default());
    let began = clock(since, last);
    let seen = clock(until, last);
    match finding.time("closed") {
        Some(closed) => format!(
            "{began}, last seen {seen}, closed {} as {}. {}",
            clock(closed, last),
            finding.text("outcome"),
            finding.text("remark")
        ),
        None if finding.text("ongoing") == "true" => format!("{began}, and still"),
        None => format!("{began}, last seen {seen}, and not yet known to be repaired"),
    }
}

/// One end, with all that identifies it on a ticket.
fn end(finding: Row<'_>, prefix: &str) -> String {
    let [label, guid, port, lid] =
        ["label", "guid", "port", "lid"].map(|column| finding.text(&format!("{prefix}{column}")));
    let port = match finding.text(&format!("{prefix}panel_label")).as_str() {
        "" => port,
        panel_label => format!("{port} ({panel_label})"),
    };
    match (guid.is_empty(), lid.is_empty()) {
        (true, _) => String::new(),
        (_, true) => format!("{label}: GUID {guid}, port {port}, no LID"),
        _ => format!("{label}: GUID {guid}, port {port}, LID {lid}"),
    }
}

/// The part and serial numbers: once for a cable of one piece, and else for each end that has them.
fn cable(finding: Row<'_>) -> String {
    let numbers = |prefix: &str| {
        let [part, serial] = ["part", "serial"].map(|of| finding.text(&format!("{prefix}{of}")));
        match (part.is_empty(), serial.is_empty()) {
            (_, true) => None,
            (true, _) => Some(format!("serial {serial}")),
            _ => Some(format!("part {part}, serial {serial}")),
        }
    };
    match (numbers(""), numbers("peer_")) {
        (None, None) => String::new(),
        (Some(own), None) => own,
        (None, Some(peer)) => format!("at the peer, {peer}"),
        (Some(own), Some(peer)) if own == peer => own,
        (Some(own), Some(peer)) => format!("{own}; at the peer, {peer}"),
    }
}

/// Labelled paragraphs.
pub fn details(finding: Row<'_>) -> Vec<(&'static str, String)> {
    let text = |column: &str| finding.text(column);
    let while_open = |column: &str| match text("state").as_str() {
        "closed" => String::new(),
        _ => text(column),
    };
    let mut identity = format!("{}, {}", text("id"), text("severity"));
    if !text("cause").is_empty() {
        identity += &format!(", follows from {}", text("cause"));
    }
    let fabric = match about(finding.0, "fabrics") {
        "1" => String::new(),
        _ => text("fabric"),
    };
    let all = [
        ("Finding", identity),
        ("Fabric", fabric),
        ("Silenced", text("silence_reason")),
        ("Since", when(finding)),
        ("Evidence", text("evidence")),
        ("Sources", text("source_names")),
        ("Victims", text("victim_names")),
        ("Jobs", text("job_evidence")),
        ("Next", while_open("next_step")),
        ("At", end(finding, "")),
        ("Peer", end(finding, "peer_")),
        ("Cable", cable(finding)),
        ("Disable", while_open("command")),
    ];
    all.into_iter()
        .filter(|(_, words)| !words.is_empty())
        .collect()
}

/// The lines of a paragraph that hangs from its label. A word that is too long stays whole.
pub fn hanging(label: &str, words: &str, width: usize) -> Vec<String> {
    let indent = label.chars().count();
    let mut lines = Vec::new();
    let mut line = label.to_owned();
    let mut used = indent;
    for word in words.split_whitespace() {
        let length = word.chars().count();
        if used > indent && used + 1 + length > width {
            lines.push(std::mem::replace(&mut line, " ".repeat(indent)));
            used = indent;
        }
        let space = if used > indent { " " } else { "" };
        line.extend([space, word]);
        used += space.len() + length;
    }
    lines.push(line);
    lines
}

pub fn report(findings: &RecordBatch, width: usize) -> String {
    let mut lines = vec![heading(findings)];
    for (number, finding) in (1..).zip(rows(findings)) {
        lines.push(String::new());
        let title = finding.text("title");
        let label = match standing(finding).as_str() {
            muted @ ("closed" | "silenced") => format!("{number}. {title} ({muted}): "),
            _ => format!("{number}. {title}: "),
        };
        lines.extend(hanging(&label, &finding.text("location"), width));
        for (label, words) in details(finding) {
            lines.extend(hanging(&format!("   {label:<10}"), &words, width));
        }
    }
    lines.join("\n") + "\n"
}
