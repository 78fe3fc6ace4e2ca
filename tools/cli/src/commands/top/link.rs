//! One link: its cable and signal, its recent past as sparklines, and both ends' counters.

use arrow::array::RecordBatch;
use mad_codec::Counter;
use mad_codec::counter::Unit;
use model::PortKey;
use model::table::Table;
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Paragraph};
use server::Source;

use super::app::App;
use super::feed::{Shown, View};
use super::style::{self, bar, scaled, section};
use crate::render;
use crate::row::{Row, rows};
use crate::source::Ask;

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

/// For each end, its row of `phy` and its row of `inventory cables`. The counters are worth showing without
/// them, so one that cannot be had is empty.
pub fn quality(source: &Source, ends: &[(PortKey, String)], sweep: &str) -> Vec<RecordBatch> {
    let mut tables = Vec::new();
    for (key, _) in ends {
        for path in ["phy", "inventory/cables"] {
            let ask = Ask::new(path)
                .with("at", sweep)
                .with("guid", key.guid)
                .with("port", key.port);
            tables.push(
                ask.send(source)
                    .unwrap_or_else(|_| Table::<()>::new(&[]).finish()),
            );
        }
    }
    tables
}

/// A line on what one end receives, and one on its cable. What is not known is left out.
fn quality_lines(letter: &str, phy: Row<'_>, cable: Row<'_>) -> Vec<Line<'static>> {
    let mut signal = vec![phy.text("fec")];
    for stage in ["raw", "effective", "symbol"] {
        let ber = phy.number(&format!("{stage}_ber"));
        signal.extend(ber.map(|ber| format!("{stage} {}", render::ber(ber))));
    }
    signal.extend(
        phy.number("margin")
            .map(|margin| format!("margin {margin}")),
    );
    signal.extend(phy.number("worst_lane").map(|lane| format!("lane {lane}")));
    signal.extend(
        Some(phy.text("status")).filter(|status| !["ok", "not_read"].contains(&status.as_str())),
    );

    let mut module = ["kind", "part", "serial"]
        .map(|column| cable.text(column))
        .to_vec();
    module.extend(
        cable
            .number("temperature_c")
            .map(|celsius| format!("{celsius:.0} °C")),
    );
    module.extend(
        cable
            .number("rx_power_dbm")
            .map(|dbm| format!("rx {dbm:.1} dBm")),
    );
    let cause = phy.text("down_cause");
    module.extend((!cause.is_empty()).then(|| format!("last down: {cause}")));

    let line = |(label, mut parts): (&str, Vec<String>)| {
        parts.retain(|part| !part.is_empty());
        let label = format!("{letter} {label:<7}").cyan();
        (!parts.is_empty()).then(|| Line::from(vec![label, parts.join("  ").into()]))
    };
    [("BER", signal), ("cable", module)]
        .into_iter()
        .filter_map(line)
        .collect()
}

pub fn draw(app: &mut App, shown: &Shown, frame: &mut Frame<'_>, area: Rect) {
    let (View::Link(ends), [listed, of_ends @ ..]) = (&shown.view, &shown.tables[..]) else {
        return;
    };
    let (gains, qualities) = of_ends.split_at(ends.len().min(of_ends.len()));
    let quality: Vec<Line<'_>> = (LETTERS.iter().zip(qualities.chunks_exact(2)))
        .flat_map(|(letter, tables)| quality_lines(letter, Row(&tables[0], 0), Row(&tables[1], 0)))
        .collect();
    let trails = app
        .trails()
        .map(|trails| trails.ends.clone())
        .unwrap_or_default();
    let sweeps = trails.iter().map(RecordBatch::num_rows).max().unwrap_or(0);
    let count = ends.len() as u16;
    let [names, sparks, counters] = Layout::vertical([
        Length(1 + count + quality.len() as u16),
        Length(1 + 3 * count),
        Fill(1),
    ])
    .areas(area);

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
    let lines = LETTERS.into_iter().zip(ends).zip(gains).map(name);
    let lines: Vec<Line<'_>> = lines.chain(quality).collect();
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
