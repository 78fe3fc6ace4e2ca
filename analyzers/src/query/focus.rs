//! Links in order of one value, or picked by tests of several.

use std::collections::BinaryHeap;

use arrow::array::RecordBatch;

use super::listing::link_table;
use super::{Page, Select, Test, Within};
use model::table::Table;
use model::{Group, Image, Status};

/// Each link of a group once: from its member end, or from its first end if both are members.
fn links<'a>(image: &'a Image, group: &'a Group) -> impl Iterator<Item = usize> + 'a {
    let peers = image.topology.peers();
    let status = &image.samples.status;
    group.members.iter().filter(move |&row| {
        let peer = peers[row] as usize;
        status[row] != Status::Down
            && (peer > row || !group.members.contains(peer) || status[peer] == Status::Down)
    })
}

pub(super) fn focus(image: &Image, within: Within<'_>, select: Select, page: Page) -> RecordBatch {
    let group = within.group;
    let values = select.values(image, within);
    let rows = match select {
        Select::Status(status) => matching(image, group, |row| image.samples.status[row] == status),
        Select::UnexpectedClear => matching(image, group, |row| {
            image.samples.unexpected_clear.value(row)
        }),
        _ => ranked(
            image,
            group,
            &values,
            select.is_ascending(),
            page.of(values.len()).end,
        ),
    };
    let rows = &rows[page.of(rows.len())];
    let mut table = link_table(image, rows, |table, prefix, end| {
        select.value_column(table, format!("{prefix}value"), (image, &values), end)
    });
    table.column("unit", |_| select.unit());
    finish_links(&mut table, image)
}

/// The links at one of whose member ends all the tests hold, or with `any` one of them.
pub(super) fn filter(
    image: &Image,
    within: Within<'_>,
    tests: &[Test],
    any: bool,
    page: Page,
) -> RecordBatch {
    let mut columns: Vec<(Select, Vec<f64>)> = Vec::new();
    let mut passing = vec![!any; image.topology.len()];
    for test in tests {
        let at = columns
            .iter()
            .position(|(select, _)| *select == test.select)
            .unwrap_or_else(|| {
                columns.push((test.select, test.select.values(image, within)));
                columns.len() - 1
            });
        for (passes, &value) in passing.iter_mut().zip(&columns[at].1) {
            *passes = if any {
                *passes || test.holds(value)
            } else {
                *passes && test.holds(value)
            };
        }
    }
    let through_peer = |peer: usize| passing[peer] && within.group.members.contains(peer);
    let rows: Vec<usize> = links(image, within.group)
        .filter(|&row| passing[row] || image.topology.peer(row).is_some_and(through_peer))
        .collect();
    let mut table = link_table(image, &rows[page.of(rows.len())], |table, prefix, end| {
        for (select, values) in &columns {
            select.value_column(
                table,
                format!("{prefix}{}", select.name()),
                (image, values),
                end,
            );
        }
    });
    finish_links(&mut table, image)
}

/// The members that match, in natural order; of a link whose two ends do, the first.
pub(super) fn matching(
    image: &Image,
    group: &Group,
    matches: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let topology = &image.topology;
    // A port that is down remembers a neighbour that may since have found another.
    let lists = |peer: usize, row: usize| {
        group.members.contains(peer) && matches(peer) && topology.peer(peer) == Some(row)
    };
    let first = |row: usize| {
        topology
            .peer(row)
            .is_none_or(|peer| peer > row || !lists(peer, row))
    };
    group
        .members
        .iter()
        .filter(|&row| matches(row) && first(row))
        .collect()
}

/// The first `count` links by their larger end, or by their smaller if `ascending`. Unknown comes last.
fn ranked(
    image: &Image,
    group: &Group,
    values: &[f64],
    ascending: bool,
    count: usize,
) -> Vec<usize> {
    let peers = image.topology.peers();
    // The bits of a float that is not negative sort as it does.
    let rank = |row: usize| {
        let own = values[row];
        let peer = values.get(peers[row] as usize).copied();
        let key = match peer {
            Some(peer) if ascending => own.min(peer),
            Some(peer) => own.max(peer),
            // A missing end carries nothing, but an unread port must not pass for an idle one.
            None if ascending && image.samples.status[row] == Status::Ok => 0.0,
            None => own,
        };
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
    best.into_sorted_vec()
        .into_iter()
        .map(|(_, row)| row)
        .collect()
}

/// Ends a [`link_table`] with what befell the counters of each end.
pub(super) fn finish_links(table: &mut Table<'_, usize>, image: &Image) -> RecordBatch {
    let samples = &image.samples;
    for (prefix, is_far) in [("", false), ("peer_", true)] {
        let end = |&row: &usize| {
            if is_far {
                image.topology.peer(row)
            } else {
                Some(row)
            }
        };
        table
            .column(format!("{prefix}unexpected_clear"), |row| {
                Some(samples.unexpected_clear.value(end(row)?))
            })
            .column(format!("{prefix}clear_failed"), |row| {
                Some(samples.clear_failed.value(end(row)?))
            });
    }
    table.finish()
}
