//! What is around every page: the menu, the search box and the time range.

use maud::{DOCTYPE, Markup, html};

use super::context::Query;
use super::pages::{MENU, Page};
use super::parts::{sentence, text};
use super::range::Range;
use super::view::View;

const LENGTHS: [(&str, &str); 5] = [
    ("15m", "15 min"),
    ("1h", "1 h"),
    ("6h", "6 h"),
    ("1d", "1 day"),
    ("7d", "7 days"),
];
/// A page refreshes once a sweep, but within these many seconds.
const REFRESH: std::ops::RangeInclusive<i64> = 5..=60;

pub(super) fn document(title: &str, head: Markup, body: Markup) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (text(title)) " · madsweep" }
                (head)
            }
            body { (body) }
        }
    };
    document.into_string()
}

fn assets() -> Markup {
    html! {
        link rel="stylesheet" href="style.css";
        link rel="icon" href="icon.svg";
        script src="page.js" defer {}
    }
}

/// `view` is `None` if there is no sweep to show.
pub(super) fn page(
    page: &Page,
    query: &Query,
    view: Option<&View<'_>>,
    title: &str,
    body: Markup,
) -> String {
    // A range that failed would make the next page fail too.
    let carried = query.keeping(|key| view.is_some() && Range::KEYS.contains(&key));
    let refresh = match view {
        Some(view) if view.range.has_end => None,
        Some(view) => Some((view.period().as_secs()).clamp(*REFRESH.start(), *REFRESH.end())),
        None => query.get("until").is_none().then_some(*REFRESH.start()),
    };
    let searched = query.get("q").filter(|_| page.path == "search");
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        header.top {
            a.brand href=(carried.url("", &[])) {
                "madsweep"
                @if let Some(view) = view.filter(|view| view.fabric() != "default") {
                    " " small { (view.fabric()) }
                }
            }
            nav aria-label="Sections" {
                @for (path, words) in MENU {
                    a href=(carried.url(path, &[])) aria-current=[(path == page.section).then_some("page")] {
                        (words)
                    }
                }
            }
            form action="search" role="search" {
                input #search type="search" name="q" value=[searched] aria-label="Search"
                    placeholder="Name, hosts, GUID, LID, serial or job";
                (hidden(&carried))
                button { "Search" }
            }
        }
        p #trouble .banner role="status" hidden {}
        main #main data-refresh=[refresh] {
            (range_bar(page, query, view))
            @if let Some(staleness) = view.and_then(|view| view.staleness.as_deref()) {
                p.banner #stale {
                    strong { (sentence(staleness)) }
                    " Nothing here says how the fabric has been since then. Check that the agent is running."
                }
            }
            h1 { (text(title)) }
            (body)
        }
    };
    document(title, assets(), body)
}

fn hidden(query: &Query) -> Markup {
    html! {
        @for (key, value) in query.pairs() {
            input type="hidden" name=(key) value=(value);
        }
    }
}

fn range_bar(page: &Page, query: &Query, view: Option<&View<'_>>) -> Markup {
    let others = query.keeping(|key| !Range::KEYS.contains(&key) && key != "page");
    let with_end = query.keeping(|key| !["since", "last", "page"].contains(&key));
    let current = |is_current: bool| is_current.then_some("true");
    html! {
        div.range {
            nav.choice aria-label="Time range" {
                a href=(with_end.url(page.path, &[])) aria-current=[current(!Range::is_started_by(query))] {
                    "Latest"
                }
                @for (length, words) in LENGTHS {
                    a href=(with_end.url(page.path, &[("last", length)]))
                        aria-current=[current(query.get("last") == Some(length))] { (words) }
                }
            }
            details #custom {
                summary { "Other range" }
                form action={ "./" (page.path) } {
                    (hidden(&others))
                    label { "From " input name="since" value=[query.get("since")] placeholder="yesterday 22:00"; }
                    label { "To " input name="until" value=[query.get("until")] placeholder="the newest sweep"; }
                    button { "Show" }
                }
            }
            @if let Some(view) = view {
                @let range = &view.range;
                span.quiet { (view.span_words(range.since, range.until)) }
                @if range.has_end {
                    a href=(others.url(page.path, &[])) { "Back to the present" }
                } @else {
                    a #permalink href=(permalink(page, &others, range)) { "Link to this moment" }
                }
            }
        }
    }
}

/// The page with its times written out, so that it shows the same next week.
fn permalink(page: &Page, others: &Query, range: &Range) -> String {
    let since = range.since.to_string();
    let until = range.until.to_string();
    let mut times = vec![("until", until.as_str())];
    if range.has_start {
        times.push(("since", &since));
    }
    others.url(page.path, &times)
}

/// Asks for a token. The form is sent to the page that was wanted.
pub(super) fn sign_in(was_wrong: bool) -> String {
    let body = html! {
        main.narrow {
            h1 { "Sign in to madsweep" }
            @if was_wrong {
                p.banner role="alert" { "That is not this server's token." }
            }
            p {
                "Paste the server's read-only token. It is in the file " code { "read-token" }
                ", whose path the server logs when it starts. The full token works too."
            }
            form method="post" {
                label {
                    "Token "
                    input type="password" name="token" autocomplete="current-password" required autofocus;
                }
                button { "Sign in" }
            }
        }
    };
    document("Sign in", assets(), body)
}
