//! The map: a tile for each pod, rail or switch, with its worst link.

use std::collections::{BTreeMap, BTreeSet};

use analyzers::diagnose::counted;
use maud::{Markup, html};

use super::{Rendered, matrix, titled};
use crate::web::parts::{choice, empty};
use crate::web::shade::{Shading, Worst};
use crate::web::shape::{Placed, Shape};
use crate::web::view::View;

const TILES_A_PAGE: usize = 240;

pub fn render(view: &View<'_>) -> Rendered {
    let shading = Shading::of(view)?;
    let shape = &shading.shape;
    let pod: Option<u32> = view.optional("pod")?;
    let rail: Option<u8> = view.optional("rail")?;
    if pod.is_some() || rail.is_some() {
        let is_chosen = |of: &Placed| {
            pod.is_none_or(|pod| of.pod == Some(pod))
                && rail.is_none_or(|rail| of.rail == Some(rail))
        };
        let names = [
            pod.map(|pod| format!("pod {pod}")),
            rail.map(|rail| format!("rail {rail}")),
        ];
        let name = Vec::from_iter(names.into_iter().flatten()).join(", ");
        let body = html! { (shading.legend(view)) (matrix::draw(view, &shading, is_chosen)) };
        return titled(format!("Map of {name}"), body);
    }

    let pods = divided(shape, |of| of.pod);
    let rails = divided(shape, |of| of.rail.map(u32::from));
    let mut layouts = Vec::new();
    layouts.extend((!pods.is_empty()).then_some(("pod", "Pod")));
    layouts.extend((!rails.is_empty()).then_some(("rail", "Rail")));
    layouts.push(("switch", "Switch"));
    let by = view.chosen("by", &layouts)?;
    let body = html! {
        @if layouts.len() > 1 { (choice(view, "Tiles by", "by", by, &layouts)) }
        (shading.legend(view))
        @match by {
            "pod" => {
                @if pods.values().all(|pod| pod.len() < shape.switches.len()) {
                    (part_tiles(view, &shading, "pod", "Pod", &pods))
                }
                @if pods.len() == 1 { (matrix::draw(view, &shading, |of| of.pod.is_some())) }
            },
            "rail" => (part_tiles(view, &shading, "rail", "Rail", &rails)),
            _ => (switch_tiles(view, &shading, &shape.switches)),
        }
    };
    titled("Map", body)
}

/// The switches of each pod or rail.
fn divided(shape: &Shape, number: impl Fn(&Placed) -> Option<u32>) -> BTreeMap<u32, Vec<usize>> {
    let mut parts: BTreeMap<u32, Vec<usize>> = BTreeMap::new();
    for &switch in &shape.switches {
        if let Some(number) = number(&shape.nodes[switch]) {
            parts.entry(number).or_default().push(switch);
        }
    }
    parts
}

fn part_tiles(
    view: &View<'_>,
    shading: &Shading,
    key: &str,
    noun: &str,
    parts: &BTreeMap<u32, Vec<usize>>,
) -> Markup {
    let shape = &shading.shape;
    let members = |switches: &[usize]| {
        let more = if switches.len() > 1 { ", …" } else { "" };
        Some(shape.short_name(switches[0]) + more)
    };
    let placed = BTreeSet::from_iter(parts.values().flatten().copied());
    let others = Vec::from_iter(
        shape
            .switches
            .iter()
            .copied()
            .filter(|of| !placed.contains(of)),
    );
    html! {
        ul.tiles {
            @for (number, switches) in parts {
                @let url = view.changed(&[(key, &number.to_string())]);
                @let worst = shading.worst_of_switches(switches);
                (tile(shading, url, &format!("{noun} {number}"), members(switches), &worst))
            }
            @if !others.is_empty() {
                @let worst = shading.worst_of_switches(&others);
                @let url = view.changed(&[("by", "switch")]);
                (tile(shading, url, "Other switches", members(&others), &worst))
            }
        }
    }
}

/// The worst come first, so that the first page has what matters on any fabric.
pub fn switch_tiles(view: &View<'_>, shading: &Shading, switches: &[usize]) -> Markup {
    let shape = &shading.shape;
    let worst = |&switch: &usize| (switch, shading.worst_of_switches(&[switch]));
    let mut tiles = Vec::from_iter(switches.iter().map(worst));
    tiles.sort_by(|(_, a), (_, b)| {
        let by_faults = (b.named, b.down).cmp(&(a.named, a.down));
        by_faults.then(b.value.max(-1.0).total_cmp(&a.value.max(-1.0)))
    });
    let (shown, pager) = view.page_of_size(&tiles, TILES_A_PAGE);
    html! {
        @if shown.is_empty() {
            (empty("there is no switch here; the inventory lists the adapters"))
        } @else {
            p.quiet { "The worst switches come first." }
        }
        ul.tiles {
            @for (switch, worst) in shown {
                (tile(shading, shading.switch_url(view, *switch), &shape.short_name(*switch), None, worst))
            }
        }
        (pager)
    }
}

fn tile(
    shading: &Shading,
    url: String,
    name: &str,
    members: Option<String>,
    worst: &Worst,
) -> Markup {
    let named = if worst.named > 0 { " named" } else { "" };
    html! {
        li {
            a class={ "tile " (shading.class(worst)) (named) } href=(url) {
                strong { (name) }
                @if let Some(members) = members { small { (members) } }
                b { (shading.shade.words(worst.value)) }
                small {
                    "worst of " (counted(worst.up, "link"))
                    @if worst.unknown > 0 { ", " (worst.unknown) " unknown" }
                }
                @if worst.down > 0 { em { "× " (worst.down) " down" } }
                @if worst.named > 0 { em { "▲ " (worst.named) " with findings" } }
            }
        }
    }
}
