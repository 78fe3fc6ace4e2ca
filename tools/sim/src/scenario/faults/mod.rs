//! The scenario file's `[[fault]]` tables.

use std::ops::Range;
use std::time::Duration;

use mad_codec::link::Rate;
use mad_codec::{CounterSet, Lid, opa};
use serde::Deserialize;
use toml::Spanned;

use self::attributes::attribute;
use super::Scenario;
use super::flows::adapter;
use super::values::{Flaw, Share, Text, Time, Within, counter, until_after};
use crate::{Fault, Loss, Refusal, Silence};

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Kind {
    LinkDown,
    LinkUp,
    Flap,
    Retrain,
    CounterRate,
    Traffic,
    SlowReceiver,
    AddCounter,
    SetCounter,
    Clear,
    Silent,
    Reboot,
    Rename,
    SwapLids,
    SetLid,
    Join,
    SmFailover,
    SmGone,
    Refuse,
    Redirect,
    Loss,
    Disable,
    Ber,
    Optics,
    ReplaceCable,
    Temperature,
    Fan,
    SlowRegisters,
}

/// A fault that repeated faster would keep the simulator from doing anything else.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Declares the keys of all kinds in one table, because serde's tagged enums forget where a value
/// was. Each kind takes the keys that it uses, and any that are left are mistakes.
macro_rules! fault_table {
    ($($key:ident: $kind:ty,)*) => {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct FaultTable {
            kind: Kind,
            at: Option<Time>,
            $($key: Option<Spanned<$kind>>,)*
        }

        impl FaultTable {
            fn leftover(&self) -> Option<(&'static str, Range<usize>)> {
                None$(.or_else(|| Some((stringify!($key), self.$key.as_ref()?.span()))))*
            }
        }
    };
}

fault_table! {
    until: Time,
    every: Time,
    node: Text,
    other: Text,
    port: u8,
    counted: bool,
    resets_errors: bool,
    down: Time,
    up: Time,
    times: Within<1, { u32::MAX }>,
    rate: String,
    counter: String,
    per_second: f64,
    level: Share,
    value: u64,
    scope: Silence,
    name: String,
    lid: Within<0, { opa::MAX_UNICAST.0 }>,
    attribute: String,
    answer: Refusal,
    qp: Within<1, 0xff_ffff>,
    drop: Share,
    raw: f64,
    effective: f64,
    symbol: f64,
    lane: Within<0, 3>,
    rx_power: f64,
    temperature: f64,
    fan: u32,
    delay: Time,
}

struct Reader<'a> {
    table: FaultTable,
    scenario: &'a Scenario,
    span: Range<usize>,
}

/// Takes a key that the kind cannot do without.
macro_rules! need {
    ($reader:ident.$key:ident) => {
        $reader.table.$key.take().ok_or_else(|| {
            Flaw(
                $reader.span.clone(),
                format!("this kind of fault needs `{}`; add it", stringify!($key)),
            )
        })?
    };
}

// These come after the macro, which they use.
mod attributes;
mod phy;
mod subject;

fn optional<T>(key: &mut Option<Spanned<T>>) -> Option<T> {
    key.take().map(Spanned::into_inner)
}

impl FaultTable {
    /// The fault and, if it has one, the fault that ends it.
    pub(super) fn resolve(
        self,
        scenario: &Scenario,
        span: Range<usize>,
    ) -> Result<Vec<(Duration, Fault)>, Flaw> {
        let at = self.at.map_or(Duration::ZERO, |time| time.0);
        let mut reader = Reader {
            table: self,
            scenario,
            span,
        };
        let fault = reader.fault()?;
        let mut faults = Vec::new();
        if let Fault::Join { node } = fault {
            faults.push((Duration::ZERO, Fault::Absent { node }));
        }
        let ending = reader.ending(&fault);
        faults.push((at, fault));
        if let Some(ending) = ending
            && let Some(until) = reader.table.until.take()
        {
            faults.push((until_after(at, until)?, ending));
        }
        match reader.table.leftover() {
            Some((key, span)) => Err(Flaw(
                span,
                format!("`{key}` does not apply to this fault; remove it"),
            )),
            None => Ok(faults),
        }
    }
}

impl Reader<'_> {
    fn fault(&mut self) -> Result<Fault, Flaw> {
        let technology = self.scenario.technology();
        Ok(match self.table.kind {
            Kind::LinkDown => {
                let (node, port) = self.link()?;
                Fault::LinkDown {
                    node,
                    port,
                    counted: optional(&mut self.table.counted).unwrap_or(true),
                }
            }
            Kind::LinkUp => {
                let (node, port) = self.link()?;
                Fault::LinkUp {
                    node,
                    port,
                    resets_errors: self.resets_errors(),
                }
            }
            Kind::Flap => {
                let (node, port) = self.link()?;
                let down = flap_phase(need!(self.down))?;
                let up = flap_phase(need!(self.up))?;
                let times = optional(&mut self.table.times).map_or(u32::MAX, |times| times.0);
                Fault::Flap {
                    node,
                    port,
                    down,
                    up,
                    times,
                }
            }
            Kind::Retrain => {
                let (node, port) = self.link()?;
                let rate = need!(self.rate);
                let span = rate.span();
                let rate: Rate = rate
                    .get_ref()
                    .parse()
                    .map_err(|problem| Flaw(span.clone(), problem))?;
                if rate.speed.technology() != technology {
                    return Err(Flaw(
                        span,
                        format!(
                            "no {} link runs at {rate}; choose another speed",
                            technology.name()
                        ),
                    ));
                }
                Fault::Retrain { node, port, rate }
            }
            Kind::CounterRate => {
                let (node, port) = self.port()?;
                let per_second = need!(self.per_second);
                if !(0.0..=1e12).contains(per_second.get_ref()) {
                    return Err(Flaw(
                        per_second.span(),
                        "write a rate from 0 to 1e12".into(),
                    ));
                }
                let counter = counter(&need!(self.counter), technology)?;
                let per_second = per_second.into_inner();
                Fault::CounterRate {
                    node,
                    port,
                    counter,
                    per_second,
                }
            }
            Kind::Traffic if self.scenario.has_flows => {
                return Err(Flaw(
                    self.span.clone(),
                    "flows decide all traffic here; use a [[flow]]".into(),
                ));
            }
            Kind::SlowReceiver if !self.scenario.has_flows => {
                return Err(Flaw(
                    self.span.clone(),
                    "only flows feel a slow receiver; add a [[flow]]".into(),
                ));
            }
            Kind::SlowReceiver => {
                let node = adapter(self.scenario, &need!(self.node))?;
                Fault::SlowReceiver {
                    node,
                    level: need!(self.level).get_ref().0,
                }
            }
            Kind::Traffic => {
                let (node, port) = self.link()?;
                Fault::Traffic {
                    node,
                    port,
                    level: need!(self.level).get_ref().0,
                }
            }
            Kind::AddCounter => {
                let (node, port) = self.port()?;
                let counter = counter(&need!(self.counter), technology)?;
                Fault::AddCounter {
                    node,
                    port,
                    counter,
                    amount: need!(self.value).into_inner(),
                }
            }
            Kind::SetCounter => {
                let (node, port) = self.port()?;
                let counter = counter(&need!(self.counter), technology)?;
                Fault::SetCounter {
                    node,
                    port,
                    counter,
                    value: need!(self.value).into_inner(),
                }
            }
            Kind::Clear => self.clear()?,
            Kind::Silent => Fault::Silent {
                node: self.node()?,
                scope: optional(&mut self.table.scope).unwrap_or(Silence::All),
            },
            Kind::Reboot => Fault::Reboot {
                node: self.node()?,
                down: need!(self.down).get_ref().0,
            },
            Kind::Rename => Fault::Rename {
                node: self.node()?,
                name: need!(self.name).into_inner(),
            },
            Kind::SwapLids => {
                let other = need!(self.other);
                Fault::SwapLids {
                    node: self.node()?,
                    other: self.guid(&other)?,
                }
            }
            Kind::SetLid => {
                let (node, port) = self.port_or_home(true)?;
                let lid = need!(self.lid);
                Fault::SetLid {
                    node,
                    port,
                    lid: self.lid(&lid)?,
                }
            }
            Kind::Join => Fault::Join { node: self.node()? },
            Kind::SmFailover => match self
                .scenario
                .subnet
                .standby
                .filter(|_| self.table.node.is_none())
            {
                Some(standby) => Fault::SmFailover {
                    to: self.scenario.topology.node_of(standby).guid,
                },
                None => Fault::SmFailover { to: self.node()? },
            },
            Kind::SmGone => Fault::SmGone,
            Kind::Refuse => {
                let (class, attribute) = attribute(need!(self.attribute))?;
                let refusal = Some(optional(&mut self.table.answer).unwrap_or_default());
                Fault::Attribute {
                    node: self.node()?,
                    class,
                    attribute,
                    refusal,
                }
            }
            Kind::Redirect => {
                let lid = self
                    .table
                    .lid
                    .take()
                    .map(|lid| self.lid(&lid))
                    .transpose()?
                    .and_then(Lid::unicast);
                Fault::Redirect {
                    node: self.node()?,
                    lid,
                    qp: need!(self.qp).get_ref().0,
                }
            }
            Kind::Loss => Fault::Loss(Loss {
                drop: need!(self.drop).get_ref().0,
                ..self.scenario.loss
            }),
            Kind::Disable => {
                let (node, port) = self.link()?;
                Fault::Disable { node, port }
            }
            Kind::Ber
            | Kind::Optics
            | Kind::ReplaceCable
            | Kind::Temperature
            | Kind::Fan
            | Kind::SlowRegisters => self.phy_fault()?,
        })
    }

    fn clear(&mut self) -> Result<Fault, Flaw> {
        let (node, port) = self.port()?;
        let counters = match self.table.counter.take() {
            Some(name) => CounterSet::of(&[counter(&name, self.scenario.technology())?]),
            None => CounterSet::ALL,
        };
        let Some(period) = self.table.every.take() else {
            return Ok(Fault::Clear {
                node,
                port,
                counters,
            });
        };
        let every = period.get_ref().0;
        if every < SHORTEST_PERIOD {
            return Err(Flaw(
                period.span(),
                "no tool clears that often; write \"1ms\" or more".into(),
            ));
        }
        let at = self.table.at.map_or(Duration::ZERO, |time| time.0);
        let mut times = u32::MAX;
        if let Some(until) = self.table.until.take() {
            let span = until_after(at, until)? - at;
            times = span
                .as_nanos()
                .div_ceil(every.as_nanos())
                .try_into()
                .unwrap_or(u32::MAX);
        }
        Ok(Fault::ClearEvery {
            node,
            port,
            counters,
            every,
            times,
        })
    }

    /// 0, or a unicast LID of the scenario's fabric.
    fn lid(&self, written: &Spanned<Within<0, { opa::MAX_UNICAST.0 }>>) -> Result<Lid, Flaw> {
        let lid = Lid(written.get_ref().0);
        let technology = self.scenario.technology();
        if lid == Lid(0) || technology.unicast(lid).is_some() {
            return Ok(lid);
        }
        let problem = format!(
            "no {} port can have this LID; write one from 0 to 49151",
            technology.name()
        );
        Err(Flaw(written.span(), problem))
    }

    /// What undoes `fault` at `until`.
    fn ending(&mut self, fault: &Fault) -> Option<Fault> {
        self.table.until.as_ref()?;
        Some(match *fault {
            Fault::LinkDown { node, port, .. } | Fault::Disable { node, port } => Fault::LinkUp {
                node,
                port,
                resets_errors: self.resets_errors(),
            },
            Fault::CounterRate {
                node,
                port,
                counter,
                ..
            } => Fault::CounterRate {
                node,
                port,
                counter,
                per_second: 0.0,
            },
            Fault::SlowReceiver { node, .. } => Fault::SlowReceiver { node, level: 1.0 },
            Fault::Silent { node, .. } => Fault::Answering { node },
            Fault::Attribute {
                node,
                class,
                attribute,
                ..
            } => Fault::Attribute {
                node,
                class,
                attribute,
                refusal: None,
            },
            Fault::Redirect { node, .. } => Fault::Redirect {
                node,
                lid: None,
                qp: 1,
            },
            Fault::Loss(_) => Fault::Loss(self.scenario.loss),
            _ => return phy::ending(fault),
        })
    }

    fn resets_errors(&mut self) -> bool {
        optional(&mut self.table.resets_errors).unwrap_or(false)
    }
}

fn flap_phase(time: Spanned<Time>) -> Result<Duration, Flaw> {
    let valid = Some(time.get_ref().0).filter(|&time| time >= SHORTEST_PERIOD);
    valid.ok_or_else(|| {
        Flaw(
            time.span(),
            "no link flaps that fast; write \"1ms\" or more".into(),
        )
    })
}
