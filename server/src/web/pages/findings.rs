//! The findings of the range, and the repeat offenders.

use maud::html;
use model::Row;

use super::{Rendered, titled};
use crate::web::parts::{choice, empty, findings, notes, section};
use crate::web::view::View;

const STATES: [(&str, &str); 3] = [("open", "Open"), ("closed", "Closed"), ("all", "All")];
const SEVERITIES: [(&str, &str); 4] = [
    ("all", "All"),
    ("critical", "Critical"),
    ("warning", "Warning"),
    ("info", "Info"),
];

pub fn render(view: &View<'_>) -> Rendered {
    let state = view.chosen("state", &STATES)?;
    let severity = view.chosen("severity", &SEVERITIES)?;
    let rows = view.ask("diagnose", &view.range.span(), &[])?;
    let matches = |finding: &Row<'_>| {
        let wanted = [("state", state), ("severity", severity)];
        (wanted.iter()).all(|&(column, value)| value == "all" || finding.str(column) == Some(value))
    };
    let listed = Vec::from_iter(Row::all(&rows).filter(matches));
    let (shown, pager) = view.page_of(&listed);
    let offenders = view.ask("offenders", &view.range.span(), &[("limit", "20")]);
    let body = html! {
        div.choices {
            (choice(view, "State", "state", state, &STATES))
            (choice(view, "Severity", "severity", severity, &SEVERITIES))
        }
        @if shown.is_empty() {
            (empty("there is no such finding in this range; choose a longer one, or another state"))
        } @else {
            (findings::list(view, shown))
        }
        (pager)
        (notes(&rows))
        (section("Repeat offenders", offenders.map(|rows| findings::offenders(view, &rows))))
    };
    titled("Findings", body)
}
