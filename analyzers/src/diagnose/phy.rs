//! What the rules know of the physical layer: the rows that are new, and what earlier ones have left.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use mad_codec::vendor::reason_words;
use model::PortKey;
use model::tables::phy::{PhyRow, PhyRows, PhyStatus};

use super::layout::Layout;
use super::register::Register;
use super::{Kind, Module};
use crate::phy::life;

/// A cage in which another serial number has been read.
pub(super) struct Exchange {
    pub key: PortKey,
    pub old_serial: String,
    pub new_serial: String,
}

#[derive(Default)]
pub(super) struct Phy {
    /// Those that have come since the image before.
    pub rows: PhyRows,
    /// The time between two visits to a device.
    pub period: SignedDuration,
    pub reads_registers: bool,
    /// The last module that each cage held.
    modules: HashMap<PortKey, Arc<Module>>,
    /// Why the ports that are down went down.
    down_reasons: HashMap<PortKey, String>,
    /// The ports with a link whose last reading failed.
    unreadable: HashSet<PortKey>,
}

impl Phy {
    /// Learns from the new rows.
    pub fn take_rows(&mut self, layout: &Layout) -> Vec<Exchange> {
        if let Some(device) = self.rows.devices.last() {
            self.period = device.period();
            self.reads_registers = device.reads_registers;
        }
        for row in &self.rows.ports {
            use PhyStatus::*;
            match row.status {
                Ok | Retrained | First | Down => self.unreadable.remove(&row.key()),
                Cleared | Saturated | Unsupported | NoResponse | Paused => {
                    self.unreadable.insert(row.key())
                }
            };
            match down_reason(row).filter(|_| row.status == Down) {
                Some(words) => self.down_reasons.insert(row.key(), words),
                None => self.down_reasons.remove(&row.key()),
            };
        }

        let mut exchanges = Vec::new();
        for row in &self.rows.modules {
            let Some(serial) = &row.serial else {
                continue;
            };
            let key = row.key();
            let module = Arc::new(Module {
                part: row.part.clone(),
                serial: serial.clone(),
            });
            let old = self.modules.insert(key, Arc::clone(&module));
            let Some(old) = old.filter(|old| old.serial != *serial) else {
                continue;
            };
            // Both ends of one cable have one serial number, and the other end is read later.
            let peer = layout.row(key).and_then(|row| layout.peer(row));
            if let Some(of_peer) = peer.and_then(|peer| self.modules.get_mut(&layout.key(peer)))
                && of_peer.serial == old.serial
            {
                *of_peer = module;
            }
            exchanges.push(Exchange {
                key,
                old_serial: old.serial.clone(),
                new_serial: serial.clone(),
            });
        }
        exchanges
    }

    /// Forgets the ports that have left a new topology. The modules of open findings stay known, so that
    /// an exchange is noticed even across a restart.
    pub fn redraw(&mut self, layout: &Layout, register: &Register) {
        let has_node = |key: &PortKey| layout.node_with(key.guid).is_some();
        self.modules.retain(|key, _| has_node(key));
        self.down_reasons.retain(|key, _| has_node(key));
        let ports = layout.topology.ports();
        self.unreadable
            .retain(|&key| (layout.row(key)).is_some_and(|row| ports[row].state.is_linked()));
        for end in register.findings().flat_map(|finding| finding.ends()) {
            if let Some(module) = &end.module {
                self.modules.entry(end.key).or_insert(Arc::clone(module));
            }
        }
    }

    /// Gives the open findings of links their part and serial numbers.
    pub fn label(&self, register: &mut Register) {
        for finding in register.findings_mut() {
            let is_outdated = finding.ends().any(|end| {
                let known = self.modules.get(&end.key);
                known.is_some() && known != end.module.as_ref()
            });
            if !is_outdated || finding.is_of_a_switch() || finding.kind() == Kind::Congestion {
                continue;
            }
            let report = &mut Arc::make_mut(finding).report;
            for end in report.end.iter_mut().chain(&mut report.peer) {
                end.module = self.modules.get(&end.key).cloned().or(end.module.take());
            }
        }
    }

    pub fn down_reason(&self, key: PortKey) -> Option<&str> {
        self.down_reasons.get(&key).map(String::as_str)
    }

    pub fn unreadable_ports(&self) -> usize {
        self.unreadable.len()
    }

    /// When a reading of this time no longer stands for the present, if it lasts so many `periods`.
    pub fn expiry(&self, read_at: Timestamp, periods: i32) -> Timestamp {
        let end = read_at.checked_add(life(self.period, periods));
        end.unwrap_or(Timestamp::MAX)
    }
}

/// What a port says of its last link-down, as in `lost FEC sync`.
pub(super) fn down_reason(row: &PhyRow) -> Option<String> {
    let codes = [row.local_down_reason, row.remote_down_reason];
    codes.into_iter().flatten().find_map(reason_words)
}
