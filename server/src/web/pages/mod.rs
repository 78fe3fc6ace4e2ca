//! Every page, a file for each.

mod cabling;
mod finding;
mod findings;
mod groups;
mod host;
mod inventory;
mod jobs;
mod link;
mod map;
mod matrix;
mod overview;
mod search;
mod switch;
mod tree;

use maud::Markup;

use super::view::View;
use crate::ApiError;

pub(super) enum Content {
    Html { title: String, body: Markup },
    Redirect(String),
}

type Rendered = Result<Content, ApiError>;

fn titled(title: impl Into<String>, body: Markup) -> Rendered {
    let title = title.into();
    Ok(Content::Html { title, body })
}

pub(super) struct Page {
    pub path: &'static str,
    /// The path of its entry in the menu.
    pub section: &'static str,
    pub render: fn(&View<'_>) -> Rendered,
}

const fn page(
    path: &'static str,
    section: &'static str,
    render: fn(&View<'_>) -> Rendered,
) -> Page {
    Page {
        path,
        section,
        render,
    }
}

pub(super) const PAGES: &[Page] = &[
    page("", "", overview::render),
    page("findings", "findings", findings::render),
    page("finding", "findings", finding::render),
    page("map", "map", map::render),
    page("node", "map", search::node),
    page("switch", "map", switch::render),
    page("link", "map", link::render),
    page("host", "map", host::render),
    page("jobs", "jobs", jobs::list),
    page("job", "jobs", jobs::one),
    page("inventory", "inventory", inventory::render),
    page("cabling", "cabling", cabling::render),
    page("groups", "groups", groups::list),
    page("group", "groups", groups::one),
    page("search", "search", search::render),
];

pub(super) const MENU: [(&str, &str); 7] = [
    ("", "Overview"),
    ("findings", "Findings"),
    ("map", "Map"),
    ("jobs", "Jobs"),
    ("inventory", "Inventory"),
    ("cabling", "Cabling"),
    ("groups", "Groups"),
];
