//! The faults of cables, optics and chassis.

use std::ops::RangeInclusive;

use mad_codec::link::Technology;
use toml::Spanned;

use super::{Kind, Reader, optional};
use crate::scenario::values::Flaw;
use crate::{Ber, Fault, Optics};

const CELSIUS: RangeInclusive<f64> = -100.0..=127.0;
/// The tachometers that a simulated switch has.
const FANS: [u32; 8] = [1, 2, 3, 4, 5, 6, 8, 9];

fn within(key: Option<Spanned<f64>>, range: RangeInclusive<f64>) -> Result<Option<f64>, Flaw> {
    match key {
        Some(value) if !range.contains(value.get_ref()) => Err(Flaw(
            value.span(),
            format!("write a number from {} to {}", range.start(), range.end()),
        )),
        _ => Ok(key.map(Spanned::into_inner)),
    }
}

impl Reader<'_> {
    pub(super) fn phy_fault(&mut self) -> Result<Fault, Flaw> {
        if self.scenario.technology() == Technology::OmniPath {
            let problem = "this fault needs an InfiniBand device; remove it on Omni-Path";
            return Err(Flaw(self.span.clone(), problem.into()));
        }
        match self.table.kind {
            Kind::Ber => self.ber(),
            Kind::Optics => self.optics(),
            Kind::Temperature => Ok(Fault::Temperature {
                node: self.node()?,
                celsius: within(Some(need!(self.temperature)), CELSIUS)?,
            }),
            Kind::Fan => {
                let fan = need!(self.fan);
                if !FANS.contains(fan.get_ref()) {
                    return Err(Flaw(
                        fan.span(),
                        format!("a switch has the fans {FANS:?}; give one"),
                    ));
                }
                Ok(Fault::Fans {
                    node: self.node()?,
                    stopped: 1 << fan.get_ref(),
                })
            }
            Kind::SlowRegisters => Ok(Fault::SlowRegisters {
                node: self.node()?,
                delay: need!(self.delay).get_ref().0,
            }),
            _ => {
                let (node, port) = self.link()?;
                Ok(Fault::ReplaceCable { node, port })
            }
        }
    }

    fn lane(&mut self) -> Option<u8> {
        optional(&mut self.table.lane).map(|lane| lane.0 as u8)
    }

    fn ber(&mut self) -> Result<Fault, Flaw> {
        let (node, port) = self.link()?;
        let raw = within(self.table.raw.take(), 0.0..=0.5)?;
        let effective = within(self.table.effective.take(), 0.0..=0.5)?;
        let symbol = within(self.table.symbol.take(), 0.0..=0.5)?;
        if raw.or(effective).or(symbol).is_none() {
            let problem = "this kind of fault needs `raw`, `effective` or `symbol`; add one";
            return Err(Flaw(self.span.clone(), problem.into()));
        }
        let ber = Ber {
            raw,
            effective: effective.unwrap_or(0.0),
            symbol: symbol.unwrap_or(0.0),
            lane: self.lane(),
        };
        Ok(Fault::Ber { node, port, ber })
    }

    fn optics(&mut self) -> Result<Fault, Flaw> {
        let (node, port) = self.link()?;
        let optics = Optics {
            rx_power_dbm: within(self.table.rx_power.take(), -40.0..=15.0)?,
            temperature_c: within(self.table.temperature.take(), CELSIUS)?,
            lane: self.lane(),
        };
        if optics.rx_power_dbm.or(optics.temperature_c).is_none() {
            let problem = "this kind of fault needs `rx_power` or `temperature`; add one";
            return Err(Flaw(self.span.clone(), problem.into()));
        }
        Ok(Fault::Optics { node, port, optics })
    }
}

/// What undoes one of these faults.
pub(super) fn ending(fault: &Fault) -> Option<Fault> {
    Some(match *fault {
        Fault::Ber { node, port, .. } => Fault::Ber {
            node,
            port,
            ber: Ber::default(),
        },
        Fault::Optics { node, port, .. } => Fault::Optics {
            node,
            port,
            optics: Optics::default(),
        },
        Fault::Temperature { node, .. } => Fault::Temperature {
            node,
            celsius: None,
        },
        Fault::Fans { node, .. } => Fault::Fans { node, stopped: 0 },
        Fault::SlowRegisters { node, .. } => Fault::SlowRegisters {
            node,
            delay: Default::default(),
        },
        _ => return None,
    })
}
