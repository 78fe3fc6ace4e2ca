//! The simulated fabric as a transport whose clock moves only when there is nothing to do.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use agent::discovery::Labels;
use agent::phy::{self, PhyCollector, Scope};
use agent::sweep::{FinishedSweep, Link, Settings, Sweeper};
use agent::transport::{Frame, LocalPort, Outbox, Transport};
use agent::{Nanos, SECOND};
use jiff::{SignedDuration, Timestamp};
use model::tables::phy::PhyRows;
use model::{Ledger, LiveImage, PortKey, Topology};
use sim::{Fabric, Fault, LinkedPort, Scenario};

/// What an exchange costs, so that time passes even on a fabric without a timing model.
const EXCHANGE: Nanos = 1000;

pub struct Virtual {
    pub fabric: Fabric,
    /// The wall clock at time zero. Move it to step the clock.
    pub epoch: Timestamp,
    now: Nanos,
    port: LocalPort,
}

impl Virtual {
    pub fn new(scenario: &Scenario) -> Virtual {
        let epoch = Timestamp::constant(1_772_366_400, 0);
        let fabric = Fabric::new(scenario);
        let guid = Some(fabric.node_info(fabric.local()).port_guid);
        Virtual {
            fabric,
            epoch,
            now: 0,
            port: LocalPort {
                guid,
                ..LocalPort::usual(scenario.technology())
            },
        }
    }

    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.now)
    }
}

impl Transport for Virtual {
    fn port(&self) -> &LocalPort {
        &self.port
    }

    fn exchange(
        &mut self,
        outbox: &mut Outbox,
        until: Nanos,
        receive: &mut dyn FnMut(Frame<'_>),
    ) -> io::Result<()> {
        for record in outbox.drain() {
            self.fabric.submit(
                self.elapsed(),
                self.fabric.local(),
                record.header.address(),
                &record.mad,
            );
        }
        assert_eq!(self.fabric.harm().first(), None);
        let due = self
            .fabric
            .next_due()
            .map_or(Nanos::MAX, |due| due.as_nanos() as Nanos);
        self.now = due.min(until).max(self.now + EXCHANGE);
        let at = self.now;
        self.fabric.deliver(self.elapsed(), |reply| {
            receive(Frame {
                at,
                lid: reply.source,
                timed_out: false,
                mad: reply.mad,
            })
        });
        Ok(())
    }

    fn now(&self) -> Nanos {
        self.now
    }

    fn wall(&self) -> Timestamp {
        self.epoch + SignedDuration::from_nanos(self.now as i64)
    }
}

/// A sweeper on a [`Virtual`] fabric, driven as the service drives it.
pub struct Bench {
    pub net: Virtual,
    pub sweeper: Sweeper,
    pub next_sweep: u64,
    settings: Settings,
    due: Nanos,
}

impl Bench {
    /// Sweeps each second, after a discovery.
    pub fn new(scenario: &str) -> Bench {
        Bench::with(
            scenario,
            Settings {
                interval: SECOND,
                ..Settings::default()
            },
        )
    }

    /// `scenario` is a scenario file's text.
    pub fn with(scenario: &str, settings: Settings) -> Bench {
        let mut bench = Bench::undiscovered(scenario, settings);
        bench.discover();
        bench
    }

    /// As [`Bench::with`], for an agent whose store has `topology`.
    pub fn remembering(scenario: &str, settings: Settings, topology: Arc<Topology>) -> Bench {
        let mut bench = Bench::undiscovered(scenario, settings);
        bench.sweeper.remember(topology, HashMap::new());
        bench.discover();
        bench
    }

    fn undiscovered(scenario: &str, settings: Settings) -> Bench {
        let net =
            Virtual::new(&Scenario::from_toml(scenario).expect("the test's scenario is valid"));
        let sweeper = Sweeper::new(&net, settings.clone(), Labels::default(), Ledger::default());
        Bench {
            net,
            sweeper,
            next_sweep: 1,
            settings,
            due: 0,
        }
    }

    /// Starts the agent again, with the baselines that its store had.
    pub fn restart(&mut self, ledger: Ledger) {
        self.replace_sweeper(ledger);
        self.discover();
    }

    /// Starts the agent again, with the topology that its store had.
    pub fn restart_remembering(
        &mut self,
        topology: Arc<Topology>,
        down_since: HashMap<PortKey, Timestamp>,
    ) {
        self.replace_sweeper(Ledger::default());
        self.sweeper.remember(topology, down_since);
        self.discover();
    }

    /// Stops the agent for a second. It has yet to discover.
    pub fn replace_sweeper(&mut self, ledger: Ledger) {
        self.net
            .fabric
            .deliver(self.net.elapsed() + Duration::from_secs(1), |_| {});
        self.net.now += SECOND;
        self.sweeper = Sweeper::new(&self.net, self.settings.clone(), Labels::default(), ledger);
    }

    /// Reads link quality from now on, until the sweeper is replaced. The rows gather in the result.
    pub fn read_phy(&mut self, scope: Scope, period: Nanos) -> Rc<RefCell<PhyRows>> {
        let gathered = Rc::new(RefCell::new(PhyRows::default()));
        let shared = Rc::clone(&gathered);
        let settings = phy::Settings {
            scope,
            period,
            nodes: None,
        };
        let deliver = move |rows| shared.borrow_mut().append(rows);
        let collector = PhyCollector::new(settings, &self.settings, deliver);
        self.sweeper.add_collector(Box::new(collector));
        gathered
    }

    /// When the next sweep starts.
    pub fn due(&self) -> Nanos {
        self.due
    }

    pub fn discover(&mut self) -> Arc<Topology> {
        self.try_discover().expect("the local node answers")
    }

    pub fn try_discover(&mut self) -> Result<Arc<Topology>, agent::sweep::Halt> {
        let link = &mut Link {
            transport: &mut self.net,
            go_on: &mut |_| true,
        };
        self.sweeper.discover(link)
    }

    pub fn apply(&mut self, fault: Fault) {
        self.net.fabric.apply(self.net.elapsed(), fault);
    }

    /// Waits for the next sweep's time, and sweeps.
    pub fn sweep(&mut self) -> LiveImage {
        self.finish_sweep().into_image()
    }

    /// As [`Bench::sweep`], with only the work of the sweep's own thread.
    pub fn finish_sweep(&mut self) -> FinishedSweep {
        let link = &mut Link {
            transport: &mut self.net,
            go_on: &mut |_| true,
        };
        self.sweeper
            .idle(link, self.due)
            .expect("nothing stops a virtual fabric");
        self.due = link.transport.now() + self.settings.interval;
        self.next_sweep += 1;
        self.sweeper
            .sweep(link, self.next_sweep - 1)
            .expect("nothing stops a virtual fabric")
    }

    /// The linked ports that `topology` has wrong (`+`), and those of the fabric that it lacks (`-`).
    pub fn differences(&self, topology: &Topology) -> Vec<String> {
        let real = self.net.fabric.ports().into_iter().map(|port| {
            let LinkedPort {
                guid,
                port,
                lid,
                name,
                state,
                rate,
                peer_guid,
                peer_port,
                ..
            } = port;
            format!(
                "{:?}",
                (
                    PortKey { guid, port },
                    self.net.fabric.technology().unicast(lid),
                    name,
                    state,
                    Some(rate),
                    Some(PortKey {
                        guid: peer_guid,
                        port: peer_port
                    })
                )
            )
        });
        let rows = topology
            .ports()
            .iter()
            .enumerate()
            .filter(|(_, port)| port.number != 0 && port.state.is_linked());
        let found = rows.map(|(row, port)| {
            let peer = topology.peer(row).map(|peer| topology.keys()[peer]);
            format!(
                "{:?}",
                (
                    topology.keys()[row],
                    port.lid,
                    &topology.node_of(row).name,
                    port.state,
                    port.rate,
                    peer
                )
            )
        });
        let (real, found): (BTreeSet<String>, BTreeSet<String>) = (real.collect(), found.collect());
        found
            .difference(&real)
            .map(|port| format!("+{port}"))
            .chain(real.difference(&found).map(|port| format!("-{port}")))
            .collect()
    }

    /// The last of `count` sweeps.
    pub fn sweeps(&mut self, count: usize) -> LiveImage {
        for _ in 1..count {
            _ = self.sweep();
        }
        self.sweep()
    }
}
