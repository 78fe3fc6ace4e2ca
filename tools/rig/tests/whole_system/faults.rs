//! The faults that strike the fabric at random.

use std::time::Duration;

use mad_codec::header::class;
use mad_codec::link::Technology;
use mad_codec::pma::attribute;
use mad_codec::{Counter, CounterSet, Guid, Lid, opa};
use sim::{Fault, Loss, Refusal, Silence};

use crate::World;

impl World {
    /// Starts a fault within the next second, and plans its end.
    pub fn start_fault(&mut self) {
        let random = &mut self.random;
        let local = self
            .bench
            .net
            .fabric
            .node_info(self.bench.net.fabric.local())
            .guid;
        let [victim, second] = [(); 2].map(|()| random.choice(&self.ports).unwrap());
        let node = victim.guid;
        let port = victim.port;
        let other = second.guid;
        let start = Duration::from_millis(random.u64(..1000));
        let lasts = Duration::from_millis(random.u64(50..5000));
        let (last, optional, rates) = match self.bench.net.fabric.technology() {
            Technology::InfiniBand => (
                Counter::Vl15Dropped,
                attribute::XMIT_DISCARD_DETAILS,
                ["1xSDR", "2xHDR", "4xEDR"],
            ),
            Technology::OmniPath => (
                Counter::UncorrectableErrors,
                opa::pma::attribute::ERROR_PORT_COUNTERS,
                ["1x25G", "3x25G", "4x12.5G"],
            ),
        };
        let counter = random
            .choice(
                CounterSet::span(Counter::XmitWait, last)
                    .iter()
                    .collect::<Vec<_>>(),
            )
            .unwrap();
        let lacking = |refusal| Fault::Attribute {
            node,
            class: class::PMA,
            attribute: optional,
            refusal,
        };
        let link_up = Fault::LinkUp {
            node,
            port,
            resets_errors: random.bool(),
        };
        let (fault, cure) = match random.u8(..18) {
            0 => (
                Fault::LinkDown {
                    node,
                    port,
                    counted: random.bool(),
                },
                Some(link_up),
            ),
            1 => (
                Fault::Flap {
                    node,
                    port,
                    down: lasts / 20,
                    up: lasts / 5,
                    times: 4,
                },
                None,
            ),
            2 if node != local => {
                let scope = if random.bool() {
                    Silence::All
                } else {
                    Silence::Pma
                };
                (
                    Fault::Silent { node, scope },
                    Some(Fault::Answering { node }),
                )
            }
            3 if node != local => (Fault::Reboot { node, down: lasts }, None),
            4 => (
                Fault::Clear {
                    node,
                    port,
                    counters: CounterSet(random.u64(..)) & CounterSet::ALL,
                },
                None,
            ),
            5 => (
                Fault::CounterRate {
                    node,
                    port,
                    counter,
                    per_second: f64::from(1 << random.u8(..18)),
                },
                None,
            ),
            6 => (
                Fault::AddCounter {
                    node,
                    port,
                    counter,
                    amount: 1 << random.u8(..34),
                },
                None,
            ),
            7 => (Fault::SwapLids { node, other }, None),
            8 => {
                self.spare_lid += 1;
                (
                    Fault::SetLid {
                        node,
                        port,
                        lid: Lid(self.spare_lid),
                    },
                    None,
                )
            }
            9 => (
                Fault::Retrain {
                    node,
                    port,
                    rate: random.choice(rates).unwrap().parse().unwrap(),
                },
                None,
            ),
            10 => (
                Fault::Rename {
                    node,
                    name: format!("renamed {}", random.u32(..)),
                },
                None,
            ),
            11 => (Fault::SmFailover { to: node }, None),
            12 => (lacking(Some(Refusal::Timeout)), Some(lacking(None))),
            13 => (
                Fault::Redirect {
                    node,
                    lid: None,
                    qp: 9,
                },
                Some(Fault::Redirect {
                    node,
                    lid: None,
                    qp: 1,
                }),
            ),
            14 => {
                let counters = if random.bool() {
                    CounterSet::ALL
                } else {
                    CounterSet::of(&[counter])
                };
                let every = Duration::from_millis(random.u64(300..2500));
                (
                    Fault::ClearEvery {
                        node,
                        port,
                        counters,
                        every,
                        times: 5,
                    },
                    None,
                )
            }
            15 => (
                Fault::Traffic {
                    node,
                    port,
                    level: random.f64(),
                },
                None,
            ),
            16 if random.bool() => return self.start_mass_fault(start, lasts),
            _ => {
                let [drop, delay, duplicate, busy, truncate] = [(); 5].map(|()| random.f64() * 0.1);
                (
                    Fault::Loss(Loss {
                        drop,
                        delay,
                        duplicate,
                        busy,
                        truncate,
                        ..Loss::default()
                    }),
                    Some(Fault::Loss(Loss::default())),
                )
            }
        };
        let at = self.bench.net.elapsed() + start;
        self.bench.net.fabric.schedule(at, fault);
        if let Some(cure) = cure {
            self.bench.net.fabric.schedule(at + lasts, cure);
        }
    }

    /// Gives a third of the nodes each other's LIDs, or has them reboot or fall silent.
    fn start_mass_fault(&mut self, start: Duration, lasts: Duration) {
        let fabric = &mut self.bench.net.fabric;
        let local = fabric.node_info(fabric.local()).guid;
        let mut nodes: Vec<Guid> = self
            .ports
            .iter()
            .map(|port| port.guid)
            .filter(|&node| node != local)
            .collect();
        nodes.dedup();
        self.random.shuffle(&mut nodes);
        nodes.truncate(nodes.len().div_ceil(3));
        let at = self.bench.net.elapsed() + start;
        let fabric = &mut self.bench.net.fabric;
        let kind = self.random.u8(..4);
        for &node in &nodes {
            match kind {
                0 => fabric.schedule(at, Fault::Reboot { node, down: lasts }),
                1 => {
                    fabric.schedule(
                        at,
                        Fault::Silent {
                            node,
                            scope: Silence::All,
                        },
                    );
                    fabric.schedule(at + lasts, Fault::Answering { node });
                }
                _ => fabric.schedule(
                    at,
                    Fault::SwapLids {
                        node,
                        other: nodes[0],
                    },
                ),
            }
        }
    }
}
