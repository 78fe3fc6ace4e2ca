//! The tables of the physical layer: each port's link quality, its module, and each device.

use arrow::array::RecordBatch;
use jiff::{SignedDuration, Timestamp};
use mad_codec::Guid;
use mad_codec::fec::FecMode;
use mad_codec::vendor::{CableKind, DownCause};

use super::Declaration;
use super::typed::{measurements, stored_by_name};
use crate::PortKey;

/// What came of asking a port for its error counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PhyStatus {
    Ok,
    /// It has counts, but the link went down meanwhile, which causes errors on any cable.
    Retrained,
    /// Counts need an earlier reading.
    First,
    /// The counters started again in the interval.
    Cleared,
    /// The counters stand at their maximum.
    Saturated,
    /// The device does not offer the counts, or the link has no FEC.
    #[default]
    Unsupported,
    NoResponse,
    /// The device answered so slowly that it is left alone for a while.
    Paused,
    Down,
}

impl PhyStatus {
    pub const ALL: [PhyStatus; 9] = {
        use PhyStatus::*;
        [
            Ok,
            Retrained,
            First,
            Cleared,
            Saturated,
            Unsupported,
            NoResponse,
            Paused,
            Down,
        ]
    };

    pub fn name(self) -> &'static str {
        match self {
            PhyStatus::Ok => "ok",
            PhyStatus::Retrained => "retrained",
            PhyStatus::First => "first",
            PhyStatus::Cleared => "cleared",
            PhyStatus::Saturated => "saturated",
            PhyStatus::Unsupported => "unsupported",
            PhyStatus::NoResponse => "no_response",
            PhyStatus::Paused => "paused",
            PhyStatus::Down => "down",
        }
    }
}

stored_by_name! {
    PhyStatus: |name| PhyStatus::ALL.into_iter().find(|status| status.name() == name);
    DownCause: |name| DownCause::ALL.into_iter().find(|cause| cause.name() == name);
    FecMode: FecMode::from_name;
    CableKind: CableKind::from_name;
}

measurements! {
    /// What one port's receiver counted since its last reading.
    pub struct PhyRow in PHY("phy", "phy_rollups") {
        guid: Guid = Key,
        port: u8 = Key,
        read_at: Timestamp = Highest,
        status: PhyStatus = Last,
        interval_us: Option<u64> = Sum,
        fec: Option<FecMode> = Last,
        /// Whether the link sends again what FEC could not correct.
        retransmits: Option<bool> = Last,
        /// The bit errors are lower bounds, from the standard counts of symbols and blocks.
        estimated: bool = AnyBit,
        bits: Option<f64> = Sum,
        /// Wrong bits before FEC, after it, and after retransmission too.
        raw_errors: Option<u64> = Sum,
        effective_errors: Option<u64> = Sum,
        symbol_errors: Option<u64> = Sum,
        /// A rollup has the worst interval's. Its counts give the average.
        raw_ber: Option<f64> = Highest,
        effective_ber: Option<f64> = Highest,
        symbol_ber: Option<f64> = Highest,
        corrected_blocks: Option<u64> = Sum,
        uncorrectable_blocks: Option<u64> = Sum,
        codewords_sent: Option<u64> = Sum,
        codewords_sent_again: Option<u64> = Sum,
        /// As the sweeps counted them since the port's last row.
        link_downs: u32 = Sum,
        /// Of the last link-down, however long ago that was.
        down_cause: Option<DownCause> = Last,
        local_down_reason: Option<u8> = Last,
        remote_down_reason: Option<u8> = Last,
    }
    lists {
        /// The raw errors of each lane.
        lane_errors: u64 = Sum ["lane0_errors" "lane1_errors" "lane2_errors" "lane3_errors"],
        /// The codewords with no bad symbol, with one, and so on up to the most that FEC corrects.
        histogram: u64 = Sum [
            "bin0" "bin1" "bin2" "bin3" "bin4" "bin5" "bin6" "bin7"
            "bin8" "bin9" "bin10" "bin11" "bin12" "bin13" "bin14" "bin15"
        ],
    }
}

impl PhyRow {
    pub fn key(&self) -> PortKey {
        PortKey {
            guid: self.guid,
            port: self.port,
        }
    }

    /// The time that its counts are of.
    pub fn interval(&self) -> SignedDuration {
        microseconds(self.interval_us.unwrap_or(0))
    }

    /// Sets the three BERs from the counts.
    pub fn compute_bers(&mut self) {
        let bits = self.bits.filter(|&bits| bits > 0.0);
        let ber = |errors: Option<u64>| Some(errors? as f64 / bits?);
        self.raw_ber = ber(self.raw_errors);
        self.effective_ber = ber(self.effective_errors);
        self.symbol_ber = ber(self.symbol_errors);
    }

    /// The lane that has most of the raw errors, if one has.
    pub fn worst_lane(&self) -> Option<u8> {
        let total: f64 = self.lane_errors.iter().map(|&errors| errors as f64).sum();
        let has_most = |&errors: &u64| errors as f64 > total * 2.0 / 3.0;
        let lane = self.lane_errors.iter().position(has_most)?;
        (self.lane_errors.len() > 1).then_some(lane as u8)
    }

    /// How many more bad symbols FEC could have corrected in the worst codeword.
    pub fn margin(&self) -> Option<u8> {
        let unused = self.histogram.iter().rev().position(|&count| count > 0)?;
        Some(unused as u8)
    }
}

measurements! {
    /// The cable or optical module in one port's cage. Limits are the module's own alarm limits.
    pub struct ModuleRow in MODULES("modules", "module_rollups") {
        guid: Guid = Key,
        port: u8 = Key,
        /// A key, so that a rollup keeps a cable apart from its replacement.
        serial: Option<String> = Key,
        read_at: Timestamp = Highest,
        kind: Option<CableKind> = Last,
        vendor: Option<String> = Last,
        part: Option<String> = Last,
        revision: Option<String> = Last,
        length_m: Option<f64> = Last,
        temperature_c: Option<f64> = Highest,
        temperature_low_c: Option<f64> = Last,
        temperature_high_c: Option<f64> = Last,
        rx_power_low_dbm: Option<f64> = Last,
        rx_power_high_dbm: Option<f64> = Last,
        tx_power_low_dbm: Option<f64> = Last,
        tx_power_high_dbm: Option<f64> = Last,
    }
    lists {
        /// By the port's lane, and only while its link is up.
        rx_power_dbm: f64 = Lowest ["rx_power0_dbm" "rx_power1_dbm" "rx_power2_dbm" "rx_power3_dbm"],
        tx_power_dbm: f64 = Lowest ["tx_power0_dbm" "tx_power1_dbm" "tx_power2_dbm" "tx_power3_dbm"],
    }
}

impl ModuleRow {
    pub fn key(&self) -> PortKey {
        PortKey {
            guid: self.guid,
            port: self.port,
        }
    }
}

measurements! {
    /// One node's firmware and health.
    pub struct DeviceRow in DEVICES("devices", "device_rollups") {
        guid: Guid = Key,
        read_at: Timestamp = Highest,
        /// The time from one reading to the next.
        period_us: u64 = Last,
        /// Whether the agent reads registers at all.
        reads_registers: bool = Last,
        firmware: Option<String> = Last,
        psid: Option<String> = Last,
        uptime_seconds: Option<u32> = Last,
        part: Option<String> = Last,
        serial: Option<String> = Last,
        temperature_c: Option<f64> = Highest,
        temperature_high_c: Option<f64> = Last,
        fans: Option<u8> = Last,
        slowest_fan_rpm: Option<u32> = Lowest,
        /// A bit for each tachometer that the switch finds outside its own limits.
        slow_fans: Option<u32> = AnyBit,
        fast_fans: Option<u32> = AnyBit,
    }
    lists {}
}

fn microseconds(count: u64) -> SignedDuration {
    SignedDuration::from_micros(count.try_into().unwrap_or(i64::MAX))
}

impl DeviceRow {
    pub fn period(&self) -> SignedDuration {
        microseconds(self.period_us)
    }

    pub fn faulty_fans(&self) -> Option<u32> {
        Some((self.slow_fans? | self.fast_fans?).count_ones())
    }
}

/// Rows of the three tables.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PhyRows {
    pub ports: Vec<PhyRow>,
    pub modules: Vec<ModuleRow>,
    pub devices: Vec<DeviceRow>,
}

impl PhyRows {
    /// The rows of a batch with the declared columns of `table`. Any other table has none.
    pub fn from_batch(table: &Declaration, batch: &RecordBatch) -> PhyRows {
        let mut rows = PhyRows::default();
        if *table == PHY {
            rows.ports = PhyRow::from_batch(batch);
        } else if *table == MODULES {
            rows.modules = ModuleRow::from_batch(batch);
        } else if *table == DEVICES {
            rows.devices = DeviceRow::from_batch(batch);
        }
        rows
    }

    /// Modules come before ports, so that whoever judges a port already knows its cable.
    pub fn to_batches(&self) -> [(&'static Declaration, RecordBatch); 3] {
        [
            (&DEVICES, DeviceRow::to_batch(&self.devices)),
            (&MODULES, ModuleRow::to_batch(&self.modules)),
            (&PHY, PhyRow::to_batch(&self.ports)),
        ]
    }

    pub fn append(&mut self, mut other: PhyRows) {
        self.ports.append(&mut other.ports);
        self.modules.append(&mut other.modules);
        self.devices.append(&mut other.devices);
    }

    pub fn is_empty(&self) -> bool {
        self.ports.is_empty() && self.modules.is_empty() && self.devices.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_come_back_from_their_batches() {
        let rows = PhyRows {
            ports: vec![
                PhyRow::default(),
                PhyRow {
                    guid: Guid(u64::MAX),
                    read_at: Timestamp::constant(1_772_366_400, 5000),
                    status: PhyStatus::Retrained,
                    fec: Some(FecMode::LowLatency),
                    down_cause: Some(DownCause::Reboot),
                    raw_errors: Some(7),
                    histogram: vec![9, 3, 1, 0, 0, 0, 0, 0],
                    ..PhyRow::default()
                },
            ],
            modules: vec![ModuleRow {
                serial: Some("MT1".to_owned()),
                rx_power_dbm: vec![-1.5, 0.0],
                ..ModuleRow::default()
            }],
            devices: vec![DeviceRow::default()],
        };
        let mut again = PhyRows::default();
        for (table, batch) in rows.to_batches() {
            again.append(PhyRows::from_batch(table, &table.checked(&batch).unwrap()));
        }
        assert_eq!(again, rows);
        assert_eq!(rows.ports[0].margin(), None);
        assert_eq!(rows.ports[1].margin(), Some(5));
    }
}
