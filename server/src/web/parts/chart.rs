//! Values over time, as lines in SVG. The labels are HTML, so that they keep their size on any screen.

use std::fmt::Write;

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use model::Row;

use super::{empty, text};
use crate::web::context::Context;

const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 100.0;
/// A line is broken where two points are this many usual steps apart.
const GAP_STEPS: i32 = 3;

pub struct Series {
    name: String,
    /// Oldest first. `None` is unknown.
    points: Vec<(Timestamp, Option<f64>)>,
}

impl Series {
    /// The times are those in the column `ts`.
    pub fn of<'a>(
        name: impl Into<String>,
        rows: impl Iterator<Item = Row<'a>>,
        value: impl Fn(Row<'a>) -> Option<f64>,
    ) -> Series {
        let point = |row: Row<'a>| Some((row.time("ts")?, value(row).filter(|of| of.is_finite())));
        Series {
            name: name.into(),
            points: rows.filter_map(point).collect(),
        }
    }

    fn known(&self) -> impl Iterator<Item = (Timestamp, f64)> {
        (self.points.iter()).filter_map(|&(time, value)| Some((time, value?)))
    }

    fn peak(&self) -> f64 {
        self.known().map(|(_, value)| value).fold(0.0, f64::max)
    }

    fn path(&self, x: impl Fn(Timestamp) -> f64, top: f64) -> String {
        let pairs = self.points.windows(2);
        let mut steps = Vec::from_iter(pairs.map(|pair| pair[1].0.duration_since(pair[0].0)));
        steps.sort();
        let usual = steps.get(steps.len().saturating_sub(1) / 2).copied();
        let gap = usual.map_or(SignedDuration::MAX, |step| step.saturating_mul(GAP_STEPS));
        let mut path = String::new();
        let mut last: Option<Timestamp> = None;
        for &(time, value) in &self.points {
            if let Some(value) = value {
                let (x, y) = (x(time), HEIGHT * (1.0 - value / top));
                // A step without length shows a point that has no neighbours.
                _ = match last.filter(|&last| time.duration_since(last) <= gap) {
                    Some(_) => write!(path, "L{x:.1} {y:.1}"),
                    None => write!(path, "M{x:.1} {y:.1}h0.1"),
                };
            }
            last = value.map(|_| time);
        }
        path
    }
}

/// The least of 1, 2, 4, 6 and 8 times a power of ten that is not below `value`.
fn round_up(value: f64) -> f64 {
    if value <= 0.0 {
        return 1.0;
    }
    let power = 10f64.powf(value.log10().floor());
    let rounds = [1.0, 2.0, 4.0, 6.0, 8.0].map(|factor| factor * power);
    let found = rounds.into_iter().find(|&round| round >= value);
    found.unwrap_or(10.0 * power)
}

/// Draws up to two series, which differ in dashes as well as in colour. `show` gives a value its unit.
pub fn chart(
    context: &Context<'_>,
    title: &str,
    series: &[Series],
    show: impl Fn(f64) -> String,
) -> Markup {
    let points = || series.iter().flat_map(|of| &of.points);
    let first = points().map(|&(time, _)| time).min();
    let last = points().map(|&(time, _)| time).max();
    let has_values = points().any(|(_, value)| value.is_some());
    let Some((first, last)) = first.zip(last).filter(|_| has_values) else {
        return html! {
            figure.chart { figcaption { (title) } (empty("no sweep of this range has a reading of this")) }
        };
    };
    let length = last.duration_since(first);
    let x = |time: Timestamp| {
        WIDTH * time.duration_since(first).as_secs_f64() / length.as_secs_f64().max(1e-6)
    };
    let top = round_up(series.iter().map(Series::peak).fold(0.0, f64::max));
    let format = match length.as_secs() {
        ..1200 => "%T",
        1200..72_000 => "%R",
        _ => "%b %-d %R",
    };
    let times = Vec::from_iter(series[0].points.iter().map(|&(time, _)| time));
    let slot = WIDTH / times.len().saturating_sub(1).max(1) as f64;
    let reading = |time: Timestamp| {
        let mut words = context.local(time, "%F %T");
        for of in series {
            let found = of.points.binary_search_by_key(&time, |&(time, _)| time);
            let value = found.ok().and_then(|position| of.points[position].1);
            let value = value.map_or("unknown".to_owned(), &show);
            words += &format!("\n{}: {value}", text(&of.name));
        }
        words
    };
    html! {
        figure.chart {
            figcaption { (title) }
            div.plot {
                div.y aria-hidden="true" { @for value in [top, top / 2.0, 0.0] { span { (show(value)) } } }
                svg viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(title) {
                    path.rule d={ "M0 0H" (WIDTH) "M0 " (HEIGHT / 2.0) "H" (WIDTH) "M0 " (HEIGHT) "H" (WIDTH) } {}
                    @for (number, of) in series.iter().enumerate() {
                        path class={ "line line" (number) } d=(of.path(x, top)) {}
                    }
                    @for &time in &times {
                        @let left = (x(time) - slot / 2.0).max(0.0);
                        rect x=(format!("{left:.1}")) width=(format!("{:.1}", slot.min(WIDTH - left))) height=(HEIGHT) {
                            title { (reading(time)) }
                        }
                    }
                }
                div.x aria-hidden="true" {
                    @for time in [first, first + length / 2, last] { span { (context.local(time, format)) } }
                }
            }
            ul.legend {
                @for (number, of) in series.iter().enumerate() {
                    li {
                        span class={ "dash line" (number) } {}
                        span {
                            (text(&of.name)) " "
                            span.quiet {
                                @match of.known().last() {
                                    Some((_, value)) => { "last " (show(value)) ", peak " (show(of.peak())) },
                                    None => "unknown",
                                }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub fn byte_rate(value: f64) -> String {
    model::units::scaled(value, "B/s")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_broken_where_nothing_is_known() {
        let points = [
            (0, Some(1.0)),
            (1, Some(2.0)),
            (2, None),
            (3, Some(0.0)),
            (9, Some(1.0)),
        ];
        let series = Series {
            name: String::new(),
            points: Vec::from(
                points.map(|(second, value)| (Timestamp::from_second(second).unwrap(), value)),
            ),
        };
        assert_eq!(
            series.path(|time| time.as_second() as f64, 2.0),
            "M0.0 50.0h0.1L1.0 0.0M3.0 100.0h0.1M9.0 50.0h0.1"
        );
    }
}
