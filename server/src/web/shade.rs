//! The value that a map shows for each link.

use analyzers::diagnose::counted;
use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::RecordBatch;
use maud::{Markup, html};
use model::units::scaled;
use model::{Category, PortKey, Row};

use super::parts::{self, findings};
use super::shape::Shape;
use super::view::View;
use crate::ApiError;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Shade {
    #[default]
    Utilization,
    Congestion,
    Errors,
    RawBer,
    EffectiveBer,
}

impl Shade {
    const ALL: [Shade; 5] = [
        Shade::Utilization,
        Shade::Congestion,
        Shade::Errors,
        Shade::RawBer,
        Shade::EffectiveBer,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Shade::Utilization => "utilization",
            Shade::Congestion => "congestion",
            Shade::Errors => "errors",
            Shade::RawBer => "ber",
            Shade::EffectiveBer => "effective-ber",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Shade::Utilization => "Utilization",
            Shade::Congestion => "Congestion",
            Shade::Errors => "Errors",
            Shade::RawBer => "Raw BER",
            Shade::EffectiveBer => "Effective BER",
        }
    }

    fn meaning(self) -> &'static str {
        match self {
            Shade::Utilization => "The busier direction of each link, in percent of its line rate",
            Shade::Congestion => "The higher congestion score of each link's two ends",
            Shade::Errors => "The higher integrity score of each link's two ends",
            Shade::RawBer => "The higher BER of each link's two ends, before error correction",
            Shade::EffectiveBer => "The higher BER of each link's two ends, after error correction",
        }
    }

    fn is_ber(self) -> bool {
        matches!(self, Shade::RawBer | Shade::EffectiveBer)
    }

    pub fn words(self, value: f64) -> String {
        match self {
            _ if value.is_nan() => "unknown".to_owned(),
            Shade::Utilization => format!("{:.0}%", value / 10.0),
            _ if self.is_ber() && value > 0.0 => format!("{value:.0e}"),
            _ => scaled(value, ""),
        }
    }

    /// In the few characters that fit a cell.
    fn brief(self, value: f64) -> String {
        match self {
            Shade::Utilization => format!("{:.0}", value / 10.0),
            _ if self.is_ber() => self.words(value),
            _ if value >= 999_500.0 => format!("{:.0}M", value / 1e6),
            _ if value >= 999.5 => format!("{:.0}k", value / 1e3),
            _ => format!("{value:.0}"),
        }
    }
}

impl FromStr for Shade {
    type Err = String;

    fn from_str(text: &str) -> Result<Shade, String> {
        let named = |shade: &Shade| shade.name().eq_ignore_ascii_case(text);
        (Shade::ALL.into_iter().find(named))
            .ok_or_else(|| format!("use {}", Shade::ALL.map(Shade::name).join(", ")))
    }
}

/// Every port's value, and the links that have an open finding.
pub(super) struct Shading {
    pub shade: Shade,
    pub shape: Arc<Shape>,
    /// By row. NaN is unknown.
    values: Vec<f64>,
    /// The values at which each darker shade begins.
    bounds: [f64; 4],
    /// By [`Shape::first_end`].
    with_findings: HashSet<usize>,
    /// The nodes that have a finding of their own, such as a stopped fan.
    faulty_nodes: HashSet<usize>,
    /// The rows of `diagnose`.
    pub findings: RecordBatch,
    notes: Markup,
}

/// The worst of some links.
pub(super) struct Worst {
    /// NaN if no link has a value.
    pub value: f64,
    /// A port of the link that most needs a look.
    pub row: Option<usize>,
    pub up: usize,
    pub down: usize,
    /// The links that are up, and lack the value of an end.
    pub unknown: usize,
    /// The links that have an open finding.
    pub named: usize,
}

impl Shading {
    pub fn of(view: &View<'_>) -> Result<Shading, ApiError> {
        let shade: Shade = view.optional("shade")?.unwrap_or_default();
        let shape = view.shape();
        let when = view.range.values();
        let focus = |select: &str| view.ask("pa/focus", &when, &[("select", select)]);
        let around = |category: Category| {
            let threshold = f64::from(view.image.scoring.threshold(category).max(10));
            [
                threshold / 10.0,
                threshold / 2.0,
                threshold,
                threshold * 5.0,
            ]
        };
        let (rows, column, bounds) = match shade {
            Shade::Utilization => (focus("utilization")?, "value", [250., 500., 750., 900.]),
            Shade::Congestion => (focus("congestion")?, "value", around(Category::Congestion)),
            Shade::Errors => {
                let [_, half, threshold, far] = around(Category::Integrity);
                (focus("integrity")?, "value", [1.0, half, threshold, far])
            }
            Shade::RawBer => {
                let bounds = [1e-7, 1e-6, 1e-5, 1e-4];
                (view.ask("phy", &when, &[])?, "raw_ber", bounds)
            }
            Shade::EffectiveBer => {
                let bounds = [1e-15, 1e-14, 1e-12, 1e-10];
                (view.ask("phy", &when, &[])?, "effective_ber", bounds)
            }
        };
        let mut values = vec![f64::NAN; shape.topology.len()];
        for link in Row::all(&rows) {
            let mut keep = |key: Option<PortKey>, value: f64| {
                if let Some(row) = key.and_then(|key| shape.row(key)) {
                    values[row] = value;
                }
            };
            if let Some(value) = link.float(column) {
                keep(link.port(), value);
            }
            if let Some(value) = link.float("peer_value") {
                keep(link.peer_port(), value);
            }
        }
        let findings = view.ask("diagnose", &view.range.span(), &[])?;
        let faults = Row::all(&findings).filter(|&finding| findings::needs_attention(finding));
        let (of_nodes, of_links): (Vec<_>, Vec<_>) =
            faults.filter_map(Row::port).partition(|key| key.port == 0);
        let ports = of_links.into_iter().filter_map(|key| shape.row(key));
        let nodes = of_nodes.into_iter().flat_map(|key| shape.node(key.guid));
        Ok(Shading {
            shade,
            values,
            bounds,
            with_findings: ports.map(|row| shape.first_end(row)).collect(),
            faulty_nodes: nodes.collect(),
            notes: parts::notes(&rows),
            findings,
            shape,
        })
    }

    pub fn of_port(&self, row: usize) -> f64 {
        self.values[row]
    }

    fn of_link(&self, row: usize) -> f64 {
        let peer = self.shape.topology.peer(row);
        peer.map_or(f64::NAN, |peer| self.values[peer])
            .max(self.values[row])
    }

    fn lacks_an_end(&self, row: usize) -> bool {
        let mut ends = [row].into_iter().chain(self.shape.topology.peer(row));
        ends.any(|end| self.values[end].is_nan())
    }

    /// A link counts once, even if both of its ends are among `rows`.
    pub fn worst(&self, rows: impl IntoIterator<Item = usize>) -> Worst {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by_key(|&row| self.shape.first_end(row));
        rows.dedup_by_key(|row| self.shape.first_end(*row));
        let is_named = |row: usize| self.with_findings.contains(&self.shape.first_end(row));
        let urgency = |row: usize| {
            let value = self.of_link(row).max(-1.0);
            (is_named(row), !self.shape.is_up(row), value)
        };
        let up = Vec::from_iter(rows.iter().filter(|&&row| self.shape.is_up(row)));
        let values = || up.iter().map(|&&row| self.of_link(row));
        Worst {
            value: values().fold(f64::NAN, f64::max),
            row: (rows.iter().copied()).reduce(|a, b| if urgency(b) > urgency(a) { b } else { a }),
            up: up.len(),
            down: rows.len() - up.len(),
            unknown: up.iter().filter(|&&&row| self.lacks_an_end(row)).count(),
            named: rows.iter().filter(|&&row| is_named(row)).count(),
        }
    }

    pub fn is_faulty(&self, node: usize) -> bool {
        self.faulty_nodes.contains(&node)
    }

    /// Of all their links. A switch's own finding counts as one more.
    pub fn worst_of_switches(&self, switches: &[usize]) -> Worst {
        let rows = switches.iter().flat_map(|&of| &self.shape.nodes[of].rows);
        let mut worst = self.worst(rows.copied());
        worst.named += switches.iter().filter(|&&of| self.is_faulty(of)).count();
        worst
    }

    /// The class in the style sheet.
    pub fn class(&self, worst: &Worst) -> &'static str {
        let level = self.bounds.iter().filter(|&&bound| worst.value >= bound);
        match (worst.up, worst.down) {
            (0, 0) => "hole",
            (0, _) => "down",
            _ if worst.value.is_nan() => "unread",
            _ => ["s0", "s1", "s2", "s3", "s4"][level.count()],
        }
    }

    /// A link to the worst of some links, with its value. `mark` is a small remark in its corner.
    pub fn cell(&self, view: &View<'_>, worst: &Worst, name: &str, mark: Option<String>) -> Markup {
        let (sign, mut words) = match self.class(worst) {
            "hole" => (String::new(), "no cable".to_owned()),
            "down" => ("×".to_owned(), "down".to_owned()),
            "unread" => ("?".to_owned(), "unknown".to_owned()),
            _ => (self.shade.brief(worst.value), self.shade.words(worst.value)),
        };
        if worst.up > 0 && worst.down > 0 {
            words += &format!(", {} down", worst.down);
        }
        let is_partial = worst.unknown > 0 && !worst.value.is_nan();
        if is_partial {
            words += &format!(", {} not read in full", counted(worst.unknown, "link"));
        }
        if worst.named > 0 {
            words += ", open finding";
        }
        let url = worst.row.and_then(|row| view.port_url(self.shape.key(row)));
        let named = if worst.named > 0 { " named" } else { "" };
        html! {
            a class={ "cell " (self.class(worst)) (named) } href=[url] title={ (name) ": " (words) } {
                (sign)
                @if is_partial { sup { "?" } }
                @if let Some(mark) = mark { sub { (mark) } }
            }
        }
    }

    /// The choice of shade, and what the cells mean.
    pub fn legend(&self, view: &View<'_>) -> Markup {
        let shade = self.shade;
        let choices = Shade::ALL.map(|each| (each.name(), each.title()));
        html! {
            (parts::choice(view, "Shade by", "shade", shade.name(), &choices))
            p.quiet {
                (shade.meaning()) ", "
                @if shade.is_ber() && !view.range.has_start { "as last read" } @else { (view.range.values_words()) }
                "."
            }
            ul.legend {
                li { span.key.s0 {} "below " (shade.words(self.bounds[0])) }
                @for (level, bound) in (1..).zip(self.bounds) {
                    li { span class={ "key s" (level) } {} "from " (shade.words(bound)) }
                }
                li { span.key.down { "×" } "down" }
                li { span.key.unread { "?" } "unknown" }
                li { span.key.hole {} "no cable" }
                li { span.key.s0.named {} "open finding" }
            }
            (self.notes)
        }
    }

    /// A switch's page, in the same shade.
    pub fn switch_url(&self, view: &View<'_>, switch: usize) -> String {
        let guid = self.shape.guid(switch).to_string();
        let url = view.url("switch", &[("guid", &guid), ("shade", self.shade.name())]);
        url.unwrap_or_default()
    }

    /// Whether a value needs a wider cell.
    pub fn is_wide(&self) -> bool {
        self.shade.is_ber()
    }
}
