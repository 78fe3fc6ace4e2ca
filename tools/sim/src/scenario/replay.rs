//! Starts a fabric in the state that an `ibdiagnet2.db_csv` records.
//!
//! Each section beyond the topology has one function here, and may be absent.

use std::collections::BTreeMap;
use std::time::Duration;

use mad_codec::counter::Unit;
use mad_codec::link::PortState;
use mad_codec::pma::{Block, capability};
use mad_codec::vendor::Firmware;
use mad_codec::{Counter, CounterSet};

use super::Scenario;
use crate::db_csv::{DbCsv, Row};
use crate::error::Mistake;
use crate::hardware::Traits;
use crate::model::Profile;
use crate::topology::{NodeId, PortId, Topology, ibdiagnet};
use crate::{Fault, Silence};

/// PM_INFO's columns for each counter: the narrow one, and the one in PortCountersExtended.
const COLUMNS: [(Counter, Option<&str>, Option<&str>); 24] = {
    use Counter::*;
    [
        (
            XmitBytes,
            Some("PortXmitData"),
            Some("PortXmitDataExtended"),
        ),
        (RcvBytes, Some("PortRcvData"), Some("PortRcvDataExtended")),
        (
            XmitPackets,
            Some("PortXmitPkts"),
            Some("PortXmitPktsExtended"),
        ),
        (RcvPackets, Some("PortRcvPkts"), Some("PortRcvPktsExtended")),
        (UnicastXmitPackets, None, Some("PortUniCastXmitPkts")),
        (UnicastRcvPackets, None, Some("PortUniCastRcvPkts")),
        (MulticastXmitPackets, None, Some("PortMultiCastXmitPkts")),
        (MulticastRcvPackets, None, Some("PortMultiCastRcvPkts")),
        (XmitWait, Some("PortXmitWait"), Some("PortXmitWaitExt")),
        (
            SymbolErrors,
            Some("SymbolErrorCounter"),
            Some("SymbolErrorCounterExt"),
        ),
        (
            LinkErrorRecovery,
            Some("LinkErrorRecoveryCounter"),
            Some("LinkErrorRecoveryCounterExt"),
        ),
        (
            LinkDowned,
            Some("LinkDownedCounter"),
            Some("LinkDownedCounterExt"),
        ),
        (RcvErrors, Some("PortRcvErrors"), Some("PortRcvErrorsExt")),
        (
            RcvRemotePhysicalErrors,
            Some("PortRcvRemotePhysicalErrors"),
            Some("PortRcvRemotePhysicalErrorsExt"),
        ),
        (
            RcvSwitchRelayErrors,
            Some("PortRcvSwitchRelayErrors"),
            Some("PortRcvSwitchRelayErrorsExt"),
        ),
        (
            XmitDiscards,
            Some("PortXmitDiscards"),
            Some("PortXmitDiscardsExt"),
        ),
        (
            XmitConstraintErrors,
            Some("PortXmitConstraintErrors"),
            Some("PortXmitConstraintErrorsExt"),
        ),
        (
            RcvConstraintErrors,
            Some("PortRcvConstraintErrors"),
            Some("PortRcvConstraintErrorsExt"),
        ),
        (
            LocalLinkIntegrityErrors,
            Some("LocalLinkIntegrityErrors"),
            Some("LocalLinkIntegrityErrorsExt"),
        ),
        (
            ExcessiveBufferOverruns,
            Some("ExcessiveBufferOverrunErrors"),
            Some("ExcessiveBufferOverrunErrorsExt"),
        ),
        (Vl15Dropped, Some("VL15Dropped"), Some("VL15DroppedExt")),
        (Qp1Dropped, None, Some("QP1DroppedExt")),
        (
            SwitchLifetimeDiscards,
            Some("PortSwLifetimeLimitDiscards"),
            None,
        ),
        (
            HeadOfQueueDiscards,
            Some("PortSwHOQLifetimeLimitDiscards"),
            None,
        ),
    ]
};

/// What one counter holds at the fabric's start.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StartingValue {
    pub port: PortId,
    pub counter: Counter,
    /// The larger of its two widths.
    pub value: u64,
    /// How much less PortCounters shows, having been read earlier or cleared later.
    pub narrow_lag: u64,
    /// How much less PortCountersExtended shows.
    pub wide_lag: u64,
}

/// What the rows of one node show about its counters.
#[derive(Default)]
struct Evidence {
    narrow: CounterSet,
    wide: CounterSet,
    wide_above_zero: CounterSet,
    /// Above zero in PortCounters on a port where the wide one is zero.
    narrow_only: CounterSet,
}

pub(super) fn load(text: &str) -> Result<Scenario, Mistake> {
    let file = DbCsv::parse(text)?;
    let mut scenario = Scenario::healthy(ibdiagnet::parse(&file)?);
    read_port_states(&file, &mut scenario)?;
    read_managers(&file, &mut scenario)?;
    read_ticks(&file, &mut scenario)?;
    read_counters(&file, &mut scenario)?;
    scenario.hardware.is_recorded = true;
    read_general_info(&file, &mut scenario)?;
    read_temperatures(&file, &mut scenario)?;
    read_fec_modes(&file, &mut scenario)?;
    Ok(scenario)
}

/// What the file says of the row's node; `None` if the topology lacks it.
fn traits_of<'a>(row: &Row, scenario: &'a mut Scenario) -> Result<Option<&'a mut Traits>, String> {
    let node = scenario.topology.by_guid(row.guid("NodeGUID")?);
    Ok(node.map(|node| scenario.hardware.traits.entry(node).or_default()))
}

fn read_general_info(file: &DbCsv, scenario: &mut Scenario) -> Result<(), Mistake> {
    const HAS_REGISTERS: u32 = 1 << 20;
    file.read("NODES_INFO", |row| {
        let Some(traits) = traits_of(row, scenario)? else {
            return Ok(());
        };
        for prefix in ["FWInfo_", "FWInfo_Extended_"] {
            let mut version = [0; 3];
            for (part, name) in version.iter_mut().zip(["Major", "Minor", "SubMinor"]) {
                *part = row.number(&format!("{prefix}{name}"))?.unwrap_or(0);
            }
            if version != [0; 3] {
                traits.firmware = Some(Firmware(version));
            }
        }
        let psid = row.text("FWInfo_PSID").map(str::trim);
        traits.psid = psid
            .filter(|psid| !["N/A", "UNKNOWN"].contains(psid))
            .map(str::to_owned);
        traits.uptime_seconds = row.number("HWInfo_UpTime")?;
        let capabilities: Option<u32> = row.number("CapabilityMask_0")?;
        traits.has_registers = capabilities.map(|mask| mask & HAS_REGISTERS != 0);
        Ok(())
    })
}

fn read_temperatures(file: &DbCsv, scenario: &mut Scenario) -> Result<(), Mistake> {
    file.read("TEMP_SENSING", |row| {
        if let Some(traits) = traits_of(row, scenario)? {
            let text = row.text("CurrentTemperature").unwrap_or_default();
            traits.temperature_c = text.trim().parse::<i16>().ok().map(f64::from);
        }
        Ok(())
    })
}

fn read_fec_modes(file: &DbCsv, scenario: &mut Scenario) -> Result<(), Mistake> {
    const NOT_KNOWN: u16 = 255;
    for section in ["PORTS", "FEC_MODE"] {
        file.read(section, |row| {
            if let Some(port) = port_of(row, &scenario.topology)?
                && let Some(code) = row.number("FECActv")?.filter(|&code| code != NOT_KNOWN)
            {
                scenario.hardware.recorded_fec.insert(port, code);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// The row's port; `None` if the topology lacks it, as when someone has trimmed the file.
fn port_of(row: &Row, topology: &Topology) -> Result<Option<PortId>, String> {
    let (guid, number) = row.port()?;
    Ok(topology
        .by_guid(guid)
        .and_then(|node| topology.nodes[node].port(number)))
}

fn read_port_states(file: &DbCsv, scenario: &mut Scenario) -> Result<(), Mistake> {
    file.read("PORTS", |row| {
        let state = match row.number::<u8>("PortState")? {
            Some(2) => PortState::Init,
            Some(3) => PortState::Armed,
            _ => return Ok(()),
        };
        let port = port_of(row, &scenario.topology)?;
        if let Some(port) = port.filter(|&port| scenario.topology.ports[port].peer.is_some()) {
            scenario.inactive_ports.push((port, state));
        }
        Ok(())
    })
}

fn read_managers(file: &DbCsv, scenario: &mut Scenario) -> Result<(), Mistake> {
    const STANDBY: u8 = 2;
    const MASTER: u8 = 3;
    file.read("SM_INFO", |row| {
        let Some(port) = port_of(row, &scenario.topology)? else {
            return Ok(());
        };
        let end_port = Some(scenario.topology.end_port(port));
        match row.number("SmState")? {
            Some(MASTER) => scenario.subnet.master = end_port,
            Some(STANDBY) => scenario.subnet.standby = end_port,
            _ => {}
        }
        Ok(())
    })
}

fn read_ticks(file: &DbCsv, scenario: &mut Scenario) -> Result<(), Mistake> {
    file.read("PM_PORT_SAMPLES_CONTROL", |row| {
        if let Some(port) = port_of(row, &scenario.topology)?
            && let Some(tick) = row.number("Tick")?
        {
            scenario.models[scenario.topology.ports[port].node]
                .profile
                .tick = tick;
        }
        Ok(())
    })
}

fn read_counters(file: &DbCsv, scenario: &mut Scenario) -> Result<(), Mistake> {
    let mut evidence: BTreeMap<NodeId, Evidence> = BTreeMap::new();
    let mut values = Vec::new();
    file.read("PM_INFO", |row| {
        let Some(port) = port_of(row, &scenario.topology)? else {
            return Ok(());
        };
        let seen = evidence
            .entry(scenario.topology.ports[port].node)
            .or_default();
        for (counter, narrow_column, wide_column) in COLUMNS {
            let narrow = narrow_column.map_or(Ok(None), |column| row.number(column))?;
            let wide = wide_column.map_or(Ok(None), |column| row.number(column))?;
            seen.note(counter, narrow, wide);
            values.extend(StartingValue::of(port, counter, narrow, wide));
        }
        Ok(())
    })?;
    if evidence.is_empty() {
        return Ok(());
    }

    // Made-up traffic would hide the file's values.
    scenario.load.level = 0.0;
    scenario.starting_values = Some(values);
    for id in scenario.topology.node_ids() {
        match evidence
            .get(&id)
            .filter(|seen| !(seen.narrow | seen.wide).is_empty())
        {
            Some(seen) => seen.adjust(&mut scenario.models[id].profile),
            // Its counters are unknown, and zeros would look healthy.
            None => {
                let node = scenario.topology.nodes[id].guid;
                scenario.faults.push((
                    Duration::ZERO,
                    Fault::Silent {
                        node,
                        scope: Silence::Pma,
                    },
                ));
            }
        }
    }
    Ok(())
}

impl StartingValue {
    /// `None` for a counter at zero.
    fn of(
        port: PortId,
        counter: Counter,
        narrow: Option<u64>,
        wide: Option<u64>,
    ) -> Option<StartingValue> {
        let value = narrow.max(wide).filter(|&value| value > 0)?;
        let all_ones = Block::Basic
            .position(counter)
            .map(|position| position.field.max());
        let narrow_lag = narrow
            .filter(|_| narrow != all_ones)
            .map_or(0, |narrow| value - narrow);
        let wide_lag = wide.map_or(0, |wide| value - wide);
        Some(StartingValue {
            port,
            counter,
            value,
            narrow_lag,
            wide_lag,
        })
    }
}

impl Evidence {
    fn note(&mut self, counter: Counter, narrow: Option<u64>, wide: Option<u64>) {
        if narrow.is_some() {
            self.narrow.insert(counter);
        }
        if wide.is_some() {
            self.wide.insert(counter);
        }
        if wide > Some(0) {
            self.wide_above_zero.insert(counter);
        } else if wide == Some(0)
            && narrow > Some(0)
            && matches!(counter.unit(), Unit::Errors | Unit::Ticks)
        {
            self.narrow_only.insert(counter);
        }
    }

    /// Makes a device offer the counters that the file has values for, and no others.
    fn adjust(&self, profile: &mut Profile) {
        let mut offer = |bits: u16, is_known: bool| {
            profile.capabilities = profile.capabilities & !bits | if is_known { bits } else { 0 };
        };
        let has_wide_data = self.wide.contains(Counter::XmitBytes);
        let has_casts = self.wide.contains(Counter::UnicastXmitPackets);
        offer(capability::EXTENDED, has_wide_data && has_casts);
        offer(capability::EXTENDED_NO_IETF, has_wide_data && !has_casts);
        offer(
            capability::XMIT_WAIT,
            (self.narrow | self.wide).contains(Counter::XmitWait),
        );
        // ibdiagnet prints QP1DroppedExt whether or not a device advertises it.
        if !self.wide.contains(Counter::Qp1Dropped)
            || self.wide_above_zero.contains(Counter::Qp1Dropped)
        {
            offer(
                capability::QP1_DROPPED,
                self.wide.contains(Counter::Qp1Dropped),
            );
        }
        let has_wide_errors = self.wide.contains(Counter::SymbolErrors);
        profile.capabilities2 = if has_wide_errors {
            capability::EXTENDED_ERRORS
        } else {
            0
        };
        profile.has_discard_details = self.narrow.contains(Counter::HeadOfQueueDiscards);
        profile.unmirrored = (profile.unmirrored | self.narrow_only) & !self.wide_above_zero;
    }
}
