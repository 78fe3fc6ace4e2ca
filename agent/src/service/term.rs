//! An agent's time as the one that sweeps.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;

use model::{Ledger, Topology};

use super::outputs::Outputs;
use super::port::Port;
use super::{Config, Error, Report};
use crate::standby::{PeerWatch, Verdict};
use crate::{Nanos, SECOND};

const ROUND_TRIP_QUANTILES: [f64; 3] = [0.5, 0.99, 1.0];

/// How often the sweep's thread looks for another sweeper while it waits for the next sweep.
const RIVAL_CHECK: Nanos = SECOND / 4;

pub(crate) enum End {
    /// The count is reached, or the agent is stopped.
    Done,
    /// The agent that `--standby-of` names sweeps under this epoch, and this one is to follow it.
    Superseded { epoch: u64 },
}

pub(crate) struct Term {
    first_sweep: u64,
    pub epoch: u64,
    /// A primary's last readings, from which the first sweep takes its differences.
    pub inherited: Option<Box<Ledger>>,
    /// A primary's last topology, whose down links and silent nodes are kept.
    pub inherited_topology: Option<Arc<Topology>>,
}

impl Term {
    /// Lets this agent's own standbys know.
    pub fn begin(config: &Config, outputs: &Outputs<'_>, first_sweep: u64, epoch: u64) -> Term {
        let interval = Duration::from_nanos(config.sweep.interval);
        if let Some(replica) = outputs.replica() {
            replica.lead(epoch, first_sweep, interval, config.standby_of.is_some());
        }
        Term {
            first_sweep,
            epoch,
            inherited: None,
            inherited_topology: None,
        }
    }

    pub fn sweep(
        mut self,
        config: &Config,
        port: &mut Port<'_>,
        outputs: &mut Outputs<'_>,
        report: &mut Report,
        watch: Option<PeerWatch>,
    ) -> Result<End, Error> {
        let (interval, mut due): (Nanos, Nanos) = (config.sweep.interval, 0);
        if let Some(ledger) = self.inherited.take() {
            if let Some(topology) = self.inherited_topology.take() {
                let down_since = store::down_since(&topology, &ledger);
                port.sweeper.remember(topology, down_since);
            }
            port.sweeper.resume(*ledger);
        }
        let mut next_sweep = self.first_sweep;
        let mut next_check: Nanos = 0;
        let mut rival = None;
        outputs.metrics().has_rival(false);
        while config.count.is_none_or(|count| report.sweeps < count) {
            let Some(now) = port.idle(due.min(next_check))? else {
                break;
            };
            next_check = now + RIVAL_CHECK;
            outputs.check()?;
            let seen = match watch.as_ref().map(PeerWatch::verdict).transpose()? {
                Some(Verdict::StandDown { epoch }) => return Ok(End::Superseded { epoch }),
                Some(Verdict::Rival { epoch }) => Some(epoch),
                Some(Verdict::Alone) | None => {
                    outputs.replica().and_then(|replica| replica.rival_epoch())
                }
            };
            if seen != rival {
                rival = seen;
                outputs.metrics().has_rival(rival.is_some());
                log_rival(self.epoch, rival);
            }
            if now < due {
                continue;
            }
            if !port.is_linked() {
                due = now + SECOND / 2;
                continue;
            }
            // After an overrun the rhythm starts anew, instead of catching up in a burst.
            due = if now < due + interval / 10 { due } else { now } + interval;
            let Some(mut sweep) = port.sweep(next_sweep, outputs.replica())? else {
                break;
            };
            next_sweep += 1;
            sweep.raw.info.epoch = self.epoch;
            let sweep = Arc::new(sweep);
            outputs
                .metrics()
                .round_trips(&port.sweeper.take_round_trips(&ROUND_TRIP_QUANTILES));
            outputs.offer(&sweep);
            report.add(sweep);
        }
        Ok(End::Done)
    }
}

fn log_rival(own: u64, rival: Option<u64>) {
    let Some(epoch) = rival else {
        tracing::info!("no other agent is known to sweep this fabric any more");
        return;
    };
    let remedy = match epoch.cmp(&own) {
        Ordering::Greater => {
            "unless this one stands down, restart it with --standby-of and the other's URL"
        }
        Ordering::Less => {
            "unless the other stands down, restart it with --standby-of and this one's URL"
        }
        Ordering::Equal => {
            "unless one stands down, restart it with --standby-of and the other's URL"
        }
    };
    tracing::warn!(
        "two agents sweep this fabric, this one under epoch {own} and another under epoch {epoch}; {remedy}"
    );
}
