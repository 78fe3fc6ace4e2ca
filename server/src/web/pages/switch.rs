//! One switch and its ports.

use analyzers::topology::panel;
use mad_codec::Guid;
use maud::{Markup, html};
use model::{PortKey, Row};

use super::{Rendered, inventory, titled};
use crate::ApiError;
use crate::web::context::anchor;
use crate::web::parts::{Table, fact, facts, findings, load, section};
use crate::web::shade::Shading;
use crate::web::view::View;

pub fn render(view: &View<'_>) -> Rendered {
    let guid: Guid = view.required("guid")?;
    let shading = Shading::of(view)?;
    let shape = &shading.shape;
    let node = shape.node(guid)?;
    let placed = &shape.nodes[node];
    let lid = (placed.rows.first()).and_then(|&row| shape.topology.ports()[row].lid);
    let on_map = |key: &str, number: String| {
        view.link(
            "map",
            &[(key, &number), ("shade", shading.shade.name())],
            &number,
        )
    };
    let has_end = |finding: &Row<'_>| {
        [finding.parsed("guid"), finding.parsed("peer_guid")].contains(&Some(guid))
    };
    let own_findings = Vec::from_iter(Row::all(&shading.findings).filter(has_end));
    let device = view.ask(
        "inventory/devices",
        &view.range.at(),
        &[("guid", &guid.to_string())],
    );
    let body = html! {
        (facts([
            ("GUID", fact(Some(guid))),
            ("LID", fact(lid.map(|lid| lid.0))),
            ("Tier", fact(placed.tier.map(load::tier_name))),
            ("Pod", placed.pod.map(|pod| on_map("pod", pod.to_string()))),
            ("Rail", placed.rail.map(|rail| on_map("rail", rail.to_string()))),
        ]))
        (section("Ports", Ok(html! { (shading.legend(view)) (front(view, &shading, node)) })))
        (section("Findings", Ok(findings::first_few(view, &own_findings, "this switch has no finding in this range"))))
        (section("Links", links(view, &shading, guid)))
        (section("Device", device.map(|rows| inventory::devices(Table::new(view, &rows)))))
    };
    titled(shape.name(node), body)
}

/// A cell for every port, with or without a cable.
fn front(view: &View<'_>, shading: &Shading, node: usize) -> Markup {
    let shape = &shading.shape;
    let guid = shape.guid(node);
    html! {
        ol.ports.wide[shading.is_wide()] data-grid {
            @for port in 1..=shape.topology.nodes()[node].port_count {
                @let row = shape.row(PortKey { guid, port });
                @let name = match row.and_then(|row| shape.topology.peer(row)) {
                    Some(peer) => format!("Port {port} to {}", shape.port_name(peer)),
                    None => format!("Port {port}"),
                };
                li { small { (port) } (shading.cell(view, &shading.worst(row), &name, None)) }
            }
        }
    }
}

fn links(view: &View<'_>, shading: &Shading, guid: Guid) -> Result<Markup, ApiError> {
    let shape = &shading.shape;
    let topology = &shape.topology;
    let counters = view.ask(
        "pa/counters",
        &view.range.values(),
        &[("guid", &guid.to_string())],
    )?;
    let row_of = |row: Row<'_>| shape.row(row.port()?);
    let shown = |row: usize| {
        let value = shading.of_port(row);
        (!value.is_nan()).then(|| shading.shade.words(value))
    };
    let table = Table::new(view, &counters)
        .only(|row| row_of(row).is_some())
        .column("Port", |row| {
            Some(anchor(view.port_url(row.port()?), row.port()?.port))
        })
        .column("Panel", |row| {
            fact(panel::label(
                topology.node_of(row_of(row)?),
                row.port()?.port,
            ))
        })
        .column("Other end", |row| {
            let peer = topology.peer(row_of(row)?)?;
            Some(anchor(
                view.node_url(shape.key(peer).guid),
                shape.port_name(peer),
            ))
        })
        .column("Rate", |row| fact(topology.ports()[row_of(row)?].rate))
        .status()
        .number(shading.shade.title(), |row| shown(row_of(row)?))
        .number("At the other end", |row| {
            shown(topology.peer(row_of(row)?)?)
        })
        .values(&[
            ("Symbol errors", "symbol_errors"),
            ("Receive errors", "rcv_errors"),
            ("Link-downs", "link_downed"),
            ("Discards", "xmit_discards"),
        ]);
    Ok(html! {
        p.quiet { "The counts are what this switch's ports gained " (view.range.values_words()) "." }
        (table.finish("this switch has no link"))
    })
}
