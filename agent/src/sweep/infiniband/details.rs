//! A switch's discard details. They are part of XmitDiscards, so they are read again only where that has
//! moved.
//!
//! They come after the port's data counters, which therefore cannot show that the LID moved in between.
//! So details that have changed count only once the data counters have been read again, and follow.

use std::ops::Range;

use mad_codec::pma::{self, Block};
use mad_codec::{Counter, CounterSet};
use model::{Reading, Readings, Status};

use super::{Reader, What};
use crate::engine::SilenceRule;
use crate::sweep::Ask;
use crate::sweep::context::{DATA, SweepContext};

const DETAILS: CounterSet = CounterSet::span(
    Counter::SwitchLifetimeDiscards,
    Counter::HeadOfQueueDiscards,
);

impl Reader {
    #[inline(never)]
    pub(super) fn details_read(
        &mut self,
        ask: Ask,
        data: &pma::Data,
        context: &mut SweepContext<'_>,
    ) {
        let row = ask.row as usize;
        let mut values = [0; Counter::COUNT];
        Block::DiscardDetails.decode(data, DETAILS, &mut values);
        for counter in DETAILS.iter() {
            context.readings.columns[counter.index()][row] = values[counter.index()];
        }
        let never_discarded = context.readings.get(row, Counter::XmitDiscards) == Some(0);
        let is_unchanged = |counter: Counter| {
            context
                .last
                .get(row, counter)
                .or(never_discarded.then_some(0))
                == Some(values[counter.index()])
        };
        if DETAILS.iter().all(is_unchanged) {
            return accept(context.readings, row);
        }
        let has_wide_data = self.abilities[ask.device as usize]
            .wide
            .contains(Counter::XmitBytes);
        let block = if has_wide_data {
            Block::Extended
        } else {
            Block::Basic
        };
        context.submit(
            Ask {
                what: What::Recheck(block),
                ..ask
            },
            SilenceRule::Normal,
        );
    }

    pub(super) fn recheck_details(
        &mut self,
        ask: Ask,
        block: Block,
        data: &pma::Data,
        context: &mut SweepContext<'_>,
    ) {
        let row = ask.row as usize;
        let mut values = [0; Counter::COUNT];
        block.decode(data, DATA, &mut values);
        if DATA
            .iter()
            .all(|counter| context.data_follows(row, counter, values[counter.index()]))
        {
            accept(context.readings, row);
        } else {
            self.abilities[ask.device as usize].details_owed = true;
        }
    }

    /// Asks for the details that cannot be carried over from the last reading.
    pub fn read_details(&mut self, context: &mut SweepContext<'_>) {
        if !self.models.iter().any(|model| model.details.proven) {
            return;
        }
        context.provide(DETAILS);
        let plan = context.plan;
        let last = context.last;
        let now = context.now;
        for counter in DETAILS
            .iter()
            .filter(|counter| !last.columns[counter.index()].is_empty())
        {
            context.readings.columns[counter.index()]
                .copy_from_slice(&last.columns[counter.index()]);
        }
        let mut moved = Vec::new();
        for (device, abilities) in (0..).zip(&mut self.abilities) {
            let offered = abilities
                .model
                .is_some_and(|model| self.models[model as usize].details.proven);
            if !(offered
                && abilities.details.wants_probe(now)
                && context.notes.alive[device as usize])
            {
                continue;
            }
            let rows = &plan.devices[device as usize].rows;
            let rows = rows.start as usize..rows.end as usize;
            if !std::mem::take(&mut abilities.details_owed)
                && carry_details(context.readings, last, rows.clone())
            {
                continue;
            }
            let lacks = |reading: &Reading| {
                reading.status == Status::Ok && reading.known & DETAILS != DETAILS
            };
            moved.extend(
                rows.filter(|&row| lacks(&context.readings.ports[row]))
                    .map(|row| (device, row as u32)),
            );
        }
        for (device, row) in moved {
            if let port @ 1.. = plan.ends[row as usize].port {
                context.submit(
                    Ask {
                        device,
                        row,
                        port,
                        what: What::Read(Block::DiscardDetails),
                    },
                    SilenceRule::Normal,
                );
            }
        }
    }
}

/// Makes the details that stand in a row's columns part of its reading.
fn accept(readings: &mut Readings, row: usize) {
    for counter in DETAILS.iter() {
        readings.ports[row].known.insert(counter);
        if readings.columns[counter.index()][row] == u64::from(u16::MAX) {
            readings.ports[row].saturated.insert(counter);
        }
    }
}

/// Lets the last details stand in the `rows` whose XmitDiscards has not moved, and says whether that is all.
fn carry_details(now: &mut Readings, last: &Readings, rows: Range<usize>) -> bool {
    const DISCARDS: CounterSet = CounterSet::of(&[Counter::XmitDiscards]);
    fn column(readings: &Readings, counter: Counter, rows: Range<usize>) -> &[u64] {
        readings.columns[counter.index()]
            .get(rows)
            .unwrap_or_default()
    }
    let [discards, lifetime, head] = [
        Counter::XmitDiscards,
        Counter::SwitchLifetimeDiscards,
        Counter::HeadOfQueueDiscards,
    ]
    .map(|counter| column(last, counter, rows.clone()));
    let values = now.columns[Counter::XmitDiscards.index()]
        .get(rows.clone())
        .unwrap_or_default();
    let readings = now.ports[rows.clone()]
        .iter_mut()
        .zip(&last.ports[rows.clone()]);
    let mut carried = 0;
    for (((reading, before), (value, discards)), (&lifetime, &head)) in readings
        .zip(values.iter().zip(discards))
        .zip(lifetime.iter().zip(head))
    {
        let comparable = !(reading.known & !reading.saturated & DISCARDS).is_empty();
        if value == discards
            && comparable
            && before.known & (DETAILS | DISCARDS) == DETAILS | DISCARDS
        {
            reading.known |= DETAILS;
            carried += 1;
            for (counter, value) in [
                (Counter::SwitchLifetimeDiscards, lifetime),
                (Counter::HeadOfQueueDiscards, head),
            ] {
                if value == u64::from(u16::MAX) {
                    std::hint::cold_path();
                    reading.saturated.insert(counter);
                }
            }
        }
    }
    carried == rows.len()
}
