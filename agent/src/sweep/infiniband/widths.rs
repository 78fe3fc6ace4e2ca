//! Error counters that exist in two widths.
//!
//! The 64-bit counters of PortCountersExtended need not mirror those of PortCounters: a ConnectX-7 counts
//! symbol errors and link-downs in the narrow ones alone. Either width may also be cleared without the
//! other. So both are read, and each counter is taken from one of them: the wide one, unless the narrow
//! one shows errors that it does not. The two are never added or mixed, since an error between the two
//! replies would then count twice. Where the choice changes, a ledger goes on from what the other width
//! held at its last reading.

use mad_codec::pma::{self, Block};
use mad_codec::{Counter, CounterSet};
use model::{Pair, Readings, Widths};

use super::What;
use crate::engine::SilenceRule;
use crate::sweep::Ask;
use crate::sweep::context::SweepContext;
use crate::sweep::plan::Run;

/// For a switch whose turn it is not: asks for the narrow counters only of the ports whose widths are not
/// known to agree.
#[inline]
pub(super) fn compare_where_needed(device: u32, context: &mut SweepContext<'_>) {
    let plan = context.plan;
    for &Run { row, more, .. } in plan.runs(&plan.devices[device as usize]) {
        for row in row..=row + u32::from(more) {
            let last = &context.last.ports[row as usize];
            if matches!(last.widths, Widths::Both | Widths::Agreed) && last.narrow.is_empty() {
                context.readings.ports[row as usize].widths = Widths::Agreed;
            } else {
                let port = plan.ends[row as usize].port;
                context.submit(
                    Ask {
                        device,
                        row,
                        port,
                        what: What::Read(Block::Basic),
                    },
                    SilenceRule::Normal,
                );
            }
        }
    }
}

/// Takes either reply of a port whose widths are compared, in which the counters `errors` are above zero.
/// Until [`choose`], the row's `narrow` only says which counters were above zero in either reply, and its
/// pairs hold only the narrow values.
#[inline]
pub(super) fn note(
    block: Block,
    data: &pma::Data,
    errors: CounterSet,
    row: usize,
    readings: &mut Readings,
) {
    readings.ports[row].narrow |= errors;
    if block == Block::Basic {
        readings.ports[row].widths = Widths::Both;
        if !errors.is_empty() {
            note_narrow_errors(data, errors, row, readings);
        }
    }
}

#[inline(never)]
fn note_narrow_errors(data: &pma::Data, errors: CounterSet, row: usize, readings: &mut Readings) {
    let mut values = [0; Counter::COUNT];
    Block::Basic.decode(data, errors, &mut values);
    for counter in errors.iter() {
        readings.pairs.insert(
            (row, counter),
            Pair {
                narrow: values[counter.index()],
                ..Pair::default()
            },
        );
    }
}

/// Once both replies are in, takes each counter from one width. Says whether any narrow one is ahead.
#[inline]
pub(super) fn choose(paired: CounterSet, row: usize, context: &mut SweepContext<'_>) -> bool {
    // A counter that is zero in both widths stays with the width that it had.
    let counters = paired & (context.readings.ports[row].narrow | context.last.ports[row].narrow);
    !counters.is_empty() && choose_each(counters, row, context.readings, context.last)
}

#[inline(never)]
fn choose_each(counters: CounterSet, row: usize, readings: &mut Readings, last: &Readings) -> bool {
    readings.ports[row].narrow = CounterSet::NONE;
    let mut narrow_is_ahead = false;
    for counter in counters.iter() {
        let Some(limit) = Block::Basic.position(counter).map(|at| at.field.max()) else {
            continue;
        };
        let narrow = readings
            .pairs
            .remove(&(row, counter))
            .map_or(0, |pair| pair.narrow);
        let wide = readings.columns[counter.index()][row];
        let before = last.pair(row, counter);
        let now = Pair {
            narrow,
            wide,
            wide_moved: before.is_some_and(|before| before.wide != wide),
        };
        if narrow != wide.min(limit) {
            readings.pairs.insert((row, counter), now);
        }
        let was = match (
            last.get(row, counter),
            last.ports[row].narrow.contains(counter),
        ) {
            (Some(_), false) => Some(Block::Extended),
            (Some(_), true) if last.ports[row].widths != Widths::One => Some(Block::Basic),
            _ => None,
        };
        let is_narrow = takes_narrow(now, before, was, limit);
        if is_narrow {
            // The ledger needs the wide value also where the narrow one has stopped short of it.
            readings.pairs.insert((row, counter), now);
            readings.columns[counter.index()][row] = narrow;
            let reading = &mut readings.ports[row];
            reading.narrow.insert(counter);
            reading.saturated = reading.saturated & !CounterSet::of(&[counter]);
            if narrow == limit {
                reading.saturated.insert(counter);
            }
        }
        narrow_is_ahead |= narrow > wide || is_narrow && narrow > 0;
    }
    narrow_is_ahead
}

/// Which width counts. `was` is the one that did at the last reading, and `limit` the narrow one's.
fn takes_narrow(now: Pair, before: Option<Pair>, was: Option<Block>, limit: u64) -> bool {
    let was_narrow = was == Some(Block::Basic);
    if now.wide == 0 {
        return now.narrow > 0 || was_narrow;
    }
    if now.wide == u64::MAX {
        return true;
    }
    let Some(before) = before else {
        return was_narrow || was.is_none() && now.narrow > now.wide;
    };
    let gain = |now: u64, before: u64| now.checked_sub(before).unwrap_or(now);
    let narrow_gain = gain(now.narrow, before.narrow);
    let wide_gain = gain(now.wide, before.wide);
    if was_narrow {
        let narrow_failed = now.narrow == limit || now.narrow < before.narrow;
        // A wide counter that only draws level was late with errors that have been counted.
        let wide_is_better = if now.narrow == now.wide {
            wide_gain == narrow_gain
        } else {
            // Widths that take turns in the lead differ only in when they were read, and a change
            // would count the lead twice or not at all.
            wide_gain > narrow_gain && (before.narrow == before.wide || narrow_gain == 0)
        };
        return !(wide_is_better || now.wide_moved && narrow_failed);
    }
    // An error between the last two replies shows in the narrow counter a sweep after the wide one.
    let was_settled = before.narrow == before.wide || !before.wide_moved && !now.wide_moved;
    was_settled && now.narrow >= before.narrow && narrow_gain > wide_gain
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use model::{Clock, Ledger, Node, Port, Reading, Status, Topology};

    use super::*;

    const COUNTER: Counter = Counter::SymbolErrors;

    /// The deltas of a counter whose narrow and wide fields read so, one pair in each sweep.
    fn deltas(fields: &[(u64, u64)]) -> Vec<Option<i64>> {
        let topology = Arc::new(Topology::new(vec![Node::default()], vec![Port::default()]).0);
        let mut ledger = Ledger::default();
        ledger.align(&topology, Clock::default());
        let known = CounterSet::of(&[COUNTER]);
        let mut deltas = Vec::new();
        for (at_us, &(narrow, wide)) in (1..).zip(fields) {
            let mut now = Readings::new(1, Clock::default());
            now.ports[0] = Reading {
                at_us,
                known,
                status: Status::Ok,
                widths: Widths::Both,
                ..Reading::default()
            };
            now.columns[COUNTER.index()] = vec![wide];
            now.pairs.insert(
                (0, COUNTER),
                Pair {
                    narrow,
                    ..Pair::default()
                },
            );
            choose_each(known, 0, &mut now, ledger.last());
            deltas.push(ledger.advance(&topology, &now).0.delta(0, COUNTER));
        }
        deltas.split_off(1)
    }

    #[test]
    fn each_error_counts_once_whichever_width_has_it() {
        const FULL: u64 = 0xffff;
        type Case = (&'static str, &'static [(u64, u64)], &'static [i64]);
        let cases: [Case; 14] = [
            (
                "only narrow",
                &[(0, 0), (3, 0), (141, 0), (141, 0)],
                &[3, 138, 0],
            ),
            ("a lifetime count", &[(141, 0), (142, 0)], &[1]),
            ("only wide", &[(0, 0), (0, 3), (0, 5)], &[3, 2]),
            ("both", &[(0, 0), (3, 3), (9, 9)], &[3, 6]),
            (
                "an error between the replies",
                &[(5, 5), (5, 6), (6, 6), (6, 6)],
                &[1, 0, 0],
            ),
            (
                "the widths take turns in the lead",
                &[(5, 5), (10, 9), (19, 20), (29, 31), (40, 40)],
                &[5, 9, 10, 11],
            ),
            (
                "a late wide counter",
                &[(0, 0), (1, 0), (1, 1), (1, 1), (2, 2)],
                &[1, 0, 0, 1],
            ),
            (
                "narrow fills",
                &[(65_000, 65_000), (FULL, 70_000), (FULL, 70_001)],
                &[5000, 1],
            ),
            (
                "narrow is ahead and fills",
                &[(65_000, 10), (65_100, 110), (FULL, 5110)],
                &[100, 5000],
            ),
            (
                "narrow is cleared",
                &[(500, 500), (2, 503), (4, 505)],
                &[3, 2],
            ),
            (
                "wide is cleared",
                &[(500, 500), (503, 0), (505, 2), (509, 6)],
                &[3, 2, 4],
            ),
            (
                "wide is cleared and counts on",
                &[(500, 500), (505, 3), (506, 4)],
                &[5, 1],
            ),
            ("wide stands still", &[(7, 7), (9, 7), (12, 7)], &[2, 3]),
            (
                "wide stands still far ahead",
                &[(3, u64::MAX - 40), (5, u64::MAX - 40), (6, u64::MAX - 40)],
                &[2, 1],
            ),
        ];
        for (name, fields, expected) in cases {
            assert_eq!(
                deltas(fields),
                expected.iter().copied().map(Some).collect::<Vec<_>>(),
                "{name}"
            );
        }
    }

    #[test]
    fn a_full_narrow_counter_beside_a_wide_zero_is_unknown() {
        assert_eq!(
            deltas(&[(65_530, 0), (0xffff, 0), (0xffff, 0), (4, 0)]),
            [Some(5), None, Some(4)]
        );
    }
}
