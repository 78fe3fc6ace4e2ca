//! The findings, and the focus lists.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Paragraph, Table, Wrap};

use super::app::App;
use super::feed::{Shown, View};
use super::names::{Names, columns};
use super::style::{self, in_unit, section};
use crate::commands::diagnose::prose;
use crate::row::Row;
use crate::text;

/// A location without its two names.
const ARROW_AND_PORTS: usize = 21;
/// A line of a focus list without its two names.
const FOCUS_NUMBERS: usize = 37;

/// A line for each finding.
pub fn finding_list(app: &mut App, frame: &mut Frame<'_>, area: Rect) {
    let findings = match app.findings.clone() {
        Some(Ok(findings)) => findings,
        other => {
            let area = section(frame, area, "Findings");
            let words = other
                .and_then(Result::err)
                .unwrap_or_else(|| "loading…".to_owned());
            return frame.render_widget(Paragraph::new(words).wrap(Wrap { trim: true }), area);
        }
    };
    let area = section(frame, area, &prose::heading(&findings));
    app.page = usize::from(area.height).max(1);
    let found = app.found(&findings);
    let widest = |text: &dyn Fn(Row<'_>) -> String| {
        let widths = found.iter().map(|&finding| columns(&text(finding)));
        widths.max().unwrap_or(0) as u16
    };
    let standing_width = widest(&prose::standing);
    let title_width = widest(&|finding| finding.text("title"));
    let room = usize::from(area.width.saturating_sub(standing_width + title_width + 2));
    let cursor = app.cursor_within(found.len());
    // A mass failure has too many findings to fit every name for each frame.
    let first = (cursor + 1).saturating_sub(app.page);
    let in_view = &found[first..found.len().min(first + app.page)];
    let names = Names::of_ends(
        in_view.iter().copied(),
        room.saturating_sub(ARROW_AND_PORTS) / 2,
    );
    let line = |&finding: &Row<'_>| {
        let standing = prose::standing(finding);
        let colour = match standing.as_str() {
            "critical" => Color::Red,
            "warning" => Color::Yellow,
            _ => Color::Reset,
        };
        widgets::Row::new([
            standing.fg(colour),
            finding.text("title").fg(colour).bold(),
            location(finding, &names, room).into(),
        ])
    };
    let widths = [Length(standing_width), Length(title_width), Fill(1)];
    let table = Table::new(in_view.iter().map(line), widths);
    style::list(frame, area, table, cursor - first);
}

/// A finding's location, with `names` in it if it is wider than `room`.
fn location(finding: Row<'_>, names: &Names, room: usize) -> String {
    let whole = finding.text("location");
    if columns(&whole) <= room {
        return whole;
    }
    let rest = whole.strip_prefix(&finding.text("label")).unwrap_or("");
    let peer = finding.text("peer_label");
    match rest.rfind(&peer).filter(|_| !peer.is_empty()) {
        Some(at) => {
            let (between, after) = (&rest[..at], &rest[at + peer.len()..]);
            let [name, peer] = ["", "peer_"].map(|prefix| names.of(finding, prefix));
            format!("{name}{between}{peer}{after}")
        }
        None => format!("{}{rest}", names.of(finding, "")),
    }
}

pub fn findings(app: &mut App, frame: &mut Frame<'_>, area: Rect) {
    let [list, below] = Layout::vertical([Fill(2), Fill(3)]).areas(area);
    finding_list(app, frame, list);
    let Some(Ok(findings)) = &app.findings else {
        return;
    };
    let chosen = app.found(findings).get(app.cursor()).copied();
    let below = section(
        frame,
        below,
        &chosen.map_or("Notes".to_owned(), |finding| finding.text("title")),
    );
    let notes = model::notes::of(findings).map(|note| ("Note", format!("{}.", text::safe(note))));
    let paragraphs = chosen.into_iter().flat_map(prose::details).chain(notes);
    let lines = paragraphs.flat_map(|(label, words)| {
        prose::hanging(&format!("{label:<10}"), &words, below.width.into())
    });
    let line = |mut label: String| {
        let words = label.split_off(10);
        label.cyan() + words.into()
    };
    frame.render_widget(
        Paragraph::new(lines.map(line).collect::<Vec<Line<'_>>>()),
        below,
    );
}

pub fn focus(app: &mut App, shown: &Shown, frame: &mut Frame<'_>, area: Rect) {
    let (View::Focus { select, group }, [links]) = (&shown.view, &shown.tables[..]) else {
        return;
    };
    let area = section(
        frame,
        area,
        &format!("Links of {} by {select}", text::safe(group)),
    );
    app.page = usize::from(area.height).max(2) - 1;
    let links = app.found(links);
    if links.is_empty() {
        return frame.render_widget("None", area);
    }
    let room = usize::from(area.width).saturating_sub(FOCUS_NUMBERS) / 2;
    let names = Names::of_ends(links.iter().copied(), room);
    let line = |link: Row<'_>| {
        let end = |prefix: &str| {
            let [status, port] =
                ["status", "port"].map(|column| link.text(&format!("{prefix}{column}")));
            let has = |flag: &str| link.text(&format!("{prefix}{flag}")) == "true";
            let mark = match () {
                _ if has("clear_failed") => " (clear failed)",
                _ if has("unexpected_clear") => " (cleared)",
                _ => "",
            };
            let value = match link.number(&format!("{prefix}value")) {
                None if status != "ok" => status.replace("no_response", "silent"),
                value => in_unit(value, &link.text("unit")),
            };
            [
                format!("{value:>8}").bold(),
                format!("{}{mark}", names.of(link, prefix)).into(),
                format!("{port:>4}").into(),
            ]
        };
        let rate = link
            .number("lanes")
            .map(|lanes| format!("{lanes}x{}", link.text("speed")));
        widgets::Row::new(
            end("")
                .into_iter()
                .chain(end("peer_"))
                .chain([rate.unwrap_or_default().into()]),
        )
    };
    let end = |name| {
        [
            ("   value", Length(8)),
            (name, Fill(1)),
            ("port", Length(4)),
        ]
    };
    let columns = [&end("node")[..], &end("peer"), &[("rate", Length(7))]].concat();
    style::list(
        frame,
        area,
        style::table(&columns, links.iter().copied().map(line)),
        app.cursor_within(links.len()),
    );
}
