//! Feeding devices to the engine, and deciding when to stop asking those that do not answer.

use super::{Halt, Link, Sweeper};
use crate::Nanos;
use crate::engine::{QueuePair, Tally};

impl Sweeper {
    /// The devices to ask in this sweep: those that answered last time, and those that were silent, the one
    /// that has waited longest first. A silent device behind a dead switch is not asked.
    pub(super) fn devices_to_ask(&self) -> (Vec<u32>, Vec<u32>) {
        let device = |index: u32| &self.plan.devices[index as usize];
        let (healthy, mut silent): (Vec<u32>, Vec<u32>) = self
            .plan
            .order
            .iter()
            .partition(|&&index| device(index).silent_sweeps == 0);
        silent.retain(|&index| self.discovery.is_reachable(device(index).end));
        silent.sort_by_key(|&index| device(index).asked_at);
        (healthy, silent)
    }

    /// Feeds the engine device by device, so that few requests wait and their rows stay in the cache. The
    /// `silent` ones come last, and only so many that they cost one timeout. Returns how many that were.
    pub(super) fn read_devices(
        &mut self,
        link: &mut Link<'_>,
        healthy: &[u32],
        silent: &[u32],
    ) -> Result<usize, Halt> {
        let mut begun = 0;
        let mut pinged = 0;
        let mut checkpoint = self.engine.tally(QueuePair::General);
        self.timeouts_at_last_reply = checkpoint.timed_out;
        self.engine.forget_answers(link.transport.now());
        loop {
            let tally = self.engine.tally(QueuePair::General);
            let many = 3 * self.engine.window().max(64) as u64;
            if tally.timed_out - checkpoint.timed_out >= many {
                if are_retries_futile(checkpoint, tally) {
                    self.engine.abandon_silent(QueuePair::General);
                    self.take_failures(link.transport.now());
                }
                checkpoint = tally;
            }
            // When nothing answers, the fault is near us, and asking on would take minutes.
            let hopeless =
                tally.timed_out - self.timeouts_at_last_reply >= many || !self.is_subnet_up();
            self.with_context(link.transport.now(), |reader, _, context| {
                while begun < healthy.len()
                    && !hopeless
                    && context.engine.wants_targets(QueuePair::General)
                {
                    reader.begin(healthy[begun], context);
                    begun += 1;
                }
                if begun == healthy.len() && !hopeless && pinged < silent.len() {
                    let is_back = |&&device: &&u32| context.notes.alive[device as usize];
                    let returned = silent[..pinged].iter().filter(is_back).count();
                    let allowed = silent
                        .len()
                        .min(context.engine.qp1_window().div_ceil(2) + 2 * returned);
                    for &device in &silent[pinged..allowed] {
                        reader.ping(device, context);
                    }
                    pinged = allowed;
                }
            });
            if self.unfinished_requests() == 0 {
                return Ok(pinged);
            }
            self.exchange(link, Nanos::MAX)?;
        }
    }
}

/// Whether the requests between two tallies went mostly to dead devices. Under loss, most retries succeed.
fn are_retries_futile(before: Tally, after: Tally) -> bool {
    let timed_out = after.timed_out - before.timed_out;
    let sent = after.sent - before.sent;
    4 * timed_out >= 3 * sent
}
