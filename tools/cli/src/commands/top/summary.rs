//! The fabric at a glance, and its groups.

use arrow::array::RecordBatch;
use model::Category;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Paragraph, Table};

use super::app::App;
use super::feed::Shown;
use super::lists;
use super::style::{self, UNKNOWN, scaled, section, warmth};
use crate::row::{Row, rows};

const BUCKETS: u16 = 10;

pub fn fabric(app: &mut App, shown: &Shown, frame: &mut Frame<'_>, area: Rect) {
    let image = shown.image();
    // Some hosts have no links among themselves, so theirs is the row of what they sent.
    let traffic = rows(&shown.tables[0]).find(|scope| scope.number("ports") > Some(0.0));
    let traffic = traffic.unwrap_or(Row(&shown.tables[0], 0));
    let count = |column: &str| image.text(column);
    let seconds = |column: &str| image.number(column).unwrap_or(0.0) / 1e6;
    let amiss = |column: &str, what: &str| match format!("{} {what}  ", count(column)) {
        words if image.number(column) > Some(0.0) => words.yellow().bold(),
        words => words.into(),
    };
    let label = |label: &str| format!("{label:<9}").cyan();
    let manager = image
        .key("sm_")
        .map_or(UNKNOWN.to_owned(), |_| image.node("sm_"));
    let lines = vec![
        label("Fabric")
            + format!(
                "{} nodes, {} switches, {} links; SM on {manager}",
                count("nodes"),
                count("switches"),
                count("links")
            )
            .into(),
        label("Ports")
            + format!(
                "{} in {:.3} s, each {:.2} s  ",
                count("ports"),
                seconds("duration_us"),
                seconds("period_us")
            )
            .into()
            + amiss("no_response_ports", "silent")
            + amiss("down_ports", "down")
            + amiss("skipped_ports", "skipped"),
        label("Traffic") + rates(traffic).into(),
    ];
    let [facts, charts, findings] =
        Layout::vertical([Length(3), Length(BUCKETS + 1), Fill(1)]).areas(area);
    frame.render_widget(Paragraph::new(lines), facts);
    let [left, right] = Layout::horizontal([Fill(1), Fill(1)])
        .spacing(2)
        .areas(charts);
    let left = section(frame, left, "Ports by utilization");
    frame.render_widget(histogram(traffic, left.width), left);
    let right = section(frame, right, "Error scores");
    frame.render_widget(scores(&shown.tables[1]), right);
    lists::finding_list(app, frame, findings);
}

pub fn groups(app: &mut App, shown: &Shown, frame: &mut Frame<'_>, area: Rect) {
    let [traffic, errors, groups] = &shown.tables[..] else {
        return;
    };
    let [top, bottom] = Layout::vertical([Fill(1), Length(BUCKETS + 3)]).areas(area);
    let [left, right] = Layout::horizontal([Fill(1), Fill(1)]).spacing(2).areas(top);
    let left = section(frame, left, "Groups");
    app.page = usize::from(left.height).max(1);
    let listed =
        rows(groups).map(|group| widgets::Row::new([group.text("group"), group.text("ports")]));
    let listed = style::table(&[("group", Fill(1)), ("ports", Length(8))], listed);
    let cursor = app.cursor_within(groups.num_rows());
    app.group = Row(groups, cursor).raw_text("group");
    style::list(frame, left, listed, cursor);
    let right = section(
        frame,
        right,
        &format!("Error scores of {}", Row(errors, 0).text("group")),
    );
    frame.render_widget(scores(errors), right);

    let scopes: Vec<Row<'_>> = rows(traffic)
        .filter(|scope| scope.number("ports") > Some(0.0))
        .collect();
    let areas = Layout::horizontal(vec![Fill(1); scopes.len()])
        .spacing(2)
        .split(bottom);
    for (scope, &area) in scopes.into_iter().zip(areas.iter()) {
        let area = section(
            frame,
            area,
            &format!("{}: {} ports", scope.text("scope"), scope.text("ports")),
        );
        let [facts, chart] = Layout::vertical([Length(2), Fill(1)]).areas(area);
        let rate =
            |column: &str| scaled(scope.number(&format!("bytes_per_second_{column}")), "B/s");
        let words = format!("{} in all\n{} at most", rate("total"), rate("max"));
        frame.render_widget(Paragraph::new(words), facts);
        frame.render_widget(histogram(scope, chart.width), chart);
    }
}

fn rates(traffic: Row<'_>) -> String {
    let [total, most] =
        ["total", "max"].map(|of| scaled(traffic.number(&format!("bytes_per_second_{of}")), "B/s"));
    let packets = scaled(traffic.number("packets_per_second_total"), "packets/s");
    format!("{total}, {packets}; the busiest port {most}")
}

/// The ports in each tenth of their line rate, the busiest first.
fn histogram(traffic: Row<'_>, width: u16) -> Paragraph<'static> {
    let ports = |bucket: u16| {
        traffic
            .number(&format!("utilization_bucket_{bucket}"))
            .unwrap_or(0.0)
            .max(0.0)
    };
    let most = (0..BUCKETS).map(ports).fold(1.0, f64::max);
    let room = f64::from(width.saturating_sub(12));
    let line = |bucket: u16| {
        let bar = match (room * ports(bucket) / most).round() as usize {
            0 if ports(bucket) > 0.0 => "▏".to_owned(),
            length => "■".repeat(length),
        };
        format!("{:>2}%+", 10 * bucket).cyan()
            + format!("{:>7} ", ports(bucket)).into()
            + bar.fg(warmth(f64::from(bucket) / 10.0))
    };
    Paragraph::new((0..BUCKETS).rev().map(line).collect::<Vec<Line<'_>>>())
}

/// Each category's highest score and the ports at its threshold, over all scopes.
fn scores(errors: &RecordBatch) -> Table<'static> {
    let known = Category::ALL.into_iter().filter_map(|category| {
        let column = |suffix: &str| {
            let name = format!("{}_{suffix}", category.name());
            rows(errors).filter_map(move |scope| scope.number(&name))
        };
        let highest = column("max").reduce(f64::max)?;
        let over = column("bucket_4").sum::<f64>();
        let cells = [
            category.name().replace('_', " "),
            scaled(Some(highest), ""),
            scaled(Some(over), ""),
        ];
        Some(widgets::Row::new(cells).style(if over > 0.0 {
            Style::new().yellow()
        } else {
            Style::new()
        }))
    });
    style::table(
        &[
            ("category", Fill(1)),
            ("highest", Length(8)),
            ("ports over", Length(10)),
        ],
        known,
    )
}
