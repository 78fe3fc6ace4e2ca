//! One link: its recent past as sparklines, and both ends' counters.

use arrow::array::RecordBatch;
use mad_codec::Counter;
use mad_codec::counter::Unit;
use model::PortKey;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Paragraph};

use super::app::App;
use super::feed::{Shown, View};
use super::style::{self, bar, scaled, section};
use crate::row::{Row, rows};

const LETTERS: [&str; 2] = ["A", "B"];
/// A sparkline's label, the counters that it adds up, and their unit.
const SPARKS: [(&str, &[Counter], &str); 3] = [
    ("sends", &[Counter::XmitBytes], "B/s"),
    ("waits", &[Counter::XmitWait], "/s"),
    (
        "errors",
        &[
            Counter::SymbolErrors,
            Counter::RcvErrors,
            Counter::LinkErrorRecovery,
            Counter::LinkDowned,
            Counter::UncorrectableErrors,
        ],
        "/s",
    ),
];
/// Of a sparkline's label and its last value.
const MARGIN: usize = 21;

pub fn draw(app: &mut App, shown: &Shown, frame: &mut Frame<'_>, area: Rect) {
    let (View::Link(ends), [listed, gains @ ..]) = (&shown.view, &shown.tables[..]) else {
        return;
    };
    let trails = app
        .trails()
        .map(|trails| trails.ends.clone())
        .unwrap_or_default();
    let sweeps = trails.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
    let count = ends.len() as u16;
    let [names, sparks, counters] =
        Layout::vertical([Length(1 + count), Length(1 + 3 * count), Fill(1)]).areas(area);

    let link = rows(listed).next();
    let rate = link.and_then(|link| {
        Some(format!(
            " at {}x{}",
            link.number("lanes")?,
            link.text("speed")
        ))
    });
    let names = section(frame, names, &format!("Link{}", rate.unwrap_or_default()));
    let name = |((letter, (key, name)), gained): ((&str, &(PortKey, String)), _)| {
        let status = match rows(gained)
            .next()
            .map_or("absent".to_owned(), |row| row.text("status"))
        {
            status if status == "ok" => status.green(),
            status => status.red().bold(),
        };
        let guid = format!("  {}", key.guid);
        Line::from(vec![
            format!("{letter} ").cyan(),
            format!("{name}  ").bold(),
            status,
            guid.into(),
        ])
    };
    let lines: Vec<Line<'_>> = LETTERS.into_iter().zip(ends).zip(gains).map(name).collect();
    frame.render_widget(Paragraph::new(lines), names);

    let length = sweeps.min(usize::from(area.width).saturating_sub(MARGIN));
    let title = if trails.is_empty() {
        "The last sweeps: loading…".to_owned()
    } else {
        format!("The last {length} sweeps, each line to its own peak")
    };
    let sparks = section(frame, sparks, &title);
    let lines = SPARKS.iter().flat_map(|spark| {
        LETTERS
            .iter()
            .zip(&trails)
            .map(move |(letter, trail)| sparkline(letter, spark, trail, length))
    });
    frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()), sparks);

    let area = section(frame, counters, "Counters");
    let figures = |counter: Counter| {
        let sum = |batch| {
            rows(batch)
                .filter_map(|row| row.number(counter.name()))
                .reduce(|a, b| a + b)
        };
        let of_end = |(end, gained): (usize, _)| [sum(gained), trails.get(end).and_then(sum)];
        (
            counter,
            gains
                .iter()
                .enumerate()
                .flat_map(of_end)
                .collect::<Vec<_>>(),
        )
    };
    let is_amiss = |counter: Counter, figures: &[Option<f64>]| {
        counter.unit() == Unit::Errors && figures.iter().any(|&figure| figure > Some(0.0))
    };
    let mut known: Vec<_> = Counter::ALL
        .map(figures)
        .into_iter()
        .filter(|(_, of)| of.iter().any(Option::is_some))
        .collect();
    known.sort_by_key(|(counter, figures)| !is_amiss(*counter, figures));
    let line = |(counter, figures): &(Counter, Vec<Option<f64>>)| {
        let cells = figures
            .iter()
            .map(|&figure| format!("{:>11}", scaled(figure, "")));
        let style = if is_amiss(*counter, figures) {
            Style::new().yellow()
        } else {
            Style::new()
        };
        widgets::Row::new([counter.name().to_owned()].into_iter().chain(cells)).style(style)
    };
    let headings = LETTERS[..ends.len()].iter().flat_map(|letter| {
        [format!("{letter} sweep"), format!("{letter} last {sweeps}")]
            .map(|words| format!("{words:>11}"))
    });
    let headings: Vec<String> = headings.collect();
    let columns = headings
        .iter()
        .map(|heading| (heading.as_str(), Length(11)));
    let columns: Vec<_> = [("counter", Length(28))]
        .into_iter()
        .chain(columns)
        .collect();
    app.page = usize::from(area.height).max(2) - 1;
    let skipped = app.cursor_within((known.len() + 1).saturating_sub(app.page));
    frame.render_widget(
        style::table(&columns, known.iter().skip(skipped).map(line)),
        area,
    );
}

fn sparkline(
    letter: &str,
    (label, counters, unit): &(&str, &[Counter], &str),
    trail: &RecordBatch,
    length: usize,
) -> Line<'static> {
    let rate = |row: Row<'_>| {
        let gain = counters
            .iter()
            .filter_map(|counter| row.number(counter.name()))
            .reduce(|a, b| a + b)?;
        Some(gain * 1e6 / row.number("interval_us")?)
    };
    let rates: Vec<Option<f64>> = rows(trail)
        .skip(trail.num_rows().saturating_sub(length))
        .map(rate)
        .collect();
    let peak = rates
        .iter()
        .flatten()
        .fold(f64::MIN_POSITIVE, |peak, &rate| peak.max(rate));
    let colour = if *label == "errors" {
        Color::Red
    } else {
        Color::Blue
    };
    let mark = |rate: &Option<f64>| match bar(rate.map(|rate| rate / peak)) {
        mark if *rate > Some(0.0) => mark.fg(colour),
        mark => mark,
    };
    let last = Span::from(format!(
        "{:>11} ",
        scaled(rates.last().copied().flatten(), unit)
    ));
    [format!("{letter} {label:<7}").cyan(), last]
        .into_iter()
        .chain(rates.iter().map(mark))
        .collect()
}
