//! The look of numbers, bars and lists. Colour only repeats what the characters say.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Span;
use ratatui::widgets::{Block, Borders, Row, Table, TableState};

const BARS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
pub const UNKNOWN: &str = "-";

pub fn scaled(value: Option<f64>, unit: &str) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |of| model::units::scaled(of, unit))
}

/// A value of `pa focus` or of the heat map.
pub fn in_unit(value: Option<f64>, unit: &str) -> String {
    match (value, unit) {
        (Some(value), "0.1%") => format!("{:.1}%", value / 10.0),
        (_, "kpackets/s") => scaled(value.map(|thousands| thousands * 1e3), "/s"),
        _ => scaled(value, ""),
    }
}

/// One character as high as `share`.
pub fn bar(share: Option<f64>) -> Span<'static> {
    match share {
        None => "?".magenta(),
        Some(..=0.0) => "·".dark_gray(),
        Some(share) => BARS[((share * 8.0) as usize).min(7)].fg(warmth(share)),
    }
}

pub fn warmth(share: f64) -> Color {
    match share {
        ..0.5 => Color::Green,
        ..0.875 => Color::Yellow,
        _ => Color::Red,
    }
}

/// Draws a rule with a title, and gives the area below it.
pub fn section(frame: &mut Frame<'_>, area: Rect, title: &str) -> Rect {
    let title = format!("{title} ").bold().fg(Color::Reset);
    let block = Block::new()
        .borders(Borders::TOP)
        .border_style(Color::DarkGray)
        .title(title);
    frame.render_widget(&block, area);
    block.inner(area)
}

/// Draws a table that scrolls to its cursor.
pub fn list<'a>(frame: &mut Frame<'_>, area: Rect, table: Table<'a>, cursor: usize) {
    let table = table.row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected(cursor));
}

/// A table whose columns have a heading and a width each.
pub fn table<'a>(
    columns: &[(&'a str, Constraint)],
    rows: impl IntoIterator<Item = Row<'a>>,
) -> Table<'a> {
    let header = Row::new(columns.iter().map(|column| column.0)).cyan();
    Table::new(rows, columns.iter().map(|column| column.1)).header(header)
}
