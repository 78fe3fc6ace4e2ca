//! Finds the names, links and groups of a span's ports.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{Int64Array, StringArray, UInt8Array, UInt64Array};
use jiff::civil::Date;
use mad_codec::Guid;
use mad_codec::link::PortState;
use model::forms::topology::{Catalog, TopologyReader};
use model::span::Outline;
use model::{Image, PortKey};

use super::{SpanReader, Sums};
use crate::file::Source;
use crate::layout::{Layout, Table};
use crate::pieces::Listing;
use crate::{Result, StoreError};

impl SpanReader {
    /// The outline of a sweep of one of the planned days.
    pub fn outline(&self, date: Date, sweep: u64) -> Result<Outline> {
        let in_memory = self.in_memory.iter().find(|of| of.info.id == sweep);
        match (in_memory, &self.store) {
            (Some(image), _) => Ok(Outline::of(image)),
            (None, Some(store)) => store.outline(date, sweep),
            (None, None) => unreachable!("a planned sweep is in memory or in the store"),
        }
    }

    /// The outline of the span that `sums` are of, whose last sweep has the outline `last`. A port that has
    /// no link there is as it last was with one.
    pub fn span_outline(&mut self, last: &Outline, sums: &Sums) -> Result<Outline> {
        let ports = last.topology.keys().iter().zip(last.topology.ports());
        let linked = ports.filter(|(_, port)| port.state.is_linked());
        let linked: HashSet<PortKey> = linked.map(|(&key, _)| key).collect();
        let mut missing: BTreeMap<(u64, Date), HashSet<PortKey>> = BTreeMap::new();
        for (key, end) in sums.ports_up() {
            if !linked.contains(&key) {
                missing.entry(end).or_default().insert(key);
            }
        }

        let mut found: Vec<(Outline, Vec<usize>)> = Vec::new();
        let catalog = Catalog::of(&last.groups);
        let mut stored = TopologyReader::default();
        for ((sweep, date), mut keys) in missing {
            for image in self.in_memory.iter().rev() {
                if image.info.id <= sweep && !keys.is_empty() {
                    found.push((Outline::of(image), take_linked(image, &mut keys)));
                }
            }
            if let Some(store) = self.store.clone() {
                let mut search = Search {
                    keys,
                    last_sweep: sweep,
                    catalog: &catalog,
                    ports: &mut stored,
                };
                let searched = search.backwards(&store.layout, date);
                self.unless_damaged(searched)?;
            }
        }
        let (topology, groups) = stored.build(&catalog);
        let rows = Vec::from_iter(0..topology.len());
        let stored = Outline {
            topology: Arc::new(topology),
            groups: Arc::new(groups),
            ..last.clone()
        };
        found.push((stored, rows));

        let mut earlier = Vec::new();
        for (outline, rows) in &found {
            earlier.extend(rows.iter().map(|&row| (outline, row)));
        }
        Ok(last.of_span(&earlier))
    }
}

/// The rows of those of `keys` that have a link in `image`. They are removed from `keys`.
fn take_linked(image: &Image, keys: &mut HashSet<PortKey>) -> Vec<usize> {
    let topology = &image.topology;
    (0..topology.len())
        .filter(|&row| topology.ports()[row].state.is_linked())
        .filter(|&row| keys.remove(&topology.keys()[row]))
        .collect()
}

/// Looks for the last row in which each of some ports has a link.
struct Search<'a> {
    /// Those that are yet to be found.
    keys: HashSet<PortKey>,
    last_sweep: u64,
    catalog: &'a Catalog,
    ports: &'a mut TopologyReader,
}

impl Search<'_> {
    fn backwards(&mut self, layout: &Layout, date: Date) -> Result<()> {
        let mut listing = Listing::new(layout, Table::Topology, date)?;
        let mut before = self.last_sweep.saturating_add(1);
        while !self.keys.is_empty()
            && let Some((part, source)) =
                listing.open(|parts| parts.iter().rfind(|part| part.first < before))
        {
            let source = source?;
            for group in source.groups().rev() {
                if source.may_hold(group, "sweep", &(0..=self.last_sweep)) && !self.keys.is_empty()
                {
                    self.in_group(&source, group)?;
                }
            }
            before = part.first;
        }
        Ok(())
    }

    fn in_group(&mut self, source: &Source, group: usize) -> Result<()> {
        let keys = source.keys(group)?;
        if !(0..source.rows(group)).any(|row| self.keys.contains(&keys.key(row).0)) {
            return Ok(());
        }
        let columns = source.batch(group)?;
        let sweeps = columns.get::<Int64Array>("sweep")?;
        let guids = columns.get::<UInt64Array>("guid")?;
        let numbers = columns.get::<UInt8Array>("port")?;
        let states = columns.get::<StringArray>("state")?;
        let mut rows = Vec::new();
        for row in (0..source.rows(group)).rev() {
            let key = PortKey {
                guid: Guid(guids.value(row)),
                port: numbers.value(row),
            };
            if sweeps.value(row) as u64 <= self.last_sweep
                && PortState::from_name(states.value(row)).is_some_and(PortState::is_linked)
                && self.keys.remove(&key)
            {
                rows.push(row);
            }
        }
        (self.ports.apply(&columns.batch, rows, self.catalog))
            .map_err(|reason| StoreError::damaged(&source.path, reason))
    }
}
