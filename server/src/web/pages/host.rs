//! A host, or a list of hosts.

use maud::{Markup, html};
use model::table::{Value, sorted_by_key};

use super::{Rendered, inventory, jobs, titled};
use crate::ApiError;
use crate::web::context::When;
use crate::web::parts::{Table, findings, load, section};
use crate::web::view::{Reads, View};

const LISTED: &str = "32";

pub fn render(view: &View<'_>) -> Rendered {
    let name: String = view.required("name")?;
    let hosts = ("hosts", name.as_str());
    let range = &view.range;
    let verdicts = verdicts(view, &range.at(), hosts)?;
    let diagnosis = view.ask("diagnose", &range.span(), &[hosts]);
    let sampled = view.sampled(Reads::WholeImage)?;
    let traffic = load::of_hosts(view, &sampled.span, &sampled.every, hosts);
    // An adapter that names no host goes by its GUID.
    let adapters = if name.starts_with("0x") {
        ("guid", name.as_str())
    } else {
        hosts
    };
    let devices = view.ask(
        "inventory/devices",
        &range.at(),
        &[adapters, ("limit", LISTED)],
    );
    let body = html! {
        (verdicts)
        (section("Findings", diagnosis.map(|rows| findings::answer(view, &rows, "there is no finding in this range"))))
        (section("Traffic", traffic.map(|chart| html! { (chart) (sampled.remark) })))
        (section("Links", links(view, hosts)))
        (section("Jobs", jobs::table(view, &sampled, &[hosts, ("limit", LISTED)], false)))
        (section("Adapters", devices.map(|rows| inventory::devices(Table::new(view, &rows)))))
    };
    titled(name, body)
}

/// The rows of `health`, for a host list or a job.
pub fn verdicts(view: &View<'_>, when: &When, whose: (&str, &str)) -> Result<Markup, ApiError> {
    let rows = view.ask("health", when, &[whose])?;
    let rank = |row: usize| match Value::of(&rows["verdict"], row) {
        Value::Text("unhealthy") => 0.0,
        Value::Text("unknown") => 1.0,
        _ => 2.0,
    };
    let rows = sorted_by_key(&rows, rank);
    let table = Table::new(view, &rows)
        .paged(view)
        .linked("Host", "host", "host", "name")
        .badge("Verdict", "verdict")
        .prose("Reason", "reason")
        .linked("Finding", "finding", "finding", "id");
    Ok(table.finish("there is no such host"))
}

fn links(view: &View<'_>, hosts: (&str, &str)) -> Result<Markup, ApiError> {
    let parameters = [hosts, ("select", "utilization"), ("limit", LISTED)];
    let rows = view.ask("pa/focus", &view.range.values(), &parameters)?;
    let table = Table::new(view, &rows)
        .end("Adapter", "")
        .end("Switch", "peer_")
        .status()
        .values(&[
            ("Lanes", "lanes"),
            ("Speed", "speed"),
            ("Sending", "value"),
            ("Receiving", "peer_value"),
        ]);
    Ok(html! {
        p.quiet { "Utilization " (view.range.values_words()) ", of up to " (LISTED) " links. The busiest come first." }
        (table.finish("no link is up"))
    })
}
