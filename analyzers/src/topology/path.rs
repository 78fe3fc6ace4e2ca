//! The way from one host to another, with the load, the wait and the errors of each hop.

use arrow::array::{Array, RecordBatch};
use mad_codec::{Counter, Lid};
use model::table::Table;
use model::{Image, notes, values};

use super::lookup::Lookup;
use super::wiring::Wiring;
use super::{End, Structure};
use crate::diagnose::first_few;
use crate::query::QueryError;

/// What the receiving end of a hop counts when the cable damages or loses what is sent over it.
const RECEIVE_ERRORS: [Counter; 6] = [
    Counter::SymbolErrors,
    Counter::RcvErrors,
    Counter::LinkErrorRecovery,
    Counter::LinkDowned,
    Counter::LocalLinkIntegrityErrors,
    Counter::ExcessiveBufferOverruns,
];

/// The two ends of a path, in one image.
pub struct Endpoints<'a> {
    image: &'a Image,
    structure: Structure<'a>,
    /// Rows of adapters.
    from: usize,
    to: usize,
    /// Of the LIDs that `to` has, the one that was asked for, or else the first.
    lid: Option<Lid>,
    notes: Vec<String>,
}

/// A link in one direction.
struct Hop {
    /// From 1. Hops that are alternatives to each other have the same.
    number: usize,
    rows: [usize; 2],
    ends: [End; 2],
}

/// The adapter ports with a link that a text means, and the LID if it is one.
fn ports_of(
    structure: &Structure<'_>,
    lookup: &Lookup<'_>,
    text: &str,
) -> Result<(Vec<usize>, Option<Lid>), QueryError> {
    let wiring = &structure.wiring;
    let topology = wiring.topology;
    let nodes = lookup.find(text);
    let lid = text
        .trim()
        .parse()
        .ok()
        .map(Lid)
        .filter(|_| nodes.is_empty());
    let mut rows = Vec::from_iter(nodes.iter().flat_map(|&node| wiring.rows(node)).copied());
    if let Some(Lid(lid)) = lid {
        rows.extend((0..topology.len()).filter(|&row| {
            let port = &topology.ports()[row];
            port.lid
                .is_some_and(|base| lid.wrapping_sub(base.0) >> port.lmc.min(7) == 0)
        }));
    }
    let Some(&first) = rows.first() else {
        return Err(QueryError::UnknownPort(format!(
            "host, adapter, GUID or LID {text:?}"
        )));
    };
    let invalid = |message: String| Err(QueryError::InvalidParameter(message));
    if wiring.is_switch(wiring.node(first)) {
        return invalid(format!("{text:?} is a switch; a path is between two hosts"));
    }
    let host = |node: usize| {
        structure.hosts.of_node[node].filter(|&at| !structure.hosts.list[at].build.is_empty())
    };
    if let [first, _, ..] = *nodes
        && !nodes
            .iter()
            .all(|&node| host(node).is_some() && host(node) == host(first))
    {
        let guids = first_few(
            nodes
                .iter()
                .map(|&node| topology.nodes()[node].guid.to_string()),
        );
        return invalid(format!(
            "{text:?} is ambiguous; give one of the GUIDs {guids}"
        ));
    }
    rows.retain(|&row| wiring.link(row).is_some());
    rows.sort_by_key(|&row| (structure.rail(row), topology.keys()[row]));
    if rows.is_empty() {
        return Err(QueryError::UnknownPort(format!(
            "link of {text:?} that is up"
        )));
    }
    Ok((rows, lid))
}

impl<'a> Endpoints<'a> {
    /// Each text is a host, an adapter's name, a GUID or a LID. Of several adapters, those on the lowest rail
    /// that both have are taken.
    pub fn find(image: &'a Image, from: &str, to: &str) -> Result<Endpoints<'a>, QueryError> {
        let topology = &*image.topology;
        let structure = Structure::new(topology, image.groups.list());
        let lookup = Lookup::new(&structure.wiring);
        let (sources, _) = ports_of(&structure, &lookup, from)?;
        let (targets, lid) = ports_of(&structure, &lookup, to)?;
        drop(lookup);
        let pairs = sources
            .iter()
            .flat_map(|&from| targets.iter().map(move |&to| (from, to)));
        let pairs = pairs.filter(|(from, to)| from != to);
        let pair = pairs.min_by_key(|&(from, to)| structure.rail(from) != structure.rail(to));
        let (from, to) = pair.ok_or_else(|| {
            QueryError::InvalidParameter("both ends are the same port; name two".to_owned())
        })?;
        let note = (sources.len() > 1 || targets.len() > 1).then(|| {
            format!(
                "this is the way from {} to {}; for other adapters, give their whole names or LIDs",
                End::row(topology, from),
                End::row(topology, to)
            )
        });
        Ok(Endpoints {
            image,
            structure,
            from,
            to,
            lid: lid.or(topology.ports()[to].lid),
            notes: Vec::from_iter(note),
        })
    }

    fn wiring(&self) -> &Wiring<'a> {
        &self.structure.wiring
    }

    fn hop(&self, number: usize, rows: [usize; 2]) -> Hop {
        let ends = rows.map(|row| End::row(&self.image.topology, row));
        Hop { number, rows, ends }
    }

    /// Follows the forwarding tables. `out_port` is given a row of a switch and a LID, and reads the port by
    /// which that switch sends there. Where it fails, the answer is [`Self::shortest`] with its reason.
    pub fn follow(
        &self,
        mut out_port: impl FnMut(usize, Lid) -> Result<u8, String>,
    ) -> RecordBatch {
        let wiring = self.wiring();
        let topology = wiring.topology;
        let Some(lid) = self.lid else {
            return self.shortest("the destination has no LID");
        };
        let mut hops: Vec<Hop> = Vec::new();
        let mut row = self.from;
        let mut dead_end = None;
        while let Some(peer) = wiring.link(row) {
            let node = wiring.node(peer);
            let is_loop = hops.iter().any(|hop| wiring.node(hop.rows[1]) == node);
            hops.push(self.hop(hops.len() + 1, [row, peer]));
            let name = End::node(topology.node_of(peer));
            if !wiring.is_switch(node) {
                let has_arrived = topology.ports()[peer].lid == topology.ports()[self.to].lid;
                dead_end = (!has_arrived).then(|| format!("they end at {name}"));
                break;
            }
            if is_loop {
                dead_end = Some(format!("they come back to {name}"));
                break;
            }
            let port = match out_port(peer, lid) {
                Ok(port) => port,
                Err(reason) => return self.shortest(&reason),
            };
            match wiring
                .row(node, port)
                .filter(|&next| wiring.link(next).is_some())
            {
                Some(next) => row = next,
                None => {
                    dead_end = Some(match port {
                        u8::MAX => format!("{name} has no entry for it"),
                        _ => format!("{name} sends it to port {port}, which has no link"),
                    });
                    break;
                }
            }
        }
        let note =
            dead_end.map(|why| format!("the forwarding tables do not lead to LID {lid}: {why}"));
        self.table(&hops, "forwarding-tables", note)
    }

    /// Every link that is on some shortest path. `reason` says why no single path is given.
    pub fn shortest(&self, reason: &str) -> RecordBatch {
        let wiring = self.wiring();
        let ports = wiring.topology.ports();
        let is_active = |row: usize| ports[row].state == mad_codec::link::PortState::Active;
        let planes = |row: usize| wiring.topology.planes(row).unwrap_or(row..row + 1);
        let link = |row: usize| {
            wiring
                .link(row)
                .filter(|_| is_active(row) || !is_active(self.from))
        };

        // The hops from each switch to the destination.
        let mut distances = vec![usize::MAX; wiring.nodes().len()];
        let mut rows = Vec::from_iter(planes(self.to));
        let mut distance = 0;
        while !rows.is_empty() {
            distance += 1;
            for peer in std::mem::take(&mut rows).into_iter().filter_map(link) {
                let node = wiring.node(peer);
                if wiring.is_switch(node) && distances[node] == usize::MAX {
                    distances[node] = distance;
                    rows.extend(wiring.rows(node));
                }
            }
        }
        let remaining = |peer: usize| {
            if planes(self.to).contains(&peer) {
                0
            } else {
                distances[wiring.node(peer)]
            }
        };

        let mut hops = Vec::new();
        let mut rows = Vec::from_iter(planes(self.from));
        let length = rows
            .iter()
            .filter_map(|&row| link(row))
            .map(remaining)
            .min();
        let Some(length) = length.filter(|&length| length != usize::MAX) else {
            return self.table(
                &[],
                "shortest-paths",
                Some("no active links join the two".to_owned()),
            );
        };
        for (number, left) in (1..).zip((0..=length).rev()) {
            let links = rows.iter().filter_map(|&row| Some([row, link(row)?]));
            let links = Vec::from_iter(links.filter(|&[_, peer]| remaining(peer) == left));
            let mut next = Vec::from_iter(links.iter().map(|&[_, peer]| wiring.node(peer)));
            next.sort_unstable();
            next.dedup();
            hops.extend(links.into_iter().map(|rows| self.hop(number, rows)));
            rows = next
                .into_iter()
                .flat_map(|node| wiring.rows(node))
                .copied()
                .collect();
        }
        let note = format!(
            "{reason}, so these are the links of all shortest paths, and packets may use any of them"
        );
        self.table(&hops, "shortest-paths", Some(note))
    }

    /// The share of the interval in which a port had data and could not send it.
    fn wait_percent(&self, row: usize) -> Option<f64> {
        let Image {
            samples, topology, ..
        } = self.image;
        let ticks = samples.delta(row, Counter::XmitWait)?;
        let is_stuck = samples.saturated.value(row) >> Counter::XmitWait.index() & 1 == 1;
        if is_stuck || samples.interval_us.is_null(row) {
            return None;
        }
        if ticks == 0 {
            return Some(0.0);
        }
        let line_bytes = topology.capacities()[row] * samples.interval_us.value(row) as f64 / 1e6;
        let lost_bytes = ticks as f64 * f64::from(topology.ports()[row].tick_bytes?);
        Some((100.0 * lost_bytes / line_bytes).clamp(0.0, 100.0))
    }

    /// Unknown if no counter was read, and where a counter that is stuck may hide errors behind a 0.
    fn errors(&self, row: usize) -> Option<i64> {
        let samples = &self.image.samples;
        let deltas = RECEIVE_ERRORS
            .iter()
            .filter_map(|&counter| samples.delta(row, counter));
        let is_stuck = |counter: &Counter| samples.saturated.value(row) >> counter.index() & 1 == 1;
        let sum = deltas.reduce(i64::saturating_add)?;
        (sum > 0 || !RECEIVE_ERRORS.iter().any(is_stuck)).then_some(sum)
    }

    fn table(&self, hops: &[Hop], route: &str, note: Option<String>) -> RecordBatch {
        let ports = self.image.topology.ports();
        let utilization = values::utilization(self.image);
        let mut table = Table::new(hops);
        table.column("hop", |hop| hop.number);
        for (side, prefix) in ["", "peer_"].into_iter().enumerate() {
            End::columns(&mut table, prefix, |hop| Some(&hop.ends[side]));
            table.column(format!("{prefix}lid"), |hop| ports[hop.rows[side]].lid);
        }
        table
            .column("rate", |hop| {
                ports[hop.rows[0]].rate.map(|rate| rate.to_string())
            })
            .column("utilization_percent", |hop| utilization[hop.rows[0]] / 10.0)
            .column("wait_percent", |hop| self.wait_percent(hop.rows[0]))
            .column("errors", |hop| self.errors(hop.rows[1]))
            .column("discards", |hop| {
                self.image.samples.delta(hop.rows[0], Counter::XmitDiscards)
            })
            .column("route", |_| route);
        notes::add(table.finish(), self.notes.iter().cloned().chain(note))
    }
}
