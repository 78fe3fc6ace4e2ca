//! The pieces that the pages and the report are made of.

pub mod chart;
pub mod findings;
pub mod jobs;
pub mod load;
mod table;

use std::borrow::Cow;

use arrow::array::RecordBatch;
use maud::{Markup, html};

pub(super) use table::{Table, end};

use super::view::View;
use crate::ApiError;

/// Text from the fabric or a user. maud escapes the markup in it, and this the marks that reorder text.
pub(super) fn text(text: &str) -> Cow<'_, str> {
    model::text::safe(text)
}

/// A note or an error's message, with a capital and a full stop.
pub(super) fn sentence(words: &str) -> String {
    let mut sentence = text(words.trim_end_matches('.')).into_owned();
    // The first word may be a host's name, whose spelling must stay.
    let first = sentence.split(' ').next().unwrap_or_default();
    if first.bytes().all(|byte| byte.is_ascii_lowercase()) && !first.is_empty() {
        sentence[..1].make_ascii_uppercase();
    }
    sentence + "."
}

/// A sentence in which `this` is shown as code.
pub(super) fn prose(words: &str) -> Markup {
    html! {
        @for (position, piece) in sentence(words).split('`').enumerate() {
            @if position % 2 == 1 { code { (piece) } } @else { (piece) }
        }
    }
}

pub(super) fn notes(answer: &RecordBatch) -> Markup {
    let notes = Vec::from_iter(model::notes::of(answer));
    html! {
        @if !notes.is_empty() {
            ul.notes { @for note in notes { li { (prose(note)) } } }
        }
    }
}

pub(super) fn problem(error: &ApiError) -> Markup {
    html! {
        p class=(if error.status() == 404 { "empty" } else { "problem" }) { (prose(&error.message)) }
    }
}

/// One part of a page. If it fails, it says why, and the others are still shown.
pub(super) fn section(title: &str, content: Result<Markup, ApiError>) -> Markup {
    html! {
        section {
            h2 { (title) }
            (content.unwrap_or_else(|error| problem(&error)))
        }
    }
}

pub(super) fn empty(words: &str) -> Markup {
    html! { p.empty { (prose(words)) } }
}

/// A severity, a verdict or a state. Its sign and its word say as much as its colour.
pub(super) fn badge(word: &str) -> Markup {
    let (class, sign) = match word {
        "critical" | "unhealthy" | "down" => ("bad", "✖"),
        "warning" | "no_response" => ("warn", "▲"),
        "healthy" => ("good", "✔"),
        "unknown" => ("plain", "?"),
        _ => ("plain", "●"),
    };
    html! {
        span class={ "badge " (class) } {
            span aria-hidden="true" { (sign) " " } (word.replace('_', " "))
        }
    }
}

/// Whether a port was read. That is no verdict on its link, so it must not look like one.
pub(super) fn reading(status: &str) -> Markup {
    match status {
        "ok" => html! { "read" },
        "first" => badge("read once"),
        _ => badge(status),
    }
}

/// Names with their values. Those without one are left out.
pub(super) fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<Markup>)>) -> Markup {
    html! {
        dl.facts {
            @for (name, value) in facts {
                @if let Some(value) = value { div { dt { (name) } dd { (value) } } }
            }
        }
    }
}

/// A value for [`facts`].
pub(super) fn fact(value: Option<impl ToString>) -> Option<Markup> {
    value.map(|value| html! { (text(&value.to_string())) })
}

/// Links to this page with each value of the parameter `key`. A choice is a value and its words.
pub(super) fn choice(
    view: &View<'_>,
    label: &str,
    key: &str,
    current: &str,
    choices: &[(&str, &str)],
) -> Markup {
    html! {
        nav.choice aria-label=(label) {
            span.quiet { (label) }
            @for &(value, words) in choices {
                a href=(view.changed(&[(key, value)])) aria-current=[(value == current).then_some("true")] {
                    (words)
                }
            }
        }
    }
}

/// `1,234,567`.
pub(super) fn count(number: impl ToString) -> String {
    let mut digits = number.to_string();
    let sign = usize::from(digits.starts_with('-'));
    for position in (sign + 1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_have_commas_and_sentences_keep_names() {
        assert_eq!(
            [0, 999, 1000, -123_456, 1_234_567].map(count),
            ["0", "999", "1,000", "-123,456", "1,234,567"]
        );
        assert_eq!(
            ["no sweep", "cn07 is down.", "é", ""].map(sentence),
            ["No sweep.", "cn07 is down.", "é.", "."]
        );
    }
}
