//! Draws a congestion tree: the hosts that wait on the left, and the root on the right.

use std::collections::{BTreeMap, HashSet, VecDeque};

use analyzers::diagnose::{Place, counted};
use maud::{Markup, html};
use model::Row;

use crate::ApiError;
use crate::web::shape::Shape;
use crate::web::view::View;

const COLUMN: f64 = 250.0;
const BOX_WIDTH: f64 = 170.0;
const BOX_HEIGHT: f64 = 28.0;
const LINE: f64 = 38.0;
const NAME_CHARACTERS: usize = 21;
/// The branches of one switch that are drawn. The rest are counted in one box.
const BRANCHES: usize = 4;
/// No further branches are begun once the drawing has so many boxes.
const MOST_BOXES: usize = 48;

struct Branch {
    words: String,
    /// The port with which it sends toward the root. A box that stands for several has none.
    row: Option<usize>,
    url: Option<String>,
    parent: Option<usize>,
    depth: usize,
    /// In lines from the top.
    line: f64,
}

pub fn draw(view: &View<'_>, finding: Row<'_>) -> Result<Markup, ApiError> {
    let shape = view.shape();
    let root = finding.port().and_then(|key| shape.row(key));
    let root = root.ok_or_else(|| {
        let message = "the root is no longer in the fabric; choose a range that ends while it was";
        ApiError::new("unknown_port", message)
    })?;
    let listed = [finding.list("victims"), finding.list("sources")].concat();
    let waiting = listed.iter().filter_map(|text| match text.parse() {
        Ok(Place::Port(key)) => shape.row(key),
        _ => None,
    });
    let mut branches = grow(view, &shape, root, waiting);
    let lines = place(&mut branches, 0, 0.0);
    let deepest = branches.iter().map(|of| of.depth).max().unwrap_or(0);
    let left = |of: &Branch| (deepest - of.depth) as f64 * COLUMN + 2.0;
    let middle = |of: &Branch| (of.line + 0.5) * LINE;
    let width = deepest as f64 * COLUMN + BOX_WIDTH + 4.0;
    let height = lines * LINE;
    let count = |column: &str, noun: &str| counted(finding.whole(column).unwrap_or(0), noun);
    Ok(html! {
        p.quiet {
            "Packets flow from left to right, and the thick line is the root. Behind it "
            (count("victim_count", "switch port")) " and " (count("source_count", "adapter port"))
            " waited. Each node is drawn once, on its shortest way to the root."
        }
        div.scroll tabindex="0" data-from-right {
            svg.tree width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } role="group" aria-label="Congestion tree" {
                @for branch in &branches {
                    @let (x, y) = (left(branch), middle(branch));
                    @if let Some(parent) = branch.parent.map(|parent| &branches[parent]) {
                        @let (from, to, level) = (x + BOX_WIDTH, left(parent), middle(parent));
                        @let bend = to - 20.0;
                        path class=(if branch.row == Some(root) { "edge root" } else { "edge" })
                            d=(format!("M{from} {y}H{bend}V{level}H{to}m-7 -4l7 4l-7 4")) {}
                        @if let Some(row) = branch.row {
                            a href=[view.port_url(shape.key(row))] {
                                text.port x=(from + 5.0) y=(y - 6.0) { "port " (shape.key(row).port) }
                            }
                        }
                    }
                    a href=[&branch.url] {
                        title { (branch.words) }
                        rect x=(x) y=(y - BOX_HEIGHT / 2.0) width=(BOX_WIDTH) height=(BOX_HEIGHT) rx="5" {}
                        text x=(x + 8.0) y=(y + 4.5) { (shortened(&branch.words)) }
                    }
                }
            }
        }
    })
}

/// The first branch is the node that the root sends to.
fn grow(
    view: &View<'_>,
    shape: &Shape,
    root: usize,
    waiting: impl Iterator<Item = usize>,
) -> Vec<Branch> {
    let mut senders: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for row in waiting {
        if let Some(receiver) = shape.neighbour(row) {
            senders.entry(receiver).or_default().push(row);
        }
    }
    let branch = |node: Option<usize>, row: Option<usize>, parent: Option<usize>, depth| Branch {
        words: node.map_or("unknown".to_owned(), |node| shape.short_name(node)),
        url: node.and_then(|node| view.node_url(shape.guid(node))),
        row,
        parent,
        depth,
        line: 0.0,
    };
    let switch = shape.node_at(root);
    let mut branches = vec![
        branch(shape.neighbour(root), None, None, 0),
        branch(Some(switch), Some(root), Some(0), 1),
    ];
    let mut seen = HashSet::from([switch]);
    let mut queue = VecDeque::from([(switch, 1)]);
    while let Some((node, parent)) = queue.pop_front() {
        let depth = branches[parent].depth + 1;
        let mut rows = senders.remove(&node).unwrap_or_default();
        rows.retain(|&row| seen.insert(shape.node_at(row)));
        let room = if branches.len() < MOST_BOXES {
            BRANCHES
        } else {
            0
        };
        let drawn = if rows.len() == room + 1 {
            rows.len()
        } else {
            rows.len().min(room)
        };
        for &row in &rows[..drawn] {
            let sender = shape.node_at(row);
            queue.push_back((sender, branches.len()));
            branches.push(branch(Some(sender), Some(row), Some(parent), depth));
        }
        if rows.len() > drawn {
            branches.push(Branch {
                words: counted(rows.len() - drawn, "more node"),
                ..branch(None, None, Some(parent), depth)
            });
        }
    }
    branches
}

/// Gives a branch and those behind it their lines, from `first` on. Returns the first line that is free.
fn place(branches: &mut [Branch], branch: usize, first: f64) -> f64 {
    let mut free = first;
    for child in branch + 1..branches.len() {
        if branches[child].parent == Some(branch) {
            free = place(branches, child, free);
        }
    }
    free = free.max(first + 1.0);
    branches[branch].line = (first + free - 1.0) / 2.0;
    free
}

/// Names tend to differ at their ends, so a long one loses its middle.
fn shortened(name: &str) -> String {
    let characters = Vec::from_iter(name.chars());
    if characters.len() <= NAME_CHARACTERS {
        return name.to_owned();
    }
    let half = NAME_CHARACTERS / 2;
    let end = &characters[characters.len() - half..];
    characters[..half].iter().chain(&['…']).chain(end).collect()
}
