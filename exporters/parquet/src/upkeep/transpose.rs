//! Turns rows from sweep order to port order on disk, so that memory holds one column of one row group.
//!
//! Each row's place is found once. A column's values are then dealt out to the row groups that they belong
//! to, and each of those is put in order on its own.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use arrow::array::{BooleanArray, BooleanBufferBuilder, Int64Array};
use arrow::buffer::BooleanBuffer;

use super::Job;
use crate::Result;
use crate::error::Context;
use crate::file::Source;
use crate::grid::{Cells, KeyIndex, repeat};

/// One port's rows are found by a row group's statistics. The tests' small fabric is to fill several too.
const GROUP_ROWS: usize = if cfg!(test) { 256 } else { 1 << 17 };

/// An array in a file that has no name, and so goes with its process.
struct Spill<'a, const SIZE: usize> {
    dir: &'a Path,
    file: File,
}

impl<'a, const SIZE: usize> Spill<'a, SIZE> {
    fn new(dir: &'a Path) -> Result<Self> {
        Ok(Spill {
            dir,
            file: tempfile::tempfile_in(dir).writing(dir)?,
        })
    }

    fn write(&self, first: usize, items: &[[u8; SIZE]]) -> Result<()> {
        self.file
            .write_all_at(items.as_flattened(), (first * SIZE) as u64)
            .writing(self.dir)
    }

    fn read(&self, range: Range<usize>) -> Result<Vec<[u8; SIZE]>> {
        let mut items = vec![[0; SIZE]; range.len()];
        self.file
            .read_exact_at(items.as_flattened_mut(), (range.start * SIZE) as u64)
            .reading(self.dir)?;
        Ok(items)
    }
}

/// A value, its row within its group, and whether it is valid.
type Card = [u8; 12];

fn card(row: usize, value: Option<i64>) -> Card {
    let mut card = [0; 12];
    let tag = (row as u32) << 1 | u32::from(value.is_some());
    card[..8].copy_from_slice(&value.unwrap_or(0).to_ne_bytes());
    card[8..].copy_from_slice(&tag.to_ne_bytes());
    card
}

fn face([value @ .., a, b, c, d]: Card) -> (usize, Option<i64>) {
    let tag = u32::from_ne_bytes([a, b, c, d]);
    (
        tag as usize >> 1,
        (tag & 1 == 1).then_some(i64::from_ne_bytes(value)),
    )
}

pub(super) struct Transposition<'a> {
    job: &'a Job<'a>,
    sources: &'a [Source],
    rows: usize,
    /// Where each row of the sources goes.
    places: Spill<'a, 4>,
    /// One column's. Each row group's begin at its first row.
    cards: Spill<'a, 12>,
}

impl<'a> Transposition<'a> {
    /// Places the rows by a counting sort, which keeps each port's sweeps in order.
    pub fn new(job: &'a Job<'a>, sources: &'a [Source]) -> Result<Self> {
        let places = Spill::new(&job.scratch)?;
        let cards = Spill::new(&job.scratch)?;
        let mut index = KeyIndex::default();
        let mut counts = Vec::<u32>::new();
        let mut rows = 0;
        for selection in sources
            .iter()
            .flat_map(|source| source.select(0..=u64::MAX, None))
        {
            job.go_on()?;
            let selection = selection?;
            let mut keys = Vec::with_capacity(selection.rows.len());
            for &row in &selection.rows {
                let key = index.position(selection.key(row));
                counts.resize(index.keys.len(), 0);
                counts[key] += 1;
                keys.push((key as u32).to_ne_bytes());
            }
            places.write(rows, &keys)?;
            rows += keys.len();
        }
        let mut next = counts;
        let mut total = 0;
        for key in index.sorted() {
            total += std::mem::replace(&mut next[key], total);
        }
        let whole = Transposition {
            job,
            sources,
            rows,
            places,
            cards,
        };
        for range in whole.groups() {
            let mut items = whole.places.read(range.clone())?;
            for item in &mut items {
                let place = &mut next[u32::from_ne_bytes(*item) as usize];
                *item = place.to_ne_bytes();
                *place += 1;
            }
            whole.places.write(range.start, &items)?;
        }
        Ok(whole)
    }

    /// The rows of each row group that is to be written.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        (0..self.rows)
            .step_by(GROUP_ROWS)
            .map(|first| first..self.rows.min(first + GROUP_ROWS))
    }

    fn inputs(&self) -> impl Iterator<Item = (&Source, usize)> {
        self.sources
            .iter()
            .flat_map(|source| source.groups().map(move |group| (source, group)))
    }

    /// Hands over a column in port order, with the number of each row group.
    pub fn column(
        &self,
        name: &str,
        mut each: impl FnMut(usize, Int64Array) -> Result<()>,
    ) -> Result<()> {
        let only_values = self
            .inputs()
            .map(|(source, group)| source.only_value(group, name));
        if let Some(value) = only_values.reduce(|a, b| a.filter(|_| a == b)).flatten() {
            return self
                .groups()
                .zip(0..)
                .try_for_each(|(rows, at)| each(at, repeat(value, rows.len())));
        }
        for (at, (rows, count)) in self.groups().zip(self.deal(name)?).enumerate() {
            let mut values = vec![0; rows.len()];
            let mut valid = BooleanBufferBuilder::new(rows.len());
            valid.append_n(rows.len(), true);
            for card in self.cards.read(rows.start..rows.start + count)? {
                match face(card) {
                    (row, Some(value)) => values[row] = value,
                    (row, None) => valid.set_bit(row, false),
                }
            }
            each(
                at,
                Int64Array::new(values.into(), Some(valid.finish().into())),
            )?;
        }
        Ok(())
    }

    /// Returns how many cards each row group got. Most values are zeros, which need none.
    fn deal(&self, column: &str) -> Result<Vec<usize>> {
        let mut counts = vec![0; self.groups().len()];
        let mut rows = 0..0;
        for (source, group) in self.inputs() {
            self.job.go_on()?;
            rows = rows.end..rows.end + source.rows(group);
            let cells = source.cells(group, column)?;
            let needs_card = match &cells {
                Cells::Same(Some(0)) => continue,
                Cells::Same(_) => BooleanBuffer::new_set(rows.len()),
                Cells::Each(_, array) => {
                    let is_not_zero = BooleanArray::from_unary(array, |value| value != 0);
                    match is_not_zero.into_parts() {
                        (bits, Some(nulls)) => &bits | &!nulls.inner(),
                        (bits, None) => bits,
                    }
                }
            };
            let places = self.places.read(rows.clone())?;
            let mut hands = vec![Vec::new(); counts.len()];
            for row in needs_card.set_indices() {
                let place = u32::from_ne_bytes(places[row]) as usize;
                hands[place / GROUP_ROWS].push(card(place % GROUP_ROWS, cells.get(row)));
            }
            for ((rows, count), hand) in self.groups().zip(&mut counts).zip(hands) {
                self.cards.write(rows.start + *count, &hand)?;
                *count += hand.len();
            }
        }
        Ok(counts)
    }
}
