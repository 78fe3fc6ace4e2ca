//! The PA groups and virtual fabrics.

use maud::{Markup, html};
use model::Row;

use super::{Rendered, titled};
use crate::ApiError;
use crate::web::parts::{Table, load, section};
use crate::web::view::View;

const SCORES: [(&str, &str); 6] = [
    ("Integrity", "integrity_max"),
    ("Congestion", "congestion_max"),
    ("SMA congestion", "sma_congestion_max"),
    ("Bubble", "bubble_max"),
    ("Security", "security_max"),
    ("Routing", "routing_max"),
];

pub fn list(view: &View<'_>) -> Rendered {
    let when = view.range.values();
    let groups = view.ask(
        "pa/traffic",
        &when,
        &[("by", "group"), ("limit", &view.limit())],
    )?;
    let groups = Table::new(view, &groups)
        .paged(view)
        .linked("Group", "group", "group", "name")
        .values(&load::COLUMNS);
    let vfs = view.ask("pa/vfs", &view.range.at(), &[]).map(|rows| {
        Table::new(view, &rows)
            .linked("Virtual fabric", "vf", "group", "vf")
            .values(&[
                ("P_Key", "pkey"),
                ("Ports", "ports"),
                ("Virtual lanes", "vls"),
            ])
            .finish("none is defined; the agent's config can add them, with `[[vf]]`")
    });
    let body = html! {
        p.quiet { "Traffic " (view.range.values_words()) "." }
        (groups.finish("there is no group"))
        (section("Load by tier", load::by_tier(view, &when)))
        (section("Virtual fabrics", vfs))
    };
    titled("Groups", body)
}

pub fn one(view: &View<'_>) -> Rendered {
    let (key, noun, name): (_, _, String) = match view.optional("vf")? {
        Some(name) => ("vf", "Virtual fabric", name),
        None => ("group", "Group", view.required("name")?),
    };
    let members = (key, name.as_str());
    let when = view.range.values();
    let traffic = view.ask("pa/traffic", &when, &[members])?;
    let traffic = Table::new(view, &traffic).only(has_ports).values(&[
        ("Scope", "scope"),
        ("Ports", "ports"),
        ("Unread", "no_response_ports"),
        ("Total", "bytes_per_second_total"),
        ("Average", "bytes_per_second_avg"),
        ("Highest", "bytes_per_second_max"),
        ("Packets", "packets_per_second_total"),
        ("Ports above 90%", "utilization_bucket_9"),
    ]);
    let errors = view.ask("pa/errors", &when, &[members]).map(|rows| {
        let table = Table::new(view, &rows)
            .only(has_ports)
            .values(&[("Scope", "scope"), ("Ports", "ports")]);
        table.values(&SCORES).finish("it has no port")
    });
    let body = html! {
        p.quiet { "Values " (view.range.values_words()) "." }
        (section("Traffic", Ok(traffic.finish("it has no port"))))
        (section("Highest scores", errors))
        (section("Busiest links", worst(view, members, "utilization")))
        (section("Most congested links", worst(view, members, "congestion")))
        (section("Links with most errors", worst(view, members, "integrity")))
    };
    titled(format!("{noun} {name}"), body)
}

fn has_ports(scope: Row<'_>) -> bool {
    scope.whole("ports") != Some(0)
}

fn worst(view: &View<'_>, members: (&str, &str), select: &str) -> Result<Markup, ApiError> {
    let parameters = [members, ("select", select), ("limit", "10")];
    let rows = view.ask("pa/focus", &view.range.values(), &parameters)?;
    let table = Table::new(view, &rows)
        .only(|link| {
            [link.float("value"), link.float("peer_value")]
                .iter()
                .any(|&value| value > Some(0.0))
        })
        .end("Port", "")
        .values(&[("Its value", "value")])
        .end("Other end", "peer_")
        .values(&[("Its value", "peer_value")]);
    Ok(table.finish("no link that was read has a value above 0"))
}
