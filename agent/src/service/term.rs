//! An agent's time as the one that sweeps.

use std::sync::Arc;
use std::time::Duration;

use analyzers::Ledger;

use super::outputs::Outputs;
use super::port::Port;
use super::{Config, Error, Report};
use crate::{Nanos, SECOND};

const ROUND_TRIP_QUANTILES: [f64; 3] = [0.5, 0.99, 1.0];

pub(super) struct Term {
    first_sweep: u64,
    epoch: u64,
    /// A primary's last readings, from which the first sweep takes its differences.
    pub inherited: Option<Box<Ledger>>,
}

impl Term {
    /// Lets this agent's own standbys know.
    pub fn begin(config: &Config, outputs: &Outputs<'_>, first_sweep: u64, epoch: u64) -> Term {
        let interval = Duration::from_nanos(config.sweep.interval);
        outputs.replica().inspect(|replica| replica.lead(epoch, first_sweep, interval));
        Term { first_sweep, epoch, inherited: None }
    }

    /// Until the count is reached or the agent is stopped.
    pub fn sweep(
        self,
        config: &Config,
        port: &mut Port<'_>,
        outputs: &mut Outputs<'_>,
        report: &mut Report,
    ) -> Result<(), Error> {
        let (interval, mut due): (Nanos, Nanos) = (config.sweep.interval, 0);
        self.inherited.into_iter().for_each(|ledger| port.sweeper.resume(*ledger));
        while config.count.is_none_or(|count| report.sweeps < count) {
            let Some(now) = port.idle(due)? else { break };
            outputs.check()?;
            if !port.is_linked() {
                due = now + SECOND / 2;
                continue;
            }
            // After an overrun the rhythm starts anew, instead of catching up in a burst.
            due = if now < due + interval / 10 { due } else { now } + interval;
            let Some(mut image) = port.sweep(self.first_sweep + report.sweeps, outputs.replica())? else {
                break;
            };
            image.info.epoch = self.epoch;
            let image = Arc::new(image);
            outputs.metrics().round_trips(&port.sweeper.take_round_trips(&ROUND_TRIP_QUANTILES));
            outputs.offer(&image);
            report.add(image);
        }
        Ok(())
    }
}
