//! The scenario file, apart from its faults.

use std::path::Path;
use std::time::Duration;

use mad_codec::Guid;
use serde::Deserialize;
use toml::Spanned;

use super::devices::DevicesTable;
use super::faults::FaultTable;
use super::flows::FlowTable;
use super::values::{Flaw, NodeName, Share, Text, Time, Within, find};
use super::{STOCK_RECEIVE_QUEUE, Scenario, Timing};
use crate::error::Mistake;
use crate::traffic::Load;
use crate::{Error, Fault, Loss};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    topology: Spanned<String>,
    seed: Option<u64>,
    agent: Option<AgentTable>,
    traffic: Option<Spanned<TrafficTable>>,
    subnet: Option<Spanned<SubnetTable>>,
    #[serde(default)]
    devices: Vec<DevicesTable>,
    timing: Option<TimingTable>,
    #[serde(default)]
    loss: LossTable,
    #[serde(default)]
    flow: Vec<Spanned<FlowTable>>,
    #[serde(default)]
    fault: Vec<Spanned<FaultTable>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AgentTable {
    node: NodeName,
    port: Option<Spanned<u8>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TrafficTable {
    level: Option<Share>,
    #[serde(default)]
    idle: Share,
    #[serde(default)]
    uneven: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SubnetTable {
    managed: Option<bool>,
    master: Option<NodeName>,
    standby: Option<NodeName>,
    lmc: Option<Spanned<Within<0, 7>>>,
    m_key: Option<Spanned<Text>>,
    #[serde(default)]
    m_key_per_port: bool,
    m_key_protection: Option<Within<0, 3>>,
    #[serde(default)]
    vs_key_per_port: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TimingTable {
    hop_latency: Option<Time>,
    service_time: Option<Time>,
    device_queue: Option<Within<1, 65_536>>,
    receive_queue: Option<Within<1, 65_536>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LossTable {
    drop: Share,
    delay: Share,
    max_delay: Option<Time>,
    duplicate: Share,
    busy: Share,
    truncate: Share,
    garble: Share,
}

pub(super) fn parse(text: &str, path: &Path) -> Result<Scenario, Error> {
    let located = |Flaw(span, problem)| {
        let line = text
            .bytes()
            .take(span.start)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1;
        Mistake::at(line, problem).in_file(path)
    };
    let file: File = toml::from_str(text).map_err(|error| {
        located(Flaw(
            error.span().unwrap_or_default(),
            error.message().trim().into(),
        ))
    })?;
    let directory = path.parent().unwrap_or(Path::new(""));
    let scenario =
        Scenario::open(file.topology.get_ref(), directory).map_err(|error| match error {
            Error::Line { .. } => error,
            _ => located(Flaw(file.topology.span(), error.to_string())),
        })?;
    file.apply(scenario).map_err(located)
}

impl File {
    fn apply(self, mut scenario: Scenario) -> Result<Scenario, Flaw> {
        scenario.seed = self.seed.unwrap_or(scenario.seed);
        scenario.has_flows = !self.flow.is_empty();
        match (self.traffic, scenario.has_flows) {
            (None, false) => {}
            (None, true) => scenario.load.level = 0.0,
            (Some(traffic), false) => {
                let traffic = traffic.into_inner();
                scenario.load = Load {
                    level: traffic.level.map_or(Load::default().level, |level| level.0),
                    idle: traffic.idle.0,
                    is_uneven: traffic.uneven,
                };
            }
            (Some(traffic), true) => {
                return Err(Flaw(
                    traffic.span(),
                    "flows decide all traffic here; remove [traffic]".into(),
                ));
            }
        }
        scenario.timing = self.timing.map(TimingTable::resolve);
        scenario.loss = self.loss.resolve();
        if let Some(agent) = self.agent {
            agent.apply(&mut scenario)?;
        }
        if let Some(subnet) = self.subnet {
            subnet.get_ref().apply(&mut scenario, subnet.span())?;
        }
        for (rule, devices) in (1..).zip(self.devices) {
            devices.apply(&mut scenario, rule)?;
        }
        for (job, flow) in (0..).zip(self.flow) {
            let span = flow.span();
            let faults = flow.into_inner().resolve(&scenario, job, span)?;
            scenario.faults.extend(faults);
        }
        for fault in self.fault {
            let span = fault.span();
            let faults = fault.into_inner().resolve(&scenario, span)?;
            scenario.faults.extend(faults);
        }
        // A planted fault needs made-up readings to show in.
        let needs_readings = |(_, fault): &(Duration, Fault)| {
            matches!(
                fault,
                Fault::Ber { .. } | Fault::Optics { .. } | Fault::Fans { .. }
            )
        };
        scenario.hardware.is_recorded &= !scenario.faults.iter().any(needs_readings);
        Ok(scenario)
    }
}

impl AgentTable {
    fn apply(self, scenario: &mut Scenario) -> Result<(), Flaw> {
        let topology = &scenario.topology;
        let node = find(topology, &self.node)?;
        let hosted_master = scenario.subnet.master == Some(scenario.agent);
        scenario.agent = match self.port {
            None => topology.home_port(node),
            Some(number) => {
                let port = topology.nodes[node].port(*number.get_ref());
                port.filter(|&port| topology.end_port(port) == port)
                    .ok_or_else(|| {
                        Flaw(
                            number.span(),
                            "no agent can attach there; give an adapter's port, or leave it out"
                                .into(),
                        )
                    })?
            }
        };
        if hosted_master {
            scenario.subnet.master = Some(scenario.agent);
        }
        Ok(())
    }
}

impl SubnetTable {
    fn apply(&self, scenario: &mut Scenario, span: std::ops::Range<usize>) -> Result<(), Flaw> {
        let topology = &mut scenario.topology;
        let subnet = &mut scenario.subnet;
        if let Some(lmc) = &self.lmc {
            let ports: Vec<_> = topology.addressed_ports().collect();
            topology
                .assign_lids(&ports, lmc.get_ref().0 as u8)
                .map_err(|problem| Flaw(lmc.span(), problem))?;
        }
        let port = |name: &NodeName| find(topology, name).map(|node| topology.home_port(node));
        subnet.master = self
            .master
            .as_ref()
            .map(port)
            .transpose()?
            .or(subnet.master);
        let recorded_standby = subnet
            .standby
            .filter(|&standby| Some(standby) != subnet.master);
        subnet.standby = self
            .standby
            .as_ref()
            .map(port)
            .transpose()?
            .or(recorded_standby);
        if self.managed == Some(false) {
            if self.master.is_some() || self.standby.is_some() {
                return Err(Flaw(
                    span,
                    "an unmanaged subnet has no `master` or `standby`; remove them".into(),
                ));
            }
            subnet.master = None;
            subnet.standby = None;
        } else if subnet.standby == subnet.master {
            return Err(Flaw(
                span,
                "the standby is on the master's node; name another".into(),
            ));
        }
        if let Some(key) = &self.m_key {
            let flaw = |_| {
                Flaw(
                    key.span(),
                    "this is not an M_Key; write up to 16 hex digits".into(),
                )
            };
            subnet.m_key = key.get_ref().0.parse::<Guid>().map_err(flaw)?.0;
        } else if self.m_key_per_port {
            subnet.m_key = scenario.seed;
        }
        if self.vs_key_per_port {
            scenario.hardware.vs_key = !scenario.seed | 1;
        }
        subnet.m_key_per_port = self.m_key_per_port;
        if self.m_key.is_some() || self.m_key_per_port {
            subnet.m_key_protection = self.m_key_protection.map_or(2, |level| level.0 as u8);
        } else if self.m_key_protection.is_some() {
            return Err(Flaw(
                span,
                "`m_key_protection` protects nothing without a key; add `m_key`".into(),
            ));
        }
        Ok(())
    }
}

impl TimingTable {
    fn resolve(self) -> Timing {
        Timing {
            hop_latency: self
                .hop_latency
                .map_or(Duration::from_nanos(200), |time| time.0),
            service_time: self
                .service_time
                .map_or(Duration::from_micros(70), |time| time.0),
            device_queue: self.device_queue.map_or(64, |size| size.0 as usize),
            receive_queue: self
                .receive_queue
                .map_or(STOCK_RECEIVE_QUEUE, |size| size.0 as usize),
        }
    }
}

impl LossTable {
    fn resolve(self) -> Loss {
        Loss {
            drop: self.drop.0,
            delay: self.delay.0,
            max_delay: self
                .max_delay
                .map_or(Loss::default().max_delay, |time| time.0),
            duplicate: self.duplicate.0,
            busy: self.busy.0,
            truncate: self.truncate.0,
            garble: self.garble.0,
        }
    }
}
