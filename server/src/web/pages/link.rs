//! One link: both ends over time, its cable and its past findings.

use analyzers::diagnose::CABLE_ERRORS;
use arrow::array::RecordBatch;
use mad_codec::Counter;
use maud::{Markup, html};
use model::table::stacked;
use model::units::scaled;
use model::{PortKey, Row};

use super::{Rendered, inventory, titled};
use crate::ApiError;
use crate::web::context::{When, anchor};
use crate::web::parts::chart::{Series, byte_rate, chart};
use crate::web::parts::{Table, badge, fact, facts, findings, notes, section};
use crate::web::view::{Reads, View};

pub fn render(view: &View<'_>) -> Rendered {
    let key = PortKey {
        guid: view.required("guid")?,
        port: view.required("port")?,
    };
    let shape = view.shape();
    let past = ask_port(view, "findings", &view.range.end(), key, &[]);
    let past =
        past.map(|rows| findings::answer(view, &rows, "no finding is recorded for this link"));
    let Some(row) = shape.row(key) else {
        let body = html! {
            p.banner { "The range's last sweep has no link at this port. Choose an earlier range to see more." }
            (section("Findings, past and present", past))
        };
        return titled(format!("{} port {}", key.guid, key.port), body);
    };
    let peer = shape.topology.peer(row);
    let ends = Vec::from_iter([row].into_iter().chain(peer).map(|row| shape.key(row)));
    let end = |row: usize| {
        let lid = shape.topology.ports()[row].lid;
        html! {
            (anchor(view.node_url(shape.key(row).guid), shape.port_name(row)))
            br;
            small.quiet { (shape.key(row).guid.to_string()) @if let Some(lid) = lid { ", LID " (lid.0) } }
        }
    };
    let port = &shape.topology.ports()[row];
    let quality = of_ends(view, "phy", &view.range.values(), &ends);
    let cables = of_ends(view, "inventory/cables", &view.range.at(), &ends);
    let body = html! {
        (facts([
            ("This end", Some(end(row))),
            ("Other end", peer.map(end)),
            ("State", Some(badge(&port.state.name().to_lowercase()))),
            ("Rate", fact(port.rate)),
            ("Both ends can", fact(port.best_rate.filter(|&best| Some(best) != port.rate))),
        ]))
        (section("Findings, past and present", past))
        (section("Both ends over time", charts(view, key, peer.map(|peer| shape.key(peer)))))
        (section("Link quality", quality.map(|rows| link_quality(view, &rows))))
        (section("Cable", cables.map(|rows| inventory::cables(Table::new(view, &rows)))))
    };
    titled(shape.port_name(row), body)
}

fn ask_port(
    view: &View<'_>,
    path: &str,
    when: &When,
    key: PortKey,
    more: &[(&str, &str)],
) -> Result<RecordBatch, ApiError> {
    let guid = key.guid.to_string();
    let port = key.port.to_string();
    view.ask(
        path,
        when,
        &[&[("guid", guid.as_str()), ("port", port.as_str())], more].concat(),
    )
}

/// The answers for each end as one, with the notes of all.
fn of_ends(
    view: &View<'_>,
    path: &str,
    when: &When,
    ends: &[PortKey],
) -> Result<RecordBatch, ApiError> {
    let answers = ends.iter().map(|&end| ask_port(view, path, when, end, &[]));
    let answers = answers.collect::<Result<Vec<_>, _>>()?;
    let mut all_notes =
        Vec::from_iter(answers.iter().flat_map(model::notes::of).map(str::to_owned));
    all_notes.sort();
    all_notes.dedup();
    Ok(model::notes::add(
        model::notes::clear(stacked(&answers)),
        all_notes,
    ))
}

fn link_quality(view: &View<'_>, rows: &RecordBatch) -> Markup {
    Table::new(view, rows)
        .end("Received by", "")
        .status()
        .values(&[
            ("FEC", "fec"),
            ("Raw BER", "raw_ber"),
            ("Effective BER", "effective_ber"),
            ("Symbol BER", "symbol_ber"),
            ("Margin", "margin"),
            ("Worst lane", "worst_lane"),
            ("Link-downs", "link_downs"),
            ("Last cause", "down_cause"),
            ("Read at", "read_at"),
        ])
        .finish("link quality has not been read")
}

struct End {
    name: String,
    /// The rows of `history`.
    history: RecordBatch,
    tick_seconds: Option<f64>,
}

/// Each chart has a line for each end.
pub fn charts(view: &View<'_>, key: PortKey, peer: Option<PortKey>) -> Result<Markup, ApiError> {
    let shape = view.shape();
    let sampled = view.sampled(Reads::OnePort)?;
    let every = Vec::from_iter(
        sampled
            .needs_steps
            .then_some(("every", sampled.every.as_str())),
    );
    let end = |key: PortKey| {
        let row = shape.row(key);
        Ok::<_, ApiError>(End {
            name: row.map_or(key.to_string(), |row| shape.port_name(row)),
            history: ask_port(view, "history", &sampled.span, key, &every)?,
            tick_seconds: row.and_then(|row| shape.topology.ports()[row].tick_seconds()),
        })
    };
    let mut ends = vec![end(key)?];
    match peer.map(end).transpose() {
        Ok(other) => ends.extend(other),
        // The other end may have left the fabric before the range began.
        Err(error) if error.code == "unknown_port" => {}
        Err(error) => return Err(error),
    }
    let lines = |value: &dyn Fn(&End, Row<'_>) -> Option<f64>| {
        let line = |end: &End| Series::of(&end.name, Row::all(&end.history), |row| value(end, row));
        Vec::from_iter(ends.iter().map(line))
    };
    let per_second = |row: Row<'_>, count: f64| Some(count * 1e6 / row.float("interval_us")?);
    let sent = lines(&|_, row| row.float("xmit_bytes_per_second"));
    let waited = lines(&|end, row| {
        Some((per_second(row, row.float("xmit_wait")?)? * end.tick_seconds?).min(1.0))
    });
    let errors = lines(&|_, row| {
        let counters = CABLE_ERRORS.iter().chain([Counter::LinkDowned]);
        let counts = counters.filter_map(|counter| row.float(counter.name()));
        per_second(row, counts.reduce(|a, b| a + b)?)
    });
    let discards = lines(&|_, row| per_second(row, row.float("xmit_discards")?));
    let rate = |value: f64| match value {
        0.0 | 0.1.. => scaled(value, "/s"),
        _ => scaled(value * 3600.0, "/h"),
    };
    Ok(html! {
        div.charts {
            (chart(view, "Sent", &sent, byte_rate))
            (chart(view, "Time spent waiting to send", &waited, |share| format!("{:.1}%", share * 100.0)))
            (chart(view, "Cable errors and link-downs", &errors, rate))
            (chart(view, "Discards", &discards, rate))
        }
        (sampled.remark)
        (notes(&ends[0].history))
    })
}
