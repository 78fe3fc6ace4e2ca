//! What a dump says of its fabric, for those who compare with it and do not simulate it.

use std::path::{Path, PathBuf};

use mad_codec::Guid;
use mad_codec::link::Rate;

use super::{DEFAULT_RATE, PortId, Topology, dump, ibdiagnet, port_list, read_text};
use crate::db_csv::DbCsv;
use crate::error::Error;
use crate::model::Product;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CableEnd {
    /// The node's. The output of `ibnetdiscover -p` has only an adapter port's.
    pub guid: Guid,
    pub port: u8,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cable {
    pub ends: [CableEnd; 2],
    /// `None` also for 4x SDR, which is what a simulator's dump has where the rate was not known.
    pub rate: Option<Rate>,
}

/// The output of ibnetdiscover or an `ibdiagnet2.db_csv`, if the file is either.
pub struct Dump {
    path: PathBuf,
    pub text: String,
}

impl Dump {
    pub fn read(path: &Path) -> Result<Dump, Error> {
        Ok(Dump {
            path: path.to_owned(),
            text: read_text(path)?,
        })
    }

    /// Whether the text looks like a dump.
    pub fn is_recognised(&self) -> bool {
        let is_link = |line: &str| {
            line.trim_start().starts_with('[')
                && line.split('"').nth(1).and_then(dump::node_id).is_some()
        };
        let mut lines = self.text.lines();
        lines.any(|line| is_link(line) || port_list::is_row(line)) || self.is_snapshot()
    }

    /// Whether it is an `ibdiagnet2.db_csv`.
    pub fn is_snapshot(&self) -> bool {
        DbCsv::is_in(&self.text)
    }

    /// Without the links inside switches, to their aggregation nodes.
    pub fn cables(&self) -> Result<Vec<Cable>, Error> {
        let topology = if self.is_snapshot() {
            DbCsv::parse(&self.text).and_then(|file| ibdiagnet::parse(&file))
        } else {
            Topology::parse(&self.text)
        };
        Ok(topology
            .map_err(|mistake| mistake.in_file(&self.path))?
            .cables())
    }
}

impl Topology {
    fn cables(&self) -> Vec<Cable> {
        let end = |port: PortId| CableEnd {
            guid: self.node_of(port).guid,
            port: self.ports[port].number,
            name: self.node_of(port).name.clone(),
        };
        let is_internal =
            |&port: &PortId| self.node_of(port).device_id == Product::AggregationNode.device_id();
        let cable = |port: PortId| {
            let ports = [port, self.ports[port].peer.filter(|&peer| port < peer)?];
            (!ports.iter().any(is_internal)).then(|| Cable {
                ends: ports.map(end),
                rate: Some(self.ports[port].rate).filter(|&rate| rate != DEFAULT_RATE),
            })
        };
        self.port_ids().filter_map(cable).collect()
    }
}
