//! Lists of findings.

use arrow::array::RecordBatch;
use maud::{Markup, html};
use model::Row;

use super::{Table, badge, count, empty, prose, text};
use crate::web::context::Context;

/// A list that is part of another page has at most so many.
const FEW: usize = 12;

pub fn is_open(finding: Row<'_>) -> bool {
    finding.str("state") == Some("open")
}

/// Whether it is open, is not silenced, and is more than `info`.
pub fn needs_attention(finding: Row<'_>) -> bool {
    is_open(finding) && !finding.is("silenced") && finding.str("severity") != Some("info")
}

/// When it began, and how it stands.
pub fn state(context: &Context<'_>, finding: Row<'_>) -> Markup {
    html! {
        @if let Some(since) = finding.time("since") { "Since " (context.time(since)) ". " }
        @if let Some(closed) = finding.time("closed") {
            "Closed " (context.time(closed)) " as " (finding.str("outcome").unwrap_or("recovered")) "."
        } @else if !finding.is("ongoing") {
            "Open until there is evidence of repair."
        }
        @if let Some(reason) = finding.str("silence_reason") { " Silenced: " (text(reason)) }
    }
}

pub fn list(context: &Context<'_>, findings: &[Row<'_>]) -> Markup {
    html! {
        ol.findings {
            @for &finding in findings {
                @let words = |column: &str| finding.str(column).unwrap_or_default();
                li class=[(!is_open(finding) || finding.is("silenced")).then_some("past")] {
                    span.badges {
                        (badge(words("severity")))
                        @if !is_open(finding) { (badge("closed")) }
                        @else if finding.is("silenced") { (badge("silenced")) }
                    }
                    div {
                        strong { (context.link("finding", &[("id", words("id"))], text(words("title")))) }
                        " " (text(words("location")))
                        p { (prose(words("evidence"))) }
                        small.quiet { (state(context, finding)) }
                    }
                }
            }
        }
    }
}

/// The first few, and how many more there are.
pub fn first_few(context: &Context<'_>, findings: &[Row<'_>], if_empty: &str) -> Markup {
    first(context, findings, FEW, if_empty)
}

pub fn first(context: &Context<'_>, findings: &[Row<'_>], most: usize, if_empty: &str) -> Markup {
    let shown = findings.len().min(most);
    html! {
        @if findings.is_empty() { (empty(if_empty)) } @else { (list(context, &findings[..shown])) }
        @if findings.len() > shown {
            p { (context.link("findings", &[("state", "all")], format!("And {} more.", count(findings.len() - shown)))) }
        }
    }
}

/// The rows of `diagnose` or `findings`, with their notes.
pub fn answer(context: &Context<'_>, rows: &RecordBatch, if_empty: &str) -> Markup {
    html! {
        (first_few(context, &Vec::from_iter(Row::all(rows)), if_empty))
        (super::notes(rows))
    }
}

/// The rows of `offenders`.
pub fn offenders(context: &Context<'_>, rows: &RecordBatch) -> Markup {
    Table::new(context, rows)
        .only(|row| {
            row.whole::<usize>("findings")
                .is_some_and(|findings| findings > 1)
        })
        .values(&[("Sort", "offender")])
        .column("Where", |row| {
            let id = row.str("last_finding")?;
            Some(context.link("finding", &[("id", id)], text(row.str("location")?)))
        })
        .values(&[
            ("Findings", "findings"),
            ("Open", "open"),
            ("Days", "days"),
            ("Kinds", "kinds"),
            ("Last seen", "last_seen"),
        ])
        .finish("no link, host or switch had more than one finding")
}
