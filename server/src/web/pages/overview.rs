//! The first page: is the fabric healthy?

use analyzers::diagnose::{Severity, counted};
use arrow::array::RecordBatch;
use maud::{Markup, html};
use model::{Row, notes};

use super::{Rendered, titled};
use crate::web::parts::{badge, count, empty, fact, facts, findings, load, prose, section};
use crate::web::view::View;

const LISTED_FINDINGS: usize = 8;

pub fn render(view: &View<'_>) -> Rendered {
    let diagnosis = view.ask("diagnose", &view.range.span(), &[])?;
    let image = view.ask("pa/image", &view.range.at(), &[])?;
    let timeline = view.ask("timeline", &view.range.span(), &[]);
    let mut open = Vec::from_iter(Row::all(&diagnosis).filter(|&of| findings::is_open(of)));
    open.sort_by_key(|finding| finding.is("silenced"));
    let mut unseen = unseen(&diagnosis, &image);
    let irregular = match view.ask("topology/check", &view.range.at(), &[]) {
        Ok(faults) => (Row::all(&faults).filter(|of| of.str("severity") != Some("info"))).count(),
        Err(error) => {
            unseen.push(format!("the cabling could not be checked: {error}"));
            0
        }
    };
    let body = html! {
        (verdict(view, &open, irregular, !unseen.is_empty()))
        div.columns {
            (section("Open findings", Ok(findings::first(view, &open, LISTED_FINDINGS, "no finding is open"))))
            div {
                (section("Traffic", timeline.map(|rows| load::of_fabric(view, &rows))))
                (section("What could not be seen", Ok(html! {
                    @if unseen.is_empty() {
                        (empty("the last sweep read every port that has a link"))
                    } @else {
                        ul { @for note in &unseen { li { (prose(note)) } } }
                    }
                })))
                (section("Fabric", Ok(html! { @for sweep in Row::all(&image) { (size(view, sweep)) } })))
            }
        }
    };
    titled("Overview", body)
}

/// Why a fault could have been missed.
fn unseen(diagnosis: &RecordBatch, image: &RecordBatch) -> Vec<String> {
    let silent = Row::all(image).filter_map(|sweep| {
        let ports = sweep.whole("no_response_ports").filter(|&of| of > 0)?;
        Some(format!(
            "{} of {} did not answer in the last sweep",
            counted(ports, "port"),
            counted(sweep.whole("no_response_nodes")?, "node")
        ))
    });
    silent
        .chain(notes::of(diagnosis).map(str::to_owned))
        .collect()
}

/// `irregular` counts what the cabling check would warn of. Without a plan, those are no findings.
fn verdict(view: &View<'_>, open: &[Row<'_>], irregular: usize, has_unseen: bool) -> Markup {
    let with = |severity: Severity| {
        let is_its =
            |of: &&Row<'_>| of.str("severity") == Some(severity.name()) && !of.is("silenced");
        open.iter().filter(is_its).count()
    };
    let faults = with(Severity::Critical) + with(Severity::Warning);
    let silenced = open.iter().filter(|of| of.is("silenced")).count();
    let (class, words) = match faults {
        0 if view.staleness.is_some() => ("plain", "? Unknown: the data is stale".to_owned()),
        0 if irregular > 0 => (
            "plain",
            "● No fault, but the cabling is irregular".to_owned(),
        ),
        0 if silenced > 0 => ("plain", "● No fault but those that are silenced".to_owned()),
        0 if has_unseen => ("plain", "● No fault in what could be seen".to_owned()),
        0 => ("good", "✔ Healthy".to_owned()),
        _ => {
            let words = format!("{} to look into", counted(faults, "fault"));
            match with(Severity::Critical) {
                0 => ("warn", format!("▲ {words}")),
                _ => ("bad", format!("✖ {words}")),
            }
        }
    };
    html! {
        div class={ "verdict " (class) } {
            strong #verdict { (words) }
            ul {
                @for severity in Severity::ALL {
                    @let name = severity.name();
                    li { (view.link("findings", &[("severity", name)], html! {
                        b { (count(with(severity))) } " " (badge(name))
                    })) }
                }
                @if irregular > 0 {
                    li { (view.link("cabling", &[], html! { b { (count(irregular)) } " " (badge("cabling")) })) }
                }
                @if silenced > 0 {
                    li { (view.link("findings", &[], html! { b { (count(silenced)) } " " (badge("silenced")) })) }
                }
            }
        }
    }
}

fn size(view: &View<'_>, sweep: Row<'_>) -> Markup {
    let number = |column: &str| fact(sweep.whole::<u64>(column).map(count));
    let manager = sweep.str("sm_name").or(sweep.str("sm_guid"));
    facts([
        ("Switches", number("switches")),
        ("Adapter ports", number("adapter_ports")),
        ("Links", number("links")),
        ("Ports down", number("down_ports")),
        ("Subnet manager", fact(manager.or(Some("none seen")))),
        ("Last sweep", sweep.time("ts").map(|time| view.time(time))),
    ])
}
