//! The jobs of the range, and one job.

use maud::{Markup, html};
use model::Row;

use super::{Rendered, host, titled};
use crate::ApiError;
use crate::web::parts::{self, Table, choice, fact, facts, findings, load, notes, section};
use crate::web::view::{Reads, Sampled, View};

const ORDERS: [(&str, &str); 4] = [
    ("traffic", "Traffic"),
    ("wait", "Wait"),
    ("errors", "Errors"),
    ("start", "Start"),
];

pub fn list(view: &View<'_>) -> Rendered {
    let order = view.chosen("sort", &ORDERS)?;
    let parameters = [("sort", order), ("limit", &view.limit())];
    let body = match table(view, &view.sampled(Reads::WholeImage)?, &parameters, true) {
        Ok(table) => html! { (choice(view, "Sort by", "sort", order, &ORDERS)) (table) },
        Err(error) if error.code == "unknown_job" => parts::problem(&error),
        Err(error) => return Err(error),
    };
    titled("Jobs", body)
}

pub fn table(
    view: &View<'_>,
    sampled: &Sampled,
    parameters: &[(&str, &str)],
    is_paged: bool,
) -> Result<Markup, ApiError> {
    let rows = view.ask("jobs", &sampled.span, parameters)?;
    let table = Table::new(view, &rows);
    let table = if is_paged { table.paged(view) } else { table };
    Ok(html! { (parts::jobs::table(table)) (sampled.remark) })
}

/// It covers the job's own times, unless a range narrows them.
pub fn one(view: &View<'_>) -> Rendered {
    let id: String = view.required("id")?;
    let job = ("job", id.as_str());
    let span = view.range.span();
    let runs = view.ask("jobs/runs", &span, &[job])?;
    let start = Row::all(&runs).filter_map(|run| run.time("start")).min();
    let ends = Row::all(&runs).map(|run| run.time("end").unwrap_or(view.range.until));
    let length = ends
        .max()
        .zip(start)
        .map(|(end, start)| end.duration_since(start));
    let every = format!(
        "{:#}",
        view.step(length.unwrap_or_default(), Reads::WholeImage)
    );

    let totals = view.ask("jobs", &span, &[job, ("limit", "100")]);
    let diagnosis = view.ask("diagnose", &span, &[job]);
    let by_host = view.ask("pa/traffic", &span, &[job, ("by", "host"), ("limit", "10")]);
    let by_host = by_host.map(|rows| {
        let table = Table::new(view, &rows).linked("Host", "host", "host", "name");
        table.values(&load::COLUMNS).finish("no sweep saw this job")
    });
    let body = html! {
        p.quiet { "This page covers the job's own times, unless you choose a range that narrows them." }
        @if let [run] = Vec::from_iter(Row::all(&runs))[..] {
            (facts([
                ("State", fact(run.str("state"))),
                ("Hosts", fact(run.str("hosts"))),
            ]))
        }
        (match totals {
            Ok(rows) => parts::jobs::table(Table::new(view, &rows)),
            Err(error) => html! { (parts::problem(&error)) (notes(&runs)) },
        })
        (section("Findings while it ran", diagnosis.map(|rows| findings::answer(view, &rows, "no finding concerns its hosts"))))
        (section("Traffic", load::of_hosts(view, &span, &every, job)))
        (section("Its busiest hosts", by_host))
        (section("Its hosts' health, over the whole job", host::verdicts(view, &Vec::new(), job)))
    };
    titled(format!("Job {id}"), body)
}
