//! Each group's series: the latest sweep's statistics, and totals that miss no sweep between two exports.

use std::collections::BTreeMap;

use analyzers::query::{GroupStats, stats_of_groups};
use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};
use model::{Category, Group, LiveImage};

use super::series::{self, Series};
use super::{Point, Sink, Value, has_moved, unix_nanos};

const GROUP: &str = "madsweep.group";
pub(super) const CATEGORY: &str = "madsweep.category";

/// A group has about 60 series.
pub(super) const MOST_GROUPS: usize = 1000;

/// The standard groups, the config's in its order, and then the tiers and rails, up to the limit.
fn exported(image: &LiveImage) -> &[Group] {
    let groups = image.groups.list();
    &groups[..groups.len().min(MOST_GROUPS)]
}

/// The groups past the limit.
pub(super) fn omitted(image: &LiveImage) -> &[Group] {
    &image.groups.list()[exported(image).len()..]
}

/// A group's attributes and then `more`. The group of a tier or a rail also has its number.
fn attributes<S: Sink>(name: &str, more: &[(&'static str, &str)]) -> Vec<u8> {
    let number = |prefix: &str| {
        name.strip_prefix(prefix)
            .filter(|_| Group::number_in(name, prefix).is_some())
    };
    let mut attributes = vec![(GROUP, name)];
    attributes.extend(number(Group::TIER).map(|tier| ("madsweep.tier", tier)));
    attributes.extend(number(Group::RAIL).map(|rail| ("madsweep.rail", rail)));
    attributes.extend(more);
    S::attributes(&attributes)
}

#[derive(Clone, Default)]
pub(super) struct Totals(BTreeMap<String, Total>);

#[derive(Clone)]
struct Total {
    start: u64,
    sums: [i64; Counter::COUNT],
}

impl Totals {
    pub fn add(&mut self, image: &LiveImage) {
        let moved = |counter: &Counter| {
            matches!(counter.unit(), Unit::Data | Unit::Errors)
                && has_moved(image.samples.column(*counter))
        };
        let moved: CounterSet = Counter::ALL.into_iter().filter(moved).collect();
        let mut before = std::mem::take(&mut self.0);
        for group in exported(image) {
            let Some((name, mut total)) = before.remove_entry(&group.name) else {
                let total = Total {
                    start: unix_nanos(image),
                    sums: [0; Counter::COUNT],
                };
                self.0.insert(group.name.clone(), total);
                continue;
            };
            for counter in moved.iter() {
                let deltas = image.samples.column(counter).values();
                let sum = &mut total.sums[counter.index()];
                *sum = group
                    .members
                    .iter()
                    .fold(*sum, |sum, row| sum.saturating_add(deltas[row]));
            }
            self.0.insert(name, total);
        }
    }

    pub fn write<S: Sink>(&self, image: &LiveImage, sink: &mut S) {
        self.write_totals(image, sink);
        write_stats(image, sink);
    }

    fn write_totals<S: Sink>(&self, image: &LiveImage, sink: &mut S) {
        let time = unix_nanos(image);
        let readings = &image.readings.ports;
        let groups = exported(image).iter().filter_map(|group| {
            let counting = |row: usize| readings[row].known & !readings[row].saturated;
            let known = group
                .members
                .iter()
                .fold(CounterSet::NONE, |any, row| any | counting(row));
            Some((
                attributes::<S>(&group.name, &[]),
                known,
                self.0.get(&group.name)?,
            ))
        });
        let groups: Vec<_> = groups.collect();
        for (series, of_ports) in [
            (series::GROUP_IO, series::IO),
            (series::GROUP_ERRORS, series::ERRORS),
        ] {
            sink.begin(series);
            for (counter, attribute) in series::counters_in(of_ports) {
                let own = S::attributes(&[attribute]);
                for (group, _, total) in groups
                    .iter()
                    .filter(|(_, known, _)| known.contains(counter))
                {
                    let value = Value::Int(total.sums[counter.index()]);
                    sink.point(Point {
                        attributes: [group, &own],
                        start: total.start.min(time),
                        time,
                        value,
                    });
                }
            }
        }
    }
}

fn write_stats<S: Sink>(image: &LiveImage, sink: &mut S) {
    let scope =
        |of: &GroupStats<'_>| attributes::<S>(of.group, &[("madsweep.scope", of.scope.name())]);
    let scopes: Vec<_> = stats_of_groups(image, exported(image))
        .into_iter()
        .map(|stats| (scope(&stats), stats))
        .collect();
    let each = |sink: &mut S, own: &[u8], value: &dyn Fn(&GroupStats<'_>) -> Option<f64>| {
        for (scope, stats) in &scopes {
            sink.gauge(
                [scope, own],
                unix_nanos(image),
                value(stats).unwrap_or(f64::NAN),
            );
        }
    };
    let mut plain = |series: &'static Series, value: &dyn Fn(&GroupStats<'_>) -> Option<f64>| {
        sink.begin(series);
        each(sink, &[], value);
    };
    plain(series::GROUP_PORTS, &|stats| Some(stats.ports as f64));
    plain(series::GROUP_UNREAD, &|stats| {
        Some(stats.no_response_ports as f64)
    });
    plain(series::GROUP_THROUGHPUT, &|stats| {
        Some(stats.traffic.as_ref()?.bytes.total)
    });
    plain(series::GROUP_PACKETS, &|stats| {
        Some(stats.traffic.as_ref()?.packets.total)
    });
    plain(series::GROUP_UTILIZATION, &|stats| {
        Some(stats.errors.as_ref()?.utilization_max / 1e3)
    });

    let mut by_category = |series: &'static Series, pick: fn(f64, usize) -> f64| {
        sink.begin(series);
        for category in Category::ALL {
            each(
                sink,
                &S::attributes(&[(CATEGORY, category.name())]),
                &|stats| {
                    let (max, [.., failing]) = stats.errors.as_ref()?.categories[category as usize];
                    (!max.is_nan()).then(|| pick(max, failing))
                },
            );
        }
    };
    by_category(series::GROUP_SCORE, |max, _| max);
    by_category(series::GROUP_FAILING, |_, failing| failing as f64);
}
