//! Findings as rows: those of the `findings` table, both ways, and those of an answer.

use std::sync::Arc;

use arrow::array::RecordBatch;
use mad_codec::{Lid, NodeType};
use model::table::Table;
use model::{PortKey, Row};

use super::{
    Closing, End, Finding, Kind, Measure, Module, Outcome, Place, PortList, Report, Severity,
    Silenced,
};

/// The rows of the `findings` table.
pub(super) fn stored_rows(findings: &[Arc<Finding>]) -> RecordBatch {
    let mut table = Table::new(findings);
    shared_columns(&mut table);
    table
        .column("subject", |of| of.subject.place.to_string())
        .column("sound_seconds", |of| of.sound_seconds)
        .finish()
}

/// The rows of `diagnose`.
pub fn answer_rows(findings: &[Arc<Finding>]) -> RecordBatch {
    let mut table = Table::new(findings);
    shared_columns(&mut table);
    table
        .column("state", |of| if of.is_open() { "open" } else { "closed" })
        .column("silenced", |of| of.silenced.is_some())
        .column("title", |of| of.title())
        .column("location", |of| of.location())
        .finish()
}

/// The first fifteen keep their places, for those who read CSV by position.
fn shared_columns(table: &mut Table<'_, Arc<Finding>>) {
    type EndOf = fn(&Finding) -> Option<&End>;
    let ends: [(&str, EndOf); 2] = [
        ("", |of| of.report.end.as_ref()),
        ("peer_", |of| of.report.peer.as_ref()),
    ];
    table.column("kind", |of| of.kind().name());
    for (prefix, end) in ends {
        table
            .column(format!("{prefix}guid"), |of| Some(end(of)?.key.guid))
            .column(format!("{prefix}port"), |of| Some(end(of)?.key.port))
            .column(format!("{prefix}name"), |of| Some(end(of)?.name.as_str()));
    }
    table
        .column("since", |of| of.since)
        .column("until", |of| of.until)
        .column("direction", |of| of.report.direction.as_deref())
        .column("evidence", |of| of.report.evidence.as_str())
        .column("next_step", |of| of.report.next_step.as_str());
    type ListOf = fn(&Finding) -> Option<&PortList>;
    let lists: [(&str, ListOf); 2] = [
        ("victim", |of| of.report.victims.as_ref()),
        ("source", |of| of.report.sources.as_ref()),
    ];
    for (noun, list) in lists {
        table
            .column(format!("{noun}_count"), |of| Some(list(of)?.count))
            .column(format!("{noun}_names"), |of| Some(list(of)?.names.as_str()))
            .column(format!("{noun}s"), |of| joined(&list(of)?.keys));
    }
    table
        .column("id", |of| of.id.as_str())
        .column("severity", |of| of.report.severity.name());
    for (prefix, end) in ends {
        table
            .column(format!("{prefix}label"), |of| Some(end(of)?.label.as_str()))
            .column(format!("{prefix}panel_label"), |of| {
                end(of)?.panel_label.as_deref()
            })
            .column(format!("{prefix}node_type"), |of| {
                Some(end(of)?.node_type.name())
            })
            .column(format!("{prefix}lid"), |of| end(of)?.lid)
            .column(format!("{prefix}part"), |of| {
                end(of)?.module.as_ref()?.part.as_deref()
            })
            .column(format!("{prefix}serial"), |of| {
                Some(end(of)?.module.as_ref()?.serial.as_str())
            });
    }
    table
        .column("lane", |of| of.report.lane)
        .column("count", |of| of.report.measure.count)
        .column("value", |of| of.report.measure.value)
        .column("threshold", |of| of.report.measure.threshold)
        .column("unit", |of| of.report.measure.unit.as_deref())
        .column("command", |of| of.report.command.as_deref())
        .column("hosts", |of| joined(&of.report.hosts))
        .column("faulty_hosts", |of| joined(&of.report.faulty_hosts))
        .column("cause", |of| of.report.cause.as_deref())
        .column("ongoing", |of| of.is_ongoing)
        .column("closed", |of| Some(of.closing.as_ref()?.time))
        .column("outcome", |of| Some(of.closing.as_ref()?.outcome.name()))
        .column("remark", |of| of.closing.as_ref()?.remark.as_deref())
        .column("silence", |of| Some(of.silenced.as_ref()?.id.as_str()))
        .column("silence_reason", |of| {
            Some(of.silenced.as_ref()?.reason.as_str())
        });
}

fn joined(items: &[impl ToString]) -> Option<String> {
    let texts: Vec<String> = items.iter().map(ToString::to_string).collect();
    (!texts.is_empty()).then(|| texts.join(","))
}

/// The findings in rows of the `findings` table.
pub fn findings_of(batch: &RecordBatch) -> Vec<Arc<Finding>> {
    Row::all(batch).filter_map(finding).map(Arc::new).collect()
}

fn finding(row: Row<'_>) -> Option<Finding> {
    let closing = row.time("closed").map(|time| Closing {
        time,
        outcome: row
            .named("outcome", &Outcome::ALL, Outcome::name)
            .unwrap_or(Outcome::Recovered),
        remark: row.text("remark"),
    });
    let silenced = row.text("silence").map(|id| Silenced {
        id,
        reason: row.text("silence_reason").unwrap_or_default(),
    });
    Some(Finding {
        id: row.text("id")?,
        subject: row.parsed::<Kind>("kind")?.at(row.parsed("subject")?),
        since: row.time("since")?,
        until: row.time("until")?,
        is_ongoing: row.is("ongoing"),
        sound_seconds: row.float("sound_seconds").unwrap_or(0.0),
        closing,
        silenced,
        report: Report {
            severity: row.named("severity", &Severity::ALL, Severity::name)?,
            end: end(row, ""),
            peer: end(row, "peer_"),
            cause: row.text("cause"),
            direction: row.text("direction"),
            lane: row.whole("lane"),
            measure: Measure {
                count: row.whole("count"),
                value: row.float("value"),
                threshold: row.float("threshold"),
                unit: row.text("unit"),
            },
            evidence: row.text("evidence")?,
            next_step: row.text("next_step")?,
            command: row.text("command"),
            victims: port_list(row, "victim"),
            sources: port_list(row, "source"),
            hosts: row.list("hosts"),
            faulty_hosts: row.list("faulty_hosts"),
        },
    })
}

fn end(row: Row<'_>, prefix: &str) -> Option<End> {
    let column = |name: &str| format!("{prefix}{name}");
    let types = [NodeType::Adapter, NodeType::Switch, NodeType::Router];
    Some(End {
        key: PortKey {
            guid: row.parsed(&column("guid"))?,
            port: row.whole(&column("port"))?,
        },
        name: row.text(&column("name"))?,
        label: row.text(&column("label"))?,
        panel_label: row.text(&column("panel_label")),
        node_type: row
            .named(&column("node_type"), &types, NodeType::name)
            .unwrap_or_default(),
        lid: row.whole(&column("lid")).map(Lid),
        module: row.text(&column("serial")).map(|serial| {
            let part = row.text(&column("part"));
            Arc::new(Module { part, serial })
        }),
    })
}

fn port_list(row: Row<'_>, noun: &str) -> Option<PortList> {
    let key = |text: &String| match text.parse() {
        Ok(Place::Port(key)) => Some(key),
        _ => None,
    };
    Some(PortList {
        count: row.whole(&format!("{noun}_count"))?,
        keys: row
            .list(&format!("{noun}s"))
            .iter()
            .filter_map(key)
            .collect(),
        names: row.text(&format!("{noun}_names"))?,
    })
}
