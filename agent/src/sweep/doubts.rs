//! The end of a sweep: looking into what was silent or strange.

use analyzers::{Gains, Readings, Status};

use super::{Halt, Link, Sweeper};
use crate::Nanos;
use crate::scout::Urgency;

impl Sweeper {
    /// Has the scout look into whatever went unanswered, and forgets the readings that are not whole.
    /// Says whether a device has just fallen silent.
    pub(super) fn note_silence(&mut self, knocked: &[u32], now: Nanos) -> bool {
        let mut news = false;
        let mut devices = std::mem::take(&mut self.notes.troubled);
        devices.extend(knocked);
        devices.sort_unstable();
        devices.dedup();
        for &index in &devices {
            let (device, alive) = (&mut self.plan.devices[index as usize], self.notes.alive[index as usize]);
            let urgency = if !alive && device.silent_sweeps == 0 { Urgency::Trouble } else { Urgency::Watch };
            news |= urgency == Urgency::Trouble;
            (device.silent_sweeps, device.asked_at) = (if alive { 0 } else { device.silent_sweeps + 1 }, now);
            for row in device.rows.clone().map(|row| row as usize) {
                if self.readings.ports[row].status == Status::NoResponse {
                    self.readings.discard(row, Status::NoResponse);
                    self.scout.check(if alive { self.plan.ends[row] } else { device.end }, urgency);
                }
            }
            if !alive {
                self.hold.suspect(index);
            }
        }
        if news {
            self.scout.check_local();
        }
        news
    }

    /// Gives the scout a moment for what this sweep brought up, and drops the readings that are, or
    /// may be, another device's.
    pub(super) fn confirm(
        &mut self,
        link: &mut Link<'_>,
        gains: &Gains,
        fell_silent: bool,
    ) -> Result<(), Halt> {
        let (now, timeout) = (link.transport.now(), self.settings.limits.timeout);
        let readings = [&self.readings, self.ledger.last()];
        let held = self.hold.examine(&self.plan, readings, gains, &mut self.scout, (now, timeout));
        // Every device's first reading is held, and on a large fabric the budget would keep them for minutes.
        if std::mem::take(&mut self.awaits_first_readings) {
            self.scout.hurry();
            self.work(link, Nanos::MAX, |sweeper| !sweeper.scout.is_hurried())?;
        }
        if held || fell_silent {
            let until = link.transport.now() + 2 * timeout;
            self.work(link, until, |sweeper| sweeper.scout.has_done(Urgency::Trouble))?;
        }
        self.read_strange_again(link)?;
        if self.planned.is_some_and(|(version, _)| version != self.scout.version()) {
            for device in self
                .plan
                .devices
                .iter()
                .filter(|device| device.lid.is_some() && self.scout.sole_lid(device.end) != device.lid)
            {
                for row in device.rows.clone().map(|row| row as usize) {
                    if self.readings.ports[row].status == Status::Ok {
                        self.readings.discard(row, Status::Skipped);
                    }
                }
            }
        }
        let restarts = self.hold.settle(&self.plan, &mut self.readings, self.ledger.last(), &self.scout);
        self.ledger.expect(&restarts);
        Ok(())
    }

    /// The second readings serve only to judge the first.
    fn read_strange_again(&mut self, link: &mut Link<'_>) -> Result<(), Halt> {
        let devices = self.hold.take_strange(&self.plan, &self.scout);
        if devices.is_empty() {
            return Ok(());
        }
        let mut blank =
            Readings { clock: self.readings.clock, ports: self.plan.blank.clone(), ..Readings::default() };
        blank.provide(self.notes.provided);
        let first = std::mem::replace(&mut self.readings, blank);
        self.with_sheet(link.transport.now(), |reader, _, sheet| {
            devices.iter().for_each(|&device| reader.begin(device, sheet))
        });
        self.finish_requests(link)?;
        let second = std::mem::replace(&mut self.readings, first);
        for device in devices {
            self.hold.compare(&self.plan, device, [&self.readings, &second]);
        }
        Ok(())
    }
}
