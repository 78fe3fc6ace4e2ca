//! Leaves by spines, with a cell for the cables between each two.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use super::map::switch_tiles;
use crate::web::shade::{Shading, Worst};
use crate::web::shape::{Placed, Shape};
use crate::web::view::View;

const CELLS_A_PAGE: usize = 2400;
const SPINE: Option<u8> = Some(2);

/// A matrix for each pod that has a chosen leaf. Without spines there are tiles instead.
pub fn draw(view: &View<'_>, shading: &Shading, is_chosen: impl Fn(&Placed) -> bool) -> Markup {
    let shape = &shading.shape;
    let is_leaf =
        |&switch: &usize| shape.nodes[switch].tier == Some(1) && is_chosen(&shape.nodes[switch]);
    let mut leaves = Vec::from_iter(shape.switches.iter().copied().filter(is_leaf));
    leaves.sort_by_key(|&leaf| shape.nodes[leaf].pod);
    let is_same_pod = |&a: &usize, &b: &usize| shape.nodes[a].pod == shape.nodes[b].pod;
    let pods = leaves.chunk_by(is_same_pod);
    let spines: BTreeMap<_, _> = pods
        .map(|leaves| (shape.nodes[leaves[0]].pod, spines_of(shape, leaves)))
        .collect();
    let widest = spines.values().map(Vec::len).max().unwrap_or(0);
    if widest == 0 {
        return switch_tiles(view, shading, &leaves);
    }
    let (shown, pager) = view.page_of_size(&leaves, (CELLS_A_PAGE / (widest + 1)).max(1));
    html! {
        @for leaves in shown.chunk_by(is_same_pod) {
            @let pod = shape.nodes[leaves[0]].pod;
            @if let Some(pod) = pod.filter(|_| spines.len() > 1) { h2 { "Pod " (pod) } }
            (of_pod(view, shading, leaves, &spines[&pod]))
        }
        (pager)
    }
}

/// By name.
fn spines_of(shape: &Shape, leaves: &[usize]) -> Vec<usize> {
    let rows = leaves.iter().flat_map(|&leaf| &shape.nodes[leaf].rows);
    let neighbours = BTreeSet::from_iter(rows.filter_map(|&row| shape.neighbour(row)));
    let is_theirs =
        |switch: &usize| shape.nodes[*switch].tier == SPINE && neighbours.contains(switch);
    shape.switches.iter().copied().filter(is_theirs).collect()
}

/// A switch's ports whose neighbour `is_wanted`.
fn ports_to(shape: &Shape, switch: usize, is_wanted: impl Fn(Option<usize>) -> bool) -> Vec<usize> {
    let rows = shape.nodes[switch].rows.iter().copied();
    rows.filter(|&row| is_wanted(shape.neighbour(row)))
        .collect()
}

/// Says so if a pair of switches has an unusual number of cables, or some that are down.
fn count_mark(cell: &Worst, usual: usize) -> Option<String> {
    let expected = usual.max(cell.up + cell.down);
    match cell.up {
        0 => None,
        up if up < expected => Some(format!("{up}/{expected}")),
        up => (up > usual).then(|| format!("+{}", up - usual)),
    }
}

fn of_pod(view: &View<'_>, shading: &Shading, leaves: &[usize], spines: &[usize]) -> Markup {
    let shape = &*shading.shape;
    let tier = |node: Option<usize>| node.and_then(|node| shape.nodes[node].tier);
    let between =
        |leaf: usize, spine: usize| shading.worst(ports_to(shape, leaf, |of| of == Some(spine)));
    let cells = Vec::from_iter(
        leaves
            .iter()
            .map(|&leaf| Vec::from_iter(spines.iter().map(|&spine| between(leaf, spine)))),
    );
    let mut pairs_with: BTreeMap<usize, usize> = BTreeMap::new();
    for cell in cells.iter().flatten().filter(|cell| cell.up > 0) {
        *pairs_with.entry(cell.up).or_default() += 1;
    }
    let commonest = pairs_with.into_iter().max_by_key(|&(_, pairs)| pairs);
    let usual = commonest.map_or(1, |(cables, _)| cables);
    let beyond = Vec::from_iter(
        spines
            .iter()
            .map(|&spine| shading.worst(ports_to(shape, spine, |of| tier(of) != Some(1)))),
    );
    let heading = |switch: usize| {
        html! {
            a href=(shading.switch_url(view, switch)) {
                @if shading.is_faulty(switch) { "▲ " }
                (shape.short_name(switch))
            }
        }
    };
    let down_mark = |down: usize| (down > 0).then(|| format!("×{down}"));
    html! {
        p.quiet {
            "A row is a leaf, and a column is a spine."
            @if usual > 1 { " Most pairs have " (usual) " cables, and a cell shows the worse. A mark says that a pair has fewer or more." }
        }
        div.scroll {
            table.matrix.wide[shading.is_wide()] data-grid {
                thead { tr {
                    td {}
                    th.apart scope="col" { span { "Hosts" } }
                    @for &spine in spines { th scope="col" { span { (heading(spine)) } } }
                } }
                tbody {
                    @for (&leaf, cells) in leaves.iter().zip(&cells) {
                        tr {
                            th scope="row" { (heading(leaf)) }
                            @let hosts = shading.worst(ports_to(shape, leaf, |of| tier(of) != SPINE));
                            td.apart { (shading.cell(view, &hosts, "Worst link to a host", down_mark(hosts.down))) }
                            @for (&spine, cell) in spines.iter().zip(cells) {
                                td { (shading.cell(view, cell, &shape.short_name(spine), count_mark(cell, usual))) }
                            }
                        }
                    }
                    @if beyond.iter().any(|cell| cell.row.is_some()) {
                        tr.apart {
                            th scope="row" { "Spines' other links" }
                            td {}
                            @for cell in &beyond {
                                td { @if cell.row.is_some() { (shading.cell(view, cell, "Worst other link", down_mark(cell.down))) } }
                            }
                        }
                    }
                }
            }
        }
    }
}
