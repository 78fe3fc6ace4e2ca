//! What an agent takes over from the run before it.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use model::{Ledger, PortKey, Topology};

use super::layout::Layout;
use super::reader::time;
use super::topology::Replay;
use super::{Result, sweeps};

/// Where an earlier run left off. The default is that of an agent without history.
#[derive(Clone, Debug)]
pub struct Resume {
    pub next_sweep: u64,
    pub epoch: u64,
    pub ledger: Ledger,
    /// The topology of the newest stored sweep. `None` for a new store, or if it cannot be read.
    pub topology: Option<Arc<Topology>>,
    /// For each port of `topology` that is down, the last time that either end of its link was read.
    /// A port is missing if the store has no such reading.
    pub down_since: HashMap<PortKey, Timestamp>,
}

impl Default for Resume {
    fn default() -> Resume {
        Resume {
            next_sweep: 1,
            epoch: 0,
            ledger: Ledger::default(),
            topology: None,
            down_since: HashMap::new(),
        }
    }
}

impl Resume {
    pub(super) fn read(layout: &Layout, next_sweep: u64, epoch: u64, ledger: Ledger) -> Resume {
        let topology = newest_topology(layout).unwrap_or_else(|error| {
            tracing::warn!("{error}; links that were down before this start are not known");
            None
        });
        let down_since = topology
            .as_ref()
            .map(|topology| down_since(topology, &ledger))
            .unwrap_or_default();
        Resume {
            next_sweep,
            epoch,
            ledger,
            topology,
            down_since,
        }
    }
}

fn newest_topology(layout: &Layout) -> Result<Option<Arc<Topology>>> {
    let Some(part) = layout.day_ends()?.pop() else {
        return Ok(None);
    };
    let Some(sweep) = sweeps::find(layout, part.date, part.last)? else {
        return Ok(None);
    };
    let replay = Replay::to(None, layout, part.date, &sweep, 1)?;
    Ok(Some(Arc::clone(&replay.current.topology)))
}

/// For each port that is down, the last time that either end of its link was read.
pub fn down_since(topology: &Topology, ledger: &Ledger) -> HashMap<PortKey, Timestamp> {
    let whole_ports = ledger.baselines().filter(|baseline| baseline.vl.is_none());
    let last_read: HashMap<PortKey, i64> = whole_ports
        .map(|baseline| (baseline.key, baseline.at_us))
        .collect();
    let keys = topology.keys();
    let mut down_since = HashMap::new();
    for (row, port) in topology.ports().iter().enumerate() {
        if port.state.is_linked() {
            continue;
        }
        let own = last_read.get(&keys[row]);
        let peer = topology
            .peer(row)
            .and_then(|peer| last_read.get(&keys[peer]));
        if let Some(&at_us) = own.max(peer) {
            down_since.insert(keys[row], time(at_us));
        }
    }
    down_since
}
