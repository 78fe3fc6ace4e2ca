//! The devices and the cables.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use maud::{Markup, html};
use model::Row;

use super::{Rendered, titled};
use crate::web::parts::{Table, choice, section};
use crate::web::view::View;

const LISTS: [(&str, &str); 2] = [("devices", "Devices"), ("cables", "Cables")];
const LISTED_VERSIONS: usize = 50;

pub fn render(view: &View<'_>) -> Rendered {
    let list = view.chosen("list", &LISTS)?;
    let at = view.range.at();
    let content = if list == "cables" {
        let rows = view.ask("inventory/cables", &at, &[("limit", &view.limit())])?;
        cables(Table::new(view, &rows).paged(view))
    } else {
        let rows = view.ask("inventory/devices", &at, &[])?;
        html! {
            (section("Models and firmware", Ok(versions(view, &rows))))
            (section("Devices", Ok(devices(Table::new(view, &rows).paged(view)))))
        }
    };
    titled(
        "Inventory",
        html! { (choice(view, "List", "list", list, &LISTS)) (content) },
    )
}

/// How many devices have each model and firmware.
fn versions(view: &View<'_>, devices: &RecordBatch) -> Markup {
    let mut counts: BTreeMap<_, usize> = BTreeMap::new();
    for device in Row::all(devices) {
        let key = ["node_type", "model", "firmware"].map(|column| device.str(column));
        *counts.entry(key).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|&(_, devices)| std::cmp::Reverse(devices));
    counts.truncate(LISTED_VERSIONS);
    let rows = model::table::Table::new(&counts)
        .column("node_type", |(key, _)| key[0])
        .column("model", |(key, _)| key[1])
        .column("firmware", |(key, _)| key[2])
        .column("devices", |(_, devices)| *devices)
        .finish();
    let table = Table::new(view, &rows).values(&[
        ("Type", "node_type"),
        ("Model", "model"),
        ("Firmware", "firmware"),
        ("Devices", "devices"),
    ]);
    table.finish("there is no device")
}

/// The rows of `inventory devices`.
pub fn devices(rows: Table<'_>) -> Markup {
    rows.end("Name", "")
        .values(&[
            ("GUID", "guid"),
            ("Model", "model"),
            ("Firmware", "firmware"),
            ("PSID", "psid"),
            ("Part", "part"),
            ("Serial", "serial"),
            ("°C", "temperature_c"),
            ("Fans", "fans"),
            ("Faulty fans", "faulty_fans"),
        ])
        .finish("there is no device")
}

/// The rows of `inventory cables`.
pub fn cables(rows: Table<'_>) -> Markup {
    rows.end("Port", "")
        .end("Other end", "peer_")
        .values(&[
            ("Kind", "kind"),
            ("Vendor", "vendor"),
            ("Part", "part"),
            ("Serial", "serial"),
            ("Length, m", "length_m"),
            ("°C", "temperature_c"),
            ("Received, dBm", "rx_power_dbm"),
            ("Sent, dBm", "tx_power_dbm"),
            ("Replaced", "replaced_at"),
        ])
        .finish("there is no cable")
}
