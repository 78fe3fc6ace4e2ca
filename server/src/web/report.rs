//! One self-contained page on a span.

use std::collections::BTreeMap;

use analyzers::query::Span;
use arrow::array::RecordBatch;
use jiff::Timestamp;
use maud::{Markup, PreEscaped, html};
use model::{At, Row};

use super::context::{Context, When};
use super::parts::{Table, count, fact, facts, findings, jobs, load, notes, section};
use super::{STYLE, frame};
use crate::{ApiError, Source};

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:";
const TOP: &str = "10";
const LISTED_FINDINGS: usize = 100;
/// A report that is to reach the present says so if its last sweep is older than this.
const STALE_MINUTES: i64 = 10;

/// The report's HTML. It fails if the span has no sweep. A part that cannot be had says why.
pub fn report(source: &Source, span: Span) -> Result<String, ApiError> {
    let context = &Context::new(source, None)?;
    let mut asked: When = vec![("until", span.until.to_string())];
    asked.extend(span.since.map(|since| ("since", since.to_string())));
    let timeline = context.ask("timeline", &asked, &[])?;
    let about = |key: &str| timeline.schema_ref().metadata().get(key).cloned();
    let time = |key: &str| about(key).and_then(|text| text.parse::<Timestamp>().ok());
    let ((since, until), every) = (time("since").zip(time("until")).zip(about("every")))
        .ok_or_else(|| ApiError::failed("the agent's timeline does not give its span"))?;
    // Every part covers the same sweeps, however long the parts before it took.
    let when: When = vec![("since", since.to_string()), ("until", until.to_string())];
    // The chart's steps suit the time that has sweeps, and a longer span could have too many of them.
    let first_step = Row::all(&timeline).find_map(|step| step.time("ts"));
    let mut charted = when.clone();
    charted[0].1 = first_step.unwrap_or(since).max(since).to_string();
    let now = Timestamp::now();
    let is_stale = span.until == At::NEWEST && now.duration_since(until).as_mins() >= STALE_MINUTES;

    let offenders = context.ask("offenders", &when, &[("limit", TOP)]);
    let top_jobs = context.ask("jobs", &when, &[("limit", TOP)]);
    let title = match about("fabric").filter(|name| name != "default") {
        Some(name) => format!("Report on the fabric {name}"),
        None => "Report on the fabric".to_owned(),
    };
    let body = html! {
        main.report {
            h1 { (title) }
            p.quiet { (context.span_words(since, until)) ". Written " (context.time(now)) "." }
            @if is_stale {
                p.banner { strong { "Stale. " } "There is no sweep after " (context.time(until)) "." }
            }
            (section("Availability", Ok(availability(&timeline, since, until))))
            (section("Findings", opened_and_closed(context, &when, since)))
            (section("Repeat offenders", offenders.map(|rows| findings::offenders(context, &rows))))
            (section("Traffic", load::of_hosts(context, &charted, &every, ("group", "HFIs"))))
            (section("Load by tier", load::by_tier(context, &when)))
            (section("Top jobs", top_jobs.map(|rows| jobs::table(Table::new(context, &rows)))))
        }
    };
    let head = html! {
        meta http-equiv="Content-Security-Policy" content=(POLICY);
        link rel="icon" href="data:,";
        style { (PreEscaped(STYLE)) }
    };
    Ok(frame::document(&title, head, body))
}

/// Rounded down, so that only the whole is 100%.
fn percent(share: f64) -> Option<String> {
    let thousandths = (share.clamp(0.0, 1.0) * 1e5 + 1e-6).floor();
    share.is_finite().then(|| format!("{}%", thousandths / 1e3))
}

fn availability(timeline: &RecordBatch, since: Timestamp, until: Timestamp) -> Markup {
    let sum = |value: &dyn Fn(Row<'_>) -> Option<f64>| -> f64 {
        Row::all(timeline).filter_map(value).sum()
    };
    let of_sweeps = |column: &str| sum(&|row| Some(row.float(column)? * row.float("sweeps")?));
    let ports = of_sweeps("ports");
    let up = ports - of_sweeps("down_ports");
    let swept = sum(&|row| row.float("seconds")) / until.duration_since(since).as_secs_f64();
    html! {
        (facts([
            ("Ports up", fact(percent(up / ports))),
            ("Of those, read", fact(percent(1.0 - of_sweeps("unread_ports") / up))),
            ("Time that was swept", fact(percent(swept))),
            ("Sweeps", fact(Some(count(sum(&|row| row.float("sweeps")))))),
        ]))
        p.quiet {
            "The shares of ports are over all sweeps, and say nothing of the time that was not swept. \
             A port counts as down for a day after its link has gone, whatever the cause."
        }
        (super::parts::notes(timeline))
    }
}

#[derive(Default)]
struct Tally {
    earlier: usize,
    opened: usize,
    closed: usize,
    open: usize,
}

fn opened_and_closed(
    context: &Context<'_>,
    when: &When,
    since: Timestamp,
) -> Result<Markup, ApiError> {
    let rows = context.ask("diagnose", when, &[])?;
    let mut kinds: BTreeMap<&str, Tally> = BTreeMap::new();
    for finding in Row::all(&rows) {
        let tally = kinds.entry(finding.str("kind").unwrap_or_default());
        let tally = tally.or_default();
        let is_new = finding.time("since").is_some_and(|began| began >= since);
        tally.earlier += usize::from(!is_new);
        tally.opened += usize::from(is_new);
        tally.closed += usize::from(!findings::is_open(finding));
        tally.open += usize::from(findings::is_open(finding));
    }
    let kinds = Vec::from_iter(kinds);
    let tallies = model::table::Table::new(&kinds)
        .column("kind", |(kind, _)| *kind)
        .column("earlier", |(_, of)| of.earlier)
        .column("opened", |(_, of)| of.opened)
        .column("closed", |(_, of)| of.closed)
        .column("open", |(_, of)| of.open)
        .finish();
    let table = Table::new(context, &tallies).values(&[
        ("Kind", "kind"),
        ("Open at the start", "earlier"),
        ("Opened", "opened"),
        ("Closed", "closed"),
        ("Open at the end", "open"),
    ]);
    let (open, closed): (Vec<_>, Vec<_>) = Row::all(&rows).partition(|&of| findings::is_open(of));
    Ok(html! {
        (table.finish("nothing was found in this span"))
        (notes(&rows))
        @for (title, listed) in [("Open at the end", open), ("Closed", closed)] {
            @if !listed.is_empty() {
                h3 { (title) }
                (findings::first(context, &listed, LISTED_FINDINGS, ""))
            }
        }
    })
}
