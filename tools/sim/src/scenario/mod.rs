//! Everything that decides how a simulated fabric behaves.

mod devices;
mod faults;
mod file;
mod flows;
mod replay;
mod values;

use std::path::Path;
use std::time::Duration;

use mad_codec::link::{PortState, Technology};

pub(crate) use self::replay::StartingValue;
use crate::db_csv::DbCsv;
use crate::hardware::Hardware;
use crate::model::Model;
use crate::topology::{PortId, Topology, read_text};
use crate::traffic::Load;
use crate::{Error, Fault, Loss};

/// Linux's default for `ib_core.recv_queue_size`.
const STOCK_RECEIVE_QUEUE: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub hop_latency: Duration,
    pub service_time: Duration,
    /// MADs that a device holds, the one that it is serving included.
    pub device_queue: usize,
    pub receive_queue: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Subnet {
    /// The end ports of the subnet managers.
    pub master: Option<PortId>,
    pub standby: Option<PortId>,
    /// With `m_key_per_port`, what each port's key is derived from.
    pub m_key: u64,
    pub m_key_per_port: bool,
    pub m_key_protection: u8,
}

/// A topology with its devices, traffic, timing and faults. `docs/simulator.md` describes the file.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub(crate) topology: Topology,
    pub(crate) seed: u64,
    pub(crate) agent: PortId,
    pub(crate) load: Load,
    /// Whether flows take the place of `load`.
    pub(crate) has_flows: bool,
    /// One for each node.
    pub(crate) models: Vec<Model>,
    pub(crate) hardware: Hardware,
    /// The counters above zero in a replay. Without one, ports get a made-up past.
    pub(crate) starting_values: Option<Vec<StartingValue>>,
    /// The linked ports that start in Init or Armed although there is a subnet manager.
    pub(crate) inactive_ports: Vec<(PortId, PortState)>,
    pub(crate) subnet: Subnet,
    pub(crate) timing: Option<Timing>,
    pub(crate) loss: Loss,
    pub(crate) faults: Vec<(Duration, Fault)>,
}

impl Scenario {
    /// `spec` is `fat-tree:K`, `opa-fat-tree:K`, a file from `ibnetdiscover` or `ibnetdiscover -p`,
    /// an `ibdiagnet2.db_csv`, or a `.toml` file.
    pub fn load(spec: &str) -> Result<Scenario, Error> {
        let path = Path::new(spec);
        if path
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        {
            return file::parse(&read_text(path)?, path);
        }
        Scenario::open(spec, Path::new(""))
    }

    /// `spec` is a generated tree, or the path from `directory` of a dump or an `ibdiagnet2.db_csv`.
    pub(crate) fn open(spec: &str, directory: &Path) -> Result<Scenario, Error> {
        if let Some(tree) = Topology::generate(spec) {
            return tree.map(Scenario::healthy);
        }
        let path = directory.join(spec);
        let text = read_text(&path)?;
        let scenario = if DbCsv::is_in(&text) {
            replay::load(&text)
        } else {
            Topology::parse(&text).map(Scenario::healthy)
        };
        scenario.map_err(|mistake| mistake.in_file(&path))
    }

    /// A scenario file's text. Its topology's path starts from the current directory.
    pub fn from_toml(text: &str) -> Result<Scenario, Error> {
        file::parse(text, Path::new("scenario"))
    }

    /// 1,024 hosts of mixed models, with one of each fault that `diagnose` names.
    pub fn demo() -> Scenario {
        Scenario::from_toml(include_str!("demo.toml")).expect("the built-in scenario is valid")
    }

    pub fn technology(&self) -> Technology {
        self.topology.technology
    }

    /// How many replies the agent's port holds. Only the timing model enforces it.
    pub fn receive_queue(&self) -> usize {
        self.timing
            .map_or(STOCK_RECEIVE_QUEUE, |timing| timing.receive_queue)
    }

    fn healthy(topology: Topology) -> Scenario {
        let agent = topology.default_agent();
        Scenario {
            seed: 1,
            agent,
            load: Load::default(),
            has_flows: false,
            models: topology.nodes.iter().map(Model::of).collect(),
            hardware: Hardware::default(),
            starting_values: None,
            inactive_ports: Vec::new(),
            subnet: Subnet {
                master: Some(agent),
                ..Subnet::default()
            },
            timing: None,
            loss: Loss::default(),
            faults: Vec::new(),
            topology,
        }
    }
}
