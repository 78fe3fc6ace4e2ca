//! `--clear-saturating` on InfiniBand: clearing the fields of PortCounters before they fill.

use mad_codec::pma::Block;
use mad_codec::{Counter, CounterSet};
use model::Restart;

use super::{Reader, What};
use crate::engine::SilenceRule;
use crate::sweep::Ask;
use crate::sweep::context::{SweepContext, may_fill};

impl Reader {
    /// The Set follows the reading at once, as what is counted between the two is lost.
    #[inline(never)]
    pub(super) fn clear_if_near_limit(&mut self, ask: Ask, context: &mut SweepContext<'_>) {
        let row = ask.row as usize;
        let just_cleared = self
            .just_cleared
            .remove(&context.plan.topology.keys()[row])
            .unwrap_or_default();
        let is_near = |&counter: &Counter| {
            let (Some(value), Some(at)) = (
                context.readings.get(row, counter),
                Block::Basic.position(counter),
            ) else {
                return false;
            };
            let before = if just_cleared.contains(counter) {
                Some(0)
            } else {
                context.last.get(row, counter)
            };
            may_fill(value, before, at.field.max())
        };
        let counters: CounterSet = context.readings.ports[row]
            .narrow
            .iter()
            .filter(is_near)
            .collect();
        if !counters.is_empty() {
            self.clearing.insert(ask.row, counters);
            context.submit(
                Ask {
                    what: What::Clear,
                    ..ask
                },
                SilenceRule::Tentative { attempts: 1 },
            );
        }
    }

    /// With `certain` false it is not known whether the clear happened, and so neither is the next delta.
    pub(super) fn cleared(&mut self, ask: Ask, certain: bool, context: &mut SweepContext<'_>) {
        let key = context.plan.topology.keys()[ask.row as usize];
        let counters = self.clearing.remove(&ask.row).unwrap_or_default();
        let unknown = if certain { CounterSet::NONE } else { counters };
        self.just_cleared.insert(key, counters);
        context.notes.clears.push(Restart {
            key,
            counters,
            unknown,
            unexpected: false,
        });
    }
}
