//! The heat map: a line for each switch, and a character for each of its ports.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};

use super::app::App;
use super::feed::{Shown, View};
use super::names::Names;
use super::style::{bar, in_unit, section};
use crate::row::{Row, rows};

const NAME_WIDTH: u16 = 20;
/// The line on the cell under the cursor, without its value and its two names.
const ARROW_AND_PORTS: usize = 24;
const WIDEST_CELL: usize = 3;
/// The title, the ports' numbers, the cell under the cursor and the legend.
const OTHER_LINES: u16 = 4;

/// The ports of each switch that was fetched, with its line in the whole map.
fn switches(shown: &Shown) -> Vec<(usize, Vec<Row<'_>>)> {
    let (View::Heat { start, .. }, [cells]) = (&shown.view, &shown.tables[..]) else {
        return Vec::new();
    };
    let cells: Vec<Row<'_>> = rows(cells).collect();
    (*start..)
        .zip(
            cells
                .chunk_by(|a, b| a.text("guid") == b.text("guid"))
                .map(<[_]>::to_vec),
        )
        .collect()
}

fn port_of(cell: Row<'_>) -> usize {
    cell.key("").map_or(0, |key| key.port.into())
}

pub fn cell(shown: &Shown, line: usize, port: usize) -> Option<Row<'_>> {
    let (_, cells) = switches(shown).into_iter().find(|(at, _)| *at == line)?;
    cells.into_iter().find(|&cell| port_of(cell) == port)
}

/// Scores and counts have no top, so each power of ten is a quarter of the height.
fn shade(value: Option<f64>, is_share: bool) -> Span<'static> {
    bar(value.map(|value| match value {
        _ if is_share => value / 1000.0,
        ..=0.0 => 0.0,
        _ => (value.log10().floor() + 1.0) / 4.0 - 0.01,
    }))
}

fn legend(is_share: bool) -> Line<'static> {
    let steps = if is_share {
        [
            (0.0, "idle"),
            (100.0, "10%"),
            (490.0, "50%"),
            (740.0, "75%"),
            (1000.0, "100%"),
        ]
    } else {
        [
            (0.0, "0"),
            (1.0, "1+"),
            (10.0, "10+"),
            (100.0, "100+"),
            (1000.0, "1000+"),
        ]
    };
    let steps = steps
        .into_iter()
        .flat_map(|(value, words)| [shade(Some(value), is_share), format!(" {words}  ").into()]);
    steps
        .chain([bar(None), " unknown  ".into(), "x".red(), " down".into()])
        .collect()
}

pub fn draw(app: &mut App, shown: Option<&Shown>, frame: &mut Frame<'_>, area: Rect) {
    app.page = usize::from(area.height.saturating_sub(OTHER_LINES)).max(1);
    let Some(
        shown @ Shown {
            view: View::Heat {
                select, by_value, ..
            },
            ..
        },
    ) = shown
    else {
        return;
    };
    let switches = switches(shown);
    let about = shown.tables[0].schema_ref().metadata();
    let count = about.get("switches").and_then(|count| count.parse().ok());
    let count: usize = count.unwrap_or(0);
    let firsts = switches.iter().map(|(_, cells)| cells[0]);
    let names = Names::fit(
        firsts.map(|cell| (cell.text("guid"), cell.node(""))),
        NAME_WIDTH.into(),
    );
    let ports = switches
        .iter()
        .flat_map(|(_, cells)| cells)
        .map(|&cell| port_of(cell))
        .max()
        .unwrap_or(0)
        .max(1);
    let cursor = app.cursor_within(count);
    let is_share = *select == "utilization";
    app.port = app.port.min(ports);

    let order = if *by_value {
        "largest first"
    } else {
        "by name"
    };
    let area = section(
        frame,
        area,
        &format!(
            "Each port's {select}: switch {} of {count}, {order}",
            count.min(cursor + 1)
        ),
    );
    let [ruler, map, chosen, key] =
        Layout::vertical([Length(1), Fill(1), Length(1), Length(1)]).areas(area);
    let room = usize::from(area.width.saturating_sub(NAME_WIDTH + 1)).max(1);
    let width = (room / ports).clamp(1, WIDEST_CELL);
    let first = 1 + (app.port - 1) / room * room;
    let columns = first..=ports.min(first + room - 1);
    let beside_names = |line: Rect| {
        Layout::horizontal([Length(NAME_WIDTH), Fill(1)])
            .spacing(1)
            .areas::<2>(line)
    };

    let step = if width == WIDEST_CELL { 1 } else { 4 };
    let numbers: String = columns
        .clone()
        .step_by(step)
        .map(|port| format!("{port:<0$}", step * width))
        .collect();
    frame.render_widget(numbers.cyan(), beside_names(ruler)[1]);
    for ((at, cells), line) in switches.iter().zip(map.rows()) {
        let mut spans = vec![Span::from(" ".repeat(width)); columns.clone().count()];
        for &cell in cells
            .iter()
            .filter(|&&cell| columns.contains(&port_of(cell)))
        {
            let mark = if cell.text("status") == "down" {
                "x".red()
            } else {
                shade(cell.number("value"), is_share)
            };
            let content = format!("{:<width$}", mark.content.repeat((width - 1).max(1)));
            spans[port_of(cell) - first] = mark.content(content);
        }
        let mut name = Span::from(names.of(cells[0], ""));
        if *at == cursor {
            // Reversing would turn a full bar into an empty one.
            spans[app.port - first] = format!("{:<width$}", "◆").bold();
            name = name.reversed();
        }
        let [left, right] = beside_names(line);
        frame.render_widget(name, left);
        frame.render_widget(Line::from(spans), right);
    }
    let words =
        cell(shown, cursor, app.port).map_or(format!("Port {} has no link", app.port), |cell| {
            let value = in_unit(cell.number("value"), &cell.text("unit"));
            let room = usize::from(chosen.width).saturating_sub(value.len() + ARROW_AND_PORTS);
            let names = Names::of_ends([cell].into_iter(), room / 2);
            let [end, peer] = ["", "peer_"].map(|prefix| match cell.key(prefix) {
                Some(key) => format!("{} port {}", names.of(cell, prefix), key.port),
                None => "nothing known".to_owned(),
            });
            format!("◆ {value}  {end} -> {peer}")
        });
    frame.render_widget(words.bold(), chosen);
    frame.render_widget(legend(is_share), key);
}
