//! What links are ranked or picked by.

use std::str::FromStr;

use mad_codec::Counter;
use mad_codec::counter::Unit;

use super::Within;
use model::table::{Table, whole};
use model::{Category, Image, Status, lanes, values};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    Utilization,
    UtilizationLow,
    PacketRate,
    Category(Category),
    Counter(Counter),
    Status(Status),
    UnexpectedClear,
    /// The same, of a virtual fabric's own lanes.
    Vf(&'static Select),
}

impl Select {
    const NAMED: [(&str, Select); 12] = [
        ("utilization", Select::Utilization),
        ("utilization_low", Select::UtilizationLow),
        ("packet_rate", Select::PacketRate),
        ("no_response", Select::Status(Status::NoResponse)),
        ("skipped", Select::Status(Status::Skipped)),
        ("down", Select::Status(Status::Down)),
        ("unexpected_clear", Select::UnexpectedClear),
        ("vf_utilization", Select::Vf(&Select::Utilization)),
        ("vf_utilization_low", Select::Vf(&Select::UtilizationLow)),
        ("vf_packet_rate", Select::Vf(&Select::PacketRate)),
        (
            "vf_congestion",
            Select::Vf(&Select::Category(Category::Congestion)),
        ),
        ("vf_bubble", Select::Vf(&Select::Category(Category::Bubble))),
    ];

    /// As a column is named.
    pub fn name(self) -> &'static str {
        match self {
            Select::Category(category) => category.name(),
            Select::Counter(counter) => counter.name(),
            _ => Self::NAMED
                .iter()
                .find(|(_, select)| *select == self)
                .map_or("value", |(name, _)| name),
        }
    }

    fn of_whole_port(self) -> Select {
        if let Select::Vf(select) = self {
            *select
        } else {
            self
        }
    }

    /// Whether its value follows from counts alone, without the time that they took.
    pub(super) fn is_of_counts(self) -> bool {
        matches!(self, Select::Counter(_) | Select::Category(_))
            && self != Select::Category(Category::SmaCongestion)
    }

    pub(super) fn is_ascending(self) -> bool {
        self.of_whole_port() == Select::UtilizationLow
    }

    /// Each port's value; all unknown for a select that picks by status.
    pub(super) fn values(self, image: &Image, within: Within<'_>) -> Vec<f64> {
        let unknown = || vec![f64::NAN; image.topology.len()];
        match self {
            Select::Utilization | Select::UtilizationLow => values::utilization(image),
            Select::PacketRate => values::packet_rates(image)
                .into_iter()
                .map(|rate| rate / 1e3)
                .collect(),
            Select::Category(category) => values::category(image, category),
            Select::Counter(counter) => values::counter(image, counter),
            Select::Status(_) | Select::UnexpectedClear => unknown(),
            Select::Vf(select) => within
                .vl_masks()
                .and_then(|masks| lanes::narrowed(image, |row| masks[row]))
                .map_or_else(unknown, |lanes| select.values(&lanes, within)),
        }
    }

    pub(super) fn unit(self) -> Option<&'static str> {
        Some(match self {
            Select::Utilization | Select::UtilizationLow => "0.1%",
            Select::PacketRate => "kpackets/s",
            Select::Category(_) => "score",
            Select::Counter(counter) => match counter.unit() {
                Unit::Data => "bytes",
                Unit::Packets => "packets",
                Unit::Ticks => "ticks",
                Unit::Errors => "errors",
            },
            Select::Status(_) | Select::UnexpectedClear => return None,
            Select::Vf(select) => return select.unit(),
        })
    }

    /// Adds one end's values: rates with their fractions, all else whole and exact.
    pub(super) fn value_column(
        self,
        table: &mut Table<'_, usize>,
        name: String,
        (image, values): (&Image, &[f64]),
        end: &dyn Fn(&usize) -> Option<usize>,
    ) {
        match self.of_whole_port() {
            Select::Category(_) => table.column(name, |row| whole(values[end(row)?])),
            Select::Counter(counter) => {
                table.column(name, |row| image.samples.delta(end(row)?, counter))
            }
            _ => table.column(name, |row| end(row).map(|row| values[row])),
        };
    }
}

impl FromStr for Select {
    type Err = String;

    fn from_str(text: &str) -> Result<Select, String> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let named = Self::NAMED
            .iter()
            .find(|(known, _)| *known == name)
            .map(|&(_, select)| select);
        let select = named.or(Category::from_name(&name).map(Select::Category));
        select.or(Counter::from_name(&name).map(Select::Counter)).ok_or_else(|| {
            let names =
                Category::ALL.map(Category::name).into_iter().chain(Self::NAMED.map(|(name, _)| name));
            let names = names.collect::<Vec<_>>().join(", ").replace('_', "-");
            format!("{text:?} is not a select; use one of {names}, or a counter such as symbol_errors")
        })
    }
}

/// A comparison of a port's value with a number, written `integrity>=100`. Unknown passes none.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Test {
    pub select: Select,
    above: bool,
    or_equal: bool,
    argument: f64,
}

impl Test {
    pub(super) fn holds(&self, value: f64) -> bool {
        let beyond = if self.above {
            value > self.argument
        } else {
            value < self.argument
        };
        beyond || self.or_equal && value == self.argument
    }
}

impl FromStr for Test {
    type Err = String;

    fn from_str(text: &str) -> Result<Test, String> {
        let bad = || {
            format!(
                "{text:?} is not a test; write a select, one of > >= < <= and a number, in quotes for the shell: \
                 'integrity>=100'"
            )
        };
        let (select, rest) = text.split_once(['<', '>']).ok_or_else(bad)?;
        let number = rest.strip_prefix('=');
        let argument = number.unwrap_or(rest).trim();
        let percentage = argument.strip_suffix('%');
        // Utilization counts in tenths of a percent. An exponent keeps 0.7% at exactly 7.
        let argument = percentage.map_or(argument.to_owned(), |of| format!("{}e1", of.trim()));
        let argument = (argument.parse().ok()).filter(|number: &f64| number.is_finite());
        let test = Test {
            select: select.parse()?,
            above: text[select.len()..].starts_with('>'),
            or_equal: number.is_some(),
            argument: argument.ok_or_else(bad)?,
        };
        match test.select.unit() {
            Some(unit) if percentage.is_some() && unit != "0.1%" => Err(format!(
                "{} is not a percentage; leave out the %, and give it in its unit, {unit}",
                select.trim()
            )),
            Some(_) => Ok(test),
            None => Err(format!(
                "{0} has no value to test; ask for `focus {0}`",
                select.trim()
            )),
        }
    }
}
