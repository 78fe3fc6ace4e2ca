//! The newest row of each port, module and device.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard};

use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use mad_codec::Guid;
use model::PortKey;
use model::tables::Declaration;
use model::tables::phy::{DeviceRow, ModuleRow, PHY, PhyRow, PhyRows};

use crate::topology::Firmware;

/// A pass over a large fabric can outlast a very short period.
const SHORTEST_LIFE: SignedDuration = SignedDuration::from_mins(10);
/// For so many periods a reading stands for the present. Modules are read at every third visit.
pub(crate) const PORT_PERIODS: i32 = 3;
pub(crate) const MODULE_PERIODS: i32 = 7;
/// Within so many periods even passive copper has been read.
const INVENTORY_PERIODS: i32 = 14;

pub(crate) fn life(period: SignedDuration, periods: i32) -> SignedDuration {
    period.saturating_mul(periods).max(SHORTEST_LIFE)
}

/// How far back the rows of `table` must be read to find each key's newest.
pub fn lookback(table: &Declaration, period: SignedDuration) -> SignedDuration {
    life(
        period,
        if *table == PHY {
            PORT_PERIODS
        } else {
            INVENTORY_PERIODS
        },
    )
}

/// A port's module, and the one before it.
#[derive(Clone, Default)]
pub(super) struct Cage {
    pub module: ModuleRow,
    /// The last serial number that was seen here. It outlasts an empty cage.
    serial: Option<String>,
    pub previous_serial: Option<String>,
    /// When the present serial number was first read, if it is not the first.
    pub replaced_at: Option<Timestamp>,
}

#[derive(Clone, Default)]
pub struct Latest {
    ports: HashMap<PortKey, Box<PhyRow>>,
    cages: HashMap<PortKey, Box<Cage>>,
    devices: HashMap<Guid, DeviceRow>,
    /// When the first device was read.
    since: Option<Timestamp>,
    /// The newest row of any device, which has the agent's settings.
    newest: Option<DeviceRow>,
}

impl Latest {
    /// A row that is older than its key's last one is left out.
    pub fn add(&mut self, rows: PhyRows) {
        for row in rows.ports {
            let known = self.ports.entry(row.key()).or_default();
            if row.read_at >= known.read_at {
                **known = row;
            }
        }
        for row in rows.modules {
            let cage = self.cages.entry(row.key()).or_default();
            if row.read_at < cage.module.read_at {
                continue;
            }
            if row.serial.is_some() && row.serial != cage.serial {
                cage.previous_serial = std::mem::replace(&mut cage.serial, row.serial.clone());
                cage.replaced_at = cage.previous_serial.is_some().then_some(row.read_at);
            }
            cage.module = row;
        }
        for row in rows.devices {
            self.since = Some(
                self.since
                    .map_or(row.read_at, |since| since.min(row.read_at)),
            );
            if self
                .newest
                .as_ref()
                .is_none_or(|newest| row.read_at >= newest.read_at)
            {
                self.newest = Some(row.clone());
            }
            let known = self.devices.entry(row.guid).or_default();
            if row.read_at >= known.read_at {
                *known = row;
            }
        }
    }

    /// Adds the rows of `newer`.
    pub fn overlay(&mut self, newer: &Latest) {
        self.add(PhyRows {
            ports: newer.ports.values().map(|row| PhyRow::clone(row)).collect(),
            modules: newer
                .cages
                .values()
                .map(|cage| cage.module.clone())
                .collect(),
            devices: newer.devices.values().cloned().collect(),
        });
        for (key, theirs) in &newer.cages {
            if let Some(ours) = self.cages.get_mut(key)
                && theirs.replaced_at > ours.replaced_at
            {
                ours.clone_from(theirs);
            }
        }
    }

    /// The time between two readings of a device. `None` before the first.
    pub fn period(&self) -> Option<SignedDuration> {
        self.newest.as_ref().map(DeviceRow::period)
    }

    pub fn reads_registers(&self) -> bool {
        self.newest.as_ref().is_some_and(|row| row.reads_registers)
    }

    /// Whether `node` has been read, or every device has had two turns, so that an earlier run's rows
    /// would add nothing.
    pub fn is_complete(&self, node: Option<Guid>) -> bool {
        if node.is_some_and(|guid| self.devices.contains_key(&guid)) {
            return true;
        }
        match (self.since, &self.newest, self.period()) {
            (Some(since), Some(newest), Some(period)) => {
                newest.read_at.duration_since(since) >= period.saturating_mul(2)
            }
            _ => false,
        }
    }

    fn is_fresh(&self, read_at: Timestamp, periods: i32, now: Timestamp) -> bool {
        now.duration_since(read_at) <= life(self.period().unwrap_or_default(), periods)
    }

    /// However old it is.
    pub(super) fn last_of_port(&self, key: PortKey) -> Option<&PhyRow> {
        self.ports.get(&key).map(|row| &**row)
    }

    pub(super) fn cage(&self, key: PortKey) -> Option<&Cage> {
        self.cages.get(&key).map(|cage| &**cage)
    }

    pub(super) fn last_of_device(&self, guid: Guid) -> Option<&DeviceRow> {
        self.devices.get(&guid)
    }

    /// What each device last said of its firmware.
    pub fn firmware(&self) -> HashMap<Guid, Firmware> {
        let known = self.devices.values().filter_map(|row| {
            let firmware = Firmware {
                version: row.firmware.clone()?,
                psid: row.psid.clone(),
            };
            Some((row.guid, firmware))
        });
        known.collect()
    }

    /// The port's row, unless it is too old to stand for `now`. The next two are alike.
    pub fn port(&self, key: PortKey, now: Timestamp) -> Option<&PhyRow> {
        self.last_of_port(key)
            .filter(|row| self.is_fresh(row.read_at, PORT_PERIODS, now))
    }

    pub fn module(&self, key: PortKey, now: Timestamp) -> Option<&ModuleRow> {
        Some(&self.cage(key)?.module).filter(|row| self.is_fresh(row.read_at, MODULE_PERIODS, now))
    }

    pub fn device(&self, guid: Guid, now: Timestamp) -> Option<&DeviceRow> {
        self.last_of_device(guid)
            .filter(|row| self.is_fresh(row.read_at, PORT_PERIODS, now))
    }
}

/// One [`Latest`] for all of an agent's threads.
#[derive(Clone, Default)]
pub struct SharedLatest(Arc<RwLock<Latest>>);

impl SharedLatest {
    /// Takes new rows of any table.
    pub fn add(&self, table: &Declaration, batch: &RecordBatch) {
        let rows = PhyRows::from_batch(table, batch);
        if !rows.is_empty() {
            self.0
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .add(rows);
        }
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Latest> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}
