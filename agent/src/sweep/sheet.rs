//! The sweep that is under way: where replies are written, and what went wrong on the way.

use analyzers::{Readings, Restart, Status};
use mad_codec::{Counter, CounterSet, pma};

use super::plan::Plan;
use super::{Ask, Token};
use crate::Nanos;
use crate::engine::{Engine, Manner};

/// What a reader works on.
pub(super) struct Sheet<'a> {
    pub plan: &'a Plan,
    pub engine: &'a mut Engine<Token>,
    pub readings: &'a mut Readings,
    /// Each row's last good reading.
    pub last: &'a Readings,
    pub notes: &'a mut Notes,
    pub now: Nanos,
}

#[derive(Default)]
pub(super) struct Notes {
    /// By device: whether it has sent anything, a refusal too.
    pub alive: Vec<bool>,
    /// The devices for which a request went unanswered, some of them more than once.
    pub troubled: Vec<u32>,
    /// The counters that we cleared after reading them.
    pub clears: Vec<Restart>,
    /// The counters for which there are columns.
    pub provided: CounterSet,
}

impl Sheet<'_> {
    #[inline]
    pub fn submit(&mut self, ask: Ask, manner: Manner) {
        self.engine.submit(self.plan.devices[ask.device as usize].target, Token::Pma(ask), manner);
    }

    #[inline]
    pub fn provide(&mut self, counters: CounterSet) {
        if !(counters & !self.notes.provided).is_empty() {
            self.notes.provided |= counters;
            self.readings.provide(counters);
        }
    }

    /// A device's rows that are to be read.
    pub fn is_wanted(&self, row: u32) -> bool {
        self.plan.blank[row as usize].status == Status::NoResponse
    }
}

pub(super) type Columns = [Vec<u64>; Counter::COUNT];

/// Writes a reply's counters into one row of the columns.
pub(super) struct Row<'a> {
    pub columns: &'a mut Columns,
    pub row: usize,
    pub saturated: CounterSet,
}

impl pma::Sink for Row<'_> {
    #[inline(always)]
    fn put(&mut self, counter: Counter, value: u64, saturated: bool) {
        self.columns[counter.index()][self.row] = value;
        if saturated {
            std::hint::cold_path();
            self.saturated.insert(counter);
        }
    }
}
