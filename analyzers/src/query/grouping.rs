//! Traffic, errors and counters with a row for each host, rail, tier, switch or group.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::str::FromStr;

use arrow::array::RecordBatch;
use mad_codec::{Counter, CounterSet};
use model::table::{Table, whole};
use model::values::{self, Count};
use model::{Category, Group, Groups, Image, Status};

use crate::topology::Structure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum By {
    Host,
    Rail,
    Tier,
    /// A switch's uplinks.
    Switch,
    Group,
}

impl FromStr for By {
    type Err = String;

    fn from_str(text: &str) -> Result<By, String> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "host" | "hosts" => By::Host,
            "rail" | "rails" => By::Rail,
            "tier" | "tiers" => By::Tier,
            "switch" | "switches" => By::Switch,
            "group" | "groups" => By::Group,
            _ => {
                return Err(format!(
                    "cannot group by {text:?}; use host, rail, tier, switch or group"
                ));
            }
        })
    }
}

/// Where a port's cable leads, seen from its own tier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Direction {
    Up,
    Across,
    Down,
}

impl Direction {
    fn of(structure: &Structure<'_>, image: &Image, row: usize) -> Option<Direction> {
        let own = structure.tier(row)?;
        let Some(peer) = image.topology.peer(row) else {
            return (own == 0).then_some(Direction::Up);
        };
        Some(match own.cmp(&structure.tier(peer)?) {
            Ordering::Less => Direction::Up,
            Ordering::Equal => Direction::Across,
            Ordering::Greater => Direction::Down,
        })
    }

    fn name(self) -> &'static str {
        match self {
            Direction::Up => "up",
            Direction::Across => "across",
            Direction::Down => "down",
        }
    }
}

/// What the ports of one row have in common. Each kind of grouping fills only some of it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    /// A rail, a tier, or a group's position.
    number: Option<usize>,
    direction: Option<Direction>,
    name: String,
    /// A switch's position among the nodes.
    node: u32,
}

pub(super) struct Grouping<'a> {
    image: &'a Image,
    by: By,
    classes: Vec<(Key, Vec<usize>)>,
}

impl<'a> Grouping<'a> {
    /// Divides the ports of `members` that are not down. `all_groups` are the image's, before any narrowing.
    pub fn new(image: &'a Image, all_groups: &Groups, members: &Group, by: By) -> Grouping<'a> {
        let is_up = |&row: &usize| image.samples.status[row] != Status::Down;
        let mut classes: BTreeMap<Key, Vec<usize>> = BTreeMap::new();
        if by == By::Group {
            for (position, group) in image.groups.list().iter().enumerate() {
                let rows = group.members.iter().filter(is_up);
                let key = Key {
                    number: Some(position),
                    name: group.name.clone(),
                    ..Key::default()
                };
                let rows = Vec::from_iter(rows.filter(|&row| members.members.contains(row)));
                classes.extend((!rows.is_empty()).then_some((key, rows)));
            }
        } else {
            let structure = Structure::new(&image.topology, all_groups.list());
            let rows = || members.members.iter().filter(is_up);
            let leads_up = |row: usize| {
                !image.topology.ports()[row].is_host
                    && structure.tier(row) > Some(0)
                    && Direction::of(&structure, image, row) == Some(Direction::Up)
            };
            // In a torus or a dragonfly, the links across take the place of uplinks.
            let uplinks = if (0..image.topology.len()).any(leads_up) {
                Direction::Up
            } else {
                Direction::Across
            };
            for row in rows() {
                if let Some(key) = key_of(&structure, image, row, by, uplinks) {
                    classes.entry(key).or_default().push(row);
                }
            }
        }
        Grouping {
            image,
            by,
            classes: classes.into_iter().collect(),
        }
    }

    /// Why there are no rows, if there are none.
    pub fn emptiness(&self) -> Option<String> {
        let what = match self.by {
            By::Host => "is a host's",
            By::Rail => "is on a rail; hosts need several adapters each for that",
            By::Tier => "has a tier",
            By::Switch => "is a switch's uplink",
            By::Group => "is up",
        };
        (self.classes.is_empty()).then(|| format!("none of these ports {what}"))
    }

    /// Begins a table that has a row for each class.
    fn table<'r, R>(&'r self, rows: &'r [(usize, R)]) -> Table<'r, (usize, R)> {
        let image = self.image;
        let key = |(class, _): &(usize, R)| &self.classes[*class].0;
        let mut table = Table::new(rows);
        table.column("sweep", |_| image.info.id as i64);
        match self.by {
            By::Host => table.column("host", |of| key(of).name.as_str()),
            By::Group => table.column("group", |of| key(of).name.as_str()),
            By::Rail => table.column("rail", |of| key(of).number),
            By::Tier => table
                .column("tier", |of| key(of).number)
                .column("direction", |of| key(of).direction.map(Direction::name)),
            By::Switch => table
                .column("guid", |of| {
                    image.topology.nodes()[key(of).node as usize].guid
                })
                .column("name", |of| key(of).name.as_str())
                .column("tier", |of| key(of).number),
        };
        let ports = |(class, _): &(usize, R)| &self.classes[*class].1;
        let is_unread = |&&row: &&usize| image.samples.status[row] != Status::Ok;
        table
            .column("ports", |of| ports(of).len())
            .column("no_response_ports", |of| {
                ports(of).iter().filter(is_unread).count()
            });
        table
    }

    fn each<R>(&self, value: impl Fn(&[usize]) -> R) -> Vec<(usize, R)> {
        let values = self.classes.iter().map(|(_, rows)| value(rows));
        values.enumerate().collect()
    }

    pub fn traffic(&self) -> RecordBatch {
        let rows = self.each(|rows| Load::of(self.image, rows));
        let mut table = self.table(&rows);
        table
            .column("xmit_bytes", |(_, of)| of.sent.bytes)
            .column("rcv_bytes", |(_, of)| of.received.bytes)
            .column("xmit_bytes_per_second", |(_, of)| of.sent.rate)
            .column("rcv_bytes_per_second", |(_, of)| of.received.rate)
            .column("utilization_avg", |(_, of)| mean(&of.utilizations))
            .column("utilization_min", |(_, of)| lowest(&of.utilizations))
            .column("utilization_max", |(_, of)| highest(&of.utilizations))
            .column("imbalance", |(_, of)| {
                highest(&of.utilizations) - lowest(&of.utilizations)
            })
            .column("wait_share_max", |(_, of)| highest(&of.waits))
            .finish()
    }

    /// Each category's highest score, at either end of the ports' links.
    pub fn errors(&self) -> RecordBatch {
        let image = self.image;
        let rows = self.each(|_| ());
        let mut table = self.table(&rows);
        for category in Category::ALL {
            let scores = values::category(image, category);
            let worst = |(class, ()): &(usize, ())| {
                let ports = self.classes[*class].1.iter().copied();
                let ends = ports.flat_map(|row| [Some(row), image.topology.peer(row)]);
                whole(
                    ends.flatten()
                        .map(|row| scores[row])
                        .fold(f64::NAN, f64::max),
                )
            };
            table.column(format!("{}_max", category.name()), worst);
        }
        table.finish()
    }

    pub fn counters(&self, chosen: CounterSet) -> RecordBatch {
        let samples = &self.image.samples;
        let rows = self.each(|_| ());
        let mut table = self.table(&rows);
        for counter in chosen.iter() {
            table.column(counter.name(), |(class, ())| {
                let ports = self.classes[*class].1.iter();
                let deltas = ports.filter_map(|&row| samples.delta(row, counter));
                deltas.reduce(i64::saturating_add)
            });
        }
        table.finish()
    }
}

/// `None` for a port that is in no row.
fn key_of(
    structure: &Structure<'_>,
    image: &Image,
    row: usize,
    by: By,
    uplinks: Direction,
) -> Option<Key> {
    let port = &image.topology.ports()[row];
    let node = image.topology.node_of(row);
    let direction = || Direction::of(structure, image, row);
    let mut key = Key::default();
    match by {
        // An adapter that names no host stands for itself.
        By::Host if port.is_host => {
            key.name = (structure.host(row)).map_or_else(|| node.guid.to_string(), str::to_owned);
        }
        By::Rail if port.is_host => key.number = Some(structure.rail(row)?.into()),
        By::Tier if port.number != 0 && !node.is_aggregation_node() => {
            key.number = Some(structure.tier(row)?.into());
            key.direction = direction();
        }
        By::Switch if structure.tier(row)? > 0 && direction()? == uplinks => {
            key.number = structure.tier(row).map(usize::from);
            key.name.clone_from(&node.name);
            key.node = port.node;
        }
        _ => return None,
    }
    Some(key)
}

/// The bytes of one direction. Both are `None` if no port has a count.
#[derive(Default)]
struct Flow {
    bytes: Option<i64>,
    rate: Option<f64>,
}

impl Flow {
    fn add(&mut self, count: Count) {
        self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(count.gain));
        if !count.seconds.is_nan() {
            self.rate = Some(self.rate.unwrap_or(0.0) + count.per_second());
        }
    }
}

#[derive(Default)]
struct Load {
    sent: Flow,
    received: Flow,
    /// Of what each port sent, in tenths of a percent. Unknown ones are left out.
    utilizations: Vec<f64>,
    /// The share of its time that each port waited to send.
    waits: Vec<f64>,
}

impl Load {
    fn of(image: &Image, rows: &[usize]) -> Load {
        use Counter::{RcvBytes, XmitBytes, XmitWait};
        let mut load = Load::default();
        for &row in rows {
            if let Some(sent) = Count::either_end(image, row, XmitBytes, RcvBytes) {
                load.sent.add(sent);
                let capacity = image.topology.capacities()[row];
                load.utilizations.push(sent.per_second() * 1e3 / capacity);
            }
            if let Some(received) = Count::either_end(image, row, RcvBytes, XmitBytes) {
                load.received.add(received);
            }
            let tick = image.topology.ports()[row].tick_seconds();
            if let Some((ticks, tick)) = Count::of(image, row, XmitWait).zip(tick) {
                load.waits.push((ticks.per_second() * tick).clamp(0.0, 1.0));
            }
        }
        load.utilizations.retain(|value| !value.is_nan());
        load
    }
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn lowest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NAN, f64::min)
}

fn highest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NAN, f64::max)
}
