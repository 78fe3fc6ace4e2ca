//! The findings, and the focus lists.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::Line;
use ratatui::widgets::{self, Paragraph, Table, Wrap};

use super::app::{App, WINDOWS};
use super::feed::{Shown, View};
use super::style::{self, in_unit, section};
use crate::commands::diagnose::prose;
use crate::row::{Row, rows};
use crate::text;

/// A line for each finding.
pub fn finding_list(app: &mut App, frame: &mut Frame<'_>, area: Rect) {
    let findings = match app.findings.clone() {
        Some(Ok(findings)) => findings,
        other => {
            let area = section(
                frame,
                area,
                &format!("Findings of the last {}", WINDOWS[app.window].0),
            );
            let words = other
                .and_then(Result::err)
                .unwrap_or_else(|| "loading…".to_owned());
            return frame.render_widget(Paragraph::new(words).wrap(Wrap { trim: true }), area);
        }
    };
    let area = section(frame, area, &prose::heading(&findings));
    app.page = usize::from(area.height).max(1);
    let line = |finding| {
        widgets::Row::new([
            prose::kind(finding).red().bold(),
            prose::place(finding).into(),
        ])
    };
    let table = Table::new(rows(&findings).map(line), [Length(14), Fill(1)]);
    style::list(frame, area, table, app.cursor_within(findings.num_rows()));
}

pub fn findings(app: &mut App, frame: &mut Frame<'_>, area: Rect) {
    let [list, below] = Layout::vertical([Fill(2), Fill(3)]).areas(area);
    finding_list(app, frame, list);
    let Some(Ok(findings)) = &app.findings else {
        return;
    };
    let chosen = rows(findings).nth(app.cursor());
    let below = section(
        frame,
        below,
        &chosen.map_or("Notes".to_owned(), prose::kind),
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
    if links.num_rows() == 0 {
        return frame.render_widget("None", area);
    }
    let line = |link: Row<'_>| {
        let end = |prefix: &str| {
            let [status, port] =
                ["status", "port"].map(|column| link.text(&format!("{prefix}{column}")));
            let has = |flag: &str| link.text(&format!("{prefix}{flag}")) == "true";
            let mark = match () {
                _ if has("clear_failed") => "(clear failed) ",
                _ if has("unexpected_clear") => "(cleared) ",
                _ => "",
            };
            let value = match link.number(&format!("{prefix}value")) {
                None if status != "ok" => status.replace("no_response", "silent"),
                value => in_unit(value, &link.text("unit")),
            };
            [
                format!("{value:>8}").bold(),
                format!("{mark}{}", link.node(prefix)).into(),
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
        style::table(&columns, rows(links).map(line)),
        app.cursor_within(links.num_rows()),
    );
}
