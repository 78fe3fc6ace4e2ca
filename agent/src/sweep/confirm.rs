//! The end of a sweep: looking into what was silent, and into readings that may be another device's.

use model::{Gains, Readings, Status};

use super::identity::Evidence;
use super::{Halt, Link, Sweeper};
use crate::Nanos;
use crate::discovery::Urgency;

impl Sweeper {
    /// Has discovery look into whatever went unanswered, and forgets the readings that are not whole.
    /// Says whether a device has just fallen silent.
    pub(super) fn note_silence(&mut self, pinged: &[u32], now: Nanos) -> bool {
        let mut fell_silent = false;
        let mut devices = std::mem::take(&mut self.notes.troubled);
        devices.extend(pinged);
        devices.sort_unstable();
        devices.dedup();
        for &index in &devices {
            let device = &mut self.plan.devices[index as usize];
            let alive = self.notes.alive[index as usize];
            let is_news = !alive && device.silent_sweeps == 0;
            let urgency = if is_news {
                Urgency::Trouble
            } else {
                Urgency::Watch
            };
            fell_silent |= is_news;
            device.silent_sweeps = if alive { 0 } else { device.silent_sweeps + 1 };
            device.asked_at = now;
            self.discovery.set_pma_silent(device.end, !alive);
            for row in device.rows.clone().map(|row| row as usize) {
                if self.readings.ports[row].status == Status::NoResponse {
                    self.readings.discard(row, Status::NoResponse);
                    // A switch that is silent as a whole is looked at once, and not port by port.
                    let end = if alive {
                        self.plan.ends[row]
                    } else {
                        self.discovery.owner(self.plan.ends[row])
                    };
                    self.discovery.check(end, urgency);
                }
            }
            if !alive {
                self.identities.suspect(index);
            }
        }
        if fell_silent {
            self.discovery.check_local();
        }
        fell_silent
    }

    /// Gives discovery a moment for what the sweep that began at `started` brought up, and drops the
    /// readings that are, or may be, another device's.
    pub(super) fn confirm(
        &mut self,
        link: &mut Link<'_>,
        gains: &Gains,
        started: Nanos,
        fell_silent: bool,
    ) -> Result<(), Halt> {
        let time = link.transport.now();
        let evidence = Evidence {
            plan: &self.plan,
            now: &self.readings,
            last: self.ledger.last(),
            gains,
            time,
            slack: self.settings.limits.timeout,
            smps: self.settings.smps_per_interval(),
        };
        let doubted = self.identities.examine(&evidence, &mut self.discovery);
        // Every device's first reading is held, and no sweep is due yet that waiting for them would delay.
        if std::mem::take(&mut self.awaits_first_readings) {
            self.discovery.lift_budget();
            self.work(link, Nanos::MAX, |sweeper| {
                !sweeper.discovery.is_confirming_in_bulk()
            })?;
        }
        if doubted || fell_silent {
            self.wait_for_confirmations(link, started)?;
        }
        if self.discovery.take_several_lid_moves()
            || self
                .identities
                .sample_has_moved_lid(&self.plan, &self.discovery)
        {
            self.identities
                .suspect_all(&self.plan, &self.readings, time, &mut self.discovery);
            self.discovery.lift_budget();
            self.wait_for_confirmations(link, started)?;
        }
        self.read_again(link)?;

        if std::mem::replace(&mut self.moves_noted_for, self.discovery.version())
            != self.discovery.version()
        {
            let now = link.transport.now();
            self.identities.note_moves(
                &self.plan,
                &mut self.readings,
                &self.discovery,
                started,
                now,
            );
        }
        let restarts = self.identities.settle(
            &self.plan,
            &mut self.readings,
            self.ledger.last(),
            &self.discovery,
        );
        self.ledger.expect(&restarts);
        Ok(())
    }

    /// Waits two timeouts at most, or after a mass change for as long as the interval allows.
    fn wait_for_confirmations(&mut self, link: &mut Link<'_>, started: Nanos) -> Result<(), Halt> {
        let until = link.transport.now() + 2 * self.settings.limits.timeout;
        self.work(link, until, |sweeper| {
            sweeper.discovery.has_done(Urgency::Trouble)
        })?;
        let until = started + self.settings.interval / 4 * 3;
        self.work(link, until, |sweeper| {
            !sweeper.discovery.is_confirming_in_bulk()
        })
    }

    /// The second readings serve only to judge the first.
    fn read_again(&mut self, link: &mut Link<'_>) -> Result<(), Halt> {
        let devices = self
            .identities
            .take_devices_to_read_again(&self.plan, &self.discovery);
        if devices.is_empty() {
            return Ok(());
        }
        let mut blank = Readings {
            clock: self.readings.clock,
            ports: self.plan.blank.clone(),
            ..Readings::default()
        };
        blank.provide(self.notes.provided);
        let first = std::mem::replace(&mut self.readings, blank);
        self.read_devices(link, &devices, &[])?;
        let second = std::mem::replace(&mut self.readings, first);
        self.identities.compare(
            &self.plan,
            &devices,
            [&self.readings, &second],
            &self.notes.clears,
        );
        Ok(())
    }
}
