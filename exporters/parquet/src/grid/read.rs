//! Finds the rows of a grid by their sweeps and ports.

use std::collections::HashMap;
use std::ops::Range;

use mad_codec::Guid;
use model::PortKey;

use super::{Cells, Decoder, Entry, Order, decode};
use crate::Result;
use crate::file::Source;
use crate::layout::Ids;

/// So many rows of each column stay in the CPU's cache. The tests' small fabric is to take several steps too.
pub const STEP_ROWS: usize = if cfg!(test) { 100 } else { 4096 };

/// A port, or one of its virtual lanes.
pub type Key = (PortKey, Option<u8>);

/// Numbers keys in the order in which they are first met.
#[derive(Default)]
pub struct KeyIndex {
    pub keys: Vec<Key>,
    positions: HashMap<Key, usize>,
    latest: usize,
}

impl KeyIndex {
    #[inline]
    pub fn position(&mut self, key: Key) -> usize {
        // In either order of file, a row's key is nearly always the one before or the next.
        let near = [self.latest, self.latest + 1]
            .into_iter()
            .find(|&at| self.keys.get(at) == Some(&key));
        self.latest = near.unwrap_or_else(|| *self.positions.entry(key).or_insert(self.keys.len()));
        if self.latest == self.keys.len() {
            self.keys.push(key);
        }
        self.latest
    }

    pub fn get(&self, key: Key) -> Option<usize> {
        self.positions.get(&key).copied()
    }

    pub fn into_keys(self) -> Vec<Key> {
        self.keys
    }

    /// The positions in the order of their keys.
    pub fn sorted(&self) -> Vec<usize> {
        let mut positions: Vec<usize> = (0..self.keys.len()).collect();
        positions.sort_unstable_by_key(|&at| self.keys[at]);
        positions
    }
}

/// The wanted rows of one row group.
pub struct Selection<'s> {
    source: &'s Source,
    group: usize,
    pub rows: Vec<usize>,
    pub sweep: Cells,
    keys: [Cells; 3],
}

impl Selection<'_> {
    #[inline]
    pub fn sweep(&self, row: usize) -> u64 {
        self.sweep.get(row).unwrap_or(0) as u64
    }

    #[inline]
    pub fn key(&self, row: usize) -> Key {
        let [guid, port, vl] = &self.keys;
        let guid = Guid(guid.get(row).unwrap_or(0) as u64);
        let port = port.get(row).unwrap_or(0) as u8;
        (PortKey { guid, port }, vl.get(row).map(|vl| vl as u8))
    }

    /// Splits `rows` wherever the key changes.
    pub fn runs(&self, rows: Range<usize>) -> impl Iterator<Item = (Key, Range<usize>)> {
        decode::runs(&self.keys, rows).map(|run| (self.key(run.start), run))
    }

    /// Pages before the first wanted row and after the last are not decoded.
    pub fn cells(&self, column: &str) -> Result<Cells> {
        let rows = self
            .rows
            .first()
            .zip(self.rows.last())
            .map_or(0..0, |(&first, &last)| first..last + 1);
        self.source.some_cells(self.group, column, rows)
    }
}

impl Source {
    pub fn order(&self) -> Order {
        if self.value(Order::KEY) == Some(Order::Port.name()) {
            Order::Port
        } else {
            Order::Sweep
        }
    }

    /// The sweeps or composites in the file, oldest first.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        let entries: Option<Vec<Entry>> = self
            .value(Entry::KEY)
            .and_then(|text| text.split_terminator(',').map(Entry::parse).collect());
        let rising = |entries: &Vec<Entry>| {
            entries.is_sorted_by(|a, b| a.first <= a.last && a.last < b.first)
        };
        entries
            .filter(rising)
            .ok_or_else(|| self.damaged("its footer does not list its images"))
    }

    /// The rows of some sweeps, and of one port or all, a row group at a time.
    pub fn select(
        &self,
        ids: Ids,
        port: Option<PortKey>,
    ) -> impl Iterator<Item = Result<Selection<'_>>> {
        let groups = self.groups_with(&ids, port).into_iter();
        groups.map(move |group| self.select_in(group, &ids, port))
    }

    /// The row groups that may have rows of some sweeps, and of one port or all.
    pub fn groups_with(&self, ids: &Ids, port: Option<PortKey>) -> Vec<usize> {
        let guids = port.map_or(0..=u64::MAX, |key| key.guid.0..=key.guid.0);
        let likely = |&group: &usize| {
            self.may_hold(group, "sweep", ids) && self.may_hold(group, "guid", &guids)
        };
        self.groups().filter(likely).collect()
    }

    pub fn select_in(
        &self,
        group: usize,
        ids: &Ids,
        port: Option<PortKey>,
    ) -> Result<Selection<'_>> {
        let rows = match port {
            Some(port) => self.rows_around(group, |guid| guid == port.guid)?,
            None => 0..self.rows(group),
        };
        let mut found = KeyDecoder::new(self, group, rows.clone(), rows.len())?.step()?;
        found.rows = match &found.sweep {
            Cells::Same(_) if ids.contains(&found.sweep(0)) => rows.collect(),
            Cells::Same(_) => Vec::new(),
            Cells::Each(_, sweeps) => (rows.zip(sweeps.values()))
                .filter_map(|(row, &id)| ids.contains(&(id as u64)).then_some(row))
                .collect(),
        };
        if let Some(port) = port {
            let rows = found.rows.iter().copied();
            found.rows = rows.filter(|&row| found.key(row).0 == port).collect();
        }
        Ok(found)
    }

    /// A row group's sweeps and keys, with no row selected.
    pub fn keys(&self, group: usize) -> Result<Selection<'_>> {
        KeyDecoder::new(self, group, 0..self.rows(group), self.rows(group))?.step()
    }

    /// From a row group's first row of a wanted node to its last.
    pub fn rows_around(
        &self,
        group: usize,
        is_wanted: impl Fn(Guid) -> bool,
    ) -> Result<Range<usize>> {
        let mut decoder = self.decoder(group, "guid", 0..self.rows(group), STEP_ROWS)?;
        let mut wanted: Option<Range<usize>> = None;
        for first in (0..self.rows(group)).step_by(STEP_ROWS) {
            let guids = [decoder.step()?];
            for run in decode::runs(&guids, first..self.rows(group).min(first + STEP_ROWS)) {
                if is_wanted(Guid(guids[0].get(run.start).unwrap_or(0) as u64)) {
                    wanted.get_or_insert(run.clone()).end = run.end;
                }
            }
        }
        Ok(wanted.unwrap_or_default())
    }
}

/// Gives the sweeps and keys of some rows, a step at a time.
pub struct KeyDecoder<'s> {
    source: &'s Source,
    group: usize,
    columns: [Decoder<'s>; 4],
}

impl<'s> KeyDecoder<'s> {
    pub fn new(source: &'s Source, group: usize, rows: Range<usize>, step: usize) -> Result<Self> {
        let of = |column| source.decoder(group, column, rows.clone(), step);
        Ok(KeyDecoder {
            source,
            group,
            columns: [of("sweep")?, of("guid")?, of("port")?, of("vl")?],
        })
    }

    /// No row is selected.
    pub fn step(&mut self) -> Result<Selection<'s>> {
        let [sweep, guid, port, vl] = &mut self.columns;
        Ok(Selection {
            source: self.source,
            group: self.group,
            rows: Vec::new(),
            sweep: sweep.step()?,
            keys: [guid.step()?, port.step()?, vl.step()?],
        })
    }
}
