//! Links in order of one value.

use std::collections::BinaryHeap;
use std::str::FromStr;

use arrow::array::RecordBatch;
use mad_codec::Counter;
use mad_codec::counter::Unit;

use super::Page;
use super::listing::link_table;
use crate::table::{Table, whole};
use crate::{Category, Group, Image, Status, values};

/// What to rank or pick links by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Select {
    Utilization,
    UtilizationLow,
    PacketRate,
    Category(Category),
    Counter(Counter),
    Status(Status),
    UnexpectedClear,
}

impl Select {
    const NAMED: [(&str, Select); 6] = [
        ("utilization", Select::Utilization),
        ("utilization_low", Select::UtilizationLow),
        ("packet_rate", Select::PacketRate),
        ("no_response", Select::Status(Status::NoResponse)),
        ("skipped", Select::Status(Status::Skipped)),
        ("unexpected_clear", Select::UnexpectedClear),
    ];

    /// Each port's value; all unknown for a select that picks by status.
    pub(super) fn values(self, image: &Image) -> Vec<f64> {
        match self {
            Select::Utilization | Select::UtilizationLow => values::utilization(image),
            Select::PacketRate => values::packet_rates(image).into_iter().map(|rate| rate / 1e3).collect(),
            Select::Category(category) => values::category(image, category),
            Select::Counter(counter) => values::counter(image, counter),
            Select::Status(_) | Select::UnexpectedClear => vec![f64::NAN; image.topology.len()],
        }
    }

    fn unit(self) -> Option<&'static str> {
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
        match self {
            Select::Category(_) => table.column(name, |row| whole(values[end(row)?])),
            Select::Counter(counter) => table.column(name, |row| image.samples.delta(end(row)?, counter)),
            _ => table.column(name, |row| end(row).map(|row| values[row])),
        };
    }
}

impl FromStr for Select {
    type Err = String;

    fn from_str(text: &str) -> Result<Select, String> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let named = Self::NAMED.iter().find(|(known, _)| *known == name).map(|&(_, select)| select);
        let select = named.or(Category::from_name(&name).map(Select::Category));
        select.or(Counter::from_name(&name).map(Select::Counter)).ok_or_else(|| {
            let names = Self::NAMED.iter().map(|(name, _)| *name).chain(Category::ALL.map(Category::name));
            let names = names.collect::<Vec<_>>().join(", ").replace('_', "-");
            format!("{text:?} is not a select; use one of {names}, or a counter such as symbol_errors")
        })
    }
}

/// Each link of a group once: from its member end, or from its first end if both are members.
pub(super) fn links<'a>(image: &'a Image, group: &'a Group) -> impl Iterator<Item = usize> + 'a {
    let peers = image.topology.peers();
    group.members.set_indices().filter(move |&row| {
        let peer = peers[row] as usize;
        (peer > row || !group.members.value(peer)) && image.samples.status[row] != Status::Down
    })
}

pub(super) fn focus(image: &Image, group: &Group, select: Select, page: Page) -> RecordBatch {
    let values = select.values(image);
    let rows = match select {
        Select::Status(status) => matching(image, group, |row| image.samples.status[row] == status),
        Select::UnexpectedClear => matching(image, group, |row| image.samples.unexpected_clear.value(row)),
        _ => ranked(image, group, &values, select == Select::UtilizationLow, page.of(values.len()).end),
    };
    let rows = &rows[page.of(rows.len())];
    link_table(image, rows, |table, prefix, end| {
        select.value_column(table, format!("{prefix}value"), (image, &values), end)
    })
    .column("unit", |_| select.unit())
    .finish()
}

/// The members that match, in natural order; of a link whose two ends do, the first.
fn matching(image: &Image, group: &Group, matches: impl Fn(usize) -> bool) -> Vec<usize> {
    let listed = |row: usize| group.members.value(row) && matches(row);
    let first = |row: usize| image.topology.peer(row).is_none_or(|peer| peer > row || !listed(peer));
    group.members.set_indices().filter(|&row| matches(row) && first(row)).collect()
}

/// The first `count` links by their larger end, or by their smaller if `ascending`. Unknown comes last.
fn ranked(image: &Image, group: &Group, values: &[f64], ascending: bool, count: usize) -> Vec<usize> {
    let peers = image.topology.peers();
    // The bits of a float that is not negative sort as it does.
    let rank = |row: usize| {
        let (own, peer) = (values[row], values.get(peers[row] as usize).copied());
        let key = if ascending { own.min(peer.unwrap_or(0.0)) } else { own.max(peer.unwrap_or(f64::NAN)) };
        match (key.is_nan(), ascending) {
            (true, _) => u64::MAX,
            (_, true) => key.to_bits(),
            (_, false) => !key.to_bits() - 1,
        }
    };
    let mut best = BinaryHeap::with_capacity(count);
    for link in links(image, group).map(|row| (rank(row), row)) {
        if best.len() < count {
            best.push(link);
        } else if let Some(mut worst) = best.peek_mut()
            && link < *worst
        {
            *worst = link;
        }
    }
    best.into_sorted_vec().into_iter().map(|(_, row)| row).collect()
}
