//! Each group's series: the latest sweep's statistics, and totals that miss no sweep between two exports.

use std::collections::BTreeMap;

use analyzers::query::{GroupStats, stats_of_groups, stats_of_vfs};
use mad_codec::counter::Unit;
use mad_codec::{Counter, CounterSet};
use model::{Category, Group, LiveImage};

use super::series::{self, Series};
use super::{Point, RAIL, Sink, TIER, Value, has_moved, unix_nanos};

const GROUP: &str = "madsweep.group";
const VF: &str = "madsweep.vf";
pub(super) const CATEGORY: &str = "madsweep.category";

/// A group has about 60 series.
pub(super) const MOST_GROUPS: usize = 1000;

/// The standard groups, the config's in its order, the tiers and rails, and then the virtual fabrics. Each
/// is with the attribute that has its name.
fn all(image: &LiveImage) -> impl Iterator<Item = (&'static str, &Group)> {
    let groups = image.groups.list().iter().map(|group| (GROUP, group));
    groups.chain(image.groups.vfs().iter().map(|vf| (VF, &vf.group)))
}

fn exported(image: &LiveImage) -> impl Iterator<Item = (&'static str, &Group)> {
    all(image).take(MOST_GROUPS)
}

/// The groups and virtual fabrics past the limit.
pub(super) fn omitted(image: &LiveImage) -> Vec<&Group> {
    let omitted = all(image).skip(MOST_GROUPS);
    omitted.map(|(_, group)| group).collect()
}

/// A group's attributes and then `more`. The group of a tier or a rail also has its number.
fn attributes<S: Sink>(key: &'static str, name: &str, more: &[(&'static str, &str)]) -> Vec<u8> {
    let number = |prefix: &str| {
        name.strip_prefix(prefix)
            .filter(|_| key == GROUP && Group::number_in(name, prefix).is_some())
    };
    let mut attributes = vec![(key, name)];
    attributes.extend(number(Group::TIER).map(|tier| (TIER, tier)));
    attributes.extend(number(Group::RAIL).map(|rail| (RAIL, rail)));
    attributes.extend(more);
    S::attributes(&attributes)
}

/// By the attribute that names a group, and its name.
#[derive(Clone, Default)]
pub(super) struct Totals(BTreeMap<(&'static str, String), Total>);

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
        for (key, group) in exported(image) {
            let name = (key, group.name.clone());
            let Some(mut total) = before.remove(&name) else {
                let total = Total {
                    start: unix_nanos(image),
                    sums: [0; Counter::COUNT],
                };
                self.0.insert(name, total);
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
        let groups = exported(image).filter_map(|(key, group)| {
            let counting = |row: usize| readings[row].known & !readings[row].saturated;
            let known = group
                .members
                .iter()
                .fold(CounterSet::NONE, |any, row| any | counting(row));
            Some((
                attributes::<S>(key, &group.name, &[]),
                known,
                self.0.get(&(key, group.name.clone()))?,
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
    let groups = image.groups.list();
    let groups = &groups[..groups.len().min(MOST_GROUPS)];
    let vfs = image.groups.vfs();
    let mut of_vfs = stats_of_vfs(image, &vfs[..vfs.len().min(MOST_GROUPS - groups.len())]);
    // A port whose P_Keys are yet to be read may be a member.
    for stats in &mut of_vfs {
        stats.no_response_ports += image.unresolved_ports();
    }
    let mut scopes = Vec::new();
    for (key, all) in [(GROUP, stats_of_groups(image, groups)), (VF, of_vfs)] {
        for stats in all {
            let scope = [("madsweep.scope", stats.scope.name())];
            scopes.push((attributes::<S>(key, stats.group, &scope), stats));
        }
    }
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
