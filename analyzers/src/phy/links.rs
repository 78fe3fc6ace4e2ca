//! `phy`: the link quality of each port, worst first.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use mad_codec::link::Technology;
use mad_codec::vendor::reason_words;
use model::table::Table;
use model::tables::phy::{PhyRow, PhyStatus};
use model::{Image, Topology, notes};

use super::{Latest, Selection};
use crate::query::QueryError;

struct Link<'a> {
    row: usize,
    is_up: bool,
    /// What it said last, whether or not its link is still up.
    last: Option<&'a PhyRow>,
}

impl<'a> Link<'a> {
    /// Its reading, if that is of the present link.
    fn reading(&self) -> Option<&'a PhyRow> {
        self.last
            .filter(|last| self.is_up && last.status != PhyStatus::Down)
    }

    fn status(&self) -> &'static str {
        match self.reading() {
            _ if !self.is_up => PhyStatus::Down.name(),
            Some(reading) => reading.status.name(),
            None => "not_read",
        }
    }

    /// The later a stage is, the more its errors matter.
    fn badness(&self) -> [f64; 3] {
        match self.reading().filter(|reading| reading.bits.is_some()) {
            Some(reading) => [reading.symbol_ber, reading.effective_ber, reading.raw_ber]
                .map(|ber| ber.unwrap_or(0.0)),
            None => [-1.0; 3],
        }
    }
}

/// Why ports have no counts, in words that follow their number.
fn why_unread(status: Option<PhyStatus>) -> &'static str {
    match status {
        Some(PhyStatus::First) => "read only once so far",
        Some(PhyStatus::Cleared) => "with counters that were cleared",
        Some(PhyStatus::Saturated) => "with counters that are stuck at their maximum",
        Some(PhyStatus::Unsupported) => "without FEC or without such counters",
        Some(PhyStatus::NoResponse) => "without an answer, which a missing VS_Key can cause",
        Some(PhyStatus::Paused) => "on devices that are slow to answer",
        _ => "not read lately",
    }
}

fn unread_note(links: &[Link<'_>]) -> Option<String> {
    let mut reasons: BTreeMap<Option<PhyStatus>, usize> = BTreeMap::new();
    for link in links.iter().filter(|link| link.is_up) {
        if link.reading().is_none_or(|reading| reading.bits.is_none()) {
            *reasons
                .entry(link.reading().map(|reading| reading.status))
                .or_default() += 1;
        }
    }
    let unread: usize = reasons.values().sum();
    let reasons: Vec<String> = reasons
        .into_iter()
        .map(|(status, count)| format!("{count} {}", why_unread(status)))
        .collect();
    (unread > 0).then(|| {
        format!(
            "the link quality of {unread} port(s) is unknown: {}",
            reasons.join("; ")
        )
    })
}

/// Says why there are no rows of the physical layer at all, if there are none.
pub(super) fn absence_note(latest: &Latest, topology: &Topology) -> Option<String> {
    let rate = topology.ports().iter().find_map(|port| port.rate);
    let note = if rate.is_some_and(|rate| rate.speed.technology() == Technology::OmniPath) {
        "this is not read on Omni-Path, whose own link_quality is in `pa counters`"
    } else {
        "no device has been read; the agent may have only just started, or run with --phy off"
    };
    latest.period().is_none().then(|| note.to_owned())
}

fn count(count: Option<u64>) -> Option<i64> {
    count?.try_into().ok()
}

/// `is_of_a_span` says that the rows are sums, which are not too old however long ago they end.
pub fn links(
    latest: &Latest,
    image: &Image,
    selection: &Selection,
    is_of_a_span: bool,
) -> Result<RecordBatch, QueryError> {
    let topology = &*image.topology;
    let link = |row: usize| {
        let key = topology.keys()[row];
        let is_up = topology.ports()[row].state.is_linked();
        let last = if is_up && !is_of_a_span {
            latest.port(key, image.info.started)
        } else {
            latest.last_of_port(key)
        };
        Link {
            row,
            is_up: is_up || is_of_a_span && last.is_some_and(|last| last.bits.is_some()),
            last,
        }
    };
    let mut links: Vec<Link<'_>> = selection.rows(topology)?.into_iter().map(link).collect();
    links.sort_by(|a, b| {
        b.badness()
            .partial_cmp(&a.badness())
            .unwrap_or(std::cmp::Ordering::Equal)
    });

    let is_estimated = |link: &&Link<'_>| link.reading().is_some_and(|reading| reading.estimated);
    let estimated = links.iter().filter(is_estimated).count();
    let remedy = if latest.reads_registers() {
        ""
    } else {
        "; `run --phy all` reads the exact counts of NVIDIA's devices"
    };
    let notes = [
        absence_note(latest, topology),
        unread_note(&links),
        (estimated > 0).then(|| {
            format!("the BERs of {estimated} port(s) are lower bounds from the standard FEC counters{remedy}")
        }),
        selection.unmatched_note(topology),
    ];

    let peer = |link: &Link<'_>| topology.peer(link.row);
    let mut table = Table::new(selection.page.take(&links));
    table
        .column("guid", |link| topology.keys()[link.row].guid)
        .column("port", |link| topology.keys()[link.row].port)
        .column("name", |link| topology.node_of(link.row).name.as_str())
        .column("peer_guid", |link| Some(topology.keys()[peer(link)?].guid))
        .column("peer_port", |link| Some(topology.keys()[peer(link)?].port))
        .column("peer_name", |link| {
            Some(topology.node_of(peer(link)?).name.as_str())
        })
        .column("status", Link::status)
        .column("read_at", |link| Some(link.last?.read_at))
        .column("interval_us", |link| count(link.reading()?.interval_us))
        .column("fec", |link| Some(link.reading()?.fec?.name()))
        .column("retransmits", |link| link.reading()?.retransmits)
        .column("raw_ber", |link| link.reading()?.raw_ber)
        .column("effective_ber", |link| link.reading()?.effective_ber)
        .column("symbol_ber", |link| link.reading()?.symbol_ber)
        .column("estimated", |link| {
            link.reading()
                .filter(|row| row.bits.is_some())
                .map(|row| row.estimated)
        })
        .column("margin", |link| link.reading()?.margin())
        .column("worst_lane", |link| link.reading()?.worst_lane())
        .column("bits", |link| link.reading()?.bits)
        .column("raw_errors", |link| count(link.reading()?.raw_errors))
        .column("effective_errors", |link| {
            count(link.reading()?.effective_errors)
        })
        .column("symbol_errors", |link| count(link.reading()?.symbol_errors));
    for lane in 0..4 {
        table.column(format!("lane{lane}_errors"), |link| {
            count(link.reading()?.lane_errors.get(lane).copied())
        });
    }
    table
        .column("corrected_blocks", |link| {
            count(link.reading()?.corrected_blocks)
        })
        .column("uncorrectable_blocks", |link| {
            count(link.reading()?.uncorrectable_blocks)
        })
        .column("codewords_sent", |link| {
            count(link.reading()?.codewords_sent)
        })
        .column("codewords_sent_again", |link| {
            count(link.reading()?.codewords_sent_again)
        })
        .column("link_downs", |link| Some(link.last?.link_downs))
        .column("down_cause", |link| Some(link.last?.down_cause?.name()))
        .column("local_down_reason", |link| {
            reason_words(link.last?.local_down_reason?)
        })
        .column("remote_down_reason", |link| {
            reason_words(link.last?.remote_down_reason?)
        });
    Ok(notes::add(table.finish(), notes.into_iter().flatten()))
}
