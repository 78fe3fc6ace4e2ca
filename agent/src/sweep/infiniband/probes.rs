//! Requests that find out whether a device is there and what its PMA can do, and their replies.

use mad_codec::pma::{self, ClassPortInfo};

use super::{Reader, What};
use crate::SECOND;
use crate::discovery::Discovery;
use crate::engine::SilenceRule;
use crate::sweep::Ask;
use crate::sweep::abilities::{Model, Need};
use crate::sweep::context::SweepContext;

impl Reader {
    /// A question about the device as a whole. It avoids port 0, which is often odd, and names another
    /// port each second in case one is at fault.
    pub(super) fn about_device(device: u32, what: What, context: &SweepContext<'_>) -> Ask {
        let rows = context.plan.devices[device as usize].rows.clone();
        let ends = &context.plan.ends;
        let turn = (context.now / SECOND) as usize % rows.len().max(1);
        let mut turned = rows.clone().cycle().skip(turn).take(rows.len());
        let row = turned
            .find(|&row| context.is_wanted(row) && ends[row as usize].port != 0)
            .unwrap_or(rows.start);
        Ask {
            device,
            row,
            port: ends[row as usize].port,
            what,
        }
    }

    /// Asks a silent device one thing, and another each time in case it lacks the one.
    pub fn ping(&mut self, device: u32, context: &mut SweepContext<'_>) {
        let turn = context.plan.devices[device as usize].silent_sweeps % 3;
        let has_wide = self
            .abilities
            .get(device as usize)
            .is_some_and(|abilities| !abilities.wide.is_empty());
        let need = match turn {
            2 => Need::Class,
            1 if has_wide => Need::Extended,
            _ => Need::Basic,
        };
        context.submit(
            Self::about_device(device, What::Ping(need), context),
            SilenceRule::Tentative { attempts: 1 },
        );
    }

    pub(super) fn model(&mut self, ask: Ask) -> Option<&mut Model> {
        self.models
            .get_mut(self.abilities[ask.device as usize].model? as usize)
    }

    /// Takes any reply that is not a plain reading.
    #[cold]
    pub(super) fn learned(&mut self, ask: Ask, data: &pma::Data, context: &mut SweepContext<'_>) {
        match ask.what {
            What::Ping(_) => self.returned(ask.device, context),
            What::Probe(need) => {
                let abilities = &mut self.abilities[ask.device as usize];
                if let (Need::Class, Some(class)) = (need, ClassPortInfo::decode(data)) {
                    abilities.set_class(&class);
                    abilities.model = None;
                }
                abilities.of(need).answered();
                abilities.settle();
                self.begin(ask.device, context);
            }
            What::TryDetails => {
                if let Some(model) = self.model(ask) {
                    model.details.answered();
                }
            }
            What::Tick => {
                self.version += 1;
                if let Some(model) = self.model(ask) {
                    model.tick = Some(pma::TICK.get(data) as u8);
                    model.tick_support.answered();
                }
            }
            What::Clear => self.cleared(ask, true, context),
            What::Recheck(block) => self.recheck_details(ask, block, data, context),
            What::Read(_) => {}
        }
    }

    /// A silent device has answered. It may have other firmware now, so it is probed again.
    pub(super) fn returned(&mut self, device: u32, context: &mut SweepContext<'_>) {
        if let Some(abilities) = self.abilities.get_mut(device as usize) {
            abilities.probe_again();
        }
        self.begin(device, context);
    }

    /// Once every port is read: tries the optional attributes on one device of each kind that has
    /// not shown them yet. A different one each `turn`, in case that one is at fault. Never the subnet
    /// manager's: ibsim passes what it cannot answer to the OpenSM there, which crashes.
    pub fn probe_models(
        &mut self,
        discovery: &Discovery,
        turn: u64,
        context: &mut SweepContext<'_>,
    ) {
        let order = &context.plan.order;
        let now = context.now;
        for &device in order {
            let Some(abilities) = self.abilities.get_mut(device as usize) else {
                continue;
            };
            if abilities.model.is_none() && abilities.is_settled(now) {
                let key = abilities.model_key(
                    discovery
                        .device(context.plan.devices[device as usize].end)
                        .1,
                );
                abilities.model = Some(*self.model_index.entry(key).or_insert_with(|| {
                    self.models.push(Model::new(key));
                    self.models.len() as u32 - 1
                }));
                self.version += 1;
            }
            if let Some(model) = abilities.model.filter(|_| abilities.widths_disagree) {
                self.models[model as usize].widths_disagree = true;
            }
        }
        for (index, model) in (0..).zip(&self.models) {
            let tries = [
                (What::Tick, model.tick_support, model.counts_wait()),
                (What::TryDetails, model.details, model.is_switch()),
            ];
            for (what, support, _) in tries
                .into_iter()
                .filter(|(_, support, useful)| *useful && support.wants_probe(now))
            {
                let of_model = |&&device: &&u32| {
                    context.notes.alive[device as usize]
                        && self
                            .abilities
                            .get(device as usize)
                            .is_some_and(|of| of.model == Some(index))
                        && !discovery.hosts_manager(context.plan.devices[device as usize].end)
                };
                let (before, after) = order.split_at(turn as usize % order.len().max(1));
                if let Some(&device) = after.iter().chain(before).find(of_model) {
                    context.submit(
                        Self::about_device(device, what, context),
                        SilenceRule::Tentative {
                            attempts: support.attempts(),
                        },
                    );
                }
            }
        }
    }
}
