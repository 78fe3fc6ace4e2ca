//! What follows when an InfiniBand PMA refuses a request, or does not answer it.

use mad_codec::header;
use mad_codec::pma::Block;

use super::{Reader, What};
use crate::engine::Failure;
use crate::sweep::Ask;
use crate::sweep::abilities::Need;
use crate::sweep::context::SweepContext;

impl Reader {
    #[cold]
    pub fn failed(&mut self, ask: Ask, failure: Failure, context: &mut SweepContext<'_>) {
        use header::Status as S;
        const UNSUPPORTED: [S; 3] = [S::BAD_VERSION, S::BAD_METHOD, S::BAD_ATTRIBUTE];
        let lacks =
            matches!(failure, Failure::Refused(status) if UNSUPPORTED.contains(&status.code()));
        let now = context.now;
        let alive = context.notes.alive[ask.device as usize];
        context.notes.troubled.push(ask.device);
        let this_port_only =
            matches!(failure, Failure::Refused(status) if status.code() == S::BAD_FIELD);
        match ask.what {
            What::Ping(_) if alive => self.returned(ask.device, context),
            What::Probe(need) => {
                let abilities = &mut self.abilities[ask.device as usize];
                // It has answered ClassPortInfo, and ignores both kinds of counters.
                let is_locked =
                    failure == Failure::Silence && need == Need::Basic && abilities.wide.is_empty();
                if is_locked
                    && abilities.advertises_pm_key()
                    && !std::mem::replace(&mut self.warned_of_pm_key, true)
                {
                    warn_of_pm_key(ask, context);
                }
                let support = abilities.of(need);
                match this_port_only && need != Need::Class {
                    true => support.answered(),
                    false if alive || support.is_lacking() => support.failed(now, lacks),
                    false => return,
                }
                let decided = !support.wants_probe(now);
                abilities.settle();
                if decided {
                    // Silence is a lack only if the device goes on to answer. If not, it is silent as a whole.
                    context.notes.alive[ask.device as usize] = failure != Failure::Silence;
                    self.begin(ask.device, context);
                }
            }
            What::Read(Block::DiscardDetails) => {
                let abilities = &mut self.abilities[ask.device as usize];
                abilities.details_owed = true;
                if abilities.details.wants_probe(now) {
                    abilities.details.failed(now, lacks);
                }
            }
            What::Recheck(_) => self.abilities[ask.device as usize].details_owed = true,
            // One port's failure may be the whole attribute's. The next sweep's probe will tell.
            What::Read(block) if lacks || failure == Failure::Silence => {
                let need = if block == Block::Extended {
                    Need::Extended
                } else {
                    Need::Basic
                };
                self.abilities[ask.device as usize].of(need).proven = false;
            }
            What::TryDetails => {
                if let Some(model) = self.model(ask) {
                    model.details.failed(now, lacks);
                }
            }
            What::Tick => {
                if let Some(model) = self.model(ask) {
                    model.tick_support.failed(now, lacks);
                }
            }
            What::Clear => {
                context.readings.ports[ask.row as usize].clear_failed = true;
                match failure {
                    Failure::Silence => self.cleared(ask, false, context),
                    Failure::Refused(_) => _ = self.clearing.remove(&ask.row),
                }
            }
            _ => {}
        }
    }
}

fn warn_of_pm_key(ask: Ask, context: &SweepContext<'_>) {
    let lid = context.plan.devices[ask.device as usize]
        .lid
        .unwrap_or_default();
    tracing::warn!(
        "the PMA at LID {lid} advertises PM_Key and does not answer requests for counters; PM_Key protection \
         is the likely cause, and madsweep cannot send that key, so turn it off in the subnet manager"
    );
}
