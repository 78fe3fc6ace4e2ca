//! One finding: what was seen, and what to do.

use maud::{Markup, html};
use model::Row;

use super::{Rendered, link, titled, tree};
use crate::ApiError;
use crate::web::parts::{badge, end, fact, facts, findings, notes, prose, section, text};
use crate::web::view::View;

const LISTED_HOSTS: usize = 64;

pub fn render(view: &View<'_>) -> Rendered {
    let id = view.required::<String>("id")?.to_ascii_lowercase();
    let is_it = |finding: &Row<'_>| finding.str("id") == Some(&id);
    let of_range = view.ask("diagnose", &view.range.span(), &[])?;
    if let Some(finding) = Row::all(&of_range).find(is_it) {
        let body = html! {
            (report(view, finding))
            @if finding.str("kind") == Some("congestion") {
                (section("Congestion tree", tree::draw(view, finding)))
            }
            @if let Some(port) = finding.port().filter(|key| key.port != 0) {
                (section("The link over time", link::charts(view, port, finding.peer_port())))
            }
        };
        return titled(finding.str("title").unwrap_or("Finding"), body);
    }
    let recorded = view.ask("findings", &Vec::new(), &[("id", &id)])?;
    let finding = Row::all(&recorded)
        .next()
        .ok_or_else(|| ApiError::new("unknown_finding", format!("no finding has the id {id:?}")))?;
    let last_seen = finding.time("until").unwrap_or_default().to_string();
    let body = html! {
        p.banner {
            "This finding is outside the range. "
            a href=(view.query.keeping(|key| key == "id").url("finding", &[("until", &last_seen)])) {
                "Show it as it was when it was last seen."
            }
        }
        (report(view, finding))
        (notes(&recorded))
    };
    titled(finding.str("title").unwrap_or("Finding"), body)
}

fn report(view: &View<'_>, finding: Row<'_>) -> Markup {
    let words = |column: &str| finding.str(column).unwrap_or_default();
    let cable = |part: &str, serial: &str| {
        let serial = finding.str(serial)?;
        fact(Some(format!("{} {serial}", words(part))))
    };
    let linked = |column: &str, path: &str, key: &str| {
        let items = finding.list(column);
        (!items.is_empty()).then(|| {
            html! {
                @for item in items.iter().take(LISTED_HOSTS) {
                    (view.link(path, &[(key, item)], text(item))) " "
                }
                @if items.len() > LISTED_HOSTS { "and " (items.len() - LISTED_HOSTS) " more" }
            }
        })
    };
    html! {
        p.lead {
            (badge(words("severity"))) " " (badge(words("state"))) " " (text(words("location")))
        }
        p.quiet { (findings::state(view, finding)) }
        div.columns {
            (section("Evidence", Ok(html! {
                p { (prose(words("evidence"))) }
                @if let Some(jobs) = finding.str("job_evidence") { p { (prose(jobs)) } }
            })))
            (section("What to do", Ok(html! {
                p { (prose(words("next_step"))) }
                @if let Some(command) = finding.str("command") {
                    p { "This disables the link:" }
                    pre tabindex="0" { (text(command)) }
                }
            })))
        }
        (facts([
            ("Where", end(view, finding, "")),
            ("Other end", end(view, finding, "peer_")),
            ("Cable", cable("part", "serial")),
            ("Cable at the other end", cable("peer_part", "peer_serial")),
            ("Lane", fact(finding.whole::<u8>("lane"))),
            ("Follows from", linked("cause", "finding", "id")),
            ("Hosts", linked("hosts", "host", "name")),
            ("Jobs that send", linked("source_jobs", "job", "id")),
            ("Jobs that wait", linked("victim_jobs", "job", "id")),
            ("Last seen", finding.time("until").map(|time| view.time(time))),
            ("Remark", fact(finding.str("remark"))),
            ("Id", fact(finding.str("id"))),
        ]))
    }
}
