//! Findings in words.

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
    let count = match findings.num_rows() {
        0 => "No findings".to_owned(),
        1 => "1 finding".to_owned(),
        count => format!("{count} findings"),
    };
    let [since, until] =
        ["since", "until"].map(|key| about(findings, key).parse().unwrap_or_default());
    match about(findings, "sweeps").parse().unwrap_or(0u64) {
        1 => format!("{count} in the sweep of {}", clock(since, None)),
        sweeps => {
            format!(
                "{count} in {sweeps} sweeps, {} to {}",
                clock(since, None),
                clock(until, Some(since))
            )
        }
    }
}

/// `Bad cable`.
pub fn kind(finding: Row<'_>) -> String {
    let mut words = finding.text("kind").replace('-', " ");
    words
        .get_mut(..1)
        .into_iter()
        .for_each(str::make_ascii_uppercase);
    words
}

/// Both ends, with an arrow the way that the troubled traffic goes.
pub fn place(finding: Row<'_>) -> String {
    let end = finding.end("").unwrap_or_default();
    let Some(peer) = finding.end("peer_") else {
        return end;
    };
    match (
        finding.text("kind").as_str(),
        finding.text("direction").as_str(),
    ) {
        ("silent-node", _) => format!("{}, on {peer}", finding.node("")),
        ("congestion", _) => format!("{end} -> {peer}"),
        (_, "from-peer") => format!("{end} <- {peer}"),
        _ => format!("{end} <-> {peer}"),
    }
}

/// Labelled paragraphs.
pub fn details(finding: Row<'_>) -> Vec<(&'static str, String)> {
    let [first, last] = ["since", "until"].map(|key| about(finding.0, key).parse().ok());
    let [since, until] = ["since", "until"].map(|column| finding.time(column).unwrap_or_default());
    let when = format!(
        "{}{}, {}",
        clock(since, last),
        if Some(since) == first {
            " or earlier"
        } else {
            ""
        },
        if Some(until) == last {
            "and still".to_owned()
        } else {
            format!("last seen {}", clock(until, last))
        }
    );
    let [evidence, victims, next] =
        ["evidence", "victim_names", "next_step"].map(|column| finding.text(column));
    let all = [
        ("Since", when),
        ("Evidence", evidence),
        ("Victims", victims),
        ("Next", next),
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
        lines.extend(hanging(
            &format!("{number}. {}: ", kind(finding)),
            &place(finding),
            width,
        ));
        for (label, words) in details(finding) {
            lines.extend(hanging(&format!("   {label:<10}"), &words, width));
        }
    }
    lines.join("\n") + "\n"
}
