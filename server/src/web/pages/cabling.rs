//! The cabling check, and what has changed.

use analyzers::diagnose::Kind;
use maud::{Markup, html};
use model::Row;

use super::{Rendered, titled};
use crate::ApiError;
use crate::web::parts::{Table, findings, section};
use crate::web::view::{Reads, View};

const LISTED_CHANGES: usize = 100;

pub fn render(view: &View<'_>) -> Rendered {
    let body = html! {
        (section("Against the fabric's own regularity", regularity(view)))
        (section("Against the plan", against_plan(view)))
        (section("Changes", changes(view)))
    };
    titled("Cabling", body)
}

fn regularity(view: &View<'_>) -> Result<Markup, ApiError> {
    let rows = view.ask("topology/check", &view.range.at(), &[])?;
    let table = Table::new(view, &rows)
        .paged(view)
        .badge("Severity", "severity")
        .column("Kind", |row| {
            Some(html! { span.whole { (row.str("kind")?) } })
        })
        .end("Where", "")
        .end("Other end", "peer_")
        .prose("Evidence", "evidence")
        .prose("What to do", "next_step");
    Ok(table.finish("the check found nothing irregular"))
}

fn against_plan(view: &View<'_>) -> Result<Markup, ApiError> {
    let rows = view.ask("diagnose", &view.range.span(), &[])?;
    let is_of_a_plan = |finding: &Row<'_>| {
        (finding.parsed("kind")).is_some_and(|kind| Kind::OF_A_PLAN.contains(&kind))
    };
    let listed = Vec::from_iter(Row::all(&rows).filter(is_of_a_plan));
    let if_empty =
        "no finding comes from a plan. An agent checks one only if it runs with `--plan FILE`";
    Ok(findings::first_few(view, &listed, if_empty))
}

fn changes(view: &View<'_>) -> Result<Markup, ApiError> {
    let sampled = view.sampled(Reads::WholeImage)?;
    let all = view.ask("topology/changes", &sampled.span, &[])?;
    let rows = model::table::picked(&all, (0..all.num_rows()).rev().take(LISTED_CHANGES));
    let table = Table::new(view, &rows)
        .values(&[("When", "ts"), ("Change", "kind")])
        .end("Where", "")
        .end("Other end", "peer_")
        .values(&[("Before", "before"), ("After", "after")]);
    Ok(html! {
        (table.finish("nothing changed in this range"))
        @if all.num_rows() > LISTED_CHANGES {
            p.quiet { "These are the newest of " (all.num_rows()) ". " code { "madsweep topology changes" } " lists all." }
        }
        (sampled.remark)
    })
}
