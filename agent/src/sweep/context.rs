//! The sweep that is under way: where replies are written, and what went wrong on the way.

use mad_codec::{Counter, CounterSet, pma};
use model::{Readings, Restart, Status};

use super::plan::Plan;
use super::{Ask, Token};
use crate::Nanos;
use crate::engine::{Engine, SilenceRule};

pub(super) const DATA: CounterSet = CounterSet::of(&[Counter::XmitBytes, Counter::RcvBytes]);

/// What a reader works on.
pub(super) struct SweepContext<'a> {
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

impl SweepContext<'_> {
    #[inline]
    pub fn submit(&mut self, ask: Ask, silence_rule: SilenceRule) {
        self.engine.submit(
            self.plan.devices[ask.device as usize].target,
            Token::Pma(ask),
            silence_rule,
        );
    }

    #[inline]
    pub fn provide(&mut self, counters: CounterSet) {
        if !(counters & !self.notes.provided).is_empty() {
            self.notes.provided |= counters;
            self.readings.provide(counters);
        }
    }

    /// Whether a data counter that holds `words` now can be the one that `row` read earlier in this sweep.
    /// If not, the LID has moved in between, or the counter was cleared.
    pub fn data_follows(&self, row: usize, counter: Counter, words: u64) -> bool {
        let Some(before) = self.readings.get(row, counter) else {
            return false;
        };
        let Some(gain) = words.checked_sub(before) else {
            return false;
        };
        let port = &self.plan.topology.ports()[row];
        // The earlier reply may have taken up to a timeout to arrive.
        let until_us = ((self.now + self.engine.limits().timeout) / 1000) as i64;
        let seconds = (until_us - self.readings.ports[row].at_us) as f64 / 1e6;
        let bytes = gain as f64 * f64::from(port.word_bytes);
        port.capacity()
            .is_none_or(|capacity| bytes <= capacity as f64 * seconds)
    }

    /// A device's rows that are to be read.
    pub fn is_wanted(&self, row: u32) -> bool {
        self.plan.blank[row as usize].status == Status::NoResponse
    }
}

/// Whether a counter that stops at `limit` should be cleared now, lest it fill before the next sweep.
/// `before` is what it held a sweep ago. The next interval is allowed twice the gain of the last.
pub(super) fn may_fill(value: u64, before: Option<u64>, limit: u64) -> bool {
    let gain = match before {
        Some(before) => value.checked_sub(before).unwrap_or(value),
        // The rate is not known yet, and a 32-bit counter can fill in seconds.
        None if limit == u64::from(u32::MAX) => limit / 4,
        None => 0,
    };
    value > limit / 8 * 7 || value.saturating_add(gain.saturating_mul(2)) >= limit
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
