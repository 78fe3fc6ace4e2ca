//! The user's running totals: each port's deltas, added up since they were last cleared.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrowPrimitiveType, AsArray, PrimitiveArray, RecordBatch};
use arrow::datatypes::{Int64Type, UInt8Type, UInt64Type};
use mad_codec::{Counter, CounterSet, Guid};

use crate::query::{Counts, Flags};
use model::table::Table;
use model::values::for_each_gain;
use model::{Baseline, BaselineNotes, Ledger, LiveImage, PortKey, Readings, Samples, Topology};

/// Small enough that saving costs no memory to speak of.
const BATCH_ROWS: usize = 8192;

/// Follows the images with a ledger of its own, so that one that it misses is in the next.
#[derive(Debug, Default)]
pub struct Totals {
    ledger: Ledger,
    /// Where each port's sums are. It keeps its slot when it leaves the fabric.
    slots: HashMap<PortKey, u32>,
    topology: Arc<Topology>,
    slot_of_row: Vec<u32>,
    /// By lane; `None` is the whole port.
    sums: BTreeMap<Option<u8>, Sums>,
    /// That of the last image. It changes with each failover.
    epoch: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Notes {
    known: CounterSet,
    cleared: CounterSet,
    saturated: CounterSet,
    /// Those of `cleared` that nothing explained.
    unexpected: CounterSet,
    /// Those that have not been cleared since a failover.
    incomplete: CounterSet,
    interval_us: i64,
}

#[derive(Debug, Default)]
struct Sums {
    notes: Vec<Notes>,
    /// A column reaches only as far as its last slot that has counted anything.
    columns: BTreeMap<Counter, Vec<i64>>,
}

impl Sums {
    fn get(&self, slot: usize, counter: Counter) -> i64 {
        self.columns
            .get(&counter)
            .and_then(|column| column.get(slot))
            .copied()
            .unwrap_or(0)
    }

    fn add(&mut self, slots: &[u32], slot_count: usize, samples: &Samples, readings: &Readings) {
        self.notes.resize(slot_count, Notes::default());
        for (row, &slot) in slots.iter().enumerate() {
            let notes = &mut self.notes[slot as usize];
            let cleared = CounterSet(samples.cleared.value(row) as u64);
            notes.known |= readings.ports[row].known;
            notes.cleared |= cleared;
            notes.saturated |= readings.ports[row].saturated;
            notes.unexpected |= if samples.unexpected_clear.value(row) {
                cleared
            } else {
                CounterSet::NONE
            };
            notes.interval_us = notes
                .interval_us
                .saturating_add(samples.interval_us.value(row));
        }
        for counter in Counter::ALL {
            let column = self.columns.entry(counter).or_default();
            for_each_gain(samples.column(counter), |row, delta| {
                let slot = slots[row] as usize;
                if slot >= column.len() {
                    column.resize(slot_count, 0);
                }
                column[slot] = column[slot].saturating_add(delta);
            });
        }
    }

    fn clear(&mut self, slot: usize, counters: CounterSet) {
        let Some(notes) = self.notes.get_mut(slot) else {
            return;
        };
        for flags in [
            &mut notes.cleared,
            &mut notes.saturated,
            &mut notes.unexpected,
            &mut notes.incomplete,
        ] {
            *flags = *flags & !counters;
        }
        if (notes.known & !counters).is_empty() {
            notes.interval_us = 0;
        }
        let columns = self
            .columns
            .iter_mut()
            .filter(|(counter, _)| counters.contains(**counter));
        for sum in columns.filter_map(|(_, column)| column.get_mut(slot)) {
            *sum = 0;
        }
    }
}

impl Totals {
    fn slot(&mut self, key: PortKey) -> u32 {
        let next = self.slots.len() as u32;
        *self.slots.entry(key).or_insert(next)
    }

    /// Adds what a live image's readings gained. From now on, rows are that image's.
    pub fn add(&mut self, image: &LiveImage) {
        if !Arc::ptr_eq(&self.topology, &image.topology) {
            self.topology = Arc::clone(&image.topology);
            self.slot_of_row = image
                .topology
                .keys()
                .iter()
                .map(|&key| self.slot(key))
                .collect();
        }
        let samples = self.ledger.follow(image).into_image().samples;
        let lanes = samples
            .vls
            .iter()
            .zip(&image.readings.vls)
            .map(|((vl, gains), (_, now))| (Some(*vl), gains, now));
        for (vl, gains, now) in [(None, &samples, &*image.readings)]
            .into_iter()
            .chain(lanes)
        {
            self.sums
                .entry(vl)
                .or_default()
                .add(&self.slot_of_row, self.slots.len(), gains, now);
        }
        // Totals are each agent's own. These lack what the other counted before this one followed it, and
        // know nothing of the clears that were sent there.
        if self.epoch != image.info.epoch {
            self.epoch = image.info.epoch;
            for notes in self.sums.values_mut().flat_map(|sums| &mut sums.notes) {
                notes.incomplete = CounterSet::ALL;
            }
        }
    }

    pub(crate) fn clear(&mut self, vl: Option<u8>, row: usize, counters: CounterSet) {
        if let Some((sums, &slot)) = self.sums.get_mut(&vl).zip(self.slot_of_row.get(row)) {
            sums.clear(slot as usize, counters);
        }
    }

    /// Clears the ports that are not in the fabric now.
    pub(crate) fn clear_absent(&mut self, counters: CounterSet) {
        let mut present = vec![false; self.slots.len()];
        for &slot in &self.slot_of_row {
            present[slot as usize] = true;
        }
        if let Some(sums) = self.sums.get_mut(&None) {
            for slot in (0..present.len()).filter(|&slot| !present[slot]) {
                sums.clear(slot, counters);
            }
        }
    }

    fn of(&self, vl: Option<u8>, slot: u32) -> Option<(&Sums, Notes)> {
        let sums = self.sums.get(&vl)?;
        Some((sums, *sums.notes.get(slot as usize)?))
    }

    /// The sums and the readings that they reach to, for [`Totals::restore`]. All have one schema.
    pub fn batches(&self) -> impl Iterator<Item = RecordBatch> {
        let notes = self.sums.values().flat_map(|sums| &sums.notes);
        let known = notes.fold(CounterSet::NONE, |any, notes| any | notes.known);
        let mut rows = self.ledger.baselines().filter_map(|baseline| {
            let slot = *self.slots.get(&baseline.key)?;
            let (sums, notes) = self.of(baseline.vl, slot)?;
            Some((baseline, notes, sums, slot as usize))
        });
        std::iter::from_fn(move || {
            let rows: Vec<_> = rows.by_ref().take(BATCH_ROWS).collect();
            let mut table = Table::new(&rows);
            table
                .column("guid", |(last, ..)| last.key.guid.0)
                .column("port", |(last, ..)| last.key.port)
                .column("vl", |(last, ..)| last.vl)
                .column("at_us", |(last, ..)| last.at_us)
                .column("known", |(last, ..)| last.known.0)
                .column("narrow", |(last, ..)| last.narrow.0 | last.notes.bits())
                .column("cleared", |(_, notes, ..)| notes.cleared.0)
                .column("saturated", |(_, notes, ..)| notes.saturated.0)
                .column("unexpected", |(_, notes, ..)| notes.unexpected.0)
                .column("incomplete", |(_, notes, ..)| notes.incomplete.0)
                .column("epoch", |_| self.epoch)
                .column("interval_us", |(_, notes, ..)| notes.interval_us);
            for counter in known.iter() {
                table
                    .column(format!("last_{}", counter.name()), |(last, ..)| {
                        last.values[counter.index()]
                    })
                    .column(counter.name(), |(.., sums, slot)| sums.get(*slot, counter));
            }
            (!rows.is_empty()).then(|| table.finish())
        })
    }

    /// Goes on from saved totals. What the counters gained meanwhile is added with the next image.
    pub fn restore(
        batches: impl Iterator<Item = Result<RecordBatch, String>>,
    ) -> Result<Totals, String> {
        let mut totals = Totals::default();
        let mut baselines = Vec::new();
        for batch in batches {
            totals.read(&batch?, &mut baselines)?;
        }
        Ok(Totals {
            ledger: Ledger::resume(baselines),
            ..totals
        })
    }

    fn read(&mut self, batch: &RecordBatch, baselines: &mut Vec<Baseline>) -> Result<(), String> {
        let bits = |name: &str| column::<UInt64Type>(batch, name);
        let wholes = |name: &str| column::<Int64Type>(batch, name);
        let guids = bits("guid")?;
        let ports = column::<UInt8Type>(batch, "port")?;
        let vls = column::<UInt8Type>(batch, "vl")?;
        let times = wholes("at_us")?;
        let intervals = wholes("interval_us")?;
        let sets = [
            bits("known")?,
            bits("narrow")?,
            bits("cleared")?,
            bits("saturated")?,
            bits("unexpected")?,
        ];
        let saved = |counter: Counter| {
            Some((
                counter,
                bits(&format!("last_{}", counter.name())).ok()?,
                wholes(counter.name()).ok()?,
            ))
        };
        let saved: Vec<_> = Counter::ALL.into_iter().filter_map(saved).collect();
        let readable: CounterSet = saved.iter().map(|&(counter, ..)| counter).collect();
        // Files from before these two columns existed lack them.
        let epochs = bits("epoch").ok();
        let incompletes = bits("incomplete").ok();
        for row in 0..batch.num_rows() {
            self.epoch = epochs.map_or(0, |epochs| epochs.value(row));
            let incomplete = CounterSet(incompletes.map_or(0, |sets| sets.value(row))) & readable;
            let key = PortKey {
                guid: Guid(guids.value(row)),
                port: ports.value(row),
            };
            let vl = vls.is_valid(row).then(|| vls.value(row));
            let slot = self.slot(key) as usize;
            let [known, narrow, cleared, saturated, unexpected] =
                sets.map(|set| CounterSet(set.value(row)) & readable);
            let sums = self.sums.entry(vl).or_default();
            sums.notes.resize(self.slots.len(), Notes::default());
            sums.notes[slot] = Notes {
                known,
                cleared,
                saturated,
                unexpected,
                incomplete,
                interval_us: intervals.value(row),
            };
            let mut values = [0; Counter::COUNT];
            for &(counter, last, total) in &saved {
                values[counter.index()] = last.value(row);
                if total.value(row) > 0 {
                    let column = sums.columns.entry(counter).or_default();
                    column.resize(self.slots.len(), 0);
                    column[slot] = total.value(row);
                }
            }
            let notes = BaselineNotes::from_bits(sets[1].value(row));
            baselines.push(Baseline {
                key,
                vl,
                at_us: times.value(row),
                known,
                narrow,
                notes,
                values,
            });
        }
        Ok(())
    }
}

fn column<'b, T: ArrowPrimitiveType>(
    batch: &'b RecordBatch,
    name: &str,
) -> Result<&'b PrimitiveArray<T>, String> {
    let column = batch
        .column_by_name(name)
        .and_then(|column| column.as_primitive_opt());
    column.ok_or_else(|| format!("it lacks the column {name}"))
}

impl Counts for Totals {
    fn count(&self, vl: Option<u8>, row: usize, counter: Counter) -> Option<u64> {
        let slot = *self.slot_of_row.get(row)?;
        let (sums, notes) = self.of(vl, slot)?;
        notes
            .known
            .contains(counter)
            .then(|| sums.get(slot as usize, counter) as u64)
    }

    fn flags(&self, vl: Option<u8>, row: usize) -> Option<Flags> {
        let (_, notes) = self.of(vl, *self.slot_of_row.get(row)?)?;
        Some(Flags {
            interval_us: (!notes.known.is_empty()).then_some(notes.interval_us),
            cleared: notes.cleared,
            saturated: notes.saturated,
            unexpected_clear: !notes.unexpected.is_empty(),
            incomplete: notes.incomplete & notes.known,
        })
    }
}
