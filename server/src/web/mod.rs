//! The web pages and the report. `docs/web.md` describes them.
//!
//! A page asks a [`Source`] the same questions as the API does, and draws the batches as HTML and SVG.
//! All text goes through maud, which escapes it.

mod context;
mod frame;
mod pages;
mod parts;
mod range;
mod report;
pub(super) mod routes;
mod shade;
mod shape;
mod view;

use std::sync::Arc;

use maud::html;

pub use report::report;

use crate::{ApiError, Source};
use context::Query;
use pages::{Content, Page};
use shape::ShapeCache;
use view::View;

const STYLE: &str = include_str!("style.css");

/// The pages of one fabric.
pub(super) struct Site {
    source: Arc<Source>,
    shapes: ShapeCache,
}

enum Reply {
    Html { status: u16, text: String },
    Redirect(String),
}

impl Site {
    pub fn new(source: Arc<Source>) -> Site {
        Site {
            source,
            shapes: ShapeCache::default(),
        }
    }

    fn render(&self, page: &'static Page, query: &Query) -> Reply {
        let view = match View::open(self, page.path, query) {
            Ok(view) => view,
            Err(error) => return failure(page, query, None, &error),
        };
        match (page.render)(&view) {
            Ok(Content::Html { title, body }) => Reply::Html {
                status: 200,
                text: frame::page(page, query, Some(&view), &title, body),
            },
            Ok(Content::Redirect(target)) => Reply::Redirect(target),
            Err(error) => failure(page, query, Some(&view), &error),
        }
    }
}

fn failure(page: &Page, query: &Query, view: Option<&View<'_>>, error: &ApiError) -> Reply {
    let (title, advice) = match error.status() {
        400 => ("That cannot be shown", "Choose another range above."),
        404 => ("Not found", "Search for it above, or choose another range."),
        503 => ("Not ready yet", "Load this page again in a moment."),
        _ => ("This page failed", "The server's log may say more."),
    };
    let body = html! {
        (parts::problem(error))
        p { (advice) " " a href="./" { "The overview" } " shows the present." }
    };
    Reply::Html {
        status: error.status(),
        text: frame::page(page, query, view, title, body),
    }
}
